//! Offset tokens: the stored format that says how far a channel has come.

use std::fmt;
use std::str::FromStr;

use snowsink_decode::{OrderState, Record};
use snowsink_snowflake::ChannelStatus;
use twox_hash::XxHash3_64;

/// The most channels that one partition can be spread over.
pub const MAX_SHARDS: usize = 16;

/// Which log an offset counts in. Offsets of different identities never compare.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogIdentity {
    pub cluster: String,
    /// Kafka's topic id, which a recreated topic does not keep. Empty where the broker has none.
    pub topic: String,
}

impl LogIdentity {
    /// All dumps share one identity, so any dump resumes by topic, partition and offset.
    pub fn dump() -> Self {
        Self { cluster: String::new(), topic: "dump".into() }
    }

    pub fn kafka(cluster_id: &str, topic_id: u128) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let topic = if topic_id == 0 { String::new() } else { format!("{topic_id:032x}") };
        Self { cluster: cluster_id.chars().map(plain).collect(), topic }
    }

    pub fn is_dump(&self) -> bool {
        self.topic == "dump"
    }

    /// Whether both name the same log. A broker upgraded to have topic ids keeps its logs.
    pub fn is_same_log(&self, other: &Self) -> bool {
        self.is_same_source(other)
            && (self.topic == other.topic || self.topic.is_empty() || other.topic.is_empty())
    }

    /// Whether both are dumps, or both are on one cluster.
    pub fn is_same_source(&self, other: &Self) -> bool {
        self.is_dump() == other.is_dump() && self.cluster == other.cluster
    }
}

impl fmt::Display for LogIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_dump() { f.write_str("a dump") } else { write!(f, "Kafka cluster {}", self.cluster) }
    }
}

/// Tells a record from another at the same offset, as in a log that was replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecordId {
    pub offset: i64,
    hash: u32,
}

impl RecordId {
    /// A change event ends in its source position and time, and this much of it is quick to hash.
    const TAIL_BYTES: usize = 240;

    /// A dump need not have timestamps, so there the whole value counts instead.
    pub fn of(record: &Record<'_>, is_dump: bool) -> Self {
        let (key, value) = (record.key.unwrap_or_default(), record.value.unwrap_or_default());
        let (time, hashed) = match is_dump {
            true => (None, value),
            false => (record.timestamp_ms, &value[value.len().saturating_sub(Self::TAIL_BYTES)..]),
        };
        let numbers = time.unwrap_or(0) as u64 ^ ((value.len() as u64) << 44);
        let hash = XxHash3_64::oneshot(hashed) ^ XxHash3_64::oneshot_with_seed(numbers, key);
        Self { offset: record.offset, hash: hash as u32 }
    }

    fn parse(text: &str) -> Option<Self> {
        let (offset, hash) = text.split_once(':')?;
        let offset = offset.parse().ok().filter(|offset| (0..i64::MAX).contains(offset))?;
        Some(Self { offset, hash: u32::from_str_radix(hash, 16).ok()? })
    }
}

/// `v3;offset=41;topic=…;cluster=…;epoch=0;rejected=0`. Unknown fields are ignored, and earlier versions only lack
/// some.
///
/// The consumer group's commits carry one as their metadata too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Token {
    /// The offset of the last record that made a row, or -1 before the first.
    pub offset: i64,
    pub identity: LogIdentity,
    /// How often the topic has been recreated.
    pub epoch: u32,
    /// The channel's `rows_error_count` that has been dealt with.
    pub rejected: u64,
    /// Any further rejected rows lie above this offset.
    pub checked: Option<i64>,
    /// The last record that was read, which must still be there when reading goes on.
    pub record: Option<RecordId>,
    /// How many partitions the topic had at its first load, if its beginning had expired by then. Otherwise 0.
    pub expired_partitions: u32,
    /// How many channels the partition is spread over.
    pub shards: usize,
    /// With shards: every one of them has committed all its rows up to this offset.
    pub floor: Option<i64>,
    /// In a group commit: the user set this position, so it needs no proof.
    pub chosen: bool,
    /// In a group commit: a hash of the account and changelog that it was made for.
    pub target: Option<String>,
    /// Tells one request from every other, on channels whose offset need not rise.
    pub write: Option<u64>,
    /// In a backfill from a database: its key ranges and the last key read, without `;` or `=`.
    pub bookmark: Option<String>,
    /// The decoder's state after `offset`, and in a group commit before the group's offset.
    pub order: Option<OrderState>,
    /// The same after `floor`.
    pub floor_order: Option<OrderState>,
}

/// The consumer group's position, with the partition's token at the time when it was committed.
#[derive(Debug, Clone, PartialEq)]
pub struct GroupOffset {
    pub next: i64,
    pub token: Token,
}

impl Token {
    /// `None` also if the channel's token is not one of ours.
    pub fn committed_in(status: &ChannelStatus) -> Option<Self> {
        status.committed_token.as_deref()?.parse().ok()
    }

