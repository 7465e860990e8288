// The last two minutes of each servo and of the control loop, as small plots.

import { h, render, svg } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { HISTORY_S, live, watch } from "./live.js";
import { card, nameOf } from "./parts.js";

const GAP_S = 3;
const SILENT_S = 0.5;
const WARM_C = 15; // below the floor, where effort starts to be cut
const JOINTS = [t("Shoulder pan"), t("Shoulder lift"), t("Elbow"), t("Wrist flex"), t("Wrist roll"), t("Gripper")];

/** `read(sample, the one before)` gives a number, or nothing where there was no reading. */
function plot(read, [low, high], format, tone = () => "") {
  const points = live.history.map((sample, index) => [sample.t, read(sample, live.history[index - 1]) ?? NaN]);
  const known = points.filter(([, value]) => Number.isFinite(value));
  const [endS, newest] = points.at(-1);
  const spanS = Math.max(20, Math.min(HISTORY_S, endS - points[0][0]));
  const [bottom, top] = [Math.min(low, ...known.map(([, it]) => it)), Math.max(high, ...known.map(([, it]) => it))];
  const steps = known.map(([atS, value], index) => {
    const [x, y] = [100 - ((endS - atS) / spanS) * 100, 22 - ((value - bottom) / (top - bottom)) * 20];
    return `${atS - known[index - 1]?.[0] < GAP_S ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}h0`;
  });
  const line = svg(
    "svg",
    { viewBox: "0 0 100 24", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path", { d: steps.join("") }),
  );
  const fresh = Number.isFinite(newest);
  return h(
    "div",
    { class: `plot ${fresh ? tone(newest) : "silent"}` },
    h("span", {}, fresh ? format(newest) : "–"),
    line,
  );
}

function servoRow([name, label]) {
  const answering = (state) => (state.servos[name]?.age_s ?? Infinity) < SILENT_S;
  const of =
    (key) =>
    ({ state }) =>
      answering(state) ? Math.abs(state.servos[name][key]) : null;
  const { state } = live.history.at(-1);
  const [hotC, supply] = [live.robot.max_temperature_c, state.servos[name]?.supply_range_v ?? [4, 14]];
  const trouble = answering(state) ? state.servos[name].faults.join(", ") : t("No reading");
  const plots = [
    plot(
      of("temperature_c"),
      [15, hotC],
      (it) => `${it} °C`,
      (it) => (it >= hotC ? "bad" : it > hotC - WARM_C ? "warn" : ""),
    ),
    plot(of("load_pct"), [0, 60], (it) => `${Math.round(it)}%`),
    plot(
      of("voltage_v"),
      supply,
      (it) => `${it.toFixed(1)} V`,
      (it) => (it < supply[0] || it > supply[1] ? "bad" : ""),
    ),
  ];
  const heading = h("th", { scope: "row", title: name }, label, trouble && h("small", { class: "bad" }, trouble));
  return h(
    "tr",
    { "data-servo": name },
    heading,
    plots.map((each) => h("td", {}, each)),
  );
}

function servoGroups() {
  const { arms, head, base } = live.robot.body;
  const wheels = {
    base_left_wheel: t("Left wheel"),
    base_right_wheel: t("Right wheel"),
    base_back_wheel: t("Back wheel"),
  };
  const rest = [
    ...(head?.motors ?? []).map((name, index) => [name, [t("Head pan"), t("Head tilt")][index]]),
    ...(base?.motors ?? []).map((name) => [name, wheels[name] ?? name]),
  ];
  const groups = Object.values(arms).map((arm) => [
    nameOf(`${arm.name}_arm`),
    arm.motors.map((name, index) => [name, JOINTS[index]]),
  ]);
  return rest.length ? [...groups, [head ? t("Head and wheels") : t("Base"), rest]] : groups;
}

function servoCard([title, servos]) {
  const headings = [t("Heat"), t("Load"), t("Voltage")].map((text) => h("th", { scope: "col" }, text));
  return card(
    title,
    {},
    h("table", {}, h("thead", {}, h("tr", {}, h("td"), headings)), h("tbody", {}, servos.map(servoRow))),
  );
}

function loopCard() {
  const gained = (key) => (sample, before) => {
    const [now, then] = [sample.state.loop, before?.state.loop];
    const ticks = then?.ticks > 0 ? now.ticks - then.ticks : 0;
    return ticks > 0 ? key(now, then, ticks, sample.t - before.t) : null;
  };
  const milliseconds = (it) => `${it.toFixed(2)} ms`;
  const { rate_hz: rate, realtime } = live.history.at(-1).state.loop;
  const plots = [
    [
      t("Lateness, mean"),
      plot(
        gained((now, then, ticks) => ((now.lateness_s - then.lateness_s) / ticks) * 1000),
        [0, 1],
        milliseconds,
      ),
    ],
    [
      t("Work per tick"),
      plot(
        gained((now, then, ticks) => ((now.cpu_s - then.cpu_s) / ticks) * 1000),
        [0, 1000 / (rate || 100)],
        milliseconds,
      ),
    ],
    [
      t("Late ticks"),
      plot(
        gained((now, then) => now.late_ticks - then.late_ticks),
        [0, 5],
        String,
        (it) => (it ? "warn" : ""),
      ),
    ],
  ];
  const setting = realtime
    ? t("{rate} Hz, with real-time priority", { rate })
    : t("{rate} Hz, without real-time priority", { rate });
  const figures = plots.map(([label, each]) => h("div", {}, h("small", {}, label), each));
  return card(
    [t("Control loop"), h("small", { class: "aside" }, rate > 0 && setting)],
    { id: "loop" },
    h("div", { class: "figures" }, figures),
  );
}

export default {
  id: "health",
  title: t("Health"),
  icon: "M3 12h4l3-7 4 14 3-7h4",
  open(signal) {
    const node = h("div", { class: "health fresh" });
    watch(
      () => render(node, live.history.at(-1)?.t, (any) => any && [servoGroups().map(servoCard), loopCard()]),
      signal,
    );
    return node;
  },
};
