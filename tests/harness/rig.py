"""Kafka, the emulator and a sink that hurries, with a record of what must arrive."""

import base64
import json
import re
import secrets
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from collections import Counter, defaultdict
from typing import Any

from confluent_kafka import Consumer, TopicPartition
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from .kafka import TIMEOUT, Kafka
from .records import START_MS, Record, change
from .snowsink import Config, Emulator, Process, Row, wait_until

ITEMS = "shop.public.items"
QUICK = {
    "tuning": {"workers": 1, "flush_interval_ms": 30, "status_interval_ms": 50, "channel_mb_per_second": 0},
    "defaults": {"current": "none"},
    "kafka": {"properties": {"fetch.wait.max.ms": "30"}},
}
DYNAMIC = {"defaults": {"current": "dynamic"}}
# A partition pauses once 64 KiB wait for its channel.
LITTLE_MEMORY = {"tuning": {"memory_mb": 1, "batch_kb": 32}}


def properties(**values: object) -> dict[str, Any]:
    """Kafka properties, with `_` for `.`."""
    return {"kafka": {"properties": {name.replace("_", "."): str(value) for name, value in values.items()}}}


def printed(done: subprocess.CompletedProcess[str]) -> list[Row]:
    return [json.loads(line) for line in done.stdout.splitlines()]


