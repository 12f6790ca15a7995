//! Puts the parts together and runs them.

use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use snowsink_snowflake::ndjson::Encoder;
use snowsink_snowflake::{BinaryFormat, Remedy, Session};
use tokio::runtime::Handle;

use crate::backoff::Backoff;
use crate::budget::Budget;
use crate::coordinator::{Coordinator, Wiring};
use crate::inbox::{self, Inbox};
use crate::monitor::{Monitor, Snapshot};
use crate::settings::Settings;
use crate::source::{Input, Opened, dump, kafka};
use crate::target::Target;
use crate::worker::{Command, ReaderContext, Readers, Worker};

/// Asks a running sink to commit what it has read, and end. Asking twice ends it at once.
#[derive(Clone)]
pub struct Stopper(Sender<Inbox>);

impl Stopper {
    pub fn stop(&self) {
        drop(self.0.send(Inbox::Stop));
    }
}

pub struct Sink {
    settings: Settings,
    session: Session,
    input: Input,
    monitor: Monitor,
    inbox: (Sender<Inbox>, Receiver<Inbox>),
}

impl Sink {
    pub fn new(settings: Settings, session: Session, input: Input) -> Self {
        Self { settings, session, input, monitor: Monitor::default(), inbox: crossbeam_channel::unbounded() }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(self.inbox.0.clone())
    }

    /// Blocks until the run ends, so it must not be called from within `runtime`. A table that
    /// failed is no error here: the snapshot says so.
    pub fn run(self, runtime: &Handle) -> Result<Snapshot, String> {
        let Some(binary_format) = self.first_contact(runtime)? else { return Ok(Snapshot::default()) };
        let Self { settings, session, input, monitor, inbox: (inbox, messages) } = self;
        let tuning = settings.tuning.clone();
        let (mut workers, commands): (Vec<_>, Vec<_>) =
            (0..tuning.workers).map(|_| crossbeam_channel::unbounded()).unzip();
        let Opened { feeds, catalog, until } = match &input {
            Input::Kafka { once } => kafka::open(&settings, *once, &workers, &inbox)?,
            Input::Dump(path) => dump::open(path, &settings, &inbox)?,
        };
        workers.truncate(feeds.len());

        let (budget, schemas) = (Budget::new(tuning.memory_bytes), settings.registry.schemas());
        for (feed, commands) in feeds.into_iter().zip(commands) {
            let encoder = Encoder::new(binary_format);
            let tools = ReaderContext {
                encoder,
                budget: budget.clone(),
                batch_bytes: tuning.batch_bytes,
                reports: Vec::new(),
            };
            let worker = Worker {
                feed,
                readers: Readers::new(tools, catalog.clone(), inbox.clone()),
                commands,
                schemas: schemas.clone(),
                flush_interval: tuning.flush_interval,
                max_open_bytes: budget.for_open_batches() / workers.len(),
            };
            inbox::spawn("worker", &inbox, move || worker.run())?;
        }

        let wiring = Wiring {
            target: Arc::new(Target::new(settings, &session, binary_format)),
            catalog: catalog.clone(),
            workers: workers.clone(),
            runtime: runtime.clone(),
            inbox,
            budget,
            monitor,
            until,
        };
        let outcome = Coordinator::new(wiring).run(&messages);
        workers.iter().for_each(|worker| drop(worker.send(Command::Exit)));
        catalog.close();
        outcome
    }

    /// Signs in before joining the group. `None` if the sink was stopped meanwhile.
    fn first_contact(&self, runtime: &Handle) -> Result<Option<BinaryFormat>, String> {
        let mut backoff = Backoff::default();
        loop {
            match runtime.block_on(self.session.sql().binary_format()) {
                Err(error) if error.remedy() == Remedy::Retry && !self.input.is_finite() => {
                    tracing::warn!("{error}; retrying");
                    self.monitor
                        .publish(Snapshot { source_trouble: Some(error.to_string()), ..Snapshot::default() });
                }
                answer => return answer.map(Some).map_err(|error| error.to_string()),
            }
            if self.inbox.1.recv_deadline(Instant::now() + backoff.next_wait()).is_ok() {
                return Ok(None);
            }
        }
    }
}
