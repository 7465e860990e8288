"""A device that speaks MCP. Callers get the tools that the manifest names, and no others."""

import dataclasses
import json
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent import futures
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from typing import Any

from robotd.common.network import CHOICE, exposure, trusting
from robotd.driver import Call, Driver, Outcome, Refused, Why, reached, stalled

POLL_S = 0.1  # a choice: between readings while an action is awaited
_MAX_PAGES = 50

Json = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Mapping:
    """A skill's options. In `expect`, "$name" stands for that argument, and a key may be dotted."""

    tool: str
    fixed: Json = dataclasses.field(default_factory=dict)
    read_back: str | None = None
    expect: Json = dataclasses.field(default_factory=dict)
    tolerance: float = 0.0

    def wanted(self, args: Json) -> Json:
        return {key: args[it[1:]] if _is_argument(it) else it for key, it in self.expect.items()}


class _ToolFailed(Exception):
    """The server answered, and said that the tool failed."""


class McpDevice(Driver):
    def open(self) -> None:
        self._mappings = {name: _mapping(name, skill) for name, skill in self.skills.items()}
        self._mocked: Json = {}
        if self.mock:
            return
        self._server = _Server(self.config)
        uses = [(self.config["stop_tool"], set[str](), "`stop_tool`")]
        for name, it in self._mappings.items():
            uses.append((it.tool, self.skills[name]["args"].keys() | it.fixed.keys(), f"`skills.{name}`"))
            uses += [(it.read_back, set(), f"`skills.{name}`")] if it.read_back else []
        offered = self._server.tools()
        for tool, given, user in uses:
            if tool not in offered:
                raise _misfit(f"The server lacks `{tool}`, which {user} names. It has: {', '.join(offered)}.")
            # A server may ignore an argument that it does not know, and with it the limit on that argument.
            for name in given - offered[tool].get("properties", {}).keys():
                raise _misfit(f"The tool `{tool}` takes no `{name}`. Correct {user}.")
            for name in set(offered[tool].get("required", ())) - given:
                raise _misfit(f"The tool `{tool}` needs `{name}`, which {user} does not give.")

    def stop(self, why: Why) -> None:
        if self.mock:
            return
        try:
            self._server.call(self.config["stop_tool"], {})
        except Exception:  # the connection may have been stale, and is now new
            self._server.call(self.config["stop_tool"], {})

    def close(self) -> None:
        if not self.mock:
            self._server.close()

    def perform(self, call: Call) -> Outcome | Mapping[str, Any]:
        it, sensing = self._mappings[call.skill], self.skills[call.skill]["effect"] == "sense"
        wanted = it.wanted(call.args)
        if self.mock:
            self._mocked |= wanted
            return (
                {"reading": dict(self._mocked)} if sensing else reached("The mock did it.", measured=wanted)
            )
        try:
            result = self._server.call(it.tool, call.args | it.fixed, call.wait)
            if sensing:
                return {"reading": result}
            while True:
                result = self._server.call(it.read_back, {}, call.wait) if it.read_back else result
                found = {key: _at(result, key) for key in wanted}
                wrong = [key for key in wanted if not _same(found[key], wanted[key], it.tolerance)]
                if not wrong:
                    return reached("The device reports that it is as asked.", measured=found)
                if not it.read_back:
                    raise _ToolFailed(f"its `{wrong[0]}` is {found[wrong[0]]!r}, not {wanted[wrong[0]]!r}")
                call.wait(POLL_S)
        except _ToolFailed as error:
            detail = f"The device failed: {str(error)[:400]}"
            if sensing:
                raise Refused("device.failed", detail) from None
            self.stop("failed")
            return stalled("device.failed", detail)


