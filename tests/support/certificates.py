"""Certificates for a listener that uses mTLS, and the matching client context."""

import ssl

import trustme

SERVER_CA, CLIENT_CA = trustme.CA(), trustme.CA()


def write_certificates(directory, server_ca=SERVER_CA, client_ca=CLIENT_CA):
    certificate = server_ca.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(directory / "cert_file")
    certificate.private_key_pem.write_to_path(directory / "key_file")
    client_ca.cert_pem.write_to_path(directory / "client_ca_file")
    return {name: str(directory / name) for name in ("cert_file", "key_file", "client_ca_file")}


def create_client_context(server_ca=SERVER_CA, client_ca=CLIENT_CA):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server_ca.configure_trust(tls)
    if client_ca:
        client_ca.issue_cert("app").configure_cert(tls)
    return tls
