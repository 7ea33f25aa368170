"""ClickHouse's own HTTP handler, which chDB serves on loopback from a process of its own."""

import re
import subprocess
import sys
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from tests.support.servers import answers, free_port, wait_for

PASSWORD = "SECRET-PASSWORD"
ODD_PASSWORD = "Zq1/Zq2#Zq3?Zq4@Zq5:Zq6%41[Zq7] Zq8é"
MEMORY_CAP_BYTES = 1_000_000_000
QUERY_SIZE_BYTES = 262_144
_MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"
_CONFIG = """<clickhouse>
  <listen_host>127.0.0.1</listen_host>
  <http_port>{port}</http_port>
  <users_config>{directory}/users.xml</users_config>
  <access_control_improvements>
    <table_engines_require_grant>true</table_engines_require_grant>
    <select_from_system_db_requires_grant>true</select_from_system_db_requires_grant>
  </access_control_improvements>
  {more}
</clickhouse>"""
_PROFILES = f"""<profiles>
  <default/>
  <capped>
    <max_memory_usage>{MEMORY_CAP_BYTES}</max_memory_usage>
    <max_query_size>{QUERY_SIZE_BYTES}</max_query_size>
    <constraints>
      <max_memory_usage><max>{MEMORY_CAP_BYTES}</max></max_memory_usage>
      <max_query_size><readonly/></max_query_size>
    </constraints>
  </capped>
  <hurried>
    <max_execution_time>5</max_execution_time>
    <max_result_rows>5000</max_result_rows>
    <result_overflow_mode>break</result_overflow_mode>
    <constraints><max_execution_time><max>5</max></max_execution_time></constraints>
  </hurried>
  <locked>
    <async_insert>1</async_insert>
    <constraints><async_insert><readonly/></async_insert></constraints>
  </locked>
</profiles>"""
# chdb.connect() refuses to listen. The one-shot query accepts, and its format becomes the server's default.
_SERVE = """
import chdb, os, sys, threading
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
forever = "SELECT sleep(1) FROM system.numbers SETTINGS max_block_size = 1 FORMAT Null"
sys.exit(chdb._chdb.query(f"SYSTEM START LISTEN HTTP; {forever}", "TabSeparated", path=sys.argv[1]).error_message())
"""


def new_database():
    return f"thinkmeter_{uuid.uuid4().hex}"


def grants_in_the_manual():
    """Two lists: those for any server, and those to add on a cluster."""
    blocks = re.findall(r"```sql\n(.*?)```", _MANUAL.read_text(), re.DOTALL)
    grants = [re.findall(r"^(GRANT .*?)\s+TO thinkmeter;", block, re.DOTALL | re.MULTILINE) for block in blocks]
    return [found for found in grants if found]


def _users():
    grants, on_a_cluster = grants_in_the_manual()
    # Each test has a database of its own.
    widened = [grant.replace("thinkmeter.*", "thinkmeter_*.*") for grant in grants]
    users = {
        "admin": (PASSWORD, "default", ["GRANT ALL ON *.*"]),
        "thinkmeter": (PASSWORD, "capped", grants),
        "restricted": (PASSWORD, "capped", widened),
        "clustered": (PASSWORD, "capped", grants + on_a_cluster),
        "hurried": (PASSWORD, "hurried", widened),
        "locked": (PASSWORD, "locked", widened),
        "odd": (ODD_PASSWORD, "capped", widened),
        "lacking": (PASSWORD, "capped", [*widened, "REVOKE TRUNCATE ON *.*", "REVOKE TABLE ENGINE ON Memory"]),
    }
    entries = [
        f"<{name}><password>{password}</password><profile>{profile}</profile><networks><ip>127.0.0.1</ip></networks>"
        f"<grants>{''.join(f'<query>{grant}</query>' for grant in granted)}</grants></{name}>"
        for name, (password, profile, granted) in users.items()
    ]
    # chDB runs its own statement as `default`, with no password.
    own = "<default><password/><profile>default</profile><networks><ip>127.0.0.1</ip></networks></default>"
    return f"<clickhouse>{_PROFILES}<users>{own}{''.join(entries)}</users></clickhouse>"


@dataclass(frozen=True)
class Server:
    port: int
    directory: Path

    def url(self, user="restricted", port=None):
        """For --clickhouse, with no database in it."""
        return f"http://{user}:{PASSWORD}@127.0.0.1:{port or self.port}"

    def as_admin(self, sql, **parameters):
        response = httpx2.post(self.url("admin"), params=parameters, content=sql, trust_env=False, timeout=60)
        assert response.status_code == 200, response.text
        return response.text.strip()


@contextmanager
def clickhouse_server(directory, more_config=""):
    port = free_port()
    (directory / "config.xml").write_text(_CONFIG.format(port=port, directory=directory, more=more_config))
    (directory / "users.xml").write_text(_users(), encoding="utf-8")
    # It ends when its standard input closes, so it cannot outlive a test run that is killed.
    command = [sys.executable, "-c", _SERVE, directory / "data"]
    with subprocess.Popen(command, cwd=directory, stdin=subprocess.PIPE) as process:
        try:
            wait_for(lambda: process.poll() is not None or answers(f"http://127.0.0.1:{port}/ping"))
            assert process.poll() is None
            yield Server(port, directory)
        finally:
            process.kill()
