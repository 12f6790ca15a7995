//! Probes of plain SQL, and of streams.

use snowsink_snowflake::{Connection, ObjectName, Session};
use snowsink_tables::queries::probes;

use super::scratch::Finding::{Breaks, Differs};
use super::scratch::{NEEDS_REBUILDS, OrFinding, Outcome, Scratch};

pub async fn variant_array(scratch: &Scratch) -> Outcome {
    let consequence = Breaks("Current-state tables cannot be made; set current = \"none\"");
    let table = &scratch.spec.table;
    scratch.sql(probes::create_table(table, ", V VARIANT")).await?;
    scratch.sql(probes::insert_array(table)).await?;
    let found = scratch.select(probes::search_array(table)).await.or_finding(consequence)?;
    consequence.unless_equal(&found, "true,false")
}

pub async fn comments(scratch: &Scratch) -> Outcome {
    let table = &scratch.spec.table;
    let names: serde_json::Value = (0..1000).map(|number| format!("A_COLUMN'S_NAME_É_{number}")).collect();
    let long = names.to_string();
    let created = scratch.sql(probes::create_commented_table(table, &long)).await;
    created.or_finding(Differs("A table with a thousand columns cannot be set up"))?;
    let added = scratch.sql(probes::add_commented_column(table, "kept")).await;
    added.or_finding(Breaks("Columns cannot be added"))?;
    let described = scratch.sql(probes::describe(table)).await?;
    let kept = described.iter().next_back().and_then(|column| column.get("comment")).unwrap_or_default();
    Breaks("A column's type at the source is not remembered").unless_equal(kept, "kept")?;
    let consequence = Breaks("A wide table would not be known as snowsink's");
    match scratch.shown("TABLES", "comment").await? {
        shown if shown == long => Ok(()),
        shown => Err(consequence.because(format!("SHOW gives {} of {} bytes", shown.len(), long.len()))),
    }
}

/// On a table with one row.
async fn stream(scratch: &Scratch) -> Outcome<ObjectName> {
    let (table, stream) = (scratch.spec.changelog(), scratch.spec.stream());
    scratch.sql(probes::create_tracked_table(&table)).await?;
    scratch.sql(probes::insert(&table, 1)).await?;
    scratch.sql(probes::create_stream(&stream, &table)).await?;
    Ok(stream)
}

pub async fn initial_rows(scratch: &Scratch) -> Outcome {
    let stream = stream(scratch).await?;
    let found = scratch.select(probes::stream_has_data(&stream)).await?.to_lowercase();
    Breaks("After a rebuild, a table would be empty until its next change").unless_equal(&found, "true")
}

pub async fn stream_columns(scratch: &Scratch) -> Outcome {
    let (stream, table) = (stream(scratch).await?, scratch.spec.changelog());
    scratch.sql(probes::add_column(&table)).await?;
    let found = scratch.select(probes::select("ID, ADDED", &stream)).await.or_finding(NEEDS_REBUILDS)?;
    NEEDS_REBUILDS.unless_equal(&found, "1,NULL")
}

pub async fn concurrent_merges(scratch: &Scratch) -> Outcome {
    let (stream, table) = (stream(scratch).await?, &scratch.spec.table);
    scratch.sql(probes::create_table(table, ", TIMES NUMBER(38,0)")).await?;
    let merge = probes::counting_merge(table, &stream);
    let (first, second) = tokio::join!(scratch.sql(merge.clone()), scratch.sql(merge));
    first.or(second)?;
    let found = scratch.select(probes::select("ID, TIMES", table)).await?;
    Breaks("Use current = \"task\", under which merges never overlap").unless_equal(&found, "1,1")
}

pub async fn missing_warehouse(scratch: &Scratch) -> Outcome {
    let consequence = Differs("Loading stops while the warehouse is missing");
    let warehouse = Some(scratch.name("WAREHOUSE").name);
    let session = Session::new(Connection { warehouse, ..scratch.connection.clone() })?;
    match session.sql().execute(&probes::show("TABLES", &scratch.spec.table)).await {
        // Here the codes for a missing warehouse are the finding.
        Err(error) if error.sql_code().is_some() => Err(consequence.because(error)),
        shown => shown.map(drop).or_finding(consequence),
    }
}
