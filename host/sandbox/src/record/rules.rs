//! A tensor environment's rules, as the host completes them: with checked shapes, the time limit, and the ends of a
//! game's agents.
//!
//! A *state* here is the plugin's own fields, then the steps that the episode has taken, and in a game a last field
//! that is 1 for each agent whose episode has ended.

use sandlot_contract::{Part, Result};
use sandlot_tensor::{Binary, Fold, Graph, RowKey, Shape, Tensor};

use super::environment::{Field, Site, TensorEnvironment};

/// The count of an episode's steps starts again here, past which an `f32` cannot count.
const MAX_STEPS: u64 = 1 << 24;

/// What random numbers are drawn for. Each purpose has its own in every step. An agent's number is added to the last.
#[derive(Clone, Copy)]
enum Purpose {
    Step,
    Turns,
    Metrics,
    Observation,
}

/// What an agent sees.
pub struct Shown {
    /// Each part of its observation.
    pub observation: Vec<Tensor>,
    /// The mask of each masked part of its action, as ones and zeros.
    pub masks: Vec<Tensor>,
}

/// What a step leads to. All but the state are vectors with an entry for each agent.
pub struct Transition {
    /// The next state, in which no new episode has begun.
    pub state: Vec<Tensor>,
    /// The rewards.
    pub rewards: Tensor,
    /// 1 for each agent whose episode this step ends by the environment's rules.
    pub terminated: Tensor,
    /// 1 for each agent whose episode this step cuts short.
    pub truncated: Tensor,
    /// One number, which is 1 if the episode is now over for all agents.
    pub over: Tensor,
}

impl TensorEnvironment {
    /// The fields of a state.
    pub fn fields(&self) -> Vec<Field> {
        let steps = Field { name: "steps".into(), dims: Vec::new() };
        let out = self.spec.is_game().then(|| Field { name: "out".into(), dims: vec![self.agents.len()] });
        self.own_fields.iter().cloned().chain([steps]).chain(out).collect()
    }

    /// Records an episode's first state. `task` is the number of each row's task.
    pub fn reset(&mut self, site: &mut Site, task: Tensor) -> Result<Vec<Tensor>> {
        let named = self.call(site, site.seed, |guest, store| guest.call_reset(store, task.0))?;
        let mut state = self.own_state(site, "reset", named.into_iter().map(|(_, x)| x).collect())?;
        for Field { dims, .. } in self.fields().split_off(state.len()) {
            state.push(site.graph.full(0.0, &Shape::new(site.lead, dims))?);
        }
        Ok(state)
    }

    /// Records a vector that is 1 for each agent that acts in the next step.
    pub fn turns(&mut self, site: &mut Site, state: &[Tensor]) -> Result<Tensor> {
        let Some(out) = self.out(state) else { return Ok(site.graph.full(1.0, &Shape::new(site.lead, [1]))?) };
        let (own, key) = self.arguments(site, state, Purpose::Turns as u16)?;
        let turns = self.call(site, key, |guest, store| guest.call_turns(store, &own))?;
        self.require_count("turns", "turns", turns.len(), self.agents.len())?;
        let turns = self.of_agents(site, "whether an agent has the turn", turns.into_iter())?;
        let turns = truth(site.graph, turns)?;
        unless(site.graph, out, turns)
    }

    /// Records what an agent sees.
    pub fn observe(&mut self, site: &mut Site, state: &[Tensor], agent: usize) -> Result<Shown> {
        let spec = self.agents[agent].spec.clone();
        let (own, key) = self.arguments(site, state, Purpose::Observation as u16 + agent as u16)?;
        let view = self.call(site, key, |guest, store| guest.call_observe(store, &own, agent as u32))?;
        self.require_count("observe", "parts of the observation", view.observation.len(), spec.observation.len())?;
        self.require_count("observe", "masks", view.masks.len(), spec.masked().count())?;
        let mut shown = Shown { observation: Vec::new(), masks: Vec::new() };
        for (Part { name, space, .. }, x) in spec.observation.iter().zip(view.observation) {
            shown.observation.push(self.fit(site, &format!("the observation `{name}`"), x, &space.dims())?);
        }
        for (part, x) in spec.masked().zip(view.masks) {
            let mask = self.fit(site, &format!("the mask of `{}`", part.name), x, &[part.mask_width()])?;
            shown.masks.push(truth(site.graph, mask)?);
        }
        Ok(shown)
    }

