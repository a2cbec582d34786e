// Says why a run is not completed, with the action that would move it on beside the reason.

import { h } from "./dom.js";
import { isCutShort } from "./journal.js";
import { relative } from "./time.js";
import { button, count, errorBlock, errorLine, runLink } from "./widgets.js";

const REASONS_SHOWN = 5;
const ERROR_CHARACTERS = 300;
const POOL_LIMITS = ["pool_slot", "key_limit", "rate_limit"];

/** `culprit` is the step that the run's error names, once it has been read. */
export function diagnosis(status, culprit, controls) {
  const { state, error } = status;
  const panel = (title, action, ...body) =>
    h(
      "section.card.diagnosis",
      { "data-state": state, "aria-label": "Diagnosis" },
      h("header", null, h("h2", null, title), action),
      body,
    );
  const primary = (label, act) => button(label, act, { look: "primary" });
  const where = culprit && [" at ", stepLink(culprit, controls)];
  const resume = primary("Resume", () => controls.resume());

  switch (state) {
    case "completed":
      return null;
    case "canceled":
      return panel(
        "Canceled",
        resume,
        h("p", null, "Resuming keeps every step that had finished."),
      );
    case "created":
      return panel("Created, and waiting to be begun", primary("Begin", controls.begin));
    case "failed":
      return panel(
        [
          "Failed",
          error?.type === "WorkflowTimeout"
            ? " at its timeout"
            : (where ?? " in the workflow's code"),
          culprit?.attempts > 1 && ` after ${culprit.attempts} attempts`,
        ],
        resume,
        error && errorBlock(error, { open: !Number.isInteger(error.step) }),
        culprit?.child_id && h("p", null, "The cause is in the child ", runLink(culprit.child_id)),
      );
    case "blocked":
      if (error?.type === "ResumeUnsafe") {
        const answer = primary("Answer", () => controls.resume());
        return panel(["Waiting for your decision", where], answer, errorBlock(error));
      }
      return panel(
        ["Blocked", where],
        culprit && waysPast(culprit, error, controls),
        error && errorBlock(error),
        h("p", null, `Nothing is lost. It is waiting for ${status.waiting_for}.`),
      );
    default:
      return status.in_progress.length
        ? panel("Waiting for", null, reasons(status.in_progress, controls))
        : panel(`Waiting for ${status.waiting_for}`);
  }
}

/** What a person should know of the run, whatever its state. */
export function cautions({ state, cancel_requested, unread_events, finished_at }) {
  const canceling =
    state === "blocked"
      ? "A graceful cancel is pending. Its cleanup steps cannot run while it is blocked."
      : "A graceful cancel is under way. The run ends when its code has cleaned up.";
  const fate = state === "completed" ? "" : " What is unread is kept for a resume.";
  const unread = `It finished with ${count(unread_events, "event")} unread.${fate}`;
  return [cancel_requested && canceling, finished_at && unread_events > 0 && unread]
    .filter(Boolean)
    .map((words) => h("p.warning", null, words));
}

function waysPast({ number, name }, error, controls) {
  const why = "is not the call that the deployed code makes there";
  return h(
    "div.actions",
    null,
    error.type === "JournalMismatch" &&
      button(`Keep or rerun step ${number}`, () => controls.resume({ step: number, name, why })),
    button(`Restart from step ${number}`, () => controls.restart(number)),
  );
}

export const waiting = (step) => [
  step.child_id ? ["child workflow ", runLink(step.child_id)] : step.waiting_for,
  step.until && h("span.muted", null, ` (${untilMeans(step)} `, relative(step.until), ")"),
];

const untilMeans = (step) =>
  step.kind === "event" || step.state === "running" ? "times out" : "due";
const isPaused = (step) => step.reason === "pool_paused";

/** The button that ends a step's wait, if a person can end it. */
export function remedy(step, controls, look) {
  const offer = (label, about, act) => button(label, act, { look, about });
  if (!step.waiting_for) return null;
  if (step.kind === "event") return offer("Send event", step.name, () => controls.sendEvent(step));
  const changeLimit = () => controls.changeLimit(step.pool);
  // A pause that a RetryAfter asked for ends by itself, and no limit shortens it.
  if (isPaused(step)) return !step.until && offer("Unpause", step.pool, changeLimit);
  if (!POOL_LIMITS.includes(step.reason)) return null;
  return button("Change limit", changeLimit, { about: step.pool });
}

function likeness({ name, state, reason, pool, attempts, child_id, error }) {
  const wait = child_id ? null : [state, reason, pool, attempts];
  return JSON.stringify([name, wait, error?.type]);
}

/** Steps that wait alike share a line, and those that need a person come first. */
function reasons(steps, controls) {
  const groups = Map.groupBy(steps, likeness);
  const urgency = ([step]) =>
    isPaused(step) || step.kind === "event" ? 2 : Number(Boolean(step.error));
  const lines = [...groups.values()].sort((a, b) => urgency(b) - urgency(a));
  const hidden = lines.slice(REASONS_SHOWN).flat().length;
  const line = ([step, ...alike]) =>
    h(
      "li",
      null,
      h(
        "div",
        null,
        stepLink(step, controls),
        alike.length > 0 && ` and ${alike.length} like it`,
        ": ",
        waiting(step),
        step.error && h("p.brief", null, errorLine(step.error).slice(0, ERROR_CHARACTERS)),
      ),
      remedy(step, controls, "primary"),
    );
  return h(
    "ul.reasons",
    null,
    lines.slice(0, REASONS_SHOWN).map(line),
    hidden > 0 && h("li.muted", null, `And ${count(hidden, "other step")}.`),
    isCutShort(steps) &&
      h("li.muted", null, `Only the first ${count(steps.length, "open step")} are counted here.`),
  );
}

const stepLink = ({ number, name }, controls) =>
  button(`#${number} ${name}`, () => controls.reveal(number), { look: "link" });
