//! Data parallelism: several devices, in this process and in others, that work as one back end.
//!
//! Each device holds the whole table and the whole state, and takes a shard of each minibatch's sequences. An
//! all-reduce follows every reduction over the batch, so a mean divides by the real steps of all shards, and the
//! devices compute the same update as one device would.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Backend, Minibatch, Pass, PhasedBackend, Total};
use crate::compile::{Plan, Setting, Step};
use crate::error::Result;
use crate::graph::{Graph, Program};
use crate::op::{Fold, Op};
use crate::shape::{Lead, Size};
use crate::staged::Staged;
use crate::table::{Column, Table};

/// A call on the engine of rank 0, which the engines of the other ranks must repeat.
#[derive(Debug, Clone, Copy)]
pub enum Command<'a> {
    /// `Engine::run` of this program, with this pass.
    Run(Program, Pass),
    /// `Engine::write` of these values, at this offset of the state.
    Write(usize, &'a [f32]),
    /// `Engine::upload` of these columns of this table.
    Upload(&'a Table, &'a [Column]),
}

/// Connects an engine to the engines in other processes that share its minibatches.
pub trait Collective: Send + Sync {
    /// This engine's rank, and the number of engines.
    fn place(&self) -> (usize, usize);

    /// At rank 0, passes a command on to the other engines.
    fn announce(&self, command: Command) -> Result<()>;

    /// An all-reduce: replaces `words` on every engine with the `words` of all engines, folded in the order of their
    /// ranks.
    fn combine(&self, words: &mut [u32], fold: &dyn Fn(&mut [u32], &[u32])) -> Result<()>;
}

/// How one plan's minibatch is divided. The devices' plans differ only in their batch sizes.
struct Sharding {
    /// The number of sequences in a whole minibatch.
    sequences: usize,
    /// The sequences that this process takes, and divides among its devices.
    own: Range<usize>,
    /// The totals that each phase computes.
    phases: Vec<Vec<Total>>,
    /// The columns that the program writes.
    writes: Vec<Column>,
}

/// A back end that divides each minibatch among this process's devices and the processes of a collective.
pub(crate) struct DataParallel {
    members: Vec<Box<dyn PhasedBackend>>,
    collective: Option<Arc<dyn Collective>>,
    plans: Vec<Sharding>,
    /// A reused buffer for the totals, or the column, being combined.
    merged: Vec<u32>,
}

/// The part of `all` that one rank takes. With fewer sequences than ranks, every rank takes them all.
fn shard(all: &Range<usize>, (rank, ranks): (usize, usize)) -> Range<usize> {
    let edge = |rank: usize| all.start + all.len() * rank / ranks;
    if all.len() < ranks { all.clone() } else { edge(rank)..edge(rank + 1) }
}

impl DataParallel {
    /// Builds `count` local back ends, by calling `open` with each one's index and its plans. `whole` holds the plans
    /// that a single device would run for the programs and settings in `wanted`.
    pub fn new(
        graph: &Graph,
        wanted: &[(Program, Setting)],
        whole: &[Plan],
        (count, collective): (usize, Option<Arc<dyn Collective>>),
        open: impl Fn(usize, Vec<Plan>) -> Result<Box<dyn PhasedBackend>>,
    ) -> Result<Self> {
        let place = collective.as_ref().map_or((0, 1), |collective| collective.place());
        let member = |index: usize| {
            let plan = |&(program, setting): &(Program, Setting)| {
                let batch = shard(&shard(&(0..setting.size.batch), place), (index, count)).len();
                Plan::new(graph, program, Setting { size: Size { batch, ..setting.size }, ..setting })
            };
            open(index, wanted.iter().map(plan).collect::<Result<_>>()?)
        };
        let sharding = |(&(program, _), plan): (&(Program, Setting), &Plan)| {
            let totals = |steps: &[Step]| steps.iter().filter_map(|step| total(plan, step)).collect();
            let phases = plan.phases.iter().map(|phase| totals(&phase.steps)).collect();
            let writes = graph.writes(program)?.chain(graph.effects(program)?.shows.columns()).collect();
            let sequences = plan.size.batch;
            Ok(Sharding { sequences, own: shard(&(0..sequences), place), phases, writes })
        };
        Ok(Self {
            members: (0..count).map(member).collect::<Result<_>>()?,
            plans: wanted.iter().zip(whole).map(sharding).collect::<Result<_>>()?,
            collective,
            merged: Vec::new(),
        })
    }

