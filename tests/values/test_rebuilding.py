"""Rebuilding a value without its validators loses nothing, and trusts nothing from outside."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from threading import Lock
from typing import Annotated

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    PrivateAttr,
    SecretStr,
    model_validator,
)
from pydantic.dataclasses import dataclass

from perdure.errors import DefinitionError, InvalidValue
from perdure.values.codec import codec_for
from perdure.values.unfit import encode_result


class Login(BaseModel):
    user: str = "ada"
    password: str = Field("", exclude=True)


class Vault(BaseModel):
    key: SecretStr


class Derived(BaseModel):
    cents: int
    _doubled: int = PrivateAttr(0)

    @model_validator(mode="after")
    def derive(self):
        self._doubled = self.cents * 2
        return self


class Labelled(BaseModel):
    cents: int

    def __init__(self, **fields):
        super().__init__(**fields)
        vars(self)["label"] = f"{self.cents}c"


@dataclass(slots=True, frozen=True)
class Taxed:
    cents: Annotated[int, AfterValidator(lambda cents: cents + 20)]


def through(annotation, value):
    codec = codec_for(annotation)
    return codec.decode(codec.encode(value, "it"))


def test_what_validation_works_out_is_there_once():
    assert through(Derived, Derived(cents=2))._doubled == 4
    assert through(list[Labelled], [Labelled(cents=2)])[0].label == "2c"
    assert through(Taxed, Taxed(100)).cents == 120


def test_a_validator_still_brings_old_data_up_to_date():
    class Old(BaseModel):
        name: Annotated[str, AfterValidator(str.strip)]

    class New(BaseModel):
        full_name: Annotated[str, AfterValidator(str.strip)] = ""

        @model_validator(mode="before")
        @classmethod
        def renamed(cls, data):
            return {"full_name": data["name"]} if "name" in data else data

    assert codec_for(New).decode(codec_for(Old).encode(Old(name="Ada"), "it")).full_name == "Ada"


def test_a_stored_value_outlives_a_new_constraint_but_not_a_new_type():
    stored = codec_for(list[int]).encode([-1], "it")
    positive = codec_for(list[Annotated[int, Field(gt=0)]])
    assert positive.decode(stored) == [-1]
    for read in (positive.accept, codec_for(list[str]).decode):
        with pytest.raises(InvalidValue, match=r"at \[0\]"):
            read(stored)


@pytest.mark.parametrize("annotation", [SecretStr, Vault, Iterator[int], tuple[int, Callable]])
def test_a_type_that_can_never_be_stored_is_known_beforehand(annotation):
    with pytest.raises(DefinitionError, match="can never be stored"):
        codec_for(annotation).require_storable("It")


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Vault | None, None),
        (Sequence[Vault], []),
        (Hashable, 1),
        (Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)], SecretStr("open")),
    ],
)
def test_a_type_with_one_value_that_can_be_stored_is_let_through(annotation, value):
    codec_for(annotation).require_storable("It")
    assert through(annotation, value) == value


@pytest.mark.parametrize(
    "value",
    [Login(password="hunter2"), [Vault(key="hunter2")], [Lock(), Login(password="hunter2")]],
)
def test_a_secret_is_neither_kept_nor_shown(value):
    with pytest.raises(InvalidValue, match="cannot be kept") as caught:
        encode_result(codec_for(int), value, "it")
    assert "hunter2" not in str(caught.value)
    assert not vars(caught.value)


@pytest.mark.parametrize(
    ("notes", "why"),
    [
        ('{"each":5}', "malformed"),
        ('{"unset":[[1]]}', "malformed"),
        (f'{{"as_given":1,"class":["{__name__}","Login"],"whole":{{}}}}', "not part of the"),
    ],
)
def test_notes_from_outside_are_checked(notes, why):
    data = f'{{"$perdure":"noted","value":{{"cents":1}},"notes":{notes}}}'
    with pytest.raises(InvalidValue, match=why):
        codec_for(Derived).accept(data.encode())
