//! The leader's end of a cluster: what the trainer sees as [`Remote`].

mod collective;
mod fragments;
mod published;
mod serve;
mod status;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};
use quinn::{Connection, Endpoint};
use rkyv::util::AlignedVec;
use sandlot_contract::{Error, ErrorKind, Result};
use sandlot_tensor::{Collective, Column, Table};
use sandlot_train::{ClusterSettings, Delivery, Demand, Evaluation, Job, Remote, Weights};
use tokio::sync::{mpsc, watch};

use self::published::Published;
use crate::link::Message;
use crate::protocol::{Leader, NodeId, Slow, Terms};
use crate::secret::Secret;
use crate::spool::Spool;
use crate::wire::{Briefing, Bulk, Control, Role};

/// How long nodes have to hear of the run's end.
const FAREWELL: Duration = Duration::from_secs(3);

/// A node that has been welcomed.
struct Peer {
    name: String,
    role: Role,
    pid: u32,
    /// The name of the node's device. It is `None` until the node reports that it is ready.
    device: Option<String>,
    connection: Connection,
    control: mpsc::Sender<Control>,
    bulk: mpsc::Sender<Arc<AlignedVec>>,
    /// A learner's rank, from 1. It is 0 for other roles.
    rank: u32,
    /// A learner's shares of the all-reduce. The channel closes when the peer is dropped, which ends any wait on it.
    totals: (Sender<Message>, Receiver<Message>),
    /// Where an evaluator's result goes, while it works.
    evaluation: Option<Sender<Evaluation>>,
    meter: status::Meter,
    /// The most environments in any lease that the node has held, which bounds the size of its messages.
    widest: usize,
}

/// What the hub's tasks and the trainer's threads share under one lock.
struct State {
    machine: Leader,
    peers: BTreeMap<NodeId, Peer>,
    /// The version of the newest weights that have been published.
    version: u64,
    /// The run's step when the newest weights were published.
    step: u64,
    started: bool,
    /// Why a learner is missing, which no run survives.
    lost_learner: Option<String>,
    ended: bool,
    /// What nodes that come too late are told.
    farewell: Option<Control>,
    /// Since when there has been no actor.
    empty_since: Option<Instant>,
}

/// Listens for nodes, and keeps them at work.
pub struct Hub {
    job: Job,
    settings: ClusterSettings,
    own: Weak<Self>,
    incarnation: u64,
    origin: Instant,
    /// The leader's own name and device.
    identity: (String, String),
    endpoint: Endpoint,
    runtime: tokio::runtime::Handle,
    spool: Option<Spool>,
    layout: OnceLock<fragments::Layout>,
    briefing: OnceLock<Briefing>,
    state: Mutex<State>,
    /// Signals that a node has come or gone.
    changed: Condvar,
    /// The fragments and failures that wait for the trainer. The channel has no bound of its own, since an actor sends
    /// only the fragments that it has credits for.
    deliveries: (Sender<Result<Delivery>>, Receiver<Result<Delivery>>),
    /// The newest weights.
    published: watch::Sender<Option<Arc<Published>>>,
    connections: AtomicU64,
}

