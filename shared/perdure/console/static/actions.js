// What an operator can do to one run. Each returns when its dialog has closed.

import { call } from "./api.js";
import { ask, checkbox } from "./dialog.js";
import { fill, h } from "./dom.js";
import { runAddress } from "./routes.js";
import { count, field } from "./widgets.js";

/** A second press after a lost reply, or a colleague's, must not run the steps once more. */
export async function requireUnmoved({ id, created_at, generation }) {
  const now = await call("status", { id });
  if (now.generation !== generation || now.created_at !== created_at) {
    throw new Error(
      "The run has been resumed, restarted or canceled since this dialog opened, perhaps by your" +
        " last press. Nothing more was done. Close this, and look at how it stands now.",
    );
  }
}

/** A resume or a restart in place forgets a graceful cancel that the code has not acted on. */
export function cancelWithdrawal({ cancel_requested }) {
  const words =
    "A graceful cancel is pending. Withdraw it: the run goes on, unless its cleanup has begun" +
    " and those steps are kept.";
  return cancel_requested && checkbox(words, { required: true })[1];
}

export function restart(status, number) {
  const { id, steps } = status;
  const from = h("input", { type: "number", min: 0, max: Math.max(0, steps - 1), value: number });
  const [fork, forkChoice] = checkbox("Do it in a new run, and leave this one as it is");
  const [effect, consent] = [h("p.warning"), h("div")];
  const withdrawal = cancelWithdrawal(status);
  const key = crypto.randomUUID();
  function explain() {
    const dropped = `Step ${from.value} and all after it (up to ${count(Math.max(0, steps - from.value), "step")})`;
    const fate = fork.checked
      ? "are left out of the new run."
      : "are dropped, with their events and children.";
    effect.textContent =
      from.value === ""
        ? "No step is dropped: the journal is replayed as it is."
        : `${dropped} ${fate} Their side effects will happen again.`;
    fill(consent, !fork.checked && withdrawal);
  }
  for (const control of [from, fork]) control.addEventListener("input", explain);
  explain();
  return ask({
    title: `Restart ${id}`,
    body: [field("From step", from), effect, forkChoice, consent],
    confirm: "Restart",
    isDestructive: true,
    async act() {
      const from_step = from.value === "" ? null : from.valueAsNumber;
      if (fork.checked) {
        location.hash = runAddress((await call("fork", { id, from_step, key })).id);
        return "Started a new run.";
      }
      await requireUnmoved(status);
      await call("restart", { id, from_step });
      return "Restarted.";
    },
  });
}

/** Why no cleanup step could run, if none could. */
export function whyNotGraceful({ state, reason }) {
  if (state === "blocked") {
    return "It is blocked, so its cleanup steps cannot run. To have them run, unblock it first.";
  }
  const hasBegun = state !== "created" && reason !== "start_time";
  return hasBegun ? null : "It has not begun, so it has nothing to clean up.";
}

export function cancel(id) {
  const [graceful, choice] = checkbox(
    "Gracefully: raise CancelledError, so that its cleanup steps run",
  );
  const body = call("status", { id }).then((status) => {
    const isAsked =
      status.cancel_requested &&
      "A graceful cancel is under way. This ends the run at once, and the rest of its cleanup" +
        " does not run.";
    const obstacle = whyNotGraceful(status) ?? isAsked;
    return [
      h("p", null, "Its children are canceled too. A step that is running finishes."),
      obstacle ? h("p.warning", null, obstacle) : choice,
    ];
  });
  return ask({
    title: `Cancel ${id}`,
    body,
    confirm: "Cancel the run",
    isDestructive: true,
    async act() {
      const obstacle = graceful.checked && whyNotGraceful(await call("status", { id }));
      if (obstacle) throw new Error(`Nothing was done. ${obstacle}`);
      await call("cancel", { id, graceful: graceful.checked });
      return graceful.checked ? "Asked the run to cancel." : "Canceled.";
    },
  });
}

export function begin(id) {
  return ask({
    title: `Begin ${id}`,
    body: h("p", null, "It was started with create_only, and will now run."),
    confirm: "Begin",
    act: () => call("begin", { id }).then(() => "Begun."),
  });
}
