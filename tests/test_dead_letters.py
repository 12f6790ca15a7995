"""Records that cannot become rows, rows that Snowflake drops, and tables that stop."""

import base64
import json
import secrets

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import Record, change, write_dump
from harness.records import START_MS
from harness.rig import DYNAMIC, ITEMS, QUICK, metric, printed

LETTERS = "SNOWSINK_DEAD_LETTERS"
# The fault that a test then fixes: with it, a record without a name is a dead letter.
STRICT = {"tables": {"ITEMS": {"columns": {"name": {"required": True}}}}}
GARBAGE = Record(ITEMS, b"\x00key", b"\xffnot json", [("trace", "abc"), ("empty", None)], START_MS + 5)


def defaults(**settings):
    return {"defaults": settings}


def nameless(rig, count=1):
    return rig.events(count, name=None)


def replay(rig, *flags, config=None, code=0):
    return [
        (it["offset"], it["state"])
        for it in printed(rig.command("dead-letters", "replay", *flags, config=config, code=code))
    ]


def listed(rig, *flags, config=None):
    return [(it["offset"], it["state"]) for it in printed(rig.command("dead-letters", *flags, config=config))]


def test_a_dead_letter_keeps_the_whole_record_its_place_and_the_reason(rig):
    assert listed(rig) == []
    rig.kafka.produce([*rig.events(2), GARBAGE, *rig.events(1)])
    assert "1 dead letter(s)" in rig.once()
    rig.assert_exact()
    [letter] = rig.emulator.rows(LETTERS)
    assert (letter["__TOPIC"], letter["__PARTITION"], letter["__OFFSET"]) == (rig.kafka.topic(ITEMS), 0, 2)
    assert (letter["RECORD_KEY"], letter["RECORD_VALUE"]) == (GARBAGE.key.hex(), GARBAGE.value.hex())
    trace = {"name": "trace", "value": base64.b64encode(b"abc").decode()}
    assert letter["RECORD_HEADERS"] == [trace, {"name": "empty", "value": None}]
    assert "JSON" in letter["REASON"]
    assert replay(rig, code=1) == listed(rig) == [(2, "waiting")]


def test_no_token_passes_a_dead_letter_before_it_is_safe_and_a_kill_does_not_double_it(rig):
    config = {"kafka": {"properties": {"group.instance.id": "one"}}}
    rig.add(2)
    sink = rig.start(config)
    rig.settle(sink)
    rig.emulator.fault("hang", route="status", matching=LETTERS)
    rig.kafka.produce([GARBAGE, *rig.events(3)])
    rig.wait_for_fault(sink)
    sink.wait_until(lambda: rig.column("__OFFSET", LETTERS), "the letter, which the sink does not know to be safe")
    sink.kill()
    assert rig.ids() == [1, 2] and rig.kafka.lag() >= 4
    rig.emulator.clear_faults()
    rig.once(config)
    rig.assert_exact()
    assert rig.column("__OFFSET", LETTERS) == ["2"]


def test_dead_letters_go_to_a_topic_and_are_replayed_from_it(rig):
    outlet = {"dead_letters": {"topic": rig.kafka.topic("dead")}} | defaults(on_bad_record="topic")
    rig.kafka.create("dead")
    rig.kafka.produce([GARBAGE, *nameless(rig), *rig.events(1)])
    rig.once(outlet, STRICT)
    assert rig.column("__OFFSET", LETTERS) == []

    consumer = Consumer({"bootstrap.servers": rig.kafka.address, "group.id": rig.kafka.tag})
    consumer.assign([TopicPartition(rig.kafka.topic("dead"), 0, 0)])
    message = consumer.poll(30)
    consumer.close()
    assert (message.key(), message.value()) == (GARBAGE.key, GARBAGE.value)
    assert dict(message.headers()).items() >= {"trace": b"abc", "__snowsink.offset": b"0"}.items()

    rig.expire_records(before=3)
    assert replay(rig, config=outlet, code=1) == [(0, "waiting"), (1, "replayed")]
    assert listed(rig, "--all", config=outlet) == [(0, "waiting"), (1, "landed")]
    rig.assert_exact()


