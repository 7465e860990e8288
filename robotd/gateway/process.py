"""The gateway's life: wire the parts together, serve, and leave the robot at rest and on record."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from firmware_limits.latch import Cause
from robotd.common.errors import SetupError
from robotd.common.listeners import isolated
from robotd.common.processes import RELOADED, GatewayWiring, edition, read_all
from robotd.config.load import Config
from robotd.dispatch.ledger import Ledger
from robotd.dispatch.mover import Mover
from robotd.dispatch.sequence import Dispatch
from robotd.dispatch.sight import Sight
from robotd.envelope.messages import Disable, Snapshot
from robotd.features.cameras.service import Cameras
from robotd.features.cameras.vision_client import VisionClient
from robotd.features.display.feature import open_screen
from robotd.features.learning.policies.service import PolicyHost
from robotd.features.learning.recording.service import EpisodeRecorder
from robotd.features.navigation.locator import MarkerLocator
from robotd.features.picking.service import Surroundings
from robotd.features.teaching.recorder import MotionRecorder
from robotd.features.voice.service import Voice
from robotd.gateway import saved_state
from robotd.gateway.authority_log import AuthorityLog
from robotd.gateway.catalogue import skills_for
from robotd.gateway.cookbook import Cookbook
from robotd.gateway.edges import Edges
from robotd.gateway.flight import FlightSaver
from robotd.gateway.http.exchange import Services
from robotd.gateway.http.server import HttpServer
from robotd.gateway.journal import Journal, StateLogger
from robotd.gateway.link import Link
from robotd.gateway.saver import Saver
from robotd.gateway.switches import Panel
from robotd.motion import Planner

_SURVEY_S = 3.0
_SETTLE_S = 1.5
_LAST_SAVE_S = 1.0
_LAST_REPLIES_S = 0.2
_LAST_RECORDING_S = 1.5

_LEAVING = Cause("daemon.stopping", "robotd is shutting down.")
_ORPHANED = Cause("guardian.died", "The guardian process ended without warning. Check the robot, then reset.")

_log = logging.getLogger(__name__)


def run(wiring: GatewayWiring) -> NoReturn:
    journal = Journal()
    logging.basicConfig(level=logging.INFO, handlers=[journal])
    # While a thread works, each system call of the event loop waits this long for the interpreter. Hearing a
    # stop takes about ten, and a slow computer stretches them all.
    sys.setswitchinterval(0.0002)
    status = 0
    try:
        config = msgspec.msgpack.decode(read_all(wiring.config_fd), type=Config)
        flight = FlightSaver(wiring.flight_fd, wiring.config_fd)
        asyncio.new_event_loop().run_until_complete(_serve(wiring, config))
        flight.finish(_LAST_RECORDING_S)
    except SetupError as error:
        _log.error("%s", error)
        status = 1
    except Exception:
        _log.exception("The gateway failed. Control stops the robot without it.")
        status = 1
    journal.finish(0.2)
    # An ordinary exit would wait for a thread that is stuck on a dead disk.
    os._exit(status)


async def _serve(wiring: GatewayWiring, config: Config) -> None:
    lifeline = _Lifeline(wiring, lambda new: _reload(clerk, mover, new))
    leaving, state_dir = lifeline.leaving, Path(config.state_dir)
    tls = _tls(config)
    clerk = AuthorityLog(config)
    authority, ledger = clerk.authority, Ledger(clerk.authority, clerk.recorder)
    saver = Saver(partial(saved_state.save, state_dir), *saved_state.recall(state_dir, config.start_pose))
    link = Link(_adopt(wiring.link_fd), _adopt(wiring.stop_fd))
    link.watch(saver.observe)
    link.watch(clerk.observe)
    link.watch(StateLogger().observe)
    mover = Mover(link, Planner(config), authority, ledger)
    edges = Edges(config, link.fresh, clerk, mover, lambda *call: dispatch.call(*call))
    link.watch(edges.observe, stops=True)
    panel = Panel(link, saver, [motor.name for motor in config.description.motors], edges)
    cameras = Cameras(config.cameras, config.description)
    link.watch(cameras.observe)
    room = Surroundings(config)
    link.watch(room.observe)
    surveyor = MarkerLocator(config.markers, cameras, link, mover.idle, clerk.trail.append)
    voice = Voice(config, link.fresh, authority.confirm)
    link.watch(voice.observe)
    screen = open_screen(config, authority, cameras)
    voice.microphone.add(lambda _: screen.announce())
    teacher = MotionRecorder(config.state_dir)
    link.watch(teacher.observe)
    studio = EpisodeRecorder(config, cameras, clerk.trail, authority.confirm)
    link.watch(studio.observe)
    sight = Sight(
        cameras,
        _vision(config),
        room,
        surveyor.sighting,
        surveyor.survey,
        voice=voice,
        screen=screen,
        teacher=teacher,
        studio=studio,
        policies=PolicyHost(config, authority),
    )
    dispatch: Dispatch = Dispatch(
        skills_for(config), mover, link.fresh, authority, ledger, edges.equip(sight)
    )
    cookbook = Cookbook(config, dispatch, authority, clerk.trail)
    for warning in dispatch.registry.warnings(config.grant, config.local_grant):
        _log.warning("Warning: %s", warning)
    door = HttpServer(
        Services(
            authority,
            clerk.trail,
            dispatch,
            panel,
            config.allowed_hosts,
            wiring.guardian_pid,
            cameras,
            cookbook,
            voice,
            screen=screen,
            config=config,
            peers=edges.peers,
        )
    )
    door.prepare()
    # A full collection would otherwise walk every imported module while a stop waits.
    gc.freeze()

    link.open()
    surveyed = asyncio.create_task(link.until(lambda snapshot: snapshot.surveyed, _SURVEY_S))
    first: list[asyncio.Future[Any]] = [surveyed, leaving]
    await asyncio.wait(first, return_when=asyncio.FIRST_COMPLETED)
    if not leaving.done():
        door.open(_adopt(wiring.listen_fd), tls)
        link.door = door.heard_s
        lifeline.serving()
    surveying = asyncio.create_task(surveyor.run())
    await leaving

    link.request(Disable(link.next_id(), release=False))
    closing = asyncio.create_task(edges.close())
    for step in (
        panel.close,
        partial(mover.close, _LEAVING),
        partial(voice.close, _LEAVING),
        surveying.cancel,
        cameras.close,
    ):
        with isolated("A step of shutting down"):
            step()
    if link.latest is not None:
        await link.until(_at_rest, _SETTLE_S)
    # Our Disable can reach control before it notices the loss, which must not pass for a clean exit.
    if os.getppid() != wiring.guardian_pid:
        link.stop(_ORPHANED.code, _ORPHANED.detail)
        saver.stop_requested(_ORPHANED)
    await saver.flush(_LAST_SAVE_S)
    link.abandon(_LEAVING.code, _LEAVING.detail)
    await closing
    with isolated("Closing the door"):
        await door.close(_LAST_REPLIES_S)
    # /estop was answered to the last, and control may have had more to say.
    link.read()
    await saver.flush(_LAST_REPLIES_S)
    link.close()
    clerk.close()


def _tls(config: Config) -> ssl.SSLContext | None:
    if config.tls is None:
        return None
    # Late: the certificate code is several megabytes that most robots never use.
    from robotd.common.tls import server_context

    return server_context(Path(config.tls[0]), Path(config.tls[1]))


def _vision(config: Config) -> VisionClient | None:
    try:
        return VisionClient(config.vision) if config.vision else None
    except SetupError as error:
        _log.error("%s Then restart robotd. Until then it has no vision service.", error)
        return None


def _reload(clerk: AuthorityLog, mover: Mover, config: Config) -> None:
    mover.halt_all(Cause(*RELOADED))
    clerk.reload(config)
    _log.info('Reloaded: the ceiling is now "%s".', config.grant.name)


class _Lifeline:
    """What the guardian has to say: take new grants, or leave."""

    def __init__(self, wiring: GatewayWiring, reload: Callable[[Config], None]) -> None:
        self._socket, self._config_fd, self._reload = _adopt(wiring.lifeline_fd), wiring.config_fd, reload
        self._socket.setblocking(False)
        self._serving = False
        self._loop = asyncio.get_running_loop()
        self.leaving: asyncio.Future[None] = self._loop.create_future()
        self._loop.add_reader(self._socket, self._read)
        self._loop.add_signal_handler(signal.SIGTERM, self._leave)

    def serving(self) -> None:
        self._serving = True
        with suppress(OSError):
            self._socket.send(b"%d" % edition(self._config_fd), socket.MSG_NOSIGNAL)

    def _read(self) -> None:
        fds: list[int] = []
        with suppress(OSError):
            fds = socket.recv_fds(self._socket, 16, 1)[1]
        if not fds:
            self._leave()
            return
        os.dup2(fds[0], self._config_fd, inheritable=False)  # the flight recorder reads it there
        os.close(fds[0])
        self._reload(msgspec.msgpack.decode(read_all(self._config_fd), type=Config))
        if self._serving:
            self.serving()

    def _leave(self) -> None:
        self._loop.remove_reader(self._socket)
        if not self.leaving.done():
            self.leaving.set_result(None)


def _adopt(fd: int) -> socket.socket:
    """No program that the gateway starts may inherit its way to control."""
    os.set_inheritable(fd, False)
    return socket.socket(fileno=fd)


def _at_rest(snapshot: Snapshot) -> bool:
    return snapshot.state != "enabled" and not (snapshot.base and snapshot.base.moving)
