// The runs of on_complete that failed. Each stays here until it succeeds or is dismissed.

import { dismiss } from "./actions.js";
import { h } from "./dom.js";
import { listing } from "./listing.js";
import { resume } from "./resume.js";
import { runAddress } from "./routes.js";
import { relative } from "./time.js";
import { badge, button, errorBlock, runLink } from "./widgets.js";

export function completionsPage(route, signal) {
  const control = (label, failure, action) =>
    button(label, () => action().then(failures.refresh), { about: failure.workflow_id });

  const failures = listing(signal, {
    op: "list_completion_failures",
    label: "Failed on_complete",
    columns: {
      Function: (failure) => h("a", { href: runAddress(failure.id) }, failure.on_complete),
      "For run": (failure) => runLink(failure.workflow_id),
      Failed: ({ failed_at }) => (failed_at ? relative(failed_at) : badge("blocked")),
      Error: ({ error }) => error && errorBlock(error),
      Actions: (failure) =>
        h(
          "div.actions",
          null,
          failure.failed_at && control("Run again", failure, () => resume(failure.id)),
          control("Dismiss", failure, () => dismiss(failure)),
        ),
    },
    whenEmpty: () => "No on_complete has failed.",
  });

  const note = "A failure here never changes the result of the run that it was for.";
  return [h("h1", null, "Failed on_complete"), h("p.muted", null, note), failures.elements];
}
