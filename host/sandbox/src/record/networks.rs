//! The `networks` import: passes an algorithm's calls on to the policy that builds each network.

use std::collections::HashMap;

use sandlot_contract::{Error, ErrorKind, Remarks, Result, check_name, ensure, parse_document, same_name};
use sandlot_tensor::{Init, Role, Tensor, Variable};
use serde::Deserialize;
use wasmtime::Store;

use super::{Answer, Application, Caller, Recorder, refusal};
use crate::bindings::guest::network_policy::{Failure, Guest};
use crate::bindings::imports::networks::{self, Applied};
use crate::choice::Choice;
use crate::instance::{Host, Instance, exported};

const MAX_NETWORKS: usize = 64;

#[derive(Clone, Deserialize)]
struct Head {
    name: String,
    size: usize,
}

/// The part of an algorithm's request for a network that the host checks `apply` calls against.
#[derive(Clone, Deserialize)]
struct Request {
    inputs: Vec<serde::de::IgnoredAny>,
    heads: Vec<Head>,
}

/// A policy's answer to `create`: the size of its network's features, and the shapes of its memory.
#[derive(Clone, Default, Deserialize)]
struct Layout {
    features: usize,
    #[serde(default)]
    memory: Vec<Vec<usize>>,
    #[serde(skip)]
    json: String,
}

/// A network that a policy has built, or a copy of one, such as a target network.
pub(super) struct Network {
    /// The prefix of the names of its variables: the names of the networks that it is inside and its own, each followed
    /// by a dot.
    prefix: String,
    choice: Choice,
    request: Request,
    layout: Layout,
    pub weights: Vec<Variable>,
    /// Whether it is a copy or has been frozen, and so never learns.
    pub frozen: bool,
    /// The index of the network whose policy instance applies this one: its own index, unless it is a copy.
    original: usize,
    /// In a copy, the variable that replaces each of the original's weights.
    stand_ins: HashMap<Variable, Variable>,
    /// The policy's instance. `None` while it is being called, and in a copy.
    instance: Option<(Instance, Guest)>,
}

impl Network {
    /// Its name, after those of the networks that it is inside.
    pub fn name(&self) -> &str {
        self.prefix.trim_end_matches('.')
    }
}

impl Recorder {
    /// The variable that a policy really reads when it names `variable`: while a copy of its network is applied, the
    /// copy's own weight.
    pub(super) fn stand_in(&self, variable: Variable) -> Variable {
        let applied = self.callers.iter().rev().filter_map(|caller| caller.applying);
        applied
            .fold(variable, |variable, network| *self.networks[network].stand_ins.get(&variable).unwrap_or(&variable))
    }

    /// Refuses a `[networks.NAME]` that nothing asked for.
    pub(super) fn check_overrides(&self, title: &str) -> Result<()> {
        let built = self.networks.iter().enumerate().filter(|(index, network)| network.original == *index);
        let names: Vec<_> = built
            .filter_map(|(_, network)| network.prefix.strip_suffix('.'))
            .filter(|name| !name.contains('.'))
            .collect();
        match self.policies.overrides.keys().find(|key| !names.iter().any(|name| same_name(name, key))) {
            Some(key) => Err(Error::new(format!("{title} has no network `{key}`"))
                .key(format!("networks.{key}"))
                .help(format!("its networks are: {}", names.join(", ")))),
            None => Ok(()),
        }
    }

    fn network(&self, handle: u32) -> Answer<&Network> {
        self.networks.get(handle as usize).ok_or_else(|| format!("{handle} is no network's handle"))
    }

    /// Checks that the caller may make a network with this name, and returns the prefix of its variables.
    fn new_prefix(&self, name: &str) -> Answer<String> {
        check_name("network", name)?;
        let prefix = format!("{}{name}.", self.caller().prefix);
        ensure!(self.caller().applying.is_none(), "`{name}` is made while a network is applied; make it in `create`");
        ensure!(self.networks.iter().all(|network| network.prefix != prefix), "there is a network `{name}` already");
        ensure!(self.networks.len() < MAX_NETWORKS, "there are {MAX_NETWORKS} networks already");
        Ok(prefix)
    }

