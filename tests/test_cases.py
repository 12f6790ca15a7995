"""Small stories that each once went wrong, in every mode, with a restart and a refresh at every possible place.

Only the default mode tries every place. The others try the middle, unless SNOWSINK_EVERY_CUT=1 is set.

A case is a function here, or `cases/NAME.jsonl` with `NAME.expect.json`. `-k` chooses cases and modes, and only
those are run. The folder of a failing table, with its dumps and logs, is in the message.
"""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from functools import cache
from pathlib import Path

import pytest

from harness import Record, change, read_dump
from judge import mongodb
from judge.batch import MODES, Batch, Feed, differences, faults
from judge.debezium import Column, Connector
from judge.model_table import NO_BEFORE_IMAGE, NO_KEY_VALUE, RENAMED_OR_DROPPED, UNKNOWN_DEFAULT, ModelTable, State

FOLDER = Path(__file__).parent / "cases"
# The history is a dynamic table in the first, and a view in the second.
WITH_HISTORY = ["dynamic", "merge"]
TABLES_IN_A_RUN = 50
EVERY_CUT = bool(os.environ.get("SNOWSINK_EVERY_CUT"))


@dataclass
class Story:
    records: list[Record]
    state: State
    options: dict = field(default_factory=dict)
    select = "OBJECT_CONSTRUCT(*)"

    def faults(self, sight):
        return faults(sight, replace(self.state, undecidable=frozenset()))


class Dump:
    def __init__(self, name):
        path = FOLDER / f"{name}.jsonl"
        places = map(json.loads, path.read_text().splitlines())
        self.records = [
            replace(record, partition=place["partition"], offset=place["offset"])
            for record, place in zip(read_dump(path), places, strict=True)
        ]
        expect = json.loads(path.with_suffix(".expect.json").read_text())
        values = re.fullmatch(r"SELECT (.*?)( AS \w+)? FROM \w+( ORDER BY .*)?", expect["query"])[1]
        self.select, self.options, self.rows = f"ARRAY_CONSTRUCT({values})", {}, by_value(expect["rows"])

    def faults(self, sight):
        found = [sight.error] * bool(sight.error) + [f"in doubt: {cause}" for cause in sight.doubts]
        for name, rows in [("T", sight.rows), ("the history", sight.history)]:
            if rows is not None and by_value(rows) != self.rows:
                found.append(f"{name} has {by_value(rows)}, not {self.rows}")
        return found


class Told(Dump):
    def __init__(self, records, values, rows):
        self.records, self.select, self.options, self.rows = records, f"ARRAY_CONSTRUCT({values})", {}, by_value(rows)


def by_value(rows):
    def plain(value):
        try:
            return f"{Decimal(str(value)).normalize():f}"
        except InvalidOperation:
            return json.dumps(value)

    return rows if isinstance(rows, str) else sorted([plain(value) for value in row] for row in rows)


CASES = {path.stem: cache(lambda name=path.stem: Dump(name)) for path in sorted(FOLDER.glob("*.jsonl"))}


def case(**variants):
    """Each variant is a name and the function's arguments."""

    def register(tell):
        for variant, arguments in (variants or {"": ()}).items():
            name = f"{tell.__name__}_{variant}".strip("_").replace("_", "-")
            CASES[name] = cache(lambda arguments=arguments: tell(*arguments))

    return register


ID, ZONE, CODE = Column("id", "integer", False), Column("zone", "integer", False), Column("code", "text", False)
NOTE, BODY = Column("note"), Column("body", large=True)


def model(columns, key, *rows, dialect="postgresql", full_images=False):
    table = ModelTable(Connector("db.public.items", dialect), columns, key, full_images)
    for row in rows:
        table.insert(table.row(*row))
    return table


def told(table, partitions=None, slow=None, **options):
    """`partitions` has a digit for each record. Those of the `slow` one arrive after all others."""
    records = table.connector.records
    if partitions:
        records = [replace(record, partition=int(digit)) for record, digit in zip(records, partitions, strict=True)]
    return Story(sorted(records, key=lambda record: record.partition == slow), table.state(), options)


