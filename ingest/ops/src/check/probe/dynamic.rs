//! Probes of custom incremental dynamic tables. Each row records which definition merged it, which tells a
//! refresh that goes on from one that starts over.

use std::time::Duration;

use snowsink_snowflake::Error;
use snowsink_tables::queries::probes::{self, DynamicTable};

use super::scratch::Finding::{Breaks, Differs, Untested};
use super::scratch::{Consequence, NEEDS_REBUILDS, OrFinding, Outcome, Scratch};

const KINDS: &str = "DYNAMIC TABLES";

/// A source with one row, and a dynamic table that has merged it.
struct Fixture<'a> {
    scratch: &'a Scratch,
    dynamic: DynamicTable,
}

impl<'a> Fixture<'a> {
    async fn new(scratch: &'a Scratch) -> Outcome<Self> {
        let (table, source) = (scratch.spec.table.clone(), scratch.name("SOURCE"));
        let fixture =
            Self { scratch, dynamic: DynamicTable { table, source, warehouse: scratch.warehouse()? } };
        scratch.sql(probes::create_tracked_table(&fixture.dynamic.source)).await?;
        fixture.insert(1).await?;
        scratch.sql(fixture.dynamic.create()).await?;
        fixture.refresh().await?;
        Ok(fixture)
    }

    async fn insert(&self, id: u8) -> Result<(), Error> {
        self.scratch.sql(probes::insert(&self.dynamic.source, id)).await.map(drop)
    }

    async fn refresh(&self) -> Result<(), Error> {
        self.scratch.sql(self.dynamic.refresh()).await.map(drop)
    }

    async fn rows(&self) -> Result<String, Error> {
        self.scratch.select(probes::select("ID, GENERATION", &self.dynamic.table)).await
    }

    /// After row 2 has come and the table has been defined anew.
    async fn has_gone_on(&self, refused: Consequence<'_>, misses: Consequence<'_>) -> Outcome {
        self.refresh().await.or_finding(refused)?;
        let starts_over = Differs("The rows are right, and each new column costs a rebuild");
        match &*self.rows().await? {
            "1,2; 2,2" => Err(starts_over.because("the refresh started over")),
            found => misses.unless_equal(found, "1,1; 2,2"),
        }
    }
}

pub async fn alter_continues(scratch: &Scratch) -> Outcome {
    let fixture = Fixture::new(scratch).await?;
    fixture.insert(2).await?;
    let defined = scratch.sql(fixture.dynamic.create_or_alter()).await;
    defined.or_finding(Differs("snowsink adds columns through a clone, or else by a rebuild"))?;
    if fixture.rows().await.is_ok_and(|rows| rows == "1,1; 2,1") {
        return Err(Untested("a scheduled refresh came in between".into()));
    }
    fixture.has_gone_on(NEEDS_REBUILDS, NEEDS_REBUILDS).await
}

pub async fn clone_backfill(scratch: &Scratch) -> Outcome {
    let refused = Differs("If CREATE OR ALTER is refused too, each new column costs a rebuild");
    let (fixture, clone) = (Fixture::new(scratch).await?, scratch.name("CLONE"));
    scratch.sql(fixture.dynamic.suspend()).await?;
    let refreshed_ms = scratch.show(KINDS).await?.iter().find_map(|row| row.timestamp_ms("data_timestamp"));
    let refreshed_ms = refreshed_ms.ok_or(Untested("SHOW gives no data_timestamp".into()))?;
    fixture.insert(2).await?;
    scratch.sql(probes::create_clone(&clone, &scratch.spec.table)).await.or_finding(refused)?;
    scratch.sql(probes::add_column(&clone)).await?;
    scratch.sql(fixture.dynamic.replace_from(&clone, refreshed_ms)).await.or_finding(refused)?;
    fixture.has_gone_on(refused, refused).await
}

pub async fn alter_lag(scratch: &Scratch) -> Outcome {
    let fixture = Fixture::new(scratch).await?;
    for statement in fixture.dynamic.set_lag_and_warehouse() {
        scratch.sql(statement).await.or_finding(Differs("snowsink uses CREATE OR ALTER instead"))?;
    }
    let lag = scratch.shown(KINDS, "target_lag").await?.to_uppercase();
    Breaks("Run `snowsink rebuild` after changing the lag").unless_equal(&lag, "DOWNSTREAM")
}

pub async fn alter_comment(scratch: &Scratch) -> Outcome {
    let consequence = Differs("The rows are right, but each periodic check shows an error");
    let table = Fixture::new(scratch).await?.dynamic.table;
    scratch.sql(probes::set_comment("DYNAMIC TABLE", &table, "changed")).await.or_finding(consequence)?;
    consequence.unless_equal(&scratch.shown(KINDS, "comment").await?, "changed")
}

pub async fn upstream_column(scratch: &Scratch) -> Outcome {
    let fixture = Fixture::new(scratch).await?;
    scratch.sql(probes::add_column(&fixture.dynamic.source)).await?;
    fixture.insert(2).await?;
    let refused = Differs("snowsink defines the table anew at once, so at most one refresh fails");
    fixture.refresh().await.or_finding(refused)?;
    NEEDS_REBUILDS.unless_equal(&fixture.rows().await?, "1,1; 2,1")
}

pub async fn refresh_waits(scratch: &Scratch) -> Outcome {
    let consequence =
        Differs("It may be chance. Otherwise the warehouse runs more often than the lag suggests");
    let fixture = Fixture::new(scratch).await?;
    fixture.insert(2).await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    consequence.unless_equal(&fixture.rows().await?, "1,1")
}

pub async fn idle_refresh(scratch: &Scratch) -> Outcome {
    let consequence = Differs("An idle table wakes the warehouse at each lag; `task` and `merge` do not");
    let fixture = Fixture::new(scratch).await?;
    fixture.refresh().await?;
    consequence.unless_equal(&scratch.select(fixture.dynamic.last_action()).await?, "NO_DATA")
}

pub async fn scheduling_state(scratch: &Scratch) -> Outcome {
    let fixture = Fixture::new(scratch).await?;
    let running = scratch.shown(KINDS, "scheduling_state").await?;
    scratch.sql(fixture.dynamic.suspend()).await?;
    let shown = scratch.shown(KINDS, "scheduling_state").await?;
    if !shown.to_uppercase().contains("SUSPENDED") {
        return Err(Breaks(format!("a suspended table shows as [{shown}], so snowsink would not resume it")));
    }
    Differs("That does no harm").unless_equal(&running, "RUNNING")
}
