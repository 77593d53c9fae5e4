"""Checks that the examples in docs/clients.md load, and that their clients' calls are gated."""

import json
import re

import anthropic
import ollama
import openai
import pytest
import yaml
from google import genai
from google.oauth2.credentials import Credentials

from callgate.config.load import load_config
from callgate.demo.mock_responses import Turn
from tests.support.apis.bedrock import NO_AWS_ACCOUNT
from tests.support.paths import REPOSITORY_ROOT

PAGE = (REPOSITORY_ROOT / "docs/clients.md").read_text()
LISTEN = "http://127.0.0.1:8484"
KEYS = dict.fromkeys(re.findall(r"\$\{(\w+)\}", PAGE), "held")
AWS_ACCOUNT = NO_AWS_ACCOUNT | {"AWS_ACCESS_KEY_ID": "HELD", "AWS_SECRET_ACCESS_KEY": "held"}
PROMPT = [{"role": "user", "content": "Hello"}]
BEARER, TOKEN = ("authorization", "Bearer held"), ("authorization", "Bearer own")
VERTEX = "projects/acme/locations/us-east5/publishers"

# Each entry has a client on the page, its API, the upstream path and the expected key header.
CONNECTIONS = [
    ("OPENAI_BASE_URL", "chat", "/v1/chat/completions", BEARER),
    ("ANTHROPIC_BASE_URL", "anthropic", "/v1/messages", ("x-api-key", "held")),
    ("GOOGLE_GEMINI_BASE_URL", "gemini", "/v1/models/m:(streamG|g)enerateContent", ("x-goog-api-key", "held")),
    ("OLLAMA_HOST", "ollama", "/api/chat", ("content-type", "application/json")),
    ("azure", "chat", "/openai/deployments/m/chat/completions", ("api-key", "held")),
    ("azure", "responses", "/openai/responses", ("api-key", "held")),
    ("azure_v1", "responses", "/openai/v1/responses", BEARER),
    ("foundry", "anthropic", "/anthropic/v1/messages", ("x-api-key", "held")),
    ("vertex_claude", "anthropic", f"/v1/{VERTEX}/anthropic/models/m:(streamR|r)awPredict", TOKEN),
    ("vertex_gemini", "gemini", f"/v1beta1/{VERTEX}/google/models/m:(streamG|g)enerateContent", TOKEN),
    ("openrouter", "chat", "/api/v1/chat/completions", BEARER),
    ("openrouter_claude", "anthropic", "/api/v1/messages", BEARER),
]
DENIALS = {  # The exception types for unstreamed and streamed requests.
    "chat": (openai.PermissionDeniedError, openai.APIError),
    "responses": (openai.PermissionDeniedError, openai.APIError),
    "anthropic": (anthropic.PermissionDeniedError, anthropic.APIStatusError),
    "ollama": (ollama.ResponseError, ollama.ResponseError),
    "gemini": (genai.errors.ClientError, genai.errors.ClientError),
}


def extract_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def send_request(client, api, streamed):
    """Sends one request, and returns the complete response as JSON text."""
    if api == "gemini":
        send = client.models.generate_content_stream if streamed else client.models.generate_content
        response = send(model="m", contents="Hello")
    elif api == "ollama":
        response = client.chat("m", PROMPT, stream=streamed)
    elif api == "responses":
        response = client.responses.create(model="m", input="Hello", stream=streamed)
    else:
        resource = client.chat.completions if api == "chat" else client.messages
        response = resource.create(model="m", messages=PROMPT, max_tokens=9, stream=streamed)
    return "".join(part.model_dump_json() for part in (response if streamed else [response]))


