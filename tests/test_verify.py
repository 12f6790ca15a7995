"""`snowsink verify`: quiet on a faithful copy, and exact about each fault that is planted in one."""

import pytest

from harness import CorpusSet, Record, change, write_dump

TOPIC = "shop.public.items"
QUICK = {"tuning": {"status_interval_ms": 20}}


@pytest.fixture
def quick(start_emulator):
    return start_emulator("--commit-delay-ms", 0)


def items(numbers):
    return [change("c", {"id": n, "name": f"item {n}", "tags": [n]}) for n in numbers]


def loaded(target, path, records, config=None):
    dump = write_dump(path / "dump.jsonl", records)
    target.run("--from", dump, config=[QUICK, config])
    return dump


def verify(target, *arguments, config=None, code=0):
    return target.command("verify", *arguments, config=config, code=code).stdout


def plant(target, script):
    for statement in script.split(";"):
        target.sql(statement)


def differences(output):
    return [line.removeprefix("ITEMS: ") for line in output.splitlines() if line.startswith("ITEMS: ")]


@pytest.mark.parametrize(("name", "topics"), [("pg-types", "^.*(numbers|strings|times|arrays)"), ("pg-toast", "^.*")])
def test_real_events_that_landed_show_no_difference(quick, name, topics):
    source = ["--from", CorpusSet(name).dump, "--topics", topics]
    quick.run(*source, config=QUICK)
    output = verify(quick, *source, "--complete")
    assert output.count("topic = changelog") == output.count("changelog = current state") >= 2


def test_a_removed_a_doubled_and_an_altered_row_are_each_found(quick, tmp_path):
    dump = loaded(quick, tmp_path, items(range(12)))
    plant(
        quick,
        "DELETE FROM ITEMS_APPEND WHERE __OFFSET IN (1, 7, 8, 11);"
        "INSERT INTO ITEMS_APPEND SELECT * FROM ITEMS_APPEND WHERE __OFFSET = 3;"
        "UPDATE ITEMS_APPEND SET NAME = 'other' WHERE __OFFSET = 5;"
        "UPDATE ITEMS_APPEND SET TAGS = PARSE_JSON('[0]') WHERE __OFFSET = 9",
    )
    place = f"topic {TOPIC} partition 0"
    assert differences(verify(quick, "--from", dump, "--skip", "current", code=1)) == [
        f"{place} offset 1 is missing",
        f"{place} offset 3 is doubled: the changelog has 2 rows for it",
        f"{place} offset 5 differs: NAME is 'other' in the changelog and 'item 5' in the source",
        f"{place} offsets 7 to 8 are missing (2 records)",
        f"{place} offset 9 differs: TAGS is '[0]' in the changelog and '[9]' in the source",
        f"{place} offset 11 is missing",
    ]
    verify(quick, "--from", dump, "--skip", "current", "--first-offset", 4, "--last-offset", 4)

    # The rows remain the witness when the token has gone.
    quick.control("expire_channels")
    assert len(differences(verify(quick, "--from", dump, "--skip", "current", code=1))) == 5


def test_dead_letters_and_uncommitted_records_are_told_from_lost_ones(quick, tmp_path):
    records = [*items(range(3)), Record(TOPIC, b"{}", b"not json"), *items(range(3, 8))]
    loaded(quick, tmp_path, records[:6])
    dump = write_dump(tmp_path / "longer.jsonl", records)
    assert "in doubt: it has dead letters" in verify(quick, "--from", dump, code=1)
    quick.command("clear-doubt", "ITEMS")
    output = verify(quick, "--from", dump)
    assert "1 dead letter(s)" in output and "3 record(s) not committed yet" in output
    assert "offsets 6 to 8 are missing" in verify(quick, "--from", dump, "--complete", code=1)

    quick.sql("DELETE FROM SNOWSINK_DEAD_LETTERS")
    assert "offset 3 is missing, also from the dead letters" in verify(quick, "--from", dump, code=1)


def test_a_range_of_kafka_is_compared_within_the_epoch_of_its_topic(kafka, quick):
    config = [kafka.config(), QUICK]
    kafka.produce(items(range(100, 104)), partitions=2)
    quick.run("--once", config=config)
    kafka.admin.delete_topics([kafka.topic(TOPIC)])[kafka.topic(TOPIC)].result(30)
    kafka.create(TOPIC, 2)
    places = kafka.produce(items(range(20)))
    assert {partition for _, partition, _ in places} == {0, 1}
    assert "20 record(s) not committed yet" in verify(quick, config=config)

    quick.run("--once", config=config)
    verify(quick, "--complete", config=config)
    _, partition, offset = places[10]
    quick.sql("DELETE FROM ITEMS_APPEND WHERE ID = 10")
    assert f"partition {partition} offset {offset} is missing" in verify(quick, config=config, code=1)
    verify(quick, "--skip", "current", "--partition", 1 - partition, config=config)


