// What an operator can tell a resume to do with single steps: keep, run again, or give a result.

import { Verbatim } from "./api.js";
import { h } from "./dom.js";
import { button, field } from "./widgets.js";

const FOR_DOUBT = { "": "Decide…", keep: "Keep it", rerun: "Run it again" };
const FOR_FAILURE = { "": "Run it again", result: "Give it a result" };

export class Choices {
  #rows = new Map();
  #onChange;
  #questions = h("ul.choices");
  #failures = h("ul.choices");
  #more = h("input", { spellcheck: "false", placeholder: "2, 5 or failed" });
  #forAll = h(
    "div.actions",
    { hidden: true },
    button("Keep all", () => this.#answerAll("keep")),
    button("Run all again", () => this.#answerAll("rerun")),
  );

  questions = h(
    "section.stack",
    { hidden: true, "aria-label": "Questions" },
    h(
      "p.warning",
      null,
      "These steps need your decision. If one undid an earlier step, restart from that step instead.",
    ),
    this.#forAll,
    this.#questions,
  );
  others = h(
    "details",
    null,
    h("summary", null, "Other choices"),
    h(
      "div.stack",
      null,
      this.#failures,
      field(
        "Also run again",
        this.#more,
        'Step numbers, or "failed" for every failed step, handled or not.',
      ),
    ),
  );

  constructor(onChange) {
    this.#onChange = onChange;
    for (const part of [this.questions, this.others]) part.addEventListener("input", onChange);
  }

  /** A question keeps its row once it is answered, so that the answer can be changed. */
  ask({ step, name, why }) {
    if (this.#rows.get(step)?.isQuestion) return;
    this.#add(this.#questions, step, name, FOR_DOUBT, why);
    this.questions.hidden = false;
    this.#forAll.hidden = this.#questions.children.length < 2;
  }

  offerResult({ number, name }) {
    if (!this.#rows.has(number)) this.#add(this.#failures, number, name, FOR_FAILURE);
  }

  /** The parameters of `resume`. Those not in use are null, which `call` leaves out. */
  parameters() {
    const chosen = (choice) =>
      [...this.#rows].filter(([, row]) => row.select.value === choice).map(([number]) => number);
    const orNull = (list) => (list.length ? list : null);
    const results = chosen("result").map((number) => [
      number,
      new Verbatim(this.#rows.get(number).value.value.trim() || "null"),
    ]);
    return {
      keep: orNull(chosen("keep")),
      rerun: this.#withMore(chosen("rerun")),
      results: orNull(results) && Object.fromEntries(results),
    };
  }

  #withMore(numbers) {
    const words = this.#more.value.split(/[\s,#]+/).filter(Boolean);
    if (words.join() === "failed" && !numbers.length) return "failed";
    if (words.includes("failed"))
      throw new Error('Beside other steps to run again, give numbers in place of "failed".');
    const wrong = words.find((word) => !/^\d+$/.test(word));
    if (wrong) throw new Error(`"${wrong}" is not a step's number.`);
    return words.length + numbers.length ? [...numbers, ...words.map(Number)] : null;
  }

  #add(list, number, name, options, why) {
    const title = `#${number} ${name}`;
    const value = h("textarea", {
      rows: 2,
      spellcheck: "false",
      hidden: true,
      placeholder: 'JSON, such as "TRACK-1". Empty is null.',
      "aria-label": `Result for ${title}`,
    });
    const select = h(
      "select",
      { "aria-label": title, oninput: () => (value.hidden = select.value !== "result") },
      Object.entries(options).map(([choice, label]) => h("option", { value: choice }, label)),
    );
    const about = h(
      "div",
      null,
      h("strong", null, h("bdi", null, title)),
      why && h("p.muted", null, `It ${why}.`),
    );
    const element = h("li", null, about, select, value);
    this.#rows.get(number)?.element.remove();
    this.#rows.set(number, { element, select, value, isQuestion: options === FOR_DOUBT });
    list.append(element);
  }

  #answerAll(choice) {
    for (const row of this.#rows.values()) if (row.isQuestion) row.select.value = choice;
    this.#onChange();
  }
}
