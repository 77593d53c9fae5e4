"""Maps audit records to span attributes: GenAI semantic convention names where defined, otherwise `callgate.*`."""

import json
from collections.abc import Mapping
from typing import Any

from callgate.audit.records import Record, truncate_optional_text, truncate_text

MAX_ARGUMENT_CHARACTERS = 4096  # Collectors reject a batch that exceeds a few MiB.

# `gen_ai.provider.name` identifies the API, regardless of the server. An unlisted API uses its dialect name.
# `gcp.gen_ai` covers both the Gemini API and Vertex AI.
PROVIDERS = {
    "chat": "openai",
    "responses": "openai",
    "gemini": "gcp.gen_ai",
    "interactions": "gcp.gen_ai",
    "converse": "aws.bedrock",
    "invoke": "aws.bedrock",
}


def build_request_attributes(record: Record, requested_model: str | None) -> dict[str, Any]:
    values = {
        "callgate.request.id": record["request_id"],
        "callgate.upstream": record.get("upstream"),
        "gen_ai.conversation.id": record.get("session_id"),
        "gen_ai.agent.name": record.get("agent"),
        "user.id": record.get("user"),
        "callgate.actor": record.get("actor"),
        "error.type": record.get("code"),
    }
    api = record.get("api")
    stop_reason = record.get("stop_reason")
    if api and (stop_reason or "model" in record):  # A WebSocket handshake has an `api` but no model.
        stats = record["stats"]
        values |= {
            "callgate.api": api,
            "callgate.cost_usd": stats.get("total_cost_usd"),
            "gen_ai.operation.name": "generate_content" if api == "gemini" else "chat",
            "gen_ai.provider.name": PROVIDERS.get(api, api),
            "gen_ai.request.model": truncate_optional_text(requested_model),
            "gen_ai.response.model": record.get("model") if stop_reason else None,
            "gen_ai.response.finish_reasons": [stop_reason] if stop_reason else None,
            "gen_ai.response.time_to_first_chunk": stats["ttft_ms"] / 1000 if "ttft_ms" in stats else None,
            "gen_ai.usage.input_tokens": stats.get("input_tokens"),
            "gen_ai.usage.output_tokens": stats.get("output_tokens"),
            "gen_ai.usage.cache_read.input_tokens": stats.get("cached_tokens"),
            "gen_ai.usage.cache_write.input_tokens": stats.get("cache_write_tokens"),
        }
    return _drop_none_values(values)


def build_decision_attributes(record: Record, *, with_arguments: bool) -> dict[str, Any]:
    values = {
        "gen_ai.agent.name": record.get("agent"),
        "gen_ai.tool.name": record["tool_name"],
        "gen_ai.tool.call.id": record.get("tool_id"),
        "callgate.verdict": record["verdict"],
        "callgate.released": record["released"],
        "callgate.rules": record["rules"],
        "callgate.reason": record["reason"],
        "callgate.policy.hash": record["policy"],
        "callgate.policy.mode": record["mode"],
        "callgate.attempt": record.get("attempt"),
    }
    if with_arguments and "input" in record:  # `input` is already masked.
        text = json.dumps(record["input"], ensure_ascii=False, default=str)
        values["gen_ai.tool.call.arguments"] = truncate_text(text, MAX_ARGUMENT_CHARACTERS)
    return _drop_none_values(values) | build_approval_attributes(record)


def build_approval_attributes(record: Record) -> dict[str, Any]:
    values = {
        "callgate.approval.question": record.get("question"),
        "callgate.approval.outcome": record.get("approval"),
        "callgate.approval.approver": record.get("approver"),
    }
    return _drop_none_values(values)


def _drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
