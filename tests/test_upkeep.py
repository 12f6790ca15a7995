"""`resync`, `compact` and `erase`, on made-up streams. The model test runs them at random."""

import json
import os
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from harness import Record, change, write_dump
from harness.records import START_MS
from harness.rig import QUICK
from judge.batch import MODES
from judge.debezium import Column, Connector
from judge.model_table import ModelTable

NAME = "Zelda Quixote"
DAY_MS = 86_400_000


class Items:
    """A table whose records the sink reads from a growing dump."""

    def __init__(self, target, key=("id",), **options):
        columns = [Column("id", "integer", False), Column("name"), Column("note", large=True)]
        self.source, self.target = ModelTable(Connector("shop.public.items"), columns, list(key)), target
        self.records, self.dump = self.source.connector.records, target.folder.parent / "dump"
        self.config = [QUICK, {"defaults": {"current": "dynamic"} | options}]

    def insert(self, *ids, name="item"):
        for id_ in ids:
            self.source.insert(self.source.row(id_, name, f"note of {name}"))

    def rename(self, id_, name):
        self.source.update(self.source.find(id=id_), {"name": name})

    def lose(self, do):
        """The source does this, and no record tells."""
        count = len(self.records)
        do()
        del self.records[count:]

    def run(self):
        return self.target.run("--from", write_dump(self.dump, self.records), config=self.config).stderr

    def command(self, name, *flags, **how):
        return self.target.command(name, "--table", "items", *flags, config=self.config, **how).stderr

    def export(self):
        """Its time is just after the last record."""
        path, taken = self.dump.with_name("export.csv"), self.records[-1].timestamp_ms + 1
        path.write_text("id,name,note\n" + "".join(f"{r['id']},{r['name']},{r['note']}\n" for r in self.source.rows))
        os.utime(path, (taken / 1000 + 0.0005,) * 2)
        return path

    def stored(self, table="ITEMS", where="NOT __DELETED"):
        rows = self.target.sql(f"SELECT * FROM {table} WHERE {where}")
        return sorted((row["ID"], row["NAME"], row["NOTE"]) for row in rows for _ in range(row.get("__COUNT", 1)))

    def wanted(self):
        return sorted(tuple(row.values()) for row in self.source.rows)

    def verify(self, code=0):
        done = self.target.command("verify", "--from", self.dump, config=self.config, code=code)
        return done.stdout

    def doubts(self):
        return json.loads(self.target.command("status", "--format", "json", config=self.config).stdout)[0]["in_doubt"]


def damaged(target, **options):
    """It has a ghost, a wrong value and a missing row."""
    items = Items(target, **options)
    items.insert(1, 2, 3)
    items.lose(lambda: (items.source.delete(items.source.find(id=1)), items.rename(2, "right"), items.insert(4)))
    items.insert(5)
    items.run()
    assert items.stored() != items.wanted()
    return items


@pytest.mark.parametrize(
    "options", [*({"current": mode, "history": True} for mode in MODES), {"deletes": "soft"}], ids=str
)
def test_a_resync_adds_corrects_and_removes_and_later_changes_win(local, options):
    items = damaged(local, **options)
    export = items.export()
    items.rename(4, "later")
    items.source.delete(items.source.find(id=3))
    items.insert(6)
    items.run()
    items.command("resync", export, "--yes")
    assert items.stored() == items.wanted()
    # It leaves the note unsent, which only the copy has.
    items.rename(4, "latest")
    items.run()
    assert items.stored() == items.wanted()
    if "history" in options:
        assert items.stored("ITEMS_HISTORY", "__IS_CURRENT") == items.wanted()
    items.verify()


@pytest.mark.parametrize("keyless", ["copies", "count"])
def test_a_resync_without_a_key_counts_each_copy_once(local, keyless):
    items = damaged(local, key=(), keyless=keyless)
    items.insert(3, 3)
    export = items.export()
    items.insert(3)
    items.source.delete(items.source.find(id=4))
    items.run()
    for _ in range(2):
        items.command("resync", export, "--yes")
        assert items.stored() == items.wanted()
    items.verify()


def test_a_truncate_removes_the_copy_only_if_it_came_after(local):
    items = damaged(local)
    items.source.truncate()
    items.insert(7)
    items.lose(lambda: items.insert(8))
    export = items.export()
    items.run()
    items.command("resync", export, "--yes")
    assert [row[0] for row in items.stored()] == [7, 8]
    export = items.export()
    items.source.truncate()
    items.insert(9)
    items.run()
    items.command("resync", export, "--yes")
    assert [row[0] for row in items.stored()] == [9]


