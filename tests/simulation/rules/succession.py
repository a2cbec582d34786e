"""`send_or_start`: no event is lost between one run of an id and the next, and none strays."""

from tests.simulation.rules import Guard

_STATES, _RULES = "model/workflow_states.py", "model/succession.py"
_ENGINE = "engine/lifecycle/send_or_start.py"

GUARDS = (
    Guard(
        "follow-fence",
        "A finish commits only if no start event has come since its turn read the row.",
        "It commits past that wake, as past any other.",
        "succession",
        16,
        ((_STATES, 'fence["starts_sent"] = before.starts_sent', "pass"),),
    ),
    Guard(
        "follow-cancel",
        "A start event that comes while the code cleans up after a cancel gets the next run.",
        "No run follows a cancel.",
        "succession",
        22,
        ((_RULES, "State.CANCELED and ended.cancel_requested", "None"),),
    ),
    Guard(
        "follow-ends",
        "A run that was started for events, and read none, is not followed.",
        "It is.",
        "succession",
        2,
        ((_RULES, " and not has_ignored_starts(ended, run_input)", ""),),
    ),
    Guard(
        "replace-fence",
        "A sender replaces only the finished run that it read.",
        "It replaces whatever is there by then.",
        "succession",
        33,
        ((_STATES, '{**turn_fence(ended), "state": ended.state}', "{}"),),
    ),
    Guard(
        "replace-keys",
        "The runs of an id share their keys.",
        "A sender that finds a finished run does not look at them.",
        "succession",
        10,
        (
            (_ENGINE, "events.has_used_key(engine, current, sending.key)", "False"),
            (
                "engine/lifecycle/events.py",
                "if dedup_key is not None and (",
                "if id in self._uncreated:\n            dedup_key = None\n"
                "        if dedup_key is not None and (",
            ),
        ),
    ),
    Guard(
        "series-fence",
        "An ordinary event is stored only for the run that its sender read.",
        "Any run of the id will do.",
        "succession",
        7,
        ((_STATES, '"series": workflow.series, ', ""),),
    ),
    Guard(
        "series-leftovers",
        "A new run never sees the ordinary events that an earlier one left unread.",
        "They stay in the inbox.",
        "succession",
        2,
        (("engine/turn/turn.py", "send_or_start.drop_leftovers(engine, workflow)", "workflow"),),
    ),
)
