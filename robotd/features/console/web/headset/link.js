// The leader's hold on the robot: a line for each limb that is held, and letting go when anything is amiss.

import { live, mayMove } from "../console/live.js";
import { Leader } from "./leader.js";
import { Line } from "./line.js";
import { Tally } from "./tally.js";

const FRESH_MS = 400; // four reports
const LIMIT_SHOWN_MS = 500;
export const UNTRACKED = { code: "tracking" };

export class Link {
  tally = new Tally();
  /** Why it last let go by itself, as {code, detail}, until the next press. */
  ending = null;
  #lines = new Map();
  #closedMs = {};
  #limit = null;
  #steppedMs = -Infinity;

  constructor(scale) {
    this.leader = new Leader(live.robot, scale);
  }

  get moving() {
    return [...this.#lines.keys()];
  }

  /** {limb, code} of what holds a limb back just now, or null. */
  get limit() {
    return performance.now() - this.#limit?.atMs < LIMIT_SHOWN_MS ? this.#limit : null;
  }

  /** For each frame that the device shows. `input` is as Leader takes it. */
  step(input) {
    const nowMs = performance.now();
    const failed = [...this.#lines.values()].find((line) => line.ending);
    if (failed || !mayMove()) this.letGo(failed?.ending);
    const { actions, lost } = this.leader.step(input, (nowMs - this.#steppedMs) / 1000, (limb) => this.#start(limb));
    this.#steppedMs = nowMs;
    for (const limb of this.moving) if (!(limb in actions)) this.#close(limb);
    for (const [limb, action] of Object.entries(actions)) {
      if (!this.#lines.has(limb)) this.#open(limb);
      if (action) this.#lines.get(limb).send(action);
    }
    if (lost) this.ending = { ...UNTRACKED };
  }

  letGo(why) {
    if (why && this.#lines.size) this.ending = { ...why };
    this.leader.letGo();
    for (const limb of this.moving) this.#close(limb);
  }

  #open(limb) {
    const answered = (code) => {
      if (this.tally.count(limb, code)) this.#limit = { limb, code, atMs: performance.now() };
    };
    this.#lines.set(limb, new Line(limb, answered));
    this.ending = null;
  }

  #close(limb) {
    this.#lines.get(limb).close();
    this.#lines.delete(limb);
    this.#closedMs[limb] = performance.now();
  }

  /** Only from a report in which the limb has done braking from the last press, or it would jerk back. */
  #start(limb) {
    const braking = live.leases.some((it) => it.limb === limb && it.holder === live.robot.caller && !it.expires_in_s);
    if (braking || live.heardAt < Math.max(performance.now() - FRESH_MS, this.#closedMs[limb] ?? 0)) return null;
    if (limb === "head") return live.now.head?.positions && live.now.head;
    return live.now.references?.[limb.replace(/_(arm|gripper)$/, "")];
  }
}
