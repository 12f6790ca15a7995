//! Whether a change can be applied in the order of its partition's offsets.
//!
//! Nearly every change can, and the current state's SQL then needs no clock. The others get a hint, which
//! makes the SQL look at their key's history. A hint that was not needed costs that look and nothing else.

use std::fmt::{self, Display};
use std::str::FromStr;

/// A connector that restarts is silent for at least this long.
pub const RESTART_GAP_MS: i64 = 1000;

/// `__ORDER_HINT`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OrderHint {
    /// It may be older than a change before it, or repeat one.
    Late,
    /// A delete with no time of its own, which only its offset can place.
    Tombstone,
    /// The old row of an update of the key. Another row may have taken that key in the same statement.
    KeyUpdate,
    /// A partition's first row of a keyless table's snapshot.
    Snapshot,
    /// The same, and the connector says that no other partition has an earlier one.
    SnapshotFirst,
}

impl OrderHint {
    pub fn name(self) -> &'static str {
        match self {
            Self::Late => "late",
            Self::Tombstone => "tombstone",
            Self::KeyUpdate => "key_update",
            Self::Snapshot => "snapshot",
            Self::SnapshotFirst => "snapshot_first",
        }
    }
}

/// The parts of a streamed change that decide its order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Arrival {
    pub source_ms: i64,
    pub emitted_ms: i64,
    /// `__SOURCE_POS`
    pub position: Option<i128>,
    /// The whole position, which rises in the order of commits.
    pub commit_order: Option<[i128; 2]>,
    /// Only for a keyless table, where a change that comes twice would count twice: the connector's run, or 0.
    pub keyless_run: Option<u32>,
}

/// All that a decoder remembers of a partition. The offset token keeps it, so a restart decodes alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct OrderState {
    /// The highest source time of a change.
    pub clock_ms: Option<i64>,
    /// The highest position since positions last started again.
    highest: Option<[i128; 2]>,
    /// The last change was late.
    is_behind: bool,
    /// Of the last change of a keyless table.
    emitted_ms: i64,
    run: u32,
    /// Read from the changelog when the state was lost. A change up to here may be there already.
    stored_position: Option<i128>,
    stored_offset: Option<i64>,
    /// A digest of the Kafka key, if the last change was a delete.
    pub deleted_key: Option<u32>,
    /// A digest of the position, while a snapshot lasts.
    pub snapshot: Option<u32>,
    pub has_sent_before_images: bool,
    /// The `__SCHEMA_ID` of the last row, and a digest of that schema's key.
    pub schema_id: u32,
    pub key_id: u32,
    /// Rises with each change of schema, and falls with each record that brings none.
    pub schema_churn: u32,
}

impl OrderState {
    /// After rows that reach this time, `__SOURCE_POS` and offset, and of which nothing more is known.
    pub fn after_rows(clock_ms: Option<i64>, position: Option<i128>, offset: Option<i64>) -> Self {
        Self { clock_ms, stored_position: position, stored_offset: offset, ..Self::default() }
    }

    /// For records that are sent long after those that follow them.
    pub fn replaying() -> Self {
        Self::after_rows(None, None, Some(i64::MAX))
    }

    /// Whether the changelog has rows of this offset or a later one.
    #[inline]
    pub fn has_passed(&mut self, offset: i64) -> bool {
        self.stored_offset.take_if(|stored| offset > *stored);
        self.stored_offset.is_some()
    }

    /// Takes the next change, and says whether it is late.
    #[inline(always)]
    pub fn advance(&mut self, change: &Arrival) -> bool {
        // A keyless resend may bring what first went to another partition, with a time that this one has not seen.
        if self.has_restarted(change) && change.commit_order.is_some() && change.commit_order < self.highest {
            self.clock_ms = self.clock_ms.max(Some(self.emitted_ms));
        }
        // Whatever was sent before is no newer than the clock. So a newer change at a lower position is a failover.
        let is_newest = Some(change.source_ms) > self.clock_ms;
        let is_late = match change.commit_order {
            _ if is_newest => false,
            None => Some(change.source_ms) < self.clock_ms,
            _ if change.position <= self.stored_position => true,
            order if order == self.highest => self.is_behind || self.has_restarted(change),
            order => order < self.highest,
        };
        if is_newest {
            (self.clock_ms, self.stored_position) = (Some(change.source_ms), None);
        }
        if !is_late {
            self.highest = change.commit_order;
        }
        if let Some(run) = change.keyless_run {
            (self.run, self.emitted_ms) = (run, change.emitted_ms);
        }
        self.is_behind = is_late;
        is_late
    }

