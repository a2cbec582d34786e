// Each pool's limits and backlog, and the way to change or pause it.

import { call } from "./api.js";
import { h, redraw } from "./dom.js";
import { changeLimit, pause } from "./limits.js";
import { live } from "./live.js";
import { duration, relative } from "./time.js";
import { badge, button, empty, table } from "./widgets.js";

export function poolsPage(_route, signal) {
  const rows = h("div", null, empty("Loading…"));
  const control = (label, action, { name }, look) =>
    button(label, () => action(name).then(refresh), { about: name, look });

  const columns = {
    Pool: (pool) => h("strong", null, pool.name),
    Limit: ({ max_parallelism: limit, declared_parallelism: declared, paused_until: until }) => [
      limit || badge("paused"),
      limit !== declared && h("span.muted", null, ` (declared ${declared})`),
      until && h("div", null, badge("paused"), " by a RetryAfter, ends ", relative(until)),
    ],
    Running: ({ running, max_parallelism: limit }) => [
      h("progress", { max: limit || 1, value: running, "aria-hidden": "true" }),
      running.toLocaleString(),
    ],
    Queued: (pool) => pool.queued.toLocaleString(),
    Delayed: (pool) => pool.delayed.toLocaleString(),
    "Per key": (pool) => pool.max_per_key,
    Rate: ({ rate, rate_used: used, rate_waiting: waiting }) => [
      rate && `${rate[0]} per ${duration(rate[1] * 1000)}`,
      used + waiting > 0 && h("div.muted", null, `${used} used, ${waiting} waiting`),
    ],
    Actions: (pool) =>
      h(
        "div.actions",
        null,
        pool.max_parallelism
          ? [control("Change limit", changeLimit, pool), control("Pause", pause, pool)]
          : control("Unpause", changeLimit, pool, "primary"),
      ),
  };

  const refresh = live(signal, async () => {
    const pools = await call("pools");
    redraw(rows, pools, () => table("Pools", columns, pools));
    return pools;
  });

  const note = "The counts are SQS's estimates. Steps that are in line at a limit are not counted.";
  return [h("h1", null, "Pools"), h("p.muted", null, note), rows];
}
