"""The modes of the current-state table and the commands `rebuild` and `drop`, through the binary."""

import os
import subprocess
from collections import Counter
from datetime import UTC, datetime

import pytest

from harness import CorpusSet, assert_equals_source, change, write_dump
from harness.snowsink import BINARY

OTHER_MODES = ["merge", "task", "dynamic_query", "view"]
CLOSED_SCHEDULE = f"* * * ? {(datetime.now(UTC).month + 5) % 12 + 1} *"
TASK_STATES = "SELECT STATE FROM TABLE(INFORMATION_SCHEMA.TASK_HISTORY())"
SETS = [
    "pg-shop",
    "pg-shop-schemaless",
    "pg-toast",
    "pg-types",
    "pg-types-keep-nulls",
    "pg-unwrapped",
    "pg-unwrapped-schemaless",
    "mariadb-shop",
]


def ids(target, table="ITEMS"):
    return sorted(row["ID"] for row in target.rows(table))


def objects(target):
    kinds = ["OBJECTS", "PIPES", "STREAMS", "TASKS"]
    return sorted({row["name"] for kind in kinds for row in target.sql(f"SHOW {kind} IN SCHEMA LOCAL.PUBLIC")})


@pytest.mark.parametrize("name", SETS)
def test_every_mode_gives_the_same_rows_as_the_dynamic_table(local, name):
    corpus = CorpusSet(name)
    tables = [corpus.target_table(table) for table in corpus.tables]

    def state():
        selects = [f"SELECT '{table}' AS T, TO_JSON(OBJECT_CONSTRUCT(*)) AS R FROM \"{table}\"" for table in tables]
        return Counter((row["T"], row["R"]) for row in local.sql(" UNION ALL ".join(selects)))

    local.run("--from", corpus.dump)
    dynamic = state()
    assert dynamic
    for mode in OTHER_MODES:
        assert "its mode has changed" in local.run("--from", corpus.dump, config={"defaults": {"current": mode}}).stderr
        assert state() == dynamic, mode


def test_toast_and_truncates_come_out_right_through_three_partitions(local, kafka):
    corpus = CorpusSet("pg-toast")
    kafka.produce_corpus(corpus, partitions=3)
    local.run("--once", config=kafka.config())
    assert_equals_source(local, corpus)


def test_counted_rows_add_up_to_the_source(local):
    corpus = CorpusSet("pg-shop")
    local.run("--from", corpus.dump, config={"defaults": {"keyless": "count"}})
    counts = [row["__COUNT"] for row in local.rows("PAGE_VIEWS")]
    assert (len(counts), sum(counts)) == (168, 170)
    assert_equals_source(local, corpus)


def test_the_sink_merges_only_while_the_schedule_is_open(emulator, kafka):
    schedules = {"OPEN": "* * * ? * *", "CLOSED": CLOSED_SCHEDULE}
    tables = {table: {"current": "merge", "schedule": schedule} for table, schedule in schedules.items()}
    kafka.produce([change("c", {"id": n}, topic=f"shop.{table}") for table in tables for n in range(6)], partitions=2)

    sink = emulator.start(config=[kafka.config(), {"tables": tables}])
    sink.wait_until(lambda: emulator.count("OPEN") == emulator.count("CLOSED_APPEND") == 6, "the first merge")
    kafka.produce([change("d", {"id": 0}, topic="shop.OPEN")])
    sink.wait_until(lambda: emulator.count("OPEN") == 5, "the next merge")
    assert (ids(emulator, "CLOSED"), sink.stop()) == ([], 0)


def test_a_finite_run_ends_with_a_merge_unless_the_schedule_is_closed(emulator, tmp_path):
    schedules = {"UNSET": {}, "OPEN": {"schedule": "* * * * *"}, "CLOSED": {"schedule": CLOSED_SCHEDULE}}
    tables = {table: {"current": "merge", "target_lag_minutes": 600} | keys for table, keys in schedules.items()}
    dump = write_dump(tmp_path / "dump.jsonl", [change("c", {"id": 1}, topic=f"shop.{table}") for table in tables])
    emulator.run("--from", dump, config={"tables": tables})
    assert {table: ids(emulator, table) for table in tables} == {"UNSET": [1], "OPEN": [1], "CLOSED": []}

    tables["CLOSED"]["schedule"] = "* * * * *"
    emulator.run("--from", dump, config={"tables": tables})
    assert ids(emulator, "CLOSED") == [1]


