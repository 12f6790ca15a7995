"""Whichever way Snowflake takes a doubtful point, a run ends right, or says what is wrong and how to mend it."""

import json
import re

import pytest

from harness import Record, change, snowsink, write_dump
from harness.records import START_MS
from harness.rig import DYNAMIC, QUICK

DAY = 86_400
# Counts that never come are given up after a second.
IMPATIENT = {"tuning": {"commit_timeout_seconds": 2}}
NO_WAREHOUSE = {"snowflake": {"warehouse": "ABSENT"}}
DECIMAL = "1234567890123456789012345678.0123456789"


@pytest.fixture
def emulator(start_emulator):
    return start_emulator("--commit-delay-ms", 0)


@pytest.fixture
def run(emulator, tmp_path):
    """Adds rows to a dump, with ids counted from 1, and runs it. Returns the log."""
    records = []

    def run(*rows, config=None, code=0):
        for row in rows:
            number = len(records) + 1
            is_record = isinstance(row, Record)
            records.append(row if is_record else change("c", {"id": number} | row, ts_ms=START_MS + number))
        dump = write_dump(tmp_path / "dump", records)
        return emulator.run("--from", dump, config=[QUICK, config], code=code, timeout=240).stderr

    return run


def column(emulator, name="ID", table="ITEMS_APPEND"):
    return [row["V"] for row in emulator.admin(f"SELECT {name} AS V FROM {table} ORDER BY ID")]


def columns(**rules):
    return {"tables": {"ITEMS": {"columns": rules}}}


def lag(minutes):
    return [DYNAMIC, {"defaults": {"target_lag_minutes": minutes}}]


def retention(emulator):
    return emulator.admin("SHOW TABLES LIKE 'ITEMS_APPEND'")[0]["retention_time"]


def fix_in(text, verb):
    return re.search(rf"run ({verb} [^\n]*?)(, and start|$)", text, re.MULTILINE)[1]