    /// Records a step. `actions` has each part of each agent's action, in the shape of its space.
    pub fn step(&mut self, site: &mut Site, state: &[Tensor], actions: &[Vec<Tensor>]) -> Result<Transition> {
        let actions = self.actions_on_turn(site, state, actions)?;
        let (own, key) = self.arguments(site, state, Purpose::Step as u16)?;
        let stepped = self.call(site, key, |guest, store| guest.call_step(store, &own, &actions))?;
        let (mut next, outcomes) = (self.own_state(site, "step", stepped.state)?, stepped.outcomes);
        self.require_count("step", "outcomes", outcomes.len(), self.agents.len())?;
        let rewards = self.of_agents(site, "the reward", outcomes.iter().map(|own| own.reward))?;
        let terminated = self.of_agents(site, "`terminated`", outcomes.iter().map(|own| own.terminated))?;
        let truncated = self.of_agents(site, "`truncated`", outcomes.iter().map(|own| own.truncated))?;

        let (steps, out_of_time) = self.count_step(site.graph, state[next.len()])?;
        next.push(steps);
        let graph = &mut *site.graph;
        let one = graph.scalar(1.0)?;
        let mut each = [rewards, truth(graph, terminated)?, graph.select(truncated, one, out_of_time)?];
        let mut ended = graph.binary(Binary::Max, each[1], each[2])?;
        if let Some(out) = self.out(state) {
            for x in &mut each {
                *x = unless(graph, out, *x)?;
            }
            ended = graph.binary(Binary::Max, out, ended)?;
            next.push(ended);
        }
        let (count, all) = (graph.reduce(Fold::Sum, ended, 0)?, graph.scalar(self.agents.len() as f32)?);
        let [rewards, terminated, truncated] = each;
        Ok(Transition { state: next, rewards, terminated, truncated, over: graph.binary(Binary::Equal, count, all)? })
    }

    /// Records each of the spec's metrics, for episodes that have ended in this state.
    pub fn metrics(&mut self, site: &mut Site, state: &[Tensor]) -> Result<Vec<Tensor>> {
        let (own, key) = self.arguments(site, state, Purpose::Metrics as u16)?;
        let metrics = self.call(site, key, |guest, store| guest.call_metrics(store, &own))?;
        self.require_count("metrics", "metrics", metrics.len(), self.spec.metrics.len())?;
        let named = self.spec.metrics.iter().zip(metrics);
        named.map(|(name, x)| self.fit(site, &format!("the metric `{name}`"), x, &[])).collect()
    }

    /// Joins the fields of a state into one vector.
    pub fn pack(&self, graph: &mut Graph, state: &[Tensor]) -> Result<Tensor> {
        let flat = self.fields().into_iter().zip(state).map(|(field, &x)| graph.reshape(x, &[field.width()]));
        let flat = flat.collect::<sandlot_tensor::Result<Vec<_>>>()?;
        Ok(graph.concat(&flat, 0)?)
    }

    /// The size of the vector that [`TensorEnvironment::pack`] makes.
    pub fn packed_size(&self) -> usize {
        self.fields().iter().map(Field::width).sum()
    }

    /// Splits a vector that [`TensorEnvironment::pack`] has made into the fields of a state.
    pub(super) fn unpack(&self, graph: &mut Graph, packed: Tensor) -> Result<Vec<Tensor>> {
        let mut end = 0;
        let field = |field: Field| {
            end += field.width();
            let flat = graph.slice(packed, 0, end - field.width(), field.width())?;
            Ok(graph.reshape(flat, &field.dims)?)
        };
        self.fields().into_iter().map(field).collect()
    }

    /// In a game, the field that is 1 for each agent whose episode has ended.
    fn out(&self, state: &[Tensor]) -> Option<Tensor> {
        state.get(self.own_fields.len() + 1).copied()
    }

    /// The handles of the plugin's own fields, and the key of the random numbers for a purpose in this state's step.
    fn arguments(&self, site: &mut Site, state: &[Tensor], purpose: u16) -> Result<(Vec<u32>, Option<RowKey>)> {
        let (own, rest) = state.split_at(self.own_fields.len());
        let key = site.seed.map(|seed| site.graph.derive_key(seed, purpose, rest[0])).transpose()?;
        Ok((own.iter().map(|x| x.0).collect(), key))
    }

