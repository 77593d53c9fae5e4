"""Turns a button click into an approver's response. `ApprovalService` decides whether that approver may respond."""

import asyncio
from typing import TYPE_CHECKING, Any

import structlog
from slack_sdk.http_retry.builtin_async_handlers import (
    AsyncConnectionErrorRetryHandler,
    AsyncRateLimitErrorRetryHandler,
)

from callgate.approvals.approvers import Approver
from callgate.approvals.errors import ApprovalError, ForbiddenError, NotPendingError
from callgate.approvals.notifiers.slack.blocks import APPROVE_ACTION, build_text_block
from callgate.approvals.notifiers.slack.connection import create_web_client, get_error_code
from callgate.approvals.notifiers.slack.messages import MessageSynchronizer
from callgate.calls import Identity
from callgate.config.slack import Slack

if TYPE_CHECKING:
    from callgate.approvals.service import ApprovalService

log = structlog.get_logger()


class ClickHandler:
    def __init__(self, settings: Slack, service: ApprovalService, messages: MessageSynchronizer) -> None:
        self._groups_by_role = settings.roles
        self._client = create_web_client(settings)
        self._client.retry_handlers = [AsyncConnectionErrorRetryHandler(), AsyncRateLimitErrorRetryHandler()]
        self._service = service
        self._messages = messages

    async def handle_click(self, payload: dict[str, Any]) -> None:
        """Submits the response in a `block_actions` `payload`. If that fails, only the user who clicked is told why."""
        try:
            await self._submit_response(payload)
            return
        except ApprovalError as error:
            text = str(error)
        except Exception as error:  # noqa: BLE001 - the user must learn of every failure
            log.warning("Slack click failed", cause=get_error_code(error))
            text = f"Callgate could not confirm your response ({get_error_code(error)}). Click again."
        try:
            await self._client.chat_postEphemeral(
                channel=payload["container"]["channel_id"],
                user=payload["user"]["id"],
                text="Callgate did not accept your click.",
                blocks=[build_text_block(text)],
            )
        except Exception as error:  # noqa: BLE001 - the buttons remain, so the user can click again
            log.warning("Slack reply failed", cause=get_error_code(error))

    async def _submit_response(self, payload: dict[str, Any]) -> None:
        [action] = payload["actions"]
        approval_id, container = action["value"], payload["container"]
        message = await self._messages.get_message(approval_id)
        if not message and (state := (await self._service.get_resolved_states([approval_id])).get(approval_id)):
            raise NotPendingError(state)
        if not (
            message
            and (container["channel_id"], container["message_ts"]) == (message["channel"], message["ts"])
            and action["action_id"] in message["actions"]
        ):
            raise ForbiddenError("This button does not belong to the current message of a pending approval request.")
        await self._service.submit_response(
            approval_id,
            await self._fetch_approver(payload["user"]["id"]),
            is_approved=action["action_id"] == APPROVE_ACTION,
            idempotency_key=f"slack:{approval_id}",
        )

    async def _fetch_approver(self, user_id: str) -> Approver:
        """Returns the approver for `user_id`. Nothing is cached, so a removal from a user group applies at once."""
        workspace, user_info, roles = await asyncio.gather(
            self._client.auth_test(), self._client.users_info(user=user_id), self._fetch_roles(user_id)
        )
        user = user_info["user"]
        # In a Slack Connect channel, another organization controls the e-mail addresses of its users.
        enterprise_id = user.get("enterprise_user", {}).get("enterprise_id")
        is_member = user.get("team_id") == workspace["team_id"] or (
            enterprise_id and enterprise_id == workspace.get("enterprise_id")
        )
        if not is_member or user.get("deleted") or user.get("is_bot"):
            raise ForbiddenError("Only an active member of this Slack organization can respond.")
        email = user["profile"].get("email")
        if not email or user.get("is_email_confirmed") is False:
            raise ForbiddenError("You need a confirmed e-mail address, and the app needs the users:read.email scope.")
        return Approver(email, Identity(email, roles, {"email": email}))

    async def _fetch_roles(self, user_id: str) -> tuple[str, ...]:
        if not self._groups_by_role:
            return ()
        groups = (await self._client.usergroups_list(include_users=True))["usergroups"]
        names = {group[key] for group in groups if user_id in group.get("users", ()) for key in ("id", "handle")}
        return tuple(role for role, name in self._groups_by_role.items() if name.removeprefix("@") in names)
