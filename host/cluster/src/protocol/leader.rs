//! The leader's side.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use sandlot_tensor::random::Key;
use sandlot_train::Demand;

use crate::wire::{Control, Lease, Order};

/// The orders that a lease may have open or unused, so that an actor collects while its last fragment travels.
const CREDITS: usize = 3;
/// The most actors that a lost lease is shared among.
const HEIRS: usize = 4;

/// Names one connection. A node that comes back has a new one.
pub type NodeId = u64;

/// What has become of the steps that were ordered. The rest are still open.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub struct Ledger {
    /// All.
    pub ordered: u64,
    /// Those that arrived.
    pub admitted: u64,
    /// Those whose lease ended first. They are ordered again.
    pub lost: u64,
}

/// What is to be done with a fragment.
#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    /// Learn from it. It must have these environments. [`Leader::used`] returns the credit to this lease.
    Take(Range<u32>, u64),
    /// Its lease had ended.
    Late,
    /// No honest node sends it.
    Wrong,
}

struct Held {
    node: NodeId,
    environments: Range<u32>,
    /// The tickets that are open, with the oldest weights that each allows.
    open: BTreeMap<u64, u64>,
    /// The fragments that have been admitted, but not used yet.
    unused: usize,
    /// In a round: whether its fragment is yet to be ordered.
    due: bool,
}

#[derive(Default)]
struct Peer {
    heard: Duration,
    acts: bool,
}

/// The leader's state.
pub struct Leader {
    /// The messages to send, in order.
    pub outbox: Vec<(NodeId, Control)>,
    /// The steps so far.
    pub ledger: Ledger,
    /// The number of the newest weights.
    pub serial: u64,
    incarnation: u64,
    envs: u32,
    time: u64,
    peers: BTreeMap<NodeId, Peer>,
    leases: BTreeMap<u64, Held>,
    /// The environments that nobody holds, and whether the round still needs them.
    unheld: Vec<(Range<u32>, bool)>,
    /// The last lease's id or ticket.
    counter: u64,
    /// Whether episodes with the first seeds are yet to be played.
    fresh: bool,
    demand: Option<Demand>,
}

impl Leader {
    /// For a job of `envs` environments, with fragments of `time` steps.
    pub fn new(incarnation: u64, envs: u32, time: u64) -> Self {
        let (outbox, ledger, peers, leases) = Default::default();
        let unheld = vec![(0..envs, false)];
        Self {
            outbox,
            ledger,
            serial: 0,
            incarnation,
            envs,
            time,
            peers,
            leases,
            unheld,
            counter: 0,
            fresh: false,
            demand: None,
        }
    }

    /// A node has connected, or has said anything at all.
    pub fn heard(&mut self, node: NodeId, now: Duration) {
        self.peers.entry(node).or_default().heard = now;
    }

    /// When that last was.
    pub fn last_heard(&self, node: NodeId) -> Duration {
        self.peers.get(&node).map_or(Duration::ZERO, |peer| peer.heard)
    }

    /// The nodes that have been silent for longer than this.
    pub fn silent(&self, now: Duration, limit: Duration) -> Vec<NodeId> {
        self.peers.iter().filter(|(_, peer)| now.saturating_sub(peer.heard) > limit).map(|(&node, _)| node).collect()
    }

    /// A node is ready to act.
    pub fn enlist(&mut self, node: NodeId) {
        self.peers.entry(node).or_default().acts = true;
        self.settle(false);
    }

    /// A node is gone. Others take over its environments.
    pub fn remove(&mut self, node: NodeId) {
        self.peers.remove(&node);
        for id in Vec::from_iter(self.leases.iter().filter(|(_, held)| held.node == node).map(|(&id, _)| id)) {
            self.revoke(id);
        }
        self.settle(false);
    }

    /// The trainer wants steps. A round must be whole before the next is asked for.
    pub fn ask(&mut self, demand: Demand) {
        let (Demand::Round(step) | Demand::Steps(Range { start: step, .. })) = demand;
        self.fresh = self.demand.is_none() && step == 0;
        self.leases.values_mut().for_each(|held| held.due = true);
        self.unheld.iter_mut().for_each(|(_, due)| *due = true);
        self.demand = Some(demand);
        self.settle(true);
        self.fresh = false;
    }

    /// A fragment has arrived, made with the weights of this serial.
    pub fn admit(&mut self, node: NodeId, ticket: u64, serial: u64) -> Admission {
        let found = self.leases.iter_mut().find(|(_, held)| held.node == node && held.open.contains_key(&ticket));
        let Some((&id, held)) = found else {
            return if ticket <= self.counter { Admission::Late } else { Admission::Wrong };
        };
        if !(held.open[&ticket]..=self.serial).contains(&serial) {
            return Admission::Wrong;
        }
        held.open.remove(&ticket);
        held.unused += 1;
        self.ledger.admitted += held.environments.len() as u64 * self.time;
        Admission::Take(held.environments.clone(), id)
    }

