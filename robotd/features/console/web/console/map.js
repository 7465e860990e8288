// The floor from above: where the robot may drive, what it must avoid, and where it believes it stands.

import { h, render, setText, svg } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { request } from "./api.js";
import { live, watch } from "./live.js";
import { action, card } from "./parts.js";

const MAX_SPAN_M = 12; // a wider floor area is a way of saying "anywhere", and would shrink the rest to dots
const ends = (ranges) => ranges.slice(0, 2).map(({ min, max }) => [min, max]);

// SVG's y runs down the page, and the floor's runs up.
const rectangle = ([[x0, x1], [y0, y1]], kind) =>
  svg("rect", { class: kind, x: x0, y: -y1, width: x1 - x0, height: y1 - y0, rx: 0.03 });
const label = (x, y, text, size) => svg("text", { transform: `translate(${x} ${-y}) scale(${size / 12})` }, text);

function things() {
  const { ceiling, surfaces, places } = live.robot;
  const { bases, keep_out } = ceiling.grant.actuation;
  const zones = keep_out
    .filter(({ frame }) => frame === "floor")
    .map(({ name, box_m }) => [name, ends(box_m), "forbidden"]);
  const tops = Object.entries(surfaces).map(([name, { area_m }]) => [name, area_m, "surface"]);
  return {
    area: bases.base && ends(bases.base.floor_area_m),
    boxes: [...tops, ...zones],
    places: Object.entries(places),
  };
}

function bounds({ area, boxes, places }, around) {
  const near = [...places.map(([, place]) => place), around].map(([x, y]) => [
    [x - 0.6, x + 0.6],
    [y - 0.6, y + 0.6],
  ]);
  const all = [area, ...boxes.map(([, box]) => box)].filter((box) =>
    box?.every(([low, high]) => high - low <= MAX_SPAN_M),
  );
  return [0, 1].map((axis) => {
    const values = [...all, ...near].flatMap((box) => box[axis]);
    return [Math.min(...values) - 0.1, Math.max(...values) + 0.1];
  });
}

function drawRoom(map, room, [[x0, x1], [y0, y1]]) {
  const size = Math.max((x1 - x0) / 27, (y1 - y0) / 20);
  map.setAttribute("viewBox", `${x0} ${-y1} ${x1 - x0} ${y1 - y0}`);
  const middle = ([low, high]) => (low + high) / 2;
  return [
    room.area && rectangle(room.area, "allowed"),
    room.boxes.map(([, box, kind]) => rectangle(box, kind)),
    room.boxes.map(([name, box]) => label(...box.map(middle), name, size)),
    room.places.map(([name, [x, y]]) => [
      svg("circle", { class: "place", cx: x, cy: -y, r: size / 4 }),
      label(x, y - size, name, size * 0.85),
    ]),
  ];
}

function marker() {
  const { low_m = [-0.15, -0.15], high_m = [0.15, 0.15] } = live.robot.body.boxes[0] ?? {};
  const outline = rectangle(
    [
      [low_m[0], high_m[0]],
      [low_m[1], high_m[1]],
    ],
    "robot",
  );
  return svg("g", {}, outline, svg("path", { class: "arrow", d: "M.12 0L-.08 .1L-.03 0L-.08-.1Z" }));
}

function placing() {
  const places = Object.entries(live.robot.places);
  const say =
    ([x, y, heading]) =>
    () =>
      request("POST", "/pose", { x, y, heading });
  return h(
    "div",
    { class: "stack" },
    h(
      "p",
      { class: "warn" },
      t("The robot does not know where it stands."),
      " ",
      places.length > 0 && t("It is now at:"),
    ),
    h(
      "div",
      { class: "row" },
      places.map(([name, place]) => action(name, {}, say(place))),
    ),
    h("code", { class: "muted" }, "robotd pose X Y HEADING"),
  );
}

export function mapCard(signal) {
  if (!live.robot.body.base) return null;
  const [room, fixed, robot, unplaced] = [things(), svg("g"), marker(), placing()];
  const map = svg("svg", { class: "map fresh", role: "img", "aria-label": t("Floor map") }, fixed, robot);
  const where = h("small", { class: "aside fresh" });
  watch(() => {
    const pose = live.now.pose;
    unplaced.hidden = pose?.known !== false;
    robot.style.display = pose?.known ? "" : "none";
    render(
      fixed,
      bounds(room, pose?.known ? [Math.round(pose.x * 2) / 2, Math.round(pose.y * 2) / 2] : [0, 0]),
      (all) => drawRoom(map, room, all),
    );
    if (!pose?.known) return setText(where, "");
    const [x, y, degrees] = [pose.x.toFixed(2), pose.y.toFixed(2), Math.round((pose.heading * 180) / Math.PI)];
    const transform = `translate(${x} ${-y}) rotate(${-degrees})`;
    if (robot.getAttribute("transform") !== transform) robot.setAttribute("transform", transform);
    setText(where, `${x}, ${y} m · ${degrees}° · ±${Math.round(pose.uncertainty_m * 100)} cm`);
  }, signal);
  return card([t("Floor map"), where], { id: "map" }, map, unplaced);
}