@case(one_partition=(), two_partitions=("0101",), first_row_late=("0101", 0), second_row_late=("0101", 1))
def configured_key_swapped(partitions=None, slow=None):
    table = model([ID, CODE, NOTE], ["id"], (1, "a", "one"), (2, "b", "two"), full_images=True)
    with table.transaction():
        table.update(table.find(id=1), {"code": "b"})
        table.update(table.find(id=2), {"code": "a"})
    return told(table, partitions, slow, key=["code"])


@case()
def flattened_tombstone_then_insert():
    """Kafka's timestamps are later than the source's, so the tombstone's own would outrank the insert."""

    def flat(id_, note, time):
        value = note and json.dumps({"id": id_, "note": note, "__op": "c", "__source_ts_ms": time}).encode()
        return Record("items", json.dumps({"id": id_}).encode(), value, timestamp_ms=time + 60_000)

    steps = [(1, "first"), (2, "gone"), (1, None), (1, "again"), (2, None)]
    records = [flat(id_, note, 1_760_000_000_000 + 10 * n) for n, (id_, note) in enumerate(steps)]
    return Story(records, State((ID, NOTE), ({"id": 1, "note": "again"},)))


@case(one_partition=(), first_key_late=("00011122", 0), middle_key_late=("00011122", 1))
def toast_through_key_updates(partitions=None, slow=None):
    table = model([ID, BODY, NOTE], ["id"], (1, "long text", "a"))
    table.update(table.find(id=1), {"id": 2})
    table.update(table.find(id=2), {"id": 3})
    table.update(table.find(id=3), {"note": "b"})
    return told(table, partitions, slow)


@case(moved_once=("00111", [2]), moved_twice=("00111222", [2, 3]))
def toast_that_lags_behind_its_key_update(partitions, ids):
    """The topic has grown, so the old key's last value is in another partition than its delete."""
    table = model([ID, BODY, NOTE], ["id"], (1, "first text", "a"))
    table.update(table.find(id=1), {"body": "last text"})
    for id_ in ids:
        table.update(table.rows[0], {"id": id_})
    return told(table, partitions, 0)


@case()
def toast_of_a_key_that_is_used_again():
    table = model([ID, BODY, NOTE], ["id"], (1, "first text", "a"))
    table.update(table.find(id=1), {"id": 2})
    table.insert(table.row(1, "second text", "b"))
    table.update(table.find(id=2), {"id": 3})
    return told(table)


@case()
def toast_across_a_rename():
    table = model([ID, BODY, NOTE], ["id"], (1, "long text", "a"))
    table.rename("body", "essay")
    table.update(table.find(id=1), {"note": "b"})
    return told(table)


@case(one_partition=(), two_partitions=("010011011", 0))
def keyless_second_snapshot(partitions=None, slow=None):
    table = model([NOTE], [])
    table.first_snapshot(table.row("a"), table.row("a"))
    table.insert(table.row("b"))
    table.snapshot()
    table.delete(table.row("a"))
    table.insert(table.row("b"))
    return told(table, partitions, slow)


@case(once=(False,), resent=(True,), two_partitions=(False, "01011"))
def keyless_copy(resent, partitions=None):
    table = model([NOTE], [])
    table.insert(*[table.row("a")] * 3)
    if resent:
        table.resend(1)
    table.delete(table.row("a"))
    return told(table, partitions)


@case()
def keyless_copy_of_which_one_row_looks_late():
    """After a restart `sequence` has no last commit, so it is behind in a partition that had one."""
    table = model([NOTE], [], ("a",), ("b",))
    table.connector.context_headers = False
    table.snapshot()
    with table.transaction(pause_ms=0):
        table.insert(*[table.row("c")] * 2)
    return told(table, "000001")


