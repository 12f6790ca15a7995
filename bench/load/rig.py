"""Kafka, the emulator and a schema registry on loopback, and processes whose cost is measured."""

import json
import os
import secrets
import shutil
import subprocess
import threading
import time
import tomllib
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import tomli_w
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from devenv.kafka import Broker
from devenv.system import LOOPBACK, ROOT
from harness.kafka import wait_for_coordinator, wait_for_leaders
from harness.snowsink import merged, wait_until

RELEASE = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
ORDERS = ROOT / "tests" / "corpus" / "pg-orders-bench"


@dataclass
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_mib: float
    output: str

    def records(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output.splitlines() if line.startswith("{")]


class Running:
    """A process whose output goes to a file."""

    def __init__(self, command: Sequence[object], log: Path, env: dict[str, str] | None = None) -> None:
        self.log = log
        self.began = time.monotonic()
        self._peak_kib = 0
        with log.open("w") as output:
            arguments = list(map(str, command))
            self.popen = subprocess.Popen(arguments, stdout=output, stderr=output, env=os.environ | (env or {}))

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.popen.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_mib(self) -> float:
        """From /proc, as `ru_maxrss` is never below what this script held when it forked."""
        for line in Path(f"/proc/{self.popen.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                self._peak_kib = int(line.split()[1])
        return self._peak_kib / 1024

    def wait(self, code: int = 0) -> Cost:
        while not (ended := os.wait4(self.popen.pid, os.WNOHANG))[0]:
            self.peak_mib()
            time.sleep(0.02)
        _, status, usage = ended
        self.popen.returncode = os.waitstatus_to_exitcode(status)
        output = self.log.read_text()
        if self.popen.returncode != code:
            raise RuntimeError(f"{self.popen.args!r} exited with {self.popen.returncode}\n{output[-4000:]}")
        return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - self.began, self._peak_kib / 1024, output)

    def stop(self) -> Cost:
        self.popen.terminate()
        return self.wait()


@dataclass
class Topics:
    pattern: str
    names: list[str]
    partitions: int
    events: int


@cache
def registered() -> dict[int, tuple[str, str]]:
    printed = subprocess.check_output([RELEASE / "load", "schemas"])
    return {number: (kind, text) for number, kind, text in json.loads(printed)}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        kind, text = registered()[int(self.path.partition("?")[0].rpartition("/")[2])]
        body = json.dumps({"schemaType": kind, "schema": text}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: Any) -> None:
        pass


class Emulator:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = tomllib.loads((folder / "snowsink.toml").read_text())

    def count(self, topics: Topics) -> int:
        counts = (f"SELECT COUNT(*) AS N FROM {name.rpartition('.')[2]}_APPEND" for name in topics.names)
        command: list[Any] = [RELEASE / "snowsink", "sql", "--config", self.folder / "snowsink.toml", "--format=jsonl"]
        return sum(int(json.loads(subprocess.check_output([*command, count]))["N"]) for count in counts)

    def control(self, method: str, route: str, body: object = None) -> None:
        """For an emulator without TLS."""
        url = f"{self.config['snowflake']['url']}/emulator/{route}"
        request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
        request.method = method
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


class Rig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.broker = Broker(folder / "kafka")
        self._registry = ThreadingHTTPServer((LOOPBACK, 0), Registry)
        self._started: list[Running] = []

    def __enter__(self) -> "Rig":
        registered()
        threading.Thread(target=self._registry.serve_forever, daemon=True).start()
        self.broker.start()
        wait_for_coordinator(self.broker)
        self._admin = AdminClient({"bootstrap.servers": self.broker.address(), "log_level": 0})
        return self

    def __exit__(self, *error: object) -> None:
        for process in self._started:
            process.popen.kill()
        self.broker.stop(grace=0)

    def start(self, *command: object, env: dict[str, str] | None = None) -> Running:
        self._started.append(Running(command, self.folder / f"{secrets.token_hex(4)}.log", env))
        return self._started[-1]

    def tool(self, name: str, *arguments: object) -> Running:
        return self.start(RELEASE / "load", name, self.broker.address(), *arguments)

    def create(self, events: int, partitions: int = 8, count: int = 1) -> Topics:
        prefix = f"w{secrets.token_hex(3)}"
        names = [f"{prefix}.t{number}" for number in range(count)]
        for created in self._admin.create_topics([NewTopic(name, partitions, 1) for name in names]).values():
            created.result(300)
        wait_for_leaders(self._admin, names, partitions)
        return Topics(f"^{prefix}\\.", names, partitions, events)

    def delete(self, topics: Topics) -> None:
        for deleted in self._admin.delete_topics(topics.names).values():
            deleted.result(300)

    def produce(self, workload: str, topics: Topics, *options: object) -> Cost:
        return self.tool("produce", *workload.split(), topics.events, topics.partitions, *topics.names, *options).wait()

    def filled(self, workload: str, events: int, partitions: int = 8, count: int = 1) -> Topics:
        topics = self.create(events, partitions, count)
        self.produce(workload, topics)
        return topics

    @contextmanager
    def emulator(self, *flags: object) -> Iterator[Emulator]:
        folder = self.folder / f"emulator-{secrets.token_hex(4)}"
        process = self.start(RELEASE / "snowsink", "emulator", "--data", folder, "--port", 0, "--discard", *flags)
        wait_until((folder / "snowsink.toml").exists, "the emulator")
        yield Emulator(folder)
        process.stop()
        shutil.rmtree(folder)

    def sink(
        self,
        emulator: Emulator,
        topics: Topics,
        *flags: object,
        config: dict[str, Any] | None = None,
        log: str = "info",
        binary: Path = RELEASE / "snowsink",
    ) -> Running:
        """Each run is a new consumer group."""
        kafka = {"brokers": self.broker.address(), "topics": [topics.pattern]}
        file = emulator.folder / "sink.toml"
        file.write_text(
            tomli_w.dumps(merged([emulator.config, {"name": emulator.folder.name, "kafka": kafka}, config]))
        )
        registry = f"http://{LOOPBACK}:{self._registry.server_port}"
        command = [binary, "run", "--config", file, "--schema-registry", registry, "--log-format=json"]
        return self.start(*command, *flags, env={"SNOWSINK_LOG": log})


def check_count(emulator: Emulator, topics: Topics) -> None:
    if (rows := emulator.count(topics)) != topics.events:
        raise RuntimeError(f"the emulator has {rows} rows for {topics.events} events")
