"""boto3 and Anthropic's Bedrock client, through a proxy that signs with its own AWS credentials."""

import base64
import json

import anthropic
import pytest
import trustme
from botocore.exceptions import ClientError, EventStreamError

from callgate.config.identity import compute_key_digest
from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.demo.mock_responses.bedrock import MODEL
from callgate.wire.dialects.bedrock.eventstream import encode_exception_message
from tests.support.apis.bedrock import create_anthropic_bedrock_client, create_boto3_client
from tests.support.clouds import REGION, SECRET_KEYS, SESSION_TOKEN, get_signature_error, require_signature
from tests.support.provider import RawResponse, build_raw_json, build_raw_stream
from tests.support.sdks import ERRORS, Agent

POLICY = {"version": 1, "rules": [{"allow": "read"}, {"deny": "wipe", "on_deny": "retry"}]}
READ = ("read", {"path": "/app/a"})
ARN = "arn:aws:bedrock:eu-west-1:123456789012"
MESSAGES = [{"role": "user", "content": [{"text": "Go"}]}]
INVOKE_BODY = json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": []})
((KEY_ID, SECRET_KEY),) = SECRET_KEYS.items()
ACCOUNT = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY, "AWS_SESSION_TOKEN": SESSION_TOKEN}

parametrize_apis = pytest.mark.parametrize("api", ["converse", "invoke"])
parametrize_streaming = pytest.mark.parametrize("streamed", [True, False])


def build_upstreams(provider):
    return {
        "bedrock": {"url": provider.url, "credentials": "aws", "aws_region": REGION},
        "keyed": {"url": provider.url, "api_key": "bedrock-api-key"},
    }


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, provider):
    prices = {"demo": {"input": 1, "output": 2}}
    return module_proxy_factory(
        POLICY, upstreams=build_upstreams(provider), env=ACCOUNT, prices=prices, limits={"event_bytes": 9999}
    )


@pytest.fixture
def bedrock_client(proxy):
    with create_boto3_client(f"{proxy.url}/bedrock") as client:
        yield client


@parametrize_apis
@parametrize_streaming
def test_allowed_tool_loop_is_signed_only_with_callgate_credentials(proxy, provider, api, streamed):
    provider.set_script(*require_signature(Turn("Looking.", [READ]), Turn("Found it.", id="two")))
    agent = Agent(f"{proxy.url}/bedrock", streamed)
    assert agent.send_prompt(api) == "Found it."
    assert agent.executed_calls == [READ]
    assert [seen.headers["x-amz-security-token"] for seen in provider.requests] == [SESSION_TOKEN] * 2
    assert "of-the-app" not in str([seen.headers for seen in provider.requests])


@parametrize_apis
@parametrize_streaming
def test_denied_call_raises_callgate_message_in_sdk(proxy, provider, api, streamed):
    provider.set_script(*require_signature(Turn("Looking.", [READ]), Turn("Paying.", [("pay", {})], id="two")))
    agent = Agent(f"{proxy.url}/bedrock", streamed)
    with pytest.raises(ERRORS, match="Callgate: The call to pay was denied"):
        agent.send_prompt(api)
    assert agent.executed_calls == [READ]


@parametrize_apis
def test_retry_request_gets_new_signature(proxy, provider, api):
    provider.set_script(*require_signature(Turn("", [("wipe", {})]), Turn("I will not.", id="two")))
    assert Agent(f"{proxy.url}/bedrock").send_prompt(api) == "I will not."
    assert len({seen.headers["authorization"] for seen in provider.requests}) == 2


def test_mock_rejects_signature_of_modified_request(bedrock_client, provider):
    provider.set_script(Turn("Hi."))
    bedrock_client.converse(modelId=MODEL, messages=MESSAGES)
    (seen,) = provider.requests
    assert get_signature_error(seen) is None
    seen.body += b" "
    assert "does not match" in get_signature_error(seen)


@pytest.mark.parametrize(
    "model",
    [
        "anthropic.claude-x-v1:0",
        f"{ARN}:inference-profile/global.anthropic.claude-x-v1:0",
        f"{ARN}:application-inference-profile/a1b2c3",
    ],
)
def test_model_is_accepted_as_id_or_arn(proxy, bedrock_client, provider, model):
    provider.set_script(*require_signature(Turn("Hi.")))
    response = bedrock_client.converse(modelId=model, messages=MESSAGES)
    headers = response["ResponseMetadata"]["HTTPHeaders"]
    assert proxy.wait_for_records(build_raw_json(None, **headers))[-1]["model"] == model
    assert (
        json.load(bedrock_client.invoke_model(modelId=model, body=INVOKE_BODY)["body"])["content"][0]["text"] == "Hi."
    )
    with create_anthropic_bedrock_client(f"{proxy.url}/bedrock") as client:
        assert client.messages.create(model=model, max_tokens=9, messages=[]).content[0].text == "Hi."


