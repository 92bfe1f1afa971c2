//! The columns that environments deliver in a reset or a step. They are copied straight out of the plugin's memory, and
//! checked before anyone reads them.

use std::ops::Range;
use std::sync::Arc;

use crate::ensure;
use crate::space::all_finite;
use crate::spec::{Group, Spec};

/// What a column holds. An index is that of a part of the observation or of the action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Observation(usize),
    /// The mask of a part of the action. The index counts all the parts, also those that have no mask.
    Mask(usize),
    Reward,
    /// `terminated` or `truncated`. The column is all zeros if it is not delivered.
    Flag,
    /// In a game: 1 for each agent that acts in the next step.
    Turn,
    /// A part of the last observation of each episode that has ended.
    Final(usize),
    /// The mask that goes with a final observation. The column is all ones if it is not delivered.
    FinalMask(usize),
    Metric,
}

#[derive(Debug)]
struct Column {
    name: String,
    role: Role,
    row_bytes: usize,
    data: Vec<u8>,
    /// The number of bytes that the current call has delivered, or `None` if it has not put this column.
    delivered: Option<usize>,
}

impl Column {
    /// Whether the column has rows only for the episodes that have ended, rather than one for every environment.
    fn packed(&self) -> bool {
        matches!(self.role, Role::Final(_) | Role::FinalMask(_) | Role::Metric)
    }
}

const REWARD: usize = 0;
const TERMINATED: usize = 1;
const TRUNCATED: usize = 2;
const OBSERVATIONS: usize = 3;

/// What a step has delivered for one episode that it ended.
#[derive(Debug, Clone)]
pub struct EpisodeEnd {
    /// Each part of the final observation.
    pub observation: Vec<Vec<u8>>,
    /// The episode's row of each flag, metric and final mask, by the index of the column.
    others: Vec<(usize, Vec<u8>)>,
}

/// The outcome of the last reset or step of some environments, with a row for each.
///
/// To fill it, call [`Results::begin`], then [`Results::put`] for each column, and then [`Results::finish`]. Do so for
/// each instance of the environment, in the order of their rows.
///
/// In a game it says only which episodes ended. Each [group](Results::group) has the rest, with a row for each agent.
#[derive(Debug)]
pub struct Results {
    spec: Arc<Spec>,
    /// In order: the reward, the two flags, the observations, the final observations, the metrics, the masks, and for a
    /// group of a game, the turns.
    columns: Vec<Column>,
    /// The rows whose episodes have ended, in order.
    ended: Vec<usize>,
    /// The rows of the instance that is being called.
    window: Range<usize>,
    /// What the names of the columns start with, which is `GROUP/` for a group of a game and else empty.
    prefix: String,
    /// The number of rows for each environment.
    agents: usize,
    groups: Vec<Results>,
}

impl Results {
    /// Allocates the columns for `count` environments.
    pub fn new(spec: Arc<Spec>, count: usize) -> Self {
        let mut columns = Vec::new();
        let mut add = |name: String, role, row_bytes| {
            let mut column = Column { name, role, row_bytes, data: Vec::new(), delivered: None };
            column.data = vec![0; if column.packed() { 0 } else { count * row_bytes }];
            columns.push(column);
        };
        add("reward".into(), Role::Reward, 4);
        add("terminated".into(), Role::Flag, 1);
        add("truncated".into(), Role::Flag, 1);
        for (prefix, role) in [("obs", Role::Observation as fn(_) -> _), ("final", Role::Final)] {
            for (index, part) in spec.observation.iter().enumerate() {
                add(format!("{prefix}.{}", part.name), role(index), part.row_bytes());
            }
        }
        spec.metrics.iter().for_each(|name| add(format!("metric.{name}"), Role::Metric, 4));
        for (index, part) in spec.action.iter().enumerate().filter(|(_, part)| part.masked) {
            add(format!("mask.{}", part.name), Role::Mask(index), part.mask_width());
            add(format!("final_mask.{}", part.name), Role::FinalMask(index), part.mask_width());
        }
        if spec.in_game {
            add("turn".into(), Role::Turn, 1);
        }
        let of_group = |Group { name, teams, spec }: &Group| Self {
            prefix: format!("{name}/"),
            agents: teams.len(),
            ..Self::new(spec.clone(), count * teams.len())
        };
        let groups = spec.groups.iter().map(of_group).collect();
        Self { spec, columns, ended: Vec::new(), window: 0..0, prefix: String::new(), agents: 1, groups }
    }

