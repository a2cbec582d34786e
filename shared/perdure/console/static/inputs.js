// Makes a control for a parameter from its JSON Schema. The deployment has the last word on a value,
// and a number goes to it as it was typed.

import { Verbatim } from "./api.js";
import { h } from "./dom.js";
import { field } from "./widgets.js";

const LEVELS_SHOWN = 3;
const EXAMPLES = new Map([
  ["date-time", "2030-01-31T09:00:00Z"],
  ["date", "2030-01-31"],
  ["time", "09:00:00"],
  ["duration", "PT90S"],
]);
const STARRED = new Map([
  ["*", "A JSON list."],
  ["**", "A JSON object."],
]);

/** `read` gives the value, or null if the parameter is to be left out. */
export function parameterInput(parameter) {
  const { name, type, schema, required } = parameter;
  const [stars] = name.match(/^\**/);
  const members = alternatives(schema, schema);
  const others = members.filter((member) => member.type !== "null");
  const takesNone = others.length < members.length;
  const only = others.length === 1 && !stars ? others[0] : {};
  const options = only.type === "boolean" ? [true, false] : only.enum;
  const isText = only.type === "string" || /^Decimal( \| None)?$/.test(stars + type);
  const isJson = !options && !isText && !["integer", "number"].includes(only.type);
  const needed = { required: required && !takesNone };
  const control = options
    ? h("select", needed, h("option"), options.map(choice))
    : h("textarea.growing", {
        ...needed,
        rows: 1,
        spellcheck: "false",
        placeholder: EXAMPLES.get(only.format),
      });
  const ifEmpty = required ? takesNone && "None" : (parameter.default ?? "its default");
  const hint = stars
    ? `${STARRED.get(stars)} Optional.`
    : [isJson && "JSON.", ifEmpty && `Empty means ${ifEmpty}.`].filter(Boolean).join(" ") || null;

  function read() {
    if (control.value === "") return required ? new Verbatim("null") : null;
    return isText && !options ? control.value : new Verbatim(control.value, name);
  }

  const label = [h("strong", null, name), `: ${type}`];
  const element = h("div.stack", null, field(label, control, hint), isJson && shapeHint(parameter));
  return { name: name.slice(stars.length), element, read };
}

const choice = (value) =>
  h(
    "option",
    { value: JSON.stringify(value) },
    typeof value === "string" ? value : JSON.stringify(value),
  );

/** The fields or choices of a type whose name does not tell them. */
export function shapeHint({ schema }) {
  const shape = shapeOf(schema, schema, 0);
  return shape.includes('"') && h("pre", null, shape);
}

function alternatives(schema, root) {
  const own = schema.$ref ? root.$defs[schema.$ref.split("/").at(-1)] : schema;
  const members = own.anyOf ?? own.oneOf;
  return members ? members.flatMap((member) => alternatives(member, root)) : [own];
}

function shapeOf(schema, root, level) {
  if (level > LEVELS_SHOWN) return "…";
  const inner = (part) => shapeOf(part, root, level + 1);
  function describe(member) {
    const { type, format, properties, required = [], items, additionalProperties: rest } = member;
    const values = "const" in member ? [member.const] : member.enum;
    if (values) return values.map((value) => JSON.stringify(value)).join(" | ");
    if (member.prefixItems) return `[${member.prefixItems.map(inner).join(", ")}]`;
    if (items) return `[${inner(items)}, …]`;
    if (!properties) return typeof rest === "object" ? `{key: ${inner(rest)}, …}` : format || type;
    const line = ([name, part]) => `"${name}"${required.includes(name) ? "" : "?"}: ${inner(part)}`;
    return `{${Object.entries(properties).map(line).join(", ")}}`;
  }
  return alternatives(schema, root)
    .map((member) => describe(member) ?? "any")
    .join(" | ");
}