@case(as_the_last=(False,), before_another=(True,))
def column_added_again_where_its_drop_was_not_seen(migrates_again):
    table = model([ID, CODE, NOTE], ["id"], (1, "a", "old"))
    table.drop("note")
    table.insert(table.row(2, "b"))
    table.add(NOTE)
    table.insert(table.row(3, "c", "new"))
    if migrates_again:
        table.add(Column("extra"))
        table.insert(table.row(4, "d", None, "e"))
    return told(table, "0101"[: len(table.rows)], 1 - migrates_again)


@case(nullable=(NOTE,), with_a_default=(Column("note", default="none"),))
def required_column_added_again_where_its_drop_was_not_seen(column):
    table = model([ID, Column("note", optional=False)], ["id"], (1, "old"))
    table.drop("note")
    table.insert(table.row(2))
    table.add(column)
    table.insert(table.row(3, "new"))
    return told(table, "010", 1)


@case()
def column_added_again_after_a_drop_that_looked_late():
    table = model([CODE, NOTE], [], ("a", "old"), ("b", "old"))
    table.snapshot()
    table.drop("note")
    with table.transaction(pause_ms=0):
        table.insert(table.row("c"))
    table.add(NOTE)
    table.insert(table.row("d", "new"))
    return told(table)


@case()
def column_added_again_and_renamed():
    table = model([ID, NOTE], ["id"], (1, "old"))
    table.drop("note")
    table.insert(table.row(2))
    table.add(NOTE)
    table.add(Column("extra"))
    table.insert(table.row(3, "new", "e"))
    table.rename("note", "remark")
    table.insert(table.row(4, "newer", "e"))
    return told(table)


@case()
def key_update_in_the_transaction_that_adds_a_column_again():
    """The delete has another hash than the insert, and the same time and schema id, as in a swap."""
    table = model([ID, CODE, NOTE], ["id"], full_images=True)
    with table.transaction():
        table.insert(table.row(1, "a", "old"))
        table.drop("note")
        table.insert(table.row(2, "b"))
        table.add(NOTE)
        table.update(table.find(id=1), {"id": 3})
    return told(table)