class _Server:
    """The official client, on a thread of its own. A lost connection is made again by the next call."""

    def __init__(self, config: Json) -> None:
        if bool(config.get("command")) == bool(config.get("url")):
            raise _misfit("Give the config one of `command` and `url`.")
        if url := config.get("url"):
            if "@" in url:
                raise _misfit("`url` has a user name in it. Put the secret in the file that `token` names.")
            choice = f"{CHOICE} in the driver's config"
            if config.get("token") and (
                why := exposure(url, config.get("network", "tls"), "the token", choice)
            ):
                raise _misfit(why)
            try:
                self._tls = trusting(config.get("ca_file"), config.get("fingerprint"))
            except ValueError as error:
                raise _misfit(str(error)) from None
        try:
            import mcp
            from anyio.from_thread import start_blocking_portal
        except ImportError:
            raise _misfit("The `mcp` package is missing. Install robotd with its `agents` extra.") from None
        self._mcp, self._config, self._lock = mcp, config, threading.Lock()
        self._life, self._connection = ExitStack(), ExitStack()
        self._portal = self._life.enter_context(start_blocking_portal())
        self._client: Any = None

    def tools(self) -> dict[str, Json]:
        """Each tool's schema."""
        found, cursor, client = dict[str, Json](), None, self._connected()
        for _ in range(_MAX_PAGES):
            page = self._portal.call(lambda after: client.list_tools(cursor=after), cursor)
            found |= {tool.name: tool.input_schema for tool in page.tools}
            if not (cursor := page.next_cursor):
                break
        return found

    def call(self, tool: str, arguments: Json, watch: Callable[[], None] = lambda: None) -> Any:
        """Whatever `watch` raises cancels the request."""
        client = self._connected()
        watch()
        pending = self._portal.start_task_soon(client.call_tool, tool, arguments)
        try:
            while not futures.wait([pending], 0.02).done:
                watch()
            result = pending.result()
        except Exception as error:
            if "url" in self._config or getattr(error, "code", None) == self._mcp.types.CONNECTION_CLOSED:
                self._drop(client)
            raise
        finally:
            pending.cancel()
        text = "\n".join(part.text for part in result.content if part.type == "text")
        if result.is_error:
            raise _ToolFailed(text)
        if result.structured_content is not None:
            return result.structured_content
        with suppress(ValueError):
            return json.loads(text)
        return text

    def close(self) -> None:
        self._drop(self._client)
        self._life.close()

    def _connected(self) -> Any:
        with self._lock:
            if self._client is None:
                try:
                    opening = self._portal.wrap_async_context_manager(self._connect())
                    self._client = self._connection.enter_context(opening)
                except Exception as error:
                    cause: BaseException = error
                    while inner := getattr(cause, "exceptions", None):
                        cause = inner[0]
                    step = "`command`, whose paths must be full, and the log"
                    if "url" in self._config:
                        step = "`url`, `token`, and that the manifest has `network = true`"
                    raise ConnectionError(f"the server did not answer ({cause}). Check {step}.") from None
            return self._client

    def _drop(self, client: Any) -> None:
        with self._lock:
            if self._client is client:
                self._client = None
                with suppress(Exception):
                    self._connection.close()

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async with AsyncExitStack() as stack:
            target: Any
            if url := self._config.get("url"):
                token = self._config.get("token")
                headers = {"Authorization": f"Bearer {token}"} if token else {}
                # A proxy from the environment would see the token. The SDK keeps redirects to one origin.
                timeout = httpx2.Timeout(10, read=None)
                http = httpx2.AsyncClient(headers=headers, timeout=timeout, verify=self._tls, trust_env=False)
                target = streamable_http_client(url, http_client=await stack.enter_async_context(http))
            else:
                program, *arguments = self._config["command"]
                target = self._mcp.StdioServerParameters(command=program, args=arguments)
            yield await stack.enter_async_context(self._mcp.Client(target))


def _misfit(detail: str) -> Refused:
    return Refused("device.setup", detail)


def _is_argument(value: object) -> bool:
    return isinstance(value, str) and value.startswith("$")


def _mapping(name: str, skill: Json) -> _Mapping:
    at, args = f"`skills.{name}.options`", skill["args"]
    try:
        it = _Mapping(**({"tool": name} | skill["options"]))
        sound = it.tolerance >= 0 and isinstance(it.tool, str) and isinstance(it.read_back or "", str)
        sound &= isinstance(it.fixed, dict) and isinstance(it.expect, dict)
    except TypeError:
        sound = False
    if not sound:
        raise _misfit(f"{at} takes `tool`, `read_back`, a `tolerance`, and the tables `fixed` and `expect`.")
    if (skill["effect"] != "sense") != bool(it.expect):
        raise _misfit(f"{at}: an action needs `expect`, which decides `reached`. A reading has none.")
    for value in filter(_is_argument, it.expect.values()):
        if value[1:] not in args or args[value[1:]].get("optional"):
            raise _misfit(f"{at} expects {value}, which is not an argument that every call has. Correct it.")
    for argument in it.fixed.keys() & args.keys():
        raise _misfit(f"{at} fixes `{argument}`, which is an argument too. Keep one.")
    return it


def _at(result: Any, key: str) -> Any:
    for part in key.split("."):
        result = result.get(part) if isinstance(result, dict) else None
    return result


def _same(found: Any, wanted: Any, tolerance: float) -> bool:
    if isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        return all(_same(one, other, tolerance) for one, other in zip(found, wanted, strict=True))
    if isinstance(found, dict) and isinstance(wanted, dict):
        return all(_same(found.get(key), value, tolerance) for key, value in wanted.items())
    if {type(found), type(wanted)} <= {int, float}:
        return bool(abs(found - wanted) <= tolerance)
    return type(found) is type(wanted) and found == wanted
