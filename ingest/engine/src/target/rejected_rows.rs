//! Snowflake drops a row that it cannot cast, and commits the token all the same. Such rows become dead letters.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use snowsink_snowflake::Remedy;
use snowsink_tables::queries::changelog::RejectedRow;

use super::api::Snowflake;
use crate::batch::{DeadLetter, DeadLetterBatch};
use crate::channel_name::{ChannelRole, channel_name};
use crate::fault::Fault;
use crate::resume::{LastRowLookup, ResumeEvidence, SET_OFFSETS};
use crate::settings::Route;
use crate::source::{SourceAdmin, ask};
use crate::token::Token;
use crate::topic::TopicPartition;

/// A stored format: how the reason of such a dead letter begins.
pub const REJECTED_ROW: &str = "Snowflake rejected the row";

/// The error table may show a row later than the channel's status counts it.
const WAIT_FOR_ERROR_TABLE: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(2)).with_max_times(10);

/// Stores those that the channels of `sink` count and their tokens do not. Doing it twice stores none twice.
pub async fn make_dead_letters(
    snowflake: &impl Snowflake,
    admin: &dyn SourceAdmin,
    route: &Route,
    at: &TopicPartition,
    sink: &str,
    evidence: &ResumeEvidence,
) -> Result<(), Fault> {
    // By epoch, which differs only while the topic has just been recreated.
    let mut found: BTreeMap<u32, (Token, Vec<RejectedRow>)> = BTreeMap::new();
    for (shard, opened) in evidence.channels.iter().enumerate() {
        let channel = channel_name(sink, at, ChannelRole::Shard(shard));
        let (token, rows) = match (Token::committed_in(&opened.status), &evidence.last_row) {
            (Some(token), _) if opened.status.rows_error_count > token.rejected => {
                let count = opened.status.rows_error_count - token.rejected;
                let rows = find(snowflake, route, &channel, &token, count).await?;
                (token, rows)
            }
            // The count is lost with the token. Rows after the last one are sent again.
            (None, LastRowLookup::Row(last)) => {
                let group = evidence.group.as_ref().filter(|group| group.token.epoch == last.epoch);
                let offsets = group.map_or(0, |group| group.next)..last.offset + 1;
                let rows = match snowflake.rejected_rows(&route.spec, &channel, last.epoch, offsets).await {
                    Err(fault) if fault.remedy == Remedy::Retry => return Err(fault),
                    rows => rows
                        .inspect_err(|fault| {
                            tracing::warn!(
                                "{at}: cannot look for rejected rows ({fault}); run `snowsink verify`"
                            )
                        })
                        .unwrap_or_default(),
                };
                (Token::new(last.offset, evidence.identity.clone(), last.epoch), rows)
            }
            _ => continue,
        };
        found.entry(token.epoch).or_insert((token, Vec::new())).1.extend(rows);
    }
    for (epoch, (Token { identity, .. }, rows)) in found.into_iter().filter(|(_, (_, rows))| !rows.is_empty())
    {
        let reasons = BTreeMap::from_iter(rows.into_iter().map(|row| (row.offset, row.reason)));
        let letter = |(offset, reason)| DeadLetter {
            offset,
            reason: format!("{REJECTED_ROW}: {reason}"),
            ..DeadLetter::default()
        };
        let mut letters: Vec<_> = reasons.into_iter().map(letter).collect();
        if route.dead_letter_payload && identity.is_same_log(&evidence.identity) {
            letters = ask(|reply| admin.add_payloads(at, letters, reply)).await?;
        }
        snowflake
            .store_dead_letters(route, &DeadLetterBatch { at: at.clone(), identity, epoch, letters })
            .await?;
    }
    Ok(())
}

async fn find(
    snowflake: &impl Snowflake,
    route: &Route,
    channel: &str,
    token: &Token,
    count: u64,
) -> Result<Vec<RejectedRow>, Fault> {
    let offsets = token.checked.map_or(0, |checked| checked + 1)..token.offset + 1;
    let attempt = || async {
        let rows = snowflake.rejected_rows(&route.spec, channel, token.epoch, offsets.clone()).await?;
        let too_few = Fault::new(Remedy::Reopen, format!("it has {} of them", rows.len()));
        if (rows.len() as u64) < count { Err(too_few) } else { Ok(rows) }
    };
    match attempt.retry(WAIT_FOR_ERROR_TABLE).when(|fault| fault.remedy == Remedy::Reopen).await {
        Err(fault) if fault.remedy != Remedy::Retry => Err(Fault::new(
            Remedy::Fatal,
            format!(
                "Snowflake rejected {count} row(s) among offsets {} to {}, and ERROR_TABLE({}) does not tell which \
                 ({fault}). Give the role a warehouse and SELECT ERROR TABLE. If the table had no ERROR_LOGGING, find \
                 them with `snowsink verify`, and {SET_OFFSETS}",
                offsets.start,
                token.offset,
                route.spec.changelog(),
            ),
        )),
        rows => rows,
    }
}
