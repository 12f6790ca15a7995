"""The emulator's dynamic tables, views, streams, tasks, keys, policies and tags."""

import pytest

from harness.rest import Channel, Rest

DAY = 86400
HISTORY = "SELECT {} FROM TABLE(local.INFORMATION_SCHEMA.DYNAMIC_TABLE_REFRESH_HISTORY(NAME => 'local.public.d'))"
REFRESH = "ALTER DYNAMIC TABLE d REFRESH"


def totals(verb="CREATE", columns="", options=""):
    """Adds up `n` by `id`, so that a change read twice or never shows."""
    return f"""{verb} DYNAMIC TABLE d (id INT, n INT{columns}) TARGET_LAG = '10 minutes' WAREHOUSE = local_wh
        INITIALIZE = ON_SCHEDULE {options} REFRESH USING (MERGE INTO SELF USING (
            WITH new AS (SELECT id, SUM(n) AS n FROM t CHANGES(INFORMATION => APPEND_ONLY) GROUP BY id)
            SELECT * FROM new) s ON SELF.id = s.id /* {verb} */
        WHEN MATCHED THEN UPDATE SET n = SELF.n + s.n WHEN NOT MATCHED THEN INSERT (id, n) VALUES (s.id, s.n))"""


@pytest.fixture
def rest(emulator):
    rest = Rest(emulator)
    rest.sql("CREATE TABLE t (id INT, n INT)", "INSERT INTO t VALUES (1, 1), (1, 2)")
    return rest


def advance(rest, seconds):
    rest.emulator.control("advance", seconds=seconds)


def shown(rest, kinds):
    return rest.emulator.admin(f"SHOW {kinds}")[0]


def test_a_refresh_reads_each_change_once(rest):
    rest.sql(totals())
    assert rest.error("SELECT * FROM d") == "002741"
    assert rest.sql(REFRESH, REFRESH, "INSERT INTO t VALUES (1, 10)", REFRESH, "SELECT * FROM d") == [["1", "13"]]
    history = rest.sql(HISTORY.format("refresh_action, emulator_changes_read, emulator_cte_rows:NEW"))
    assert history == [["INCREMENTAL", "1", "1"], ["NO_DATA", "0", None], ["INCREMENTAL", "2", "1"]]
    assert rest.error("DELETE FROM d") == "002203"


def test_the_lag_schedules_refreshes_until_five_fail_in_a_row(rest):
    rest.sql(totals())
    advance(rest, 300)
    assert shown(rest, "DYNAMIC TABLES")["data_timestamp"] is None
    advance(rest, 300)
    rest.sql("INSERT INTO t VALUES (1, 10)")
    rest.emulator.admin("REVOKE USAGE ON WAREHOUSE local_wh FROM ROLE ingest")
    for _ in range(6):
        advance(rest, 600)
    rest.emulator.admin("GRANT USAGE ON WAREHOUSE local_wh TO ROLE ingest")
    assert rest.sql(HISTORY.format("state_code")) == [["002725"]] * 5 + [["SUCCESS"]]
    assert shown(rest, "DYNAMIC TABLES")["scheduling_state"] == "SUSPENDED"
    rest.sql("ALTER DYNAMIC TABLE d RESUME")
    advance(rest, 600)
    assert rest.sql("SELECT n FROM d") == [["13"]]


def test_a_refresh_fails_once_its_changes_are_gone(rest):
    rest.sql(totals(), REFRESH, "ALTER DYNAMIC TABLE d SUSPEND")
    advance(rest, 2 * DAY)
    assert rest.error(REFRESH) == "002841"
    rest.sql(totals("CREATE OR REPLACE"), "ALTER TABLE t SET CHANGE_TRACKING = FALSE")
    assert rest.error(REFRESH) == "091930"
    rest.sql("CREATE OR REPLACE TABLE t (id INT, n INT) CHANGE_TRACKING = TRUE")
    assert rest.error(REFRESH) == "002037"


@pytest.mark.parametrize(("quirks", "read"), [([], "1"), (["create_or_alter_reinitializes"], "3")])
def test_create_or_alter_appends_columns_and_goes_on_from_the_last_refresh(rest, quirks, read):
    rest.emulator.set(quirks=quirks)
    rest.sql(totals(), REFRESH, "INSERT INTO t VALUES (1, 10)", totals("CREATE OR ALTER", ", x DATE"), REFRESH)
    assert rest.sql("SELECT * FROM d") == [["1", "13", None]]
    assert rest.sql(HISTORY.format("emulator_changes_read"))[0] == [read]
    assert rest.error(totals("CREATE OR ALTER")) == "002000"


