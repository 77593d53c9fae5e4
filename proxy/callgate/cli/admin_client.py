"""The admin API client of `callgate approvals`, `suspend` and `resume`."""

import getpass
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import quote

import typer

from callgate.errors import UserError
from callgate.text import escape_unprintable

if TYPE_CHECKING:
    import ssl

NOT_PENDING_CODES = ("ended", "not_found")
UNREACHABLE_HINT = "Is `admin` configured, and does --url name it?"
UNTRUSTED_HINT = "Use a host name that its certificate lists, and name a private authority in CALLGATE_ADMIN_CA_FILE."


class AdminClient:
    def __init__(self, url: str) -> None:
        import httpx

        if "#" in url:
            exit_with_error("Leave the #token part out of --url: other processes can read a command line.")
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        verify = _build_tls_context() if self._url.lower().startswith("https:") else True
        headers = {"authorization": f"Bearer {_read_credential()}"}
        # `trust_env` is off, since an HTTP proxy would see the credential.
        self._client = httpx.Client(headers=headers, verify=verify, timeout=15, trust_env=False)

    def get_json(self, path: str, **query: str) -> Any:
        return self._send_request("GET", path, params=query)

    def get_if_pending(self, path: str) -> Any:
        """Returns None if the approval request at `path` is no longer pending."""
        return self._send_request("GET", path, is_optional=True)

    def post_json(self, path: str, body: dict[str, Any]) -> Any:
        return self._send_request("POST", path, json=body)

    def post_action(self, collection: str, id: str, action: str, body: dict[str, Any]) -> Any:
        return self._send_request("POST", f"{collection}/{quote(id.strip().lower(), safe='')}/{action}", json=body)

    def _send_request(self, method: str, path: str, *, is_optional: bool = False, **options: Any) -> Any:
        import httpx

        try:
            response = self._client.request(method, f"{self._url}/api/{path}", **options)
            content = response.json()
            if not response.is_success:
                is_gone = content["error"]["code"] in NOT_PENDING_CODES
                if is_gone and is_optional:
                    return None
                exit_with_error(content["error"]["message"], status=1 if is_gone and method == "POST" else 2)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            exit_with_error(
                f"Cannot reach {self._url} ({error}). {UNTRUSTED_HINT if is_untrusted else UNREACHABLE_HINT}"
            )
        except ValueError, KeyError, TypeError:
            exit_with_error(f"{self._url} is not Callgate's admin listener.")
        return content


def _build_tls_context() -> ssl.SSLContext:
    """Returns a context with the CA and client certificate. The certificate file may contain the key."""
    from callgate.net.certificates import load_certificate_chain
    from callgate.net.transport import get_tls_context

    try:
        context = get_tls_context(_get_path_from_environment("CALLGATE_ADMIN_CA_FILE"))
        if cert_file := _get_path_from_environment("CALLGATE_ADMIN_CERT_FILE"):
            load_certificate_chain(
                context, cert_file, _get_path_from_environment("CALLGATE_ADMIN_KEY_FILE") or cert_file
            )
    except UserError as error:
        exit_with_error(str(error))
    return context


def _get_path_from_environment(variable: str) -> Path | None:
    name = os.environ.get(variable, "").strip()
    return Path(name) if name else None


def _read_credential() -> str:
    """Reads the credential from the environment, a prompt or stdin, and never from the command line."""
    text = os.environ.get("CALLGATE_ADMIN__TOKEN")
    if not text:
        text = getpass.getpass("Admin token, or your own key or JWT: ") if sys.stdin.isatty() else sys.stdin.readline()
    text = text.strip().removeprefix("\ufeff").rpartition("#token=")[2]  # Also accepts the console's link.
    if not (text and text.isascii() and text.isprintable()):
        exit_with_error(
            "Expected the admin token, or your own key or JWT: "
            "type it at the prompt, pipe it in, or set CALLGATE_ADMIN__TOKEN."
        )
    return text


def exit_with_error(message: str, status: int = 2) -> NoReturn:
    print(escape_unprintable(message), file=sys.stderr)
    raise typer.Exit(status)
