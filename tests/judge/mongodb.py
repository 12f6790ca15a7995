"""Records as the source of Debezium's MongoDB connector writes them, with `JsonConverter` and no schemas."""

import json
from collections.abc import Mapping
from typing import Any

from bson import json_util

from harness import Record

# The Java driver's strict mode.
STRICT = json_util.LEGACY_JSON_OPTIONS.with_options(strict_number_long=True)


def event(
    op: str,
    id_: Any,
    after: Mapping[str, Any] | None,
    description: Mapping[str, Any] | None = None,
    ts_ms: int = 1_750_000_000_000,
    topic: str = "db.shop.items",
) -> Record:
    def text(value: Any, mode: json_util.JSONOptions) -> str | None:
        return None if value is None else json_util.dumps(value, json_options=mode, separators=(",", ": "))

    relaxed = json_util.RELAXED_JSON_OPTIONS
    update = description and {
        "removedFields": description.get("removedFields") or None,
        "updatedFields": text(description["updatedFields"], relaxed),
        "truncatedArrays": description.get("truncatedArrays") or None,
    }
    source = {"connector": "mongodb", "ts_ms": ts_ms, "snapshot": "true" if op == "r" else "false"}
    value = {"before": None, "after": text(after, STRICT), "updateDescription": update, "source": source}
    key = {"id": text(id_, relaxed)}
    return Record(topic, json.dumps(key).encode(), json.dumps(value | {"op": op, "ts_ms": ts_ms}).encode(), [], ts_ms)
