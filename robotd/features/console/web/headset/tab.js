// The console's tab for leading with a headset or a phone: what it needs, how it works, and how it went.

import { cameraCard } from "../console/camera.js";
import { live, mayMove, watch } from "../console/live.js";
import { action, card, choice } from "../console/parts.js";
import { fill, h } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { Link } from "./link.js";
import { bestMode, lead } from "./session.js";
import { summary } from "./words.js";

const FPS = 30;
const FACE_MPS = 0.26; // what ISO/TS 15066 allows an arm of 1 kg
const lastSession = h("section", { id: "limited", class: "card stack", role: "status" });
let scale = 1;

const say = (text) => h("p", {}, text);
const well = (text) => h("code", { class: "well" }, text);

/** What keeps this browser from leading, and the way around it. Null if nothing does. */
function obstacle(mode) {
  if (!live.robot.ceiling.grant.actuation.skills.some((skill) => skill === "apply_action" || skill === "*")) {
    return say(t("The ceiling does not allow apply_action. Add it to the ceiling's skills, and run robotd reload."));
  }
  if (!isSecureContext) {
    return [
      say(t("A browser tracks a headset or a phone only on an https:// page.")),
      say(t("Take this line out of the robot's config, and restart robotd:")),
      well('network = "http"'),
      say(t("Then open this address, and accept the robot's certificate:")),
      well(`https://${location.host}/vr`),
    ];
  }
  if (mode) return null;
  const none = t(
    "This browser has no WebXR device. Use a headset's own browser, or Chrome on an Android phone. An iPhone has none.",
  );
  const there = t("Open this address there, accept the robot's certificate, and sign in with a code from robotd pair:");
  if (!/^(localhost|127\.|\[::1\])/.test(location.hostname))
    return [say(none), say(there), well(`${location.origin}/vr`)];
  return [
    say(none),
    say(t("To let them reach the robot, put this in its config, and restart robotd:")),
    well(`listen = "0.0.0.0:${location.port}"`),
    say(there),
    well(`https://robot.local:${location.port}/vr`),
    say(t("Or, as for the simulator, connect it by USB, run this, and open this page's own address there:")),
    well(`adb reverse tcp:${location.port} tcp:${location.port}`),
  ];
}

function starter(mode, camera, signal) {
  const granted = live.robot.ceiling.grant.actuation;
  const start = action(t("Start"), { class: "primary" }, async () => {
    const link = new Link(scale);
    fill(lastSession);
    try {
      await lead(mode, link, camera, signal);
    } finally {
      const verdict = link.tally.verdict(granted);
      fill(lastSession, verdict && summary(verdict));
    }
  });
  watch(() => (start.disabled = !mayMove()), signal);
  const mps = Math.max(0, ...Object.values(granted.arms).map((arm) => arm.max_velocity_mps));
  const scales = [
    [1, t("As far as the hand")],
    [0.5, t("Half as far")],
  ];
  return [
    say(t("Face the way that the robot faces, and start.")),
    mps > FACE_MPS &&
      h(
        "p",
        { class: "warn" },
        t(
          "A gripper may move at {mps} m/s, which can hurt a face. Watch the arms, and keep people out of their reach.",
          { mps },
        ),
      ),
    choice(t("How far a gripper moves"), scales, scale, (chosen) => (scale = chosen)),
    start,
  ];
}

function guide() {
  const row = (kind, cells) =>
    h(
      "tr",
      {},
      cells.map((text) => h(kind, {}, text)),
    );
  return h(
    "table",
    { class: "guide" },
    row("th", [t("To"), t("Headset"), t("Phone")]),
    [
      [t("Stop the robot"), t("B or Y"), t("STOP")],
      [t("Move a gripper"), t("Hold the trigger"), t("Hold to move")],
      [t("Close its jaw"), t("Squeeze the grip"), t("Close")],
      [t("Open its jaw"), t("A or X"), t("Open")],
      [t("Drive"), t("Left stick"), t("Drag the left pad")],
      [t("Turn, look"), t("Right stick"), t("Drag the right pad")],
    ].map((cells) => row("td", cells)),
  );
}

export default {
  id: "vr",
  title: t("VR"),
  icon: "M3 7h18v10h-6l-3-3-3 3H3zM7.5 11.5h1M15.5 11.5h1",
  open(signal) {
    const camera = cameraCard(signal, { fps: FPS, prefer: "head" });
    const ready = h("div", { class: "stack" });
    bestMode().then((mode) => signal.aborted || fill(ready, obstacle(mode) ?? starter(mode, camera, signal)));
    const controls = card(
      t("Lead with a headset or a phone"),
      { id: "leading" },
      h("div", { class: "stack" }, ready, guide()),
    );
    return h("div", { class: "headset" }, h("div", { class: "stack" }, lastSession, controls), camera);
  },
};
