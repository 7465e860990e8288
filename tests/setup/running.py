"""Running set-up, and seeing what it left."""

from robotd.setup.flow import Setup
from robotd.setup.home import Home
from robotd.setup.session import SetupOptions


def set_up(folder, sim, owner, **given):
    """On the simulator's own ports, and for this computer alone unless told otherwise."""
    given = {"adapters": [str(port) for port in sim.ports.values()], "network": "local"} | given
    return Setup(Home(folder / "robotd.toml"), owner, SetupOptions(**given)).run()


def eeprom(sim):
    """What each servo holds after a power cycle."""
    motors = sim.truth()["servos"]
    for motor in motors:
        sim.inject("restart", motor=motor)
    return {
        motor: {at: sim.register(motor, at) for at in (5, 6, 7, 9, 11, 13, 16, 18, 21, 31, 33)}
        for motor in motors
    }
