"""The listener of a running sink: metrics, health checks and the status page."""

import json
import re
import socket
from contextlib import closing

from devenv.system import ROOT
from harness import Record, change, wait_until, write_dump
from harness.browser import Browser
from harness.listener import Listener
from harness.records import START_MS
from judge.model_table import NO_BEFORE_IMAGE

ITEMS = 'table="LOCAL.PUBLIC.ITEMS"'
PAGES = ["docs/operations.md", "deploy/alerts.yml"]
QUICK = {"tuning": {"flush_interval_ms": 50, "status_interval_ms": 50}}

# Creating 500 tables takes the emulator a minute, so the page gets 496 copies of one with each report.
COPY_T000 = """
const parse = Response.prototype.json;
Response.prototype.json = async function () {
  const status = await parse.call(this), model = status.tables.find((table) => table.name === "T000");
  const names = Array.from({ length: model ? 496 : 0 }, (_, at) => `T${String(at + 1).padStart(3, "0")}`);
  status.tables.push(...names.map((name) => ({ ...model, name, table: `LOCAL.PUBLIC.${name}` })));
  status.tables.sort((a, b) => (a.table < b.table ? -1 : 1));
  return status;
};
"""


def test_metrics_and_readiness_follow_a_table_through_a_stall_and_a_stop(kafka, start_emulator):
    emulator = start_emulator("--commit-delay-ms", 100)
    rows = [change("r", {"id": 1}), change("c", {"id": 2}), change("u", {"id": 1}), change("d", {"id": 2})]
    kafka.produce([*rows, Record(rows[0].topic, b"{}", b"no JSON")])
    settings = {"monitoring": {"listen": 0, "stall_seconds": 1}, "tuning": {"check_interval_seconds": 1}}
    emulator.fault("status", status=503, route="append", matching="ITEMS_STREAMING", times=1)
    http = Listener(emulator.start(config=[kafka.config(), QUICK, settings]))
    assert http.url.startswith("http://127.0.0.1:")

    http.wait_for(f"snowsink_dead_letters_total{{{ITEMS}}}", 1)
    http.wait_for(f"snowsink_lag_offsets{{{ITEMS}}}", 0)
    emulator.refresh("ITEMS")
    http.wait_for(f"snowsink_current_target_lag_seconds{{{ITEMS}}}", 3600)
    metrics = http.metrics()
    by_op = [metrics[f'snowsink_rows_total{{{ITEMS},op="{op}"}}'] for op in ["read", "create", "update", "delete"]]
    assert by_op == [1, 1, 1, 1]
    assert metrics[f"snowsink_retries_total{{{ITEMS}}}"] == 1
    assert metrics[f'snowsink_current_state{{{ITEMS},state="RUNNING"}}'] == 1
    assert metrics[f"snowsink_current_staleness_seconds{{{ITEMS}}}"] < 600
    assert metrics[f"snowsink_billed_bytes_total{{{ITEMS}}}"] > 0
    assert metrics[f"snowsink_commit_latency_seconds_total{{{ITEMS}}}"] >= 0.05
    assert metrics["process_resident_memory_bytes"] > 1 << 20
    assert (http.get("readyz"), metrics["snowsink_ready"]) == ((200, "ok\n"), 1)

    served = {series.partition("{")[0] for series in metrics}
    named = {page: set(re.findall(r"\b(?:snowsink|process)_\w+", (ROOT / page).read_text())) for page in PAGES}
    assert named["docs/operations.md"] == served
    assert set() < named["deploy/alerts.yml"] <= served

    emulator.set(stall_commits=True)
    kafka.produce([change("c", {"id": 3})])
    http.wait_until_unready("ITEMS is 1 offset(s) behind and has not moved")
    assert http.metrics()[f"snowsink_oldest_uncommitted_seconds{{{ITEMS}}}"] > 0.5
    emulator.set(stall_commits=False)
    http.wait_for("snowsink_ready", 1)

    emulator.fault("status", status=401, route="append", message="the key was revoked")
    kafka.produce([change("c", {"id": 4})])
    http.wait_until_unready("the key was revoked")
    assert http.get("healthz") == (200, "ok\n")


def test_a_table_in_doubt_is_shown_until_that_is_cleared(rig):
    config = {"defaults": {"current": "dynamic"}, "tuning": {"check_interval_seconds": 1}}
    rig.kafka.produce([change("c", {"id": 1}, key=[])])
    http = Listener(rig.start(config))
    http.wait_for(f"snowsink_in_doubt{{{ITEMS}}}", 0)

    rig.kafka.produce([change("u", {"id": 2}, key=[], ts_ms=START_MS + 1)])
    http.wait_for(f"snowsink_in_doubt{{{ITEMS}}}", 1)
    [table] = json.loads(http.get("status.json")[1])["tables"]
    assert NO_BEFORE_IMAGE in table["in_doubt"][0]

    rig.emulator.command("clear-doubt", "items", config=rig.config(config))
    http.wait_for(f"snowsink_in_doubt{{{ITEMS}}}", 0)


