// The robot's own screen: a bar that is ours, and below it a frame for what a caller shows.

import { hearOfServos, servoAlarm } from "../shared/alarm.js";
import { fill, h, icon, render, setText } from "../shared/dom.js";
import { stopButton } from "../shared/stop.js";
import { language, switchLanguage, t } from "../shared/words.js";
import "./chinese.js";
import { DRAWERS, fitText, qrCode, restage } from "./content.js";
import { follow, post } from "./link.js";

const LIT_MS = 3000; // so that one snapshot is noticed
const ICONS = {
  camera: "M4 8h3l1.5-2.5h7L17 8h3v11H4zM12 10a3.2 3.2 0 1 0 0 6.4a3.2 3.2 0 0 0 0-6.4",
  microphone: "M12 3a3 3 0 0 0-3 3v5a3 3 0 0 0 6 0V6a3 3 0 0 0-3-3M6 11a6 6 0 0 0 12 0M12 17v4",
  speech: "M4 5h16v11H11l-4 4v-4H4z",
  awake: "M7 6h10a4 4 0 0 1 4 4v6a4 4 0 0 1-4 4H7a4 4 0 0 1-4-4v-6a4 4 0 0 1 4-4M12 6V3M8.5 11v1.5M15.5 11v1.5M9.5 15.5q2.5 2 5 0",
  asleep: "M7 6h10a4 4 0 0 1 4 4v6a4 4 0 0 1-4 4H7a4 4 0 0 1-4-4v-6a4 4 0 0 1 4-4M12 6V3M7 12q1.5 1.2 3 0M14 12q1.5 1.2 3 0M11 16.5h2",
  stop: "M8.3 3h7.4L21 8.3v7.4L15.7 21H8.3L3 15.7V8.3zM8 12h8",
  warning: "M12 4l9.5 16h-19zM12 10v5M12 17.5v.1",
};
// The bar's word and its colour; then the icon, heading and sentence for when nothing else is on show.
const MOODS = {
  enabled: ["May move", "good", "awake", "Hello", "I may move at any time. Anyone can press STOP."],
  disabled: ["Resting", "muted", "asleep", "Resting", "I will not move until my owner enables me."],
  stopped: ["Stopped", "bad", "stop", "Stopped", "Something went wrong. My owner's console says what, and can start me again."],
  estop: ["Stopped", "bad", "stop", "Stopped", "Someone pressed stop. Only my owner can start me again."],
  lost: ["Not connected", "warn", "warning", "Not connected", "This screen cannot reach the robot, so STOP may not work. Use the power switch."],
  stranger: ["Not the screen", "muted", "warning", "This is not the robot's screen", "STOP still works. The command “robotd kiosk” opens the real one."],
};
const ROLES = { operator: "the owner", local: "a program on this robot" };

const [bar, state, senses, tools, shown, author, stage, own] = ["bar", "state", "senses", "tools", "shown", "author", "stage", "own"].map((id) =>
  document.getElementById(id),
);
bar.append(stopButton());
bar.after(servoAlarm);

let latest = "lost";
let drawn = null; // the version on the stage
let stopping = false;
const litUntil = { camera: 0, microphone: 0 };

const notice = (colour, picture, heading, sentence) =>
  h("div", { class: `notice ${colour}` }, icon(ICONS[picture]), h("h1", {}, t(heading)), sentence && h("p", {}, t(sentence)));

function signIn({ code, address, modules }) {
  const words = h(
    "div",
    {},
    h("h1", {}, t("Sign in to the console")),
    h("p", {}, t("Scan this, or open {address} and type:", { address })),
    h("code", {}, code),
    h("p", { class: "muted" }, t("It works once, and gives full control of the robot.")),
    h("button", { type: "button", onclick: () => post("sign-in", { show: false }) }, t("Cancel")),
  );
  return h("div", { class: "code sign-in" }, qrCode(modules), words);
}

function drawSenses(frame) {
  const now = performance.now();
  const used = { camera: frame?.cameras.length > 0, microphone: frame?.microphone };
  for (const name in used) if (used[name]) litUntil[name] = now + LIT_MS;
  const labels = { camera: "Camera", microphone: "Listening" };
  render(senses, Object.keys(used).filter((name) => litUntil[name] > now), (lit) =>
    lit.map((name) => h("span", { id: name }, icon(ICONS[name]), t(labels[name]))),
  );
}

function drawContent({ version, what, by }) {
  const name = by.role === "holder" ? t("the app “{subject}”", by) : t(ROLES[by.role]);
  const asks = what.kind === "prompt";
  const note = asks ? t("An answer grants no permission") : what.kind === "url" ? t("A web page, not the robot's controls") : "";
  fill(author, icon(ICONS.speech), h("span", {}, t(asks ? "A question from" : "Shown by")), h("bdi", {}, name), h("span", { class: "note" }, note));
  const { node, loaded } = DRAWERS[what.kind](what, version);
  restage(stage, node);
  fitText(stage);
  const report = (ok) => {
    if (!node.isConnected) return;
    if (!ok) restage(stage, notice("muted", "warning", "This could not be loaded"));
    post("drawn", { version, ok });
  };
  Promise.resolve(loaded).then(() => report(true), () => report(false));
}

function draw(news) {
  latest = news;
  const frame = typeof news === "string" ? null : news;
  const mood = !frame ? news : ["estop", "stop.button"].includes(frame.cause) && frame.state === "stopped" ? "estop" : frame.state;
  const [word, colour, ...idle] = MOODS[mood];
  state.className = colour;
  setText(state, t(word));
  drawSenses(frame);
  render(tools, frame?.offers_sign_in, (offered) => [
    offered && h("button", { class: "quiet", type: "button", onclick: () => post("sign-in", { show: true }) }, t("Sign in")),
    h("button", { class: "quiet", type: "button", onclick: switchLanguage }, language === "zh" ? "EN" : "中文"),
  ]);

  const version = frame && !frame.sign_in && !stopping ? frame.version : null;
  const showing = version !== null && frame.by !== null;
  shown.hidden = !showing;
  own.hidden = showing;
  render(own, [mood, frame?.sign_in], ([, card]) => (card ? signIn(card) : notice(mood === "enabled" ? "calm" : colour, ...idle)));
  if (version !== drawn) {
    drawn = version;
    if (showing) drawContent(frame);
    else restage(stage);
    if (!showing && version !== null) post("drawn", { version, ok: true });
  }
  for (const button of stage.querySelectorAll("button")) button.setAttribute("aria-pressed", button.value === frame.chosen);
}

// A shown page could hold every connection that the browser has, so it is unloaded until the stop is through.
window.addEventListener("robotstop", () => {
  stopping ||= stage.querySelector("iframe") !== null;
  draw(latest);
});
new ResizeObserver(() => fitText(stage)).observe(stage);
window.addEventListener("contextmenu", (event) => event.preventDefault());
follow((news) => {
  if (news.state === "stopped") stopping = false;
  hearOfServos(news);
  draw(news);
});
