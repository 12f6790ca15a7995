"""The sink unpacks compressed batches itself. Their records must be those that librdkafka gives without compression."""

import pytest
from confluent_kafka import Producer

from harness import Record, change
from harness.kafka import TIMEOUT
from harness.records import START_MS
from harness.rig import ITEMS, LITTLE_MEMORY

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def producer_of(rig, codec, **more):
    return Producer({"bootstrap.servers": rig.kafka.address, "compression.type": codec, "linger.ms": 500} | more)


def send(rig, producer, records):
    for it in records:
        producer.produce(rig.kafka.topic(it.topic), it.value, it.key, headers=it.headers, timestamp=it.timestamp_ms)
    assert producer.flush(TIMEOUT) == 0


def test_keys_values_headers_and_times_come_as_they_were_sent(rig):
    headers = [("trace", "a"), ("null", None), ("empty", ""), ("trace", "é" * 300)]
    for codec in CODECS:
        topic = f"shop.public.{codec}"
        rig.kafka.create(topic)
        garbage = [
            Record(topic, None, b"\xff" * 70_000, headers, START_MS + 5),
            Record(topic, b"", b"x", [], START_MS - 1_000_000),
        ]
        send(rig, producer_of(rig, codec), [*rig.events(50, topic), *garbage, *rig.events(50, topic, noise=2000)])
    rig.once()
    rig.assert_exact()
    columns = "__OFFSET, RECORD_TS_MS, RECORD_KEY, RECORD_VALUE, RECORD_HEADERS"
    query = f"SELECT {columns} FROM SNOWSINK_DEAD_LETTERS WHERE __TOPIC LIKE '%.{{}}' ORDER BY __OFFSET"
    plain, *compressed = (rig.emulator.admin(query.format(codec)) for codec in CODECS)
    assert [int(row["RECORD_TS_MS"]) for row in plain] == [START_MS + 5, START_MS - 1_000_000]
    assert compressed == [plain] * 4


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
def test_aborted_batches_are_skipped_and_a_restart_within_a_batch_goes_on_there(rig, codec):
    rig.kafka.create(ITEMS, config={"message.timestamp.type": "LogAppendTime"})
    producer = producer_of(rig, codec, **{"transactional.id": rig.kafka.tag, "log_level": 2})
    producer.init_transactions(60)
    for _ in range(2):
        for records, end in [
            (rig.events(200, noise=500), producer.commit_transaction),
            ([change("c", {"id": -1})] * 30, producer.abort_transaction),
        ]:
            producer.begin_transaction()
            send(rig, producer, records)
            end(60)
        rig.emulator.fault("invalidate", after=2, times=1)
        assert "gone from the source" not in rig.once(LITTLE_MEMORY)
        assert rig.emulator.clear_faults() == 1
    rig.assert_exact()
