//! An instance of a tensor environment, which records its rules into whatever graph it is lent.

use std::sync::Arc;

use sandlot_contract::{Error, Group, Result, Spec};
use sandlot_tensor::random::Key;
use sandlot_tensor::{Graph, Lead, Role, RowDraws, RowKey, Shape, Tensor, View};
use wasmtime::Store;

use super::{LiveVariable, Policies, Recorder};
use crate::bindings::guest::tensor_environment::{Failure, Guest, Picture as Drawn};
use crate::choice::Choice;
use crate::environment::Picture;
use crate::instance::{Host, Instance, exported};
use crate::sandbox::Sandbox;

/// The most fields in the state that a plugin declares. Each takes two of a graph's columns.
const MAX_FIELDS: usize = 256;

/// The graph that an environment records into, and the rows that it records for.
pub struct Site<'a> {
    /// The graph.
    pub graph: &'a mut Graph,
    /// The graph's variables that follow live options. The environment adds those that it reads.
    pub live: &'a mut Vec<LiveVariable>,
    /// The symbolic axes of a state.
    pub lead: Lead,
    /// The key of each row's episode. Without one, random numbers are keyed as the program's own are.
    pub seed: Option<RowKey>,
}

/// One named tensor of an episode's state.
#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    /// The field's name in messages.
    pub name: String,
    /// The shape of one episode's value.
    pub dims: Vec<usize>,
}

impl Field {
    /// The number of values that one episode has in the field.
    pub fn width(&self) -> usize {
        self.dims.iter().product()
    }
}

/// An instance of a tensor environment. It holds no episode: its methods record math on the states that they are given.
pub struct TensorEnvironment {
    /// The plugin's own spec.
    pub spec: Arc<Spec>,
    /// The fields that the plugin's `reset` gives.
    pub(super) own_fields: Vec<Field>,
    /// The group of each agent.
    pub(super) agents: Vec<Group>,
    instance: Instance,
    guest: Guest,
    /// Absent only during a call. Between calls it holds a graph that nothing uses.
    recorder: Option<Box<Recorder>>,
}

impl TensorEnvironment {
    /// Makes an instance, and finds its spec and the fields of its state.
    pub fn open(sandbox: &Sandbox, choice: &Choice) -> Result<Self> {
        // What is recorded must be the same in every instance, so WASI gives them all the same random numbers.
        let key = Key::new(0);
        let mut instance = choice.instantiate(sandbox, key)?;
        let guest = exported!(&mut instance, choice.plugin, tensor_environment)?;
        let json = instance.ask(|store| guest.call_open(store, &choice.options_json()))?;
        let spec = Arc::new(Spec::parse(&json).map_err(|problem| instance.blame(&problem))?);
        let policies = Policies { default: choice.clone(), overrides: Default::default() };
        let recorder = Some(Box::new(Recorder::new(sandbox, choice, &policies, &spec, key)?));
        let groups = spec.groups();
        let agents = groups.iter().flat_map(|group| std::iter::repeat_n(group.clone(), group.teams.len())).collect();
        let mut environment = Self { spec, own_fields: Vec::new(), agents, instance, guest, recorder };
        environment.require_repeatable(sandbox)?;
        Ok(environment)
    }

    /// Fails unless the plugin records the same twice. It will record into several graphs, which must agree.
    fn require_repeatable(&mut self, sandbox: &Sandbox) -> Result<()> {
        let first = self.rehearse(sandbox)?;
        if self.rehearse(sandbox).is_ok_and(|second| second.is_same_as(&first)) {
            return Ok(());
        }
        Err(self.blame("its methods record other rules when they are called again").help(
            "keep no tensor from one call to the next, as a cache does; change nothing but the state's own fields, \
             so no list and no global; and take random numbers from `draw` alone",
        ))
    }

