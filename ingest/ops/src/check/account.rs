//! Checks of the way into Snowflake: the credentials, the role, both hosts and the warehouse.

use snowsink_snowflake::{Connection, Credentials, ObjectName, Session, SqlClient};
use snowsink_tables::queries::account;
use snowsink_tables::{Grant, TableSpec};

use super::report::Report;

const ROLE_REFUSED: [&str; 2] = ["390186", "390189"];

pub struct Account {
    /// Names no database or warehouse, so that a missing one hides nothing else.
    pub sql: SqlClient,
    /// The exact name of the role in use.
    pub role: String,
    warehouse: Option<String>,
}

pub async fn sign_in(report: &mut Report, connection: &Connection) -> Option<Account> {
    let bare = Connection { database: None, schema: None, warehouse: None, ..connection.clone() };
    let session = report.passed("sign-in", Session::new(bare))?;
    let sql = session.sql();
    let answer = account::current_role(&sql).await;
    let is_role =
        answer.as_ref().is_err_and(|error| error.code().is_some_and(|code| ROLE_REFUSED.contains(&code)));
    let role = report.passed(if is_role { "role" } else { "sign-in" }, answer)?;
    let means = match &connection.credentials {
        Credentials::KeyPair(key) => format!("the key {}", key.fingerprint()),
        Credentials::AccessToken(_) => "an access token".into(),
        Credentials::OAuth { .. } => "an OAuth token".into(),
    };
    report.ok("sign-in", format!("{} accepts {means} for the user {}", connection.account, connection.user));
    report.ok("role", &role);

    if let Some(url) = report.passed("streaming", reach_ingest_host(&session, connection).await) {
        report.ok("streaming", format!("the ingest host {url} answers"));
    }
    report.passed("account", sql.binary_format().await);
    Some(Account { sql, role, warehouse: connection.warehouse.clone() })
}

/// Asks about a pipe that need not exist. Any answer but a refused token shows that the host can be reached.
async fn reach_ingest_host(
    session: &Session,
    connection: &Connection,
) -> Result<String, snowsink_snowflake::Error> {
    let streaming = session.streaming();
    let url = streaming.ingest_url().await?;
    let [database, schema] =
        [&connection.database, &connection.schema].map(|name| name.clone().unwrap_or_default());
    match streaming.statuses(&ObjectName::new(database, schema, "SNOWSINK_CHECK"), &["CHECK".into()]).await {
        Err(error) if matches!(error.status(), None | Some(401 | 407 | 500..)) => Err(error),
        _ => Ok(url),
    }
}

impl Account {
    /// Does not wake it.
    pub async fn check_warehouse(&self, report: &mut Report, specs: &[TableSpec]) {
        let is_needed = specs.iter().any(|spec| spec.mode().needs_warehouse());
        let lack = |report: &mut Report, finding: String| match is_needed {
            true => report.fail("warehouse", finding),
            false => report.warn(
                "warehouse",
                finding + ". `verify` needs one, as does a table whose channels have expired",
            ),
        };
        let Some(name) = &self.warehouse else {
            lack(report, "none is set".into());
            return report.fix("set `warehouse` under [snowflake]");
        };
        let Some(shown) = report.passed("warehouse", account::warehouse(&self.sql, name).await) else {
            return;
        };
        let Some(warehouse) = shown else {
            lack(report, format!("{name} does not exist, or the role {} may not see it", self.role));
            return report
                .fix(format!("correct `warehouse`, or {}", Grant::on_warehouse(name).statement(&self.role)));
        };
        if !warehouse.auto_resume {
            let finding =
                format!("{name} does not resume by itself, so refreshes fail while it is suspended");
            if warehouse.is_suspended {
                lack(report, finding)
            } else {
                report.warn("warehouse", finding)
            }
            report.fix(account::auto_resume_statement(name));
        } else {
            report.ok(
                "warehouse",
                format!("{name}, of size {}", warehouse.size.as_deref().unwrap_or("unknown")),
            );
        }
    }
}
