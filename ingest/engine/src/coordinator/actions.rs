//! Passes each action of a lane to whoever carries it out, and sends the answer back as an event.

use std::collections::BTreeMap;
use std::time::Instant;

use snowsink_snowflake::{ObjectName, Remedy};
use tokio::task::AbortHandle;

use super::{Coordinator, Seat, Wiring};
use crate::backoff::Backoff;
use crate::channel_name::{ChannelRole, channel_name};
use crate::inbox::{Inbox, PartitionId, Ticket};
use crate::partition::{Action, Event, Fault, GroupOffset, Notice};
use crate::registry::Registry;
use crate::target::dead_letters::DeadLetterBatch;
use crate::target::{Opening, upkeep};
use crate::worker::{Assignment, Command};

impl Wiring {
    pub fn tell_worker(&self, lane: PartitionId, command: Command) {
        drop(self.workers[lane % self.workers.len()].send(command));
    }

    fn answer(&self, ticket: Ticket, event: impl Future<Output = Event> + Send + 'static) -> AbortHandle {
        let inbox = self.inbox.clone();
        self.runtime.spawn(async move { drop(inbox.send(Inbox::Lane(ticket, event.await))) }).abort_handle()
    }

    fn perform(&self, seat: &mut Seat, ticket: Ticket, action: Action, now: Instant) {
        let (target, route, at, lane) =
            (self.target.clone(), seat.route.clone(), seat.at.clone(), ticket.lane);
        match action {
            Action::Connect { shards, has_rows, after_fault } => {
                let (reply, facts) = tokio::sync::oneshot::channel();
                self.catalog.facts(&at, Box::new(move |facts| drop(reply.send(facts))));
                let connect = async move {
                    let facts = facts.await.unwrap_or_else(|_| Err("the source is closed".into()));
                    let facts = facts.map_err(|cause| Fault::new(Remedy::Retry, cause))?;
                    let opening = Opening { at, facts, shards, has_rows, after_fault, asked_at: now };
                    target.connect(&route.spec, opening).await.map(Box::new)
                };
                seat.tasks.push(self.answer(ticket, async { Event::Connected(connect.await) }));
            }
            Action::Ensure { shape, as_of_ms } => {
                let inbox = self.inbox.clone();
                self.answer(ticket, async move {
                    let ensured = target.ensure(&route, &at.topic, &shape, as_of_ms).await;
                    Event::Ensured(ensured.map(|ensured| {
                        if ensured.health.problem.is_some() || !ensured.health.doubts.is_empty() {
                            drop(inbox.send(Inbox::CurrentState(route.spec.table.clone(), ensured.health)));
                        }
                        ensured.columns
                    }))
                });
            }
            Action::Append(request) => {
                let (shard, rows, offset) = (request.shard, request.rows, request.end_token.offset);
                let channel = channel_name(&target.settings.name, &at, ChannelRole::Shard(shard));
                seat.tasks.push(self.answer(ticket, async move {
                    let result = target.append(&route.spec.pipe(), &channel, *request).await;
                    if result.is_ok() {
                        let (topic, partition) = (&*at.topic, at.partition);
                        tracing::debug!(target: "append", topic, partition, shard, offset, rows, "appended");
                    }
                    Event::Appended { shard, result }
                }));
            }
            Action::StoreDeadLetters { letters, identity, epoch } => {
                let letters = DeadLetterBatch { at, route, identity, epoch, letters };
                let store = async move { Event::DeadLettersStored(target.store_dead_letters(letters).await) };
                seat.tasks.push(self.answer(ticket, store));
            }
            Action::Read(plan) => {
                let until = self.until.as_ref().and_then(|until| until.get(&at).copied());
                self.tell_worker(
                    lane,
                    Command::Read(Box::new(Assignment { ticket, at, route, plan: *plan, until })),
                );
            }
            Action::Pause => self.tell_worker(lane, Command::Pause(lane)),
            Action::Resume => self.tell_worker(lane, Command::Resume(lane)),
            Action::FinishReading => self.tell_worker(lane, Command::Finish(lane)),
            Action::StopReading => self.tell_worker(lane, Command::Stop(lane)),
            Action::Commit(mut mark) => {
                mark.token.target = Some(target.settings.target_of(&route.spec));
                self.catalog.commit(&at, *mark);
            }
            Action::Notice(_) => {}
        }
        seat.tasks.retain(|task| !task.is_finished());
    }
}

