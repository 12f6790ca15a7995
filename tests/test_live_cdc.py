"""No mock on the source side: PostgreSQL, Debezium and Kafka, under concurrent writes and migrations.

SNOWSINK_SEED=N draws another workload.
"""

import json
import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import SimpleNamespace

import pytest

from devenv.live_cdc import Postgres
from devenv.system import ROOT, SetupError
from harness import Emulator, Kafka, Processes, compare_rows, wait_until
from judge.batch import differences, read, state_of

SEED = int(os.environ.get("SNOWSINK_SEED", "0"))

TABLE = """
CREATE TABLE accounts (
    id integer PRIMARY KEY, owner text, balance numeric(12,2) NOT NULL, notes text, tags jsonb, changed_at timestamptz
);
-- Not compressed, so that long notes are TOASTed and updates carry a placeholder.
ALTER TABLE accounts ALTER notes SET STORAGE EXTERNAL;
INSERT INTO accounts
SELECT n, 'owner ' || n, n * 1.25, CASE WHEN n % 5 = 0 THEN repeat(md5(n::text), 100) END, '{"new": true}', now()
FROM generate_series(1, 300) n;
"""
TYPES = {
    "id": "integer",
    "owner": "text",
    "balance": "numeric",
    "notes": "text",
    "tags": "jsonb",
    "changed_at": "timestamp with time zone",
    "tier": "integer",
}


def statement(rng, has_tier):
    where = f"WHERE id = {rng.randint(1, 400)}"
    choices = [
        f"UPDATE accounts SET balance = balance + {rng.randint(-999, 999)} / 100.0, changed_at = now() {where}",
        f"UPDATE accounts SET owner = NULL, tags = jsonb_build_object('n', {rng.randint(0, 9)}) {where}",
        f"UPDATE accounts SET notes = repeat(md5('{rng.random()}'), 100) {where}",
        f"DELETE FROM accounts {where}",
        f"INSERT INTO accounts VALUES ({rng.randint(1, 400)}, 'zoë', 0.01) ON CONFLICT DO NOTHING",
        f"BEGIN; UPDATE accounts SET owner = 'rolled back' {where}; ROLLBACK",
        f"BEGIN; UPDATE accounts SET balance = 1 {where}; UPDATE accounts SET balance = 2 {where}; COMMIT",
    ]
    return rng.choice(choices + [f"UPDATE accounts SET tier = {rng.randint(1, 3)} {where}"] * has_tier)


# By table: its key at the start, and its migrations, one in each round. Those of columns come in a random order.
PLANS = {
    "steady": ("id", []),
    "columns": ("id", ["rename note", "widen price", "qty to text", "day to timestamp", "add default"]),
    "keys": ("id", ["rename id", "widen key", "narrow key", "replace key", "drop key"]),
    "pairs": ("id, zone", ["drop qty", "add again", "narrow key", "add plain", "rename id"]),
    "copies": (None, []),
    "loose": (None, ["add default", "drop qty", "rename note", "widen price", "day to timestamp"]),
}
ROUNDS = 6


