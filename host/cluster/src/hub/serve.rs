//! The leader's tasks: one for each connection, and one that watches the time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use quinn::{Connection, ConnectionError, Incoming};
use rkyv::util::AlignedVec;
use sandlot_contract::{Error, ErrorKind, Result, printable};
use sandlot_train::{Evaluation, evaluation_names};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::status::Meter;
use super::{Hub, Peer, State};
use crate::link::{Inlet, Link, Outlet, REFUSED};
use crate::protocol::NodeId;
use crate::wire::{Bulk, Control, MAX_BULK, Role, unexpected};

const TICK: Duration = Duration::from_millis(250);
/// The ticks between heartbeats.
const BEAT: u64 = 4;
/// How long a connection may take to say who it is.
const GREETING: Duration = Duration::from_secs(10);

impl Hub {
    /// Accepts connections until the endpoint closes, and starts a task for each.
    pub(super) async fn accept(self: Arc<Self>) {
        while let Some(incoming) = self.endpoint.accept().await {
            tokio::spawn(self.clone().connect(incoming));
        }
    }

    /// At each tick: dismisses silent nodes, sends heartbeats, and fails the run if it has had no actor for too long.
    pub(super) async fn watch(self: Arc<Self>, stop: Arc<AtomicBool>) {
        let (silence, patience) = (self.settings.silence_seconds, self.settings.empty_seconds);
        for tick in 0u64.. {
            tokio::time::sleep(TICK).await;
            let now = self.origin.elapsed();
            for node in self.with(|state| state.machine.silent(now, Duration::from_secs_f64(silence))) {
                self.dismiss(node, &format!("it has been silent for {silence} s"));
            }
            let state = &mut *self.state.lock();
            for (&node, peer) in &mut state.peers {
                peer.meter.tick(now);
                state.machine.set_round_trip(node, peer.connection.min_rtt());
                if tick.is_multiple_of(BEAT) {
                    _ = peer.control.try_send(Control::Heartbeat);
                }
            }
            let empty = state.started && state.ready(Role::Actor).next().is_none();
            state.empty_since = empty.then(|| state.empty_since.unwrap_or_else(Instant::now));
            if state
                .empty_since
                .take_if(|since| since.elapsed().as_secs_f64() > patience || stop.load(Ordering::Relaxed))
                .is_some()
            {
                let help = format!("the leader waits {patience} s for one, which is `cluster.empty_seconds`");
                self.fail(Error::new("no actor is left").kind(ErrorKind::Network).help(help));
            }
            self.changed.notify_all();
        }
    }

    /// Handles one connection: serves a node that joins, or answers a request for the status.
    async fn connect(self: Arc<Self>, incoming: Incoming) {
        let (address, node) = (incoming.remote_address(), self.connections.fetch_add(1, Ordering::Relaxed) + 1);
        let greet = async {
            let connection = incoming.await.map_err(|error| match error {
                ConnectionError::ConnectionClosed(_) | ConnectionError::TransportError(_) => {
                    Error::new("it does not have this cluster's secret")
                }
                error => Error::new(error.to_string()),
            })?;
            let mut link = Link::accept(&connection).await?;
            Ok((link.control.1.hear().await?, connection, link))
        };
        let greeted =
            tokio::time::timeout(GREETING, greet).await.unwrap_or_else(|_| Err(Error::new("it said nothing")));
        let farewell = self.state.lock().farewell.clone();
        let outcome = match greeted {
            Ok((Control::Hello(role, host, pid), connection, link)) if farewell.is_none() => {
                self.serve(node, (role, host, pid), connection, link).await
            }
            Ok((asked @ (Control::Hello(..) | Control::AskStatus), connection, mut link)) => {
                let answer = farewell
                    .filter(|_| asked != Control::AskStatus)
                    .unwrap_or_else(|| Control::Status(self.status().to_string()));
                _ = link.control.0.tell(&answer).await;
                _ = tokio::time::timeout(GREETING, connection.closed()).await;
                Ok(())
            }
            other => other.and(Err(unexpected())),
        };
        if let Err(error) = outcome {
            warn!("a node at {address} is refused: {error}");
        }
    }

