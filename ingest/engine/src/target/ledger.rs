//! Compares the rows that Snowflake counts on a channel with those that were sent.
//!
//! A token alone does not show that a row was stored twice, or dropped without being counted as rejected. And if the
//! counts come later than the token, a rejected row would be passed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use snowsink_snowflake::ChannelStatus;

/// One channel, since its open.
pub struct Ledger {
    /// Each token, and the count that goes with it. The first is the last that was accounted for.
    counts: VecDeque<(Option<String>, u64)>,
    differs_since: Option<Instant>,
}

fn counted(status: &ChannelStatus) -> u64 {
    status.rows_inserted + status.rows_error_count
}

impl Ledger {
    pub fn new(opened: &ChannelStatus) -> Self {
        Self { counts: [(opened.committed_token.clone(), counted(opened))].into(), differs_since: None }
    }

    /// A request that is sent again counts once.
    pub fn sending(&mut self, token: &str, rows: usize) {
        if let Some((_, count)) = self.counts.back().filter(|(last, _)| last.as_deref() != Some(token)) {
            self.counts.push_back((Some(token.into()), count + rows as u64));
        }
    }

    /// Holds the status's token back to the last one whose rows are counted. After `patience` it lets the token
    /// pass, and gives the rows that Snowflake has too many, or too few.
    pub fn reconcile(&mut self, status: &mut ChannelStatus, patience: Duration, now: Instant) -> Option<i64> {
        // Any other token is another writer's, whose rows we do not know.
        let shown = self.counts.iter().position(|(token, _)| *token == status.committed_token)?;
        let exact = self.counts.iter().rposition(|(_, count)| *count == counted(status));
        let (accounted, surplus) = match exact {
            Some(exact) if exact >= shown || exact > 0 => (exact.min(shown), None),
            _ if now < *self.differs_since.get_or_insert(now) + patience => {
                status.committed_token = self.counts[0].0.clone();
                return None;
            }
            _ => (shown, Some(counted(status) as i64 - self.counts[shown].1 as i64)),
        };
        self.counts.drain(..accounted);
        for (_, count) in &mut self.counts {
            *count = count.saturating_add_signed(surplus.unwrap_or(0));
        }
        (status.committed_token, self.differs_since) = (self.counts[0].0.clone(), None);
        surplus
    }
}
