//! Plays an agent, and keeps its steps as a data set.

use sandlot_contract::{Error, Result, Results, Spec};
use sandlot_tensor::Dtype;

use super::DataSet;
use super::fields::{Field, Form, forms};
use crate::actor::Actor;
use crate::evaluator::Evaluator;
use crate::weights::Weights;

impl Evaluator {
    /// Plays whole episodes until they have `steps` steps, of which the last is marked as truncated. The data set may
    /// take at most `limit_mb`. `report` is told the number of steps so far.
    ///
    /// Episodes are played side by side, and kept in the order of their starts, so that short ones are not favoured.
    pub fn record(
        &mut self,
        weights: &Weights,
        steps: usize,
        limit_mb: u64,
        report: &mut dyn FnMut(usize),
    ) -> Result<DataSet> {
        if self.spec.is_game() {
            return Err(Error::new("a data set holds the steps of one agent, and this environment is a game"));
        }
        let (forms, (limit, whose)) = (forms(&self.spec), crate::memory::limit_mb(limit_mb));
        let needed = (forms.iter().map(Form::row_bytes).sum::<usize>().saturating_mul(steps) as u64).div_ceil(1 << 20);
        if needed > limit {
            return Err(Error::new(format!("{steps} steps need {needed} MiB, and {whose} {limit}")));
        }
        self.actor.receive(weights)?;
        let (mut data, mut step) = (DataSet::default(), 0);
        for round in 0.. {
            self.actor.reset(round)?;
            let mut episodes = Vec::from_iter(self.actor.environments.numbers().map(|_| DataSet::default()));
            while let Some(open) = still_wanted(&episodes, steps - data.len) {
                take_step(&mut self.actor, (&self.spec, &forms), step, &mut episodes, &open)?;
                step += 1;
                report(steps.min(data.len + episodes.iter().map(DataSet::steps).sum::<usize>()));
            }
            for episode in episodes {
                data.append(episode, steps - data.len);
            }
            if data.len == steps {
                break;
            }
        }
        data.cut(steps - 1);
        Ok(data)
    }
}

/// The open episodes whose next step may be among the first `room` of all. `None` if there is none.
fn still_wanted(episodes: &[DataSet], room: usize) -> Option<Vec<usize>> {
    let mut so_far = 0;
    let is_wanted = |&slot: &usize| {
        let episode = &episodes[slot];
        so_far += episode.len;
        so_far < room && (episode.len == 0 || !episode.ends(episode.len - 1))
    };
    Some(Vec::from_iter((0..episodes.len()).filter(is_wanted))).filter(|open| !open.is_empty())
}

/// Steps all the actor's environments, and adds the step to each of the `open` episodes.
fn take_step(
    actor: &mut Actor,
    (spec, forms): (&Spec, &[Form]),
    step: u64,
    episodes: &mut [DataSet],
    open: &[usize],
) -> Result<()> {
    let mut keep = |actor: &Actor, is_after: bool| {
        for Form { field, .. } in
            forms.iter().filter(|form| is_after != matches!(form.field, Field::Observation(_) | Field::Mask(_)))
        {
            for &slot in open {
                let column = episodes[slot].columns.entry(*field).or_default();
                extend(column, spec, *field, actor, actor.environments.results(), slot);
            }
        }
    };
    keep(actor, false);
    actor.begin(step)?;
    actor.finish(step, None)?;
    actor.tally.ended.clear();
    keep(actor, true);
    open.iter().for_each(|&slot| episodes[slot].len += 1);
    Ok(())
}

fn extend(column: &mut Vec<u8>, spec: &Spec, field: Field, actor: &Actor, results: &Results, slot: usize) {
    match field {
        Field::Observation(part) => column.extend(results.observation_row(part, slot, false)),
        Field::Next(part) => column.extend(results.observation_row(part, slot, true)),
        Field::Mask(part) => column.extend(results.mask_row(part, slot, false)),
        Field::NextMask(part) => column.extend(results.mask_row(part, slot, true)),
        Field::Action(part) => {
            let (size, is_bytes) = (spec.action[part].row_bytes(), spec.action[part].space.dtype() == Dtype::U8);
            let action = &actor.last_actions(part)[slot * size..][..size];
            if is_bytes {
                column.extend(action.iter().flat_map(|&byte| [byte, 0, 0, 0]))
            } else {
                column.extend(action)
            }
        }
        Field::Reward => column.extend(results.reward(slot).to_le_bytes()),
        Field::Terminated => column.push(results.terminated()[slot]),
        Field::Truncated => column.push(results.truncated()[slot]),
    }
}

impl DataSet {
    /// Appends at most the first `most` steps of another data set.
    fn append(&mut self, other: Self, most: usize) {
        let taken = other.len.min(most);
        for (field, bytes) in other.columns {
            self.columns.entry(field).or_default().extend(&bytes[..bytes.len() / other.len * taken]);
        }
        self.len += taken;
    }
}
