// The frame around the tabs: who is signed in, which tab is open, and what shows on every tab.

import { hearOfServos } from "../shared/alarm.js";
import { fill, h, icon } from "../shared/dom.js";
import { language, switchLanguage, t } from "../shared/words.js";
import { request, session, setToken, signedIn } from "./api.js";
import { approvals } from "./approvals.js";
import { live, restart, watch } from "./live.js";
import { action } from "./parts.js";
import { signInPage, takeCode } from "./sign-in.js";
import { badge, lostBanner, statusCard } from "./status.js";
import { TABS } from "./tabs.js";

const links = TABS.map((tab) => h("a", { href: `#${tab.id}` }, icon(tab.icon), h("span", {}, tab.title)));
const nav = h("nav", { "aria-label": t("Sections") }, links);
const panel = h("div", { id: "panel" });
const owner = h("div", { class: "stack" }, statusCard(), approvals());
const leave = action(t("Sign out"), { class: "quiet" }, signOut);
let opened = { tab: null, robot: null, leaving: new AbortController() };

async function signOut() {
  // Forgetting the token would leave it in force.
  await request("DELETE", `/tokens/${live.robot.caller.split("#").pop()}`);
  setToken(null);
}

function route() {
  const ready = Boolean(signedIn() && live.robot && live.now);
  const wanted = location.hash.slice(1) || { "/control": "drive", "/teach": "teach", "/vr": "vr" }[location.pathname];
  const offered = TABS.filter(({ feature }) => !feature || live.features.includes(feature));
  const tab = ready ? (offered.find(({ id }) => id === wanted) ?? offered[0]) : null;
  TABS.forEach((each, index) => links[index].toggleAttribute("hidden", !offered.includes(each)));
  nav.hidden = owner.hidden = leave.hidden = !ready;
  if (tab === opened.tab && (!tab || live.robot === opened.robot)) return;
  opened.leaving.abort();
  opened = { tab, robot: live.robot, leaving: new AbortController() };
  TABS.forEach((each, index) => links[index].setAttribute("aria-current", each === tab ? "page" : "false"));
  fill(panel, tab?.open(opened.leaving.signal));
  window.scrollTo(0, 0);
}

function begin(why) {
  restart();
  fill(panel, signedIn() ? null : signInPage(why));
}

const otherLanguage = language === "zh" ? ["en", "English"] : ["zh-Hans", "中文"];
document.querySelector("#stop").before(nav, badge());
document.querySelector("header").append(lostBanner());
fill(document.querySelector("main"), owner, panel).after(
  h(
    "footer",
    {},
    h("button", { class: "quiet", lang: otherLanguage[0], onclick: switchLanguage }, otherLanguage[1]),
    leave,
  ),
);

session.addEventListener("change", (event) => begin(event.detail));
window.addEventListener("hashchange", () => (takeCode(), route()));
watch(() => live.link === "live" && hearOfServos(live.now));
watch(route);
begin();
takeCode();
