"""Peak memory with the default budget, when a few bytes unpack into many."""

import json
from pathlib import Path

import zstandard
from confluent_kafka import Producer

from .cost import Figures
from .rig import RELEASE, Rig, check_count

# A codec, a number of records, and the size of each.
BACKLOGS = [("zstd", 4000, 500_000), ("zstd", 600, 5_000_000), ("gzip", 4000, 500_000), ("lz4", 4000, 500_000)]


def figures(rig: Rig) -> Figures:
    peaks = {f"{codec}_{count}_of_{size}_mib": backlog(rig, codec, count, size) for codec, count, size in BACKLOGS}
    return peaks | {"dump_with_a_1_gb_line_mib": long_line(rig, rig.folder / "line.zst")}


def backlog(rig: Rig, codec: str, count: int, size: int) -> float:
    topics = rig.create(count, partitions=2)
    settings = {"compression.type": codec, "message.max.bytes": 2 * size, "queue.buffering.max.messages": 0}
    producer = Producer({"bootstrap.servers": rig.broker.address(), "log_level": 2} | settings)
    for number in range(count):
        event = {"op": "c", "after": {"id": number, "text": "TEXT"}, "before": None, "source": {"ts_ms": number}}
        value = json.dumps(event).replace("TEXT", "x" * size)
        producer.produce(topics.names[0], value, json.dumps({"id": number}))
        if number % 50 == 49:
            producer.flush()
    producer.flush()
    with rig.emulator() as emulator:
        cost = rig.sink(emulator, topics, "--once", config={"tuning": {"channel_mb_per_second": 0}}).wait()
        check_count(emulator, topics)
    rig.delete(topics)
    return cost.peak_mib


def long_line(rig: Rig, path: Path) -> float:
    with zstandard.open(path, "wb") as dump:
        for _ in range(1024):
            dump.write(b"x" * (1 << 20))
    return rig.start(RELEASE / "snowsink", "run", "--local", rig.folder / "local", "--from", path).wait(1).peak_mib
