// One limb's stream, through /actions, for as long as one press lasts. Closing it brakes the limb at once.

import { socket } from "../console/api.js";

// The robot brakes by itself after 250 ms. These say when it must no longer catch up with the hand.
const FIRST_ANSWER_MS = 1000;
const ANSWER_MS = 500;
const PERIOD_MS = 20; // so every second frame of a 72 or 90 Hz display
export const LATE = "stream.late";
const DROPPED = [LATE, "stream.order", "stream.superseded", "motion.expired", "control.busy"];

export class Line {
  #socket = socket("/actions");
  #sentMs = [];
  #ready = false;
  #dueMs = performance.now() + FIRST_ANSWER_MS;
  #ending = null;

  /** `answered(code)` is called for each frame, with whatever held the limb back. */
  constructor(limb, answered) {
    // The robot tells a frame's age by the quickest so far, so the first one moves nothing.
    this.#socket.onopen = () => this.#send({});
    this.#socket.onclose = () => (this.#ending ??= { code: "hold.lapsed" });
    this.#socket.onmessage = ({ data }) => {
      const reply = JSON.parse(data);
      const taken = reply.outcome === "accepted";
      if (!taken && !(reply.seq >= 0 && DROPPED.includes(reply.code))) this.#ending ??= reply;
      else if (!reply.seq) this.#ready = true;
      else {
        if (taken) this.#dueMs = this.#sentMs[reply.seq] + ANSWER_MS;
        answered(taken ? reply.limits?.[limb] : LATE);
      }
    };
  }

  /** Why it can go no further, as {code, detail}, or null. */
  get ending() {
    return this.#ending ?? (performance.now() > this.#dueMs ? { code: "hold.lapsed" } : null);
  }

  send(action) {
    const due = this.#sentMs.length === 1 || performance.now() - this.#sentMs.at(-1) >= PERIOD_MS;
    if (this.#ready && due && !this.ending) this.#send(action);
  }

  close() {
    this.#socket.onopen = this.#socket.onmessage = null;
    this.#socket.close();
  }

  #send(action) {
    const nowMs = performance.now();
    const seq = this.#sentMs.push(nowMs) - 1;
    this.#socket.send(JSON.stringify({ seq, sent_s: nowMs / 1000, action }));
  }
}
