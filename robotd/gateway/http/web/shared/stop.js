// The stop button. It needs no sign-in, and nothing else on the page has to work.

import { hearOfServos } from "./alarm.js";
import { h, setText } from "./dom.js";
import { freeSpace, isStopKey } from "./keys.js";
import { addChinese, t } from "./words.js";

addChinese({
  STOP: "急停",
  "Stop the robot (Esc)": "停止机器人（Esc）",
  "These devices have not confirmed the stop: {names}. Check them.": "以下设备尚未确认停止：{names}。请检查。",
  "The stop has not been confirmed. Cut the robot's power.": "急停尚未得到确认。请切断机器人电源。",
});

const PATIENCE_MS = 1500;
// The robot may wait a second for its servos, and a slow network must not cost us the answer.
const ATTEMPT_MS = 2 * PATIENCE_MS;
const RETRY_MS = 250;
const alarm = h("p", { class: "stop-alarm", role: "alert", hidden: true });
const DRIVERS_MS = 10_000;
let presses = 0;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The reply, if the robot has made the stop and judged it. */
async function ask() {
  try {
    // A browser keeps few connections to one host, and keeps those with credentials apart. Every other
    // request of our pages omits them, so none can make a stop wait.
    const options = { method: "POST", credentials: "include", keepalive: true };
    const reply = await fetch("/estop", { ...options, signal: AbortSignal.timeout(ATTEMPT_MS) });
    const said = await reply.json();
    return said.state === "stopped" && (said.unconfirmed || !said.detail) ? said : null;
  } catch {
    return null;
  }
}

/** Asks until the robot answers. The window gets a `robotstop` event at once. */
export async function stopRobot() {
  const press = ++presses;
  let verdict = null;
  const attempt = () => Promise.race([ask().then((said) => (verdict ??= said)), pause(PATIENCE_MS)]);
  const first = attempt();
  window.dispatchEvent(new Event("robotstop"));
  await first;
  while (!verdict) {
    if (press !== presses) return;
    setText(alarm, t("The stop has not been confirmed. Cut the robot's power."));
    alarm.hidden = false;
    await pause(RETRY_MS);
    if (!verdict) await attempt();
  }
  // Asking again would mend no servo or driver, and would keep the robot from being reset.
  hearOfServos({ ok: true, unconfirmed: verdict.unconfirmed });
  const names = (verdict.unconfirmed_drivers ?? []).join(", ");
  if (names) {
    setText(alarm, t("These devices have not confirmed the stop: {names}. Check them.", { names }));
    setTimeout(() => press === presses && (alarm.hidden = true), DRIVERS_MS);
  }
  alarm.hidden = !names;
}

function onKey(event) {
  if (!isStopKey(event)) return;
  if (event.key === " ") event.preventDefault(); // it would scroll
  if (!event.repeat) stopRobot();
}

/** Call it once. The stop keys then work too. */
export function stopButton() {
  window.addEventListener("keydown", onKey, true);
  window.addEventListener("click", (event) => event.detail > 0 && freeSpace(), true); // a key's click has no detail
  document.body.append(alarm);
  const label = t("Stop the robot (Esc)");
  return h(
    "button",
    {
      id: "stop",
      class: "stop",
      type: "button",
      title: label,
      "aria-label": label,
      "aria-keyshortcuts": "Escape",
      // A second finger makes no click, and the first may be holding a jog.
      onpointerdown: stopRobot,
      onclick: (event) => event.detail === 0 && stopRobot(),
    },
    t("STOP"),
  );
}
