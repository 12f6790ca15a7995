"""Offsets that cannot be trusted, and `snowsink offsets`."""

import json

import pytest
from confluent_kafka import Producer

from harness import change, write_dump
from harness.rig import DYNAMIC, ITEMS, QUICK, printed, properties

LOSE_TOKENS = "expire_channels"


def loaded(rig, rows=10, *config, partitions=1):
    rig.add(rows, partitions=partitions)
    rig.once(*config)


def shown(rig, *fields):
    return [tuple(row[field] for field in fields) for row in printed(rig.command("offsets"))]


def test_offsets_are_shown_without_opening_a_channel(rig):
    loaded(rig)
    rig.add(3)
    opens = len(rig.emulator.requests("open"))
    assert shown(rig, "table", "token", "group", "next", "end", "lag", "note") == [("ITEMS", 9, 10, 10, 13, 3, None)]
    assert json.loads(rig.emulator.command("offsets", "--format", "json", config=rig.config()).stdout)[0]["lag"] == 3
    assert "ITEMS" in rig.emulator.command("offsets", "show", config=rig.config()).stdout
    assert len(rig.emulator.requests("open")) == opens


def test_an_offset_set_before_the_pipe_exists_is_where_the_first_run_starts(rig):
    rig.add(10)
    assert "would set 1" in rig.set_offset(2, "--dry-run")
    assert shown(rig, "next") == [(0,)]
    rig.set_offset(7)
    rig.once()
    assert rig.ids() == [8, 9, 10]


def test_records_skipped_by_hand_stay_skipped_when_the_token_is_lost(rig):
    loaded(rig, 3)
    rig.add(4)
    rig.set_offset("latest")
    rig.once()
    rig.emulator.control(LOSE_TOKENS)
    rig.add(1)
    rig.once()
    assert rig.ids() == [1, 2, 3, 8]


def test_going_back_over_loaded_rows_needs_leave(rig):
    loaded(rig, 3)
    assert "would double rows" in rig.set_offset(2, code=1)
    rig.set_offset(2, "--reread")
    rig.once()
    assert rig.ids() == [1, 2, 3, 3]
    rig.set_offset("earliest", "--new-epoch")
    assert shown(rig, "epoch", "next") == [(1, 0)]


def test_going_back_needs_leave_also_over_rows_from_before_the_table_was_shared(rig):
    loaded(rig, 3)
    shared = {"tables": {"ITEMS": {"topics": [rig.kafka.topic(ITEMS), rig.kafka.topic("eu.public.items")]}}}
    assert "would double rows" in rig.set_offset(2, config=shared, code=1)


def test_a_choice_that_cannot_be_met_sets_nothing(rig):
    topic = rig.kafka.topic(ITEMS)
    rig.add(4, partitions=2)
    sink = rig.start()
    rig.settle(sink)
    assert "stop every snowsink process" in rig.set_offset("latest", code=1)
    assert "and not at 99" in rig.set_offset(99, "--dry-run", code=1)
    assert "with a partition 2" in rig.command("offsets", "set", f"{topic}=latest", f"{topic}:2=0", code=1).stderr
    assert "is not an offset" in rig.set_offset("-1", code=2)
    assert not any("chosen" in (it["last_committed_offset_token"] or "") for it in rig.emulator.channels())


@pytest.mark.parametrize("rows", [10, 150])
def test_a_recreated_topic_is_read_from_its_beginning_as_a_new_epoch(rig, rows):
    loaded(rig, 100)
    rig.recreate_topic()
    rig.add(rows)
    assert "the topic was recreated" in rig.once()
    rig.assert_exact()
    assert rig.column("__EPOCH").count("1") == rows


@pytest.mark.parametrize("rows", [10, 100, 150])
def test_a_topic_recreated_under_a_running_sink_skips_nothing(rig, rows):
    rig.add(100)
    sink = rig.start(properties(topic_metadata_refresh_interval_ms=500))
    rig.settle(sink)
    rig.recreate_topic()
    rig.add(rows)
    rig.finish(sink)
    assert rig.column("__EPOCH").count("1") == rows


