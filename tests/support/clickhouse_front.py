"""As much of ClickHouse's HTTP interface as clickhouse-connect needs, on chDB and over TLS. For tests only."""

import base64
import re
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from clickhouse_connect.driver._backend.chdb_backend import CHDB_TRANSPORT_SETTINGS

from tests.support.servers import local_server

_INSERT = re.compile(rb"\s*(INSERT INTO [\w`.]+\s*(?:\([^)]*\))?)\s*FORMAT (\w+)\n", re.DOTALL)
_FORMAT = re.compile(rb"\bFORMAT\s+(\w+)\s*$")
PASSWORD = "SECRET-PASSWORD"


@contextmanager
def clickhouse_front(directory):
    """Yields a URL for --clickhouse, with no database in it."""
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    made = ["-keyout", key, "-out", certificate, "-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *made], check=True, capture_output=True)
    with subprocess.Popen([sys.executable, "-m", __name__, directory], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"https://tester:{PASSWORD}@{urlsplit(process.stdout.readline().strip()).netloc}?ca_cert={certificate}"
        finally:
            process.kill()


def _serve(directory):
    import chdb

    sessions, opening = {}, threading.Lock()

    def respond(handler, body):
        if (
            base64.b64decode(handler.headers.get("authorization", "").removeprefix("Basic "))
            != f"tester:{PASSWORD}".encode()
        ):
            return 403, {"x-clickhouse-exception-code": "516"}, b"Code: 516. DB::Exception: Authentication failed"
        given = dict(parse_qsl(urlsplit(handler.path).query))
        sql = given.pop("query").encode() + b"\n" + body if "query" in given else body
        with opening:
            if (name := given.get("session_id")) not in sessions:
                sessions[name] = chdb.connect(str(directory / "data")), {}
        connection, applied = sessions[name]
        try:
            for setting, value in given.items() - applied.items():
                if setting == "database":
                    connection.query(f"USE {value}")
                elif setting not in CHDB_TRANSPORT_SETTINGS:
                    connection.query(f"SET {setting} = '{value}'")
            applied.update(given)
            return 200, {"x-clickhouse-timezone": "UTC"}, _run(connection, sql)
        except Exception as error:
            return 500, {"x-clickhouse-exception-code": "1"}, str(error).encode()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(directory / "certificate.pem", directory / "key.pem")
    with local_server(respond, tls=tls) as url:
        print(url, flush=True)
        threading.Event().wait()


def _run(connection, sql):
    if insert := _INSERT.match(sql):
        with tempfile.NamedTemporaryFile() as rows:
            rows.write(sql[insert.end() :])
            rows.flush()
            connection.query(f"{insert[1].decode()} FROM INFILE '{rows.name}' FORMAT {insert[2].decode()}")
        return b""
    form = _FORMAT.search(sql)
    return connection.query(sql.decode(), form[1].decode() if form else "TabSeparated").bytes() or b""


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
