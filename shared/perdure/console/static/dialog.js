// Nothing is changed without a dialog that says what will happen. A refusal is shown in it, and
// what was typed stays.

import { SLOW_MILLIS } from "./api.js";
import { fill, h } from "./dom.js";
import { announce, button } from "./widgets.js";

const SLOW = "This is taking long. What has been sent may take effect even if you close this.";

/**
 * `body` may be a promise, and nothing can be confirmed until it is shown. `act` returns the words
 * to announce, and its signal aborts when the dialog is closed. The promise that this returns settles when the dialog has closed.
 */
export function ask({ title, body, confirm, isDestructive = false, act }) {
  const content = h("div.content", null, h("p.muted", null, "Loading…"));
  const problem = h("div.problem", { role: "alert" });
  const submit = h(isDestructive ? "button.danger" : "button.primary", { disabled: true }, confirm);
  const titleId = `dialog-title-${document.querySelectorAll("dialog").length}`; // they can nest
  const back = button("Close", () => dialog.close());
  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: titleId }, title),
    content,
    problem,
    h("footer", null, back, submit),
  );
  const dialog = h("dialog", { "aria-labelledby": titleId }, form);
  const closing = new AbortController();
  let isActing = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (isActing) return;
    isActing = true;
    form.ariaBusy = "true";
    fill(problem);
    const watchdog = setTimeout(() => fill(problem, SLOW), SLOW_MILLIS);
    try {
      announce(await act(closing.signal));
      dialog.close();
    } catch (error) {
      const isInDoubt = ["Unreachable", "Unavailable"].includes(error.type);
      const words = error.message + (isInDoubt ? " It may have taken effect all the same." : "");
      if (dialog.open) fill(problem, words).scrollIntoView({ block: "center" });
      else announce(words);
    }
    clearTimeout(watchdog);
    isActing = false;
    form.ariaBusy = null;
  }

  function show(parts) {
    fill(content, parts);
    submit.disabled = false;
    const controls = [...content.querySelectorAll("input, textarea, select")];
    const first =
      content.querySelector("[autofocus]") ?? controls.find((each) => each.checkVisibility());
    (first ?? (isDestructive ? back : submit)).focus();
    first?.select?.();
  }

  document.body.append(dialog);
  dialog.showModal();
  Promise.resolve(body).then(show, (error) => {
    fill(content);
    fill(problem, error.message);
  });
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      closing.abort();
      resolve(dialog.remove());
    });
  });
}

export function checkbox(label, attributes) {
  const input = h("input", { type: "checkbox", ...attributes });
  return [input, h("label.check", null, input, h("span", null, label))];
}
