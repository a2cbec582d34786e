// One run, live: why it stands where it does, its steps, its values and its earlier failures.

import * as actions from "./actions.js";
import { call } from "./api.js";
import { completionPanel } from "./completions.js";
import { cautions, diagnosis } from "./diagnosis.js";
import { h, redraw } from "./dom.js";
import { sendEvent } from "./events.js";
import { inspector } from "./inspector.js";
import { Journal } from "./journal.js";
import { changeLimit } from "./limits.js";
import { live } from "./live.js";
import { Output } from "./output.js";
import { numbered, resume } from "./resume.js";
import { runAddress } from "./routes.js";
import { runsAddress, tagLinks } from "./tags.js";
import { absolute, elapsed, relative } from "./time.js";
import { Timeline } from "./timeline.js";
import {
  badge,
  button,
  empty,
  errorBlock,
  facts,
  runBadges,
  runLink,
  table,
  unreadableValues,
  valueBlock,
} from "./widgets.js";

const HISTORY = {
  Ended: (entry) => [badge(entry.state), " ", entry.finished_at && relative(entry.finished_at)],
  "At step": (entry) => entry.step_name,
  Error: ({ error }) => error && errorBlock(error),
  Then: (entry) => [`${entry.action}, `, relative(entry.rewound_at)],
  Choices: ({ keep = [], rerun = [], results = [], force }) =>
    Object.entries({ keep, rerun, "result for": results })
      .filter(([, numbers]) => numbers.length)
      .map(([verb, numbers]) => `${verb} ${numbered(numbers)}`)
      .concat(force ? "force" : [])
      .join("; "),
};

// What can change in the summary. All else in it comes with a new `created_at`.
const SUMMARIZED = ["created_at", "finished_at", "timeout_at", "unread_events"];

const canRestart = (status) => status.finished_at !== null || status.state === "blocked";

