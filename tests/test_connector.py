"""Debezium's side: the connector that `init` prints and `check` reads, partitions, signals and TOASTed arrays."""

import base64
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import CorpusSet, Record, change, snowsink, write_dump
from harness.records import START_MS

SECRET = "s3cr/et#"
UNWRAP = {"transforms": "a, flat", "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState"}
AVRO = {"value.converter": "io.confluent.connect.avro.AvroConverter"}


def printed_connector(folder, *flags):
    printed = snowsink("init", folder, *flags).stderr
    return json.JSONDecoder().raw_decode(printed[printed.index("{") :])[0]


@pytest.fixture
def good(tmp_path):
    return printed_connector(tmp_path / "init", "--topics", r"^shop\.public\..*")["config"] | {
        "database.password": SECRET
    }


@pytest.fixture
def check(local):
    """The lines about connectors. No secret may be shown, and a failure must set the exit code."""

    def run(place, **how):
        done = local.command("check", "--connector", place, code=None, env={"SNOWSINK_LOG": "debug"}, **how)
        assert "s3cr" not in done.stdout + done.stderr
        lines = [" ".join(line.split()) for line in done.stdout.splitlines() if line[6:].startswith("connector")]
        assert done.returncode == any(line.startswith("FAIL") for line in lines)
        return lines

    return run


def saved(path, content):
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize("source", ["postgres", "mysql", "mariadb"])
def test_the_connector_that_init_prints_passes_the_check(check, tmp_path, source):
    connector = printed_connector(tmp_path / "init", "--source-type", source, "--topics", r"^eu-1\..*")
    assert source in connector["config"]["connector.class"]
    assert check(saved(tmp_path / "c.json", connector)) == ["ok connector eu-1: its settings are right for snowsink"]


def test_each_harmful_setting_is_one_finding(check, good, tmp_path):
    sql_server = {"connector.class": "io.debezium.connector.sqlserver.SqlServerConnector"}
    keeps_nulls = {"transforms.flat.replace.null.with.default": False}
    cases = [
        ({"skipped.operations": None}, "FAIL", "skips truncates"),
        ({"skipped.operations": "u, d"}, "FAIL", "skips updates and deletes"),
        ({"skipped.operations": "${env:SKIP}"}, "warn", "cannot be seen"),
        (sql_server | {"skipped.operations": None, "publish.via.partition.root": None}, "ok", "right"),
        ({"publish.via.partition.root": False}, "FAIL", "partitions' names"),
        ({"publish.via.partition.root": " TRUE "}, "ok", "right"),
        ({"publication.autocreate.mode": "disabled"}, "warn", "made by hand"),
        ({"value.converter.replace.null.with.default": None}, "FAIL", "in place of NULL"),
        ({"value.converter": None}, "FAIL", "worker's converter"),
        (AVRO, "FAIL", "in place of NULL"),
        (AVRO | {"value.converter.ignore.default.for.nullables": True}, "ok", "right"),
        ({"heartbeat.interval.ms": None}, "FAIL", "no heartbeat"),
        ({"heartbeat.interval.ms": 0}, "FAIL", "no heartbeat"),
        ({"topic.heartbeat.prefix": "beat"}, "warn", "hides the heartbeats"),
        (UNWRAP | keeps_nulls, "FAIL", "drops truncates"),
        (UNWRAP | sql_server, "FAIL", "in place of NULL"),
        (UNWRAP | sql_server | keeps_nulls | {"transforms.flat.delete.tombstone.handling.mode": "drop"}, "FAIL", "del"),
        ({"errors.tolerance": "all"}, "FAIL", "drops the changes"),
        ({"decimal.handling.mode": "double"}, "warn", "rounds"),
        ({"unavailable.value.placeholder": "?"}, "FAIL", "is not the sink's"),
    ]
    listing = {n: {"info": {"name": str(n), "config": good | case[0]}} for n, case in enumerate(cases)}
    lines = check(saved(tmp_path / "all.json", listing))
    for n, (settings, level, words) in enumerate(cases):
        [line] = [line for line in lines if f" connector {n}: " in line]
        assert line.startswith(level) and words in line, settings

    other = saved(tmp_path / "c.json", good | {"unavailable.value.placeholder": "?"})
    assert check(other, config={"defaults": {"unavailable_value_placeholder": "?"}})[0].startswith("ok")