@pytest.mark.parametrize(
    ("start_at", "quirks", "total"), [(True, [], "13"), (False, [], "3"), (True, ["start_at_ignored"], "3")]
)
def test_a_backfill_without_start_at_loses_the_gap(rest, start_at, quirks, total):
    rest.emulator.set(quirks=quirks)
    rest.sql(totals(), REFRESH, "INSERT INTO t VALUES (1, 10)", "CREATE TABLE b CLONE d")
    start = f"START AT (TIMESTAMP => TO_TIMESTAMP_TZ({shown(rest, 'DYNAMIC TABLES')['data_timestamp']}))"
    rest.sql(totals("CREATE OR REPLACE", options="BACKFILL FROM b " + start * start_at), REFRESH)
    assert rest.sql("SELECT n FROM d") == [[total]]


@pytest.mark.parametrize(
    ("quirk", "statement"),
    [
        ("create_or_alter_refused", totals("CREATE OR ALTER")),
        ("custom_incremental_refused", totals("CREATE OR REPLACE")),
        ("primary_key_on_dynamic_table_refused", totals("CREATE OR REPLACE", ", PRIMARY KEY (id) RELY")),
        ("backfill_refused", totals("CREATE OR REPLACE", options="BACKFILL FROM b")),
        ("alter_lag_refused", "ALTER DYNAMIC TABLE d SET TARGET_LAG = DOWNSTREAM"),
        ("alter_comment_refused", "ALTER DYNAMIC TABLE d SET COMMENT = 'new'"),
        ("base_table_in_refresh_refused", totals("CREATE OR ALTER").replace("CHANGES(INFORMATION => APPEND_ONLY)", "")),
        ("stream_ignores_new_columns", "SELECT x FROM s"),
        ("upstream_change_fails_refresh", REFRESH),
    ],
    ids=lambda value: value[:30],
)
def test_a_quirk_refuses_what_works_without_it(rest, quirk, statement):
    rest.sql("CREATE TABLE b LIKE t", totals(), "CREATE STREAM s ON TABLE t APPEND_ONLY = TRUE")
    rest.sql("ALTER TABLE t ADD x INT")
    rest.emulator.set(quirks=[quirk])
    rest.error(statement)
    rest.emulator.set(quirks=[])
    rest.sql(statement)


def test_a_classic_dynamic_table_lags_behind_the_view_of_its_query(rest):
    query = "SELECT id, SUM(n) AS n FROM t GROUP BY id"
    create = "CREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM WAREHOUSE = local_wh REFRESH_MODE = INCREMENTAL AS "
    assert rest.error(create + "SELECT * FROM t WHERE id IN (SELECT n FROM t)") == "002000"
    rest.sql(create + query, f"CREATE VIEW v AS {query}", "DELETE FROM t WHERE n = 1")
    both = "SELECT d.n, v.n FROM d, v"
    assert (rest.sql(both), rest.sql(REFRESH, both)) == ([["3", "2"]], [["2", "2"]])
    rest.sql("CREATE OR REPLACE VIEW v AS SELECT * FROM t", "ALTER TABLE t ADD x INT")
    assert rest.error("SELECT * FROM v") == "002057"


def test_only_dml_that_commits_advances_a_stream(rest):
    rest.sql("CREATE STREAM s ON TABLE t APPEND_ONLY = TRUE SHOW_INITIAL_ROWS = TRUE", "CREATE TABLE u (n INT)")
    has_data = "SELECT SYSTEM$STREAM_HAS_DATA('local.public.s')"
    assert rest.sql("SELECT n, METADATA$ACTION FROM s") == [["1", "INSERT"], ["2", "INSERT"]]
    assert rest.error("INSERT INTO u SELECT 1 / (n - 2) FROM s") == "100051"
    rest.emulator.admin("BEGIN; INSERT INTO u SELECT n FROM s; ROLLBACK")
    for quirks, answer in (["initial_rows_not_signalled"], "false"), ([], "true"):
        rest.emulator.set(quirks=quirks)
        assert rest.sql(has_data) == [[answer]]
    assert rest.sql("INSERT INTO u SELECT n FROM s WHERE n = 1", has_data) == [["false"]]
    assert rest.sql("INSERT INTO t VALUES (2, 5)", "SELECT n FROM s") == [["5"]]


