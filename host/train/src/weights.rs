//! What actors are sent of the learners' states, and the past versions that self-play keeps.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use sandlot_contract::{Moment, Result};
use sandlot_tensor::Engine;
use sandlot_tensor::random::Key;

use crate::checkpoint::Arrays;
use crate::settings::SelfPlay;

/// A copy of some ranges of one learner's state, usually those that the acting program reads.
///
/// A learner's snapshots share each part that has not changed between them, and so an actor can tell that it has it.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// Each part's offset in the state, and its values.
    parts: Vec<(usize, Arc<[f32]>)>,
}

impl Snapshot {
    /// Makes a snapshot from each part's offset in the state, and its values.
    pub fn of_parts(parts: Vec<(usize, Arc<[f32]>)>) -> Self {
        Self { parts }
    }

    /// The values of the part with this index, if there is one and it lies at `offset`.
    pub fn part(&self, index: usize, offset: usize) -> Option<&Arc<[f32]>> {
        self.parts.get(index).filter(|(place, _)| *place == offset).map(|(_, values)| values)
    }

    /// For each part, whether an earlier snapshot has that very part too.
    pub fn shared_with(&self, earlier: &Self) -> impl Iterator<Item = bool> {
        self.parts.iter().enumerate().map(move |(index, (offset, values))| {
            earlier.part(index, *offset).is_some_and(|known| Arc::ptr_eq(known, values))
        })
    }

    /// Each part, with its offset in the state.
    pub fn parts(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.parts.iter().map(|(offset, values)| (*offset, &**values))
    }
}

/// Makes a learner's snapshots, and copies only the parts that have changed since the last one.
#[derive(Default)]
pub(crate) struct Snapshots {
    parts: Vec<Part>,
}

/// A range of the learner's state, and its values once a snapshot has copied them.
type Part = (Range<usize>, OnceLock<Arc<[f32]>>);

impl Snapshots {
    /// For snapshots of these ranges of the state. They are cut wherever one of the `changing` ranges starts or ends.
    pub fn new(ranges: &[Range<usize>], changing: &[Range<usize>]) -> Self {
        let cuts = BTreeSet::from_iter(changing.iter().flat_map(|range| [range.start, range.end]));
        let mut parts = Vec::new();
        for range in ranges {
            let mut start = range.start;
            for &end in cuts.range(range.start + 1..range.end).chain([&range.end]) {
                parts.push((std::mem::replace(&mut start, end)..end, OnceLock::new()));
            }
        }
        Self { parts }
    }

    /// The range of each part.
    pub fn ranges(&self) -> impl Iterator<Item = &Range<usize>> {
        self.parts.iter().map(|(range, _)| range)
    }

    /// Notes that some values in a range of the state have changed.
    pub fn outdate(&mut self, changed: Range<usize>) {
        for (range, values) in &mut self.parts {
            if range.start < changed.end && changed.start < range.end {
                values.take();
            }
        }
    }

    pub fn take(&self, state: &[f32]) -> Snapshot {
        let part = |(range, values): &Part| (range.start, values.get_or_init(|| state[range.clone()].into()).clone());
        Snapshot { parts: self.parts.iter().map(part).collect() }
    }
}

/// The snapshot that an actor's engine was last given.
#[derive(Default)]
pub(crate) struct Received(Snapshot);

impl Received {
    /// Writes those parts of a snapshot into the engine that it does not have already.
    pub fn write(&mut self, snapshot: &Snapshot, engine: &mut Engine) -> Result<()> {
        // After a failure the engine has parts of both snapshots, and so counts as having none.
        let old = std::mem::take(&mut self.0);
        for ((offset, values), is_known) in snapshot.parts().zip(snapshot.shared_with(&old)) {
            if !is_known {
                engine.write(offset, values)?;
            }
        }
        self.0 = snapshot.clone();
        Ok(())
    }
}

