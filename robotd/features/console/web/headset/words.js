// What a session has to tell its leader, while it lasts and at its end.

import { explain } from "../console/explain.js";
import { live } from "../console/live.js";
import { nameOf } from "../console/parts.js";
import { h } from "../shared/dom.js";
import { t } from "../shared/words.js";
import "./chinese.js";
import { LATE } from "./line.js";
import { UNTRACKED } from "./link.js";

const percent = (share) => (share < 0.01 ? "<1" : share < 0.1 ? (100 * share).toFixed(1) : Math.round(100 * share));

function limitWords({ limb, code }) {
  const slowed =
    limb === "base"
      ? t("It was slowed. Folded arms and a known pose let it go faster.")
      : t("It may not move so fast.");
  const own = {
    "stream.speed": slowed,
    "arm.out_of_reach": t("It cannot reach that place at that tilt."),
    [LATE]: t("Frames came too late. Check the Wi-Fi."),
  };
  return `${nameOf(limb)}: ${own[code] ?? explain(code)?.[0] ?? code}`;
}

/** The most urgent thing, as [tone, text]. `idle` is for when all is well and nothing moves. */
export function status(link, idle) {
  // A headset shows nothing of the page, so its alarms are repeated.
  const alarm = document.querySelector("#servo-alarm:not([hidden]), .stop-alarm:not([hidden])");
  if (alarm) return ["bad", alarm.textContent];
  if (live.link !== "live") return ["bad", t("Connection lost. The stop may not reach the robot.")];
  const { state, cause } = live.now;
  if (state !== "enabled") {
    const what = state === "stopped" ? [t("Stopped."), explain(cause?.code)?.[0]] : [t("Disabled.")];
    return ["bad", [...what, t("End this session to enable it.")].filter(Boolean).join(" ")];
  }
  const { ending, limit, moving } = link;
  if (ending?.code === UNTRACKED.code) return ["warn", t("Tracking was lost, so the motion ended. Press again.")];
  if (ending) return ["warn", ending.detail ?? explain(ending.code).join(" ")];
  if (limit) return ["warn", limitWords(limit)];
  return moving.length ? ["good", t("Leading: {limbs}", { limbs: moving.map(nameOf).join(", ") })] : idle;
}

/** Of Tally's verdict. */
export function summary({ share, causes }) {
  const named = ({ key, value }) => h("code", {}, value === null ? key : `${key} = ${value}`);
  const row = (cause) =>
    h(
      "li",
      {},
      h("p", {}, h("strong", {}, `${percent(cause.share)}%`), " ", limitWords(cause)),
      cause.keys.length
        ? h("p", { class: "muted small" }, t("To lift it, change this in the ceiling:"), cause.keys.map(named))
        : h("p", { class: "muted small" }, t("No key of a grant lifts that.")),
    );
  return [
    h(
      "h2",
      { class: "warn" },
      t("The last session was limited on {percent}% of its frames.", { percent: percent(share) }),
    ),
    h("ul", { class: "rows" }, causes.map(row)),
  ];
}
