// The Send event dialog. An event goes to the wait that the person saw, or is not sent. One that
// nothing waits for cannot be checked, so it takes their consent.

import { call, Verbatim } from "./api.js";
import { ask, checkbox } from "./dialog.js";
import { fill, h } from "./dom.js";
import { shapeHint } from "./inputs.js";
import { field, suggestions } from "./widgets.js";

/** `step` is the wait that the event is meant for, if the person has chosen one. */
export function sendEvent({ id, state }, step) {
  const name = h("input", { required: true, readonly: Boolean(step), list: "awaited" });
  const value = h("textarea", { rows: 4, spellcheck: "false", required: true });
  const [isError, choice] = checkbox("Send this text as an error instead");
  const [agreed, consent] = checkbox("Send it unchecked, to be kept for a later wait", {
    required: true,
  });
  const [expected, unchecked] = [h("div.stack"), h("div.stack")];
  // Sending the same thing again after a lost reply must not deliver it twice.
  const keys = new Map();
  let waits = [];
  let whyUnknown = state === "failed" && "The run has failed. It keeps the event until a resume.";
  const chosen = () => waits.find((wait) => wait.name === name.value);

  async function load() {
    try {
      waits = await call("waits", { id });
    } catch (error) {
      if (error.type !== "WorkflowNotRunning") throw error;
      whyUnknown = error.message;
    }
    if (step && !whyUnknown) {
      waits = waits.filter((wait) => wait.step === step.number);
      if (waits[0]?.created_at !== step.created_at) {
        throw new Error(`Step ${step.number} has been answered, or no longer waits.`);
      }
    }
    name.value = step?.name ?? waits[0]?.name ?? "";
    value.autofocus = name.value !== "";
    if (chosen()?.type === "None") value.value = "null";
    explain();
    return [
      field("Name", name),
      suggestions("awaited", new Set(waits.map((wait) => wait.name))),
      expected,
      field(
        "Value",
        value,
        'JSON, such as true, "yes" or {"amount": 5}. For no value, write null.',
      ),
      choice,
      unchecked,
    ];
  }

  function explain() {
    const wait = chosen();
    const names = [...new Set(waits.map((each) => `"${each.name}"`))].join(", ");
    const why = `Nothing waits for this name now.${names && ` The run waits for ${names}.`}`;
    fill(
      expected,
      wait
        ? [h("p", null, `Step ${wait.step} expects `, h("code", null, wait.type)), shapeHint(wait)]
        : h("p.warning", null, whyUnknown || why),
    );
    agreed.checked = false;
    fill(unchecked, !wait && consent);
  }

  async function act() {
    const wait = chosen();
    const to = step?.event_id && !wait ? { event_id: step.event_id } : { id, name: name.value };
    const what = isError.checked ? { error: value.value } : { value: new Verbatim(value.value) };
    const sending = JSON.stringify([to, what]);
    if (!keys.has(sending)) keys.set(sending, crypto.randomUUID());
    const how = wait ? { wait: wait.id } : { even_if_failed: state === "failed" || null };
    await call("send_event", { ...to, ...what, ...how, key: keys.get(sending) });
    return wait ? `Sent ${name.value}.` : `The run keeps ${name.value} until it waits for it.`;
  }

  name.addEventListener("input", explain);
  return ask({ title: `Send an event to ${id}`, body: load(), confirm: "Send", act });
}
