"""`backfill --source`, `resync --source` and `verify --against URL`, on real PostgreSQL and MariaDB."""

import random
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from devenv.live_cdc import Debezium
from devenv.system import free_ports
from harness import CorpusSet, Local, change, mismatches, wait_until, write_dump
from harness.databases import MariadbSource, PostgresSource, source_rows, write_certificate
from harness.rig import DYNAMIC, QUICK
from judge.batch import read

CORPUS = {"postgresql": "pg-types-keep-nulls", "mariadb": "mariadb-shop"}
# The rows in which Debezium sends something else than the database holds, which a copy does not imitate.
WRONG_IN_THE_STREAM = {
    # A null among enums or a NaN among numerics nulls the array, and the snapshot shifts the oldest dates.
    "postgresql": {"ARRAYS": {3, 4, 103, 104}, "TIMES": {4, 5, 6, 10}},
    # Unsigned numbers wrap, the year 0 is 1900 or 2000, and the log has a zero TIMESTAMP as 1970.
    "mariadb": {"TYPES": {2, 3, 4, 102, 103, 104}, "TIMES": {102}},
}
SEQUENCE = {"postgresql": "generate_series(1, {}) AS seq", "mariadb": "seq_1_to_{}"}
NULLS = r"row \[102\], ts[06] .* is None,|row \[(10)?4\], nums .* is \[None, 1\]"
FAST = [QUICK, DYNAMIC]


@pytest.fixture(scope="module", params=[PostgresSource, MariadbSource], ids=lambda kind: kind.name)
def source(request, tmp_path_factory):
    source = request.param(tmp_path_factory.mktemp("source"))
    try:
        source.start()
        yield source
    finally:
        source.server.erase()


def copy(target, command, source, table, *flags, config=FAST, **how):
    return target.command(command, "--table", table, "--source", source.url(), "--yes", *flags, config=config, **how)


def test_a_resync_of_a_table_that_does_not_exist_says_so_before_it_asks(source, local):
    source.execute("CREATE TABLE unseen (id integer PRIMARY KEY); INSERT INTO unseen VALUES (1)")
    first, second = (copy(local, "resync", source, "unseen").stderr for _ in range(2))
    assert "does not exist" in first and "does not exist" not in second and "unseen is resynced" in second


def test_the_corpus_gives_the_values_and_hashes_of_the_stream(source, local, tmp_path, processes):
    corpus, streamed = CorpusSet(CORPUS[source.name]), Local(tmp_path / "streamed", processes)
    source.execute((corpus.folder / "workload.sql").read_text())
    streamed.run("--from", corpus.dump)
    tables = {corpus.target_table(table): table for table in corpus.tables}
    for name, table in tables.items():
        copy(local, "backfill", source, name, "--source-table", table)
    from_stream = read(streamed, {name: f'__HASH AS R FROM "{name}"' for name in tables})

    found = []
    for name, table in tables.items():
        rows = local.rows(name)
        # The copy has null for a zero TIMESTAMP, as Debezium's snapshot has, and for just the NaN of an array.
        found += [f"{name}: {it}" for it in mismatches(rows, corpus, table) if not re.match(NULLS, it)]
        others = {row.get("ID") for row in rows if row["__HASH"] not in from_stream[name]}
        if others != WRONG_IN_THE_STREAM[source.name].get(name, set()):
            found.append(f"{name}: the hashes differ for {others}")
    assert not found, "\n".join(found)

    # In the streamed tables a copy brings no column and then equals the source.
    for name in ["NUMBERS", "STRINGS", "TYPED_KEY"] if source.name == "postgresql" else ["TYPES", "CUSTOMERS"]:
        named = ["--source-table", name]
        assert "gains" not in copy(streamed, "resync", source, name, *named).stderr
        streamed.command("verify", "--table", name, "--against", source.url(), *named, config=FAST)


