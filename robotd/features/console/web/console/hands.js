// What is held just now, by finger, key or gamepad. Whatever ends a motion, only a new press starts one.

import { freeSpace, isTyping } from "../shared/keys.js";
import { jog } from "./jog.js";
import { mayMove, watch } from "./live.js";

const PAD_POLL_MS = 50;
const DEAD_ZONE = 0.35;
const [LB, LT, RT, PAD_LEFT, PAD_RIGHT] = [4, 6, 7, 14, 15]; // in the standard mapping
const PRESSING = ["Enter", " "];
const FOCUSED = "focused button";

export class Hands {
  #held = new Map();
  #motion = null;
  #padArmed = false;
  #padStep = 0;

  /** `panel` has `limb`, `pace`, `moves` (those that it shows), `step(by)`, `show(direction)` and `ended(ending)`. */
  constructor(panel, signal) {
    this.panel = panel;
    const on = (target, type, listener) => target.addEventListener(type, listener, { signal });
    for (const type of ["blur", "pagehide", "robotstop"]) on(window, type, () => this.letGo());
    // A menu or a drag takes the keys' release, and leaves the window its focus.
    for (const type of ["contextmenu", "dragstart"]) on(window, type, (it) => it.defaultPrevented || this.letGo());
    on(window, "keydown", (event) => this.#key(event));
    on(window, "keyup", (event) => this.release(PRESSING.includes(event.key) ? FOCUSED : event.code));
    // That covers a hidden tab too, which gives up its connection.
    watch(() => mayMove() || this.letGo(), signal);
    const timer = setInterval(() => this.#pad(), PAD_POLL_MS);
    signal.addEventListener("abort", () => (clearInterval(timer), this.letGo()));
  }

  press(source, direction) {
    if (!mayMove()) return;
    if (source !== FOCUSED) freeSpace();
    this.#held.set(source, direction);
    this.#update();
  }

  release(source) {
    if (this.#held.delete(source)) this.#update();
  }

  letGo() {
    this.#held.clear();
    this.#padArmed = false;
    this.#update();
  }

  /** Make a button move the robot while a finger, the mouse, Enter or Space holds it down. */
  bind(button, direction) {
    button.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      button.setPointerCapture(event.pointerId);
      this.press(event.pointerId, direction);
    });
    for (const type of ["pointerup", "pointercancel", "lostpointercapture"]) {
      button.addEventListener(type, (event) => this.release(event.pointerId));
    }
    // Only the keyboard gives it the focus, so Space never repeats a motion that a click began.
    button.addEventListener("mousedown", (event) => event.preventDefault());
    button.addEventListener("keydown", (event) => {
      if (PRESSING.includes(event.key) && !event.repeat) this.press(FOCUSED, direction);
    });
    button.addEventListener("blur", () => this.release(FOCUSED));
    button.addEventListener("contextmenu", (event) => event.preventDefault());
    return button;
  }

  #key(event) {
    // A Mac sends no keyup while Command is down.
    if (event.metaKey || event.ctrlKey || event.altKey) return this.letGo();
    const move = this.panel.moves.find(({ key }) => `Key${key}` === event.code);
    if (move && !event.repeat && !isTyping(event)) this.press(event.code, move.direction);
  }

  #pad() {
    const pad = [...(navigator.getGamepads?.() ?? [])].find((each) => each?.mapping === "standard");
    const down = (index) => Number(pad?.buttons[index]?.pressed ?? false);
    const step = down(PAD_RIGHT) - down(PAD_LEFT);
    if (step && step !== this.#padStep) this.panel.step(step);
    this.#padStep = step;
    if (!down(LB)) {
      this.#padArmed = Boolean(pad);
      return this.release("pad");
    }
    const stick = (index) => {
      const tilt = -pad.axes[index];
      return Math.abs(tilt) > DEAD_ZONE ? (this.panel.limb === "base" ? tilt : Math.sign(tilt)) : 0;
    };
    const all = { x: stick(1), y: stick(0), z: stick(3), roll: stick(2), grip: down(LT) - down(RT) };
    const shown = Object.entries(all).filter(([axis]) => this.panel.moves.some(({ direction }) => direction[axis]));
    if (this.#padArmed) this.press("pad", Object.fromEntries(shown));
  }

  #direction() {
    const sum = {};
    for (const [axis, amount] of [...this.#held.values()].flatMap(Object.entries)) {
      sum[axis] = Math.max(-1, Math.min(1, (sum[axis] ?? 0) + amount));
    }
    return Object.fromEntries(Object.entries(sum).filter(([, amount]) => amount));
  }

  #update() {
    const { limb, pace } = this.panel;
    const direction = this.#direction();
    const wanted = Object.keys(direction).length ? JSON.stringify([limb, limb === "base" || direction]) : undefined;
    this.panel.show(direction);
    if (wanted === this.#motion?.wanted) return;
    this.#motion?.stop.abort();
    const motion = (this.#motion = wanted ? { wanted, stop: new AbortController() } : null);
    if (!motion) return;
    this.panel.ended(null);
    jog(limb, () => this.#direction(), pace, motion.stop.signal).then((ending) => {
      if (motion !== this.#motion) return;
      this.letGo();
      this.panel.ended(ending);
    });
  }
}
