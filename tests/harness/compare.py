"""Compares a current-state table with the source database's own rows, cell by cell.

A cell may differ from the database only if
- `differences.jsonl` lists it, and it holds what Debezium sent, or
- Snowflake's type cannot hold the value, and `__RESCUED` has it.
Intervals, bits, points and times with a zone are compared by value, since their form changes.
"""

import json
import re
import struct
from collections import Counter, defaultdict
from datetime import UTC, datetime
from decimal import Context, Decimal, InvalidOperation, localcontext
from typing import Any

from .corpus import CorpusSet
from .snowsink import Row, Target

PLACEHOLDER = "__debezium_unavailable_value"
# What `differences.jsonl` shows where Debezium sent no value.
NOT_SENT = ["(no such field)", PLACEHOLDER, PLACEHOLDER.encode().hex(), [PLACEHOLDER]]
RENAMED = {"__OP": "SRC__OP"}


def assert_equals_source(target: Target, corpus: CorpusSet) -> None:
    """Checks every table of the set."""
    found = [
        f"{table}: {mismatch}"
        for table in corpus.tables
        for mismatch in mismatches(target.rows(corpus.target_table(table)), corpus, table)
    ]
    assert not found, f"{len(found)} mismatches\n" + "\n".join(found[:40])


def mismatches(rows: list[Row], corpus: CorpusSet, table: str) -> list[str]:
    types, key = corpus.tables[table]["columns"], corpus.tables[table]["key"]
    listed = {
        (_identity(cell["key"], key, types), cell["column"]): cell["events"] for cell in corpus.differences(table)
    }
    if corpus.name.startswith("mariadb"):
        # MariaDB's JSON is another name for LONGTEXT, and Debezium sends it as such.
        texts = [column.upper() for column, source_type in types.items() if source_type == "json"]
        rows = [row | {name: json.loads(row[name] or "null", parse_float=Decimal) for name in texts} for row in rows]
    return compare_rows(rows, corpus.expected(table), types, key, listed)


def compare_rows(
    rows: list[Row],
    source_rows: list[Row],
    types: dict[str, str],
    key: list[str],
    listed: dict[tuple[str, str], Any] | None = None,
) -> list[str]:
    """`types` has the source's column types, and `listed` what Debezium sent, by row identity and column."""
    landed: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        values = {column: row.get(_name(column)) for column in types} | {"__RESCUED": row.get("__RESCUED") or {}}
        landed[_identity(values, key, types)] += [values] * int(row.get("__COUNT", 1))
    wanted = {_identity(row, key, types): row for row in source_rows}
    copies = Counter(_identity(row, key, types) for row in source_rows)

    found = [
        f"row {identity} is there {len(there)} times, not {copies[identity]}"
        for identity, there in landed.items()
        if copies[identity] not in (0, len(there))
    ]
    found += [f"row {identity} is not in the source" for identity in landed if identity not in wanted]
    found += [f"row {identity} is missing" for identity in wanted if identity not in landed]
    for identity in wanted.keys() & landed.keys():
        got = landed[identity][0]
        for column, source_type in types.items():
            right = [wanted[identity][column]]
            if listed and (identity, column) in listed:
                sent = listed[identity, column]
                right.append(None if sent in NOT_SENT else sent)
            rescued = any(_is_of_family(name, column) for name in got["__RESCUED"])
            if not any(_agrees(got[column], rescued, value, source_type) for value in right):
                shown = f"{got[column]!r:.150}{' and rescued' * rescued}, not {right[-1]!r:.150}"
                found.append(f"row {identity}, {column} ({source_type}) is {shown}")
    return sorted(found)


def _name(column: str) -> str:
    return RENAMED.get(column.upper(), column.upper())


def _is_of_family(name: str, column: str) -> bool:
    """`__RESCUED` has the changelog's names, where a retyped column goes on in COL__2."""
    return bool(re.fullmatch(re.escape(_name(column)) + r"(__\d+)?", name))


def _identity(row: Row, key: list[str], types: dict[str, str]) -> str:
    return repr([_by_value(row[column], types[column]) for column in key or types])