def test_verify_leaves_out_the_topic_of_the_dead_letters(rig):
    outlet = {"dead_letters": {"topic": rig.kafka.topic("dead")}} | defaults(on_bad_record="topic")
    rig.kafka.create("dead")
    rig.kafka.produce([GARBAGE, *rig.events(1)])
    rig.once(outlet)
    report = rig.emulator.command("verify", config=rig.config(outlet)).stdout
    assert "ITEMS" in report and "DEAD" not in report


def test_a_table_that_masks_keeps_no_payload_and_its_replay_reads_the_source(rig):
    masked = {"tables": {"ITEMS": {"columns": {"card": {"hash": "sha256"}}}}}
    rig.kafka.produce([*rig.events(2, name=None, card="4111-secret"), *rig.events(1, card="x")])
    log = rig.once(masked, STRICT)
    letters = rig.emulator.rows(LETTERS)
    assert [(it["HAS_PAYLOAD"], it["RECORD_KEY"], it["RECORD_VALUE"]) for it in letters] == [(False, None, None)] * 2
    assert "secret" not in log + str(letters)

    rig.expire_records(before=1)
    assert replay(rig, config=masked, code=1) == [(0, "waiting"), (1, "replayed")]
    assert rig.ids() == [2, 3]
    assert "secret" not in str(rig.column("CARD"))


def test_a_replay_lands_each_letter_once_at_its_place_and_brings_back_no_deleted_key(rig):
    deleted = change("d", {"id": 1, "name": "gone"}, ts_ms=START_MS + 99)
    rig.kafka.produce([*nameless(rig, 2), deleted, *rig.events(1, name=None, colour="red"), *rig.events(1)])
    rig.once(DYNAMIC, STRICT)
    rig.emulator.refresh("ITEMS")
    rig.expire_records(before=5)

    assert replay(rig, config=DYNAMIC) == [(0, "replayed"), (1, "replayed"), (3, "replayed")]
    assert rig.ids("ITEMS") == [2, 3, 4]
    assert "red" in rig.column("COLOUR", "ITEMS")
    before = len(rig.emulator.statements())
    assert replay(rig, config=DYNAMIC) == listed(rig) == []
    assert not any("CREATE" in sql for sql in rig.emulator.statements()[before:])
    assert rig.column("__OFFSET") == ["0", "1", "2", "3", "4"]


@pytest.mark.parametrize("committed", [False, True], ids=["rows in flight", "rows committed"])
def test_a_replay_that_was_killed_is_finished_by_the_next(rig, processes, tmp_path, committed):
    records = [*nameless(rig, 2), change("d", {"id": 1, "name": "gone"}, ts_ms=START_MS + 99)]
    rig.emulator.run("--from", write_dump(tmp_path / "dump", records), config=[QUICK, DYNAMIC, STRICT])
    rig.emulator.refresh("ITEMS")
    rig.emulator.fault("slow_commit", ms=600_000, times=1)
    killed = processes.start("dead-letters", "replay", *rig.emulator.options([QUICK, DYNAMIC]))
    killed.wait_until(rig.uncommitted, "the append")
    killed.kill()
    if committed:
        rig.emulator.control("commit")
    rig.emulator.command("dead-letters", "replay", config=[QUICK, DYNAMIC])
    rig.emulator.control("commit")
    assert rig.column("__OFFSET") == ["0", "1", "2"]
    assert rig.ids("ITEMS") == [2]


def test_a_replayed_letter_after_the_last_row_is_not_read_again(rig):
    rig.kafka.produce([*rig.events(1), *nameless(rig)])
    rig.once(STRICT)
    assert replay(rig) == [(1, "replayed")]
    rig.lose_group_offsets()
    rig.add(1)
    rig.once()
    rig.assert_exact()


