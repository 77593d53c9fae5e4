"""Checks that apply to every docs page. The policy, config and audit pages have their own tests."""

import re
import subprocess
import sys

import pytest

from callgate.demo.mock_responses import Turn
from callgate.errors import STATUS_BY_CODE
from callgate.policy import load_policy
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.proxy import CALLGATE, build_clean_environment

PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
LISTEN = "http://127.0.0.1:8484"


def extract_anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
        for title in re.findall(r"(?m)^#+ (.+)", page.read_text())
    }


def extract_code_blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (REPOSITORY_ROOT / page).read_text())


def run_app(page, proxy):
    """Runs the first Python example of `page` against `proxy`, and returns its output."""
    code, *_ = extract_code_blocks(page, "python")
    assert LISTEN in code  # Otherwise it could reach a real provider.
    command = [sys.executable, "-c", code.replace(LISTEN, proxy.url)]
    done = subprocess.run(command, env=build_clean_environment(OPENAI_API_KEY="unused"), capture_output=True, text=True)
    return done.stdout + done.stderr


def normalize_output(text):
    """Returns `text` without timestamps, request ids and line breaks."""
    return " ".join(re.sub(r"\d{4}-\d\d-\d\d [\d:]+|(?<=request[ =])\w+", "", text).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in extract_anchors(target), f"{path}#{anchor}"


def test_readme_links_every_docs_page():
    readme = (REPOSITORY_ROOT / "README.md").read_text()
    assert [page.name for page in REPOSITORY_ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", ["README.md", "docs/denials.md"])
def test_documented_policy_passes_embedded_tests(page, tmp_path):
    (text,) = extract_code_blocks(page, "yaml")
    (tmp_path / "policy.yaml").write_text(text)
    assert load_policy(str(tmp_path / "policy.yaml"), cwd=tmp_path).tests


def test_readme_error_and_log_line_match_actual_output(proxy_factory, provider):
    provider.set_script(Turn("", [("read_file", {"path": ".env"})]))
    proxy = proxy_factory((REPOSITORY_ROOT / "policies/example.yaml").read_text())
    error, line = extract_code_blocks("README.md", "text")
    assert normalize_output(error) in normalize_output(run_app("README.md", proxy))
    wait_until(lambda: any(record["type"] == "tool_use" for record in proxy.read_records()))
    log = subprocess.check_output([*CALLGATE, "audit", "tail", proxy.directory / "stdout"], text=True)
    assert normalize_output(line) in normalize_output(log)


def test_denials_page_output_matches_actual_output(proxy_factory, provider):
    provider.set_script(Turn("", [("delete_file", {})]))
    proxy = proxy_factory(*extract_code_blocks("docs/denials.md", "yaml"))
    (shown,) = extract_code_blocks("docs/denials.md", "text")
    assert normalize_output(run_app("docs/denials.md", proxy)) == normalize_output(shown)


def test_every_error_code_is_documented():
    page = (REPOSITORY_ROOT / "docs/gate.md").read_text()
    assert [code for code in STATUS_BY_CODE if f"`{code}`" not in page] == []