    #[inline]
    fn moved_to(&self, clock_ms: i64, highest: [i128; 2]) -> Self {
        Self { clock_ms: self.clock_ms.map(|_| clock_ms), highest: self.highest.map(|_| highest), ..*self }
    }

    /// Rows of one COPY share a position, so an equal one alone shows no resend.
    #[inline(always)]
    fn has_restarted(&self, change: &Arrival) -> bool {
        match change.keyless_run {
            None => false,
            Some(run) if run != 0 && self.run != 0 => run != self.run,
            Some(_) => change.emitted_ms.saturating_sub(self.emitted_ms) >= RESTART_GAP_MS,
        }
    }
}

/// The state before each of a batch's records. Only the clock and the position change with most records, so the
/// whole state is kept only where more does.
#[derive(Debug, Default)]
pub struct OrderTrail {
    steps: Vec<Step>,
    /// Each with the place in `steps` from which it holds.
    states: Vec<(usize, OrderState)>,
    /// From the size of the previous batch.
    expected_steps: usize,
}

#[derive(Debug)]
struct Step {
    offset: i64,
    clock_ms: i64,
    highest: [i128; 2],
}

impl OrderTrail {
    #[inline]
    pub fn push(&mut self, offset: i64, state: &OrderState) {
        let (clock_ms, highest) = (state.clock_ms.unwrap_or(0), state.highest.unwrap_or_default());
        if self.states.last().is_none_or(|(_, last)| last.moved_to(clock_ms, highest) != *state) {
            self.states.push((self.steps.len(), *state));
            self.steps.reserve(std::mem::take(&mut self.expected_steps));
        }
        self.steps.push(Step { offset, clock_ms, highest });
    }

    /// The state before the first record from `offset` on, if there is one.
    pub fn before(&self, offset: i64) -> Option<OrderState> {
        let at = self.steps.partition_point(|step| step.offset < offset);
        let step = self.steps.get(at)?;
        let (_, state) = &self.states[self.states.partition_point(|(from, _)| *from <= at) - 1];
        Some(state.moved_to(step.clock_ms, step.highest))
    }

    pub fn take(&mut self) -> Self {
        let expected_steps = self.steps.len() + self.steps.len() / 8;
        std::mem::replace(self, Self { expected_steps, ..Self::default() })
    }
}

/// A stored format: numbers between commas, empty for none. Later ones may be added at the end.
impl Display for OrderState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: [Option<i128>; 14] = [
            self.clock_ms.map(Into::into),
            self.highest.map(|[major, _]| major),
            self.highest.map(|[_, minor]| minor),
            Some(self.is_behind.into()),
            Some(self.emitted_ms.into()),
            Some(self.run.into()),
            self.stored_position,
            self.stored_offset.map(Into::into),
            self.deleted_key.map(Into::into),
            self.snapshot.map(Into::into),
            Some(self.has_sent_before_images.into()),
            Some(self.schema_id.into()),
            Some(self.key_id.into()),
            Some(self.schema_churn.into()),
        ];
        f.write_str(&numbers.map(|number| number.map(|it| it.to_string()).unwrap_or_default()).join(","))
    }
}

