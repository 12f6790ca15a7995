"""Runs three sinks under SIGKILL, SIGSTOP, a broker crash and emulator faults, and checks every event.

Two topics are written in transactions, some of which abort, and one of them is sharded over three channels.
A third is compacted while it is read.
"""

import argparse
import random
import shutil
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from devenv.kafka import Broker
from devenv.system import free_ports

from .kafka import TIMEOUT, Kafka, wait_for_coordinator
from .records import START_MS
from .snowsink import Emulator, Process, Processes, wait_until

LEDGER, SHARDED, COMPACTED = "chaos.ledger", "chaos.sharded", "chaos.compacted"
COMPACT_SOON = {"cleanup.policy": "compact", "segment.ms": "500", "min.cleanable.dirty.ratio": "0.01"}
COMPACTED_KEYS = 200
SESSION_SECONDS = 2
TRANSACTIONS_PER_SIGNAL = 10
EVENT = b'{"after":{"id":%d,"seq":%d},"source":{"ts_ms":%d},"op":"u"}'
PATIENCE = 300


class Writer:
    """Numbers every event, and remembers which were committed."""

    def __init__(self, kafka: Kafka, seed: int) -> None:
        self.kafka, self.random = kafka, random.Random(seed)
        self.committed: dict[str, list[int]] = {LEDGER: [], SHARDED: [], COMPACTED: []}
        self.aborted = 0
        self._next = 0
        client = {"bootstrap.servers": kafka.address, "log_level": 0, "reconnect.backoff.max.ms": 500}
        self._plain = Producer(client | {"enable.idempotence": True})
        self._transactional = [
            Producer(client | {"transactional.id": f"{kafka.tag}{n}", "transaction.timeout.ms": PATIENCE * 1000})
            for n in range(2)
        ]
        for producer in self._transactional:
            producer.init_transactions(PATIENCE)

    def count(self) -> int:
        return sum(map(len, self.committed.values()))

    def write(self, events: int) -> None:
        """Two transactions that are open at once, and a few updates of the compacted topic."""
        share = max(1, events // 4)
        sent = []
        for producer in self._transactional:
            producer.begin_transaction()
            sent.append({topic: self._send(producer, topic, share) for topic in [LEDGER, SHARDED]})
        self.committed[COMPACTED] += self._send(self._plain, COMPACTED, max(1, events // 30))
        assert self._plain.flush(PATIENCE) == 0
        for producer, numbers in zip(self._transactional, sent, strict=True):
            producer.flush(PATIENCE)
            if self.random.random() > 0.15 and self._commit(producer):
                for topic, its in numbers.items():
                    self.committed[topic] += its
            else:
                producer.abort_transaction(PATIENCE)
                self.aborted += 2 * share

    def _send(self, producer: Producer, topic: str, count: int) -> range:
        numbers, name = range(self._next, self._next + count), self.kafka.topic(topic)
        self._next += count
        for number in numbers:
            key = number % COMPACTED_KEYS if topic == COMPACTED else number
            producer.produce(name, EVENT % (key, number, START_MS + number), b'{"id":%d}' % key)
        return numbers

    @staticmethod
    def _commit(producer: Producer) -> bool:
        while True:
            try:
                producer.commit_transaction(PATIENCE)
                return True
            except KafkaException as failure:
                if failure.args[0].txn_requires_abort():
                    return False
                if not failure.args[0].retriable():
                    raise


class Chaos:
    def __init__(self, broker: Broker, emulator: Emulator, seed: int, one_in: int = 2) -> None:
        """One signal in `one_in` is a freeze, and one kill in half as many costs the sink its place in the group."""
        self.one_in, self._members = one_in, [0, 0, 0]
        self.broker, self.emulator, self.random = broker, emulator, random.Random(seed)
        self.kafka = Kafka(broker)
        self.kafka.create(LEDGER, 4)
        self.kafka.create(SHARDED)
        self.kafka.create(COMPACTED, 2, COMPACT_SOON)
        self.writer = Writer(self.kafka, seed)
        self.seen: Counter[str] = Counter()
        self._thaws: dict[int, float] = {}
        self._allowed = 0
        self._over = threading.Event()
        emulator.set(commit_delay_ms=300)
        emulator.control("faults", chaos=0.1, seed=seed)
        self.sinks = [self._start_sink(index) for index in range(3)]

    def _start_sink(self, index: int) -> Process:
        quick = {"session.timeout.ms": str(SESSION_SECONDS * 1000), "heartbeat.interval.ms": "200"}
        if self.one_in > 2:
            self._members[index] += self.random.random() < 2 / self.one_in
            quick["group.instance.id"] = f"sink-{index}-{self._members[index]}"
        settings = {
            "monitoring": {"listen": "off"},
            "tuning": {"workers": 1, "flush_interval_ms": 100, "status_interval_ms": 200, "drain_timeout_seconds": 2},
            "defaults": {"current": "none"},
            "tables": {"SHARDED": {"channels_per_partition": 3}, "COMPACTED": {"current": "dynamic"}},
        }
        return self.emulator.start(config=[self.kafka.config(**quick), settings])

    def run(self, events: int, signals: int) -> Counter[str]:
        """Returns what happened. Fails if a row is lost or doubled, or the lag stays above 0."""
        with ThreadPoolExecutor() as threads:
            try:
                writing = threads.submit(self._write, events, events // (signals + 1) // TRANSACTIONS_PER_SIGNAL)
                for number in range(signals):
                    self._allowed = events * (number + 1) // (signals + 1)
                    self._wait_for_rows_in_flight(writing)
                    self._signal(signal.SIGKILL if number % self.one_in else signal.SIGSTOP)
                    if number == signals // 2:
                        self._crash_broker()
                self._allowed = events
                wait_until(lambda: self._tend() and writing.done(), "the last event", PATIENCE)
                writing.result()
            finally:
                self._over.set()
        wait_until(lambda: self._tend() and not self._thaws and self._lag() == 0, "a lag of 0", PATIENCE)
        self.seen["emulator faults"] = self.emulator.clear_faults()
        assert [sink.stop() for sink in self.sinks] == [0, 0, 0]
        self.emulator.control("commit")
        self.check()
        return self.seen

    def _write(self, events: int, at_once: int) -> None:
        while self.writer.count() < events and not self._over.wait(0.1):
            # It never stops, so that there is something to interrupt.
            self.writer.write(min(at_once, 20_000) if self.writer.count() < self._allowed else at_once // 20)

    def _tend(self) -> bool:
        for index, due in list(self._thaws.items()):
            if time.monotonic() >= due:
                self.sinks[index].popen.send_signal(signal.SIGCONT)
                del self._thaws[index]
        for index, sink in enumerate(self.sinks):
            if sink.popen.poll() is not None:
                # Only a sink that starts while the broker is down gives up, for its supervisor to start it again.
                assert "error: Kafka" in sink.log and self.seen["broker crashes"], (sink.popen.returncode, sink.log)
                self.sinks[index] = self._start_sink(index)
        return True

    def _wait_for_rows_in_flight(self, writing: Future[None]) -> None:
        def total(field: str) -> int:
            return sum(channel[field] for channel in self.emulator.channels())

        def is_time() -> bool:
            self._tend()
            if writing.done():
                writing.result()
                return len(self._thaws) < len(self.sinks)
            moving = total("rows_inserted") > before and total("uncommitted_rows") > 0
            return moving and self.writer.count() >= self._allowed * 0.9 and len(self._thaws) < len(self.sinks)

        before = total("rows_inserted")
        wait_until(is_time, "rows in flight", PATIENCE)
        self.seen["signals with rows in flight"] += total("uncommitted_rows") > 0

    def _signal(self, number: signal.Signals) -> None:
        index = self.random.choice([n for n in range(len(self.sinks)) if n not in self._thaws])
        self.seen[number.name] += 1
        if number == signal.SIGKILL:
            self.sinks[index].kill()
            self.sinks[index] = self._start_sink(index)
        else:
            self.sinks[index].popen.send_signal(number)
            # Most sleep past their session, and wake up believing that they still own partitions.
            self._thaws[index] = time.monotonic() + self.random.uniform(0.5, 3) * SESSION_SECONDS

    def _crash_broker(self) -> None:
        self.seen["broker crashes"] += 1
        self.broker.stop(grace=0)
        # A killed JVM holds its ports for a moment, and a broker that found them taken would move.
        ports = list(self.broker.ports().values())
        wait_until(lambda: free_ports(ports) == ports, "the broker's ports")
        self.broker.start(ports[0])

    def _lag(self) -> int | None:
        with suppress(KafkaException):
            return self.kafka.lag()
        return None

    def _numbers(self, table: str) -> list[int]:
        return [int(row["SEQ"]) for row in self.emulator.admin(f"SELECT SEQ FROM {table}")]

    def _survivors(self) -> set[int]:
        """What compaction has left."""
        client = {"bootstrap.servers": self.kafka.address, "group.id": self.kafka.tag, "enable.partition.eof": True}
        consumer, numbers, unfinished = Consumer(client), set(), 2
        consumer.assign([TopicPartition(self.kafka.topic(COMPACTED), n, 0) for n in range(unfinished)])
        while unfinished:
            message = consumer.poll(TIMEOUT)
            assert message, "the compacted topic does not end"
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF, error
                unfinished -= 1
            else:
                numbers.add(int((message.value() or b"").partition(b'"seq":')[2].partition(b"}")[0]))
        consumer.close()
        return numbers

    def check(self) -> None:
        survivors = self._survivors()
        for topic, committed in self.writer.committed.items():
            table = topic.rpartition(".")[2].upper()
            found, written = Counter(self._numbers(f"{table}_APPEND")), set(committed)
            faults = {
                "lost": (survivors if topic == COMPACTED else written) - found.keys(),
                "doubled": {number for number, copies in found.items() if copies > 1},
                "never committed": found.keys() - written,
            }
            examples = {name: (len(numbers), sorted(numbers)[:10]) for name, numbers in faults.items() if numbers}
            assert not examples, f"{table}: {examples}"
            self.seen["rows"] += len(found)
        self.emulator.refresh("COMPACTED")
        latest = {number % COMPACTED_KEYS: number for number in self.writer.committed[COMPACTED]}
        assert sorted(self._numbers("COMPACTED")) == sorted(latest.values())
        self.seen["events committed"] = self.writer.count()
        self.seen["events aborted"] = self.writer.aborted
        self.seen["events compacted away"] = len(self.writer.committed[COMPACTED]) - len(survivors)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="committed events (default: %(default)s)")
    parser.add_argument("--signals", type=int, default=50, help="SIGKILLs and SIGSTOPs (default: %(default)s)")
    parser.add_argument("--one-in", type=int, default=2, help="of the signals is a SIGSTOP (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="fixes the choices, not the timing")
    options = parser.parse_args()
    if min(options.events, options.signals, options.one_in) < 1:
        parser.error("--events, --signals and --one-in must be at least 1")

    folder, began = Path(tempfile.mkdtemp(prefix="snowsink-chaos-")), time.monotonic()
    print(f"seed {options.seed}; the logs are in {folder}, which is kept if the run fails", flush=True)
    broker, processes = Broker(folder / "kafka"), Processes(folder)
    try:
        broker.start()
        wait_for_coordinator(broker)
        seen = Chaos(broker, Emulator(folder / "emulator", processes), options.seed, options.one_in).run(
            options.events, options.signals
        )
    finally:
        broker.stop(grace=0)
        processes.close(show_logs=False)
    shutil.rmtree(folder)
    for name, count in sorted(seen.items()):
        print(f"{count:>12,}  {name}")
    print(f"no row lost or doubled, and the lag is 0, after {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
