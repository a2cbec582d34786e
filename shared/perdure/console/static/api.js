// The one way to the deployment. Every failure arrives as a `Refusal` with a type and a message.

import { showWarning } from "./banners.js";

// After this long a person is told that the server is silent.
export const SLOW_MILLIS = 10_000;
// A little over the invoke function's own timeout.
const GIVE_UP_MILLIS = 130_000;
const STATUSES_AT_ONCE = 100;

export class Refusal extends Error {
  constructor({ type, message, ...details }) {
    super(message);
    this.type = type;
    this.details = details;
  }
}

/** JSON as it was typed. Parsing it here would round its big integers. */
export class Verbatim {
  constructor(text, what = "The value") {
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`${what} is not JSON (text needs double quotes). ${error.message}`);
    }
    this.text = text;
  }
}

/** A number that JavaScript would spell otherwise than it came, such as the float 1.0. */
export class Spelled extends Number {
  constructor(source) {
    super(source);
    this.toString = () => source;
    this.toJSON = () => JSON.rawJSON(source);
  }
}

export async function call(op, parameters = {}) {
  const body = write({ op, ...parameters });
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), GIVE_UP_MILLIS);
  let reply;
  try {
    const headers = { "Content-Type": "application/json" };
    const request = { method: "POST", headers, body, signal: patience.signal };
    reply = JSON.parse(await (await fetch("invoke", request)).text(), keepSpelling);
  } catch {
    const message = "The console's server does not answer. Is it still running?";
    throw new Refusal({ type: "Unreachable", message });
  } finally {
    clearTimeout(timer);
  }
  showWarning(reply.warning);
  if (reply.error) throw new Refusal(reply.error);
  return reply.result;
}

/** Those of the runs that exist. */
export async function statuses(ids) {
  const found = [];
  for (let from = 0; from < ids.length; from += STATUSES_AT_ONCE) {
    found.push(...(await call("status_many", { ids: ids.slice(from, from + STATUSES_AT_ONCE) })));
  }
  return found;
}

const keepSpelling = (_key, value, { source }) =>
  typeof value === "number" && String(value) !== source ? new Spelled(source) : value;

function write(value) {
  if (value instanceof Verbatim) return value.text;
  if (Object.getPrototypeOf(value) !== Object.prototype) return JSON.stringify(value);
  const members = Object.entries(value)
    .filter(([, member]) => member !== null && member !== undefined)
    .map(([name, member]) => `${JSON.stringify(name)}:${write(member)}`);
  return `{${members}}`;
}
