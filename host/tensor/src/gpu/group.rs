//! Several devices that work as one.
//!
//! Each holds the whole table and the whole state, and takes a share of each minibatch's sequences. They meet at every
//! reduction over the batch, so a mean divides by the real steps of all shares, and the result is that of one device.

use std::ops::Range;
use std::sync::Arc;

use super::{Gpu, GpuBackend};
use crate::compile::{BufferId, Plan, Setting, Step};
use crate::engine::{Backend, Minibatch};
use crate::error::Result;
use crate::graph::{Graph, Program};
use crate::op::{Fold, Op};
use crate::shape::{Lead, Size};
use crate::staged::Staged;
use crate::table::{Column, Table};

/// A reduction over the batch, of which each device computes a part.
struct Total {
    buffer: BufferId,
    width: usize,
    fold: Fold,
}

/// How one plan is shared. The members' plans differ in their sizes alone.
struct Sharing {
    /// The sequences in a minibatch. With fewer than there are devices, each device does them all.
    sequences: usize,
    /// For each phase: whether it is batched, and its totals.
    phases: Vec<(bool, Vec<Total>)>,
    writes: Vec<Column>,
}

pub(crate) struct GpuGroup {
    members: Vec<GpuBackend>,
    plans: Vec<Sharing>,
    merged: Vec<u32>,
}

fn share(sequences: usize, member: usize, members: usize) -> Range<usize> {
    if sequences < members { 0..sequences } else { sequences * member / members..sequences * (member + 1) / members }
}

impl GpuGroup {
    /// `whole` are the plans of one device, for these programs and settings.
    pub fn new(
        gpus: &[Arc<Gpu>],
        graph: &Graph,
        wanted: &[(Program, Setting)],
        whole: &[Plan],
        table: &Table,
    ) -> Result<Self> {
        let member = |(index, gpu): (usize, &Arc<Gpu>)| {
            let plan = |&(program, setting): &(Program, Setting)| {
                let size = Size { batch: share(setting.size.batch, index, gpus.len()).len(), ..setting.size };
                Plan::new(graph, program, Setting { size, ..setting })
            };
            GpuBackend::new(gpu.clone(), graph, &wanted.iter().map(plan).collect::<Result<Vec<_>>>()?, table)
        };
        let sharing = |(&(program, _), plan): (&(Program, Setting), &Plan)| {
            let totals = |steps: &[Step]| steps.iter().filter_map(|step| total(plan, step)).collect();
            let phases = plan.phases.iter().map(|phase| (phase.batched, totals(&phase.steps))).collect();
            Ok(Sharing { sequences: plan.size.batch, phases, writes: graph.writes(program)?.collect() })
        };
        Ok(Self {
            members: gpus.iter().enumerate().map(member).collect::<Result<_>>()?,
            plans: wanted.iter().zip(whole).map(sharing).collect::<Result<_>>()?,
            merged: Vec::new(),
        })
    }

    /// Gives every member a phase's totals over all shares, which are combined in order.
    fn meet(&mut self, plan: usize, phase: usize) -> Result<()> {
        let (totals, merged) = (&self.plans[plan].phases[phase].1, &mut self.merged);
        let folds = || totals.iter().flat_map(|total| std::iter::repeat_n(total.fold, total.width));
        merged.clear();
        merged.extend(folds().map(|fold| fold.neutral().to_bits()));
        self.members.iter_mut().try_for_each(GpuBackend::submit_all)?;
        for member in &mut self.members {
            let runs: Vec<_> = totals.iter().map(|total| (member.place(plan, total.buffer), total.width)).collect();
            let mut sums = merged.iter_mut().zip(folds());
            member.fetch(runs.into_iter(), &mut |words| {
                for (&word, (sum, fold)) in words.iter().zip(&mut sums) {
                    *sum = fold.binary().apply(f32::from_bits(*sum), f32::from_bits(word)).to_bits();
                }
            })?;
        }
        for member in &mut self.members {
            let mut start = 0;
            for total in totals {
                member.send(member.place(plan, total.buffer), &merged[start..][..total.width])?;
                start += total.width;
            }
        }
        Ok(())
    }

    /// Gives every member the rows of a column that the others wrote. Those that it did not write are zeros.
    fn gather(&mut self, table: &mut Table, column: Column) -> Result<()> {
        self.merged.clear();
        self.merged.resize(table.words(column).len(), 0);
        for member in &mut self.members {
            member.download(table, &[column])?;
            self.merged.iter_mut().zip(table.words(column)).for_each(|(merged, word)| *merged = (*word).max(*merged));
        }
        table.words_mut(column).copy_from_slice(&self.merged);
        self.upload(table, &[column])
    }
}

fn total(plan: &Plan, step: &Step) -> Option<Total> {
    let Step::Single { op, args, out } = step else { return None };
    let fold = if let Op::Total(fold) = op { *fold } else { Fold::Sum };
    let over_rows = op.is_total() && plan.buffers[args[0]].lead != Lead::None;
    over_rows.then_some(Total { buffer: *out, width: plan.buffers[*out].width, fold })
}

impl Backend for GpuGroup {
    fn run(&mut self, plan: usize, minibatch: Minibatch, table: &mut Table) -> Result<()> {
        let (sequences, count, phases) =
            (self.plans[plan].sequences, self.members.len(), self.plans[plan].phases.len());
        if minibatch.first_unit == 0 {
            let writes = &self.plans[plan].writes;
            writes.iter().for_each(|&column| table.words_mut(column).fill(0));
            self.members.iter_mut().try_for_each(|member| member.upload(table, writes))?;
        }
        // After the last phase come the assignments.
        for phase in 0..=phases {
            let found = self.plans[plan].phases.get(phase);
            for (index, member) in self.members.iter_mut().enumerate() {
                // What is not batched must draw the same random numbers everywhere.
                let first = if let Some((true, _)) = found { share(sequences, index, count).start } else { 0 };
                let own = Minibatch { first_unit: minibatch.first_unit + first as u32, ..minibatch };
                member.dispatch(plan, phase..phase + 1, own)?;
            }
            if sequences >= count && found.is_some_and(|(_, totals)| !totals.is_empty()) {
                self.meet(plan, phase)?;
            }
        }
        if minibatch.first_unit + sequences as u32 == minibatch.units {
            (0..self.plans[plan].writes.len())
                .try_for_each(|index| self.gather(table, self.plans[plan].writes[index]))?;
        }
        Ok(())
    }

    fn read(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<()> {
        self.members.iter_mut().try_for_each(GpuBackend::submit_all)?;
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
