//! Each merge rule by example, in both forms of the SQL and wherever refreshes fall. tests/test_merge_rules.py
//! draws random histories.

use snowsink_model::{Shape, Traits};
use snowsink_tables::{CurrentMode, Deletes, Order, TableSpec};

use super::account::Account;
use super::{items_with, named, spec};

const UNCHANGED: &str = r#"__OP='U', __UNCHANGED=PARSE_JSON('["BODY"]')"#;

/// What a decoder would tell of these changes. `KEYS MOVE` says that a key is in several partitions.
fn traits_of(changes: &[&str]) -> Traits {
    let has = |words: &[&str]| changes.iter().any(|change| words.iter().any(|it| change.contains(it)));
    Traits {
        truncates: has(&["__OP='T'"]),
        late_changes: has(&["LATE"]),
        backfills: has(&["__PARTITION=-1"]),
        null_keys: has(&["ID=NULL"]),
        several_partitions: has(&["__PARTITION=1", "__PARTITION=2"]),
        scattered_keys: has(&["KEYS MOVE"]),
        placeholders: has(&["UNCHANGED"]).then(|| "BODY".into()).into_iter().collect(),
        ..Traits::default()
    }
}

/// A change `@5` has the source's time 5.
async fn assert_state(spec: TableSpec, changes: &[&str], columns: &str, expected: &str) {
    let account = Account::start().await;
    let process = account.process();
    let tables = [
        named("STEP_BY_STEP", &spec),
        named("AT_ONCE", &spec),
        TableSpec { current: CurrentMode::View, ..named("QUERY", &spec) },
    ];
    for (index, spec) in tables.iter().enumerate() {
        process.ensure(spec, &Shape { traits: traits_of(changes), ..items_with("BODY__2") }).await;
        for change in changes.iter().filter(|change| **change != "KEYS MOVE") {
            let change = change.replace("LATE", "__ORDER_HINT='late'");
            let change = change.replace(" @", ", __SOURCE_TS_MS=").replace("UNCHANGED BODY", UNCHANGED);
            account.append(spec, &change).await;
            if index == 0 {
                process.refresh(spec).await;
            }
        }
        assert_eq!(process.refreshed(spec, columns).await, expected, "{}", spec.table);
    }
}

async fn assert_rows(changes: &[&str], expected: &str) {
    assert_state(spec(CurrentMode::Dynamic), changes, "ID, BODY", expected).await;
}

#[tokio::test]
async fn without_a_hint_the_epoch_and_the_offset_decide_whatever_the_clock_says() {
    let changes = [
        "ID=1, __SOURCE_POS=1 @9",
        "ID=1, BODY='clock stepped back', __SOURCE_POS=2 @8",
        "ID=2, __SOURCE_POS=10 @9",
        "ID=2, BODY='failover', __SOURCE_POS=3 @10",
        "ID=3, __OFFSET=99 @9",
        "ID=3, BODY='epoch', __EPOCH=1, __OFFSET=0 @9",
        "ID=4, BODY='stale', __OP='R' @9",
        "ID=4, BODY='change' @5",
        "ID=5, BODY='old' @9",
        "ID=5, BODY='snapshot', __OP='R' @5",
        "ID=NULL, BODY='old' @1",
        "ID=NULL, BODY='null key' @2",
    ];
    assert_rows(&changes, "1 clock stepped back, 2 failover, 3 epoch, 4 change, 5 snapshot, - null key")
        .await;
}

#[tokio::test]
async fn a_resend_neither_undoes_a_change_nor_brings_back_a_deleted_row() {
    let changes = [
        "ID=1, BODY='old', __SOURCE_POS=1 @9",
        "ID=2, BODY='gone', __SOURCE_POS=2 @9",
        "ID=1, BODY='new', __SOURCE_POS=3 @8",
        "ID=2, __OP='D', __SOURCE_POS=4 @8",
        "ID=1, BODY='old', LATE, __SOURCE_POS=1 @9",
        "ID=2, BODY='gone', LATE, __SOURCE_POS=2 @9",
        "ID=3, BODY='first seen', LATE, __SOURCE_POS=2 @9",
    ];
    assert_rows(&changes, "1 new, 3 first seen").await;
}

#[tokio::test]
async fn a_key_in_two_partitions_goes_by_the_source_s_order() {
    let changes = [
        "KEYS MOVE",
        "ID=1, BODY='newer', __PARTITION=1, __POPSINK_TS_MS=20, __SOURCE_POS=2 @9",
        "ID=1, BODY='slow', __POPSINK_TS_MS=10, __SOURCE_POS=1 @9",
        "ID=2, __OP='D', __PARTITION=1, __POPSINK_TS_MS=40, __SOURCE_POS=4 @9",
        "ID=2, BODY='slow', __POPSINK_TS_MS=30, __SOURCE_POS=3 @9",
    ];
    assert_rows(&changes, "1 newer").await;
}

#[tokio::test]
async fn in_log_order_the_offset_decides_within_a_partition() {
    let spec = TableSpec { order: Order::Log, ..spec(CurrentMode::Dynamic) };
    let changes = ["KEYS MOVE", "ID=1, BODY='a' @9", "ID=1, BODY='b' @5", "ID=1, BODY='c', __PARTITION=1 @4"];
    assert_state(spec, &changes, "ID, BODY", "1 b").await;
}

