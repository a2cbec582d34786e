// A run's tags, as links that filter the runs by them. In an address, each is `tag.<key>=<value>`.

import { h } from "./dom.js";
import { address } from "./routes.js";

const PREFIX = "tag.";

export const tagText = ([key, value]) => `${key}=${value}`;

export function parseTag(text) {
  const [, key, value] = text.match(/^([^=]+)=(.*)$/s) ?? [];
  if (!key) throw new Error(`A tag is written key=value, not "${text}".`);
  return [key.trim(), value.trim()];
}

/** The filters that an address holds, as `list_workflows` takes them. */
export function filtersOf(parameters) {
  const pairs = Object.entries(parameters)
    .filter(([name]) => name.startsWith(PREFIX))
    .map(([name, value]) => [name.slice(PREFIX.length), value]);
  const tags = pairs.length ? Object.fromEntries(pairs) : null;
  return { name: parameters.name || null, state: parameters.state || null, tags };
}

export function runsAddress({ name, state, tags }) {
  const pairs = Object.entries(tags ?? {}).map(([key, value]) => [PREFIX + key, value]);
  return address("runs", null, { name, state, ...Object.fromEntries(pairs) });
}

/** Each link adds its tag to `filters`. */
export function tagLinks(tags = {}, filters = {}) {
  const link = ([key, value]) => {
    const href = runsAddress({ ...filters, tags: { ...filters.tags, [key]: value } });
    return h("a.chip", { href }, tagText([key, value]));
  };
  const links = Object.entries(tags).map(link);
  return links.length > 0 && h("div.chips", null, links);
}
