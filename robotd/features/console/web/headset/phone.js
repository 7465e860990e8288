// A phone: its own pose leads, and its buttons lie over what its camera sees, below the console's header.

import { live } from "../console/live.js";
import { choice, nameOf } from "../console/parts.js";
import { h, setText } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { heading } from "./frames.js";
import { status } from "./words.js";

/** Its `touch` is [right, forward] from where a finger came down, in half-widths, or null. */
function pad(label, kind) {
  const node = h("button", { type: "button", class: kind }, label);
  let first = null;
  const set = (touch) => node.classList.toggle("held", Boolean((node.touch = touch)));
  node.addEventListener("pointerdown", (event) => {
    if (first || event.button) return;
    node.setPointerCapture((first = event).pointerId);
    set([0, 0]);
  });
  node.addEventListener("pointermove", ({ pointerId, clientX, clientY }) => {
    const half = node.clientWidth / 2;
    if (pointerId === first?.pointerId) set([(clientX - first.clientX) / half, (first.clientY - clientY) / half]);
  });
  for (const type of ["pointerup", "pointercancel", "lostpointercapture"]) {
    node.addEventListener(type, ({ pointerId }) => pointerId === first?.pointerId && set((first = null)));
  }
  // Without the focus, Space stays the stop's.
  for (const type of ["mousedown", "contextmenu"]) node.addEventListener(type, (event) => event.preventDefault());
  return node;
}

export function phone({ session, link, camera, signal }) {
  const { body, ceiling } = live.robot;
  const { arms, grippers, bases, head } = ceiling.grant.actuation;
  const names = Object.keys(body.arms).filter(
    (name) => (arms[name] || grippers[name]) && link.leader.sides(name).length,
  );
  const [move, open, close] = [pad(t("Hold to move"), "move"), pad(t("Open"), "jaw"), pad(t("Close"), "jaw")];
  const sticks = { left: pad(t("Drive"), "stick"), right: pad(t("Turn, look"), "stick") };
  sticks.left.hidden = !(body.base && bases.base);
  sticks.right.hidden = sticks.left.hidden && !(body.head && head);
  let side = null;
  const picker = choice(
    t("Limb"),
    names.map((name) => [name, nameOf(`${name}_arm`)]),
    names[0],
    (name) => {
      link.letGo();
      side = name && link.leader.sides(name)[0];
    },
  );
  picker.hidden = names.length < 2;
  const note = h("p", { class: "card", role: "status" });
  const overlay = h(
    "div",
    { id: "phone" },
    h("div", { class: "seen" }, camera?.querySelector(".picture")),
    note,
    h("div", { class: "row spread" }, picker, h("button", { type: "button", onclick: () => session.end() }, t("End"))),
    h("div", { class: "pads" }, sticks.left, sticks.right),
    h("div", { class: "pads" }, open, move, close),
  );
  document.body.append(overlay);
  signal.addEventListener("abort", () => {
    camera?.append(overlay.querySelector(".picture"));
    overlay.remove();
  });

  function read(_, pose) {
    const hand = (own) => {
      const down = (button) => Number(own === side && Boolean(button.touch));
      return { pose, trigger: down(move), open: down(open), close: down(close), stick: sticks[own].touch ?? [0, 0] };
    };
    return { left: hand("left"), right: hand("right"), forward: heading };
  }

  function show() {
    const found = link.leader.hands.left.pose;
    const idle = found
      ? ["muted", t("Point the phone the way that the robot faces.")]
      : ["warn", t("Move the phone about a little, so that it finds the room.")];
    const [tone, text] = status(link, idle);
    note.className = `card ${tone}`;
    setText(note, text);
  }

  return { read, show };
}