    /// Welcomes a node, and exchanges messages with it until it is lost. An error says why the node was refused.
    async fn serve(
        &self,
        node: NodeId,
        (role, host, pid): (Role, String, u32),
        connection: Connection,
        mut link: Link,
    ) -> Result<()> {
        let ((control, mut outgoing), (bulk, queued), now) =
            (mpsc::channel(4096), mpsc::channel(64), self.origin.elapsed());
        let name =
            format!("{}/{node}", printable(&host).chars().filter(|c| !c.is_whitespace()).take(64).collect::<String>());
        let meter = Meter::new([link.control.1.traffic.clone(), link.control.0.traffic.clone()], now);
        let folder =
            self.spool.as_ref().map(|spool| spool.folder(node)).filter(|folder| std::fs::create_dir(folder).is_ok());
        let welcomed = self.with(|state| {
            let rank = if role == Role::Learner { self.free_rank(state)? } else { 0 };
            _ = control.try_send(Control::Welcome(self.briefing.get().cloned().unwrap_or_default(), node, rank));
            let (connection, totals, (device, evaluation, widest)) =
                (connection.clone(), crossbeam_channel::bounded(1), Default::default());
            state.peers.insert(
                node,
                Peer { name, role, pid, device, connection, control, bulk, rank, totals, evaluation, meter, widest },
            );
            state.machine.heard(node, now);
            Result::Ok(())
        });
        if let Err(error) = &welcomed {
            // A learner that has died holds its place until its silence is noticed, so its successor must try again.
            connection.close(if self.settings.learners > 1 { 1 } else { REFUSED }.into(), error.message.as_bytes());
        } else {
            let outcome = async {
                link.control.0.tell(&outgoing.recv().await.ok_or_else(unexpected)?).await?;
                let Control::Want(plugins, spools) = link.control.1.hear().await? else { return Err(unexpected()) };
                folder.iter().filter(|_| spools).for_each(|folder| link.spool(folder, true));
                let Link { control: (speak, listen), bulk: (send, receive) } = link;
                tokio::select! {
                    ended = self.listen(node, listen) => ended,
                    ended = speak_to(speak, outgoing) => ended,
                    ended = self.send(role, plugins, (&connection, send), queued) => ended,
                    ended = self.receive(node, role, receive) => ended,
                }
            };
            self.dismiss(node, &outcome.await.err().map(|error| error.message).unwrap_or_default());
        }
        folder.iter().for_each(|folder| _ = std::fs::remove_dir_all(folder));
        welcomed.or_else(|error| if self.settings.learners > 1 { Ok(()) } else { Err(error) })
    }

    fn free_rank(&self, state: &State) -> Result<u32> {
        let free = (1..self.settings.learners as u32).find(|&rank| state.peers.values().all(|peer| peer.rank != rank));
        free.ok_or_else(|| {
            Error::new(format!("the job has its {} learners, which is `cluster.learners`", self.settings.learners))
        })
    }

    /// Removes a node that is lost, logs why, and closes its connection. The run goes on, unless the node was a
    /// learner.
    fn dismiss(&self, node: NodeId, why: &str) {
        self.with(|state| {
            state.machine.remove(node);
            let Some(Peer { name, role, pid, connection, device, .. }) = state.peers.remove(&node) else { return };
            connection.close(1u8.into(), why.as_bytes());
            let news = printable(&format!("the {role} {name} (pid {pid}) is lost: {why}"));
            if state.ended {
                return;
            }
            warn!("{news}");
            if role == Role::Learner && state.started && device.is_some() {
                self.fail(Error::new(&news).kind(ErrorKind::Network));
                state.lost_learner = Some(news);
            }
        });
        self.changed.notify_all();
    }

    async fn listen(&self, node: NodeId, mut inlet: Inlet) -> Result<()> {
        loop {
            let message = inlet.hear().await?;
            self.with(|state| self.hear(state, node, message))?;
        }
    }