class TestFirstRun:
    def test_a_run_fails_if_it_could_not_create_the_current_state_table(self, emulator, run):
        emulator.admin("REVOKE CREATE DYNAMIC TABLE ON SCHEMA LOCAL.PUBLIC FROM ROLE INGEST")
        assert re.search(r"1 table\(s\) failed\s+ITEMS: cannot create .*grant", run({}, config=DYNAMIC, code=1))
        assert column(emulator) == ["1"]
        emulator.admin("GRANT CREATE DYNAMIC TABLE ON SCHEMA LOCAL.PUBLIC TO ROLE INGEST")
        run(config=DYNAMIC)
        assert column(emulator, table="ITEMS") == ["1"]

    def test_a_table_of_4096_columns_lands(self, emulator, run):
        run({f"c{n}": n for n in range(1, 4096)}, config=DYNAMIC)
        assert column(emulator, "C4095", "ITEMS") == ["4095"]

    @pytest.mark.parametrize("has_dead_letters", [False, True])
    def test_a_topic_named_like_the_dead_letter_table_is_told_to_take_another_name(self, run, has_dead_letters):
        topic = "shop.snowsink_dead_letters"
        if has_dead_letters:
            run({}, Record("shop.public.items", b"{}", b"no JSON"))
        log = run(change("c", {"id": 1}, topic=topic), code=1)
        assert re.search("is for dead letters.* another `name`", log) and "upgrade" not in log
        run(config={"tables": {"OTHER": {"topics": [topic]}}})

    def test_after_init_an_administrator_can_read_and_the_accounts_parameters_do_no_harm(self, emulator, tmp_path):
        emulator.admin("ALTER ACCOUNT SET AUTOCOMMIT = FALSE, QUOTED_IDENTIFIERS_IGNORE_CASE = TRUE")
        script = snowsink("init", tmp_path, "--account", "local", "--user", "loader", "--current", "merge").stdout
        emulator.admin(script)
        file = tmp_path / "snowsink.toml"
        file.write_text(file.read_text().replace("[snowflake]", f'[snowflake]\nurl = "{emulator.url}"'))
        snowsink("run", "--config", file, "--from", write_dump(tmp_path / "dump", [change("c", {"id": 1})]))
        assert column(emulator, table="SNOWSINK.PUBLIC.ITEMS") == ["1"]
        emulator.admin("REVOKE ROLE SNOWSINK FROM ROLE SYSADMIN")
        with pytest.raises(AssertionError, match=r"privileges|not authorized"):
            column(emulator, table="SNOWSINK.PUBLIC.ITEMS")

    @pytest.mark.parametrize(
        ("setting", "harmed"),
        [
            ("AUTOCOMMIT = FALSE", "SELECT * FROM T"),
            ("QUOTED_IDENTIFIERS_IGNORE_CASE = TRUE", "SHOW TABLES STARTS WITH 'l'"),
        ],
    )
    def test_parameters_that_it_cannot_work_under_are_refused(self, emulator, run, setting, harmed):
        emulator.admin(f"ALTER ACCOUNT SET {setting}")
        for statement in ["CREATE TABLE T (ID NUMBER)", "INSERT INTO T VALUES (1)", 'CREATE TABLE "low" (ID NUMBER)']:
            emulator.sql(statement)
        assert emulator.sql(harmed) == []

        log = run({}, code=1)
        assert f"cannot work with {setting}" in log and setting in emulator.command("check", code=1).stdout
        assert emulator.requests("open") == []
        emulator.admin(fix_in(log, "ALTER USER"))
        run()

    @pytest.mark.parametrize("quirks", [[], ["error_logging_not_shown"]])
    def test_an_existing_changelog_gets_error_logging(self, emulator, run, quirks):
        emulator.set(quirks=quirks)
        emulator.sql("CREATE TABLE ITEMS_APPEND (ID NUMBER(38,0), NAME VARCHAR NOT NULL)")
        run({"name": "a"}, {"name": None})
        assert emulator.admin("SELECT __OFFSET AS V FROM SNOWSINK_DEAD_LETTERS") == [{"V": "1"}]

    def test_a_changelog_of_another_owner_loads_without_error_logging(self, emulator, run):
        run({})
        emulator.admin(
            "ALTER TABLE ITEMS_APPEND SET ERROR_LOGGING = FALSE;"
            "GRANT OWNERSHIP ON TABLE ITEMS_APPEND TO ROLE SYSADMIN;"
            "GRANT ALL ON TABLE ITEMS_APPEND TO ROLE INGEST"
        )
        assert run({}).count("unless its owner has set ERROR_LOGGING") == 1
        assert column(emulator) == ["1", "2"]


class TestRetention:
    def test_it_outlasts_the_lag_and_a_long_weekend_and_is_never_lowered(self, emulator, run):
        run({}, config=DYNAMIC)
        emulator.admin("ALTER DYNAMIC TABLE ITEMS SUSPEND")
        emulator.control("advance", seconds=4 * DAY)
        emulator.refresh("ITEMS")
        run(config=lag(2880))
        assert retention(emulator) == "6"
        run(config=DYNAMIC)
        assert retention(emulator) == "6"

    def test_a_lag_that_it_cannot_cover_is_reported(self, emulator, run):
        emulator.set(quirks=["standard_edition"])
        found = emulator.command("check", config=lag(2880), code=1).stdout
        assert re.search("FAIL +retention: .* 2880 minutes", found)
        assert "keeps changes for only 1 day(s)" in run({}, config=lag(2880))
        assert "keeps changes" not in run(config=DYNAMIC)
        emulator.set(quirks=[])
        emulator.admin("DROP TABLE ITEMS_APPEND; " + fix_in(found, "ALTER SCHEMA"))
        emulator.command("check", config=lag(2880))

    @pytest.mark.parametrize("quirk", ["standard_edition", "refresh_error_wrapped", "retention_extended"])
    def test_a_table_whose_changes_have_left_it_is_rebuilt(self, emulator, run, quirk):
        emulator.set(quirks=[quirk])
        run({}, config=DYNAMIC)
        run({})
        emulator.admin("REVOKE USAGE ON WAREHOUSE LOCAL_WH FROM ROLE INGEST")
        emulator.control("advance", seconds=6 * DAY)
        emulator.admin("GRANT USAGE ON WAREHOUSE LOCAL_WH TO ROLE INGEST")
        for _ in range(4):
            emulator.control("advance", seconds=3600)
        assert ("can no longer be read" in run(config=DYNAMIC)) == (quirk != "retention_extended")
        assert column(emulator, table="ITEMS") == ["1", "2"]


