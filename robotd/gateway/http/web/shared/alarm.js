// The alarm for servos that should be at rest and may not be. Only the robot's own word ends it.

import { h, render } from "./dom.js";
import { addChinese, t } from "./words.js";

addChinese({
  "Cut the power now.": "请立即切断电源。",
  "These servos cannot be confirmed at rest: {names}.": "无法确认以下舵机已停止：{names}。",
});

const QUIET_MS = 2000;
let timer;

/** Each page puts it where it is always in view. */
export const servoAlarm = h("div", { id: "servo-alarm", role: "alert", hidden: true });

/** Takes any report of the robot's. One that is not `ok` has no readings, and so changes nothing. */
export function hearOfServos({ ok, unconfirmed = [] }) {
  if (ok) {
    servoAlarm.hidden = unconfirmed.length === 0;
    render(servoAlarm, unconfirmed.join(", "), words);
  }
  clearTimeout(timer);
  if (!servoAlarm.hidden) timer = setTimeout(ask, QUIET_MS);
}

const words = (names) =>
  names && [h("strong", {}, t("Cut the power now.")), " ", t("These servos cannot be confirmed at rest: {names}.", { names })];

/** For a page that has only its stop button, and gets no reports. */
function ask() {
  fetch("/health", { credentials: "omit", signal: AbortSignal.timeout(QUIET_MS) })
    .then((reply) => reply.json())
    .catch(() => ({ ok: false }))
    .then(hearOfServos);
}
