"""What Debezium and Kafka make of a table's changes: clocks, log positions, JSON and partitions."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from random import Random
from typing import Any

from harness import Record

PLACEHOLDER = "__debezium_unavailable_value"
EPOCH = datetime(1970, 1, 1)
Row = dict[str, Any]


def _decimal(precision: int, scale: int) -> dict[str, Any]:
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters}


def _fields(**types: str) -> list[dict[str, Any]]:
    return [{"type": type_, "optional": True, "field": name} for name, type_ in types.items()]


# By SQL type: its schema, and what Debezium invents for a NOT NULL column that a delete does not have.
TYPES: dict[str, tuple[dict[str, Any], Any]] = {
    "integer": ({"type": "int32"}, 0),
    "bigint": ({"type": "int64"}, 0),
    "text": ({"type": "string"}, ""),
    "decimal(10,2)": (_decimal(10, 2), Decimal(0)),
    "decimal(12,4)": (_decimal(12, 4), Decimal(0)),
    "date": ({"type": "int32", "name": "io.debezium.time.Date"}, EPOCH.date()),
    "timestamp": ({"type": "int64", "name": "io.debezium.time.MicroTimestamp"}, EPOCH),
    "bit(16)": ({"type": "bytes", "name": "io.debezium.data.Bits", "parameters": {"length": "16"}}, 0),
    "numeric": (
        {
            "type": "struct",
            "name": "io.debezium.data.VariableScaleDecimal",
            "fields": _fields(scale="int32", value="bytes"),
        },
        Decimal(0),
    ),
}
SOURCE_FIELDS = {
    "postgresql": _fields(sequence="string", txId="int64", lsn="int64"),
    "mysql": _fields(server_id="int64", file="string", pos="int64", row="int32"),
}


@dataclass(frozen=True)
class Column:
    name: str
    type: str = "text"
    optional: bool = True
    default: Any = None
    # PostgreSQL keeps its values out of line, and does not send one that an update leaves alone.
    large: bool = False

    def invented(self) -> Any:
        if self.optional:
            return None
        return TYPES[self.type][1] if self.default is None else self.default

    def encode(self, value: Any) -> Any:
        if isinstance(value, datetime):
            return (value - EPOCH) // timedelta(microseconds=1)
        if isinstance(value, date):
            return (value - EPOCH.date()).days
        if isinstance(value, Decimal):
            stated = TYPES[self.type][0].get("parameters")
            scale = int(stated["scale"]) if stated else -int(value.as_tuple().exponent)
            digits = int(value.scaleb(scale))
            text = base64.b64encode(digits.to_bytes(digits.bit_length() // 8 + 1, signed=True)).decode()
            return text if stated else {"scale": scale, "value": text}
        if self.type == "bit(16)" and value is not None:
            return base64.b64encode(value.to_bytes(2, "little")).decode()
        return value

    def schema(self) -> dict[str, Any]:
        default = {} if self.default is None else {"default": self.encode(self.default)}
        return TYPES[self.type][0] | {"optional": self.optional, "field": self.name} | default

    def __str__(self) -> str:
        default = "" if self.default is None else f" DEFAULT {self.default}"
        return f"{self.name} {self.type}{'' if self.optional else ' NOT NULL'}{default}"


@dataclass(frozen=True)
class Shape:
    columns: tuple[Column, ...]
    key: tuple[str, ...]

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)


@dataclass(frozen=True)
class Event:
    """A change as the log has it, which can be sent more than once."""

    shape: Shape
    op: str
    before: Row | None
    after: Row | None
    source: dict[str, Any]
    # The header that names the other key of a key update, and a row with that key.
    moved: tuple[str, Row] | None = None


class Connector:
    def __init__(self, topic: str, dialect: str = "postgresql", *, partitions: int = 1, seed: int = 0) -> None:
        self.topic, self.dialect, self.partitions = topic, dialect, partitions
        self.schemas = True
        # As in Debezium 3: context headers, and here a key in a header has no schema.
        self.context_headers = False
        self.records: list[Record] = []
        self._random = Random(seed)
        # The true time, how far the source's clock is off, and the connector's own clock.
        self._now = self._sent = 1_760_000_000_000
        self._skew = 0
        self._runs = 0
        self._transaction, self._time = 700, 0
        self._file, self._position, self._row = 17, 50_000_000, 0
        self._last_commit: int | None = None
        self._is_first = True
        # Where a transaction that overlaps the one before it writes next, and the rows that each has locked.
        self._early: int | None = None
        self._start = 0
        self._locked: set[str] | None = None
        self._locked_before: set[str] = set()
        self._last: dict[str, Any] = {}
        self._unsaved: list[Event] = []

    def begin(self, pause_ms: int = 1000, *, overlaps: bool = False, waited_ms: int = 0) -> None:
        """Commits the transaction before. MySQL's time is the statement's start, before it `waited_ms` for a lock."""
        self._now += pause_ms
        self._time = self._clock(self._now - waited_ms * (self.dialect == "mysql"))
        self._transaction += 1
        self._early = self._start - 800 if overlaps and self._locked is not None else None
        self._locked_before, self._locked = self._locked or set(), set()
        if self._is_first:
            # The first change can have the very position of the snapshot before it.
            self._locked = None
        else:
            self._last_commit = self._position + 48
            self._position += 1000
        self._start, self._is_first = self._position, False
        if self.dialect == "mysql" and self._random.random() < 0.05:
            self._file, self._position = self._file + 1, 400

    def lock_table(self) -> None:
        """No transaction overlaps a truncate or a migration, and each first writes to the catalog."""
        self._early = self._locked = None
        self._position += 64

    def place(self, rows: Iterable[str] = (), *, same_statement: bool = False) -> dict[str, Any]:
        """The source block of the next change. `rows` are those that it locks."""
        if self.dialect == "mysql":
            self._row = self._row + 1 if same_statement else 0
            self._position += 0 if same_statement else 160
            return self._source("false", self._time, self._position)
        rows = set(rows)
        if self._locked is not None:
            self._locked |= rows
        if same_statement:
            # COPY writes many rows in one log record.
            return self._last
        if self._early is not None and not rows & self._locked_before:
            self._early += 8
            self._last = self._source("false", self._time, self._early)
        else:
            self._early = None
            self._last = self._source("false", self._time, self._position)
            self._position += 64
        return self._last

    def emit(self, event: Event) -> None:
        self._unsaved.append(event)
        self._send(event)

    def snapshot(self, shape: Shape, rows: list[Row]) -> None:
        """One record for each row. It takes a restart, so the changes that follow look older than it."""
        self._restart()
        self._start_log(self._file, self._position + 1000)
        first = self._random.choice(["first", "first_in_data_collection"])
        last = self._random.choice(["last", "last_in_data_collection"])
        time = self._clock(self._sent)
        for number, row in enumerate(rows, 1):
            marker = last if number == len(rows) else first if number == 1 else "true"
            self._send(Event(shape, "r", None, row, self._source(marker, time, self._position)))

    def resend(self, positions: int) -> None:
        """Restarts, and sends all that lies at the last `positions` log positions again."""
        self._restart()
        events = self._unsaved
        starts = [n for n, event in enumerate(events) if n == 0 or event.source != events[n - 1].source]
        for event in events[starts[-positions:][0] :] if events else []:
            self._send(event)

    def step_clock_back(self, milliseconds: int) -> None:
        self._skew -= milliseconds

    def fail_over(self) -> None:
        self._now = max(self._now, self._sent) + 600_000
        self._restart()
        self._start_log(1, self._random.choice([5000, 49_990_000]))

    def _restart(self) -> None:
        self._sent = max(self._sent, self._now) + self._random.randint(2100, 5000)
        self._runs += 1

    def _start_log(self, file: int, position: int) -> None:
        self._file, self._position, self._row = file, position, 0
        self._last_commit, self._is_first, self._unsaved = None, True, []
        self.lock_table()

    def _clock(self, true_time: int) -> int:
        time = true_time + self._skew
        return time - time % 1000 if self.dialect == "mysql" else time

    def _source(self, snapshot: str, time: int, position: int) -> dict[str, Any]:
        source = {"connector": self.dialect, "ts_ms": time, "snapshot": snapshot}
        if self.dialect == "mysql":
            log = {"file": f"binlog.{self._file:06}", "pos": position, "row": self._row}
            return source | {"server_id": int(snapshot == "false")} | log
        sequence = _compact([self._last_commit and str(self._last_commit), str(position)])
        return source | {"sequence": sequence, "txId": self._transaction, "lsn": position}

    def _send(self, event: Event) -> None:
        self._sent = max(self._sent + self._random.randint(0, 2), self._now + 20)
        shape, row = event.shape, event.after or event.before
        key = self._key(shape, row, self.schemas).encode() if row and shape.key else None
        images = {"before": _image(shape.columns, event.before), "after": _image(shape.columns, event.after)}
        value = _compact(images | {"source": event.source, "op": event.op, "ts_ms": self._sent})
        if self.schemas:
            value = f'{{"schema":{_envelope(self.topic, self.dialect, shape)},"payload":{value}}}'
        headers: list[tuple[str, str | None]] = []
        if event.moved:
            headers.append((event.moved[0], self._key(shape, event.moved[1], self.schemas > self.context_headers)))
        if self.context_headers:
            context = {"connectorLogicalName": "db", "taskId": "0", "connectorName": self.dialect}
            context["runId"] = f"01a2ab78-1a34-7d13-8af3-{self._runs:012x}"
            headers += [(f"__debezium.context.{name}", text) for name, text in context.items()]
        for content in [value.encode(), None] if event.op == "d" else [value.encode()]:
            spread = murmur2(key) & 0x7FFFFFFF if key else self._random.randrange(60)
            self.records.append(Record(self.topic, key, content, headers, self._sent, spread % self.partitions))

    def _key(self, shape: Shape, row: Row, with_schema: bool) -> str:
        columns = [shape.column(name) for name in shape.key]
        payload = _image(columns, row)
        schema = _struct([column.schema() for column in columns], f"{self.topic}.Key", optional=False)
        return _compact({"schema": schema, "payload": payload} if with_schema else payload)


def _image(columns: Iterable[Column], row: Row | None) -> Row | None:
    return row and {column.name: column.encode(row[column.name]) for column in columns}


def _struct(fields: list[dict[str, Any]], name: str, optional: bool) -> dict[str, Any]:
    return {"type": "struct", "fields": fields, "optional": optional, "name": name}


@lru_cache(maxsize=16)
def _envelope(topic: str, dialect: str, shape: Shape) -> str:
    image = _struct([column.schema() for column in shape.columns], f"{topic}.Value", optional=True)
    block = _fields(connector="string", ts_ms="int64", snapshot="string") + SOURCE_FIELDS[dialect]
    source = _struct(block, f"io.debezium.connector.{dialect}.Source", optional=False)
    parts = [image | {"field": "before"}, image | {"field": "after"}, source | {"field": "source"}]
    return _compact(_struct(parts + _fields(op="string", ts_ms="int64"), f"{topic}.Envelope", optional=False))


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


@lru_cache(maxsize=256)
def murmur2(data: bytes) -> int:
    """The hash by which Kafka's Java producer chooses a partition."""
    mask, factor = 0xFFFFFFFF, 0x5BD1E995
    state, whole = 0x9747B28C ^ len(data), len(data) - len(data) % 4
    for start in range(0, whole, 4):
        word = int.from_bytes(data[start : start + 4], "little") * factor & mask
        state = (state * factor ^ (word ^ word >> 24) * factor) & mask
    if data[whole:]:
        state = (state ^ int.from_bytes(data[whole:], "little")) * factor & mask
    state = (state ^ state >> 13) * factor & mask
    return state ^ state >> 15
