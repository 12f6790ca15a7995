//! What happens to the dynamic table when settings, the source or the table itself change.

use itertools::Itertools;
use snowsink_model::{Shape, Traits};
use snowsink_snowflake::quote::literal;
use snowsink_tables::{CurrentMode, TableSpec};

use super::account::{Account, Process, with_table};
use super::statements::script;
use super::{TOPIC, items, items_with, shape, spec};

fn with_late_changes() -> Shape {
    Shape { traits: Traits { late_changes: true, ..Traits::default() }, ..items() }
}

/// A refreshed table with the row `1 a`, which turns into `1 reread` if the changelog is read again.
async fn with_edited_changelog() -> (Account, TableSpec, Process) {
    let (account, spec, process) = with_table(CurrentMode::Dynamic).await;
    account.edit_changelog(&spec).await;
    (account, spec, process)
}

#[tokio::test]
async fn lag_and_warehouse_change_in_place() {
    for refused in [&[][..], &["SET TARGET_LAG"]] {
        let (account, spec, process) = with_edited_changelog().await;
        account.admin("CREATE WAREHOUSE BIG;\nGRANT USAGE ON WAREHOUSE BIG TO ROLE INGEST").await;
        let spec = TableSpec { target_lag_minutes: 0, warehouse: Some("BIG".into()), ..spec };
        process.refuse(refused);
        process.refresh(&spec).await;
        assert_eq!(account.show("DYNAMIC TABLES", "ITEMS", "target_lag").await.unwrap(), "DOWNSTREAM");
        assert_eq!(account.show("DYNAMIC TABLES", "ITEMS", "warehouse").await.unwrap(), "BIG");
        assert_eq!(account.state(&spec, "ID, BODY").await, "1 a");
    }
}

#[tokio::test]
async fn without_a_current_state_the_table_is_neither_managed_nor_dropped() {
    let (account, spec, process) = with_edited_changelog().await;
    let none = TableSpec {
        current: CurrentMode::None,
        change_tracking: false,
        target_lag_minutes: 5,
        ..spec.clone()
    };
    process.ensure(&none, &items_with("NOTE")).await;
    assert_eq!(process.changes(), ["ALTER TABLE", "ALTER TABLE"]);
    assert_eq!(account.show("TABLES", "ITEMS_APPEND", "change_tracking").await.unwrap(), "OFF");
    assert_eq!(account.state(&spec, "ID, BODY").await, "1 a");

    account.append(&spec, "ID=2, BODY='b', NOTE='n'").await;
    assert_eq!(process.refreshed(&spec, "ID, NOTE").await, "1 -, 2 n");
}