class TestSelfTest:
    def test_it_runs_once_when_a_row_needs_it_and_takes_no_warehouse(self, emulator, run):
        config = [NO_WAREHOUSE, columns(price={"cast": "decimal(38,10)"}, photo={"type": "bytes"})]
        run({})
        assert not any("SELF_TEST" in sql for sql in emulator.statements())
        row = {"price": DECIMAL, "photo": "AP8Q", "tags": ["a"]}
        assert "testing how pipes load" in run(row, config=config)
        assert "testing how pipes load" not in run(row, config=config)
        assert column(emulator, "PRICE") == [None, DECIMAL, DECIMAL]
        assert column(emulator, "HEX_ENCODE(PHOTO)") == [None, "00FF10", "00FF10"]

    def test_it_passes_where_other_rows_are_discarded(self, start_emulator, tmp_path):
        emulator = start_emulator("--discard", "--commit-delay-ms", 0)
        emulator.run("--from", write_dump(tmp_path / "dump", [change("c", {"id": 1, "tags": []})]), config=QUICK)

    def test_a_pipe_that_ignores_new_columns_stops_the_table_until_it_is_dropped(self, emulator, run):
        emulator.set(quirks=["pipe_ignores_new_columns"])
        run({})
        run({"note": "new"}, code=1)
        log = run(code=1)
        assert column(emulator) == ["1"]
        emulator.admin(fix_in(log, "DROP PIPE"))
        run()
        assert column(emulator, "NOTE") == [None, "new"]

    def test_inexact_decimals_stop_the_table_until_they_are_cast(self, emulator, run):
        emulator.set(quirks=["decimals_load_as_floats"])
        assert "decimals exactly" in run({"price": DECIMAL}, config=columns(price={"cast": "decimal(38,10)"}), code=1)
        run(config=columns(price={"cast": "string"}))
        assert column(emulator, "PRICE") == [DECIMAL]

    def test_a_json_null_for_an_omitted_key_stops_the_table_until_the_column_is_cast(self, emulator, run):
        emulator.set(quirks=["omitted_variant_is_json_null"])
        assert "as a JSON null" in run({"tags": ["a"]}, {"tags": None}, code=1)
        run(config=columns(tags={"cast": "string"}))
        assert column(emulator, "TAGS") == ['["a"]', None]

    def test_another_binary_format_stops_rows_and_dead_letters_until_the_parameter_says_so(self, emulator, run):
        emulator.set(quirks=["custom_pipe_base64"])
        config, bad = columns(photo={"type": "bytes"}), Record("shop.public.other", b"{}", b"no")
        assert re.search(r"2 table\(s\) failed(\s.*to BASE64.*){2}", run({"photo": "AP8="}, bad, config=config, code=1))
        emulator.admin("ALTER ACCOUNT SET BINARY_INPUT_FORMAT = 'BASE64'")
        run(config=config)
        assert column(emulator, "HEX_ENCODE(PHOTO)") == ["00FF"]
        assert emulator.admin("SELECT HEX_ENCODE(RECORD_VALUE) AS V FROM SNOWSINK_DEAD_LETTERS") == [{"V": "6E6F"}]

    def test_a_row_count_that_leaves_out_streamed_rows_proves_nothing(self, emulator, run):
        emulator.set(quirks=["streamed_rows_not_shown"])
        run({})
        emulator.control("expire_channels")
        assert "does not count streamed rows" in run(config=NO_WAREHOUSE, code=1)
        assert column(emulator) == ["1"]

    def test_a_clone_that_would_miss_changes_is_not_used(self, emulator, run):
        emulator.set(quirks=["create_or_alter_refused", "start_at_ignored"])
        run({}, config=DYNAMIC)
        run({})
        run({"note": "new"}, config=DYNAMIC)
        emulator.refresh("ITEMS")
        assert column(emulator, table="ITEMS") == ["1", "2", "3"]
        assert emulator.admin("SHOW OBJECTS LIKE '%SELF_TEST%CLONE'") == []

    @pytest.mark.parametrize("mode", ["merge", "task"])
    def test_a_stream_that_hides_its_initial_rows_still_fills_the_table(self, emulator, run, mode):
        emulator.set(quirks=["initial_rows_not_signalled"])
        run({})
        run(config={"defaults": {"current": mode}})
        assert column(emulator, table="ITEMS") == ["1"]


