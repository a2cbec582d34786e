// What an operator can do to a run or a pool. Each returns when its dialog has closed.

import { Verbatim, call } from "./api.js";
import { ask, checkbox } from "./dialog.js";
import { h } from "./dom.js";
import { runAddress } from "./routes.js";
import { count, field } from "./widgets.js";

export function restart({ id, steps }, number) {
  const from = h("input", { type: "number", min: 0, max: Math.max(0, steps - 1), value: number });
  const [fork, forkChoice] = checkbox("Do it in a new run, and leave this one as it is");
  const effect = h("p.warning");
  const explain = () => {
    effect.textContent =
      from.value === ""
        ? "No step is dropped: the journal is replayed as it is."
        : `Step ${from.value} and all after it (up to ${count(Math.max(0, steps - from.value), "step")})` +
          " are dropped, with their events and children. Their side effects will happen again.";
  };
  from.addEventListener("input", explain);
  explain();
  return ask({
    title: `Restart ${id}`,
    body: [field("From step", from), effect, forkChoice],
    confirm: "Restart",
    isDestructive: true,
    async act() {
      const from_step = from.value === "" ? null : from.valueAsNumber;
      const forked = await call(fork.checked ? "fork" : "restart", { id, from_step });
      if (forked) location.hash = runAddress(forked.id);
      return forked ? "Started a new run." : "Restarted.";
    },
  });
}

export function cancel(id) {
  const [graceful, choice] = checkbox(
    "Gracefully: raise CancelledError, so that its cleanup steps run",
  );
  return ask({
    title: `Cancel ${id}`,
    body: [h("p", null, "Its children are canceled too. A step that is running finishes."), choice],
    confirm: "Cancel the run",
    isDestructive: true,
    async act() {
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

/** `wait` is the step that the event is meant for, if it is known. */
export function sendEvent(id, wait, hasFailed) {
  const event_id = wait?.event_id;
  const name = h("input", { required: true, value: wait?.name, readonly: Boolean(event_id) });
  const value = h("textarea", { rows: 4, spellcheck: "false", autofocus: Boolean(wait) });
  const [isError, choice] = checkbox("Send this text as an error instead");
  // Sending the same thing again after a lost reply must not deliver it twice.
  const keys = new Map();
  return ask({
    title: `Send an event to ${id}`,
    body: [
      hasFailed && h("p", null, "The run has failed. It keeps the event until it is resumed."),
      field("Name", name),
      field("Value", value, 'JSON, such as true, "yes" or {"amount": 5}. Empty is null.'),
      choice,
    ],
    confirm: "Send",
    async act() {
      const to = event_id ? { event_id } : { id, name: name.value };
      const what = isError.checked
        ? { error: value.value }
        : { value: new Verbatim(value.value.trim() || "null") };
      const sending = JSON.stringify([to, what]);
      if (!keys.has(sending)) keys.set(sending, crypto.randomUUID());
      const how = { key: keys.get(sending), even_if_failed: hasFailed || null };
      await call("send_event", { ...to, ...what, ...how });
      return `Sent ${name.value}.`;
    },
  });
}

export function changeLimit(name) {
  const limit = h("input", { type: "number", min: 0, required: true });
  const body = call("pools").then((pools) => {
    const pool = pools.find((each) => each.name === name);
    if (!pool) throw new Error(`The deployed code has no pool named ${name}.`);
    limit.value = pool.max_parallelism || pool.declared_parallelism;
    const hint =
      `Now ${pool.max_parallelism}; the code declares ${pool.declared_parallelism}.` +
      " A change needs no deploy, and outlives deploys.";
    return field("Steps at once", limit, hint);
  });
  const act = () => setLimit(name, limit.valueAsNumber);
  return ask({ title: `Limit of pool ${name}`, body, confirm: "Set the limit", act });
}

export function pause(name) {
  return ask({
    title: `Pause pool ${name}`,
    body: h(
      "p",
      null,
      "Running steps finish. The others wait until the pool is given a limit again.",
    ),
    confirm: "Pause",
    act: () => setLimit(name, 0),
  });
}

async function setLimit(pool, limit) {
  await call("configure", { pool, max_parallelism: limit });
  return limit ? `Pool ${pool} runs ${count(limit, "step")} at once.` : `Pool ${pool} is paused.`;
}

export function dismiss({ id, on_complete, workflow_id }) {
  return ask({
    title: `Dismiss ${on_complete}`,
    body: h(
      "p",
      null,
      `The failure is deleted, and it will never run for this finish of ${workflow_id}.`,
    ),
    confirm: "Dismiss",
    isDestructive: true,
    // One whose function is missing is blocked, which counts as unfinished.
    act: () => call("cleanup", { id, force: true }).then(() => "Dismissed."),
  });
}