class Workload:
    """Writes one table's SQL. `id` and `code` stay unique while there is a key, so either can become it."""

    def __init__(self, name):
        self.name, self.random = name, random.Random(f"{SEED} {name}")
        self.key, self.plan = PLANS[name][0], list(PLANS[name][1])
        if name in ("columns", "loose"):
            self.random.shuffle(self.plan)
        # The present name of each column.
        self.names = {column: column for column in ["id", "zone", "code", "note", "price", "qty", "day", "ratio"]}
        self.serial = 0

    def create(self):
        table = f"""CREATE TABLE {self.name} (id integer NOT NULL, zone integer NOT NULL, code text NOT NULL, note text,
            price numeric(10,2), qty integer, day date, ratio numeric)"""
        identity = f"ADD PRIMARY KEY ({self.key})" if self.key else "REPLICA IDENTITY FULL"
        return [table, f"ALTER TABLE {self.name} ALTER note SET STORAGE EXTERNAL, {identity}", *self.inserts(12)]

    def value(self, column):
        rng, id_ = self.random, self.names["id"]
        self.serial += 1
        values = {
            # The lowest free one, so that keys come back.
            "id": f"(SELECT min(n) FROM generate_series(1, 999) n WHERE n NOT IN (SELECT {id_} FROM {self.name}))",
            "zone": rng.randrange(4),
            "code": f"'c{self.serial}'",
            "note": rng.choice(["NULL", "'zoë'", *[f"repeat(md5('{self.serial}'), 80)"] * 3]),
            "price": rng.choice(["NULL", Decimal(rng.randint(-(10**6), 10**6)) / 10**4]),
            "day": f"'2024-02-{rng.randint(20, 29)} 0{rng.randrange(3)}:00'",
            "ratio": rng.choice(["NULL", 145, Decimal(rng.randint(-(10**22), 10**22)).scaleb(-rng.randint(4, 9))]),
        }
        return values.get(column, rng.choice([f"'{rng.randrange(100)}'"] * 4 + ["DEFAULT"]))

    def inserts(self, count):
        def insert():
            values = ", ".join(str(self.value(column)) for column in self.names)
            return f"INSERT INTO {self.name} ({', '.join(self.names.values())}) VALUES ({values})"

        return [insert() for _ in range(count)]

    def change(self):
        rng, table = self.random, self.name
        # By ctid, so that it is one of several identical rows.
        one = f"WHERE ctid = (SELECT ctid FROM {table} t ORDER BY md5(t::text || {rng.random()}) LIMIT 1)"

        def update(*columns, where=one):
            return f"UPDATE {table} SET {', '.join(f'{self.names[c]} = {self.value(c)}' for c in columns)} {where}"

        choices = [
            *self.inserts(2),
            *(update(*rng.sample(list(self.names)[3:], 2)) for _ in range(3)),
            update(rng.choice(["id", "zone", "code"])),
            f"BEGIN; {update('id')}; {update('code')}; {update('price')}; COMMIT",
            f"BEGIN; {update('price')}; ROLLBACK",
            f"DELETE FROM {table} {one}",
            f"UPDATE {table} SET price = price + 1 WHERE zone = {rng.randrange(4)}",
        ]
        if not self.key:
            columns = ", ".join(self.names[column] for column in ("id", "zone", "code"))
            choices += [f"INSERT INTO {table} SELECT * FROM {table} {one}"] * 2
            choices += [f"COPY {table} ({columns}) FROM STDIN;\n" + "0\t0\tsame\n" * 3 + "\\.\nSELECT"]
        return rng.choice(choices)

    def round(self, number):
        """Ends with an insert, as only a change shows a migration."""
        steps = [self.migration(self.plan[number - 1])] if self.plan and number else []
        changes = [self.change() for _ in range(15)]
        if number == 1 and self.name in ("steady", "copies", "pairs"):
            changes[7:7] = [f"TRUNCATE {self.name}", *self.inserts(8)]
        return steps + changes + self.inserts(1)

    def migration(self, what):
        alter, names = f"ALTER TABLE {self.name}", self.names
        if what.startswith("rename"):
            old = what.split()[1]
            names[old] = f"{old}_renamed"
            return f"{alter} RENAME {old} TO {names[old]}"
        if what.endswith("key"):
            keys = {"widen": f"{names['id']}, zone", "narrow": names["id"], "replace": "code", "drop": None}
            self.key = keys[what.split()[0]]
            identity = f"ADD PRIMARY KEY ({self.key})" if self.key else "REPLICA IDENTITY FULL"
            return f"{alter} DROP CONSTRAINT {self.name}_pkey, {identity}"
        if what.startswith("add"):
            columns = {"add default": "currency text NOT NULL DEFAULT 'EUR'", "add plain": "rank integer"}
            column = columns.get(what, "qty integer")
            names[column.split()[0]] = column.split()[0]
            return f"{alter} ADD {column}"
        if what == "drop qty":
            return f"{alter} DROP {names.pop('qty')}"
        types = {"widen price": "price TYPE numeric(12,4)", "qty to text": "qty TYPE text"}
        return f"{alter} ALTER {types.get(what, 'day TYPE timestamp')}"


def script(statements):
    return "".join(f"{statement};\n" for statement in statements)


def source_state(postgres, table):
    columns = f"""SELECT json_object_agg(attname, format_type(atttypid, atttypmod) ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped"""
    types = json.loads(postgres.execute(columns).replace(" without time zone", ""))
    return state_of(types, json.loads(postgres.execute(f"SELECT json_agg(t) FROM {table} t"), parse_float=Decimal))