def test_signature_covers_query_string(proxy, provider):
    provider.set_script(*require_signature(build_raw_json({"inferenceProfileSummaries": []})))
    assert proxy.http.get(f"{proxy.url}/bedrock/inference-profiles?type=SYSTEM&nextToken=a%2Fb%3D").status_code == 200


def test_token_usage_and_cost_are_audited(proxy, provider):
    usage = {"inputTokens": 10, "outputTokens": 5, "cacheReadInputTokens": 100, "cacheWriteInputTokens": 20}
    provider.set_script(build_raw_json(mock_responses.build_body("converse", Turn("Hi.")) | {"usage": usage}))
    stats = proxy.wait_for_records(proxy.send_request("converse", streamed=False, upstream="bedrock"))[-1]["stats"]
    assert (stats["input_tokens"], stats["cached_tokens"], stats["cache_write_tokens"]) == (130, 100, 20)
    assert stats["total_cost_usd"] == pytest.approx(140e-6)


def test_upstream_api_key_replaces_client_signature(proxy, provider):
    provider.set_script(Turn("Hi."))
    assert Agent(f"{proxy.url}/keyed").send_prompt("converse") == "Hi."
    (seen,) = provider.requests
    assert seen.headers["authorization"] == "Bearer bedrock-api-key"
    assert not [name for name in seen.headers if name.startswith("x-amz-")]


@pytest.mark.parametrize(
    "model", ["amazon.titan-embed-text-v2:0", "us.cohere.embed-v4:0", "amazon.nova-canvas-v1:0", "stability.sd3-v1:0"]
)
def test_embedding_and_image_models_pass_through_unless_response_has_tool_call(bedrock_client, provider, model):
    provider.set_script(
        *require_signature(
            build_raw_json({"embedding": [1]}), build_raw_json(mock_responses.build_body("converse", Turn("", [READ])))
        )
    )
    assert json.load(bedrock_client.invoke_model(modelId=model, body="{}")["body"]) == {"embedding": [1]}
    with pytest.raises(ClientError, match="tool call on a route that is not gated"):
        bedrock_client.invoke_model(modelId=model, body="{}")


@pytest.mark.parametrize(
    ("model", "body"),
    [
        ("amazon.nova-pro-v1:0", INVOKE_BODY),
        ("openai.gpt-oss-120b-1:0", INVOKE_BODY),
        ("meta.anthropic.x/amazon.titan-embed-text-v2:0", "{}"),
        (f"{ARN}:imported-model/anthropic.x", INVOKE_BODY),
        (f"{ARN}:application-inference-profile/a1b2c3", '{"messages": []}'),
        ("anthropic.claude-v2", '{"prompt": "Hi"}'),
    ],
)
def test_unsupported_model_format_is_rejected(bedrock_client, provider, model, body):
    provider.set_script(Turn("Hi."))
    for invoke in (bedrock_client.invoke_model, bedrock_client.invoke_model_with_response_stream):
        with pytest.raises(bedrock_client.exceptions.AccessDeniedException, match="route_refused"):
            invoke(modelId=model, body=body)
    assert provider.requests == []


def test_non_anthropic_response_from_arn_model_is_withheld(bedrock_client, provider):
    provider.set_script(build_raw_json(mock_responses.build_body("chat", Turn("", [("pay", {})]))))
    with pytest.raises(ClientError, match="not a message of Anthropic's"):
        bedrock_client.invoke_model(modelId=f"{ARN}:provisioned-model/a1b2c3", body=INVOKE_BODY)


def test_boto3_parses_error_raised_before_route_resolution(proxy):
    with create_boto3_client(f"{proxy.url}/nowhere") as client:
        with pytest.raises(client.exceptions.ResourceNotFoundException, match="no upstream `nowhere`"):
            client.converse(modelId=MODEL, messages=MESSAGES)
        with pytest.raises(ClientError, match="no upstream `nowhere`"):
            client.list_async_invokes()


def test_provider_credential_is_redacted_from_bedrock_errors(bedrock_client, provider):
    page = {"message": f"The canonical string was x-amz-security-token:{SESSION_TOKEN}"}
    provider.set_script(
        build_raw_json(page, 429, x_amzn_errortype="ThrottlingException"), RawResponse(b"<h1>Down</h1>", 502)
    )
    with pytest.raises(bedrock_client.exceptions.ThrottlingException, match=r"x-amz-security-token:\[key\]$"):
        bedrock_client.converse(modelId=MODEL, messages=MESSAGES)
    with pytest.raises(ClientError, match="<h1>Down</h1>"):
        bedrock_client.converse(modelId=MODEL, messages=MESSAGES)


