"""The official Python and TypeScript clients behind one synchronous interface, whose results are JSON."""

import contextlib
import json
import subprocess
from functools import partial
from typing import Any

import anyio
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, types
from pydantic import TypeAdapter

from dev.interop.mcp.servers import CACHE

SAMPLING_REPLY = {"role": "assistant", "model": "mock", "content": {"type": "text", "text": "sampled text"}}
ELICITATION_REPLY = {"action": "accept", "content": {"name": "Ann", "color": "red", "interpretation": "historical"}}


def dump_model(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class PythonOperations:
    """The counterpart of `operations` in client.mjs."""

    def __init__(self, target):
        async def save_notification(message):
            self._notifications.append(getattr(message, "method", repr(message)))

        async def reply_to_sampling(context, params):
            return types.CreateMessageResult.model_validate(SAMPLING_REPLY)

        async def reply_to_elicitation(context, params):
            return types.ElicitResult.model_validate(ELICITATION_REPLY)

        self._notifications = []
        self.client = Client(
            target if isinstance(target, str) else StdioServerParameters(command=target[0], args=target[1:]),
            message_handler=save_notification,
            sampling_callback=reply_to_sampling,
            elicitation_callback=reply_to_elicitation,
        )

    async def get_version(self):
        return self.client.protocol_version

    async def list_notifications(self):
        return self._notifications

    async def list_tools(self):
        return dump_model(await self.client.list_tools())

    async def send_request(self, method, params):
        request = types.Request[dict[str, Any], str](method=method, params=params)
        return await self.client.session.send_request(request, TypeAdapter(dict[str, Any]))

    async def call_tool(self, name, arguments, cancels_on_progress=False):
        progress, result = [], {}

        async def save_progress(*values):
            progress.append(list(values))
            if cancels_on_progress:
                scope.cancel()

        with anyio.CancelScope() as scope:
            result = dump_model(await self.client.call_tool(name, arguments, progress_callback=save_progress))
        return result | {"progress": progress}


class Connection:
    """Each method is the operation of that name. A JSON-RPC error is returned as `{"error": ...}`."""

    def __init__(self, run_operation, *, supports_tasks):
        self.supports_tasks = supports_tasks
        self._run_operation = run_operation

    def __getattr__(self, name):
        return partial(self._run_operation, name)


@contextlib.contextmanager
def connect_python_client(target):
    """Connects to `target`, which is a URL or a command."""

    def run_operation(name, *arguments):
        if name == "listen_for_tool_changes":
            subscription = operations.client.listen(tools_list_changed=True)
            return stack.enter_context(portal.wrap_async_context_manager(subscription))
        try:
            return portal.call(getattr(operations, name), *arguments)
        except MCPError as error:
            return {"error": {"code": error.code, "message": error.message}}

    operations = PythonOperations(target)
    with contextlib.ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        stack.enter_context(portal.wrap_async_context_manager(operations.client))
        yield Connection(run_operation, supports_tasks=False)  # It rejects a task as the result of a call.


@contextlib.contextmanager
def connect_typescript_client(target):
    """Connects to `target`, which is a URL or a command."""

    def run_operation(*operation):
        print(json.dumps(operation), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    replies = {"sampling/createMessage": SAMPLING_REPLY, "elicitation/create": ELICITATION_REPLY}
    command = ["node", CACHE / "client.mjs", json.dumps({"target": target, "replies": replies})]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Connection(run_operation, supports_tasks=True)


CLIENTS = {"python": connect_python_client, "typescript": connect_typescript_client}