impl Coordinator {
    pub(super) fn handle(&mut self, lane: PartitionId, event: Event, now: Instant) {
        let Some(seat) = self.seats.get_mut(&lane) else { return };
        let Some(table) = self.tables.get_mut(&seat.route.spec.table) else { return };
        seat.lane.set_memory_is_tight(self.memory_is_tight);
        seat.lane.handle(event, now);

        while let Some((generation, action)) = seat.lane.next_action() {
            seat.enter(generation);
            if let Action::Commit(mark) = &action {
                let GroupOffset { next, token } = &**mark;
                while let Some((_, tally)) = seat.tallies.pop_front_if(|(upto, _)| *upto <= *next) {
                    table.report.totals.add(&tally);
                    table.in_snapshot =
                        if tally.good > 0 { tally.counts.reads >= tally.good } else { table.in_snapshot };
                }
                table.has_changelog |= token.offset >= 0;
                self.offsets_done += seat.position.map_or(0, |before| (next - before).max(0) as u64);
                (seat.position, seat.stuck_since) = (Some(*next), None);
                if token.offset >= 0 && table.upkeep.is_none() {
                    let Wiring { target, until, inbox, runtime, .. } = &self.wiring;
                    let keep =
                        upkeep::keep(target.clone(), seat.route.spec.clone(), until.is_some(), inbox.clone());
                    table.upkeep = Some(runtime.spawn(keep).abort_handle());
                }
            }
            match action {
                Action::Notice(notice) => table.notice(&seat.at, notice, now),
                action => {
                    self.wiring.perform(seat, Ticket { lane, tenure: seat.tenure, generation }, action, now)
                }
            }
        }
        seat.enter(seat.lane.generation());

        let failure = seat.lane.trouble().filter(|_| seat.lane.is_failed());
        if let Some(reason) = failure.filter(|_| !seat.reported_failure) {
            table.stopped(&seat.at, reason);
        }
        seat.reported_failure = failure.is_some();
        let deadline = seat.lane.deadline();
        if deadline != seat.deadline {
            std::mem::replace(&mut seat.deadline, deadline).map(|old| self.deadlines.remove(&(old, lane)));
            self.deadlines.extend(deadline.map(|deadline| (deadline, lane)));
        }
    }

    /// One request for each pipe that has uncommitted rows.
    pub(super) fn ask_statuses(&mut self) {
        let sink = &self.wiring.target.settings.name;
        let mut by_table: BTreeMap<&ObjectName, Vec<(Ticket, Vec<String>)>> = BTreeMap::new();
        for (lane, seat) in &self.seats {
            if let Some(shards) = seat.lane.awaits_status() {
                let names = (0..shards).map(|shard| channel_name(sink, &seat.at, ChannelRole::Shard(shard)));
                by_table
                    .entry(&seat.route.spec.table)
                    .or_default()
                    .push((seat.ticket(*lane), names.collect()));
            }
        }
        for (name, lanes) in by_table {
            let Some(table) = self.tables.get_mut(name).filter(|table| !table.asking_status) else {
                continue;
            };
            table.asking_status = true;
            let (target, inbox) = (self.wiring.target.clone(), self.wiring.inbox.clone());
            let (name, pipe) = (name.clone(), table.route.spec.pipe());
            self.wiring.runtime.spawn(async move {
                let channels: Vec<String> = lanes.iter().flat_map(|(_, names)| names).cloned().collect();
                let mut answer = target.statuses(&pipe, &channels).await;
                for (ticket, names) in lanes {
                    let statuses =
                        answer.as_mut().map(|found| names.iter().map(|name| found.remove(name)).collect());
                    drop(
                        inbox.send(Inbox::Lane(
                            ticket,
                            Event::Status(statuses.map_err(|fault| fault.clone())),
                        )),
                    );
                }
                drop(inbox.send(Inbox::StatusAnswered(name)));
            });
        }
    }

    /// The partition waits for as long as it takes: an outage must not turn good records into bad ones.
    pub(super) fn fetch_schema(&mut self, ticket: Ticket, id: u32, now: Instant) {
        let Wiring { target, inbox, runtime, .. } = &self.wiring;
        let (registry, inbox, runtime) = (target.settings.registry.clone(), inbox.clone(), runtime.clone());
        let Some(seat) = self.holder(ticket) else { return };
        if registry.url().is_none() {
            return self.handle(ticket.lane, Event::Halt(Registry::missing(id)), now);
        }
        let attempts = async move {
            let mut backoff = Backoff::default();
            while let Err(cause) = registry.fetch(id).await {
                drop(inbox.send(Inbox::SchemaFetched { ticket, result: Err(cause) }));
                tokio::time::sleep(backoff.next_wait()).await;
            }
            drop(inbox.send(Inbox::SchemaFetched { ticket, result: Ok(()) }));
        };
        seat.tasks.push(runtime.spawn(attempts).abort_handle());
    }

    pub(super) fn schema_fetched(&mut self, ticket: Ticket, result: Result<(), String>, now: Instant) {
        let Some(seat) = self.holder(ticket) else { return };
        seat.schema_trouble = result.clone().err();
        let (at, name) = (seat.at.clone(), seat.route.spec.table.clone());
        match result {
            Ok(()) => self.wiring.tell_worker(ticket.lane, Command::SchemaArrived(ticket)),
            Err(cause) => self.with_table(&name, |table| table.notice(&at, Notice::Retrying(cause), now)),
        }
    }
}

impl Seat {
    /// Forgets what belongs to earlier generations of the lane.
    fn enter(&mut self, generation: u32) {
        if generation != std::mem::replace(&mut self.generation, generation) {
            self.tasks.drain(..).for_each(|task| task.abort());
            self.tallies.clear();
            self.schema_trouble = None;
        }
    }
}
