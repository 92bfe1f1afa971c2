//! Runs many episodes of an [`Environment`] behind the batched interface.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bindings::types::Failure;
use crate::bindings::{environment, environment_state, results};
use crate::environment::{Action, Environment, Observation, Start};
use crate::options;
use crate::plugin::{Error, Exported, Result, opened, report_panics};
use crate::spec::{Dtype, Space};

/// An environment that has been passed to [`environment!`](crate::environment).
pub trait EnvironmentHome: Environment {
    /// Lends the instance's slots.
    fn home<R>(work: impl FnOnce(&mut Option<Slots<Self>>) -> R) -> R;
}

#[derive(Serialize, Deserialize)]
struct Slot<E> {
    episode: E,
    steps: u32,
}

/// Named columns that are filled during a call, and delivered at its end.
struct Columns {
    names: Vec<String>,
    data: Vec<Vec<u8>>,
}

impl Columns {
    fn new<'a>(prefix: &str, names: impl Iterator<Item = &'a String>) -> Self {
        let names: Vec<_> = names.map(|name| format!("{prefix}.{name}")).collect();
        Self { data: vec![Vec::new(); names.len()], names }
    }

    fn deliver(&mut self) {
        for (name, data) in self.names.iter().zip(&mut self.data) {
            results::put(name, data);
            data.clear();
        }
    }
}

/// Everything that an instance keeps between calls.
pub struct Slots<E: Environment> {
    options: E::Options,
    time_limit: u32,
    slots: Vec<Slot<E>>,
    upcoming: Vec<Option<Start>>,
    actions: Vec<(Dtype, usize, Vec<u32>)>,
    dtypes: Vec<Dtype>,
    observations: Columns,
    masks: Columns,
    finals: Columns,
    final_masks: Columns,
    metrics: Columns,
    rewards: Vec<f32>,
    terminated: Vec<u8>,
    truncated: Vec<u8>,
}

impl<E: Environment> Slots<E> {
    fn open(options: E::Options, count: usize) -> Result<Self> {
        let spec = E::spec(&options)?;
        let parts = || spec.observation.iter().map(|part| &part.name);
        let masked = || spec.action.iter().filter(|part| part.masked).map(|part| &part.name);
        let column =
            |space: &Space| (space.dtype(), space.row_bytes(), vec![0; (space.row_bytes() * count).div_ceil(4)]);
        Ok(Self {
            options,
            time_limit: spec.time_limit.unwrap_or(u32::MAX),
            slots: Vec::new(),
            upcoming: vec![None; count],
            actions: spec.action.iter().map(|part| column(&part.space)).collect(),
            dtypes: spec.observation.iter().map(|part| part.space.dtype()).collect(),
            observations: Columns::new("obs", parts()),
            masks: Columns::new("mask", masked()),
            final_masks: Columns::new("final_mask", masked()),
            finals: Columns::new("final", parts()),
            metrics: Columns::new("metric", spec.metrics.iter()),
            rewards: vec![0.0; count],
            terminated: vec![0; count],
            truncated: vec![0; count],
        })
    }

    fn reset(&mut self, starts: &[environment::Start]) {
        for start in starts {
            let slot = Slot { episode: E::reset(&self.options, Start { seed: start.seed }), steps: 0 };
            match self.slots.get_mut(start.slot as usize) {
                Some(old) => *old = slot,
                None => self.slots.push(slot),
            }
        }
        self.observe();
    }

    fn step(&mut self, actions: &[Vec<u8>], upcoming: &[environment::Start], idle: &[u32]) -> Result<()> {
        for start in upcoming {
            self.upcoming[start.slot as usize] = Some(Start { seed: start.seed });
        }
        for ((.., words), bytes) in self.actions.iter_mut().zip(actions) {
            bytemuck::cast_slice_mut(words)[..bytes.len()].copy_from_slice(bytes);
        }
        let (mut any_ended, mut idle) = (false, idle.iter().peekable());
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if idle.next_if_eq(&&(index as u32)).is_some() {
                (self.rewards[index], self.terminated[index], self.truncated[index]) = (0.0, 0, 0);
                continue;
            }
            let step = slot.episode.step(&self.options, Action { columns: &self.actions, slot: index, part: 0 });
            slot.steps = slot.steps.saturating_add(1);
            let truncated = step.truncated || slot.steps >= self.time_limit;
            self.rewards[index] = step.reward as f32;
            self.terminated[index] = step.terminated.into();
            self.truncated[index] = truncated.into();
            if step.terminated || truncated {
                any_ended = true;
                slot.episode.observe(
                    &self.options,
                    &mut Observation {
                        parts: self.finals.data.iter_mut().zip(&self.dtypes),
                        masks: self.final_masks.data.iter_mut(),
                    },
                );
                for (column, value) in self.metrics.data.iter_mut().zip(slot.episode.metrics()) {
                    column.extend(value.to_le_bytes());
                }
                let start = self.upcoming[index].take().ok_or_else(|| Error::new("a slot has no upcoming start"))?;
                *slot = Slot { episode: E::reset(&self.options, start), steps: 0 };
            }
        }
        results::put("reward", bytemuck::cast_slice(&self.rewards));
        if any_ended {
            results::put("terminated", &self.terminated);
            results::put("truncated", &self.truncated);
            self.finals.deliver();
            self.final_masks.deliver();
            self.metrics.deliver();
        }
        self.observe();
        Ok(())
    }

    fn observe(&mut self) {
        for slot in &self.slots {
            let (parts, masks) = (self.observations.data.iter_mut().zip(&self.dtypes), self.masks.data.iter_mut());
            slot.episode.observe(&self.options, &mut Observation { parts, masks });
        }
        self.observations.deliver();
        self.masks.deliver();
    }
}

fn with_slots<E: EnvironmentHome, R>(work: impl FnOnce(&mut Slots<E>) -> Result<R>) -> std::result::Result<R, Failure> {
    Ok(E::home(|home| work(opened(home)?))?)
}

impl<E: EnvironmentHome> environment::Guest for Exported<E> {
    fn spec(options: String) -> std::result::Result<String, Failure> {
        report_panics();
        let spec = E::spec(&options::read(&options)?)?;
        Ok(serde_json::to_string(&spec).map_err(Error::from)?)
    }

    fn open(options: String, slots: u32) -> std::result::Result<(), Failure> {
        report_panics();
        let slots = Slots::open(options::read(&options)?, slots as usize)?;
        E::home(|home| *home = Some(slots));
        Ok(())
    }

    fn reset(starts: Vec<environment::Start>) -> std::result::Result<(), Failure> {
        with_slots::<E, _>(|slots| {
            slots.reset(&starts);
            Ok(())
        })
    }

    fn step(
        actions: Vec<Vec<u8>>,
        upcoming: Vec<environment::Start>,
        idle: Vec<u32>,
    ) -> std::result::Result<(), Failure> {
        with_slots::<E, _>(|slots| slots.step(&actions, &upcoming, &idle))
    }
}

impl<E: EnvironmentHome + Serialize + DeserializeOwned> environment_state::Guest for Exported<E> {
    fn save() -> std::result::Result<Vec<Vec<u8>>, Failure> {
        with_slots::<E, _>(|slots| slots.slots.iter().map(|slot| Ok(serde_json::to_vec(slot)?)).collect())
    }

    fn load(states: Vec<Vec<u8>>) -> std::result::Result<(), Failure> {
        with_slots::<E, _>(|slots| {
            slots.slots = states.iter().map(|state| Ok(serde_json::from_slice(state)?)).collect::<Result<_>>()?;
            Ok(())
        })
    }
}