    /// Finds the fields of the state, and records all the rules into a graph of their own.
    fn rehearse(&mut self, sandbox: &Sandbox) -> Result<Graph> {
        let mut graph = Graph::new(sandbox.limits.graph());
        graph.program("rules", View::Steps(usize::MAX))?;
        let mut zeros = |dims: Vec<usize>| graph.full(0.0, &Shape::new(Lead::Batch, dims));
        let task = zeros(Vec::new())?;
        let action = |agent: &Group| agent.spec.action.iter().map(|part| zeros(part.space.dims())).collect();
        let actions = self.agents.iter().map(action).collect::<sandlot_tensor::Result<Vec<Vec<_>>>>()?;
        let site = &mut Site { graph: &mut graph, live: &mut Vec::new(), lead: Lead::Batch, seed: None };
        self.own_fields = self.find_fields(site, task)?;
        let state = self.reset(site, task)?;
        for agent in 0..self.agents.len() {
            self.observe(site, &state, agent)?;
        }
        self.step(site, &state, &actions)?;
        self.metrics(site, &state)?;
        Ok(graph)
    }

    /// Records `reset`, to see what it gives.
    fn find_fields(&mut self, site: &mut Site, task: Tensor) -> Result<Vec<Field>> {
        let named = self.call(site, None, |guest, store| guest.call_reset(store, task.0))?;
        if named.len() > MAX_FIELDS {
            return Err(self.blame(&format!("its state has more than {MAX_FIELDS} fields; stack some into one tensor")));
        }
        let field = |(name, x): (String, u32)| {
            let shape = site.graph.shape(Tensor(x)).map_err(|error| self.blame(&error.to_string()))?;
            Ok(Field { name, dims: shape.dims })
        };
        named.into_iter().map(field).collect()
    }

    /// Lets the plugin record for the length of one call. `key` keys the random numbers that it draws.
    pub(super) fn call<T>(
        &mut self,
        site: &mut Site,
        key: Option<RowKey>,
        call: impl FnOnce(&Guest, &mut Store<Host>) -> wasmtime::Result<std::result::Result<T, Failure>>,
    ) -> Result<T> {
        let before = effects(site);
        site.graph.draw_by_row(Some(RowDraws { lead: site.lead, key }));
        self.exchange(site);
        let outcome = Recorder::lend(&mut self.recorder, &mut self.instance, |store| call(&self.guest, store));
        self.exchange(site);
        site.graph.draw_by_row(None);
        let warnings = self.recorder.as_mut().map(|recorder| std::mem::take(&mut recorder.remarks.warnings));
        self.instance.host().sandbox.runtime.warn_once(&warnings.unwrap_or_default());
        let value = outcome?;
        if effects(site) != before {
            let error = self.blame("it makes a variable or uses a program, which only algorithms and policies can");
            return Err(error.help("keep all that changes in the state that `reset` gives"));
        }
        Ok(value)
    }

    /// Swaps the site's graph with the recorder's.
    fn exchange(&mut self, site: &mut Site) {
        let recorder = self.recorder.as_mut().expect("every call takes the recorder back");
        std::mem::swap(&mut recorder.graph, site.graph);
        std::mem::swap(&mut recorder.live, site.live);
    }

    /// Draws an episode from the values of each field of its state.
    pub fn render(&mut self, mut state: Vec<Vec<f32>>) -> Result<Picture> {
        state.truncate(self.own_fields.len());
        let Drawn { width, height, pixels } = self.instance.ask(|store| self.guest.call_render(store, &state))?;
        Ok(Picture { width, height, pixels })
    }

    /// How messages name the plugin.
    pub fn title(&self) -> &str {
        &self.instance.title
    }

    /// An error that names the plugin.
    pub fn blame(&self, problem: &str) -> Error {
        self.instance.blame(problem)
    }
}

/// Counts all that a graph has beside its tensors, its constants and its live options.
fn effects(Site { graph, live, .. }: &Site) -> [usize; 3] {
    let of_program = |program| {
        let columns = graph.reads(program).into_iter().flatten().chain(graph.writes(program).into_iter().flatten());
        1 + columns.count()
    };
    let variables = graph.variables().iter().filter(|info| info.role != Role::Transient).count();
    [graph.programs().map(of_program).sum(), graph.assigned().count(), variables - live.len()]
}