def test_another_cluster_is_refused_until_offsets_are_set(rig):
    old_cluster = Producer({"test.mock.num.brokers": 1, "log_level": 2})
    for record in rig.events(20):
        old_cluster.produce(rig.kafka.topic(ITEMS), record.value, record.key, partition=0)
    old_cluster.flush()
    [broker] = old_cluster.list_topics().brokers.values()
    rig.once({"kafka": {"brokers": f"{broker.host}:{broker.port}"}})

    rig.add(30, partitions=2)
    assert "offsets set" in rig.once(code=1)
    assert len(rig.ids()) == 20
    assert all("the stored offsets count in Kafka cluster" in note for (note,) in shown(rig, "note"))
    rig.set_offset("earliest")
    rig.once()
    rig.assert_exact()
    assert rig.column("__EPOCH").count("1") == 30


def test_kafka_after_a_dump_is_refused_until_offsets_are_set_and_so_is_the_way_back(rig, tmp_path):
    records = rig.events(10)
    rig.kafka.produce(records)
    for record in records:
        record.topic = rig.kafka.topic(ITEMS)
    dump = write_dump(tmp_path / "dump", records[:6])
    rig.emulator.run("--from", dump, config=rig.config())
    assert "count in a dump" in rig.once(code=1)
    rig.set_offset(6)
    rig.once()
    rig.assert_exact()

    assert "the source is a dump" in rig.emulator.run("--from", dump, config=rig.config(), code=1).stderr
    rig.set_offset("latest", "--from", dump)
    rig.emulator.run("--from", dump, config=rig.config())
    rig.assert_exact()


def test_records_that_expired_unread_stop_their_partition_alone(rig):
    def add(partition, count):
        records = rig.events(count)
        for record in records:
            record.partition = partition
        rig.kafka.produce(records, 2)

    add(0, 3)
    rig.once()
    add(0, 4)
    add(1, 2)
    rig.expire_records(before=5)
    assert "records expired before they were read" in rig.once(code=1)
    assert rig.ids() == [1, 2, 3, 8, 9]
    assert shown(rig, "note")[0] == ("offsets 3 to 4 expired before they were read",)
    rig.command("offsets", "set", f"{rig.kafka.topic(ITEMS)}:0=earliest")
    rig.once()
    assert rig.ids() == [1, 2, 3, 6, 7, 8, 9]


@pytest.mark.parametrize("group_too", [False, True], ids=["group offset kept", "group offset lost"])
def test_a_lost_token_is_recovered_from_the_changelog(rig, group_too):
    loaded(rig, partitions=2)
    rig.emulator.control(LOSE_TOKENS)
    if group_too:
        rig.lose_group_offsets()
    rig.add(10)
    assert "after the changelog's last row" in rig.once()
    rig.assert_exact()


def test_a_lost_token_is_recovered_from_rows_of_before_the_table_was_shared(rig):
    loaded(rig)
    rig.emulator.control(LOSE_TOKENS)
    rig.lose_group_offsets()
    rig.add(10)
    rig.kafka.create("eu.public.items")
    rig.once({"tables": {"ITEMS": {"topics": [rig.kafka.topic(ITEMS), rig.kafka.topic("eu.public.items")]}}})
    assert rig.ids() == list(range(1, 21))


def test_a_lost_token_is_not_recovered_against_other_records(rig):
    loaded(rig)
    rig.emulator.control(LOSE_TOKENS)
    rig.recreate_topic()
    rig.add(15)
    # Slow enough for the group to hear from this very run before the changelog is asked.
    rig.emulator.fault("delay", route="sql", matching="SHOW PIPES", after=1, times=1, ms=1500)
    assert "may be another topic" in rig.once(code=1)
    assert len(rig.ids()) == 10
    rig.set_offset("earliest", "--new-epoch")
    rig.once()
    rig.assert_exact()


def test_a_lost_token_without_a_warehouse_stops_the_table_until_offsets_are_set(rig):
    loaded(rig)
    rig.emulator.control(LOSE_TOKENS)
    rig.add(5)
    no_warehouse = {"snowflake": {"warehouse": "ABSENT"}}
    assert "Give the role a warehouse" in rig.once(no_warehouse, code=1)
    assert "would double rows" in rig.set_offset(5, config=no_warehouse, code=1)
    rig.lose_group_offsets()
    assert "the channel has no offset token" in rig.once(no_warehouse, code=1)
    rig.set_offset(10, config=no_warehouse)
    rig.once(no_warehouse)
    rig.assert_exact()


def test_a_pipe_dropped_under_a_running_sink_is_made_again_and_doubles_nothing(rig):
    rig.add(10)
    sink = rig.start()
    rig.settle(sink)
    rig.emulator.admin("DROP PIPE ITEMS_STREAMING")
    rig.add(10)
    rig.finish(sink)


