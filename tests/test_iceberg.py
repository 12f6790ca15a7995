"""`table_format = "iceberg"`: the same rows as in native tables, within Iceberg's types and statements."""

import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import pyarrow.parquet
import pytest

from harness import CorpusSet, Local, Record, assert_equals_source, change, snowsink, write_dump

# What depends on when a row was written, or by which process.
OF_THE_RUN = {"__SNOWFLAKE_TS_MS", "__RUN_ID"}


def iceberg(**defaults):
    return {"defaults": {"table_format": "iceberg", **defaults}}


@pytest.fixture
def emulator(start_emulator):
    return start_emulator("--commit-delay-ms", 0)


@pytest.fixture
def load(tmp_path):
    """Runs the sink on all the records so far."""
    records = []

    def run(target, *more, config, code=0):
        records.extend(more)
        return target.run("--from", write_dump(tmp_path / "dump", records), config=config, code=code)

    return run


def typed(offset, key=("id",), **fields):
    """A created row with a schema. Each field is a value, or its Debezium type and a value."""
    fields = {name: it if isinstance(it, tuple) else (None, it) for name, it in {"id": offset, **fields}.items()}
    plain = {int: "int64", str: "string", float: "double"}

    def struct(names):
        def field(name):
            logical, value = fields[name]
            named = {"name": f"io.debezium.time.{logical}"} if logical else {}
            return {"field": name, "type": plain[type(value)], "optional": True, **named}

        return {"type": "struct", "fields": [field(name) for name in names]}, {name: fields[name][1] for name in names}

    (schema, row), (key_schema, key_row) = struct(fields), struct(key)
    event = json.loads(change("c", row, ts_ms=1_750_000_000_000 + offset).value)
    images = [schema | {"field": image} for image in ("before", "after")]
    others = [{"field": "source", "type": "struct", "fields": []}, {"field": "op", "type": "string"}]
    envelope = {"type": "struct", "fields": images + others}
    parts = [{"schema": key_schema, "payload": key_row}, {"schema": envelope, "payload": event}]
    return Record("shop.public.items", *(json.dumps(part).encode() for part in parts))


def iceberg_tables(target):
    return {row["name"] for row in target.sql("SHOW ICEBERG TABLES") if not row["name"].startswith("SNOWSINK_")}


def types(target, table):
    return {row["name"]: row["type"] for row in target.sql(f"DESCRIBE TABLE {table}") if row["name"][0] != "_"}


def values(target, columns, table="ITEMS"):
    return [list(row.values()) for row in target.sql(f"SELECT {columns} FROM {table} ORDER BY ID")]


@pytest.mark.parametrize(
    ("name", "mode"),
    [("pg-types", "dynamic"), ("pg-shop", "dynamic"), ("pg-toast", "merge"), ("mariadb-shop", "dynamic_query")],
)
def test_the_corpus_gives_the_same_rows_as_in_native_tables(tmp_path, processes, local, name, mode):
    corpus, native = CorpusSet(name), Local(tmp_path / "native", processes)
    native.run("--from", corpus.dump, config={"defaults": {"current": mode}})
    local.run("--from", corpus.dump, config=iceberg(current=mode))

    def rows(target, table):
        kept = ({name: it for name, it in sorted(row.items()) if name not in OF_THE_RUN} for row in target.rows(table))
        return sorted(map(repr, kept))

    tables = {corpus.target_table(table) + suffix for table in corpus.tables for suffix in ("", "_APPEND")}
    assert iceberg_tables(local) == tables and iceberg_tables(native) == set()
    for table in tables:
        assert rows(local, table) == rows(native, table), table
    assert_equals_source(local, corpus)
    local.command("verify", "--from", corpus.dump, config=iceberg(current=mode))
    assert "CREATE" not in local.command("plan", "--from", corpus.dump, config=iceberg(current=mode)).stdout


