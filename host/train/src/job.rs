//! Everything that defines a run.

use std::sync::Arc;

use sandlot_contract::{Data, Error, Result};
use sandlot_envs::World;
use sandlot_sandbox::{Algorithm, Choice, Context, Policies, Recording, Sandbox};
use sandlot_tensor::random::Key;
use sha2::{Digest, Sha256};

use crate::lineup::{Lineup, Trainee};
use crate::settings::Settings;

/// All that defines a run: a resolved config, with its plugins loaded.
#[derive(Clone)]
pub struct Job {
    /// The sandbox that the job's plugins run in.
    pub sandbox: Sandbox,
    /// The host's settings.
    pub settings: Settings,
    /// The environment for training, with its wrappers and preprocessing.
    pub env: World,
    /// The environment for evaluation, which has the same spaces as `env`.
    pub eval_env: World,
    /// The options that `[eval.env]` gives values of its own. It inherits the others from `[env]`, also when they change.
    pub eval_env_keys: Vec<String>,
    /// The policy plugins for the groups of agents that choose none of their own.
    pub policies: Policies,
    /// The policies that the job trains.
    pub trainees: Vec<Trainee>,
    /// Which policy plays each agent in training.
    pub lineup: Lineup,
    /// The scripted opponent in evaluation, if the config chooses one.
    pub eval_opponent: Option<Choice>,
    /// The algorithm that trains the policies.
    pub algorithm: Choice,
    /// The stage plugins, in the order in which they run.
    pub stages: Vec<Choice>,
}

impl Job {
    /// Whether the rollouts for this plan may stay on the learner's device, if that is a single GPU.
    pub(crate) fn may_stay_on_device(&self, data: Data) -> bool {
        let (run, spec) = (&self.settings.run, &self.env.spec);
        run.actor_device.eq_ignore_ascii_case("auto")
            && matches!(data, Data::Rollout { .. } | Data::Replay(_))
            && self.env.is_tensor_alone()
            && !(spec.is_game() || spec.has_tasks() || run.log_calls || self.sandbox.debug_numerics)
    }

    /// The random stream for one purpose.
    pub fn key(&self, purpose: &str) -> Key {
        Key::new(self.settings.run.seed).named(purpose)
    }

    /// Every plugin that the job uses, with its options.
    pub fn choices(&self) -> impl Iterator<Item = &Choice> {
        let networks =
            self.trainees.iter().map(|trainee| &trainee.policies).chain([&self.policies]).flat_map(Policies::all);
        let scripts = self.lineup.scripts().chain(&self.eval_opponent);
        let worlds = self.env.choices().chain(self.eval_env.choices());
        worlds.chain([&self.algorithm]).chain(networks).chain(scripts).chain(&self.stages)
    }

    /// Which policy plays each agent in evaluation.
    pub fn eval_lineup(&self) -> Lineup {
        self.lineup.against(self.eval_opponent.as_ref())
    }

    /// The rows that each environment has in a trainee's batches.
    pub fn width(&self, trainee: usize) -> usize {
        self.lineup.width(self.settings.run.envs, trainee, false)
    }

    /// A digest of all that gives an evaluation's score its meaning.
    pub fn scoring(&self) -> String {
        let eval = &self.settings.eval;
        let episodes = [self.settings.run.seed, eval.episodes as u64, eval.max_length];
        let lineup = self.eval_lineup();
        let plugins: Vec<_> =
            self.eval_env.choices().chain(lineup.scripts()).map(|own| (&own.plugin.hash, &own.options)).collect();
        let meaning = serde_json::json!([eval.metric, eval.goal, episodes, plugins]).to_string();
        hex::encode(Sha256::digest(meaning + if eval.explore { "explore" } else { "" }))
    }

    /// Starts a trainee's instance of the algorithm, which records its graph.
    pub fn record(&self, trainee: usize) -> Result<(Algorithm, Arc<Recording>)> {
        let Trainee { prefix, spec, policies } = &self.trainees[trainee];
        let (envs, key) = (self.settings.run.envs, self.key(&format!("{prefix}plugins")));
        let context = Context { envs, agents: self.width(trainee).max(1), has_data: self.settings.data.is_some() };
        if self.algorithm.plugin.description.can("team") && !self.lineup.is_one_team(envs, trainee) {
            let help =
                "make them one team, as `env.teams = \"one\"` does for PettingZoo, or give the others an `opponent`";
            let message =
                format!("{} trains one team, and would play agents of several", self.algorithm.plugin.title());
            return Err(Error::new(message).key("algorithm.plugin").help(help));
        }
        let seen = (&self.env.choice, spec);
        let (algorithm, recording) = Algorithm::setup(&self.sandbox, &self.algorithm, policies, seen, context, key)?;
        Ok((algorithm, Arc::new(Recording { prefix: prefix.clone(), ..recording })))
    }

    /// The state that a trainee starts from.
    pub fn initial_state(&self, recording: &Recording) -> Vec<f32> {
        recording.graph.initial_state(self.weights_key(recording))
    }

    /// [`Job::initial_state`] without the weights, for a caller that loads them from a checkpoint.
    pub fn state_without_weights(&self, recording: &Recording) -> Vec<f32> {
        recording.graph.state_without_weights(self.weights_key(recording))
    }

    fn weights_key(&self, recording: &Recording) -> Key {
        self.key(&format!("{}weights", recording.prefix))
    }
}
