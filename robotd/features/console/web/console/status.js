// How the robot stands, on every tab: its state, why it stopped, and the way back.

import { h, render, setText } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { request } from "./api.js";
import { explain } from "./explain.js";
import { deniedLimbs, live, watch } from "./live.js";
import { action, duration, nameOf, who } from "./parts.js";

// Enable appears where Disable was, and a double tap must not reach it.
const SETTLE_MS = 700;
const STATES = {
  enabled: t("Enabled"),
  disabled: t("Disabled"),
  stopped: t("Stopped"),
  connecting: t("Connecting"),
  lost: t("No connection"),
};

export function badge() {
  const node = h("span", { id: "state", role: "status" });
  watch(() => {
    const state = live.link === "live" ? live.now.state : live.link;
    if (node.dataset.state === state) return;
    node.dataset.state = state;
    setText(node, STATES[state]);
    document.title = `${STATES[state]} · robotd`;
  });
  return node;
}

export function lostBanner() {
  const since = h("span", { "aria-live": "off" });
  const advice = t("Nothing here is live, and STOP may not reach the robot. If in doubt, cut its power.");
  const node = h("div", { id: "lost", role: "alert" }, h("strong", {}, t("Connection lost.")), " ", since, " ", advice);
  watch(() => {
    node.hidden = live.link !== "lost";
    const ago = duration((performance.now() - live.heardAt) / 1000);
    if (!node.hidden) setText(since, live.heardAt ? t("Last heard {ago} ago.", { ago }) : "");
  });
  return node;
}

const detail = (why) => h("p", { class: "muted small" }, h("code", {}, why.code), " ", why.detail);

function stopped({ cause }) {
  const [what, advice] = explain(cause?.code) ?? [];
  return [
    h("h2", {}, t("Stopped."), " ", what),
    h("p", {}, advice, " ", t("Then reset and enable it.")),
    cause && detail(cause),
  ];
}

function disabled({ problem }) {
  if (!problem)
    return [h("h2", {}, t("Disabled.")), h("p", { class: "muted" }, t("Nothing can move it until you enable it."))];
  const [what, advice] = explain(problem.code) ?? [];
  return [h("h2", {}, t("Disabled."), " ", what), h("p", {}, advice), detail(problem)];
}

/** The skills of a caller's motions that have begun and not ended. */
function underWay(caller) {
  const open = new Map();
  for (const event of live.events) {
    if (event.type === "start") open.clear();
    else if (event.type === "decision" || event.actuates) {
      if (event.actor.id === caller) open.set(event.action, event.skill);
    } else if (event.type === "outcome" || event.type === "settled" || event.closed) open.delete(event.action);
  }
  return [...new Set(open.values())];
}

function enabled({ holders }) {
  // Kept to one line for this console, so that its controls do not shift under a finger.
  if (holders.length === 1 && holders[0][0] === live.robot.caller) return h("h2", {}, t("You are driving."));
  const names = holders.map(([holder, skills], index) => [
    index ? ", " : " ",
    who(holder),
    skills.map((skill) => h("code", {}, skill)),
  ]);
  return h("h2", {}, holders.length ? [t("Driven by"), names] : t("Ready. Nobody is driving."));
}

function driverTrouble([name, unconfirmed, problem]) {
  const words = unconfirmed
    ? t("The driver {name} has not confirmed a stop. Check its device.", { name })
    : t("The driver {name} is down.", { name });
  return h("p", {}, words, " ", problem && h("small", {}, problem));
}

function batteryLine({ voltage_v, percent, level }) {
  const volts = voltage_v.toFixed(1);
  const figure =
    percent === null ? t("Motor supply {volts} V", { volts }) : t("Battery {percent}%, {volts} V", { percent, volts });
  if (level === "ok") return h("p", { class: "muted small" }, figure);
  return h("p", { class: level === "low" ? "warn" : "bad" }, explain(`battery.${level}`).join(" "), " ", h("small", {}, figure));
}

/** It lasts until the owner has time for it, so it takes one line until it is opened. */
function deniedLimb([limb, why]) {
  const [what, advice] = explain(why.code) ?? [];
  const summary = h("summary", { class: "warn" }, t("{limb} may not move.", { limb: nameOf(limb) }), " ", what);
  return h("details", {}, summary, h("p", {}, advice), detail(why));
}

export function statusCard() {
  const [supply, denied] = [h("div", { id: "battery" }), h("div", { id: "denied" })];
  const [words, warnings, devices] = [h("div"), h("div", { class: "bad" }), h("div", { class: "bad" })];
  const reset = action(t("Reset"), { class: "primary" }, () => request("POST", "/reset"));
  const enable = action(t("Enable"), { class: "primary" }, () => request("POST", "/enable"));
  const disable = action(t("Disable"), {}, () => request("POST", "/disable"));
  const buttons = h("div", { class: "row" }, reset, enable, disable);
  const node = h(
    "section",
    { id: "status", class: "card fresh" },
    h("div", { class: "grow" }, words, supply, denied, warnings, devices),
    buttons,
  );
  let changedMs = 0;
  watch(() => {
    if (!live.now) return;
    const { state, cause, problem } = live.now;
    const holders = [...new Set(live.leases.map((lease) => lease.holder))].map((holder) => [holder, underWay(holder)]);
    if (node.dataset.state !== state) [node.dataset.state, changedMs] = [state, performance.now()];
    render(words, { state, cause, problem, holders }, { stopped, disabled, enabled }[state]);
    const { saving_failure: saving, records, drivers = {}, battery } = live.history.at(-1)?.state ?? {};
    const failure = saving ?? records?.trail_failure ?? records?.authority_failure;
    render(warnings, failure, () => failure && h("p", {}, explain("trail.").join(" "), " ", h("small", {}, failure)));
    render(supply, battery, () => battery && batteryLine(battery));
    render(denied, Object.entries(deniedLimbs()), (all) => all.map(deniedLimb));
    const troubled = Object.entries(drivers)
      .map(([name, it]) => [name, it.unconfirmed, it.problem?.detail])
      .filter(([, unconfirmed, problem]) => unconfirmed || problem);
    render(devices, troubled, () => troubled.map(driverTrouble));
    reset.hidden = enable.hidden = state === "enabled";
    disable.hidden = state !== "enabled";
    reset.disabled = state !== "stopped" || live.link !== "live";
    enable.disabled = state !== "disabled" || live.link !== "live" || performance.now() - changedMs < SETTLE_MS;
  });
  return node;
}
