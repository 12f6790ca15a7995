"""Where Kafka or Snowflake has lost something, a partition ends right, is in doubt, or stops and says why."""

import json
import time

import pytest
import zstandard
from confluent_kafka.cimpl import NewPartitions

from harness import change, write_dump
from harness.kafka import TIMEOUT, Kafka, wait_for_leaders
from harness.rig import DYNAMIC, ITEMS, QUICK, printed

NO_WAREHOUSE = {"snowflake": {"warehouse": "ABSENT"}}
EXPIRED = "the topic's first records had expired before its first load"


def add_to(rig, partition, count):
    records = rig.events(count)
    for record in records:
        record.partition = partition
    rig.kafka.produce(records)


def grow_to(rig, partitions):
    topic = rig.kafka.topic(ITEMS)
    rig.kafka.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(TIMEOUT)
    wait_for_leaders(rig.kafka.admin, [topic], partitions)
    # A new producer, which knows of the new partitions.
    rig.kafka = Kafka(rig.kafka.broker, rig.kafka.tag)
    rig.kafka.partitions[ITEMS] = partitions


def doubts(rig):
    return {cause for row in printed(rig.command("status", config=DYNAMIC)) for cause in row["in_doubt"]}


def test_a_partition_added_to_a_running_topic_is_read_within_30_seconds(rig):
    rig.add(5)
    sink = rig.start()
    rig.settle(sink)
    grow_to(rig, 2)
    add_to(rig, 1, 5)
    sink.wait_until(lambda: len(rig.ids()) == 10, "the new partition's rows", 30)
    rig.finish(sink)


def test_an_added_partition_whose_first_records_expired_stops_until_offsets_are_set(rig):
    rig.add(5)
    rig.once()
    grow_to(rig, 2)
    add_to(rig, 1, 20)
    rig.expire_records(15, partition=1)
    for _ in range(2):
        log = rig.once(code=1)
        assert "partition 1: Kafka does not have offset 0" in log and "snowsink offsets set" in log
        assert rig.ids() == [1, 2, 3, 4, 5]
    rig.command("offsets", "set", f"{rig.kafka.topic(ITEMS)}:1=earliest")
    rig.once()
    assert rig.ids() == [1, 2, 3, 4, 5, 21, 22, 23, 24, 25]


def test_a_recreated_topic_whose_first_records_expired_stops(rig):
    rig.add(5)
    rig.once()
    rig.recreate_topic()
    rig.add(20)
    rig.expire_records(15)
    assert "Kafka does not have offset 0" in rig.once(code=1)
    assert rig.ids() == [1, 2, 3, 4, 5]


class TestFirstLoadAfterExpiry:
    @pytest.fixture(autouse=True)
    def loaded_without_its_beginning(self, rig):
        rig.kafka.create(ITEMS, 3)
        for partition in range(3):
            add_to(rig, partition, 10)
        rig.expire_records(4, partition=1)
        rig.expire_records(10, partition=2)
        assert f"is in doubt: {EXPIRED}" in rig.once(DYNAMIC)
        assert len(rig.ids()) == 16

    def test_it_is_in_doubt_until_a_snapshot_has_ended(self, rig):
        def snapshot(row, marker):
            record = change("r", {"id": row, "name": "again"}, ts_ms=int(time.time() * 1000))
            event = json.loads(record.value)
            event["source"]["snapshot"] = marker
            record.value = json.dumps(event).encode()
            rig.kafka.produce([record])
            rig.once(DYNAMIC)

        rig.lose_group_offsets()
        snapshot(1, "first")
        assert doubts(rig) == {EXPIRED}
        snapshot(2, "last")
        assert doubts(rig) == set()

    def test_it_is_in_doubt_until_a_backfill(self, rig, tmp_path):
        (tmp_path / "items.csv").write_text("id,name\n11,item 11\n")
        rig.emulator.command("backfill", "--table", "ITEMS", tmp_path / "items.csv", config=rig.config(DYNAMIC))
        assert doubts(rig) == set()


