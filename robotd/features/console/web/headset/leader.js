// From two hands to an action for each limb. It reads no clock, and knows neither WebXR nor the network.

import { travel, turning } from "./frames.js";
import { Hand } from "./hand.js";

// The base's and the head's are those of the Drive tab.
export const BASE_MPS = 0.15;
const TURN_DPS = (0.5 * 180) / Math.PI;
const HEAD_DPS = 35;
const JAW_PERCENT_PER_S = 150;
// After so long without a frame the robot has braked, and the hand may be anywhere.
const GAP_S = 0.5;

const within = (value, min, max) => Math.max(min, Math.min(max, value));

export class Leader {
  hands = { left: new Hand(), right: new Hand() };
  #holds = new Map();

  /** `robot` is from /robot. The gripper moves `scale` times as far as the hand. */
  constructor({ body, ceiling }, scale = 1) {
    Object.assign(this, { body, granted: ceiling.grant.actuation, scale });
  }

  /**
   * `input` has a reading for the `left` and `right` hands, and `forward(pose)`: the heading that a press
   * there takes for the robot's forward. `start(limb)` gives where a limb is, or nothing until that is known.
   *
   * Gives `actions`, for each limb that is held: null while its start is not known. `lost` is whether
   * tracking has just failed a hand that held something.
   */
  step(input, seconds, start) {
    const lost = Object.entries(this.hands).map(([side, hand]) =>
      hand.read(seconds < GAP_S ? input[side] : null, seconds),
    );
    const [before, actions] = [this.#holds, {}];
    this.#holds = new Map();
    /** `hold` is kept for as long as the same `by` holds the limb. */
    const follow = (limb, by, begin, act) => {
      if (before.has(limb) && before.get(limb).by !== by) return; // a frame without it brakes the limb first
      const hold = before.get(limb) ?? { by, ...begin?.() };
      hold.from ??= start(limb);
      this.#holds.set(limb, hold);
      actions[limb] = hold.from ? act(hold) : null;
    };
    for (const name of Object.keys(this.body.arms)) {
      if (this.granted.arms[name]) this.#arm(name, input.forward, follow);
      if (this.granted.grippers[name]) this.#jaw(name, seconds, follow);
    }
    const [across, along] = this.hands.right.stick;
    const nods = Math.abs(along) > Math.abs(across);
    if (nods && this.body.head && this.granted.head) this.#head(along, seconds, follow);
    const drive = this.body.base && this.granted.bases.base && this.#drive(nods ? 0 : across);
    return { actions: drive ? { ...actions, base: drive } : actions, lost: lost.some(Boolean) };
  }

  letGo() {
    for (const hand of Object.values(this.hands)) hand.letGo();
    this.#holds.clear();
  }

  /** The sides whose hands lead an arm. Either leads a robot's only arm. */
  sides(name) {
    return Object.keys(this.hands).filter((side) => side === name || Object.keys(this.body.arms).length === 1);
  }

  #arm(name, forward, follow) {
    const { motors, mount_yaw_rad } = this.body.arms[name];
    const [hand, other] = this.sides(name)
      .map((side) => this.hands[side])
      .filter(({ held }) => held.trigger);
    if (other) return this.letGo(); // two hands on one arm
    if (!hand) return;
    const begin = () => ({ pressed: hand.pose, forwardRad: forward(hand.pose) + mount_yaw_rad, roll: 0 });
    follow(`${name}_arm`, hand, begin, (hold) => {
      const { from, pressed } = hold;
      const [x, y, z] = travel(pressed, hand.pose, hold.forwardRad).map((metres) => metres * this.scale);
      const { pitch, roll } = turning(pressed, hand.pose);
      hold.roll = roll + 360 * Math.round((hold.roll - roll) / 360); // or half a turn would flip the wrist
      const point = `${motors[5].replace(/gripper$/, "")}ee`;
      return {
        [`${point}.x`]: from.x + x,
        [`${point}.y`]: from.y + y,
        [`${point}.z`]: from.z + z,
        [`${point}.pitch`]: from.pitch + pitch,
        [`${motors[4]}.pos`]: from.roll + hold.roll,
      };
    });
  }

  /** The buttons give a speed and not a place, so that letting go of everything never drops what is held. */
  #jaw(name, seconds, follow) {
    const most = (control) => Math.max(0, ...this.sides(name).map((side) => this.hands[side].held[control]));
    const rate = most("open") || -most("close");
    if (!rate) return;
    follow(`${name}_gripper`, Math.sign(rate), null, (hold) => {
      hold.at = within((hold.at ?? hold.from.gripper) + rate * JAW_PERCENT_PER_S * seconds, 0, 100);
      return { [`${this.body.arms[name].motors[5]}.pos`]: hold.at };
    });
  }

  #head(up, seconds, follow) {
    const { tilt_deg, max_speed_dps } = this.granted.head;
    follow("head", Math.sign(up), null, (hold) => {
      const { tilt, positions } = hold.from;
      const step = up * Math.min(HEAD_DPS, max_speed_dps) * seconds;
      hold.at = within((hold.at ?? tilt) - step, tilt_deg.min, tilt_deg.max);
      return { [`${this.body.head.motors[1]}.pos`]: positions[1] + hold.at - tilt };
    });
  }

  #drive(turn) {
    const [across, along] = this.hands.left.stick;
    if (!(across || along || turn)) return null;
    const omni = this.body.base.kind === "omni";
    return {
      "x.vel": BASE_MPS * along,
      "y.vel": omni ? -BASE_MPS * across : 0,
      "theta.vel": -TURN_DPS * within(turn + (omni ? 0 : across), -1, 1),
    };
  }
}
