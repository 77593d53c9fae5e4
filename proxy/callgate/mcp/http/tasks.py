"""Restricts each caller to its own tasks. The server cannot, if Callgate sends one credential for all callers."""

from dataclasses import replace

from callgate.calls import Identity
from callgate.mcp.continuations import Continuations
from callgate.mcp.requests import INVALID_PARAMS, ClientMessage, MessageError
from callgate.mcp.responses import ServerOutput, get_object
from callgate.strict_json import dump_json


async def check_task_ownership(continuations: Continuations, caller: Identity, message: ClientMessage) -> None:
    """Raises MessageError if `message` names a task that `caller` did not create."""
    task_ids = get_object(message.params, "notifications").get("taskIds")
    if (message.method or "").startswith("tasks/") and message.method != "tasks/list":
        task_ids = [message.params.get("taskId")]
    for task_id in set(map(str, task_ids)) if type(task_ids) is list else ():
        if not await continuations.has_task(caller, task_id):
            raise MessageError("This caller has no task with that id.", INVALID_PARAMS)


async def apply_task_ownership(continuations: Continuations, caller: Identity, output: ServerOutput) -> ServerOutput:
    """Saves the tasks that `output` creates for `caller`, and returns it without the listed tasks of other callers."""
    is_filtered = False
    for message in output.messages:
        result = get_object(message, "result")
        created_task = result if result.get("resultType") == "task" else get_object(result, "task")
        if "taskId" in created_task:
            await continuations.save_task(caller, str(created_task["taskId"]))
        # A listing is recognized by its shape, since it can arrive on a resumed stream.
        if type(tasks := result.get("tasks")) is list:
            result["tasks"] = [
                task
                for task in tasks
                if type(task) is not dict
                or "taskId" not in task
                or await continuations.has_task(caller, str(task["taskId"]))
            ]
            is_filtered |= len(result["tasks"]) < len(tasks)
    if not is_filtered:
        return output
    is_batch = output.data.lstrip().startswith(b"[")
    return replace(output, data=dump_json(output.messages if is_batch else output.messages[0]))
