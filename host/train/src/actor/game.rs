//! Steps environments agent by agent: games, and whatever a scripted policy plays.

use std::collections::BTreeMap;

use sandlot_contract::{Error, Group, Result, Results};
use sandlot_envs::Environments;
use sandlot_sandbox::{Asked, Sandbox, ScriptedPolicy};
use sandlot_tensor::Table;
use sandlot_tensor::random::Key;

use super::chooser::{Chooser, Rows};
use super::seats::{self, Seat};
use super::{Setup, Visit};
use crate::episodes::{Tally, mean};
use crate::heuristic::HeuristicPlayer;
use crate::lineup::{Casting, Lineup, Player};

/// The status of an agent that has had no turn yet, or whose episode has ended.
const OUT: u8 = 0;
/// The status of an agent from its episode's first turn until its second.
const AT_FIRST_TURN: u8 = 1;
/// The status of an agent from its episode's second turn on.
const PLAYING: u8 = 2;

/// One group's agents, a row for each.
struct Agents {
    /// Each agent's status: [`OUT`], [`AT_FIRST_TURN`] or [`PLAYING`].
    statuses: Vec<u8>,
    returns: Vec<f64>,
    /// The agents' next actions: a column for each part of the group's action.
    actions: Vec<Vec<u8>>,
    /// The group's own policy and its opponent's, each if it is scripted.
    scripts: [Option<ScriptedPolicy>; 2],
}

/// Tracks whose turn it is in an actor's environments, and routes each agent to the policy that plays it.
pub(super) struct Game {
    lineup: Lineup,
    /// The number in the job of the first environment.
    first: usize,
    groups: Vec<Agents>,
    /// For each chooser, the agent that each of its rows plays. `None` for a row that is only padding.
    seats: Vec<Vec<Option<Seat>>>,
    noise: Key,
    title: String,
}

impl Game {
    pub fn new(
        sandbox: &Sandbox,
        setup: &Setup,
        numbers: std::ops::Range<usize>,
        choosers: &[Chooser],
    ) -> Result<Self> {
        let (lineup, first) = (setup.lineup, numbers.start);
        let agents = |(group, Casting { own, opponent }): (&Group, &Casting)| {
            let rows = numbers.len() * group.teams.len();
            let open = |player: Option<&Player>, exploring: bool| match player {
                Some(Player::Scripted(choice)) => {
                    ScriptedPolicy::open(sandbox, choice, &group.spec, rows, exploring.into()).map(Some)
                }
                _ => Ok(None),
            };
            // Only the policy that is being evaluated can be greedy.
            let own = open(Some(own), setup.exploring || !choosers.is_empty())?;
            Ok(Agents {
                statuses: vec![OUT; rows],
                returns: vec![0.0; rows],
                actions: group.spec.action.iter().map(|part| vec![0; rows * part.row_bytes()]).collect(),
                scripts: [own, open(opponent.as_ref(), true)?],
            })
        };
        let seats = |&Rows { trainee, past, width, .. }: &Rows| {
            let of_environment = |number: usize| {
                let seat = move |(group, agent): (usize, usize)| {
                    Some(Seat { group, row: (number - first) * lineup.groups[group].teams.len() + agent, stored: 0 })
                };
                lineup.seats(number, trainee, past).map(seat).chain(std::iter::repeat(None)).take(width)
            };
            numbers.clone().flat_map(of_environment).collect()
        };
        Ok(Self {
            groups: lineup.groups.iter().zip(&lineup.castings).map(agents).collect::<Result<_>>()?,
            seats: choosers.iter().map(|chooser| seats(&chooser.rows)).collect(),
            lineup: lineup.clone(),
            first,
            noise: setup.key.named("actions"),
            title: setup.world.choice.title(),
        })
    }

    /// Starts afresh from the results of a reset of all the environments.
    pub fn reset(&mut self, choosers: &mut [Chooser], results: &Results) {
        for agents in &mut self.groups {
            agents.statuses.fill(OUT);
            agents.returns.fill(0.0);
        }
        self.observe(choosers, results);
    }

