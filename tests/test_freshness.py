"""The age of each source, readiness with a failed table, and a warehouse for each table."""

import json
import re
import time
from contextlib import closing
from datetime import UTC, datetime

from devenv.system import ROOT
from harness import Record, change, wait_until, write_dump
from harness.browser import Browser
from harness.listener import Listener
from harness.rig import QUICK


def ago(seconds):
    return int((time.time() - seconds) * 1000)


def test_a_sources_age_counts_its_events_and_the_heartbeats_that_the_sink_does_not_read(
    kafka, start_emulator, tmp_path
):
    def heartbeat(seconds):
        return Record(beats, b"{}", b'{"ts_ms":1}', timestamp_ms=ago(seconds))

    def age(source):
        return http.metrics().get(f'snowsink_source_age_seconds{{source="{kafka.topic(source)}"}}', -1)

    emulator, beats = start_emulator("--commit-delay-ms", 0), "__debezium-heartbeat.eu.shop"
    plain_name = kafka.topic
    kafka.topic = lambda name: name.replace("eu.", plain_name("eu.")) if name == beats else plain_name(name)
    config = kafka.config(**{"topic.metadata.refresh.interval.ms": "300"})
    config["kafka"]["topics"] = [f"^{kafka.tag}_"]
    rows = [change("c", {"id": id}, topic="eu.shop.public.items", ts_ms=ago(9000 + id)) for id in range(6)]
    kafka.produce([*rows, change("c", {"id": 1}, topic="crm.public.leads", ts_ms=ago(7000))], partitions=2)
    kafka.produce([heartbeat(3000)])
    emulator.run("--once", config=[config, QUICK])

    # A new process reads no record, and still knows.
    http = Listener(emulator.start(config=[config, QUICK]))
    http.sink.wait_until(lambda: age("crm") > 0, "the sources' ages")
    assert 3000 <= age("eu.shop") < 3300 and 7000 <= age("crm") < 7300
    items, leads = json.loads(emulator.command("status", "--format", "json", config=config).stdout)
    assert (items["source"], leads["source"]) == (kafka.topic("eu.shop"), kafka.topic("crm"))
    assert 3000 <= items["source_age_seconds"] < 3300 and 7000 <= leads["source_age_seconds"] < 7300
    lines = emulator.command("status", config=config).stdout.splitlines()
    assert [cell.strip() for cell in lines[4].split("┆")[:4]] == [
        "│ LEADS",
        "ok",
        "0",
        f"{leads['source']}, 2 hours ago",
    ]

    with closing(Browser(tmp_path / "chromium")) as page:
        page.call("Page.navigate", url=http.url)
        tiles = wait_until(lambda: page.texts("#totals div")[6:], "the sources on the page")
        assert leads["source"] in tiles[0] and re.search(r"eu\.shop\s*5\d min ago", tiles[1])

    kafka.produce([heartbeat(0)])
    http.sink.wait_until(lambda: age("eu.shop") < 300, "the heartbeat to count")
    assert age("crm") >= 7000
    kafka.produce([change("c", {"id": 2}, topic="crm.public.leads", ts_ms=ago(-5000))])
    http.sink.wait_until(lambda: 0 <= age("crm") < 300, "an event from a clock that is ahead to count")


def test_the_manuals_dbt_source_gives_the_time_of_the_last_load(local, tmp_path):
    [field] = re.findall(r"loaded_at_field: (.*)", (ROOT / "docs" / "operations.md").read_text())
    began = datetime.now(UTC)
    local.run("--from", write_dump(tmp_path / "dump", [change("c", {"id": 1})]))
    [row] = local.sql(f"SELECT MAX({field}) AS LOADED FROM ITEMS")
    assert began <= datetime.fromisoformat(row["LOADED"]).replace(tzinfo=UTC) <= datetime.now(UTC)


def test_the_sink_is_ready_until_no_table_works(kafka, start_emulator):
    emulator = start_emulator("--commit-delay-ms", 0)
    emulator.fault("status", status=403, route="append", matching="LEADS_STREAMING", message="not this one")
    kafka.produce([change("c", {"id": 1}), change("c", {"id": 1}, topic="shop.public.leads")])
    http = Listener(emulator.start(config=[kafka.config(), QUICK, {"defaults": {"current": "none"}}]))
    http.wait_for('snowsink_table_stuck{table="LOCAL.PUBLIC.LEADS"}', 1)
    http.wait_for('snowsink_records_total{table="LOCAL.PUBLIC.ITEMS"}', 1)
    assert http.metrics()['snowsink_table_stuck{table="LOCAL.PUBLIC.ITEMS"}'] == 0
    assert http.get("readyz") == (200, "ok\n")

    emulator.fault("status", status=403, route="append", matching="ITEMS_STREAMING", message="nor that one")
    kafka.produce([change("c", {"id": 2})])
    http.wait_until_unready("nor that one")
    assert "not this one" in http.get("readyz")[1]


def test_a_table_is_refreshed_merged_and_verified_on_its_own_warehouse(start_emulator, local, tmp_path):
    emulator, names = start_emulator("--commit-delay-ms", 0), ["dynamic", "merge", "task"]
    dump = write_dump(tmp_path / "dump", [change("c", {"id": 1}, topic=f"shop.by_{name}") for name in names])
    config = {"tables": {f"by_{name}": {"current": name, "warehouse": "big"} for name in names}}
    assert "warehouse: BIG does not exist" in emulator.command("check", config=config, code=1).stdout
    emulator.admin("CREATE WAREHOUSE BIG; GRANT USAGE ON WAREHOUSE BIG TO ROLE INGEST")
    emulator.command("check", config=config)

    emulator.admin("REVOKE USAGE ON WAREHOUSE LOCAL_WH FROM ROLE INGEST")
    emulator.run("--from", dump, config=config)
    assert [emulator.admin(f"SHOW {kind}")[0]["warehouse"] for kind in ["DYNAMIC TABLES", "TASKS"]] == ["BIG", "BIG"]
    assert len(emulator.admin("SELECT * FROM BY_MERGE")) == 1
    emulator.command("verify", "--from", dump, "--table", "by_merge", config=config)

    local.run("--from", dump, config=config)
    assert local.count("BY_DYNAMIC") == 1
