"""One call of a lookup: wait for its host's turn, judge the address, pay, send, and read the answer."""

import asyncio
import re
import socket
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from yarl import URL

from robotd import __version__
from robotd.common import files
from robotd.common.errors import Refusal, SetupError
from robotd.common.fetch import Response
from robotd.common.recent import Recent
from robotd.dispatch.ports import Rejected
from robotd.features.lookups import answers
from robotd.features.lookups.bounds import Bounds
from robotd.features.lookups.format import Lookup, Request
from robotd.features.lookups.provider import ProviderRequest
from robotd.features.lookups.request import Filled, encode_query, fill
from robotd.features.lookups.settings import Origin, Secret, split

# All are choices.
MAX_CALLS_EACH, MAX_CALLS = 4, 16
MAX_REDIRECTS = 3
MAX_WAIT_S = 10.0
CACHED = 128
_REDIRECTS = (301, 302, 303, 307, 308)

T = TypeVar("T")
# Given where a request goes, and what will tell whether it left. It is paid for and on record within.
Paying = Callable[[str, Callable[[], bool]], AbstractAsyncContextManager[None]]


@dataclass
class _Turns:
    taken: asyncio.Lock = field(default_factory=asyncio.Lock)
    free_s: float = 0.0


def _resolve(host: str) -> list[str]:
    return [str(it[4][0]) for it in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


class LookupClient:
    """Use it from one event loop. `resolve` may block."""

    def __init__(
        self,
        bounds: Bounds,
        resolve: Callable[[str], list[str]] = _resolve,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._bounds, self._resolve, self._clock, self._sleep = bounds, resolve, clock, sleep
        self._agent = f"robotd/{__version__} ({bounds.settings.contact or 'a household robot'})"
        self._calls: Counter[str] = Counter()
        self._turns: dict[str, _Turns] = {}
        self._cache: Recent[str, tuple[float, Any]] = Recent(CACHED)
        # Its own, so that a name server which never answers holds up nothing else.
        self._threads = ThreadPoolExecutor(4, "lookup")

    async def ask(
        self, lookup: Lookup, edition: str, arguments: Mapping[str, Any], who: str, paying: Paying
    ) -> Any:
        """The `result`. Raises Refusal, or Rejected if it must wait too long."""
        request, reading = lookup.request, lookup.reply
        assert request and reading
        filled, key = fill(request, arguments), f"{edition} {arguments}"
        if (cached := self._cached(key)) is not None:
            return cached
        async with self._counted(who), self._turn(filled.origin.host) as turns:
            if (cached := self._cached(key)) is not None:  # the same question was ahead of it
                return cached
            await self._sleep(max(0.0, turns.free_s - self._clock()))
            try:
                async with asyncio.timeout(request.timeout_s):
                    secret = ""
                    if request.secret is not None:
                        binding = self._bounds.settings.secrets[request.secret]
                        secret = await self._in_thread(_read_secret, request.secret, binding)
                        filled = _with_secret(filled, binding, secret)
                    response = await self._follow(lookup, request, filled, paying, turns)
            except TimeoutError:
                detail = f"{filled.origin.authority} gave no whole answer in {request.timeout_s:g} s."
                raise Refusal("lookup.timeout", f"{detail} Try again later.") from None
            result = await self._in_thread(answers.read, response, reading, arguments, secret)
            if request.cache_s:
                self._cache.pop(key, None)  # so that it counts as the newest
                self._cache[key] = self._clock() + request.cache_s, result
            return result

    def _cached(self, key: str) -> Any:
        until_s, result = self._cache.get(key, (0.0, None))
        return result if self._clock() < until_s else None

    @asynccontextmanager
    async def _counted(self, who: str) -> AsyncIterator[None]:
        if self._calls[who] >= MAX_CALLS_EACH or self._calls.total() >= MAX_CALLS:
            raise _busy(f"Too many lookups at once: {MAX_CALLS_EACH} a caller, {MAX_CALLS} in all.", 1.0)
        self._calls[who] += 1
        try:
            yield
        finally:
            self._calls -= Counter([who])

    @asynccontextmanager
    async def _turn(self, host: str) -> AsyncIterator[_Turns]:
        """A provider's limit is for the whole robot, whoever calls and through whichever lookup."""
        turns, due_s = self._turns.setdefault(host, _Turns()), self._clock() + MAX_WAIT_S
        try:
            async with asyncio.timeout(MAX_WAIT_S):
                await turns.taken.acquire()
        except TimeoutError:
            raise _busy(f"Other calls to {host} are ahead of this one.", 1.0) from None
        try:
            if turns.free_s > due_s:
                left_s = turns.free_s - self._clock()
                raise _busy(f"{host} may not be asked again for {left_s:.0f} s.", left_s)
            yield turns
        finally:
            turns.taken.release()

    async def _follow(
        self, lookup: Lookup, request: Request, filled: Filled, paying: Paying, turns: _Turns
    ) -> Response:
        for _ in range(MAX_REDIRECTS + 1):
            sending = ProviderRequest(filled, await self._addresses(filled.origin), self._agent)
            async with paying(str(filled.origin), sending.began):
                try:
                    response = await sending.run()
                finally:  # after a failure too, which is refunded and would otherwise be free to repeat
                    turns.free_s = self._clock() + request.interval_s
            if response.status not in _REDIRECTS:
                return response
            filled = _redirected(lookup, request, filled, response.headers.get("Location"))
        raise _not_followed(f"The provider redirected more than {MAX_REDIRECTS} times.")

    async def _addresses(self, where: Origin) -> list[str]:
        try:
            found = list(dict.fromkeys(await self._in_thread(self._resolve, where.host)))
        except OSError:
            found = []
        if not found:
            raise Refusal("lookup.unreachable", f"{where.host} has no address. Check the robot's network.")
        faults = {address: self._bounds.fault(where, address) for address in found[:16]}
        if all(faults.values()):
            raise Refusal("lookup.forbidden", f"{faults[found[0]]} Nothing was sent to it.")
        return [address for address, fault in faults.items() if not fault]

    def _in_thread(self, work: Callable[..., T], *arguments: object) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)


def _read_secret(name: str, binding: Secret) -> str:
    with suppress(SetupError):
        if re.fullmatch(r"[!-~]{8,4096}", secret := files.read_text(binding.file, "secret").strip()):
            return secret
    raise Refusal(
        "lookup.secret",
        f"The secret `{name}` cannot be read. The owner must put it alone in its `file`, where robotd "
        "can read it: 8 characters or more, with no space. Nothing was sent.",
    )


def _with_secret(filled: Filled, binding: Secret, secret: str) -> Filled:
    value = binding.prefix + secret
    if binding.header:
        return filled._replace(headers={**filled.headers, binding.header: value})
    if binding.query:
        query = "&".join(filter(None, [filled.query, encode_query([(binding.query, value)])]))
        return filled._replace(query=query)
    return filled._replace(body={**(filled.body or {}), str(binding.body): value})


def _redirected(lookup: Lookup, request: Request, filled: Filled, location: str | None) -> Filled:
    if request.secret is not None or filled.body is not None:
        raise _not_followed("The provider redirected a request that has a body or a secret.")
    with suppress(ValueError):
        url = URL(f"{filled.origin}{filled.path}", encoded=True).join(URL(location or ""))
        where, _ = split(str(url.with_query(None).with_fragment(None)))
        if location and where and where in lookup.origins():
            return filled._replace(origin=where, path=url.raw_path, query=url.raw_query_string)
    raise _not_followed("The provider redirected to a scheme, host or port that the lookup does not list.")


def _busy(fact: str, retry_after_s: float) -> Rejected:
    return Rejected(429, "rate.lookups", f"{fact} Nothing was sent; try again later.", retry_after_s)


def _not_followed(fact: str) -> Refusal:
    return Refusal("lookup.redirect", f"{fact} That was not followed. The owner can correct its `url`.")
