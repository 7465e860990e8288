"""Put the room and the robot together as one MJCF document."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from sim.geometry import Pose
from sim.layouts import Layout
from sim.plant import Box
from sim.scene import Scene
from sim.servo.sts3215 import Variation
from sim.world.depot import add_inlet, add_plug
from sim.world.mjcf import add, collides
from sim.world.robot import RobotBuilder
from sim.world.room import add_bench, add_room

TIMESTEP_S = 0.005
SURFACE_FRICTION = 0.5  # guess: plastic or glaze on wood


def build_mjcf(
    layout: Layout,
    variation: Variation,
    pose: Pose,
    boxes: Sequence[Box],
    floor_friction: float,
    scene: Scene,
) -> str:
    root = Element("mujoco", model="room")
    add(root, "compiler", angle="radian", eulerseq="XYZ", inertiagrouprange=(0, 0))
    # MuJoCo's friction is soft and lets a held cup creep; elliptic cones and a high impratio prevent it.
    option = add(root, "option", timestep=TIMESTEP_S, cone="elliptic", impratio=1000, tolerance=1e-6)
    # Implicit damping is applied after contacts are solved, which makes a pinch chatter.
    add(option, "flag", eulerdamp="disable")
    add(root, "statistic", center=(2, 1.4, 0.6), extent=3)
    visual = add(root, "visual")
    add(visual, "global", offwidth=1280, offheight=960, azimuth=60, elevation=-45)
    add(visual, "headlight", ambient=(0.3, 0.3, 0.3), diffuse=(0.3, 0.3, 0.3))
    defaults = add(root, "default")
    stiff = (2 * TIMESTEP_S, 1)
    add(
        defaults, "geom", friction=SURFACE_FRICTION * variation.friction, solref=stiff,
        solimp=(0.95, 0.95, 0.001), **collides(),
    )  # fmt: skip
    add(
        defaults, "joint", solreflimit=stiff, solimplimit=(0.99, 0.99, 0.001), solreffriction=stiff,
        solimpfriction=(0.9999, 0.9999, 0.001),
    )  # fmt: skip

    world = add(root, "worldbody")
    RobotBuilder(layout, variation, floor_friction, scene.wheels).add_to(world, add(root, "contact"), pose)
    add_room(world, boxes, variation, scene)
    bodies = {body.get("name"): body for body in world.iter("body")}
    if layout.stands_on == "table":
        add_bench(bodies["room"], pose)
    if scene.inlet_m:
        add_plug(bodies[f"{layout.arms[0].prefix}wrist_roll"])
        add_inlet(bodies["room"], scene.inlet_m)

    actuators = add(root, "actuator")
    for joint in layout.joints:
        add(actuators, "motor", joint=joint.name)
    sensors = add(root, "sensor")
    for arm in layout.arms:
        add(sensors, "contact", subtree1=f"{arm.name}:base", subtree2="room", data="force", reduce="netforce")
    add(sensors, "contact", body1="cart", subtree2="room", data="force", reduce="netforce")
    return tostring(root, encoding="unicode")
