// Lending the robot: issuing a token from a ready grant, and taking tokens back.

import { fill, h, render } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { request } from "./api.js";
import { live, watch } from "./live.js";
import { action, card, choice, complain, duration, field, nameOf, who } from "./parts.js";
import { view } from "./view.js";

const REFRESH_MS = 20_000;
const LIVES_S = [600, 3600, 8 * 3600, 7 * 86400, 30 * 86400];
const GRANTS = new Map(
  Object.entries({
    observer: [t("Observer"), t("Reads the joints and the position. Moves nothing.")],
    tabletop: [t("Tabletop"), t("Slow, light work with the arms and head. Does not drive.")],
    household: [t("Household"), t("Drives, sees, fetches and carries, with every limb. Speaks, and asks on the screen.")],
    teleop: [t("Teleop"), t("Follows a hand at full speed. Only for a person who watches the arms: that is three times what a face tolerates.")],
  }),
);

function secret({ token }, subject) {
  const text = h(
    "textarea",
    { id: "secret", readonly: true, rows: 3, "aria-label": t("Token"), onfocus: () => text.select() },
    token,
  );
  const copy = action(t("Copy"), {}, async () => {
    text.select();
    // Without TLS a page has no `navigator.clipboard`.
    if (navigator.clipboard) await navigator.clipboard.writeText(token);
    else document.execCommand("copy");
    fill(copy, t("Copied"));
  });
  return [
    h(
      "div",
      { class: "row spread" },
      h("p", { class: "good grow" }, t("The token for {subject}. It is shown only this once.", { subject })),
      copy,
    ),
    text,
  ];
}

function issuing(grants, preview) {
  const option = (value, label, selected) => h("option", { value, selected }, label);
  const subject = h("input", {
    type: "text",
    required: true,
    maxlength: 64,
    autocomplete: "off",
    autocapitalize: "none",
  });
  const life = h(
    "select",
    {},
    LIVES_S.map((seconds) => option(seconds, duration(seconds), seconds === 3600)),
  );
  const rank = h(
    "select",
    {},
    ["agent", "teleoperator"].map((each) => option(each, nameOf(each))),
  );
  const [summary, limits, result] = [
    h("p"),
    h("ul", { class: "small muted" }),
    h("div", { class: "stack", role: "status" }),
  ];
  let grant;
  const picker = choice(
    t("Grant"),
    grants.map((each) => [each, GRANTS.get(each.name)?.[0] ?? each.name]),
    grants[0],
    (chosen) => {
      grant = chosen.name;
      preview.show(chosen.grant);
      fill(summary, GRANTS.get(grant)?.[1]);
      fill(
        limits,
        chosen.allows.map((line) => h("li", {}, line)),
      );
    },
  );
  const issue = action(t("Issue token"), { class: "primary", type: "submit" }, async () => {
    const asked = { subject: subject.value.trim(), grant, ttl_s: Number(life.value), rank: rank.value };
    fill(result, secret(await request("POST", "/tokens", asked), asked.subject));
    subject.value = "";
    result.scrollIntoView({ block: "nearest" });
  });
  return [
    picker,
    h("div", {}, summary, h("details", {}, h("summary", {}, t("Every limit")), limits)),
    field(t("Who is it for?"), subject),
    h("div", { class: "row fields" }, field(t("Lasts"), life), field(t("Rank"), rank)),
    issue,
    result,
  ];
}

function tokenRow({ id, caller, rank, grant_name, console: isConsole, parent, left }) {
  const what = isConsole
    ? t("The owner's console")
    : [h("bdi", {}, GRANTS.get(grant_name)?.[0] ?? grant_name), " · ", nameOf(rank)];
  const facts = h("small", {}, what, parent && ` · ${t("handed on")}`, ` · ${t("{left} left", { left })}`);
  const revoke = action(t("Revoke"), { class: "bad" }, () => request("DELETE", `/tokens/${id}`));
  return h("li", {}, h("div", { class: "grow" }, who(caller), h("br"), facts), revoke);
}

function tokenList(signal) {
  const node = h("ul", { class: "rows fresh" });
  let asked = { atMs: -Infinity };
  watch(async () => {
    const newest = live.events.findLast(({ type }) => type === "token")?.n;
    if (live.link !== "live" || (newest === asked.newest && performance.now() - asked.atMs < REFRESH_MS)) return;
    const own = (asked = { newest, atMs: performance.now() });
    const reply = await request("GET", "/tokens").catch(complain);
    if (!reply || own !== asked) return;
    const inForce = reply.tokens.filter(({ state }) => state === "active" || state === "held").reverse();
    const rows = inForce.map(({ grant, expires_in_s, ...rest }) => ({ ...rest, left: duration(expires_in_s) }));
    render(node, rows, () => rows.map(tokenRow));
  }, signal);
  return node;
}

export default {
  id: "access",
  title: t("Access"),
  icon: "M8 20a4.5 4.5 0 1 1 0-9 4.5 4.5 0 0 1 0 9zM11.2 12.3L20 3.5M16.5 7l3 3",
  open(signal) {
    const [preview, form] = [view(live.robot.ceiling.grant, signal), h("form", { class: "stack" })];
    request("GET", "/grants").then(({ grants }) => fill(form, issuing(grants, preview)), complain);
    return h(
      "div",
      { class: "access" },
      card(t("Lend the robot"), { id: "issue" }, form),
      preview,
      card(t("Tokens in force"), { id: "tokens" }, tokenList(signal)),
    );
  },
};
