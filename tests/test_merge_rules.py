"""Random histories, in every mode: the emulator, DuckDB and the source itself must agree, wherever refreshes fall.

SNOWSINK_SEED=N draws other histories, and SNOWSINK_HISTORIES=N more of them.
"""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from random import Random

import pytest

from harness import Local, Processes, write_dump
from judge.duck import Duck
from judge.source import KEYS, Habits, Source
from judge.syntax import LOG_STATEMENTS, logged_statements

SEED = int(os.environ.get("SNOWSINK_SEED", "0"))
HISTORIES = int(os.environ.get("SNOWSINK_HISTORIES", "9"))
RUNS = 4
MODES = ["dynamic", "view", "merge", "dynamic_query", "task"]


class Case:
    """One history, in every mode."""

    def __init__(self, number):
        random = Random(f"{SEED} {number}")
        key = KEYS[number % len(KEYS)]
        self.soft = number % 3 == 1
        self.keyless = ["copies", "count", "collapse"][(number + number // 9) % 3]
        self.counted = not key and self.keyless == "count"
        self.log_order = random.random() < 0.3
        backwards = self.log_order and random.random() < 0.5
        habits = Habits(
            key=key,
            partitions=1 if backwards or not key else random.choice([2, 3]),
            # A count takes a row that is sent twice for two rows.
            snapshots=not self.counted,
            resends=not self.counted,
            clock_runs_backwards=backwards,
            repartitions=bool(key) and not backwards and random.random() < 0.5,
        )
        self.tables = {mode: f"T{number}_{mode.upper()}" for mode in MODES}
        self.sources = [Source(f"s{n}", habits, random, first_id=256 * n) for n in range(random.choice([1, 1, 3]))]
        self.has_history = not backwards and bool(key)
        self.runs = [[] for _ in range(RUNS)]
        for source in self.sources:
            source.play(random.randrange(60, 160))
            self.deal(source, habits.partitions, random)

    def deal(self, source, partitions, random):
        """Each partition goes at its own pace, and each run of the sink ends with a refresh."""
        for partition in range(partitions):
            records = [record for record in source.records if record.partition == partition]
            runs = sorted(random.randrange(RUNS) for _ in range(3))
            runs = sorted(random.choice([*runs, random.randrange(RUNS)]) for _ in records)
            for offset, (run, record) in enumerate(zip(runs, records, strict=True)):
                self.runs[run].append(replace(record, offset=offset))

    def records(self, run):
        return [replace(r, topic=f"{r.topic}.{table}") for table in self.tables.values() for r in self.runs[run]]

    def config(self):
        options = {
            "deletes": "soft" if self.soft else "hard",
            "order": "log" if self.log_order else "source_time",
            "keyless": self.keyless,
        }
        return {
            table: options
            | {"current": mode, "topics": [f"{source.topic}.{table}" for source in self.sources]}
            | {"history": self.has_history and mode in ("dynamic_query", "view")}
            for mode, table in self.tables.items()
        }

    def histories(self):
        return [f"{table}_HISTORY" for table, options in self.config().items() if options["history"]]


def visible(row):
    tag = row["TAG"].hex() if isinstance(row["TAG"], bytes) else row["TAG"]
    assert "CODE__2" not in row
    return (int(row["ID"]), row["REGION"], tag, row["BODY"], str(row["CODE"]), row.get("EXTRA"))


def state(rows):
    """What must not depend on mode, engine or refreshes."""
    return Counter((visible(row), row["__DELETED"], int(row.get("__COUNT", 1))) for row in rows)


def read_tables(local, columns):
    """Reads many tables in one statement, since each costs a process."""
    selects = []
    for table, names in columns.items():
        members = ", ".join(f"'{name}', \"{name}\"" + "::VARCHAR" * (name in ("TAG", "__HASH")) for name in names)
        selects.append(f"SELECT '{table}' AS T, OBJECT_CONSTRUCT({members}) AS R FROM \"{table}\"")
    tables = {table: [] for table in columns}
    for row in local.sql(" UNION ALL ".join(selects)):
        values = dict.fromkeys(columns[row["T"]]) | row["R"]
        tables[row["T"]].append(values | {"TAG": values["TAG"] and values["TAG"].lower()})
    return tables


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """The cases, and after each run every table's rows by engine."""
    folder = tmp_path_factory.mktemp("histories")
    local, duck = Local(folder / "local", Processes(folder)), Duck()
    cases = [Case(number) for number in range(HISTORIES)]
    config = {"tables": {table: options for case in cases for table, options in case.config().items()}}
    loaded, outcomes = defaultdict(set), []
    for run in range(RUNS):
        dump = write_dump(folder / f"{run}.jsonl", [record for case in cases for record in case.records(run)])
        for statement in logged_statements(local.run("--from", dump, config=config, env=LOG_STATEMENTS).stderr):
            duck.follow(statement)
        changelogs = [table for table in duck.tables() if table.endswith("_APPEND")]
        for table, rows in read_tables(local, {table: duck.columns(table) for table in changelogs}).items():
            places = {(row["__TOPIC"], row["__PARTITION"], row["__OFFSET"], row["__OP"]): row for row in rows}
            duck.append(table, [row for place, row in places.items() if place not in loaded[table]])
            loaded[table] |= places.keys()
        duck.refresh()
        derived = [t for t in duck.tables() if t not in changelogs and (run == RUNS - 1 or "_HISTORY" not in t)]
        on_duckdb = {table: duck.rows(table) for table in derived}
        on_emulator = read_tables(local, {table: duck.columns(table) for table in derived})
        outcomes.append({"DuckDB": on_duckdb, "emulator": on_emulator})
    return cases, outcomes


every_history = pytest.mark.parametrize("number", range(HISTORIES))


@every_history
def test_the_current_state_equals_the_source(played, number):
    case, outcome = played[0][number], played[1][-1]
    source_rows = [row for source in case.sources for row in source.rows]
    live = Counter(row.visible() for row in source_rows if not row.deleted)
    for engine, tables in outcome.items():
        for table in case.tables.values():
            rows = state(tables[table])
            has_key = bool(case.sources[0].habits.key)
            if has_key or case.keyless != "copies":
                assert set(rows.values()) <= {1}, (engine, table)
            found = {values: count * times for (values, deleted, count), times in rows.items() if not deleted}
            if has_key or case.keyless != "collapse":
                assert found == live, (engine, table)
            else:
                # Deleting one of several identical rows removes them all.
                assert found.keys() <= live.keys(), (engine, table)
            if has_key:
                kept = {row.visible() for row in source_rows if row.deleted and case.soft}
                assert {values for values, deleted, _ in rows if deleted} == kept, (engine, table)


@every_history
def test_engines_and_modes_agree_after_every_refresh(played, number):
    case, outcomes = played[0][number], played[1]
    for run, outcome in enumerate(outcomes):
        states = {
            (engine, mode): state(tables.get(table, []))
            for engine, tables in outcome.items()
            for mode, table in case.tables.items()
        }
        for (engine, mode), found in states.items():
            assert found == states["DuckDB", "view"], (run, engine, mode)


def milliseconds(instant):
    instant = datetime.fromisoformat(instant) if isinstance(instant, str) else instant
    return round(instant.replace(tzinfo=UTC).timestamp() * 1000) if instant else float("inf")


def test_the_history_shows_the_source_as_it_was_at_any_instant(played):
    cases, outcome, compared = played[0], played[1][-1], 0
    for case, engine in ((case, engine) for case in cases for engine in outcome):
        times = [time for source in case.sources for time, _ in source.timeline]
        for table in case.histories():
            versions = [
                (milliseconds(row["__VALID_FROM"]), milliseconds(row["__VALID_TO"]), row)
                for row in outcome[engine][table]
            ]
            assert all(start <= end and row["__IS_CURRENT"] == (end == float("inf")) for start, end, row in versions)
            changes = Counter((row["TAG"], row["__SOURCE_POS"]) for *_, row in versions if row["__OP"] != "R")
            assert set(changes.values()) == {1}, (engine, table, "a resent change made a version")
            for instant in range(min(times) - 1, max(times) + 2):
                then = [source.live_at(instant) for source in case.sources]
                if None not in then:
                    found = Counter(visible(row) for start, end, row in versions if start <= instant < end)
                    assert found == Counter(row.visible() for rows in then for row in rows), (engine, table, instant)
                    compared += 1
    assert compared > 100
