//! What a front end calls: resolve a config, step a training session, evaluate, export and sweep.
//!
//! Nothing here knows a terminal or a signal. Results are returned as data, messages go to [`tracing`], and long work
//! stops when the caller sets a flag. Every failure is a [`sandlot_contract::Error`], whose `kind` tells the causes apart.
//!
//! Call it in this order:
//!
//! 1. Make a [`Registry`] from the [`Builtins`] that the program embeds. It finds and loads plugins.
//! 2. Read a [`Config`] with [`Config::recipe`] or [`Config::of_run`], and override its keys with [`Config::set`].
//! 3. Make a [`Session`] with [`Session::begin`] or [`Session::resume`]. Whatever can be refused is refused here.
//! 4. Call [`Session::step`] until it gives a summary. Between steps, read [`Session::progress`] and [`Session::rows`],
//!    or steer the run with [`Session::set_option`].
//! 5. Play the trained agent with [`agent`], ask it for actions with [`predict`], or write it to a file with [`export`].
//!
//! ```ignore
//! let registry = Registry::for_user(&builtins)?;
//! let mut config = Config::recipe(&registry.builtins, Some("cartpole-ppo"))?;
//! config.set(&["run.steps=100k"])?;
//! let mut session = Session::begin(config, &registry, NewRun::default(), SessionOptions::default())?;
//! let summary = loop {
//!     if let Some(summary) = session.step()? {
//!         break summary;
//!     }
//!     session.rows().iter().for_each(|row| println!("{row:?}"));
//! };
//! ```
//!
//! [`sweep`] trains many configs side by side, and [`cluster`] lets this process lead other nodes or work for a leader.

pub mod agent;
pub mod authoring;
mod builtins;
pub mod cluster;
pub mod config;
pub mod csv;
pub mod device;
pub mod export;
pub mod files;
mod hints;
mod init;
mod interpreter;
mod minari;
pub mod predict;
pub mod registry;
pub mod scores;
pub mod servers;
mod session;
pub mod spaces;
pub mod started;
pub mod sweep;
pub mod trust;
pub mod wording;

pub use config::Config;
pub use registry::{Builtins, Registry};
pub use session::{NewRun, Resumption, Session, SessionOptions};
