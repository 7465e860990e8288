// Trading a one-time code, typed or in a link, for this browser's token.

import { h, setText } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { request, setToken, signedIn } from "./api.js";
import { action, field } from "./parts.js";

const note = h("p", { class: "bad", role: "alert" });
const WRONG = t("That code is wrong, used or out of date. Make a new one.");
const NOTES = {
  "pair.wrong": WRONG,
  "rate.pairing": WRONG, // a right code is never turned away
  "token.clock": t("The robot's clock is behind. Reload this page once it is set, or sign in with a new code."),
};

/** So that the owner can tell their consoles apart among the tokens. */
function deviceName() {
  const known = ["iPhone", "iPad", "Android", "Windows", "Mac", "Linux"];
  const device = known.find((name) => navigator.userAgent.includes(name));
  return device ? `console on ${device}` : "console";
}

async function signIn(code) {
  try {
    setToken((await request("POST", "/sessions", { code, name: deviceName() })).token);
  } catch (problem) {
    setText(note, NOTES[problem.code] ?? problem.message);
  }
}

/** Use the code in the address, if it has one, and keep it out of the browser's history. */
export async function takeCode() {
  const code = location.hash.match(/^#pair=([\w-]{1,64})$/)?.[1];
  if (!code) return;
  history.replaceState(null, "", location.pathname + location.search);
  if (signedIn()) await request("GET", "/robot").catch(() => {}); // which drops a token that has ended
  if (!signedIn()) await signIn(code);
}

export function signInPage(endedBy) {
  setText(note, endedBy ? (NOTES[endedBy] ?? t("This console was signed out. Sign in again with a new code.")) : "");
  const code = h("input", {
    type: "text",
    class: "code",
    required: true,
    maxlength: 20,
    placeholder: "XXXX-XXXX-XXXX",
    autocomplete: "one-time-code",
    autocapitalize: "characters",
    spellcheck: "false",
  });
  return h(
    "form",
    { class: "card stack sign-in" },
    h("h2", {}, t("Sign in to your robot")),
    h("p", { class: "muted" }, t("Run this on the robot, then scan its QR code or type the code here.")),
    h("code", { class: "well" }, "robotd pair"),
    field(t("One-time code"), code),
    note,
    action(t("Sign in"), { class: "primary", type: "submit" }, () => signIn(code.value)),
    h("p", { class: "muted small" }, t("Anyone can stop the robot, signed in or not.")),
  );
}
