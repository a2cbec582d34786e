// A run's steps as a list box with a bar for each. Only the rows in view exist or are read, and the
// time axis fits them, so ten thousand steps look and cost much the same as ten.

import { axis } from "./axis.js";
import { showTrouble } from "./banners.js";
import { fill, h, redraw } from "./dom.js";
import { isOpen } from "./journal.js";
import { duration, millis } from "./time.js";
import { count } from "./widgets.js";

const ROW = 32; // pixels, as in timeline.css
const READ_AROUND = 40;
const TICKS = [0, 0.25, 0.5, 0.75, 1];
const SIGNS = { completed: "✓", failed: "✕", canceled: "–", running: "●", pending: "○" };
const SHOWN = new Map([
  ["All steps", () => true],
  ["Open", isOpen],
  ["Failed", (step) => step.state === "failed"],
  ["Retried", (step) => step.attempts > 1],
]);

const range = (from, to) =>
  Array.from({ length: Math.max(0, to - from) }, (_, index) => from + index);
const percent = (part) => `${(part * 100).toFixed(2)}%`;
const spanning = (from, to) => ({ left: percent(from), width: percent(to - from) });

export class Timeline {
  selected = null;
  #journal;
  #signal;
  #onSelect;
  #status = null;
  #numbers = []; // of the rows that pass the filters
  #rows = new Map();
  #request = 0;
  #search = h("input", {
    type: "search",
    placeholder: "Name or number",
    "aria-label": "Find steps",
  });
  #shown = h(
    "select",
    { "aria-label": "Show" },
    [...SHOWN.keys()].map((name) => h("option", null, name)),
  );
  #tally = h("span.muted");
  #ruler = h("div.track");
  #sheet = h("div.sheet", { role: "presentation" });
  #list = h("div.steps", { role: "listbox", tabindex: 0, "aria-label": "Steps" }, this.#sheet);

  constructor(journal, signal, { onSelect, onEnter }) {
    [this.#journal, this.#signal, this.#onSelect] = [journal, signal, onSelect];
    const oninput = () => {
      this.#list.scrollTop = 0;
      this.#look();
    };
    this.element = h(
      "section.card.timeline",
      { "aria-label": "Timeline" },
      h("header", { oninput }, h("h2", null, "Timeline"), this.#tally, this.#search, this.#shown),
      h("div.ruler", { "aria-hidden": "true" }, this.#ruler),
      this.#list,
    );
    this.#list.addEventListener("scroll", () => this.#look());
    this.#list.addEventListener("keydown", (event) => this.#move(event, onEnter));
    addEventListener("resize", () => this.#look(), { signal });
  }

  /** The numbers that are on screen, here or in the inspector. */
  get watched() {
    return [...this.#inView(0), ...(this.selected === null ? [] : [this.selected])];
  }

  update(status) {
    const list = this.#list;
    const isAtEnd =
      list.scrollTop > 0 && list.scrollTop + list.clientHeight >= list.scrollHeight - 1;
    this.#status = status;
    this.draw();
    if (isAtEnd) list.scrollTop = list.scrollHeight;
    return this.#read();
  }

  /** Select a step and bring it into view, clearing any filter that hides it. */
  reveal(number) {
    if (!this.#numbers.includes(number)) {
      [this.#search.value, this.#shown.selectedIndex] = ["", 0];
      this.draw();
    }
    this.#list.scrollTop =
      (this.#numbers.indexOf(number) + 0.5) * ROW - this.#list.clientHeight / 2;
    this.#select(number);
  }

  focus() {
    this.#list.focus();
  }

  draw() {
    if (!this.#status) return;
    const journal = this.#journal;
    const all = range(0, journal.length);
    const passes = this.#filter();
    this.#numbers = passes ? all.filter((number) => passes(journal.step(number))) : all;
    this.#sheet.style.height = `${this.#numbers.length * ROW}px`;
    const isPartial = passes && !all.every(journal.isCurrent);
    const tally = `${passes ? `${this.#numbers.length.toLocaleString()} of ` : ""}${count(all.length, "step")}`;
    redraw(this.#tally, isPartial ? `${tally}, searching…` : tally, (words) => words);

    const visible = this.#inView(0);
    const ended = millis(this.#status.finished_at);
    const now = Date.now();
    const times = new Map(
      visible
        .map(journal.step)
        .filter(Boolean)
        .map((step) => [step.number, timesOf(step, isOpen(step) ? now : ended)]),
    );
    const line = axis([...times.values()].flat());
    this.#drawRuler(times.size ? line : null);
    this.#drawRows(visible, times, line);
  }

  #filter() {
    const words = this.#search.value.trim().toLowerCase();
    if (!words && this.#shown.selectedIndex === 0) return null;
    const isShown = SHOWN.get(this.#shown.value);
    // A step is written "#7 ship" everywhere else, so that finds it too.
    const isNamed = ({ name, number }) =>
      name.toLowerCase().includes(words) ||
      [`${number}`, `#${number}`, `#${number} ${name.toLowerCase()}`].includes(words);
    return (step) => step !== undefined && isShown(step) && isNamed(step);
  }

  #inView(margin) {
    const { scrollTop, clientHeight } = this.#list;
    const first = Math.max(0, Math.floor(scrollTop / ROW) - margin);
    return this.#numbers.slice(first, Math.ceil((scrollTop + clientHeight) / ROW) + margin);
  }

  #look() {
    this.draw();
    this.#read().catch((error) => this.#signal.aborted || showTrouble(error));
  }

  /** A newer request ends the one before, so scrolling past rows does not read them. */
  async #read() {
    const [journal, request] = [this.#journal, ++this.#request];
    const isWanted = () => request === this.#request && !this.#signal.aborted;
    if (this.#filter()) {
      // The status must stay live during a long search, so this is not awaited.
      journal.load(range(0, journal.length), isWanted).catch(showTrouble);
    } else if (!this.#inView(0).every(journal.isCurrent)) {
      const isNew = (number) => !journal.step(number);
      await journal.load(
        [...this.#inView(0), ...this.#inView(READ_AROUND).filter(isNew)],
        isWanted,
      );
    }
    await journal.load(this.watched, isWanted);
  }

  #drawRuler(line) {
    const start = millis(this.#status.created_at);
    // The steps that a fork has copied are older than it.
    const signed = (span) => `${span < 0 ? "−" : "+"}${duration(Math.abs(span))}`;
    const label = (tick) => signed(line.timeAt(tick) - start);
    const isFolded = (tick) => line.folds.some(([from, to]) => from < tick && tick < to);
    // Late in a long run, rounding makes neighbours read the same.
    const isNews = (tick, index, all) => index === 0 || label(tick) !== label(all[index - 1]);
    const ticks = line ? TICKS.filter((tick) => !isFolded(tick)).filter(isNews) : [];
    fill(
      this.#ruler,
      ticks.map((tick) =>
        h("span.tick", { "data-at": tick, style: { left: percent(tick) } }, label(tick)),
      ),
    );
  }

  /** Rows are kept between draws: one that was replaced under the pointer would lose its click. */
  #drawRows(visible, times, line) {
    const first = this.#numbers.indexOf(visible[0]);
    const rows = new Map(
      visible.map((number) => [number, this.#rows.get(number) ?? this.#newRow(number)]),
    );
    for (const [index, [number, row]] of [...rows].entries()) {
      const step = this.#journal.step(number);
      row.style.top = `${(first + index) * ROW}px`;
      row.ariaPosInSet = first + index + 1;
      row.ariaSetSize = this.#numbers.length;
      row.ariaSelected = number === this.selected;
      row.dataset.state = step?.state ?? "";
      const absence = this.#journal.isCurrent(number) ? "discarded" : "…";
      fill(
        row,
        h("span.number", null, number),
        step ? cells(step, times.get(number), line) : h("span.muted.absent", null, absence),
      );
    }
    if (`${[...rows.keys()]}` !== `${[...this.#rows.keys()]}`)
      fill(this.#sheet, [...rows.values()]);
    this.#rows = rows;
    if (rows.has(this.selected))
      this.#list.setAttribute("aria-activedescendant", `step-${this.selected}`);
    else this.#list.removeAttribute("aria-activedescendant");
  }

  #newRow(number) {
    return h("div.step", {
      role: "option",
      id: `step-${number}`,
      onclick: () => this.#select(number),
    });
  }

  #select(number) {
    this.selected = number;
    this.#look();
    this.#onSelect(number);
  }

  #move(event, onEnter) {
    if (event.key === "Enter") return onEnter();
    const list = this.#list;
    const [at, last] = [this.#numbers.indexOf(this.selected), this.#numbers.length - 1];
    const page = Math.floor(list.clientHeight / ROW);
    const moves = {
      ArrowDown: 1,
      j: 1,
      ArrowUp: -1,
      k: -1,
      PageDown: page,
      PageUp: -page,
      Home: -Infinity,
      End: Infinity,
    };
    if (!Object.hasOwn(moves, event.key) || event.ctrlKey || event.metaKey || last < 0) return;
    event.preventDefault();
    const index = Math.max(0, Math.min(last, at + moves[event.key]));
    list.scrollTop = Math.max(
      Math.min(list.scrollTop, index * ROW),
      (index + 1) * ROW - list.clientHeight,
    );
    this.#select(this.#numbers[index]);
  }
}

/** When a step was issued, when its latest attempt began, and when it ended or was last seen. */
function timesOf(step, until) {
  const issued = millis(step.created_at);
  // Only pooled steps queue. A timer, a wait or a child is under way from the start.
  const isQueued = step.pool !== null && (step.state === "pending" || !step.started_at);
  const began = millis(step.started_at) ?? issued;
  const ended = Math.max(began, millis(step.completed_at) ?? until ?? began);
  return [issued, isQueued ? ended : began, ended];
}

function cells(step, [issued, began, ended], line) {
  const [from, middle, to] = [issued, began, ended].map(line.position);
  return [
    h("span.sign", { role: "img", "aria-label": step.state }, SIGNS[step.state]),
    h(
      "span.label",
      null,
      h("bdi", null, step.name),
      !["action", step.name].includes(step.kind) &&
        h("span.tag", null, step.kind === "workflow" ? "child" : step.kind),
      step.attempts > 1 && h("span.tag.attempts", null, `${step.attempts} attempts`),
    ),
    h("span.took", null, duration(ended - issued)),
    h(
      "span.track",
      null,
      h("span.lead", { style: spanning(from, middle) }),
      h("span.bar", { "data-kind": step.kind, style: spanning(middle, to) }),
      line.folds.map(([left, right]) => h("span.fold", { style: spanning(left, right) })),
    ),
  ];
}