def test_provider_credential_is_redacted_from_tool_results_including_count_tokens(proxy, bedrock_client, provider):
    document = {"format": "txt", "name": "env", "source": {"bytes": SECRET_KEY.encode()}}
    content = [{"text": SECRET_KEY}, {"json": {"name": SESSION_TOKEN}}, {"document": document}]
    messages = [{"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": content}}]}]
    result = {"type": "tool_result", "tool_use_id": "a", "content": SECRET_KEY}
    provider.set_script(
        *require_signature(
            build_raw_json(mock_responses.build_body("converse", Turn("Hi."))), build_raw_json({"inputTokens": 3})
        )
    )
    bedrock_client.converse(modelId=MODEL, messages=messages)
    assert bedrock_client.count_tokens(modelId=MODEL, input={"converse": {"messages": messages}})["inputTokens"] == 3
    with create_anthropic_bedrock_client(f"{proxy.url}/bedrock") as client:
        client.messages.count_tokens(model=MODEL, messages=[{"role": "user", "content": [result]}])

    placeholder = "[callgate-redacted:known-value]"
    document["source"]["bytes"] = base64.b64encode(placeholder.encode()).decode()
    content[:2] = [{"text": placeholder}, {"json": {"name": placeholder}}]
    converse_body, counted, encoded = (seen.json for seen in provider.requests)
    assert converse_body["messages"] == counted["input"]["converse"]["messages"] == messages
    decoded = json.loads(base64.b64decode(encoded["input"]["invokeModel"]["body"]))
    assert decoded["messages"][0]["content"] == [result | {"content": placeholder}]


@parametrize_apis
@pytest.mark.parametrize(
    ("corrupt_frame", "expected_message"),
    [
        (lambda frame: frame[:-1] + bytes([frame[-1] ^ 1]), "wrong checksum"),
        (lambda frame: frame[:-3], "stream_cut"),
        (lambda frame: encode_exception_message(b"throttlingException", b" " * 10_000)[:100], "limits.event_bytes"),
        (lambda frame: encode_exception_message(b"throttlingException", b'{"message":"Slow down."}'), "Slow down"),
    ],
)
def test_invalid_last_frame_releases_no_call_and_sdk_raises(proxy, provider, api, corrupt_frame, expected_message):
    *frames, last = mock_responses.build_frames(api, Turn("Looking.", [READ]))
    provider.set_script(build_raw_stream(api, [*frames, corrupt_frame(last)]))
    agent = Agent(f"{proxy.url}/bedrock")
    with pytest.raises((EventStreamError, anthropic.APIStatusError), match=expected_message):
        agent.send_prompt(api)
    assert agent.executed_calls == []


@pytest.mark.parametrize("has_tls", [False, True])
def test_bedrock_clients_authenticate_with_callgate_key(proxy_factory, provider, monkeypatch, tmp_path, has_tls):
    """boto3 sends a bearer token only over TLS. Without that, the key goes in Callgate's own header."""
    key = "callgate-key-of-the-app"
    settings = {"identity": {"keys": [{"sha256": compute_key_digest(key), "user": "ann"}]}}
    if has_tls:
        authority = trustme.CA()
        certificate = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
        certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
        settings["tls"] = {"cert_file": str(tmp_path / "cert.pem"), "key_file": str(tmp_path / "key.pem")}
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    proxy = proxy_factory(POLICY, upstreams=build_upstreams(provider), env=ACCOUNT, **settings)
    url = f"{'https' if has_tls else 'http'}://127.0.0.1:{proxy.port}/bedrock"
    provider.set_script(*require_signature(Turn("Hi.")))
    with create_boto3_client(url) as client, pytest.raises(ClientError, match="is unknown"):
        client.converse(modelId=MODEL, messages=MESSAGES)

    if has_tls:
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", key)
    with create_boto3_client(url) as client:
        if not has_tls:
            client.meta.events.register(
                "before-send", lambda request, **_: request.headers.update({"X-Callgate-Key": key})
            )
        assert client.converse(modelId=MODEL, messages=MESSAGES)["stopReason"] == "end_turn"
    with create_anthropic_bedrock_client(url, key) as client:
        assert client.messages.create(model=MODEL, max_tokens=9, messages=[]).stop_reason == "end_turn"
    assert key not in str([seen.headers for seen in provider.requests])