def test_a_letter_that_the_sink_has_not_passed_is_left_to_the_sink(rig, tmp_path):
    dump = write_dump(tmp_path / "dump", [*rig.events(1), *nameless(rig)])
    rig.emulator.run("--from", dump, config=[QUICK, STRICT])
    assert "reads it again" in rig.emulator.command("dead-letters", "replay", config=QUICK, code=1).stdout
    rig.emulator.run("--from", dump, config=QUICK)
    assert "1 landed before" in rig.emulator.command("dead-letters", "replay", config=QUICK).stderr
    rig.assert_exact()


def test_a_letter_of_an_earlier_epoch_is_replayed_into_that_epoch(rig):
    rig.kafka.produce([*rig.events(2), *nameless(rig)])
    rig.once(STRICT)
    rig.recreate_topic()
    rig.add(1)
    rig.once()
    assert replay(rig) == [(2, "replayed")]
    rig.lose_group_offsets()
    rig.add(3)
    rig.once()
    rig.assert_exact()
    assert rig.column("__EPOCH").count(None) == 3


def test_records_past_the_stated_limits_become_dead_letters(rig, tmp_path):
    deep = Record(ITEMS, b'{"id":0}', change("c", {"id": 0, "name": "*"}).value.replace(b'"*"', b"[" * 100_000))
    wide = change("c", {"id": 0} | {f"column{n}": 1 for n in range(4096)})
    huge = change("c", {"id": 0, "name": base64.b64encode(secrets.token_bytes(4_300_000)).decode()})
    dump = write_dump(tmp_path / "dump", [*rig.events(1), deep, wide, huge, *rig.events(1)])
    rig.emulator.run("--from", dump, config=QUICK)
    rig.assert_exact()
    assert rig.column("__OFFSET", LETTERS) == ["1", "2", "3"]


def test_too_large_a_share_of_bad_records_stops_that_table_alone(rig, tmp_path):
    others = rig.events(5, topic="shop.public.others")
    dump = write_dump(tmp_path / "dump", [GARBAGE] * 6 + rig.events(4) + others)
    log = rig.emulator.run("--from", dump, config=[QUICK, defaults(bad_sample=10)], code=1).stderr
    assert "6 of 10 records cannot become rows" in log and "1 table(s) failed" in log
    assert (rig.ids(), rig.ids("OTHERS_APPEND")) == ([], [1, 2, 3, 4, 5])
    # Too small a sample stops nothing.
    rig.emulator.run("--from", dump, config=[QUICK, defaults(bad_sample=11)])
    rig.assert_exact()


def test_each_table_has_its_own_state_and_one_that_is_retrying_catches_up(rig):
    rig.emulator.sql("CREATE TABLE BLOCKED_APPEND AS SELECT 1 AS UNRELATED")
    rig.kafka.produce([change("c", {"id": 1}, topic="shop.public.blocked")])
    rig.kafka.produce([change("r", {"id": 1}, topic="shop.public.copied")])
    rig.add(3, topic="shop.public.slow")
    rig.add(3)
    rig.emulator.fault("status", route="append", status=503, matching="SLOW_STREAMING")
    sink = rig.start()
    states = {"BLOCKED": "failed", "COPIED": "snapshot", "SLOW": "retrying", "ITEMS": "streaming"}
    sink.wait_until(lambda: all(metric(sink, "table_state", *state) for state in states.items()), "the states")
    assert 'BLOCKED_APPEND" holds rows and is no changelog' in sink.log
    rig.emulator.clear_faults()
    rig.finish(sink)


