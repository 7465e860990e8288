// The robot, who holds each limb, what it sees, and where it stands.

import { h, render } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { cameraCard } from "./camera.js";
import { deniedLimbs, live, watch } from "./live.js";
import { mapCard } from "./map.js";
import { card, nameOf, who } from "./parts.js";
import { view } from "./view.js";

function limbs() {
  const { arms, head, base } = live.robot.body;
  return [
    ...Object.keys(arms).flatMap((arm) => [`${arm}_arm`, `${arm}_gripper`]),
    head && "head",
    base && "base",
  ].filter(Boolean);
}

/** Who holds it, or else what it reads. */
function standing(limb) {
  const lease = live.leases.find((each) => each.limb === limb);
  if (lease) return { limb, holder: lease.holder, rank: lease.rank };
  const [arm, part] = limb.split("_");
  const gripping = part === "gripper" && live.now.arms?.[arm]?.grip === "held";
  return { limb, gripping, denied: limb in deniedLimbs() };
}

function row({ limb, holder, rank, gripping, denied }) {
  const free = denied
    ? h("span", { class: "warn" }, t("Needs calibration"))
    : h("span", { class: "muted" }, gripping ? t("Gripping something") : t("Free"));
  const held = holder && h("span", {}, who(holder), h("small", {}, ` · ${nameOf(rank)}`));
  return h("li", { class: holder ? "held" : null }, h("span", { class: "limb" }, nameOf(limb)), held || free);
}

export default {
  id: "overview",
  title: t("Overview"),
  icon: "M4 11l8-7 8 7v9h-5v-6H9v6H4z",
  open(signal) {
    const holders = h("ul", { class: "rows limbs fresh" });
    watch(() => render(holders, limbs().map(standing), (all) => all.map(row)), signal);
    return h(
      "div",
      { class: "overview" },
      view(live.robot.ceiling.grant, signal),
      card(t("Who holds what"), { id: "holders" }, holders),
      cameraCard(signal),
      mapCard(signal),
    );
  },
};
