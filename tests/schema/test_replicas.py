"""A ClickHouse server, through the real HTTP client and TLS, with several replicas of the service in front."""

import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.analysis.test_alerts import receiver
from tests.support.clickhouse_server import new_database
from tests.support.relay import relay, self_signed
from tests.support.servers import Process, wait_for
from tests.support.spans import call, task
from thinkmeter_schema.store.connection import literal
from thinkmeter_schema.store.migrate import for_store, migrations

CONFIG = """
[alerting]
interval = "0.5s"
[[alerting.rules]]
name = "busy"
metric = "calls"
above = 0
notify = ["{url}"]
"""


@pytest.fixture
def database(request, tmp_path):
    """A URL for --clickhouse, over TLS when the server is ours."""
    if url := os.environ.get("THINKMETER_TEST_CLICKHOUSE"):
        yield urlsplit(url)._replace(path=f"/{new_database()}").geturl()
        return
    clickhouse = request.getfixturevalue("clickhouse")
    tls, certificate = self_signed(tmp_path)
    with relay(clickhouse.port, tls) as front:
        url = clickhouse.url(port=front.port).replace("http:", "https:")
        yield f"{url}/{new_database()}?ca_cert={certificate}"


@pytest.mark.parametrize("leader", ['leader = "b"', ""], ids=["named", "not named"])
def test_two_replicas_fed_overlapping_batches_give_exact_totals_and_one_alert(database, tmp_path, leader):
    tasks = [task(str(number), at=time.time() - 30) for number in range(200)]
    spans = tasks + [call(parent=parent, request_model="gpt-5.5") for parent in tasks * 2]
    random.Random(1).shuffle(spans)
    with receiver() as (url, messages), ExitStack() as stack:
        (tmp_path / "config.toml").write_text(leader + CONFIG.format(url=url))
        replicas = [
            Process("--clickhouse", database, "--config", tmp_path / "config.toml", "--replica", name) for name in "ab"
        ]
        for replica in replicas:
            stack.push(replica.start(wait=False))
        for replica in replicas:
            replica.ready()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda start: replicas[start // 30 % 2].send(*spans[start : start + 90]), range(0, 600, 30)))
        expected = {"calls": 400, "tasks": 200, "cost_usd": "14"}
        assert [replica.total("calls,tasks,cost_usd") for replica in replicas] == [expected] * 2
        leads = ["thinkmeter_leader 1.0" in replica.http.get("/metrics").text for replica in replicas]
        assert leads == [False, True] or (not leader and leads == [True, False])
        wait_for(lambda: messages)
        if not leader:
            replicas[leads.index(True)].process.terminate()
            survivor = replicas[leads.index(False)]
            survivor.send(call(request_model="gpt-5.5"))
            assert survivor.total("calls") == {"calls": 401}
        time.sleep(2)
    assert [message["title"] for message in messages] == ["FIRING busy"]


@pytest.mark.embedded_only
def test_a_backup_moves_an_embedded_store_to_a_server(service, database, tmp_path):
    service.send(parent := task("1"), call(parent=parent))
    assert service.command("backup", tmp_path / "backup.zip").returncode == 0
    with Process("--clickhouse", database) as moved:
        assert "1 calls" in moved.command("restore", tmp_path / "backup.zip").stdout
        assert moved.get("tasks/1") == service.get("tasks/1")


@pytest.mark.embedded_only
def test_on_a_cluster_every_table_is_replicated_and_the_statements_parse(service):
    for _, statements in migrations().values():
        for statement in statements:
            replicated = for_store(statement, " ON CLUSTER 'main'")
            assert "ON CLUSTER 'main'" in replicated or replicated.startswith(("INSERT", "TRUNCATE", "SYSTEM"))
            assert not re.search(r"ENGINE = (?!Replicated)", replicated)
            assert service.store.value(f"SELECT length(formatQuery({literal(replicated)}))") > 0
