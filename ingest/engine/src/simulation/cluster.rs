//! The sink's processes, and what the consumer group and fate do to them.

use std::sync::Arc;
use std::time::Duration;

use snowsink_snowflake::{BinaryFormat, ObjectName};
use snowsink_tables::TableSpec;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::client::{Client, Fetcher, Hold};
use super::log::Log;
use super::world::{FAULTY_PERIOD, SharedWorld};
use crate::budget::Budget;
use crate::clock;
use crate::coordinator::{Coordinator, Inbox, Message, Services};
use crate::monitor::Monitor;
use crate::settings::{Route, Router, Settings, Tuning};
use crate::source::SourceEvent;
use crate::topic::TopicPartition;
use crate::worker::{Command, ReaderContext, Worker};

const LONGEST_RECOVERY: Duration = Duration::from_secs(900);
/// Every request is answered or has committed by then.
const QUIET_AFTER: Duration = Duration::from_secs(20);

pub struct Process {
    client: Arc<Client>,
    inbox: Inbox,
    monitor: Monitor,
    tasks: JoinSet<()>,
}

pub struct Cluster {
    pub world: SharedWorld,
    pub processes: Vec<Process>,
}

impl Router for Arc<Route> {
    fn learn(&self, _: &mut dyn Iterator<Item = &str>) {}

    fn route(&self, _: &str) -> Arc<Route> {
        self.clone()
    }
}

/// Runs `story` on a paused clock, with all randomness drawn from `seed`.
pub fn simulate<T>(seed: u64, story: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(story)
}

fn partition(number: usize) -> TopicPartition {
    TopicPartition::new("t", number as i32)
}

/// Stands in for the worker's thread.
async fn work(mut worker: Worker, mut commands: mpsc::UnboundedReceiver<Command>, client: Arc<Client>) {
    loop {
        let wait = worker.poll(clock::now()).expect("the model does not fail");
        let wait = wait.max(client.world.get().delay());
        if let Ok(Some(command)) = timeout(wait, commands.recv()).await {
            worker.obey(command, clock::now()).expect("the model does not fail");
        }
        client.may("fetch").await;
    }
}

impl Cluster {
    pub fn new(logs: Vec<Log>) -> Self {
        Self { world: SharedWorld::new(logs), processes: Vec::new() }
    }

    pub fn start(&mut self, shards: usize, tuning: Tuning) -> usize {
        let table = ObjectName::new("D", "S", "T");
        let route = Route { channels_per_partition: shards, ..Route::new(TableSpec::new(table.clone())) };
        let (budget, process) = (Budget::new(tuning.memory_bytes), self.processes.len());
        let context = ReaderContext::new(BinaryFormat::Hex, budget.clone(), tuning.batch_bytes);
        let settings = Settings {
            name: "sink".into(),
            account: String::new(),
            kafka: Default::default(),
            registry: Default::default(),
            router: Arc::new(Arc::new(route)),
            dead_letter_table: table.sibling("DEAD_LETTERS"),
            dead_letter_topic: None,
            tuning,
            refresh_at_end: false,
        };
        let (world, hold) = (self.world.clone(), Hold::Nothing.into());
        let client =
            Arc::new(Client { process, world: world.clone(), settings, hold, hold_changed: Notify::new() });
        let ((inbox, messages), (commands, received)) = (Inbox::new(), mpsc::unbounded_channel());
        let (source, to_coordinator) =
            (Box::new(Fetcher { world, started: Default::default() }), inbox.clone());
        let notify = Arc::new(move |address, event| to_coordinator.send(Message::Worker(address, event)));
        let worker = Worker::new(source, context, client.clone(), notify, &client.settings, 1);
        let monitor = Monitor::default();
        let coordinator = Coordinator::new(Services {
            snowflake: client.clone(),
            admin: client.clone(),
            tell_worker: Box::new(move |_, command| drop(commands.send(command))),
            inbox: inbox.clone(),
            budget,
            monitor: monitor.clone(),
            until: None,
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(work(worker, received, client.clone()));
        tasks.spawn(async { drop(coordinator.run(messages).await) });
        self.processes.push(Process { client, inbox, monitor, tasks });
        process
    }

    /// A former owner is not told.
    pub fn assign(&self, number: usize, process: usize) {
        let world = &mut *self.world.get();
        world.trace(format_args!("{process} is assigned partition {number}"));
        world.owners[number] = Some(process);
        self.processes[process].inbox.send(Message::Source(SourceEvent::Assigned(vec![partition(number)])));
    }

    /// Returns once the process has let go, whether or not it drained in time.
    pub async fn revoke(&self, numbers: &[usize], process: usize, lost: bool) {
        self.world.get().trace(format_args!("{process} must give up {numbers:?}, lost: {lost}"));
        let (guard, released) = oneshot::channel::<()>();
        let partitions = numbers.iter().copied().map(partition).collect();
        let revoked = SourceEvent::Revoked { partitions, lost, guard: Box::new(guard) };
        self.processes[process].inbox.send(Message::Source(revoked));
        drop(timeout(Duration::from_secs(8), released).await);
    }

    pub fn hold(&self, process: usize, hold: Hold) {
        self.world.get().trace(format_args!("{process} holds {hold:?}"));
        let client = &self.processes[process].client;
        *client.hold.lock().expect("no panic") = hold;
        client.hold_changed.notify_waiters();
    }

    pub fn kill(&mut self, process: usize) {
        self.hold(process, Hold::All);
        self.processes[process].tasks.abort_all();
    }

    /// Waits until the group has caught up. Gives a fingerprint of all that happened, or the first broken promise.
    pub async fn verdict(mut self) -> Result<u64, Violation> {
        let is_over = || {
            let world = self.world.get();
            world.violation.is_some()
                || world.is_caught_up()
                || world.now() > FAULTY_PERIOD + LONGEST_RECOVERY
        };
        // The group steps back to the changelog's last row when tokens are lost, so it must be over twice in a row.
        let mut was_over = false;
        while !(std::mem::replace(&mut was_over, is_over()) && was_over) {
            sleep(Duration::from_secs(1)).await;
        }
        (0..self.processes.len()).for_each(|process| self.kill(process));
        sleep(QUIET_AFTER).await;

        let world = self.world.get();
        let snapshots = self.processes.iter().map(|process| process.monitor.snapshot());
        let tables: Vec<_> = snapshots.flat_map(|snapshot| snapshot.tables.clone().into_values()).collect();
        let reasons: Vec<_> = tables.iter().filter_map(|table| table.reason.as_ref()).collect();
        match &world.violation {
            Some(violation) => Err(Violation(violation.clone())),
            None if !world.is_caught_up() => {
                Err(Violation(format!("the group never catches up: {reasons:?}")))
            }
            None => Ok(world.fingerprint()),
        }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(pub String);