def test_a_killed_backfill_goes_on_in_each_range_and_doubles_no_row(source, emulator, processes):
    source.execute(f"""
        CREATE TABLE pairs (name varchar(20), id int, note text, PRIMARY KEY (name, id));
        INSERT INTO pairs SELECT concat('é''\\? ', seq % 7), seq, concat('note ', seq)
        FROM {SEQUENCE[source.name].format(4000)};
    """)
    emulator.set(commit_delay_ms=20)
    arguments = ["backfill", "--table", "pairs", "--source", *emulator.options(FAST)]
    slow = processes.start(*arguments, "--rows-per-second", 400, env={"SNOWSINK_SOURCE": source.url()})
    slow.wait_until(lambda: emulator.count("PAIRS_APPEND"), "the first rows")
    slow.kill()
    assert "had been loaded before" in copy(emulator, "backfill", source, "pairs").stderr
    [counts] = emulator.sql("SELECT COUNT(*) AS N, COUNT(DISTINCT __POPSINK_TS_MS) AS LOADS FROM PAIRS_APPEND")
    assert counts == {"N": 4000, "LOADS": 4}
    assert "\n0 rows into" in copy(emulator, "backfill", source, "pairs").stderr

    verify = ["verify", "--table", "pairs", "--against", source.url()]
    emulator.command(*verify, config=FAST)
    source.execute("UPDATE pairs SET note = 'other' WHERE id = 5; DELETE FROM pairs WHERE id = 6")
    said = emulator.command(*verify, config=FAST, code=1)
    assert "2 difference(s)" in said.stderr and "is not in the database" in said.stdout


def test_a_key_compares_as_it_sorts_so_that_no_page_skips_a_row(source, local):
    if source.name == "postgresql":
        source.execute(
            "CREATE SCHEMA far; CREATE EXTENSION IF NOT EXISTS citext; ALTER EXTENSION citext SET SCHEMA far"
        )
        types = {"icu": 'text COLLATE "und-x-icu"', "caseless": "far.citext", "digits": "numeric(30, 2)"}
        source.execute("CREATE DATABASE icu TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en' ENCODING 'UTF8'")
    else:
        types = {"caseless": "varchar(20) COLLATE utf8mb4_unicode_ci", "digits": "decimal(30, 2)"}
    word, rows = "concat(substr('aBcD', 1 + seq % 4, 1), seq)", SEQUENCE[source.name].format(2000)

    def check(table, type_, url, first=""):
        value = "100000000000000000000 + seq * 0.01" if table == "digits" else word
        source.execute(f"""{first}CREATE TABLE {table} (id {type_} PRIMARY KEY);
            INSERT INTO {table} SELECT {value} FROM {rows}""")
        local.command("backfill", "--table", table, "--source", url, "--rows-per-second", 900, config=FAST)
        assert local.count(table.upper()) == local.count(f"{table.upper()}_APPEND") == 2000

    for table, type_ in types.items():
        check(table, type_, source.url())
    if source.name == "postgresql":
        check("by_default", "text", source.url().replace("/shop", "/icu"), first="\\connect icu\n")


def test_a_masked_key_is_in_no_token(source, local):
    source.execute("CREATE TABLE logins (email varchar(20) PRIMARY KEY); INSERT INTO logins VALUES ('zelda')")

    def has_token(folder):
        return any(b":7a656c6461" in file.read_bytes().lower() for file in folder.rglob("*") if file.is_file())

    masked = [*FAST, {"defaults": {"columns": {"email": {"hash": "sha256"}}}}]
    copy(local, "backfill", source, "masked", "--source-table", "logins", config=masked)
    assert local.count("MASKED") == 1 and not has_token(local.folder)
    copy(local, "backfill", source, "logins")
    assert has_token(local.folder)


def test_a_binary_key_is_erased_as_either_database_prints_it(source, local):
    ty, value = ("bytea", "decode('{}', 'hex')") if source.name == "postgresql" else ("varbinary(2)", "x'{}'")
    values = ", ".join(f"({value.format(f'ab0{n}')}, {n})" for n in range(4))
    source.execute(f"CREATE TABLE blobs (id {ty} PRIMARY KEY, n int); INSERT INTO blobs VALUES {values}")
    copy(local, "backfill", source, "blobs")
    for key in ["ab00", "0xAB01", r"\xab02"]:
        local.command("erase", "--table", "blobs", "--key", f"id={key}", "--yes", config=FAST)
    assert [row["N"] for row in local.rows("BLOBS")] == [3]