    pub fn new(offset: i64, identity: LogIdentity, epoch: u32) -> Self {
        Self {
            offset,
            identity,
            epoch,
            rejected: 0,
            checked: None,
            record: None,
            expired_partitions: 0,
            shards: 1,
            floor: None,
            chosen: false,
            target: None,
            write: None,
            bookmark: None,
            order: None,
            floor_order: None,
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v3;offset={};topic={}", self.offset, self.identity.topic)?;
        if !self.identity.cluster.is_empty() {
            write!(f, ";cluster={}", self.identity.cluster)?;
        }
        write!(f, ";epoch={};rejected={}", self.epoch, self.rejected)?;
        if let Some(checked) = self.checked {
            write!(f, ";checked={checked}")?;
        }
        if let Some(RecordId { offset, hash }) = self.record {
            write!(f, ";record={offset}:{hash:08x}")?;
        }
        if self.expired_partitions > 0 {
            write!(f, ";expired={}", self.expired_partitions)?;
        }
        if self.shards > 1 {
            write!(f, ";stripes={}", self.shards)?;
        }
        if let Some(floor) = self.floor {
            write!(f, ";floor={floor}")?;
        }
        if self.chosen {
            f.write_str(";chosen=1")?;
        }
        if let Some(target) = &self.target {
            write!(f, ";target={target}")?;
        }
        if let Some(write) = self.write {
            write!(f, ";write={write}")?;
        }
        if let Some(bookmark) = &self.bookmark {
            write!(f, ";bookmark={bookmark}")?;
        }
        if let Some(order) = self.order {
            write!(f, ";order={order}")?;
        }
        if let Some(order) = self.floor_order {
            write!(f, ";floor_order={order}")?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the offset token {text:?} {problem}")]
pub struct TokenError {
    text: String,
    problem: String,
}

impl FromStr for Token {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        let error = |problem: &str| TokenError { text: text.into(), problem: problem.into() };
        let mut fields = text.split(';');
        if !matches!(fields.next(), Some("v1" | "v2" | "v3")) {
            return Err(error("was written by another program, or by a later snowsink"));
        }
        let (mut offset, mut topic) = (None, None);
        let mut token = Self::new(-1, LogIdentity::kafka("", 0), 0);
        for (key, value) in fields.filter_map(|field| field.split_once('=')) {
            let bad = || error(&format!("has a bad `{key}`"));
            let position = || value.parse().ok().filter(|n| (-1..i64::MAX).contains(n)).ok_or_else(bad);
            match key {
                "offset" => offset = Some(position()?),
                "floor" => token.floor = Some(position()?),
                "checked" => token.checked = Some(position()?),
                "record" => token.record = Some(RecordId::parse(value).ok_or_else(bad)?),
                "expired" => token.expired_partitions = value.parse().map_err(|_| bad())?,
                "topic" => topic = Some(value),
                "cluster" => token.identity.cluster = value.into(),
                "epoch" => token.epoch = value.parse().ok().filter(|n| *n < u32::MAX).ok_or_else(bad)?,
                "rejected" => token.rejected = value.parse().map_err(|_| bad())?,
                "stripes" => {
                    token.shards =
                        value.parse().ok().filter(|n| (1..=MAX_SHARDS).contains(n)).ok_or_else(bad)?;
                }
                "chosen" => token.chosen = value == "1",
                "target" => token.target = Some(value.into()),
                "bookmark" => token.bookmark = Some(value.into()),
                "write" => token.write = value.parse().ok(),
                "order" => token.order = Some(value.parse().map_err(|_| bad())?),
                "floor_order" => token.floor_order = Some(value.parse().map_err(|_| bad())?),
                _ => {}
            }
        }
        token.offset = offset.ok_or_else(|| error("has no `offset`"))?;
        token.identity.topic = topic.ok_or_else(|| error("has no `topic`"))?.into();
        Ok(token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_pinned() {
        let mut token = Token::new(41, LogIdentity::kafka("Mk;3=", 0xabc), 2);
        let text = "v3;offset=41;topic=00000000000000000000000000000abc;cluster=Mk_3_;epoch=2;rejected=0";
        assert_eq!(token.to_string(), text);
        assert_eq!(text.parse(), Ok(token.clone()));

        (token.identity, token.shards, token.floor) = (LogIdentity::dump(), 4, Some(7));
        let version_1 = "v1;offset=41;topic=dump;epoch=2;rejected=0;stripes=4;floor=7";
        assert_eq!(version_1.parse(), Ok(token.clone()));

        (token.order, token.floor_order) =
            (Some(OrderState::after_rows(Some(9), None, None)), Some(OrderState::default()));
        let version_2 = "v2;offset=41;topic=dump;epoch=2;rejected=0;stripes=4;floor=7;order=9,,,0,0,0,,,,,0,0,0,0;floor_order=,,,0,0,0,,,,,0,0,0,0";
        assert_eq!(version_2.parse(), Ok(token.clone()));
        assert_eq!(token.to_string(), version_2.replace("v2", "v3"));

        let (key, value) = (Some(&b"key"[..]), Some(&[b'v'; 300][..]));
        let record = Record { offset: 42, timestamp_ms: Some(1_700_000_000_000), key, value, headers: &() };
        for (is_dump, hash) in [(false, "535c9284"), (true, "c75f8699")] {
            let record = Some(RecordId::of(&record, is_dump));
            let token = Token {
                checked: Some(30),
                record,
                expired_partitions: 3,
                ..Token::new(41, LogIdentity::dump(), 0)
            };
            let text =
                format!("v3;offset=41;topic=dump;epoch=0;rejected=0;checked=30;record=42:{hash};expired=3");
            assert_eq!(token.to_string(), text);
            assert_eq!(text.parse(), Ok(token));
        }
    }

    #[test]
    fn unknown_fields_are_ignored() {
        assert_eq!("v1;later=x;offset=3;flag;topic=dump".parse(), Ok(Token::new(3, LogIdentity::dump(), 0)));
    }

    #[test]
    fn foreign_and_broken_tokens_are_refused() {
        for text in ["41", "v4;offset=1;topic=dump", "v1;topic=dump", "v1;offset=x;topic=dump", "v1;offset=1"]
        {
            assert!(text.parse::<Token>().is_err(), "{text}");
        }
        assert!("v1;offset=1;topic=dump;stripes=0".parse::<Token>().is_err());
    }
}
