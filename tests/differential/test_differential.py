"""A sample of what `make differential` runs."""

import pytest

from tests.differential.run import run_seeds, tell


@pytest.mark.parametrize("first", range(0, 60, 15))
def test_a_resumed_program_does_what_plain_asyncio_does_or_asks(first):
    reports = run_seeds(range(first, first + 15))
    assert len(reports) == 15
    for report in reports:
        assert not report.violation, f"Seed {report.program.seed}:\n{tell(report)}"