@pytest.mark.parametrize("key", [("id",), ()], ids=["keyed", "keyless"])
def test_a_resync_that_is_refused_or_incomplete_removes_nothing(local, key):
    items = damaged(local, key=key)
    before, export = items.stored(), items.export()
    whole = export.read_text()
    assert "pass --yes" in items.command("resync", export, stdin="no\n", code=1)
    assert "--as-of" in items.command("resync", "-", "--yes", stdin=whole, code=1)
    for text, flags, words in [
        ("id,name\n2,right\n", [], "has no NOTE"),
        ("", [], "export.csv"),
        (whole + "9,cut", [], "line 6"),
        (whole + "9,cut", ["--lenient"], "incomplete"),
    ]:
        export.write_text(text)
        assert words in items.command("resync", export, "--yes", *flags, code=1)
    local.refresh("ITEMS")
    assert set(before) <= set(items.stored()) and (key or items.stored() == before)


def test_an_export_that_is_older_than_its_file_is_noticed(local):
    items = damaged(local)
    export, taken = items.export(), datetime.fromtimestamp((items.records[-1].timestamp_ms + 1) / 1000, UTC)
    items.source.delete(items.source.find(id=5))
    items.run()
    export.touch()
    assert "--as-of" in items.command("resync", export, "--yes", code=1)
    items.command("resync", export, "--as-of", taken.isoformat(), "--yes")
    assert items.stored() == items.wanted()
    assert "newer copy" in items.command("resync", export, "--as-of", "2020-01-01T00:00Z", "--yes", code=1)


def test_the_next_snapshot_ends_the_ghosts_and_the_doubt(local):
    items = Items(local)
    items.source.first_snapshot(items.source.row(1, "a", "b"), items.source.row(2, "a", "b"))
    items.lose(lambda: items.source.delete(items.source.find(id=1)))
    items.source.add(Column("rank", "integer", optional=False), [7])
    items.source.insert(items.source.row(3, "a", "b", 8))
    items.run()
    items.command("resync", "--next-snapshot", "--yes")
    items.run()
    assert items.doubts() and len(items.stored()) == 3
    items.source.snapshot()
    items.rename(3, "later")
    items.run()
    assert (items.doubts(), items.stored()) == ([], [(2, "a", "b"), (3, "later", "b")])
    items.verify()


@pytest.mark.parametrize("options", [{}, {"current": "merge", "deletes": "soft"}], ids=str)
def test_a_compaction_keeps_what_a_rebuild_a_resume_and_verify_need(local, options):
    items = Items(local, **options)
    items.insert(1, 2)
    for number in range(10):
        items.rename(1, f"name {number}")
        items.rename(2, f"name {number}")
    items.source.delete(items.source.find(id=2))
    items.insert(3)
    items.run()
    before = items.stored(where="TRUE")
    assert "deleted 0 row(s)" in items.command("compact", "--keep-days", 1, "--yes")
    items.command("compact", "--keep-days", 0, "--yes")
    # Key 1 keeps the insert that has its note, and a soft delete keeps its values.
    kept = [(row["ID"], row["__OP"]) for row in local.sql("SELECT * FROM ITEMS_APPEND ORDER BY ID, __OFFSET")]
    assert kept == [(1, "C"), (1, "U"), *[(2, "C"), (2, "U")] * bool(options), (2, "D"), (3, "C")]
    local.command("rebuild", "items", config=items.config)
    assert items.stored(where="TRUE") == before
    items.rename(1, "last")
    items.insert(4)
    items.run()
    assert items.stored() == items.wanted()
    assert "compacted away" in items.verify()
    local.sql("DELETE FROM ITEMS_APPEND WHERE ID = 4")
    assert "is missing" in items.verify(code=1)


@pytest.mark.parametrize("update", [{}, {"name": "leaves the note unsent"}], ids=["plain", "has placeholders"])
def test_a_compaction_between_the_halves_of_a_key_update_keeps_the_value_that_moves(local, update):
    items = Items(local)
    items.insert(1)
    items.source.update(items.source.find(id=1), {"note": "the last note"})
    if update:
        items.source.update(items.source.find(id=1), update)
    items.source.update(items.source.find(id=1), {"id": 2})
    create = items.records.pop()
    items.run()
    items.command("compact", "--keep-days", 0, "--yes")
    items.records.append(create)
    items.run()
    assert items.stored() == [(2, update.get("name", "item"), "the last note")]


def test_the_sink_compacts_once_a_day_and_never_under_a_history(local):
    items = Items(local)
    items.insert(1)
    for name in "abc":
        items.rename(1, name)
    items.run()
    local.sql(f"UPDATE ITEMS_APPEND SET __SNOWFLAKE_TS_MS = __SNOWFLAKE_TS_MS - {3 * DAY_MS}")
    items.config.append({"defaults": {"keep_days": 2}})
    items.insert(2)
    assert "2 row(s) deleted" in items.run()
    items.insert(3)
    assert "compacted" not in items.run()
    items.config[-1] = {"defaults": {"history": True}}
    assert "history table needs" in items.command("compact", "--keep-days", 0, "--yes")