/// Adds a column while a change waits for its refresh, and returns the statements and the outcome.
async fn add_a_column(refused: &[&'static str]) -> (Vec<String>, String) {
    let (account, spec, process) = with_edited_changelog().await;
    account.append(&spec, "ID=2, BODY='b'").await;
    process.refuse(refused);
    process.ensure(&spec, &items_with("NOTE")).await;
    let statements = process.statements();
    account.append(&spec, "ID=3, BODY='c', NOTE='n'").await;
    process.refresh(&spec).await;
    process.maintain(&spec).await;
    assert_eq!(account.objects("ITEMS").await, ["T", "T_APPEND", "T_STREAMING"]);
    (statements, account.state(&spec, "ID, BODY, NOTE").await)
}

#[tokio::test]
async fn a_new_column_does_not_reread_the_changelog() {
    assert_eq!(add_a_column(&[]).await.1, "1 a -, 2 b -, 3 c n");
}

#[tokio::test]
async fn if_create_or_alter_is_refused_a_clone_keeps_the_rows() {
    let (statements, state) = add_a_column(&["CREATE OR ALTER"]).await;
    assert_eq!(state, "1 a -, 2 b -, 3 c n");

    let heads = statements
        .iter()
        .filter(|sql| !sql.contains("SNOWSINK_SELF_TEST"))
        .map(|sql| sql.split("\nREFRESH USING").next().unwrap());
    insta::assert_snapshot!("new_column", script(heads.unique()));
}

#[tokio::test]
async fn an_alter_that_set_only_its_comment_is_not_taken_for_done() {
    let (account, spec, process) = with_edited_changelog().await;
    process.fail_alters_halfway();
    process.ensure(&spec, &items_with("NOTE")).await;
    account.append(&spec, "ID=2, BODY='b', NOTE='n'").await;
    assert_eq!(process.refreshed(&spec, "ID, BODY, NOTE").await, "1 a -, 2 b n");
}

#[tokio::test]
async fn if_the_clone_is_refused_too_the_table_is_rebuilt() {
    assert_eq!(add_a_column(&["CREATE OR ALTER", "BACKFILL FROM"]).await.1, "1 reread -, 2 b -, 3 c n");
}

#[tokio::test]
async fn a_changed_key_rebuilds_the_table_and_keeps_its_grants() {
    let (account, spec, process) = with_edited_changelog().await;
    account.admin("CREATE ROLE READER;\nGRANT SELECT ON DYNAMIC TABLE ITEMS TO ROLE READER").await;
    process.ensure(&spec, &shape(&["ID", "BODY"], &["BODY", "ID"])).await;
    account.append(&spec, "ID=1, BODY='b'").await;
    assert_eq!(process.refreshed(&spec, "ID, BODY").await, "1 b, 1 reread");
    let grants = account.admin("SHOW GRANTS ON DYNAMIC TABLE ITEMS").await;
    assert!(grants.iter().any(|grant| grant.get("grantee_name") == Some("READER")));
}

#[tokio::test]
async fn a_configured_key_applies_without_a_new_row() {
    let (account, spec, process) = with_edited_changelog().await;
    account.append(&spec, "ID=2, BODY='reread'").await;
    process.refresh(&TableSpec { key: vec!["body".into()], ..spec.clone() }).await;
    assert_eq!(account.state(&spec, "ID, BODY").await, "2 reread");
}

#[tokio::test]
async fn a_lagging_partition_does_not_bring_back_the_old_key() {
    let (account, spec) = (Account::start().await, spec(CurrentMode::Dynamic));
    let (old, new) = (items(), shape(&["ID", "BODY"], &["BODY"]));
    for (shape, as_of_ms, key) in [(&old, 10, "ID"), (&new, 30, "BODY"), (&old, 20, "BODY"), (&old, 40, "ID")]
    {
        let process = account.process();
        process.ddl.ensure_as_of(&spec, TOPIC, shape, Some(as_of_ms)).await.unwrap();
        assert_eq!(process.ddl.latest(&spec).await.unwrap().unwrap().key, [key]);
    }
}

#[tokio::test]
async fn a_new_table_is_transient_and_readable_at_once() {
    let (account, spec) = (Account::start().await, spec(CurrentMode::Dynamic));
    let process = account.process();
    process.ensure(&spec, &items()).await;
    assert!(process.changes().contains(&"CREATE TRANSIENT DYNAMIC TABLE IF NOT EXISTS".into()));
    assert_eq!(account.state(&spec, "ID").await, "");
    account.append(&spec, "ID=1").await;
    process.ddl.show_first_rows(&spec).await.unwrap();
    assert_eq!(account.state(&spec, "ID").await, "1");
}

#[tokio::test]
async fn a_column_that_a_refresh_missed_rebuilds_the_table() {
    let (account, spec, process) = with_edited_changelog().await;
    process.refuse(&["CREATE OR", "SUSPEND"]);
    assert!(process.ddl.ensure(&spec, TOPIC, &items_with("NOTE")).await.unwrap().health.problem.is_some());
    account.append(&spec, "ID=2, BODY='b', NOTE='n'").await;
    account.sql("ALTER DYNAMIC TABLE ITEMS REFRESH").await;
    assert_eq!(account.process().refreshed(&spec, "ID, BODY, NOTE").await, "1 reread -, 2 b n");
}

#[tokio::test]
async fn a_column_that_disappears_stays_and_is_null_from_then_on() {
    let (account, spec, _) = with_edited_changelog().await;
    let process = account.process();
    process.ensure(&spec, &shape(&["ID"], &["ID"])).await;
    assert_eq!(process.changes(), [""; 0]);
    account.append(&spec, "ID=2").await;
    assert_eq!(process.refreshed(&spec, "ID, BODY").await, "1 a, 2 -");
}

#[tokio::test]
async fn a_key_whose_type_changes_still_finds_its_rows() {
    let (account, spec, process) = with_edited_changelog().await;
    account.append(&spec, "ID=2, BODY='b'").await;
    process.refresh(&spec).await;
    process.ensure(&spec, &shape(&["ID__2", "BODY"], &["ID__2"])).await;
    account.append(&spec, "ID__2='2', BODY='c', __OP='U'").await;
    assert_eq!(process.refreshed(&spec, "ID, BODY").await, "1 reread, 2 c");
}

#[tokio::test]
async fn the_periodic_check_resumes_a_suspended_table() {
    let (account, spec, process) = with_edited_changelog().await;
    account.sql("ALTER DYNAMIC TABLE ITEMS SUSPEND").await;
    assert_eq!(process.ddl.status(&spec).await.unwrap().health.state.unwrap(), "SUSPENDED");
    let health = process.ddl.maintain(&spec).await.unwrap();
    assert_eq!((health.state.as_deref(), health.data_timestamp_ms.is_some()), (Some("RUNNING"), true));
    assert_eq!(account.state(&spec, "ID, BODY").await, "1 a");
}

#[tokio::test]
async fn the_periodic_check_recreates_a_table_that_is_lost_or_edited_or_cannot_go_on() {
    for damage in ["lost", "edited", "out of retention"] {
        let (account, spec, _) = with_edited_changelog().await;
        match damage {
            "lost" => drop(account.sql("DROP DYNAMIC TABLE ITEMS").await),
            "edited" => {
                let text = account.show("DYNAMIC TABLES", "ITEMS", "text").await.unwrap();
                let comment = account.show("DYNAMIC TABLES", "ITEMS", "comment").await.unwrap();
                let edited = text.replacen("CREATE", "CREATE OR ALTER", 1).replacen(" IF NOT EXISTS", "", 1);
                account.sql(&edited.replace("s.__DELETED THEN DELETE", "FALSE THEN DELETE")).await;
                account.sql(&format!("ALTER DYNAMIC TABLE ITEMS SET COMMENT = {}", literal(&comment))).await;
            }
            _ => {
                account.sql("ALTER TABLE ITEMS_APPEND SET DATA_RETENTION_TIME_IN_DAYS = 0").await;
                account.sql("ALTER DYNAMIC TABLE ITEMS SUSPEND").await;
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
                let error = account.try_sql("ALTER DYNAMIC TABLE ITEMS REFRESH").await.unwrap_err();
                let status = account.process().ddl.status(&spec).await.unwrap();
                assert!(error.message().contains(&status.last_error.unwrap()));
            }
        }
        account.process().ddl.maintain(&spec).await.unwrap();
        account.sql("ALTER DYNAMIC TABLE ITEMS REFRESH").await;
        assert_eq!(account.state(&spec, "ID, BODY").await, "1 reread", "{damage}");
    }
}

#[tokio::test]
async fn a_replaced_changelog_costs_the_table_its_rows_only_if_that_is_accepted() {
    let (account, spec, process) = with_edited_changelog().await;
    account.sql("DROP TABLE ITEMS_APPEND").await;
    process.ddl.forget(&spec);
    let problem = process.ddl.ensure(&spec, TOPIC, &items()).await.unwrap().health.problem.unwrap();
    assert!(problem.contains("--accept-loss"), "{problem}");
    account.append(&spec, "ID=2, BODY='b'").await;
    assert!(process.ddl.rebuild(&spec, false).await.is_err());
    assert_eq!(account.state(&spec, "ID, BODY").await, "1 a");
    process.ddl.rebuild(&spec, true).await.unwrap();
    assert_eq!(account.state(&spec, "ID, BODY").await, "2 b");
}

#[tokio::test]
async fn without_its_warehouse_ingestion_goes_on_and_creation_is_retried() {
    let account = Account::start().await;
    let process = account.process();
    for (warehouse, grant) in
        [(None, "CREATE WAREHOUSE LATER"), (Some("LATER"), "GRANT USAGE ON WAREHOUSE LATER TO ROLE INGEST")]
    {
        let spec = TableSpec { warehouse: warehouse.map(String::from), ..spec(CurrentMode::Dynamic) };
        assert!(process.ddl.ensure(&spec, TOPIC, &items()).await.unwrap().health.problem.is_some());
        assert!(process.ddl.maintain(&spec).await.unwrap().problem.unwrap().contains("`warehouse`"));
        assert_eq!(account.objects("ITEMS").await, ["T_APPEND", "T_STREAMING"]);
        account.admin(grant).await;
    }
    account
        .process()
        .maintain(&TableSpec { warehouse: Some("LATER".into()), ..spec(CurrentMode::Dynamic) })
        .await;
    assert_eq!(account.objects("ITEMS").await, ["T", "T_APPEND", "T_STREAMING"]);
}

#[tokio::test]
async fn what_is_not_ours_is_left_alone() {
    for (comment, said) in [("mine", "was not made by snowsink"), (r#"{"snowsink":3}"#, "later release")] {
        let (account, spec) = (Account::start().await, spec(CurrentMode::Dynamic));
        account.sql(&format!("CREATE VIEW ITEMS COMMENT = '{comment}' AS SELECT 7 AS ID")).await;
        let process = account.process();
        let problem = process.ddl.ensure(&spec, TOPIC, &items()).await.unwrap().health.problem.unwrap();
        assert!(problem.starts_with(r#""LOCAL"."PUBLIC"."ITEMS""#) && problem.contains(said), "{problem}");
        assert!(process.ddl.rebuild(&spec, false).await.is_err());

        let plan = process.ddl.drop_plan(&spec).await.unwrap();
        assert_eq!(plan.kept, [r#"view "LOCAL"."PUBLIC"."ITEMS""#]);
        process.ddl.drop(&spec, &plan).await.unwrap();
        assert_eq!(account.objects("ITEMS").await, ["T"]);
        assert_eq!(account.state(&spec, "ID").await, "7");
    }
}

#[tokio::test]
async fn a_first_late_change_adds_its_rule_in_place() {
    let (account, spec, process) = with_edited_changelog().await;
    account.append(&spec, "ID=2, __OP='D', __SOURCE_TS_MS=9").await;
    process.refresh(&spec).await;
    process.ensure(&spec, &with_late_changes()).await;
    account.append(&spec, "ID=2, BODY='late', __ORDER_HINT='late', __SOURCE_TS_MS=5").await;
    assert_eq!(process.refreshed(&spec, "ID, BODY").await, "1 a");
}

#[tokio::test]
async fn a_refresh_rereads_only_the_keys_of_late_changes() {
    let (account, spec, process) = with_edited_changelog().await;
    process.ensure(&spec, &with_late_changes()).await;
    for change in ["ID=2", "ID=3", "ID=3, __OP='U'"] {
        account.append(&spec, change).await;
    }
    process.refresh(&spec).await;
    let reread = "SELECT EMULATOR_CTE_ROWS:__SINK_REREAD \
        FROM TABLE(INFORMATION_SCHEMA.DYNAMIC_TABLE_REFRESH_HISTORY()) ORDER BY DATA_TIMESTAMP DESC LIMIT 1";
    // The key's four changes, and its row in `T`.
    for (change, rows) in [("ID=3, __OP='U'", "0"), ("ID=3, __OP='U', __ORDER_HINT='late'", "5")] {
        account.append(&spec, change).await;
        process.refresh(&spec).await;
        assert_eq!(account.sql(reread).await.data, [[Some(rows.into())]]);
    }
}
