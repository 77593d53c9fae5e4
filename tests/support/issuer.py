"""A mock identity provider on loopback that publishes a JWKS and signs tokens."""

import json
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

KEY_FACTORIES = {
    "rsa": ("RS256", lambda: rsa.generate_private_key(65537, 2048)),
    "weak": ("RS256", lambda: rsa.generate_private_key(65537, 1024)),
    "ec": ("ES256", lambda: ec.generate_private_key(ec.SECP256R1())),
    "ed": ("EdDSA", ed25519.Ed25519PrivateKey.generate),
}


@cache
def get_private_key(name):
    """Returns the cached key for `name`: a key type with an optional suffix, such as `ec` or `ec-2`."""
    return KEY_FACTORIES[name.partition("-")[0]][1]()


def get_algorithm(name):
    return KEY_FACTORIES[name.partition("-")[0]][0]


def build_jwk(name, **members):
    public = jwt.get_algorithm_by_name(get_algorithm(name)).to_jwk(get_private_key(name).public_key(), as_dict=True)
    return public | {"kid": name} | members


def sign_token(key="ec", *, algorithm=None, header=None, **claims):
    """Returns a valid JWT with `claims` overridden. A claim set to None is omitted."""
    claims = {"iss": "https://id.example", "aud": "callgate", "sub": "ann", "exp": int(time.time()) + 600} | claims
    payload = json.dumps({name: value for name, value in claims.items() if value is not None}).encode()
    header = {"kid": key} if header is None else header
    algorithm = algorithm or get_algorithm(key)
    return jwt.api_jws.encode(payload, jwt.Key.load(get_private_key(key), algorithm), algorithm, header)


class JwksHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        issuer.fetch_count += 1
        issuer.may_respond.wait()
        body = issuer.body or json.dumps({"keys": issuer.keys}).encode()
        self.send_response(issuer.status)
        self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class MockIssuer(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), JwksHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.keys, self.body, self.status, self.fetch_count = [build_jwk("ec")], None, 200, 0
        self.may_respond = threading.Event()
        self.may_respond.set()
        url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/keys"
        self.settings = {"jwks_url": url, "issuer": "https://id.example", "audience": "callgate"}
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, *_):
        """Ignores client disconnects."""

    def __exit__(self, *_):
        self.may_respond.set()
        self.shutdown()
        self.server_close()


@pytest.fixture
def issuer():
    with MockIssuer() as server:
        yield server
