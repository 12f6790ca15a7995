"""`snowsink check --probe`, against an emulator that keeps each assumption or is set to break it."""

import re
import signal

import pytest

from devenv.system import ROOT

# The probe that must notice each quirk, and how gravely.
QUIRKS = {
    "create_or_alter_refused": ("warn", "alter-continues"),
    "create_or_alter_reinitializes": ("warn", "alter-continues"),
    "alter_lag_refused": ("warn", "alter-lag"),
    "backfill_refused": ("warn", "clone-backfill"),
    "custom_incremental_refused": ("FAIL", "refresh-query"),
    "base_table_in_refresh_refused": ("FAIL", "refresh-query"),
    "upstream_change_fails_refresh": ("warn", "upstream-column"),
    "eager_refresh": ("warn", "refresh-waits"),
    "scheduling_state_active": ("warn", "scheduling-state"),
    "pipe_ignores_new_columns": ("FAIL", "pipe-sees-new-columns"),
    "channel_sees_new_columns": ("warn", "reopen-for-columns"),
    "custom_pipe_base64": ("FAIL", "binary-format"),
    "resend_refused": ("warn", "resend"),
    "open_ignores_uncommitted": ("warn", "patient-open"),
    "alter_comment_refused": ("warn", "alter-comment"),
    "start_at_ignored": ("warn", "clone-backfill"),
    "initial_rows_not_signalled": ("FAIL", "initial-rows"),
    "stream_ignores_new_columns": ("FAIL", "stream-columns"),
    "comment_invalidates_channels": ("warn", "live-changelog"),
    "decimals_load_as_floats": ("FAIL", "exact-decimals"),
    "omitted_variant_is_json_null": ("FAIL", "omitted-key"),
    "resend_stored_twice": ("warn", "resend"),
    "body_limit_before_compression": ("warn", "body-size"),
    "open_keeps_uncommitted": ("FAIL", "reopen"),
    "rejected_rows_uncounted": ("FAIL", "rejected-rows"),
    "streamed_rows_not_shown": ("warn", "row-count"),
    "idle_refresh_runs": ("warn", "idle-refresh"),
    "small_status_batch": ("FAIL", "status-batch"),
    "iceberg_refused": ("FAIL", "iceberg-values"),
}
# Forms of a reply, either of which snowsink reads.
READ_EITHER_WAY = ["json_auth_replies", "alternate_field_names", "unusable_warehouse_fails_request"]
# Snowsink does without what these refuse, so no probe asks.
DONE_WITHOUT = ["primary_key_on_dynamic_table_refused"]
# test_snowflake_doubts.py shows what a run makes of these.
MET_IN_A_RUN = [
    "counts_follow_token",
    "error_table_lacks_channel",
    "error_logging_not_shown",
    "standard_edition",
    "retention_extended",
    "refresh_error_wrapped",
]


def probed(done):
    found = re.findall(r"^(\w+) +probe ([\w-]+): (.*)", done.stdout, re.MULTILINE)
    return {name: (level, text) for level, name, text in found}


def objects(emulator):
    return [row["name"] for kinds in ["OBJECTS", "PIPES", "STREAMS"] for row in emulator.admin(f"SHOW {kinds}")]


def test_every_documented_assumption_holds_and_only_scratch_objects_are_dropped(emulator):
    emulator.admin(
        "CREATE TABLE SNOWSINK_PROBE_MINE (ID NUMBER); GRANT ALL ON TABLE SNOWSINK_PROBE_MINE TO ROLE INGEST"
    )
    results = probed(emulator.command("check", "--probe", config={"tables": {"T": {"table_format": "iceberg"}}}))
    assert "iceberg-dynamic" in results
    assert {name: result for name, result in results.items() if result[0] != "ok"} == {}
    assert objects(emulator) == ["SNOWSINK_PROBE_MINE"]

    page = (ROOT / "docs" / "guarantees.md").read_text()
    assert set(results) == set(re.findall(r"^- `([a-z-]+)`: ", page, re.MULTILINE)), "the page names each probe"


def test_each_quirk_of_the_emulator_is_noticed(start_emulator):
    emulator = start_emulator()
    source = (ROOT / "ingest" / "emulator" / "src" / "settings.rs").read_text().partition("enum Quirk")[2]
    known = {re.sub(r"\B([A-Z])", r"_\1", name).lower() for name in re.findall(r"^    (\w+),$", source, re.MULTILINE)}
    assert known == {*QUIRKS, *READ_EITHER_WAY, *DONE_WITHOUT, *MET_IN_A_RUN}

    both_modes = {"tables": {"T": {"current": "merge"}, "U": {"current": "dynamic"}, "V": {"table_format": "iceberg"}}}
    for quirk, (level, name) in QUIRKS.items():
        emulator.set(quirks=[quirk], commit_delay_ms={"patient-open": 60_000, "reopen": 500}.get(name, 0))
        done = emulator.command("check", "--probe", name, config=both_modes, code=int(level == "FAIL"))
        [(found, text)] = probed(done).values()
        assert (found, text.partition(":")[0]) == (level, "differs" if level == "warn" else "does not hold"), text
    emulator.set(quirks=READ_EITHER_WAY, commit_delay_ms=0)
    results = probed(emulator.command("check", "--probe", "rejected-rows,missing-warehouse"))
    assert [level for level, _ in results.values()] == ["ok", "ok"]
    emulator.set(quirks=DONE_WITHOUT)
    assert probed(emulator.command("check", "--probe", "refresh-query"))["refresh-query"][0] == "ok"
    assert objects(emulator) == []


@pytest.mark.parametrize("mode, level", [("merge", "warn"), ("dynamic", "skip")])
def test_a_probe_that_the_role_may_not_run_is_reported_as_not_tested(emulator, mode, level):
    emulator.admin("REVOKE CREATE STREAM ON SCHEMA LOCAL.PUBLIC FROM ROLE INGEST")
    done = emulator.command("check", "--probe", "initial-rows", config={"defaults": {"current": mode}}, code=None)
    [(found, text)] = probed(done).values()
    assert found == level and text.startswith("not tested: ") and "003001" in text


def test_an_interrupted_probe_drops_its_objects(emulator, processes):
    emulator.set(stall_commits=True)
    check = processes.start("check", "--probe", "omitted-key", *emulator.options())
    check.wait_until(lambda: emulator.requests("append"), "a row")
    check.popen.send_signal(signal.SIGINT)
    check.wait_until(lambda: "a second signal" in check.log, "the first signal to be seen")
    assert (check.stop(signal.SIGINT), objects(emulator)) == (1, [])