#[tokio::test]
async fn a_backfill_row_loses_to_every_streamed_change_and_to_a_later_backfill() {
    let changes = [
        "ID=1, BODY='streamed' @NULL",
        "ID=1, BODY='backfill', __OP='R', __PARTITION=-1 @0",
        "ID=2, BODY='first', __OP='R', __PARTITION=-1, __OFFSET=9 @0",
        "ID=2, BODY='second', __OP='R', __PARTITION=-1, __OFFSET=1 @0",
        "ID=2, UNCHANGED BODY @5",
    ];
    assert_rows(&changes, "1 streamed, 2 second").await;
}

#[tokio::test]
async fn an_unchanged_column_keeps_its_last_real_value() {
    let changes = [
        "ID=1, BODY='a'",
        "ID=1, UNCHANGED BODY",
        "ID=1, UNCHANGED BODY",
        "ID=2, BODY='then null'",
        "ID=2, __OP='U'",
        "ID=2, UNCHANGED BODY",
        "ID=3, BODY='another row'",
        "ID=3, BODY='invented', __OP='D'",
        "ID=3, UNCHANGED BODY",
        "ID=4, BODY='old' @1",
        "ID=4, UNCHANGED BODY @3",
        "ID=4, BODY='late', LATE @2",
    ];
    assert_rows(&changes, "1 a, 2 -, 3 -, 4 late").await;
}

#[tokio::test]
async fn a_retyped_field_has_its_value_in_one_column() {
    let unchanged = r#"ID=2, __OP='U', __UNCHANGED=PARSE_JSON('["BODY__2"]')"#;
    let changes = ["ID=1, BODY='old'", "ID=1, BODY__2='new'", "ID=2, BODY='kept'", unchanged];
    assert_rows(&changes, "1 new, 2 kept").await;
}

#[tokio::test]
async fn a_truncate_removes_older_rows_whenever_they_arrive() {
    let changes = [
        "ID=1, BODY='same partition' @9",
        "ID=2, BODY='newer', __PARTITION=1 @6",
        "ID=3, BODY='backfill', __OP='R', __PARTITION=-1 @0",
        "__OP='T', __SOURCE_POS=50 @5",
        "ID=4, BODY='after' @4",
        "ID=5, BODY='slow', __PARTITION=2 @4",
        "ID=6, BODY='slow tie', __PARTITION=2, __SOURCE_POS=49 @5",
        "ID=7, BODY='later tie', __PARTITION=2, __SOURCE_POS=51 @5",
        "ID=8, BODY='backfill', __OP='R', __PARTITION=-1 @0",
        "ID=9, BODY='next epoch', __EPOCH=1, __OFFSET=0 @7",
    ];
    assert_rows(&changes, "2 newer, 4 after, 7 later tie, 8 backfill, 9 next epoch").await;
}

#[tokio::test]
async fn a_truncate_that_is_sent_again_removes_nothing_newer() {
    let truncate = "__OP='T', __SOURCE_POS=50 @5";
    assert_rows(&[truncate, "ID=1, BODY='a', __SOURCE_POS=51 @5", &format!("LATE, {truncate}")], "1 a").await;
}

#[tokio::test]
async fn a_truncate_spares_other_topics() {
    let changes = [
        "ID=1, BODY='from before the table was shared'",
        "ID=2, BODY='other', __TOPIC='crm.items'",
        "ID=2, BODY='hides it', __TOPIC='shop.public.items'",
        "__OP='T', __TOPIC='shop.public.items'",
    ];
    assert_state(TableSpec { shared: true, ..spec(CurrentMode::Dynamic) }, &changes, "ID, BODY", "2 other")
        .await;
}

#[tokio::test]
async fn a_softly_truncated_row_keeps_its_own_values() {
    let update = "ID=1, UNCHANGED BODY, __SOURCE_POS=2 @2";
    let changes = [
        "ID=1, BODY='kept', __SOURCE_POS=1 @1",
        update,
        "ID=2, BODY='of an earlier row', __SOURCE_POS=3 @3",
        "__OP='T', __SOURCE_POS=4 @4",
        &format!("LATE, {update}"),
        r#"ID=2, __UNCHANGED=PARSE_JSON('["BODY"]'), __SOURCE_POS=5 @5"#,
        "__OP='T', __SOURCE_POS=6 @6",
    ];
    let spec = TableSpec { deletes: Deletes::Soft, ..spec(CurrentMode::Dynamic) };
    assert_state(spec, &changes, "ID, BODY, __DELETED", "1 kept true, 2 - true").await;
}

#[tokio::test]
async fn a_soft_delete_keeps_the_last_real_values_and_no_late_change_undoes_it() {
    let changes = [
        "ID=1, BODY='real' @1",
        "ID=1, BODY='invented', __OP='D' @2",
        "ID=2, BODY='invented', __OP='D' @2",
        "ID=3, BODY='invented', __OP='D' @9",
        "ID=3, BODY='late', LATE @5",
        "ID=4, __OP='D' @1",
        "ID=4, BODY='back' @2",
    ];
    let spec = TableSpec { deletes: Deletes::Soft, ..spec(CurrentMode::Dynamic) };
    assert_state(spec, &changes, "ID, BODY, __DELETED", "1 real true, 2 - true, 3 late true, 4 back false")
        .await;
}
