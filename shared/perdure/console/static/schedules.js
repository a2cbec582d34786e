// The schedules of the deployed code, and the ways to pause one or to run it now.

import { call, statuses } from "./api.js";
import { ask } from "./dialog.js";
import { h, redraw } from "./dom.js";
import { live } from "./live.js";
import { runAddress } from "./routes.js";
import { runsAddress } from "./tags.js";
import { relative, zoned } from "./time.js";
import { badge, button, count, empty, table } from "./widgets.js";

export function schedulesPage(_route, signal) {
  const rows = h("div", null, empty("Loading…"));
  const control = (label, action, schedule, look) =>
    button(label, () => action(schedule).then(refresh), { about: schedule.name, look });

  const columns = {
    Schedule: ({ name }) => h("strong", null, name),
    Workflow: ({ workflow }) => h("a", { href: runsAddress({ name: workflow }) }, workflow),
    When: ({ cron, timezone }) => [h("code", null, cron), h("div.muted", null, timezone)],
    Next: ({ paused, next_at }) =>
      paused
        ? badge("paused")
        : next_at && [relative(next_at), h("div.muted", null, zoned(next_at))],
    "Last run": ({ last_run_id, last_run_at, skipped, state }) => [
      state
        ? [h("a", { href: runAddress(last_run_id) }, relative(last_run_at)), " ", badge(state)]
        : last_run_at && [relative(last_run_at), h("span.muted", null, " (deleted)")],
      skipped > 0 && h("div.muted", null, `${count(skipped, "tick")} skipped while it ran`),
    ],
    Actions: (schedule) =>
      h(
        "div.actions",
        null,
        control("Run now", trigger, schedule),
        schedule.paused
          ? control("Resume", resume, schedule, "primary")
          : control("Pause", pause, schedule),
      ),
  };

  const refresh = live(signal, async () => {
    const schedules = await withLastStates(await call("schedules"));
    redraw(rows, schedules, () =>
      schedules.length
        ? table("Schedules", columns, schedules)
        : empty("The deployed code has no schedules. Add one with app.schedule()."),
    );
    return schedules;
  });

  return [h("h1", null, "Schedules"), rows];
}

async function withLastStates(schedules) {
  const ids = schedules.map((each) => each.last_run_id).filter(Boolean);
  const states = new Map((await statuses(ids)).map((run) => [run.id, run.state]));
  return schedules.map((each) => ({ ...each, state: states.get(each.last_run_id) }));
}

const pause = ({ name }) =>
  ask({
    title: `Pause schedule ${name}`,
    body: h("p", null, "It starts no more runs until it is resumed. Those that it started go on."),
    confirm: "Pause",
    act: () => call("pause_schedule", { name }).then(() => `Schedule ${name} is paused.`),
  });

const resume = ({ name }) =>
  ask({
    title: `Resume schedule ${name}`,
    body: h("p", null, "It runs again from its next tick. The ticks of the pause do not run."),
    confirm: "Resume",
    act: () => call("resume_schedule", { name }).then(() => `Schedule ${name} is resumed.`),
  });

function trigger({ name, workflow, overlap }) {
  // With an id, a second press after a lost reply finds the run that the first one started.
  const id = crypto.randomUUID();
  const unless = overlap === "skip" ? ", unless its last run has yet to finish" : "";
  return ask({
    title: `Run schedule ${name} now`,
    body: h("p", null, `This starts ${workflow}${unless}. The next tick stays as it is.`),
    confirm: "Run now",
    async act() {
      location.hash = runAddress((await call("trigger_schedule", { name, id })).id);
      return `Started ${workflow}.`;
    },
  });
}
