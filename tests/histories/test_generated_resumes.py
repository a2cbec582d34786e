"""The generated programs of `make differential`, with even their short arguments as references."""

import os

import pytest

from perdure.engine.turn import referring
from perdure.model import references
from perdure.replay import arguments, issuer, recent
from perdure.values import delta
from tests.differential.run import run_seeds, tell

SEEDS = range(*map(int, os.environ.get("REFERRING_SEEDS", "6:12").split(":")))


@pytest.fixture
def written(monkeypatch):
    """The references that are stored, once every threshold is as low as it goes."""
    for module, name, value in (
        (referring, "SHORTEST_REFERRING", 8),
        (referring, "_WORTH_A_BASE", -1000),
        (recent, "SHORTEST_REFERRING", 8),
        (recent, "_SHORTEST_RESULT", 4),
        (arguments, "SHORT_ARGS", 7),
        (issuer, "_WORTH_AN_IMPRINT", 8),
        (delta, "SHORTEST_COPY", 4),
        (delta, "_PROBE", 4),
        (delta.Source.__new__, "__defaults__", (4,)),
    ):
        monkeypatch.setattr(module, name, value)
    found, pack = [], references.Reference.pack
    monkeypatch.setattr(references.Reference, "pack", lambda it: found.append(it) or pack(it))
    return found


def test_a_resume_gives_what_plain_asyncio_does(written):
    reports = run_seeds(SEEDS)

    assert [f"{each.violation}\n{tell(each)}" for each in reports if each.violation] == []
    assert any(each.base is not None and each.imprint for each in written)
    assert any(each.results for each in written)
