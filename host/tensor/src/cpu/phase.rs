//! Divides a phase among the threads: a batched phase by slices, and the wide steps of an unbatched phase by features.

use std::ops::Range;

use pulp::Arch;

use super::frame::Frame;
use super::layout::Task;
use super::{LANES, Team, fused, lookup, matmul, product, ranking, reduce, vectorised};
use crate::compile::{BufferId, Step};
use crate::op::{Fold, Lookup, Op};

/// A thread is given at least this many values of an elementwise step. Fewer cost more to move than to compute.
const MIN_SHARE: usize = 8192;
/// A thread is given at least this many multiplications of an unbatched product.
const MIN_TERMS: usize = 1 << 20;
/// Partial totals are added this many values at a time, so that the sums stay in the first-level cache.
const RUN: usize = 2048;

/// Runs the phases of one plan on one minibatch.
pub(super) struct Runner<'a, F> {
    pub team: &'a Team,
    pub arch: Arch,
    /// Makes the frame for a slice and a thread. The memory behind those frames must be as large as their layout says,
    /// and only this runner may use it.
    pub frame: &'a F,
}

impl<'a, F: Fn(usize, usize) -> Frame<'a> + Sync> Runner<'a, F> {
    /// Runs a batched phase, and then combines the slices' totals. `number_rows` must be true for a minibatch's first
    /// such phase.
    pub fn batched(&self, steps: &[Step], tasks: &[Task], number_rows: bool) {
        self.team.compute((self.frame)(0, 0).layout.slices, &|slice, thread| {
            let frame = &(self.frame)(slice, thread);
            // SAFETY: the frame is valid, since `Team::compute` gives this call its own slice and its own thread's
            // scratch. The layout made `tasks` for these steps.
            unsafe {
                if number_rows {
                    vectorised!(self.arch, frame.number_rows(),);
                }
                steps.iter().zip(tasks).for_each(|(step, task)| self.step(frame, step, task));
            }
        });
        steps.iter().for_each(|step| self.add_totals(step));
    }

    /// Runs an unbatched phase, one step after another.
    pub fn unbatched(&self, steps: &[Step], tasks: &[Task]) {
        for (step, task) in steps.iter().zip(tasks) {
            // SAFETY: `share` gives each thread its own scratch and a disjoint range of the result's features, and
            // returns only when all are done. Any other step runs on this thread alone.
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
                    (&Step::Single { op: Op::MatMul(factors), ref args, out }, _) => {
                        self.divide(factors.groups * factors.m, factors.terms() / MIN_TERMS, &|frame, lines| {
                            matmul::run(self.arch, frame, factors, args, out, lines)
                        })
                    }
                    (&Step::Loop { count, running, ref steps }, Task::Loop(tasks)) => {
                        repeat(&(self.frame)(0, 0), count, running, || self.unbatched(steps, tasks))
                    }
                    _ => self.step(&(self.frame)(0, 0), step, task),
                }
            }
        }
    }

    /// Applies the plan's assignments, by copying their buffers into the state.
    pub fn commit(&self) {
        let plan = (self.frame)(0, 0).plan;
        for &(buffer, offset) in &plan.commits {
            self.share(plan.buffers[buffer].width, &|frame, part| {
                // SAFETY: no step is running, and `share` gives each thread a disjoint part of the target. The
                // scheduler copies a variable before assigning from it, so the source is never in the state.
                unsafe {
                    frame.state.offset(offset + part.start).write(part.len()).copy_from_slice(&frame.read(buffer)[part])
                }
            });
        }
    }

    /// Runs the whole of one step for the frame's slice.
    ///
    /// # Safety
    /// The frame must be valid (see [`Frame`]), `task` must have been made for `step`, and no other thread may write
    /// the step's results.
    unsafe fn step(&self, frame: &Frame, step: &Step, task: &Task) {
        // SAFETY: the frame is valid, and `task` holds the registers or the tiling that the layout made for this very
        // step, which is what each kernel requires.
        unsafe {
            match (step, task) {
                (Step::Fused(kernel), Task::Fused(registers)) => {
                    fused::run(self.arch, frame, kernel, registers, 0..kernel.domain.width)
                }
                (Step::Single { args, out, .. }, Task::Product(tiling)) => {
                    product::run(self.arch, frame, tiling, args, *out)
                }
                (&Step::Single { ref op, ref args, out }, _) => match *op {
                    Op::MatMul(factors) => {
                        matmul::run(self.arch, frame, factors, args, out, 0..factors.groups * factors.m)
                    }
                    Op::Gather(sizes) => vectorised!(self.arch, lookup::gather(frame, sizes, args, out)),
                    Op::Scatter(update, sizes) => {
                        vectorised!(self.arch, lookup::scatter(frame, update, sizes, args, out))
                    }
                    // `add_totals` computes it, once every slice has its operands.
                    Op::ScatterTotal(_) => {}
                    Op::TopK(sizes) => ranking::top_k(frame, sizes, args[0], out),
                    Op::Winners(window) => vectorised!(self.arch, ranking::winners(frame, window, args[0], out)),
                    _ => vectorised!(self.arch, reduce::run(frame, op, args, out)),
                },
                (Step::Copy(pairs), _) => {
                    pairs.iter().for_each(|&[source, target]| frame.write(target).copy_from_slice(frame.read(source)))
                }
                (&Step::Loop { count, running, ref steps }, Task::Loop(tasks)) => repeat(frame, count, running, || {
                    steps.iter().zip(tasks).for_each(|(step, task)| self.step(frame, step, task))
                }),
                (Step::Fused(_) | Step::Loop { .. }, _) => unreachable!("each step has its own kind of task"),
            }
        }
    }

    /// Combines the slices' totals, in order.
    fn add_totals(&self, step: &Step) {
        let Some(buffer) = step.total() else { return };
        if let Step::Single { op: Op::ScatterTotal(sizes), args, .. } = step {
            return self.scatter_total(*sizes, args, buffer);
        }
        let fold = if let Step::Single { op: Op::Total(fold), .. } = step { *fold } else { Fold::Sum };
        self.share((self.frame)(0, 0).plan.buffers[buffer].width, &|frame, part| {
            vectorised!(self.arch, {
                for start in part.clone().step_by(RUN) {
                    let len = RUN.min(part.end - start);
                    // SAFETY: every slice has finished, so the partial totals are only read. They lie in the slices'
                    // memory and the result in the shared memory, of which each thread writes a disjoint part.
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

    /// Computes a scattered total. Each thread takes some entries of it, and adds to them slice by slice.
    fn scatter_total(&self, sizes: Lookup, args: &[BufferId], total: BufferId) {
        let (inner, entries) = (sizes.axis.inner, sizes.axis.outer * sizes.axis.len);
        self.divide(entries, sizes.axis.width() / MIN_SHARE, &|frame, entries| {
            let features = entries.start * inner..entries.end * inner;
            // SAFETY: the phase has ended, and each thread writes a disjoint part of the result, which lies in the
            // shared memory. No scratch is used.
            unsafe {
                let part = frame.start(total).offset(features.start).write(features.len());
                part.fill(0.0);
                for slice in 0..frame.layout.slices {
                    lookup::add_slice(&(self.frame)(slice, 0), sizes, args, &features, part);
                }
            }
        });
    }

    /// Divides `len` values of an elementwise step among the threads, as [`Runner::divide`] does.
    fn share(&self, len: usize, work: &(dyn Fn(&Frame, Range<usize>) + Sync)) {
        self.divide(len, len / MIN_SHARE, work);
    }

    /// Splits `0..len` into at most `parts` disjoint ranges, and calls `work` on each, in parallel. The ranges depend
    /// on the number of threads, so the result of `work` must not depend on them.
    fn divide(&self, len: usize, parts: usize, work: &(dyn Fn(&Frame, Range<usize>) + Sync)) {
        let parts = parts.clamp(1, self.team.threads());
        let size = len.div_ceil(parts).next_multiple_of(LANES);
        self.team.compute(parts, &|part, thread| {
            work(&(self.frame)(0, thread), len.min(part * size)..len.min((part + 1) * size))
        });
    }
}

/// Calls `round` up to `count` times, and stops once `running` is zero in all of the slice's rows.
///
/// # Safety
/// The frame must be valid (see [`Frame`]), and `running` must be the buffer of a loop that it is running.
unsafe fn repeat(frame: &Frame, count: usize, running: Option<BufferId>, mut round: impl FnMut()) {
    for _ in 0..count {
        round();
        // SAFETY: between rounds, no step is writing the buffer.
        let flags = running.map(|buffer| &unsafe { frame.read(buffer) }[..frame.size.rows(frame.lead(buffer))]);
        if flags.is_some_and(|flags| flags.iter().all(|&flag| flag == 0.0)) {
            return;
        }
    }
}
