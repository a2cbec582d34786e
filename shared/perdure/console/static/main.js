// Shows the page that the address names, and stops the one before it.

import { completionsPage } from "./completions.js";
import { fill } from "./dom.js";
import { poolsPage } from "./pools.js";
import { address, currentRoute } from "./routes.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { schedulesPage } from "./schedules.js";

const PAGES = new Map([
  ["schedules", schedulesPage],
  ["pools", poolsPage],
  ["completions", completionsPage],
]);
const main = document.querySelector("main");
let visit;

function show() {
  visit?.abort();
  visit = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const route = currentRoute();
  const page = PAGES.get(route.section) ?? (route.id ? runPage : runsPage);
  fill(main, page(route, visit.signal));
  for (const link of document.querySelectorAll(".masthead a")) {
    link.ariaCurrent = link.hash === address(route.section) ? "page" : null;
  }
  const heading = main.querySelector("h1");
  document.title = `${heading.textContent} · Perdure`;
  // The keyboard and screen readers start each page at its top.
  heading.tabIndex = -1;
  heading.focus();
  scrollTo(0, 0);
}

history.scrollRestoration = "manual"; // a page has no height until its first reply
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, textarea, select, dialog");
  const filter = main.querySelector("input[type=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping || !filter) return;
  event.preventDefault();
  filter.focus();
});
show();
