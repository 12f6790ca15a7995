//! The other ways to keep the current state.

use snowsink_tables::{CurrentMode, TableSpec};

use super::account::{Account, with_table};
use super::statements::script;
use super::{MODES, TOPIC, items, items_with, named, shape, spec};

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[tokio::test]
async fn starting_again_changes_nothing_and_wakes_no_warehouse() {
    let account = Account::start().await;
    for mode in MODES {
        let spec = TableSpec { history: true, ..named(&format!("{mode:?}"), &spec(mode)) };
        account.table(&spec).await.maintain(&spec).await;
        let process = account.process();
        process.maintain(&spec).await;
        process.ensure(&spec, &items()).await;
        let statements = process.statements();
        let is_free =
            |sql: &String| ["SHOW", "DESCRIBE", "SELECT SYSTEM$"].iter().any(|verb| sql.starts_with(verb));
        assert!(statements.iter().all(is_free), "{statements:#?}");
    }
}

#[tokio::test]
async fn each_mode_works_with_exactly_the_grants_that_it_lists() {
    for mode in MODES {
        let account = Account::start().await;
        let spec = TableSpec { history: true, ..spec(mode) };
        account.admin("REVOKE ALL ON SCHEMA LOCAL.PUBLIC FROM ROLE INGEST;\nREVOKE EXECUTE TASK ON ACCOUNT FROM ROLE INGEST").await;
        for grant in spec.grants() {
            account.admin(&format!("GRANT {} ON {} TO ROLE INGEST", grant.privilege, grant.on)).await;
        }
        account.table(&spec).await;
        assert_eq!(account.state(&spec, "ID, BODY").await, "1 a");
    }
}

#[tokio::test]
async fn a_change_of_mode_is_a_rebuild_that_the_plan_shows_first() {
    let account = Account::start().await;
    let process = account.table(&spec(CurrentMode::View)).await;
    let mut heads = Vec::new();
    for mode in MODES {
        let spec = spec(mode);
        let (steps, _) = process.ddl.plan(&spec, None).await.unwrap();
        assert!(steps.iter().any(|step| step.action.ends_with("as its mode has changed")), "{steps:?}");
        assert_eq!(process.changes(), [""; 0]);
        process.maintain(&spec).await;
        let ran = process.changes();
        assert!(steps.iter().zip(&ran).all(|(step, ran)| step.sql.starts_with(ran)), "{ran:?}");
        heads.extend(steps.into_iter().map(|step| step.sql).filter(|sql| !sql.contains('\n')));

        assert_eq!(process.refreshed(&spec, "ID, BODY").await, "1 a");
        assert_eq!(process.ddl.status(&spec).await.unwrap().mode, Some(mode));
        process.changes();
    }
    assert_eq!(account.objects("ITEMS").await, ["T", "T_APPEND", "T_STREAMING"]);
    insta::assert_snapshot!("mode_changes", script(heads));
}

#[tokio::test]
async fn rebuild_latest_and_drop_know_each_mode() {
    let account = Account::start().await;
    for mode in MODES {
        let spec = TableSpec { history: true, ..spec(mode) };
        account.table(&spec).await;
        account.edit_changelog(&spec).await;
        let process = account.process();
        process.ddl.rebuild(&spec, false).await.unwrap();
        assert_eq!(account.state(&spec, "ID, BODY").await, "1 reread");
        assert_eq!(account.state(&named("ITEMS_HISTORY", &spec), "BODY, __IS_CURRENT").await, "reread true");

        let latest = process.ddl.latest(&spec).await.unwrap().unwrap();
        let stored = account.sql(&format!("SELECT {} FROM ITEMS", latest.columns.join(", "))).await;
        assert_eq!(account.sql(&latest.query).await.data, stored.data);

        // Whatever the configuration says by then.
        let spec = super::spec(CurrentMode::None);
        process.ddl.drop(&spec, &process.ddl.drop_plan(&spec).await.unwrap()).await.unwrap();
        assert_eq!(account.objects("ITEMS").await, [""; 0]);
    }
}

#[tokio::test]
async fn an_idle_table_is_not_merged_and_a_failed_merge_loses_nothing() {
    let (account, spec, process) = with_table(CurrentMode::Merge).await;
    assert!(!process.ddl.merge(&spec).await.unwrap());
    assert_eq!(process.statements().len(), 1);

    account.append(&spec, "ID=2, BODY='b'").await;
    process.refuse(&["MERGE INTO"]);
    assert!(process.ddl.merge(&spec).await.is_err());
    process.refuse(&[]);
    assert!(process.ddl.merge(&spec).await.unwrap());
    assert_eq!(account.state(&spec, "ID, BODY").await, "1 a, 2 b");
}

#[tokio::test]
async fn a_schema_change_with_unmerged_rows_takes_effect_between_merges() {
    let account = Account::start().await;
    for mode in [CurrentMode::Merge, CurrentMode::Task] {
        let spec = named(&format!("{mode:?}"), &spec(mode));
        let process = account.table(&spec).await;
        account.edit_changelog(&spec).await;
        account.append(&spec, "ID=2, BODY='b'").await;
        process.ensure(&spec, &items_with("NOTE")).await;
        account.append(&spec, "ID=3, BODY='c', NOTE='n'").await;
        match mode {
            CurrentMode::Task => drop(account.sql(&format!("EXECUTE TASK {}", spec.task())).await),
            _ => assert!(process.ddl.merge(&spec).await.unwrap()),
        }
        assert_eq!(account.state(&spec, "ID, BODY, NOTE").await, "1 a -, 2 b -, 3 c n");
        assert_eq!(process.ddl.status(&spec).await.unwrap().generation, Some(2));
    }
}

