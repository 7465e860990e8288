"""Inverse kinematics for the SO-101: in closed form for a move, and by small steps for a stream.

Roll fixes how far the gripper frame lies beside the arm's plane, which fixes pan. What is left is three
links in that plane, written as complex numbers (out, down) so that pitching one is a multiplication.
"""

from cmath import phase, rect
from collections.abc import Iterator, Sequence
from math import acos, atan2, cos, degrees, hypot, isfinite, pi, radians, remainder, sin, sqrt, tau

from robotd.body import kinematics, so101
from robotd.body.description import Vec3
from robotd.body.vectors import Joints, furthest, least_squares
from robotd.common.errors import Refusal

Limits = Sequence[tuple[float, float]]

_UPPER = complex(*so101.UPPER_ARM).conjugate()
_FORE = complex(*so101.FOREARM).conjugate()
_STRAIGHT_ELBOW_RAD = phase(_UPPER / _FORE)
_SLACK = 1e-9  # Rounding error, in metres or radians.
# Choices: alternatives are tried every 20° of pitch, and count as distinct from 10° apart on some joint.
_OTHER_PITCHES_RAD = tuple(radians(step) for step in range(20, 360, 20))
_DISTINCT_RAD = radians(10)
_MAX_SOLUTIONS = 8
_DAMPING_M = 0.02  # keeps steps small near full reach, where a millimetre takes many degrees
_ROUNDS = 6
_LONGEST_STEP_RAD = 0.2


def solve(
    x: float,
    y: float,
    z: float,
    *,
    seed: Sequence[float],
    limits: Limits,
    pitch_rad: float | None = None,
    roll_rad: float | None = None,
) -> Joints:
    """Five joint angles, within `limits`, that put the gripper frame at this point of the arm's frame.

    Roll defaults to the seed's, and pitch to the feasible one nearest the seed's. Of two elbow branches the
    one nearer the seed wins. Pan swings round to reach over the shoulder, or back from there, only when
    nothing else reaches. Raises Refusal "arm.out_of_reach", with the cause.
    """
    return _Problem(x, y, z, seed, limits, pitch_rad, roll_rad).ranked(())[0]


def solve_all(
    x: float,
    y: float,
    z: float,
    *,
    seed: Sequence[float],
    limits: Limits,
    pitch_rad: float | None = None,
    roll_rad: float | None = None,
) -> list[Joints]:
    """Up to eight distinct solutions, `solve`'s first, for a planner to try in turn. Raises as it does."""
    kept: list[Joints] = []
    for q in _Problem(x, y, z, seed, limits, pitch_rad, roll_rad).ranked(_OTHER_PITCHES_RAD):
        if all(furthest(q, other) >= _DISTINCT_RAD for other in kept):
            kept.append(q)
    return kept[:_MAX_SOLUTIONS]


def approach(start: Sequence[float], point: Vec3, ranges: Limits) -> Joints:
    """Toward a point by the least turning of the joints, which a stream of points needs to be smooth.

    Damped least squares on the first four joints. Gives the nearest that it finds, reachable or not.
    """
    q = list(start)
    for _ in range(_ROUNDS):
        x, y, z = kinematics.tip(q)
        error = point[0] - x, point[1] - y, point[2] - z
        columns = dict(enumerate(kinematics.statics(q)[1][:4]))
        while True:
            steps = least_squares(columns, error, _DAMPING_M)
            stuck = [
                j for j, step in steps.items() if (q[j] >= ranges[j][1] if step > 0 else q[j] <= ranges[j][0])
            ]
            if not stuck:
                break
            del columns[stuck[0]]
        share = _LONGEST_STEP_RAD / max([_LONGEST_STEP_RAD, *map(abs, steps.values())])
        for j, step in steps.items():
            q[j] = max(ranges[j][0], min(ranges[j][1], q[j] + share * step))
    return tuple(q)


def _two_links(target: complex, first: complex, second: complex) -> Iterator[tuple[float, float]]:
    """Each pair of turns of the two links that makes them add up to `target`."""
    a, b, span = abs(first), abs(second), abs(target)
    if span > _SLACK and abs(a - b) - _SLACK <= span <= a + b + _SLACK:
        bend = acos(max(-1.0, min(1.0, (a * a + span * span - b * b) / (2 * a * span))))
        for direction in (phase(target) - bend, phase(target) + bend):
            yield direction - phase(first), phase(target - rect(a, direction)) - phase(second)


