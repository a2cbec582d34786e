// The dialogs that change a pool's limit, or pause it.

import { call } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { count, field } from "./widgets.js";

export function changeLimit(name) {
  const limit = h("input", { type: "number", min: 0, required: true });
  let pool;
  const body = call("pools").then((pools) => {
    pool = pools.find((each) => each.name === name);
    if (!pool) throw new Error(`The deployed code has no pool named ${name}.`);
    const { max_parallelism: now, declared_parallelism: declared } = pool;
    limit.value = now || (pool.limit_before_pause ?? declared);
    const hint =
      `${now ? `Now ${now}` : `Paused, from ${limit.value}`}; the code declares ${declared}.` +
      " Any other limit needs no deploy, and outlives deploys.";
    return field("Steps at once", limit, hint);
  });
  function act() {
    // A reset would also end the pause that a RetryAfter asked for.
    const isDeclared = limit.valueAsNumber === pool.declared_parallelism && !pool.paused_until;
    return setLimit(name, limit.valueAsNumber, isDeclared);
  }
  return ask({ title: `Limit of pool ${name}`, body, confirm: "Set the limit", act });
}

export function pause(name) {
  const words = "Running steps finish. The others wait until the pool is given a limit again.";
  return ask({
    title: `Pause pool ${name}`,
    body: h("p", null, words),
    confirm: "Pause",
    act: () => setLimit(name, 0, false),
  });
}

async function setLimit(pool, limit, reset) {
  await call("configure", reset ? { pool, reset } : { pool, max_parallelism: limit });
  return limit ? `Pool ${pool} runs ${count(limit, "step")} at once.` : `Pool ${pool} is paused.`;
}
