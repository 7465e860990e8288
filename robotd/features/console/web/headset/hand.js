// One controller, as far as it can be believed. Whatever ends a motion, only a new press starts one.

import { jumped } from "./frames.js";

// A control takes hold past the first figure, and lets go below the second. A finger rests on the grip.
const TRAVEL = { trigger: [0.6, 0.4], close: [0.3, 0.2], open: [0.6, 0.4], stick: [0.25, 0.2] };
const NOTHING = { trigger: 0, close: 0, open: 0, stick: 0 };

export class Hand {
  /** As in frames.js, or null. */
  pose = null;
  /** How far each control is pressed, from 0 to 1. */
  held = NOTHING;
  /** [right, forward] */
  stick = [0, 0];
  #armed = new Set();

  /**
   * `reading` is {pose, trigger, close, open, stick}, or nothing for a controller that has gone.
   * Gives true if it has just lost track of a hand that held something.
   */
  read(reading, seconds) {
    const [before, busy] = [this.pose, Object.values(this.held).some(Boolean)];
    this.pose = reading?.pose ?? null;
    if (!this.pose || (before && jumped(before, this.pose, seconds))) {
      this.letGo();
      return busy;
    }
    const tilt = Math.hypot(...reading.stick);
    const raw = { ...reading, stick: tilt };
    this.held = Object.fromEntries(Object.keys(TRAVEL).map((name) => [name, this.#amount(name, raw[name])]));
    this.stick = this.held.stick ? reading.stick.map((axis) => (axis / tilt) * this.held.stick) : [0, 0];
    return false;
  }

  letGo() {
    this.#armed.clear();
    Object.assign(this, { held: NOTHING, stick: [0, 0] });
  }

  #amount(name, raw) {
    const [on, off] = TRAVEL[name];
    if (raw < off) this.#armed.add(name);
    const holds = this.#armed.has(name) && raw > (this.held[name] ? off : on);
    return holds ? Math.min(1, (raw - off) / (1 - off)) : 0;
  }
}