def test_a_stream_goes_stale_unless_it_is_consumed_or_seen_empty(rest):
    rest.sql("CREATE STREAM s ON TABLE t APPEND_ONLY = TRUE")
    for _ in range(2):
        advance(rest, 10 * DAY)
        assert rest.sql("SELECT SYSTEM$STREAM_HAS_DATA('s')") == [["false"]]
    advance(rest, 15 * DAY)
    assert (shown(rest, "STREAMS")["stale"], rest.error("SELECT * FROM s")) == ("true", "091111")


@pytest.mark.parametrize("schedule", ["5 MINUTES", "USING CRON */5 * * * * Europe/Paris"])
def test_a_task_runs_only_when_resumed_due_and_its_condition_holds(rest, schedule):
    rest.sql(
        "CREATE STREAM s ON TABLE t APPEND_ONLY = TRUE SHOW_INITIAL_ROWS = TRUE",
        "CREATE TABLE u (n INT)",
        f"CREATE TASK k WAREHOUSE = local_wh SCHEDULE = '{schedule}' WHEN SYSTEM$STREAM_HAS_DATA('s')"
        " AS INSERT INTO u SELECT n FROM s",
    )
    advance(rest, 600)
    assert rest.sql("SELECT * FROM u") == []
    rest.sql("ALTER TASK k RESUME")
    advance(rest, 300)
    advance(rest, 300)
    assert rest.sql("SELECT * FROM u") == [["1"], ["2"]]
    states = rest.sql("SELECT state FROM TABLE(INFORMATION_SCHEMA.TASK_HISTORY(TASK_NAME => 'k'))")
    assert (states[0], states[-1]) == (["SKIPPED"], ["SUCCEEDED"])


def test_a_recursive_cte_works_in_a_merge_a_view_and_a_dynamic_table_that_is_not_incremental(rest):
    query = """WITH RECURSIVE top AS (SELECT MAX(n) AS n FROM t),
        down AS (SELECT n FROM top UNION ALL SELECT n - 1 FROM down WHERE n > 0),
        doubled AS (SELECT n * 2 AS n FROM down) SELECT n FROM doubled"""
    merge = f"MERGE INTO {{}} USING ({query}) s ON FALSE WHEN NOT MATCHED THEN INSERT VALUES (s.n)"
    create = "CREATE DYNAMIC TABLE {} (n INT) TARGET_LAG = DOWNSTREAM WAREHOUSE = local_wh REFRESH_MODE = {} "
    rest.sql("CREATE TABLE m (n INT)", merge.format("m"), f"CREATE VIEW v AS {query}")
    rest.sql(create.format("a", "AUTO") + f"AS {query}", create.format("f", "FULL") + f"AS {query}")
    rest.sql(create.format("c", "CUSTOM_INCREMENTAL") + f"REFRESH USING ({merge.format('SELF')})")
    for name in "mvafc":
        assert rest.sql(f"SELECT n FROM {name} ORDER BY n") == [["0"], ["2"], ["4"]]
    for body in query, "SELECT n FROM v":
        assert rest.error(create.format("i", "INCREMENTAL") + f"AS {body}") == "002000"


def keys(rest, table):
    return [row["primary key"] + row["null?"] for row in rest.emulator.admin(f"DESCRIBE TABLE local.public.{table}")]


def test_a_primary_key_refuses_nulls_and_not_duplicates(rest):
    rest.sql("CREATE TABLE k (a INT, b INT, c INT, PRIMARY KEY (c, a) RELY) AS SELECT id, n, id FROM t")
    rest.sql("CREATE TABLE inline (a INT PRIMARY KEY RELY COMMENT 'key', b INT)")
    assert (keys(rest, "k"), keys(rest, "inline")) == (["YN", "NY", "YN"], ["YN", "NY"])
    assert "primary key (C, A) rely" in rest.sql("SELECT GET_DDL('TABLE', 'k')")[0][0]
    assert rest.error("MERGE INTO k USING t ON b = n WHEN MATCHED THEN UPDATE SET c = NULL") == "100072"
    assert rest.error("CREATE TABLE bad (a INT, PRIMARY KEY (b))") == "000904"
    assert rest.error("CREATE TABLE bad (a INT PRIMARY KEY, PRIMARY KEY (a))") == "002000"
    assert rest.error("ALTER TABLE k ALTER COLUMN a DROP NOT NULL") == "002000"


def test_a_dynamic_table_keeps_the_primary_key_that_it_was_created_with(rest):
    key = ", PRIMARY KEY (id) RELY"
    rest.sql(totals("CREATE OR ALTER", key), REFRESH, totals("CREATE OR ALTER", ", x DATE" + key))
    assert keys(rest, "d") == ["YN", "NY", "NY"]
    assert rest.error(totals("CREATE OR ALTER", ", x DATE")) == "002000"
    rest.sql("INSERT INTO t VALUES (NULL, 1)")
    assert rest.error(REFRESH) == "100072"