    /// The environments that an open ticket is for.
    pub fn ordered(&self, node: NodeId, ticket: u64) -> Option<Range<u32>> {
        self.leases
            .values()
            .find(|held| held.node == node && held.open.contains_key(&ticket))
            .map(|held| held.environments.clone())
    }

    /// The trainer is done with a fragment of this lease.
    pub fn used(&mut self, lease: u64) {
        self.leases.get_mut(&lease).into_iter().for_each(|held| held.unused -= 1);
        self.order();
    }

    /// The number of environments that a node holds.
    pub fn load(&self, node: NodeId) -> usize {
        self.leases.values().filter(|held| held.node == node).map(|held| held.environments.len()).sum()
    }

    fn revoke(&mut self, id: u64) {
        let Some(Held { node, environments, open, due, .. }) = self.leases.remove(&id) else { return };
        let lost = (open.len() * environments.len()) as u64 * self.time;
        self.ledger.lost += lost;
        if let Some(Demand::Steps(steps)) = &mut self.demand {
            steps.end = steps.end.saturating_add(lost);
        }
        self.outbox.extend(self.peers.contains_key(&node).then_some((node, Control::Revoke(id))));
        self.unheld.push((environments, due || !open.is_empty()));
    }

    fn lease(&mut self, node: NodeId, environments: Range<u32>, due: bool) {
        self.counter += 1;
        // A run's first episodes are those that one process would play. Later ones must not meet them, or each other.
        let episode = if self.fresh { 0 } else { Key::new(self.incarnation).at(self.counter).bits() };
        self.outbox
            .push((node, Control::Lease(Lease { id: self.counter, environments: environments.clone(), episode })));
        self.leases.insert(self.counter, Held { node, environments, open: BTreeMap::new(), unused: 0, due });
    }

    /// The actors, with the least loaded first.
    fn actors(&self) -> Vec<(usize, NodeId)> {
        let mut loads =
            BTreeMap::from_iter(self.peers.iter().filter(|(_, peer)| peer.acts).map(|(&node, _)| (node, 0)));
        self.leases.values().for_each(|held| *loads.entry(held.node).or_default() += held.environments.len());
        let mut actors = Vec::from_iter(loads.into_iter().map(|(node, load)| (load, node)));
        actors.sort_unstable();
        actors
    }

    /// Gives out what nobody holds, and work to actors that have none. Moving environments restarts their episodes.
    fn settle(&mut self, between_rounds: bool) {
        if self.demand.is_none() || self.actors().is_empty() {
            return;
        }
        self.hand_out();
        while between_rounds || matches!(self.demand, Some(Demand::Steps(_))) {
            let actors = self.actors();
            let ((least, _), (most, richest)) = (actors[0], actors[actors.len() - 1]);
            let own = self.leases.iter().filter(|(_, held)| held.node == richest);
            let Some((&id, _)) = own.max_by_key(|(_, held)| held.environments.len()).filter(|_| least == 0 && most > 1)
            else {
                break;
            };
            self.revoke(id);
            self.hand_out();
        }
        // The slowest sets the pace, so all start afresh once it has a quarter more than its share.
        let actors = self.actors();
        let uneven = 4 * actors[actors.len() - 1].0 > 5 * (self.envs as usize).div_ceil(actors.len());
        if uneven && (between_rounds || matches!(self.demand, Some(Demand::Steps(_)))) {
            Vec::from_iter(self.leases.keys().copied()).into_iter().for_each(|id| self.revoke(id));
            self.unheld = vec![(0..self.envs, true)];
            self.hand_out();
        }
        self.order();
    }

    fn hand_out(&mut self) {
        while let Some((all, due)) = self.unheld.pop() {
            let actors = self.actors();
            let idle = actors.iter().take_while(|(load, _)| *load == 0).count();
            let heirs = if idle > 0 { idle } else { actors.len().min(HEIRS) }.min(all.len());
            let edge = |heir: usize| all.start + (all.len() * heir / heirs) as u32;
            actors[..heirs]
                .iter()
                .enumerate()
                .for_each(|(heir, &(_, node))| self.lease(node, edge(heir)..edge(heir + 1), due));
        }
    }

    /// Goes round the leases, so that the last steps of a run are shared too.
    fn order(&mut self) {
        for level in 0..CREDITS {
            for (&lease, held) in &mut self.leases {
                let count = held.environments.len() as u32;
                let (steps, serial) = match &mut self.demand {
                    Some(Demand::Round(step)) if std::mem::take(&mut held.due) => ((*step, self.envs), self.serial),
                    Some(Demand::Steps(steps)) if !steps.is_empty() && held.open.len() + held.unused <= level => {
                        let first = steps.start;
                        steps.start += u64::from(count) * self.time;
                        ((first, count), 1)
                    }
                    _ => continue,
                };
                self.counter += 1;
                held.open.insert(self.counter, serial);
                self.ledger.ordered += u64::from(count) * self.time;
                self.outbox.push((held.node, Control::Order(Order { ticket: self.counter, lease, steps, serial })));
            }
        }
    }
}
