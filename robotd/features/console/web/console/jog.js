// Turning a held direction into motion, through /hold: the robot goes on only while this page answers it.
//
// A direction has any of x (forward), y (left), z (up), flex, roll and grip (open), each from -1 to 1.

import { socket } from "./api.js";
import { live } from "./live.js";

// A place is refused, never clamped, so near a bound each shorter leg is tried in turn.
const LEGS = [1, 0.4, 0.15, 0.06];
const TOO_FAR = /^(grant\.(workspace|keep_out|head)|collision\.|arm\.out_of_reach|floor\.joint_range)/;
const INSET_M = 0.008;

const within = (value, { min, max }, inset) => Math.max(min + inset, Math.min(max - inset, value));

/** How the action ended. `given()` is asked for its arguments many times a second. */
function hold(skill, given, signal) {
  return new Promise((resolve) => {
    const line = socket(`/hold/${skill}`);
    const letGo = () => line.close();
    signal.addEventListener("abort", letGo);
    line.addEventListener("message", ({ data }) => {
      const message = JSON.parse(data);
      if (!message.held) resolve(message);
      else if (!signal.aborted) line.send(JSON.stringify(given()));
    });
    line.addEventListener("close", () => {
      signal.removeEventListener("abort", letGo);
      resolve({ code: "hold.lapsed" });
    });
  });
}

// Each of these gives the skill, and its arguments for a share of a leg; or, at a bound, null.

function armLegs(arm, direction, pace) {
  const limits = live.robot.ceiling.grant.actuation.arms[arm];
  const anchor = live.now.arms[arm];
  const legs = (share) => {
    const [from, to] = [live.now.arms[arm], { arm, speed: 0.08 * pace }];
    let gainM = 0;
    ["x", "y", "z"].forEach((axis, index) => {
      const step = direction[axis] ?? 0;
      to[axis] = within(step ? from[axis] + step * 0.15 * share : anchor[axis], limits.workspace_m[index], INSET_M);
      gainM += step * (to[axis] - from[axis]);
    });
    return gainM > 0.004 ? to : null;
  };
  return ["move_arm", legs, "grant.workspace"];
}

function wristLegs(arm, { flex, roll }, pace) {
  // `speed` is the gripper's, which lies 16 cm from one axis and 8 mm from the other.
  const [joint, index, step, speed] = flex ? ["wrist_flex", 3, -flex, 0.08] : ["wrist_roll", 4, roll, 0.006];
  const legs = (share) => ({
    arm,
    speed: speed * pace,
    joints: { [joint]: live.now.joints[arm].positions[index] + step * 50 * share },
  });
  return ["move_arm_joints", legs];
}

function headLegs({ x = 0, y = 0 }, pace) {
  const { pan_deg, tilt_deg } = live.robot.ceiling.grant.actuation.head;
  const legs = (share) => {
    const from = live.now.head;
    const [pan, tilt] = [
      within(from.pan + y * 60 * share, pan_deg, 0.5),
      within(from.tilt - x * 60 * share, tilt_deg, 0.5),
    ];
    return y * (pan - from.pan) - x * (tilt - from.tilt) > 2 ? { pan, tilt, speed: 35 * pace } : null;
  };
  return ["move_head", legs, "grant.head"];
}

async function travel([skill, legs, bound], signal) {
  for (let leg = 0; !signal.aborted;) {
    const given = legs(LEGS[leg]);
    if (!given) return { code: bound };
    const ending = await hold(skill, () => given, signal);
    if (ending.outcome === "reached") continue;
    if (!(ending.outcome === "denied" && TOO_FAR.test(ending.code) && ++leg < LEGS.length)) return ending;
  }
}

/** Moves until the signal is aborted or the robot ends it, and gives its last word. The base follows `steer()`. */
export async function jog(limb, steer, pace, signal) {
  if (limb === "base") {
    const mps = pace < 1 ? 0.05 : 0.15; // Slow is the creep for which the operator needs no claim
    const velocity = ({ x = 0, y = 0, roll = 0 }) => ({
      vx: mps * x,
      vy: mps * roll,
      omega: 0.5 * pace * y,
    });
    return hold("set_base_velocity", () => velocity(steer()), signal);
  }
  const [direction, arm] = [steer(), limb.replace(/_arm$/, "")];
  try {
    if (limb === "head") return await travel(headLegs(direction, pace), signal);
    if (direction.grip) return await hold(direction.grip > 0 ? "release_arm" : "grasp_arm", () => ({ arm }), signal);
    return await travel((direction.flex || direction.roll ? wristLegs : armLegs)(arm, direction, pace), signal);
  } catch {
    return { code: "servo.mute" }; // the limb has no reading to start from
  }
}
