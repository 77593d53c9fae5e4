import contextlib
import functools
import json
import os
from unittest import mock

import anthropic
import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from callgate.demo.mock_responses.bedrock import MODEL
from tests.support.apis.anthropic import AnthropicDouble
from tests.support.apis.base import ApiDouble, check_results_match

# These stop botocore from reading the user's AWS files and from querying instance metadata.
NO_AWS_ACCOUNT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
}


@functools.cache
def _get_session():
    """Returns a cached session, because loading the service model is slow."""
    return boto3.Session("AKIDOFTHEAPP", "secret-of-the-app", "token-of-the-app", region_name="eu-west-1")


def create_boto3_client(url):
    with mock.patch.dict(os.environ, NO_AWS_ACCOUNT):
        config = Config(retries={"total_max_attempts": 1}, proxies={})
        return contextlib.closing(_get_session().client("bedrock-runtime", endpoint_url=url, config=config))


def create_anthropic_bedrock_client(url, api_key="unused"):
    return anthropic.AnthropicBedrock(base_url=url, api_key=api_key, aws_region="eu-west-1", max_retries=0)


class InvokeDouble(AnthropicDouble):
    name = "invoke"
    path_pattern = "/model/.+/invoke"
    model = MODEL
    create_client = staticmethod(create_anthropic_bedrock_client)

    @staticmethod
    def is_streamed(seen):
        return seen.path.endswith("-stream")

    def validate_request(self, body, turn):
        if "model" in body or "stream" in body:
            return "Extra inputs are not permitted."
        return super().validate_request(body, turn)


class ConverseDouble(ApiDouble):
    name = "converse"
    path_pattern = "/model/.+/converse"
    errors = (ClientError,)
    is_streamed = staticmethod(InvokeDouble.is_streamed)

    def __init__(self):
        self._signed = {}  # Maps each signature to the number of messages before it.

    def validate_request(self, body, turn):
        messages = body["messages"]
        blocks = [block for message in messages for block in message["content"]]
        if any("text" in block and not block["text"].strip() for block in blocks):
            return "The text field in a ContentBlock is blank."
        for index, message in enumerate(messages):
            for block in message["content"]:
                signature = block.get("reasoningContent", {}).get("reasoningText", {}).get("signature")
                if signature and self._signed.get(signature, index) != index:
                    return "Invalid signature in a reasoning block."
        self._signed.setdefault(turn.signature, len(messages))
        calls = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
        return check_results_match(
            calls, [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]
        )

    @staticmethod
    def build_user_message(prompt):
        return {"role": "user", "content": [{"text": prompt}]}

    @staticmethod
    def run_turn(agent):
        request = {"modelId": MODEL, "messages": agent.history, **agent.options}
        with create_boto3_client(agent.base_url) as client:
            if agent.streamed:
                content, usage = _assemble_stream(client.converse_stream(**request)["stream"])
            else:
                response = client.converse(**request)
                content, usage = response["output"]["message"]["content"], response["usage"]
        agent.texts.append("".join(block.get("text", "") for block in content))
        agent.tokens.append((usage["inputTokens"], usage["outputTokens"]))
        agent.history.append({"role": "assistant", "content": content})
        calls = [block["toolUse"] for block in content if "toolUse" in block]
        results = [
            {
                "toolResult": {
                    "toolUseId": call["toolUseId"],
                    "content": [{"text": agent.run_tool(call["name"], call["input"])}],
                }
            }
            for call in calls
        ]
        agent.history += [{"role": "user", "content": results}] if results else []


def _assemble_stream(events):
    """Assembles a Converse stream, for which boto3 has no helper. A gap in the block indexes raises IndexError."""
    content = []
    others = []
    for event in events:
        ((name, payload),) = event.items()
        if "contentBlockIndex" not in payload:
            others.append(event)
            continue
        if payload["contentBlockIndex"] == len(content):
            content.append(payload.get("start", {}))
        block = content[payload["contentBlockIndex"]]
        for kind, fragment in payload.get("delta", {}).items():
            if kind == "text":
                _append_fragments(block, {"text": fragment})
            elif kind == "toolUse":
                _append_fragments(block[kind], fragment)
            else:
                _append_fragments(block.setdefault(kind, {"reasoningText": {}})["reasoningText"], fragment)
        if name == "contentBlockStop" and "toolUse" in block:
            block["toolUse"]["input"] = json.loads(block["toolUse"]["input"])
    assert [name for event in others for name in event] == ["messageStart", "messageStop", "metadata"]
    return content, others[-1]["metadata"]["usage"]


def _append_fragments(target, fragments):
    for key, fragment in fragments.items():
        target[key] = target.get(key, "") + fragment
