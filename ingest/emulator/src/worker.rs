//! The one thread that owns the account. It runs requests in turn, and between them what is due.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::oneshot;

use crate::account::Account;
use crate::refusal::{RETRY, Refusal};
use crate::settings::Quirk;
use crate::sql_error::Result;

const SCHEDULE_INTERVAL: Duration = Duration::from_millis(250);
/// Parsing and translating SQL recurse, with large frames when unoptimised.
const STACK_BYTES: usize = 128 << 20;

enum Job {
    Run(Box<dyn FnOnce(&mut Account) + Send>),
    Stop(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(crate) struct Worker(Sender<Job>);

impl Worker {
    pub fn spawn(account: Account) -> io::Result<Worker> {
        let (jobs, queue) = mpsc::channel();
        thread::Builder::new()
            .name("emulator".into())
            .stack_size(STACK_BYTES)
            .spawn(|| serve(account, queue))?;
        Ok(Worker(jobs))
    }

    /// Fails if the emulator is shutting down, or the job panics.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Account) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let stopped = || Refusal::new(503, RETRY, "The emulator could not finish the request.");
        let (reply, answer) = oneshot::channel();
        self.0.send(Job::Run(Box::new(|account| drop(reply.send(job(account)))))).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())
    }

    /// The receiver resolves once the database is closed.
    pub fn stop(&self) -> oneshot::Receiver<()> {
        let (closed, done) = oneshot::channel();
        drop(self.0.send(Job::Stop(closed)));
        done
    }
}

fn serve(mut account: Account, queue: Receiver<Job>) {
    let mut next_schedule = Instant::now() + SCHEDULE_INTERVAL;
    loop {
        let wake = account.next_commit().map_or(next_schedule, |due| due.min(next_schedule));
        let job = match queue.recv_timeout(wake.saturating_duration_since(Instant::now())) {
            Ok(Job::Run(job)) => Some(job),
            Ok(Job::Stop(closed)) => {
                drop(account);
                return drop(closed);
            }
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let turn = catch_unwind(AssertUnwindSafe(|| {
            if let Some(job) = job {
                job(&mut account);
            }
            account.commit_due();
            if next_schedule <= Instant::now() || account.has(Quirk::EagerRefresh) {
                next_schedule = Instant::now() + SCHEDULE_INTERVAL;
                account.run_schedules();
            }
        }));
        if turn.is_err() {
            account.roll_back_all();
        }
    }
}

impl Account {
    /// Runs the refreshes and tasks that are due.
    pub fn run_schedules(&mut self) {
        if let Err(error) = self.refresh_due().and_then(|()| self.run_due_tasks()) {
            tracing::error!(%error, "the emulator could not run its schedules");
        }
    }
}
