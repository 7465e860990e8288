// Teaching by hand: an arm goes limp after a warning, is recorded, and replays that on request.

import { fill, h, render, setText } from "../shared/dom.js";
import { addChinese, t } from "../shared/words.js";
import { Problem, request } from "./api.js";
import { live } from "./live.js";
import { action, card, choice, duration, field, nameOf } from "./parts.js";

addChinese({
  "Teach": "示教",
  "Teach a motion": "示教一个动作",
  "Taught motions": "已示教的动作",
  "Which arm": "选择手臂",
  "Name of the motion": "动作名称",
  "Letters, digits, - and _": "字母、数字、- 和 _",
  "Record the gripper too": "同时记录夹爪",
  "The arm goes limp 3 seconds after you press. Hold it, or it will fall.": "按下 3 秒后手臂会卸力。请扶住它，否则它会落下。",
  "I am holding the arm": "我已扶住手臂",
  "Hold the arm. It is about to go limp.": "请扶住手臂，它即将卸力。",
  "Recording. Move the arm by hand.": "正在记录。请用手移动手臂。",
  "Finish and save": "结束并保存",
  "Nothing has been taught yet.": "还没有示教过动作。",
  "Replay": "回放",
  "End the replay": "结束回放",
  "Delete the motion": "删除动作",
  "Delete {name} for good?": "永久删除 {name}？",
  "Replayed.": "回放完成。",
});

const POLL_MS = 400;

/** The reply, unless it tells of a failure. Throws Problem. */
async function skill(name, args = {}, signal = undefined) {
  const reply = await request("POST", `/skill/${name}`, args, signal);
  if (reply.code || reply.ok === false) throw new Problem(reply.code, reply.detail);
  return reply;
}

function starting(refresh) {
  const arms = Object.keys(live.robot.body.arms);
  let arm;
  const picker = choice(t("Which arm"), arms.map((each) => [each, nameOf(`${each}_arm`)]), arms[0], (chosen) => (arm = chosen));
  const name = h("input", { type: "text", required: true, pattern: "[A-Za-z0-9][A-Za-z0-9_\\-]{0,63}", placeholder: t("Letters, digits, - and _"), autocomplete: "off", autocapitalize: "none" });
  const gripper = h("input", { type: "checkbox" });
  const begin = action(t("I am holding the arm"), { class: "primary", type: "submit" }, async () => {
    await skill("teach_start", { arm, name: name.value, free_gripper: gripper.checked });
    name.value = "";
    await refresh();
  });
  const warning = h("p", { class: "warn" }, t("The arm goes limp 3 seconds after you press. Hold it, or it will fall."));
  return h("form", { class: "stack" }, picker, field(t("Name of the motion"), name), h("label", { class: "row" }, gripper, t("Record the gripper too")), warning, begin);
}

function row({ name, arm, ok, problems, duration_s }, signal, relist) {
  const said = h("small", { class: ok ? "muted" : "bad", role: "status" }, ok ? `${nameOf(`${arm}_arm`)}, ${duration(duration_s)}` : problems[0]);
  const end = action(t("End the replay"), { hidden: true }, () => request("POST", "/skill/stop_motion", {}));
  // Leaving the tab hangs up, which ends the replay.
  const replay = action(t("Replay"), { disabled: !ok }, async () => {
    end.hidden = false;
    await skill("teach_replay", { name }, signal).finally(() => (end.hidden = true));
    setText(said, t("Replayed."));
  });
  const remove = action(t("Delete the motion"), { class: "quiet" }, async () => {
    if (confirm(t("Delete {name} for good?", { name }))) await skill("teach_delete", { name }).then(relist);
  });
  return h("div", { class: "row spread" }, h("div", { class: "grow" }, h("strong", {}, name), " ", said), h("div", { class: "row" }, replay, end, remove));
}

function open(signal) {
  const [list, progress] = [h("div", { class: "stack", id: "taught" }), h("p", { class: "warn", role: "alert" })];
  const finish = action(t("Finish and save"), { class: "primary" }, () => skill("teach_stop").finally(refresh));
  const [form, running] = [starting(refresh), h("div", { class: "stack", hidden: true }, progress, finish)];
  let recording = null;

  async function relist() {
    const { recordings } = await skill("teach_list");
    render(list, recordings, () => (recordings.length ? recordings.map((each) => row(each, signal, relist)) : h("p", { class: "muted" }, t("Nothing has been taught yet."))));
  }

  async function refresh() {
    const now = await skill("teach_status");
    [form.hidden, running.hidden] = [now.recording, !now.recording];
    setText(progress, now.limp ? t("Recording. Move the arm by hand.") : t("Hold the arm. It is about to go limp."));
    if (now.recording !== recording) await relist();
    recording = now.recording;
  }

  async function poll() {
    await refresh().catch((problem) => {
      recording = null;
      render(list, problem.code, () => h("p", { class: "muted" }, problem.message));
    });
    if (!signal.aborted) setTimeout(poll, POLL_MS);
  }

  poll();
  return fill(h("div", { class: "stack" }), card(t("Teach a motion"), {}, form, running), card(t("Taught motions"), {}, list));
}

export default { id: "teach", feature: "teaching", title: t("Teach"), icon: "M4 17c3-9 6 2 9-5s5-5 7-5M4 17h.01M17 4l3 3-3 3", open };