def _agrees(got: Any, rescued: bool, wanted: Any, source_type: str) -> bool:
    if rescued and _is_out_of_range(wanted, source_type):
        return got is None
    if rescued and source_type.endswith("[]") and isinstance(got, list) and isinstance(wanted, list):
        # The array lands with each item that is out of range left as Debezium's number.
        unfit = [_is_out_of_range(item, source_type[:-2]) for item in wanted]
        if any(unfit) and len(got) == len(wanted):
            items = zip(got, wanted, unfit, strict=True)
            return all(isinstance(a, int) if raw else _agrees(a, False, b, source_type[:-2]) for a, b, raw in items)
    if rescued:
        # Such a document lands with its numbers as floats, and its text is kept.
        return _has_long_number(wanted) and got is not None
    if source_type.startswith("bit") and None not in (got, wanted):
        # A single bit is a boolean, and more are bytes with the highest first.
        return int(wanted or "0", 2) == (got if isinstance(got, bool) else int.from_bytes(bytes.fromhex(got), "big"))
    return bool(_by_value(got, source_type) == _by_value(wanted, source_type))


def _is_out_of_range(value: Any, source_type: str) -> bool:
    if not isinstance(value, str) or "range" in source_type:
        return False
    if re.match("timestamp|date", source_type):
        return not re.match(r"\d{4}-", value)
    return source_type.startswith("time") and not re.match(r"([01]\d|2[0-3]):", value)


def _has_long_number(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_long_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | Decimal) and len(f"{Decimal(value):f}".lstrip("-0").replace(".", "")) > 38


def _by_value(value: Any, source_type: str) -> Any:
    """A form in which the database's text and Snowflake's are equal exactly if their values are."""
    if value is None:
        return None
    if source_type.endswith("[]") and isinstance(value, list):
        return [_by_value(item, source_type[:-2]) for item in value]
    try:
        with localcontext(Context(prec=1000, traps=[InvalidOperation])):
            return _scalar(value, source_type)
    except (ValueError, TypeError, KeyError, ArithmeticError):
        return ("unreadable", value)


def _scalar(value: Any, source_type: str) -> Any:
    if source_type in ("real", "float"):
        return struct.pack(">f", float(value) + 0.0).hex()
    if source_type.startswith("double"):
        return repr(float(value) + 0.0)
    if re.match("numeric|decimal|money|price", source_type):
        return str(Decimal(value).normalize())
    if re.match(r"(tiny|small|medium|big)?int(eger|\(|$)|year|oid", source_type) and not isinstance(value, bool):
        return int(value) if Decimal(value) == int(value) else value
    if source_type == "time with time zone":
        zoned = value.replace("24:00:00", "00:00:00") + ("" if re.search("[+Z-]", value) else "Z")
        return datetime.fromisoformat(f"2000-01-02T{zoned}").astimezone(UTC).time()
    if re.match("time|date", source_type) and "range" not in source_type:
        return re.sub(r"\.(\d*?)0*(Z?)$", lambda end: "." * bool(end[1]) + end[1] + end[2], value)
    if source_type == "interval":
        return _microseconds(value) if isinstance(value, str) else value
    if source_type == "point" and isinstance(value, dict):
        return f"({Decimal(value['x']).normalize():f},{Decimal(value['y']).normalize():f})"
    return _json_value(value)


def _json_value(value: Any) -> Any:
    """Keeps true apart from 1, which Python finds equal."""
    if isinstance(value, dict):
        return {name: _json_value(member) for name, member in sorted(value.items())}
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    return ("boolean", value) if isinstance(value, bool) else value


def _microseconds(duration: str) -> Decimal:
    """Debezium counts a month as 30.4375 days."""
    date, _, time = duration.partition("T")
    days = {"Y": Decimal("365.25"), "M": Decimal("30.4375"), "D": Decimal(1)}
    seconds = {"H": 3600, "M": 60, "S": 1}
    parts = [Decimal(count) * days[unit] * 86400 for count, unit in re.findall(r"([-\d.]+)(\D)", date)]
    parts += [Decimal(count) * seconds[unit] for count, unit in re.findall(r"([-\d.]+)(\D)", time)]
    return Decimal(sum(parts)) * 10**6
