//! An emulator, and sink processes whose statements a test can watch, refuse and interrupt.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use snowsink_emulator::{self as emulator, Emulator, Options};
use snowsink_model::Shape;
use snowsink_snowflake::{Connection, Credentials, Error, PrivateKey, Row, Rows, Session, SqlClient};
use snowsink_tables::{CurrentMode, Ddl, Ensured, Execute, TableSpec};
use tempfile::TempDir;
use tokio::sync::Notify;

use super::TOPIC;

/// An account whose table `ITEMS` has the refreshed row `1 a`, and the process that made it.
pub async fn with_table(mode: CurrentMode) -> (Account, TableSpec, Process) {
    let (account, spec) = (Account::start().await, super::spec(mode));
    let process = account.table(&spec).await;
    (account, spec, process)
}

pub struct Account {
    sql: SqlClient,
    admin: SqlClient,
    next_offset: AtomicI64,
    _running: (Emulator, TempDir),
}

impl Account {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let emulator = Emulator::start(Options::new(folder.path())).await.unwrap();
        let client = |role: &str| {
            let key = PrivateKey::parse(&emulator.endpoint().private_key_pem, None).unwrap();
            let connection = Connection {
                url: Some(emulator.endpoint().url.clone()),
                role: Some(role.into()),
                database: Some(emulator::DATABASE.into()),
                schema: Some(emulator::SCHEMA.into()),
                warehouse: Some(emulator::WAREHOUSE.into()),
                ..Connection::new(emulator::ACCOUNT, emulator::USER, Credentials::KeyPair(key))
            };
            Session::new(connection).unwrap().sql()
        };
        let (sql, admin) = (client(emulator::ROLE), client("ACCOUNTADMIN"));
        Self { sql, admin, next_offset: AtomicI64::new(0), _running: (emulator, folder) }
    }

    /// A process that has just started, and so remembers nothing.
    pub fn process(&self) -> Process {
        let proxy = Proxy { sql: self.sql.clone(), state: Arc::default() };
        Process { ddl: Ddl::new(proxy.clone()), proxy }
    }

    /// Runs statements as the administrator, and returns the last one's result.
    pub async fn admin(&self, statements: &str) -> Rows {
        let mut rows = Rows::default();
        for sql in statements.split(";\n") {
            rows = self.admin.execute(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        }
        rows
    }

    /// Runs a statement with the sink's role.
    pub async fn sql(&self, sql: &str) -> Rows {
        self.try_sql(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub async fn try_sql(&self, sql: &str) -> Result<Rows, Error> {
        self.sql.execute(sql).await
    }

    /// Appends a change, written as `ID=1, BODY='a'`. By default it is an insert, later than all before it.
    pub async fn append(&self, spec: &TableSpec, change: &str) {
        let offset = self.next_offset.fetch_add(1, Ordering::Relaxed).to_string();
        let cells: Vec<_> = change.split(", ").map(|cell| cell.split_once('=').unwrap()).collect();
        let op = cells.iter().find(|(name, _)| *name == "__OP").map_or("'C'", |(_, op)| op);
        let defaults = [
            ("__OP", op),
            ("__DELETED", if op == "'D'" { "TRUE" } else { "FALSE" }),
            ("__HASH", if op == "'T'" { "NULL" } else { &offset }),
            ("__PARTITION", "0"),
            ("__OFFSET", &offset),
            ("__SOURCE_TS_MS", &offset),
            ("__POPSINK_TS_MS", &offset),
            ("__SNOWFLAKE_TS_MS", &offset),
        ];
        let cells = cells.into_iter().chain(defaults).unique_by(|(name, _)| *name);
        let (names, values): (Vec<_>, Vec<_>) = cells.unzip();
        let (names, values) = (names.join(", "), values.join(", "));
        self.sql(&format!("INSERT INTO {} ({names}) SELECT {values}", spec.changelog())).await;
    }

    pub async fn state(&self, spec: &TableSpec, columns: &str) -> String {
        state(&self.sql, spec, columns).await
    }

    /// One column of what SHOW says of an object.
    pub async fn show(&self, kinds: &str, name: &str, column: &str) -> Option<String> {
        let rows = self.admin(&format!("SHOW {kinds} IN SCHEMA LOCAL.PUBLIC")).await;
        rows.iter().find(|row| row.get("name") == Some(name)).map(|row| row.get(column).unwrap_or("").into())
    }

    /// The names of all objects that start with `prefix`.
    pub async fn objects(&self, prefix: &str) -> Vec<String> {
        let mut names = Vec::new();
        for kinds in ["OBJECTS", "PIPES", "STREAMS", "TASKS"] {
            let rows = self.admin(&format!("SHOW {kinds} IN SCHEMA LOCAL.PUBLIC")).await;
            let suffixes = rows.iter().filter_map(|row| row.get("name")?.strip_prefix(prefix));
            names.extend(suffixes.map(|suffix| format!("T{suffix}")));
        }
        names.into_iter().sorted().dedup().collect()
    }

    /// A table with the refreshed row `1 a`.
    pub async fn table(&self, spec: &TableSpec) -> Process {
        let process = self.process();
        process.ensure(spec, &super::items()).await;
        self.append(spec, "ID=1, BODY='a'").await;
        process.refresh(spec).await;
        process.changes();
        process
    }

    /// Turns `1 a` into `1 reread` in the changelog alone, so that `T` shows whether it read that row again.
    pub async fn edit_changelog(&self, spec: &TableSpec) {
        self.sql(&format!("UPDATE {} SET BODY = 'reread' WHERE ID = 1", spec.changelog())).await;
    }
}

/// The current state, as in `1 a, 2 -`.
async fn state(sql: &SqlClient, spec: &TableSpec, columns: &str) -> String {
    let rows =
        sql.execute(&format!("SELECT {columns} FROM {} ORDER BY {columns}", spec.table)).await.unwrap();
    let row = |row: Row<'_>| row.texts().map(|text| text.unwrap_or("-".into())).join(" ");
    rows.iter().map(row).join(", ")
}

#[derive(Default)]
struct ProxyState {
    statements: Mutex<Vec<String>>,
    refused: Mutex<Vec<&'static str>>,
    /// Whether `CREATE OR ALTER` sets its comment and then fails.
    alters_halfway: AtomicBool,
    /// How many more statements pass before one waits.
    until_pause: Mutex<Option<usize>>,
    stale_after_s: Mutex<Option<i64>>,
    paused: Notify,
    resumed: Notify,
}

#[derive(Clone)]
pub struct Proxy {
    sql: SqlClient,
    state: Arc<ProxyState>,
}

impl Execute for Proxy {
    async fn execute(&self, sql: &str) -> Result<Rows, Error> {
        let state = &self.state;
        let pauses = {
            let mut left = state.until_pause.lock().unwrap();
            let before = *left;
            *left = before.and_then(|left| left.checked_sub(1));
            before == Some(0)
        };
        if pauses {
            state.paused.notify_one();
            state.resumed.notified().await;
        }
        state.statements.lock().unwrap().push(sql.into());
        let mut is_refused = state.refused.lock().unwrap().iter().any(|words| sql.contains(words));
        if sql.starts_with("CREATE OR ALTER") && state.alters_halfway.load(Ordering::Relaxed) {
            let name = sql.split_whitespace().find(|word| word.starts_with('"')).unwrap();
            let comment = sql.lines().find(|line| line.starts_with("COMMENT = ")).unwrap();
            self.sql.execute(&format!("ALTER DYNAMIC TABLE {name} SET {comment}")).await.unwrap();
            is_refused = true;
        }
        let mut rows = self.sql.execute(if is_refused { "REFUSE THIS" } else { sql }).await?;
        let column = rows.columns.iter().position(|column| column.name == "stale_after");
        if let (Some(column), Some(seconds)) = (column, *state.stale_after_s.lock().unwrap()) {
            rows.data.iter_mut().for_each(|row| row[column] = Some(format!("{seconds}.000000000")));
        }
        Ok(rows)
    }
}

pub fn is_read(sql: &str) -> bool {
    ["SHOW", "DESCRIBE", "SELECT"].iter().any(|verb| sql.starts_with(verb))
}

pub struct Process {
    pub ddl: Ddl<Proxy>,
    proxy: Proxy,
}

impl Process {
    /// Fails on any trouble with `T`.
    pub async fn ensure(&self, spec: &TableSpec, shape: &Shape) -> Ensured {
        let ensured = self.ddl.ensure(spec, TOPIC, shape).await.unwrap();
        assert_eq!(ensured.health.problem, None);
        ensured
    }

    pub async fn maintain(&self, spec: &TableSpec) {
        assert_eq!(self.ddl.maintain(spec).await.unwrap().problem, None);
    }

    pub async fn refresh(&self, spec: &TableSpec) {
        self.ddl.refresh(spec).await.unwrap();
    }

    /// Refreshes, and then gives the current state.
    pub async fn refreshed(&self, spec: &TableSpec, columns: &str) -> String {
        self.refresh(spec).await;
        state(&self.proxy.sql, spec, columns).await
    }

    /// From now on, a statement with any of these words is a syntax error.
    pub fn refuse(&self, words: &[&'static str]) {
        *self.proxy.state.refused.lock().unwrap() = words.to_vec();
    }

    pub fn fail_alters_halfway(&self) {
        self.proxy.state.alters_halfway.store(true, Ordering::Relaxed);
    }

    pub fn see_streams_go_stale_at(&self, seconds: i64) {
        *self.proxy.state.stale_after_s.lock().unwrap() = Some(seconds);
    }

    /// Every statement since the last call.
    pub fn statements(&self) -> Vec<String> {
        std::mem::take(&mut self.proxy.state.statements.lock().unwrap())
    }

    /// The first words of each statement since the last call that does more than read.
    pub fn changes(&self) -> Vec<String> {
        let words = |sql: String| sql.split('"').next().unwrap().trim().to_string();
        self.statements().into_iter().filter(|sql| !is_read(sql)).map(words).collect()
    }

    /// Runs `work` until it is about to send a statement after `passed` others, and returns the rest of it.
    /// Dropping that is a crash. `None` if the work ended first.
    pub async fn interrupt<F: Future>(
        &self,
        passed: usize,
        work: F,
    ) -> Option<impl Future<Output = F::Output>> {
        let state = self.proxy.state.clone();
        *state.until_pause.lock().unwrap() = Some(passed);
        let mut work = Box::pin(work);
        tokio::select! {
            _ = &mut work => return None,
            () = state.paused.notified() => {}
        }
        Some(async move {
            state.resumed.notify_one();
            work.await
        })
    }
}