def test_no_instant_or_digit_is_lost(local, load):
    def row(id_, zoned, nanos):
        times = {"clock": ("NanoTime", nanos), "fine": ("NanoTimestamp", 1_700_000_000_123_456_789)}
        last = ("MicroTimestamp", 253_402_300_799_999_999)
        return typed(id_, ratio=0.1234567890123456, last=last, zoned=("ZonedTimestamp", zoned), **times)

    load(local, row(1, "2024-06-30T14:00:00.000001+02:00", 1000), config=iceberg())
    # After a restart the columns' limits come from DESCRIBE.
    load(local, row(2, "2024-06-30T14:00:00.1234567+02:00", 1_234_500), config=iceberg())
    assert types(local, "ITEMS") == {
        "ID": "NUMBER(38,0)",
        "RATIO": "FLOAT",
        "LAST": "TIMESTAMP_NTZ(6)",
        "ZONED": "TIMESTAMP_LTZ(6)",
        "CLOCK": "TIME(6)",
        "FINE": "TIMESTAMP_NTZ(9)",
    }
    whole = ["0.1234567890123456", "9999-12-31T23:59:59.999999", "2023-11-14T22:13:20.123456789"]
    assert values(local, 'RATIO::VARCHAR, "LAST", FINE') == [whole, whole]
    rescued = {"ZONED": "2024-06-30T14:00:00.123456700+02:00", "CLOCK": "00:00:00.001234500"}
    assert values(local, "ZONED, CLOCK, __RESCUED") == [
        ["2024-06-30T12:00:00.000001Z", "00:00:00.000001", None],
        ["2024-06-30T12:00:00.123456Z", "00:00:00.001234", rescued],
    ]

    # Nanoseconds end in the year 2262.
    load(local, typed(3, fine=("MicroTimestamp", 253_402_300_799_000_000)), config=iceberg())
    assert values(local, "FINE, __RESCUED", "ITEMS_APPEND")[2] == [None, {"FINE": "9999-12-31T23:59:59.000000"}]


def test_keys_that_differ_only_in_nanoseconds_never_become_one_row(local, load):
    def row(id_, digit):
        return typed(id_, key=["at"], at=("ZonedTimestamp", f"2024-06-30T14:00:00.123456{digit}Z"))

    load(local, row(1, 0), row(2, 1), config=iceberg(), code=None)
    assert values(local, "ID") == [[1]]
    assert "key" in local.command("dead-letters", "list", config=iceberg()).stdout


@pytest.mark.parametrize("mode", ["dynamic", "merge"])
def test_a_key_that_iceberg_cannot_declare_still_merges(local, load, mode):
    load(local, *(typed(id_, key=["ratio"], ratio=0.5) for id_ in (1, 2)), config=iceberg(current=mode))
    assert values(local, "ID") == [[2]]


@pytest.mark.parametrize("mode", ["dynamic", "dynamic_query", "task"])
def test_retyped_times_end_in_a_type_that_holds_old_and_new(local, load, mode):
    config, last_day = iceberg(current=mode, history=True), ("Date", 2_932_896)
    zoned = ("ZonedTimestamp", "2024-06-30T14:00:00.5+02:00")
    load(local, typed(1, a=("MicroTimestamp", 1), b=zoned, c=last_day), config=config)
    load(local, typed(2, a=zoned, b="soon", c=("NanoTimestamp", 1)), config=config)
    assert list(types(local, "ITEMS").values())[1:] == ["TIMESTAMP_LTZ(6)", *["VARCHAR(134217728)"] * 2]
    wanted = [
        ["1970-01-01T00:00:00.000001Z", "2024-06-30 12:00:00.500000000Z", "9999-12-31"],
        ["2024-06-30T12:00:00.5Z", "soon", "1970-01-01 00:00:00.000000001"],
    ]
    assert values(local, "A, B, C") == values(local, "A, B, C", "ITEMS_HISTORY") == wanted
    local.command("verify", config=config)


def test_a_table_goes_through_every_mode_gains_columns_and_is_dropped(local, load):
    for id_, mode in enumerate(["dynamic", "merge", "task", "dynamic_query", "dynamic"]):
        config = iceberg(current=mode, cluster_by=["id"] if id_ % 2 else [])
        load(local, typed(2 * id_), config=config)
        load(local, typed(2 * id_ + 1, **{f"added{id_}": 0.1}), config=config)
        assert values(local, "ID") == [[it] for it in range(2 * id_ + 2)], mode
        assert values(local, f"ADDED{id_}::VARCHAR")[-1] == ["0.1"]
        assert iceberg_tables(local) == {"ITEMS", "ITEMS_APPEND"}
    local.command("drop", "ITEMS", "--yes", config=config)
    assert iceberg_tables(local) == set()


