"""A finish that its worker publishes, and a deletion that does not list S3."""

from tests.simulation.rules import Guard

GUARDS = (
    Guard(
        "publish-first",
        "A finish that its worker publishes stays due until EventBridge has it.",
        "The worker clears the debt first, and publishes afterwards.",
        "debts",
        0,
        (
            (
                "engine/lifecycle/publishing.py",
                "    try:\n",
                "    engine.db.attempt(workflow_states.clear_unpublished(ended))\n    try:\n",
            ),
        ),
    ),
    Guard(
        "publish-wake",
        "A wake that finds a finish unpublished moves it to the outbox.",
        "The wake takes the due row for one whose retention has run out.",
        "debts",
        0,
        (("engine/turn/turn.py", "Phase.COMPLETED if workflow.unpublished:", "None:"),),
    ),
    Guard(
        "publish-rewind",
        "A rewind first moves an unpublished finish to the outbox.",
        "It does not.",
        "debts",
        0,
        (("engine/rewind/apply.py", "publishing.leave_to_outbox(engine, journal.workflow)", ""),),
    ),
    Guard(
        "publish-delete",
        "A deletion first moves an unpublished finish to the outbox.",
        "It does not.",
        "debts",
        0,
        (("engine/lifecycle/delete.py", "publishing.leave_to_outbox(engine, workflow)", ""),),
    ),
    Guard(
        "publish-fence",
        "A worker clears only the finish that it published, and not a later generation's.",
        "Any unpublished finish of that id is cleared.",
        "debts",
        24,
        (
            (
                "model/workflow_states.py",
                '{**generation_fence(workflow), "unpublished": True}',
                '{"unpublished": True}',
            ),
        ),
    ),
    Guard(
        "upload-mark",
        "An upload's own row goes only once its workflow's deletion is sure to list S3.",
        "The workflow is not marked.",
        "debts",
        0,
        (("engine/background/outbox.py", " and _will_list(engine, owner)", ""),),
    ),
    Guard(
        "upload-fence",
        "That mark is refused once the deletion has begun, and the object is then deleted at once.",
        "A workflow that is being deleted is marked too.",
        "debts",
        0,
        (("engine/background/outbox.py", ', "state": {*State, DRAFT}}', "}"),),
    ),
)
