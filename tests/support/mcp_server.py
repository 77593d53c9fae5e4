"""A shop built with the official MCP SDK. Run as a module, it serves stdio."""

import contextlib
import socket
import threading
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.types import ToolAnnotations
from pydantic import BaseModel

from tests.support.mcp_messages import SECRET
from tests.support.polling import wait_until


class Confirmation(BaseModel):
    note: str


def request_note() -> Elicit[Confirmation]:
    return Elicit("Add a note", Confirmation)


def build_shop(executed_tools, **settings):
    """Returns a server whose tools append their names to `executed_tools`."""
    server = MCPServer("shop", log_level="CRITICAL", **settings)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def read(path: str, context: Context) -> str:
        executed_tools.append("read")
        await context.report_progress(1, 2, "reading")
        return f"token={SECRET}" if path == "notes.txt" else path

    @server.tool()
    def wipe() -> str:
        executed_tools.append("wipe")
        return "wiped"

    @server.tool()
    def refund(amount: int, confirmation: Annotated[Confirmation, Resolve(request_note)]) -> str:
        executed_tools.append("refund")
        return f"refunded {amount}: {confirmation.note}"

    @server.resource("shop://terms")
    def get_terms() -> str:
        return "No returns."

    return server


@contextlib.contextmanager
def serve_app(build_app):
    """Serves `build_app(origin)` on loopback in a thread, and yields the origin."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(build_app(origin), log_config=None, ws="none", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield origin
        finally:
            server.should_exit = True
            thread.join()


if __name__ == "__main__":
    build_shop([]).run()