impl FromStr for OrderState {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        fn next<'a, T: FromStr>(parts: &mut impl Iterator<Item = &'a str>) -> Result<Option<T>, T::Err> {
            parts.next().filter(|part| !part.is_empty()).map(str::parse).transpose()
        }
        let parts = &mut text.split(',');
        Ok(Self {
            clock_ms: next(parts)?,
            highest: next(parts)?.zip(next(parts)?).map(Into::into),
            is_behind: next(parts)? == Some(1u8),
            emitted_ms: next(parts)?.unwrap_or_default(),
            run: next(parts)?.unwrap_or_default(),
            stored_position: next(parts)?,
            stored_offset: next(parts)?,
            deleted_key: next(parts)?,
            snapshot: next(parts)?,
            has_sent_before_images: next(parts)? == Some(1u8),
            schema_id: next(parts)?.unwrap_or_default(),
            key_id: next(parts)?.unwrap_or_default(),
            schema_churn: next(parts)?.unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each change is a time and a position. The state passes through its stored form between them.
    fn late(mut state: OrderState, changes: &[(i64, Option<i128>)]) -> Vec<bool> {
        let advance = |&(source_ms, position): &(i64, Option<i128>)| {
            state = state.to_string().parse().unwrap();
            let commit_order = position.map(|position| [position, 0]);
            state.advance(&Arrival { source_ms, position, commit_order, ..Arrival::default() })
        };
        changes.iter().map(advance).collect()
    }

    #[test]
    fn a_resend_is_late_to_its_end_and_a_clock_that_steps_back_is_not() {
        let changes = [(5, 1), (9, 2), (5, 1), (9, 2), (7, 3), (7, 3)].map(|(ms, at)| (ms, Some(at)));
        assert_eq!(late(OrderState::default(), &changes), [false, false, true, true, false, false]);
    }

    #[test]
    fn positions_start_again_after_a_failover() {
        let changes = [(5, 100), (6, 1), (6, 2), (6, 1)].map(|(ms, at)| (ms, Some(at)));
        assert_eq!(late(OrderState::default(), &changes), [false, false, false, true]);
    }

    #[test]
    fn a_keyless_resend_from_another_partition_is_no_failover() {
        let mut state = OrderState::default();
        let late = [(1, 20, 1), (4, 10, 2), (1, 20, 2), (9, 1, 3)].map(|(source_ms, at, run)| {
            let (position, commit_order, keyless_run) = (Some(at), Some([at, 0]), Some(run));
            state.advance(&Arrival { source_ms, emitted_ms: 5, position, commit_order, keyless_run })
        });
        assert_eq!(late, [false, true, true, false]);
    }

    #[test]
    fn without_positions_the_time_tells() {
        let changes = [5, 5, 4, 5].map(|ms| (ms, None));
        assert_eq!(late(OrderState::default(), &changes), [false, false, true, false]);
    }

    #[test]
    fn the_changelog_stands_in_for_a_lost_state() {
        let changes = [(8, 19), (9, 20), (9, 21)].map(|(ms, at)| (ms, Some(at)));
        assert_eq!(late(OrderState::after_rows(Some(9), Some(20), Some(3)), &changes), [true, true, false]);
    }

    #[test]
    fn a_trail_gives_back_each_state() {
        let (mut state, mut trail) = (OrderState::default(), OrderTrail::default());
        let states = [(5, 1), (6, 2), (5, 1), (7, 3), (8, 4), (9, 5)].map(|(source_ms, at)| {
            let before = (source_ms * 10 + trail.steps.len() as i64 * 100, state);
            trail.push(before.0, &state);
            state.advance(&Arrival {
                source_ms,
                position: Some(at),
                commit_order: Some([at, 0]),
                ..Arrival::default()
            });
            before
        });
        assert_eq!(states.map(|(offset, _)| trail.before(offset - 1)), states.map(|(_, state)| Some(state)));
        assert_eq!(trail.before(1000), None);
    }

    #[test]
    fn the_stored_form_is_pinned() {
        let text = "9,1,2,1,7,3,20,4,5,6,1,77,88,2";
        assert_eq!(format!("{text},later").parse::<OrderState>().unwrap().to_string(), text);
        assert_eq!(OrderState::default().to_string(), ",,,0,0,0,,,,,0,0,0,0");
        assert!("x".parse::<OrderState>().is_err());
    }
}
