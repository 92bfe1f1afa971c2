//! Estimates how long a workload takes on a GPU and on the CPU, from its plans and from costs that are measured once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::backend::Pass;
use crate::compile::{self, Plan, Setting};
use crate::cpu::Team;
use crate::engine::{Device, Engine, Workload};
use crate::error::Result;
use crate::gpu::Gpu;
use crate::graph::{Graph, Init, Method, Program, Role, Step, View};
use crate::op::{Binary, Unary};
use crate::random::Key;
use crate::shape::Size;
use crate::table::Dtype;

/// A further CPU thread is of use only if a minibatch has this much arithmetic for it.
const OPERATIONS_PER_THREAD: f64 = 4e6;
/// Threads share caches and wait for each other, so `n` of them count as `n` to this power.
const THREAD_SCALING: f64 = 0.75;
/// The rate of arithmetic is timed on ever wider layers, until a step takes this many seconds.
const LONG_ENOUGH: f64 = 0.005;

/// What work costs on one adapter, and on the CPU beside it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    /// The seconds for one kernel of a small network's gradient step.
    pub dispatch_seconds: f64,
    /// The seconds to submit work, and to wait for a value to come back.
    pub round_trip_seconds: f64,
    /// The bytes of a batch that reach the adapter in a second.
    pub bytes_per_second: f64,
    /// The adapter's arithmetic operations in a second, on large layers.
    pub operations_per_second: f64,
    /// The arithmetic operations of one CPU thread in a second, on large layers.
    pub cpu_operations_per_second: f64,
}

/// The size of an update, taken to be one upload, one run of each program over the table, and one wait for the result.
#[derive(Debug, Clone, Default)]
pub struct UpdateSize {
    programs: Vec<ProgramSize>,
    bytes: f64,
}

#[derive(Debug, Clone, Copy)]
struct ProgramSize {
    minibatches: f64,
    /// The arithmetic in one minibatch.
    operations: f64,
    /// The same on the CPU, which may have less to do.
    cpu_operations: f64,
    /// The kernels that one minibatch runs.
    kernels: f64,
}

/// The kernels that these steps run, with those of a loop counted in each round.
fn kernels(steps: &[compile::Step]) -> f64 {
    let of = |step: &compile::Step| match step {
        compile::Step::Loop { count, steps, .. } => *count as f64 * kernels(steps),
        _ => 1.0,
    };
    steps.iter().map(of).sum()
}

impl UpdateSize {
    /// Adds a workload's programs. It plans them, but opens no device and allocates no table.
    pub fn add(&mut self, graph: &Graph, workload: Workload) -> Result<()> {
        let Workload { programs, time, batch, exploring, valid } = workload;
        let (mut read, mut written) = (BTreeSet::new(), BTreeSet::new());
        for &program in programs {
            let (length, count) = graph.effects(program)?.view.minibatch(time, batch);
            let units = (time.saturating_mul(batch) / length.max(1)).max(1);
            let size = Size { time: length, batch: count.clamp(1, units) };
            let plan = Plan::new(graph, program, Setting { size, whole: size, exploring, valid, shows: false })?;
            self.programs.push(ProgramSize {
                minibatches: units as f64 / size.batch as f64,
                operations: plan.operations(),
                cpu_operations: plan.operations(),
                kernels: plan.phases.iter().map(|phase| kernels(&phase.steps)).sum(),
            });
            read.extend(graph.reads(program)?);
            written.extend(graph.writes(program)?);
        }
        let row: usize = read.difference(&written).map(|&column| graph.column_spec(column).row_bytes()).sum();
        self.bytes += row as f64 * time as f64 * batch as f64;
        Ok(())
    }

    /// The size of one step of this many rows by a [resident](crate::Resident) program, or by one that stands for it.
    pub fn of_step(graph: &Graph, program: Program, rows: usize) -> Result<Self> {
        let mut step = Self::default();
        step.add(graph, Workload { programs: &[program], time: 1, batch: rows, exploring: true, valid: None })?;
        Ok(step)
    }

    /// Adds a rollout that makes the batch where it is learned from, so that none is uploaded. Each of its `steps` has
    /// one size on a GPU, and another on the CPU.
    pub fn add_rollout(&mut self, steps: usize, on_gpu: &Self, on_cpu: &Self) {
        self.programs.push(ProgramSize {
            minibatches: steps as f64,
            operations: on_gpu.operations(),
            cpu_operations: on_cpu.operations(),
            // One more kernel stores the step.
            kernels: on_gpu.kernels() + 1.0,
        });
        self.bytes = 0.0;
    }

    /// The arithmetic operations in the update.
    pub fn operations(&self) -> f64 {
        self.programs.iter().map(|own| own.minibatches * own.operations).sum()
    }

