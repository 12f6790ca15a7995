"""CPU per row of the whole process, beside the floor and the peers. Runs are interleaved; figures are medians."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from devenv.java import KAFKA_VERSION, LOGGER, jars, java

from .rig import ORDERS, RELEASE, Rig, Topics, check_count

Figures = dict[str, float]

PEERS = Path(__file__).parent / "peers"
UNPACED = {"tuning": {"channel_mb_per_second": 0}}
# By name: the generator's workload, events, partitions and topics. Each takes the sink a few CPU-seconds.
WORKLOADS = {
    "schemas": ("schemas", 1_000_000, 8, 1),
    "schemaless": ("schemaless", 1_000_000, 8, 1),
    "avro": ("avro", 1_000_000, 8, 1),
    "default-producer": ("schemas --default-producer", 500_000, 8, 1),
    "flattened": ("flattened", 1_000_000, 8, 1),
    "json-schema": ("json-schema", 1_000_000, 8, 1),
    "protobuf": ("protobuf", 1_000_000, 8, 1),
    "mongodb": ("mongodb", 1_000_000, 8, 1),
    "narrow": ("narrow", 2_000_000, 8, 1),
    "sparse": ("sparse", 150_000, 8, 1),
    "escapes": ("escapes", 400_000, 8, 1),
    "large": ("large", 6_000, 8, 1),
    "500-topics": ("schemas", 1_000_000, 1, 500),
}


def sink(rig: Rig, topics: Topics, binary: Path = RELEASE / "snowsink") -> Figures:
    """From start to exit, so signing in, the DDL and joining the group all count."""
    with rig.emulator("--tls", "--no-rate-limit") as emulator:
        cost = rig.sink(emulator, topics, "--once", config=UNPACED, binary=binary).wait()
        check_count(emulator, topics)
    summary = cost.records()[-1]
    return {
        "cpu_us_per_row": cost.cpu_seconds / topics.events * 1e6,
        "rows_per_cpu_second": topics.events / cost.cpu_seconds,
        "input_mb_per_cpu_second": summary["input_bytes"] / 1e6 / cost.cpu_seconds,
        "rows_per_second": topics.events / cost.wall_seconds,
        "peak_mib": cost.peak_mib,
        "wire_bytes_per_row": summary["wire_bytes"] / topics.events,
    }


def floor(rig: Rig, topics: Topics) -> Figures:
    consumer = rig.tool("discard", topics.pattern).wait()
    if consumer.records()[-1]["records"] != topics.events:
        raise RuntimeError(f"the bare consumer read {consumer.output}")
    zstd = rig.tool("compress", topics.pattern).wait().records()[-1]
    parts = {"consumer_us": consumer.cpu_seconds / topics.events * 1e6, "zstd_us": zstd["seconds"] / zstd["rows"] * 1e6}
    return parts | {"floor_us": sum(parts.values())}


def sdk(rig: Rig, mode: str) -> float:
    script = rig.start(sys.executable, PEERS / "sdk_baseline.py", mode, ORDERS / "events.jsonl.zst")
    return float(script.wait().records()[-1]["rows_per_cpu_second"])


def java_decode_only(rig: Rig, topics: Topics) -> float:
    libraries = jars("connect-json", [f"org.apache.kafka:connect-json:{KAFKA_VERSION}", LOGGER])
    command = java(libraries, PEERS / "JsonDecodeOnly.java", rig.broker.address(), topics.names[0], "300000", "200000")
    return float(rig.start(*command).wait().records()[-1]["rows_per_cpu_second"])


def peers(rig: Rig, topics: Topics) -> Figures:
    return {
        "sdk_finished_rows": sdk(rig, "rows"),
        "sdk_with_decoding": sdk(rig, "schema"),
        "java_decode_only": java_decode_only(rig, topics),
    }


def medians(rounds: int, measure: Callable[[], Figures]) -> Figures:
    runs = [measure() for _ in range(rounds)]
    return {name: median(run[name] for run in runs) for name in runs[0]}


def workload(rig: Rig, name: str, rounds: int, with_peers: bool, other: Path | None) -> Figures:
    """`other` is another build of snowsink, which reads the same topics in each round."""

    def one_round() -> Figures:
        figures = sink(rig, topics)
        if other:
            figures["other_cpu_us_per_row"] = sink(rig, topics, other)["cpu_us_per_row"]
            figures["times_the_other"] = figures["other_cpu_us_per_row"] / figures["cpu_us_per_row"]
        return figures | floor(rig, topics) | (peers(rig, topics) if with_peers and name == "schemas" else {})

    topics = rig.filled(*WORKLOADS[name])
    figures = medians(rounds, one_round)
    rig.delete(topics)
    return figures | {"times_the_floor": figures["cpu_us_per_row"] / figures["floor_us"]}


def scale(rig: Rig, rounds: int) -> Figures:
    """Ten times the events."""
    sizes = {"small": rig.filled("avro", 1_000_000), "large": rig.filled("avro", 10_000_000)}

    def both() -> Figures:
        runs = {size: sink(rig, topics) for size, topics in sizes.items()}
        return {f"{size}_{name}": run[name] for size, run in runs.items() for name in ("cpu_us_per_row", "peak_mib")}

    figures = medians(rounds, both)
    for topics in sizes.values():
        rig.delete(topics)
    return figures


def workers(rig: Rig) -> Figures:
    rates = rig.start(RELEASE / "load", "workers").wait().records()[-1]
    one, two = median(rates["one"]), median(rates["two"])
    return {"one_worker": one, "two_workers": two, "ratio": two / one, "cores": os.cpu_count() or 0}
