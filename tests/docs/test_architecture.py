"""The architecture page agrees with the source."""

from tests.docs.architecture import PAGE, reading_order, refreshed


def test_the_state_diagrams_are_the_models():
    text = PAGE.read_text()
    assert text.count("stateDiagram") == 2
    assert text == refreshed(text), "Run `make diagrams`."


def test_the_reading_order_is_at_most_2000_lines():
    files = reading_order(PAGE.read_text())
    assert len(files) >= 10
    assert sum(len(path.read_text().splitlines()) for path in files) <= 2000
