//! A crash before any statement, and a second process at any point of the first one's work.

use snowsink_tables::{CurrentMode, Keyless, TableSpec};

use super::account::{Account, Process, is_read, with_table};
use super::{items, items_with, named, shape, spec};

/// Does what Snowflake's scheduler may do at any moment, with whatever definition it finds.
async fn scheduled_refresh(account: &Account, spec: &TableSpec) {
    for sql in
        [format!("ALTER DYNAMIC TABLE {} REFRESH", spec.table), format!("EXECUTE TASK {}", spec.task())]
    {
        drop(account.try_sql(&sql).await);
    }
}

async fn assert_settled(account: &Account, spec: &TableSpec, columns: &str, state: &str) {
    assert_eq!(account.process().refreshed(spec, columns).await, state, "{}", spec.table);
}

async fn assert_nothing_is_left_over(account: &Account, spec: &TableSpec) {
    account.process().maintain(spec).await;
    let objects = account.objects(&spec.table.name).await;
    assert!(!objects.iter().any(|name| name.contains("CLONE")), "{objects:?}");
    assert_eq!(objects.contains(&"T_MERGE".into()), spec.current == CurrentMode::Task, "{objects:?}");
}

/// Crashes `work` before each of its statements in turn, on a table of its own that has the rows `1 a` and,
/// not yet refreshed, `2 b`. A restart must then get a row with a new column through.
async fn crash_everywhere(
    before: Option<CurrentMode>,
    after: CurrentMode,
    work: impl AsyncFn(&Process, &TableSpec),
) {
    let account = Account::start().await;
    let prepare = async |name: &str| {
        let wanted = named(name, &spec(after));
        if let Some(current) = before {
            account.table(&TableSpec { current, ..wanted.clone() }).await;
            account.append(&wanted, "ID=2, BODY='b'").await;
        }
        (account.process(), wanted)
    };
    let (process, undisturbed) = prepare("UNDISTURBED").await;
    work(&process, &undisturbed).await;
    let statements = process.statements();
    assert!(statements.iter().any(|sql| !is_read(sql)));

    // A crash after a statement that only reads leaves the same behind as one before it.
    for passed in (1..statements.len()).filter(|passed| !is_read(&statements[passed - 1])) {
        let (process, wanted) = prepare(&format!("T{passed}X")).await;
        assert!(process.interrupt(passed, work(&process, &wanted)).await.is_some());
        scheduled_refresh(&account, &wanted).await;
        account.process().ensure(&wanted, &items_with("NOTE")).await;
        account.append(&wanted, "ID=3, BODY='c', NOTE='n'").await;
        scheduled_refresh(&account, &wanted).await;
        let state = if before.is_some() { "1 a -, 2 b -, 3 c n" } else { "3 c n" };
        assert_settled(&account, &wanted, "ID, BODY, NOTE", state).await;
        assert_nothing_is_left_over(&account, &wanted).await;
    }
}

async fn add_a_column(process: &Process, spec: &TableSpec) {
    process.ensure(spec, &items_with("NOTE")).await;
}

#[tokio::test]
async fn a_crash_while_creating_is_repaired() {
    for mode in [CurrentMode::Dynamic, CurrentMode::Task] {
        crash_everywhere(None, mode, async |process, spec| drop(process.ensure(spec, &items()).await)).await;
    }
}

#[tokio::test]
async fn a_crash_while_adding_a_column_loses_no_value() {
    for mode in [CurrentMode::Dynamic, CurrentMode::Task] {
        crash_everywhere(Some(mode), mode, add_a_column).await;
    }
}

#[tokio::test]
async fn a_crash_on_the_way_through_a_clone_loses_no_value() {
    crash_everywhere(Some(CurrentMode::Dynamic), CurrentMode::Dynamic, async |process, spec| {
        process.refuse(&["CREATE OR ALTER"]);
        add_a_column(process, spec).await;
    })
    .await;
}

#[tokio::test]
async fn a_crash_while_rebuilding_or_merging_loses_no_row() {
    let mode = CurrentMode::Merge;
    crash_everywhere(Some(mode), mode, async |process, spec| process.ddl.rebuild(spec, false).await.unwrap())
        .await;
    crash_everywhere(Some(mode), mode, async |process, spec| assert!(process.ddl.merge(spec).await.unwrap()))
        .await;
}