    /// Takes the chosen actions, and stores the transitions that the step closes. There is a fragment for each trainee.
    pub fn step(
        &mut self,
        choosers: &mut [Chooser],
        environments: &mut Environments,
        step: u64,
        mut store: Option<(&mut [Table], usize)>,
    ) -> Result<()> {
        self.choose(choosers, environments.results(), step)?;
        self.ask_heuristics(environments)?;
        let columns: Vec<_> = self.groups.iter().flat_map(|agents| &agents.actions).collect();
        environments.step(|part| columns[part])?;

        let results = environments.results();
        for (chooser, seats) in choosers.iter_mut().zip(&mut self.seats) {
            let mut store = store
                .as_mut()
                .filter(|_| !chooser.rows.past)
                .map(|(all, time)| (&mut all[chooser.rows.trainee], *time));
            for (index, seat) in seats.iter_mut().enumerate() {
                if let Some(seat) = seat.as_mut().filter(|seat| self.groups[seat.group].statuses[seat.row] != OUT) {
                    let own = results.group(seat.group);
                    chooser.now.values_mut::<f32>(chooser.recording.columns.reward)[index] += own.reward(seat.row);
                    if let Some((fragment, _)) =
                        store.as_mut().filter(|_| own.has_turn(seat.row) || has_ended(own, seat.row))
                    {
                        seats::store(chooser, index, seat, own, fragment);
                    }
                }
                if let Some((fragment, _)) = store.as_mut().filter(|(fragment, time)| time + 1 == fragment.time()) {
                    let stored = seat.as_mut().map_or(0, |seat| std::mem::take(&mut seat.stored));
                    seats::pad(&chooser.recording, index, stored, fragment);
                }
            }
        }
        self.close(results)?;
        self.observe(choosers, results);
        Ok(())
    }

    /// One part of the actions that a group's agents have last taken.
    pub fn actions(&self, group: usize, part: usize) -> &[u8] {
        &self.groups[group].actions[part]
    }

    /// Marks each agent's last stored transition as truncated.
    pub fn cut(&self, choosers: &[Chooser], fragments: &mut [Table]) {
        for (Chooser { recording, rows, .. }, seats) in choosers.iter().zip(&self.seats) {
            for (index, last) in
                seats.iter().enumerate().filter_map(|(index, seat)| Some((index, (*seat)?.stored.checked_sub(1)?)))
            {
                fragments[rows.trainee].put(recording.columns.truncated, last, index, &[1]);
            }
        }
    }

    /// Fills in the action of each agent whose turn it is.
    fn choose(&mut self, choosers: &mut [Chooser], results: &Results, step: u64) -> Result<()> {
        for (chooser, seats) in choosers.iter_mut().zip(&self.seats) {
            for (index, seat) in seats.iter().enumerate() {
                let Some(seat) = *seat else { continue };
                if !results.group(seat.group).has_turn(seat.row) {
                    let is_waiting = self.groups[seat.group].statuses[seat.row] != OUT;
                    if let Some(reason) = chooser.needs_simultaneous_moves.filter(|_| is_waiting) {
                        let problem = format!("{reason}, and here one waits while others act");
                        return Err(Error::new(problem).during(&chooser.recording.title).key("algorithm.plugin"));
                    }
                    continue;
                }
                chooser.check(index..index + 1)?;
                chooser.hold(index);
                for (part, column) in self.groups[seat.group].actions.iter_mut().enumerate() {
                    let size = chooser.recording.spec.action[part].row_bytes();
                    column[seat.row * size..][..size].copy_from_slice(&chooser.action(part)[index * size..][..size]);
                }
            }
        }
        for (group, Agents { statuses, actions, scripts, .. }) in self.groups.iter_mut().enumerate() {
            let (results, size) = (results.group(group), self.lineup.groups[group].teams.len());
            for (script, opposing) in scripts.iter_mut().zip([false, true]) {
                let Some(script) = script else { continue };
                let key = self.noise.at(step).at(group as u64);
                let ask = |row: usize| {
                    let (environment, start) = (self.first + row / size, statuses[row] == AT_FIRST_TURN);
                    let own =
                        results.has_turn(row) && self.lineup.is_opponent(environment, group, row % size) == opposing;
                    own.then(|| Asked {
                        row,
                        environment,
                        start,
                        seed: key.at((self.first * size + row) as u64).bits(),
                    })
                };
                script.act(results, &Vec::from_iter((0..statuses.len()).filter_map(ask)), actions)?;
            }
        }
        Ok(())
    }

    /// Fills in the action of each agent that a heuristic plays, if it has the turn in an episode that is being played.
    fn ask_heuristics(&mut self, environments: &Environments) -> Result<()> {
        for (group, Casting { own, .. }) in self.lineup.castings.iter().enumerate() {
            let Player::Heuristic(heuristic) = own else { continue };
            let (results, Group { teams, spec, .. }) =
                (environments.results().group(group), &self.lineup.groups[group]);
            let is_asked = |&row: &usize| {
                let (slot, agent) = (row / teams.len(), row % teams.len());
                results.has_turn(row)
                    && !environments.is_resting(slot)
                    && !self.lineup.is_opponent(self.first + slot, group, agent)
            };
            let Agents { statuses, actions, .. } = &mut self.groups[group];
            let rows = Vec::from_iter((0..statuses.len()).filter(is_asked));
            HeuristicPlayer { heuristic: &**heuristic, group, spec }.act(results, &rows, actions)?;
        }
        Ok(())
    }

