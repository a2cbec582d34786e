// Shows tagged JSON as the Python value that it stands for. A big integer never becomes a double,
// and a value of any size is drawn a part at a time.

import { Spelled } from "./api.js";
import { fill, h } from "./dom.js";

const TAG = "$perdure";
const MEMBERS_AT_ONCE = 100;
const CHARACTERS_AT_FIRST = 2000;
const OPEN_LEVELS = 3;
const OPEN_MEMBERS = 12;

export function valueTree(json, level = 0, label = null) {
  const key = label !== null && h("span.key", null, label, ": ");
  const container = asContainer(json);
  if (!container?.members.length) {
    const shown = container ? h("span.muted", null, `empty ${container.kind}`) : scalar(json);
    return h("div.leaf", null, key, shown);
  }
  const members = h("div.members");
  // Arguments are always an object, and read best as a plain list of names.
  if (level === 0 && container.kind === "dict") return addMembers(members, container, level);
  const size = h("span.muted", null, `${container.kind} of ${container.members.length}`);
  const open = level < OPEN_LEVELS && container.members.length <= OPEN_MEMBERS;
  const unfold = () => members.hasChildNodes() || addMembers(members, container, level);
  if (open) unfold();
  return h("details", { open, ontoggle: unfold }, h("summary", null, key, size), members);
}

/** Text that held half a surrogate pair is tagged, even in an error's message. */
export function text(json) {
  if (json?.[TAG] !== "str") return json;
  return new TextDecoder().decode(Uint8Array.from(atob(json.value), (each) => each.charCodeAt(0)));
}

function addMembers(parent, container, level, from = 0) {
  const to = Math.min(from + MEMBERS_AT_ONCE, container.members.length);
  for (let index = from; index < to; index++) {
    const member = container.members[index];
    const [label, value] = container.isKeyed ? member : [index, member];
    const shown = typeof label === "object" && label ? inline(label) : String(label);
    parent.append(valueTree(value, level + 1, shown));
  }
  if (to < container.members.length) {
    const label = `Show more (${container.members.length - to} left)`;
    parent.append(revealer(label, () => addMembers(parent, container, level, to)));
  }
  return parent;
}

const isPlain = (json) => json === null || typeof json !== "object" || json instanceof Spelled;

function asContainer(json) {
  if (isPlain(json)) return null;
  if (Array.isArray(json)) return { kind: "list", members: json };
  if (!(TAG in json)) return { kind: "dict", members: Object.entries(json), isKeyed: true };
  if (!Array.isArray(json.value)) return null;
  if (json[TAG] !== "map") return { kind: json[TAG], members: json.value };
  // Among keys of other types, text keeps its quotes: 1 and "1" can both be there.
  const quoted = ([key, value]) => [typeof key === "string" ? `"${key}"` : key, value];
  return { kind: "dict", members: json.value.map(quoted), isKeyed: true };
}

function inline(json) {
  const members = asContainer(json)?.members;
  if (!members) return scalar(json);
  return ["(", members.map((member, index) => [index > 0 && ", ", inline(member)]), ")"];
}

function scalar(json) {
  if (typeof text(json) === "string") return h("span.string", null, '"', clipped(text(json)), '"');
  if (isPlain(json)) return h("span.literal", null, String(json));
  const { [TAG]: kind, value, zone } = json;
  if (kind === "int") return h("span.literal", null, clipped(decimalDigits(value)));
  const unit = { timedelta: " s", bytes: " (base64)" }[kind] ?? (zone && ` ${zone}`);
  return [h("span.tag", null, kind), " ", h("span.literal", null, clipped(String(value)), unit)];
}

function decimalDigits(written) {
  // BigInt reads hexadecimal, but not after a sign.
  return written.startsWith("-") ? `-${BigInt(written.slice(1))}` : `${BigInt(written)}`;
}

export function clipped(whole) {
  const element = h("bdi", null, whole.slice(0, CHARACTERS_AT_FIRST));
  if (whole.length > CHARACTERS_AT_FIRST) {
    const label = `Show all ${whole.length.toLocaleString()} characters`;
    element.append(
      "… ",
      revealer(label, () => fill(element, whole)),
    );
  }
  return element;
}

function revealer(label, reveal) {
  const onclick = () => {
    const parent = button.parentElement;
    button.remove();
    reveal();
    parent.tabIndex = -1;
    parent.focus({ preventScroll: true });
  };
  const button = h("button.quiet", { type: "button", onclick }, label);
  return button;
}
