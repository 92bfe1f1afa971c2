//! Lets scatters, loops and assignments work in place.
//!
//! The scheduler copies an array before it is scattered to, and copies each carry into a loop, from round to round, and
//! out again. Where nothing reads a copy's source afterwards, the target takes over the source's buffer instead.
//!
//! Likewise, it computes a variable's new value in a buffer, which is copied to the state when the program ends. Where
//! nothing reads the old value afterwards, the kernel stores the new one in the state itself.

use std::collections::{HashMap, HashSet};

use super::kernel::Line;
use super::{Buffer, BufferId, Index, Instr, Phase, Plan, Step};

/// Removes the copies that a plan does not need.
pub(super) fn remove_copies(plan: &mut Plan) {
    if !plan.steps().any(|step| matches!(step, Step::Copy(_))) {
        return;
    }
    let mentions = plan.mentions();
    let mut merger = Merger { mentions, homes: (0..plan.buffers.len()).collect(), buffers: &mut plan.buffers };
    plan.phases.iter_mut().for_each(|phase| merger.merge(&mut phase.steps, &[]));
    plan.commits.iter_mut().for_each(|(buffer, _)| *buffer = merger.homes[*buffer]);
}

/// Has the wide kernels of the last phase, such as an optimiser's, store their results straight in the state.
pub(super) fn assign_directly(plan: &mut Plan) {
    let Plan { phases, buffers, commits, .. } = plan;
    let Some(Phase { batched: false, steps }) = phases.last_mut() else { return };
    commits.retain(|&(result, offset)| {
        let is_stored = |line: &Line| line.store == Some((result, Index::Own(0)));
        let stores = |step: &Step| matches!(step, Step::Fused(kernel) if kernel.lines.iter().any(is_stored));
        let Some(position) = steps.iter().position(stores) else { return true };
        let width = buffers[result].width;
        // How far a buffer starts after the variable, if it holds any of the variable's old value.
        let overlap = |buffer: BufferId| {
            let start =
                buffers[buffer].state.filter(|&start| start < offset + width && offset < start + buffers[buffer].width);
            start.map(|start| start as isize - offset as isize)
        };
        let [Step::Fused(kernel), later @ ..] = &mut steps[position..] else { unreachable!("a kernel stores it") };
        // A thread may read only the old values that it replaces itself.
        let is_harmless = |line: &Line| match line.instr {
            Instr::Load { buffer, ref feature, .. } => {
                overlap(buffer).is_none_or(|after| matches!(*feature, Index::Own(skip) if after + skip as isize == 0))
            }
            _ => true,
        };
        if !kernel.lines.iter().all(is_harmless) || later.iter().flat_map(Step::buffers).any(|id| overlap(id).is_some())
        {
            return true;
        }
        let line = kernel.lines.iter().position(is_stored).expect("it has been found");
        kernel.lines.push(Line { instr: Instr::Assign(offset, line), store: None });
        false
    });
    // A result that is neither assigned from its buffer nor read again need not be stored there.
    let mut mentions = vec![0; buffers.len()];
    steps.iter().flat_map(Step::buffers).chain(commits.iter().map(|&(id, _)| id)).for_each(|id| mentions[id] += 1);
    for step in steps {
        let Step::Fused(kernel) = step else { continue };
        kernel.lines.iter_mut().for_each(|line| _ = line.store.take_if(|(buffer, _)| mentions[*buffer] == 1));
    }
}

struct Merger<'a> {
    /// How often the whole plan mentions each buffer.
    mentions: Vec<usize>,
    /// For each buffer that the scheduler made, the buffer that now holds its value.
    homes: Vec<BufferId>,
    buffers: &'a mut Vec<Buffer>,
}

impl Merger<'_> {
    /// Merges buffers within a phase, or within the body of a loop. For a body, `handed_on` is the copy that follows
    /// its steps, from each carry's next value to the carry.
    fn merge(&mut self, steps: &mut Vec<Step>, handed_on: &[[BufferId; 2]]) {
        let (mut last_use, mut mentions) = (HashMap::new(), HashMap::<BufferId, usize>::new());
        for (position, step) in steps.iter().enumerate() {
            for buffer in step.buffers() {
                last_use.insert(buffer, position);
                *mentions.entry(buffer).or_default() += 1;
            }
        }
        // A buffer that is also used elsewhere must keep its value: for a later phase, or for the next round. A carry
        // need not, since it is written again when the round ends.
        let mut spare: HashSet<_> = mentions.keys().copied().filter(|id| mentions[id] == self.mentions[*id]).collect();
        spare.extend(handed_on.iter().map(|&[_, carry]| carry));
        handed_on.iter().for_each(|[next, _]| _ = spare.remove(next));

        for (position, step) in steps.iter_mut().enumerate() {
            match step {
                Step::Copy(pairs) => pairs.retain_mut(|pair| {
                    let [source, target] = *pair;
                    let takes_over = last_use[&source] == position && spare.remove(&source);
                    if takes_over {
                        self.homes[target] = self.homes[source];
                    }
                    *pair = pair.map(|buffer| self.homes[buffer]);
                    !takes_over
                }),
                Step::Loop { running, steps, .. } => {
                    let Some(Step::Copy(handed_on)) = steps.pop() else { unreachable!("a loop ends with a copy") };
                    self.merge(steps, &handed_on);
                    self.hand_on(steps, &handed_on);
                    running.iter_mut().for_each(|buffer| *buffer = self.homes[*buffer]);
                }
                Step::Single { args, out, .. } => {
                    args.iter_mut().chain([out]).for_each(|buffer| *buffer = self.homes[*buffer]);
                }
                Step::Fused(kernel) => {
                    for line in &mut kernel.lines {
                        if let Instr::Load { buffer, .. } = &mut line.instr {
                            *buffer = self.homes[*buffer];
                        }
                    }
                }
            }
        }
        steps.retain(|step| !matches!(step, Step::Copy(pairs) if pairs.is_empty()));
    }

    /// Ends a loop's steps with the copies to those carries whose next value lies elsewhere. A value that lies in
    /// another carry's buffer is set aside first, since that buffer may be overwritten.
    fn hand_on(&mut self, steps: &mut Vec<Step>, handed_on: &[[BufferId; 2]]) {
        let moved = handed_on.iter().map(|pair| pair.map(|buffer| self.homes[buffer]));
        let mut pairs = Vec::from_iter(moved.filter(|[source, target]| source != target));
        let targets: HashSet<_> = pairs.iter().map(|&[_, target]| target).collect();
        let mut aside = Vec::new();
        for [source, _] in pairs.iter_mut().filter(|[source, _]| targets.contains(source)) {
            aside.push([*source, self.buffers.len()]);
            self.buffers.push(self.buffers[*source]);
            *source = self.buffers.len() - 1;
        }
        steps.extend([aside, pairs].into_iter().filter(|pairs| !pairs.is_empty()).map(Step::Copy));
    }
}
