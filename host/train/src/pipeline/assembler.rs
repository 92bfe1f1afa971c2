//! Joins fresh and replayed fragments into batches.

use std::ops::Range;

use sandlot_sandbox::{Error, FragmentPlan, Result};
use sandlot_tensor::Staged;
use sandlot_tensor::random::Key;

use crate::checkpoint::Arrays;
use crate::job::Job;
use crate::sampler::{Fragments, Wanted};

/// One of the pool of batches that go round the pipeline.
pub(crate) struct Batch {
    /// For each trainee.
    pub staged: Vec<Staged>,
    /// Its fragments of each kind.
    pub fresh: usize,
    pub replayed: usize,
    /// Of the weights that made the fresh ones: the oldest version, and the sum of all.
    pub oldest: u64,
    pub versions: u64,
    /// The updates that it has been used for.
    pub uses: usize,
}

impl Batch {
    pub fn new(staged: Vec<Staged>) -> Self {
        Self { staged, fresh: 0, replayed: 0, oldest: u64::MAX, versions: 0, uses: 0 }
    }

    pub fn emptied(self) -> Self {
        Self::new(self.staged)
    }

    pub fn upload(&self) -> Result<()> {
        Ok(self.staged.iter().try_for_each(Staged::upload)?)
    }

    fn append(&mut self, fragments: &Fragments, part: Range<usize>) {
        let filled = self.fresh + self.replayed;
        for (trainee, (staged, table)) in self.staged.iter_mut().zip(&fragments.tables).enumerate() {
            let first = fragments.rows(trainee, filled..filled).start;
            staged.table_mut().paste_part(table, fragments.rows(trainee, part.clone()), first);
        }
    }
}

pub(super) struct Assembler {
    plan: FragmentPlan,
    /// The last fresh fragments, in a ring. Absent if none is replayed.
    ring: Option<Fragments>,
    /// The fragments that have been added to it, and drawn from it.
    added: u64,
    drawn: u64,
    /// The part of a replayed fragment that earlier batches had no room for.
    owed: f64,
    key: Key,
}

impl Assembler {
    pub fn new(job: &Job, wanted: &Wanted, plan: FragmentPlan) -> Result<Self> {
        let ring = || {
            let limit = usize::try_from(crate::replay::room(job).0.saturating_mul(1 << 20)).unwrap_or(usize::MAX);
            // A checkpoint holds a copy.
            wanted.fragments(job, 0..plan.replay_capacity, limit / 2).ok_or_else(|| {
                let (steps, (limit, whose)) =
                    (plan.replay_capacity.saturating_mul(plan.steps), crate::replay::room(job));
                let message = format!("a replay of {steps} steps needs more than the {limit} MiB that {whose}");
                Error::new(message)
                    .during(job.algorithm.plugin.title())
                    .key("algorithm")
                    .help("make the replay smaller")
            })
        };
        let ring = (plan.replay_proportion > 0.0).then(ring).transpose()?;
        Ok(Self { plan, ring, added: 0, drawn: 0, owed: 0.0, key: job.key("replay") })
    }

    pub fn is_full(&self, batch: &Batch) -> bool {
        batch.fresh + batch.replayed == self.plan.batch
    }

    /// Moves fragments from the front of `rest` into a batch, as many as it has room for.
    pub fn fill(&mut self, batch: &mut Batch, fragments: &Fragments, rest: &mut Range<usize>) {
        if batch.fresh + batch.replayed == 0 {
            self.replay(batch);
        }
        let taken = rest.start..rest.end.min(rest.start + self.plan.batch - batch.fresh - batch.replayed);
        rest.start = taken.end;
        batch.append(fragments, taken.clone());
        batch.fresh += taken.len();
        batch.oldest = batch.oldest.min(fragments.version);
        batch.versions += fragments.version * taken.len() as u64;

        let Some(ring) = &mut self.ring else { return };
        for fragment in taken {
            let place = (self.added % self.plan.replay_capacity as u64) as usize;
            for (trainee, (kept, table)) in ring.tables.iter_mut().zip(&fragments.tables).enumerate() {
                let first = fragments.rows(trainee, place..place).start;
                kept.paste_part(table, fragments.rows(trainee, fragment..fragment + 1), first);
            }
            self.added += 1;
        }
    }

    /// Starts a batch with its share of replayed fragments, unless there are none yet.
    fn replay(&mut self, batch: &mut Batch) {
        let Some(ring) = self.ring.as_ref().filter(|_| self.added > 0) else { return };
        let FragmentPlan { batch: size, replay_proportion: proportion, replay_capacity, .. } = self.plan;
        self.owed += size as f64 * proportion / (1.0 + proportion);
        while self.owed >= 1.0 && batch.replayed + 1 < size {
            let place = (self.key.at(self.drawn).bits() % self.added.min(replay_capacity as u64)) as usize;
            batch.append(ring, place..place + 1);
            (batch.replayed, self.drawn, self.owed) = (batch.replayed + 1, self.drawn.wrapping_add(1), self.owed - 1.0);
        }
    }

    pub fn save(&self, arrays: &mut Arrays) {
        let Some(ring) = &self.ring else { return };
        arrays.append("replay.counts", &[self.added, self.drawn]);
        for (trainee, table) in ring.tables.iter().enumerate() {
            for (column, spec) in table.columns() {
                let shape = [table.time(), table.batch(), spec.row_bytes()];
                arrays.insert::<u8>(&format!("replay.{trainee}.{}", spec.name), &shape, table.values(column));
            }
        }
    }

    /// Takes the saved replay, or warns that it does not fit.
    pub fn restore(&mut self, arrays: &Arrays) {
        let (Some(ring), Some(counts)) = (&mut self.ring, arrays.rows::<u64>("replay.counts", 2, 0..2)) else { return };
        for (trainee, table) in ring.tables.iter_mut().enumerate() {
            for (column, spec) in Vec::from_iter(table.columns().map(|(column, spec)| (column, spec.clone()))) {
                let (name, shape) =
                    (format!("replay.{trainee}.{}", spec.name), [table.time(), table.batch(), spec.row_bytes()]);
                let Some(saved) = arrays.get::<u8>(&name).filter(|_| arrays.shape(&name) == Some(&shape)) else {
                    return tracing::warn!("the saved replay is from other options; going on without it");
                };
                table.values_mut(column).copy_from_slice(&saved);
            }
        }
        (self.added, self.drawn) = (counts[0].min(u64::MAX / 2), counts[1]);
    }
}
