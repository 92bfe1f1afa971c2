//! The `model` import: passes an algorithm's calls on to the tensor environment that it plans with.

use sandlot_contract::{Error, ErrorKind, Result, ensure};
use sandlot_tensor::{Lead, Tensor};

use super::environment::{Site, TensorEnvironment};
use super::rules::Shown;
use super::{Answer, Recorder, refusal};
use crate::bindings::imports::model::{self, Transition};
use crate::instance::Host;

const NO_MODEL: &str = "only an algorithm that lists the ability `model` can use the environment's rules";

impl Host {
    /// Has the environment record with the fields of a state. The result has the symbolic axes of the state and of the
    /// `others`.
    fn with_model<T>(
        &mut self,
        state: u32,
        others: &[u32],
        work: impl FnOnce(&mut TensorEnvironment, &mut Site, &[Tensor]) -> Result<T>,
    ) -> Answer<T> {
        let Recorder { graph, live, model, policy_error, .. } = self.recorder()?;
        let environment = model.as_mut().ok_or(NO_MODEL)?;
        let (mut shape, size) = (graph.shape(Tensor(state)).map_err(refusal)?, environment.packed_size());
        ensure!(shape.dims == [size], "a state of the environment has rows of [{size}], and this is {shape}");
        for &other in others {
            shape.lead = shape.lead.max(graph.shape(Tensor(other)).map_err(refusal)?.lead);
        }
        ensure!(
            shape.lead != Lead::None,
            "a state of the environment needs a row for each episode, and this is {shape}"
        );
        let state = graph.broadcast(Tensor(state), &shape).map_err(refusal)?;
        let mut site = Site { graph, live, lead: shape.lead, seed: None };
        let outcome = environment.unpack(site.graph, state).and_then(|state| work(environment, &mut site, &state));
        outcome.map_err(|error| {
            // The environment's own fault says more than the algorithm's complaint about it.
            if matches!(error.kind, ErrorKind::Contract | ErrorKind::Trap) {
                policy_error.get_or_insert(error.clone());
            }
            error.message
        })
    }

    fn shown(&mut self, state: u32, agent: u32) -> Answer<Shown> {
        self.with_model(state, &[], |environment, site, state| match environment.agents.len() {
            count if agent as usize >= count => Err(Error::new(format!("there is no agent {agent} among {count}"))),
            _ => environment.observe(site, state, agent as usize),
        })
    }
}

impl model::Host for Host {
    fn state_size(&mut self) -> Answer<u32> {
        Ok(self.recorder()?.model.as_ref().ok_or(NO_MODEL)?.packed_size() as u32)
    }

    fn teams(&mut self) -> Answer<Vec<u32>> {
        let groups = self.recorder()?.model.as_ref().ok_or(NO_MODEL)?.spec.groups();
        Ok(groups.into_iter().flat_map(|group| group.teams).collect())
    }

    fn turns(&mut self, state: u32) -> Answer<u32> {
        self.with_model(state, &[], |environment, site, state| Ok(environment.turns(site, state)?.0))
    }

    fn observe(&mut self, state: u32, agent: u32) -> Answer<Vec<u32>> {
        Ok(self.shown(state, agent)?.observation.iter().map(|x| x.0).collect())
    }

    fn masks(&mut self, state: u32, agent: u32) -> Answer<Vec<u32>> {
        Ok(self.shown(state, agent)?.masks.iter().map(|x| x.0).collect())
    }

    fn step(&mut self, state: u32, actions: Vec<Vec<u32>>) -> Answer<Transition> {
        self.with_model(state, &actions.concat(), |environment, site, state| {
            check_actions(environment, site, &actions).map_err(Error::new)?;
            let actions = Vec::from_iter(actions.iter().map(|parts| parts.iter().copied().map(Tensor).collect()));
            let next = environment.step(site, state, &actions)?;
            Ok(Transition {
                state: environment.pack(site.graph, &next.state)?.0,
                rewards: next.rewards.0,
                terminated: next.terminated.0,
                truncated: next.truncated.0,
            })
        })
    }
}

/// Checks that there is an action for each agent, and that its parts have the shapes of their spaces.
fn check_actions(environment: &TensorEnvironment, site: &Site, actions: &[Vec<u32>]) -> Answer<()> {
    let agents = environment.agents.len();
    ensure!(actions.len() == agents, "a step takes the actions of {agents} agents, not of {}", actions.len());
    for (group, given) in environment.agents.iter().zip(actions) {
        let parts = &group.spec.action;
        ensure!(given.len() == parts.len(), "an action has {} parts, not {}", parts.len(), given.len());
        for (part, &x) in parts.iter().zip(given) {
            let (shape, dims) = (site.graph.shape(Tensor(x)).map_err(refusal)?, part.space.dims());
            ensure!(shape.dims == dims, "the action `{}` has rows of {dims:?}, and this is {shape}", part.name);
        }
    }
    Ok(())
}
