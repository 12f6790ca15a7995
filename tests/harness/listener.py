"""The HTTP listener of a running sink."""

import re
import urllib.error
import urllib.request

from .snowsink import Process


class Listener:
    def __init__(self, sink: Process) -> None:
        self.sink = sink
        self.url: str = sink.wait_until(lambda: re.findall(r"metrics at (http://[\d.:]+/)", sink.log), "the listener")[
            0
        ]

    def get(self, path: str) -> tuple[int, str]:
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + path, timeout=30)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, reply.read().decode()

    def metrics(self) -> dict[str, float]:
        text = self.get("metrics")[1]
        assert text.endswith("# EOF\n")
        samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
        return {series: float(value) for series, value in samples}

    def wait_for(self, series: str, value: float) -> None:
        self.sink.wait_until(lambda: self.metrics().get(series) == value, f"{series} = {value}")

    def wait_until_unready(self, reason: str) -> None:
        self.sink.wait_until(lambda: reason in self.get("readyz")[1], f"readiness to fail with {reason}")
        assert self.get("readyz")[0] == 503
