//! Records a step that also begins the next episode wherever one ends, so that a device can go on without the host.

use std::sync::Arc;

use sandlot_contract::{Result, Spec};
use sandlot_sandbox::TensorEnvironment;
use sandlot_tensor::{Column, Dtype, Lead, Shape, Table, TableMut, Tensor};

use super::programs::{Draft, ShownColumn, StepColumns};
use super::slots::{pack_rows, unpack_rows};

/// The columns of a program that takes a step of one agent, and begins a new episode in each row where that ends one.
///
/// A device cannot pick out the rows that have ended, so the program computes a reset for every row and selects.
pub struct EndlessColumns {
    /// The columns of the step itself. Its `shown` are what the step has led to, also at an episode's end.
    pub step: StepColumns,
    /// The inputs that hold the seed of each row's next episode.
    pub upcoming: [Column; 2],
    /// For the seed and each field of the state: the column that has it for the next step, and the step's input.
    pub carried: Vec<[Column; 2]>,
    /// What the agent is shown before the next step.
    pub shown: Vec<ShownColumn>,
}

impl EndlessColumns {
    pub(super) fn record(
        draft: &mut Draft,
        rules: &mut TensorEnvironment,
        spec: &Arc<Spec>,
        action: Vec<Tensor>,
    ) -> Result<Self> {
        let (step, program) = (draft.record_step(rules, spec, &[action])?, draft.program);
        let (upcoming, fresh_seed) = draft.seed("upcoming")?;
        let no_task = draft.graph.full(0.0, &Shape::new(Lead::Batch, []))?;
        let fresh_state = rules.reset(&mut draft.site(fresh_seed), no_task)?;

        let graph = &mut draft.graph;
        let ending = graph.written(program, step.endings[0])?;
        let has_ended = graph.reshape(ending, &[])?;
        let mut going_on = Vec::new();
        for column in step.seed {
            going_on.push(graph.read(program, &graph.column_spec(column).name.clone())?);
        }
        for &column in &step.next_state {
            going_on.push(graph.written(program, column)?);
        }
        let (mut after, mut carried) = (Vec::new(), Vec::new());
        let fresh = fresh_seed.into_iter().chain(fresh_state);
        for (index, ((fresh, old), &input)) in fresh.zip(going_on).zip(step.seed.iter().chain(&step.state)).enumerate()
        {
            after.push(draft.graph.select(has_ended, fresh, old)?);
            carried.push([draft.output(&format!("after.{index}"), Dtype::F32, after[index])?, input]);
        }
        let shown = draft.show(rules, spec, "after.", [after[0], after[1]], &after[2..])?;
        Ok(Self { step, upcoming, carried, shown })
    }

    fn saved(&self) -> Vec<Column> {
        self.carried.iter().map(|&[_, input]| input).collect()
    }

    /// The state of each row's episode, as [`Environments::load`](crate::Environments::load) takes it.
    pub fn save(&self, table: &Table) -> Vec<Vec<u8>> {
        pack_rows(table, &self.saved())
    }

    /// Fills the program's inputs with the states that [`Environments::save`](crate::Environments::save) gave.
    pub fn load(&self, table: TableMut, states: &[Vec<u8>]) {
        unpack_rows(table, &self.saved(), states);
    }
}
