// Drawing what callers show. Each drawer gives its node, and a promise if it has something to load.

import { fill, h, setText } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { post } from "./link.js";

// A finger on its way to one question's button must not land on the next question's.
const SETTLE_MS = 700;
const MAX_PIXELS = 40e6; // decoding a larger picture could take the page down, and its stop button
const QUIET_MODULES = 4;

/** A box whose text `fitText` makes as large as fits, between two sizes in rem. Past that, it scrolls. */
const fitted = (tag, attributes, least, most, ...children) =>
  h(tag, { ...attributes, class: `fit ${attributes.class ?? ""}`, "data-fit": `${least} ${most}` }, children);
const words = (text) => h("span", { dir: "auto" }, text);

export function fitText(root) {
  for (const box of root.querySelectorAll("[data-fit]")) {
    let [fits, size] = box.dataset.fit.split(" ").map(Number);
    for (let tooBig = size, step = 0; step < 7 && fits < tooBig; step++) {
      box.style.fontSize = `${size}rem`;
      if (box.scrollHeight <= box.clientHeight) fits = size;
      else tooBig = size;
      size = (fits + tooBig) / 2;
    }
    box.style.fontSize = `${fits}rem`;
  }
  // No option may stand out from the others.
  const buttons = [...root.querySelectorAll("button")];
  const smallest = Math.min(...buttons.map((button) => parseFloat(button.style.fontSize)));
  for (const button of buttons) button.style.fontSize = `${smallest}rem`;
}

/** Replace what is on the stage. A picture or video that is merely removed keeps its connection. */
export function restage(stage, node) {
  for (const old of stage.querySelectorAll("img, video")) {
    old.removeAttribute("src");
    old.load?.();
  }
  fill(stage, node);
}

export function qrCode(modules) {
  const side = modules.length + 2 * QUIET_MODULES;
  const canvas = h("canvas", { width: side, height: side, role: "img", "aria-label": t("QR code") });
  const pen = canvas.getContext("2d");
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, side, side);
  pen.fillStyle = "#000";
  modules.forEach((row, y) => [...row].forEach((dark, x) => dark === "1" && pen.fillRect(x + QUIET_MODULES, y + QUIET_MODULES, 1, 1)));
  return canvas;
}

/** Point `node` at an address. A caller may not name one of ours, which would be fetched as a local program. */
function load(node, address, event) {
  return new Promise((resolve, reject) => {
    if (!address.startsWith("/display/content?") && new URL(address).origin === location.origin) return reject();
    node.addEventListener(event, resolve, { once: true });
    node.addEventListener("error", reject, { once: true });
    node.src = address;
  });
}

function picture(address) {
  const node = h("img", { class: "picture", alt: "" });
  node.style.visibility = "hidden";
  const loaded = load(node, address, "load").then(() => {
    if (node.naturalWidth * node.naturalHeight > MAX_PIXELS) throw new RangeError();
    node.style.visibility = "";
  });
  return { node, loaded };
}

function prompt({ content, options }, version) {
  const status = h("p", { class: "muted", role: "status" });
  const tap = async (option) => {
    const reply = await post("touch", { option, version });
    status.className = reply?.ok ? "good" : "bad";
    setText(status, t(reply?.ok ? "Your answer was sent." : "That tap was not counted."));
  };
  const buttons = options.map((option) =>
    fitted("button", { type: "button", value: option, disabled: true, onclick: () => tap(option) }, 0.7, 1.75, words(option)),
  );
  setTimeout(() => buttons.forEach((button) => (button.disabled = false)), SETTLE_MS);
  const row = h("div", { class: "options" }, buttons);
  row.style.setProperty("--columns", options.length === 4 ? 2 : Math.min(options.length, 3));
  row.style.setProperty("--height", options.length > 3 ? "4rem" : "5.5rem");
  return { node: h("div", { class: "prompt" }, fitted("div", {}, 0.8, 2.6, words(content)), row, status) };
}

export const DRAWERS = {
  text: ({ content }) => ({ node: fitted("div", { class: content.length > 200 ? "text long" : "text" }, 1.1, 3.5, words(content)) }),
  image: ({ content }) => picture(content),
  video({ content }) {
    const node = h("video", { class: "picture", autoplay: true, loop: true, playsinline: true });
    node.muted = true;
    return { node, loaded: load(node, content, "loadeddata") };
  },
  url({ content }) {
    // With no origin of its own, and no pop-ups, dialogs, forms, full screen or way to move our window.
    const allow = "autoplay 'none'; fullscreen 'none'";
    const node = h("iframe", { class: "page", sandbox: "allow-scripts", allow, referrerpolicy: "no-referrer" });
    return { node, loaded: load(node, content, "load") };
  },
  report({ content, items, caption }) {
    const { node, loaded } = picture(content);
    const list = h("ul", {}, items.map((item) => h("li", { dir: "auto" }, item)));
    const side = Boolean(caption || items.length) && fitted("div", {}, 1, 1.5, caption ? h("h1", { dir: "auto" }, caption) : null, list);
    return { node: h("div", { class: side ? "report" : "report bare" }, node, side), loaded };
  },
  prompt,
  qr: ({ content, modules }) => ({ node: h("div", { class: "code" }, qrCode(modules), fitted("div", {}, 0.8, 1.5, words(content))) }),
};
