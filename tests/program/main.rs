//! Whole-program tests: the binary as users run it, and the built-in plugins against independent references.

mod authoring;
mod check;
mod checkpoints;
mod cluster;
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
mod python;
mod refusals;
mod registry;
mod replay;
mod restarts;
mod resume;
mod rig;
mod sandbox;
mod updates;
mod workshop;