    /// The results of the agents in one of [`Spec::groups`]. Outside a game, those are these results themselves.
    pub fn group(&self, group: usize) -> &Self {
        self.groups.get(group).unwrap_or(self)
    }

    /// Whether a row's agent acts in the next step. If it does not, its observation and its masks mean nothing.
    pub fn has_turn(&self, row: usize) -> bool {
        !self.spec.in_game || self.columns[self.columns.len() - 1].data[row] == 1
    }

    /// One part of one row's observation. Where the row's episode has just ended, `next` chooses that episode's final
    /// observation rather than the first of the new episode.
    pub fn observation_row(&self, part: usize, row: usize, next: bool) -> &[u8] {
        self.row(Role::Observation(part), next.then_some(Role::Final(part)), row)
    }

    /// One row's mask for a part of the action, or nothing if that part has no mask. Where the row's episode has just
    /// ended, `next` chooses that episode's final mask rather than the first of the new episode.
    pub fn mask_row(&self, part: usize, row: usize, next: bool) -> &[u8] {
        self.row(Role::Mask(part), next.then_some(Role::FinalMask(part)), row)
    }

    fn row(&self, now: Role, last: Option<Role>, row: usize) -> &[u8] {
        let (role, row) =
            last.and_then(|last| Some((last, self.ended.binary_search(&row).ok()?))).unwrap_or((now, row));
        let column = self.columns.iter().find(|column| column.role == role);
        column.map_or(&[], |column| &column.data[row * column.row_bytes..][..column.row_bytes])
    }

    /// One row's reward.
    pub fn reward(&self, row: usize) -> f32 {
        floats(&self.reward_bytes()[row * 4..]).next().unwrap_or_default()
    }

    /// The observations, masks and turns of all a game's groups, so that they can be saved and restored. Outside a game
    /// there are none.
    pub fn shown(&mut self) -> impl Iterator<Item = &mut Vec<u8>> {
        let columns = self.groups.iter_mut().flat_map(|group| &mut group.columns);
        let shown = columns.filter(|column| matches!(column.role, Role::Observation(_) | Role::Mask(_) | Role::Turn));
        shown.map(|column| &mut column.data)
    }

    /// One part of the observation, for all rows. Where an episode has just ended, the row is the next episode's first.
    pub fn observation(&self, part: usize) -> &[u8] {
        &self.columns[OBSERVATIONS + part].data
    }

    /// Copies one part of the observation into `rows`, with the final observation wherever an episode has just ended.
    pub fn next_observation(&self, part: usize, rows: &mut [u8]) {
        self.with_finals(Role::Observation(part), Role::Final(part), rows);
    }

    /// Fills `rows` with the mask of a part of the action that goes with [`Results::next_observation`].
    pub fn next_mask(&self, part: usize, rows: &mut [u8]) {
        self.with_finals(Role::Mask(part), Role::FinalMask(part), rows);
    }

    fn with_finals(&self, now: Role, last: Role, rows: &mut [u8]) {
        let [Some(now), Some(finals)] = [now, last].map(|role| self.columns.iter().find(|column| column.role == role))
        else {
            return;
        };
        rows.copy_from_slice(&now.data);
        for (&row, last) in self.ended.iter().zip(finals.data.chunks_exact(finals.row_bytes)) {
            rows[row * last.len()..][..last.len()].copy_from_slice(last);
        }
    }

    /// The mask of a part of the action, if it has one.
    pub fn mask(&self, part: usize) -> Option<&[u8]> {
        self.columns.iter().find(|column| column.role == Role::Mask(part)).map(|column| &*column.data)
    }

    /// The rewards, as the bytes of `f32`s.
    pub fn reward_bytes(&self) -> &[u8] {
        &self.columns[REWARD].data
    }

    /// The reward of each row.
    pub fn rewards(&self) -> impl Iterator<Item = f32> {
        floats(self.reward_bytes())
    }

    /// A byte for each row, which is 1 where the episode ended by the environment's own rules.
    pub fn terminated(&self) -> &[u8] {
        &self.columns[TERMINATED].data
    }

    /// A byte for each row, which is 1 where the episode was cut short.
    pub fn truncated(&self) -> &[u8] {
        &self.columns[TRUNCATED].data
    }

    /// The rows whose episodes ended, in order.
    pub fn ended(&self) -> &[usize] {
        &self.ended
    }

