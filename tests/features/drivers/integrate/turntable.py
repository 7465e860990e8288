"""A device made with the official MCP SDK. With a port it serves HTTP, and wants a token."""

import sys
import time

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import Response

server = MCPServer("turntable")
move = {"from": 0.0, "to": 0.0, "speed": 0.0, "since_s": 0.0}
JAM_DEG = 100


@server.tool()
async def get_state() -> dict[str, float | bool]:
    gone, span = move["speed"] * (time.monotonic() - move["since_s"]), move["to"] - move["from"]
    angle = move["from"] + max(-gone, min(gone, span))
    return {"angle": angle, "moving": gone < abs(span), "speed": move["speed"]}


@server.tool()
async def turn(angle: float, speed: float) -> str:
    """Returns at once."""
    if angle == JAM_DEG:
        raise ToolError("It is jammed.")
    now = (await get_state())["angle"]
    move.update({"from": now, "to": angle, "speed": speed, "since_s": time.monotonic()})
    return "Done."


@server.tool()
async def stop() -> None:
    move["from"] = move["to"] = (await get_state())["angle"]


@server.tool()
async def erase() -> None:
    """No manifest names this."""


if len(sys.argv) == 1:
    server.run()
else:
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        let_in = scope["type"] != "http" or (b"authorization", b"Bearer s3cret") in scope["headers"]
        await (app if let_in else Response(status_code=401))(scope, receive, send)

    uvicorn.run(guarded, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", interface="asgi3")
