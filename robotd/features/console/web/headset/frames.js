// From WebXR's poses to the robot's axes.
//
// WebXR has x right, y up and z backward. A pose here is {at, turn}: metres and a quaternion [x, y, z, w],
// with x forward, y left and z up, as the robot has them. Unturned, it points along x.

const STEEP = 0.94; // the sine of 70°
// No hand is this quick, so a tracker that says so has changed its mind about where it is. Both are guesses.
const [HAND_MPS, HAND_DPS] = [3, 1200];
const [NOISE_M, NOISE_DEG] = [0.03, 15];

const degrees = (radians) => (radians * 180) / Math.PI;
const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);
const cross = ([a, b, c], [x, y, z]) => [b * z - c * y, c * x - a * z, a * y - b * x];
const inverse = ([x, y, z, w]) => [-x, -y, -z, w];

function product([x, y, z, w], [X, Y, Z, W]) {
  const [i, j, k] = cross([x, y, z], [X, Y, Z]);
  return [w * X + W * x + i, w * Y + W * y + j, w * Z + W * z + k, w * W - x * X - y * Y - z * Z];
}

const rotated = (turn, vector) => product(product(turn, [...vector, 0]), inverse(turn)).slice(0, 3);

/** Of an XRPose. Null for one that is missing, or whose position the device only guesses. */
export function tracked(pose) {
  if (!pose || pose.emulatedPosition) return null;
  const { position: p, orientation: q } = pose.transform;
  const [at, turn] = [
    [-p.z, -p.x, p.y],
    [-q.z, -q.x, q.y, q.w],
  ];
  return [...at, ...turn].every(Number.isFinite) ? { at, turn } : null;
}

/** Which way a pose faces, in radians to the left. One that points at the floor faces where its top does. */
export function heading({ turn }) {
  const nose = rotated(turn, [1, 0, 0]);
  const [x, y] = Math.abs(nose[2]) < STEEP ? nose : rotated(turn, [0, 0, -Math.sign(nose[2])]);
  return Math.atan2(y, x);
}

/** How far a hand has gone, along axes whose x has this heading. */
export function travel(from, to, forwardRad) {
  const [x, y, z] = to.at.map((value, axis) => value - from.at[axis]);
  const [c, s] = [Math.cos(forwardRad), Math.sin(forwardRad)];
  return [c * x + s * y, c * y - s * x, z];
}

/**
 * How far a hand has dipped its nose, and twisted anticlockwise about it, in degrees.
 * The arm has no joint for the third way of turning. Euler's angles would flip as the hand points down.
 */
export function turning(from, to) {
  const [before, after] = [from, to].map(({ turn }) => rotated(turn, [1, 0, 0]));
  const axis = cross(before, after);
  const [sine, facing] = [Math.hypot(...axis), heading(from)];
  const swing = sine > 1e-9 ? Math.atan2(sine, dot(before, after)) / sine : 0;
  const [x, , , w] = product(inverse(from.turn), to.turn);
  return {
    pitch: degrees(swing * dot(axis, [-Math.sin(facing), Math.cos(facing), 0])),
    roll: -degrees(2 * Math.atan2(w < 0 ? -x : x, Math.abs(w))),
  };
}

export function jumped(from, to, seconds) {
  const turnedDeg = degrees(2 * Math.acos(Math.min(1, Math.abs(dot(from.turn, to.turn)))));
  const movedM = Math.hypot(...travel(from, to, 0));
  return movedM > NOISE_M + HAND_MPS * seconds || turnedDeg > NOISE_DEG + HAND_DPS * seconds;
}