def test_a_column_that_the_stream_has_seen_only_as_null_is_copied_once_it_is_declared(source, local, tmp_path):
    source.execute("CREATE TABLE items (id int PRIMARY KEY, rare int, name text); INSERT INTO items VALUES (2, 7, 'b')")
    local.run("--from", write_dump(tmp_path / "dump", [change("c", {"id": 1, "rare": None, "name": "a"})]), config=FAST)
    flags = "--source-table", "items"
    assert "declare its type" in copy(local, "backfill", source, "items", *flags, code=1).stderr
    declared = [*FAST, {"defaults": {"columns": {"rare": {"type": "integer"}}}}]
    copy(local, "backfill", source, "items", *flags, config=declared)
    assert {row["ID"]: row["RARE"] for row in local.rows("ITEMS")} == {1: None, 2: 7}


def test_one_source_table_cannot_stand_for_a_table_of_several_topics(source, local):
    shared = [*FAST, {"tables": {"BOTH": {"topics": ["east.public.both", "west.public.both"]}}}]
    assert "--source-table" in copy(local, "backfill", source, "both", config=shared, code=None).stderr
    assert (
        "the rows of the others would be removed" in copy(local, "resync", source, "both", config=shared, code=1).stderr
    )
    assert local.sql("SHOW TABLES LIKE 'BOTH%'") == []


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_an_empty_table_gives_an_empty_table_with_its_columns(source, local, key):
    table = f"empty{len(key)}"
    source.execute(f"CREATE TABLE {table} (id int {key}, price decimal(8, 2), day date)")
    copy(local, "backfill", source, table)
    assert local.sql(f"SELECT COUNT(ID) + COUNT(PRICE) + COUNT(DAY) AS N FROM {table}") == [{"N": 0}]


def test_what_is_wrong_gets_a_clear_error_and_changes_nothing(source, local, tmp_path):
    source.execute("CREATE TABLE guarded (id int PRIMARY KEY); INSERT INTO guarded VALUES (1)")
    source.add_user("reader", "s3cret")
    reader, [closed] = source.url("reader:s3cret"), free_ports([0])
    stranger = write_certificate(tmp_path / "stranger.pem")
    cases = [
        ("guarded", reader, "grant reader"),
        ("missing", reader, "--source-table"),
        ("guarded", f"{reader}_2", "shop_2"),
        ("guarded", f"{source.name}://reader:s3cret@127.0.0.1:{closed}/shop", "check the URL's host"),
        ("guarded", "oracle://reader:s3cret@127.0.0.1/shop", "postgresql://"),
        ("guarded", f"{reader}?sslrootcert={stranger}", "certificate verify failed"),
    ]
    if source.name == "postgresql":
        source.execute("""
            CREATE TABLE hidden (id int PRIMARY KEY); GRANT SELECT ON hidden TO reader;
            ALTER TABLE hidden ENABLE ROW LEVEL SECURITY
        """)
        cases.append(("hidden", reader, "BYPASSRLS"))
    for table, url, words in cases:
        done = local.command("backfill", "--table", table, "--source", url, env={"SNOWSINK_LOG": "debug"}, code=None)
        assert done.returncode and words in done.stderr and "s3cret" not in done.stderr, done.stderr
    assert local.sql("SHOW TABLES") == []
    local.command("backfill", "--table", "guarded", "--source", f"{source.url()}?sslrootcert={source.certificate}")
    assert local.count("GUARDED") == 1


COLUMNS = ["id", "name", "price"]
LIVE = ["keyed", "keyless", "parted"]


def create_live_tables(source):
    columns = "id int NOT NULL, name varchar(20), price decimal(10, 2)"
    source.execute(f"CREATE TABLE keyed ({columns}, PRIMARY KEY (id)); CREATE TABLE keyless ({columns})")
    source.execute("CREATE TABLE marks (id int PRIMARY KEY)")
    parted = f"CREATE TABLE parted ({columns}, PRIMARY KEY (id)) PARTITION BY RANGE (id)"
    if source.name == "postgresql":
        source.execute(f"""{parted}; ALTER TABLE keyless REPLICA IDENTITY FULL;
            CREATE TABLE early PARTITION OF parted FOR VALUES FROM (0) TO (100);
            CREATE TABLE late PARTITION OF parted DEFAULT""")
    else:
        source.execute(f"{parted} (PARTITION early VALUES LESS THAN (100), PARTITION late VALUES LESS THAN MAXVALUE)")
    fill(source, "keyed", "seq", 2100)
    fill(source, "keyless", "seq % 40", 600)
    fill(source, "parted", "seq", 300)


