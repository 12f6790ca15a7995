"""Real Debezium events in, the source database's rows out."""

import pytest

from harness import CorpusSet, assert_equals_source

SHOP = CorpusSet("pg-shop")
SHOP_CHANGES = {"CUSTOMERS": 401, "ORDER_ITEMS": 1160, "ORDERS": 832, "PAGE_VIEWS": 254}

SHOP_TYPES = """
[tables.CUSTOMERS]
topics = ["shop.public.customers"]
columns.credit = { type = "decimal(10,2)" }
columns.signed_up = { type = "date" }
columns.created_at = { type = "timestamp_tz" }

[tables.ORDER_ITEMS]
topics = ["shop.public.order_items"]
columns.price = { type = "decimal(10,2)" }

[tables.ORDERS]
topics = ["shop.public.orders"]
columns.total = { type = "decimal(12,2)" }
columns.meta = { type = "json" }
columns.placed_at = { type = "timestamp_tz" }
columns.shipped_at = { type = "timestamp(6)" }

[tables.PAGE_VIEWS]
topics = ["shop.public.page_views"]
columns.seen_at = { type = "timestamp(6)" }
"""


def assert_is_the_shop(target, corpus=SHOP):
    assert {table: target.count(f"{table}_APPEND") for table in SHOP_CHANGES} == SHOP_CHANGES
    assert_equals_source(target, corpus)
    assert target.count("PAGE_VIEWS") == 170


def assert_no_row_was_rejected(target, corpus):
    for table in corpus.tables:
        assert target.sql(f'SELECT * FROM ERROR_TABLE("{corpus.target_table(table)}_APPEND")') == []


def definitions(target):
    tables = [(row["name"], row["created_on"]) for row in target.sql("SHOW TABLES")]
    return tables + [(row["name"], row["created_on"], row["text"]) for row in target.sql("SHOW DYNAMIC TABLES")]


def test_the_shop_from_a_dump_equals_the_source_and_a_second_run_changes_nothing(local):
    local.run("--from", SHOP.dump)
    assert_is_the_shop(local)
    assert_no_row_was_rejected(local, SHOP)
    before = definitions(local)
    assert {name for name, *_ in before if not name.startswith("SNOWSINK_")} == {
        table + suffix for table in SHOP_CHANGES for suffix in ("", "_APPEND")
    }

    local.run("--from", SHOP.dump)
    assert_is_the_shop(local)
    assert definitions(local) == before


def test_the_shop_through_kafka_equals_the_source_and_a_second_run_adds_nothing(kafka, emulator):
    kafka.produce_corpus(SHOP, partitions=3)
    emulator.run("--once", config=kafka.config())
    emulator.refresh(*SHOP_CHANGES)
    assert_is_the_shop(emulator)
    assert {row["__PARTITION"] for row in emulator.rows("ORDERS")} == {0, 1, 2}
    assert kafka.lag() == 0

    # Without the group's offsets, only Snowflake's tokens keep the rows from being sent again.
    kafka.admin.delete_consumer_groups([kafka.group])[kafka.group].result()
    emulator.run("--once", config=kafka.config())
    emulator.refresh(*SHOP_CHANGES)
    assert_is_the_shop(emulator)
    assert kafka.lag() == 0


@pytest.mark.parametrize("name", ["pg-toast", "pg-types", "pg-types-keep-nulls", "mariadb-shop"])
def test_every_table_equals_the_source(local, name):
    corpus = CorpusSet(name)
    local.run("--from", corpus.dump)
    assert_equals_source(local, corpus)
    assert_no_row_was_rejected(local, corpus)


def test_events_without_schemas_give_the_same_tables_once_their_types_are_declared(local):
    corpus = CorpusSet("pg-shop-schemaless")
    local.run("--from", corpus.dump, config=SHOP_TYPES)
    assert_is_the_shop(local, corpus)
    assert_no_row_was_rejected(local, corpus)


def test_placeholders_and_truncates_come_out_right_over_three_partitions(kafka, local):
    corpus = CorpusSet("pg-toast")
    kafka.produce_corpus(corpus, partitions=3)
    local.run("--once", config=kafka.config())
    assert len({row["__PARTITION"] for row in local.rows("STAGING_APPEND")}) == 3
    assert_equals_source(local, corpus)
    assert_no_row_was_rejected(local, corpus)