    /// Combines a phase's totals over all shards, in a fixed order, and gives the result to every device.
    fn all_reduce(&mut self, plan: usize, phase: usize) -> Result<()> {
        let (Sharding { sequences, own, phases, .. }, merged) = (&self.plans[plan], &mut self.merged);
        let totals = &phases[phase];
        let folds = || totals.iter().flat_map(|total| std::iter::repeat_n(total.fold, total.width));
        let add = |sum: &mut u32, word: u32, fold: Fold| {
            *sum = fold.binary().apply(f32::from_bits(*sum), f32::from_bits(word)).to_bits()
        };
        merged.clear();
        merged.extend(folds().map(|fold| fold.neutral().to_bits()));
        self.members.iter_mut().try_for_each(|member| member.flush())?;
        let distinct = if own.len() < self.members.len() { 1 } else { self.members.len() };
        for member in &mut self.members[..distinct] {
            let mut sums = merged.iter_mut().zip(folds());
            member.read_totals(plan, totals, &mut |words| {
                words.iter().zip(&mut sums).for_each(|(&word, (sum, fold))| add(sum, word, fold))
            })?;
        }
        if let Some(collective) = self.collective.as_ref().filter(|_| own.len() < *sequences) {
            collective.combine(merged, &|sums, words| {
                sums.iter_mut().zip(words).zip(folds()).for_each(|((sum, &word), fold)| add(sum, word, fold))
            })?;
        }
        for member in &mut self.members {
            let mut start = 0;
            for total in totals {
                member.write_total(plan, total.buffer, &merged[start..][..total.width])?;
                start += total.width;
            }
        }
        Ok(())
    }

    /// Gives every device the rows of a column that the other devices wrote. The column was zeroed before the pass and
    /// rows that a device did not write are still zero, so the greatest word is the written one.
    fn gather(&mut self, table: &mut Table, column: Column) -> Result<()> {
        let join = |merged: &mut [u32], words: &[u32]| {
            merged.iter_mut().zip(words).for_each(|(merged, word)| *merged = (*word).max(*merged))
        };
        self.merged.clear();
        self.merged.resize(table.words(column).len(), 0);
        for member in &mut self.members {
            member.download(table, &[column])?;
            join(&mut self.merged, table.words(column));
        }
        self.collective.iter().try_for_each(|collective| collective.combine(&mut self.merged, &join))?;
        table.words_mut(column).copy_from_slice(&self.merged);
        self.upload(table, &[column])
    }
}

/// The total that a step computes, if the step reduces over the batch.
fn total(plan: &Plan, step: &Step) -> Option<Total> {
    let Step::Single { op, args, out } = step else { return None };
    let fold = if let Op::Total(fold) = op { *fold } else { Fold::Sum };
    let over_rows = op.is_total() && plan.buffers[args[0]].lead != Lead::None;
    over_rows.then_some(Total { buffer: *out, width: plan.buffers[*out].width, fold })
}

impl Backend for DataParallel {
    fn run(&mut self, plan: usize, minibatch: Minibatch, table: &mut Table) -> Result<()> {
        let (count, phases) = (self.members.len(), self.plans[plan].phases.len());
        if minibatch.first_unit == 0 {
            let writes = &self.plans[plan].writes;
            writes.iter().for_each(|&column| table.words_mut(column).fill(0));
            self.members.iter_mut().try_for_each(|member| member.upload(table, writes))?;
        }
        for phase in 0..=phases {
            let (own, found) = (&self.plans[plan].own, self.plans[plan].phases.get(phase));
            for (index, member) in self.members.iter_mut().enumerate() {
                let shard = shard(own, (index, count)).start as u32;
                member.run_phase(plan, phase, Minibatch { shard, ..minibatch }, table)?;
            }
            if found.is_some_and(|totals| !totals.is_empty()) {
                self.all_reduce(plan, phase)?;
            }
        }
        if minibatch.first_unit + self.plans[plan].sequences as u32 == minibatch.units {
            (0..self.plans[plan].writes.len())
                .try_for_each(|index| self.gather(table, self.plans[plan].writes[index]))?;
        }
        Ok(())
    }

    fn read(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.flush())?;
        self.members[0].read(ranges, values)
    }

    fn write(&mut self, offset: usize, values: &[f32]) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.write(offset, values))
    }

    fn upload(&mut self, table: &Table, columns: &[Column]) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.upload(table, columns))
    }

    fn load(&mut self, staged: &Staged, table: &mut Table) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.load(staged, table))
    }

    fn download(&mut self, table: &mut Table, columns: &[Column]) -> Result<()> {
        self.members[0].download(table, columns)
    }

    fn dispatches(&self, plan: usize) -> usize {
        self.members[0].dispatches(plan)
    }
}
