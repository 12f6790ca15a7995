//! What all processes of one simulation share: the topic, the consumer group, Snowflake and the chance of faults.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use super::log::{Fate, Log};
use super::snowflake::Account;
use crate::token::GroupOffset;

/// Faults strike for this long. After that the sink must finish by itself.
pub const FAULTY_PERIOD: Duration = Duration::from_secs(20);

/// A mistake that the simulation must notice, made by lying to the sink.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Defect {
    ResumesFromTheGroup,
    CommitsOn200,
}

pub struct World {
    /// One for each partition, as are `group` and `owners`.
    pub logs: Vec<Log>,
    pub group: Vec<Option<GroupOffset>>,
    pub owners: Vec<Option<usize>>,
    pub account: Account,
    /// Scales the chance of every fault, so that seeds range from calm to hopeless.
    pub roughness: u32,
    pub defect: Option<Defect>,
    /// The first broken promise.
    pub violation: Option<String>,
    began: Instant,
    fingerprint: DefaultHasher,
    traces: bool,
}

#[derive(Clone)]
pub struct SharedWorld(Arc<Mutex<World>>);

impl SharedWorld {
    pub fn new(logs: Vec<Log>) -> Self {
        Self(Arc::new(Mutex::new(World {
            group: vec![None; logs.len()],
            owners: vec![None; logs.len()],
            logs,
            account: Account::default(),
            roughness: 0,
            defect: None,
            violation: None,
            began: Instant::now(),
            fingerprint: DefaultHasher::new(),
            traces: std::env::var_os("SNOWSINK_TRACE").is_some(),
        })))
    }

    /// The world, once Snowflake has committed what is due.
    pub fn get(&self) -> MutexGuard<'_, World> {
        let mut guard = self.0.lock().expect("no panic");
        let (now, world) = (guard.now(), &mut *guard);
        world.violation = world.violation.take().or(world.account.commit(now, &world.logs));
        guard
    }
}

impl World {
    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Whether a fault with about this chance in a hundred strikes now.
    pub fn strikes(&self, percent: u32) -> bool {
        self.now() < FAULTY_PERIOD && fastrand::u32(..200) < percent * self.roughness
    }

    /// That of one network hop.
    pub fn delay(&self) -> Duration {
        Duration::from_millis(fastrand::u64(1..if self.strikes(2) { 6_000 } else { 80 }))
    }

    pub fn trace(&mut self, what: std::fmt::Arguments<'_>) {
        self.now().hash(&mut self.fingerprint);
        if self.traces {
            println!("{:9.3} {what}", self.now().as_secs_f64());
        }
    }

    pub fn fingerprint(&self) -> u64 {
        self.fingerprint.finish()
    }

    /// The first record below `next` that has not landed although it must.
    pub fn first_unsafe(&self, partition: usize, next: i64) -> Option<i64> {
        let due = self.logs[partition].below(next).filter(|entry| entry.fate != Fate::Nothing);
        due.map(|entry| entry.offset).find(|offset| !self.account.has((partition, *offset)))
    }

    /// Even a commit that the broker refuses must be true.
    pub fn commit_offset(&mut self, process: usize, partition: usize, offset: GroupOffset) {
        self.trace(format_args!("{process} commits {} of {partition}: {}", offset.next, offset.token));
        if let Some(missing) = self.first_unsafe(partition, offset.next) {
            let text =
                format!("partition {partition} commits {} while offset {missing} is not safe", offset.next);
            self.violation.get_or_insert(text);
        }
        // The broker refuses a former owner, and a commit may be slow to come.
        let is_last = offset.next == self.logs[partition].end;
        if self.owners[partition] == Some(process) && (is_last || !self.strikes(30)) {
            self.group[partition] = Some(offset);
        }
    }

    pub fn is_caught_up(&self) -> bool {
        self.logs
            .iter()
            .zip(&self.group)
            .all(|(log, group)| group.as_ref().is_some_and(|it| it.next == log.end))
    }
}
