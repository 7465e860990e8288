// Hold-to-move controls for one limb at a time.

import { fill, h, icon, render, setText } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { cameraCard } from "./camera.js";
import { explain } from "./explain.js";
import { Hands } from "./hands.js";
import { deniedLimbs, live, mayMove, watch } from "./live.js";
import { choice, nameOf } from "./parts.js";
import { view } from "./view.js";

const ICONS = {
  north: "M12 19V5M6 11l6-6 6 6",
  south: "M12 5v14M6 13l6 6 6-6",
  west: "M19 12H5M11 6l-6 6 6 6",
  east: "M5 12h14M13 6l6 6-6 6",
  raise: "M6 13l6-6 6 6M6 19l6-6 6 6",
  lower: "M6 5l6 6 6-6M6 11l6 6 6-6",
  anticlockwise: "M5 5v5h5M5.5 10a7 7 0 1 1 0 5",
  clockwise: "M19 5v5h-5M18.5 10a7 7 0 1 0 0 5",
  lift: "M4 18h7l8-10M13 7h7v7",
  dip: "M4 6h7l8 10M13 17h7v-7",
  open: "M12 21v-5M12 16L5 11V4M12 16l7-5V4",
  close: "M12 21v-5M12 16l-5-5 3.5-7M12 16l5-5-3.5-7",
};
const move = (key, label, picture, direction) => ({ key, label, picture, direction });

const ARM = [
  move("W", t("Forward"), "north", { x: 1 }),
  move("A", t("Left"), "west", { y: 1 }),
  move("S", t("Back"), "south", { x: -1 }),
  move("D", t("Right"), "east", { y: -1 }),
  move("R", t("Up"), "raise", { z: 1 }),
  move("F", t("Down"), "lower", { z: -1 }),
  move("Q", t("Roll left"), "anticlockwise", { roll: 1 }),
  move("E", t("Roll right"), "clockwise", { roll: -1 }),
  move("T", t("Wrist up"), "lift", { flex: 1 }),
  move("G", t("Wrist down"), "dip", { flex: -1 }),
];
const GRIPPER = [move("Z", t("Open"), "open", { grip: 1 }), move("X", t("Close"), "close", { grip: -1 })];
const HEAD = [move("W", t("Up"), "north", { x: 1 }), ARM[1], move("S", t("Down"), "south", { x: -1 }), ARM[3]];
const BASE = [
  ARM[0],
  move("A", t("Turn left"), "anticlockwise", { y: 1 }),
  ARM[2],
  move("D", t("Turn right"), "clockwise", { y: -1 }),
];
const SIDEWAYS = [move("Q", t("Left"), "west", { roll: 1 }), move("E", t("Right"), "east", { roll: -1 })];

const last = { limb: null, pace: 1 };

/** The moves of each limb that the robot has and the ceiling names. */
function limbs() {
  const { body, ceiling } = live.robot;
  const { arms, grippers, head, bases } = ceiling.grant.actuation;
  const all = Object.keys(body.arms).map((arm) => [
    `${arm}_arm`,
    [...(arms[arm] ? ARM : []), ...(grippers[arm] ? GRIPPER : [])],
  ]);
  if (body.head && head) all.push(["head", HEAD]);
  if (body.base && bases.base) all.push(["base", body.base.kind === "omni" ? [...BASE, ...SIDEWAYS] : BASE]);
  return new Map(all.filter(([, moves]) => moves.length));
}

function reading(limb) {
  const { arms, head, pose } = live.now;
  const arm = arms?.[limb.replace(/_arm$/, "")];
  const cm = (metres) => (metres * 100).toFixed(1);
  if (arm?.ok)
    return t("x {x} · y {y} · z {z} cm · {open}% open", {
      x: cm(arm.x),
      y: cm(arm.y),
      z: cm(arm.z),
      open: Math.round(arm.gripper),
    });
  if (limb === "head" && head?.pan !== undefined)
    return t("pan {pan}° · tilt {tilt}°", { pan: Math.round(head.pan), tilt: Math.round(head.tilt) });
  if (limb === "base" && pose)
    return pose.known
      ? `x ${pose.x.toFixed(2)} · y ${pose.y.toFixed(2)} m`
      : t("The robot does not know where it stands.");
  return t("No reading");
}

function lastWord(ending) {
  if (!ending?.code) return null;
  return [h("span", { class: "warn" }, explain(ending.code)?.join(" ")), " ", h("small", {}, ending.detail)];
}

function controls(signal) {
  const offered = limbs();
  const names = [...offered.keys()];
  if (!names.length) return h("p", { class: "card muted" }, t("The ceiling lets no limb move."));
  const [pad, where, note] = [
    h("div", { class: "pad" }),
    h("p", { class: "reading muted fresh" }),
    h("p", { class: "note", role: "status" }),
  ];
  let buttons = [];
  const panel = {
    ...last,
    moves: [],
    step: (by) => picker.pick(names.at((names.indexOf(panel.limb) + by) % names.length)),
    ended: (ending) => render(note, ending, lastWord),
    show(held) {
      const isHeld = ({ direction }) => Object.entries(direction).every(([axis, sign]) => sign * held[axis] > 0);
      buttons.forEach((button, index) => button.classList.toggle("held", isHeld(panel.moves[index])));
    },
  };
  const hands = new Hands(panel, signal);
  const button = ({ key, label, picture, direction }) =>
    hands.bind(
      h(
        "button",
        { type: "button", "data-key": key, "aria-label": label },
        icon(ICONS[picture]),
        h("span", {}, label),
        h("kbd", {}, key),
      ),
      direction,
    );
  const picker = choice(
    t("Limb"),
    names.map((limb) => [limb, nameOf(limb)]),
    offered.has(last.limb) ? last.limb : names[0],
    (limb) => {
      hands.letGo();
      Object.assign(panel, { limb: (last.limb = limb), moves: offered.get(limb) });
      fill(pad, (buttons = panel.moves.map(button)));
      pad.classList.toggle("wide", buttons.length > 6);
      panel.ended(null);
    },
  );
  const speed = choice(
    t("Speed"),
    [
      [0.4, t("Slow")],
      [1, t("Normal")],
    ],
    last.pace,
    (pace) => (panel.pace = last.pace = pace),
  );
  watch(() => {
    buttons.forEach((each, index) => {
      const limb = panel.moves[index].direction.grip ? panel.limb.replace(/arm$/, "gripper") : panel.limb;
      each.disabled = !mayMove() || limb in deniedLimbs();
    });
    setText(where, reading(panel.limb));
  }, signal);
  const hint = t("Hold a button or its key to move. On a gamepad, hold LB and use the sticks and triggers.");
  return h(
    "section",
    { id: "controls", class: "card stack" },
    picker,
    pad,
    h("div", { class: "row spread" }, where, speed),
    note,
    h("p", { class: "muted small" }, hint),
  );
}

export default {
  id: "drive",
  title: t("Drive"),
  icon: "M9 3h6v6h6v6h-6v6H9v-6H3V9h6z",
  open: (signal) =>
    h("div", { class: "drive" }, view(live.robot.ceiling.grant, signal), controls(signal), cameraCard(signal)),
};
