"""Runs a real change-data-capture source on loopback: PostgreSQL, Debezium in Kafka Connect, and Kafka.

Every table of the database `shop` is captured. `start` always begins with an empty database, and ends by
printing the commands that write to it and that run the sink. `stop` ends the servers and deletes their data.
"""

import argparse
import glob
import os
import pwd
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .java import KAFKA_VERSION, LOGGER, jars, java
from .kafka import Broker
from .system import LOOPBACK, ROOT, Daemon, SetupError, free_ports, run, write_properties

DEBEZIUM_VERSION = "3.6.3.Final"
DATABASE = "shop"

# What docs/debezium-and-kafka.md asks for, beyond what every test's connector has.
RECOMMENDED: dict[str, object] = {
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.replace.null.with.default": "false",
    "heartbeat.interval.ms": 10_000,
    "publish.via.partition.root": "true",
}


class Postgres:
    def __init__(self, folder: Path) -> None:
        self._daemon = Daemon(folder, "postgres")
        # The data lies elsewhere, since PostgreSQL refuses to run as root and its user may not reach `folder`.
        self._data_link = folder / "postgres-data"
        self._port_file = folder / "postgres.port"

    def port(self) -> int:
        return int(self._port_file.read_text())

    def psql(self, database: str = DATABASE) -> list[str]:
        """The command that connects as the superuser."""
        url = f"postgresql://postgres@{LOOPBACK}:{self.port()}/{database}"
        return [str(_postgres_programs() / "psql"), "--no-psqlrc", url]

    def execute(self, sql: str, database: str = DATABASE) -> str:
        return run([*self.psql(database), "--quiet", "--tuples-only", "--no-align", "--command", sql], f"run {sql}")

    def start(self) -> None:
        programs = _postgres_programs()
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        data = Path(tempfile.mkdtemp(prefix="snowsink-postgres-"))
        self._data_link.symlink_to(data)
        if user:
            os.chown(data, user.pw_uid, user.pw_gid)
        cluster = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        run([programs / "initdb", f"--pgdata={data}", *cluster], "create PostgreSQL's data folder", user)

        self._port_file.write_text(str(free_ports([0])[0]))
        settings = [f"--port={self.port()}", f"--listen_addresses={LOOPBACK}", "--unix_socket_directories="]
        settings += ["--wal_level=logical", "--fsync=off", "--timezone=UTC", "--shared_buffers=32MB"]
        probe = [*self.psql("postgres"), "--command", "SELECT 1"]
        self._daemon.start(
            [programs / "postgres", "-D", data, *settings],
            ready=lambda: subprocess.run(probe, capture_output=True, check=False).returncode == 0,
            user=user,
        )
        self.execute(f"CREATE DATABASE {DATABASE}", "postgres")

    def erase(self) -> None:
        self._daemon.stop(polite=signal.SIGQUIT)
        if self._data_link.is_symlink():
            shutil.rmtree(self._data_link.readlink(), ignore_errors=True)
            self._data_link.unlink()


def _postgres_programs() -> Path:
    """Debian keeps the server's programs off the PATH."""
    found = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None) or shutil.which("initdb")
    if found is None:
        raise SetupError("PostgreSQL's `initdb` is not on the PATH; install the server (Debian: postgresql)")
    return Path(found).resolve().parent