@pytest.mark.parametrize("mode", ["dynamic", "dynamic_query", "merge", "task", "view"])
def test_the_current_state_is_brought_up_to_date_and_compared_in_each_mode(quick, tmp_path, mode):
    config = {"defaults": {"current": mode}}
    loaded(quick, tmp_path, [*items(range(5)), change("d", {"id": 0}), change("u", {"id": 1})], config)
    assert "changelog = current state" in verify(quick, config=config)

    if mode in ("merge", "task"):
        plant(
            quick,
            "DELETE FROM ITEMS WHERE ID = 2; UPDATE ITEMS SET NAME = 'x' WHERE ID = 3;"
            "INSERT INTO ITEMS SELECT * FROM ITEMS WHERE ID = 4",
        )
        assert differences(verify(quick, "--table", "items", config=config, code=1)) == [
            "the row ID = '2' of partition 0 offset 2 is missing from the table",
            "the row ID = '3' differs from partition 0 offset 3: "
            "NAME is 'x' in the table and 'item 3' in the changelog",
            "the row ID = '4' of partition 0 offset 4 is in the table once too often",
        ]
    elif mode == "dynamic":
        quick.sql("UPDATE ITEMS_APPEND SET NAME = 'x' WHERE ID = 3")
        assert "the row ID = '3' differs" in verify(quick, config=config, code=1)
        # Another configuration is no licence to rebuild the table.
        assert "not refreshed first" in verify(quick, config={"defaults": {"current": "view"}}, code=1)
        assert quick.sql("SELECT NAME FROM ITEMS WHERE ID = 3") == [{"NAME": "item 3"}]


def test_an_export_is_compared_with_the_current_state_by_value(quick, tmp_path):
    loaded(quick, tmp_path, [*items(range(5)), change("d", {"id": 0})])
    export = tmp_path / "items.csv"
    export.write_text("ID;Name;Tags\n" + "".join(f"{n};item {n};[ {n}.0 ]\n" for n in (4, 3, 2, 1)))
    assert "export = current state" in verify(quick, "--against", export)

    export.write_text("id,name\n1,item 1\n2,other\n4,item 4\n9,new\n")
    assert differences(verify(quick, "--table", "ITEMS", "--against", export, code=1)) == [
        "the row ID = '3' is not in the export",
        f"the row ID = '2' ({export} row 2) differs: NAME is 'item 2' in the table and 'other' in the export",
        f"the row ID = '9' ({export} row 4) is missing from the table",
    ]


def test_the_copies_of_a_keyless_row_are_counted_against_an_export(quick, tmp_path):
    config = {"defaults": {"keyless": "count"}}
    loaded(quick, tmp_path, [change("c", {"path": path}, key=[]) for path in "aab"], config)
    export = tmp_path / "items.csv"
    export.write_text("path\na\nb\na\n")
    verify(quick, "--against", export, config=config)
    export.write_text("path\na\nb\n")
    assert "PATH = 'a' has __COUNT 2, and the export has 1" in verify(quick, "--against", export, config=config, code=1)


def test_a_check_that_compares_nothing_does_not_pass(quick, tmp_path):
    dump = write_dump(tmp_path / "dump.jsonl", items(range(2)))
    assert "offsets 0 to 1 are missing (2 records), and there is no changelog" in verify(quick, "--from", dump, code=1)
    assert "nothing to compare" in quick.command("verify", code=1).stderr
    assert "there is no changelog" in quick.command("verify", "--table", "ITEM", code=1).stderr
    assert "need a source" in quick.command("verify", "--first-offset", 3, code=2).stderr
    absent = quick.command("verify", "--from", tmp_path / "absent", code=2)
    assert "cannot read the dump" in absent.stderr


def test_a_wrong_number_of_copies_in_a_keyless_table_differs_from_an_export(quick, tmp_path):
    loaded(quick, tmp_path, [change("c", {"path": path}, key=[]) for path in "aab"])
    export = tmp_path / "items.csv"
    export.write_text("path\na\nb\na\n")
    verify(quick, "--against", export)
    export.write_text("path\na\nb\n")
    assert differences(verify(quick, "--against", export, code=1)) == ["the table has a copy too many of PATH = 'a'"]
    export.write_text("path\na\nb\na\na\n")
    assert differences(verify(quick, "--against", export, code=1)) == [
        f"the row PATH = 'a' ({export} row 4) is missing from the table"
    ]


def test_a_tombstone_may_repeat_its_delete_only_after_a_row_of_version_1(quick, tmp_path):
    created, deleted = items([1]), change("d", {"id": 1, "name": "item 1", "tags": [1]})
    dump = loaded(quick, tmp_path, [*created, deleted, Record(TOPIC, deleted.key, None), *items([2])])
    source = ["--from", dump, "--skip", "current"]
    verify(quick, *source)

    quick.sql(
        "INSERT INTO ITEMS_APPEND (ID, __OP, __DELETED, __PARTITION, __OFFSET, __EPOCH, __SCHEMA_ID) "
        "SELECT ID, __OP, __DELETED, __PARTITION, 2, __EPOCH, __SCHEMA_ID FROM ITEMS_APPEND WHERE __OFFSET = 1"
    )
    assert differences(verify(quick, *source, code=1)) == [
        f"topic {TOPIC} partition 0 offset 2 has a row too many: the record makes 0, and the changelog has 1"
    ]

    # Rows of version 1 have no schema id.
    quick.sql("UPDATE ITEMS_APPEND SET __SCHEMA_ID = NULL WHERE __OFFSET <= 1")
    verify(quick, *source)
