"""The resyncs, compactions and erasures between a seed's runs."""

import csv
import io
import json
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from random import Random

from .batch import Feed, Job
from .model_table import ModelTable, State

# By name: the share of the seeds that try it.
JOBS = {"resync": 0.3, "compact": 0.4, "erase": 0.3}


class Upkeep:
    """`order` and `ends` say which records each of the feed's runs brings."""

    def __init__(self, table: ModelTable, feed: Feed, order: list[int], ends: list[int], random: Random) -> None:
        self._table, self._feed, self._order, self._ends, self._random = table, feed, order, ends, random
        self._records = table.connector.records
        # The run after which an id is erased, and that id.
        self._erased: tuple[int, int] | None = None

    def plan(self, traits: Collection[str], without: Collection[str]) -> set[str]:
        """Adds jobs to the feed, and returns their names."""
        wanted = [name for name, share in JOBS.items() if self._random.random() < share and name not in without]
        plans = {"resync": self._resync, "compact": self._compact, "erase": self._erase}
        runs = [run for run in range(len(self._ends)) if self._is_quiet(run)]
        return {name for name in wanted if plans[name](self._random.choice(runs), traits)}

    def after(self, run: int, state: State) -> State:
        if self._erased is None or run < self._erased[0]:
            return state
        return replace(state, rows=tuple(row for row in state.rows if row["id"] != self._erased[1]))

    def _is_quiet(self, run: int) -> bool:
        """No partition lags, and nothing is sent again later. Days of changelog are kept for those."""
        end = self._ends[run]
        return max(self._order[:end]) == end - 1 and not self._happens("the connector restarts", end - 1)

    def _happens(self, words: str, since: int) -> bool:
        return any(text.startswith(words) and since < first < len(self._records) for first, text in self._table.story)

    def _add(self, run: int, job: Job) -> bool:
        self._feed.jobs.setdefault(run, []).append(job)
        return True

    def _compact(self, run: int, traits: Collection[str]) -> bool:
        return "history" not in traits and self._add(run, Job(["compact", "--keep-days", "0"]))

    def _resync(self, run: int, traits: Collection[str]) -> bool:
        """With an export that the sink has since passed, and after some records were lost on their way."""
        states, end = self._table.states, self._ends[run]
        has_key = all(record.key or b'"op":"t"' in (record.value or b"") for record in self._records)
        if "schemaless" in traits or states[end - 1].undecidable or not (has_key or end == len(self._records)):
            return False
        is_migrated = self._happens("ALTER", -1)
        # Without a key only the clock tells what the export has, so it is taken when all is still.
        taken = self._random.randint(max(1, end - 6), end) if has_key and not is_migrated else end
        is_last = taken == len(self._records)
        # No export falls between the delete and the create of one key update.
        if not is_last and all(first != taken for first, _ in self._table.story):
            return False
        as_of_ms = self._records[-1].timestamp_ms + 10**7 if is_last else self._records[taken].timestamp_ms
        if self._records[taken - 1].timestamp_ms == as_of_ms:
            return False
        if not is_migrated and not self._happens("the connector restarts", -1):
            early = [record for record in self._records[1:taken] if record.value and self._random.random() < 0.2]
            self._feed.runs[run][:] = [it for it in self._feed.runs[run] if not any(it is lost for lost in early)]
        text, state = io.StringIO(), states[taken - 1]
        writer = csv.DictWriter(text, [column.name for column in state.columns])
        writer.writeheader()
        writer.writerows(state.rows)
        as_of = datetime.fromtimestamp(as_of_ms / 1000, UTC).isoformat()
        return self._add(run, Job(["resync", "--as-of", as_of, "--null", "", "-"], text.getvalue()))

    def _erase(self, run: int, traits: Collection[str]) -> bool:
        """An id that no later record has."""
        end, shape = self._ends[run], self._table.shape
        columns = [column for column in shape.columns if column.name == "id" and column.type == "integer"]
        # A row that has left the id may have its only copy of a large value there.
        has_moves = "toast" in traits and ("key-update" in traits or any(not it.key for it in self._records))
        is_resynced_later = any(at > run and job.stdin for at, jobs in self._feed.jobs.items() for job in jobs)
        if not columns or (shape.key and "id" not in shape.key) or has_moves or is_resynced_later:
            return False
        if self._happens("ALTER", end - 1) or self._table.states[-1].undecidable:
            return False
        values = [json.loads(record.value or b"{}") for record in self._records[end:]]
        images = [value.get("payload", value).get(image) or {} for value in values for image in ("before", "after")]
        free = sorted({row["id"] for row in self._table.states[end - 1].rows} - {image.get("id") for image in images})
        if not free:
            return False
        self._erased = run, self._random.choice(free)
        return self._add(run, Job(["erase", "--key", f"id={self._erased[1]}"]))
