//! Who plays each agent of each environment.
//!
//! Each environment has a home team, and the teams take that role in turn. Opponents play the other teams, and the
//! returns that a run reports are the home team's.

use std::collections::BTreeSet;
use std::sync::Arc;

use sandlot_contract::{Group, Spec};
use sandlot_sandbox::{Choice, Policies};

use crate::heuristic::Heuristic;

/// A policy that is trained, by an instance of the algorithm that it has to itself.
#[derive(Clone)]
pub struct Trainee {
    /// The prefix of the names of the trainee's variables and metrics, in a run that trains several policies.
    pub prefix: String,
    /// The spaces of the agents that the trainee plays.
    pub spec: Arc<Spec>,
    /// The policy plugins that build the trainee's networks.
    pub policies: Policies,
}

/// What chooses an agent's actions.
#[derive(Clone)]
pub enum Player {
    /// The trainee with this number.
    Trainee(usize),
    /// A past version of the trainee with this number.
    Past(usize),
    /// A scripted policy.
    Scripted(Choice),
    /// A policy that the caller supplies. It only ever plays a group's own side, in an evaluation.
    Heuristic(Arc<dyn Heuristic>),
}

/// Which policies play the agents of one group.
#[derive(Clone)]
pub struct Casting {
    /// The player of the group's agents.
    pub own: Player,
    /// The player of the group's agents that are not on the home team, if it is not `own`.
    pub opponent: Option<Player>,
}

impl Casting {
    /// The scripted policies among the group's players.
    pub fn scripts(&self) -> impl Iterator<Item = &Choice> {
        let players = [&self.own].into_iter().chain(&self.opponent);
        players.filter_map(|player| if let Player::Scripted(choice) = player { Some(choice) } else { None })
    }
}

/// Which policy plays each agent of each environment.
#[derive(Clone)]
pub struct Lineup {
    pub(crate) groups: Vec<Group>,
    /// The players of each group.
    pub castings: Vec<Casting>,
    /// The teams that take turns as the home team: those that a trainee plays, or all teams if there is no trainee.
    home_teams: Vec<u32>,
    past_share: f64,
}

impl Lineup {
    /// Makes a lineup from each group's players. `past_share` is the share of the environments in which past versions
    /// are the opponents.
    pub fn new(spec: &Arc<Spec>, castings: Vec<Casting>, past_share: f64) -> Self {
        let (groups, trained) = (spec.groups(), |casting: &Casting| matches!(casting.own, Player::Trainee(_)));
        let at_home =
            groups.iter().zip(&castings).filter(|(_, casting)| trained(casting) || !castings.iter().any(trained));
        let home_teams = Vec::from_iter(BTreeSet::from_iter(at_home.flat_map(|(group, _)| group.teams.clone())));
        Self { groups, castings, home_teams, past_share }
    }

    /// One scripted policy for every agent.
    pub fn scripted(spec: &Arc<Spec>, policy: &Choice) -> Self {
        Self::all(spec, Player::Scripted(policy.clone()))
    }

    /// One player for every agent.
    pub fn all(spec: &Arc<Spec>, player: Player) -> Self {
        let casting = Casting { own: player, opponent: None };
        Self::new(spec, vec![casting; spec.groups().len()], 0.0)
    }

    /// The lineup for evaluation: against `opponent` if one is given, and never against past versions.
    #[must_use]
    pub fn against(&self, opponent: Option<&Choice>) -> Self {
        let mut lineup = self.clone();
        for casting in &mut lineup.castings {
            let kept = casting.opponent.take().filter(|player| !matches!(player, Player::Past(_)));
            casting.opponent = opponent.cloned().map(Player::Scripted).or(kept);
        }
        lineup
    }

    /// The scripted policies.
    pub fn scripts(&self) -> impl Iterator<Item = &Choice> {
        self.castings.iter().flat_map(Casting::scripts)
    }

    pub(crate) fn home_team(&self, environment: usize) -> u32 {
        self.home_teams[environment % self.home_teams.len()]
    }

    /// Whether an agent is played by its group's opponent.
    pub(crate) fn is_opponent(&self, environment: usize, group: usize, agent: usize) -> bool {
        let among_first = |rounds: usize| (rounds as f64 * self.past_share).ceil();
        let round = environment / self.home_teams.len();
        self.groups[group].teams[agent] != self.home_team(environment)
            && match self.castings[group].opponent {
                Some(Player::Past(_)) => among_first(round + 1) > among_first(round),
                ref opponent => opponent.is_some(),
            }
    }

    /// The group and the index of each agent that a trainee plays in an environment; with `past`, that its past version
    /// plays.
    pub(crate) fn seats(&self, environment: usize, trainee: usize, past: bool) -> impl Iterator<Item = (usize, usize)> {
        let agents = self
            .groups
            .iter()
            .enumerate()
            .flat_map(|(index, group)| (0..group.teams.len()).map(move |agent| (index, agent)));
        agents.filter(move |&(group, agent)| {
            let Casting { own, opponent } = &self.castings[group];
            match opponent.as_ref().filter(|_| self.is_opponent(environment, group, agent)).unwrap_or(own) {
                Player::Trainee(index) => *index == trainee && !past,
                Player::Past(index) => *index == trainee && past,
                Player::Scripted(_) | Player::Heuristic(_) => false,
            }
        })
    }

    /// Whether the agents that a trainee plays in each environment all belong to one team.
    pub(crate) fn is_one_team(&self, envs: usize, trainee: usize) -> bool {
        (0..envs).all(|environment| {
            let teams = self.seats(environment, trainee, false).map(|(group, agent)| self.groups[group].teams[agent]);
            BTreeSet::from_iter(teams).len() <= 1
        })
    }

    /// The most agents that a trainee plays in any of a job's environments. Each environment has that many rows, some
    /// perhaps empty.
    pub(crate) fn width(&self, envs: usize, trainee: usize, past: bool) -> usize {
        (0..envs).map(|environment| self.seats(environment, trainee, past).count()).max().unwrap_or(0)
    }
}
