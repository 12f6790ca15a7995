"""Measures the release binary between real Kafka and the emulator. Prints one JSON line for each result.

Parts: a workload (schemas, schemaless, avro, default-producer, flattened, json-schema, protobuf, mongodb, narrow,
sparse, escapes, large, 500-topics), scale, workers, backfill, postgres, stripes, many-topics, stall, memory or refresh.
Without any, it runs them all. Linux only.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from . import backfill, chart, cost, database, memory, refresh, timing
from .cost import WORKLOADS, Figures
from .rig import Rig

# Both the broker and the Java peer get the optimising compiler and a collector made for throughput.
JVM_OPTIONS = "-Xms1g -Xmx1g -XX:+UseSerialGC"
OTHERS: dict[str, Callable[[Rig, int], Figures]] = {
    "scale": cost.scale,
    "workers": lambda rig, _: cost.workers(rig),
    "backfill": backfill.beside_the_stream,
    "postgres": database.beside_the_stream,
    "stripes": timing.stripes,
    "many-topics": lambda rig, _: timing.many_topics(rig),
    "stall": lambda rig, _: timing.stall(rig),
    "memory": lambda rig, _: memory.figures(rig),
}


def bars(results: dict[str, Figures]) -> dict[str, float]:
    return {
        "snowsink, Avro": results["avro"]["rows_per_cpu_second"],
        "snowsink, JSON without schemas": results["schemaless"]["rows_per_cpu_second"],
        "snowsink, JSON with schemas": results["schemas"]["rows_per_cpu_second"],
        "Snowflake's SDK, finished rows, no Kafka": results["schemas"]["sdk_finished_rows"],
        "Snowflake's SDK, JSON with schemas, no Kafka": results["schemas"]["sdk_with_decoding"],
        "Java, JSON with schemas, decoding only": results["schemas"]["java_decode_only"],
    }


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*WORKLOADS, *OTHERS, "refresh"])
    parser.add_argument("--rounds", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--against", type=Path, help="another snowsink binary, to run each workload with in turn")
    parser.add_argument("--no-peers", action="store_true", help="leave out the SDK and the Java consumer")
    parser.add_argument("--no-latency", action="store_true", help="leave out each workload's paced run")
    parser.add_argument("--chart", type=Path, help="write an SVG; needs the peers and the three orders workloads")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*WORKLOADS, *OTHERS, "refresh"}:
        parser.error(f"there is no part {min(unknown)}")
    if options.chart and (options.no_peers or not {"schemas", "schemaless", "avro"} <= set(options.parts)):
        parser.error("--chart needs the peers, and schemas, schemaless and avro")

    os.environ.setdefault("SNOWSINK_JVM_OPTIONS", JVM_OPTIONS)
    results: dict[str, Figures] = {}
    with tempfile.TemporaryDirectory(prefix="snowsink-bench-") as folder, ExitStack() as stack:
        # Kafka starts when a part first needs it.
        rig = cache(lambda: stack.enter_context(Rig(Path(folder))))
        for part in options.parts:
            if part == "refresh":
                results[part] = refresh.figures(options.rounds)
            elif part in OTHERS:
                results[part] = OTHERS[part](rig(), options.rounds)
            else:
                results[part] = cost.workload(rig(), part, options.rounds, not options.no_peers, options.against)
                if not options.no_latency:
                    results[part] |= timing.latency(rig(), part, results[part]["rows_per_second"])
            print(
                json.dumps({"part": part} | {name: round(value, 2) for name, value in results[part].items()}),
                flush=True,
            )
    if options.chart:
        options.chart.write_text(chart.svg(bars(results)))


main()