@pytest.fixture(scope="module")
def clients(provider, module_proxy_factory):
    """The page's clients, pointed at a proxy whose upstreams are the page's with the mock provider's address."""
    upstreams = {}
    for text in extract_code_blocks("yaml"):
        upstreams |= yaml.safe_load(text)["upstreams"]
    for upstream in upstreams.values():
        upstream["url"] = re.sub(r"^\w+://[^/]+", provider.url, upstream["url"])
    upstreams["bedrock"]["aws_region"] = "us-east-1"
    url = module_proxy_factory({"rules": [{"allow": "look"}]}, upstreams=upstreams, env=KEYS | AWS_ACCOUNT).url
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        for name, value in re.findall(r"export (\w+)=(\S+)", extract_code_blocks("sh")[0]):
            patch.setenv(name, value.replace(LISTEN, url))
        namespace = {
            "credentials": Credentials("own"),  # Never expires, so no token refresh is sent to Google.
            "OPENAI_BASE_URL": openai.OpenAI(api_key="unused"),
            "ANTHROPIC_BASE_URL": anthropic.Anthropic(api_key="unused"),
            "GOOGLE_GEMINI_BASE_URL": genai.Client(api_key="unused", vertexai=False),
            "OLLAMA_HOST": ollama.Client(),
            "openrouter": openai.OpenAI(base_url=f"{url}/openrouter/v1", api_key="unused"),
            "openrouter_claude": anthropic.Anthropic(base_url=f"{url}/openrouter", api_key="unused"),
        }
        for name, value in NO_AWS_ACCOUNT.items():
            patch.setenv(name, value)
        namespace["key"] = "unused"
        for example in extract_code_blocks("python"):
            exec(example.replace(LISTEN, url), namespace)
    assert namespace["bedrock"].meta.endpoint_url.startswith(f"{url}/")
    for name, api, *_ in CONNECTIONS:  # Checked first, so that a wrong example cannot reach a real provider.
        target = namespace[name]._api_client._http_options if api == "gemini" else namespace[name]
        target = target._client if api == "ollama" else target
        assert str(target.base_url).startswith(f"{url}/")
    return namespace


@pytest.mark.parametrize("text", extract_code_blocks("yaml"), ids=lambda text: text.split()[1].rstrip(":"))
def test_config_example_loads(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    config = load_config(tmp_path / "config.yaml", environ=KEYS)
    written = {name: upstream["url"] for name, upstream in yaml.safe_load(text)["upstreams"].items()}
    assert {name: upstream.url for name, upstream in config.upstreams.items()} == written


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("name", "api", "path", "key"), CONNECTIONS, ids=[f"{c[0]}-{c[1]}" for c in CONNECTIONS])
def test_documented_client_reaches_provider_and_is_gated(clients, provider, name, api, path, key, streamed):
    provider.set_script(Turn("Here.", [("look", {})]), Turn("Here.", [("erase", {})]))
    assert '"name":"look"' in send_request(clients[name], api, streamed)
    with pytest.raises(DENIALS[api][streamed], match="tool_call_denied") as denial:
        send_request(clients[name], api, streamed)
    assert denial.type is DENIALS[api][streamed]
    seen = provider.requests[0]
    assert re.fullmatch(path, seen.path.partition("?")[0])
    assert key in seen.headers.items()
    assert "unused" not in str(seen.headers)


def test_bedrock_client_requests_are_signed_and_gated(clients, provider):
    provider.set_script(Turn("Here.", [("erase", {})]))
    assert str(clients["bedrock_claude"].base_url).startswith(clients["bedrock"].meta.endpoint_url)
    with pytest.raises(clients["bedrock"].exceptions.AccessDeniedException, match="tool_call_denied"):
        clients["bedrock"].converse(modelId="m", messages=[])
    with pytest.raises(anthropic.PermissionDeniedError, match="tool_call_denied"):
        clients["bedrock_claude"].messages.create(model="anthropic.m", messages=PROMPT, max_tokens=9)
    assert ["Credential=HELD/" in seen.headers["authorization"] for seen in provider.requests] == [True, True]


def test_documented_versions_match_pinned_versions():
    listed = set(re.findall(r"^\| `(\S+)`[^|]*\| ([\d.]+) \|", PAGE, re.MULTILINE))
    python = re.findall(
        r"([\w-]+)(?:\[.*\])?==(\S+)", (REPOSITORY_ROOT / "dev/interop/clients/requirements.txt").read_text()
    )
    javascript = json.loads((REPOSITORY_ROOT / "dev/interop/clients/package.json").read_text())["dependencies"]
    assert listed == {*python, *javascript.items()}
    assert (
        f"llama.cpp={re.search(r'build ([0-9]+)', PAGE)[1]}=" in (REPOSITORY_ROOT / "dev/interop/llama/run").read_text()
    )
