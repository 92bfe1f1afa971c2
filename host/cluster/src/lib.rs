//! One run on many nodes.
//!
//! [`protocol`] decides who does what, with no socket and no clock. [`wire`] has the messages, and [`link`] carries them
//! over QUIC. [`Hub`] drives all that for the leader, and [`Node`] for the others.

mod hub;
pub mod link;
mod node;
pub mod protocol;
pub mod scheduler;
mod secret;
mod spool;
pub mod wire;

pub use hub::Hub;
pub use node::{Departure, Node, Warnings, status};
pub use secret::Secret;
pub use wire::Role;