def test_a_dropped_changelog_is_loaded_again_while_kafka_has_it_all(rig):
    rig.add(10)
    sink = rig.start()
    rig.settle(sink)
    sink.wait_until(lambda: rig.kafka.lag() == 0, "the group's commit")
    rig.emulator.admin("DROP TABLE ITEMS_APPEND")
    rig.add(5)
    rig.finish(sink)
    assert "read again from offset 0" in sink.log

    rig.emulator.admin("DROP TABLE ITEMS_APPEND")
    rig.expire_records(before=12)
    assert "the changelog was dropped or emptied" in rig.once(code=1)
    rig.set_offset("earliest")
    rig.once()
    assert rig.ids() == [13, 14, 15]


def test_a_token_of_another_program_is_refused_until_offsets_are_set(rig):
    loaded(rig)
    rig.plant_token("ITEMS_STREAMING", rig.emulator.channels()[0]["channel_name"], "41")
    rig.add(2)
    assert "written by another program" in rig.once(code=1)
    rig.set_offset(10)
    rig.once()
    rig.assert_exact()


def test_a_second_deployment_in_the_same_group_is_refused(rig, local):
    rig.add(10, partitions=2)
    sink = rig.start()
    rig.settle(sink)
    assert "a `name` of its own" in local.run("--once", config=rig.config(), code=1).stderr
    rig.finish(sink)


def test_a_second_deployment_on_the_same_channels_doubles_nothing(rig):
    # Two names that are two consumer groups, and make one channel name.
    rig.add(1)
    sinks = [rig.start({"name": f"{rig.kafka.tag}{mark}two"}) for mark in "-."]
    for _ in range(4):
        rig.add(10)
        rig.settle(sinks[0])
    assert len(rig.emulator.channels()) == 1
    assert any("give each deployment its own `name`" in sink.log for sink in sinks)


class TestShards:
    """`channels_per_partition`"""

    @staticmethod
    def of(count):
        return {"defaults": {"channels_per_partition": count}, "tuning": {"batch_kb": 1}}

    def test_a_kill_with_one_shard_behind_loses_and_doubles_nothing(self, rig):
        config = [self.of(3), properties(group_instance_id="one")]
        rig.add(100)
        sink = rig.start(*config)
        rig.settle(sink)
        rig.emulator.fault("hang", route="append", matching="_S1")
        rig.add(100)
        sink.wait_until(lambda: len(rig.ids()) > 150, "the other shards")
        sink.kill()
        assert len(rig.ids()) < 200
        rig.emulator.control("invalidate")
        rig.emulator.clear_faults()
        # With another count, so that the old layout must be finished first.
        rig.add(100)
        rig.once(*config, self.of(2))
        rig.assert_exact()

    def test_the_count_can_change_between_runs(self, rig, tmp_path):
        records = []
        for count in [1, 4, 2, 1, 3]:
            records += rig.events(100)
            before = len(rig.emulator.requests("append"))
            rig.emulator.run("--from", write_dump(tmp_path / "dump", records), config=[QUICK, self.of(count)])
            assert len({it["subject"] for it in rig.emulator.requests("append")[before:]}) == count
        rig.assert_exact()

    def test_a_truncate_waits_for_every_shard(self, rig):
        rig.add(100)
        truncate = change("t", {}, key=[], ts_ms=rig.events(1)[0].timestamp_ms)
        rig.kafka.produce([truncate])
        rig.add(100)
        rig.emulator.fault("hang", route="append", matching="_S2")
        sink = rig.start(self.of(3), DYNAMIC)
        rig.wait_for_fault(sink)
        sink.wait_until(lambda: len(rig.column("ID")) > 60, "the other shards")
        assert "T" not in rig.column("__OP")
        rig.emulator.clear_faults()
        sink.wait_until(lambda: len(rig.column("ID")) == 201, "every row")
        rig.emulator.refresh("ITEMS")
        assert rig.ids("ITEMS") == list(range(102, 202))

    def test_setting_an_offset_drops_the_other_shards(self, rig):
        loaded(rig, 100, self.of(3))
        rig.set_offset(50, "--reread")
        assert len(rig.emulator.channels()) == 1
        rig.once(self.of(3))
        rig.expected["ITEMS"] += range(51, 101)
        rig.assert_exact()
