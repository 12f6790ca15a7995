//! The position at which a partition goes on, or the reason why it must not.

use snowsink_decode::OrderState;

use super::evidence::{LastRow, LastRowLookup, ResumeEvidence, follows, newest};
use crate::token::{GroupOffset, LogIdentity, RecordId, Token};

pub const SET_OFFSETS: &str = "choose where to go on with `snowsink offsets set`";

#[derive(Debug, Clone, PartialEq)]
pub struct Start {
    pub identity: LogIdentity,
    pub epoch: u32,
    /// `None` is the earliest record there is.
    pub from: Option<i64>,
    /// For each shard in use, the offset up to which it has its rows.
    pub committed: Vec<i64>,
    pub expect: Option<LastRow>,
    /// The decoder's state before `from`.
    pub order: OrderState,
    /// The latest record that is known to have been read.
    pub known: Option<RecordId>,
    /// As in `Token`.
    pub expired_partitions: u32,
    pub basis: Basis,
    pub warning: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// A token, or the changelog's own rows.
    Proven,
    /// The user set the position, and no row has been committed since.
    Chosen,
    /// No token. The changelog must be asked before the first row is sent.
    Unchecked,
    /// The changelog has lost the rows that the group says were sent.
    Reload,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// It may pass, for instance once the warehouse is granted.
    #[error("{0}")]
    ForNow(String),
    #[error("{0}")]
    UntilTheUserActs(String),
}

impl Start {
    /// The offset of the last row that Snowflake has, or -1.
    pub fn last_row(&self) -> i64 {
        self.committed.iter().copied().max().unwrap_or(-1)
    }

    fn is_in_log_of(&self, token: &Token) -> bool {
        token.epoch == self.epoch && token.identity.is_same_log(&self.identity)
    }

    fn without_rows(identity: &LogIdentity, epoch: u32, from: Option<i64>, basis: Basis) -> Self {
        let identity = identity.clone();
        Self {
            identity,
            epoch,
            from,
            committed: vec![-1],
            expect: None,
            order: OrderState::default(),
            known: None,
            expired_partitions: 0,
            basis,
            warning: None,
        }
    }
}

/// Refuses offsets that count in another cluster's log, or in a dump's.
pub fn check_source(stored: &Token, identity: &LogIdentity) -> Result<(), Refusal> {
    if stored.identity.is_same_source(identity) {
        return Ok(());
    }
    Err(Refusal::UntilTheUserActs(format!(
        "the stored offsets count in {}, but the source is {identity}. If another deployment uses this \
         `name`, give each its own; otherwise {SET_OFFSETS}",
        stored.identity
    )))
}

/// `shards` is the configured number.
pub fn decide(evidence: &ResumeEvidence, shards: usize) -> Result<Start, Refusal> {
    let tokens =
        evidence.channels.iter().map(|it| it.status.committed_token.as_deref().map(str::parse).transpose());
    let tokens: &Vec<Option<Token>> = &tokens
        .collect::<Result<_, _>>()
        .map_err(|error| Refusal::UntilTheUserActs(format!("{error}; {SET_OFFSETS}")))?;
    let start = position(evidence, tokens, shards)?;
    let (order, known) = (order_before(&start, evidence, tokens), known_record(&start, evidence, tokens));
    Ok(Start { order, known, expired_partitions: expired_partitions(evidence, tokens), ..start })
}

fn known_record(start: &Start, evidence: &ResumeEvidence, tokens: &[Option<Token>]) -> Option<RecordId> {
    let counts = |group: &&GroupOffset| match newest(tokens.iter().flatten()) {
        Some(stored) if start.is_in_log_of(stored) => follows(group, stored),
        _ => Some(group.next) <= start.from && start.expect.is_none(),
    };
    let tokens =
        tokens.iter().flatten().chain(evidence.group.iter().filter(counts).map(|group| &group.token));
    let records = tokens.filter(|token| start.is_in_log_of(token)).filter_map(|token| token.record);
    records.filter(|record| record.offset >= evidence.beginning).max_by_key(|record| record.offset)
}

