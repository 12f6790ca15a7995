"""Running the binary, in the foreground or the background, against either kind of target."""

import json
import os
import signal
import ssl
import subprocess
import time
import tomllib
import urllib.error
import urllib.request
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import tomli_w

from devenv.system import ROOT

BINARY = Path(
    os.environ.get("SNOWSINK_BIN") or ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / "snowsink"
).resolve()

T = TypeVar("T")
Row = dict[str, Any]
# TOML text or the same as a dict; a list of them is merged, and later ones win.
Config = str | dict[str, Any] | list[Any] | None


def wait_until(probe: Callable[[], T], what: str, timeout: float = 60) -> T:
    """Returns the first true value of `probe`."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.1)
    return value


def _command(arguments: tuple[object, ...]) -> list[str]:
    assert BINARY.exists(), f"{BINARY} is missing; run `cargo build`, or set SNOWSINK_BIN"
    return [str(BINARY), *map(str, arguments)]


def snowsink(
    *arguments: object, code: int | None = 0, env: dict[str, str] | None = None, stdin: str = "", timeout: float = 120
) -> subprocess.CompletedProcess[str]:
    """Runs to the end and checks the exit code, unless that is None."""
    done = subprocess.run(
        _command(arguments),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        timeout=timeout,
        check=False,
    )
    assert "panicked at" not in done.stderr, done.stderr
    assert code in (None, done.returncode), f"exit {done.returncode} from {done.args[1:]}\n{done.stdout}{done.stderr}"
    return done


class Process:
    """snowsink in the background."""

    def __init__(self, arguments: tuple[object, ...], log: Path, env: dict[str, str] | None) -> None:
        self._log = log
        with log.open("w") as output:
            self.popen = subprocess.Popen(
                _command(arguments),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | (env or {}),
            )

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_until(self, probe: Callable[[], T], what: str, timeout: float = 60) -> T:
        """Fails at once if the process ends first."""

        def probe_while_alive() -> T:
            ended = self.popen.poll() is not None
            value = probe()
            assert value or not ended, f"exit {self.popen.returncode} before {what}\n{self.log}"
            return value

        return wait_until(probe_while_alive, what, timeout)

    def wait(self, timeout: float = 60) -> int:
        return self.popen.wait(timeout)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int:
        self.popen.send_signal(number)
        return self.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)


class Processes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._started: list[Process] = []

    def start(self, *arguments: object, env: dict[str, str] | None = None) -> Process:
        self._started.append(Process(arguments, self._folder / f"process-{len(self._started)}.log", env))
        return self._started[-1]

    def close(self, show_logs: bool = True) -> None:
        """Prints the logs, which pytest shows if the test has failed."""
        for process in reversed(self._started):
            process.kill()
        for process in self._started if show_logs else []:
            print(f"--- {process.popen.args!r}\n{process.log[-6000:]}")
        assert not any("panicked at" in process.log for process in self._started)


def merged(config: Config) -> dict[str, Any]:
    if not isinstance(config, list):
        return tomllib.loads(config) if isinstance(config, str) else config or {}
    result: dict[str, Any] = {}
    for part in map(merged, config):
        for key, value in part.items():
            result[key] = merged([result.get(key), value]) if isinstance(value, dict) else value
    return result


class Target:
    """Where rows land."""

    def __init__(self, folder: Path, processes: Processes) -> None:
        self.folder = folder
        self._processes = processes
        self._configs = 0

    def options(self, config: Config = None) -> list[object]:
        """The command-line options that select this target and `config`."""
        raise NotImplementedError

    def command(self, *arguments: object, config: Config = None, **how: Any) -> subprocess.CompletedProcess[str]:
        return snowsink(*arguments, *self.options(config), **how)

    def run(self, *arguments: object, config: Config = None, **how: Any) -> subprocess.CompletedProcess[str]:
        return self.command("run", *arguments, config=config, **how)

    def start(self, *arguments: object, config: Config = None, env: dict[str, str] | None = None) -> Process:
        """`run`, in the background."""
        return self._processes.start("run", *arguments, *self.options(config), env=env)

    def sql(self, statement: str) -> list[Row]:
        """Numbers with a fraction come as Decimal, so that nothing is rounded."""
        lines = self.command("sql", "--format", "jsonl", statement).stdout.split("\n")
        return [json.loads(line, parse_float=Decimal) for line in lines if line]

    def rows(self, table: str) -> list[Row]:
        return self.sql(f'SELECT * FROM "{table}"')

    def count(self, table: str) -> int:
        """0 while there is no such table."""
        done = self.command("sql", "--format", "jsonl", f'SELECT COUNT(*) AS N FROM "{table}"', code=None)
        assert done.returncode == 0 or "002003" in done.stderr, done.stderr
        return int(json.loads(done.stdout)["N"]) if done.returncode == 0 else 0

    def refresh(self, *tables: str) -> None:
        for table in tables:
            self.sql(f'ALTER DYNAMIC TABLE "{table}" REFRESH')

    def _config_file(self, folder: Path, config: Config) -> Path:
        self._configs += 1
        path = folder / f"{self.folder.name}-{self._configs}.toml"
        path.write_text(tomli_w.dumps(merged(config)))
        return path


class Local(Target):
    def options(self, config: Config = None) -> list[object]:
        file: list[object] = ["--config", self._config_file(self.folder.parent, config)] if config else []
        return ["--local", self.folder, *file]


class Emulator(Target):
    def __init__(self, folder: Path, processes: Processes, *flags: object) -> None:
        super().__init__(folder, processes)
        self.config_file = folder / "snowsink.toml"
        self.config_file.unlink(missing_ok=True)
        port = [] if "--port" in flags else ["--port", 0]
        self.process = processes.start("emulator", "--data", folder, *port, *flags)
        self.process.wait_until(self.config_file.exists, "the emulator")
        self.config = tomllib.loads(self.config_file.read_text())
        self.url: str = self.config["snowflake"]["url"]

    def options(self, config: Config = None) -> list[object]:
        return ["--config", self._config_file(self.folder, [self.config, config]) if config else self.config_file]

    def http(self, method: str, path: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, bytes]:
        trust = ssl.create_default_context(cafile=self.folder / "ca.pem") if self.url.startswith("https") else None
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        try:
            reply = opener.open(urllib.request.Request(self.url + path, body, headers, method=method), timeout=120)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, reply.read()

    def control(self, action: str, method: str = "POST", /, **fields: object) -> Any:
        """Calls the control route, which CONTRIBUTING.md describes."""
        status, body = self.http(method, f"/emulator/{action}", json.dumps(fields).encode() if fields else None, {})
        assert status == 200, body.decode()
        return json.loads(body)

    def fault(self, kind: str, **rule: object) -> None:
        self.control("faults", kind=kind, **rule)

    def clear_faults(self) -> int:
        """Returns how often they fired."""
        return sum(rule["fired"] for rule in self.control("faults", "DELETE"))

    def set(self, **settings: object) -> None:
        self.control("settings", **settings)

    def admin(self, script: str) -> list[Row]:
        """Runs statements as ACCOUNTADMIN, past any fault. Returns the last one's rows, with values as text."""
        rows: list[Row] = self.control("sql", statement=script)
        return rows

    def requests(self, route: str | None = None) -> list[Row]:
        return [entry for entry in self.control("log", "GET") if route in (None, entry["route"])]

    def statements(self) -> list[str]:
        return [entry["subject"] for entry in self.requests("sql")]

    def channels(self) -> list[Row]:
        channels: list[Row] = self.control("channels", "GET")
        return channels
