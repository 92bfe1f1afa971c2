//! What a checkpoint holds, and how that maps to a graph's variables. `docs/runs.md` describes the files.

mod arrays;
mod attachment;
mod store;
mod writer;

use std::sync::Arc;

pub(crate) use arrays::Arrays;
use attachment::Attached;
pub(crate) use attachment::{Attachment, Digest};
use safetensors::SafeTensors;
use sandlot_contract::{Error, ErrorKind, Result, Space};
use sandlot_sandbox::Recording;
use sandlot_tensor::{Role, VariableInfo};
use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};
pub use store::{Checkpoints, FORMAT as CHECKPOINT_FORMAT, Which};
pub(crate) use writer::Writer;

use crate::progress::Progress;

/// A run at one update boundary.
pub struct Checkpoint {
    /// The run's counters at this checkpoint.
    pub progress: Progress,
    /// Parameters and statistics: all that acting and fine-tuning need.
    pub(crate) weights: Arrays,
    /// What only resuming needs: other variables, the algorithm's own state, and the environments.
    pub(crate) state: Arrays,
    /// The parts of the replay buffer that are to be written.
    pub(crate) attachments: Vec<Arc<dyn Attachment>>,
    /// The replay buffer's files, in a checkpoint that has been read.
    pub(crate) attached: Vec<Attached>,
}

fn is_weight(variable: &VariableInfo) -> bool {
    matches!(variable.role, Role::Parameter | Role::Statistic)
}

/// Each variable of each trainee, with the trainee's number and the variable's name in a checkpoint.
fn variables(recordings: &[Arc<Recording>]) -> impl Iterator<Item = (usize, String, &VariableInfo)> {
    recordings.iter().enumerate().flat_map(|(trainee, recording)| {
        recording.graph.variables().iter().map(move |variable| {
            let kind = if is_weight(variable) { "" } else { "variable." };
            (trainee, format!("{kind}{}{}", recording.prefix, variable.name), variable)
        })
    })
}

impl Checkpoint {
    /// Makes a checkpoint of each trainee's variables. Weights that are not finite are refused, so that no run resumes
    /// from them.
    pub(crate) fn new(progress: Progress, recordings: &[Arc<Recording>], states: &[Vec<f32>]) -> Result<Self> {
        let (mut weights, mut state) = (Arrays::default(), Arrays::default());
        for (trainee, name, variable) in variables(recordings) {
            let values = &states[trainee][variable.range.clone()];
            if is_weight(variable) {
                check_finite(&name, values)?;
                weights.insert(&name, &variable.dims, values);
            } else if variable.role == Role::Progress {
                state.insert(&name, &variable.dims, values);
            }
        }
        Ok(Self { progress, weights, state, attachments: Vec::new(), attached: Vec::new() })
    }

    /// The names of the checkpoint's parameters and statistics.
    pub fn weight_names(&self) -> impl Iterator<Item = &str> {
        self.weights.names()
    }

    /// The SHA-256 of the checkpoint's `weights.safetensors`, in hexadecimal.
    pub fn weights_sha256(&self) -> String {
        hex::encode(Sha256::digest(self.weights.encode()))
    }

    /// A safetensors file of one policy's weights and normalisers, and of the bounds that its actions are scaled to.
    pub fn export(&self, recording: &Recording, metadata: Vec<(String, String)>) -> Vec<u8> {
        let mut arrays = Arrays::default();
        for VariableInfo { name, dims, .. } in recording.graph.variables().iter().filter(|variable| is_weight(variable))
        {
            if let Some(values) = self.weights.get::<f32>(&format!("{}{name}", recording.prefix)) {
                arrays.insert(name, dims, &values);
            }
        }
        for part in recording.spec.action.iter().filter(|part| matches!(part.space, Space::Box { .. })) {
            let (low, high): (Vec<_>, Vec<_>) =
                part.space.bounds().into_iter().map(|(low, high)| (low as f32, high as f32)).unzip();
            for (end, bounds) in [("low", low), ("high", high)] {
                arrays.insert(&format!("action.{}.{end}", part.name), &part.space.dims(), &bounds);
            }
        }
        arrays.encode_with(Some(metadata.into_iter().collect()))
    }

    /// Reads a file that [`Checkpoint::export`] has made, as a checkpoint that has nothing but weights. Also gives the
    /// file's metadata, each entry of which is JSON.
    pub fn import(file: &[u8]) -> Result<(Self, Map<String, Value>)> {
        let unreadable = |error| {
            Error::new(format!("the file cannot be read as safetensors: {error}"))
                .help("name a run's folder, or a file that `sandlot export --format safetensors` has made")
        };
        let (_, header) = SafeTensors::read_metadata(file).map_err(unreadable)?;
        let parse = |(key, text): (&String, &String)| Some((key.clone(), serde_json::from_str(text).ok()?));
        let metadata: Map<String, Value> = header.metadata().iter().flatten().filter_map(parse).collect();
        let mut weights = Arrays::decode(file).map_err(unreadable)?;
        let action = metadata.get("spec").and_then(|spec| spec["action"].as_array());
        for part in action.into_iter().flatten().filter_map(|part| part["name"].as_str()) {
            ["low", "high"].into_iter().for_each(|end| weights.remove(&format!("action.{part}.{end}")));
        }
        let (progress, state, attachments, attached) = Default::default();
        Ok((Self { progress, weights, state, attachments, attached }, metadata))
    }