    /// Marks the agents whose episodes have ended as [`OUT`]. Fails if a game has ended for only some of its agents.
    fn close(&mut self, results: &Results) -> Result<()> {
        for (index, (agents, group)) in self.groups.iter_mut().zip(&self.lineup.groups).enumerate() {
            results.group(index).ended().iter().for_each(|&row| agents.statuses[row] = OUT);
            let size = group.teams.len();
            for &slot in results.ended() {
                if let Some(agent) = agents.statuses[slot * size..][..size].iter().position(|&status| status != OUT) {
                    let (number, name) = (self.first + slot, &group.name);
                    let problem =
                        format!("in environment {number}, the episode ended, but not for the agent `{name}.{agent}`");
                    return Err(Error::new(problem).during(&self.title));
                }
            }
        }
        Ok(())
    }

    fn observe(&mut self, choosers: &mut [Chooser], results: &Results) {
        for (group, agents) in self.groups.iter_mut().enumerate() {
            let on_turn = agents.statuses.iter_mut().enumerate().filter(|&(row, _)| results.group(group).has_turn(row));
            on_turn.for_each(|(_, status)| *status = if *status == OUT { AT_FIRST_TURN } else { PLAYING });
        }
        for (chooser, seats) in choosers.iter_mut().zip(&self.seats) {
            for (index, seat) in seats.iter().enumerate() {
                let Some(seat) = seat.filter(|seat| results.group(seat.group).has_turn(seat.row)) else { continue };
                let start = self.groups[seat.group].statuses[seat.row] == AT_FIRST_TURN;
                seats::observe(chooser, index, &seat, results.group(seat.group), start);
            }
        }
    }

    /// Adds a step's rewards to the agents' returns, and counts the episodes that ended. An environment's return is the
    /// mean over its home team.
    pub fn count(&mut self, results: &Results, tally: &mut Tally, step: u64) {
        for (group, agents) in self.groups.iter_mut().enumerate() {
            agents
                .returns
                .iter_mut()
                .zip(results.group(group).rewards())
                .for_each(|(total, reward)| *total += f64::from(reward));
        }
        for (slot, total) in tally.totals.iter_mut().enumerate() {
            let home = self.lineup.home_team(self.first + slot);
            *total = mean(self.returns(slot).filter(|&(team, _)| team == home).map(|(_, earned)| earned));
        }
        let earlier = tally.ended.len();
        tally.add(results, std::iter::empty(), step, self.first);
        for (episode, &slot) in tally.ended[earlier..].iter_mut().zip(results.ended()) {
            episode.metrics.extend(self.outcome(slot, episode.total).into_iter().flatten().map(f32::from));
            let several = self.groups.len() > 1;
            for (agents, group) in self.groups.iter_mut().zip(&self.lineup.groups) {
                let returns = agents.returns[slot * group.teams.len()..][..group.teams.len()].iter_mut();
                episode.metrics.extend(Some(mean(returns.map(std::mem::take)) as f32).filter(|_| several));
            }
        }
    }

    /// The team and the return of each agent of an environment.
    fn returns(&self, slot: usize) -> impl Iterator<Item = (u32, f64)> {
        self.lineup.groups.iter().zip(&self.groups).flat_map(move |(group, agents)| {
            group.teams.iter().copied().zip(agents.returns[slot * group.teams.len()..].iter().copied())
        })
    }

    /// Whether the home team has won, drawn or lost against the best of the others, if there are any.
    fn outcome(&self, slot: usize, earned: f64) -> Option<[bool; 3]> {
        let mut others = BTreeMap::<u32, Vec<f64>>::new();
        self.returns(slot).for_each(|(team, earned)| others.entry(team).or_default().push(earned));
        others.remove(&self.lineup.home_team(self.first + slot));
        let best = others.into_values().map(mean).reduce(f64::max)?;
        Some([earned > best, earned == best, earned < best])
    }

    /// Calls `visit` on each array that the game keeps from step to step, to save or restore it.
    pub fn visit(&mut self, visit: &mut Visit) {
        for (Agents { statuses, returns, scripts, .. }, Group { name, .. }) in
            self.groups.iter_mut().zip(&self.lineup.groups)
        {
            visit(format!("env.{name}/stage"), statuses);
            visit(format!("env.{name}/return"), bytemuck::cast_slice_mut(returns));
            for (script, whose) in scripts.iter_mut().zip(["script", "opponent"]) {
                if let Some(script) = script {
                    visit(format!("env.{name}/{whose}"), &mut script.states);
                }
            }
        }
    }
}

fn has_ended(results: &Results, row: usize) -> bool {
    results.terminated()[row] | results.truncated()[row] != 0
}
