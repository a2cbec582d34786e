// What a run's steps have streamed, with a block for each attempt. Chunks are only ever appended, so
// whatever is being read or selected stays as it is.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { text } from "./values.js";
import { button } from "./widgets.js";

// While chunks come, it asks at this pace, until so many replies in a row have been empty.
const LIVE_MILLIS = 150;
const EMPTY_REPLIES = 20;
// A stream can hold more than a page can lay out, so it is read this far and then on request.
const CHARACTERS_AT_ONCE = 500_000;

export class Output {
  element = h("div");
  #id;
  #signal;
  #reveal;
  #list = h("div.card.output", { tabindex: 0 });
  #more = h("div.actions");
  #blocks = new Map();
  #cursor = null;
  #room = CHARACTERS_AT_ONCE;
  #createdAt = null;
  #readAt = null; // how the run stood when the stream was last read to its end
  #isReading = false;

  /** `reveal` selects a step in the timeline. */
  constructor(id, signal, reveal) {
    this.#id = id;
    this.#signal = signal;
    this.#reveal = reveal;
  }

  /** Take in a status, and read on if the stream can have grown. */
  async follow({ created_at, finished_at, generation, steps, in_progress, custom_status }) {
    // An older deployment has neither custom statuses nor streams.
    if (this.#isReading || custom_status === undefined) return;
    if (created_at !== this.#createdAt) this.#startOver(created_at);
    const open = in_progress.map((step) => [step.created_at, step.attempts, step.until]);
    const standing = JSON.stringify([finished_at, generation, steps, open]);
    if (standing === this.#readAt && !in_progress.some((step) => step.reason === "attempt")) return;
    const isFlowing = await this.#readPage();
    this.#readAt = isFlowing ? null : standing;
    // The page's own next poll reports a failure, and takes over.
    if (isFlowing) this.#keepUp().catch(() => {});
  }

  #startOver(createdAt) {
    this.#createdAt = createdAt;
    this.#cursor = this.#readAt = null;
    this.#room = CHARACTERS_AT_ONCE;
    this.#blocks.clear();
    for (const part of [this.element, this.#list, this.#more]) fill(part);
  }

  async #keepUp() {
    this.#isReading = true;
    try {
      for (let empty = 0; empty < EMPTY_REPLIES && !this.#signal.aborted && !document.hidden; ) {
        const before = this.#cursor;
        if ((await this.#readPage()) === null) return;
        empty = this.#cursor === before ? empty + 1 : 0;
        await new Promise((resolve) => setTimeout(resolve, LIVE_MILLIS));
      }
    } finally {
      this.#isReading = false;
    }
  }

  /** Whether chunks came, or null if there is no point in asking again. */
  async #readPage() {
    if (this.#room <= 0) return null;
    const page = await call("stream", { id: this.#id, after: this.#cursor });
    this.#cursor = page.cursor;
    const list = this.#list;
    const isAtEnd = list.scrollTop + list.clientHeight >= list.scrollHeight - 8;
    for (const chunk of page.chunks) this.#show(chunk);
    if (isAtEnd) list.scrollTop = list.scrollHeight;
    if (page.finished) return null;
    if (this.#room <= 0)
      fill(
        this.#more,
        button("Read more output", () => this.#readMore()),
      );
    return page.chunks.length > 0;
  }

  #readMore() {
    this.#room = CHARACTERS_AT_ONCE;
    this.#readAt = null;
    fill(this.#more);
    this.#list.focus();
    if (!this.#isReading) this.#keepUp().catch(() => {});
  }

  #show(chunk) {
    const block = this.#blockOf(chunk);
    if (chunk.dropped) {
      block.append(h("p.warning", null, `Output is missing here. ${chunk.dropped}`));
      return;
    }
    const value = text(chunk.value);
    const isText = typeof value === "string";
    const written = isText ? value : JSON.stringify(value);
    this.#room -= written.length + 1;
    if (!isText) block.append(h("div.literal", null, written));
    else if (block.lastChild instanceof Text) block.lastChild.appendData(written);
    else block.append(written);
  }

  #blockOf({ step, step_name, attempt }) {
    const key = `${step}.${attempt}`;
    if (!this.#blocks.has(key)) {
      const title = `#${step} ${step_name}${attempt > 1 ? `, attempt ${attempt}` : ""}`;
      const heading = button(title, () => this.#reveal(step), { look: "quiet" });
      this.#blocks.set(key, h("div.streamed"));
      this.#list.append(h("section", { "aria-label": title }, heading, this.#blocks.get(key)));
    }
    if (!this.element.hasChildNodes()) {
      const parts = [h("h3", null, "Output"), this.#list, this.#more];
      fill(this.element, h("section.block", { "aria-label": "Output" }, parts));
    }
    return this.#blocks.get(key);
  }
}