#[tokio::test]
async fn a_crash_while_changing_the_mode_leaves_nothing_behind() {
    for (before, after) in
        [(CurrentMode::Task, CurrentMode::Dynamic), (CurrentMode::Dynamic, CurrentMode::Merge)]
    {
        crash_everywhere(Some(before), after, Process::maintain).await;
    }
}

#[tokio::test]
async fn two_processes_that_meet_different_new_columns_lose_no_value() {
    let account = Account::start().await;
    for mode in [CurrentMode::Dynamic, CurrentMode::Task] {
        for passed in 0.. {
            let spec = named(&format!("{mode:?}{passed}X"), &spec(mode));
            let (first, second) = (account.table(&spec).await, account.process());
            let Some(rest) = first.interrupt(passed, add_a_column(&first, &spec)).await else { break };
            second.ensure(&spec, &items_with("OTHER")).await;
            account.append(&spec, "ID=2, OTHER='x'").await;
            scheduled_refresh(&account, &spec).await;
            rest.await;
            account.append(&spec, "ID=3, NOTE='n'").await;
            account.append(&spec, "ID=4, OTHER='y'").await;
            scheduled_refresh(&account, &spec).await;
            assert_settled(&account, &spec, "ID, NOTE, OTHER", "1 - -, 2 - x, 3 n -, 4 - y").await;
        }
    }
}

#[tokio::test]
async fn a_merge_written_before_a_new_column_cannot_consume_its_values() {
    let account = Account::start().await;
    for passed in 0.. {
        let spec = named(&format!("T{passed}X"), &spec(CurrentMode::Merge));
        let first = account.table(&spec).await;
        account.append(&spec, "ID=2, BODY='b'").await;
        let Some(rest) = first.interrupt(passed, first.ddl.merge(&spec)).await else { break };
        add_a_column(&account.process(), &spec).await;
        account.append(&spec, "ID=3, NOTE='n'").await;
        drop(rest.await);
        assert_settled(&account, &spec, "ID, NOTE", "1 -, 2 -, 3 n").await;
    }
}

#[tokio::test]
async fn two_processes_that_merge_or_rebuild_at_once_count_each_row_once() {
    let account = Account::start().await;
    for passed in 0.. {
        let spec =
            TableSpec { keyless: Keyless::Count, ..named(&format!("T{passed}X"), &spec(CurrentMode::Merge)) };
        let first = account.process();
        first.ensure(&spec, &shape(&["BODY"], &[])).await;
        account.append(&spec, "BODY='a', __HASH=7").await;
        account.append(&spec, "BODY='a', __HASH=7").await;
        let Some(rest) = first.interrupt(passed, first.ddl.rebuild(&spec, false)).await else { break };
        account.process().ddl.merge(&spec).await.unwrap();
        rest.await.unwrap();
        assert_settled(&account, &spec, "BODY, __COUNT", "a 2").await;
    }
}

#[tokio::test]
async fn two_processes_cannot_both_claim_a_table_for_different_topics() {
    let account = Account::start().await;
    for passed in 0.. {
        let (first, shape) = (account.process(), items());
        let spec = named(&format!("T{passed}X"), &spec(CurrentMode::None));
        let Some(rest) = first.interrupt(passed, first.ddl.ensure(&spec, "a.items", &shape)).await else {
            break;
        };
        let second = account.process().ddl.ensure(&spec, "b.items", &shape).await;
        assert_ne!(rest.await.is_ok(), second.is_ok(), "after {passed} statements");
    }
}

#[tokio::test]
async fn a_table_that_waits_holds_up_neither_others_nor_its_own_known_rows() {
    let (_account, spec, process) = with_table(CurrentMode::Dynamic).await;
    let waiting = process.interrupt(0, process.ddl.rebuild(&spec, false)).await;
    process.ensure(&spec, &items()).await;
    process.ensure(&named("OTHER", &spec), &items()).await;

    // Rebuilds do take turns.
    process.statements();
    let other = named("OTHER", &spec);
    let second =
        tokio::time::timeout(std::time::Duration::from_millis(50), process.ddl.rebuild(&other, false));
    assert!(second.await.is_err() && process.statements().is_empty());
    waiting.unwrap().await.unwrap();
}
