"""`snowsink offsets import`"""

import threading

from harness import change, wait_until
from harness.records import START_MS
from harness.rig import DYNAMIC, ITEMS, printed

PREFIX = "SNOWFLAKE_SINK_1996731346"
POPSINK_COLUMNS = (
    "ID NUMBER(38,0), NAME VARCHAR, __OP VARCHAR, __DELETED BOOLEAN, __SOURCE_TS_MS NUMBER(38,0), "
    "__POPSINK_TS_MS NUMBER(38,0), __SNOWFLAKE_TS_MS NUMBER(38,0), __PARTITION NUMBER(38,0), "
    "__OFFSET NUMBER(38,0), __HASH NUMBER(38,0), __MEMBER VARCHAR"
)


def from_connector(rig, *flags, settle=0, code=0):
    connector = ["--connector", "snowflake-sink", "--settle", settle]
    return rig.command("offsets", "import", "kafka-connector", *connector, *flags, code=code)


def connector_is_at(rig, offset, partition=0, table="OLD"):
    rig.emulator.sql(f"CREATE TABLE IF NOT EXISTS {table} (RECORD_CONTENT VARIANT)")
    rig.plant_token(f"{table}-STREAMING", f"{PREFIX}_{rig.kafka.topic(ITEMS)}_{partition}", str(offset))


def test_the_sink_goes_on_after_the_connectors_tokens_and_never_opens_its_channels(rig):
    rig.kafka.create(ITEMS, 2)
    records = rig.events(10)
    for record in records:
        record.partition = 0
    rig.kafka.produce(records)
    connector_is_at(rig, 6)
    assert [row["next"] for row in printed(from_connector(rig))] == [7, 0]
    rig.once()
    assert rig.ids() == [8, 9, 10]
    assert sum(PREFIX in it["subject"] for it in rig.emulator.requests("open")) == 1

    assert "1 partition(s) keep" in from_connector(rig).stderr
    rig.once()
    assert rig.ids() == [8, 9, 10]


def test_a_missing_an_expired_and_an_ambiguous_token_are_refused(rig):
    rig.add(10)
    assert "no offset to import" in from_connector(rig, code=1).stderr
    assert printed(from_connector(rig, "--missing-from-earliest", "--dry-run"))[0]["next"] == 0
    connector_is_at(rig, 2)
    rig.expire_records(before=5)
    assert "and not at 3" in from_connector(rig, code=1).stderr
    connector_is_at(rig, 7, table="OLDER")
    assert "several tables" in from_connector(rig, code=1).stderr
    assert printed(rig.command("offsets"))[0]["group"] is None


def test_a_connector_that_is_still_loading_is_refused(rig):
    rig.add(10)
    connector_is_at(rig, 2)
    rig.emulator.fault("hang", route="sql", matching="SHOW CHANNELS", after=1)

    def load_more():
        wait_until(lambda: rig.emulator.control("faults", "GET")[0]["fired"], "the second look")
        connector_is_at(rig, 5)
        rig.emulator.clear_faults()

    loading = threading.Thread(target=load_more)
    loading.start()
    assert "still loading" in from_connector(rig, code=1).stderr
    loading.join()


def popsink_has_loaded(rig, rows):
    """The first `rows` records, and a backfill row whose offset is a counter."""
    streamed = [f"({n + 1}, 'C', FALSE, {START_MS + n + 1}, 0, {n})" for n in range(rows)]
    for statement in [
        f"CREATE TABLE ITEMS_APPEND ({POPSINK_COLUMNS}) CHANGE_TRACKING = TRUE",
        "CREATE PIPE ITEMS_STREAMING AS COPY INTO ITEMS_APPEND FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) "
        "MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
        "INSERT INTO ITEMS_APPEND (ID, __OP, __DELETED, __SOURCE_TS_MS, __PARTITION, __OFFSET) "
        f"VALUES (0, 'R', FALSE, 0, 0, 900), {', '.join(streamed)}",
        "CREATE DYNAMIC TABLE ITEMS TARGET_LAG = '60 minutes' WAREHOUSE = LOCAL_WH AS SELECT ID FROM ITEMS_APPEND",
    ]:
        rig.emulator.sql(statement)
    rig.expected["ITEMS"].append(0)


def from_popsink(rig, *flags, code=0):
    return rig.command("offsets", "import", "popsink", "--settle", 0, *flags, config=DYNAMIC, code=code).stderr


def test_a_popsink_changelog_goes_on_and_its_dynamic_table_is_taken_over_only_on_request(rig):
    rig.add(10)
    popsink_has_loaded(rig, 6)
    assert "left alone" in from_popsink(rig)
    assert "was not made by snowsink" in rig.once(DYNAMIC, code=1)
    rig.assert_exact()

    rig.emulator.admin("CREATE ROLE READER; GRANT SELECT ON DYNAMIC TABLE ITEMS TO ROLE READER")
    from_popsink(rig, "--take-over-dynamic-tables")
    rig.kafka.produce([change("d", {"id": 2}, ts_ms=START_MS + 99)])
    assert "ERROR" not in rig.once(DYNAMIC)
    rig.emulator.refresh("ITEMS")
    assert rig.ids("ITEMS") == [0, 1, *range(3, 11)]
    assert "READER" in [row["grantee_name"] for row in rig.emulator.admin("SHOW GRANTS ON DYNAMIC TABLE ITEMS")]


def test_a_popsink_changelog_is_not_loaded_twice_when_the_import_was_forgotten(rig):
    rig.add(10)
    popsink_has_loaded(rig, 6)
    assert "offsets import" in rig.once(code=1)
    from_popsink(rig)
    rig.once()
    rig.assert_exact()


def test_a_keyless_popsink_table_is_refused_with_the_reason(rig):
    rig.kafka.produce([change("c", {"id": n}, key=[]) for n in range(3)])
    popsink_has_loaded(rig, 2)
    assert "hash differs from Popsink's" in from_popsink(rig, "--take-over-dynamic-tables", code=1)
    assert rig.emulator.channels() == []


def test_a_backfill_rows_counter_is_never_taken_for_a_lost_tokens_position(rig):
    rig.add(10)
    popsink_has_loaded(rig, 6)
    from_popsink(rig)
    rig.once()
    rig.emulator.control("expire_channels")
    rig.add(5)
    assert "last row, offset 9" in rig.once()
    rig.assert_exact()
