//! A model as ONNX: its inputs and outputs, around the operators that [`steps`] gives for its program.

mod builder;
mod elementwise;
mod lookup;
mod messages;
mod steps;

use prost::Message;
use sandlot_contract::{Error, Result};
use sandlot_tensor::portable::Action;

use self::builder::Builder;
use self::messages::{Attribute, Element, Entry, ValueInfo};
use super::model::Model;
use super::policy::Policy;
use super::source::{Form, Port, Ports, Spaces};

pub fn encode(policy: &Policy, model: &Model, ports: &Ports, spaces: Spaces) -> Result<Vec<u8>> {
    let (mut graph, mut inputs) = (Builder::new(policy.name()), Vec::new());
    let form = |port: &Port| if spaces == Spaces::Env { port.env.clone() } else { port.sandlot.clone() };
    let mut declare = |column: &str, alone: bool, form: Form| {
        inputs.push((column.to_owned(), graph.take(public_name(column, alone), &form)?));
        Result::Ok(())
    };
    for kind in [&ports.observation, &ports.masks] {
        kind.iter().try_for_each(|port| declare(&port.column, kind.len() == 1, form(port)))?;
    }
    let state = model.state.map(|step| (step, Form::plain("float32", vec![model.program.steps[step].width])));
    if let Some((_, form)) = &state {
        declare("state", true, form.clone())?;
    }
    if model.program.steps.iter().any(|step| step.action == Action::Input("last_reward".into())) {
        declare("last_reward", true, Form::plain("float32", Vec::new()))?;
    }
    let names = graph.program(&model.program, &inputs).ok_or_else(|| Error::new("its greedy action is random"))?;
    for (port, &step) in ports.action.iter().zip(&model.actions) {
        // Whole numbers past those that a float holds exactly are learned as floats.
        let rounds = port.sandlot.dtype == "float32" && !form(port).dtype.starts_with("float");
        let action = if rounds { graph.add("Round", &[&names[step]], Vec::new()) } else { names[step].clone() };
        graph.give(public_name(&port.column, ports.action.len() == 1), &action, &form(port))?;
    }
    if let Some((step, form)) = &state {
        graph.give("next_state", &names[*step], form)?;
    }
    let acting = policy.acting_options().map(|options| ("acting".into(), options.to_string()));
    let metadata_props = policy.metadata().into_iter().chain(acting).map(|(key, value)| Entry { key, value }).collect();
    Ok(messages::Model { metadata_props, ..graph.finish() }.encode_to_vec())
}

/// A column of which there is only one of its kind is called `obs`, `mask` or `action`.
fn public_name(column: &str, alone: bool) -> &str {
    if alone { column.split('.').next().unwrap_or_default() } else { column }
}

fn element(form: &Form) -> Result<Element> {
    Element::named(&form.dtype).ok_or_else(|| Error::new(format!("ONNX has no type {}", form.dtype.escape_debug())))
}

impl Builder {
    /// Adds or subtracts the numbers that a form's choices start from. That is done in integers, which stay exact.
    fn renumber(&mut self, operator: &str, x: &str, form: &Form) -> String {
        if form.offset.is_empty() {
            return x.into();
        }
        let (whole, offset) = (self.cast(x, Element::Int64), self.integers(&form.offset));
        self.add(operator, &[&whole, &offset], Vec::new())
    }

    fn take(&mut self, name: &str, form: &Form) -> Result<String> {
        self.graph.input.push(ValueInfo::batched(name, element(form)?, &form.shape));
        let mut x = self.cast(name, if form.offset.is_empty() { Element::Float } else { Element::Int64 });
        if !form.axes.is_empty() {
            x = self.transpose(&x, &Vec::from_iter([0].into_iter().chain(form.axes.iter().map(|axis| axis + 1))));
        }
        x = self.view(&x, &[form.shape.iter().product()]);
        x = self.renumber("Sub", &x, form);
        Ok(self.cast(&x, Element::Float))
    }

    fn give(&mut self, name: &str, x: &str, form: &Form) -> Result<()> {
        self.graph.output.push(ValueInfo::batched(name, element(form)?, &form.shape));
        let numbered = self.renumber("Add", x, form);
        let shaped = self.view(&numbered, &form.shape);
        self.named(&[name], "Cast", &[&shaped], vec![Attribute::int("to", element(form)? as i64)]);
        Ok(())
    }
}
