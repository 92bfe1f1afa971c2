//! Whole-program tests: the binary as users run it, and the built-in plugins against independent references.

mod checkpoints;
mod commands;
mod config;
mod connect_four;
mod contract;
mod devices;
mod environments;
mod experience;
mod failures;
mod games;
mod learning;
mod pipeline;
mod preprocess;
mod refusals;
mod replay;
mod resume;
mod rig;
mod updates;