def test_a_task_goes_on_when_the_sink_is_down(emulator, tmp_path):
    dump = write_dump(tmp_path / "dump.jsonl", [change("c", {"id": 1})])
    emulator.run("--from", dump, config={"defaults": {"current": "task"}})
    assert ids(emulator) == []
    emulator.sql("EXECUTE TASK ITEMS_MERGE")
    assert ids(emulator) == [1]


def test_status_tells_why_a_task_failed(emulator, tmp_path):
    config = {"defaults": {"current": "task"}}
    emulator.run("--from", write_dump(tmp_path / "dump.jsonl", [change("c", {"id": 1})]), config=config)
    assert "last error" not in emulator.command("status", config=config).stdout
    emulator.sql("ALTER TABLE ITEMS RENAME COLUMN __HASH TO MISLAID")
    emulator.sql("EXECUTE TASK ITEMS_MERGE")
    assert emulator.sql(TASK_STATES) == [{"STATE": "FAILED"}]
    assert "__HASH" in emulator.command("status", config=config).stdout


def test_drop_does_its_work_though_nobody_reads_its_output(local, tmp_path):
    local.run("--from", write_dump(tmp_path / "dump.jsonl", [change("c", {"id": 1})]))
    unread, output = os.pipe()
    os.close(unread)
    subprocess.run([BINARY, "drop", "--yes", "items", *local.options(None)], stdout=output, check=True)
    os.close(output)
    assert local.sql("SHOW TABLES LIKE 'ITEMS%'") == []


def test_rebuild_finds_a_table_s_settings_through_a_pattern(local, tmp_path):
    config = {"tables": {"raw_{1}": {"topics": [r"^shop\.public\.(.*)"], "deletes": "soft", "current": "merge"}}}
    dump = write_dump(tmp_path / "dump.jsonl", [change("c", {"id": 1}), change("d", {"id": 1}), change("c", {"id": 2})])
    local.run("--from", dump, config=config)
    local.sql("DELETE FROM RAW_ITEMS")
    local.command("rebuild", "public.raw_items", config=config)
    assert ids(local, "RAW_ITEMS") == [1, 2]


def test_rebuild_checks_every_name_before_it_starts(local, tmp_path):
    local.run("--from", write_dump(tmp_path / "dump.jsonl", [change("c", {"id": 1})]))
    refused = local.command("rebuild", "items", "itmes", code=1).stderr
    assert "no changelog" in refused and "ITMES_APPEND" in refused and "rebuilt" not in refused
    assert "is no table name" in local.command("rebuild", "a..b", code=2).stderr
    assert (
        "no current-state table" in local.command("rebuild", "items", config="defaults.current = 'none'", code=1).stderr
    )


def test_drop_lists_and_asks_and_keeps_what_is_not_ours(local, tmp_path):
    local.sql("CREATE TABLE ITEMS_HISTORY (MINE NUMBER)")
    dump = write_dump(tmp_path / "dump.jsonl", [change("c", {"id": 1})])
    local.run("--from", dump, config={"defaults": {"current": "task"}})
    for answer in ["", "n\n"]:
        asked = local.command("drop", "items", stdin=answer, code=1)
        assert asked.stdout.replace('"LOCAL"."PUBLIC".', "").splitlines() == [
            'drop task "ITEMS_MERGE"',
            'drop stream "ITEMS_CHANGES"',
            'drop table "ITEMS"',
            'drop pipe "ITEMS_STREAMING"',
            'drop table "ITEMS_APPEND"',
            'keep table "ITEMS_HISTORY", which is not this table\'s to drop',
        ]
    assert ids(local) == [1]
    local.command("drop", "items", stdin="Yes\r\n")
    assert objects(local) == ["ITEMS_HISTORY"]
    assert "no objects" in local.command("drop", "items", "--yes", code=1).stderr

    local.run("--from", dump)
    assert ids(local) == [1]


def test_a_foreign_table_is_named_and_ingestion_goes_on(local, tmp_path):
    local.sql("CREATE TABLE ITEMS (ID NUMBER)")
    done = local.run("--from", write_dump(tmp_path / "dump.jsonl", [change("c", {"id": 1})]), code=1)
    assert '"ITEMS" was not made by snowsink' in done.stderr
    assert (ids(local, "ITEMS_APPEND"), ids(local)) == ([1], [])
