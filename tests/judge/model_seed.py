"""One seed's story: what happens to a model table, and how its records reach the sink."""

from collections.abc import Callable, Collection
from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Any

from .batch import MODES, Feed
from .debezium import Column, Connector, Row
from .model_table import RETYPES, ModelTable, State
from .model_upkeep import JOBS, Upkeep

# By name: the share of the seeds that can have it.
HABITS = {
    "mysql": 0.3,
    "schemaless": 0.12,
    "keyless": 0.25,
    "full-images": 0.2,
    "partitions": 0.45,
    "lag": 0.7,
    "toast": 0.5,
    "overlap": 0.5,
    "history": 0.1,
    "other-mode": 0.3,
}
# By name: the share of the seeds that have it, each once or twice.
EVENTS = {
    "truncate": 0.2,
    "snapshot": 0.2,
    "resend": 0.45,
    "clock-step": 0.35,
    "failover": 0.15,
    "more-partitions": 0.15,
}
# By name: its weight. The last five cannot be told from the stream.
MIGRATIONS = {
    "rename": 6,
    "rename-key": 4,
    "retype": 8,
    "add": 4,
    "add-default": 6,
    "add-again": 2,
    "drop": 5,
    "widen-key": 5,
    "widen-key-by-default": 2,
    "narrow-key": 8,
    "drop-key": 3,
    "replace-key": 4,
    "add-key": 4,
    "rename-last": 1,
    "drop-and-add": 1,
    "hidden-default": 1,
    "new-key-column": 1,
    "no-before-image": 2,
}
# Without a schema, nothing shows a type, a default or a column's place.
SCHEMALESS = ["add", "widen-key", "narrow-key", "drop-key", "replace-key", "add-key", "no-before-image"]
FEATURES = [*HABITS, *EVENTS, *MIGRATIONS, *JOBS, "key-update", "copy"]


