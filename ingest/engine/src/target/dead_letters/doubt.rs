//! A table is in doubt until its dead letters have been replayed.

use snowsink_tables::Doubt;

use crate::fault::Fault;
use crate::settings::Route;
use crate::target::api::{Answer, Snowflake};

/// The first doubt is for a crash after `store`, and the second for a replay that ends before it.
pub async fn in_doubt(
    snowflake: &impl Snowflake,
    route: &Route,
    store: impl Answer<()>,
) -> Result<(), Fault> {
    snowflake.raise_doubt(&route.spec, Doubt::DeadLetters).await?;
    store.await?;
    snowflake.raise_doubt(&route.spec, Doubt::DeadLetters).await
}
