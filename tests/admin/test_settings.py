"""Validation of combinations of approval settings."""

import pytest

from callgate.config.load import load_config
from callgate.yamlfile import FileError


@pytest.fixture
def load(tmp_path):
    def load_text(text, **environ):
        (tmp_path / "config.yaml").write_text(f"admin: {{}}\n{text}")
        return load_config(tmp_path / "config.yaml", environ=environ)

    return load_text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("approvals: {timeout: 2h}", r"config.yaml:2: `approvals.timeout` is above `limits.total` \(3600s\)"),
        ("approvals: {timeout: 6m}\nlimits: {preset: short}", r"above `limits.total` \(300s\)"),
        ("approvals: {keep: 8h}", "`approvals.keep` needs `admin.token`"),
        ("approvals:\n  approvers:", "expected `user`, `role` or `not`"),
    ],
)
def test_conflicting_settings_are_rejected(load, text, cause):
    with pytest.raises(FileError, match=cause):
        load(text)


@pytest.mark.parametrize("text", ["approvals: {timeout: 1h}", "approvals: {}\nlimits: {total: 30s}"])
def test_timeout_within_total_limit_or_unset_is_accepted(load, text):
    assert load(text).approvals


def test_approvers_can_be_excluded_by_a_variable(load):
    assert load("", CALLGATE_APPROVALS__APPROVERS__NOT__ROLE="guest").approvals.approvers.not_.role == ["guest"]