    /// The kernels that the update runs. On a GPU each costs a dispatch, or a barrier where several share one.
    pub fn kernels(&self) -> f64 {
        self.programs.iter().map(|own| own.minibatches * own.kernels).sum()
    }
}

impl Costs {
    /// Times gradient steps on a device and on one CPU thread. It takes a second or two.
    pub fn measure(gpu: Arc<Gpu>) -> Result<Self> {
        const STEPS: usize = 16;
        let device = Device::Gpu(gpu);
        let mut small = Probe::new(&device, 128, &[8, 64, 64, 4])?;
        let (one, many) = (small.time(1, true)?, small.time(STEPS, true)?);
        let step = many / STEPS as f64;
        let mut wide = Probe::new(&device, 1024, &[1024, 1])?;
        Ok(Self {
            dispatch_seconds: step / small.size.kernels(),
            round_trip_seconds: (one - step).max(small.time(0, true)?),
            bytes_per_second: wide.size.bytes / wide.time(0, true)?,
            operations_per_second: rate(&device)?,
            cpu_operations_per_second: rate(&Device::Cpu(Team::new(1)))?,
        })
    }

    /// Whether every cost is a positive number, as those of a damaged record may not be.
    pub fn are_valid(&self) -> bool {
        let rates = [self.bytes_per_second, self.operations_per_second, self.cpu_operations_per_second];
        [self.dispatch_seconds, self.round_trip_seconds].iter().chain(&rates).all(|&cost| cost > 0.0)
    }

    /// An estimate of the seconds that an update takes on the adapter.
    pub fn on_gpu(&self, update: &UpdateSize) -> f64 {
        self.round_trip_seconds
            + update.bytes / self.bytes_per_second
            + update.kernels() * self.dispatch_seconds
            + update.operations() / self.operations_per_second
    }

    /// An estimate of the seconds that an update takes on this many threads of the CPU.
    pub fn on_cpu(&self, update: &UpdateSize, threads: usize) -> f64 {
        let seconds = |own: &ProgramSize| {
            let busy = (own.cpu_operations / OPERATIONS_PER_THREAD).min(threads as f64).max(1.0);
            own.minibatches * own.cpu_operations / (self.cpu_operations_per_second * busy.powf(THREAD_SCALING))
        };
        update.programs.iter().map(seconds).sum()
    }
}

/// A device's arithmetic operations in a second.
fn rate(device: &Device) -> Result<f64> {
    let mut width = 128;
    loop {
        let mut probe = Probe::new(device, width, &[width; 3])?;
        let seconds = probe.time(1, false)?;
        if seconds >= LONG_ENOUGH || width == 1024 {
            return Ok(probe.size.operations() / seconds);
        }
        width *= 2;
    }
}

/// The gradient step of a dense network, to be timed.
struct Probe {
    engine: Engine,
    program: Program,
    size: UpdateSize,
}

impl Probe {
    /// `widths` holds the number of inputs, and then each layer's number of outputs. All values are and stay zero.
    fn new(device: &Device, rows: usize, widths: &[usize]) -> Result<Self> {
        let g = &mut Graph::default();
        let program = g.program("measure", View::Steps(rows))?;
        g.declare("x", Dtype::F32, &widths[..1])?;
        let (mut x, mut parameters) = (g.read(program, "x")?, Vec::new());
        for (index, dims) in widths.windows(2).enumerate() {
            parameters.push(g.variable(&format!("weight{index}"), Role::Parameter, dims, Init::Fill(0.0))?);
            let product = g.linear(x, g.info(parameters[index])?.value, None)?;
            x = g.unary(Unary::Relu, product)?;
        }
        let squares = g.binary(Binary::Mul, x, x)?;
        let row_loss = g.mean_along(squares, 0)?;
        let step = Step { loss: g.mean_batch(row_loss, None)?, rate: g.scalar(0.0)?, max_norm: None, gate: None };
        let descent = g.optimizer("descent", Method::Sgd { momentum: 0.0 }, &parameters)?;
        g.minimize(program, descent, step)?;

        let workload = Workload { programs: &[program], time: 1, batch: rows, exploring: true, valid: None };
        let mut size = UpdateSize::default();
        size.add(g, workload)?;
        Ok(Self { engine: Engine::new(device, g, workload)?, program, size })
    }

    /// The least time, in a few tries, to upload the batch if asked to, take some steps, and read a value back.
    fn time(&mut self, steps: usize, uploads: bool) -> Result<f64> {
        let (mut least, pass) = (f64::INFINITY, Pass { key: Key::new(0), shuffle: false, first_row: 0 });
        for _ in 0..5 {
            let start = Instant::now();
            if uploads {
                self.engine.upload()?;
            }
            (0..steps).try_for_each(|_| self.engine.run(self.program, pass))?;
            self.engine.read(std::slice::from_ref(&(0..1)), &mut Vec::new())?;
            least = least.min(start.elapsed().as_secs_f64());
        }
        Ok(least)
    }
}