    /// Copies the networks that both the checkpoint and a recording have into its state, and returns the names of the
    /// others that an optimiser trains. A weight belongs to the network that its name starts with, up to the first dot.
    /// A network may lack some of the checkpoint's weights, such as another algorithm's heads, but must find all its own.
    pub(crate) fn load_shared_weights(&self, recording: &Recording, state: &mut [f32]) -> Result<Vec<String>> {
        self.check_units(recording)?;
        let network = |name: &str| name.split('.').next().unwrap_or(name).to_owned();
        let (known, mut fresh, mut has_layers) = (Vec::from_iter(self.weights.names().map(network)), Vec::new(), false);
        for VariableInfo { name, dims, range, role, .. } in
            recording.graph.variables().iter().filter(|own| is_weight(own))
        {
            if !known.contains(&network(name)) {
                fresh.extend(Some(network(name)).filter(|name| *role == Role::Parameter && !fresh.contains(name)));
            } else if self.weights.shape(name) == Some(&dims[..])
                && self.weights.copy_into(name, &mut state[range.clone()])
            {
                check_finite(name, &state[range.clone()])?;
                has_layers |= *role == Role::Parameter && dims.len() > 1;
            } else {
                return Err(Error::new(format!("the checkpoint has no `{name}` of the shape {dims:?}")));
            }
        }
        if has_layers { Ok(fresh) } else { Err(Error::new("the checkpoint has none of this algorithm's networks")) }
    }

    /// Refuses a policy that has stored the units of a box of its action, if a recording's spaces have other units and it
    /// cannot take the stored ones over.
    fn check_units(&self, Recording { spec, graph, .. }: &Recording) -> Result<()> {
        for part in &spec.action {
            let names = ["middle", "reach"].map(|end| format!("units.{}.{end}", part.name));
            let (mut middle, mut reach) = (vec![0.0; part.width()], vec![0.0; part.width()]);
            let is_stored =
                self.weights.copy_into(&names[0], &mut middle) && self.weights.copy_into(&names[1], &mut reach);
            let differs = |((middle, reach), (low, high)): ((f32, f32), (f64, f64))| {
                ((high - low) as f32).is_finite() && [middle, reach] != [low + high, high - low].map(|x| x as f32 / 2.0)
            };
            let mut entries = middle.into_iter().zip(reach).zip(part.space.bounds());
            if is_stored && graph.find_variable(&names[0]).is_none() && entries.any(differs) {
                let message =
                    format!("the policy has learned `{}` within other bounds than this environment's", part.name);
                return Err(Error::new(message).help("train it from the start with this `--env`"));
            }
        }
        Ok(())
    }

    /// Copies the checkpoint's weights into each trainee's state. Fails unless the trainees have exactly the same
    /// weights, by name and shape.
    pub fn load_weights(&self, recordings: &[Arc<Recording>], states: &mut [Vec<f32>]) -> Result<()> {
        let misfit = |problem: String| {
            let help = "the spaces, the networks, their target copies and the normalisation must be those that it was trained with; `sandlot train DIR/config.toml --init DIR` keeps them all";
            Error::new(format!("the checkpoint does not fit: {problem}")).help(help)
        };
        let mut unused = std::collections::BTreeSet::from_iter(self.weights.names());
        for (trainee, name, variable) in variables(recordings).filter(|(.., variable)| is_weight(variable)) {
            let (VariableInfo { dims, range, .. }, name) = (variable, &*name);
            if let Some(shape) = self.weights.shape(name).filter(|shape| shape != dims) {
                return Err(misfit(format!("its `{name}` is {shape:?}, not {dims:?}")));
            }
            let values = &mut states[trainee][range.clone()];
            if !self.weights.copy_into(name, values) {
                return Err(misfit(format!("it has no `{name}`")));
            }
            check_finite(name, values)?;
            unused.remove(name);
        }
        unused.first().map_or(Ok(()), |name| Err(misfit(format!("nothing here uses its `{}`", name.escape_debug()))))
    }

    /// Like [`Checkpoint::load_weights`], but also copies the other variables, such as optimisers' moments. One that
    /// the checkpoint lacks, because a changed option has added it, keeps its first value.
    pub fn load_variables(&self, recordings: &[Arc<Recording>], states: &mut [Vec<f32>]) -> Result<()> {
        self.load_weights(recordings, states)?;
        for (trainee, name, variable) in variables(recordings).filter(|(.., variable)| variable.role == Role::Progress)
        {
            self.state.copy_into(&name, &mut states[trainee][variable.range.clone()]);
        }
        Ok(())
    }
}

fn check_finite(name: &str, values: &[f32]) -> Result<()> {
    // Unlike `all`, a fold vectorises.
    if values.iter().fold(true, |so_far, value| so_far & value.is_finite()) {
        return Ok(());
    }
    let error = Error::new(format!("the weight `{name}` is not finite")).kind(ErrorKind::Numerics);
    if let Some(subject) = name.strip_suffix(".variance").or(name.strip_suffix(".mean")) {
        let cause = "has had values of about 1e19 or more, whose squares are too large for `f32`";
        return Err(error.help(format!("the normaliser `{subject}` {cause}; scale them down in the environment")));
    }
    Err(error)
}
