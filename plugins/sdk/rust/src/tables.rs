//! Runs many episodes of a [`Game`].

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::batched::{Batched, Episodes, Slot, take_start};
use crate::bindings::results;
use crate::columns::{Columns, Rows};
use crate::environment::{Start, Step};
use crate::game::{Actions, Game, Group};
use crate::plugin::Result;

/// One group of a game's agents, with the columns that they exchange with the host.
pub(crate) struct Side {
    /// The numbers that the group's agents have in a slot.
    pub agents: Range<usize>,
    pub rows: Rows,
    turn_name: String,
}

impl Side {
    /// A side for each group, with rows for this many slots.
    pub fn of_groups(groups: &[Group], slots: usize) -> Vec<Self> {
        let mut agents = 0;
        let side = |Group { name, teams, observation, action }: &Group| {
            agents += teams.len();
            let rows = Rows::new(&format!("{name}/"), observation, action, slots * teams.len());
            Self { agents: agents - teams.len()..agents, rows, turn_name: format!("{name}/turn") }
        };
        groups.iter().map(side).collect()
    }
}

/// One episode of a game. `out` says, for each agent, whether its own episode has ended.
#[derive(Serialize, Deserialize)]
pub struct Table<G> {
    game: G,
    out: Vec<bool>,
}

/// An instance of a game.
pub struct Tables<G: Game> {
    options: G::Options,
    time_limit: u32,
    episodes: Episodes<Table<G>>,
    sides: Vec<Side>,
    metrics: Columns,
    /// The outcome for each agent of the slot that is being stepped.
    steps: Vec<Step>,
}

impl<G: Game> Tables<G> {
    /// Writes the agents' rewards and endings into a slot's rows. Returns the slot's `terminated` and `truncated`.
    fn settle(&mut self, index: usize) -> [bool; 2] {
        let (Slot { episode: table, steps: taken }, mut cut) = (&mut self.episodes.slots[index], false);
        for Side { agents, rows, .. } in &mut self.sides {
            for (agent, row) in agents.clone().zip(index * agents.len()..) {
                let step = self.steps[agent].truncated(self.steps[agent].truncated || *taken >= self.time_limit);
                let step = if table.out[agent] { Step::reward(0.0) } else { step };
                rows.set(row, step);
                if step.terminated || step.truncated {
                    table.game.observe(&self.options, agent, &mut rows.finals.row());
                    (table.out[agent], cut) = (true, cut || step.truncated);
                }
            }
        }
        let over = !table.out.contains(&false);
        [over && !cut, over && cut]
    }
}

impl<G: Game> Batched for Tables<G> {
    type Options = G::Options;
    type Episode = Table<G>;

    fn spec(options: &G::Options) -> Result<String> {
        Ok(serde_json::to_string(&G::spec(options)?)?)
    }

    fn open(options: G::Options, count: usize) -> Result<Self> {
        let spec = G::spec(&options)?;
        let agents = spec.groups.iter().map(|group| group.teams.len()).sum();
        Ok(Self {
            options,
            time_limit: spec.time_limit.unwrap_or(u32::MAX),
            episodes: Episodes::new(count),
            sides: Side::of_groups(&spec.groups, count),
            metrics: Columns::new("metric", spec.metrics.iter()),
            steps: vec![Step::reward(0.0); agents],
        })
    }

    fn episodes(&mut self) -> &mut Episodes<Table<G>> {
        &mut self.episodes
    }

    fn begin(&self, start: Start) -> Table<G> {
        Table { game: G::reset(&self.options, start), out: vec![false; self.steps.len()] }
    }

    fn step(&mut self, actions: &[Vec<u8>], idle: &[u32]) -> Result<()> {
        let (mut columns, mut flags) = (actions.iter(), [Vec::new(), Vec::new()]);
        self.sides.iter_mut().for_each(|side| side.rows.receive(&mut columns));
        for index in 0..self.episodes.slots.len() {
            self.steps.fill(Step::reward(0.0));
            if idle.binary_search(&(index as u32)).is_err() {
                let slot = &mut self.episodes.slots[index];
                slot.episode.game.step(&self.options, Actions { sides: &self.sides, slot: index }, &mut self.steps);
                slot.steps = slot.steps.saturating_add(1);
            }
            let ends = self.settle(index);
            flags.iter_mut().zip(ends).for_each(|(column, flag)| column.push(u8::from(flag)));
            if ends.contains(&true) {
                self.metrics.push(self.episodes.slots[index].episode.game.metrics());
                let start = take_start(&mut self.episodes.upcoming[index])?;
                self.episodes.slots[index] = Slot::new(self.begin(start));
            }
        }
        self.sides.iter_mut().for_each(|side| side.rows.deliver());
        results::put("terminated", &flags[0]);
        results::put("truncated", &flags[1]);
        self.metrics.deliver();
        Ok(())
    }

    fn render(&self, slot: usize) -> Option<crate::Canvas> {
        self.episodes.slots[slot].episode.game.render(&self.options)
    }

    fn observe(&mut self) {
        for Side { agents, rows, turn_name } in &mut self.sides {
            let mut turns = Vec::new();
            for Slot { episode: Table { game, out }, .. } in &self.episodes.slots {
                for agent in agents.clone() {
                    let acts = !out[agent] && game.has_turn(agent);
                    if acts {
                        game.observe(&self.options, agent, &mut rows.now.row())
                    } else {
                        rows.now.skip()
                    }
                    turns.push(acts.into());
                }
            }
            rows.now.deliver();
            results::put(turn_name, &turns);
        }
    }
}
