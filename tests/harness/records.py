"""Kafka records, dumps of them in the layout of `kcat -J`, and made-up Debezium events."""

import base64
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import zstandard

START_MS = 1_750_000_000_000


@dataclass
class Record:
    topic: str
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, str | None]] = field(default_factory=list)
    timestamp_ms: int = START_MS
    # Left open, a dump uses partition 0 and the next offset, and Kafka partitions by key.
    partition: int | None = None
    offset: int | None = None


def change(
    op: str,
    row: dict[str, Any],
    *,
    before: dict[str, Any] | None = None,
    topic: str = "shop.public.items",
    key: Iterable[str] = ("id",),
    ts_ms: int = START_MS,
) -> Record:
    """A Debezium event without schemas. For a delete, `row` is the row that goes."""
    source = {"connector": "postgresql", "name": "shop", "ts_ms": ts_ms, "table": topic.rpartition(".")[2]}
    images = {"before": row, "after": None} if op == "d" else {"before": before, "after": row}
    key_fields = {name: row[name] for name in key}
    value = images | {"source": source, "op": op, "ts_ms": ts_ms}
    return Record(topic, _compact(key_fields) if key_fields else None, _compact(value), timestamp_ms=ts_ms)


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def read_dump(path: Path) -> list[Record]:
    with zstandard.open(path) if path.suffix == ".zst" else path.open("rb") as file:
        lines = [json.loads(line) for line in file.read().splitlines()]

    def content(line: dict[str, Any], name: str) -> bytes | None:
        if line.get(f"{name}_base64") is not None:
            return base64.b64decode(line[f"{name}_base64"])
        return None if line.get(name) is None else str(line[name]).encode()

    def record(line: dict[str, Any]) -> Record:
        flat = line.get("headers", [])
        headers = list(zip(flat[::2], flat[1::2], strict=True))
        return Record(line["topic"], content(line, "key"), content(line, "payload"), headers, line["ts"])

    return [record(line) for line in lines]


def write_dump(path: Path, records: Iterable[Record]) -> Path:
    next_offsets: Counter[tuple[str, int]] = Counter()
    lines = []
    for record in records:
        place = (record.topic, record.partition or 0)
        offset = next_offsets[place] if record.offset is None else record.offset
        next_offsets[place] = offset + 1
        line: dict[str, Any] = {"topic": place[0], "partition": place[1], "offset": offset, "ts": record.timestamp_ms}
        if record.headers:
            line["headers"] = [part for header in record.headers for part in header]
        for name, content in [("key", record.key), ("payload", record.value)]:
            try:
                line[name] = None if content is None else content.decode()
            except UnicodeDecodeError as not_text:
                line[f"{name}_base64"] = base64.b64encode(not_text.object).decode()
        lines.append(_compact(line) + b"\n")
    text = b"".join(lines)
    path.write_bytes(zstandard.compress(text) if path.suffix == ".zst" else text)
    return path
