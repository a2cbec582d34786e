// Resumes, cancels or deletes the runs that a filter shows. They are read and listed first, and only
// those are touched: not one that matches later, nor one that has changed meanwhile.

import { call, statuses } from "./api.js";
import { ask, checkbox } from "./dialog.js";
import { fill, h } from "./dom.js";
import { tagText } from "./tags.js";
import { count, firstOf } from "./widgets.js";

const MOST = 1000;
const AT_ONCE = 10; // so that each run is looked at shortly before it is touched
const NAMED = 8;

export const MASS_ACTIONS = [
  {
    verb: "Resume",
    done: "Resumed",
    states: ["failed", "canceled"],
    effect: "Each reruns what failed, in its children too. One that needs a decision is left.",
    act: (id) => call("resume", { id }),
  },
  {
    verb: "Cancel",
    done: "Canceled",
    states: ["running", "blocked", "created"],
    effect: "Their children are canceled too. A step that is running finishes.",
    act: (id, graceful) => call("cancel", { id, graceful }),
  },
  {
    verb: "Delete",
    done: "Deleted",
    states: ["completed", "failed", "canceled"],
    effect: "They go for good, with their steps, events and children.",
    async act(id) {
      if (!(await call("cleanup", { id }))) throw new Error("It is gone, or is running again.");
    },
  },
];

export function applyToAll(action, filters) {
  const mayBeGraceful = action.verb === "Cancel" && filters.state === "running";
  const [graceful, gracefulChoice] = checkbox("Gracefully, so that their cleanup steps run");
  const [listed, report] = [h("div.stack"), h("div.stack", { role: "status" })];
  const finished = new Set();
  let chosen = () => [];

  async function load() {
    const runs = await matching(filters, action.verb);
    const ids = new Set(runs.map((run) => run.id));
    const own = runs.filter((run) => !ids.has(run.parent_id));
    const strays = own.filter((run) => run.parent_id).length;
    const [withStrays, strayChoice] = checkbox(
      `Also ${count(strays, "child run")} whose parent does not match`,
      { oninput: list },
    );
    chosen = () => own.filter((run) => withStrays.checked || !run.parent_id);
    function list() {
      const line = (run) => h("li.id", null, run.id);
      const followers = runs.length - own.length;
      fill(
        listed,
        h("strong", null, `${action.verb} ${count(chosen().length, "run")}`),
        h("ul", null, firstOf(chosen(), NAMED, line)),
        followers > 0 && h("p.muted", null, `Left to their parents: ${count(followers, "run")}.`),
      );
    }
    list();
    return [
      h("p.muted", null, `The filter: ${inWords(filters)}.`),
      listed,
      h("p", null, action.effect),
      strays > 0 && strayChoice,
      mayBeGraceful && gracefulChoice,
      report,
    ];
  }

  async function act(signal) {
    const runs = chosen().filter((run) => !finished.has(run.id));
    const refusals = [];
    for (let from = 0; from < runs.length && !signal.aborted; from += AT_ONCE) {
      const batch = runs.slice(from, from + AT_ONCE);
      const current = new Set((await statuses(batch.map((run) => run.id))).map(standing));
      for (const run of batch) {
        if (signal.aborted) break;
        try {
          if (!current.has(standing(run))) throw new Error("It has changed since it was listed.");
          await action.act(run.id, graceful.checked);
          finished.add(run.id);
        } catch (error) {
          if (error.type === "Unreachable") throw error;
          refusals.push(`${run.id}: ${error.message}`);
        }
        fill(report, `${finished.size.toLocaleString()} done. Close stops it.`);
      }
    }
    const tally = `${graceful.checked ? "Asked to cancel" : action.done} ${count(finished.size, "run")}.`;
    if (!refusals.length) return tally;
    fill(
      report,
      h(
        "ul.stack",
        null,
        firstOf(refusals, NAMED, (words) => h("li", null, words)),
      ),
    );
    throw new Error(`${tally} Left as they were: ${refusals.length.toLocaleString()}.`);
  }

  return ask({
    title: `${action.verb} the ${filters.state} runs`,
    body: load(),
    confirm: `${action.verb} them`,
    isDestructive: action.verb !== "Resume",
    act,
  });
}

const standing = (run) => JSON.stringify([run.id, run.created_at, run.state, run.generation]);

function inWords({ name, state, tags }) {
  const tagged = tags && `tagged ${Object.entries(tags).map(tagText).join(" and ")}`;
  return [state, name && `of the workflow ${name}`, tagged].filter(Boolean).join(", ");
}

async function matching(filters, verb) {
  const runs = [];
  let cursor = null;
  do {
    const page = await call("list_workflows", { ...filters, order: "desc", cursor });
    runs.push(...page.items);
    cursor = page.cursor;
    if (runs.length > MOST) {
      const command = verb === "Delete" ? "cleanup" : verb.toLowerCase();
      throw new Error(
        `More than ${count(MOST, "run")} match. Narrow the filter, or use \`perdure ${command}\`.`,
      );
    }
  } while (cursor);
  if (!runs.length) throw new Error("No run matches.");
  return runs;
}
