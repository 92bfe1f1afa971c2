//! What each role does, on the node's own thread. Each returns only to say why it has stopped.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sandlot_contract::Error;
use sandlot_tensor::random::Key;
use sandlot_tensor::{Collective, Command, Engine, Pass, Program, Table};
use sandlot_train::{Episode, Evaluation, LocalActors, NodeJob};

use super::Departure;
use super::connect::{Event, Session};
use crate::link::Message;
use crate::protocol::Worker;
use crate::wire::{ArchivedBulk, ArchivedWords, Bulk, Control, WireFragments, Words, unexpected};

type Outcome<T> = Result<T, Departure>;

/// An actor's loop: collects the fragments that the leader orders with the newest weights, and sends them.
pub(super) fn act(session: &Session, node: &NodeJob) -> Outcome<()> {
    let (mut worker, mut leased, mut weights) = (Worker::new(session.briefing.incarnation), BTreeMap::new(), None);
    let mut reported = 0;
    // Whatever keeps this node from acting must show before it counts as ready.
    node.actors(&session.briefing.columns, 0..1).map_err(Departure::Refused)?;
    session.tell(Control::Ready(node.device().into()))?;
    let mut idle = false;
    loop {
        while let Some(event) = if std::mem::take(&mut idle) { Some(session.next()?) } else { session.poll()? } {
            if let Event::Control(message) = event {
                worker.hear(message);
            }
        }
        leased.retain(|lease, _| worker.leases.contains_key(lease));
        weights =
            session.newest.lock().take().filter(|(_, order)| worker.offer(*order)).map(|(own, _)| own).or(weights);
        let (Some(order), Some(weights)) = (worker.next_order(), &weights) else {
            idle = true;
            continue;
        };
        let mut collect = || {
            let actors: &LocalActors = match leased.entry(order.lease) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let lease = &worker.leases[&order.lease];
                    let actors = node.actors(
                        &session.briefing.columns,
                        lease.environments.start as usize..lease.environments.end as usize,
                    )?;
                    actors.reset(lease.episode, &weights.moment)?;
                    entry.insert(actors)
                }
            };
            actors.collect_part(&node.team, weights, order.steps.0, order.steps.1 as usize)
        };
        let (episodes, restarts) =
            (collect().map_err(Departure::Failed)?, node.job.sandbox.restarts.load(Ordering::Relaxed));
        let actors = &leased[&order.lease];
        let shares = Vec::from_iter((0..actors.shares()).map(|share| actors.fragments(share)));
        let mut sorted = Vec::from_iter(shares.iter().flat_map(|share| share.iter()));
        sorted.sort_by_key(|own| own.environments.start);
        let all = || sorted.iter();
        let size = all().flat_map(|own| &own.tables).flat_map(columns).map(|words| 4 * words.0.len()).sum();
        let fragments = WireFragments {
            ticket: order.ticket,
            weights: (worker.serial, weights.version),
            restarts: (restarts - std::mem::replace(&mut reported, restarts)) as u32,
            pieces: all()
                .map(|own| (own.environments.len() as u32, own.tables.iter().map(columns).collect()))
                .collect(),
            episodes: episodes
                .into_iter()
                .map(|Episode { place, total, length, metrics }| ((place.0, place.1 as u32), total, length, metrics))
                .collect(),
        };
        session.send(&Bulk::Fragments(fragments), size)?;
    }
}

fn columns(table: &Table) -> Vec<Words<'_>> {
    table.columns().map(|(column, _)| Words(table.words(column))).collect()
}

fn next_bulk(session: &Session) -> Outcome<Message> {
    if let Event::Bulk(message) = session.next()? { Ok(message) } else { Err(Departure::Lost(unexpected())) }
}