def test_other_settings_than_the_tables_are_refused(local):
    items = damaged(local, deletes="soft")
    items.config = None
    for command in [("compact", "--keep-days", 0), ("erase", "--key", "id=1"), ("resync", items.export())]:
        assert "use the sink's configuration" in items.command(*command, "--yes", code=1)


def everything(target):
    names = ["ITEMS", "ITEMS_APPEND", "ITEMS_HISTORY", "SNOWSINK_DEAD_LETTERS", "ERROR_TABLE(ITEMS_APPEND)"]
    texts = [target.command("sql", "--format", "jsonl", f"SELECT * FROM {name}", code=None).stdout for name in names]
    return {
        name for name, text in zip(names, texts, strict=True) if NAME in text or NAME.encode().hex() in text.lower()
    }


@pytest.mark.parametrize(
    "options",
    [*({"current": mode} for mode in MODES), {"deletes": "soft"}, {"key": ()}, {"key": (), "keyless": "count"}],
    ids=str,
)
def test_an_erased_key_is_nowhere_and_verify_passes(local, options):
    items = Items(local, history=True, before_image=True, **options)
    items.source.first_snapshot(items.source.row(42, NAME, NAME), items.source.row(4, "a", "b"))
    items.insert(420)
    items.rename(42, f"{NAME} II")
    if "deletes" in options:
        items.source.delete(items.source.find(id=42))
    items.run()
    assert everything(local) == {"ITEMS", "ITEMS_APPEND", "ITEMS_HISTORY"}
    said = items.command("erase", "--key", "id=42", "--yes")
    assert all(words in said for words in ["Time Travel", "Fail-safe", "Kafka"])
    assert everything(local) == set()
    assert "erased" in items.verify()

    items.source.rows = [row for row in items.source.rows if row["id"] != 42]
    items.insert(42, name="another")
    items.run()
    assert items.stored() == items.wanted()
    local.command("rebuild", "items", config=items.config)
    assert items.stored() == items.wanted()


def test_an_erasure_reaches_dead_letters_and_the_error_table_and_spares_a_masking_policy(start_emulator):
    items = Items(emulator := start_emulator("--commit-delay-ms", 0))
    columns = "ID NUMBER(38,0), NAME VARCHAR, NOTE VARCHAR NOT NULL"
    emulator.sql(f"CREATE TABLE ITEMS_APPEND ({columns}) ERROR_LOGGING = TRUE")
    items.records += [
        change("c", {"id": id_, "name": NAME if id_ == 42 else "a", "note": "b"}) for id_ in range(30, 50)
    ]
    items.run()
    items.records += [
        Record("shop.public.items", b'{"id":%d}' % id_, name.encode()) for id_, name in [(42, NAME), (4, "x")]
    ]
    items.records.append(change("u", {"id": 42, "name": NAME, "note": None}, ts_ms=START_MS + 1))
    items.run()
    emulator.admin("""
        ALTER TABLE ITEMS_APPEND ALTER COLUMN NOTE DROP NOT NULL;
        CREATE MASKING POLICY HIDE AS (V NUMBER) RETURNS NUMBER -> V;
        ALTER DYNAMIC TABLE ITEMS MODIFY COLUMN ID SET MASKING POLICY HIDE
    """)
    assert everything(emulator) == {"ITEMS", "ITEMS_APPEND", "SNOWSINK_DEAD_LETTERS", "ERROR_TABLE(ITEMS_APPEND)"}
    for key, words in [
        ("name=a", "not in the key"),
        ("id=42 OR 1=1", "is none"),
        ("idd=1", "no column"),
        ("42", "COLUMN="),
    ]:
        assert words in items.command("erase", "--key", key, "--yes", code=None)
    items.command("erase", "--key", "ID=42", "--yes")
    assert everything(emulator) == set() and emulator.count("ITEMS") == 19
    letters = emulator.command("dead-letters", "list", "--format", "jsonl", config=items.config).stdout.splitlines()
    assert [json.loads(letter)["offset"] for letter in letters] == [21]


def test_erasing_the_key_of_the_last_dead_letter_ends_its_doubt(local):
    items = Items(local)
    items.records += [change("c", {"id": id_, "name": "a"}) for id_ in (4, 42)]
    items.records.append(Record("shop.public.items", b'{"id":42}', NAME.encode()))
    items.run()
    items.command("erase", "--key", "id=4", "--yes")
    assert len(items.doubts()) == 1
    items.command("erase", "--key", "id=42", "--yes")
    assert items.doubts() == []


