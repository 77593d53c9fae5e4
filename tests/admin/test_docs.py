"""The examples in the docs pages about the admin listener."""

import re

import pytest
import yaml

from callgate.approvals.grants.file import GrantFile
from callgate.config.load import load_config
from callgate.policy import load_policy
from tests.support.approvals.calls import TOKEN
from tests.support.paths import REPOSITORY_ROOT

DOCS = REPOSITORY_ROOT / "docs"
PAGES = ("approvals.md", "console.md", "metrics.md", "slack.md")
ENVIRONMENT = {
    "ADMIN_TOKEN": TOKEN,
    "STORE_URL": "valkey://127.0.0.1:1/0",
    "SLACK_WEBHOOK_URL": "http://127.0.0.1:1/hook",
    "SLACK_BOT_TOKEN": "xoxb-token-under-test",
    "SLACK_APP_TOKEN": "xapp-token-under-test",
    "WEBHOOK_SECRET": "webhook-secret-under-test",
}


def extract_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("example", [each for page in PAGES for each in extract_examples(page, "yaml")])
def test_documented_yaml_example_loads(example, tmp_path):
    (file := tmp_path / "example.yaml").write_text(example)
    if example.startswith("# policy.yaml"):
        assert bool(load_policy(str(file), cwd=tmp_path).approvers) is ("approvers" in example)
    elif example.startswith("# remembered.yaml"):
        assert GrantFile(file).read_entries()
    else:
        assert load_config(file, environ=ENVIRONMENT).admin.listen.port == 8485


@pytest.mark.anyio
async def test_runbook_alert_reads_series_that_starts_at_zero(admin):
    [rule] = yaml.safe_load(extract_examples("incidents.md", "yaml")[-1])["groups"][0]["rules"]
    metric, verdict = re.search(r'callgate_(\w+)\{verdict="(\w+)"', rule["expr"]).groups()
    assert (await admin.get_samples())[metric, "false", verdict] == 0
