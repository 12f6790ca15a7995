"""Values, names and orders of events that other sinks have been reported to get wrong."""

import base64
import json

from harness import Record, change, write_dump
from harness.records import START_MS

TOPIC = "shop.public.items"
PLACEHOLDER = "__debezium_unavailable_value"


def typed(row, **types):
    """A create whose JSON carries its schema."""
    fields = [{"field": "id", "type": "int64"}, *({"field": name, "optional": True} | it for name, it in types.items())]
    images = [{"field": image, "type": "struct", "optional": True, "fields": fields} for image in ["before", "after"]]
    source = {"field": "source", "type": "struct", "fields": [{"field": "ts_ms", "type": "int64"}]}
    schema = {"type": "struct", "fields": [*images, source, {"field": "op", "type": "string"}]}
    payload = {"before": None, "after": row, "source": {"ts_ms": START_MS}, "op": "c"}
    key = json.dumps({"id": row["id"]}).encode()
    return Record(TOPIC, key, json.dumps({"schema": schema, "payload": payload}).encode())


def load(local, records, config=None):
    log = local.run("--from", write_dump(local.folder.parent / "dump", records), config=config).stderr
    assert "rejected " not in log.replace("rejected rows", "")
    return sorted(local.rows("ITEMS"), key=lambda row: row["ID"])


def test_a_time_with_a_zone_lands_in_utc(local):
    kind = {"type": "string", "name": "io.debezium.time.ZonedTime"}
    rows = load(local, [typed({"id": n, "at": at}, at=kind) for n, at in enumerate(["00:00:00Z", "01:30:00+02:00"])])
    assert [row["AT"][:8] for row in rows] == ["00:00:00", "23:30:00"]


def test_timestamps_near_1970_and_at_both_ends_read_back_exactly(local):
    millis = {
        -23155200000: "1969-04-08T00:00:00.000",
        1: "1970-01-01T00:00:00.001",
        -62135596800000: "0001-01-01T00:00:00.000",
        253402300799999: "9999-12-31T23:59:59.999",
    }
    kind = {"type": "int64", "name": "io.debezium.time.Timestamp"}
    rows = load(local, [typed({"id": n, "at": at}, at=kind) for n, at in enumerate(millis)])
    assert [(row["AT"] + ("" if "." in row["AT"] else ".")).ljust(29, "0") for row in rows] == [
        text.ljust(29, "0") for text in millis.values()
    ]


def test_negative_38_digit_and_wider_decimals_keep_every_digit(local):
    def kind(precision):
        parameters = {"scale": "2", "connect.decimal.precision": str(precision)}
        return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters}

    def unscaled(number):
        return base64.b64encode(number.to_bytes(32, "big", signed=True)).decode()

    row = {"id": 1, "negative": unscaled(-5), "full": unscaled(10**38 - 1), "wide": unscaled(1 - 10**64)}
    [row] = load(local, [typed(row, negative=kind(10), full=kind(38), wide=kind(64))])
    assert [str(row[name]) for name in ["NEGATIVE", "FULL", "WIDE"]] == ["-0.05", "9" * 36 + ".99", f"-{'9' * 62}.99"]


def test_a_null_stays_null_whatever_the_schemas_default(local):
    [row] = load(local, [typed({"id": 1, "state": None}, state={"type": "string", "default": "new"})])
    assert row["STATE"] is None


def test_odd_column_names_are_added_and_a_clash_by_case_is_reported(local):
    rows = [{"id": 1}, {"id": 2, "trigger": "t", "a@b": "c"}, {"id": 3, "ID": 4}]
    load(local, [change("c", rows[0])])
    found = load(local, [change("c", row) for row in rows])
    assert [(row["ID"], row["TRIGGER"], row["A@B"]) for row in found] == [(1, None, None), (2, "t", "c")]
    [letter] = local.rows("SNOWSINK_DEAD_LETTERS")
    assert "`id`" in letter["REASON"] and "`ID`" in letter["REASON"]


def test_an_unchanged_large_value_survives_within_one_refresh_and_across_two(local):
    def event(op, version, body):
        return change(op, {"id": 1, "version": version, "body": body}, ts_ms=START_MS + version)

    events = [event("c", 1, "large"), event("u", 2, PLACEHOLDER), event("u", 3, PLACEHOLDER)]
    for version in [2, 3]:
        assert [(row["VERSION"], row["BODY"]) for row in load(local, events[:version])] == [(version, "large")]


def test_a_row_that_moves_to_the_key_of_a_soft_deleted_one_does_not_get_its_large_value(local):
    config = {"defaults": {"deletes": "soft"}}
    steps = [("c", "another row's"), ("u", PLACEHOLDER), ("d", None), ("c", PLACEHOLDER)]
    events = [change(op, {"id": 1, "body": body}, ts_ms=START_MS + n) for n, (op, body) in enumerate(steps)]
    events[-1].headers = [("__debezium.oldkey", '{"id":2}')]
    # With a position, the sink looks for the value under the old key, whose delete has not come.
    events[-1].value = events[-1].value.replace(b'"source":{', b'"source":{"lsn":9,')
    load(local, events[:-1], config)
    assert [(row["BODY"], row["__DELETED"]) for row in load(local, events, config)] == [(None, False)]


def test_a_changed_primary_key_leaves_only_the_new_key(local):
    later = START_MS + 1
    moved = [change("d", {"id": 1}, ts_ms=later), Record(TOPIC, b'{"id":1}', None), change("c", {"id": 2}, ts_ms=later)]
    assert [row["ID"] for row in load(local, [change("c", {"id": 1}), *moved])] == [2]


def test_a_stale_snapshot_row_with_a_later_clock_loses_to_the_update_after_it(local):
    stale, update = change("r", {"id": 1, "name": "old"}, ts_ms=START_MS + 9), change("u", {"id": 1, "name": "new"})
    assert [row["NAME"] for row in load(local, [stale, update])] == ["new"]


def test_a_truncate_removes_older_rows_and_makes_no_empty_one(local):
    source = {"connector": "postgresql", "ts_ms": START_MS + 1}
    truncate = Record(TOPIC, None, json.dumps({"before": None, "after": None, "source": source, "op": "t"}).encode())
    events = [change("c", {"id": 1}), truncate, change("c", {"id": 2}, ts_ms=START_MS + 2)]
    assert [row["ID"] for row in load(local, events)] == [2]
    assert sorted(row["__OP"] for row in local.rows("ITEMS_APPEND")) == ["C", "C", "T"]
