"""Sessions, settings and grants, on ClickHouse's own HTTP handler."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.support.clickhouse_server import MEMORY_CAP_BYTES, QUERY_SIZE_BYTES, clickhouse_server, new_database
from tests.support.relay import relay
from tests.support.servers import InProcess, wait_for
from tests.support.spans import call, task
from thinkmeter_schema.errors import Invalid, TooHeavy, Unavailable
from thinkmeter_schema.store import settings
from thinkmeter_schema.store.connection import Store, literal
from thinkmeter_schema.store.grants import needed_grants
from thinkmeter_service.config import Config

SLOW_INSERT = "INSERT INTO numbers SELECT number + sleepEachRow(0.05) FROM numbers(2000) SETTINGS max_block_size = 1"


@pytest.fixture
def connect(clickhouse):
    with ExitStack() as stack:

        def connect(user="restricted", url=None, database=None, **options):
            store = Store(url=url or clickhouse.url(user), database=database or new_database(), **options)
            return stack.enter_context(closing(store))

        yield connect


def running_inserts(clickhouse, store):
    where = f"current_database = '{store.database}' AND query_kind = 'Insert'"
    return int(clickhouse.as_admin(f"SELECT count() FROM system.processes WHERE {where}"))


def cut_off_an_insert(clickhouse, store, cable, run):
    store.run("CREATE TABLE numbers (number UInt64) ENGINE = MergeTree ORDER BY number")
    with ThreadPoolExecutor(1) as pool:
        inserting = pool.submit(run, SLOW_INSERT)
        wait_for(lambda: running_inserts(clickhouse, store))
        cable.cut()
        assert isinstance(inserting.exception(), Unavailable)
    assert running_inserts(clickhouse, store) == 1


def test_a_pooled_connection_works_while_its_cut_off_statement_runs_on(clickhouse, connect):
    with relay(clickhouse.port) as cable:
        store = connect(url=clickhouse.url(port=cable.port))
        cut_off_an_insert(clickhouse, store, cable, store.run)
        store.insert("numbers", ["number"], [(7,)])
        assert store.rows("SELECT number FROM numbers") == [[7]]
    clickhouse.as_admin(f"KILL QUERY WHERE current_database = '{store.database}' SYNC")


def test_a_pinned_session_first_ends_what_the_last_of_its_name_left_running(clickhouse, connect):
    with relay(clickhouse.port) as cable:
        store = connect(url=clickhouse.url(port=cable.port))
        earlier = store.pinned_session("settler")
        cut_off_an_insert(clickhouse, store, cable, earlier.run)
        earlier.close()
        store.pinned_session("upkeep").close()
        connect().pinned_session("settler").close()
        assert running_inserts(clickhouse, store) == 1
        with closing(connect(database=store.database).pinned_session("settler")) as later:
            assert running_inserts(clickhouse, store) == 0
            assert later.value("SELECT count() FROM numbers") == 0


def test_a_pinned_sessions_statements_follow_each_other_closely(open_store):
    with closing(open_store()) as store, closing(store.pinned_session("settler")) as session:
        session.run("CREATE TABLE numbers (number UInt64) ENGINE = MergeTree ORDER BY number")
        for number in range(40):
            session.stage("staged", f"SELECT toUInt64({number}) AS number")
            session.insert("staged", ["number"], [(1,)])
            session.run("INSERT INTO numbers SELECT number FROM staged")
            assert session.value("SELECT count() FROM numbers") == 2 * number + 2
        assert store.value("SELECT sum(number) FROM numbers") == 820


def test_a_pinned_session_fails_on_another_node_and_every_request_can_be_routed(clickhouse, connect, tmp_path):
    # The second node also allows only shorter sessions than we ask for.
    limits = "<max_session_timeout>100</max_session_timeout>"
    with clickhouse_server(tmp_path, limits) as other, relay(other.port) as balancer:
        store = connect(url=other.url(port=balancer.port))
        connect(database=store.database)
        with closing(store.pinned_session("settler")) as session:
            session.stage("staged", "SELECT 1")
            assert session.value("SELECT count() FROM staged") == 1
            balancer.target_port = clickhouse.port
            balancer.cut()
            with pytest.raises(Unavailable, match="no longer has our session"):
                session.value("SELECT 1")
            assert store.value("SELECT 1") == 1
        sent = b"".join(balancer.sent)
        assert sent.count(f"X-ClickHouse-Replica-Tag: {store.database}\r\n".encode()) == sent.count(b" HTTP/1.1\r\n")


def test_closing_a_pinned_session_frees_its_tables_on_the_server(connect):
    session = connect().pinned_session("settler")
    session.stage("staged", "SELECT 1")
    assert session.rows("SHOW TEMPORARY TABLES") == [["staged"]]
    session.close()
    assert session.rows("SHOW TEMPORARY TABLES") == []


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT length(groupArray(number)) FROM numbers(100000000) SETTINGS max_memory_usage = 10000000",
        "SELECT count() FROM system.one ARRAY JOIN range(9) AS n WHERE sleepEachRow(0.1) = 0 "
        "SETTINGS max_execution_time = 0.1",
    ],
    ids=["memory", "time"],
)
def test_a_statement_past_its_limit_is_too_heavy_and_the_session_goes_on(open_store, sql):
    with closing(open_store()) as store, closing(store.pinned_session("settler")) as session:
        for run in (store.rows, lambda sql: session.stage("staged", sql)):
            with pytest.raises(TooHeavy):
                run(sql)
        with pytest.raises(Unavailable) as other:
            session.rows("SELECT no_such_column")
        assert other.type is Unavailable
        assert (store.value("SELECT 1"), session.value("SELECT 1")) == (1, 1)


def test_the_grants_in_the_manual_are_enough_as_written(clickhouse):
    store = Store(url=f"{clickhouse.url('thinkmeter')}/thinkmeter")
    with closing(InProcess(store, Config())) as service:
        service.send(parent := task("1"), call(parent=parent))
        assert service.total("calls,tasks") == {"calls": 1, "tasks": 1}
        for engine in ("", "Replacing", "Summing", "Aggregating", "VersionedCollapsing"):
            arguments = "(sign, n)" if engine == "VersionedCollapsing" else ""
            for sql in (
                f"CREATE OR REPLACE TABLE t (k UInt8, n UInt8, sign Int8) ENGINE = {engine}MergeTree{arguments} "
                "ORDER BY (k, n)",
                "INSERT INTO t VALUES (1, 1, 1)",
                "ALTER TABLE t ADD COLUMN more UInt8",
                "ALTER TABLE t UPDATE more = 1 WHERE 1",
                "OPTIMIZE TABLE t FINAL",
                "CREATE OR REPLACE VIEW v AS SELECT k FROM t",
                "DROP VIEW v",
                "RENAME TABLE t TO u",
                "TRUNCATE TABLE u",
                "DROP TABLE u SYNC",
            ):
                store.run(sql)
        assert store.rows("SELECT DISTINCT database FROM system.parts") == [["thinkmeter"]]
    with closing(Store(url=clickhouse.url("clustered"))) as store, store.session() as session:
        assert all(map(session.holds, needed_grants("thinkmeter", on_cluster=True)))


def test_missing_grants_are_named(connect):
    with pytest.raises(Invalid, match=r"lacks these grants: TRUNCATE ON thinkmeter_1\.\*; TABLE ENGINE ON Memory$"):
        connect("lacking", database="thinkmeter_1")
    with pytest.raises(Invalid, match=r"lacks these grants: CLUSTER ON \*\.\*; SYSTEM SYNC REPLICA ON "):
        connect(cluster="main")
    with pytest.raises(Unavailable, match=r"lacks a grant: TABLE ENGINE ON Log$"):
        connect().run("CREATE TABLE t (n UInt8) ENGINE = Log")


def test_settings_keep_within_the_users_constraints(connect):
    names = ("max_memory_usage", "max_bytes_before_external_sort", "max_query_size", "async_insert")
    asked = f"SELECT {', '.join(f'getSetting({literal(name)})' for name in names)}"
    assert connect("admin").rows(asked) == [[1_500_000_000, 400_000_000, 16_000_000, False]]
    assert connect().rows(asked) == [[MEMORY_CAP_BYTES, 266_666_666, QUERY_SIZE_BYTES, False]]
    assert connect().settings_clause(max_query_size=1, no_such_setting=1) == ""
    hurried = connect("hurried")
    assert (
        hurried.value("SELECT getSetting('max_execution_time')" + hurried.settings_clause(max_execution_time=60)) == 5
    )


def test_a_profile_cannot_cut_an_answer_short_in_silence(connect):
    with pytest.raises(Unavailable, match="Limit for result exceeded"):
        connect("hurried").rows("SELECT number FROM numbers(1000000)")


def test_a_locked_setting_that_figures_depend_on_is_named(connect):
    with pytest.raises(Invalid, match=r"may not change: async_insert = 0 \(it is held at 1\)\."):
        connect("locked")


def test_a_list_too_long_for_the_server_is_refused_clearly(connect):
    sql = f"SELECT '5' IN {literal(map(str, range(60_000)))}"
    assert connect("admin").value(sql) == 1
    with pytest.raises(TooHeavy, match="longer than ClickHouse's max_query_size"):
        connect().value(sql)


def test_cloud_and_older_servers_get_settings_of_their_own(connect):
    rows = connect("admin").objects("SELECT name, value, min, max, readonly FROM system.settings")
    known = {row["name"]: settings.ServerSetting(**row) for row in rows}
    assert settings.REQUIRED.keys() <= known.keys()
    assert "select_sequential_consistency" not in settings.for_connections(known, on_cluster=False)
    known["cloud_mode"].value = "1"
    assert settings.for_connections(known, on_cluster=False)["select_sequential_consistency"] == "1"
    del known["deduplicate_insert"]
    chosen = settings.for_connections(known, on_cluster=False)
    assert (chosen["insert_deduplicate"], "deduplicate_insert" in chosen) == ("0", False)


def test_a_repeated_block_is_stored_again(open_store):
    with closing(open_store()) as store:
        store.run(
            "CREATE TABLE t (n UInt64) ENGINE = MergeTree ORDER BY n SETTINGS non_replicated_deduplication_window = 9"
        )
        for _ in range(2):
            store.insert("t", ["n"], [(1,), (None,)])
            store.run("INSERT INTO t SELECT 2 AS n ORDER BY ALL")
        assert store.rows("SELECT n, count() FROM t GROUP BY n ORDER BY n") == [[0, 2], [1, 2], [2, 2]]


def test_the_manual_lists_the_required_settings():
    manual = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()
    table = re.findall(r"^\| `(\w+)` \| (.*) \|$", manual.partition("### Settings")[2].partition("###")[0], re.M)
    listed = {name: value for value, names in table for name in re.findall(r"`(\w+)`", names)}
    assert listed == {name: str(value) for name, value in settings.REQUIRED.items()}
