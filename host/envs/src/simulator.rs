//! The calls that step some slots, which an instance of a component, a [server](crate::servers) and a
//! [tensor environment](crate::tensor) all answer.

use sandlot_contract::{Error, Moment, Result, Results};
use sandlot_sandbox::{EnvironmentInstance, Lent, Picture, Start};

use crate::tensor::TensorSlots;

/// The arguments of a step, as the WIT package describes them.
#[derive(Default)]
pub(crate) struct StepArguments {
    pub actions: Vec<Vec<u8>>,
    pub upcoming: Vec<Start>,
    pub idle: Vec<u32>,
}

/// The calls of `wit/environment.wit`, as an instance or a server answers them. The caller must check their results.
pub(crate) trait Simulator: Send {
    /// Starts a server's process, without waiting for it.
    fn wake(&mut self) -> Result<()> {
        Ok(())
    }

    /// Waits until a server has made its environments.
    fn ready(&mut self) -> Result<()> {
        Ok(())
    }

    fn reset(&mut self, results: &mut Lent, starts: &[Start]) -> Result<()>;

    /// Sends a server its next step without waiting, so that several servers work at once. [`Simulator::step`] follows.
    fn send_step(&mut self, _: &StepArguments) {}

    fn step(&mut self, results: &mut Lent, arguments: &StepArguments) -> Result<()>;

    /// Whether a slot that has no upcoming start can stay at its episode's end.
    fn can_wait(&self) -> bool {
        false
    }

    /// The live options whose values change at this moment of the run.
    fn changes(&mut self, _moment: &Moment) -> Vec<(String, f64)> {
        Vec::new()
    }

    fn set(&mut self, _name: &str, _value: f64) -> Result<()> {
        Ok(())
    }

    fn saves(&self) -> bool {
        false
    }

    fn save(&mut self) -> Result<Vec<Vec<u8>>> {
        Ok(Vec::new())
    }

    fn load(&mut self, _states: &[Vec<u8>]) -> Result<()> {
        Err(self.blame("it cannot load a state"))
    }

    fn render(&mut self, slot: u32) -> Result<Picture>;

    fn blame(&self, problem: &str) -> Error;

    /// The simulator itself, if it runs a tensor environment.
    fn tensor_slots(&mut self) -> Option<&mut TensorSlots> {
        None
    }
}

impl Simulator for EnvironmentInstance {
    fn reset(&mut self, results: &mut Lent, starts: &[Start]) -> Result<()> {
        self.reset(results, starts)
    }

    fn step(&mut self, results: &mut Lent, StepArguments { actions, upcoming, idle }: &StepArguments) -> Result<()> {
        self.step(results, actions, upcoming, idle)
    }

    fn changes(&mut self, moment: &Moment) -> Vec<(String, f64)> {
        self.changes(moment)
    }

    fn set(&mut self, name: &str, value: f64) -> Result<()> {
        self.set(name, value)
    }

    fn saves(&self) -> bool {
        self.saves()
    }

    fn save(&mut self) -> Result<Vec<Vec<u8>>> {
        self.save()
    }

    fn load(&mut self, states: &[Vec<u8>]) -> Result<()> {
        self.load(states)
    }

    fn render(&mut self, slot: u32) -> Result<Picture> {
        self.render(slot)
    }

    fn blame(&self, problem: &str) -> Error {
        self.blame(problem)
    }
}

impl Simulator for TensorSlots {
    fn reset(&mut self, results: &mut Lent, starts: &[Start]) -> Result<()> {
        self.reset(held(results), starts)
    }

    fn step(&mut self, results: &mut Lent, StepArguments { actions, upcoming, idle }: &StepArguments) -> Result<()> {
        self.step(held(results), actions, upcoming, idle)
    }

    fn changes(&mut self, moment: &Moment) -> Vec<(String, f64)> {
        Self::changes(self, moment)
    }

    fn set(&mut self, name: &str, value: f64) -> Result<()> {
        self.set(name, value)
    }

    fn saves(&self) -> bool {
        true
    }

    fn save(&mut self) -> Result<Vec<Vec<u8>>> {
        Ok(Self::save(self))
    }

    fn load(&mut self, states: &[Vec<u8>]) -> Result<()> {
        self.load(states)
    }

    fn render(&mut self, slot: u32) -> Result<Picture> {
        self.render(slot)
    }

    fn blame(&self, problem: &str) -> Error {
        self.blame(problem)
    }

    fn tensor_slots(&mut self) -> Option<&mut TensorSlots> {
        Some(self)
    }
}

fn held(results: &mut Lent) -> &mut Results {
    results.as_mut().expect("results are away only during a call into a component")
}