def test_a_column_that_is_masked_afterwards_is_in_doubt_until_its_plain_text_is_erased(local):
    items = Items(local, before_image=True)
    items.source.insert(items.source.row(1, NAME, "a"))
    items.run()
    items.config.append({"defaults": {"columns": {"name": {"hash": "sha256"}}}})
    assert any("erase --column" in cause for cause in items.doubts())
    items.source.insert(items.source.row(2, NAME, "a"))
    items.run()
    items.command("resync", items.export(), "--yes")
    assert len(items.doubts()) == 1 and everything(local) == {"ITEMS_APPEND"}
    items.command("erase", "--column", "name", "--yes")
    assert items.doubts() == [] and everything(local) == set()
    assert [len(name) for _, name, _ in items.stored()] == [64, 64]
    items.verify()
    local.sql("UPDATE ITEMS_APPEND SET NOTE = 'other' WHERE __OFFSET = 0 AND __PARTITION = 0")
    assert "NOTE is 'other'" in items.verify(code=1)


def test_plain_text_from_a_backfill_is_in_doubt_too_and_its_erasure_spares_the_masked(local):
    items = Items(local)
    items.config.append({"defaults": {"key": ["id"]}})
    items.source.insert(items.source.row(1, NAME, "a"))
    items.command("backfill", items.export())
    items.config.append({"defaults": {"columns": {"name": {"hash": "sha256"}}}})
    items.source.insert(items.source.row(2, NAME, "a"))
    items.command("backfill", items.export())
    assert "erase --column" in local.command("verify", "--table", "items", config=items.config, code=1).stdout
    items.command("erase", "--column", "name", "--yes")
    local.command("verify", "--table", "items", config=items.config)
    assert everything(local) == set() and [len(name) for _, name, _ in items.stored()] == [64, 64]


def test_a_mask_under_another_name_leaves_a_doubt_which_later_plain_rows_bring_back(local):
    items, mask = Items(local), {"defaults": {"columns": {"digest": {"from": "name", "hash": "sha256"}}}}

    def is_in_doubt():
        return any(cause.startswith("NAME is masked, but") for cause in items.doubts())

    items.insert(1, name=NAME)
    items.run()
    items.config.append(mask)
    assert is_in_doubt()
    items.command("erase", "--column", "name", "--yes")
    assert not is_in_doubt()
    # The sink has yet to be restarted.
    items.config.pop()
    items.insert(2, name=NAME)
    items.run()
    items.config.append(mask)
    items.insert(3)
    items.run()
    assert is_in_doubt()


def test_an_older_export_cannot_bring_back_an_erased_key(local):
    items = Items(local)
    items.source.first_snapshot(items.source.row(42, NAME, "a"), items.source.row(4, "a", "b"))
    export = items.export()
    items.source.delete(items.source.find(id=42))
    items.run()
    assert "nothing of this key" in items.command("erase", "--key", "id=24", "--yes", code=1)
    items.command("erase", "--key", "id=42", "--yes")
    for command in ["backfill", "resync"]:
        assert "take a new export" in items.command(command, export, "--yes", code=1)
    items.command("resync", items.export(), "--yes")
    assert everything(local) == set() and items.stored() == items.wanted()


def test_without_a_key_an_erasure_reaches_the_before_image_of_the_next_content(local):
    items = Items(local, key=(), before_image=True)
    items.source.insert(items.source.row(1, NAME, "a"))
    items.rename(1, "anonymous")
    items.run()
    items.command("erase", "--key", f"name={NAME}", "--yes")
    assert everything(local) == set() and items.stored() == items.wanted()
    items.verify()


def test_a_file_that_was_written_over_does_not_tell_its_time(local):
    items = Items(local, key=())
    items.insert(1)
    export = items.export()
    made_ms = time.time_ns() // 1_000_000
    items.records.append(change("c", {"id": 2, "name": "a", "note": "b"}, key=(), ts_ms=made_ms + 1))
    items.run()
    export.write_text(export.read_text() + "2,a,b\n")
    assert "--as-of" in items.command("resync", export, "--yes", code=1)


@pytest.mark.parametrize("key", [("id",), ()], ids=["keyed", "keyless"])
def test_changes_without_a_position_that_come_late_are_replaced_by_their_time(local, key):
    items = Items(local, key=key)
    items.insert(1, 2, 3)
    items.lose(lambda: items.source.delete(items.source.find(id=3)))
    for at, record in enumerate(items.records):
        value = json.loads(record.value)
        value.get("payload", value)["source"].update(lsn=None, sequence=None)
        items.records[at] = replace(record, value=json.dumps(value).encode())
    local.run("--from", write_dump(items.dump, items.records[:1]), config=items.config)
    as_of = datetime.fromtimestamp(items.records[-1].timestamp_ms / 1000 + 120, UTC)
    items.command("resync", items.export(), "--as-of", as_of.isoformat(), "--yes")
    items.run()
    assert items.stored() == items.wanted()
