// The robot among its boxes and keep-outs. The camera rides with it, and draws only when something changed.

import { t } from "../shared/words.js";
import * as THREE from "../three/three.min.js";
import { block, buildRobot } from "./shapes.js";

const ALLOWED = 0x3b82f6;
const FORBIDDEN = 0xef4444;
const GREY = 0x8b95a7;
const TURN_RAD = 0.15;
const STRIP_PX = 240;

const corners = (ranges) => [ranges.map(({ min }) => min), ranges.map(({ max }) => max)];

function zone([low, high], color, opacity, edges = 0.75) {
  const mesh = block(low, high, new THREE.MeshBasicMaterial({ color, opacity, transparent: true, depthWrite: false }));
  const line = new THREE.LineBasicMaterial({ color, opacity: edges, transparent: true });
  return mesh.add(new THREE.LineSegments(new THREE.EdgesGeometry(mesh.geometry), line));
}

/** What rides with the robot, and what stays on the floor. */
function buildZones({ body, surfaces }, { actuation }) {
  const [riding, floor] = [new THREE.Group(), new THREE.Group()];
  for (const [name, { workspace_m }] of Object.entries(actuation.arms)) {
    if (!body.arms[name]) continue;
    const frame = new THREE.Group().add(zone(corners(workspace_m), ALLOWED, 0.07));
    frame.position.set(...body.arms[name].mount_m);
    frame.rotation.z = body.arms[name].mount_yaw_rad;
    riding.add(frame);
  }
  for (const { frame, box_m } of actuation.keep_out) {
    (frame === "floor" ? floor : riding).add(zone(corners(box_m), FORBIDDEN, 0.16));
  }
  for (const {
    area_m: [x, y],
    height_m,
  } of Object.values(surfaces)) {
    floor.add(
      zone(
        [
          [x[0], y[0], 0],
          [x[1], y[1], height_m],
        ],
        GREY,
        0.13,
        0.3,
      ),
    );
  }
  const area = actuation.bases.base?.floor_area_m;
  if (area && body.base) floor.add(zone(corners([...area, { min: 0, max: 0.002 }]), ALLOWED, 0.05));
  return { riding, floor };
}

function discard(object) {
  object.removeFromParent().traverse((part) => {
    part.geometry?.dispose();
    part.material?.dispose();
  });
}

/** Throws if there is no WebGL. */
export function createScene() {
  const renderer = new THREE.WebGLRenderer({ antialias: true, alpha: true, powerPreference: "low-power" });
  renderer.setPixelRatio(Math.min(devicePixelRatio, 2));
  const canvas = renderer.domElement;
  const camera = new THREE.PerspectiveCamera(30, 1, 0.05, 60);
  camera.up.set(0, 0, 1);
  const orbit = Object.assign(new THREE.OrbitControls(camera, canvas), {
    enablePan: false,
    minDistance: 0.6,
    maxDistance: 12,
    maxPolarAngle: Math.PI / 2,
  });
  canvas.style.touchAction = "pan-y"; // a phone must still scroll past it
  canvas.tabIndex = 0;
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", t("The robot in 3D. Drag it, or use the arrow keys, to look around."));

  const [sky, sun] = [new THREE.HemisphereLight(0xffffff, 0x6b7280, 2), new THREE.DirectionalLight(0xffffff, 1.5)];
  sky.position.set(0, 0, 1);
  sun.position.set(3, -1, 4);
  const grid = new THREE.GridHelper(8, 16, GREY, GREY).rotateX(Math.PI / 2);
  Object.assign(grid.material, { transparent: true, opacity: 0.2 });
  const room = new THREE.Group().add(grid);
  const scene = new THREE.Scene().add(sky, sun, room);

  let asked = false;
  function draw() {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      if (canvas.isConnected) renderer.render(scene, camera);
    });
  }
  orbit.addEventListener("change", draw);
  canvas.addEventListener("webglcontextrestored", draw);
  canvas.addEventListener("keydown", (event) => {
    const turn = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    if (!turn || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    orbit.rotateLeft(turn[0] * TURN_RAD);
    orbit.rotateUp(turn[1] * TURN_RAD);
  });
  new ResizeObserver(
    ([
      {
        contentRect: { width, height },
      },
    ]) => {
      if (!width || !height) return;
      renderer.setSize(width, height, false);
      camera.aspect = width / height;
      camera.zoom = Math.min(1, camera.aspect * 1.1);
      // A strip on a phone has room only for the arms of a tall robot.
      if (height < STRIP_PX && orbit.target.z > 0.5)
        camera.setViewOffset(width, height, width * 0.22, height * 0.05, width * 0.56, height * 0.56);
      else camera.clearViewOffset();
      draw();
    },
  ).observe(canvas);

  let shown = {};
  function show(robot, grant, now, denied) {
    if (robot !== shown.robot) {
      if (shown.model) discard(shown.model.group);
      shown = { zones: shown.zones, robot, model: buildRobot(robot.body) };
      scene.add(shown.model.group);
      const top = Math.max(...Object.values(robot.body.arms).map((arm) => arm.mount_m[2])) + 0.5;
      orbit.target.set(0.12, 0, top * 0.5);
      camera.position
        .set(0.62, -0.7, 0.36)
        .multiplyScalar(1.1 + 1.65 * top)
        .add(orbit.target);
      orbit.update();
    }
    if (grant !== shown.grant) {
      Object.values(shown.zones ?? {}).forEach(discard);
      Object.assign(shown, { grant, zones: buildZones(robot, grant), key: null });
      scene.add(shown.zones.riding);
      room.add(shown.zones.floor);
    }
    // A robot with no base stands at the floor's origin. One that is lost has no place in the room.
    const pose = robot.body.base ? now.pose : { known: true, x: 0, y: 0, heading: 0 };
    const place = pose?.known ? [pose.x, pose.y, pose.heading] : null;
    const key = JSON.stringify([now.links, now.head, place, denied], (_, it) =>
      typeof it === "number" ? Math.round(it * 500) : it,
    );
    if (key === shown.key) return;
    shown.key = key;
    shown.model.pose(now, denied);
    shown.zones.floor.visible = place !== null;
    const [x, y, heading] = place ?? [0, 0, 0];
    room.rotation.z = -heading;
    room.position.set(-x, -y, 0).applyEuler(room.rotation);
    grid.position.set(Math.round(x), Math.round(y), 0);
    draw();
  }
  return { canvas, show };
}
