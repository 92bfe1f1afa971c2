//! Records a tensor environment's two programs, and names the columns that they read and write.

use std::sync::Arc;

use sandlot_contract::{Result, Spec};
use sandlot_sandbox::{Field, LiveVariable, Site, TensorEnvironment, Transition};
use sandlot_tensor::{Binary, Column, Dtype, Fold, Graph, GraphLimits, Lead, Program, Tensor, View};

/// The bit of an ending that says `terminated`.
pub const TERMINATED: i32 = 1;
/// The bit of an ending that says `truncated`.
pub const TRUNCATED: i32 = 2;

/// A column of what agents see: a part of an observation, a mask, or a game's turns.
pub struct ShownColumn {
    /// The group of agents that it is for.
    pub group: usize,
    /// The column's name among an environment's results.
    pub name: String,
    /// Its name among the results that are delivered for the episodes that have ended, if it is one of those.
    pub final_name: Option<String>,
    /// The type in which it is delivered. Programs cannot write bytes, so the column holds those as `i32`.
    pub dtype: Dtype,
    /// The column.
    pub column: Column,
}

/// A graph with a program that is being recorded.
pub struct Draft {
    /// The graph.
    pub graph: Graph,
    /// The program, whose rows are environments.
    pub program: Program,
    /// The graph's variables that follow live options.
    pub live: Vec<LiveVariable>,
}

/// The columns of the program that begins episodes. The first two are its inputs.
pub(super) struct ResetColumns {
    pub seed: [Column; 2],
    pub task: Column,
    pub state: Vec<Column>,
    pub shown: Vec<ShownColumn>,
}

/// The columns of the program that takes a step. It reads the first two, and writes the others.
pub struct StepColumns {
    pub(super) seed: [Column; 2],
    pub(super) state: Vec<Column>,
    pub(super) next_state: Vec<Column>,
    /// For each group: the parts of its observation, its masks, and in a game its turns.
    pub shown: Vec<ShownColumn>,
    /// For each group, its agents' rewards.
    pub rewards: Vec<Column>,
    /// For each group, the bits [`TERMINATED`] and [`TRUNCATED`] of its agents. In a game, those of whole episodes follow.
    pub endings: Vec<Column>,
    /// Each of the spec's metrics, which mean something only where an episode has ended.
    pub metrics: Vec<Column>,
}

impl Draft {
    /// An empty graph with an empty program.
    pub(super) fn new(limits: GraphLimits, name: &str) -> Result<Self> {
        let mut graph = Graph::new(limits);
        Ok(Self { program: graph.program(name, View::Steps(usize::MAX))?, graph, live: Vec::new() })
    }

    /// Declares a column, and has the program read it.
    fn input(&mut self, name: &str, dtype: Dtype, dims: &[usize]) -> Result<(Column, Tensor)> {
        let name = format!("env#{name}");
        Ok((self.graph.declare(&name, dtype, dims)?, self.graph.read(self.program, &name)?))
    }

    /// Declares a column, and has the program write it.
    pub(super) fn output(&mut self, name: &str, dtype: Dtype, x: Tensor) -> Result<Column> {
        let (name, dims) = (format!("env#{name}"), self.graph.shape(x)?.dims);
        self.graph.declare(&name, programs_type(dtype), &dims)?;
        Ok(self.graph.write(self.program, &name, x)?)
    }

    /// Declares the two columns of a seed, and has the program read them.
    pub(super) fn seed(&mut self, name: &str) -> Result<([Column; 2], [Tensor; 2])> {
        let mut operand = |index: usize| self.input(&format!("{name}.{index}"), Dtype::F32, &[]);
        let (first, second) = (operand(0)?, operand(1)?);
        Ok(([first.0, second.0], [first.1, second.1]))
    }