def test_a_dynamic_table_that_cannot_be_altered_is_rebuilt_and_not_cloned(emulator, load):
    emulator.set(quirks=["create_or_alter_refused"])
    load(emulator, typed(1), config=iceberg())
    load(emulator, typed(2, added="x"), config=iceberg())
    emulator.refresh("ITEMS")
    assert values(emulator, "ID, ADDED") == [[1, None], [2, "x"]]
    assert not [sql for sql in emulator.statements() if "CLONE" in sql]


def test_a_backfill_keeps_its_digits(local, tmp_path):
    columns = {"id": [1], "ratio": [0.1234567890123456], "fine": pyarrow.array([10**18 + 1], pyarrow.timestamp("ns"))}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "items.parquet")
    local.command("backfill", "--table", "ITEMS", tmp_path / "items.parquet", config=iceberg(key=["id"]))
    assert iceberg_tables(local) == {"ITEMS", "ITEMS_APPEND"}
    assert values(local, "RATIO::VARCHAR, FINE") == [["0.1234567890123456", "2001-09-09T01:46:40.000000001"]]


@pytest.mark.parametrize(("first", "then"), [("native", "iceberg"), ("iceberg", "native")])
def test_a_table_keeps_its_format(local, load, first, then):
    load(local, typed(1), config=iceberg(table_format=first))
    refused = load(local, typed(2), config=iceberg(table_format=then), code=1)
    assert f'set table_format = "{first}"' in refused.stderr
    load(local, config=iceberg(table_format=first))
    assert values(local, "ID") == [[1], [2]]


def test_an_iceberg_changelog_of_another_program_is_refused(local, load):
    local.sql("CREATE ICEBERG TABLE ITEMS_APPEND (ID NUMBER(38,0), __OP VARCHAR)")
    assert "that snowsink did not make" in load(local, typed(1), config=iceberg(), code=1).stderr


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"current": "view"}, "a view stores no rows"), ({"current": "none", "change_tracking": False}, "always tracks")],
)
def test_settings_that_iceberg_lacks_are_refused_at_the_start(local, load, options, reason):
    assert reason in load(local, typed(1), config=iceberg(**options), code=2).stderr


@pytest.mark.parametrize(("mode", "volume"), [("dynamic", '"Bob\'s lake"'), ("merge", "lake")])
def test_init_and_check_cover_the_grants_and_the_external_volume(emulator, tmp_path, mode, volume):
    flags = ["--account", "local", "--user", "loader", "--current", mode, "--external-volume", volume]
    assert "--table-format iceberg" in snowsink("init", tmp_path / "new", *flags, code=2).stderr
    script = snowsink("init", tmp_path / "new", *flags, "--table-format", "iceberg").stdout.splitlines()
    file = tmp_path / "new" / "snowsink.toml"
    file.write_text(file.read_text().replace("[snowflake]", f'[snowflake]\nurl = "{emulator.url}"'))
    target = ["--config", file, "--from", write_dump(tmp_path / "dump", [typed(1)])]

    needed = [line for line in script if "ICEBERG" in line or "VOLUME" in line]
    emulator.admin(f"CREATE EXTERNAL VOLUME {volume} STORAGE_LOCATIONS = ((NAME = 'lake'))")
    emulator.admin("\n".join(line for line in script if line not in needed))
    lacking = snowsink("check", *target, code=1).stdout
    assert len(needed) == 2 and all(f"fix: {grant}" in lacking for grant in needed)

    emulator.admin("\n".join(needed))
    snowsink("check", *target)
    assert "ERROR" not in snowsink("run", *target).stderr
    snowsink("check", *target)
    shown = emulator.admin("SHOW ICEBERG TABLES LIKE 'ITEMS%' IN ACCOUNT")
    assert [row["external_volume_name"].upper() for row in shown] == [volume.strip('"').upper()] * 2


def test_a_merged_table_in_snowflakes_storage_is_transient(emulator, load):
    load(emulator, typed(1), config=[iceberg(current="merge"), {"snowflake": {"external_volume": "snowflake_managed"}}])
    assert [row["kind"] for row in emulator.sql("SHOW TABLES LIKE 'ITEMS%'")] == ["TRANSIENT", "TABLE"]


