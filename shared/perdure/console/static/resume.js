// The Resume dialog. Each change of a choice is tried as a dry run, so the plan shown is the real one.

import { cancelWithdrawal, requireUnmoved } from "./actions.js";
import { call } from "./api.js";
import { Choices } from "./choices.js";
import { ask, checkbox } from "./dialog.js";
import { fill, h } from "./dom.js";
import { Journal } from "./journal.js";
import { button, count, firstOf, runLink } from "./widgets.js";

const STEPS_NAMED = 8;
const CHILDREN_NAMED = 20;
const TYPING_MILLIS = 250;

/**
 * `journal`, if the page has one, gives names to the steps of the plan. `mismatch` is a question to
 * start with, for a run that is blocked at a step and has no question of its own.
 */
export function resume(
  id,
  { journal = new Journal(id, () => {}), mismatch, title = `Resume ${id}` } = {},
) {
  const [force, consent] = checkbox("Resume anyway, and forget every step that is in doubt", {
    required: true,
  });
  const [forChild, planned, forForce] = [h("div.stack"), h("div.stack"), h("div")];
  let [latest, timer, status] = [0, null, null];
  const choices = new Choices(() => {
    clearTimeout(timer);
    timer = setTimeout(refresh, TYPING_MILLIS);
  });
  if (mismatch) choices.ask(mismatch);

  async function tryOut() {
    const chosen = choices.parameters();
    if (mismatch && !chosen.keep && !chosen.rerun) return {};
    const dryRun = (force) => call("resume", { id, force, dry_run: true, ...chosen });
    try {
      return { plan: await dryRun(false) };
    } catch (doubt) {
      if (doubt.type !== "ResumeUnsafe") throw doubt;
      return { plan: await dryRun(true), doubt };
    }
  }

  async function preview(turn) {
    const { plan, doubt } = await tryOut();
    const named = plan ? [plan.rerun, plan.discard].flatMap((n) => n.slice(0, STEPS_NAMED)) : [];
    await journal.load(named);
    if (turn !== latest) return;
    const isOwn = doubt?.details.workflow_id === id;
    for (const question of isOwn ? doubt.details.questions : []) choices.ask(question);
    for (const step of named.map((number) => journal.step(number))) {
      if (step?.state === "failed" && plan.rerun.includes(step.number)) choices.offerResult(step);
    }
    fill(forChild, doubt && !isOwn && describeOther(doubt));
    fill(planned, plan && describePlan(plan, journal, Boolean(doubt)));
    if (Boolean(doubt) !== forForce.contains(consent)) {
      force.checked = false;
      fill(forForce, doubt && consent);
    }
  }

  function refresh() {
    const turn = ++latest;
    return preview(turn).catch((error) => {
      if (turn === latest) fill(planned, h("p.problem", null, error.message));
    });
  }

  /** A deployment of an earlier release sends only the message. */
  function describeOther({ message, details: { workflow_id, questions } }) {
    if (!workflow_id) return h("p.warning", null, message);
    const line = ({ step, name, why }) => h("li", null, `#${step} ${name} ${why}.`);
    return [
      h("p.warning", null, `The child ${workflow_id} needs your decision first.`),
      h("ul", null, firstOf(questions, STEPS_NAMED, line)),
      h(
        "div.actions",
        null,
        button("Answer for the child", () => resume(workflow_id).then(refresh)),
      ),
    ];
  }

  async function load() {
    status = await call("status", { id });
    if (!journal.length) await journal.follow(status, []);
    await preview(latest);
    const consents = [forForce, cancelWithdrawal(status)];
    return [choices.questions, forChild, planned, choices.others, consents];
  }

  return ask({
    title,
    body: load(),
    confirm: "Resume",
    async act() {
      const chosen = { force: force.checked, ...choices.parameters() };
      await requireUnmoved(status);
      const { keep, rerun } = await call("resume", { id, ...chosen });
      return `Resumed: ${count(rerun.length, "step")} to rerun, ${keep.length} kept.`;
    },
  }).finally(() => clearTimeout(timer));
}

function describePlan({ keep, rerun, discard, warnings = [], children = [] }, journal, isForced) {
  const line = (number) => h("li", null, `#${number} ${journal.step(number)?.name ?? ""}`);
  const part = (verb, numbers, detail = h("ul", null, firstOf(numbers, STEPS_NAMED, line))) =>
    h("li", null, h("strong", null, `${verb} ${count(numbers.length, "step")}`), detail);
  return [
    h(
      "p",
      null,
      isForced
        ? "This is the plan if you resume without deciding."
        : "The run continues on the code that is deployed now.",
    ),
    h(
      "ul.plan",
      null,
      part("Keep", keep, h("p.muted", null, "Nothing that is kept is paid for again.")),
      part("Rerun", rerun),
      discard.length > 0 && part("Discard", discard),
      children.length > 0 &&
        h(
          "li",
          null,
          h("strong", null, "Resume these children"),
          h("ul", null, firstOf(children, CHILDREN_NAMED, describeChild)),
        ),
    ),
    warnings.map((warning) => h("p.warning", null, warning)),
  ];
}

function describeChild({ id, name, keep, rerun, discard }) {
  const parts = [
    `keep ${count(keep.length, "step")}`,
    rerun.length > 0 && `rerun ${numbered(rerun)}`,
    discard.length > 0 && `discard ${numbered(discard)}`,
  ];
  // In a new tab, since the dialog holds this one.
  const link = Object.assign(runLink(id), { target: "_blank" });
  return h("li", null, h("bdi", null, name), " ", link, `: ${parts.filter(Boolean).join("; ")}`);
}

export function numbered(numbers) {
  const named = numbers.slice(0, STEPS_NAMED).map((number) => `#${number}`);
  const hidden = numbers.length - named.length;
  return named.join(", ") + (hidden ? ` and ${hidden} more` : "");
}