    pub(super) fn site(&mut self, seed: [Tensor; 2]) -> Site<'_> {
        Site { graph: &mut self.graph, live: &mut self.live, lead: Lead::Batch, seed: Some(seed) }
    }

    fn write_state(&mut self, state: &[Tensor]) -> Result<Vec<Column>> {
        state.iter().enumerate().map(|(index, &x)| self.output(&format!("next.{index}"), Dtype::F32, x)).collect()
    }

    /// Has the program read a column for each part of each group's action. Returns those, and each agent's parts.
    pub(super) fn read_actions(&mut self, spec: &Arc<Spec>) -> Result<(Vec<Column>, Vec<Vec<Tensor>>)> {
        let (mut columns, mut actions) = (Vec::new(), Vec::new());
        for group in spec.groups() {
            let (mut own, agents) = (vec![Vec::new(); group.teams.len()], group.teams.len());
            for part in &group.spec.action {
                let name = format!("{}/action.{}", group.name, part.name);
                let (column, all) = self.input(&name, part.space.dtype(), &[agents, part.width()])?;
                columns.push(column);
                for (agent, parts) in own.iter_mut().enumerate() {
                    let row = self.graph.slice(all, 0, agent, 1)?;
                    parts.push(self.graph.reshape(row, &part.space.dims())?);
                }
            }
            actions.extend(own);
        }
        Ok((columns, actions))
    }

    /// Records the beginning of an episode in every row.
    pub(super) fn record_reset(&mut self, rules: &mut TensorEnvironment, spec: &Arc<Spec>) -> Result<ResetColumns> {
        let ((seed, key), (task, number)) = (self.seed("seed")?, self.input("task", Dtype::I32, &[])?);
        let state = rules.reset(&mut self.site(key), number)?;
        Ok(ResetColumns {
            seed,
            task,
            state: self.write_state(&state)?,
            shown: self.show(rules, spec, "", key, &state)?,
        })
    }

    /// Records a step with these parts of each agent's action.
    pub(super) fn record_step(
        &mut self,
        rules: &mut TensorEnvironment,
        spec: &Arc<Spec>,
        actions: &[Vec<Tensor>],
    ) -> Result<StepColumns> {
        let (seed, key) = self.seed("seed")?;
        let read =
            |(index, Field { dims, .. }): (usize, Field)| self.input(&format!("state.{index}"), Dtype::F32, &dims);
        let (state, before): (Vec<_>, Vec<_>) =
            rules.fields().into_iter().enumerate().map(read).collect::<Result<_>>()?;
        let transition = rules.step(&mut self.site(key), &before, actions)?;
        let (rewards, endings) = self.write_outcomes(spec, &transition)?;
        let metrics = rules.metrics(&mut self.site(key), &transition.state)?;
        let metric = |(name, x): (&String, Tensor)| self.output(&format!("metric.{name}"), Dtype::F32, x);
        Ok(StepColumns {
            metrics: spec.metrics.iter().zip(metrics).map(metric).collect::<Result<_>>()?,
            next_state: self.write_state(&transition.state)?,
            shown: self.show(rules, spec, "", key, &transition.state)?,
            seed,
            state,
            rewards,
            endings,
        })
    }

    /// Writes each group's rewards and endings, and then a game's own endings.
    fn write_outcomes(&mut self, spec: &Arc<Spec>, step: &Transition) -> Result<(Vec<Column>, Vec<Column>)> {
        let graph = &mut self.graph;
        let (terminated, truncated) = (graph.scalar(TERMINATED as f32)?, graph.scalar(TRUNCATED as f32)?);
        let cut = graph.binary(Binary::Mul, step.truncated, truncated)?;
        let bits = graph.binary(Binary::Add, step.terminated, cut)?;
        let (mut rewards, mut endings, mut first) = (Vec::new(), Vec::new(), 0);
        for group in spec.groups() {
            let (name, agents) = (&group.name, group.teams.len());
            let (reward, ending) =
                (self.graph.slice(step.rewards, 0, first, agents)?, self.graph.slice(bits, 0, first, agents)?);
            rewards.push(self.output(&format!("{name}/reward"), Dtype::F32, reward)?);
            endings.push(self.output(&format!("{name}/ending"), Dtype::I32, ending)?);
            first += agents;
        }
        if spec.is_game() {
            let any_cut = self.graph.reduce(Fold::Max, step.truncated, 0)?;
            let kind = self.graph.select(any_cut, truncated, terminated)?;
            let ending = self.graph.binary(Binary::Mul, step.over, kind)?;
            endings.push(self.output("ending", Dtype::I32, ending)?);
        }
        Ok((rewards, endings))
    }

    /// Writes what every agent sees in a state, to columns whose names start with `stage`. `spec` may have the state
    /// itself as its observations' last part.
    pub(super) fn show(
        &mut self,
        rules: &mut TensorEnvironment,
        spec: &Arc<Spec>,
        stage: &str,
        key: [Tensor; 2],
        state: &[Tensor],
    ) -> Result<Vec<ShownColumn>> {
        let packed = spec.shows_state().then(|| rules.pack(&mut self.graph, state)).transpose()?;
        let (turns, mut shown, mut first) = (rules.turns(&mut self.site(key), state)?, Vec::new(), 0);
        for (index, group) in spec.groups().iter().enumerate() {
            let (agents, prefix) =
                (group.teams.len(), if spec.is_game() { format!("{}/", group.name) } else { String::new() });
            let parts = group.spec.observation.iter().map(|part| (["obs", "final"], &part.name, part.space.dtype()));
            let masks = group.spec.masked().map(|part| (["mask", "final_mask"], &part.name, Dtype::U8));
            let mut views = Vec::new();
            for agent in first..first + agents {
                let view = rules.observe(&mut self.site(key), state, agent)?;
                views.push(Vec::from_iter(view.observation.into_iter().chain(packed).chain(view.masks)));
            }
            for (position, (kinds, part, dtype)) in parts.chain(masks).enumerate() {
                let [name, final_name] = kinds.map(|kind| format!("{prefix}{kind}.{part}"));
                let rows = self.join(views.iter().map(|view| view[position]))?;
                let column = self.output(&format!("{stage}{name}"), dtype, rows)?;
                shown.push(ShownColumn { group: index, name, final_name: Some(final_name), dtype, column });
            }
            if spec.is_game() {
                let (name, own) = (format!("{prefix}turn"), self.graph.slice(turns, 0, first, agents)?);
                let column = self.output(&format!("{stage}{name}"), Dtype::U8, own)?;
                shown.push(ShownColumn { group: index, name, final_name: None, dtype: Dtype::U8, column });
            }
            first += agents;
        }
        Ok(shown)
    }

    /// Puts the agents' values one after another, as the rows of a group lie in its results.
    fn join(&mut self, each: impl Iterator<Item = Tensor>) -> Result<Tensor> {
        let flat = each.map(|x| self.graph.reshape(x, &[self.graph.shape(x)?.width()]));
        let flat = flat.collect::<sandlot_tensor::Result<Vec<_>>>()?;
        Ok(self.graph.concat(&flat, 0)?)
    }
}

/// The type of the column in which a program writes values of this type.
fn programs_type(dtype: Dtype) -> Dtype {
    if dtype == Dtype::U8 { Dtype::I32 } else { dtype }
}
