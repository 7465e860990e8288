// A headset: two controllers lead, and a screen floats in front of where the head was when it began.

import { stopRobot } from "../shared/stop.js";
import { t } from "../shared/words.js";
import { heading, tracked } from "./frames.js";
import { Screen } from "./screen.js";
import { status } from "./words.js";

// In the xr-standard mapping. The last two are A and B, or X and Y, on a Quest or a Pico.
const [TRIGGER, GRIP, LOWER, UPPER] = [0, 1, 4, 5];
const [STICK_X, STICK_Y] = [2, 3];

/** One that has no button for the stop may not move the robot. */
const mayLead = ({ gamepad, hand }) => !hand && gamepad?.mapping === "xr-standard" && Boolean(gamepad.buttons[UPPER]);

export function headset({ session, space, gl, layer, link, camera, signal }) {
  const screen = new Screen(gl, camera, signal);
  let [seat, stopping, felt] = [null, false, null];
  space.addEventListener("reset", () => (seat = null));
  // A bare hand's pinch, or the trigger of a controller that may not lead.
  session.addEventListener("selectstart", ({ inputSource }) => mayLead(inputSource) || stopRobot());
  const controllers = () => [...session.inputSources].filter(mayLead);
  // Meta's emulator calls every position a guess. So a runtime that is only a script is not believed in that,
  // until it has called one measured. A browser's own always is.
  let believed = String(XRFrame.prototype.getPose).includes("[native code]");

  function poseOf(frame, part) {
    const pose = frame.getPose(part, space);
    believed ||= pose?.emulatedPosition === false;
    return tracked(pose && !believed ? { transform: pose.transform } : pose);
  }

  function read(frame, viewer) {
    const stop = controllers().some(({ gamepad }) => gamepad.buttons[UPPER].pressed);
    if (stop && !stopping) stopRobot();
    stopping = stop;
    if (!viewer || stop) return {};
    seat ??= { at: viewer.at, heading: heading(viewer) };
    const input = { forward: () => seat.heading };
    for (const { handedness, targetRaySpace, gripSpace, gamepad } of controllers()) {
      // The fist gives the place, so that a turn of the wrist goes nowhere.
      const [fist, ray] = [gripSpace ?? targetRaySpace, targetRaySpace].map((it) => poseOf(frame, it));
      input[handedness] = {
        pose: fist && ray && { at: fist.at, turn: ray.turn },
        trigger: gamepad.buttons[TRIGGER].value,
        close: gamepad.buttons[GRIP].value,
        open: gamepad.buttons[LOWER].value,
        stick: [gamepad.axes[STICK_X] ?? 0, -(gamepad.axes[STICK_Y] ?? 0)],
      };
    }
    return input;
  }

  function show(views) {
    const trouble = link.ending ?? link.limit?.code;
    if (trouble && trouble !== felt) {
      for (const { gamepad } of controllers()) gamepad.hapticActuators?.[0]?.pulse?.(0.6, link.ending ? 200 : 40);
    }
    felt = trouble;
    const held = controllers().length > 0;
    const seen = Object.values(link.leader.hands).some(({ pose }) => pose);
    const idle = seen
      ? ["muted", t("Hold a trigger to move a gripper.")]
      : ["warn", t("Hold the controllers where the headset sees them.")];
    const help = t("Grip: close · A or X: open · Sticks: drive");
    if (views && seat)
      screen.draw(layer, views, seat, [...status(link, idle), held ? t("STOP: B or Y") : t("STOP: pinch"), help]);
  }

  return { read, show };
}
