"""Takes many tables through a few runs of the binary, since a process costs more than a table, and judges them."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from harness import Local, Processes, Record, Target, write_dump

from .debezium import Column, Row
from .model_table import State

MODES = ["dynamic", "merge", "task", "dynamic_query", "view"]
# The rows, or why they cannot be read.
Reading = list[Any] | str


@dataclass
class Job:
    """A command on the feed's table."""

    arguments: list[str]
    stdin: str = ""


@dataclass
class Feed:
    table: str
    options: dict[str, Any]
    # What each run adds to the dump.
    runs: list[list[Record]]
    # The runs after which the table is read, besides the last.
    read_after: list[int] = field(default_factory=list)
    select: str = "OBJECT_CONSTRUCT(*)"
    # By the run that they follow.
    jobs: dict[int, list[Job]] = field(default_factory=dict)


@dataclass
class Sight:
    rows: Reading
    # The history's current rows, if there is one.
    history: Reading | None = None
    doubts: list[str] = field(default_factory=list)
    # The warnings of doubt in the run's log.
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


class Batch:
    def __init__(self, folder: Path, feeds: list[Feed]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.feeds = folder, feeds
        self.local = Local(folder / "local", Processes(folder))
        self.config = {"tables": {feed.table: feed.options | {"topics": [_topic(feed)]} for feed in feeds}}

    def play(self) -> Iterator[dict[str, Sight]]:
        """Each run is a restart, and ends with a refresh."""
        records: list[Record] = []
        for run in range(max(len(feed.runs) for feed in self.feeds)):
            going = [feed for feed in self.feeds if run < len(feed.runs)]
            records += [replace(record, topic=_topic(feed)) for feed in going for record in feed.runs[run]]
            dump = write_dump(self.folder / f"run-{run}.jsonl", records)
            done = self.local.run("--from", dump, config=self.config, code=None, timeout=1200)
            (self.folder / f"run-{run}.log").write_text(done.stderr)
            due = [feed for feed in going if run in feed.read_after or run == len(feed.runs) - 1]
            failures = {feed.table: self.do(feed, feed.jobs.get(run, [])) for feed in going}
            sights = self.look(due)
            for table, failure in failures.items():
                if failure:
                    sights.setdefault(table, Sight([])).error = failure
            for table, sight in sights.items():
                lines = [line for line in done.stderr.splitlines() if f'"{table}"' in line]
                sight.warnings = [line for line in lines if "is in doubt: " in line]
            if done.returncode:
                errors = [line for line in done.stderr.splitlines() if re.search("ERROR|^error", line)]
                named = {f.table: [e for e in errors if re.search(rf"(?i)\b{f.table}(_\w+)?\b", e)] for f in self.feeds}
                for table, own in named.items():
                    # A failure that names no table is that of all.
                    if own or not any(named.values()):
                        why = (own or errors or [done.stderr[-300:]])[0]
                        sights.setdefault(table, Sight([])).error = f"run exited {done.returncode}: {why}"
            yield sights

    def do(self, feed: Feed, jobs: list[Job]) -> str | None:
        """A rebuild follows a compaction, since only that reads what is left. Returns why a command failed."""
        commands = [([*job.arguments, "--table", feed.table, "--yes"], job.stdin) for job in jobs]
        commands += [(["rebuild", feed.table], "")] * any("compact" in job.arguments for job in jobs)
        for arguments, stdin in commands:
            done = self.local.command(*arguments, config=self.config, stdin=stdin, code=None)
            with (self.folder / "jobs.log").open("a") as log:
                log.write(f"$ {' '.join(arguments)}\n{stdin}{done.stderr}")
            if done.returncode:
                return f"{arguments[0]} exited {done.returncode}: {done.stderr[-400:]}"
        return None

    def look(self, feeds: list[Feed]) -> dict[str, Sight]:
        if not feeds:
            return {}
        queries = {feed.table: f'{feed.select} AS R FROM "{feed.table}"' for feed in feeds}
        for feed in feeds:
            if feed.options.get("history"):
                queries[f"{feed.table}_HISTORY"] = f'{feed.select} AS R FROM "{feed.table}_HISTORY" WHERE __IS_CURRENT'
        rows, doubts = read(self.local, queries), self.doubts()
        return {f.table: Sight(rows[f.table], rows.get(f"{f.table}_HISTORY"), doubts.get(f.table, [])) for f in feeds}

    def doubts(self) -> dict[str, list[str]]:
        status = json.loads(self.local.command("status", "--format", "json", config=self.config).stdout)
        return {table["table"]: table.get("in_doubt", []) for table in status}


def _topic(feed: Feed) -> str:
    return f"db.public.{feed.table.lower()}"


def read(target: Target, queries: dict[str, str]) -> dict[str, Reading]:
    """Each query is `<value> AS R FROM …`. All go in one statement, which is split if it fails."""
    names = list(queries)
    statement = " UNION ALL ".join(f"SELECT {n} AS N, {queries[name]}" for n, name in enumerate(names))
    done = target.command("sql", "--format", "jsonl", "-", stdin=statement, code=None, timeout=600)
    if done.returncode == 0:
        rows: list[list[Any]] = [[] for _ in names]
        for line in filter(None, done.stdout.split("\n")):
            row = json.loads(line, parse_float=Decimal)
            rows[row["N"]].append(row["R"])
        return dict(zip(names, rows, strict=True))
    if len(names) == 1:
        return {names[0]: done.stderr.strip()}
    halves = names[: len(names) // 2], names[len(names) // 2 :]
    return {name: found for half in halves for name, found in read(target, {n: queries[n] for n in half}).items()}


def faults(sight: Sight, state: State) -> list[str]:
    """The table equals the source, or is in doubt for something that the source did."""
    if sight.error:
        return [sight.error]
    if sight.doubts:
        unfounded = [cause for cause in sight.doubts if not any(words in cause for words in state.undecidable)]
        unreadable = [f"T cannot be read: {sight.rows}"] if isinstance(sight.rows, str) else []
        return [f"in doubt for no reason: {cause}" for cause in unfounded] + unreadable
    found = [f"T {difference}" for difference in differences(sight.rows, state)]
    if sight.history is not None:
        found += [f"the history {difference}" for difference in differences(sight.history, state)]
    return found


def differences(rows: Reading, state: State) -> list[str]:
    """As multisets, in the source's present columns. A row may leave out its nulls."""
    if isinstance(rows, str):
        return [f"cannot be read: {rows}"]
    names = {name for row in rows for name in row}
    spare = [name for name in names if name.lower() in state.former_names or re.fullmatch(r".+__\d+", name)]
    got = Counter(_text(state, {c.name: _parsed(row.get(c.name.upper()), c) for c in state.columns}) for row in rows)
    wanted = Counter(_text(state, row) for row in state.rows)
    return [
        *(f"has a second column for one of the source: {name}" for name in sorted(spare)),
        *(f"lacks {row}" for row in sorted((wanted - got).elements())),
        *(f"has an extra {row}" for row in sorted((got - wanted).elements())),
    ]


def state_of(types: dict[str, str], rows: list[Row]) -> State:
    """From JSON, in which dates and times are text."""
    columns = tuple(Column(name, type_) for name, type_ in types.items())
    return State(columns, tuple({c.name: _parsed(row[c.name], c) for c in columns} for row in rows))


def _parsed(value: Any, column: Column) -> Any:
    """What is not of the column's type stays as it is, and so differs."""
    if not isinstance(value, str):
        return value
    try:
        if column.type == "date":
            return date.fromisoformat(value)
        if column.type == "timestamp" and len(value) > len("2000-01-01"):
            return datetime.fromisoformat(value)
        if column.type == "bit(16)":
            return int(value, 2 if len(value) == 16 else 16)
        return Decimal(value) if column.type == "numeric" else value
    except (ValueError, ArithmeticError):
        return value


def _text(state: State, row: Row) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, Decimal):
            return re.sub(r"(\.\d*[1-9])0+$|\.0+$", r"\1", f"{value:f}")
        return repr(value) if isinstance(value, str) else str(value)

    return f"({', '.join(f'{column.name}={cell(row[column.name])}' for column in state.columns)})"
