"""The guards of the index of tags."""

from tests.simulation.rules import Guard

_ENTRIES = "_delete_tag_entries(engine, owner, batch)"

GUARDS = (
    Guard(
        "tag-order",
        "A workflow's tag entries are deleted before its input, which alone says where they are.",
        "The input goes first.",
        "tagged",
        0,
        (("engine/lifecycle/delete.py", _ENTRIES, f"engine.db.delete_all(batch); {_ENTRIES}"),),
    ),
    Guard(
        "tag-create",
        "The transaction that creates a workflow writes its tag entries.",
        "A fork's draft is created without them.",
        "tagged",
        0,
        (("engine/rewind/fork.py", "run_input).writes())", "run_input).writes()[:2])"),),
    ),
)
