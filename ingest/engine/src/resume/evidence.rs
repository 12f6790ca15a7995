//! What is known when a partition connects, and what has to be looked up next.

use snowsink_decode::{Column, OrderState};
use snowsink_snowflake::Opened;
pub use snowsink_tables::queries::changelog::LastRow;

use crate::token::{GroupOffset, LogIdentity, Token};

#[derive(Debug, Clone)]
pub struct ResumeEvidence {
    pub identity: LogIdentity,
    pub partition: u32,
    /// How many the topic has.
    pub partitions: u32,
    pub group: Option<GroupOffset>,
    /// The partition's earliest offset, and whether any partition of the topic begins above 0. Both may be unknown if
    /// the group knows of rows.
    pub beginning: i64,
    pub has_expired_records: bool,
    /// The changelog's columns from before the channels were opened. `None` without a changelog.
    pub columns: Option<Vec<Column>>,
    /// One for each shard.
    pub channels: Vec<Opened>,
    /// The tokens of the topic's other partitions, if this one has none for `identity`.
    pub siblings: Vec<Token>,
    pub last_row: LastRowLookup,
    /// From the changelog, if no token has the decoder's state.
    pub stored_order: Option<OrderState>,
    /// The changelog was seen to have no rows.
    pub is_empty: bool,
}

/// What the changelog says about a partition that has no token.
#[derive(Debug, Clone, PartialEq)]
pub enum LastRowLookup {
    NotAsked,
    /// The query failed for this reason, such as that the role has no warehouse.
    Unavailable(String),
    NoRows,
    Row(LastRow),
}

/// The token that states the current number of shards, which changes only after all of them have committed.
pub fn newest<'a>(tokens: impl IntoIterator<Item = &'a Token>) -> Option<&'a Token> {
    tokens.into_iter().max_by_key(|token| (token.epoch, token.offset))
}

/// Whether the group's offset was committed after `stored`, and so may run ahead of it.
pub fn follows(group: &GroupOffset, stored: &Token) -> bool {
    group.token.identity.is_same_log(&stored.identity)
        && (group.token.epoch, group.token.offset) == (stored.epoch, stored.offset)
}

impl ResumeEvidence {
    pub fn new(identity: LogIdentity) -> Self {
        Self {
            identity,
            partition: 0,
            partitions: 0,
            group: None,
            beginning: 0,
            has_expired_records: false,
            columns: None,
            channels: Vec::new(),
            siblings: Vec::new(),
            last_row: LastRowLookup::NotAsked,
            stored_order: None,
            is_empty: false,
        }
    }

    fn tokens(&self) -> impl Iterator<Item = Token> {
        self.channels.iter().filter_map(|opened| Token::committed_in(&opened.status))
    }

    fn newest_token(&self) -> Option<Token> {
        newest(&Vec::from_iter(self.tokens())).cloned()
    }

    /// The group's offset, unless a token has been committed since.
    fn current_group_offset(&self) -> Option<&GroupOffset> {
        self.group.as_ref().filter(|group| self.newest_token().is_none_or(|stored| follows(group, &stored)))
    }

    /// A token may name more shards than are configured now, and all of them must be fenced.
    pub(crate) fn channels_to_open(&self, configured: usize) -> usize {
        if self.columns.is_none() {
            0
        } else {
            self.tokens().map(|it| it.shards).fold(configured, usize::max)
        }
    }

    /// A new partition, or one of a recreated topic, takes its epoch from the others.
    pub(crate) fn needs_siblings(&self) -> bool {
        !self.channels.is_empty() && !self.tokens().any(|token| token.identity.is_same_log(&self.identity))
    }

    pub(crate) fn token_without_group_offset(&self) -> Option<Token> {
        self.newest_token().filter(|_| self.current_group_offset().is_none())
    }

    pub(crate) fn is_tokenless(&self) -> bool {
        self.channels.iter().all(|opened| opened.status.committed_token.is_none())
    }

    /// Whether the group says that the changelog has rows of this partition.
    pub(crate) fn has_sent(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.token.offset >= 0)
    }

    /// Without a token, whether the position hangs on what the changelog has, even before there is a row to send.
    pub(crate) fn needs_last_row(&self) -> bool {
        self.has_sent() || self.beginning > 0 && self.group.is_none() && !self.siblings.is_empty()
    }

    /// Whether nothing shows that any row of the topic has been sent, or that the user has chosen where to begin.
    pub(crate) fn is_first_load(&self) -> bool {
        let has_rows = self.has_sent() || matches!(self.last_row, LastRowLookup::Row(_));
        self.is_tokenless() && self.siblings.is_empty() && !has_rows && !self.is_chosen()
    }

    fn is_chosen(&self) -> bool {
        self.current_group_offset().is_some_and(|group| group.token.chosen)
    }

    /// Why the changelog cannot be read, if that alone makes the partition look as if it had no rows.
    pub(crate) fn passes_for_new(&self) -> Option<&str> {
        let LastRowLookup::Unavailable(cause) = &self.last_row else { return None };
        (!self.has_sent() && !self.channels.is_empty() && !self.is_chosen()).then_some(cause)
    }

    pub(crate) fn needs_stored_order(&self) -> bool {
        let has_order = self.newest_token().is_some_and(|token| token.order.is_some())
            || self.current_group_offset().is_some_and(|group| group.token.order.is_some());
        let has_rows =
            !self.is_tokenless() || matches!(self.last_row, LastRowLookup::Row(_)) || self.is_chosen();
        self.columns.is_some() && has_rows && !has_order
    }

    pub(crate) fn epoch(&self) -> Option<u32> {
        let of_group = self.current_group_offset().map(|group| group.token.epoch);
        self.newest_token().map(|token| token.epoch).or(of_group)
    }
}
