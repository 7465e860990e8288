// One camera at a time. An <img> could send no token and would show a frozen picture as live, so the
// stream is fetched and drawn here.

import { h, setText } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { open } from "./api.js";
import { live, watch } from "./live.js";
import { card, choice } from "./parts.js";

const FPS = 10;
const STALE_MS = 2000;
const RETRY_MS = 5000;
const LABELS = new Map(Object.entries({ head: t("Head"), left: t("Left"), right: t("Right") }));
let chosen;

/** The JPEGs of a multipart stream. Of several that arrive together, only the newest. */
async function* pictures(reply) {
  const reader = reply.body.getReader();
  const text = new TextDecoder("latin1");
  let buffer = new Uint8Array();
  for (let chunk; (chunk = (await reader.read()).value);) {
    const joined = new Uint8Array(buffer.length + chunk.length);
    joined.set(buffer);
    joined.set(chunk, buffer.length);
    buffer = joined;
    let newest, head;
    while ((head = text.decode(buffer.subarray(0, 256)).match(/^.*?Content-Length: (\d+).*?\r\n\r\n/s))) {
      const end = head[0].length + Number(head[1]);
      if (buffer.length < end) break;
      [newest, buffer] = [buffer.subarray(head[0].length, end), buffer.subarray(end)];
    }
    if (newest) yield new Blob([newest], { type: "image/jpeg" });
  }
}

/** The card gets a `picture` event for each that is drawn, whose target is its canvas. */
export function cameraCard(signal, { fps = FPS, prefer = chosen } = {}) {
  const names = live.robot.cameras;
  if (!names.length) return null;
  const canvas = h("canvas", { role: "img", "aria-label": t("Camera"), hidden: true });
  const note = h("p", { class: "muted" });
  let playing = { name: null, stop: new AbortController() };

  async function play(own) {
    const reply = await open("GET", `/cameras/${encodeURIComponent(own.name)}?fps=${fps}`, undefined, own.stop.signal);
    for await (const jpeg of pictures(reply)) {
      const picture = await createImageBitmap(jpeg);
      if (own !== playing) return;
      if (canvas.width !== picture.width || canvas.height !== picture.height)
        Object.assign(canvas, { width: picture.width, height: picture.height });
      canvas.getContext("2d").drawImage(picture, 0, 0);
      picture.close();
      own.seenAt = performance.now();
      canvas.dispatchEvent(new Event("picture", { bubbles: true }));
    }
  }

  function update() {
    const [name, now] = [live.link === "live" ? chosen : null, performance.now()];
    if (name !== playing.name || (name && now - (playing.seenAt ?? playing.beganAt) > RETRY_MS)) {
      playing.stop.abort();
      const own = (playing = { name, stop: new AbortController(), beganAt: now });
      if (name) play(own).catch((problem) => (own.failure = problem.code && problem.message));
    }
    canvas.hidden = !(now - playing.seenAt < STALE_MS);
    note.hidden = !canvas.hidden;
    setText(note, chosen === null ? t("Not watching.") : playing.failure || t("No live picture."));
  }

  const options = [...names.map((name) => [name, LABELS.get(name) ?? name]), [null, t("Off")]];
  const first = options.some(([name]) => name === prefer) ? prefer : names[0];
  const picker = choice(t("Camera"), options, first, (name) => (chosen = name));
  watch(update, signal);
  signal.addEventListener("abort", () => playing.stop.abort());
  return card([t("Camera"), picker], { id: "camera" }, h("div", { class: "picture" }, canvas, note));
}
