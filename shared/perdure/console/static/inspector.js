// Everything that is recorded about one step, and what can be done about it.

import { remedy, waiting } from "./diagnosis.js";
import { h } from "./dom.js";
import { absolute, elapsed } from "./time.js";
import {
  badge,
  button,
  errorBlock,
  facts,
  runLink,
  unreadableValues,
  valueBlock,
} from "./widgets.js";

export function inspector(step, canRestart, controls) {
  const { number, state, started_at, completed_at } = step;
  const isStart = step.kind === "marker" && step.name.startsWith("start:");
  const isTimed = started_at && (completed_at || state === "running");
  return [
    h("header", null, h("h2", null, `#${number} `, h("bdi", null, step.name)), badge(state)),
    step.waiting_for && h("p", null, "Waiting for ", waiting(step)),
    facts({
      Kind: step.kind,
      Pool: step.pool,
      Attempts: step.attempts || null,
      [step.attempts > 1 ? "Last attempt" : "Took"]: isTimed && elapsed(started_at, completed_at),
      Issued: absolute(step.created_at),
      Ended: completed_at && absolute(completed_at),
      Child: step.child_id && runLink(step.child_id),
      "Run that it started": isStart && step.result && runLink(step.result),
      "Event id": step.event_id && h("span.id", null, step.event_id),
    }),
    h(
      "div.actions",
      null,
      remedy(step, controls),
      canRestart && button("Restart from here", () => controls.restart(number)),
    ),
    step.error &&
      h(
        "section.block",
        null,
        h("h3", null, state === "failed" ? "Error" : "Error of the last attempt"),
        errorBlock(step.error, { open: true }),
      ),
    step.progress !== null && valueBlock("Progress", step.progress),
    step.args !== null && valueBlock("Arguments", step.args),
    state === "completed" && !step.unreadable?.result && valueBlock("Result", step.result),
    state === "failed" && step.result !== null && valueBlock("Value that was sent", step.result),
    unreadableValues(step.unreadable),
  ];
}