impl Hub {
    /// Binds the address, but accepts no node yet. `identity` is the host's name and the learner's device.
    pub fn bind(
        runtime: &tokio::runtime::Runtime,
        address: SocketAddr,
        secret: &Secret,
        job: &Job,
        spool: Option<&Path>,
        identity: (String, String),
    ) -> Result<Arc<Self>> {
        let _context = runtime.enter();
        let endpoint = crate::link::endpoint(address, Some(secret.server()?))
            .map_err(|error| Error::new(format!("cannot listen on {address}: {error}")).kind(ErrorKind::Network))?;
        let incarnation = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let spool = spool.map(|parent| Spool::open(parent, incarnation)).transpose()?;
        let settings = job.settings.cluster.ok_or_else(|| Error::new("the job has no `[cluster]`"))?;
        let (peers, version, step, started, lost_learner, ended, empty_since) = Default::default();
        let state = State {
            machine: Leader::new(incarnation, Terms::default()),
            peers,
            version,
            step,
            started,
            lost_learner,
            ended,
            empty_since,
            farewell: None,
        };
        Ok(Arc::new_cyclic(|own| Self {
            job: job.clone(),
            own: own.clone(),
            origin: Instant::now(),
            runtime: runtime.handle().clone(),
            layout: OnceLock::new(),
            briefing: OnceLock::new(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            deliveries: crossbeam_channel::unbounded(),
            published: watch::Sender::new(None),
            connections: 0.into(),
            settings,
            incarnation,
            identity,
            endpoint,
            spool,
        }))
    }

    /// The address that the hub listens on.
    pub fn address(&self) -> Option<SocketAddr> {
        self.endpoint.local_addr().ok()
    }

    /// Accepts nodes, and waits for those that the job needs, or until `stop` is set. `config` is the job's.
    pub fn gather(self: &Arc<Self>, config: String, stop: &Arc<AtomicBool>) -> Result<()> {
        let names = |table: &Table| table.columns().map(|(_, spec)| spec.name.clone()).collect();
        let plugins = std::collections::BTreeSet::from_iter(
            self.job.choices().filter(|choice| !choice.plugin.is_program()).map(|choice| choice.plugin.hash.clone()),
        );
        let columns = self.layout().iter().map(names).collect();
        let (ClusterSettings { silence_seconds, compress, .. }, incarnation) = (self.settings, self.incarnation);
        _ = self.briefing.set(Briefing {
            incarnation,
            config,
            plugins: Vec::from_iter(plugins),
            spec: crate::wire::spec_digest(&self.job),
            columns,
            silence_seconds,
            compress,
        });
        self.runtime.spawn(self.clone().accept());
        self.runtime.spawn(self.clone().watch(stop.clone()));

        let ClusterSettings { actors, learners, evaluators, start_seconds, .. } = self.settings;
        let (start, mut state) = (Instant::now(), self.state.lock());
        loop {
            let wanted = [(Role::Actor, actors), (Role::Learner, learners - 1), (Role::Evaluator, evaluators)];
            let lacking = wanted.into_iter().filter_map(|(role, count)| {
                Some((role, count.checked_sub(state.ready(role).count()).filter(|&n| n > 0)?))
            });
            let lacking = Vec::from_iter(
                lacking.map(|(role, count)| format!("{count} more {role}{}", if count == 1 { "" } else { "s" })),
            );
            if lacking.is_empty() {
                state.started = true;
                return Ok(());
            }
            if stop.load(Ordering::Relaxed) || start.elapsed().as_secs_f64() > start_seconds {
                let message = format!(
                    "after {:.0} s, the cluster still needs {}",
                    start.elapsed().as_secs_f64(),
                    lacking.join(" and ")
                );
                let help = "start them with `sandlot join`, or raise `cluster.start_seconds`";
                return Err(Error::new(message).kind(ErrorKind::Network).help(help));
            }
            // Setting `stop` wakes no thread, but `Hub::watch` signals `changed` at each tick.
            self.changed.wait(&mut state);
        }
    }

    /// For a run that is already over: listens for a few seconds, and tells each node that connects that the run has
    /// ended.
    pub fn turn_away(self: &Arc<Self>) {
        self.state.lock().farewell = Some(Control::End(None));
        self.runtime.spawn(self.clone().accept());
        std::thread::sleep(FAREWELL);
        self.close(None);
    }

    /// Whether a learner's loss has ended the run, which can then be resumed with the same nodes.
    pub fn has_lost_learner(&self) -> bool {
        self.state.lock().lost_learner.is_some()
    }

    /// Stops listening. With `Some`, first tells every node that the run is over, and its error if it failed. With
    /// `None`, the nodes are left to wait for another leader.
    pub fn close(&self, end: Option<Option<String>>) {
        let (deadline, mut state) = (Instant::now() + FAREWELL, self.state.lock());
        state.ended = true;
        if let Some(end) = end {
            state.farewell = Some(Control::End(end.clone()));
            state.peers.values().for_each(|peer| _ = peer.control.try_send(Control::End(end.clone())));
            while !state.peers.is_empty() && !self.changed.wait_until(&mut state, deadline).timed_out() {}
        }
        drop(state);
        self.endpoint.close(0u8.into(), b"the leader has stopped");
        _ = self
            .runtime
            .block_on(async { tokio::time::timeout(Duration::from_millis(200), self.endpoint.wait_idle()).await });
        self.spool.iter().for_each(Spool::remove);
    }

    /// Runs `work` on the locked state, and then sends the messages that the leader's state machine has queued.
    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let outcome = work(state);
        for (node, message) in std::mem::take(&mut state.machine.outbox) {
            let Some(peer) = state.peers.get_mut(&node) else { continue };
            if let Control::Lease(lease) = &message {
                peer.widest = peer.widest.max(lease.environments.len());
            }
            if peer.control.try_send(message).is_err() {
                peer.connection.close(1u8.into(), b"it does not read its messages");
            }
        }
        for slow in std::mem::take(&mut state.machine.slow) {
            self.warn_of(state, &slow);
        }
        outcome
    }