/// All that acting depends on: weights, statistics and live options. Lists have an entry for each trainee.
#[derive(Debug, Clone)]
pub struct Weights {
    /// The moment of the run that the weights are from, which decides the values of live options.
    pub moment: Moment,
    /// The number of updates that have gone into these weights.
    pub version: u64,
    /// The newest weights.
    pub current: Arc<[Snapshot]>,
    /// The past weights that opponents play with in self-play. Otherwise they are the same as `current`.
    pub past: Arc<[Snapshot]>,
}

impl Weights {
    /// Makes weights from each trainee's whole state, at a moment of the run.
    pub fn of(states: Vec<Vec<f32>>, moment: Moment) -> Self {
        Self::of_snapshots(states.into_iter().map(|values| Snapshot { parts: vec![(0, values.into())] }), moment)
    }

    pub(crate) fn of_snapshots(snapshots: impl Iterator<Item = Snapshot>, moment: Moment) -> Self {
        let current: Arc<[_]> = snapshots.collect();
        Self { moment, version: 0, past: current.clone(), current }
    }
}

/// The past versions of the weights that opponents play with in self-play, oldest first.
pub(crate) struct History {
    settings: SelfPlay,
    key: Key,
    versions: VecDeque<Arc<[Snapshot]>>,
    /// The step at which the newest version was kept.
    step: u64,
}

impl History {
    pub fn new(settings: SelfPlay, key: Key) -> Self {
        Self { settings, key, versions: VecDeque::new(), step: 0 }
    }

    /// Adds `current` to the versions if a new one is due, and draws one of them at random.
    pub fn draw(&mut self, current: &Arc<[Snapshot]>, step: u64) -> Arc<[Snapshot]> {
        if self.versions.is_empty() || step / self.settings.every > self.step / self.settings.every {
            self.versions.push_back(current.clone());
            self.step = step;
        }
        self.versions.drain(..self.versions.len().saturating_sub(self.settings.keep));
        self.versions[(self.key.at(step).bits() % self.versions.len() as u64) as usize].clone()
    }

    pub fn save(&self, arrays: &mut Arrays) {
        arrays.append("past.step", &[self.step]);
        self.versions
            .iter()
            .flat_map(|version| version.iter())
            .flat_map(Snapshot::parts)
            .for_each(|(_, values)| arrays.append("past.values", values));
    }

    /// Restores the versions from a checkpoint, if they are finite and have the same layout as `model`.
    pub fn restore(&mut self, arrays: &Arrays, model: &[Snapshot]) {
        let len: usize = model.iter().flat_map(Snapshot::parts).map(|(_, values)| values.len()).sum();
        let fit =
            |all: &Vec<f32>| len > 0 && all.len().is_multiple_of(len) && all.iter().all(|value| value.is_finite());
        let saved = arrays.get::<f32>("past.values").filter(fit).zip(arrays.rows::<u64>("past.step", 1, 0..1));
        let Some((all, step)) = saved else { return };
        let version = |mut rest: &[f32]| {
            let take = |own: &Snapshot| {
                let parts = own.parts().map(|(offset, values)| Some((offset, rest.split_off(..values.len())?.into())));
                Some(Snapshot { parts: parts.collect::<Option<_>>()? })
            };
            model.iter().map_while(take).collect()
        };
        (self.versions, self.step) = (all.chunks_exact(len).map(version).collect(), step[0]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshots_share_the_parts_that_have_not_changed() {
        let (mut snapshots, mut state) = (Snapshots::new(&[0..4, 6..8], &[2..7, 9..10]), [0.0; 10]);
        let before = snapshots.take(&state);
        state[3] = 1.0;
        snapshots.outdate(3..4);
        let after = snapshots.take(&state);
        assert_eq!(Vec::from_iter(after.parts()), [(0, &[0.0, 0.0][..]), (2, &[0.0, 1.0]), (6, &[0.0]), (7, &[0.0])]);
        assert_eq!(Vec::from_iter(after.shared_with(&before)), [true, false, true, true]);
    }
}
