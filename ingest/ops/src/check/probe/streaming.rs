//! Probes of Snowpipe Streaming, each on a table and a pipe that are made like a changelog's.

use std::time::{Duration, Instant};

use itertools::Itertools;
use snowsink_snowflake::ndjson::MAX_BODY_BYTES;
use snowsink_snowflake::{BinaryFormat, OpenOptions, Remedy};
use snowsink_tables::queries::{changelog, probes};

use super::scratch::Finding::{Breaks, Differs, Untested};
use super::scratch::{CHANNEL, Channel, Consequence, OrFinding, Outcome, Scratch};

const DO_NOT_USE: Consequence =
    Breaks("Rows could be lost or doubled, so do not use this release on this account");

async fn channel<'a>(scratch: &'a Scratch, more_columns: &str) -> Outcome<Channel<'a>> {
    let (table, pipe) = (scratch.spec.changelog(), scratch.spec.pipe());
    scratch.sql(probes::create_changelog(&table, more_columns)).await?;
    scratch.sql(probes::create_pipe(&pipe, &table)).await?;
    Ok(scratch.open(OpenOptions::default()).await?)
}

async fn stored(scratch: &Scratch, columns: &str) -> Outcome<String> {
    Ok(scratch.select(probes::select(columns, &scratch.spec.changelog())).await?)
}

fn row(id: u32) -> String {
    format!("{{\"ID\":{id}}}\n")
}

/// What a column holds that was added between two rows.
async fn added_column(scratch: &Scratch, reopens: bool) -> Outcome<String> {
    let mut channel = channel(scratch, "").await?;
    channel.load("1", &row(1)).await?;
    scratch.sql(probes::add_column(&scratch.spec.changelog())).await?;
    if reopens {
        channel = scratch.open(OpenOptions::default()).await?;
    }
    channel.load("2", "{\"ID\":2,\"ADDED\":\"new\"}\n").await?;
    stored(scratch, "ADDED").await
}

pub async fn pipe_sees_new_columns(scratch: &Scratch) -> Outcome {
    let consequence = Breaks("A table stops when the source gains a column, until its pipe is dropped");
    consequence.unless_equal(&added_column(scratch, true).await?, "NULL; new")
}

pub async fn reopen_for_columns(scratch: &Scratch) -> Outcome {
    let consequence = Differs("That does no harm: snowsink's reopen is not needed here");
    consequence.unless_equal(&added_column(scratch, false).await?, "NULL; NULL")
}

pub async fn binary_format(scratch: &Scratch) -> Outcome {
    // Each text is valid in the other formats too, where it means other bytes.
    let (text, bytes) =
        match scratch.session.sql().binary_format().await.or_finding(Breaks("A run cannot start"))? {
            BinaryFormat::Hex => ("00ff10ab", "00ff10ab"),
            BinaryFormat::Base64 => ("AAAA", "000000"),
            BinaryFormat::Utf8 => ("AAAA", "41414141"),
        };
    channel(scratch, ", V BINARY").await?.load("1", &format!("{{\"ID\":1,\"V\":\"{text}\"}}\n")).await?;
    let consequence = "Tables with binary values stop; try ALTER ACCOUNT SET BINARY_INPUT_FORMAT = 'BASE64'";
    Breaks(consequence).unless_equal(&stored(scratch, "V").await?, bytes)
}

pub async fn exact_decimals(scratch: &Scratch) -> Outcome {
    let (whole, fraction) =
        ("99999999999999999999999999999999999999", "-1234567890123456789012345678.0123456789");
    let mut channel = channel(scratch, ", V NUMBER(38,10)").await?;
    channel.load("1", &format!("{{\"ID\":{whole},\"V\":{fraction}}}\n")).await?;
    let consequence = Breaks("Tables with decimals stop, until those are cast to string");
    consequence.unless_equal(&stored(scratch, "ID, V").await?, &format!("{whole},{fraction}"))
}

pub async fn omitted_key(scratch: &Scratch) -> Outcome {
    channel(scratch, ", V VARIANT, W VARCHAR").await?.load("1", &row(1)).await?;
    let found = stored(scratch, "V IS NULL, W IS NULL").await?;
    Breaks("Tables with a VARIANT stop, until that is cast to string").unless_equal(&found, "true,true")
}

pub async fn status_batch(scratch: &Scratch) -> Outcome {
    channel(scratch, "").await?;
    let names: Vec<_> = (1..100).map(|number| format!("ABSENT_{number}")).chain(["PROBE".into()]).collect();
    let statuses = scratch.session.streaming().statuses(&scratch.spec.pipe(), &names).await;
    let statuses = statuses.or_finding(Breaks("A table with that many partitions cannot commit"))?;
    DO_NOT_USE.unless_equal(&statuses.keys().join(","), "PROBE")
}