class TestWithoutAWarehouse:
    def test_one_lost_token_among_others_stops_its_partition(self, rig):
        rig.add(40, partitions=2)
        rig.once(NO_WAREHOUSE)
        lost = next(it["channel_name"] for it in rig.emulator.channels() if it["channel_name"].endswith("_1"))
        rig.drop_channel("ITEMS_STREAMING", lost)
        rig.lose_group_offsets()
        log = rig.once(NO_WAREHOUSE, code=1)
        assert "partition 1: the channel has no offset token" in log and "Give the role a warehouse" in log
        rig.assert_exact()
        rig.add(10)
        rig.once()
        rig.assert_exact()

    def test_a_partition_that_is_new_is_loaded(self, rig):
        rig.kafka.create(ITEMS, 2)
        add_to(rig, 0, 10)
        rig.once(NO_WAREHOUSE)
        add_to(rig, 1, 10)
        rig.once(NO_WAREHOUSE)
        rig.assert_exact()


class TestReplacedLog:
    @pytest.mark.parametrize("shards", [1, 3])
    @pytest.mark.parametrize("count", [2, 3, 5], ids=["shorter", "as long", "longer"])
    def test_a_second_dump_with_the_same_offsets_stops_until_it_gets_an_epoch(self, rig, tmp_path, count, shards):
        config = [QUICK, {"defaults": {"channels_per_partition": shards}}]
        rig.emulator.run("--from", write_dump(tmp_path / "first", rig.events(3)), config=config)
        second = write_dump(tmp_path / "second", rig.events(count))
        log = rig.emulator.run("--from", second, config=config, code=1).stderr
        assert "does not have the record that was read at offset 2" in log and "--new-epoch" in log
        assert rig.ids() == [1, 2, 3]
        rig.emulator.command("offsets", "set", f"{ITEMS}=earliest", "--new-epoch", "--from", second, config=config)
        rig.emulator.run("--from", second, config=config)
        rig.assert_exact()

    def test_a_gap_between_two_dumps_is_reported(self, rig, tmp_path):
        records = rig.events(6)
        for record, offset in zip(records, [0, 1, 2, 3, 10, 11], strict=True):
            record.offset = offset
        for name, part in [("first", records[:3]), ("next", records[3:4])]:
            assert "WARN" not in rig.emulator.run("--from", write_dump(tmp_path / name, part), config=QUICK).stderr
        log = rig.emulator.run("--from", write_dump(tmp_path / "late", records[4:]), config=QUICK).stderr
        assert "a gap at offsets 4 to 9" in log
        rig.assert_exact()

    @pytest.mark.parametrize("count", [2, 3, 5], ids=["shorter", "as long", "longer"])
    def test_a_kafka_log_with_other_records_at_the_same_offsets_stops(self, rig, count):
        rig.add(3)
        rig.once()
        [channel] = rig.emulator.channels()
        rig.recreate_topic()
        rig.add(count)
        # Without a topic id, the token looks as if the log had been restored or cut short.
        fields = [
            "topic=" if it.startswith("topic=") else it for it in channel["last_committed_offset_token"].split(";")
        ]
        rig.plant_token("ITEMS_STREAMING", channel["channel_name"], ";".join(fields))
        log = rig.once(code=1)
        assert "cut short" in log and "snowsink offsets set" in log
        assert rig.ids() == [1, 2, 3]

    def test_a_last_record_that_has_expired_proves_nothing_against_the_log(self, rig):
        rig.add(5)
        rig.once()
        rig.add(5)
        rig.expire_records(5)
        assert "WARN" not in rig.once()
        rig.assert_exact()


def test_an_over_long_line_of_a_dump_is_refused_as_it_is_read(local, tmp_path):
    with zstandard.open(tmp_path / "dump.zst", "wb") as dump:
        for _ in range(1024):
            dump.write(b"x" * (1 << 20))
    assert "line 1: the line is longer than 64 MiB" in local.run("--from", tmp_path / "dump.zst", code=1).stderr