def test_a_table_stays_transient_or_permanent(rest):
    rest.sql(totals("CREATE TRANSIENT"), REFRESH, totals("CREATE OR ALTER TRANSIENT"))
    assert rest.error(totals("CREATE OR ALTER")) == "002000"
    assert rest.error("CREATE TABLE c CLONE d") == "002120"
    rest.sql("CREATE TRANSIENT TABLE c CLONE d")
    assert [row["kind"] for row in rest.emulator.admin("SHOW TABLES")] == ["TRANSIENT", "TRANSIENT", "TABLE"]
    rest.sql(totals("CREATE OR REPLACE"))
    assert rest.error(totals("CREATE OR ALTER TRANSIENT")) == "002000"
    rest.sql("CREATE TRANSIENT SCHEMA s", "CREATE TABLE s.c CLONE c")
    assert rest.emulator.admin("SHOW TABLES IN SCHEMA s")[0]["kind"] == "TRANSIENT"


def test_a_table_is_replaced_by_a_query_that_reads_it(rest):
    rest.sql(
        "GRANT SELECT ON t TO ROLE public",
        """CREATE OR REPLACE TRANSIENT TABLE t (id VARCHAR COMMENT 'text', n NUMBER(9,2)) COPY GRANTS COMMENT = 'new'
        AS WITH summed AS (SELECT id, SUM(n) AS n FROM t GROUP BY id) SELECT * FROM summed""",
    )
    assert (rest.sql("SELECT * FROM t"), shown(rest, "TABLES")["comment"]) == ([["1", "3.00"]], "new")
    assert shown(rest, "GRANTS ON t")["grantee_name"] == "PUBLIC"


def test_a_dynamic_table_whose_first_refresh_fails_is_not_created(rest):
    rest.sql(totals(), REFRESH)
    before = rest.emulator.admin("SHOW DYNAMIC TABLES")
    failing = totals("CREATE OR REPLACE").replace("ON_SCHEDULE", "ON_CREATE").replace("SUM(n)", "SUM(n / 0)")
    for statement in failing, failing.replace("OR REPLACE DYNAMIC TABLE d", "DYNAMIC TABLE e"):
        assert rest.error(statement) == "100051"
    assert rest.emulator.admin("SHOW DYNAMIC TABLES") == before
    assert rest.sql("INSERT INTO t VALUES (1, 10)", REFRESH, "SELECT n FROM d") == [["13"]]


def test_what_is_renamed_goes_on_working(rest):
    rest.sql(totals(), REFRESH, "CREATE VIEW v AS SELECT n FROM t", "CREATE TABLE u CLONE t")
    rest.sql("ALTER DYNAMIC TABLE d RENAME TO e", "ALTER VIEW v RENAME TO w", "ALTER TABLE u RENAME TO x")
    rest.sql("INSERT INTO t VALUES (1, 10)")
    advance(rest, 600)
    assert [rest.sql(f"SELECT SUM(n) FROM {name}")[0][0] for name in "ewx"] == ["13", "13", "3"]
    assert {rest.error(f"SELECT * FROM {name}") for name in "dvu"} == {"002003"}


POLICIES = [
    "CREATE MASKING POLICY mask AS (n NUMBER) RETURNS NUMBER -> IFF(CURRENT_ROLE() = 'HR', n, 0)",
    "CREATE ROW ACCESS POLICY mine AS (id NUMBER) RETURNS BOOLEAN -> id > 0",
    'CREATE TAG "a tag"',
]


def attachments(target):
    return [
        f"ALTER {target} MODIFY COLUMN n SET MASKING POLICY mask",
        f"""ALTER {target} ALTER COLUMN n SET TAG "a tag" = 'it''s'""",
        f"ALTER {target} ADD ROW ACCESS POLICY mine ON (id)",
        f"""ALTER {target} SET TAG "a tag" = 'whole'""",
    ]


def ddl(rest, kind, name):
    return rest.sql(f"""SELECT GET_DDL('{kind}', '"LOCAL"."PUBLIC"."{name}"')""", warehouse=None)[0][0]


