// Every view has an address, so it can be bookmarked or pasted to a colleague.

export function address(section, id, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  const path = id ? `${section}/${encodeURIComponent(id)}` : section;
  return `#/${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

export const runAddress = (id, step) => address("runs", id, { step });

export function currentRoute() {
  const [, section, id, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  const parameters = Object.fromEntries(new URLSearchParams(query));
  return { section: section || "runs", id: decoded(id), parameters };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // typed by hand, with a bare percent sign
  }
}