#[tokio::test]
async fn a_stale_stream_is_rebuilt_at_the_next_merge_and_the_rows_stay_until_then() {
    let (account, spec, process) = with_table(CurrentMode::Merge).await;
    account.append(&spec, "ID=2, BODY='b'").await;
    let keep = |days| {
        format!(
            "ALTER TABLE ITEMS_APPEND SET DATA_RETENTION_TIME_IN_DAYS = 0 MAX_DATA_EXTENSION_TIME_IN_DAYS = {days}"
        )
    };
    account.sql(&keep(0)).await;
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    assert_eq!(process.ddl.maintain(&spec).await.unwrap().state.unwrap(), "STALE");
    assert_eq!(account.state(&spec, "ID, BODY").await, "1 a");

    // The new stream gets its usual life, once the merge has seen the stale one.
    process.statements();
    let mut rest = None;
    for passed in 0.. {
        rest = process.interrupt(passed, process.ddl.merge(&spec)).await;
        if process.changes() == ["DROP STREAM IF EXISTS"] {
            break;
        }
        rest = None;
    }
    account.sql(&keep(14)).await;
    assert!(rest.unwrap().await.unwrap());
    assert_eq!(account.state(&spec, "ID, BODY").await, "1 a, 2 b");
}

#[tokio::test]
async fn a_stream_about_to_go_stale_is_merged_whatever_the_schedule() {
    let (account, spec, process) = with_table(CurrentMode::Merge).await;
    account.append(&spec, "ID=2, BODY='b'").await;
    process.maintain(&spec).await;
    assert_eq!(account.state(&spec, "ID").await, "1");
    process.see_streams_go_stale_at(now_ms() / 1000 + 3600);
    process.maintain(&spec).await;
    assert_eq!(account.state(&spec, "ID").await, "1, 2");
}

#[tokio::test]
async fn merges_wait_for_a_backfill_in_another_process_until_it_ends_or_lapses() {
    let (account, spec) = (Account::start().await, spec(CurrentMode::Merge));
    let (sink, backfill) = (account.table(&spec).await, account.process());
    for ends in [true, false] {
        backfill.ddl.hold_merges(&spec, Some(now_ms() + 600_000)).await.unwrap();
        account.append(&spec, "ID=2, BODY='b'").await;
        assert!(!sink.ddl.merge(&spec).await.unwrap());
        assert_eq!(sink.ddl.maintain(&spec).await.unwrap().state.unwrap(), "HELD");
        match ends {
            true => backfill.ddl.rebuild(&spec, false).await.unwrap(),
            false => backfill.ddl.hold_merges(&spec, Some(now_ms() - 1)).await.unwrap(),
        }
        account.append(&spec, "ID=3, BODY='c'").await;
        assert!(sink.ddl.merge(&spec).await.unwrap());
    }
}

#[tokio::test]
async fn a_task_follows_its_schedule_and_runs_unless_it_is_held() {
    let (account, spec, process) = with_table(CurrentMode::Task).await;
    let task = async |column| account.show("TASKS", "ITEMS_MERGE", column).await.unwrap();
    process.ddl.hold_merges(&spec, Some(now_ms() + 600_000)).await.unwrap();
    assert_eq!(task("state").await, "suspended");
    process.statements();
    process.ddl.hold_merges(&spec, None).await.unwrap();
    let altered = process.statements().into_iter().filter(|sql| sql.starts_with("ALTER"));
    insta::assert_snapshot!("release", script(altered));
    assert_eq!(task("state").await, "started");

    let spec =
        TableSpec { schedule: Some("0 9 * * MON".into()), time_zone: Some("Europe/Paris".into()), ..spec };
    process.maintain(&spec).await;
    assert_eq!(
        [task("schedule").await, task("state").await],
        ["USING CRON 0 9 * * MON Europe/Paris", "started"]
    );
}

#[tokio::test]
async fn by_option_a_dropped_column_is_renamed_and_renamed_back() {
    let account = Account::start().await;
    let spec = TableSpec { rename_dropped_columns: true, ..spec(CurrentMode::Merge) };
    let (process, without) = (account.table(&spec).await, shape(&["ID"], &["ID"]));
    // The third is from a partition that lags.
    let told = [(&without, 20, true), (&without, 25, true), (&items(), 10, true), (&items(), 30, false)];
    for (shape, as_of_ms, is_dropped) in told {
        process.ddl.ensure_as_of(&spec, TOPIC, shape, Some(as_of_ms)).await.unwrap();
        account.append(&spec, "ID=2").await;
        account.process().refresh(&spec).await;
        let columns = if is_dropped { "ID, BODY__SNOWFLAKE_DELETED" } else { "ID, BODY" };
        assert_eq!(account.state(&spec, columns).await, "1 a, 2 -");
    }
}

#[tokio::test]
async fn trouble_with_the_history_does_not_stop_the_merges() {
    let (account, spec, process) = with_table(CurrentMode::Merge).await;
    account.sql("CREATE TABLE ITEMS_HISTORY (MINE NUMBER)").await;
    account.append(&spec, "ID=2, BODY='b'").await;
    let error = process.ddl.merge(&TableSpec { history: true, ..spec.clone() }).await.unwrap_err();
    assert!(error.to_string().contains("ITEMS_HISTORY"), "{error}");
    assert_eq!(account.state(&spec, "ID").await, "1, 2");
}
