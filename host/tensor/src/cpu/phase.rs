//! Shares a phase among the threads: a batched one by slices, and the wide steps of any other by features.

use std::ops::Range;

use pulp::Arch;

use super::frame::Frame;
use super::layout::Task;
use super::{LANES, Team, fused, product, reduce, vectorised};
use crate::compile::Step;
use crate::op::{Fold, Op};

/// A thread is given at least this many values of an elementwise step. Fewer cost more to move than to compute.
const MIN_SHARE: usize = 8192;
/// Partial totals are added in runs that stay in the first-level cache.
const RUN: usize = 2048;

/// The memory behind `frame`, which takes a slice and a thread, must be as its layout says, and the runner's alone.
pub(super) struct Runner<'a, F> {
    pub team: &'a Team,
    pub arch: Arch,
    pub frame: &'a F,
}

impl<'a, F: Fn(usize, usize) -> Frame<'a> + Sync> Runner<'a, F> {
    pub fn batched(&self, steps: &[Step], tasks: &[Task], number_rows: bool) {
        self.team.each((self.frame)(0, 0).layout.slices, &|slice, thread| {
            let frame = &(self.frame)(slice, thread);
            // SAFETY: `Team::each` gives this call a slice and a thread's scratch of its own.
            unsafe {
                if number_rows {
                    vectorised!(self.arch, frame.number_rows(),);
                }
                steps.iter().zip(tasks).for_each(|(step, task)| self.step(frame, step, task));
            }
        });
        steps.iter().for_each(|step| self.add_totals(step));
    }

    pub fn unbatched(&self, steps: &[Step], tasks: &[Task]) {
        for (step, task) in steps.iter().zip(tasks) {
            // SAFETY: each call that is shared out has features and a thread's scratch of its own. Any other is alone.
            unsafe {
                match (step, task) {
                    (Step::Fused(kernel), Task::Fused(registers)) => self
                        .share(kernel.domain.width, &|frame, features| {
                            fused::run(self.arch, frame, kernel, registers, features)
                        }),
                    (Step::Single { op: Op::Concat { outer: 1 }, args, out }, _) => self
                        .share((self.frame)(0, 0).plan.buffers[*out].width, &|frame, part| {
                            reduce::join(frame, args, *out, part)
                        }),
                    _ => self.step(&(self.frame)(0, 0), step, task),
                }
            }
        }
    }

    /// Makes the assignments.
    pub fn commit(&self) {
        let plan = (self.frame)(0, 0).plan;
        for &(buffer, offset) in &plan.commits {
            self.share(plan.buffers[buffer].width, &|frame, part| {
                // SAFETY: the phases are done, each call has its own part, and a commit's source is never in the state.
                unsafe {
                    frame.state.offset(offset + part.start).write(part.len()).copy_from_slice(&frame.read(buffer)[part])
                }
            });
        }
    }

    /// # Safety
    /// The conditions of [`Frame`].
    unsafe fn step(&self, frame: &Frame, step: &Step, task: &Task) {
        // SAFETY: the caller's promise, and the layout has made each task for its step.
        unsafe {
            match (step, task) {
                (Step::Fused(kernel), Task::Fused(registers)) => {
                    fused::run(self.arch, frame, kernel, registers, 0..kernel.domain.width)
                }
                (Step::Single { args, out, .. }, Task::Product(tiling)) => {
                    product::run(self.arch, frame, tiling, args, *out)
                }
                (Step::Single { op, args, out }, _) => vectorised!(self.arch, reduce::run(frame, op, args, *out),),
                (Step::Fused(_), _) => unreachable!("each kernel has its registers"),
            }
        }
    }

    /// Combines the slices' totals, in order.
    fn add_totals(&self, step: &Step) {
        let Some(buffer) = step.total() else { return };
        let fold = if let Step::Single { op: Op::Total(fold), .. } = step { *fold } else { Fold::Sum };
        self.share((self.frame)(0, 0).plan.buffers[buffer].width, &|frame, part| {
            vectorised!(self.arch, {
                for start in part.clone().step_by(RUN) {
                    let len = RUN.min(part.end - start);
                    // SAFETY: the slices are done, each call has its own part, and partial totals lie apart from the result.
                    unsafe {
                        let total = frame.start(buffer).offset(start).write(len);
                        total.copy_from_slice(frame.partial_start(buffer, 0).offset(start).read(len));
                        for slice in 1..frame.layout.slices {
                            reduce::fold_into(fold, total, frame.partial_start(buffer, slice).offset(start).read(len));
                        }
                    }
                }
            },);
        });
    }

    /// Gives the threads a part each of some values, for work whose result does not depend on how they are parted.
    fn share(&self, len: usize, work: &(dyn Fn(&Frame, Range<usize>) + Sync)) {
        let parts = (len / MIN_SHARE).clamp(1, self.team.threads());
        let size = len.div_ceil(parts).next_multiple_of(LANES);
        self.team.each(parts, &|part, thread| {
            work(&(self.frame)(0, thread), len.min(part * size)..len.min((part + 1) * size))
        });
    }
}
