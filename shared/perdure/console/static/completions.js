// The runs of on_complete that failed. Each stays here, and on the page of the run that it was for,
// until it succeeds or is dismissed.

import { requireUnmoved } from "./actions.js";
import { call } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { listing } from "./listing.js";
import { runAddress } from "./routes.js";
import { relative } from "./time.js";
import { badge, button, errorBlock, runLink } from "./widgets.js";

export function completionsPage(_route, signal) {
  const failures = listing(signal, {
    op: "list_completion_failures",
    label: "Failed on_complete",
    columns: {
      Function: functionLink,
      "For run": (failure) => runLink(failure.workflow_id),
      Failed: ({ failed_at }) => (failed_at ? relative(failed_at) : badge("blocked")),
      Error: ({ error }) => error && errorBlock(error),
      Actions: (failure) => remedies(failure, failures.refresh),
    },
    whenEmpty: () => "No on_complete has failed.",
  });

  const note = "A failure here never changes the result of the run that it was for.";
  return [h("h1", null, "Failed on_complete"), h("p.muted", null, note), failures.elements];
}

/** For the page of the run that the on_complete was for. */
export function completionPanel(failure, refresh) {
  const state = failure.failed_at ? "failed" : "blocked";
  const title = [
    "Its on_complete, ",
    functionLink(failure),
    `, ${failure.failed_at ? "" : "is "}${state}`,
  ];
  return h(
    "section.card.diagnosis",
    { "data-state": state, "aria-label": "Failed on_complete" },
    h("header", null, h("h2", null, title), remedies(failure, refresh)),
    failure.error && errorBlock(failure.error),
  );
}

const functionLink = ({ id, on_complete }) => h("a", { href: runAddress(id) }, on_complete);

function remedies(failure, refresh) {
  const control = (label, action) =>
    button(label, () => action(failure).then(refresh), { about: failure.workflow_id });
  return h(
    "div.actions",
    null,
    failure.failed_at && control("Run again", runAgain),
    control("Dismiss", dismiss),
  );
}

function runAgain({ id, on_complete, workflow_id }) {
  const words =
    `${on_complete} is given the same Completion, on the code that is deployed now.` +
    ` The run ${workflow_id} stays as it is.`;
  const seen = call("status", { id });
  return ask({
    title: `Run ${on_complete} again for ${workflow_id}`,
    body: seen.then(() => h("p", null, words)),
    confirm: "Run again",
    async act() {
      await requireUnmoved(await seen);
      await call("resume", { id });
      return `${on_complete} runs again.`;
    },
  });
}

function dismiss({ id, on_complete, workflow_id }) {
  const words = `The failure is deleted, and it will never run for this finish of ${workflow_id}.`;
  return ask({
    title: `Dismiss ${on_complete} for ${workflow_id}`,
    body: h("p", null, words),
    confirm: "Dismiss",
    isDestructive: true,
    async act() {
      // One whose function is missing is blocked, which only force deletes. But force would also
      // stop one that a colleague has just run again.
      const { state } = await call("status", { id });
      if (!(await call("cleanup", { id, force: state === "blocked" }))) {
        throw new Error(`${on_complete} is running again, so it was not dismissed.`);
      }
      return "Dismissed.";
    },
  });
}
