"""Servers on loopback that write raw bytes: a provider, an HTTP proxy and a SOCKS proxy."""

import contextlib
import select
import socket
import socketserver
import ssl
import struct
import threading

import trustme

CERTIFICATE_AUTHORITY = trustme.CA()


def create_server_context(*names):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    CERTIFICATE_AUTHORITY.issue_cert(*names or ("127.0.0.1", "provider.test")).configure_cert(context)
    return context


def create_trusting_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    CERTIFICATE_AUTHORITY.configure_trust(context)
    return context


class RawServer(socketserver.ThreadingTCPServer):
    """Runs `self.act(connection)` for each connection, and then closes it."""

    daemon_threads = True

    def __init__(self, handle_connection=None, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.handle_connection = handle_connection
        self.tls = tls
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def finish_request(self, connection, _):
        with contextlib.suppress(OSError):
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_side=True)
            with connection:
                self.handle_connection(connection)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = connection.recv(1)
        if not byte:
            raise ConnectionError
        head += byte
    return head


def send_close_notify(connection):
    """Sends TLS close_notify without waiting for the peer's."""
    if isinstance(connection, ssl.SSLSocket):
        connection.setblocking(False)
        with contextlib.suppress(OSError):
            connection.unwrap()


def enable_reset_on_close(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def splice_connection(connection, port):
    with socket.create_connection(("127.0.0.1", port)) as target_socket:
        other = {target_socket: connection, connection: target_socket}
        while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
            other[source].sendall(data)


def build_http_proxy_handler(port, received_requests):
    """Returns a handler that tunnels every CONNECT to loopback `port`."""

    def handle_connection(connection):
        received_requests.append(read_head(connection))
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        splice_connection(connection, port)

    return handle_connection


def build_socks_proxy_handler(port, received_requests):
    """Returns a SOCKS5 handler that requires a login and connects every host to loopback `port`."""

    def handle_connection(connection):
        connection.recv(99)
        connection.sendall(b"\x05\x02")
        login = connection.recv(99)
        connection.sendall(b"\x01\x00")
        received_requests.append(login + connection.recv(999))
        connection.sendall(b"\x05\x00\x00\x01" + bytes(6))
        splice_connection(connection, port)

    return handle_connection
