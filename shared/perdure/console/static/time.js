// Times are shown in the reader's zone, with the exact UTC time as a tooltip.

import { h } from "./dom.js";

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
];
const LOCAL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const ZONED = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

export const millis = (iso) => (iso ? Date.parse(iso) : null);

export function duration(span) {
  if (span < 999.5) return `${Math.max(0, Math.round(span))}ms`;
  if (span < 60_000) return `${Number((span / 1000).toFixed(span < 10_000 ? 2 : 1))}s`;
  const index = UNITS.findIndex(([, size]) => span >= size);
  const [[unit, size], [smallUnit, smallSize]] = UNITS.slice(index);
  const rest = Math.floor((span % size) / smallSize);
  return `${Math.floor(span / size)}${unit}${rest ? ` ${rest}${smallUnit}` : ""}`;
}

const wholeSeconds = (span) => duration(Math.max(1000, span - (span % 1000)));

const TICKING = {
  relative(time) {
    const span = Date.now() - time;
    return span < 0 ? `in ${wholeSeconds(-span)}` : `${wholeSeconds(span)} ago`;
  },
  since: (time) => wholeSeconds(Date.now() - time),
};

const ticking = (how, iso) =>
  h("time", { datetime: iso, title: iso, "data-ticking": how }, TICKING[how](millis(iso)));

export const absolute = (iso) =>
  h("time", { datetime: iso, title: iso }, LOCAL.format(millis(iso)));
/** For a time that stands beside the name of another zone. */
export const zoned = (iso) => h("time", { datetime: iso, title: iso }, ZONED.format(millis(iso)));
export const relative = (iso) => ticking("relative", iso);

/** From one time to another, or to now if there is no other yet. */
export const elapsed = (from, to) =>
  to ? duration(millis(to) - millis(from)) : ticking("since", from);

export function retime() {
  for (const element of document.querySelectorAll("time[data-ticking]")) {
    const text = TICKING[element.dataset.ticking](millis(element.dateTime));
    if (element.textContent !== text) element.textContent = text;
  }
}