    /// The spec's metrics, for the episode at this position in [`Results::ended`].
    pub fn metrics(&self, position: usize) -> impl Iterator<Item = f32> {
        let metrics = self.columns.iter().filter(|column| column.role == Role::Metric);
        metrics.flat_map(move |column| floats(&column.data[position * 4..][..4]))
    }

    /// A copy of what was delivered for the episode at this position in [`Results::ended`].
    pub fn episode_end(&self, position: usize) -> EpisodeEnd {
        let row = self.ended[position];
        let other = |(index, column): (usize, &Column)| match column.role {
            Role::Flag => Some((index, vec![column.data[row]])),
            Role::Metric | Role::FinalMask(_) => {
                Some((index, column.data[position * column.row_bytes..][..column.row_bytes].into()))
            }
            _ => None,
        };
        EpisodeEnd {
            observation: (0..self.spec.observation.len())
                .map(|part| self.observation_row(part, row, true).into())
                .collect(),
            others: self.columns.iter().enumerate().filter_map(other).collect(),
        }
    }

    /// Records that a row's episode has ended, with what [`Results::episode_end`] copied from results that have the
    /// same columns. Rows must be pushed in rising order.
    pub fn push_episode_end(&mut self, row: usize, EpisodeEnd { observation, others }: EpisodeEnd) {
        self.ended.push(row);
        for (index, bytes) in (OBSERVATIONS + observation.len()..).zip(observation).chain(others) {
            match &mut self.columns[index] {
                column if column.packed() => column.data.extend(bytes),
                flag => flag.data[row] = bytes[0],
            }
        }
    }

    /// One part of the observation, for the host to change in place. What is written here is not checked.
    pub fn observation_mut(&mut self, part: usize) -> &mut [u8] {
        &mut self.columns[OBSERVATIONS + part].data
    }

    /// Calls `visit` with the name and all the rows of each column, including those of a game's groups.
    pub fn each_column(&self, visit: &mut impl FnMut(String, &[u8])) {
        self.columns.iter().for_each(|column| visit(self.prefix.clone() + &column.name, &column.data));
        self.groups.iter().for_each(|group| group.each_column(visit));
    }

    /// Calls `visit` with the rows that the last call into an instance delivered, column by column. The column's name
    /// comes in two pieces: its group's prefix, and the rest.
    pub fn delivered(&self, visit: &mut impl FnMut([&str; 2], &[u8])) {
        for column in &self.columns {
            let Column { data, row_bytes, .. } = column;
            let first = self.ended.partition_point(|&row| row < self.window.start);
            let rows = if column.packed() { first..self.ended.len() } else { self.window.clone() };
            visit([&self.prefix, &column.name], &data[rows.start * row_bytes..rows.end * row_bytes]);
        }
        self.groups.iter().for_each(|group| group.delivered(visit));
    }

    /// Prepares for a call into the instance that holds these environments. Instances must be called in order.
    pub fn begin(&mut self, slots: Range<usize>) {
        self.groups.iter_mut().for_each(|group| group.begin(slots.clone()));
        let window = slots.start * self.agents..slots.end * self.agents;
        for column in &mut self.columns {
            column.delivered = None;
            if matches!(column.role, Role::Flag | Role::Reward) {
                column.data[window.start * column.row_bytes..window.end * column.row_bytes].fill(0);
            } else if column.packed() && window.start == 0 {
                column.data.clear();
            }
        }
        self.ended.retain(|&row| row < window.start);
        self.window = window;
    }

