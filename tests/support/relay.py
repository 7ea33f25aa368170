"""A TCP relay on loopback, which can end TLS, cut its connections and change its target."""

import select
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class _Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target_port, tls):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.port, self.target_port, self.tls = self.server_address[1], target_port, tls
        self.clients, self.sent = [], []

    def cut(self):
        while self.clients:
            with suppress(OSError):
                self.clients.pop().shutdown(socket.SHUT_RDWR)


class _Forward(BaseRequestHandler):
    def handle(self):
        relay = self.server
        with (
            suppress(OSError),
            relay.tls.wrap_socket(self.request, server_side=True) if relay.tls else self.request as client,
            socket.create_connection(("127.0.0.1", relay.target_port)) as target,
        ):
            relay.clients.append(client)
            for end in (client, target):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select([client, target], [], [])[0]:
                    # More than a TLS record holds, so that nothing waits where select() cannot see it.
                    if not (chunk := end.recv(65536)):
                        return
                    if end is client:
                        relay.sent.append(chunk)
                    (target if end is client else client).sendall(chunk)


@contextmanager
def relay(target_port, tls=None):
    with _Relay(target_port, tls) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield running
        finally:
            running.shutdown()
            running.cut()


def self_signed(directory):
    """A server's TLS context for 127.0.0.1, and the file of its certificate."""
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    made = ["-keyout", key, "-out", certificate, "-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *made], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate
