// The calls that wait for the owner's yes. They show on every tab.

import { h, render, setText } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { request } from "./api.js";
import { live, watch } from "./live.js";
import { action, duration, literally, who } from "./parts.js";

// When the list shifts, a finger on its way to one call could otherwise approve another.
const SETTLE_MS = 700;

function question({ id, caller, skill, arguments: given }) {
  const decide = (approve) => () => request("POST", `/approvals/${id}`, { approve });
  const yes = action(t("Approve"), { class: "primary", disabled: true }, decide(true));
  setTimeout(() => (yes.disabled = false), SETTLE_MS);
  const pairs = Object.entries(given).map(([name, value]) => h("code", {}, `${name}: ${literally(value)}`));
  return h(
    "section",
    { class: "card question" },
    h(
      "div",
      { class: "grow" },
      h("h2", {}, who(caller), " ", t("asks to run"), " ", h("code", {}, skill)),
      h("p", { class: "pairs" }, pairs),
    ),
    h(
      "div",
      { class: "row" },
      h("span", { class: "muted left", "aria-live": "off" }),
      action(t("Refuse"), {}, decide(false)),
      yes,
    ),
  );
}

export function approvals() {
  const node = h("div", { id: "approvals", class: "stack fresh", "aria-live": "polite" });
  watch(() => {
    render(
      node,
      live.approvals.map(({ id }) => id),
      () => live.approvals.map(question),
    );
    node
      .querySelectorAll(".left")
      .forEach((left, index) => setText(left, duration(live.approvals[index].expires_in_s)));
  });
  return node;
}
