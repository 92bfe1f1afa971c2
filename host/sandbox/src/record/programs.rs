//! The `programs` and `optimizers` imports.

use sandlot_contract::ensure;
use sandlot_tensor::{Method, Optimizer, Program, Step, Tensor, Variable, View};

use super::{Answer, Recorder, refusal};
use crate::bindings::imports::{optimizers, programs};
use crate::instance::Host;

impl Host {
    fn program(&mut self, name: &str, view: View) -> Answer<u32> {
        Ok(self.graph(|graph| graph.program(name, view))?.0)
    }

    fn optimizer(&mut self, name: &str, parameters: Vec<u32>, method: Method) -> Answer<u32> {
        let parameters: Vec<_> = parameters.into_iter().map(Variable).collect();
        Ok(self.graph(|graph| graph.optimizer(name, method, &parameters))?.0)
    }
}

impl Recorder {
    /// In a learner's program of an algorithm that sees teams: declares a column `team.NAME` when it is first read, and
    /// refuses a column that has a row for each agent.
    fn prepare_for_team(&mut self, program: Program, name: &str) -> Answer<()> {
        let (Some(size), Self { graph, columns, acting, .. }) = (self.team_size, self) else { return Ok(()) };
        match (graph.find_column(name), name.strip_prefix("team.").and_then(|own| graph.find_column(own))) {
            (None, Some(own)) if program != *acting && own != columns.chance => {
                let (dtype, dims) =
                    (graph.column_spec(own).dtype, [&[size], &graph.column_spec(own).dims[..]].concat());
                columns.team.push((graph.declare(name, dtype, &dims).map_err(refusal)?, own));
            }
            (Some(column), None) if program != *acting && column != columns.chance => {
                let is_written = |other| graph.writes(other).is_ok_and(|mut writes| writes.any(|own| own == column));
                let is_learners = graph.programs().filter(|other| other != acting).any(is_written);
                ensure!(is_learners, "`read`: with the ability `team`, a learner reads `{name}` as `team.{name}`");
            }
            (Some(_), Some(_)) => {
                ensure!(program != *acting, "`read`: the acting program cannot read a team's column, such as `{name}`");
            }
            _ => {}
        }
        Ok(())
    }
}

impl programs::Host for Host {
    fn over_batch(&mut self, name: String) -> Answer<u32> {
        self.program(&name, View::Whole)
    }

    fn over_steps(&mut self, name: String, count: u32) -> Answer<u32> {
        self.program(&name, View::Steps(count as usize))
    }

    fn over_sequences(&mut self, name: String, length: u32, count: u32) -> Answer<u32> {
        self.program(&name, View::Sequences { length: length as usize, count: count as usize })
    }

    fn read(&mut self, program: u32, column: String) -> Answer<u32> {
        let recorder = self.recorder()?;
        recorder.prepare_for_team(Program(program), &column)?;
        let x = recorder.graph.read(Program(program), &column).map_err(refusal)?;
        recorder.current = Program(program);
        Ok(x.0)
    }

    fn write(&mut self, program: u32, column: String, x: u32) -> Answer<()> {
        let Recorder { graph, acting, .. } = self.recorder()?;
        // Each column has one source, the actors or the learner, so that neither overwrites the other.
        if let Some(known) = graph.find_column(&column) {
            let mut learners = graph.programs().filter(|other| other != acting && Program(program) != *acting);
            let shared =
                learners.any(|other| graph.writes(other).is_ok_and(|mut writes| writes.any(|own| own == known)));
            ensure!(shared, "`write`: the column `{column}` is filled elsewhere; choose another name");
        }
        graph.write(Program(program), &column, Tensor(x)).map(drop).map_err(refusal)
    }

    fn assign(&mut self, program: u32, variable: u32, x: u32) -> Answer<()> {
        self.graph(|graph| graph.assign(Program(program), Variable(variable), Tensor(x)))
    }

    fn report(&mut self, program: u32, name: String, x: u32, when: Option<u32>) -> Answer<()> {
        self.graph(|graph| graph.report(Program(program), &name, Tensor(x), when.map(Tensor)))
    }
}

impl optimizers::Host for Host {
    fn adam(
        &mut self,
        name: String,
        parameters: Vec<u32>,
        beta1: f64,
        beta2: f64,
        epsilon: f64,
        weight_decay: f64,
    ) -> Answer<u32> {
        self.optimizer(&name, parameters, Method::Adam { betas: [beta1, beta2], epsilon, weight_decay })
    }

    fn rmsprop(&mut self, name: String, parameters: Vec<u32>, decay: f64, epsilon: f64, momentum: f64) -> Answer<u32> {
        self.optimizer(&name, parameters, Method::RmsProp { decay, epsilon, momentum })
    }

    fn sgd(&mut self, name: String, parameters: Vec<u32>, momentum: f64) -> Answer<u32> {
        self.optimizer(&name, parameters, Method::Sgd { momentum })
    }

    fn minimize(
        &mut self,
        program: u32,
        optimizer: u32,
        loss: u32,
        rate: u32,
        max_norm: Option<u32>,
        gate: Option<u32>,
    ) -> Answer<u32> {
        let step =
            Step { loss: Tensor(loss), rate: Tensor(rate), max_norm: max_norm.map(Tensor), gate: gate.map(Tensor) };
        self.record(|graph| graph.minimize(Program(program), Optimizer(optimizer), step))
    }
}
