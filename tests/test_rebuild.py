"""A new current-state table is readable at once, and no rebuild silently loses its rows or its protection."""

import pytest

from harness import change, write_dump
from harness.records import START_MS
from harness.rig import QUICK

MERGED_MODES = pytest.mark.parametrize("mode", ["dynamic", "merge"])
PRUNE = "DELETE FROM ITEMS_APPEND WHERE __OFFSET < 3"


@pytest.fixture
def quick(start_emulator):
    return start_emulator("--commit-delay-ms", 0)


def items(count, **fields):
    return [change("c", {"id": n, "name": f"item {n}"} | fields, ts_ms=START_MS + n) for n in range(count)]


def load(target, records, *config, **how):
    dump = write_dump(target.folder.parent / "dump", records)
    return target.run("--from", dump, config=[QUICK, *config], **how).stderr


def current(mode):
    return {"defaults": {"current": mode}}


def column(target, name="ID"):
    return [row[name] for row in target.sql("SELECT * FROM ITEMS ORDER BY ID")]


def definition(emulator, mode):
    kind = "DYNAMIC_TABLE" if mode == "dynamic" else "TABLE"
    return emulator.admin(f"SELECT GET_DDL('{kind}', 'ITEMS') AS D")[0]["D"]


@MERGED_MODES
def test_a_new_table_is_transient_has_a_key_to_rely_on_and_is_readable_before_its_lag(quick, mode):
    load(quick, items(2), current(mode))
    assert set(column(quick)) <= {0, 1}
    [created] = [sql for sql in quick.statements() if sql.startswith("CREATE") and '."ITEMS" (' in sql]
    assert created.startswith("CREATE TRANSIENT ") and 'PRIMARY KEY ("ID") RELY' in created


def test_a_table_does_without_a_key_that_snowflake_refuses(quick):
    quick.set(quirks=["primary_key_on_dynamic_table_refused"])
    load(quick, items(2), current("dynamic"))
    quick.refresh("ITEMS")
    assert column(quick) == [0, 1]


@MERGED_MODES
def test_a_rebuild_from_a_pruned_changelog_is_refused_until_the_loss_is_accepted(local, mode):
    load(local, items(5), current(mode))
    local.sql(PRUNE)
    refused = local.command("rebuild", "items", config=current(mode), code=1).stderr
    assert "it has 3 " in refused and "--accept-loss" in refused
    assert column(local) == [0, 1, 2, 3, 4]

    load(local, items(6), current(mode))
    assert column(local) == [0, 1, 2, 3, 4, 5]
    local.command("rebuild", "items", "--accept-loss", config=current(mode))
    assert column(local) == [3, 4, 5]


def test_a_change_of_mode_loses_no_pruned_rows_and_ingestion_goes_on(local):
    load(local, items(5), current("dynamic"))
    local.sql(PRUNE)
    assert "--accept-loss" in load(local, items(6), current("view"), code=1)
    assert column(local)[:5] == [0, 1, 2, 3, 4]
    assert local.count("ITEMS_APPEND") == 3


@MERGED_MODES
def test_a_rebuild_that_would_drop_a_policy_or_a_tag_is_refused(quick, mode):
    config, table = current(mode), "DYNAMIC TABLE ITEMS" if mode == "dynamic" else "TABLE ITEMS"
    load(quick, items(2), config)
    quick.admin(
        "CREATE MASKING POLICY MASK AS (V VARCHAR) RETURNS VARCHAR -> '*';"
        "CREATE ROW ACCESS POLICY MINE AS (ID NUMBER) RETURNS BOOLEAN -> ID >= 0; CREATE TAG PRIVATE"
    )
    for words, attach, detach in [
        ("masking policy", "MODIFY COLUMN NAME SET MASKING POLICY MASK", "MODIFY COLUMN NAME UNSET MASKING POLICY"),
        ("row access policy", "ADD ROW ACCESS POLICY MINE ON (ID)", "DROP ROW ACCESS POLICY MINE"),
        ("tag", "SET TAG PRIVATE = 'yes'", "UNSET TAG PRIVATE"),
    ]:
        quick.admin(f"ALTER {table} {attach}")
        protected = definition(quick, mode)
        for flags in [], ["--accept-loss"]:
            assert f"it has a {words}" in quick.command("rebuild", "items", *flags, config=config, code=1).stderr
        assert definition(quick, mode) == protected
        quick.admin(f"ALTER {table} {detach}")
    quick.command("rebuild", "items", config=config)
    assert column(quick) == [0, 1]


@MERGED_MODES
def test_a_replay_on_a_pruned_changelog_keeps_every_row(local, mode):
    strict = {"tables": {"ITEMS": {"columns": {"name": {"required": True}}}}}
    records = items(6)
    records[4] = items(6, name=None)[4]
    load(local, records, current(mode), strict)
    assert column(local) == [0, 1, 2, 3, 5]
    local.sql(PRUNE)
    local.command("dead-letters", "replay", config=[QUICK, current(mode)])
    assert column(local) == [0, 1, 2, 3, 4, 5]


@MERGED_MODES
def test_a_type_or_a_cast_that_is_declared_later_holds_for_older_rows_too(local, mode):
    fields = {"day": 19724, "price": "BNI=", "size": "42"}
    load(local, items(2, **fields), current(mode))
    assert [column(local, name.upper()) for name in fields] == [[value] * 2 for value in fields.values()]

    rules = {"day": {"type": "date"}, "price": {"type": "decimal(10,2)"}, "size": {"cast": "int"}}
    load(local, items(3, **fields), current(mode), {"tables": {"ITEMS": {"columns": rules}}})
    found = [(row["DAY"], row["PRICE"], row["SIZE"]) for row in local.rows("ITEMS")]
    assert found == [("2024-01-02", "12.34", 42)] * 3