def test_a_sink_that_cannot_reach_snowflake_is_alive_and_says_why_it_is_not_ready(kafka, emulator):
    emulator.fault("status", status=503, route="sql", message="down for repair")
    sinks = [Listener(emulator.start("--log-format", "json", config=kafka.config())) for _ in range(2)]
    assert sinks[0].url != sinks[1].url, "the second process on a machine takes a free port"
    assert all(http.url.startswith("http://127.0.0.1:") for http in sinks)
    sinks[0].wait_until_unready("down for repair")
    assert sinks[0].get("healthz")[0] == 200
    assert {json.loads(line)["level"] for line in sinks[0].sink.log.splitlines()} == {"INFO", "WARN"}


def test_a_run_that_ends_by_itself_listens_only_where_it_is_told_to(local, tmp_path):
    dump = write_dump(tmp_path / "dump", [change("c", {"id": 1})])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = {"monitoring": {"listen": taken.getsockname()[1]}}
        assert "cannot listen on 127.0.0.1:" in local.run("--from", dump, config=config, code=1).stderr
        assert "metrics at" not in local.run("--from", dump, "--listen", "off", config=config).stderr
    assert "metrics at" not in local.run("--from", dump).stderr
    assert "line 2: expected a port" in local.run("--from", dump, config="monitoring.listen = 70000", code=2).stderr


def test_the_page_stays_usable_with_500_tables(start_emulator, tmp_path):
    emulator = start_emulator("--commit-delay-ms", 0)
    markup = '<img src=x onerror="document.title=1">\\'
    records = [change("c", {"id": 1}, topic=f"shop.{name}") for name in ["t000", "t497"]]
    records += [change("c", {"id": id}, topic="shop.busy") for id in range(7)] + [change("c", {"id": 1}, topic="odd")]
    odd = {"name": '"' + markup.replace('"', '""') + '"', "topics": ["odd"]}
    config = {"defaults": {"current": "none"}, "tables": {"ODD": odd}}
    # One table fails, and another keeps the run from ending.
    emulator.fault("status", status=403, route="append", matching="_ODD_", message=f"no {markup}")
    emulator.fault("status", status=503, route="append", matching="T497")
    http = Listener(emulator.start("--from", write_dump(tmp_path / "dump", records), "--listen", 0, config=config))

    with closing(Browser(tmp_path / "chromium")) as page:
        page.call("Page.enable")
        page.call("Page.addScriptToEvaluateOnNewDocument", source=COPY_T000)
        page.call("Page.navigate", url=http.url)
        wait_until(lambda: page.texts("#totals dd")[:3] == ["500", "2", "504"], "all rows on the page")
        names = page.texts("#tables td:first-child")
        assert (len(names), names[:3]) == (500, [markup, "T497", "BUSY"]), "trouble comes first"
        assert page.texts("#tables td:nth-child(2)")[:3] == ["failed", "retrying", "streaming"]
        assert f"no {markup}" in page.texts("#tables td:last-child")[0]
        assert (page.texts("#verdict"), page.texts("img")) == (["ready, 1 failed"], [])
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        heights = "[...document.querySelector('#throughput polyline')?.points ?? []].map(it => it.y)"
        wait_until(lambda: len(set(page.evaluate(heights))) > 1, "the throughput to show in its plot")

        page.screenshot(tmp_path / "page.png")

        page.click("#columns th:nth-child(3) button")
        assert page.texts("#tables tr:first-child td")[:3] == ["BUSY", "streaming", "7"]
        page.type("#filter", "t49")
        assert page.texts("#tables td:first-child") == [f"T49{digit}" for digit in range(8)]
        page.click("#tables tr:last-child button")
        assert page.texts(".scope") == ["LOCAL.PUBLIC.T497"] * 2
        assert page.errors() == []
        assert {url for url in page.requested() if not url.startswith((http.url, "data:"))} == set()

        label = json.dumps(f"LOCAL.PUBLIC.{markup}")
        assert http.metrics()[f'snowsink_table_state{{table={label},state="failed"}}'] == 1
        http.sink.kill()
        wait_until(lambda: page.texts("#verdict") == ["no answer"], "the page to notice that the sink is gone")
        assert len(page.texts("#tables tr")) == 8
