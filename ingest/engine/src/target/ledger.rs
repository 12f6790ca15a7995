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
    is_closed: bool,
}

fn counted(status: &ChannelStatus) -> u64 {
    status.rows_inserted + status.rows_error_count
}

impl Ledger {
    pub fn new(opened: &ChannelStatus) -> Self {
        Self {
            counts: [(opened.committed_token.clone(), counted(opened))].into(),
            differs_since: None,
            is_closed: false,
        }
    }

    /// A request that is sent again counts once.
    pub fn sending(&mut self, token: &str, rows: usize) {
        if let Some((_, count)) = self.counts.back().filter(|(last, _)| last.as_deref() != Some(token)) {
            self.counts.push_back((Some(token.into()), count + rows as u64));
        }
    }

    /// From an open on, nothing more commits, so the counts may no longer be ahead of the token.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn awaits_counts(&self) -> bool {
        self.differs_since.is_some()
    }

    /// Holds the status's token back to the last one whose rows are counted. After `patience` it lets the token
    /// pass, and gives the rows that Snowflake has too many, or too few.
    pub fn reconcile(&mut self, status: &mut ChannelStatus, patience: Duration, now: Instant) -> Option<i64> {
        // Any other token is another writer's, whose rows we do not know.
        let shown = self.counts.iter().position(|(token, _)| *token == status.committed_token);
        self.differs_since = self.differs_since.filter(|_| shown.is_some());
        let shown = shown?;
        let exact = self.counts.iter().rposition(|(_, count)| *count == counted(status));
        let (accounted, surplus) = match exact {
            Some(exact) if exact == shown || !self.is_closed && exact > 0 => (exact.min(shown), None),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_an_open_should_have_discarded_are_a_surplus() {
        let status = |token: &str, rows_inserted| ChannelStatus {
            committed_token: Some(token.into()),
            rows_inserted,
            ..Default::default()
        };
        let (mut ledger, now, patience) =
            (Ledger::new(&status("first", 10)), Instant::now(), Duration::from_secs(1));
        ledger.sending("second", 5);
        assert_eq!(ledger.reconcile(&mut status("first", 15), patience, now), None);
        assert!(!ledger.awaits_counts());
        ledger.close();
        assert_eq!(ledger.reconcile(&mut status("first", 15), patience, now), None);
        assert!(ledger.awaits_counts());
        assert_eq!(ledger.reconcile(&mut status("first", 15), patience, now + patience), Some(5));
    }
}
