"""nginx as a TLS-terminating round-robin load balancer for admin listeners.

It also mocks an authenticating proxy: it forwards the `session` cookie as a JWT, and redirects if the value is `ended`.
"""

import contextlib
import shutil
import socket
import subprocess

import trustme

from tests.support.polling import wait_until
from tests.support.valkey_server import find_free_port, skip_missing_dependency

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
  access_log off;
  {temporary_paths}
  upstream replicas {{ {servers} }}
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate server.pem;
    ssl_certificate_key server.pem;
    location /callgate/ {{
      if ($cookie_session = ended) {{ return 302 /sign-in; }}
      proxy_pass http://replicas/;
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-Access-Token $cookie_session;
    }}
  }}
}}
"""


@contextlib.contextmanager
def run_nginx(directory, proxies):
    """Yields the console's URL."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or skip_missing_dependency("nginx on PATH")
    port = find_free_port()
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    servers = " ".join(f"server {proxy.admin_url.removeprefix('http://')};" for proxy in proxies)
    paths = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (directory / "nginx.conf").write_text(CONFIG.format(port=port, servers=servers, temporary_paths=paths))
    process = subprocess.Popen([program, "-p", directory, "-c", "nginx.conf", "-e", "stderr"])

    def is_listening():
        assert process.poll() is None, "nginx exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_listening)
        yield f"https://127.0.0.1:{port}/callgate/"
    finally:
        process.kill()
        process.wait()