def play(folder, kafka, emulator, live_cdc):
    workloads, postgres, config = [Workload(name) for name in PLANS], Postgres(folder / "cdc"), kafka.config()
    init = folder / "init.sql"
    tables = [statement for workload in workloads for statement in workload.create()]
    init.write_text(script([*tables, "CREATE TABLE marks (id integer PRIMARY KEY)"]) + TABLE)
    altered, finished = threading.Event(), threading.Event()

    def write(seed):
        rng = random.Random(f"{SEED} {seed}")
        while not finished.wait(0.6):
            # Each in a transaction of its own that touches one row, so writers cannot deadlock.
            commands = [f"--command={statement(rng, altered.is_set())}" for _ in range(10)]
            subprocess.run([*postgres.psql(), "--set=ON_ERROR_STOP=1", *commands], check=True, capture_output=True)

    def table_exists():
        try:
            return postgres.execute("SELECT COUNT(*) FROM accounts").strip() == "300"
        except (OSError, ValueError, SetupError):
            return False

    def catch_up(sink):
        """Debezium asks the database for a table's key and defaults, so it must not lag behind a migration."""
        marks = int(postgres.execute("INSERT INTO marks SELECT COUNT(*) + 1 FROM marks RETURNING id"))
        sink.wait_until(lambda: emulator.count("MARKS_APPEND") == marks, "Debezium and the sink", 120)

    def refresh(tables):
        for table in tables:
            # This may meet the sink as it defines the table anew.
            emulator.command("sql", f"ALTER DYNAMIC TABLE {table} REFRESH", code=None)

    with ThreadPoolExecutor() as pool:
        try:
            source = pool.submit(live_cdc, "start", "--init", init, "--brokers", kafka.address, "--prefix", kafka.tag)
            # The writers start before Debezium does, so they run through its snapshot.
            wait_until(lambda: source.done() or table_exists(), "PostgreSQL")
            writers = [pool.submit(write, seed) for seed in range(3)]
            source.result()

            # Topics that come later would take the sink a while to find.
            postgres.execute("INSERT INTO marks VALUES (1)")
            wait_until(lambda: f"{kafka.tag}.public.marks" in kafka.admin.list_topics(timeout=30).topics, "the topics")
            sink, rng = emulator.start(config=config), random.Random(SEED)
            for number in range(ROUNDS):
                text = script(statement for workload in workloads for statement in workload.round(number))
                (folder / f"round-{number}.sql").write_text(text)
                postgres_run = [*postgres.psql(), "--set=ON_ERROR_STOP=1", f"--file={folder}/round-{number}.sql"]
                subprocess.run(postgres_run, check=True, stdout=subprocess.DEVNULL)
                if number == 2:
                    postgres.execute("ALTER TABLE accounts ADD COLUMN tier integer")
                    altered.set()
                if number == 3:
                    assert sink.stop() == 0
                    sink = emulator.start(config=config)
                catch_up(sink)
                refresh(["accounts", *rng.sample(list(PLANS), 3)])
        finally:
            finished.set()
        for writer in writers:
            writer.result()

    catch_up(sink)
    assert sink.stop() == 0
    # The mark says nothing of the sink's other partitions.
    emulator.run("--once", config=config)
    emulator.refresh("ACCOUNTS", *map(str.upper, PLANS))

    accounts = postgres.execute("SELECT json_agg(accounts) FROM accounts").replace("+00:00", "Z")
    return SimpleNamespace(
        accounts=json.loads(accounts, parse_float=Decimal),
        source={name: source_state(postgres, name) for name in PLANS},
        tables=read(emulator, {name: f"OBJECT_CONSTRUCT(*) AS R FROM {name}" for name in PLANS}),
        emulator=emulator,
        config=config,
    )


@pytest.fixture(scope="module")
def played(broker, tmp_path_factory):
    """Debezium is slow to start, so all workloads run at once."""
    folder = tmp_path_factory.mktemp("live")
    processes = Processes(folder)

    def live_cdc(*arguments):
        subprocess.run([ROOT / "scripts" / "live-cdc", *arguments, "--dir", folder / "cdc"], check=True)

    try:
        emulator = Emulator(folder / "emulator", processes, "--commit-delay-ms", 100)
        try:
            outcome = play(folder, Kafka(broker), emulator, live_cdc)
        finally:
            live_cdc("stop")
        yield outcome
    finally:
        processes.close()


def test_the_table_ends_equal_to_the_database_under_concurrent_writes_and_a_new_column(played):
    assert compare_rows(played.emulator.rows("ACCOUNTS"), played.accounts, TYPES, ["id"]) == []
    assert any(row["tier"] for row in played.accounts)
    changes = played.emulator.sql("SELECT __OP, __UNCHANGED, __PARTITION FROM ACCOUNTS_APPEND")
    assert {change["__OP"] for change in changes} == {"R", "C", "U", "D"}
    assert {change["__PARTITION"] for change in changes} == {0, 1, 2}
    assert any(change["__UNCHANGED"] == ["NOTES"] for change in changes)


@pytest.mark.parametrize("table", PLANS)
def test_every_cell_equals_the_database_after_random_changes_and_migrations(played, table):
    assert played.source[table].rows
    assert [f"{it:.400}" for it in differences(played.tables[table], played.source[table])] == []


def test_the_workload_has_truncates_identical_rows_and_key_updates_with_placeholders(played):
    changes = played.emulator.sql("SELECT __OP, __UNCHANGED FROM STEADY_APPEND")
    assert any(change["__OP"] == "T" for change in changes)
    assert any(change["__OP"] == "C" and change["__UNCHANGED"] for change in changes)
    rows = played.source["copies"].rows
    assert len(set(map(repr, rows))) < len(rows)


def test_no_table_is_in_doubt_and_verify_passes(played):
    status = json.loads(played.emulator.command("status", "--format", "json").stdout)
    tables = ["ACCOUNTS", "MARKS", *map(str.upper, PLANS)]
    assert {table["table"]: table["in_doubt"] for table in status} == {table: [] for table in tables}
    played.emulator.command("verify", config=played.config)
