"""Whatever the texts, the pieces make the text again. What it repeats is not stored twice."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.values import delta

passages = st.builds(str.__mul__, st.text('aé✓🙂"\\,', min_size=1, max_size=9), st.integers(1, 30))


def split(text, *sources):
    known = {key: delta.Source(each.encode()) for key, each in enumerate(sources)}
    pieces = delta.decode(delta.encode(delta.split(text.encode(), known)))
    assert delta.join(pieces, lambda key: known[key].text) == text.encode()
    return pieces


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(passages, min_size=1, max_size=6), st.randoms(use_true_random=False))
def test_the_pieces_make_the_text(stock, rng):
    text, *sources = ("".join(rng.choices(stock, k=6)) for _ in range(3))
    split(text, *sources)


def test_a_copy_never_ends_inside_a_character():
    shared = random.Random(0).randbytes(100).hex()

    # é and © end with the same byte, and ✓ and ✔ begin with the same two.
    assert split(f"é{shared}✓", f"©{shared}✔") == ["é", (0, 2, 200), "✓"]


def test_a_value_is_found_after_a_long_stretch_of_new_text():
    new, old = (random.Random(seed).randbytes(50_000).hex() for seed in (0, 1))

    assert split(f"{new}[{old}]", old) == [f"{new}[", (0, 0, len(old)), "]"]