pub async fn body_size(scratch: &Scratch) -> Outcome {
    const ROW_BYTES: usize = 16_000;
    let mut channel = channel(scratch, ", V VARCHAR").await?;
    // Random base64 compresses to three quarters, and the spaces to nothing.
    let mut noise = vec![0; MAX_BODY_BYTES * 24 / 25];
    openssl::rand::rand_bytes(&mut noise)?;
    let row = |noise| format!("{{\"V\":\"{:ROW_BYTES$}\"}}\n", openssl::base64::encode_block(noise));
    let mut rows: Vec<_> = noise.chunks(noise.len().div_ceil(990)).map(row).collect();
    let request = loop {
        match channel.request("1", &rows.concat())? {
            request if request.body.len() <= MAX_BODY_BYTES => break request,
            request => rows.truncate(rows.len() * MAX_BODY_BYTES / request.body.len() - 1),
        }
    };
    let consequence = Differs("snowsink goes on with requests of 4 MB before compression");
    channel.send(&request).await.or_finding(consequence)?;
    consequence.unless_equal(&channel.wait_for("1").await?.rows_inserted.to_string(), &rows.len().to_string())
}

pub async fn resend(scratch: &Scratch) -> Outcome {
    let mut channel = channel(scratch, "").await?;
    let request = channel.request("1", &row(1))?;
    channel.send(&request).await?;
    let again = channel.send(&request).await;
    // Rows commit in order, so a later one shows that no copy is still to come.
    match again {
        Ok(()) => channel.load("2", &row(2)).await?,
        Err(_) => scratch.open(OpenOptions::default()).await?.load("2", &row(2)).await?,
    };
    let found = stored(scratch, "ID").await?;
    let consequence = Differs("That does no harm: after a lost reply snowsink reopens the channel");
    again.or_finding(consequence)?;
    consequence.unless_equal(&found, "1; 2")
}

pub async fn reopen(scratch: &Scratch) -> Outcome {
    let mut old = channel(scratch, "").await?;
    old.load("1", &row(1)).await?;
    old.send(&old.request("2", &row(2))?).await?;
    let mut new = scratch.open(OpenOptions::default()).await?;
    // Whether it is refused or dropped later does not matter, so long as it never lands.
    _ = old.send(&old.request("3", &row(3))?).await;
    new.load("4", &row(4)).await?;
    match new.at_open.committed_token.as_deref() {
        Some("1") => DO_NOT_USE.unless_equal(&stored(scratch, "ID").await?, "1; 4"),
        Some("2") => DO_NOT_USE.unless_equal(&stored(scratch, "ID").await?, "1; 2; 4"),
        other => {
            Err(DO_NOT_USE.because(format!("the open showed the token {other:?} after 1 was committed")))
        }
    }
}

pub async fn open_waits_for_commit(scratch: &Scratch) -> Outcome {
    let discards = Differs("snowsink sends such rows again, which only costs time");
    let mut channel = channel(scratch, "").await?;
    channel.send(&channel.request("1", &row(1))?).await?;
    match scratch.open(OpenOptions { fail_on_uncommitted_rows: true, offset_token: None }).await {
        Err(error) if error.remedy() == Remedy::RetryOpen => Ok(()),
        Err(error) => Err(error).or_finding(Breaks("Channels cannot be opened")),
        Ok(opened) if opened.at_open.committed_token.is_some() => {
            Err(Untested("the row was committed before the open".into()))
        }
        Ok(_) => Err(discards.because("the open discarded an uncommitted row")),
    }
}

pub async fn rejected_rows(scratch: &Scratch) -> Outcome {
    let rows = format!("{}{{\"ID\":\"no number\"}}\n{}", row(1), row(3));
    let status = channel(scratch, "").await?.load("1", &rows).await?;
    let found = format!("{}, with {} rejected", stored(scratch, "ID").await?, status.rows_error_count);
    let consequence = Breaks("Unless the count follows within 20 s, a rejected row puts its table in doubt");
    consequence.unless_equal(&found, "1; 3, with 1 rejected")
}

pub async fn error_table(scratch: &Scratch) -> Outcome {
    let consequence = Breaks("A rejected row stops its partition");
    channel(scratch, "").await?.load("1", "{\"ID\":\"no number\",\"__OFFSET\":7}\n").await?;
    let (sql, deadline) = (scratch.session.sql(), Instant::now() + Duration::from_secs(20));
    loop {
        let rows =
            changelog::rejected_rows(&sql, &scratch.spec, CHANNEL, 0, 0..8).await.or_finding(consequence)?;
        if !rows.is_empty() || Instant::now() > deadline {
            return consequence.unless_equal(&rows.iter().map(|row| row.offset).join(","), "7");
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

pub async fn row_count(scratch: &Scratch) -> Outcome {
    let inserted = channel(scratch, "").await?.load("1", &row(1)).await?.rows_inserted;
    let shown = changelog::row_count(&scratch.session.sql(), &scratch.spec).await?;
    let consequence = Differs("Without a warehouse, a partition that has no offset token stops");
    consequence.unless_equal(&format!("{shown} of {inserted}"), "1 of 1")
}

pub async fn live_changelog(scratch: &Scratch) -> Outcome {
    let consequence = Differs("snowsink reopens the channels from their tokens, which only costs time");
    let mut channel = channel(scratch, "").await?;
    channel.load("1", &row(1)).await?;
    for (kind, name) in [("TABLE", scratch.spec.changelog()), ("PIPE", scratch.spec.pipe())] {
        scratch.sql(probes::set_comment(kind, &name, "changed")).await?;
    }
    channel.send(&channel.request("2", &row(2))?).await.or_finding(consequence)?;
    match (channel.wait_for("2").await, channel.status().await?) {
        (Err(_), status) if status.remedy().is_some() => {
            Err(consequence.because(format!("the channel became {}", status.code)))
        }
        (committed, _) => committed.map(drop),
    }
}