export function runPage({ id, parameters }, signal) {
  const parts = {
    state: h("span"),
    toolbar: h("div.actions"),
    summary: h("div"),
    diagnosis: h("div"),
    cautions: h("div.stack"),
    customStatus: h("div.values"),
    inspector: h("section.card.inspector", {
      tabindex: -1,
      "aria-label": "Step",
      onkeydown: leaveInspector,
    }),
    values: h("div.values"),
    history: h("div"),
  };
  const journal = new Journal(id, draw);
  const timeline = new Timeline(journal, signal, {
    onSelect,
    onEnter: () => parts.inspector.focus(),
  });
  const output = new Output(id, signal, (number) => controls.reveal(number));
  const body = h(
    "div.run",
    { hidden: true },
    parts.diagnosis,
    parts.cautions,
    parts.customStatus,
    output.element,
    h("div.split", null, timeline.element, parts.inspector, parts.values),
    parts.history,
  );
  let status = null;
  let historyOf = 0; // the generation whose history is shown

  const thenRefresh = (action) => (subject) => action(subject).then(refresh);
  const controls = {
    resume: thenRefresh((mismatch) => resume(id, { journal, mismatch, title: resumeTitle() })),
    restart: thenRefresh((number) => actions.restart(status, number)),
    cancel: thenRefresh(() => actions.cancel(id)),
    begin: thenRefresh(() => actions.begin(id)),
    sendEvent: thenRefresh((wait) => sendEvent(status, wait)),
    changeLimit: thenRefresh(changeLimit),
    reveal(number) {
      timeline.reveal(number);
      timeline.focus();
    },
  };

  const refresh = live(signal, async () => {
    let latest;
    try {
      latest = await call("status", { id });
    } catch (error) {
      if (error.type !== "WorkflowNotFound" && error.type !== "InvalidRequest") throw error;
      return showAbsence(error.message);
    }
    await journal.follow(latest, timeline.watched);
    status = latest;
    body.hidden = false;
    const read = timeline.update(status);
    if (timeline.selected === null && status.steps > 0) timeline.reveal(mostTelling());
    draw();
    await Promise.all([
      read,
      journal.load([status.error?.step].filter(Number.isInteger)),
      readHistory(),
      output.follow(status),
    ]);
    return status;
  });

  function resumeTitle() {
    const { name, on_complete_for: run } = status;
    return run ? `Run ${name} again for ${run}` : `Resume ${id}`;
  }

  function mostTelling() {
    const asked = /^\d+$/.test(parameters.step) ? Number(parameters.step) : null;
    return Math.min(
      asked ?? status.error?.step ?? status.in_progress[0]?.number ?? 0,
      status.steps - 1,
    );
  }

  function onSelect(number) {
    // Browsers ration changes of address, and a held key would use them up.
    setTimeout(() => {
      const isSettled = !signal.aborted && timeline.selected === number;
      if (isSettled && location.hash.startsWith(runAddress(id))) {
        history.replaceState(null, "", runAddress(id, number));
      }
    }, 300);
    drawInspector();
  }

  function leaveInspector(event) {
    if (event.key === "Escape") timeline.focus();
  }

  async function readHistory() {
    const { generation } = status;
    if (generation === historyOf) return;
    const entries = await call("history", { id });
    historyOf = generation;
    redraw(
      parts.history,
      entries,
      () =>
        entries.length > 0 && [
          h("h2", null, "History"),
          table("History", HISTORY, entries.toReversed()),
        ],
    );
  }

  function showAbsence(message) {
    body.hidden = true;
    for (const part of [parts.state, parts.toolbar]) redraw(part, null, () => null);
    redraw(parts.summary, message, empty);
    return message;
  }

  function draw() {
    if (!status || body.hidden) return;
    const { state, args, context, result, error, in_progress, waiting_for } = status;
    const culprit = journal.step(error?.step);
    timeline.draw();
    const { cancel_requested, unread_events, completion_failures = [] } = status;
    redraw(parts.state, { state, cancel_requested }, runBadges);
    redraw(parts.cautions, [state, cancel_requested, unread_events, completion_failures], () => [
      cautions(status),
      completion_failures.map((failure) => completionPanel(failure, refresh)),
    ]);
    redraw(parts.toolbar, state, toolbar);
    redraw(
      parts.summary,
      SUMMARIZED.map((name) => status[name]),
      () => summary(status),
    );
    redraw(parts.diagnosis, [state, error, in_progress, waiting_for, culprit], () =>
      diagnosis(status, culprit, controls),
    );
    const { unreadable = {}, custom_status = null } = status;
    redraw(
      parts.customStatus,
      custom_status,
      () => custom_status !== null && valueBlock("Custom status", custom_status),
    );
    redraw(parts.values, [args, context, result, state === "completed", unreadable], () => [
      unreadableValues(unreadable),
      !unreadable.args && valueBlock("Run's arguments", args),
      context !== null && valueBlock("Context", context),
      state === "completed" && !unreadable.result && valueBlock("Run's result", result),
    ]);
    drawInspector();
  }

  function drawInspector() {
    const step = journal.step(timeline.selected);
    const hint = status.steps ? "Select a step to see it here." : "It has no steps.";
    redraw(parts.inspector, [step ?? hint, canRestart(status)], () =>
      step ? inspector(step, canRestart(status), controls) : empty(hint),
    );
  }

  function toolbar() {
    // Not the selected step: one is selected on arrival, and nobody has chosen to drop it.
    const from = () => status.error?.step ?? null;
    return [
      canRestart(status) && button("Restart", () => controls.restart(from())),
      (!status.finished_at || status.state === "failed") &&
        button("Send event", () => controls.sendEvent()),
      !status.finished_at && button("Cancel", controls.cancel),
    ];
  }

  return [
    h("header.title", null, h("h1", null, id), parts.state, parts.toolbar),
    parts.summary,
    body,
  ];
}

function summary(status) {
  const { name, created_at, finished_at, timeout_at } = status;
  const link = (id) => id && runLink(id);
  return facts({
    Workflow: h("a", { href: runsAddress({ name }) }, name),
    Started: absolute(created_at),
    Finished: finished_at && relative(finished_at),
    Duration: elapsed(created_at, finished_at),
    Timeout: !finished_at && timeout_at && relative(timeout_at),
    "Unread events": status.unread_events || null,
    Parent: link(status.parent_id),
    "Forked from": link(status.forked_from),
    "on_complete of": link(status.on_complete_for),
    Tags: tagLinks(status.tags),
  });
}
