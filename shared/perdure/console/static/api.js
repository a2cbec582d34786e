// The one way to the deployment. Every failure arrives as a `Refusal` with a type and a message.

export class Refusal extends Error {
  constructor({ type, message, ...details }) {
    super(message);
    this.type = type;
    this.details = details;
  }
}

/** JSON as it was typed. Parsing it here would round its big integers. */
export class Verbatim {
  constructor(text) {
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`The value is not JSON (text needs double quotes). ${error.message}`);
    }
    this.text = text;
  }
}

export async function call(op, parameters = {}) {
  const body = write({ op, ...parameters });
  let reply;
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch("invoke", { method: "POST", headers, body });
    reply = await response.json();
  } catch {
    const message = "The console's server does not answer. Is it still running?";
    reply = { error: { type: "Unreachable", message } };
  }
  if (reply.error) throw new Refusal(reply.error);
  return reply.result;
}

function write(value) {
  if (value instanceof Verbatim) return value.text;
  if (value.constructor !== Object) return JSON.stringify(value);
  const members = Object.entries(value)
    .filter(([, member]) => member !== null && member !== undefined)
    .map(([name, member]) => `${JSON.stringify(name)}:${write(member)}`);
  return `{${members}}`;
}
