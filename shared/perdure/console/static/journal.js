// A copy of one run's steps that reads only what is asked for, and again only what can have changed.
//
// `status` brings the open steps. The rest come from `list_steps`, which cannot jump to a number.
// So every cursor is kept as a way in, and a read starts from the nearest, going up or down.

import { call } from "./api.js";
import { millis } from "./time.js";

// The most that `list_steps` gives in a page, and that `status` gives of the open steps.
const MOST_AT_ONCE = 1000;

export const isCutShort = (open) => open.length >= MOST_AT_ONCE;
export const isOpen = (step) => step.state === "pending" || step.state === "running";

/** Differs between two statuses if any step can have changed. */
const pulse = ({ state, generation, steps, finished_at, in_progress }) =>
  JSON.stringify([
    [state, generation, steps, finished_at],
    in_progress.map((step) => [step.number, step.created_at]),
  ]);

export class Journal {
  length = 0;
  #id;
  #onRead;
  #steps = new Map();
  #current = new Set(); // the numbers whose step, or lack of one, needs no reading
  #entrances = new Map();
  #last = -1; // the highest number seen, which can be ahead of the status
  #queue = Promise.resolve();
  #status = null;

  constructor(id, onRead) {
    this.#id = id;
    this.#onRead = onRead;
  }

  step = (number) => (number < this.length ? this.#steps.get(number) : undefined);
  isCurrent = (number) => this.#current.has(number);

  /** Take in a status. `watched` are the numbers on screen. */
  follow(status, watched) {
    return this.#inTurn(async () => {
      const before = this.#status;
      const hasMoved = before !== null && pulse(before) !== pulse(status);
      if (hasMoved && (await this.#wasRewritten(before, status))) this.#current.clear();
      this.#status = status;
      this.length = status.steps;
      this.#last = status.steps - 1;
      const open = status.in_progress;
      // Past the end of a list that was cut short, being left out of it says nothing.
      const listedTo = isCutShort(open) ? open.at(-1).number : Infinity;
      const hasEnded = hasMoved && status.finished_at !== null;
      for (const [number, step] of this.#steps) {
        const isWatched = watched.includes(number);
        // A rewind reaches the rows after it has raised the generation, and can revive any of these.
        const canRevive = status.generation > 0 && step.state !== "completed";
        const isDoubtful = isOpen(step)
          ? number <= listedTo || isWatched
          : canRevive && (hasEnded || (hasMoved && isWatched));
        if (isDoubtful) this.#current.delete(number);
      }
      for (const step of open) this.#keep(step);
    });
  }

  /** Read whichever of `numbers` need it, for as long as `isWanted` says so. */
  async load(numbers, isWanted = () => true) {
    const missing = (among) => among.filter((each) => each < this.length && !this.isCurrent(each));
    // A page at a time, so that a long read holds up neither the status nor the rows on screen.
    for (let left = missing(numbers); left.length && isWanted(); left = missing(left)) {
      await this.#inTurn(() => this.#readToward(missing(left)));
    }
  }

  #inTurn(work) {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {});
    return done;
  }

  async #wasRewritten(before, status) {
    if (before.generation !== status.generation || before.steps > status.steps) return true;
    if (JSON.stringify(before.args) !== JSON.stringify(status.args)) return true;
    // continue_as_new keeps the generation. Its first step is younger than those that are held.
    const [first] = (await call("list_steps", { id: this.#id, limit: 1 })).items;
    const startedAt = first ? millis(first.created_at) : 0;
    const isOlder = (step) => this.isCurrent(step.number) && millis(step.created_at) < startedAt;
    return [...this.#steps.values()].some(isOlder);
  }

  async #readToward(numbers) {
    if (!numbers.length) return;
    const ends = [
      { order: "asc", at: 0 },
      { order: "desc", at: this.#last },
    ];
    const reach = ({ order, at }, number) => (order === "asc" ? number - at : at - number);
    const [target] = numbers;
    const { order, at, cursor } = [...ends, ...this.#entrances.values()]
      .filter((entrance) => reach(entrance, target) >= 0)
      .reduce((best, other) => (reach(other, target) < reach(best, target) ? other : best));
    const spans = numbers.map((number) => reach({ order, at }, number) + 1);
    const inReach = spans.filter((span) => span > 0 && span <= MOST_AT_ONCE);
    const limit = Math.min(MOST_AT_ONCE, Math.max(spans[0], ...inReach));
    const page = await call("list_steps", { id: this.#id, order, cursor, limit });

    const [direction, end] = order === "asc" ? [1, this.length - 1] : [-1, 0];
    const last = page.cursor ? page.items.at(-1).number : end;
    // A number that the page passed over is of a step that a resume discarded.
    for (let number = at; (last - number) * direction >= 0; number += direction) {
      this.#steps.delete(number);
      this.#current.add(number);
    }
    for (const step of page.items) this.#keep(step);
    if (page.cursor) {
      this.#entrances.set(page.cursor, { order, at: last + direction, cursor: page.cursor });
    }
    this.#onRead();
  }

  #keep(step) {
    this.#steps.set(step.number, step);
    this.#current.add(step.number);
    this.#last = Math.max(this.#last, step.number);
  }
}