/// An evaluator's loop: evaluates each set of weights that the leader sends, and reports the result.
pub(super) fn evaluate(session: &Session, node: &NodeJob) -> Outcome<()> {
    let mut evaluator = node.evaluator().map_err(Departure::Refused)?;
    session.tell(Control::Ready(node.device().into()))?;
    loop {
        let message = next_bulk(session)?;
        let Ok(ArchivedBulk::Weights(sent)) = Bulk::access(message.bytes()) else {
            return Err(Departure::Lost(unexpected()));
        };
        let weights = sent.to_weights(None).map_err(Departure::Lost)?;
        let found = evaluator
            .run_or_restart(&weights, node.job.settings.eval.max_length, &session.halt)
            .map_err(Departure::Failed)?;
        let numbers = |Evaluation { episodes, mean_return, std_return, mean_length, unfinished, metrics, .. }| {
            let first = [episodes as f64, mean_return, std_return, mean_length, unfinished as f64];
            first.into_iter().chain(metrics.into_iter().map(|(_, value): (String, _)| value)).collect()
        };
        session.tell(Control::Evaluated(found.map(numbers)))?;
    }
}

/// A learner's end of the all-reduce.
struct LearnerCollective {
    session: Arc<Session>,
    size: usize,
}

impl Collective for LearnerCollective {
    fn place(&self) -> (usize, usize) {
        (self.session.rank as usize % self.size, self.size)
    }

    fn announce(&self, _: Command) -> sandlot_tensor::Result<()> {
        Ok(())
    }

    fn combine(&self, words: &mut [u32], _: &dyn Fn(&mut [u32], &[u32])) -> sandlot_tensor::Result<()> {
        let out_of_step = || sandlot_tensor::Error::Device("the leader is out of step".into());
        let sent = self.session.send(&Bulk::Totals(Words(words)), 4 * words.len());
        let message = sent.and_then(|()| next_bulk(&self.session)).map_err(|_| out_of_step())?;
        match Bulk::access(message.bytes()) {
            Ok(ArchivedBulk::Totals(sum)) if sum.0.len() == words.len() => {
                words.copy_from_slice(words_of(&message, sum))
            }
            _ => return Err(out_of_step()),
        }
        Ok(())
    }
}

fn words_of<'a>(message: &'a Message, words: &ArchivedWords) -> &'a [u32] {
    &message.as_ref()[words.within(message.bytes())]
}

/// A learner's loop: repeats each command that the leader's engines are given, and so needs no instance of the
/// algorithm.
pub(super) fn learn(session: &Arc<Session>, node: &NodeJob) -> Outcome<()> {
    let size = node.job.settings.cluster.map_or(1, |cluster| cluster.learners);
    let engine = |trainee| node.engine(trainee, Arc::new(LearnerCollective { session: session.clone(), size }));
    let mut engines =
        (0..node.job.trainees.len()).map(engine).collect::<Result<Vec<_>, _>>().map_err(Departure::Refused)?;
    session.tell(Control::Ready(node.device().into()))?;
    loop {
        // An engine fails too when the connection ends under it.
        run_command(&mut engines, &next_bulk(session)?)
            .or_else(|error| session.check().and(Err(Departure::Failed(error))))?;
    }
}

/// Carries out one of the leader's commands on the engine that it names.
fn run_command(engines: &mut [Engine], message: &Message) -> Result<(), Error> {
    let command = Bulk::access(message.bytes())?;
    let (ArchivedBulk::Run(trainee, ..) | ArchivedBulk::Write(trainee, ..) | ArchivedBulk::Upload(trainee, _)) =
        command
    else {
        return Err(unexpected());
    };
    let engine = engines.get_mut(trainee.to_native() as usize).ok_or_else(unexpected)?;
    match command {
        ArchivedBulk::Run(_, program, key, shuffle) => {
            engine.run(
                Program(program.to_native()),
                Pass { key: Key(key.map(|word| word.to_native())), shuffle: *shuffle, first_row: 0 },
            )?;
        }
        ArchivedBulk::Write(_, offset, values) => {
            engine.write(offset.to_native() as usize, bytemuck::cast_slice(words_of(message, values)))?
        }
        ArchivedBulk::Upload(_, columns) if columns.len() == engine.inputs().len() => {
            for (column, words) in engine.inputs().to_vec().into_iter().zip(columns.iter()) {
                let rows = engine.table_mut().values::<u8>(column);
                rows.copy_from_slice(
                    bytemuck::cast_slice(words_of(message, words)).get(..rows.len()).ok_or_else(unexpected)?,
                );
            }
            engine.upload()?;
        }
        _ => return Err(unexpected()),
    }
    Ok(())
}
