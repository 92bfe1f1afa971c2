//! An algorithm plugin: what it records, and the calls that steer its updates.

use std::sync::Arc;

use sandlot_contract::{Data, Error, Moment, Remarks, Result, Spec, describe_need, parse_document};
use sandlot_tensor::random::Key;
use serde::Deserialize;
use serde_json::json;

use crate::bindings::guest::{algorithm, algorithm_state};
use crate::choice::{Choice, LiveOptions};
use crate::instance::{Instance, exported};
use crate::learner::Steering;
use crate::record::{Policies, Recorder, Recording, TensorEnvironment};
use crate::sandbox::Sandbox;

#[derive(Deserialize)]
struct Plan {
    data: Data,
}

/// What an algorithm is told of its run, beside the spaces.
#[derive(Debug, Clone, Copy)]
pub struct Context {
    /// The number of environments in the whole job.
    pub envs: usize,
    /// The most agents that the algorithm plays in one environment.
    pub agents: usize,
    /// Whether some steps come from a data set, which has no column that the acting program writes.
    pub has_data: bool,
}

/// An instance of an algorithm, set up for one run.
pub struct Algorithm {
    instance: Instance,
    guest: algorithm::Guest,
    state: Option<algorithm_state::Guest>,
    live: LiveOptions,
}

impl Algorithm {
    /// Has an algorithm record its graph. If `spec` shows the state of the
    /// `environment`, an algorithm with the ability `model` may record its rules too.
    pub fn setup(
        sandbox: &Sandbox,
        choice: &Choice,
        policies: &Policies,
        (environment, spec): (&Choice, &Arc<Spec>),
        Context { envs, agents, has_data }: Context,
        key: Key,
    ) -> Result<(Self, Recording)> {
        check_pairing(choice, policies, spec)?;
        let mut instance = choice.instantiate(sandbox, key)?;
        let guest = exported!(&mut instance, choice.plugin, algorithm)?;
        let state =
            choice.plugin.exports("algorithm-state").then(|| exported!(&mut instance, choice.plugin, algorithm_state));
        let (state, live) = (state.transpose()?, LiveOptions::new(&mut instance, choice)?);

        let context = json!({
            "format": 1, "spec": spec.without_state().json, "envs": envs, "agents": agents, "has_data": has_data,
            "in_game": spec.in_game,
        })
        .to_string();
        let mut recorder = Box::new(Recorder::new(sandbox, choice, policies, spec, key)?);
        recorder.team_size = choice.plugin.description.can("team").then_some(agents);
        let plans = spec.shows_state() && choice.plugin.description.can("model");
        recorder.model = plans.then(|| TensorEnvironment::open(sandbox, environment)).transpose()?;
        let mut recorder = Some(recorder);
        let plan = Recorder::lend(&mut recorder, &mut instance, |store| {
            guest.call_setup(store, &choice.options_json(), &context)
        });
        let recorder = recorder.expect("it has been taken back");
        // A policy's own error says more than the algorithm's complaint about it.
        let plan = plan.map_err(|error| recorder.policy_error.clone().unwrap_or(error))?;
        let Plan { data } = parse_document("plan", &plan).map_err(|problem| instance.blame(&problem))?;
        let remarks = Remarks::read(&serde_json::from_str(&plan).unwrap_or_default(), "");
        let recording = recorder.finish(instance.title.clone(), data, remarks, sandbox.debug_numerics)?;
        data.check(&choice.plugin.description, spec, recording.reads_chance())
            .map_err(|problem| instance.blame(&problem))?;
        Ok((Self { instance, guest, state, live }, recording))
    }

    /// Brings live options to their values at a moment of the run.
    pub fn advance(&mut self, moment: &Moment) -> Result<()> {
        self.live.advance(&mut self.instance, moment)
    }

    /// Runs one update, in a run that has made `steps` steps and `updates` updates. `steering` is lent to the plugin,
    /// and is returned even if the update fails.
    pub fn update(&mut self, mut steering: Box<Steering>, steps: u64, updates: u64) -> (Box<Steering>, Result<()>) {
        steering.begin_update(steps, updates);
        self.instance.host().steering = Some(steering);
        let outcome = self.instance.ask(|store| self.guest.call_update(store));
        (self.instance.host().steering.take().expect("no import takes it away"), outcome)
    }

    /// What the plugin keeps outside its variables, if it says that it keeps anything.
    pub fn save(&mut self) -> Result<Option<Vec<u8>>> {
        self.state.as_ref().map(|state| self.instance.ask(|store| state.call_save(store))).transpose()
    }

    /// Restores what [`Algorithm::save`] gave.
    pub fn load(&mut self, saved: &[u8]) -> Result<()> {
        let state =
            self.state.as_ref().ok_or_else(|| self.instance.blame("it cannot load the state in the checkpoint"))?;
        self.instance.ask(|store| state.call_load(store, saved))
    }
}

/// Refuses an environment or a policy that needs an ability which the algorithm does not list.
fn check_pairing(algorithm: &Choice, policies: &Policies, spec: &Spec) -> Result<()> {
    let (title, description) = (algorithm.plugin.title(), &algorithm.plugin.description);
    let help = format!("it handles only: {}", description.abilities.join(", "));
    if let Some(need) = spec.needs().into_iter().find(|need| !description.can(need)) {
        let message = format!("{title} cannot handle this environment's {}", describe_need(need));
        return Err(Error::new(message).key("algorithm.plugin").help(help));
    }
    if description.can("team") && !spec.in_game {
        return Err(
            Error::new(format!("{title} trains a team, and this environment has one agent")).key("algorithm.plugin")
        );
    }
    for policy in policies.all() {
        if let Some(need) = policy.plugin.description.abilities.iter().find(|need| !description.can(need)) {
            let message = format!("{title} cannot train the {need} {}", policy.plugin.title());
            return Err(Error::new(message).key(format!("{}.plugin", policy.section)).help(help));
        }
    }
    Ok(())
}
