"""Tagged runs among forks, rewinds and deletions. The index of tags must agree with every run."""

from functools import partial

from perdure.model.keys import INPUT_NUMBER
from perdure.model.records import DELETING, RunInput, Workflow
from perdure.model.tags import TagEntry, entries, tags_of

_CUSTOMERS = ("acme", "zeta")


def program(author, rng):
    return rng.choice([author.nested, author.nested, author.chain, author.saga])()


def drawn(rng):
    return {"customer": rng.choice(_CUSTOMERS), "env": "test"}


def on_commit(world, changes):
    if not world.has_tags:
        return
    mirror = world.mirror
    for old, new in changes:
        if isinstance(new, RunInput) and old is None:
            _check_inherited(world, mirror.owner(new.run), tags_of(new))
    if not any(isinstance(new or old, Workflow | RunInput | TagEntry) for old, new in changes):
        return
    stored = {row for row in mirror.config.values() if isinstance(row, TagEntry)}
    for workflow in mirror.workflows.values():
        run_input = mirror.journals[workflow.run].get(INPUT_NUMBER)
        own = set() if run_input is None else set(entries(workflow, run_input))
        is_indexed = own <= stored or workflow.state == DELETING
        world.scheduler.require(is_indexed, f"{workflow.id} is missing from the index of a tag")
        stored -= own
    owners = sorted({row.workflow_id for row in stored})
    world.scheduler.require(not stored, f"nothing leads to the tag entries of {owners}")


def _check_inherited(world, workflow, tags):
    if workflow.name == "program":  # not a hook, nor a step that a mutation has started
        parent = world.mirror.owner(workflow.parent_run)
        is_kept = tags == tags_of(world.mirror.run_input(parent)) if parent else bool(tags)
        world.scheduler.require(is_kept, f"{workflow.id} has lost its tags")


def check_listings(world, users):
    """At rest, a listing by tags has just the runs that have them."""
    for customer in _CUSTOMERS if world.has_tags else ():
        world.settle(partial(_check_listing, world, users, {"customer": customer, "env": "test"}))


def _check_listing(world, users, tags):
    def expected():
        rows = sorted(world.mirror.workflows.values(), key=lambda row: row.birth)
        return [r.id for r in rows if r.visible and tags_of(world.mirror.run_input(r)) == tags]

    before, listed = expected(), users.list_by_tags(tags)
    if listed is not None and before == expected():  # a retention can run out meanwhile
        world.scheduler.counts["seen: listing by tags"] += bool(listed)
        world.scheduler.require(listed == before, f"{tags} lists {listed}, not {before}")
