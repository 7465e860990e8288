// The robot's body as simple solids, from its description. Its arms follow the daemon's own kinematics.

import * as THREE from "../three/three.min.js";

const UP = new THREE.Vector3(0, 1, 0);
const point = (xyz) => new THREE.Vector3(...xyz);

export function block(low, high, material) {
  const mesh = new THREE.Mesh(new THREE.BoxGeometry(...high.map((end, axis) => end - low[axis])), material);
  mesh.position.lerpVectors(point(low), point(high), 0.5);
  return mesh;
}

const rod = (radius, material, tipRadius = radius) =>
  new THREE.Mesh(new THREE.CylinderGeometry(tipRadius, radius, 1, 18), material);

function stretch(mesh, from, to) {
  const along = to.clone().sub(from);
  mesh.position.lerpVectors(from, to, 0.5);
  mesh.scale.y = along.length();
  mesh.quaternion.setFromUnitVectors(UP, along.normalize());
  return mesh;
}

/** A tall box on wheels is a trolley, and any other is drawn as it is. */
function furniture({ low_m: [x0, y0, z0], high_m: [x1, y1, z1] }, onWheels, paint) {
  if (!onWheels)
    return [
      block(
        [Math.max(x0, -0.2), Math.max(y0, -0.5), z1 - 0.02],
        [Math.min(x1, 0.65), Math.min(y1, 0.5), z1],
        paint.body,
      ),
    ];
  if (z1 - z0 < 0.4) return [block([x0, y0 + 0.03, z0 + 0.03], [x1, y1 - 0.03, z1], paint.body)];
  const inset = 0.02;
  const trays = [0.2, 0.59, 0.98].map((share) =>
    block([x0 + inset, y0 + inset, z1 * share - 0.07], [x1 - inset, y1 - inset, z1 * share], paint.body),
  );
  const legs = [x0 + inset, x1 - inset].flatMap((x) =>
    [y0 + inset, y1 - inset].map((y) => stretch(rod(0.011, paint.frame), point([x, y, 0.01]), point([x, y, z1]))),
  );
  return [...trays, ...legs];
}

function wheels(base, paint) {
  const omni = base.kind === "omni";
  const rolling = omni ? base.omni_angles_rad : [0, Math.PI];
  return rolling.map((angle) => {
    const at = (out) => point([base.axle_x_m + out * Math.sin(angle), -out * Math.cos(angle), base.wheel_radius_m]);
    const out = omni ? base.omni_radius_m : base.track_m / 2;
    return stretch(rod(base.wheel_radius_m, paint.motor), at(out - 0.01), at(out + 0.02));
  });
}

function buildHead({ mount_m, tilt_axis_m }, paint) {
  const tilt = new THREE.Group().add(
    block([-0.025, -0.06, -0.022], [0.05, 0.06, 0.034], paint.arm),
    ...[-0.028, 0.028].map((y) => stretch(rod(0.014, paint.motor), point([0.045, y, 0.006]), point([0.056, y, 0.006]))),
  );
  tilt.position.set(...tilt_axis_m);
  const pan = new THREE.Group().add(
    stretch(rod(0.018, paint.frame), point([0, 0, 0]), point([0, 0, tilt_axis_m[2]])),
    tilt,
  );
  pan.position.set(...mount_m);
  return { pan, tilt };
}

function buildArm({ mount_m, mount_yaw_rad }, paint) {
  const bones = [0.024, 0.019, 0.018, 0.018, 0.02].map((radius) => rod(radius, paint.arm));
  const fingers = [rod(0.013, paint.arm, 0.005), rod(0.012, paint.arm, 0.005)];
  const joints = [0.028, 0.026, 0.025, 0.022, 0.02].map(
    (radius) => new THREE.Mesh(new THREE.SphereGeometry(radius, 18, 12), paint.motor),
  );
  const group = new THREE.Group().add(...bones, ...fingers, ...joints);
  const mount = point(mount_m);
  const foot = stretch(rod(0.045, paint.motor, 0.036), mount, mount.clone().setZ(mount.z + 0.04));
  const placed = (xyz) =>
    point(xyz)
      .applyAxisAngle(point([0, 0, 1]), mount_yaw_rad)
      .add(mount);

  /** `links` are the six capsules of /watch. An arm that does not answer is not drawn. */
  function pose(links, gripper) {
    group.visible = Boolean(links);
    if (!links) return;
    const [, upper, fore, wrist, hand, jaw] = links.map((ends) => [point(ends.slice(0, 3)), point(ends.slice(3, 6))]);
    const palm = hand[1].clone().lerp(hand[0], 0.4);
    const chain = [foot.position, upper[1], fore[1], wrist[0], hand[1], palm];
    bones.forEach((bone, index) => stretch(bone, chain[index], chain[index + 1]));
    joints.forEach((joint, index) => joint.position.copy(chain[index + 1]));
    stretch(fingers[0], palm, placed([gripper.x, gripper.y, gripper.z]));
    stretch(fingers[1], jaw[1], jaw[1].clone().lerp(jaw[0], 1.25));
  }
  return { parts: [foot, group], pose };
}

/** {group, pose(now, denied)}. A limb that is denied may not be where its readings say, so it is only a ghost. */
export function buildRobot(body) {
  const colours = { body: 0xaeb7c6, frame: 0x6b7587, arm: 0xf59e0b, motor: 0x4d576b };
  const paints = {};
  const paintFor = (limb) =>
    (paints[limb] = Object.fromEntries(
      Object.entries(colours).map(([name, color]) => [name, new THREE.MeshLambertMaterial({ color })]),
    ));
  const paint = paintFor("body");
  const arms = Object.entries(body.arms).map(([name, arm]) => [name, buildArm(arm, paintFor(`${name}_arm`))]);
  const head = body.head && buildHead(body.head, paintFor("head"));
  const group = new THREE.Group().add(
    ...body.boxes.flatMap((box) => furniture(box, Boolean(body.base), paint)),
    ...(body.base ? wheels(body.base, paint) : []),
    ...arms.flatMap(([, arm]) => arm.parts),
    ...(head ? [head.pan] : []),
  );

  function pose(now, denied) {
    for (const [limb, materials] of Object.entries(paints)) {
      const transparent = denied.includes(limb);
      for (const material of Object.values(materials)) {
        if (material.transparent !== transparent)
          Object.assign(material, { transparent, opacity: transparent ? 0.2 : 1, needsUpdate: true });
      }
    }
    for (const [name, arm] of arms) arm.pose(now.links?.[name], now.arms?.[name]);
    if (!head) return;
    head.tilt.visible = now.head?.pan !== undefined;
    head.pan.rotation.z = ((now.head?.pan ?? 0) * Math.PI) / 180;
    head.tilt.rotation.y = ((now.head?.tilt ?? 0) * Math.PI) / 180;
  }
  return { group, pose };
}