    fn warn_of(&self, state: &State, &Slow { node, slowness, share }: &Slow) {
        let Some(Peer { name, pid, .. }) = state.peers.get(&node) else { return };
        let outcome = match (self.settings.rebalance, share) {
            (false, _) => "it keeps its environments, since `cluster.rebalance` is false".into(),
            (true, 0) => "faster actors take over its environments".into(),
            (true, share) => format!("it keeps {share} of its environments, and faster actors take over the rest"),
        };
        tracing::warn!(
            "the actor {name} (pid {pid}) is {slowness:.1} times as slow as the others, and holds them up; {outcome}"
        );
    }

    /// Ends the run with an error, which the trainer gets in place of its next delivery.
    fn fail(&self, error: Error) {
        _ = self.deliveries.0.send(Err(error));
    }
}

impl State {
    fn ready(&self, role: Role) -> impl Iterator<Item = (&NodeId, &Peer)> {
        self.peers.iter().filter(move |(_, peer)| peer.role == role && peer.device.is_some())
    }
}

impl Remote for Hub {
    fn expect(&self, tables: Vec<Table>, finite: Vec<Vec<Column>>) {
        let (envs, time) = (self.job.settings.run.envs, tables[0].time() as u64);
        _ = self.layout.set(fragments::Layout { tables, finite });
        // More fragments under way than `pipeline.max_lag` would come too late to be learned from.
        let lag = self.job.settings.pipeline.as_ref().and_then(|pipeline| pipeline.max_lag).unwrap_or(u64::MAX);
        let max_credits = (self.job.sandbox.limits.graph().bytes / self.room(envs)).min(lag as usize);
        let terms = Terms { envs: envs as u32, time, max_credits, rebalance: self.settings.rebalance };
        self.state.lock().machine = Leader::new(self.incarnation, terms);
    }

    fn publish(&self, weights: Weights) {
        let state = &mut *self.state.lock();
        (state.machine.serial, state.version, state.step) =
            (state.machine.serial + 1, weights.version, weights.moment.step);
        self.published.send_replace(Some(Arc::new(Published::new(weights, (self.incarnation, state.machine.serial)))));
    }

    fn ask(&self, demand: Demand) {
        self.with(|state| state.machine.ask(demand, self.origin.elapsed()));
    }

    fn deliveries(&self) -> &Receiver<Result<Delivery>> {
        &self.deliveries.1
    }

    fn evaluate(&self, weights: &Weights) -> Option<Receiver<Evaluation>> {
        let node = *self.state.lock().ready(Role::Evaluator).find(|(_, peer)| peer.evaluation.is_none())?.0;
        let (message, (sender, result)) =
            (Bulk::weights(weights, None, (self.incarnation, 0)).ok()?, crossbeam_channel::bounded(1));
        let mut state = self.state.lock();
        let peer = state.peers.get_mut(&node)?;
        peer.bulk.try_send(message.into()).ok()?;
        peer.evaluation = Some(sender);
        Some(result)
    }

    fn collective(&self, trainee: usize) -> Option<Arc<dyn Collective>> {
        (self.settings.learners > 1).then(|| {
            Arc::new(collective::LeaderCollective {
                hub: self.own.clone(),
                trainee: trainee as u32,
                size: self.settings.learners,
            }) as _
        })
    }
}
