"""Writes the files beside it with a binary of commit 3c3dba9, the last to write format version 1.

    SNOWSINK_BIN=old-snowsink PYTHONPATH=tests:scripts python tests/format-1/make.py

`old-snowsink` was a script that ran it under `faketime --exclude-monotonic -f -400d`. So the account is old from the
start, and its age cannot begin to matter later. The emulator's keys and tokens are left out.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

import tomli_w
import zstandard

from harness import Local, Processes, Record, write_dump
from judge.batch import MODES
from judge.debezium import Column, Connector
from judge.model_table import ModelTable

HERE = Path(__file__).parent
ID, NOTE = Column("id", "integer", False), Column("note")


@dataclass
class Story:
    table: ModelTable
    options: dict[str, Any] = field(default_factory=dict)
    # How many records there were at the old binary's last refresh, and at the upgrade.
    refreshed: int = 0
    loaded: int = 0

    def refresh(self) -> None:
        self.refreshed = len(self.table.connector.records)

    def upgrade(self) -> None:
        self.loaded = len(self.table.connector.records)
        self.table.resend(3)


def begin(name: str, columns: list[Column], key: list[str], partitions: int = 1) -> tuple[Story, ModelTable]:
    table = ModelTable(Connector(f"db.public.{name.lower()}", partitions=partitions), columns, key)
    return Story(table), table


def orders(name: str, mode: str) -> Story:
    """A truncate, TOAST, a retyped column and a resend."""
    story, table = begin(name, [ID, Column("body", large=True), Column("qty", "integer"), NOTE], ["id"], 2)
    story.options = {"current": mode, "history": True}
    table.first_snapshot(*(table.row(id_, "truncated", 0, "old") for id_ in (1, 20, 21)))
    table.truncate()
    for id_ in range(1, 8):
        table.insert(table.row(id_, f"long text {id_}", id_, "a"))
    table.update(table.find(id=1), {"note": "b"})
    table.delete(table.find(id=2))
    table.resend(4)
    table.retype("qty", "text")
    table.update(table.find(id=3), {"qty": "3b"})
    story.refresh()
    table.update(table.find(id=4), {"note": "not refreshed"})
    table.insert(table.row(8, "long text 8", "8", "a"))
    table.delete(table.find(id=8))
    story.upgrade()
    table.update(table.find(id=1), {"note": "c"})
    table.update(table.find(id=5), {"id": 9})
    table.delete(table.find(id=6))
    table.insert(table.row(2, None, "again", None))
    return story


def keyless(name: str, mode: str, resends: bool = False) -> Story:
    story, table = begin(name, [NOTE], [])
    story.options = {"current": mode}
    for note in "aaabbc":
        table.insert(table.row(note))
    table.delete(table.row("a"))
    if resends:
        table.resend(4)
    story.refresh()
    table.insert(table.row("c"))
    table.update(table.row("b"), {"note": "d"})
    story.upgrade()
    table.delete(table.row("c"))
    table.insert(table.row("a"))
    return story


def simple(name: str, type_: str, values: list[Any]) -> Story:
    story, table = begin(name, [ID, Column("value", type_)], ["id"])
    table.insert(table.row(1, values[0]))
    table.insert(table.row(2, values[0]))
    story.refresh()
    table.update(table.find(id=2), {"value": values[1]})
    table.insert(table.row(3, values[1]))
    story.upgrade()
    table.update(table.find(id=3), {"value": values[2]})
    return story


def stories() -> dict[str, Story]:
    told = {f"ORDERS_{mode.upper()}": orders(f"orders_{mode}", mode) for mode in MODES}
    told |= {f"KEYLESS_{mode.upper()}": keyless(f"keyless_{mode}", mode) for mode in MODES}
    told["KEYLESS_RESENT"] = keyless("keyless_resent", "dynamic", resends=True)
    told["BITS"] = simple("bits", "bit(16)", [0x0102, 0x8001, 0x00F0])
    told["NUMERICS"] = simple("numerics", "numeric", [Decimal("94.25"), Decimal(145), Decimal("-0.000000000123")])
    return told | {name: simple(name, "text", ["a", "b", "c"]) for name in ("PLAIN", "BACKFILLED", "DEAD_LETTER")}


def main(scratch: Path) -> None:
    told = stories()
    config = {"tables": {name: it.options | {"topics": [it.table.connector.topic]} for name, it in told.items()}}
    local, broken = Local(scratch / "local", Processes(scratch)), Record("db.public.dead_letter", None, b'{"op": ')
    refreshed = [record for it in told.values() for record in it.table.connector.records[: it.refreshed]] + [broken]
    loaded = refreshed + [r for it in told.values() for r in it.table.connector.records[it.refreshed : it.loaded]]
    later = loaded + [record for it in told.values() for record in it.table.connector.records[it.loaded :]]

    local.run("--from", write_dump(scratch / "refreshed.jsonl", refreshed), config=config)
    (scratch / "export.csv").write_text("id,value\n1,loses to the stream\n3,loses too\n50,exported\n")
    local.command("backfill", "--table", "BACKFILLED", scratch / "export.csv", config=config)
    told["BACKFILLED"].table.rows.append({"id": 50, "value": "exported"})
    # This leaves the current-state tables as they are, with changes that they have yet to read.
    unmanaged = {"tables": {name: {"current": "none", "history": False} for name in told}}
    local.run("--from", write_dump(HERE / "before.jsonl.zst", loaded), config=[config, unmanaged])
    write_dump(HERE / "after.jsonl.zst", later)

    with closing(sqlite3.connect(local.folder / "account.sqlite")) as account:
        account.execute("VACUUM INTO ?", [str(scratch / "account.sqlite")])
    (HERE / "account.sqlite.zst").write_bytes(zstandard.compress((scratch / "account.sqlite").read_bytes(), 19))
    (HERE / "emulator.format").write_bytes((local.folder / "emulator.format").read_bytes())
    (HERE / "snowsink.toml").write_text(tomli_w.dumps(config))
    source = {
        name: {"types": {column.name: column.type for column in it.table.shape.columns}, "rows": it.table.rows}
        for name, it in told.items()
    }
    lines = (f"  {json.dumps(name)}: {json.dumps(table, default=str)}" for name, table in source.items())
    (HERE / "source.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