    /// The handles of the agents' actions, with zeros for each agent that does not have the turn.
    fn actions_on_turn(&mut self, site: &mut Site, state: &[Tensor], actions: &[Vec<Tensor>]) -> Result<Vec<Vec<u32>>> {
        let turns = self.turns(site, state)?;
        let (graph, mut all) = (&mut *site.graph, Vec::new());
        for (agent, parts) in actions.iter().enumerate() {
            let turn = graph.slice(turns, 0, agent, 1)?;
            let (turn, zero) = (graph.reshape(turn, &[])?, graph.scalar(0.0)?);
            all.push(parts.iter().map(|&x| Ok(graph.select(turn, x, zero)?.0)).collect::<Result<_>>()?);
        }
        Ok(all)
    }

    /// The count of steps after one more, and whether that has reached the time limit.
    fn count_step(&self, graph: &mut Graph, steps: Tensor) -> Result<(Tensor, Tensor)> {
        let limit = self.spec.time_limit.unwrap_or(MAX_STEPS);
        if limit > MAX_STEPS {
            let error = self.blame(&format!("its time limit is {limit}, and a tensor counts only to {MAX_STEPS}"));
            return Err(error.help("lower the limit, or have none"));
        }
        let (one, limit) = (graph.scalar(1.0)?, graph.scalar(limit as f32)?);
        let steps = graph.binary(Binary::Add, steps, one)?;
        let reached = graph.binary(Binary::LessEqual, limit, steps)?;
        match self.spec.time_limit {
            Some(_) => Ok((steps, reached)),
            None => Ok((unless(graph, reached, steps)?, graph.scalar(0.0)?)),
        }
    }

    /// Checks the fields that `function` has given against those of the first `reset`. One number fills a whole field.
    fn own_state(&self, site: &mut Site, function: &str, given: Vec<u32>) -> Result<Vec<Tensor>> {
        self.require_count(function, "fields of the state", given.len(), self.own_fields.len())?;
        let field = |(Field { name, dims }, x): (&Field, u32)| {
            let is_number = site.graph.shape(Tensor(x)).is_ok_and(|shape| shape.dims.is_empty());
            let x = self.fit(site, &format!("`{name}` after `{function}`"), x, if is_number { &[] } else { dims })?;
            Ok(site.graph.broadcast(x, &Shape::new(site.lead, &**dims))?)
        };
        self.own_fields.iter().zip(given).map(field).collect()
    }

    /// Makes a vector of one number for each agent.
    fn of_agents(&self, site: &mut Site, what: &str, each: impl Iterator<Item = u32>) -> Result<Tensor> {
        let each = each.map(|x| self.fit(site, what, x, &[1])).collect::<Result<Vec<_>>>()?;
        Ok(site.graph.concat(&each, 0)?)
    }

    /// Gives a tensor from the plugin the shape `dims` for every row. It must have that shape, or be a flat list of as
    /// many values.
    fn fit(&self, Site { graph, lead, .. }: &mut Site, what: &str, x: u32, dims: &[usize]) -> Result<Tensor> {
        let shape = graph.shape(Tensor(x)).map_err(|error| self.blame(&format!("{what}: {error}")))?;
        let wanted = Shape::new(*lead, dims);
        let is_flat = shape.width() == wanted.width() && (shape.dims.len() == 1 || shape.width() == 1);
        if shape.lead > *lead || !(shape.dims == dims || is_flat) {
            let needed = if wanted.width() == 1 { "one number".into() } else { format!("the shape {dims:?}") };
            let error = self.blame(&format!("{what} is {shape}, where each environment needs {needed}"));
            let help =
                "to reduce one episode's values use `sum_along` and its like, since `sum()` reduces over episodes";
            return Err(if shape.lead < *lead && wanted.width() == 1 { error.help(help) } else { error });
        }
        let x = graph.reshape(Tensor(x), dims)?;
        Ok(graph.broadcast(x, &wanted)?)
    }

    fn require_count(&self, function: &str, what: &str, given: usize, wanted: usize) -> Result<()> {
        if given == wanted {
            return Ok(());
        }
        Err(self.blame(&format!("`{function}` gave {given} {what}, where there must be {wanted}")))
    }
}

/// 1 where `x` is not zero, else 0.
fn truth(graph: &mut Graph, x: Tensor) -> Result<Tensor> {
    let (one, zero) = (graph.scalar(1.0)?, graph.scalar(0.0)?);
    Ok(graph.select(x, one, zero)?)
}

/// Zero where the condition holds, else `x`.
fn unless(graph: &mut Graph, condition: Tensor, x: Tensor) -> Result<Tensor> {
    let zero = graph.scalar(0.0)?;
    Ok(graph.select(condition, zero, x)?)
}
