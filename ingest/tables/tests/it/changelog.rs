//! The changelog and the pipe.

use snowsink_model::{ColumnType, Shape};
use snowsink_tables::{CurrentMode, TableSpec};

use super::account::{Account, with_table};
use super::{TOPIC, items, items_with, named, shape, spec};

const METADATA: &str = "__OP VARCHAR, __DELETED BOOLEAN, __SOURCE_TS_MS NUMBER, __POPSINK_TS_MS NUMBER, \
    __SNOWFLAKE_TS_MS NUMBER, __PARTITION NUMBER, __OFFSET NUMBER, __HASH NUMBER, __MEMBER VARCHAR";

#[tokio::test]
async fn columns_keep_their_source_names_and_a_known_shape_costs_no_statement() {
    let (account, spec) = (Account::start().await, spec(CurrentMode::Dynamic));
    let (process, odd) = (account.process(), items_with("O'\\\n\"É"));
    assert_eq!(process.ddl.observe(&spec).await.unwrap(), None);
    assert_eq!(process.ensure(&spec, &odd).await.columns, odd.columns);
    assert_eq!(account.process().ddl.observe(&spec).await.unwrap().unwrap(), odd.columns);
    process.statements();
    assert_eq!(process.ensure(&spec, &items()).await.columns, odd.columns);
    assert_eq!(process.statements(), [""; 0]);
}

#[tokio::test]
async fn a_column_that_exists_with_another_type_is_returned_as_it_is() {
    let (account, spec, _) = with_table(CurrentMode::Dynamic).await;
    let mut other = items();
    other.columns[1].ty = ColumnType::Date;
    assert_eq!(account.process().ensure(&spec, &other).await.columns, items().columns);
}

#[tokio::test]
async fn two_topics_share_a_table_only_by_configuration() {
    let (account, spec, first) = with_table(CurrentMode::Dynamic).await;
    for process in [&first, &account.process()] {
        let error = process.ddl.ensure(&spec, "crm.items", &items_with("OTHER")).await.unwrap_err();
        assert!(!error.is_transient());
        assert!(error.to_string().contains("shop.public.items and crm.items both map to"), "{error}");
        assert_eq!(process.changes(), [""; 0]);
    }
    let shared = TableSpec { shared: true, ..spec };
    account.process().ddl.ensure(&shared, "crm.items", &items()).await.unwrap();
}

