//! Programs: what to compute from experience, and where the results go.

use std::ops::Deref;

use crate::bindings::{acting, programs};
use crate::plugin::granted;
use crate::spec::Part;
use crate::tensor::{Tensor, recorded};
use crate::variable::Variable;

/// Runs once for each minibatch. Its effects take place together, at its end.
#[derive(Debug, Clone, Copy)]
pub struct Program(pub(crate) u32, Option<u32>);

impl Program {
    /// A program that sees the whole batch at once, as `[time, batch]`.
    #[track_caller]
    pub fn over_batch(name: &str) -> Self {
        Self(granted(programs::over_batch(name)), None)
    }

    /// A program that sees minibatches of `count` steps, as `[batch]`.
    #[track_caller]
    pub fn over_steps(name: &str, count: u32) -> Self {
        Self(granted(programs::over_steps(name, count)), None)
    }

    /// A program that sees minibatches of `count` sequences of `length` steps, as `[time, batch]`.
    #[track_caller]
    pub fn over_sequences(name: &str, length: u32, count: u32) -> Self {
        Self(granted(programs::over_sequences(name, length, count)), None)
    }

    /// The same program, but reading the columns of one of a team's agents, for an algorithm with the ability `"team"`.
    ///
    /// Such an algorithm's batch has a row for each environment, and its column `team.NAME` has `NAME` for each agent
    /// along the first axis. Where an agent has left, its `valid` is 0.
    #[must_use]
    pub fn of_agent(self, agent: u32) -> Self {
        Self(self.0, Some(agent))
    }

    pub(crate) fn is_of_agent(self) -> bool {
        self.1.is_some()
    }

    /// A column: one of the host's, such as `reward`, or one that another program writes.
    #[track_caller]
    pub fn read(self, column: &str) -> Tensor {
        match self.1 {
            Some(agent) => recorded(programs::read(self.0, &format!("team.{column}"))).at(0, agent as _),
            None => recorded(programs::read(self.0, column)),
        }
    }

    /// The column `PREFIX.PART` of each part. The host's prefixes are `obs`, `next`, `action` and `mask`.
    #[track_caller]
    pub fn read_parts(self, prefix: &str, parts: &[Part]) -> Vec<Tensor> {
        parts.iter().map(|part| self.read(&format!("{prefix}.{}", part.name))).collect()
    }

    /// Stores a value for each row, for other programs to read.
    #[track_caller]
    pub fn write(self, column: &str, x: Tensor) {
        granted(programs::write(self.0, column, x.0));
    }

    /// Gives a variable a new value.
    #[track_caller]
    pub fn assign(self, variable: Variable, x: impl Into<Tensor>) {
        granted(programs::assign(self.0, variable.0, x.into().0));
    }

    /// Adds a number to a metric, which is logged as the mean of those added.
    #[track_caller]
    pub fn report(self, name: &str, x: Tensor) {
        granted(programs::report(self.0, name, x.0, None));
    }

    /// Like [`Program::report`], but only while `condition` is not zero.
    #[track_caller]
    pub fn report_if(self, condition: Tensor, name: &str, x: Tensor) {
        granted(programs::report(self.0, name, x.0, Some(condition.0)));
    }
}

/// The program that chooses actions. What it writes is stored with each step.
#[derive(Debug, Clone, Copy)]
pub struct Acting(Program);

impl Acting {
    /// The run's acting program.
    #[track_caller]
    pub fn program() -> Self {
        Self(Program(granted(acting::get_program()), None))
    }

    /// Values that each agent keeps from step to step; zeros when an episode starts.
    #[track_caller]
    pub fn state(self, name: &str, dims: &[u32]) -> Tensor {
        recorded(acting::state(name, dims))
    }

    /// Sets the value that a state will have at the agent's next step.
    #[track_caller]
    pub fn carry(self, name: &str, next: Tensor) {
        granted(acting::carry(name, next.0));
    }

    /// Sets one part of the action, for exploring and for greedy play. The host clamps a box to its bounds.
    #[track_caller]
    pub fn act(self, part: &str, exploring: Tensor, greedy: Tensor) {
        granted(acting::act(part, exploring.0, greedy.0));
    }

    /// 1 when exploring, 0 when greedy.
    #[track_caller]
    pub fn exploring(self) -> Tensor {
        recorded(acting::exploring())
    }
}

impl Deref for Acting {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.0
    }
}
