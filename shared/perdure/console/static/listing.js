// A live table of one page of a listing, newest first. The page is in the address, as the cursors
// that lead to it, so Back returns to it.

import { call } from "./api.js";
import { h, redraw } from "./dom.js";
import { live } from "./live.js";
import { address, currentRoute } from "./routes.js";
import { button, empty, table } from "./widgets.js";

const PAGE = 50;

/** `filters` is asked before each call. `whenEmpty` gives the words for an empty first page. */
export function listing(signal, { op, label, columns, filters = () => ({}), whenEmpty }) {
  const onclick = () => history.replaceState({ scrollY }, "");
  const rows = h("div", { onclick }, empty("Loading…"));
  const pager = h("div.pager");
  let cursors = currentRoute().parameters.page?.split(".") ?? [];
  let leftAt = history.state?.scrollY;

  const refresh = live(signal, async () => {
    const [asked, filter] = [cursors, filters()];
    let page = { items: [], cursor: asked.at(-1) };
    // With tags, a page can be empty and still have another after it.
    do page = await call(op, { ...filter, order: "desc", limit: PAGE, cursor: page.cursor });
    while (!page.items.length && page.cursor && !signal.aborted);
    if (asked !== cursors || signal.aborted) return null;
    const nothing = !page.items.length && (asked.length ? "Nothing older." : whenEmpty());
    redraw(rows, [page.items, nothing, filter], () =>
      nothing ? empty(nothing) : table(label, columns, page.items),
    );
    redraw(pager, [asked, page.cursor], () => [
      asked.length > 0 && button("Newer", () => turnTo(asked.slice(0, -1))),
      page.cursor && button("Older", () => turnTo([...asked, page.cursor])),
    ]);
    if (leftAt) scrollTo(0, leftAt);
    leftAt = null;
    return page;
  });

  function rewind() {
    cursors = [];
    refresh();
  }

  return { elements: [rows, pager], refresh, rewind };
}

function turnTo(cursors) {
  const { section, parameters } = currentRoute();
  location.hash = address(section, null, { ...parameters, page: cursors.join(".") || null });
}
