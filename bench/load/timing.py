"""What takes time and not CPU: latency, a channel's limit, starting many topics, and a stalled Snowflake."""

import bisect
import json
import time
from collections import defaultdict
from datetime import datetime
from statistics import quantiles
from typing import Any

from harness.snowsink import wait_until

from .cost import UNPACED, WORKLOADS, Figures, medians
from .rig import Rig, Running, check_count

# One log record for each append that Snowflake has accepted.
APPENDS = "info,append=debug"
PACED_SECONDS = 10


def appends(sink: Running) -> list[dict[str, Any]]:
    lines = sink.log.read_text().splitlines(keepends=True)
    records = [json.loads(line) for line in lines if '"appended"' in line and line.endswith("\n")]
    return [record | {"at": datetime.fromisoformat(record["timestamp"]).timestamp()} for record in records]


def streaming(sink: Running) -> int:
    return len({(append["topic"], append["partition"]) for append in appends(sink)})


def latency(rig: Rig, name: str, top_rate: float) -> Figures:
    """From each record's creation in the producer to the 200 of its append, at half the top rate."""
    workload, _, partitions, count = WORKLOADS[name]
    topics_total = partitions * count
    topics = rig.create(topics_total * 20, partitions, count)
    with rig.emulator("--tls", "--no-rate-limit") as emulator:
        sink = rig.sink(emulator, topics, config=UNPACED, log=APPENDS)
        rig.produce(workload, topics)
        wait_until(lambda: streaming(sink) == topics_total, "every partition to stream", 120)
        time.sleep(2)
        began, warm_up, topics.events = time.time(), topics.events, int(top_rate / 2 * PACED_SECONDS)
        producer = rig.produce(workload, topics, "--rate", top_rate / 2).records()[-1]
        topics.events += warm_up
        wait_until(lambda: sum(append["rows"] for append in appends(sink)) == topics.events, "the last rows", 120)
        sink.stop()
        check_count(emulator, topics)

    accepted = defaultdict(list)
    for append in appends(sink):
        accepted[append["topic"], append["partition"]].append((append["offset"], append["at"]))
    waits = []
    for line in rig.tool("times", topics.pattern).wait().output.splitlines():
        topic, partition, offset, created_ms = line.split()
        if int(created_ms) >= began * 1000:
            own = accepted[topic, int(partition)]
            waits.append(own[bisect.bisect_left(own, (int(offset),))][1] * 1000 - int(created_ms))
    rig.delete(topics)
    percentiles = quantiles(waits, n=100)
    return {
        "paced_rows_per_second": producer["rate"],
        "slowest_produce_ms": producer["slowest_ms"],
        "p50_ms": percentiles[49],
        "p99_ms": percentiles[98],
    }


def stripes(rig: Rig, rounds: int) -> Figures:
    """One partition against the emulator's limit, with 50 ms of latency."""
    topics = {1: rig.filled("avro", 300_000, 1), 4: rig.filled("avro", 1_200_000, 1)}

    def rate(channels: int) -> float:
        with rig.emulator("--tls", "--fault", "delay,ms=50") as emulator:
            config = {"defaults": {"channels_per_partition": channels}}
            sink = rig.sink(emulator, topics[channels], "--once", config=config, log=APPENDS)
            sink.wait()
            check_count(emulator, topics[channels])
        # From the end of the first second of steady sending, which leaves out the start and any burst allowed.
        sent = appends(sink)
        steady_from = next(append["at"] for append in sent if append["shard"] == channels - 1) + 1
        steady = [append for append in sent if append["at"] >= steady_from]
        return float(sum(append["rows"] for append in steady[1:]) / (steady[-1]["at"] - steady[0]["at"]))

    figures = medians(rounds, lambda: {"one_channel": rate(1), "four_channels": rate(4)})
    return figures | {"ratio": figures["four_channels"] / figures["one_channel"]}


def many_topics(rig: Rig) -> Figures:
    """500 topics with 2,000 partitions, from nothing, while each open takes a second."""
    topics = rig.filled("schemas", 60_000, 4, 500)
    with rig.emulator("--tls", "--fault", "delay,route=open,ms=1000") as emulator:
        sink = rig.sink(emulator, topics, log=APPENDS)
        while streaming(sink) < 2000 and time.monotonic() < sink.began + 600:
            time.sleep(1)
        seconds = time.monotonic() - sink.began
        time.sleep(15)
        busy, idle_seconds = sink.cpu_seconds(), 30
        time.sleep(idle_seconds)
        idle = (sink.cpu_seconds() - busy) / idle_seconds
        cost = sink.stop()
        check_count(emulator, topics)
    rebalances = sum("handing over" in line or "lost " in line for line in cost.output.splitlines())
    rig.delete(topics)
    return {"seconds": seconds, "rebalances": rebalances, "idle_percent": idle * 100, "peak_mib": cost.peak_mib}


def stall(rig: Rig, seconds: int = 300) -> Figures:
    """10 GB wait in Kafka while no append is answered."""
    topics = rig.filled("schemas", 1_750_000, 100)
    with rig.emulator() as emulator:
        emulator.control("POST", "faults", {"kind": "hang", "route": "append", "matching": "_STREAMING"})
        sink = rig.sink(emulator, topics, "--once")
        time.sleep(seconds)
        stalled_mib = sink.peak_mib()
        emulator.control("DELETE", "faults")
        cost = sink.wait()
        check_count(emulator, topics)
    summary = cost.records()[-1]
    rig.delete(topics)
    return {"backlog_gb": summary["input_bytes"] / 1e9, "stalled_peak_mib": stalled_mib, "peak_mib": cost.peak_mib}
