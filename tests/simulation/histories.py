"""Checks that arguments which refer to their journal can be read, whatever is done to that."""

from perdure.errors import InvalidValue
from perdure.model import references
from perdure.model.records import Step, Workflow
from perdure.store.payloads import is_pointer
from tests.simulation.mirror import name_of


def on_commit(world, changes):
    for old, new in changes:
        if isinstance(new, Step) and references.parse(new.args) is not None and old is None:
            _on_new_reference(world.scheduler, new)
        elif isinstance(new, Step) and old is not None and references.parse(old.args) is not None:
            world.scheduler.counts["seen: arguments stored whole"] += new.args != old.args
    if any(map(_may_break_references, changes)):
        # A rewind that is under way has yet to drop some of the steps that it has cut off.
        for workflow in world.mirror.workflows.values():
            if workflow.visible and not workflow.rewinding:
                for step in world.mirror.steps(workflow):
                    _check(world, step)


def _on_new_reference(scheduler, step):
    reference = references.parse(step.args)
    scheduler.counts["seen: arguments that refer"] += 1
    scheduler.counts["seen: arguments that refer, in S3"] += is_pointer(reference.pieces)
    scheduler.require(reference.run == step.run, f"{name_of(step)} refers to another run")


def _may_break_references(change):
    old, new = change
    if isinstance(old, Workflow) and new is not None:
        return old.rewinding > new.rewinding or new.visible > old.visible
    return isinstance(old, Step) and new is None


def _check(world, step):
    try:
        if references.parse(step.args) is not None:
            world.mirror.load(step.args)
    except (InvalidValue, KeyError) as error:
        world.scheduler.require(False, f"{name_of(step)} has lost its arguments: {error!r}")
