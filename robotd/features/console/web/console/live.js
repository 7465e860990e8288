// What the robot last said, and whether that is still the present.

import { request, signedIn, socket } from "./api.js";

const STALE_MS = 1500;
const GIVE_UP_MS = 4000;
const RETRY_MS = 1000;
const DRIFT_MS = 0.1; // for each frame, that the two clocks may come apart
const MAX_EVENTS = 500;
export const HISTORY_S = 120;

const nothing = () => ({ robot: null, features: [], now: null, leases: [], approvals: [], events: [], history: [] });

/**
 * `link` is connecting, live or lost. `robot` is from /robot, and the rest from /watch: `events` is the
 * trail, each with an `n` that only grows, `history` holds {t, state} for each second, and `features` names
 * those that the config loads. A state has no key for a feature that is left out.
 * Signed out, `now` is from /health.
 */
export const live = { link: "connecting", heardAt: 0, ...nothing() };

const changes = new EventTarget();
let connection = new AbortController();
let triedAt = 0;
let counted = 0;
let immersed = false;

const unseen = () => document.hidden && !immersed;

/** Calls `show` now and at each change, until the signal is aborted. */
export function watch(show, signal) {
  changes.addEventListener("change", () => show(), { signal });
  show();
}

/** The limbs that may not move until they are calibrated, each with its cause. */
export const deniedLimbs = () => live.history.at(-1)?.state.denied ?? {};

export const mayMove = () => live.link === "live" && live.now?.state === "enabled";

function tell(link) {
  live.link = document.body.dataset.link = link;
  changes.dispatchEvent(new Event("change"));
}

function take(frame, first) {
  if (first) Object.assign(live, { events: [], features: frame.features });
  if (frame.events) {
    live.events = [...live.events, ...frame.events.map((it) => ({ ...it, n: ++counted }))].slice(-MAX_EVENTS);
  }
  if (frame.state) {
    const recent = live.history.filter(({ t }) => t < frame.t && t > frame.t - HISTORY_S);
    live.history = [...recent, { t: frame.t, state: frame.state }];
  }
  Object.assign(live, { now: frame.now, leases: frame.leases, approvals: frame.approvals ?? live.approvals });
}

async function follow(signal) {
  const robot = await request("GET", "/robot", undefined, signal);
  if (signal.aborted) return;
  if (JSON.stringify(robot) !== JSON.stringify(live.robot)) live.robot = robot;
  const feed = socket("/watch");
  signal.addEventListener("abort", () => feed.close());
  let offset = Infinity;
  feed.addEventListener(
    "message",
    ({ data }) => {
      const frame = JSON.parse(data);
      take(frame, offset === Infinity);
      // Judged by when it was sent: frames that a bad network has held up are not the present.
      offset = Math.min(offset + DRIFT_MS, performance.now() - frame.t * 1000);
      live.heardAt = frame.t * 1000 + offset;
      tell(performance.now() - live.heardAt < STALE_MS ? "live" : "lost");
    },
    { signal },
  );
  await new Promise((resolve) => feed.addEventListener("close", resolve));
}

async function poll(signal) {
  while (!signal.aborted) {
    live.now = await request("GET", "/health", undefined, signal);
    live.heardAt = performance.now();
    tell("live");
    await new Promise((resolve) => setTimeout(resolve, STALE_MS / 3));
  }
}

async function connect() {
  connection.abort();
  if (unseen()) return;
  const own = (connection = new AbortController());
  triedAt = performance.now();
  await (signedIn() ? follow : poll)(own.signal).catch(() => {});
  if (own.signal.aborted) return;
  own.abort();
  tell("lost");
}

function check() {
  if (unseen()) return;
  const now = performance.now();
  const quietMs = now - Math.max(live.heardAt, triedAt);
  if (live.link === "connecting" ? quietMs > GIVE_UP_MS : now - live.heardAt > STALE_MS) tell("lost");
  if (connection.signal.aborted ? now - triedAt > RETRY_MS : quietMs > GIVE_UP_MS) connect();
}

/** Forget everything, and connect as whoever is signed in now. */
export function restart() {
  Object.assign(live, nothing());
  connect();
  tell("connecting");
}

function reconnect() {
  connect();
  tell("connecting");
}

/** A headset may hide the page while it shows the page's own session. */
export function setImmersed(value) {
  immersed = value;
  if (document.hidden) reconnect();
}

setInterval(check, 250);
// A hidden tab costs the robot nothing.
document.addEventListener("visibilitychange", () => immersed || reconnect());