def fill(source, table, id_, rows):
    source.execute(f"INSERT INTO {table} SELECT {id_}, 'first', 1.5 FROM {SEQUENCE[source.name].format(rows)}")


def write_until(finished, source, seed):
    """Each statement is a transaction. Keyless inserts repeat rows that the copy has too."""
    rng = random.Random(seed)

    def statement():
        table = rng.choice(LIVE)
        id_ = rng.randrange(40) if table == "keyless" else rng.randrange(100, 400)
        values = f"INTO {table} VALUES ({id_}, 'first', 1.5)"
        insert = f"INSERT {values} ON CONFLICT DO NOTHING" if source.name == "postgresql" else f"INSERT IGNORE {values}"
        update = f"UPDATE {table} SET price = price + 1, name = 'zoë' WHERE id = {id_}"
        return rng.choice([insert, insert, update, f"DELETE FROM {table} WHERE id = {id_} AND price > 2"])

    while not finished.wait(0.15):
        source.execute(";".join(statement() for _ in range(6)))


def test_under_writes_and_kills_a_backfill_and_a_resync_each_equal_the_database(
    source, kafka, emulator, processes, tmp_path
):
    create_live_tables(source)
    emulator.set(commit_delay_ms=20)
    debezium, config = Debezium(tmp_path), [kafka.config(), *FAST]

    def mark():
        """Waits until Debezium has sent all, and the sink has it."""
        count = int(source.execute("SELECT COUNT(*) FROM marks")) + 1
        source.execute(f"INSERT INTO marks VALUES ({count})")
        wait_until(lambda: emulator.run("--once", config=config) and emulator.count("MARKS_APPEND") == count, "a mark")
        emulator.run("--once", config=config)

    def while_written(command):
        finished, sink = threading.Event(), emulator.start(config=config)
        with ThreadPoolExecutor() as pool:
            writer = pool.submit(write_until, finished, source, command)
            try:
                for table in ["keyed", "keyless"]:
                    copied = f"SELECT COUNT(*) AS N FROM {table}_APPEND WHERE __PARTITION < 0"
                    before = emulator.sql(copied)
                    arguments = [
                        command,
                        "--table",
                        table,
                        "--source",
                        source.url(),
                        "--yes",
                        *emulator.options(config),
                    ]
                    slow = processes.start(*arguments, "--rows-per-second", 100)
                    slow.wait_until(lambda copied=copied, before=before: emulator.sql(copied) != before, "copied rows")
                    slow.kill()
                for table in LIVE:
                    copy(emulator, command, source, table, "--rows-per-second", 2000, config=config)
            finally:
                finished.set()
            writer.result()
        assert sink.stop() == 0
        mark()

    def differing():
        emulator.refresh(*map(str.upper, LIVE))
        tables = {table: emulator.sql(f"SELECT ID, NAME, PRICE FROM {table}") for table in LIVE}
        rows = {table: (tables[table], source_rows(source, table, COLUMNS)) for table in LIVE}
        counts = {table: [Counter(tuple(row.values()) for row in side) for side in rows[table]] for table in LIVE}
        return {table: (got - wanted, wanted - got) for table, (got, wanted) in counts.items() if got != wanted}

    try:
        source.capture(debezium, kafka.address, kafka.tag)
        source.execute(";".join(f"UPDATE {table} SET price = 2 WHERE id = 7" for table in LIVE))
        source.execute("INSERT INTO marks VALUES (1)")
        topic = f"{kafka.tag}.{source.schema}.marks"
        wait_until(lambda: topic in kafka.admin.list_topics(timeout=30).topics, "the topics")
        mark()
        while_written("backfill")
        assert differing() == {}

        drop = "DROP TABLE early" if source.name == "postgresql" else "ALTER TABLE parted DROP PARTITION early"
        source.execute(f"TRUNCATE keyed; TRUNCATE keyless; {drop}")
        fill(source, "keyed", "seq * 3", 500)
        fill(source, "keyless", "seq % 50", 400)
        mark()
        assert list(differing()) == LIVE
        while_written("resync")
        assert differing() == {}
    finally:
        debezium.erase()
    for table in LIVE:
        emulator.command("compact", "--table", table, "--keep-days", 0, "--yes", config=config)
    emulator.command("rebuild", *LIVE, config=config)
    assert differing() == {}
    emulator.command("verify", config=config)