    /// Acts on a node's control message. After an error the node is dismissed.
    fn hear(&self, state: &mut State, node: NodeId, message: Control) -> Result<()> {
        let peer = state.peers.get_mut(&node).ok_or_else(unexpected)?;
        let who = || format!("the {} {}", peer.role, peer.name);
        state.machine.heard(node, self.origin.elapsed());
        match message {
            Control::Heartbeat => {}
            Control::Servers(json) => peer.meter.servers = serde_json::from_str(&json).map_err(|_| unexpected())?,
            Control::Warning(text) => warn!("{}: {}", who(), printable(&text)),
            Control::Failed(text) if peer.device.is_some() => self.fail(Error::new(printable(&text)).during(who())),
            Control::Failed(text) => return Err(Error::new(text)),
            Control::Ready(device) if peer.device.is_none() => {
                info!("{} (pid {}) has joined, on {}", who(), peer.pid, printable(&device));
                peer.device = Some(printable(&device));
                if peer.role == Role::Actor {
                    state.machine.set_round_trip(node, peer.connection.min_rtt());
                    state.machine.enlist(node);
                }
                self.changed.notify_all();
            }
            Control::Evaluated(numbers) => {
                let (result, names) =
                    (peer.evaluation.take().ok_or_else(unexpected)?, evaluation_names(&self.job.eval_env.spec));
                if let Some(&[episodes, mean_return, std_return, mean_length, unfinished, ref metrics @ ..]) =
                    numbers.as_deref()
                {
                    peer.meter.steps = peer.meter.steps.saturating_add((episodes * mean_length) as u64);
                    let (episodes, unfinished, metrics) = (
                        episodes as usize,
                        unfinished as usize,
                        names.into_iter().zip(metrics.iter().copied()).collect(),
                    );
                    _ = result.send(Evaluation {
                        episodes,
                        mean_return,
                        std_return,
                        mean_length,
                        unfinished,
                        metrics,
                        scores: Vec::new(),
                        played: Vec::new(),
                    });
                }
            }
            _ => return Err(unexpected()),
        }
        Ok(())
    }

    /// Sends the plugins that a node lacks, and then its bulk messages. An actor that is slow to take weights skips to
    /// the newest, and no actor is sent a part of the weights that it has.
    async fn send(
        &self,
        role: Role,
        plugins: Vec<String>,
        (connection, mut outlet): (&Connection, Outlet),
        mut queued: mpsc::Receiver<Arc<AlignedVec>>,
    ) -> Result<()> {
        for hash in plugins.iter().take(self.job.choices().count()) {
            let plugin = &self.job.choices().find(|choice| choice.plugin.hash == *hash).ok_or_else(unexpected)?.plugin;
            outlet.send(&Bulk::Plugin(&plugin.wasm).encode(plugin.wasm.len())?.into()).await?;
        }
        let mut weights = self.published.subscribe();
        weights.mark_changed();
        if role != Role::Actor {
            loop {
                outlet.send(&queued.recv().await.ok_or_else(unexpected)?).await?;
            }
        }
        let (transmitted, mut awaited, mut known) = (|| connection.stats().udp_tx.bytes, 0, None);
        while weights.changed().await.is_ok() {
            // Weights that queued behind others on a slow link would be stale when they arrived.
            while transmitted() < awaited {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let Some(newest) = weights.borrow_and_update().clone() else { continue };
            let message = newest.message(known.as_ref()).inspect_err(|error| self.fail(error.clone()))?;
            known = Some(newest.weights.clone());
            let before = (transmitted(), outlet.written);
            outlet.send(&message).await?;
            awaited = before.0 + outlet.written - before.1;
        }
        Err(unexpected())
    }

    /// Takes a node's bulk messages: an actor's fragments, or a learner's share of an all-reduce.
    async fn receive(&self, node: NodeId, role: Role, mut inlet: Inlet) -> Result<()> {
        loop {
            let limit = || match role {
                Role::Actor => self.room(self.state.lock().peers.get(&node).map_or(0, |peer| peer.widest)),
                Role::Learner => self.job.sandbox.limits.graph().bytes.min(MAX_BULK),
                Role::Evaluator => 0,
            };
            let message = inlet.receive(limit).await?;
            match role {
                Role::Actor => self.deliver(node, message)?,
                _ => self
                    .state
                    .lock()
                    .peers
                    .get(&node)
                    .and_then(|peer| peer.totals.0.try_send(message).ok())
                    .ok_or_else(unexpected)?,
            }
        }
    }
}

async fn speak_to(mut outlet: Outlet, mut outgoing: mpsc::Receiver<Control>) -> Result<()> {
    while let Some(message) = outgoing.recv().await {
        outlet.tell(&message).await?;
    }
    Ok(())
}
