"""The all-in prices of docs/performance.md, and the counts behind them."""

import functools

import pytest

from benchmarks import __main__ as bench
from benchmarks import all_in, manual, polling
from benchmarks.all_in import ROWS
from benchmarks.prices import Charge

# Only `make bench` runs these. `test_bills` guards shorter chains and maps.
LONG = ("agent-200", "chain", "map")
# Write units in tables and in indexes, queue requests, invocations, and S3 puts or lists.
COUNTS = {
    "job": (10, 7, 3, 2, 0),
    "three": (20, 7, 3, 2, 0),
    "three-2kb": (27, 7, 3, 2, 0),
    "ten-2kb": (71, 7, 3, 2, 0),
    "agent-50": (614, 57, 30, 3, 0),
    "rate": (61, 9, 6, 3, 0),
    "per-key": (59, 9, 3, 2, 0),
    "event": (22, 9, 6, 4, 0),
    "delete": (6, 5, 0, 1, 0),
}
QUICK = [name for name in ROWS if name not in LONG]


@functools.cache
def usage_of(name):
    return all_in.usage_of(ROWS[name].work)


def counted(figure):
    return figure.value - figure.timed


@pytest.mark.parametrize("name", QUICK)
def test_a_row_has_its_counts(name):
    usage = usage_of(name)
    units = usage.bill.units.copy()
    assert (
        units[Charge.WRITE],
        units[Charge.INDEX_WRITE],
        units[Charge.SQS] + units[Charge.SQS_FIFO],
        units[Charge.LAMBDA] - usage.sweeps,
        units[Charge.S3_WRITE],
    ) == COUNTS[name]


@pytest.mark.parametrize("name", QUICK)
def test_a_row_costs_what_the_manual_says(name):
    figure = all_in.figure(ROWS[name], usage_of(name))
    assert 0.97 * figure.stated <= counted(figure) <= figure.stated


@pytest.mark.parametrize("label", polling.WAITS)
def test_polling_costs_what_the_manual_says(label):
    figure = polling.figure(label)
    assert 0.97 * figure.stated <= counted(figure) <= figure.stated


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_the_manual_has_the_peers_prices_and_the_target(row):
    _, *others = manual.dollars(row.label)
    expected = [row.durable_functions, row.step_functions, row.target]
    assert others == pytest.approx(expected, rel=0.001)


@pytest.mark.parametrize(
    ("target", "stated", "verdict", "fails"),
    [(99, 99, "met", False), (1, 99, "MISSED", False), (99, 10, "ROSE from $10.00", True)],
)
def test_the_bench_fails_on_a_rise_and_not_on_a_stated_miss(
    target, stated, verdict, fails, monkeypatch, tmp_path, capsys
):
    page = tmp_path / "performance.md"
    page.write_text(f"| A lone job | ${stated} |\n")
    monkeypatch.setattr(manual, "PAGE", page)
    monkeypatch.setattr(all_in, "ROWS", {"job": ROWS["job"]._replace(target=target)})

    assert bench.main(["all_in"]) == fails
    assert verdict in capsys.readouterr().out
