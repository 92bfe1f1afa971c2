//! The policy that is exported, and what the exported file says about it.

use sandlot_contract::Spec;
use sandlot_sandbox::{Choice, Recording};
use sandlot_train::Job;
use serde_json::{Map, Value, json};

use crate::agent::Agent;
use crate::init::settings_to_export;

/// One trained policy of a run.
pub struct Policy<'a> {
    pub job: &'a Job,
    pub recording: &'a Recording,
    /// The values of the recording's variables.
    pub state: &'a [f32],
    /// The spaces after the wrappers and before preprocessing, which an export takes and gives.
    pub raw: &'a Spec,
    /// The step of the checkpoint.
    pub step: u64,
}

impl<'a> Policy<'a> {
    /// The trained policy with this number.
    pub fn of(agent: &'a Agent, trainee: usize) -> Self {
        let (recording, step) = (&*agent.recordings[trainee], agent.checkpoint.progress.step);
        Self { job: &agent.job, recording, state: &agent.states[trainee], raw: recording.spec.raw(), step }
    }

    pub fn name(&self) -> String {
        format!("{}-{}", self.job.env.choice.short_name(), self.job.algorithm.name())
            .replace(|c: char| !c.is_ascii(), "_")
            .chars()
            .take(64)
            .collect()
    }

    pub fn spaces(&self) -> Value {
        json!({ "format": 1, "observation": self.raw.json["observation"], "action": self.raw.json["action"] })
    }

    pub fn metadata(&self) -> Vec<(String, String)> {
        let trainee = self.job.trainees.iter().find(|trainee| trainee.prefix == self.recording.prefix);
        let policy = trainee.map(|trainee| &trainee.policies.default);
        let policy =
            policy.map(|choice| json!({ "plugin": choice.plugin.description.name, "options": choice.options }));
        let entries = [
            ("spec", self.spaces()),
            ("preprocess", json!(self.job.settings.preprocess)),
            ("policy", json!(policy)),
            ("settings", json!(trainee.map(|trainee| settings_to_export(self.job, trainee)))),
            ("step", self.step.into()),
        ];
        entries.into_iter().map(|(key, value)| (key.into(), value.to_string())).collect()
    }

    /// The values of the algorithm's `acting` options, if it has any.
    pub fn acting_options(&self) -> Option<Value> {
        let Choice { plugin, options, .. } = &self.job.algorithm;
        let acting = plugin.description.options.iter().filter(|option| option.acting);
        let values = Map::from_iter(acting.map(|option| (option.name.clone(), json!(options.get(&option.name)))));
        (!values.is_empty()).then_some(values.into())
    }
}
