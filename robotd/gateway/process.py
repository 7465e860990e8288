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
from robotd.config.model import Config
from robotd.dispatch.ports import LEAVING
from robotd.envelope.messages import Disable, Snapshot
from robotd.gateway import saved_state
from robotd.gateway.assembly import Gateway
from robotd.gateway.catalog import Catalog
from robotd.gateway.flight import FlightSaver
from robotd.gateway.http.exchange import Services
from robotd.gateway.http.server import HttpServer
from robotd.gateway.journal import Journal, StateLogger
from robotd.gateway.link import Link
from robotd.gateway.saver import Saver
from robotd.gateway.switches import Switches

_SURVEY_S = 3.0
_SETTLE_S = 1.5
_LAST_SAVE_S = 1.0
_LAST_REPLIES_S = 0.2
_LAST_RECORDING_S = 1.5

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
    lifeline = _Lifeline(wiring, lambda new: _reload(gateway, new))
    leaving, state_dir = lifeline.leaving, Path(config.state_dir)
    tls = _tls(config)
    saver = Saver(partial(saved_state.save, state_dir), *saved_state.recall(state_dir, config.start_pose))
    link = Link(_adopt(wiring.link_fd), _adopt(wiring.stop_fd))
    link.watch(saver.observe)
    gateway = Gateway(Catalog(config), link)
    link.watch(StateLogger().observe)
    switches = Switches(link, saver, [motor.name for motor in config.description.motors], gateway.estop)
    services = Services(
        config,
        gateway.authority,
        gateway.trail,
        gateway.dispatch,
        switches,
        gateway.battery,
        wiring.guardian_pid,
        gateway.routes,
        gateway.state,
        gateway.catalog.check_grant,
    )
    server = HttpServer(services, lambda request: any(it.is_screen(request) for it in gateway.features))
    server.prepare()
    # A full collection would otherwise walk every imported module while a stop waits.
    gc.freeze()

    link.open()
    surveyed = asyncio.create_task(link.until(lambda snapshot: snapshot.surveyed, _SURVEY_S))
    first: list[asyncio.Future[Any]] = [surveyed, leaving]
    await asyncio.wait(first, return_when=asyncio.FIRST_COMPLETED)
    if not leaving.done():
        server.open(_adopt(wiring.listen_fd), tls)
        link.heard = server.heard_s
        lifeline.serving()
    working = asyncio.create_task(gateway.run_features())
    await leaving

    link.request(Disable(link.next_id(), release=False))
    closing = asyncio.create_task(gateway.close_features())
    switches.close()
    with isolated("Ending the calls that wait"):
        gateway.mover.close(LEAVING)
    working.cancel()
    if link.latest is not None:
        await link.until(_at_rest, _SETTLE_S)
    # Our Disable can reach control before it notices the loss, which must not pass for a clean exit.
    if os.getppid() != wiring.guardian_pid:
        link.stop(_ORPHANED.code, _ORPHANED.detail)
        saver.stop_requested(_ORPHANED)
    await saver.flush(_LAST_SAVE_S)
    link.abandon(LEAVING.code, LEAVING.detail)
    await closing
    with isolated("Closing the server"):
        await server.close(_LAST_REPLIES_S)
    # /estop was answered to the last, and control may have had more to say.
    link.read()
    await saver.flush(_LAST_REPLIES_S)
    link.close()
    gateway.log.close()


def _tls(config: Config) -> ssl.SSLContext | None:
    if config.tls is None:
        return None
    # Late: the certificate code is several megabytes that most robots never use.
    from robotd.common.tls import server_context

    return server_context(Path(config.tls[0]), Path(config.tls[1]))


def _reload(gateway: Gateway, config: Config) -> None:
    gateway.mover.halt_all(Cause(*RELOADED))
    gateway.log.reload(config)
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
