"""Every endpoint of the official SDKs is explicitly classified. A route added by an SDK upgrade fails here."""

import re
from pathlib import Path

import anthropic
import ollama
import openai
import pytest
from google import genai

from tests.support.routes import classify_route

# Matches the route in a generated method of the OpenAI and Anthropic SDKs.
STAINLESS_CALL = re.compile(
    r'self\._(get|post|delete|patch|put)(_api_list)?\(\s*(?:path_template\(\s*)?f?"([^"?]+)(.*?)\n {8}\)', re.S
)
GOOGLE_CALL = re.compile(r"path = \(?\s*'([^'?]+)[^']*'.*?request(?:_streamed)?\(\s*'(\w+)'", re.S)
GOOGLE_GENERATED_CALL = re.compile(r'method="(\w+)",\s*path="(/[^"]+)"')
OLLAMA_CALL = re.compile(r"'(GET|HEAD|POST|DELETE)',\s*f?'(?:https://ollama\.com)?(/[^']+)'")
# Google's SDK builds a path from a resource name, which includes its collection.
GOOGLE_NAMES = {
    "caches": "cachedContents/x",
    "documents": "fileSearchStores/x/documents/x",
    "file_search_stores": "fileSearchStores/x",
    "models": "models/x",
    "tunings": "tuningJobs/x",
}
GOOGLE_PLACEHOLDERS = {
    "{model}": "models/x",
    "{resourceName}": "models/x",
    "{models_url}": "models",
    "{operationName}": "models/x/operations/x",
    "{file_search_store_name}": "fileSearchStores/x",
    "{parent}/documents": "fileSearchStores/x/documents",
    "{{api_version}}": "v1beta",
    "{api_version}": "v1beta",
}


def fill_placeholders(path):
    return re.sub(r"\{\w+\}", "x", path)


def find_stainless_endpoints(package, prefix):
    for file in Path(package.__file__).with_name("resources").rglob("*.py"):
        for method, _, path, rest in STAINLESS_CALL.findall(file.read_text()):
            verb = "POST" if 'method="post"' in rest else method.upper()
            yield f"{verb} {prefix}{fill_placeholders(path)}"


def find_google_endpoints():
    directory = Path(genai.__file__).parent
    for file in directory.glob("[a-z]*.py"):
        for path, method in GOOGLE_CALL.findall(file.read_text()):
            names = {"{name}": GOOGLE_NAMES[file.stem]} if path.startswith("{name}") else {}
            for placeholder, text in (GOOGLE_PLACEHOLDERS | names).items():
                path = path.replace(placeholder, text)
            yield f"{method.upper()} {'' if path.startswith('upload/') else '/v1beta'}/{fill_placeholders(path)}"
    for file in directory.glob("_*/*.py"):
        for method, path in GOOGLE_GENERATED_CALL.findall(file.read_text()):
            yield f"{method} {fill_placeholders(path.replace('{api_version}', 'v1beta'))}"


def find_ollama_endpoints():
    for method, path in OLLAMA_CALL.findall(Path(ollama.__file__).with_name("_client.py").read_text()):
        yield f"{method} {fill_placeholders(path)}"


@pytest.mark.parametrize(
    ("endpoints", "min_count", "gated"),
    [
        (find_stainless_endpoints(openai, "/v1"), 400, {"chat", "responses"}),
        (find_stainless_endpoints(anthropic, ""), 300, {"anthropic"}),
        (find_google_endpoints(), 70, {"gemini", "interactions"}),
        (find_ollama_endpoints(), 15, {"ollama"}),
    ],
    ids=["openai", "anthropic", "google", "ollama"],
)
def test_every_official_sdk_endpoint_is_classified(endpoints, min_count, gated):
    kinds = {line: classify_route(line) for line in endpoints}
    assert len(kinds) >= min_count, "the SDK's source has changed its shape"
    assert sorted(line for line, each in kinds.items() if each == "unknown") == []
    assert gated | {"passed", "refused"} <= set(kinds.values())
