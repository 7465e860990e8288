// Recording a dataset, episode after episode, while anybody moves the robot; then pruning and downloading it.

import { h, render, setText } from "../shared/dom.js";
import { addChinese, language, t } from "../shared/words.js";
import { Problem, open as fetchRoute, request } from "./api.js";
import { cameraCard } from "./camera.js";
import { live } from "./live.js";
import { action, card, complain, duration, field, nameOf } from "./parts.js";

addChinese({
  "Record": "录制",
  "Record episodes": "录制回合",
  "Dataset": "数据集",
  "Datasets": "数据集",
  "Task, in words": "任务描述",
  "Longest episode, in seconds": "回合最长秒数",
  "Pause before the next, in seconds": "下一回合前暂停秒数",
  "Parts and cameras": "部件与相机",
  "Camera {name}": "相机 {name}",
  "Choose at least one part.": "请至少选择一个部件。",
  "Start": "开始",
  "Keep": "保留",
  "Keep, then the next": "保留并继续",
  "Redo": "重录",
  "Discard": "丢弃",
  "Wait": "等一下",
  "Set the scene. Recording starts in {seconds} s.": "请布置场景。{seconds} 秒后开始录制。",
  "Getting ready.": "正在准备。",
  "Recording {dataset}: {seconds} s": "正在录制 {dataset}：{seconds} 秒",
  "Saving.": "正在保存。",
  "Discarded.": "已丢弃。",
  "Nothing has been recorded yet.": "还没有录制过数据集。",
  "Episodes: {count}": "回合数：{count}",
  "Episodes": "回合",
  "Download": "下载",
  "Downloading: {percent}%": "正在下载：{percent}%",
  "The download broke off. Try again.": "下载中断，请重试。",
  "Delete": "删除",
  "Delete episode {number}": "删除回合 {number}",
  "Delete episode {number} of {name} for good? The later ones are numbered anew.": "永久删除 {name} 的回合 {number}？其后的回合将重新编号。",
});

const POLL_MS = 300;
const SLOW_MS = 600_000; // for what waits on the robot's disk
const KEPT_MS = 60_000; // a download's data, until the browser has taken it
const slowly = () => AbortSignal.timeout(SLOW_MS);
const pathOf = (name) => `/datasets/${encodeURIComponent(name)}`;

// It outlives the tab, since whoever jogs the robot has to leave it.
const chosen = { dataset: "", task: "", seconds: "60", pause: "5", without: new Set() };

function input(key, attributes) {
  return h("input", { required: true, autocomplete: "off", value: chosen[key], oninput: ({ target }) => (chosen[key] = target.value), ...attributes });
}

function sources() {
  const { body, cameras } = live.robot;
  const parts = [...Object.keys(body.arms), ...["head", "base"].filter((part) => body[part])];
  const box = (key, label) => {
    const onchange = ({ target }) => chosen.without[target.checked ? "delete" : "add"](key);
    return h("label", { class: "row" }, h("input", { type: "checkbox", checked: !chosen.without.has(key), onchange }), label);
  };
  const boxes = [
    parts.map((part) => box(`part ${part}`, nameOf(part in body.arms ? `${part}_arm` : part))),
    cameras.map((name) => box(`camera ${name}`, t("Camera {name}", { name }))),
  ];
  const ticked = (kind, names) => names.filter((name) => !chosen.without.has(`${kind} ${name}`));
  return {
    element: h("details", {}, h("summary", {}, t("Parts and cameras")), h("div", { class: "pairs" }, boxes)),
    ticked: () => ({ parts: ticked("part", parts), cameras: ticked("camera", cameras) }),
  };
}