def test_two_processes_make_one_dynamic_table(emulator, tmp_path):
    def run(id_):
        record = typed(id_)
        record.partition = id_
        return snowsink("run", "--from", write_dump(tmp_path / f"dump-{id_}", [record]), *options).stderr

    options = emulator.options(iceberg())
    emulator.fault("delay", route="sql", matching="CREATE DYNAMIC ICEBERG", ms=1500)
    with ThreadPoolExecutor() as pool:
        logs = "".join(pool.map(run, [0, 1]))
    assert emulator.clear_faults() == 2 and "already exists" not in logs
    emulator.refresh("ITEMS")
    assert values(emulator, "ID") == [[0], [1]]


def test_pipes_are_tried_out_on_an_iceberg_table(emulator, load):
    emulator.set(quirks=["custom_pipe_base64"])
    config = iceberg(columns={"photo": {"type": "bytes"}})
    assert "BINARY_INPUT_FORMAT" in load(emulator, typed(1, photo="AP8="), config=config, code=1).stderr
    assert emulator.sql("SHOW ICEBERG TABLES LIKE 'SNOWSINK_SELF_TEST_%'")
    emulator.admin("ALTER ACCOUNT SET BINARY_INPUT_FORMAT = 'BASE64'")
    load(emulator, config=config)
    assert values(emulator, "PHOTO", "ITEMS_APPEND") == [["00ff"]]


def test_the_emulator_keeps_icebergs_limits(emulator):
    emulator.admin(
        "CREATE EXTERNAL VOLUME LAKE STORAGE_LOCATIONS = ((NAME = 'lake'));"
        "CREATE ICEBERG TABLE I (ID NUMBER(38,0), FINE TIMESTAMP_NTZ(9), USUAL TIMESTAMP_NTZ) ICEBERG_VERSION = 3;"
        "CREATE TABLE N (ID NUMBER); GRANT ALL ON TABLE I TO ROLE INGEST"
    )
    assert types(emulator, "I")["USUAL"] == "TIMESTAMP_NTZ(6)"
    dynamic = "(ID NUMBER(38,0)) TARGET_LAG = DOWNSTREAM WAREHOUSE = LOCAL_WH"
    lacked = ["TIMESTAMP_TZ", "TIME(9)", "TIMESTAMP_NTZ(3)", "VARCHAR(10)", "BINARY(3)", "OBJECT"]
    refusals = {
        **{f"ALTER ICEBERG TABLE I ADD COLUMN C {name}": "Unsupported data type" for name in lacked},
        **{f"ALTER ICEBERG TABLE I ADD COLUMN C {name}": "fewer digits" for name in ["FLOAT", "INT", "NUMBER"]},
        "CREATE ICEBERG TABLE V2 (C VARIANT)": "Unsupported data type",
        "CREATE ICEBERG TABLE V2 (C TIMESTAMP_NTZ(9))": "Unsupported data type",
        "CREATE ICEBERG TABLE K (C DOUBLE, PRIMARY KEY (C))": "cannot identify",
        "CREATE ICEBERG TABLE E (C DATE) EXTERNAL_VOLUME = 'NOWHERE'": "does not exist",
        "CREATE TRANSIENT ICEBERG TABLE E (C DATE) EXTERNAL_VOLUME = 'LAKE'": "must be in Snowflake's storage",
        f"CREATE DYNAMIC ICEBERG TABLE IF NOT EXISTS D {dynamic} AS SELECT ID FROM I": "neither TRANSIENT nor",
        f"CREATE DYNAMIC ICEBERG TABLE D {dynamic} BACKFILL FROM I AS SELECT ID FROM I": "cannot be backfilled",
        "CREATE TABLE C CLONE I": "is an Iceberg table",
        "CREATE TABLE C (ID NUMBER) ICEBERG_VERSION = 3": "Iceberg tables only",
        "ALTER TABLE I SET COMMENT = 'x'": "should use ALTER ICEBERG TABLE",
        "ALTER ICEBERG TABLE N SET COMMENT = 'x'": "not an Iceberg table",
        "ALTER ICEBERG TABLE I SET CHANGE_TRACKING = FALSE": "cannot be turned off",
        "INSERT INTO I (FINE) VALUES ('2263-01-01')": "out of range",
    }
    for statement, words in refusals.items():
        with pytest.raises(AssertionError, match=words):
            emulator.admin(statement)
