"""A made-up source table: it changes at random, emits Debezium events, and knows what it held when."""

import base64
import json
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

from harness import Record

PLACEHOLDER = "__debezium_unavailable_value"
KEYS = [["id"], ["id", "region"], ["tag"], [], []]


@dataclass(frozen=True)
class Row:
    id: int
    region: str | None
    tag: bytes
    body: str | None
    code: int
    extra: str | None = None
    deleted: bool = False

    def visible(self) -> tuple[Any, ...]:
        return (self.id, self.region, self.tag.hex(), self.body, str(self.code), self.extra)


@dataclass
class Habits:
    """What this source does besides inserts, updates, deletes, key changes, truncates and new columns."""

    key: list[str]
    partitions: int
    snapshots: bool
    resends: bool
    clock_runs_backwards: bool
    # Keys move to other partitions, so that a slow one brings late changes.
    repartitions: bool


@dataclass
class Source:
    topic: str
    habits: Habits
    random: Random
    first_id: int = 0
    # Every copy of every row. Deleted ones stay, flagged, until their key is used again.
    rows: list[Row] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    # The rows after each change, by its time; None while a snapshot's clock is ahead of the changes.
    timeline: list[tuple[int, list[Row] | None]] = field(default_factory=list)
    clock: int = 1_750_000_000_000
    position: int = 1000
    snapshot_clock: int = 0
    resendable: int = 0
    shift: int = 0
    skew: int = 0
    has_extra: bool = False
    code_is_text: bool = False

    def live(self) -> list[Row]:
        return [row for row in self.rows if not row.deleted]

    def live_at(self, instant: int) -> list[Row] | None:
        return [[], *(rows for time, rows in self.timeline if time <= instant)][-1]

    def play(self, steps: int) -> None:
        self.rows = [self._new_row(number) for number in range(self.random.randrange(6))]
        self._snapshot()
        self._insert()
        actions = {self._insert: 12, self._update: 20, self._delete: 5, self._change_key: 3, self._truncate: 1}
        actions |= {self._alter: 1, self._resend: self.habits.resends, self._repartition: self.habits.repartitions}
        actions[self._snapshot] = self.habits.snapshots
        for _ in range(steps):
            self.clock += self.random.choice([0, 0, 1, 7])
            self.random.choices(list(actions), list(actions.values()))[0]()
            self._remember()
        self.clock = max(self.clock, self.snapshot_clock)
        self._remember()

    def _remember(self) -> None:
        self.timeline.append((self.clock, self.live() if self.clock >= self.snapshot_clock else None))

    def _new_row(self, number: int) -> Row:
        """Each number has its own key, whichever columns that is made of."""
        region = [None, "eu"][number % 2]
        id_ = self.first_id + (number // 2 if "region" in self.habits.key else number)
        row = Row(id_, region, (self.first_id + number).to_bytes(2, "big"), None, 0)
        return self._changed(row) if self.habits.key else row

    def _changed(self, row: Row) -> Row:
        if not self.habits.key:
            return replace(row, code=self.random.randrange(2))
        body = self.random.choice([None, f"text {self.position}", f"it's {self.position}"])
        extra = f"extra {self.position}" if self.has_extra else None
        return replace(row, body=body, code=self.random.randrange(1000), extra=extra)

    def _free_row(self) -> Row | None:
        row = self._new_row(self.random.randrange(16 if self.habits.key else 3))
        return None if self.habits.key and any(other.tag == row.tag for other in self.live()) else row

    def _add(self, row: Row) -> None:
        self.rows = [other for other in self.rows if not (other.deleted and other.tag == row.tag)] + [row]

    def _insert(self) -> None:
        if row := self._free_row():
            self._add(row)
            self._emit("c", after=row)

    def _update(self) -> None:
        if not self.live():
            return
        old = self.random.choice(self.live())
        new, keeps_body = self._changed(old), bool(self.habits.key and old.body and self.random.random() < 0.7)
        if keeps_body:
            new = replace(new, body=old.body)
        self.rows[self.rows.index(old)] = new
        self._emit("u", before=None if self.habits.key else old, after=new, placeholder=keeps_body)

    def _delete(self) -> Row | None:
        if not self.live():
            return None
        old = self.random.choice(self.live())
        self.rows[self.rows.index(old)] = replace(old, deleted=True)
        self._emit("d", before=old)
        return old

    def _change_key(self) -> None:
        if self.habits.key and (free := self._free_row()) and (old := self._delete()):
            new = replace(old, id=free.id, region=free.region, tag=free.tag)
            self._add(new)
            self._emit("c", after=new, placeholder=new.body is not None, moves_on=False)
            delete, create = self.records[-2:]
            assert delete.key and create.key
            delete.headers.append(("__debezium.newkey", create.key.decode()))
            create.headers.append(("__debezium.oldkey", delete.key.decode()))

    def _truncate(self) -> None:
        self.rows = [replace(row, deleted=True) for row in self.rows]
        self._emit("t")

    def _alter(self) -> None:
        # Either would change the hash of a keyless row, and so its identity.
        if self.habits.key:
            self.has_extra, self.code_is_text = True, self.has_extra

    def _snapshot(self) -> None:
        """Its rows carry its own clock, which is ahead of the changes that follow it."""
        self.snapshot_clock = self.clock + 10
        for row in self.live():
            self._emit("r", after=row, moves_on=False)
        self.resendable = len(self.records)
        self._remember()

    def _resend(self) -> None:
        """A connector that restarts sends everything since its last saved position again."""
        self.records += self.records[self.random.randint(self.resendable, len(self.records)) :][-12:]
        self.resendable = len(self.records)

    def _repartition(self) -> None:
        self.shift += 1
        self.clock = max(self.clock, self.snapshot_clock) + 1
        self.resendable = len(self.records)

    def _emit(
        self,
        op: str,
        before: Row | None = None,
        after: Row | None = None,
        placeholder: bool = False,
        moves_on: bool = True,
    ) -> None:
        self.position += 8 * moves_on
        time = self.snapshot_clock if op == "r" else self.clock
        if self.habits.clock_runs_backwards and op != "t":
            # Both events of a key update have one time.
            self.skew = self.random.randrange(-50, 50) if moves_on or op == "r" else self.skew
            time += self.skew
        old, new = self._image(before), self._image(after)
        if old and self.habits.key:
            # Under the default replica identity only the key is real.
            invented = {"id": 0, "tag": "", "code": "" if self.code_is_text else 0}
            old = {name: value if name in self.habits.key else invented.get(name) for name, value in old.items()}
        if new and placeholder:
            new["body"] = PLACEHOLDER

        source = {"connector": "postgresql", "ts_ms": time, "lsn": self.position, "table": "t"}
        value = {"before": old, "after": new, "source": source, "op": op, "ts_ms": self.clock}
        row, image, key = after or before, new or old, None
        if image and self.habits.key:
            key = _message(self._struct(self.habits.key), {name: image[name] for name in self.habits.key})
        spread = row.tag[-1] + self.shift if row else self.random.randrange(9)
        self.records.append(
            Record(self.topic, key, _message(self._envelope(), value), partition=spread % self.habits.partitions)
        )

    def _types(self) -> dict[str, str]:
        types = {"id": "int32", "region": "string", "tag": "bytes", "body": "string"}
        types["code"] = "string" if self.code_is_text else "int32"
        return types | ({"extra": "string"} if self.has_extra else {})

    def _image(self, row: Row | None) -> dict[str, Any] | None:
        if row is None:
            return None
        encoded = {"tag": base64.b64encode(row.tag).decode(), "code": str(row.code) if self.code_is_text else row.code}
        return {name: encoded.get(name, getattr(row, name)) for name in self._types()}

    def _struct(self, names: list[str]) -> dict[str, Any]:
        return _struct({name: self._types()[name] for name in names})

    def _envelope(self) -> dict[str, Any]:
        image = self._struct(list(self._types()))
        source = _struct({"connector": "string", "ts_ms": "int64", "lsn": "int64", "table": "string"})
        parts = [image | {"field": "before"}, image | {"field": "after"}, source | {"field": "source"}]
        fields = parts + _struct({"op": "string", "ts_ms": "int64"})["fields"]
        return {"type": "struct", "fields": fields, "optional": False, "name": f"{self.topic}.Envelope"}


def _struct(types: dict[str, str]) -> dict[str, Any]:
    fields = [{"type": type_, "optional": True, "field": name} for name, type_ in types.items()]
    return {"type": "struct", "fields": fields, "optional": True}


def _message(schema: dict[str, Any], payload: dict[str, Any]) -> bytes:
    return json.dumps({"schema": schema, "payload": payload}, separators=(",", ":")).encode()
