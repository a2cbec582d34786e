"""Small versions of the large runs of `make soak`, and proof that their checks can fail."""

from itertools import islice

import pytest

from perdure.engine import pools
from perdure.store import patience, sizes
from tests.simulation import lambdas
from tests.simulation.bad_days import Day, run_day
from tests.simulation.checking import passes


@pytest.mark.parametrize(
    "day",
    [
        Day("results", 70),
        Day("arguments", 110),
        Day("children", 20),
        Day("children", 15, concurrency=10, storm_at=0.5),
    ],
    ids=str,
)
def test_a_bad_day_loses_nothing_and_repeats_nothing(account, day):
    passes(run_day, account, day)


@pytest.fixture
def eight_tries(monkeypatch):
    backoff = patience.backoff
    monkeypatch.setattr(patience, "backoff", lambda *args: islice(backoff(*args), 8))


def test_a_handler_that_gives_up_after_eight_tries_does_not_pass(account, eight_tries):
    assert "gave up early" in run_day(account, Day("results", 20, storm_at=1)).violation


def test_nor_does_the_loss_that_follows_if_it_gives_up_quietly(account, eight_tries, monkeypatch):
    monkeypatch.setattr(lambdas, "_judge", lambda *_: None)
    days = (Day("results", 2, storm_at=millis / 1000) for millis in range(10, 250, 4))
    violations = " ".join(run_day(account, day).violation or "" for day in days)
    assert "dropped the result" in violations
    assert "spent an attempt" in violations


def test_transactions_that_are_bounded_only_in_items_do_not_pass(account, monkeypatch):
    monkeypatch.setattr(sizes, "MOST_UNITS", 10_000)
    assert "one transaction took" in run_day(account, Day("arguments", 110)).violation


def test_a_backlog_passes_but_not_if_its_probe_is_believed_at_once(account, monkeypatch):
    """It takes a day on which the probe happens to overtake a step."""
    days = (Day("results", 100, concurrency=1, storm_at=10, seed=seed) for seed in range(1, 20))
    with monkeypatch.context() as patch:
        patch.setattr(pools, "_PROBE_LAPS", 0)
        day = next(
            day for day in days if "step recovered" in (run_day(account, day).violation or "")
        )
    passes(run_day, account, day)