class Debezium:
    def __init__(self, folder: Path) -> None:
        self._daemon = Daemon(folder, "connect")
        self._folder = folder
        self._offsets = folder / "connect.offsets"

    def start(self, postgres: Postgres, brokers: str, prefix: str, partitions: int, **settings: object) -> None:
        """Returns once the snapshot is done and changes are streamed. In the names of `settings`, `_` is `.`."""
        connector: dict[str, object] = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": LOOPBACK,
            "database.port": postgres.port(),
            "database.user": "postgres",
            "database.dbname": DATABASE,
            # By default truncates are left out.
            "skipped.operations": "none",
        }
        connector |= {name.replace("_", "."): value for name, value in settings.items()}
        self.run(f"postgres:{DEBEZIUM_VERSION}", connector, brokers, prefix, partitions, "Processing messages")

    def run(
        self, artifact: str, connector: dict[str, object], brokers: str, prefix: str, partitions: int, ready: str
    ) -> None:
        """Any of Debezium's connectors, as `name:version`. Returns once its log says `ready`."""
        connect = [f"org.apache.kafka:{name}:{KAFKA_VERSION}" for name in ("connect-runtime", "kafka-clients")]
        libraries = jars("debezium", [*connect, f"io.debezium:debezium-connector-{artifact}", LOGGER])
        worker: dict[str, object] = {
            "bootstrap.servers": brokers,
            "listeners": f"http://{LOOPBACK}:{free_ports([0])[0]}",
            "plugin.discovery": "service_load",
            "offset.storage.file.filename": self._offsets,
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            # Otherwise a NULL arrives as the column's default.
            "value.converter.replace.null.with.default": "false",
        }
        connector = connector | {
            "name": prefix,
            "topic.prefix": prefix,
            "topic.creation.default.partitions": partitions,
            "topic.creation.default.replication.factor": 1,
            "poll.interval.ms": 100,
        }
        files = [
            write_properties(self._folder / f"{name}.properties", properties)
            for name, properties in [("worker", worker), ("connector", connector)]
        ]
        command = java(libraries, "org.apache.kafka.connect.cli.ConnectStandalone", *files)
        self._daemon.start(command, lambda: self._has_logged(ready))

    def _has_logged(self, words: str) -> bool:
        log = self._daemon.output()
        if "Task is being killed" in log:
            raise SetupError(f"{log[-4000:]}\nDebezium failed; its log is {self._daemon.log}")
        return words in log

    def erase(self) -> None:
        self._daemon.stop(grace=0)
        self._offsets.unlink(missing_ok=True)


def _start(options: argparse.Namespace, postgres: Postgres, broker: Broker, debezium: Debezium) -> None:
    print("Starting PostgreSQL", file=sys.stderr)
    postgres.start()
    if options.init:
        run([*postgres.psql(), "--set=ON_ERROR_STOP=1", f"--file={options.init.resolve()}"], f"run {options.init}")
    if not options.brokers:
        print("Starting Kafka", file=sys.stderr)
        broker.start()
    brokers = options.brokers or broker.address()
    print("Starting Debezium", file=sys.stderr)
    debezium.start(postgres, brokers, options.prefix, options.partitions, **RECOMMENDED)

    # A new folder, as the tokens in an earlier one belong to topics that are gone.
    target = tempfile.mkdtemp(prefix="snowflake-", dir=broker.folder)
    sink = ["snowsink", "run", "--local", target, "--brokers", brokers]
    print(f"Keep the database's URL, for psql and for snowsink:\n  export SNOWSINK_SOURCE={postgres.psql()[-1]}")
    print(f"Write to the database:\n  {shlex.join(postgres.psql())}")
    print(
        f"Run the sink, unless you follow the tutorial:\n  {shlex.join([*sink, '--topics', f'^{options.prefix}[.].*'])}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["start", "stop"])
    parser.add_argument("--dir", type=Path, default=ROOT / ".cache" / "live-cdc", help="default: .cache/live-cdc")
    parser.add_argument("--init", type=Path, metavar="FILE", help="SQL to run before Debezium takes its snapshot")
    parser.add_argument("--brokers", help="use this Kafka and start none")
    parser.add_argument("--prefix", default="shop", help="the topics' first part (default: shop)")
    parser.add_argument("--partitions", type=int, default=3, help="of each topic (default: 3)")
    options = parser.parse_args()

    folder = options.dir.resolve()
    postgres, broker, debezium = Postgres(folder), Broker(folder), Debezium(folder)

    def erase() -> None:
        for server in (debezium, broker, postgres):
            server.erase()

    erase()
    if options.command == "start":
        folder.mkdir(parents=True, exist_ok=True)
        try:
            _start(options, postgres, broker, debezium)
        except (SetupError, KeyboardInterrupt) as error:
            erase()
            sys.exit(f"error: {str(error) or 'interrupted'}")