@case()
def toast_after_a_truncate_from_a_slow_partition():
    """The row is newer than the truncate, so it is in `T` when the truncate and its placeholder arrive."""
    table = model([ID, BODY, NOTE], ["id"], (1, "gone", "a"))
    table.truncate()
    table.insert(table.row(2, "long text", "b"))
    table.update(table.find(id=2), {"note": "c"})
    records, state = table.connector.records, table.state()
    return Story([replace(records[n], partition=n // 2) for n in (0, 2, 1, 3)], state)


@case(retyped=(False,), added=(True,))
def column_of_nulls_before_a_resend_that_has_not_caught_up(is_added):
    table = model([ID, Column("qty", "integer")], ["id"], (1, 3))
    table.add(Column("note", default="none")) if is_added else table.retype("qty", "text")
    table.insert(table.row(2, *[None] * (1 + is_added)))
    table.resend(2)
    return Story(table.connector.records[:-1], table.state())


@case()
def key_update_after_a_resend_from_before_the_key():
    table = model([ID, NOTE], [], (1, "a"))
    table.update(table.find(id=1), {"note": "b"})
    table.set_key("id")
    table.insert(table.row(2, "c"))
    table.resend(2)
    with table.transaction():
        table.insert(table.row(3, "d"))
        table.update(table.find(id=3), {"id": 4})
    return told(table)


@case(original_first=(1,), resend_first=(0,))
def old_key_resent_to_a_new_partition_after_a_clock_step(slow):
    table = model([ID, CODE], ["id"], (1, "a"))
    table.step_clock_back(3000)
    table.update(table.find(id=1), {"code": "b"})
    table.set_key("id", "code")
    table.insert(table.row(1, "c"))
    table.resend(3)
    return told(table, "000111", slow)


@case()
def dropped_column_first_seen_in_a_resend_after_a_clock_step():
    table = model([CODE, NOTE], [], ("a", "b"))
    table.step_clock_back(3000)
    table.drop("code")
    table.insert(table.row("c"))
    table.resend(2)
    return told(table, "0111", 0)


@case()
def column_added_again_and_its_first_value_resent_after_a_clock_step():
    table = model([ID, NOTE], ["id"], (1, "old"))
    table.step_clock_back(3000)
    table.drop("note")
    table.insert(table.row(2))
    table.add(NOTE)
    table.insert(table.row(3, "new"))
    table.resend(3)
    return told(table)


@case()
def schemaless_column_added_before_a_slow_partition_shows_that():
    table = model([ID, CODE], ["id"])
    table.connector.schemas = False
    table.insert(table.row(1, "a"))
    table.add(NOTE)
    table.insert(table.row(2, "b", None))
    table.insert(table.row(3, "c", "new"))
    return told(table, "011", 0)


@case(postgres=("postgresql",), mysql=("mysql",))
def failover(dialect):
    table = model([ID, NOTE], ["id"], (1, "a"), (2, "b"), dialect=dialect)
    table.fail_over()
    table.update(table.find(id=1), {"note": "x"})
    table.resend(1)
    table.delete(table.find(id=2))
    return told(table)


@case()
def key_narrowed():
    """The row that stays was last changed before its twin was deleted."""
    table = model([ID, ZONE, NOTE], ["id", "zone"], (1, 7, "stays"), (1, 8, "goes"), (2, 7, "b"))
    table.delete(table.find(zone=8))
    table.set_key("id")
    table.update(table.find(id=2), {"zone": 9})
    return told(table)


@case()
def key_dropped():
    table = model([ID, NOTE], ["id"], (1, "a"), (2, "b"))
    table.update(table.find(id=1), {"note": "x"})
    table.set_key()
    table.insert(table.row(1, "x"))
    table.delete(table.find(id=2))
    return told(table)


@case()
def key_replaced():
    """The delete has only an invented value for the new key, which a live row really has."""
    table = model([ID, ZONE, NOTE], ["id"], (1, 0, "stays"), (2, 5, "goes"), (3, 6, "c"))
    table.delete(table.find(id=2))
    table.update(table.find(id=3), {"zone": 7})
    table.set_key("zone")
    table.update(table.find(zone=7), {"id": 1})
    return told(table)


@case(with_key=(["id"],), keyless=([],))
def column_dropped_and_added_again(key):
    table = model([ID, NOTE, ZONE], key, (1, "stale", 7), (2, "stale", 7))
    table.drop("note")
    table.insert(table.row(3, 7))
    table.add(NOTE)
    table.update(table.find(id=2), {"note": "new"})
    return told(table)


@case()
def keyless_retyped():
    columns = [ZONE, Column("day", "date"), NOTE]
    table = model(columns, [], (1, date(2024, 2, 29), "a"), (2, date(2024, 3, 1), "b"))
    table.retype("zone", "text")
    table.update(table.find(note="a"), {"zone": "1b"})
    table.retype("day", "timestamp")
    table.update(table.find(note="b"), {"day": datetime(2024, 3, 1, 12)})
    return told(table)


def keyed(key, value):
    return Record("items", *(None if part is None else json.dumps(part).encode() for part in (key, value)))


def as_cloud_event(key, value):
    attributes = {"specversion": "1.0", "iodebeziumop": value["op"], "iodebeziumtsms": str(value["source"]["ts_ms"])}
    return keyed(key, attributes | {"data": {"before": value["before"], "after": value["after"]}})


def in_apicurio_wrapper(key, value):
    return keyed({"schemaId": 1, "payload": key}, {"schemaId": 2, "payload": value})


def with_struct_key(key, value):
    return replace(keyed(key, value), key=b"Struct{id=%d}" % key["id"])


@case(cloud_events=(as_cloud_event,), apicurio=(in_apicurio_wrapper,), struct_key=(with_struct_key,))
def wrapped(wrap):
    steps = [("c", 1, "a"), ("c", 2, "b"), ("u", 1, "c"), ("d", 2, None)]
    records = [change(op, {"id": id_, "note": note}) for op, id_, note in steps]
    return Told([wrap(json.loads(it.key), json.loads(it.value)) for it in records], "ID, NOTE", [[1, "c"]])


@case()
def yugabyte_update_of_one_cell():
    def cells(**values):
        return dict.fromkeys(["id", "note", "zone"]) | {name: {"value": it, "set": True} for name, it in values.items()}

    rows = [cells(id=1, note="a", zone=7), cells(id=1, zone=8), cells(id=2, note="b"), cells(id=2, note=None)]
    records = [change(op, row) for op, row in zip("cucu", rows, strict=True)]
    return Told(records, "ID, NOTE, ZONE", [[1, "a", 8], [2, None, None]])


@case()
def outbox_events_of_one_aggregate():
    records = [replace(keyed("7", '{"step": 1}'), headers=[("id", id_)]) for id_ in "ab"]
    return Told(records, "OUTBOX_ID, OUTBOX_KEY, STEP", [["a", "7", 1], ["b", "7", 1]])


@case()
def mongodb_envelope_with_a_patch():
    records = [
        mongodb.event("c", 1, {"_id": 1, "note": "true", "zone": 7, "size": 1}),
        mongodb.event("c", 2, {"_id": 2, "remark": "b", "note": {"a": 1}}),
        mongodb.event("u", 1, None, {"updatedFields": {"size": 1.5}, "removedFields": ["zone"]}),
        mongodb.event("d", 2, None),
    ]
    return Told(records, "_ID, NOTE, ZONE, REMARK, SIZE", [[1, "true", None, None, 1.5]])


@case(defaults=(False,), deletes_rewritten=(True,))
def mongodb_flattened(rewrites):
    """Two documents share an `id` of their own, and fields come and go in a way that looks like a rename."""

    def flat(id_, **fields):
        row = fields | ({"__deleted": not fields} if rewrites else {})
        types = [{"type": "boolean" if name == "__deleted" else "string", "field": name} for name in row]
        schema = {"type": "struct", "name": "db.shop.items", "fields": types}
        return keyed({"id": id_}, {"schema": schema, "payload": row} if row else None)

    records = [
        flat("a", _id="a", note="x", id="1"),
        flat("b", _id="b"),
        flat("b"),
        flat("c", _id="c", code="y", id="1"),
    ]
    return Told(records, "ID, DOC__ID, NOTE, CODE", [["a", "1", "x", None], ["c", "1", None, "y"]])


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """By case and mode, what went wrong. A mode's chosen cases are played when the first of them is asked for."""
    chosen = [item.callspec.params for item in request.session.items if "outcomes" in item.fixturenames]

    def play(tables):
        batch = Batch(tables[0][0], [feed for *_, feed in tables])
        *_, sights = batch.play()
        return [
            (name, f"{feed.table} in {batch.folder}, refreshed after record {len(feed.runs[0])}: {fault}")
            for _, name, feed in tables
            for fault in CASES[name]().faults(sights[feed.table])
        ]

    @cache
    def of_mode(mode):
        folder, tables = tmp_path_factory.mktemp(mode), []
        for name in [params["name"] for params in chosen if params["mode"] == mode]:
            it = CASES[name]()
            middle = (len(it.records) + 1) // 2
            for cut in range(1, len(it.records) + 1) if EVERY_CUT or mode == "dynamic" else [middle]:
                has_history = mode in WITH_HISTORY and (EVERY_CUT or cut == middle)
                options = it.options | {"current": mode, "history": has_history}
                table = f"{name}_{cut}".upper().replace("-", "_")
                feed = Feed(table, options, [it.records[:cut], it.records[cut:]], select=it.select)
                tables.append((folder / str(len(tables) // TABLES_IN_A_RUN), name, feed))
        batches = [tables[start : start + TABLES_IN_A_RUN] for start in range(0, len(tables), TABLES_IN_A_RUN)]
        with ThreadPoolExecutor(2) as pool:
            return [found for batch in pool.map(play, batches) for found in batch]

    return lambda name, mode: [fault for its, fault in of_mode(mode) if its == name]


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("mode", MODES)
def test_the_table_equals_the_source_wherever_a_refresh_falls(outcomes, name, mode):
    found = outcomes(name, mode)
    assert not found, "\n".join(found[:12])


def last_column_renamed(table):
    table.rename("note", "remark")


def column_dropped_for_another(table):
    table.drop("note")
    table.add(Column("remark"))


def key_on_a_new_column(table):
    table.add(Column("serial", "integer", False), [11, 12])
    table.set_key("serial")


def default_from_an_expression(table):
    table.add(Column("token", "integer", False), [11, 12])


def keyless_update_without_before(table):
    table.update(table.find(id=2), {"note": "x"}, without_before=True)


DOUBTS = {
    last_column_renamed: RENAMED_OR_DROPPED,
    column_dropped_for_another: RENAMED_OR_DROPPED,
    key_on_a_new_column: NO_KEY_VALUE,
    default_from_an_expression: UNKNOWN_DEFAULT,
    keyless_update_without_before: NO_BEFORE_IMAGE,
}


@pytest.mark.parametrize("mode", MODES if EVERY_CUT else ["dynamic", "merge"])
def test_what_the_stream_cannot_tell_puts_a_table_in_doubt_until_that_is_cleared(tmp_path, mode):
    def feed(name, act, restarts_first):
        table = model([ID, NOTE], [] if act is keyless_update_without_before else ["id"], (1, "a"), (2, "b"))
        act(table)
        for id_ in (3, 4, 5):
            table.insert({c.name: id_ if c.type == "integer" else "new" for c in table.shape.columns})
        records, cut = table.connector.records, 2 * restarts_first
        return Feed(name, {"current": mode}, [records[:cut], records[cut:-2], records[-2:-1], records[-1:]], [1, 2])

    acts = {f"{act.__name__.upper()}_{restarts}": (act, restarts) for act in DOUBTS for restarts in (0, 1)}
    feeds = [feed(name, *how) for name, how in acts.items()] + [feed("SOUND", lambda _: None, 1)]
    batch = Batch(tmp_path, feeds)
    runs = batch.play()

    def command(*words, code=0):
        return batch.local.command(*words, config=batch.config, code=code)

    _, marked, restarted = next(runs), next(runs), next(runs)
    for name, (act, _) in acts.items():
        assert any(DOUBTS[act] in line for line in marked[name].warnings), (name, marked[name])
        for sight, last in [(marked[name], 3), (restarted[name], 4)]:
            assert not sight.error and any(DOUBTS[act] in cause for cause in sight.doubts), (name, sight)
            assert {row["ID"] for row in sight.rows} == set(range(1, last + 1)), f"{name} keeps its rows and goes on"
        command("verify", "--table", name, code=1)
    shown = command("status").stdout
    assert all(words in shown for words in DOUBTS.values()), shown
    assert not restarted["SOUND"].doubts and not marked["SOUND"].warnings
    command("verify", "--table", "SOUND")

    kept, *cleared = acts
    command("rebuild", kept)
    command("clear-doubt", *cleared)
    assert {name for name, causes in batch.doubts().items() if causes} == {kept}
    command("verify", code=1)
    command("clear-doubt", kept)
    command("verify")

    command("rebuild", kept)
    for name, sight in next(runs).items():
        assert (sight.doubts, sight.warnings, sight.error) == ([], [], None), f"the doubt of {name} came back"
        assert {row["ID"] for row in sight.rows} == {1, 2, 3, 4, 5}, name


@pytest.mark.parametrize(("keyless", "counts"), [("collapse", [None, None]), ("count", [2, 1])])
def test_identical_rows_can_still_be_collapsed_or_counted(tmp_path, keyless, counts):
    table = model([NOTE], [], ("a",), ("a",), ("b",))
    [sights] = Batch(tmp_path, [Feed("ITEMS", {"keyless": keyless}, [table.connector.records])]).play()
    rows = sorted(sights["ITEMS"].rows, key=lambda row: row["NOTE"])
    assert differences(rows, State((NOTE,), (table.row("a"), table.row("b")))) == []
    assert [row.get("__COUNT") for row in rows] == counts
