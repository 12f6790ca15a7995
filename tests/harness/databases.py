"""PostgreSQL and MariaDB behind one face, for the commands that read the source itself."""

import ipaddress
import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from devenv.live_cdc import DATABASE, Debezium, Postgres
from devenv.mariadb import Mariadb
from devenv.system import LOOPBACK

from .snowsink import Row

MYSQL_CONNECTOR = "mysql:3.7.1.Final"


def write_certificate(path: Path) -> Path:
    """One for loopback that signs itself, with its key beside it as `.key`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))]), False
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    path.with_suffix(".key").write_bytes(secret)
    return path


class PostgresSource:
    name, superuser, schema = "postgresql", "postgres", "public"

    def __init__(self, folder: Path) -> None:
        self.server, self.certificate = Postgres(folder), write_certificate(folder / "postgres.pem")
        self._folder = folder

    def start(self) -> None:
        self.server.start()
        data = (self._folder / "postgres-data").resolve()
        for name, file in {"server.crt": self.certificate, "server.key": self.certificate.with_suffix(".key")}.items():
            Path(shutil.copy(file, data / name)).chmod(0o600)
            shutil.chown(data / name, data.stat().st_uid)
        self.execute("ALTER SYSTEM SET ssl = on; SELECT pg_reload_conf()")

    def url(self, user: str = superuser) -> str:
        return f"postgresql://{user}@{LOOPBACK}:{self.server.port()}/{DATABASE}"

    def execute(self, script: str) -> str:
        command = [*self.server.psql(), "--set=ON_ERROR_STOP=1", "--quiet", "--tuples-only", "--no-align"]
        done = subprocess.run(command, input=script, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def add_user(self, name: str, password: str) -> None:
        self.execute(f"CREATE USER {name} PASSWORD '{password}'")

    def capture(self, debezium: Debezium, brokers: str, prefix: str) -> None:
        """With no snapshot, and without truncates, as is Debezium's default."""
        settings = {"snapshot_mode": "no_data", "skipped_operations": "t", "publish_via_partition_root": "true"}
        debezium.start(self.server, brokers, prefix, 2, **settings)


class MariadbSource:
    name, superuser, schema = "mariadb", "root", DATABASE

    def __init__(self, folder: Path) -> None:
        self.server, self.certificate = Mariadb(folder), write_certificate(folder / "mariadb.pem")

    def start(self) -> None:
        # Debezium's MySQL connector takes version 10 for a MySQL that has newer commands.
        tls = [f"--ssl-cert={self.certificate}", f"--ssl-key={self.certificate.with_suffix('.key')}"]
        self.server.start(*tls, "--version=8.0.0-MariaDB")
        self.server.execute(f"CREATE DATABASE {DATABASE}")

    def url(self, user: str = superuser) -> str:
        return f"mysql://{user}@{LOOPBACK}:{self.server.port}/{DATABASE}"

    def execute(self, script: str) -> str:
        return self.server.execute(script, DATABASE)

    def add_user(self, name: str, password: str) -> None:
        user = f"{name}@localhost"
        self.execute(f"CREATE USER {user} IDENTIFIED BY '{password}'; GRANT INSERT ON {DATABASE}.* TO {user}")

    def capture(self, debezium: Debezium, brokers: str, prefix: str) -> None:
        connector: dict[str, object] = {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.hostname": LOOPBACK,
            "database.port": self.server.port,
            "database.user": self.superuser,
            "database.server.id": 2,
            "database.include.list": DATABASE,
            "database.ssl.mode": "disabled",
            "include.schema.changes": "false",
            "snapshot.mode": "no_data",
            "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
        }
        debezium.run(MYSQL_CONNECTOR, connector, brokers, prefix, 2, "Keepalive thread is running")


Source = PostgresSource | MariadbSource


def source_rows(source: Source, table: str, columns: list[str]) -> list[Row]:
    build = "json_build_object" if source.name == "postgresql" else "json_object"
    members = ", ".join(f"'{column}', {column}" for column in columns)
    lines = source.execute(f"SELECT {build}({members}) FROM {table}").splitlines()
    return [json.loads(line, parse_float=str) for line in lines]