/** `ended` is called each time that an episode has ended. */
function recorder(signal, ended) {
  const { element: boxes, ticked } = sources();
  const [progress, said] = [h("p", { class: "well reading", id: "progress" }), h("p", { role: "status", id: "recorded" })];
  let now = { phase: "idle" };
  let again = false; // whether another follows the one that is ending
  let startsAt = null;
  let starting = false;
  let asked = 0;

  async function start() {
    startsAt = null;
    if (starting || !form.reportValidity()) return;
    const { parts, cameras } = ticked();
    if (!parts.length) throw new Problem("", t("Choose at least one part."));
    const { dataset, task, seconds } = chosen;
    starting = true;
    show();
    try {
      const reply = await request("POST", "/skill/record_episode", { dataset, task, seconds: Number(seconds), parts, cameras, wait: false }, slowly());
      if (reply.code) throw new Problem(reply.code, reply.detail);
    } finally {
      await refresh().finally(() => (starting = false));
    }
  }

  const ending = (label, how, next, attributes = {}) =>
    action(label, attributes, async () => {
      await request("POST", `/recording/${how}`, {});
      again = next;
      await refresh();
    });
  const buttons = [
    ending(t("Keep"), "keep", false, { class: "primary" }),
    ending(t("Keep, then the next"), "keep", true),
    ending(t("Redo"), "discard", true),
    ending(t("Discard"), "discard", false, { class: "quiet" }),
  ];
  const steering = h("div", { class: "row" }, buttons);
  const wait = action(t("Wait"), {}, async () => ((startsAt = null), show()));
  const form = h(
    "form",
    { class: "stack" },
    field(t("Dataset"), input("dataset", { type: "text", pattern: "[A-Za-z0-9][A-Za-z0-9_\\-]{0,63}", placeholder: t("Letters, digits, - and _"), autocapitalize: "none" })),
    field(t("Task, in words"), input("task", { type: "text", maxlength: 500 })),
    h(
      "div",
      { class: "row fields" },
      field(t("Longest episode, in seconds"), input("seconds", { type: "number", min: 1, max: 600 })),
      field(t("Pause before the next, in seconds"), input("pause", { type: "number", min: 0, max: 600 })),
    ),
    boxes,
    action(t("Start"), { class: "primary", type: "submit" }, start),
  );

  function show() {
    const phase = starting && now.phase === "idle" ? "preparing" : now.phase;
    const left = startsAt === null ? null : Math.ceil(Math.max(0, startsAt - performance.now()) / 1000);
    const words = {
      idle: left === null ? "" : t("Set the scene. Recording starts in {seconds} s.", { seconds: left }),
      preparing: t("Getting ready."),
      recording: t("Recording {dataset}: {seconds} s", { dataset: now.dataset, seconds: Math.floor(now.recorded_s) }),
      saving: t("Saving."),
    };
    setText(progress, words[phase]);
    progress.classList.toggle("bad", phase === "recording");
    [form.hidden, steering.hidden, wait.hidden] = [phase !== "idle", phase !== "recording", left === null];
    const discarded = now.last?.code === "recording.discarded";
    setText(said, phase !== "idle" ? "" : discarded ? t("Discarded.") : (now.last?.detail ?? ""));
    said.className = now.last?.code && !discarded ? "bad" : "muted";
  }

  async function refresh() {
    const own = ++asked;
    const status = await request("GET", "/recording");
    if (own !== asked) return;
    const was = now;
    now = status;
    if (now.phase !== "idle") {
      startsAt = null;
    } else {
      if (was.phase !== "idle" || was.last?.detail !== now.last?.detail) ended();
      // After a failure, the owner decides.
      if (again && [undefined, "recording.discarded"].includes(now.last?.code)) startsAt = performance.now() + 1000 * chosen.pause;
      again = false;
    }
    show();
  }

  async function poll() {
    await refresh().catch((problem) => setText(said, problem.message));
    if (signal.aborted) return;
    if (startsAt !== null && performance.now() >= startsAt) await start().catch(complain);
    setTimeout(poll, POLL_MS);
  }

  show();
  poll();
  return card(t("Record episodes"), {}, h("div", { class: "stack" }, progress, steering, wait, said, form));
}

/** A link could send no token, so the archive is fetched and then handed to the browser. */
async function download(name, showPercent) {
  const reply = await fetchRoute("GET", `${pathOf(name)}/archive`);
  const size = Number(reply.headers.get("Content-Length"));
  let come = 0;
  const counting = new TransformStream({
    transform(piece, next) {
      showPercent(Math.floor((100 * (come += piece.length)) / size));
      next.enqueue(piece);
    },
  });
  const archive = await new Response(reply.body.pipeThrough(counting)).blob().catch(() => null);
  if (archive?.size !== size) throw new Problem("", t("The download broke off. Try again."));
  const href = URL.createObjectURL(archive);
  h("a", { href, download: `${name}.tar` }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
}

function episodeRow(name, fps, { episode, task, frames, began_at, trail_last }, relist) {
  const when = began_at && new Date(began_at * 1000).toLocaleString(language, { dateStyle: "short", timeStyle: "short" });
  const remove = action(t("Delete"), { class: "quiet", "aria-label": t("Delete episode {number}", { number: episode }) }, async () => {
    if (!confirm(t("Delete episode {number} of {name} for good? The later ones are numbered anew.", { number: episode, name }))) return;
    await request("POST", `${pathOf(name)}/delete_episode`, { episode, trail_last }, slowly()).finally(relist);
  });
  const facts = h("small", {}, [duration(frames / fps), when].filter(Boolean).join(", "));
  return h("li", {}, h("strong", {}, String(episode)), h("div", { class: "grow" }, h("bdi", {}, task), " ", facts), remove);
}

function datasetRow({ name, episodes, frames, fps }, unfolded, relist) {
  const list = h("ul", { class: "rows" });
  async function ontoggle({ target }) {
    unfolded[target.open ? "add" : "delete"](name);
    if (!target.open) return;
    const shown = await request("GET", pathOf(name), undefined, slowly()).catch(complain);
    if (shown) render(list, shown, () => shown.episodes.map((each) => episodeRow(name, fps, each, relist)));
  }
  const get = action(t("Download"), {}, () =>
    download(name, (percent) => setText(get, t("Downloading: {percent}%", { percent }))).finally(() => setText(get, t("Download"))),
  );
  const facts = h("small", {}, `${t("Episodes: {count}", { count: episodes })}, ${duration(frames / fps)}`);
  return h(
    "div",
    { "data-dataset": name },
    h("div", { class: "row spread" }, h("div", { class: "grow" }, h("strong", {}, name), " ", facts), get),
    h("details", { open: unfolded.has(name), ontoggle }, h("summary", {}, t("Episodes")), list),
  );
}

function open(signal) {
  const [list, unfolded] = [h("div", { class: "stack", id: "datasets" }), new Set()];
  const note = (text) => h("p", { class: "muted" }, text);
  let listed = 0;

  async function relist() {
    try {
      const { datasets } = await request("GET", "/datasets");
      // Drawn anew even if the totals are the same, since the episodes may not be.
      render(list, ++listed, () => (datasets.length ? datasets.map((each) => datasetRow(each, unfolded, relist)) : note(t("Nothing has been recorded yet."))));
    } catch (problem) {
      render(list, problem.code, () => note(problem.message));
    }
  }

  relist();
  return h("div", { class: "record" }, h("div", { class: "stack" }, recorder(signal, relist), card(t("Datasets"), {}, list)), cameraCard(signal));
}

export default { id: "record", feature: "learning", title: t("Record"), icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18ZM12 9a3 3 0 1 0 0 6 3 3 0 0 0 0-6Z", open };
