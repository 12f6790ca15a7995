"""`snowsink status`"""

import json

from harness import Record, change, write_dump


def status(target, *arguments, **how):
    return {
        it["table"]: it for it in json.loads(target.command("status", "--format", "json", *arguments, **how).stdout)
    }


def test_status_shows_positions_and_lag_without_opening_a_channel(kafka, start_emulator):
    emulator, config = start_emulator("--commit-delay-ms", 0), kafka.config()
    row = change("c", {"id": 1})
    kafka.produce([row, change("d", {"id": 1}), Record(row.topic, row.key, None)])
    assert status(emulator, config=config)["ITEMS"]["lag"] == 3
    emulator.run("--once", config=config)
    assert status(emulator, config=config)["ITEMS"]["lag"] == 0, (
        "a tombstone after its delete makes no row, and is no lag"
    )

    kafka.produce([row] * 4)
    emulator.refresh("ITEMS")
    opens = len(emulator.requests("open"))
    items = status(emulator, config=config)["ITEMS"]
    position = {"topic": kafka.topic(row.topic), "partition": 0, "committed": 1, "end": 7, "lag": 4, "problem": None}
    assert (items["partitions"], items["state"], items["last_error"]) == ([position], "RUNNING", None)
    shown = emulator.command("status", config=config).stdout
    assert items["last_refresh"] in shown and position["topic"] in shown
    assert len(emulator.requests("open")) == opens


def test_status_needs_no_source_and_shows_why_a_refresh_failed(start_emulator, tmp_path):
    emulator = start_emulator("--commit-delay-ms", 0)
    assert status(emulator) == {}
    dump = write_dump(tmp_path / "dump", [change("c", {"id": id}) for id in range(3)])
    emulator.run("--from", dump)
    emulator.refresh("ITEMS")
    [position] = status(emulator)["ITEMS"]["partitions"]
    assert (position["topic"], position["committed"], position["lag"]) == ("shop.public.items", 2, None)
    assert status(emulator, "--from", dump)["ITEMS"]["lag"] == 0

    emulator.admin("ALTER TABLE ITEMS_APPEND SET CHANGE_TRACKING = FALSE")
    emulator.command("sql", "ALTER DYNAMIC TABLE ITEMS REFRESH", code=1)
    emulator.admin("ALTER DYNAMIC TABLE ITEMS SUSPEND")
    items = status(emulator)["ITEMS"]
    assert items["state"] == "SUSPENDED" and items["pending"]
    assert f"ITEMS: last error: {items['last_error']}"[:40] in emulator.command("status").stdout
    assert "change tracking" in items["last_error"].lower()
    assert "shows the key" in emulator.command("status", config={"snowflake": {"user": "nobody"}}, code=1).stderr
