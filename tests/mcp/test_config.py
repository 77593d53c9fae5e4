"""The settings of an MCP upstream."""

import json

import pytest

from callgate.config.load import load_config
from callgate.errors import UserError

URL = "https://shop.example.com/mcp"


@pytest.mark.parametrize(
    ("upstreams", "expected"),
    [
        ({"openai": {"protocol": "mcp", "url": URL}}, "rename this MCP upstream"),
        ({"shop": {"url": URL, "tool_prefix": "shop_"}}, "no effect without `protocol: mcp`"),
        ({"shop": {"protocol": "mcp", "url": URL, "pass_through": "POST /x"}}, "no effect with `protocol: mcp`"),
    ],
)
def test_conflicting_settings_are_refused(tmp_path, upstreams, expected):
    file = tmp_path / "config.yaml"
    file.write_text(json.dumps({"upstreams": upstreams}))
    with pytest.raises(UserError, match=expected):
        load_config(file, environ={})
