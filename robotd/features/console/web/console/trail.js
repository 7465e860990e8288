// The trail as it is written, newest first, with each refusal explained.

import { h } from "../shared/dom.js";
import { language, t } from "../shared/words.js";
import { explain } from "./explain.js";
import { live, watch } from "./live.js";
import { card, choice, literally, nameOf, who } from "./parts.js";

const MAX_ROWS = 150;
const CLOCK = new Intl.DateTimeFormat(language, { timeStyle: "medium", hourCycle: "h23" });
const LET_GO = ["caller.gone", "motion.cancelled", "motion.replaced"];
const WORDS = new Map(
  Object.entries({
    allowed: t("Allowed"),
    clamped: t("Clamped"),
    reached: t("Done"),
    accepted: t("Done"),
    stalled: t("Stalled"),
    timeout: t("Timed out"),
    denied: t("Refused"),
    killed: t("Ended"),
    enabled: t("Enabled"),
    disabled: t("Disabled"),
    stopped: t("Stopped"),
    issued: t("issued"),
    revoked: t("revoked"),
    expired: t("expired"),
    rotated: t("replaced"),
    taken: t("taken"),
    released: t("released"),
    displaced: t("taken over"),
    asked: t("asked"),
    approved: t("approved"),
    refused: t("refused"),
    withdrawn: t("withdrawn"),
    ready: t("started"),
    failed: t("went wrong"),
    unconfirmed: t("no stop confirmed"),
    paired: t("paired"),
    forgotten: t("forgotten"),
    credited: t("credited with a run"),
    ordered: t("ordered"),
    settled: t("receipt"),
  }),
);
const word = (key) => WORDS.get(key) ?? key;

function ending({ outcome, code, detail }, about) {
  const trouble = Boolean(code) && !LET_GO.includes(code);
  return { ...about, label: word(outcome), tone: trouble ? "bad" : code ? "" : "good", trouble, code, detail };
}

/** What to show of an event, or nothing for the trail's own bookkeeping. */
function reading(event) {
  const { caller, skill, args, change } = event;
  switch (event.type) {
    case "decision": {
      const clamps = Object.entries(event.clamped ?? {}).map(
        ([name, [asked, got, by]]) => `${name}: ${asked} → ${+got.toFixed(3)} (${by})`,
      );
      return {
        label: word(event.verdict),
        tone: clamps.length ? "warn" : "",
        caller: event.actor.id,
        skill,
        args,
        detail: clamps.join("; "),
      };
    }
    case "paid": {
      const detail = event.cost.cents ? t("{cents} cents", { cents: event.cost.cents }) : "";
      return { label: word("allowed"), caller: event.actor.id, skill, args, detail };
    }
    case "driver": {
      const trouble = change === "failed" || change === "unconfirmed";
      const text = `${event.driver}: ${word(change)}`;
      return { label: t("Driver"), tone: trouble ? "bad" : "", trouble, text, detail: event.detail };
    }
    case "settled":
    case "outcome": {
      const began = live.events.findLast((it) => it.actor && it.action === event.action);
      const ended = ending(event, { caller: began?.actor.id, skill: began?.skill });
      // Its task's row follows, and says the same.
      return began?.actuates ? { ...ended, routine: true, trouble: false } : ended;
    }
    case "task":
      return ending(event, { caller, skill, args });
    case "refusal":
      return ending({ ...event, outcome: LET_GO.includes(event.code) ? "killed" : "denied" }, { caller, skill, args });
    case "call":
      return { label: t("Call"), caller: event.actor.id, skill, args, routine: skill !== "listen" };
    case "stop":
      return { label: t("Stop"), tone: event.how ? "" : "bad", caller, skill: event.how, routine: Boolean(event.how) };
    case "state":
      return {
        label: word(event.state),
        tone: event.code ? "bad" : "",
        trouble: Boolean(event.code),
        code: event.code,
        detail: event.detail,
      };
    case "token":
      return { label: t("Token"), caller: event.id, text: word(change) };
    case "lease":
      return { label: nameOf(event.limb), caller: event.holder, text: word(change) };
    case "approval":
      return { label: t("Approval"), caller, skill, args, text: word(change) };
    case "operator":
      return { label: t("Operator"), skill: event.what, args };
    case "summary":
      return {
        label: t("Summary"),
        trouble: event.of === "refusal",
        detail: event.rows.map(([by, what, code, count]) => `${by} ${what} ${code} ×${count}`).join("; "),
      };
    case "touch":
      return {
        label: t("Screen"),
        caller: event.asker,
        skill: event.what,
        detail: event.option && `${event.question} → ${event.option}`,
      };
    case "peer": {
      const trouble = change === "settled" && event.detail !== "delivered";
      const about = { caller, skill: event.peer.slice(0, 12), text: word(change), detail: event.detail };
      return { label: t("Peer"), tone: trouble ? "bad" : "", trouble, ...about };
    }
    case "dataset":
      return { label: t("Dataset"), caller, skill: event.what, text: `${event.dataset} ${event.episode ?? ""}` };
    case "start":
      return { label: t("Started"), text: `robotd ${event.robotd}` };
    case "reload":
      return { label: t("Grant"), text: t("The owner changed the grants.") };
    case "budget":
    case "marker":
      return { label: event.type === "budget" ? t("Budget") : t("Marker"), caller, skill: change };
  }
}

function row(event, { label, tone, caller, skill, args, text, code, detail }) {
  const given = Object.entries(args ?? {}).filter(([name]) => name !== "wait");
  const shown = given.map(
    ([name, value]) => `${name} ${literally(typeof value === "number" ? +value.toFixed(3) : value)}`,
  );
  const words = explain(code)?.join(" ");
  return h(
    "li",
    {},
    h("time", {}, CLOCK.format(event.at * 1000)),
    h("span", { class: `verdict ${tone ?? ""}` }, label),
    h(
      "div",
      { class: "grow" },
      h(
        "p",
        {},
        caller && who(caller),
        " ",
        skill && h("code", {}, skill),
        " ",
        text,
        " ",
        h("small", {}, shown.join(", ")),
      ),
      words && h("p", {}, words),
      (code || detail) && h("p", { class: "muted small" }, code && h("code", {}, code), " ", detail),
    ),
  );
}

const FILTERS = [
  [(it) => !it.routine, t("Actions")],
  [(it) => it.trouble, t("Refusals and stops")],
  [() => true, t("Everything")],
];

export default {
  id: "trail",
  title: t("Trail"),
  icon: "M9 6h11M9 12h11M9 18h11M4.5 6h0M4.5 12h0M4.5 18h0",
  open(signal) {
    const list = h("ol", { class: "rows trail fresh", "data-empty": t("Nothing yet.") });
    let wanted, seen;
    function update() {
      // After a new connection the whole trail comes again, under new numbers.
      if (!live.events.some(({ n }) => n === seen)) list.replaceChildren();
      for (const event of live.events.filter(({ n }) => n > seen)) {
        const it = reading(event);
        if (it && wanted(it)) list.prepend(row(event, it));
      }
      seen = live.events.at(-1)?.n ?? 0;
      while (list.children.length > MAX_ROWS) list.lastChild.remove();
    }
    const picker = choice(t("Show"), FILTERS, FILTERS[0][0], (filter) => {
      [wanted, seen] = [filter, 0];
      update();
    });
    watch(update, signal);
    return card([t("Trail"), picker], { id: "trail" }, list);
  },
};
