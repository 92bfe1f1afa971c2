//! An actor's side. It lasts for one connection.

use std::collections::{BTreeMap, VecDeque};

use crate::wire::{Control, Lease, Order};

/// An actor's state.
pub struct Worker {
    /// What it holds, by id.
    pub leases: BTreeMap<u64, Lease>,
    /// That of its weights; 0 if it has none.
    pub serial: u64,
    incarnation: u64,
    orders: VecDeque<Order>,
}

impl Worker {
    /// For the leader that has welcomed it.
    pub fn new(incarnation: u64) -> Self {
        Self { leases: BTreeMap::new(), serial: 0, incarnation, orders: VecDeque::new() }
    }

    /// Takes in a lease, its end, or an order. Other messages mean nothing here.
    pub fn hear(&mut self, message: Control) {
        match message {
            Control::Lease(lease) => drop(self.leases.insert(lease.id, lease)),
            Control::Revoke(id) => {
                self.leases.remove(&id);
                self.orders.retain(|order| order.lease != id);
            }
            Control::Order(order) if self.leases.contains_key(&order.lease) => self.orders.push_back(order),
            _ => {}
        }
    }

    /// Whether to take the weights with this incarnation and serial: only if they are this leader's, and newer.
    pub fn offer(&mut self, (incarnation, serial): (u64, u64)) -> bool {
        let newer = incarnation == self.incarnation && serial > self.serial;
        self.serial = if newer { serial } else { self.serial };
        newer
    }

    /// The next order, if its weights have come. They travel on another stream.
    pub fn next_order(&mut self) -> Option<Order> {
        self.orders.pop_front_if(|order| order.serial.max(1) <= self.serial)
    }
}
