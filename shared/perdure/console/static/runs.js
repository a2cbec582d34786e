// The runs, newest first. The filters are in the address.

import { call } from "./api.js";
import { applyToAll, MASS_ACTIONS } from "./bulk.js";
import { fill, h } from "./dom.js";
import { listing } from "./listing.js";
import { runAddress } from "./routes.js";
import { start } from "./start.js";
import { filtersOf, parseTag, runsAddress, tagLinks, tagText } from "./tags.js";
import { elapsed, relative } from "./time.js";
import { button, errorLine, field, runBadges, runLink, suggestions } from "./widgets.js";

const STATES = ["running", "failed", "blocked", "completed", "canceled", "created"];
const ERROR_CHARACTERS = 200;

export function runsPage({ parameters }, signal) {
  let filters = filtersOf(parameters);
  const name = h("input", {
    type: "search",
    list: "names",
    placeholder: "Any",
    value: filters.name,
    oninput: () => name.value || change({ name: null }),
    onchange: () => change({ name: name.value.trim() || null }),
  });
  const tag = h("input", {
    required: true,
    placeholder: "key=value",
    pattern: "[^=]+=.*",
    title: "key=value",
  });
  const id = h("input", { required: true, placeholder: "Run id" });
  const [names, chips] = [h("div", { hidden: true }), h("div.chips")];
  const offers = MASS_ACTIONS.map((action) =>
    button(`${action.verb} all…`, () => applyToAll(action, filters).then(runs.refresh)),
  );
  const selection = h("div.filters.selection", null, chips, h("div.actions", null, offers));

  const runs = listing(signal, {
    op: "list_workflows",
    label: "Runs",
    columns: {
      State: runBadges,
      Run: (run) => [runLink(run.id), tagLinks(run.tags, filters)],
      Workflow: (run) => [h("bdi", null, run.name), run.parent_id && h("span.tag", null, "child")],
      Started: (run) => relative(run.created_at),
      Duration: (run) => elapsed(run.created_at, run.finished_at),
      Steps: (run) => run.steps.toLocaleString(),
      Error: ({ error }) =>
        error && h("span.brief", null, errorLine(error).slice(0, ERROR_CHARACTERS)),
    },
    filters: () => filters,
    whenEmpty: () =>
      Object.values(filters).some(Boolean)
        ? "No run matches. A workflow's name and a tag must be given in full."
        : "No runs yet. Start one here, with `perdure start` or from a client.",
  });

  function change(changes) {
    const changed = { ...filters, ...changes };
    if (runsAddress(changed) === runsAddress(filters)) return;
    filters = changed;
    history.replaceState(null, "", runsAddress(filters));
    drawSelection();
    runs.rewind();
  }

  function addTag(event) {
    event.preventDefault();
    const [key, value] = parseTag(tag.value);
    tag.value = "";
    change({ tags: { ...filters.tags, [key]: value } });
  }

  function removeTag(key) {
    const rest = Object.entries(filters.tags).filter(([other]) => other !== key);
    change({ tags: rest.length ? Object.fromEntries(rest) : null });
    tag.focus();
  }

  function drawSelection() {
    const chip = (pair) =>
      h(
        "button.chip",
        { onclick: () => removeTag(pair[0]), "aria-label": `Remove the filter ${tagText(pair)}` },
        `${tagText(pair)} ✕`,
      );
    fill(chips, Object.entries(filters.tags ?? {}).map(chip));
    for (const [index, { states }] of MASS_ACTIONS.entries()) {
      offers[index].hidden = !states.includes(filters.state);
    }
    selection.hidden = !filters.tags && !filters.state;
  }

  function open(event) {
    event.preventDefault();
    location.hash = runAddress(id.value.trim());
  }

  function stateChoice(state) {
    const checked = state === filters.state;
    const onchange = () => change({ state });
    const radio = h("input", { type: "radio", name: "state", checked, onchange });
    return h("label", null, radio, state ?? "all");
  }

  // These are only suggestions, and the listing reports whatever is wrong.
  call("functions").then(
    (functions) =>
      fill(
        names,
        suggestions(
          "names",
          functions.map((each) => each.name),
        ),
      ),
    () => {},
  );
  drawSelection();

  const startButton = button("Start a run", () => start(filters.name), { look: "primary" });
  return [
    h("header.title", null, h("h1", null, "Runs"), h("div.actions", null, startButton)),
    h(
      "div.filters",
      null,
      h(
        "div.filters",
        null,
        field("Workflow", name),
        names,
        h(
          "div.segments",
          { role: "radiogroup", "aria-label": "State" },
          [null, ...STATES].map(stateChoice),
        ),
        h("form", { onsubmit: addTag }, field("Tag", tag)),
      ),
      h("form.filters", { onsubmit: open }, field("Go to", id), h("button", null, "Open")),
    ),
    selection,
    runs.elements,
  ];
}
