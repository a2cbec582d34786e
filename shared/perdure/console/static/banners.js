// The two lines above every page, which say when the page is not to be taken at its word.

import { fill } from "./dom.js";

/** Why what is shown may be stale, or null. */
export function showTrouble(error) {
  show("trouble", error && `${error.message} What is shown may be out of date. Trying again…`);
}

/** What the server has to say with each reply: for the dev server, that a save did not load. */
export const showWarning = (words) => show("warning", words);

function show(id, words) {
  const banner = document.getElementById(id);
  if (banner.textContent !== (words ?? "")) fill(banner, words);
}