class TestRejectedRows:
    @pytest.fixture(autouse=True)
    def changelog_that_drops_nameless_rows(self, rig):
        rig.emulator.sql("CREATE TABLE ITEMS_APPEND (ID NUMBER(38,0), NAME VARCHAR NOT NULL) ERROR_LOGGING = TRUE")

    @staticmethod
    def good_bad_good(rig):
        return [*rig.events(1), change("c", {"id": -1, "name": None}), *rig.events(1)]

    def test_a_rejected_row_is_counted_and_logged_once_across_reopens(self, rig):
        rig.kafka.produce(self.good_bad_good(rig))
        sink = rig.start()
        sink.wait_until(lambda: metric(sink, "rejected_rows_total") == 1, "the count")
        assert "rejected 1 row(s), which become dead letters" in sink.log
        [dropped] = rig.emulator.admin("SELECT * FROM ERROR_TABLE(ITEMS_APPEND)")
        assert "-1" in json.dumps(dropped)
        rig.emulator.control("invalidate")
        rig.add(1)
        rig.finish(sink)
        assert sink.log.count("Snowflake rejected") == 1
        assert "Snowflake rejected" not in rig.once()

    def test_a_row_rejected_after_the_sink_died_is_reported_by_the_next(self, rig):
        config = {"kafka": {"properties": {"group.instance.id": "one"}}}
        rig.kafka.produce(self.good_bad_good(rig))
        rig.emulator.set(stall_commits=True)
        sink = rig.start(config)
        sink.wait_until(lambda: rig.uncommitted() == 3, "the append")
        sink.kill()
        rig.emulator.control("commit")
        assert "Snowflake rejected 1 row(s)" in rig.once(config)
        assert listed(rig) == [(1, "waiting")]

    @pytest.mark.parametrize("shards", [1, 3])
    def test_a_rejected_delete_is_a_dead_letter_that_keeps_its_table_in_doubt_until_replayed(self, rig, shards):
        config = [DYNAMIC, defaults(channels_per_partition=shards)]
        rig.add(3)
        rig.once(config)
        rig.kafka.produce([change("d", {"id": 2}, ts_ms=START_MS + 10), *rig.events(1)])
        assert "is in doubt: it has dead letters" in rig.once(config)
        [letter] = printed(rig.command("dead-letters"))
        assert letter["offset"] == 3 and "Snowflake rejected the row" in letter["reason"]
        assert replay(rig, config=config, code=1) == []
        assert "in doubt" in rig.command("verify", config=config, code=1).stdout

        rig.expire_records(5)
        rig.emulator.admin("ALTER TABLE ITEMS_APPEND ALTER COLUMN NAME DROP NOT NULL")
        assert replay(rig, config=config) == [(3, "replayed")]
        assert rig.ids("ITEMS") == [1, 3, 4]
        assert "in doubt" not in rig.once(config)
        rig.command("verify", config=config)

    def test_a_rejected_row_that_cannot_be_identified_stops_its_partition(self, rig):
        rig.kafka.produce(self.good_bad_good(rig))
        for _ in range(2):
            log = rig.once({"snowflake": {"warehouse": "ABSENT"}}, code=1)
            assert "does not tell which" in log and "Give the role a warehouse" in log
        rig.once()
        assert listed(rig) == [(1, "waiting")]

    def test_by_option_a_rejected_row_stops_its_table_in_every_run(self, rig, tmp_path):
        records, stop = self.good_bad_good(rig), [QUICK, defaults(on_rejected_row="stop")]
        rig.emulator.run("--from", write_dump(tmp_path / "dump", records), config=stop, code=1)
        dump = write_dump(tmp_path / "dump", records + rig.events(1))
        assert "on_rejected_row" in rig.emulator.run("--from", dump, config=stop, code=1).stderr
        assert rig.ids() == [1, 2]
        rig.emulator.run("--from", dump, config=QUICK)
        rig.emulator.run("--from", dump, config=stop)
        rig.assert_exact()


@pytest.mark.parametrize("on_bad_record", ["table", "topic"])
def test_a_dead_letter_before_the_first_row_puts_the_table_in_doubt(rig, on_bad_record):
    rig.kafka.create("letters")
    config = [DYNAMIC, defaults(on_bad_record=on_bad_record), {"dead_letters": {"topic": rig.kafka.topic("letters")}}]
    rig.kafka.produce([GARBAGE])
    if on_bad_record == "table":
        rig.once(config)
    rig.add(1)
    assert "is in doubt: it has dead letters" in rig.once(config)
