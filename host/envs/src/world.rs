//! An environment as a config has chosen it, with all that stands between it and the agent.

use std::sync::Arc;

use sandlot_contract::{Error, Preprocess, Result, Spec};
use sandlot_sandbox::{Choice, EnvironmentInstance, Sandbox, TensorEnvironment, WrapperInstance};

use crate::servers::{self, Server};

/// Asks an environment, which may be a component or an outside program, for its own spec.
pub fn spec_of(sandbox: &Sandbox, choice: &Choice) -> Result<Arc<Spec>> {
    if choice.plugin.is_tensor_environment() {
        return Ok(TensorEnvironment::open(sandbox, choice)?.spec);
    }
    if choice.plugin.is_absent() {
        let spec = Spec::parse(choice.options["spaces"].as_str().unwrap_or_default());
        return spec.map(Arc::new).map_err(|problem| Error::new(problem).key("env.spaces"));
    }
    let ask = if choice.plugin.is_program() { Server::spec } else { EnvironmentInstance::spec };
    ask(sandbox, choice).map(Arc::new)
}

/// An environment with its options, its wrappers and its preprocessing. [`Environments`](crate::Environments) opens it.
#[derive(Clone)]
pub struct World {
    /// The environment's plugin and its options.
    pub choice: Choice,
    /// The environment's own spec.
    pub bare: Arc<Spec>,
    /// Each wrapper with the spec that it gives, from the one nearest the environment on.
    pub wrappers: Vec<(Choice, Arc<Spec>)>,
    /// The spec that the agent sees, after the wrappers and the preprocessing.
    pub spec: Arc<Spec>,
    /// If the environment is an outside program: the number of processes to share its episodes among.
    pub servers: Option<usize>,
}

impl World {
    /// Asks each wrapper for its spec, starting from the environment's `bare` one. `threads` is this node's number of
    /// threads, which is the default number of servers.
    pub fn new(
        sandbox: &Sandbox,
        choice: Choice,
        bare: Arc<Spec>,
        wrappers: Vec<Choice>,
        preprocess: Preprocess,
        threads: usize,
    ) -> Result<Self> {
        let (mut spec, mut layers) = (bare.clone(), Vec::new());
        for wrapper in wrappers {
            spec = Arc::new(WrapperInstance::spec(sandbox, &wrapper, &spec)?);
            layers.push((wrapper, spec.clone()));
        }
        Ok(Self {
            servers: servers::count(&choice, threads),
            choice,
            bare,
            wrappers: layers,
            spec: preprocess.apply(spec)?,
        })
    }

    /// Whether it is a tensor environment without wrappers, whose steps run no plugin's code.
    pub fn is_tensor_alone(&self) -> bool {
        self.choice.plugin.is_tensor_environment() && self.wrappers.is_empty()
    }

    /// The environment's plugin, and then each wrapper's.
    pub fn choices(&self) -> impl Iterator<Item = &Choice> {
        [&self.choice].into_iter().chain(self.wrappers.iter().map(|(choice, _)| choice))
    }
}
