// Small pieces that several tabs use.

import { h, setText } from "../shared/dom.js";
import { language, t } from "../shared/words.js";
import { explain } from "./explain.js";
import { live } from "./live.js";

const TOAST_MS = 8000;
const toast = h("p", { class: "toast", role: "alert", hidden: true });
let timer;
document.body.append(toast);

/** Tell the owner why something that they asked for failed. */
export function complain(problem) {
  setText(toast, [explain(problem.code)?.[0], problem.message].filter(Boolean).join(" "));
  toast.hidden = false;
  clearTimeout(timer);
  timer = setTimeout(() => (toast.hidden = true), TOAST_MS);
}

/** A button that does `work`, one at a time, and says so if that fails. */
export function action(label, attributes, work) {
  const button = h("button", { type: "button", ...attributes }, label);
  button.addEventListener("click", async (event) => {
    event.preventDefault();
    if (button.hasAttribute("aria-busy") || (button.type === "submit" && !button.form.reportValidity())) return;
    button.setAttribute("aria-busy", "true");
    toast.hidden = true;
    await work().catch(complain);
    button.removeAttribute("aria-busy");
  });
  return button;
}

/** `title` is text, or [text, what stands beside it]. */
export function card(title, attributes, ...children) {
  const [text, beside] = [title].flat();
  const head = h("div", { class: "head" }, h("h2", {}, text), beside);
  return h("section", { ...attributes, class: `card ${attributes.class ?? ""}` }, head, children);
}

export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** A row of buttons, of which one is chosen. `options` holds [value, label]. */
export function choice(label, options, chosen, choose) {
  const pick = (value) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", options[index][0] === value));
    choose(value);
  };
  const buttons = options.map(([value, text]) => h("button", { type: "button", onclick: () => pick(value) }, text));
  pick(chosen);
  return Object.assign(h("div", { class: "choice", role: "group", "aria-label": label }, buttons), { pick });
}

/** A holder chooses its own name, so the id always stands beside it, and "this console" is ours to add. */
export function who(caller) {
  const [, name, id] = caller.match(/^(.*?)(#[0-9a-f]{16})?$/s);
  const own = caller === live.robot?.caller;
  return h(
    "span",
    { class: "who" },
    h("bdi", {}, name),
    own ? h("span", { class: "tag" }, t("this console")) : id && h("small", {}, id.slice(0, 5)),
  );
}

/** As JSON, with nothing invisible that could change how it reads. */
export const literally = (value) =>
  JSON.stringify(value).replace(/\p{C}/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

const NAMES = {
  left_arm: t("Left arm"),
  right_arm: t("Right arm"),
  left_gripper: t("Left gripper"),
  right_gripper: t("Right gripper"),
  head: t("Head"),
  base: t("Base"),
  agent: t("Agent"),
  teleoperator: t("Teleoperator"),
  operator: t("Operator"),
};

/** Of a limb or a rank. */
export const nameOf = (key) => (Object.hasOwn(NAMES, key) ? NAMES[key] : key);

export function duration(seconds) {
  const units = Object.entries({ day: 86400, hour: 3600, minute: 60 });
  const [unit, size] = units.find(([, each]) => seconds >= 1.5 * each) ?? ["second", 1];
  return Math.round(seconds / size).toLocaleString(language, { style: "unit", unit, unitDisplay: "short" });
}
