// The daemon's public API, and the token that this browser holds for it.
//
// The token is in this origin's storage and never in a cookie: a browser would attach a cookie to other
// sites' requests, and show it to every other port of the robot.

import { t } from "../shared/words.js";

const KEY = "robotd.token";
const TIMEOUT_MS = 8000;
let token = null;

try {
  token = localStorage.getItem(KEY);
} catch {
  // With storage switched off, a sign-in lasts as long as the page.
}

/** Gets a `change` event, whose `detail` says why the robot ended the sign-in, if it did. */
export const session = new EventTarget();
export const signedIn = () => token !== null;

export function setToken(value, detail = null) {
  token = value;
  try {
    if (value) localStorage.setItem(KEY, value);
    // One that is held works again once the robot's clock is set.
    else if (detail !== "token.clock") localStorage.removeItem(KEY);
  } catch {
    // as above
  }
  session.dispatchEvent(new CustomEvent("change", { detail }));
}

window.addEventListener("storage", (event) => {
  if (event.key === KEY && event.newValue !== token) setToken(event.newValue);
});

/** A request that was turned away or got no answer. `message` is the daemon's `detail`. */
export class Problem extends Error {
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

/** The Response, for reading a stream. Throws Problem. */
export async function open(method, path, body, signal) {
  const sent = token;
  const headers = sent ? { Authorization: `Bearer ${sent}` } : {};
  let reply, problem;
  try {
    // See shared/stop.js for why credentials are omitted.
    reply = await fetch(path, { method, headers, signal, credentials: "omit", body: JSON.stringify(body) });
    if (reply.ok) return reply;
    problem = await reply.json();
  } catch {
    throw new Problem("client.unreachable", t("The robot did not answer."));
  }
  if (reply.status === 401 && sent && sent === token) setToken(null, problem.code);
  throw new Problem(problem.code, problem.detail);
}

/** The reply's JSON. Throws Problem. */
export async function request(method, path, body, signal = AbortSignal.timeout(TIMEOUT_MS)) {
  return (await open(method, path, body, signal)).json();
}

export function socket(path) {
  return new WebSocket(location.origin.replace(/^http/, "ws") + path, ["robotd", `bearer.${token}`]);
}
