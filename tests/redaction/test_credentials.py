"""The credential formats of `preset:secrets`. Samples are generated at run time, so that secret scanners do not flag
them.
"""

import json
import random
import string
from pathlib import Path

import pytest

from callgate.audit.writing.masking import Masker
from callgate.policy import load_policy
from callgate.redaction.scanner import SecretScanner

PATTERNS = load_policy("preset:secrets", cwd=Path.cwd()).redact
SCANNER = SecretScanner(PATTERNS)
HEX = "0123456789abcdef"
UPPER = string.ascii_uppercase + "234567"


def generate_random_text(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def build_pem(body, label="RSA PRIVATE KEY"):
    return f"-----BEGIN {label}-----\n{body}\n-----END {label}-----"


KEY_LINES = "\n".join([generate_random_text(64), generate_random_text(64), generate_random_text(10) + "=="])
# Each sample is a kind, the text before the secret, the secret, and the text after it.
SAMPLES = [
    ("private-key", "", build_pem(KEY_LINES), ""),
    ("private-key", "", build_pem("Proc-Type: 4,ENCRYPTED\r\nDEK-Info: AES-128-CBC,0A\r\n\r\n" + KEY_LINES), ""),
    ("private-key", "", build_pem(KEY_LINES, "OPENSSH PRIVATE KEY").replace("\n", "\nid_rsa-12-"), ""),
    (
        "private-key",
        "",
        build_pem(f"     2\t{generate_random_text(64)}\n     3\t{generate_random_text(64)}").partition("\n---")[0],
        "",
    ),
    (
        "private-key",
        "",
        build_pem(f"keys/a.pem-{generate_random_text(64)}\nkeys/a.pem-{generate_random_text(64)}").partition("\n---")[
            0
        ],
        "",
    ),
    ("age-key", "", "AGE-SECRET-KEY-1" + generate_random_text(58, UPPER), ""),
    ("anthropic-key", "", f"sk-ant-api03-{generate_random_text(93)}AA", ""),
    ("aws-key", "", "AKIA" + generate_random_text(16, UPPER), ""),
    ("aws-secret", "aws_secret_access_key = ", generate_random_text(39) + "/", ""),
    ("aws-secret", '"SecretAccessKey": "', generate_random_text(39) + "+", '"'),
    ("azure-key", "AccountKey=", generate_random_text(86) + "==", ";"),
    ("azure-secret", "", "abc8Q~" + generate_random_text(34), ""),
    ("databricks-token", "", "dapi" + generate_random_text(32, HEX), ""),
    ("digitalocean-token", "", "dop_v1_" + generate_random_text(64, HEX), ""),
    ("docker-token", "", "dckr_pat_" + generate_random_text(27), ""),
    ("github-token", "\x1b[0m", "ghp_" + generate_random_text(36), ""),
    ("github-token", "", f"github_pat_{generate_random_text(22)}_{generate_random_text(59)}", ""),
    ("gitlab-token", "", "glpat-" + generate_random_text(20), ""),
    ("google-key", "", "AIza" + generate_random_text(35), ""),
    ("grafana-token", "", f"glsa_{generate_random_text(32)}_{generate_random_text(8, HEX)}", ""),
    ("groq-key", "", "gsk_" + generate_random_text(52), ""),
    ("huggingface-token", "", "hf_" + generate_random_text(34), ""),
    ("jwt", "Bearer ", f"eyJ{generate_random_text(20)}.eyJ{generate_random_text(40)}.{generate_random_text(43)}", ""),
    ("linear-key", "", "lin_api_" + generate_random_text(40), ""),
    ("notion-token", "", "ntn_" + generate_random_text(46), ""),
    ("npm-token", "", "npm_" + generate_random_text(36), ""),
    ("openai-key", "", "sk-proj-" + generate_random_text(156), ""),
    ("openai-key", "", "sk-" + generate_random_text(48), ""),
    ("openrouter-key", "", "sk-or-v1-" + generate_random_text(64, HEX), ""),
    ("perplexity-key", "", "pplx-" + generate_random_text(48), ""),
    ("pypi-token", "", "pypi-AgEIcHlwaS5vcmc" + generate_random_text(100), ""),
    ("sendgrid-key", "", f"SG.{generate_random_text(22)}.{generate_random_text(43)}", ""),
    ("shopify-token", "", "shpat_" + generate_random_text(32, HEX), ""),
    ("slack-token", "", f"xoxb-{generate_random_text(12, string.digits)}-{generate_random_text(24)}", ""),
    (
        "slack-webhook",
        "https://hooks.slack.com/services/",
        f"T{generate_random_text(9, UPPER)}/B{generate_random_text(9, UPPER)}/{generate_random_text(24)}",
        "",
    ),
    ("stripe-key", "", "sk_live_" + generate_random_text(99), ""),
    ("supabase-key", "", "sbp_" + generate_random_text(40, HEX), ""),
    ("vault-token", "", "hvs." + generate_random_text(90), ""),
    ("xai-key", "", "xai-" + generate_random_text(80), ""),
    ("url-password", "postgres://app:", generate_random_text(16), "@db/shop"),
    ("url-password", "postgres://app:", f"password@{generate_random_text(6)}${generate_random_text(5)}", "@db/shop"),
    ("url-password", "redis://:", "$" + generate_random_text(9), "@cache"),
    ("connection-password", "jdbc:mysql://db:3306?user=a@b&password=", generate_random_text(12), "&ssl=true"),
    ("connection-password", "Server=db;User Id=sa;Password=", generate_random_text(12) + "!", ";"),
    ("connection-password", "Server=db; User Id=sa; Password=", generate_random_text(12), ""),
    ("connection-password", "host=db user=app password=", generate_random_text(12), " sslmode=require"),
    ("url-token", "https://a.example/b?sv=1&sig=", generate_random_text(40) + "%3D", "&se=2"),
    ("aws-secret", "&X-Amz-Security-Token=", generate_random_text(90) + "%2B" + generate_random_text(9), "&a=1"),
    ("aws-key", "id: \x1b[1;32m", "AKIA" + generate_random_text(16, UPPER), "\x1b[0m"),
    ("aws-key", "b'\\x1b[32m", "AKIA" + generate_random_text(16, UPPER), "'"),
    ("aws-key", "", "ABSK" + generate_random_text(120), ""),
    ("openai-key", "\x1b[01;31m\x1b[K", "sk-\x1b[m\x1b[Kproj-" + generate_random_text(60), ""),
    (
        "github-token",
        "",
        f"ghs_12345_eyJ{generate_random_text(20)}.eyJ{generate_random_text(200)}.{generate_random_text(86)}",
        "",
    ),
    ("google-key", "https://a.example/keys/", "AIza" + generate_random_text(35), "?a=1"),
    ("provider-key", "", f"sk-sp-{generate_random_text(18)}.{generate_random_text(32)}", "."),
    ("airtable-token", "", f"pat{generate_random_text(14)}.{generate_random_text(64, HEX)}", ""),
    ("atlassian-token", "", "ATATT3" + generate_random_text(186), ""),
    ("cerebras-key", "", "csk-" + generate_random_text(48, HEX), ""),
    ("discord-token", "Bot ", f"MT{generate_random_text(24)}.{generate_random_text(6)}.{generate_random_text(38)}", ""),
    ("discord-webhook", "https://discord.com/api/webhooks/123/", generate_random_text(68), ""),
    ("doppler-token", "", "dp.st.dev." + generate_random_text(43), ""),
    ("fireworks-key", "", "fw_" + generate_random_text(24), ""),
    ("fly-token", "", "fm2_" + generate_random_text(200), ""),
    ("heroku-key", "", "HRKU-AA" + generate_random_text(58), ""),
    ("langsmith-key", "", f"lsv2_pt_{generate_random_text(32, HEX)}_{generate_random_text(10, HEX)}", ""),
    ("nvidia-key", "", "nvapi-" + generate_random_text(64), ""),
    ("onepassword-token", "", "ops_eyJ" + generate_random_text(300), ""),
    ("pinecone-key", "", f"pcsk_{generate_random_text(6)}_{generate_random_text(63)}", ""),
    ("planetscale-token", "", "pscale_pw_" + generate_random_text(43), ""),
    ("postman-key", "", f"PMAK-{generate_random_text(24, HEX)}-{generate_random_text(34, HEX)}", ""),
    ("pulumi-token", "", "pul-" + generate_random_text(40, HEX), ""),
    ("replicate-token", "", "r8_" + generate_random_text(37), ""),
    ("rubygems-key", "", "rubygems_" + generate_random_text(48, HEX), ""),
    ("sentry-token", "", "sntryu_" + generate_random_text(64, HEX), ""),
    ("tailscale-key", "", f"tskey-auth-{generate_random_text(17)}-{generate_random_text(32)}", ""),
    ("tavily-key", "", "tvly-dev-" + generate_random_text(32), ""),
    ("telegram-token", "/bot1234567890:", "AA" + generate_random_text(33), "/getMe"),
    ("terraform-token", "", f"{generate_random_text(14)}.atlasv1.{generate_random_text(67)}", ""),
    ("vercel-token", "", "vcp_" + generate_random_text(56), ""),
]


def find_secrets(text):
    data = text.encode()
    return [(kind, data[start:end].decode()) for start, end, kind in SCANNER.scan_text(text)]


@pytest.mark.parametrize(("kind", "before", "secret", "after"), SAMPLES, ids=[sample[0] for sample in SAMPLES])
def test_credential_is_fully_matched_in_plain_text_and_json(kind, before, secret, after):
    text = f"A=1\n{before}{secret}{after}\nB=2\n"
    assert find_secrets(text) == [(kind, secret)]
    assert find_secrets(json.dumps({"output": text})) == [(kind, json.dumps(secret)[1:-1])]


@pytest.mark.parametrize(("kind", "before", "secret", "after"), SAMPLES, ids=[sample[0] for sample in SAMPLES])
def test_audit_log_masks_every_redacted_format(kind, before, secret, after):
    assert secret[-10:] not in Masker([]).mask_arguments({"text": before + secret + after})["text"]


def test_every_preset_kind_has_sample():
    assert {pattern.kind for pattern in PATTERNS} == {sample[0] for sample in SAMPLES}


@pytest.mark.parametrize(
    "text",
    [
        "task-tracker-for-the-release-of-the-spring-catalogue",
        "OPENAI_API_KEY=sk-your-key-here",
        "postgres://postgres:postgres@localhost:5432/app redis://:${REDIS_PASSWORD_FILE}@cache",
        'if line.startswith("-----BEGIN RSA PRIVATE KEY-----"):\n    return parse(line)',
        build_pem(KEY_LINES, "PUBLIC KEY"),
        f'commit {generate_random_text(40, HEX)}\n"integrity": "sha512-{generate_random_text(86)}=="',
        "aws_secret_access_key=settings.AWS_SECRET_ACCESS_KEY",
        *(
            template.format(password)
            for template in ("postgres://app:{}@db/shop", "jdbc:mysql://db?password={}&a=1", "?api_key={}")
            for password in ("your_password_here", "$DATABASE_PASSWORD", "%(DB_PASSWORD)s", "{self.password}", "*" * 20)
        ),
        "http://localhost:3000?email=ann@shop.example",
        "connect(user=user, password=database_password)",
        f"{generate_random_text(400)}/AIza{generate_random_text(35)}/ABSK{generate_random_text(400)}",
    ],
)
def test_non_credential_text_has_no_matches(text):
    assert find_secrets(text) == []


def test_cache_distinguishes_strings_with_equal_hash():
    """Python hashes a string's internal buffer, which is identical for these two strings."""
    secret = " AKIA" + "Q7" * 8 + " "
    twin = secret.encode().decode("utf-16-le")
    assert hash(twin) == hash(secret)
    assert (find_secrets(twin), len(find_secrets(secret))) == ([], 1)
