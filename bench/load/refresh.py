"""What one refresh of the current-state table costs, beside a one-window MERGE of the same rows.

Runs the sink on a few events, reads the statement that it gave the table, and times that on one DuckDB thread. DuckDB
is no Snowflake: the ratio counts sorts, joins and scans, and says nothing of pruning. Each generated row has the
metadata that the sink gave an event of its sort, the statement itself fills the table, and its result is checked.

plain       Updates, inserts and 5% deletes.
toast       A tenth of the new rows have a placeholder. The plain MERGE writes null there, so it does less.
truncate    The table was truncated long ago, which is what nearly all of its refreshes meet.
partitions  The same, in a topic with several partitions, where a slow one may still bring a truncated row.
truncating  The truncate is amid the new rows. The plain side is told where, empties the table and merges the rest.
resend      The first twentieth of the new rows were sent before.
keyless     Inserts and deletes of rows that all differ, so that a plain MERGE on the hash is right too.

Alone: PYTHONPATH=bench:scripts:tests python -m load.refresh [KIND...]
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import sqlglot
from sqlglot import exp

from harness import write_dump
from judge.debezium import Column, Connector
from judge.model_table import ModelTable

from .cost import Figures
from .rig import RELEASE

KINDS = ["plain", "toast", "truncate", "partitions", "truncating", "resend", "keyless"]
TEXTS = [f"T{n}" for n in range(8)]
NUMBERS = [f"N{n}" for n in range(7)]
# The changelog has twice as many old rows, and a fifth as many new ones.
KEYS = 1_000_000
# These differ from row to row. All other metadata comes from the sink's own rows.
RISING = ["__SOURCE_TS_MS", "__SOURCE_POS", "__SOURCE_SEQ"]
ARRIVING = ["__OFFSET", "__POPSINK_TS_MS", "__SNOWFLAKE_TS_MS"]


class Sink:
    def __init__(self, folder: str) -> None:
        self.dump, self._local = Path(folder, "events.jsonl"), ["--local", f"{folder}/data"]

    def call(self, *arguments: object) -> str:
        command = [os.environ.get("SNOWSINK_BIN") or RELEASE / "snowsink", *arguments, *self._local]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{arguments} exited with {done.returncode}\n{done.stderr}")
        return done.stdout

    def ask(self, statement: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.call("sql", "--format", "jsonl", statement).splitlines()]


@dataclass
class Definition:
    merge: str
    # The columns and their types, of each table that the statement names.
    tables: dict[str, dict[str, str]]
    # By sort of event, a changelog row.
    samples: dict[str, dict[str, Any]]


def story(kind: str, texts: list[str]) -> tuple[ModelTable, dict[str, int]]:
    """Also gives the offset of an event of each sort."""
    columns = [Column("ID", "bigint", False), *(Column(name, large=kind == "toast") for name in texts)]
    columns += [Column(name, "bigint") for name in NUMBERS]
    # A dump tells the number of partitions only by its highest one, which these keys reach.
    connector = Connector("a.b.t", partitions=3 if kind == "partitions" else 1)
    table = ModelTable(connector, columns, [] if kind == "keyless" else ["ID"])
    rows = [table.row(id_, *["x"] * len(texts), *[1] * len(NUMBERS)) for id_ in (1, 2)]
    table.first_snapshot(rows[0])
    table.delete(rows[0])
    table.insert(rows[1])
    offsets = {"delete": 1, "change": 3}
    if kind == "toast":
        table.update(rows[1], dict.fromkeys(texts[1:], "y"))
        offsets["placeholder"] = 4
    elif kind == "resend":
        # The last change alone, sent again, would not be late.
        table.resend(2)
        offsets["resent"] = 6
    elif kind in ("truncate", "partitions", "truncating"):
        table.truncate()
        table.insert(rows[0])
        offsets["truncate"] = 4
    return table, offsets


def define(kind: str) -> Definition:
    table, offsets = story(kind, TEXTS)
    # Counted across partitions, an offset names one record.
    for offset, record in enumerate(table.connector.records):
        record.offset = offset
    with tempfile.TemporaryDirectory() as folder:
        sink = Sink(folder)
        sink.call("run", "--from", write_dump(sink.dump, table.connector.records))
        text = next(row["text"] for row in sink.ask("SHOW DYNAMIC TABLES") if row["name"] == "T")
        merge = text[text.index("MERGE INTO") : text.rindex(")")].strip()
        names = {"T", "T_APPEND"} | {it.name for it in _tables(merge) if it.db}
        tables = {name: {r["name"]: r["type"] for r in sink.ask(f'DESCRIBE TABLE "{name}"')} for name in names}
        rows = {row["__OFFSET"]: row for row in sink.ask("SELECT * FROM T_APPEND")}
    # A sink may leave a resent change out of the changelog.
    return Definition(merge, tables, {sort: rows[offset] for sort, offset in offsets.items() if offset in rows})


def create_bytes(kind: str, columns: int = 2000) -> int:
    """The longest statement that defines such a table. From `plan`, as SQLite holds no table that wide."""
    table, _ = story(kind, [f"SOME_COLUMN_{n:04}" for n in range(columns - 1 - len(NUMBERS))])
    with tempfile.TemporaryDirectory() as folder:
        sink = Sink(folder)
        plan = sink.call("plan", "--from", write_dump(sink.dump, table.connector.records))
    return max(len(statement.encode()) for statement in plan.split(";\n") if "MERGE INTO" in statement)


def _tables(merge: str) -> list[exp.Table]:
    return list(sqlglot.parse_one(merge, read="snowflake").find_all(exp.Table))


def for_duckdb(merge: str) -> str:
    tree = sqlglot.parse_one(merge, read="snowflake")
    for table in tree.find_all(exp.Table):
        if table.args.get("changes") or table.name == "SELF":
            table.set("this", exp.to_identifier("T" if table.name == "SELF" else "FRESH"))
        for part in ("catalog", "db", "changes"):
            table.set(part, None)
    return tree.sql("duckdb")


def one_window(columns: list[str], key: str, after_offset: int | None) -> str:
    newer = "(s.__SOURCE_TS_MS, s.__PARTITION, s.__OFFSET) > (c.__SOURCE_TS_MS, c.__PARTITION, c.__OFFSET)"
    first, where = ("DELETE FROM T;", f"WHERE __OFFSET > {after_offset}") if after_offset else ("", "")
    return f"""{first} MERGE INTO T AS c USING (SELECT * FROM FRESH {where} QUALIFY ROW_NUMBER() OVER (
        PARTITION BY {key} ORDER BY __SOURCE_TS_MS DESC, __PARTITION DESC, __OFFSET DESC, __DELETED) = 1
        ) AS s ON c.{key} = s.{key}
        WHEN MATCHED AND s.__DELETED AND {newer} THEN DELETE
        WHEN MATCHED AND {newer} THEN UPDATE SET {", ".join(f"{c} = s.{c}" for c in columns)}
        WHEN NOT MATCHED AND NOT s.__DELETED
        THEN INSERT ({", ".join(columns)}) VALUES ({", ".join(f"s.{c}" for c in columns)})"""


def changes(kind: str, keys: int, truncate_at: int) -> str:
    """For each offset i: the sort of event, its ID, when it happened (at_), and what decides its values (v)."""
    old, new = 2 * keys, keys // 5
    sort = f"CASE WHEN i = {truncate_at} THEN 'truncate' WHEN i < {old} THEN 'change' {{}} ELSE 'change' END"
    if kind == "keyless":
        v = f"IF(sort = 'delete', {keys} + (i - {old}) * 5, i)"
        sort = sort.format("WHEN i % 2 = 0 THEN 'delete'")
        return f"SELECT i, {sort} AS sort, i AS at_, {v} AS v, v AS id FROM range({keys}, {old + new}) AS r(i)"
    resent = new // 20 * (kind == "resend")
    special = f"WHEN i < {old + resent} THEN 'resent' WHEN i % 20 = 0 THEN 'delete'"
    # Only the first change of an old key, since no source sends a placeholder for a row that is not there.
    is_first = f"id < {keys} AND ROW_NUMBER() OVER (PARTITION BY id ORDER BY i) = 3"
    special += f" WHEN i % 8 = 1 AND {is_first} THEN 'placeholder'" * (kind == "toast")
    v = f"IF(i >= {old} AND i < {old + resent}, i - {resent}, i)"
    id_ = f"IF(v < {old}, v % {keys}, (hash(v) % {keys * 11 // 10})::BIGINT)"
    rows = f"SELECT i, {v} AS v, {id_} AS id FROM range({old + new}) AS r(i)"
    return f"SELECT i, {sort.format(special)} AS sort, v AS at_, v, id FROM ({rows})"


def _literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def filled(definition: Definition, rows: str, old: int) -> duckdb.DuckDBPyConnection:
    """The table as the statement leaves it after the `old` rows, with the rest in FRESH."""
    db = duckdb.connect(config={"memory_limit": "4GB"})
    known = {"VARIANT": "JSON", "NUMBER": "BIGINT", "BOOLEAN": "BOOLEAN"}

    def duck_type(name: str, type_: str) -> str:
        return "VARCHAR[]" if name == "__UNCHANGED" else known.get(type_.split("(")[0], "VARCHAR")

    for table, columns in definition.tables.items():
        db.execute(f'CREATE TABLE "{table}" ({", ".join(f"{c} {duck_type(c, t)}" for c, t in columns.items())})')
    db.execute(f"CREATE TABLE changes AS {rows}")

    varying = {"ID": "id", "__HASH": "v"} | dict.fromkeys(NUMBERS, "v")
    varying |= {name: f"'text-' || v * {n + 3}" for n, name in enumerate(TEXTS)}
    varying |= dict.fromkeys(RISING, "at_") | dict.fromkeys(ARRIVING, "i")
    selects = []
    for sort, sample in definition.samples.items():
        values = (
            f"({varying[name] if name in varying and sample[name] is not None else _literal(sample[name])})"
            f"::{duck_type(name, type_)} AS {name}"
            for name, type_ in definition.tables["T_APPEND"].items()
        )
        selects.append(f"SELECT {', '.join(values)} FROM changes WHERE sort = '{sort}'")
    db.execute(f"CREATE VIEW generated AS {' UNION ALL '.join(selects)}")
    for side in ("<", ">="):
        db.execute(f"INSERT INTO T_APPEND FROM generated WHERE __OFFSET {side} {old} ORDER BY __OFFSET")
        db.execute(f"CREATE OR REPLACE VIEW FRESH AS FROM T_APPEND WHERE __OFFSET {side} {old}")
        if side == "<":
            db.execute(for_duckdb(definition.merge))
    db.execute("SET threads = 1")
    return db


def expected(db: duckdb.DuckDBPyConnection, truncate_at: int, keeps_toast: bool) -> object:
    real = "sort <> 'placeholder'"
    text = f"max(v) FILTER ({real})" if keeps_toast else f"IF(arg_max({real}, i), max(v), NULL)"
    return db.execute(
        f"""SELECT COUNT(*), SUM(hash(id, t0, n0)) FROM (
            SELECT id, 'text-' || {text} * 3 AS t0, max(v) AS n0 FROM changes
            WHERE i > {truncate_at} AND sort <> 'resent' GROUP BY id HAVING arg_max(sort, i) <> 'delete')"""
    ).fetchone()


def seconds(db: duckdb.DuckDBPyConnection, merge: str, right: object) -> float:
    db.begin()
    start = time.process_time()
    db.execute(merge)
    spent = time.process_time() - start
    result = db.execute("SELECT COUNT(*), SUM(hash(ID, T0, N0)) FROM T").fetchone()
    db.rollback()
    if result != right:
        raise RuntimeError(f"{merge}\nleaves rows with the count and checksum {result}, not {right}")
    return spent


def measure(kind: str, rounds: int, keys: int = KEYS) -> Figures:
    definition, old = define(kind), 2 * keys
    truncate_at = {"truncate": keys // 2, "partitions": keys // 2, "truncating": old + keys // 10}.get(kind, -1)
    columns = [name for name in definition.tables["T"] if name in definition.tables["T_APPEND"]]
    plain = one_window(columns, "__HASH" if kind == "keyless" else "ID", truncate_at if truncate_at > old else None)
    with filled(definition, changes(kind, keys, truncate_at), old) as db:
        sides = [(for_duckdb(definition.merge), expected(db, truncate_at, True))]
        sides += [(plain, expected(db, truncate_at, False))]
        times = [[seconds(db, *side) for side in sides] for _ in range(rounds)]
    ours, theirs = map(min, zip(*times, strict=True))
    whole_reads = [it for it in _tables(definition.merge) if it.name == "T_APPEND" and not it.args.get("changes")]
    return {
        "times_one_window": ours / theirs,
        "seconds": ours,
        "windows": len(re.findall(r"\bOVER\b", definition.merge)),
        "withs": len(re.findall(r"\bWITH\b", definition.merge)),
        "whole_changelog_reads": len(whole_reads),
        "bytes": len(definition.merge),
        "bytes_at_2000_columns": create_bytes(kind),
    }


def figures(rounds: int) -> Figures:
    return {f"{kind}_{name}": value for kind in KINDS for name, value in measure(kind, rounds).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--rounds", type=int, default=3, help="runs to take the quickest of")
    parser.add_argument("--keys", type=int, default=KEYS, help="rows in the table")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"there is no kind {min(unknown)}")
    for kind in options.kinds:
        found = measure(kind, options.rounds, options.keys)
        print(json.dumps({"kind": kind} | {name: round(value, 2) for name, value in found.items()}), flush=True)


if __name__ == "__main__":
    main()