class _Problem:
    def __init__(
        self,
        x: float,
        y: float,
        z: float,
        seed: Sequence[float],
        limits: Limits,
        pitch: float | None,
        roll: float | None,
    ) -> None:
        self.point, self.seed, self.limits, self.pitch = (x, y, z), seed[:5], limits[:5], pitch
        if not all(map(isfinite, (x, y, z, pitch or 0.0, roll or 0.0))):
            raise self._refusal("was asked for with a number that is not finite. Send finite numbers.")
        self.seed_pitch = seed[1] + seed[2] + seed[3]
        low, high = limits[4]
        self.roll = min(high, max(low, seed[4])) if roll is None else roll
        c, s = cos(self.roll - so101.ROLL_ZERO_RAD), sin(self.roll - so101.ROLL_ZERO_RAD)
        self.hand = complex(so101.TIP_F, so101.TIP_Y * s - so101.TIP_X * c)
        aside = so101.ROLL_V + so101.TIP_X * s + so101.TIP_Y * c

        radius = hypot(x - so101.PAN_X, y)
        out = sqrt(max(0.0, radius * radius - aside * aside))
        beyond = hypot(out - so101.LIFT_U, z - so101.LIFT_Z) - abs(_UPPER) - abs(_FORE) - abs(self.hand)
        if beyond > _SLACK:
            by = f"{beyond * 1000:.1f} mm" if beyond < 10 else "more than 10 m"
            raise self._refusal(f"is {by} beyond the arm's reach. Choose a nearer point, in metres.")
        if radius < abs(aside) - _SLACK:
            raise self._refusal(
                f"is {radius * 1000:.1f} mm from the shoulder_pan axis, and at this roll the gripper passes "
                f"{abs(aside) * 1000:.1f} mm beside it. Choose another point or roll."
            )
        seed_out = _UPPER * rect(1, seed[1]) + _FORE * rect(1, seed[1] + seed[2])
        seed_out += so101.LIFT_U + self.hand * rect(1, self.seed_pitch)
        if seed_out.real < 0:
            out = -out
        # Pan and the target as seen from the lift axis: the seed's side of the shoulder, then the other.
        self.sides = [
            (atan2(aside, u) - atan2(y, x - so101.PAN_X), complex(u - so101.LIFT_U, so101.LIFT_Z - z))
            for u in (out, -out)
        ]

    def ranked(self, other_pitches: Sequence[float]) -> list[Joints]:
        """Solutions, best first. Without `other_pitches`, it looks no further than it takes to be best."""
        found: list[Joints] = []
        for pan, target in self.sides:
            if self.pitch is not None:
                poses = self._feasible(pan, self._at_pitches(target, [self.pitch]))
            else:
                pitches = [self.seed_pitch + step for step in (0.0, *other_pitches)]
                poses = self._feasible(pan, self._at_pitches(target, pitches))
                if other_pitches or not poses:
                    poses += self._feasible(pan, self._at_edges(target))
            found += sorted(poses, key=self._cost)
            if found and not other_pitches:
                break
        if not found:
            raise self._refusal(self._cause())
        return found

    def _at_pitches(self, target: complex, pitches: Sequence[float]) -> Iterator[Joints]:
        for pitch in pitches:
            pitch = remainder(pitch, tau)
            for upper, fore in _two_links(target - self.hand * rect(1, pitch), _UPPER, _FORE):
                yield upper, fore - upper, pitch - fore

    def _at_edges(self, target: complex) -> Iterator[Joints]:
        """A range of feasible pitches ends where a joint meets a limit or the elbow is straight or folded."""
        for lift in self.limits[1]:
            for fore, pitch in _two_links(target - _UPPER * rect(1, lift), _FORE, self.hand):
                yield lift, fore - lift, pitch - fore
        for elbow in (*self.limits[2], _STRAIGHT_ELBOW_RAD, _STRAIGHT_ELBOW_RAD + pi):
            for lift, pitch in _two_links(target, _UPPER + _FORE * rect(1, elbow), self.hand):
                yield lift, elbow, pitch - lift - elbow
        for flex in self.limits[3]:
            for lift, fore in _two_links(target, _UPPER, _FORE + self.hand * rect(1, flex)):
                yield lift, fore - lift, flex

    def _whole(self, pan: float, planar: Joints) -> Joints:
        """All five angles, each taken in the turn nearest its limits. Roll stays as it was asked for."""
        middles = [(low + high) / 2 for low, high in self.limits[:4]]
        return *(m + remainder(a - m, tau) for a, m in zip((pan, *planar), middles, strict=True)), self.roll

    def _excess(self, q: Joints) -> list[float]:
        return [max(low - a, a - high) for a, (low, high) in zip(q, self.limits, strict=True)]

    def _feasible(self, pan: float, planar_poses: Iterator[Joints]) -> list[Joints]:
        poses = (self._whole(pan, planar) for planar in planar_poses)
        return [
            tuple(min(high, max(low, a)) for a, (low, high) in zip(q, self.limits, strict=True))
            for q in poses
            if max(self._excess(q)) <= _SLACK
        ]

    def _cost(self, q: Joints) -> tuple[float, float]:
        wanted = self.seed_pitch if self.pitch is None else self.pitch
        turn = abs(remainder(q[1] + q[2] + q[3] - wanted, tau))
        return round(turn, 7), sum((a - b) ** 2 for a, b in zip(q, self.seed, strict=True))

    def _cause(self) -> str:
        edges = [q for pan, target in self.sides for q in self._feasible(pan, self._at_edges(target))]
        if self.pitch is not None and edges:
            nearest = remainder(sum(min(edges, key=self._cost)[1:4]), tau)
            side = "less" if remainder(nearest - self.pitch, tau) < 0 else "more"
            return (
                f"cannot be reached at pitch {degrees(self.pitch):.4g}°. The nearest pitch that reaches it "
                f"is {degrees(nearest):.1f}°: ask for a little {side} than that, or leave pitch out."
            )
        pitches = (0.0, *_OTHER_PITCHES_RAD)
        poses = [
            self._whole(pan, planar)
            for pan, target in self.sides
            for planar in (*self._at_pitches(target, pitches), *self._at_edges(target))
        ]
        q = min(poses, key=lambda q: sum(max(0.0, over) for over in self._excess(q)))
        _, joint = max((over, joint) for joint, over in enumerate(self._excess(q)))
        low, high = self.limits[joint]
        culprit = "roll" if joint == 4 else "point"
        return (
            f"needs {so101.JOINTS[joint]} at {degrees(q[joint]):.4g}°, outside its range of "
            f"{degrees(low):.1f}° to {degrees(high):.1f}°. Choose another {culprit}."
        )

    def _refusal(self, why: str) -> Refusal:
        x, y, z = self.point
        return Refusal("arm.out_of_reach", f"({x:.4g}, {y:.4g}, {z:.4g}) {why}")
