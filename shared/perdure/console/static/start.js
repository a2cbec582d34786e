// The Start dialog: a form made from the parameters of the workflow that is chosen.

import { call } from "./api.js";
import { ask } from "./dialog.js";
import { fill, h } from "./dom.js";
import { parameterInput } from "./inputs.js";
import { runAddress } from "./routes.js";
import { parseTag } from "./tags.js";
import { field } from "./widgets.js";

/** `suggested` is the name to begin with, if the code has it. */
export function start(suggested) {
  const workflow = h("select", { required: true, onchange: choose });
  const form = h("div.parameters");
  const id = h("input", { spellcheck: "false" });
  const tags = h("textarea.growing", { rows: 1, spellcheck: "false" });
  // With an id, a second press after a lost reply finds the run that the first one started.
  const ownId = crypto.randomUUID();
  let inputs = null;

  async function load() {
    const functions = await call("functions");
    const kinds = Map.groupBy(functions, ({ kind }) =>
      kind === "workflow" ? "Workflows" : "Steps",
    );
    const option = ({ name }) => h("option", { value: name, selected: name === suggested }, name);
    const groups = [...kinds].map(([label, some]) => h("optgroup", { label }, some.map(option)));
    fill(workflow, h("option", { value: "" }, "Choose…"), groups);
    await choose();
    const more = [
      field("Id", id, "Empty means a random one. The same id and arguments are the same run."),
      field("Tags", tags, "One key=value on each line."),
    ];
    return [
      field("Workflow", workflow),
      form,
      h("details", null, h("summary", null, "Id and tags"), h("div.stack", null, more)),
    ];
  }

  async function choose() {
    const name = workflow.value;
    inputs = null;
    fill(form);
    if (!name) return;
    try {
      const parameters = await call("parameters", { workflow: name });
      if (name !== workflow.value) return;
      inputs = parameters.map(parameterInput);
      const none = !inputs.length && h("p.muted", null, "It takes no arguments.");
      fill(form, none || inputs.map((input) => input.element));
    } catch (error) {
      if (name === workflow.value) fill(form, h("p.problem", null, error.message));
    }
  }

  async function act() {
    if (!inputs) throw new Error("The workflow's parameters have not been read.");
    const pairs = tags.value.split("\n").filter((line) => line.trim());
    const started = await call("start", {
      workflow: workflow.value,
      bound_args: Object.fromEntries(inputs.map((input) => [input.name, input.read()])),
      options: {
        id: id.value.trim() || ownId,
        tags: pairs.length ? Object.fromEntries(pairs.map(parseTag)) : null,
      },
    });
    location.hash = runAddress(started.id);
    return `Started ${workflow.value}.`;
  }

  return ask({ title: "Start a run", body: load(), confirm: "Start", act });
}
