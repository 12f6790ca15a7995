"""Whose rows a changelog holds: of which deployment, of which topic, and which of a record's two."""

import json

import pytest

from harness import change, write_dump
from harness.records import START_MS
from harness.rig import DYNAMIC, ITEMS, QUICK, printed

OTHER = "eu.public.items"
SHARED = {"tables": {"ITEMS": {"topics": [ITEMS, OTHER]}}}
OLD, NEW = {"name": "old"}, {"name": "new"}


class Dumps:
    """A log that grows, and runs over it that need no broker."""

    def __init__(self, emulator, folder):
        self.emulator, self.path, self.records = emulator, folder / "dump", []

    def add(self, *ids, topic=ITEMS):
        self.records += [change("c", {"id": n, "name": "x"}, topic=topic, ts_ms=START_MS + n) for n in ids]

    def command(self, *words, config=None, code=0):
        source = write_dump(self.path, self.records)
        return self.emulator.command(*words, "--from", source, config=[QUICK, config], code=code)

    def run(self, *config, code=0):
        return self.command("run", config=list(config), code=code).stderr

    def ids(self):
        return [int(row["ID"]) for row in self.emulator.admin("SELECT ID FROM ITEMS_APPEND ORDER BY 1")]


@pytest.fixture
def dumps(start_emulator, tmp_path):
    return Dumps(start_emulator("--commit-delay-ms", 0), tmp_path)


class TestTwoNames:
    def test_a_new_name_takes_over_and_the_old_one_stops_until_its_offsets_are_set(self, dumps):
        dumps.add(1, 2)
        dumps.run(OLD)
        dumps.add(3)
        dumps.run(NEW)
        dumps.add(4)
        log = dumps.run(OLD, code=1)
        assert "the deployment `new` has taken over" in log and "snowsink offsets set" in log
        assert dumps.ids() == [1, 2, 3]

        dumps.command("offsets", "set", f"{ITEMS}=3", config=OLD)
        dumps.run(OLD)
        assert "the deployment `old` has taken over" in dumps.run(NEW, code=1)
        assert dumps.ids() == [1, 2, 3, 4]

    def test_a_name_that_cannot_find_its_position_leaves_the_old_one_alone(self, dumps):
        sharded = {"defaults": {"channels_per_partition": 2}}
        dumps.add(1, 2, 3)
        dumps.run(OLD, sharded)
        assert "snowsink offsets set" in dumps.run(NEW, code=1)
        dumps.add(4)
        dumps.run(OLD, sharded)
        assert dumps.ids() == [1, 2, 3, 4]

    def test_a_running_deployment_is_fenced_with_its_uncommitted_rows(self, rig):
        rig.add(5)
        first = rig.start()
        rig.settle(first)
        rig.emulator.set(stall_commits=True)
        rig.add(5)
        first.wait_until(lambda: rig.uncommitted() == 5, "the append")
        second = rig.start({"name": f"{rig.kafka.tag}_second"})
        second.wait_until(lambda: "the changelog's last row" in second.log, "its position")
        rig.emulator.set(stall_commits=False)
        rig.add(5)
        rig.settle(second)
        first.wait_until(lambda: "has taken over" in first.log, "the stop", 15)
        rig.finish(second)


class TestRowsFromBeforeATableWasShared:
    def test_they_keep_their_topic_when_another_topic_makes_the_pipe_again(self, dumps):
        dumps.add(1, 2)
        dumps.run()
        first, dumps.records = dumps.records, []
        dumps.add(11, topic=OTHER)
        dumps.run(SHARED)
        dumps.emulator.admin("DROP PIPE ITEMS_STREAMING")
        dumps.add(12, topic=OTHER)
        dumps.run(SHARED)
        dumps.records += first
        dumps.add(3)
        dumps.run(SHARED)
        assert dumps.ids() == [1, 2, 3, 11, 12]

    def test_where_nothing_tells_their_topic_the_last_one_is_compared_with_each(self, dumps):
        dumps.add(1, 2)
        dumps.run()
        dumps.emulator.admin("DROP PIPE ITEMS_STREAMING")
        first, dumps.records = dumps.records, []
        dumps.add(11, 12, topic=OTHER)
        assert "may be another topic" in dumps.run(SHARED, code=1)
        dumps.command("offsets", "set", f"{OTHER}=earliest", "--reread", config=SHARED)
        dumps.records += first
        dumps.add(3)
        dumps.run(SHARED)
        assert dumps.ids() == [1, 2, 3, 11, 12]


@pytest.mark.parametrize(("key", "rejected"), [([], "C"), (["code"], "C"), (["code"], "D")])
def test_a_replay_sends_the_one_of_a_records_two_rows_that_was_rejected(dumps, key, rejected):
    emulator, config = dumps.emulator, [DYNAMIC, {"tables": {"ITEMS": {"key": key}}} if key else None]
    old, new = {"code": 1, "name": "old"}, {"code": 2, "name": "new"}
    emulator.sql("CREATE TABLE ITEMS_APPEND (CODE NUMBER(38,0), NAME VARCHAR NOT NULL) ERROR_LOGGING = TRUE")
    before, after = (old, new | {"name": None}) if rejected == "C" else (old | {"name": None}, new)
    dumps.records = [change("c", old, key=[]), change("u", after, before=before, key=[], ts_ms=START_MS + 1)]
    assert "is in doubt: it has dead letters" in dumps.run(config)

    def states(*words, code=0):
        done = emulator.command("dead-letters", *words, "--format", "jsonl", config=[QUICK, config], code=code)
        return [letter["state"] for letter in printed(done)]

    assert states() == ["waiting"]
    states("replay", code=1)
    emulator.admin("ALTER TABLE ITEMS_APPEND ALTER COLUMN NAME DROP NOT NULL")
    assert states("replay") == ["replayed"]
    states("replay")
    assert states("--all") == ["landed"]
    assert [row["__OP"] for row in emulator.admin("SELECT __OP FROM ITEMS_APPEND ORDER BY 1")] == ["C", "C", "D"]
    assert emulator.admin("SELECT CODE FROM ITEMS") == [{"CODE": "2"}]
    dumps.command("verify", config=config)


def test_flattened_mongodb_documents_are_merged_on_their_underscore_id(dumps):
    def document(key, op, **fields):
        record = change("c", {"id": key}, ts_ms=START_MS + len(dumps.records))
        record.value = json.dumps(fields | {"__op": op, "__source_ts_ms": record.timestamp_ms}).encode()
        dumps.records.append(record)

    for key, own in [("a", 7), ("b", 7), ("c", 8)]:
        document(key, "c", _id=key, id=own)
    document("d", "c", _id="d")
    document("c", "d")
    dumps.run(DYNAMIC)
    rows = dumps.emulator.admin("SELECT * FROM ITEMS ORDER BY _ID")
    assert [(row["ID"], row.get("DOC__ID")) for row in rows] == [("a", "7"), ("b", "7"), ("d", None)]