@pytest.mark.parametrize(("noun", "name"), [("TABLE", "T"), ("DYNAMIC TABLE", "D"), ("VIEW", "V")])
def test_get_ddl_shows_policies_and_tags_while_they_are_attached(rest, noun, name):
    rest.sql(totals(), "CREATE VIEW v AS SELECT * FROM t", *POLICIES)
    rest.emulator.admin("GRANT APPLY MASKING POLICY, APPLY ROW ACCESS POLICY, APPLY TAG ON ACCOUNT TO ROLE ingest")
    kind, target = noun.replace(" ", "_"), f"{noun} {name}"
    bare = ddl(rest, kind, name)
    rest.sql(*attachments(target))
    text = ddl(rest, kind, name)
    assert """ WITH MASKING POLICY LOCAL.PUBLIC.MASK WITH TAG (LOCAL.PUBLIC."a tag"='it''s')\n)""" in text
    assert """ WITH ROW ACCESS POLICY LOCAL.PUBLIC.MINE ON (ID)\n WITH TAG (LOCAL.PUBLIC."a tag"='whole')""" in text
    assert (rest.error(attachments(target)[0]), rest.error("DROP MASKING POLICY mask")) == ("002000", "003531")
    rest.sql(
        f"ALTER {target} MODIFY COLUMN n UNSET MASKING POLICY",
        f'ALTER {target} MODIFY COLUMN n UNSET TAG "a tag"',
        f"ALTER {target} DROP ROW ACCESS POLICY mine",
        f'ALTER {target} UNSET TAG "a tag"',
        "DROP MASKING POLICY mask",
    )
    assert ddl(rest, kind, name) == bare


def test_policies_and_tags_are_lost_only_by_create_or_replace(rest):
    rest.sql(totals(), REFRESH, *POLICIES, *attachments("DYNAMIC TABLE d"), totals("CREATE OR ALTER", ", x DATE"))
    rest.sql("CREATE TABLE c CLONE d", "ALTER TABLE c RENAME TO e")
    for table in ("DYNAMIC_TABLE", "D"), ("TABLE", "E"):
        assert (ddl(rest, *table).count(" POLICY "), ddl(rest, *table).count("WITH TAG")) == (2, 2)
    rest.sql(totals("CREATE OR REPLACE"))
    assert not any(word in ddl(rest, "DYNAMIC_TABLE", "D") for word in ("POLICY", "WITH TAG"))


def test_get_ddl_quotes_names_and_hides_those_that_the_role_cannot_see(rest):
    rest.sql("""CREATE TABLE "q" (id INT, n INT COMMENT 'it''s', "a""b" DATE, "ORDER" DATE) COMMENT = 'a\\\\b'""")
    rest.emulator.admin(";".join([*POLICIES, *attachments('TABLE "q"')]))
    assert ddl(rest, "TABLE", "q").splitlines() == [
        'create or replace TABLE "q" (',
        "\tID NUMBER(38,0),",
        "\tN NUMBER(38,0) WITH MASKING POLICY #UNKNOWN_POLICY WITH TAG (#UNKNOWN_TAG='#UNKNOWN_VALUE')"
        " COMMENT 'it''s',",
        '\t"a""b" DATE,',
        '\t"ORDER" DATE',
        ") WITH ROW ACCESS POLICY #UNKNOWN_POLICY",
        " WITH TAG (#UNKNOWN_TAG='#UNKNOWN_VALUE') COMMENT='a\\\\b'",
        ";",
    ]
    assert rest.error('ALTER TABLE "q" MODIFY COLUMN n UNSET MASKING POLICY') == "002003"


def test_the_widest_table_of_the_sink_is_streamed_and_merged(rest):
    names = [f"C{at}" for at in range(4096 + 30)]
    columns = ", ".join(f"{name} INT" for name in names)
    filled = ", ".join(f"COALESCE({n}, LEAD({n}) IGNORE NULLS OVER (ORDER BY c1 DESC)) AS {n}" for n in names[:300])
    rest.sql("DROP TABLE t")
    rest.pipe(columns)
    rest.sql(
        f"""CREATE DYNAMIC TABLE d ({columns}) TARGET_LAG = DOWNSTREAM WAREHOUSE = local_wh REFRESH USING (
        MERGE INTO SELF USING (SELECT {filled}, {", ".join(names[300:])} FROM t CHANGES()) s ON SELF.c0 = s.c0
        WHEN MATCHED THEN UPDATE SET {", ".join(f"{name} = s.{name}" for name in names)}
        WHEN NOT MATCHED THEN INSERT VALUES ({", ".join(names)}))"""
    )
    channel = Channel(rest)
    channel.open()
    for value in 1, 2:
        channel.append([dict.fromkeys(names, value) | {"C0": 0}], token=str(value))
        rest.emulator.control("commit")
        rest.sql(REFRESH)
    assert rest.sql("SELECT * FROM d") == [["0"] + ["2"] * (len(names) - 1)]
