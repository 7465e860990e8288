"""The robot's signed agent cards: one for anyone, and one with a session's own skills and limits."""

import json
import time
from contextlib import suppress

from a2a.server.context import ServerCallContext
from a2a.types import AgentCard
from a2a.utils.errors import InternalError
from google.protobuf.json_format import ParseDict

from robotd import __version__
from robotd.apps.a2a.tasks import SHAPE, session_of
from robotd.apps.daemon_proxy import ESTOP, DaemonProxy
from robotd.bridges.a2a.caller import CHALLENGE_PATH, KEYS_PATH, RPC_PATH, SESSION_PATH
from robotd.bridges.a2a.keys import Key
from robotd.client import RobotError
from robotd.client.advice import describe
from robotd.client.results import Json

# Anyone may ask for the card, and asking the daemon takes from an allowance that the sessions need.
_FRESH_S = 5.0


class Cards:
    def __init__(self, proxy: DaemonProxy, key: Key, url: str) -> None:
        self._proxy, self._key, self._url = proxy, key, url
        self.latest, self._made_s = self._card([_entry(ESTOP, ESTOP["summary"])]), -_FRESH_S

    async def public(self, _: AgentCard) -> AgentCard:
        """It has no limits in it, since keep-outs and floor areas describe someone's home."""
        if time.monotonic() - self._made_s >= _FRESH_S:
            self._made_s = time.monotonic()
            with suppress(RobotError):
                skills = await self._proxy.skills(self._proxy.own)
                self.latest = self._card([_entry(skill, skill["summary"]) for skill in skills])
        return self.latest

    async def extended(self, _: AgentCard, context: ServerCallContext) -> AgentCard:
        try:
            skills = await self._proxy.skills(session_of(context).token)
        except RobotError as error:
            raise InternalError(message=str(error)) from None
        return self._card(
            [
                _entry(it, f"{describe(it)} Its arguments' JSON Schema: {json.dumps(it['arguments'])}")
                for it in skills
            ]
        )

    def _card(self, skills: list[Json]) -> AgentCard:
        how = (
            f"A session's secret. POST {CHALLENGE_PATH}, then POST {SESSION_PATH} with your signed card and "
            "a proof of its key. The owner must have listed that key."
        )
        fields = {
            "name": "robotd",
            "description": f"A real robot, within limits that its owner set. {SHAPE} "
            "The extended card has each skill's arguments and limits. Anyone may POST /estop.",
            "version": __version__,
            "supportedInterfaces": [
                {"url": self._url + RPC_PATH, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            ],
            "capabilities": {"streaming": True, "extendedAgentCard": True},
            "securitySchemes": {
                "session": {"httpAuthSecurityScheme": {"scheme": "Bearer", "description": how}}
            },
            "securityRequirements": [{"schemes": {"session": {}}}],
            "defaultInputModes": ["application/json", "text/plain"],
            "defaultOutputModes": ["application/json", "image/jpeg"],
            "skills": skills,
        }
        return self._key.sign(ParseDict(fields, AgentCard()), self._url + KEYS_PATH)


def _entry(skill: Json, description: str) -> Json:
    return {"id": skill["name"], "name": skill["name"], "description": description, "tags": [skill["effect"]]}
