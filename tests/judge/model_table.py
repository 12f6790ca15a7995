"""A table at the source: it takes changes and migrations, tells its connector, and knows what it held when."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, time
from typing import Any

from .debezium import PLACEHOLDER, Column, Connector, Event, Row, Shape

# Words in the causes of doubt.
RENAMED_OR_DROPPED = "renamed or dropped"
NO_KEY_VALUE = "no value for the key"
UNKNOWN_DEFAULT = "default"
NO_BEFORE_IMAGE = "before-image"

RETYPES: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("integer", "bigint"): int,
    ("integer", "text"): str,
    ("decimal(10,2)", "decimal(12,4)"): lambda value: value,
    ("date", "timestamp"): lambda value: datetime.combine(value, time()),
}


@dataclass(frozen=True)
class State:
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]
    former_names: frozenset[str] = frozenset()
    # The causes for which the table may be in doubt by now.
    undecidable: frozenset[str] = frozenset()


class ModelTable:
    """Rows are never changed in place, so states can share them."""

    def __init__(self, connector: Connector, columns: list[Column], key: list[str], full_images: bool = False) -> None:
        self.connector = connector
        self.shape = Shape(tuple(columns), tuple(key))
        self.rows: list[Row] = []
        # For each record, what a reader of all records up to it must show.
        self.states: list[State] = []
        # What happened, each with the number of its first record.
        self.story = [(0, f"CREATE TABLE ({', '.join(map(str, columns))}), key {key}")]
        self._full_images = full_images or connector.dialect == "mysql"
        self._former_names: set[str] = set()
        self._undecidable: set[str] = set()
        # Columns whose older values the stream may not have told.
        self._untold: set[str] = set()
        # Added to a table without schemas. Only a null shows that such a column has no default.
        self._never_null: set[str] = set()
        self._in_transaction = False

    def state(self) -> State:
        undecidable = self._undecidable | ({UNKNOWN_DEFAULT} if self._never_null else set())
        return State(self.shape.columns, tuple(self.rows), frozenset(self._former_names), frozenset(undecidable))

    def identity(self, row: Row) -> str:
        return repr([row[name] for name in self.shape.key or row])

    def find(self, **values: Any) -> Row:
        return next(row for row in self.rows if values.items() <= row.items())

    def tell(self, text: str) -> None:
        self.story.append((len(self.states), text))

    @contextmanager
    def transaction(self, pause_ms: int = 1000, *, overlaps: bool = False, waited_ms: int = 0) -> Iterator[None]:
        """A change outside one has its own."""
        is_outer = not self._in_transaction
        if is_outer:
            self.connector.begin(pause_ms, overlaps=overlaps, waited_ms=waited_ms)
        self._in_transaction = True
        yield
        self._in_transaction = not is_outer

    def row(self, *values: Any) -> Row:
        return dict(zip((column.name for column in self.shape.columns), values, strict=True))

    def insert(self, *rows: Row) -> None:
        """Several rows come as from COPY, in one log record."""
        with self.transaction():
            for number, row in enumerate(rows):
                self.tell(f"{'copy' if len(rows) > 1 else 'insert'} {show(row)}")
                self.rows.append(row)
                place = self.connector.place(map(self.identity, rows), same_statement=number > 0)
                self._emit(Event(self.shape, "c", None, row, place))

    def update(self, old: Row, changes: Row, *, without_before: bool = False) -> None:
        new = old | changes
        self.tell(f"update {show(old)} set {show(changes)}{', with no before-image' * without_before}")
        kept = [c.name for c in self.shape.columns if c.large and c.name not in changes and old[c.name] is not None]
        sent = new | dict.fromkeys(kept if self.connector.dialect == "postgresql" else [], PLACEHOLDER)
        with self.transaction():
            place = self.connector.place([self.identity(old), self.identity(new)])
        self.rows.remove(old)
        if self.shape.key and self.identity(old) != self.identity(new):
            self._emit(Event(self.shape, "d", self._before(old), None, place, ("__debezium.newkey", new)))
            self.rows.append(new)
            # With full images Debezium takes the value from the old one.
            after = new if self._full_images else sent
            self._emit(Event(self.shape, "c", None, after, place, ("__debezium.oldkey", old)))
            return
        if without_before and not self.shape.key:
            self._undecidable.add(NO_BEFORE_IMAGE)
        self.rows.append(new)
        has_before = (self._full_images or not self.shape.key) and not without_before
        self._emit(Event(self.shape, "u", old if has_before else None, sent, place))

    def delete(self, row: Row) -> None:
        self.tell(f"delete {show(row)}")
        self.rows.remove(row)
        with self.transaction():
            self._emit(Event(self.shape, "d", self._before(row), None, self.connector.place([self.identity(row)])))

    def truncate(self) -> None:
        self.tell("truncate")
        self.rows = []
        with self.transaction():
            self.connector.lock_table()
            self._emit(Event(self.shape, "t", None, None, self.connector.place()))

    def first_snapshot(self, *rows: Row) -> None:
        self.tell(f"snapshot of {', '.join(map(show, rows))}")
        self.connector.snapshot(self.shape, list(rows))
        for row in rows:
            self.rows.append(row)
            self.states.append(self.state())

    def snapshot(self) -> None:
        self.tell("another snapshot")
        self.connector.snapshot(self.shape, self.rows)
        if not self.shape.key:
            # Nothing matches these rows with the earlier ones, so they replace them as they come.
            self.states += [replace(self.state(), rows=tuple(self.rows[: n + 1])) for n in range(len(self.rows))]
        self._remember()

    def resend(self, positions: int) -> None:
        self.tell(f"the connector restarts, and goes back {positions} position(s)")
        self.connector.resend(positions)
        self._remember()

    def fail_over(self) -> None:
        self.tell("failover")
        self.connector.fail_over()

    def step_clock_back(self, milliseconds: int) -> None:
        self.tell(f"the source's clock steps back {milliseconds} ms")
        self.connector.step_clock_back(milliseconds)

    def add_partitions(self, count: int) -> None:
        self.connector.partitions += count
        self.tell(f"the topic grows to {self.connector.partitions} partitions")

    def rename(self, name: str, to: str) -> None:
        column = self.shape.column(name)
        if column == self.shape.columns[-1]:
            # It reads just as a drop and an add, with all that such an add leaves open.
            self._undecidable |= {RENAMED_OR_DROPPED} | (set() if column.optional else {UNKNOWN_DEFAULT})
            self._untold.add(name)
        if name in self._untold:
            self._untold.add(to)
        self._former_names.add(name)
        self._replace(f"rename {name} to {to}", column, replace(column, name=to), lambda value: value)

    def retype(self, name: str, to: str) -> None:
        column = self.shape.column(name)

        def convert(value: Any) -> Any:
            return None if value is None else RETYPES[column.type, to](value)

        self._replace(
            f"retype {name} to {to}", column, replace(column, type=to, default=convert(column.default)), convert
        )

    def add(self, column: Column, values: list[Any] | None = None) -> None:
        """`values` are those that an expression gave the older rows, which no schema shows."""
        if values is not None:
            self._undecidable.add(UNKNOWN_DEFAULT)
            self._untold.add(column.name)
        elif not self.connector.schemas:
            self._never_null.add(column.name)
        filled = zip(self.rows, [column.default] * len(self.rows) if values is None else values, strict=True)
        self.rows = [row | {column.name: value} for row, value in filled]
        self._migrate(f"add {column}{f', filled with {values}' if values else ''}", (*self.shape.columns, column))

    def drop(self, name: str) -> None:
        self.rows = [{other: value for other, value in row.items() if other != name} for row in self.rows]
        self._migrate(f"drop {name}", tuple(column for column in self.shape.columns if column.name != name))

    def may_pass_for_a_rename(self, name: str) -> None:
        """The column has taken a dropped one's place, and a reader may see no record from between."""
        self._undecidable.add(RENAMED_OR_DROPPED)
        self._untold.add(name)

    def set_key(self, *names: str) -> None:
        # Debezium gives a PostgreSQL sequence the default 0.
        last = self.shape.columns[-1]
        if last.name in names and (last.type, last.default, self.connector.dialect) == ("integer", 0, "postgresql"):
            self._undecidable.add(NO_KEY_VALUE)
        self._migrate(f"the key becomes {list(names)}", self.shape.columns, names)
        assert not names or len(set(map(self.identity, self.rows))) == len(self.rows), "the source would refuse it"

    def _replace(self, text: str, old: Column, new: Column, convert: Callable[[Any], Any]) -> None:
        self.rows = [
            dict((new.name, convert(value)) if name == old.name else (name, value) for name, value in row.items())
            for row in self.rows
        ]
        columns = tuple(new if column == old else column for column in self.shape.columns)
        self._migrate(text, columns, tuple(new.name if name == old.name else name for name in self.shape.key))

    def _migrate(self, text: str, columns: tuple[Column, ...], key: tuple[str, ...] | None = None) -> None:
        self.tell(f"ALTER: {text}")
        self.shape = Shape(columns, self.shape.key if key is None else key)
        if self._untold & set(self.shape.key):
            self._undecidable.add(NO_KEY_VALUE)
        self.connector.lock_table()

    def _before(self, row: Row) -> Row:
        if self._full_images or not self.shape.key:
            return row
        return {c.name: row[c.name] if c.name in self.shape.key else c.invented() for c in self.shape.columns}

    def _emit(self, event: Event) -> None:
        self.connector.emit(event)
        self._never_null -= {name for name, value in (event.after or {}).items() if value is None}
        self._remember()

    def _remember(self) -> None:
        self.states += [self.state()] * (len(self.connector.records) - len(self.states))


def show(row: Row) -> str:
    texts = (repr(value) if isinstance(value, str) else str(value) for value in row.values())
    return f"({', '.join(f'{name}={text}' for name, text in zip(row, texts, strict=True))})"
