//! Probes of plain SQL, and of streams.

use snowsink_snowflake::{Connection, ObjectName, Session};
use snowsink_tables::queries::probes;

use super::scratch::Finding::{Breaks, Differs};
use super::scratch::{Judge, Outcome, Scratch, expect};

pub async fn variant_array(scratch: &Scratch) -> Outcome {
    const CONSEQUENCE: &str = "Current-state tables cannot be made; set current = \"none\"";
    let table = &scratch.spec.table;
    scratch.sql(probes::create_table(table, ", V VARIANT")).await?;
    scratch.sql(probes::insert_array(table)).await?;
    let query = probes::search_array(table);
    expect(&scratch.select(query).await.or_else_it(Breaks, CONSEQUENCE)?, "true,false", Breaks, CONSEQUENCE)
}

pub async fn comments(scratch: &Scratch) -> Outcome {
    const CONSEQUENCE: &str = "A table with a thousand columns cannot be set up";
    let table = &scratch.spec.table;
    let long =
        serde_json::json!((0..1000).map(|number| format!("A_COLUMN'S_NAME_É_{number}")).collect::<Vec<_>>())
            .to_string();
    scratch.sql(probes::create_commented_table(table, &long)).await.or_else_it(Differs, CONSEQUENCE)?;
    let add = probes::add_commented_column(table, "kept");
    scratch.sql(add).await.or_else_it(Breaks, "Columns cannot be added")?;
    let described = scratch.sql(probes::describe(table)).await?;
    let kept = described.iter().next_back().and_then(|column| column.get("comment")).unwrap_or_default();
    expect(kept, "kept", Breaks, "A column's type at the source is not remembered")?;
    match scratch.show("TABLES").await?.iter().find_map(|row| row.get("comment")).unwrap_or_default() {
        shown if shown == long => Ok(()),
        shown => Err(Breaks(format!(
            "SHOW gives {} of {} bytes. A wide table would not be known as snowsink's",
            shown.len(),
            long.len()
        ))),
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
    let found = scratch.select(probes::stream_has_data(&stream)).await?;
    expect(
        &found.to_lowercase(),
        "true",
        Breaks,
        "After a rebuild, a table would be empty until its next change",
    )
}

pub async fn stream_columns(scratch: &Scratch) -> Outcome {
    const CONSEQUENCE: &str = "Run `snowsink rebuild` whenever a table has gained a column";
    let (stream, table) = (stream(scratch).await?, scratch.spec.changelog());
    scratch.sql(probes::add_column(&table)).await?;
    let found = scratch.select(probes::select("ID, ADDED", &stream)).await.or_else_it(Breaks, CONSEQUENCE)?;
    expect(&found, "1,NULL", Breaks, CONSEQUENCE)
}

pub async fn concurrent_merges(scratch: &Scratch) -> Outcome {
    let (stream, table) = (stream(scratch).await?, &scratch.spec.table);
    scratch.sql(probes::create_table(table, ", TIMES NUMBER(38,0)")).await?;
    let merge = probes::counting_merge(table, &stream);
    let (first, second) = tokio::join!(scratch.sql(merge.clone()), scratch.sql(merge));
    first.or(second)?;
    let found = scratch.select(probes::select("ID, TIMES", table)).await?;
    expect(&found, "1,1", Breaks, "Use current = \"task\", under which merges never overlap")
}

pub async fn missing_warehouse(scratch: &Scratch) -> Outcome {
    let session = Session::new(Connection {
        warehouse: Some(scratch.name("WAREHOUSE").name),
        ..scratch.connection.clone()
    })?;
    match session.sql().execute(&probes::show("TABLES", &scratch.spec.table)).await {
        // Here the codes for a missing warehouse are the finding.
        Err(error) if error.sql_code().is_some() => {
            Err(Differs(format!("{error}. Loading stops while the warehouse is missing")))
        }
        shown => shown.map(drop).or_else_it(Differs, "Loading stops while the warehouse is missing"),
    }
}
