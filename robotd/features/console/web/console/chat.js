// Talking to the planner. It is a caller in a process of its own, and what it writes is shown only as text.

import { h, render } from "../shared/dom.js";
import { addChinese, t } from "../shared/words.js";
import { request } from "./api.js";
import { action, card } from "./parts.js";

addChinese({
  Chat: "对话",
  Send: "发送",
  "Cancel the task": "取消任务",
  "Message to the planner": "发给规划器的消息",
  "No planner is running. On the robot, start:": "规划器未运行。请在机器人上启动：",
});

const POLL_MS = 700;
const NEAR_END_PX = 40;

export default {
  id: "chat",
  title: t("Chat"),
  icon: "M4 5h16v11H10l-4 4v-4H4z",
  open(signal) {
    const log = h("div", { class: "chat", role: "log", tabindex: 0, "aria-label": t("Chat") });
    const absent = h(
      "p",
      { class: "well", hidden: true },
      t("No planner is running. On the robot, start:"),
      " ",
      h("code", {}, "robotd chat --serve"),
    );
    const input = h("input", {
      class: "grow",
      required: true,
      maxlength: 1000,
      autocomplete: "off",
      placeholder: "bring me the red cup",
      "aria-label": t("Message to the planner"),
    });

    function show({ present, lines }) {
      const following = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PX;
      absent.hidden = present;
      render(log, lines, () => lines.map(({ kind, text }) => h("p", { "data-kind": kind }, text)));
      if (following) log.scrollTop = log.scrollHeight;
    }
    async function poll() {
      // The console's banner says when the robot is out of reach.
      await request("GET", "/chat").then(show, () => {});
      if (!signal.aborted) setTimeout(poll, POLL_MS);
    }
    const say = (text) => request("POST", "/chat", { text }).then(show);
    const send = action(t("Send"), { type: "submit", class: "primary" }, async () => {
      const text = input.value;
      await say(text);
      if (input.value === text) input.value = "";
    });

    poll();
    const cancel = action(t("Cancel the task"), { class: "quiet" }, () => say("cancel"));
    const form = h("form", { class: "row" }, input, send);
    return card([t("Chat"), cancel], { id: "chat" }, h("div", { class: "stack" }, absent, log, form));
  },
};