    /// Copies in a column that the current call delivers. It refuses an unknown name, a repeat and a wrong length.
    pub fn put(&mut self, name: &str, bytes: &[u8]) -> Result<(), String> {
        if let Some(group) = self.groups.iter_mut().find(|group| name.starts_with(&group.prefix)) {
            return group.put(name, bytes);
        }
        let column = self.columns.iter_mut().find(|column| column.name == name[self.prefix.len()..]);
        let column = column.ok_or_else(|| format!("it delivered `{name}`, which its spec does not call for"))?;
        ensure!(column.delivered.replace(bytes.len()).is_none(), "it delivered `{name}` twice");
        let (rows, row_bytes) = (self.window.len(), column.row_bytes);
        let fits = bytes.len() == rows * row_bytes || column.packed() && bytes.len() < rows * row_bytes;
        let noun = if self.spec.in_game { "agents" } else { "environments" };
        ensure!(fits, "`{name}` has {} bytes, where {rows} {noun} need {row_bytes} each", bytes.len());
        if column.packed() {
            column.data.extend_from_slice(bytes);
        } else {
            column.data[self.window.start * row_bytes..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }

    /// Checks that the current call has delivered every column that it must, with valid values. `stepped` is false
    /// after a reset. `first` is the number that messages give to the environment of the first row.
    pub fn finish(&mut self, stepped: bool, first: usize) -> Result<(), String> {
        self.groups.iter_mut().try_for_each(|group| group.finish(stepped, first))?;
        let (window, earlier) = (self.window.clone(), self.ended.len());
        if self.columns[TERMINATED].delivered.is_some() || self.columns[TRUNCATED].delivered.is_some() {
            let (terminated, truncated) = (&self.columns[TERMINATED].data, &self.columns[TRUNCATED].data);
            if stepped {
                push_ended([terminated, truncated].map(|flags| &flags[window.clone()]), window.start, &mut self.ended);
            }
        }
        for column in self
            .columns
            .iter_mut()
            .filter(|column| matches!(column.role, Role::FinalMask(_)) && column.delivered.is_none())
        {
            column.data.resize(self.ended.len() * column.row_bytes, 1);
        }
        for column in &self.columns {
            let Column { row_bytes, delivered, .. } = column;
            let name = format_args!("{}{}", self.prefix, column.name);
            let rows = if column.packed() { earlier..self.ended.len() } else { window.clone() };
            let optional = matches!(column.role, Role::Flag | Role::FinalMask(_))
                || column.role == Role::Reward && (!stepped || self.spec.is_game())
                || rows.is_empty();
            let Some(delivered) = *delivered else {
                ensure!(optional, "it did not deliver `{name}`");
                continue;
            };
            let count = rows.len();
            ensure!(
                delivered == count * row_bytes,
                "`{name}` has {delivered} bytes, where {count} ended episodes need {row_bytes} each"
            );
            if let Some((row, problem)) =
                self.first_fault(column, &column.data[rows.start * row_bytes..][..delivered], rows.start)
            {
                let row = if column.packed() { self.ended[rows.start + row] } else { rows.start + row };
                return Err(format!("in environment {}, `{name}` {problem}", first + row / self.agents));
            }
        }
        Ok(())
    }

    /// The first of a column's `rows` that has an invalid value, and what is wrong. `start` is the number of the first.
    fn first_fault(&self, column: &Column, rows: &[u8], start: usize) -> Option<(usize, String)> {
        let not_a_flag = || {
            if rows.iter().fold(0, |all, value| all | value) <= 1 {
                return None;
            }
            let (index, value) = rows.iter().enumerate().find(|(_, value)| **value > 1)?;
            Some((index / column.row_bytes, format!("is {value}, not 0 or 1")))
        };
        match column.role {
            Role::Observation(part) | Role::Final(part) => self.spec.observation[part].first_fault(rows),
            Role::Reward if !all_finite(rows) => {
                floats(rows).enumerate().find(|(_, x)| !x.is_finite()).map(|(row, x)| (row, format!("is {x}")))
            }
            Role::Reward | Role::Metric => None,
            Role::Flag | Role::Turn | Role::FinalMask(_) => not_a_flag(),
            Role::Mask(part) => not_a_flag().or_else(|| {
                let empty = |mask| self.spec.action[part].allows_nothing(mask);
                let mut masks = rows.chunks_exact(column.row_bytes).zip(start..);
                Some((masks.position(|(mask, row)| self.has_turn(row) && empty(mask))?, "allows no action".into()))
            }),
        }
    }
}

/// Appends the rows in which either flag is set, counted from `first`. Few are, so it looks at eight rows at a time.
fn push_ended([terminated, truncated]: [&[u8]; 2], first: usize, ended: &mut Vec<usize>) {
    let ((words, _), (others, _)) = (terminated.as_chunks(), truncated.as_chunks());
    for (index, (&word, &other)) in words.iter().zip(others).enumerate() {
        let mut flags = u64::from_le_bytes(word) | u64::from_le_bytes(other);
        while flags != 0 {
            let byte = flags.trailing_zeros() / 8;
            ended.push(first + index * 8 + byte as usize);
            flags &= !(0xff << (byte * 8));
        }
    }
    let rest = words.len() * 8..terminated.len();
    ended.extend(rest.filter(|&row| terminated[row] | truncated[row] != 0).map(|row| first + row));
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
}
