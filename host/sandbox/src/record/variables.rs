//! The `variables` import.

use sandlot_contract::ensure;
use sandlot_tensor::{Init, Role, Tensor, Variable};

use super::{Answer, LiveVariable, Recorder, refusal, sizes};
use crate::bindings::imports::variables;
use crate::instance::Host;

impl Host {
    fn variable(&mut self, role: Role, name: &str, dims: &[u32], init: variables::Init) -> Answer<u32> {
        let caller = self.recorder()?.caller();
        ensure!(caller.applying.is_none(), "`{name}` is made while a network is applied; make it in `create`");
        ensure!(!name.contains('#'), "`{name}` has a `#`, which only the host's names may");
        let name = format!("{}{name}", caller.prefix);
        let init = match init {
            variables::Init::Fill(value) => Init::Fill(value),
            variables::Init::Values(values) => Init::Values(values),
            variables::Init::Uniform(bound) => Init::Uniform(bound),
            variables::Init::Normal(deviation) => Init::Normal(deviation),
            variables::Init::Orthogonal(gain) => Init::Orthogonal(gain),
            variables::Init::CopyOf(other) => Init::CopyOf(Variable(other)),
        };
        Ok(self.graph(|graph| graph.variable(&name, role, &sizes(dims), init))?.0)
    }
}

impl variables::Host for Host {
    fn parameter(&mut self, name: String, dims: Vec<u32>, init: variables::Init) -> Answer<u32> {
        self.variable(Role::Parameter, &name, &dims, init)
    }

    fn statistic(&mut self, name: String, dims: Vec<u32>, init: variables::Init) -> Answer<u32> {
        self.variable(Role::Statistic, &name, &dims, init)
    }

    fn progress(&mut self, name: String, dims: Vec<u32>, init: variables::Init) -> Answer<u32> {
        self.variable(Role::Progress, &name, &dims, init)
    }

    fn read(&mut self, variable: u32) -> Answer<u32> {
        let variable = self.recorder()?.stand_in(Variable(variable));
        self.record(|graph| Ok(graph.info(variable)?.value))
    }

    fn learning(&mut self) -> Answer<u32> {
        Ok(self.recorder()?.learning()?.0)
    }

    fn keep(&mut self, variable: u32, x: u32) -> Answer<()> {
        self.recorder()?.keep(Variable(variable), Tensor(x))
    }

    fn live_option(&mut self, name: String) -> Answer<u32> {
        let variable = self.recorder()?.live_variable(&name)?;
        self.record(|graph| Ok(graph.info(variable)?.value))
    }
}

impl Recorder {
    fn live_variable(&mut self, name: &str) -> Answer<Variable> {
        let choice = &self.caller().choice;
        let key = format!("{}.{name}", choice.section);
        if let Some(known) = self.live.iter().find(|live| live.schedule.key == key) {
            return Ok(known.variable);
        }
        let found = choice.schedules().find(|(option, _)| *option == name);
        let (_, schedule) = found.ok_or_else(|| format!("`{name}` is not one of the plugin's live options"))?;
        let first = Init::Fill(schedule.at(0) as f32);
        let variable = self.graph.variable(&format!("option#{key}"), Role::Progress, &[], first).map_err(refusal)?;
        self.live.push(LiveVariable { variable, schedule });
        Ok(variable)
    }
}