class Rig:
    def __init__(self, kafka: Kafka, emulator: Emulator) -> None:
        self.kafka, self.emulator = kafka, emulator
        self.expected: defaultdict[str, list[int]] = defaultdict(list)
        self._last_id = 0
        emulator.set(commit_delay_ms=20)

    def config(self, *more: Config) -> list[Any]:
        return [self.kafka.config(), QUICK, *more]

    def events(self, count: int, topic: str = ITEMS, noise: int = 0, **fields: object) -> list[Record]:
        """Creates with new ids, each of which must then arrive once. `noise` is bytes that do not compress."""
        ids = range(self._last_id + 1, self._last_id + 1 + count)
        self._last_id += count
        self.expected[topic.rpartition(".")[2].upper()] += ids
        rows = ({"id": n, "name": f"item {n} {secrets.token_hex(noise)}"} | fields for n in ids)
        return [change("c", row, topic=topic, ts_ms=START_MS + n) for n, row in zip(ids, rows, strict=True)]

    def add(self, count: int, topic: str = ITEMS, partitions: int = 1, noise: int = 0, **fields: object) -> None:
        self.kafka.produce(self.events(count, topic, noise, **fields), partitions)

    def once(self, *more: Config, code: int = 0) -> str:
        """A finite run. Returns its log."""
        return self.emulator.run("--once", config=self.config(*more), code=code, timeout=60).stderr

    def start(self, *more: Config) -> Process:
        return self.emulator.start(config=self.config({"monitoring": {"listen": "127.0.0.1:0"}}, *more))

    def command(self, *words: object, config: Config = None, code: int = 0) -> subprocess.CompletedProcess[str]:
        return self.emulator.command(*words, "--format", "jsonl", config=self.config(config), code=code)

    def set_offset(self, place: object, *flags: str, config: Config = None, code: int = 0) -> str:
        choice = f"{self.kafka.topic(ITEMS)}={place}"
        return self.command("offsets", "set", choice, *flags, config=config, code=code).stderr

    def column(self, name: str, table: str = "ITEMS_APPEND") -> list[Any]:
        """In order, as text. Empty while there is no such table."""
        if not self.emulator.admin(f"SHOW OBJECTS LIKE '{table}'"):
            return []
        return [row["V"] for row in self.emulator.admin(f'SELECT "{name}" AS V FROM "{table}" ORDER BY 1')]

    def ids(self, table: str = "ITEMS_APPEND") -> list[int]:
        return [int(text) for text in self.column("ID", table)]

    def assert_exact(self) -> None:
        for table, expected in self.expected.items():
            found, wanted = Counter(self.ids(f"{table}_APPEND")), Counter(expected)
            assert found == wanted, f"{table} lost {sorted(wanted - found)} and doubled {sorted(found - wanted)}"

    def settle(self, sink: Process) -> None:
        """Waits until all has arrived and nothing is in flight, and checks that it arrived once."""

        def has_arrived() -> bool:
            tables = self.expected.items()
            return all(set(self.ids(f"{table}_APPEND")) >= set(ids) for table, ids in tables) and not self.uncommitted()

        sink.wait_until(has_arrived, "every row", 45)
        self.assert_exact()

    def finish(self, sink: Process) -> None:
        self.settle(sink)
        assert sink.stop() == 0
        self.assert_exact()

    def uncommitted(self) -> int:
        return sum(channel["uncommitted_rows"] for channel in self.emulator.channels())

    def wait_for_fault(self, sink: Process, times: int = 1) -> None:
        rules = "faults", "GET"
        sink.wait_until(lambda: sum(it["fired"] for it in self.emulator.control(*rules)) >= times, "the fault")

    def lose_group_offsets(self) -> None:
        self.kafka.admin.delete_consumer_groups([self.kafka.group])[self.kafka.group].result(TIMEOUT)

    def commit_for_the_group(self, offset: int) -> None:
        """As `kafka-consumer-groups --reset-offsets` would."""
        consumer = Consumer({"bootstrap.servers": self.kafka.address, "group.id": self.kafka.group})
        consumer.commit(offsets=[TopicPartition(self.kafka.topic(ITEMS), 0, offset)], asynchronous=False)
        consumer.close()

    def expire_records(self, before: int, partition: int = 0) -> None:
        place = TopicPartition(self.kafka.topic(ITEMS), partition, before)
        for deletion in self.kafka.admin.delete_records([place]).values():
            deletion.result(TIMEOUT)

    def recreate_topic(self) -> None:
        topic = self.kafka.topic(ITEMS)
        self.kafka.admin.delete_topics([topic])[topic].result(TIMEOUT)
        wait_until(lambda: topic not in self.kafka.admin.list_topics(timeout=TIMEOUT).topics, "the deletion")
        self.kafka = Kafka(self.kafka.broker, self.kafka.tag)

    def plant_token(self, pipe: str, channel: str, token: str) -> None:
        """Opens a channel as another program would."""
        self._channel_request("PUT", pipe, channel, {"offset_token": token})

    def drop_channel(self, pipe: str, channel: str) -> None:
        self._channel_request("DELETE", pipe, channel, {})

    def _channel_request(self, method: str, pipe: str, channel: str, body: dict[str, str]) -> None:
        emulator = self.emulator
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "scope": "127.0.0.1"}
        signed = {"Authorization": f"Bearer {self._jwt()}", "Content-Type": "application/x-www-form-urlencoded"}
        _, scoped = emulator.http("POST", "/oauth/token", urllib.parse.urlencode(form).encode(), signed)
        path = f"/v2/streaming/databases/LOCAL/schemas/PUBLIC/pipes/{pipe}/channels/{channel}"
        plain = "application/json"
        headers = {"Authorization": f"Bearer {scoped.decode()}", "Content-Type": plain, "Accept": plain}
        status, reply = emulator.http(method, path, json.dumps(body).encode(), headers)
        assert status == 200, (scoped, reply)

    def _jwt(self) -> str:
        pem = (self.emulator.folder / "rsa_key.p8").read_bytes()
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
        assert isinstance(key, rsa.RSAPrivateKey)
        digest = hashes.Hash(hashes.SHA256())
        digest.update(
            key.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        )
        user, now = "LOCAL.SNOWSINK", int(time.time())
        issuer = f"{user}.SHA256:{base64.b64encode(digest.finalize()).decode()}"
        claims = {"iss": issuer, "sub": user, "iat": now, "exp": now + 60}

        def encoded(part: bytes) -> bytes:
            return base64.urlsafe_b64encode(part).rstrip(b"=")

        head = b".".join(encoded(json.dumps(part).encode()) for part in [{"alg": "RS256", "typ": "JWT"}, claims])
        return (head + b"." + encoded(key.sign(head, padding.PKCS1v15(), hashes.SHA256()))).decode()


def page(sink: Process, path: str) -> tuple[int, str]:
    """From the sink's own listener."""
    address = sink.wait_until(lambda: re.search(r"metrics at (http://127\.0\.0\.1:\d+)", sink.log), "the listener")
    assert address
    try:
        reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address[1] + path, timeout=30)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, reply.read().decode()


def metric(sink: Process, name: str, *labels: str) -> float:
    """The sum of the series that have each of `labels` somewhere in their labels."""
    series = re.findall(rf"^snowsink_{name}({{.*}})? (\S+)$", page(sink, "/metrics")[1], re.MULTILINE)
    return sum(float(value) for its, value in series if all(label in its for label in labels))