/// The first load settles it, and later tokens of the same log take it over.
fn expired_partitions(evidence: &ResumeEvidence, tokens: &[Option<Token>]) -> u32 {
    let mut known = tokens.iter().flatten().chain(&evidence.siblings).peekable();
    if known.peek().is_none() && evidence.has_expired_records {
        return evidence.partitions;
    }
    let of_this_log = known.filter(|token| token.identity.is_same_log(&evidence.identity));
    of_this_log.map(|token| token.expired_partitions).max().unwrap_or(0)
}

/// The decoder's state at the place where reading goes on.
fn order_before(start: &Start, evidence: &ResumeEvidence, tokens: &[Option<Token>]) -> OrderState {
    let is_current = |token: &&Token| start.is_in_log_of(token);
    let group = evidence
        .group
        .iter()
        .filter(|group| is_current(&&group.token))
        .map(|group| (Some(group.next - 1), group.token.order));
    let stored = tokens.iter().flatten().filter(is_current);
    let stored =
        stored.flat_map(|token| [(Some(token.offset), token.order), (token.floor, token.floor_order)]);
    let exact =
        group.chain(stored).find_map(|(after, order)| order.filter(|_| after.map(|it| it + 1) == start.from));
    // A recreated topic may bring the old one's changes again, so it takes over that one's clock.
    let nearest = newest(tokens.iter().flatten()).and_then(|token| token.order);
    exact.or(evidence.stored_order).or(nearest).unwrap_or_default()
}

fn position(evidence: &ResumeEvidence, tokens: &[Option<Token>], shards: usize) -> Result<Start, Refusal> {
    let identity = &evidence.identity;
    let group = evidence.group.as_ref().filter(|group| group.token.identity.is_same_log(identity));
    let Some(stored) = newest(tokens.iter().flatten()) else {
        return without_token(evidence, group, shards);
    };
    check_source(stored, identity)?;
    if !stored.identity.is_same_log(identity) {
        let epoch = topic_epoch(identity, evidence.siblings.iter().chain([stored])).max(stored.epoch + 1);
        let from = Some(group.filter(|group| group.token.offset < 0).map_or(0, |group| group.next));
        let warning = Some(format!(
            "the topic was recreated, and is read from its beginning as epoch {epoch}. Whatever the old \
             topic held after offset {} was never read",
            stored.offset
        ));
        return Ok(Start { warning, ..Start::without_rows(identity, epoch, from, Basis::Proven) });
    }

    let offset_of = |token: &Token| if token.epoch == stored.epoch { token.offset } else { -1 };
    let floors = tokens.iter().flatten().filter(|token| token.epoch == stored.epoch);
    let floor = floors.filter_map(|token| token.floor).max().unwrap_or(-1);
    let committed: Vec<i64> = (0..stored.shards)
        .map(|shard| tokens.get(shard).and_then(Option::as_ref).map_or(-1, offset_of).max(floor))
        .collect();
    let after_rows = committed.iter().copied().min().unwrap_or(-1) + 1;
    // The group runs ahead only over records that made no row, and only from this very token.
    let ahead = group.filter(|group| follows(group, stored));
    let from = ahead.map_or(after_rows, |group| group.next.max(after_rows));
    let basis = if stored.chosen { Basis::Chosen } else { Basis::Proven };
    Ok(Start { committed, ..Start::without_rows(identity, stored.epoch, Some(from), basis) })
}

/// Stands in for a group offset that is lost. Only a dead letter that the sink has passed is replayed, and
/// one beyond the partition's last row would make its row again if it were read again.
pub fn replayed(stored: &Token, replay: &Token, group: Option<&GroupOffset>) -> Option<GroupOffset> {
    let beyond = replay.identity.is_same_log(&stored.identity)
        && replay.epoch == stored.epoch
        && replay.offset > stored.offset;
    let needed = beyond && !group.is_some_and(|group| follows(group, stored));
    needed.then(|| GroupOffset { next: replay.offset + 1, token: stored.clone() })
}

