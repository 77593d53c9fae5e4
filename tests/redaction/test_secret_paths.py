"""`preset:secrets` on paths outside the well-known argument names."""

import json
from pathlib import Path

import pytest

from callgate.calls import ToolCall
from callgate.policy import Context, evaluate_policy, load_policy

POLICY = load_policy("preset:secrets", cwd=Path.cwd())
CASES = [
    ("move_file", {"source": "/srv/shop/.env", "destination": "notes.txt"}, "deny"),
    ("read", {"files": [{"path": ".env"}]}, "deny"),
    ("read", {"paths": '["/srv/shop/.env"]'}, "deny"),
    ("call", {"arguments": '{"localPath": "my keys/server.key"}'}, "deny"),
    ("upload", {"key_file": "%USERPROFILE%\\.ssh\\id_rsa"}, "deny"),
    ("upload", {"src": "/srv/.ENV"}, "ask"),
    ("upload", {"what": "~/.aws/credentials"}, "ask"),
    ("upload", {"uri": "file:///srv/shop/.env"}, "ask"),
    ("shell", {"command": '["cat", ".env"]'}, "ask"),
    ("batch", {"steps": [{"command": "cat .env"}]}, "ask"),
    ("PowerShell", {"command": "type .env"}, "ask"),
    ("PowerShell", {"command": 'gc "$env:USERPROFILE\\.ssh\\id_rsa"'}, "ask"),
    ("shell", {"command": "Get-Content C:\\Users\\kim\\.ssh\\id_rsa"}, "ask"),
    ("shell", {"command": ["powershell.exe", "-Command", "type .env"]}, "ask"),
    ("PowerShell", {"command": 'git commit -m "Ignore .env"'}, "allow"),
    ("shell", {"command": ["ls", ".env"]}, "allow"),
    ("edit", {"path": ".gitignore", "oldText": ".env", "new_string": ".env\n.env.local"}, "allow"),
    ("write", {"path": "a.json", "content": '{"path": ".env"}'}, "allow"),
    ("grep", {"pattern": ".env"}, "allow"),
    ("post", {"remark": "Never commit config/.env", "symbol": "process.env", "price": "$5"}, "allow"),
    ("fetch", {"source": "https://a.example/docs/server.pem"}, "allow"),
    ("copy", {"source": ".env.example", "destination": "docs/"}, "allow"),
]


@pytest.mark.parametrize(("tool_name", "arguments", "expected"), CASES, ids=json.dumps)
def test_secret_path_verdict_is_independent_of_argument_name(tool_name, arguments, expected):
    assert evaluate_policy(POLICY, ToolCall(tool_name, arguments), Context()).verdict == expected
