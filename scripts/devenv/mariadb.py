"""MariaDB on loopback, with a binary log for Debezium."""

import getpass
import os
import shutil
import subprocess
from pathlib import Path

from .system import LOOPBACK, Daemon, SetupError, free_ports, run


class Mariadb:
    def __init__(self, folder: Path) -> None:
        self._daemon = Daemon(folder, "mariadb")
        self._data = folder / "mariadb-data"
        self.port = 0

    def client(self, database: str = "") -> list[str]:
        """The command that connects as the superuser."""
        where = [f"--host={LOOPBACK}", f"--port={self.port}", "--user=root", "--default-character-set=utf8mb4"]
        return [_program("mariadb"), "--no-defaults", *where, "--batch", "--raw", "--skip-column-names", database]

    def execute(self, sql: str, database: str = "") -> str:
        done = subprocess.run(self.client(database), input=sql, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SetupError(f"{done.stderr}\ncannot run {sql[:200]}")
        return done.stdout

    def start(self, *options: str) -> None:
        common = ["--no-defaults", f"--datadir={self._data}", f"--user={getpass.getuser()}"]
        common += ["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M", "--innodb-flush-log-at-trx-commit=0"]
        accounts = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        run([_program("mariadb-install-db"), *common, *accounts], "create MariaDB's data folder")
        [self.port] = free_ports([0])
        settings = [f"--port={self.port}", f"--bind-address={LOOPBACK}", "--socket=mariadb.sock", "--server-id=1"]
        settings += ["--log-bin=binlog", "--binlog-format=ROW", "--default-time-zone=+00:00"]
        probe = [*self.client(), "--execute=SELECT 1"]
        self._daemon.start(
            [_program("mariadbd"), *common, *settings, "--character-set-server=utf8mb4", *options],
            ready=lambda: subprocess.run(probe, capture_output=True, check=False).returncode == 0,
        )

    def erase(self) -> None:
        self._daemon.stop(grace=0)
        shutil.rmtree(self._data, ignore_errors=True)


def _program(name: str) -> str:
    found = shutil.which(name, path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
    if found is None:
        raise SetupError(f"`{name}` is not on the PATH; install MariaDB (Debian: mariadb-server-core, -client-core)")
    return found