/// All partitions of one topic agree on its epoch, whichever of them had rows before.
fn topic_epoch<'a>(identity: &LogIdentity, tokens: impl Iterator<Item = &'a Token> + Clone) -> u32 {
    let same = tokens.clone().filter(|token| token.identity.is_same_log(identity));
    let same = same.map(|token| token.epoch).max();
    same.or_else(|| tokens.map(|token| token.epoch + 1).max()).unwrap_or(0)
}

fn without_token(
    evidence: &ResumeEvidence,
    group: Option<&GroupOffset>,
    shards: usize,
) -> Result<Start, Refusal> {
    let identity = &evidence.identity;
    if let Some(group) = group.filter(|group| group.token.chosen) {
        return Ok(Start::without_rows(identity, group.token.epoch, Some(group.next), Basis::Chosen));
    }
    if let Some(sibling) = newest(&evidence.siblings) {
        check_source(sibling, identity)?;
    }
    let epoch = topic_epoch(identity, evidence.siblings.iter().chain(group.map(|group| &group.token)));
    // Only the partitions of a first load may begin in the middle. One that came later must be read whole.
    let is_late = !evidence.siblings.is_empty() && evidence.partition >= expired_partitions(evidence, &[]);
    let from = group.map(|group| group.next).or((is_late || evidence.beginning == 0).then_some(0));
    let warning = from.is_none().then(|| {
        format!("it begins at offset {}, and the earlier records are not loaded", evidence.beginning)
    });
    let fresh =
        |basis| Start { warning: warning.clone(), ..Start::without_rows(identity, epoch, from, basis) };
    let sent = group.filter(|group| group.token.offset >= 0);
    let last_row = match &evidence.last_row {
        LastRowLookup::NotAsked => return Ok(fresh(Basis::Unchecked)),
        LastRowLookup::Unavailable(cause) if sent.is_some() => {
            return Err(Refusal::ForNow(format!(
                "the channel has lost its offset token, and the changelog cannot be read to find the \
                 position ({cause}). Give the role a warehouse, or {SET_OFFSETS}"
            )));
        }
        LastRowLookup::Unavailable(_) | LastRowLookup::NoRows => None,
        LastRowLookup::Row(row) => Some(row).filter(|row| row.epoch >= epoch),
    };
    let Some(row) = last_row else {
        let Some(group) = sent else { return Ok(fresh(Basis::Proven)) };
        let warning = Some(format!(
            "the changelog has none of the rows that were sent up to offset {}, so the partition is read \
             again from offset 0",
            group.token.offset
        ));
        return Ok(Start { warning, ..Start::without_rows(identity, epoch, Some(0), Basis::Reload) });
    };

    // A partition commits to the group before it asks the changelog, so a group offset without rows proves nothing.
    let sent_in_epoch = sent.filter(|group| group.token.epoch == row.epoch);
    let agreed = sent_in_epoch.filter(|group| group.token.offset == row.offset && group.next > row.offset);
    // With shards the highest offset in the changelog says nothing about those below it.
    let sharded = shards > 1 || sent_in_epoch.is_some_and(|group| group.token.shards > 1);
    let (from, expect) = match (agreed, sent_in_epoch) {
        (Some(group), _) => (group.next, None),
        // It passes if a former owner wrote these rows, and their token, after the channels were opened.
        _ if sharded => {
            return Err(Refusal::ForNow(format!(
                "the channels have lost their offset tokens, and with several channels for a partition the \
                 changelog's last offset ({}) does not prove the earlier ones; {SET_OFFSETS}",
                row.offset
            )));
        }
        (None, Some(_)) => (row.offset + 1, None),
        (None, None) => (row.offset, Some(row.clone())),
    };
    let warning = Some(format!(
        "the channel has no offset token, so it goes on after the changelog's last row, offset {}",
        row.offset
    ));
    let start = Start::without_rows(identity, row.epoch, Some(from), Basis::Proven);
    Ok(Start { committed: vec![row.offset], expect, warning, ..start })
}