    fn choose(&self, name: &str) -> Answer<Choice> {
        let chosen = match &self.callers[..] {
            [_] => self
                .policies
                .overrides
                .iter()
                .find(|(key, _)| same_name(key, name))
                .map(|(_, choice)| choice)
                .or(Some(&self.policies.default)),
            _ => self.caller().choice.networks.get(name),
        };
        chosen.cloned().ok_or_else(|| format!("the policy has no option `{name}` of type `network`"))
    }

    /// Keeps a policy's first error, which the run is refused with if the algorithm gives up.
    fn policy_failed(&mut self, error: Error) -> String {
        self.policy_error.get_or_insert(error).message.clone()
    }

    fn check_applied(&self, network: &Network, applied: &Applied) -> Answer<()> {
        let features = [Head { name: "features".into(), size: network.layout.features }];
        let heads = if network.request.heads.is_empty() { &features } else { &network.request.heads[..] };
        let (outputs, memory) = (applied.outputs.len(), applied.memory.len());
        ensure!(outputs == heads.len(), "it gave {outputs} outputs for {} heads", heads.len());
        ensure!(memory == network.layout.memory.len(), "it gave {memory} parts of memory, unlike its layout");
        let outputs = heads.iter().map(|head| (&*head.name, std::slice::from_ref(&head.size)));
        let wanted = outputs.chain(network.layout.memory.iter().map(|dims| ("memory", &dims[..])));
        for ((name, dims), &x) in wanted.zip(applied.outputs.iter().chain(&applied.memory)) {
            let shape = self.graph.shape(Tensor(x)).map_err(refusal)?;
            ensure!(shape.dims == dims, "its `{name}` is {shape}, where each row must be {dims:?}");
        }
        Ok(())
    }
}

impl Host {
    /// Calls the policy behind a network, and lends it the recorder. Also returns what the policy asked about learning.
    fn call_policy<T>(
        &mut self,
        index: usize,
        applying: bool,
        call: impl FnOnce(&Guest, &mut Store<Host>) -> wasmtime::Result<std::result::Result<T, Failure>>,
    ) -> Answer<(T, Option<Application>)> {
        let recorder = self.recorder()?;
        let original = recorder.networks[index].original;
        let Network { prefix, choice, instance, .. } = &mut recorder.networks[original];
        let (mut instance, guest) = instance.take().ok_or("a network cannot apply itself")?;
        recorder.callers.push(Caller {
            choice: choice.clone(),
            prefix: prefix.clone(),
            applying: applying.then_some(index),
            application: None,
        });
        let outcome = Recorder::lend(&mut self.recorder, &mut instance, |store| call(&guest, store));
        let recorder = self.recorder()?;
        let application = recorder.callers.pop().and_then(|caller| caller.application);
        recorder.networks[original].instance = Some((instance, guest));
        outcome.map(|answer| (answer, application)).map_err(|error| recorder.policy_failed(error))
    }
}

impl networks::Host for Host {
    fn create(&mut self, name: String, request: String) -> Answer<u32> {
        let sandbox = self.sandbox.clone();
        let recorder = self.recorder()?;
        let (prefix, choice) = (recorder.new_prefix(&name)?, recorder.choose(&name)?);
        let instance = choice.instantiate(&sandbox, recorder.key.named(&prefix)).and_then(|mut instance| {
            let guest = exported!(&mut instance, choice.plugin, network_policy)?;
            Ok((instance, guest))
        });
        let instance = Some(instance.map_err(|error| recorder.policy_failed(error))?);
        let (index, first, options) =
            (recorder.networks.len(), recorder.graph.variables().len(), choice.options_json());
        let (title, (layout, weights, stand_ins)) = (choice.plugin.title(), Default::default());
        let parsed = parse_document("request", &request)?;
        recorder.networks.push(Network {
            prefix,
            choice,
            request: parsed,
            layout,
            weights,
            frozen: false,
            original: index,
            stand_ins,
            instance,
        });

        let (json, _) = self.call_policy(index, false, |guest, store| guest.call_create(store, &options, &request))?;
        let recorder = self.recorder()?;
        let layout = parse_document("layout", &json)
            .map_err(|problem| recorder.policy_failed(Error::new(problem).kind(ErrorKind::Contract).during(title)))?;
        let Network { prefix, choice, .. } = &recorder.networks[index];
        let subject = format!("the network `{}` ({}) has ", prefix.trim_end_matches('.'), choice.name());
        recorder.remarks.extend(Remarks::read(&serde_json::from_str(&json).unwrap_or_default(), &subject));
        let made = recorder.graph.variables().iter().zip(0..).skip(first);
        let weights = made.filter(|(info, _)| matches!(info.role, Role::Parameter | Role::Statistic));
        let network = &mut recorder.networks[index];
        (network.layout, network.weights) =
            (Layout { json, ..layout }, weights.map(|(_, handle)| Variable(handle)).collect());
        Ok(index as u32)
    }

