"""Follows the sink's statements on DuckDB. sqlglot translates every query and MERGE; this file only stands in for
what DuckDB lacks: dynamic tables, streams and the CHANGES clause."""

import functools
import json
import re
from typing import Any

import duckdb
from sqlglot import exp

from .syntax import parse, split_body

CREATE = re.compile(r'CREATE (OR \w+ )?(?:TRANSIENT )?(TABLE|DYNAMIC TABLE|VIEW|STREAM) (?:IF NOT EXISTS )?\S+"(\w+)"')
ADD_COLUMN = re.compile(r'ALTER TABLE \S+"(\w+)" ADD COLUMN')
RENAME_COLUMN = re.compile(r'ALTER TABLE \S+"(\w+)" (RENAME COLUMN .*)')
REFRESH = re.compile(r'ALTER DYNAMIC TABLE \S+"(\w+)" REFRESH')
MERGE = re.compile(r'MERGE INTO \S+"(\w+)"')
COLUMN = re.compile(r'(?:^  |ADD COLUMN IF NOT EXISTS )"(\w+)" (\w+(?:\(\d+,\d+\))?)', re.MULTILINE)


class Duck:
    def __init__(self) -> None:
        self._db = duckdb.connect(config={"threads": 1})
        self._refresh_using: dict[str, str] = {}
        # With the names of their columns.
        self._queries: dict[str, tuple[str, list[str]]] = {}
        # By current-state table, how many of its changelog's rows it has read.
        self._read: dict[str, int] = {}
        # By table, the last MERGE that was run on it, or None for a refresh.
        self._due: dict[str, str | None] = {}

    def follow(self, statement: str) -> None:
        """Applies DDL at once. Refreshes wait for `refresh`, as the rows come in between."""
        # The sink's trials of a pipe have no merge rules.
        if "SNOWSINK_SELF_TEST" in statement:
            return
        head, body = split_body(statement)
        if created := CREATE.match(statement):
            how, kind, name = created.groups()
            if body and kind != "TABLE" and not body.startswith("MERGE"):
                self._queries[name] = _to_duckdb(body)
            elif kind == "STREAM":
                self._read[name.removesuffix("_CHANGES")] = 0
            elif how == "OR ALTER ":
                self._add_columns(name, head)
            else:
                self._db.execute(f'CREATE OR REPLACE TABLE "{name}" ({", ".join(_columns(head))})')
                self._read[name] = 0
                self._due.pop(name, None)
                if body and kind == "TABLE":
                    self._db.execute(f'INSERT INTO "{name}" {_to_duckdb(body)[0]}')
            if body and body.startswith("MERGE"):
                self._refresh_using[name], self._due[name] = body, None
        elif added := ADD_COLUMN.match(statement):
            self._add_columns(added[1], statement)
        elif renamed := RENAME_COLUMN.match(statement):
            self._db.execute(f'ALTER TABLE "{renamed[1]}" {renamed[2]}')
        elif merged := MERGE.match(statement):
            self._due[merged[1]] = statement
        elif (refreshed := REFRESH.match(statement)) and refreshed[1] in self._refresh_using:
            self._due[refreshed[1]] = None

    def columns(self, table: str) -> list[str]:
        if table in self._queries:
            return self._queries[table][1]
        return [row[0] for row in self._db.execute(f'DESCRIBE "{table}"').fetchall()]

    def tables(self) -> list[str]:
        return [*self._read, *self._queries]

    def append(self, changelog: str, rows: list[dict[str, Any]]) -> None:
        """Takes rows as `snowsink sql --format jsonl` writes them."""
        types = self._db.execute(f'SELECT column_name, column_type FROM (DESCRIBE "{changelog}")').fetchall()
        casts = [f"unhex(row->>'{name}')" if type_ == "BLOB" else f"(row->>'{name}')::{type_}" for name, type_ in types]
        source = "(SELECT unnest(?::JSON::JSON[]) AS row)"
        self._db.execute(f'INSERT INTO "{changelog}" SELECT {", ".join(casts)} FROM {source}', [json.dumps(rows)])

    def refresh(self) -> None:
        for table, merge in self._due.items():
            changelog = f'"{table}_APPEND"'
            changes = f"SELECT * FROM {changelog} WHERE rowid >= {self._read[table]}"
            self._db.execute(f'CREATE OR REPLACE VIEW "{table}_CHANGES" AS {changes}')
            self._db.execute(_to_duckdb(merge or self._refresh_using[table], table)[0])
            self._read[table] = self._db.execute(f"SELECT COUNT(*) FROM {changelog}").fetchall()[0][0]
        self._due.clear()

    def rows(self, table: str) -> list[dict[str, Any]]:
        result = self._db.execute(self._queries[table][0] if table in self._queries else f'FROM "{table}"')
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def _add_columns(self, table: str, statement: str) -> None:
        for column in _columns(statement):
            self._db.execute(f'ALTER TABLE "{table}" ADD COLUMN IF NOT EXISTS {column}')


def _columns(statement: str) -> list[str]:
    def in_duckdb(name: str, type_: str) -> str:
        # DuckDB's list functions take no VARIANT.
        if type_ == "VARIANT":
            return "VARCHAR[]" if name == "__UNCHANGED" else "JSON"
        return exp.DataType.build(type_, dialect="snowflake").sql("duckdb")

    return [f'"{name}" {in_duckdb(name, type_)}' for name, type_ in COLUMN.findall(statement)]


@functools.cache
def _to_duckdb(statement: str, table: str = "") -> tuple[str, list[str]]:
    [tree] = parse(statement)
    for reference in tree.find_all(exp.Table):
        if reference.args.get("changes") or reference.name == "SELF":
            name = table if reference.name == "SELF" else f"{table}_CHANGES"
            reference.set("this", exp.to_identifier(name, quoted=True))
        for part in ("catalog", "db", "changes"):
            reference.set(part, None)
    return tree.sql("duckdb", copy=False), tree.named_selects if isinstance(tree, exp.Query) else []
