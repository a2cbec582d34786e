"""Equal imprints let a replay skip encoding, so values that differ at all must not share one."""

from dataclasses import dataclass
from decimal import Decimal

from pydantic import BaseModel, PrivateAttr

from perdure.values.imprints import imprint_of


class Note(BaseModel, extra="allow"):
    text: str = ""
    _seen: int = PrivateAttr(0)


class Reminder(Note):
    pass


@dataclass(slots=True)
class Point:
    x: float


def test_values_that_differ_in_any_way_have_different_imprints():
    seen = Note()
    seen._seen = 1
    models = [Note(), Note(text=""), Note(text="a"), Note(more=1), Reminder(), seen, {"text": ""}]
    values = [
        1,
        1.0,
        True,
        "1",
        Decimal("1.0"),
        Decimal("1.00"),
        [1],
        (1,),
        Point(0.0),
        Point(-0.0),
    ]
    imprints = {imprint_of([value]) for value in (*models, *values)}

    assert len(imprints - {""}) == len(models) + len(values)


def test_it_does_not_matter_which_parts_are_one_object():
    note = Note(text="a" * 50)

    assert imprint_of([note, note]) == imprint_of([note, note.model_copy(deep=True)]) != ""


def test_a_value_that_is_endless_or_cannot_be_pickled_has_none():
    cycle, wide = [], ["a" * 2**20]
    cycle.append(cycle)
    for _ in range(40):
        wide = [wide, wide]

    assert {imprint_of(value) for value in (cycle, wide, (n for n in "ab"))} == {""}
