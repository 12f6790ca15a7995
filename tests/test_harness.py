"""The comparison that other tests lean on must be able to fail."""

import pytest

from harness import CorpusSet, Record, mismatches, read_dump, write_dump

SHOP = CorpusSet("pg-shop")
TYPES = CorpusSet("pg-types")


def landed(corpus, table):
    return [{name.upper(): value for name, value in row.items()} for row in corpus.expected(table)]


def test_a_missing_a_doubled_and_a_foreign_row_are_found():
    rows = landed(SHOP, "orders")
    assert mismatches(rows, SHOP, "orders") == []
    assert mismatches([*rows[1:], rows[1], rows[1] | {"ID": -1}], SHOP, "orders") == [
        "row [-1] is not in the source",
        "row [1] is missing",
        "row [2] is there 2 times, not 1",
    ]


def test_a_keyless_table_must_have_every_copy():
    rows = landed(SHOP, "page_views")
    assert mismatches(rows, SHOP, "page_views") == []
    rows.remove(next(row for row in rows if rows.count(row) == 2))
    [found] = mismatches(rows, SHOP, "page_views")
    assert found.endswith("is there 1 times, not 2")


@pytest.mark.parametrize(
    "damage",
    [
        {"TOTAL": "310.57"},
        {"STATUS": None},
        {"STATUS": None, "__RESCUED": {"STATUS": "shipped"}},
        {"PLACED_AT": "2025-01-01T00:17:43.832185"},
        {"SHIPPED_AT": "2025-01-03T00:17:43.832"},
        {"SHIPPED_AT": None, "__RESCUED": {"SHIPPED_AT": 1}},
        {"META": '{"tags":[2,"gift"],"channel":"app"}'},
    ],
)
def test_one_wrong_cell_is_found(damage):
    rows = landed(SHOP, "orders")
    rows[0] |= damage
    assert len(mismatches(rows, SHOP, "orders")) == 1


def test_a_listed_cell_may_hold_only_what_debezium_sent():
    def with_value(value):
        return [row | {"I": value} if row["ID"] == 2 else row for row in landed(TYPES, "defaults")]

    assert mismatches(with_value(42), TYPES, "defaults") == []
    assert len(mismatches(with_value(43), TYPES, "defaults")) == 1


def test_a_dump_keeps_text_binary_and_headers(tmp_path):
    records = [Record("a", b"\xff\x00", "é\n".encode(), [("name", "value")]), Record("a", None, None)]
    assert read_dump(write_dump(tmp_path / "dump.jsonl.zst", records)) == records
