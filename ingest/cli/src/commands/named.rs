//! Tables that are named on the command line.

use snowsink_engine::settings::{Route, Router};
use snowsink_tables::Ddl;

use crate::config::Routing;
use crate::usage;

/// The settings that a run would use for this table.
pub async fn route(routing: &Routing, ddl: &Ddl, typed: &str) -> anyhow::Result<Route> {
    let table = routing.table_named(typed).ok_or_else(|| {
        usage(format!("`{typed}` is no table name; write T, SCHEMA.T or DATABASE.SCHEMA.T"))
    })?;
    // An entry whose name is made of captures is found only through a topic.
    let topic = ddl.first_topic(&routing.route_to(&table).spec).await?;
    routing.learn(&mut topic.as_deref().into_iter());
    Ok(routing.route_to(&table))
}