def test_properties_are_read_as_people_save_them(check, good, tmp_path):
    path, text = tmp_path / "c.properties", "# café\r\n" + "".join(f"{k} : {v} \r\n" for k, v in good.items())
    for encoding in ["utf-8-sig", "utf-16", "latin-1"]:
        path.write_bytes(text.replace(": none", ": \\\r\n   none").encode(encoding))
        assert check(path) == ["ok connector: its settings are right for snowsink"]
    defaults = check(CorpusSet("pg-shop").dump.parent / "connector.properties")
    assert [line.split()[0] for line in defaults] == ["FAIL"] * 3


def test_a_file_that_is_no_connector_fails(check, tmp_path):
    path = tmp_path / "c"
    assert "cannot read the file" in check(path)[0]
    assert "as a file" in check(f"me:{SECRET}@{path}")[0]
    for text, words in [
        ("", "has no `connector.class`"),
        ("connector.class=io.debezium.connector.jdbc.JdbcSinkConnector", "has no `connector.class`"),
        (f'{{"database.password": "{SECRET}",\n}}', "not valid JSON: trailing comma at line 2"),
        (f"a=b\ndatabase.password=\\u{SECRET}", "line 2"),
    ]:
        path.write_text(text)
        assert words in check(path)[0]


def test_connectors_are_read_from_the_rest_api(check, good):
    info = {"name": "shop", "config": good | {"skipped.operations": "t"}, "tasks": [], "type": "source"}
    other = {"name": "files", "config": {"connector.class": "FileStreamSource"}}
    pages = {
        "/api/connectors?expand=info": {"shop": {"info": info}, "files": {"info": other}},
        "/api/connectors/shop": info,
        "/api/connectors/shop/config": info["config"] | {"name": "shop"},
    }

    class Connect(BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
            self.send_response(401 if not is_known else 200 if self.path in pages else 404)
            self.end_headers()
            self.wfile.write(json.dumps(pages.get(self.path, {"message": SECRET})).encode())

    with HTTPServer(("127.0.0.1", 0), Connect) as server, socket.socket() as deaf:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:{SECRET}@127.0.0.1:{server.server_port}/api"
        for path in ["", "/connectors/", "/connectors/shop", "/connectors/shop/config"]:
            [line] = check(url + path)
            assert line.startswith("FAIL connector shop: it skips truncates")
        assert "404 Not Found; check the connector's name" in check(f"{url}/connectors/none")[0]
        assert "check the user and the password" in check(url.replace("me:", "you:"))[0]
        assert "write the URL as" in check(url.replace("http", "ftp"))[0]
        deaf.bind(("127.0.0.1", 0))
        assert "does not answer" in check(f"http://me:{SECRET}@127.0.0.1:{deaf.getsockname()[1]}")[0]
        server.shutdown()


def doubts(target):
    tables = json.loads(target.command("status", "--format", "json").stdout)
    return {table["table"]: table["in_doubt"] for table in tables}


def test_a_table_whose_changes_come_under_its_partitions_names_is_in_doubt(local, tmp_path):
    def event(table, op, id, ts_ms=START_MS, **more):
        return change(op, {"id": id, "name": op} | more, topic=f"shop.public.{table}", ts_ms=ts_ms)

    # As Debezium sends them: the snapshot has the root and each partition.
    records = [event("events", "r", 1), event("events_2024", "r", 1), event("events_2024", "u", 1)]
    records += [event("visits", "r", 1), event("visits_p1", "c", 2)]
    # Alike in name alone: the first changes itself, the second has other rows, and the third other columns.
    records += [event("orders", "r", 1), event("orders", "u", 1), event("orders_old", "c", 1)]
    records += [event("zones", "r", 1), event("zones_new", "r", 2), event("zones_new", "u", 2)]
    records += [event("zones_log", "c", 1, who="me")]
    dump = write_dump(tmp_path / "dump", records)
    assert 'EVENTS_2024_APPEND" seems to have its changes' in local.run("--from", dump).stderr
    found = {table: causes for table, causes in doubts(local).items() if causes}
    assert list(found) == ["EVENTS", "VISITS"] and "partitions' names" in found["EVENTS"][0]

    for table in found:
        local.command("clear-doubt", table)
    local.run("--from", write_dump(dump, [*records, event("visits_p1", "c", 3, ts_ms=2 * START_MS)]))
    assert [table for table, causes in doubts(local).items() if causes] == ["VISITS"], "only a new change raises it"


def test_signal_tables_make_no_table_and_real_tables_like_them_lose_no_row(local, tmp_path):
    def row(table, op, id, kind, data=None, **more):
        return change(op, {"id": id, "type": kind, "data": data} | more, topic=f"shop.public.{table}")

    records = [row("debezium_signal", "c", "a", "custom"), row("debezium_signal", "d", "a", "")]
    records += [Record(records[0].topic, records[0].key, None)]
    records += [row("signals", "r", "a", "log", '{"message": "hi"}'), row("signals", "c", "b", "snapshot-window-open")]
    records += [row("signals", "d", "b", "")]
    records += [row("jobs", "c", "a", "execute-snapshot"), row("dbz_signal_stats", "c", "a", "log", count=1)]
    records += [row("trade_signals", "c", "a", "log"), row("trade_signals", "c", "b", "stop-snapshot")]
    dump = write_dump(tmp_path / "dump", records)
    local.run("--from", dump)
    assert {table: local.count(table) for table in doubts(local)} == {
        "DBZ_SIGNAL_STATS": 1,
        "JOBS": 1,
        "TRADE_SIGNALS": 2,
    }
    local.command("verify", "--from", dump)


def with_arrays(table, op, values, *, item="double", has_before=False, headers=()):
    """An event of PostgreSQL's, with its schema."""
    columns = [
        {"field": "id", "type": "int32"},
        {"field": "samples", "type": "array", "items": {"type": item, "optional": True}, "optional": True},
    ]
    source = [{"field": name, "type": "int64"} for name in ["ts_ms", "lsn"]]
    fields = [{"field": name, "type": "struct", "fields": columns, "optional": True} for name in ["before", "after"]]
    fields += [{"field": "source", "type": "struct", "fields": source}, {"field": "op", "type": "string"}]
    row = {"id": 1, "samples": values}
    payload = {"before": row if has_before else None, "after": row, "source": {"ts_ms": START_MS, "lsn": 1}, "op": op}
    value = json.dumps({"schema": {"type": "struct", "fields": fields}, "payload": payload}).encode()
    return Record(f"shop.public.{table}", b'{"id":1}', value, list(headers))


def test_a_null_that_may_be_an_unchanged_toasted_array_puts_the_table_in_doubt(local, tmp_path):
    long = [1] * 3000
    first = [with_arrays(table, "r", long) for table in ["wiped", "moved", "whole"]]
    first += [with_arrays("short", "r", [1]), with_arrays("ints", "r", long, item="int32")]
    first += [with_arrays("smallints", "r", long, item="int16")]
    then = [with_arrays("wiped", "u", None), with_arrays("moved", "c", None, headers=[("__debezium.oldkey", "{}")])]
    then += [with_arrays("whole", "u", None, has_before=True), with_arrays("short", "u", None)]
    then += [with_arrays("ints", "u", None, item="int32"), with_arrays("smallints", "u", None, item="int16")]
    dump = write_dump(tmp_path / "dump", first)
    local.run("--from", dump)
    assert not any(doubts(local).values())
    local.run("--from", write_dump(dump, first + then))
    found = {table: causes for table, causes in doubts(local).items() if causes}
    assert list(found) == ["MOVED", "SMALLINTS", "WIPED"] and "REPLICA IDENTITY FULL" in found["WIPED"][0]

    report = local.command("check", "--from", dump, code=1).stdout
    asked = [" ".join(line.split()[:3]) for line in report.splitlines() if "long array in `samples`" in line]
    assert asked == ["warn table MOVED:", "FAIL table SHORT:", "FAIL table SMALLINTS:", "FAIL table WIPED:"]
