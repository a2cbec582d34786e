// Keeps a page fresh. Each poll is a paid call, so polls never overlap, slow down while nothing
// changes or replies are slow, and stop in a hidden tab.

import { SLOW_MILLIS } from "./api.js";
import { showTrouble } from "./banners.js";
import { retime } from "./time.js";

const QUICKEST = 1000;
const SLOWEST = 5000;
const EASING = 1.3;
const REST_PER_WORK = 3;
const LONGEST_REST = 20_000;

/** Call `load` until `signal` aborts. It returns what it saw. The result refreshes at once. */
export function live(signal, load) {
  let wake = () => {};
  let isWanted = false;
  const refresh = () => {
    isWanted = true;
    wake();
  };

  async function poll() {
    let pause = QUICKEST;
    let seen;
    while (!signal.aborted) {
      const began = performance.now();
      if (isWanted) seen = undefined;
      isWanted = false;
      const before = seen;
      const silence = new Error("The server is not answering.");
      const watchdog = setTimeout(() => signal.aborted || showTrouble(silence), SLOW_MILLIS);
      try {
        seen = JSON.stringify(await load());
        if (!signal.aborted) showTrouble(null);
      } catch (error) {
        if (!signal.aborted) showTrouble(error);
      }
      clearTimeout(watchdog);
      retime();
      pause = seen === before ? Math.min(pause * EASING, SLOWEST) : QUICKEST;
      if (isWanted) continue;
      const rest = Math.max(pause, REST_PER_WORK * (performance.now() - began));
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(() => document.hidden || resolve(), Math.min(rest, LONGEST_REST));
      });
    }
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  signal.addEventListener("abort", () => showTrouble(null));
  poll();
  return refresh;
}
