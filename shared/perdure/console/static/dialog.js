// Nothing is changed without a dialog that says what will happen. A refusal is shown in it, and
// what was typed stays.

import { fill, h } from "./dom.js";
import { announce, button } from "./widgets.js";

/**
 * `body` may be a promise, and nothing can be confirmed until it is shown. `act` returns the words
 * to announce. The promise that this returns settles when the dialog has closed.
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
  let isActing = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (isActing) return;
    isActing = true;
    form.ariaBusy = "true";
    fill(problem);
    try {
      announce(await act());
      dialog.close();
    } catch (error) {
      if (dialog.open) fill(problem, error.message);
      else announce(error.message);
    }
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
    dialog.addEventListener("close", () => resolve(dialog.remove()));
  });
}

export function checkbox(label, attributes) {
  const input = h("input", { type: "checkbox", ...attributes });
  return [input, h("label.check", null, input, h("span", null, label))];
}
