//! Plays environments with given or random actions, and keeps what they show.

use std::ops::Range;

use sandlot_contract::{Error, Group, Part, Result, Results};
use sandlot_envs::{Environments, World};
use sandlot_sandbox::{Asked, Choice, Sandbox, ScriptedPolicy};
use sandlot_tensor::random::Key;

/// The actions of one step: for each group of agents, a column for each part of the action.
pub(super) type Actions = Vec<Vec<Vec<u8>>>;

/// What one environment showed after a call: each field's name, and its bytes.
pub(super) type Shown = Vec<(String, Vec<u8>)>;

/// Open environments, with a random policy for each group of agents.
pub(super) struct RandomPlay {
    pub environments: Environments,
    groups: Vec<Group>,
    random: Vec<ScriptedPolicy>,
    /// The number of the first environment, which decides its seeds.
    first: usize,
}

/// The environment that a check plays, with any wrappers.
#[derive(Clone)]
pub(super) struct Subject {
    pub sandbox: Sandbox,
    pub world: World,
    /// The scripted policy that chooses the random actions.
    pub random: Choice,
}

impl Subject {
    /// Opens new instances for the environments with these numbers, which decide their seeds.
    pub fn open(&self, numbers: Range<usize>) -> Result<RandomPlay> {
        let groups = self.world.spec.groups();
        let policy = |group: &Group| {
            ScriptedPolicy::open(&self.sandbox, &self.random, &group.spec, numbers.len() * group.teams.len(), 1.0)
        };
        let random = groups.iter().map(policy).collect::<Result<_>>()?;
        Ok(RandomPlay {
            first: numbers.start,
            environments: Environments::open(&self.sandbox, &self.world, Key::new(1), numbers)?,
            groups,
            random,
        })
    }

    /// Opens the environments with these numbers, and begins their first episodes.
    pub fn start(&self, numbers: Range<usize>) -> Result<RandomPlay> {
        let mut play = self.open(numbers)?;
        play.reset(0).map(|()| play)
    }
}

impl RandomPlay {
    fn count(&self) -> usize {
        self.environments.numbers().len()
    }

    pub fn reset(&mut self, episode: u64) -> Result<()> {
        self.environments.reset(&vec![episode; self.count()])
    }

    /// Random actions that depend on the step, the environment's number and its masks alone.
    pub fn choose(&mut self, step: u64) -> Result<Actions> {
        let count = self.count();
        let of_group = |(index, (group, policy)): (usize, (&Group, &mut ScriptedPolicy))| {
            let (results, size) = (self.environments.results().group(index), group.teams.len());
            let mut columns =
                Vec::from_iter(group.spec.action.iter().map(|part| vec![0; part.row_bytes() * count * size]));
            let key = Key::new(step).at(index as u64);
            let ask = |row| Asked {
                row,
                environment: self.first + row / size,
                start: false,
                seed: key.at((self.first * size + row) as u64).bits(),
            };
            let asked = Vec::from_iter((0..count * size).filter(|&row| results.has_turn(row)).map(ask));
            policy.act(results, &asked, &mut columns).map(|()| columns)
        };
        self.groups.iter().zip(&mut self.random).enumerate().map(of_group).collect()
    }

    pub fn step(&mut self, actions: &Actions) -> Result<()> {
        let columns: Vec<_> = actions.iter().flatten().collect();
        self.environments.step(|part| columns[part])
    }

    /// Takes the random actions of a step.
    pub fn play(&mut self, step: u64) -> Result<()> {
        self.choose(step)
            .and_then(|actions| self.step(&actions))
            .map_err(|error| error.during(format_args!("at step {}", step + 1)))
    }

    /// Each agent of each environment, as its group's results and its row in them.
    pub fn agents(&self) -> impl Iterator<Item = (&Results, usize)> {
        self.groups.iter().enumerate().flat_map(|(index, group)| {
            let results = self.environments.results().group(index);
            (0..self.count() * group.teams.len()).map(move |row| (results, row))
        })
    }

    /// Visits each part that a slot's agents observe. The flag is true for the final observation of an ended episode.
    fn observations(&self, slot: usize, mut visit: impl FnMut(&Part, &[u8], bool)) {
        for (index, group) in self.groups.iter().enumerate() {
            let results = self.environments.results().group(index);
            for row in slot * group.teams.len()..(slot + 1) * group.teams.len() {
                for (last, _) in [(false, results.has_turn(row)), (true, results.ended().contains(&row))]
                    .into_iter()
                    .filter(|(_, has)| *has)
                {
                    group
                        .spec
                        .observation
                        .iter()
                        .enumerate()
                        .for_each(|(index, part)| visit(part, results.observation_row(index, row, last), last));
                }
            }
        }
    }

    /// The observations, masks, rewards and endings of one slot after the last call.
    pub fn shown(&self, slot: usize) -> Shown {
        let mut shown = Shown::new();
        self.observations(slot, |part, row, last| {
            shown.push((format!("the {}observation `{}`", if last { "final " } else { "" }, part.name), row.into()));
        });
        for (index, group) in self.groups.iter().enumerate() {
            let results = self.environments.results().group(index);
            for row in slot * group.teams.len()..(slot + 1) * group.teams.len() {
                let masked = (0..group.spec.action.len()).filter(|_| results.has_turn(row));
                shown.push((
                    "the mask".into(),
                    masked.flat_map(|part| results.mask_row(part, row, false)).copied().collect(),
                ));
                shown.push(("the reward".into(), results.reward(row).to_le_bytes().into()));
                shown.push(("the episode's end".into(), vec![results.terminated()[row], results.truncated()[row]]));
            }
        }
        shown
    }

    /// Fails if an observed box has left its bounds. Training lets that pass, but networks scale their inputs by the bounds.
    pub fn check_bounds(&self) -> Result<()> {
        let mut found = None;
        for slot in 0..self.count() {
            self.observations(slot, |part, row, _| {
                let mut entries = part.numbers(row).zip(part.space.bounds()).enumerate();
                let Some((entry, (value, (low, high)))) = entries.find(|(_, (x, (low, high)))| x < low || x > high)
                else {
                    return;
                };
                let [value, low, high] = [value, low, high].map(|x| x as f32);
                found.get_or_insert(format!(
                    "entry {entry} of the observation `{}` is {value}, outside its space's {low}..{high}",
                    part.name
                ));
            });
        }
        found.map_or(Ok(()), |problem| Err(Error::new(problem).help("widen the space's bounds, or clamp the value")))
    }
}