    fn layout(&mut self, network: u32) -> Answer<String> {
        Ok(self.recorder()?.network(network)?.layout.json.clone())
    }

    fn apply(&mut self, network: u32, inputs: Vec<u32>, memory: Vec<u32>, starts: Option<u32>) -> Answer<Applied> {
        let Network { request, layout, .. } = self.recorder()?.network(network)?;
        ensure!(
            inputs.len() == request.inputs.len(),
            "the network takes {} inputs, not {}",
            request.inputs.len(),
            inputs.len()
        );
        ensure!(
            memory.len() == layout.memory.len(),
            "the network has {} parts of memory, not {}",
            layout.memory.len(),
            memory.len()
        );
        let recorder = self.recorder()?;
        for &x in inputs.iter().chain(&memory) {
            recorder.current = recorder.graph.owner(Tensor(x)).map_err(refusal)?.unwrap_or(recorder.current);
        }
        let (applied, application) =
            self.call_policy(network as usize, true, |guest, store| guest.call_apply(store, &inputs, &memory, starts))?;
        let recorder = self.recorder()?;
        let network = recorder.network(network)?;
        let checked = recorder
            .check_applied(network, &applied)
            .map_err(|problem| Error::new(problem).kind(ErrorKind::Contract).during(network.choice.plugin.title()));
        checked.map_err(|error| recorder.policy_failed(error))?;
        if let Some(mut application) = application {
            application.results = applied.outputs.iter().chain(&applied.memory).map(|&x| Tensor(x)).collect();
            recorder.applications.push(application);
        }
        Ok(applied)
    }

    fn parameters(&mut self, network: u32) -> Answer<Vec<u32>> {
        let mut weights = self.weights(network)?;
        let variables = self.recorder()?.graph.variables();
        weights.retain(|&weight| variables[weight as usize].role == Role::Parameter);
        Ok(weights)
    }

    fn weights(&mut self, network: u32) -> Answer<Vec<u32>> {
        Ok(self.recorder()?.network(network)?.weights.iter().map(|weight| weight.0).collect())
    }

    fn freeze(&mut self, network: u32) -> Answer<()> {
        for weight in self.weights(network)? {
            self.graph(|graph| graph.freeze(Variable(weight)))?;
        }
        self.recorder()?.networks[network as usize].frozen = true;
        Ok(())
    }

    fn copy(&mut self, network: u32, name: String) -> Answer<u32> {
        let recorder = self.recorder()?;
        let (prefix, source) = (recorder.new_prefix(&name)?, recorder.network(network)?);
        let (skip, original, sources) = (source.prefix.len(), source.original, source.weights.clone());
        let (choice, request, layout) = (source.choice.clone(), source.request.clone(), source.layout.clone());
        let mut weights = Vec::new();
        for weight in sources {
            let info = recorder.graph.info(weight).map_err(refusal)?.clone();
            let name = format!("{prefix}{}", info.name.get(skip..).unwrap_or(&info.name));
            weights.push(
                recorder.graph.variable(&name, Role::Statistic, &info.dims, Init::CopyOf(weight)).map_err(refusal)?,
            );
        }
        let stand_ins = recorder.networks[original].weights.iter().copied().zip(weights.iter().copied()).collect();
        recorder.networks.push(Network {
            prefix,
            choice,
            request,
            layout,
            weights,
            frozen: true,
            original,
            stand_ins,
            instance: None,
        });
        Ok(recorder.networks.len() as u32 - 1)
    }
}