class TestAppends:
    @pytest.mark.parametrize("fault", [{}, {"status": 500}, {"status": 408}])
    def test_an_append_that_may_have_been_taken_is_not_sent_again(self, emulator, run, fault):
        emulator.set(quirks=["resend_stored_twice"])
        emulator.fault("lose_reply", route="append", times=1, **fault)
        run({}, {})
        assert (column(emulator), len(emulator.requests("append"))) == (["1", "2"], 1)

    def test_a_throttled_append_is_sent_again_without_a_reopen(self, emulator, run):
        emulator.fault("status", status=429, route="append", times=2)
        run({})
        assert (column(emulator), len(emulator.requests("open"))) == (["1"], 1)

    def test_a_limit_before_compression_makes_bodies_smaller(self, emulator, run):
        emulator.set(quirks=["body_limit_before_compression"])
        rows = [{"body": "x" * size} for size in [1_500_000, 1_500_000, 1_500_000, 4_300_000, 1]]
        tuning = {"tuning": {"batch_kb": 16_000, "flush_interval_ms": 5000}}
        log = run(*rows, config=[tuning, {"defaults": {"dead_letter_payload": False}}])
        assert column(emulator) == ["1", "2", "3", "5"]
        assert re.search(r"dead letter at .* offset 3: .* before compression", log)
        assert [request["status"] for request in emulator.requests("append")].count(413) == 1

    def test_a_row_that_is_stored_twice_puts_the_table_in_doubt(self, emulator, run):
        emulator.set(quirks=["resend_stored_twice"])
        emulator.fault("lose_reply", route="append", status=429, times=1)
        # Two requests, so that the run does not end between the commits of the first one's two copies.
        log = run(*[{"body": "x" * 2000}] * 2, config=[DYNAMIC, IMPATIENT, {"tuning": {"batch_kb": 1}}])
        assert "1 row(s) more than were sent" in log and "is in doubt: Snowflake has counted" in log

    @pytest.mark.parametrize(
        ("quirk", "outcome"),
        [
            ("rejected_rows_uncounted", "is in doubt: Snowflake has counted"),
            ("counts_follow_token", "it has dead letters"),
        ],
    )
    def test_a_rejected_row_is_noticed_however_it_is_counted(self, emulator, run, quirk, outcome):
        emulator.set(quirks=[quirk])
        emulator.sql("CREATE TABLE ITEMS_APPEND (ID NUMBER(38,0), NAME VARCHAR NOT NULL)")
        log = run({"name": "a"}, {"name": None}, config=[DYNAMIC, IMPATIENT])
        assert outcome in log

    def test_a_rejected_row_that_the_error_table_does_not_tell_stops_its_partition(self, emulator, run):
        emulator.set(quirks=["error_table_lacks_channel"])
        # The second look fails, which spares the test the other 18 s.
        emulator.fault("sql_error", matching="ERROR_TABLE", code="003001", after=1)
        emulator.sql("CREATE TABLE ITEMS_APPEND (ID NUMBER(38,0), NAME VARCHAR NOT NULL)")
        assert "does not tell which" in run({"name": None}, code=1)

    def test_a_clustered_changelog_has_a_pipe_that_sorts_and_outlives_the_setting(self, emulator, run):
        run({}, config={"defaults": {"cluster_by": ["id"]}})
        assert "CLUSTER_AT_INGEST_TIME = TRUE" in json.dumps(emulator.admin("SHOW PIPES"))
        run({})
        assert column(emulator) == ["1", "2"]
        assert sum(sql.endswith("SUSPEND RECLUSTER") for sql in emulator.statements()) == 1
