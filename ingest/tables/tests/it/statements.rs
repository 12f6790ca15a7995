//! The SQL for a new table, so that a change to it shows in review. tests/test_statements.py parses these snapshots.

use std::fmt::Display;

use snowsink_model::{Shape, Traits};
use snowsink_snowflake::{Error, ObjectName, Rows};
use snowsink_tables::{CurrentMode, Ddl, Deletes, Execute, Keyless, Order, TableSpec};

use super::{TOPIC, items, shape, spec};

#[derive(Clone)]
pub struct EmptyAccount;

impl Execute for EmptyAccount {
    async fn execute(&self, sql: &str) -> Result<Rows, Error> {
        assert!(sql.starts_with("SHOW "), "planning ran {sql}");
        Ok(Rows::default())
    }
}

/// All but the first `skip` statements.
async fn planned(spec: &TableSpec, shape: &Shape, skip: usize) -> String {
    let (steps, problem) = Ddl::new(EmptyAccount).plan(spec, Some((TOPIC, shape))).await.unwrap();
    assert_eq!(problem, None);
    script(steps.iter().skip(skip).map(|step| step.sql.as_str()))
}

/// Statements as one text, without what differs from run to run.
pub fn script(statements: impl IntoIterator<Item = impl Display>) -> String {
    let mut text = statements.into_iter().map(|sql| format!("{sql};\n\n")).collect::<String>();
    for field in ["\"build\":\"", "\"sql\":\"", "\"shown\":\"", "\"changelog\":\"1", "__CLONE_"] {
        let mut parts = text.split(field);
        let first = parts.next().unwrap().to_string();
        text = parts.fold(first, |text, part| format!("{text}{field}…{}", &part[part.find('"').unwrap()..]));
    }
    match text.split_once("TIMESTAMP => '") {
        Some((before, after)) => format!("{before}TIMESTAMP => '…{}", &after[after.find('+').unwrap()..]),
        None => text,
    }
}

#[tokio::test]
async fn dynamic_table() {
    insta::assert_snapshot!(planned(&spec(CurrentMode::Dynamic), &items(), 0).await);
}

#[tokio::test]
async fn each_rule_and_option() {
    let (dynamic, task) = (spec(CurrentMode::Dynamic), spec(CurrentMode::Task));
    let counted = TableSpec { keyless: Keyless::Count, ..dynamic.clone() };
    let soft = TableSpec { deletes: Deletes::Soft, order: Order::Log, shared: true, ..task.clone() };
    let history = TableSpec { history: true, target_lag_minutes: 0, ..spec(CurrentMode::DynamicQuery) };
    let toast = Traits { placeholders: ["BODY".into()].into(), ..Traits::default() };
    let truncates = Traits { truncates: true, ..toast.clone() };
    let resends = Traits { late_changes: true, key_updates: true, placeholders_across_keys: true, ..toast };
    for (name, spec, shape) in [
        ("toast_and_truncates", &dynamic, Shape { traits: truncates, ..items() }),
        ("resends_and_key_updates", &task, Shape { traits: resends, ..items() }),
        ("copies", &dynamic, shape(&["URL"], &[])),
        ("counted_rows", &counted, shape(&["URL"], &[])),
        ("task_with_soft_deletes_in_log_order", &soft, items()),
        ("query_with_history", &history, items()),
    ] {
        insta::assert_snapshot!(name, planned(spec, &shape, 2).await);
    }
}

#[tokio::test]
async fn a_plain_table_of_2000_columns_has_one_window_and_under_a_megabyte_of_sql() {
    let names: Vec<_> = (1..2000).map(|at| format!("A_COLUMN_WITH_A_LONG_NAME_{at}")).collect();
    let columns: Vec<_> = names.iter().map(String::as_str).chain(["ID"]).collect();
    let sql = planned(&spec(CurrentMode::Dynamic), &shape(&columns, &["ID"]), 2).await;
    assert!(sql.len() < 1_000_000, "{}", sql.len());
    assert_eq!(sql.matches(" OVER (").count(), 1);
}

#[tokio::test]
async fn view_with_odd_names_and_a_retyped_key() {
    let table = ObjectName::new("my db", "it's", "a\"; DROP");
    let spec =
        TableSpec { table, before_image: true, cluster_by: vec!["order".into()], ..spec(CurrentMode::View) };
    let shape = shape(&["ID", "ID__2", "ORDER", "O'\\\n\"K"], &["ORDER", "ID__2"]);
    insta::assert_snapshot!(planned(&spec, &shape, 0).await);
}
