"""The command for schedules: shows them, and pauses, resumes or triggers one."""

from __future__ import annotations

from typing import Annotated

import typer

from perdure.cli import screen, wording
from perdure.cli.commands.watch import Watch, report_or_follow
from perdure.cli.target import Target
from perdure.errors import InvalidRequest, ScheduleNotFound
from perdure.sdk.views import ScheduleStatus


def schedule(
    target: Target,
    name: Annotated[str | None, typer.Argument(help="Only this schedule.")] = None,
    pause: Annotated[bool, typer.Option("--pause", help="Start no more runs.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the next tick.")] = False,
    trigger: Annotated[bool, typer.Option("--trigger", help="Start a run now.")] = False,
    watch: Watch = False,
) -> None:
    """Show the schedules, or pause, resume or trigger one with no deploy."""
    client = target.client
    if (changes := pause + resume + trigger) > 1:
        raise InvalidRequest("Give only one of --pause, --resume and --trigger.")
    if watch and not trigger:
        raise InvalidRequest("--watch follows the run that --trigger starts.")
    if name is not None and trigger:
        started = client.call("trigger_schedule", name=name)
        report_or_follow(
            target, started["id"], started, f"Triggered {name} as {started['id']}", watch
        )
        return
    if name is not None and changes:
        client.call("pause_schedule" if pause else "resume_schedule", name=name)
    listed = {each["name"]: each for each in client.call("schedules")}
    known = f"It has: {', '.join(listed) or 'none':.600}."
    if name is None and changes:
        raise InvalidRequest(f"Name one of the app's schedules. {known}")
    if name is not None and name not in listed:
        raise ScheduleNotFound(f"The app has no schedule named {name!r:.80}. {known}")
    target.show([listed[name]] if name else list(listed.values()), list[ScheduleStatus], _table)


def _table(schedules: list[ScheduleStatus]) -> None:
    if not schedules:
        screen.say("The app has no schedules. Add one with app.schedule(workflow, cron).")
    screen.table(
        ["Schedule", "Workflow", "Cron", "Zone", "Next", "Last run"],
        (
            [
                each.name,
                each.workflow,
                each.cron,
                each.timezone,
                wording.moment(each.next_at) or ("paused", "yellow"),
                each.last_run_id or "",
            ]
            for each in schedules
        ),
    )
    for each in schedules:
        if each.skipped:
            ticks = wording.count(each.skipped, "tick")
            warning = f"{each.name} skipped {ticks}, since {each.last_run_id} had not finished."
            screen.say((warning, "yellow"))
