//! Starts the source, the workers and the coordinator.

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use snowsink_snowflake::{BinaryFormat, Remedy, Session};
use snowsink_tables::queries::account::{self, WrongParameters};
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::backoff::retry_policy;
use crate::budget::Budget;
use crate::channel_name::short_hash;
use crate::coordinator::{Coordinator, Inbox, Message, Services};
use crate::monitor::{Monitor, Snapshot};
use crate::settings::Settings;
use crate::source::{self, Events, Input, OpenSource, SourceError, Subscription, dump, kafka};
use crate::target::Target;
use crate::worker::{Command, ReaderContext, Worker};

#[derive(Debug, thiserror::Error)]
pub enum SinkError {
    #[error(transparent)]
    Snowflake(#[from] snowsink_snowflake::Error),
    #[error(transparent)]
    Parameters(#[from] WrongParameters),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(
        "BINARY_INPUT_FORMAT was changed on the account while the sink ran, so the last binary values may be wrong. \
         Start the sink again, and run `snowsink verify`"
    )]
    BinaryFormatChanged,
}

pub struct Sink {
    settings: Settings,
    session: Session,
    input: Input,
    monitor: Monitor,
    inbox: Inbox,
    messages: UnboundedReceiver<Message>,
}

impl Sink {
    pub fn new(settings: Settings, session: Session, input: Input) -> Self {
        let (inbox, messages) = Inbox::new();
        Self { settings, session, input, monitor: Monitor::default(), inbox, messages }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// A call asks the running sink to commit what it has read, and end. A second one ends it at once.
    pub fn stopper(&self) -> impl Fn() + Send + use<> {
        let inbox = self.inbox.clone();
        move || inbox.send(Message::Stop)
    }

    /// Blocks until the run ends, so it must not be called from within `runtime`. A table that
    /// failed is no error here: the snapshot says so.
    pub fn run(mut self, runtime: &Handle) -> Result<Snapshot, SinkError> {
        let Some(binary_format) = runtime.block_on(self.sign_in())? else { return Ok(Snapshot::default()) };
        let Self { settings, session, input, monitor, inbox, messages } = self;
        let (tuning, router, events_inbox) = (&settings.tuning, settings.router.clone(), inbox.clone());
        let events: Events = Arc::new(move |event| events_inbox.send(Message::Source(event)));
        let subscription = Subscription {
            topics: settings.kafka.topics.clone(),
            dead_letter_topic: settings.dead_letter_topic.clone(),
            on_listed: Arc::new(move |partitions| router.learn(&mut partitions.iter().map(|at| &*at.topic))),
        };
        let (mut workers, commands): (Vec<_>, Vec<_>) =
            (0..tuning.workers).map(|_| crossbeam_channel::unbounded()).unzip();
        let OpenSource { sources, admin, until } = match &input {
            Input::Kafka { once } => {
                let wakers = workers.iter().cloned().map(|worker| move || drop(worker.send(Command::Wake)));
                let group =
                    kafka::Group { name: &settings.name, destination: short_hash(&settings.destination()) };
                kafka::open(&settings.kafka, group, subscription, *once, wakers, &events)?
            }
            Input::Dump(path) => dump::open(path, &subscription, &events)?,
        };
        workers.truncate(sources.len());

        let budget = Budget::new(tuning.memory_bytes);
        for (source, commands) in sources.into_iter().zip(commands) {
            let (context, inbox) =
                (ReaderContext::new(binary_format, budget.clone(), tuning.batch_bytes), inbox.clone());
            let report = Arc::new(move |address, event| inbox.send(Message::Worker(address, event)));
            let worker = Worker::new(source, context, admin.clone(), report, &settings, workers.len());
            source::spawn("worker", &events, move || worker.run(&commands))?;
        }

        let (exits, check_interval) = (workers.clone(), tuning.check_interval);
        let coordinator = Coordinator::new(Services {
            snowflake: Arc::new(Target::new(settings, &session, binary_format)),
            admin: admin.clone(),
            tell_worker: Box::new(move |id, command| drop(workers[id % workers.len()].send(command))),
            inbox,
            budget,
            monitor,
            until,
        });
        let outcome = runtime.block_on(async {
            tokio::select! {
                outcome = coordinator.run(messages) => Ok(outcome?),
                error = watch_binary_format(&session, binary_format, check_interval) => Err(error),
            }
        });
        exits.iter().for_each(|worker| drop(worker.send(Command::Exit)));
        admin.close();
        outcome
    }

    /// Comes before joining the group. `None` if the sink was stopped meanwhile.
    async fn sign_in(&mut self) -> Result<Option<BinaryFormat>, SinkError> {
        let sql = self.session.sql();
        let ask = || async {
            let format = sql.binary_format().await?;
            account::wrong_parameters(&sql).await.map(|wrong| wrong.map_or(Ok(format), Err))
        };
        let format = ask
            .retry(retry_policy())
            .when(|error| error.remedy() == Remedy::Retry && !self.input.is_finite())
            .notify(|error, _| {
                tracing::warn!("{error}; retrying");
                self.monitor
                    .publish(Snapshot { source_trouble: Some(error.to_string()), ..Snapshot::default() });
            });
        tokio::select! {
            format = format => Ok(Some(format??)),
            _ = self.messages.recv() => Ok(None),
        }
    }
}

async fn watch_binary_format(session: &Session, at_start: BinaryFormat, interval: Duration) -> SinkError {
    loop {
        tokio::time::sleep(interval).await;
        if session.sql().binary_format().await.is_ok_and(|format| format != at_start) {
            return SinkError::BinaryFormatChanged;
        }
    }
}
