// How often the robot held a session back, and which key of the ceiling would lift that.

import { BASE_MPS } from "./leader.js";

const WORTH_TELLING = 0.05;
const SLOWED = "stream.speed";
const BRISKEST_DPS = 220;

/** Each as {key, value}. A value is given only if it is one number. */
function liftedBy(limb, code, granted) {
  const [, name, part] = limb.match(/^(?:(.*)_)?(.*)$/);
  const own = { arm: `arms.${name}`, gripper: `grippers.${name}`, base: "bases.base", head: "head" }[part];
  const keys = {
    [`arm ${SLOWED}`]: [
      ...(granted.arms[name]?.max_joint_speed_dps >= BRISKEST_DPS ? [] : ["max_joint_speed_dps"]),
      "max_velocity_mps",
    ],
    "arm grant.workspace": ["workspace_m"],
    "arm arm.contact": ["max_force_n"],
    // With more than the stick asks for, it was slowed for an arm that sticks out, or a pose that is not known.
    [`base ${SLOWED}`]: granted.bases.base?.max_speed_mps < BASE_MPS ? ["max_speed_mps"] : [],
    "base grant.floor_area": ["floor_area_m"],
    [`head ${SLOWED}`]: ["max_speed_dps"],
    "head grant.head": ["tilt_deg"],
  }[`${part} ${code}`];
  const paths = code === "grant.keep_out" ? ["keep_out"] : (keys ?? []).map((key) => `${own}.${key}`);
  return paths.map((path) => {
    const value = path.split(".").reduce((table, key) => table?.[key], granted);
    return { key: `actuation.${path}`, value: typeof value === "number" ? value : null };
  });
}

export class Tally {
  #frames = new Map();
  #causes = new Map();

  /** One frame of one limb. Gives `code`, if that counts as a limit. */
  count(limb, code) {
    this.#frames.set(limb, (this.#frames.get(limb) ?? 0) + 1);
    // A jaw's buttons ask for no particular speed, and one that grips never gets where it is sent.
    if (!code || (code === SLOWED && limb.endsWith("_gripper"))) return null;
    const cause = this.#causes.get(`${limb} ${code}`) ?? { limb, code, frames: 0 };
    this.#causes.set(`${limb} ${code}`, { ...cause, frames: cause.frames + 1 });
    return code;
  }

  /** {share, causes}, with the commonest first, or null if there is too little to tell. A share is of its limb's frames. */
  verdict(granted) {
    const told = ({ limb, code, frames }) => ({
      limb,
      code,
      share: frames / this.#frames.get(limb),
      keys: liftedBy(limb, code, granted),
    });
    const causes = [...this.#causes.values()].map(told).sort((a, b) => b.share - a.share);
    const ofLimb = ({ limb }) => causes.reduce((sum, it) => sum + (it.limb === limb ? it.share : 0), 0);
    const share = Math.max(...causes.map(ofLimb));
    return share > WORTH_TELLING ? { share, causes } : null;
  }
}