#[tokio::test]
async fn a_table_named_like_another_one_s_changelog_leaves_it_alone() {
    let (account, spec) = (Account::start().await, spec(CurrentMode::Dynamic));
    let (process, clashing) = (account.table(&spec).await, named("ITEMS_APPEND", &spec));
    let problem = process.ddl.ensure(&clashing, "items_append", &items()).await.unwrap().health.problem;
    assert!(problem.unwrap().contains("belongs to another of snowsink's tables"));
    let plan = process.ddl.drop_plan(&clashing).await.unwrap();
    assert_eq!(plan.kept, [r#"table "LOCAL"."PUBLIC"."ITEMS_APPEND""#]);
}

#[tokio::test]
async fn another_suffix_than_the_pipe_s_is_refused() {
    let (account, spec, _) = with_table(CurrentMode::Dynamic).await;
    let (process, spec) = (account.process(), TableSpec { append_suffix: "_LOG".into(), ..spec });
    let error = process.ddl.ensure(&spec, TOPIC, &items()).await.unwrap_err();
    assert!(error.to_string().contains("loads ITEMS_APPEND, not ITEMS_LOG"), "{error}");
    assert!(process.ddl.observe(&spec).await.is_err() && process.ddl.drop_plan(&spec).await.is_err());
    assert_eq!(process.changes(), [""; 0]);
}

#[tokio::test]
async fn with_an_empty_suffix_the_changelog_has_the_table_s_name() {
    let account = Account::start().await;
    let spec = TableSpec { append_suffix: String::new(), ..spec(CurrentMode::Dynamic) };
    account.table(&spec).await;
    account.append(&spec, "ID=1, BODY='b'").await;
    assert_eq!(account.objects("ITEMS").await, ["T", "T_STREAMING"]);
    assert_eq!(account.state(&spec, "ID, BODY").await, "1 a, 1 b");
}

#[tokio::test]
async fn a_changelog_that_exists_gains_columns_and_stays_unmarked() {
    let (account, spec) = (Account::start().await, spec(CurrentMode::Dynamic));
    account.sql(&format!("CREATE TABLE ITEMS_APPEND (ID NUMBER(9,0), BODY VARCHAR(5), {METADATA})")).await;
    account.append(&spec, "ID=1, BODY='old'").await;
    let columns = account.process().ensure(&spec, &items_with("NOTE")).await.columns;
    assert_eq!(columns.iter().map(|column| column.limit).collect::<Vec<_>>(), [Some(9), Some(5), None]);

    // The key is known from T alone.
    let process = account.process();
    process.ddl.rebuild(&spec, false).await.unwrap();
    assert_eq!(account.state(&spec, "ID, BODY, NOTE").await, "1 old -");
    process.ddl.drop(&spec, &process.ddl.drop_plan(&spec).await.unwrap()).await.unwrap();
    assert_eq!(account.objects("ITEMS").await, ["T_APPEND"]);
}

#[tokio::test]
async fn under_another_owner_new_columns_are_left_to_schema_evolution() {
    let (account, spec) = (Account::start().await, spec(CurrentMode::Dynamic));
    account
        .admin(&format!(
            "CREATE TABLE ITEMS_APPEND (ID NUMBER, BODY VARCHAR, {METADATA}) \
             CHANGE_TRACKING = TRUE ENABLE_SCHEMA_EVOLUTION = TRUE;\n\
             GRANT SELECT, INSERT, EVOLVE SCHEMA ON TABLE ITEMS_APPEND TO ROLE INGEST"
        ))
        .await;
    let process = account.table(&spec).await;
    assert_eq!(process.ensure(&spec, &items_with("NOTE")).await.columns.len(), 3);

    account.admin("ALTER TABLE ITEMS_APPEND ADD COLUMN NOTE VARCHAR").await;
    account.append(&spec, "ID=2, BODY='b', NOTE='n'").await;
    account.sql("ALTER DYNAMIC TABLE ITEMS REFRESH").await;
    assert_eq!(process.refreshed(&spec, "ID, BODY, NOTE").await, "1 a -, 2 b n");

    account.admin("ALTER TABLE ITEMS_APPEND SET ENABLE_SCHEMA_EVOLUTION = FALSE").await;
    let error = account.process().ddl.ensure(&spec, TOPIC, &items_with("MORE")).await.unwrap_err();
    assert!(error.to_string().contains("add the column MORE"), "{error}");
}

#[tokio::test]
async fn a_table_of_other_rows_is_not_taken_for_a_changelog() {
    let (account, spec) = (Account::start().await, spec(CurrentMode::Dynamic));
    account.sql("CREATE TABLE ITEMS_APPEND (X NUMBER)").await;
    account.sql("INSERT INTO ITEMS_APPEND VALUES (1)").await;
    let process = account.process();
    let error = process.ddl.ensure(&spec, TOPIC, &items()).await.unwrap_err();
    assert!(error.to_string().contains("holds rows and is no changelog"), "{error}");
    assert_eq!(process.changes(), [""; 0]);
}

#[tokio::test]
async fn a_first_truncate_makes_no_current_state_until_a_row_tells_the_key() {
    let (account, spec) = (Account::start().await, spec(CurrentMode::Dynamic));
    let process = account.process();
    process.ensure(&spec, &Shape::default()).await;
    process.refresh(&spec).await;
    assert_eq!(account.objects("ITEMS").await, ["T_APPEND", "T_STREAMING"]);
    process.ensure(&spec, &items()).await;
    assert_eq!(account.objects("ITEMS").await, ["T", "T_APPEND", "T_STREAMING"]);
}

#[tokio::test]
async fn clustering_follows_the_setting_once_its_column_exists() {
    let account = Account::start().await;
    let clustered = TableSpec { cluster_by: vec!["day".into()], ..spec(CurrentMode::None) };
    let process = account.table(&clustered).await;
    process.ensure(&clustered, &shape(&["ID", "DAY"], &["ID"])).await;
    assert!(account.show("TABLES", "ITEMS_APPEND", "cluster_by").await.unwrap().contains("DAY"));
    process.maintain(&spec(CurrentMode::None)).await;
    assert_eq!(account.show("TABLES", "ITEMS_APPEND", "cluster_by").await.unwrap(), "");
}

#[tokio::test]
async fn a_backfill_leaves_the_table_to_the_first_topic() {
    let (account, spec) = (Account::start().await, spec(CurrentMode::None));
    let (process, shape) = (account.process(), items());
    for topic in ["", TOPIC, ""] {
        process.ddl.ensure(&spec, topic, &shape).await.unwrap();
    }
    let altered = process.statements().into_iter().filter(|sql| sql.starts_with("ALTER"));
    insta::assert_snapshot!("first_topic", super::statements::script(altered));
    assert_eq!(process.ddl.first_topic(&spec).await.unwrap().unwrap(), TOPIC);
    assert!(account.process().ddl.ensure(&spec, "crm.items", &shape).await.is_err());
}
