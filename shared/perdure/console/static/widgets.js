// The small pieces that several pages share. A state is always a word or a sign, never only a colour.

import { fill, h } from "./dom.js";
import { runAddress } from "./routes.js";
import { clipped, text, valueTree } from "./values.js";

const NOTICE_MILLIS = 5000;

export const badge = (state) => h("span.badge", { "data-state": state }, state);
export const runBadges = ({ state, cancel_requested }) =>
  h("span.badges", null, badge(state), cancel_requested && badge("canceling"));
export const runLink = (id, step) => h("a.id", { href: runAddress(id, step) }, id);
export const empty = (...words) => h("p.empty", null, words);
export const errorLine = (error) => `${text(error.type)}: ${text(error.message)}`;

export const count = (number, noun) =>
  `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export const button = (label, onclick, { look = "plain", about } = {}) =>
  h(
    `button.${look}`,
    { type: "button", onclick, "aria-label": about && `${label}: ${about}` },
    label,
  );

export const field = (label, control, hint) =>
  h("label.field", null, h("span", null, label), control, hint && h("small", null, hint));

/** For an input whose `list` is `id`. */
export const suggestions = (id, values) =>
  h(
    "datalist",
    { id },
    [...values].map((value) => h("option", { value })),
  );

/** The first items of a list, and how many more there are. */
export const firstOf = (items, most, line) => [
  items.slice(0, most).map(line),
  items.length > most && h("li", null, `and ${(items.length - most).toLocaleString()} more`),
];

/** Pairs of a name and a value. A pair with no value is left out. */
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  const fact = ([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value));
  return h("dl.facts", null, known.map(fact));
}

/** `columns` maps each heading to the function that draws its cell. */
export function table(label, columns, items) {
  const headings = Object.keys(columns);
  const cell = (item, heading) => h("td", { "data-heading": heading }, columns[heading](item));
  return h(
    "table.card",
    { "aria-label": label },
    h(
      "thead",
      null,
      h(
        "tr",
        null,
        headings.map((name) => h("th", { scope: "col" }, name)),
      ),
    ),
    h(
      "tbody",
      null,
      items.map((item) =>
        h(
          "tr",
          null,
          headings.map((name) => cell(item, name)),
        ),
      ),
    ),
  );
}

export function errorBlock(error, { open = false } = {}) {
  const stack = error.stack && h("pre", { tabindex: 0 }, text(error.stack));
  return h(
    "div.error",
    null,
    h("p.message", null, clipped(errorLine(error))),
    stack ? h("details", { open }, h("summary", null, "Stack"), stack) : null,
    Object.keys(error.data ?? {}).length > 0 &&
      h("details", null, h("summary", null, "Data"), h("div.value", null, valueTree(error.data))),
  );
}

export const unreadableValues = (causes = {}) =>
  Object.entries(causes).map(([name, cause]) =>
    h("p.warning", null, `Cannot read the ${name}. ${cause}`),
  );

export function valueBlock(title, json) {
  const copy = () =>
    navigator.clipboard.writeText(JSON.stringify(json, null, 2)).then(
      () => announce("Copied as tagged JSON."),
      () => announce("The browser did not allow copying."),
    );
  return h(
    "section.block",
    { "aria-label": title },
    h("header", null, h("h3", null, title), button("Copy", copy, { look: "quiet", about: title })),
    h("div.value", null, valueTree(json)),
  );
}

let noticeTimer;

export function announce(words) {
  const notice = fill(document.getElementById("notice"), words);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(notice), NOTICE_MILLIS);
}
