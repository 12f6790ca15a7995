"""Random changes and migrations on model tables: each current-state table must equal its model, or be in doubt.

With one seed it tells the story, and keeps the dumps, the logs and the emulator's folder.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from subprocess import TimeoutExpired

from .batch import Batch, faults
from .model_seed import FEATURES, Seed

# The emulator waits for the disk at each commit.
MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


@dataclass
class Verdict:
    seed: int
    traits: list[str]
    faults: list[str] = field(default_factory=list)
    in_doubt: bool = False

    def __str__(self) -> str:
        more = f" (and {len(self.faults) - 1} more)" * (len(self.faults) > 1)
        return f"seed {self.seed} [{' '.join(self.traits)}]: {self.faults[0] if self.faults else 'holds'}{more}"


def judge(seeds: list[Seed], folder: Path) -> list[Verdict]:
    verdicts = [Verdict(seed.number, sorted(seed.traits)) for seed in seeds]
    for run, sights in enumerate(Batch(folder, [seed.feed for seed in seeds]).play()):
        for seed, verdict in zip(seeds, verdicts, strict=True):
            if (sight := sights.get(seed.feed.table)) and not verdict.faults:
                verdict.faults = [f"after run {run}: {fault}" for fault in faults(sight, seed.state_after(run))]
                verdict.in_doubt = bool(sight.doubts)
    return verdicts


def judge_range(numbers: range, without: Collection[str] = ()) -> list[Verdict]:
    seeds = [Seed(number, without) for number in numbers]
    try:
        with tempfile.TemporaryDirectory(prefix="snowsink-model-", dir=MEMORY) as folder:
            return judge(seeds, Path(folder))
    except (AssertionError, TimeoutExpired) as crash:
        # A panic or a hang takes the whole batch with it, so look for the seed.
        if len(seeds) == 1:
            return [Verdict(numbers[0], sorted(seeds[0].traits), [str(crash)[-600:]])]
        half = len(numbers) // 2
        found = judge_range(numbers[:half], without) + judge_range(numbers[half:], without)
        if not any(verdict.faults for verdict in found):
            found[0].faults = [f"only as one of the batch {numbers}: {str(crash)[-600:]}"]
        return found


def judge_all(numbers: range, jobs: int = 2, size: int = 50, without: Collection[str] = ()) -> Iterator[list[Verdict]]:
    batches = [numbers[start : start + size] for start in range(0, len(numbers), size)]
    # A fork is not safe in a process that has threads, as pytest's workers do.
    pool = ProcessPoolExecutor(jobs, mp_context=get_context("spawn"))
    try:
        yield from pool.map(partial(judge_range, without=without), batches)
    finally:
        pool.shutdown(cancel_futures=True)


def story(seed: Seed) -> Iterator[str]:
    records, offsets = seed.table.connector.records, Counter[int | None]()
    yield f"seed {seed.number}: {seed.table.connector.dialect}, {seed.feed.options}, {' '.join(sorted(seed.traits))}"
    for number, record in enumerate(records):
        yield from (text for first, text in seed.table.story if first == number)
        place = seed.order.index(number)
        run = next(run for run, end in enumerate(seed.ends) if place < end)
        what = "tombstone"
        if record.value:
            value = json.loads(record.value)
            value = value.get("payload", value)
            source = value["source"]
            position = source.get("sequence") or f"{source['file']}:{source['pos']}:{source['row']}"
            what = f"{value['op']} {position} at {source['ts_ms'] % 10**7}, sent {value['ts_ms'] % 10**7}"
            what += f", {source['snapshot']}" * (value["op"] == "r")
            what += ", placeholder" * (b"unavailable_value" in record.value)
        yield f"    run {run}, line {place + 1}, {record.partition}@{offsets[record.partition]}: {what}"
        offsets[record.partition] += 1
    for run, jobs in sorted(seed.feed.jobs.items()):
        yield from (f"after run {run}: {' '.join(job.arguments)}" for job in jobs)


def one(number: int, without: Collection[str]) -> bool:
    seed, folder = Seed(number, without), Path(tempfile.mkdtemp(prefix=f"snowsink-seed-{number}-"))
    print(*story(seed), f"\nThe dumps, logs, configuration and --local folder are in {folder}", sep="\n", flush=True)
    [verdict] = judge([seed], folder)
    print(*verdict.faults or ["It is rightly in doubt." if verdict.in_doubt else "It holds."], sep="\n")
    return not verdict.faults


def many(options: argparse.Namespace) -> bool:
    began = reported = time.monotonic()
    done = failed = doubted = 0
    have, fail = Counter[str](), Counter[str]()
    numbers = range(options.first, options.first + options.seeds)
    for verdicts in judge_all(numbers, options.jobs, options.batch, options.without):
        for verdict in verdicts:
            done, doubted = done + 1, doubted + verdict.in_doubt
            have.update(verdict.traits)
            if verdict.faults:
                failed += 1
                fail.update(verdict.traits)
                print(verdict, flush=True)
        now = time.monotonic()
        is_over = done == len(numbers) or now - began > options.minutes * 60
        if is_over or now - reported > 15:
            reported, rate = now, done / (now - began)
            print(f"{done} seeds, {failed} failed, {doubted} in doubt, {rate:.1f} a second", flush=True)
        if is_over:
            break
    if failed:
        worst = sorted(fail, key=lambda trait: -fail[trait] / have[trait])
        print("Failed, by trait:", ", ".join(f"{trait} {fail[trait]}/{have[trait]}" for trait in worst))
    return not failed


def main() -> None:
    parser = argparse.ArgumentParser("scripts/model-test", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many (default: 1000)")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument("--jobs", type=int, default=2, help="batches at a time (default: 2)")
    parser.add_argument("--batch", type=int, default=50, help="tables in each run of the binary (default: 50)")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long")
    hint = f"leave these out, which gives each seed another story: {', '.join(FEATURES)}"
    parser.add_argument("--without", nargs="+", choices=FEATURES, default=[], metavar="TRAIT", help=hint)
    options = parser.parse_args()
    sys.exit(not (one(options.first, options.without) if options.seeds == 1 else many(options)))


if __name__ == "__main__":
    main()