class Seed:
    def __init__(self, number: int, without: Collection[str] = ()) -> None:
        self.number, self._without = number, without
        self._random = random = Random(number)
        # What this seed has, in the names of `FEATURES`.
        self.traits = {name for name, share in HABITS.items() if random.random() < share and name not in without}
        self._serial = 0
        self._has_dropped_the_last = False
        self._former_keys: list[set[str]] = []
        self.table = self._create()
        self._play()
        self._deliver()
        self._upkeep = Upkeep(self.table, self.feed, self.order, self.ends, random)
        self.traits |= self._upkeep.plan(self.traits, without)

    def _create(self) -> ModelTable:
        random, has = self._random, self.traits.__contains__
        partitions = random.randint(2, 3) if has("partitions") else 1
        dialect = "mysql" if has("mysql") else "postgresql"
        connector = Connector(f"db.public.s{self.number}", dialect, partitions=partitions, seed=self.number)
        connector.schemas, connector.context_headers = not has("schemaless"), random.random() < 0.5
        typed = [Column("price", "decimal(10,2)"), Column("day", "date", optional=random.random() < 0.5)]
        others = [Column("zone", "integer", False), Column("code", "text", False), Column("note", large=has("toast"))]
        others += random.sample([Column("qty", "integer"), *typed * connector.schemas], 1 + connector.schemas)
        random.shuffle(others)
        key = [] if has("keyless") else random.choice([["id"], ["id"], ["id", "zone"]])
        return ModelTable(connector, [Column("id", "integer", False), *others], key, has("full-images"))

    def _play(self) -> None:
        random, table = self._random, self.table
        first = {table.identity(row): row for row in (self._new_row() for _ in range(random.randrange(6)))}
        copies = list(first.values())[: 0 if table.shape.key else random.randrange(3)]
        table.first_snapshot(*first.values(), *copies)
        table.insert(self._free_row() or self._make_room())

        steps = ["migration"] * random.randrange(4)
        for name, share in EVENTS.items():
            steps += [name] * random.choice([1, 1, 2]) * (random.random() < share and name not in self._without)
        steps += ["transaction"] * random.randint(7, 18)
        random.shuffle(steps)
        events: dict[str, Callable[[], None]] = {
            "truncate": table.truncate,
            "snapshot": table.snapshot,
            "resend": lambda: table.resend(random.randint(1, 8)),
            "clock-step": lambda: table.step_clock_back(random.choice([5, 400, 3000])),
            "failover": table.fail_over,
            "more-partitions": lambda: table.add_partitions(random.randint(1, 2)),
        }
        for step in steps:
            if step in events:
                self.traits.add(step)
                events[step]()
                continue
            if step == "migration":
                self._migrate()
            # Only a change shows a migration, and two with none between them could be undecidable.
            self._transaction()

    def _transaction(self) -> None:
        random = self._random
        overlaps = "overlap" in self.traits and random.random() < 0.4
        waited_ms = random.choice([0, 0, 0, 2500]) * ("overlap" in self.traits)
        with self.table.transaction(random.choice([0, 1, 3, 40, 700, 1500]), overlaps=overlaps, waited_ms=waited_ms):
            for _ in range(random.choice([1, 1, 2, 3])):
                self._change()

    def _change(self) -> None:
        random, table = self._random, self.table
        kind = random.choices(["insert", "copy", "update", "key-update", "delete"], [5, 1, 8, 3, 3])[0]
        free = self._free_row()
        if free and (kind in ("insert", "copy") or not table.rows):
            second = self._free_row() if table.shape.key else free
            is_other = second and (not table.shape.key or table.identity(second) != table.identity(free))
            table.insert(*([free, second] if second and is_other and self._does(kind, "copy") else [free]))
            return
        old = random.choice(table.rows)
        values = [column for column in table.shape.columns if column.name not in table.shape.key]
        if free and table.shape.key and self._does(kind, "key-update"):
            table.update(old, {name: free[name] for name in table.shape.key})
        elif kind == "delete" or not values:
            table.delete(old)
        else:
            table.update(old, {c.name: self._value(c) for c in random.sample(values, min(len(values), 2))})

    def _does(self, kind: str, feature: str) -> bool:
        if does := kind == feature and feature not in self._without:
            self.traits.add(feature)
        return does

    def _make_room(self) -> Row:
        row = self.table.rows[0]
        self.table.delete(row)
        return row

    def _new_row(self) -> Row:
        return {column.name: self._value(column) for column in self.table.shape.columns}

    def _free_row(self) -> Row | None:
        table = self.table
        if not table.shape.key:
            return self._random.choice(table.rows) if table.rows and self._random.random() < 0.4 else self._new_row()
        taken = set(map(table.identity, table.rows))
        return next((row for row in (self._new_row() for _ in range(8)) if table.identity(row) not in taken), None)

    def _value(self, column: Column) -> Any:
        """From few values, so that keys come back and rows collide."""
        random, small = self._random, self._random.randrange(8)
        if column.optional and random.random() < 0.15:
            return None
        if column.optional and column.type == "text":
            return self._fresh("v")
        # A widened column gets values that the narrow one could hold, and others.
        wide = random.random() < 0.3
        return {
            "integer": small,
            "bigint": small + wide * 2**40,
            "text": f"{small}{'b' * wide}",
            "decimal(10,2)": Decimal(small * 125 - 250) / 100,
            "decimal(12,4)": Decimal(small * 12500 + wide * 34) / 10000,
            "date": date(2024, 2, 25) + timedelta(days=small),
            "timestamp": datetime(2024, 2, 25) + timedelta(days=small, seconds=wide * 3601),
        }[column.type]

    def _fresh(self, prefix: str) -> str:
        self._serial += 1
        return f"{prefix}{self._serial}"

    def _migrate(self) -> None:
        possible = SCHEMALESS if "schemaless" in self.traits else list(MIGRATIONS)
        allowed = [name for name in possible if name not in self._without]
        self._former_keys.append(set(self.table.shape.key))
        for name in self._random.choices(allowed, [MIGRATIONS[name] for name in allowed], k=10) if allowed else []:
            if self._alter_columns(name) or self._alter_key(name):
                self.traits.add(name)
                return

    def _alter_columns(self, name: str) -> bool:
        """False if that is not what `name` does, or the table does not allow it now."""
        random, table = self._random, self.table
        columns, key = table.shape.columns, table.shape.key
        values = [column for column in columns if column.name not in key]
        renamable = [column for column in columns[:-1] if (column.name in key) == (name == "rename-key")]
        retypes = [(column.name, to) for column in columns for old, to in RETYPES if column.type == old]
        if name in ("rename", "rename-key") and renamable:
            table.rename(random.choice(renamable).name, self._fresh("renamed"))
        elif name == "rename-last":
            table.rename(columns[-1].name, self._fresh("renamed"))
        elif name == "retype" and retypes:
            table.retype(*random.choice(retypes))
        elif name == "add":
            self._add(self._new_column(optional=True))
        elif name == "add-default":
            self._add(self._new_column(optional=random.random() < 0.4, has_default=True))
        elif name in ("drop", "add-again") and len(values) > 1:
            gone = random.choice(values)
            self._has_dropped_the_last |= gone == columns[-1]
            table.drop(gone.name)
            if name == "add-again":
                self._transaction()
                self._add(Column(gone.name, gone.type, large=gone.large))
        elif name == "drop-and-add" and columns[-1] in values:
            table.drop(columns[-1].name)
            table.add(Column(self._fresh("added"), columns[-1].type))
            table.may_pass_for_a_rename(table.shape.columns[-1].name)
        elif name == "hidden-default":
            column = self._new_column(optional=False)
            self._add(column, [self._value(column) for _ in table.rows])
        elif name == "no-before-image" and not key and table.rows:
            changed = random.choice(columns)
            table.update(random.choice(table.rows), {changed.name: self._value(changed)}, without_before=True)
        else:
            return False
        return True

    def _alter_key(self, name: str) -> bool:
        random, table = self._random, self.table
        key = table.shape.key
        spare = [column.name for column in table.shape.columns if not column.optional and column.name not in key]
        if name == "widen-key" and key and spare:
            table.set_key(*key, random.choice(spare))
        elif name == "widen-key-by-default" and key:
            self._add(self._new_column(optional=False, has_default=True))
            table.set_key(*key, table.shape.columns[-1].name)
        elif name == "narrow-key" and len(key) > 1:
            gone = random.choice(key)
            self._make_key([part for part in key if part != gone])
        elif name == "drop-key" and key:
            table.set_key()
        elif name == ("replace-key" if key else "add-key") and spare:
            self._make_key([random.choice(spare)])
        elif name == "new-key-column":
            self._add(Column(self._fresh("added"), "integer", optional=False), list(range(len(table.rows))))
            table.set_key(table.shape.columns[-1].name)
        else:
            return False
        return True

    def _new_column(self, optional: bool, has_default: bool = False) -> Column:
        types = ["integer", "text"] + ["decimal(10,2)", "date"] * self.table.connector.schemas
        type_ = self._random.choice(types)
        default = self._value(Column("", type_, optional=False)) if has_default else None
        return Column(self._fresh("added"), type_, optional, default)

    def _add(self, column: Column, values: list[Any] | None = None) -> None:
        self.table.add(column, values)
        if self._has_dropped_the_last and self.table.connector.partitions > 1:
            self.table.may_pass_for_a_rename(column.name)

    def _make_key(self, names: list[str]) -> None:
        """Deletes the rows that stand in its way first, as its owner would have to."""
        # A partition with no record under the key in between cannot see an old key come back, so `T` lags.
        if set(names) in self._former_keys and self.table.connector.partitions > 1:
            return
        seen: set[str] = set()
        for row in self._random.sample(self.table.rows, len(self.table.rows)):
            identity = repr([row[name] for name in names])
            if identity in seen:
                self.table.delete(row)
            seen.add(identity)
        self.table.set_key(*names)

    def _deliver(self) -> None:
        """Each partition keeps its order, but can stall for a while or lag throughout."""
        random, connector = self._random, self.table.connector
        records, partitions = connector.records, range(connector.partitions)
        if len(partitions) == 1:
            self.traits.discard("lag")
        lags = "lag" in self.traits
        behind = [random.choice([0, 0, 4, 15, 100]) * lags for _ in partitions]
        free_at, arrivals = [0 for _ in partitions], []
        for number, record in enumerate(records):
            partition = record.partition or 0
            stall = random.randrange(20) * (lags and random.random() < 0.1)
            free_at[partition] = max(free_at[partition], number + behind[partition] + stall)
            arrivals.append((free_at[partition], number))
        # The records' numbers in the dump's order, and where each run's dump ends.
        self.order = [number for _, number in sorted(arrivals)]
        self.ends = [*sorted(random.sample(range(1, len(records)), random.randint(1, 2))), len(records)]

        mode = random.choice(MODES[1:]) if "other-mode" in self.traits else "dynamic"
        spans = zip([0, *self.ends], self.ends, strict=False)
        runs = [[records[number] for number in self.order[start:end]] for start, end in spans]
        early = list(range(len(runs))) if len(partitions) == 1 else []
        self.feed = Feed(f"S{self.number}", {"current": mode, "history": "history" in self.traits}, runs, early)

    def state_after(self, run: int) -> State:
        return self._upkeep.after(run, self.table.states[self.ends[min(run, len(self.ends) - 1)] - 1])
