//! Tensor math, recorded once and run many times.
//!
//! A [`Graph`] is recorded with symbolic batch and time axes. An [`Engine`] specialises the graph's programs for a
//! size, differentiates them, fuses them, plans their memory, and runs them on the CPU or through wgpu.
//!
//! Programs read and write two things. A [`Table`] holds experience, with a row for each step of each environment. The
//! *state* is one flat array of all variables: weights, optimiser moments, running statistics and metrics.
//!
//! Every value is an `f32`, indices and truth values too. A *feature* is one position within a tensor's fixed axes.
//! Batched values are stored feature by feature, with the rows side by side, so that every operation vectorises across
//! the batch however narrow it is.
//!
//! Each module imports only those before it in this order: `error`, `exact`, `random`, `shape`, `table`, `op`, `graph`,
//! `compile`, `portable`, `staged`, `backend`, `parallel`, `cpu`, `gpu`, `engine`, `resident`, `costs`, `trial`.

mod backend;
mod compile;
mod costs;
mod cpu;
mod engine;
mod error;
#[path = "../../../plugins/player/src/exact.rs"]
mod exact;
mod gpu;
mod graph;
mod op;
mod parallel;
pub mod portable;
pub mod random;
mod resident;
mod shape;
mod staged;
mod table;
mod trial;

pub use backend::Pass;
pub use costs::{Costs, UpdateSize};
pub use cpu::{Team, instruction_set};
pub use engine::{Device, Engine, Workload, merge_ranges};
pub use error::{Error, Result};
pub use gpu::{AdapterInfo, Budget, Gpu, GpuCounts, GpuLimits, KeySeries, Tiles, Variants, Wiring, adapters};
pub use graph::{
    Distribution, FAULT_STREAK, Graph, GraphLimits, Health, Init, LoopBody, Method, Metric, Optimizer, Padding,
    Printer, Program, Role, RowDraws, RowKey, ScanBody, Step, Tensor, Variable, VariableInfo, View,
};
pub use op::{Binary, Fold, Unary, Update};
pub use parallel::{Collective, Command};
pub use resident::Resident;
pub use shape::{Lead, Shape};
pub use staged::Staged;
pub use table::{Column, ColumnSpec, Dtype, SharedWords, Table, TableMut};
pub use trial::Verdict;
