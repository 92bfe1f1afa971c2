//! Variables: values that last from one run of a program to the next. Together they form one flat array, the state.

use std::ops::Range;

use parking_lot::Mutex;

use super::orthogonal::orthogonal;
use super::{Graph, Tensor, check_name};
use crate::cpu::Team;
use crate::error::{Result, invalid, require, within};
use crate::op::Op;
use crate::random::Key;
use crate::shape::{Lead, Shape, width};

/// A handle to a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variable(pub u32);

/// What a variable is for, which decides when it is saved and restored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Trained by an optimiser.
    Parameter,
    /// Learned by assignment: running statistics, target networks.
    Statistic,
    /// Part of one training run's progress: optimiser moments, settings and flags.
    Progress,
    /// Never saved: constants, and metrics being summed.
    Transient,
}

/// How a variable's initial value is made.
#[derive(Debug, Clone)]
pub enum Init {
    /// One value everywhere.
    Fill(f32),
    /// The given values, in row-major order.
    Values(Vec<f32>),
    /// Uniform between the negative of this bound and the bound.
    Uniform(f32),
    /// Normal, with this standard deviation.
    Normal(f32),
    /// Orthogonal as a matrix whose columns are the last axis, times this gain.
    Orthogonal(f32),
    /// A copy of another variable's initial value.
    CopyOf(Variable),
}

/// A variable's name, role, shape and place in the state.
#[derive(Debug, Clone)]
pub struct VariableInfo {
    /// The variable's name in checkpoints.
    pub name: String,
    /// What the variable is for.
    pub role: Role,
    /// The variable's shape.
    pub dims: Vec<usize>,
    /// Where the variable lies in the state.
    pub range: Range<usize>,
    /// The tensor that holds the variable's value at the start of a program.
    pub value: Tensor,
    init: Init,
}

/// Orthogonal matrices with this many values take long enough to make that several are made at once, on a core each.
const SLOW: usize = 1 << 20;

impl VariableInfo {
    /// Writes the variable's first values over zeros, unless they are a copy of another's.
    fn fill(&self, values: &mut [f32], key: Key) {
        let key = key.named(&self.name);
        match &self.init {
            // Writing zeros again would make the system map pages that may never be used.
            Init::Fill(value) if value.to_bits() == 0 => {}
            Init::Fill(value) => values.fill(*value),
            Init::Values(given) => values.copy_from_slice(given),
            Init::Uniform(bound) => fill_with(values, |i| bound * (2.0 * key.uniform(i, 0) - 1.0)),
            Init::Normal(deviation) => fill_with(values, |i| deviation * key.normal(i)),
            Init::Orthogonal(gain) => orthogonal(values, *self.dims.last().unwrap_or(&1), *gain, key),
            Init::CopyOf(_) => {}
        }
    }
}

impl Graph {
    /// Makes a variable.
    pub fn variable(&mut self, name: &str, role: Role, dims: &[usize], init: Init) -> Result<Variable> {
        check_name("variable", name)?;
        require!(self.find_variable(name).is_none(), "variable", "`{name}` already exists");
        self.check_shape(&Shape::new(Lead::None, dims))?;
        self.check_init(name, role, dims, &init)?;
        let start = self.state_len();
        let value = self.op(Op::State(start), &[], Shape::new(Lead::None, dims))?;
        let range = start..start + width(dims);
        within(range.end * 4, self.limits.bytes, || format!("the size in bytes of the variables up to `{name}`"))?;
        let variable = Variable(self.variables.len() as u32);
        self.labels.insert(value, name.into());
        self.variables_by_name.insert(name.into(), variable);
        self.variables.push(VariableInfo { name: name.into(), role, dims: dims.to_vec(), range, value, init });
        Ok(variable)
    }

    /// A constant tensor with these values, in row-major order. They may be infinite, as the bounds of a space can be.
    pub fn constant(&mut self, dims: &[usize], values: Vec<f32>) -> Result<Tensor> {
        let name = format!("constant#{}", self.variables.len());
        let variable = self.variable(&name, Role::Transient, dims, Init::Values(values))?;
        Ok(self.info(variable)?.value)
    }

    /// Turns a parameter into a statistic, so that no optimiser can train it. Fails if one already does.
    pub fn freeze(&mut self, variable: Variable) -> Result<()> {
        let info = self.info(variable)?;
        require!(!self.is_trained(variable), "freeze", "an optimiser already trains `{}`", info.name);
        if info.role == Role::Parameter {
            self.variables[variable.0 as usize].role = Role::Statistic;
        }
        Ok(())
    }

    /// Looks a variable up by its handle.
    pub fn info(&self, variable: Variable) -> Result<&VariableInfo> {
        let info = self.variables.get(variable.0 as usize);
        info.ok_or_else(|| invalid("variable", format!("{} is no variable's handle", variable.0)))
    }

    /// Looks a variable up by its name.
    pub fn find_variable(&self, name: &str) -> Option<Variable> {
        self.variables_by_name.get(name).copied()
    }

    /// Every variable, in the order of the state.
    pub fn variables(&self) -> &[VariableInfo] {
        &self.variables
    }

    /// The number of values in the state.
    pub fn state_len(&self) -> usize {
        self.variables.last().map_or(0, |last| last.range.end)
    }

    /// The state that a run starts from. A variable's values depend on the key and its name alone.
    pub fn initial_state(&self, key: Key) -> Vec<f32> {
        self.initialise(key, |_| true)
    }

    /// [`Graph::initial_state`], for a caller that goes on to load every parameter and statistic. They may be left as
    /// zeros, which saves the time that their first values take.
    pub fn state_without_weights(&self, key: Key) -> Vec<f32> {
        let is_other = |variable: &VariableInfo| !matches!(variable.role, Role::Parameter | Role::Statistic);
        let copies =
            self.variables.iter().any(|variable| is_other(variable) && matches!(variable.init, Init::CopyOf(_)));
        self.initialise(key, |variable| copies || is_other(variable))
    }

    fn initialise(&self, key: Key, is_wanted: impl Fn(&VariableInfo) -> bool) -> Vec<f32> {
        let mut state = vec![0.0; self.state_len()];
        let (mut rest, mut slow) = (&mut state[..], Vec::new());
        for variable in &self.variables {
            let values = rest.split_off_mut(..variable.range.len()).expect("variables lie one after another");
            let is_slow = matches!(variable.init, Init::Orthogonal(_)) && values.len() >= SLOW;
            match is_wanted(variable) {
                true if is_slow => slow.push((variable, Mutex::new(values))),
                true => variable.fill(values, key),
                false => {}
            }
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Team::new(slow.len().min(cores)).each(slow.len(), &|task, _| slow[task].0.fill(&mut slow[task].1.lock(), key));
        for variable in self.variables.iter().filter(|variable| is_wanted(variable)) {
            if let Init::CopyOf(other) = variable.init {
                state.copy_within(self.variables[other.0 as usize].range.clone(), variable.range.start);
            }
        }
        state
    }

    /// The offset in the state and the first values of each variable that is a constant, or that is one given number.
    pub fn given_values(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.variables.iter().filter_map(|info| match &info.init {
            Init::Values(values) if info.role == Role::Transient => Some((info.range.start, &values[..])),
            Init::Fill(value) if info.dims.is_empty() => Some((info.range.start, std::slice::from_ref(value))),
            _ => None,
        })
    }

    fn check_init(&self, name: &str, role: Role, dims: &[usize], init: &Init) -> Result<()> {
        let allowed = |value: &f32| value.is_finite() || (role == Role::Transient && !value.is_nan());
        if let Init::Orthogonal(_) = init {
            // It runs on one thread, and no deadline covers it.
            let columns = dims.last().map_or(1, |&last| last.max(1));
            let operations = width(dims).saturating_mul(columns.min(width(dims) / columns)).saturating_mul(1000);
            within(operations, self.limits.operations, || format!("the cost of making `{name}` orthogonal"))?;
        }
        let finite = match init {
            Init::Fill(value) | Init::Uniform(value) | Init::Normal(value) | Init::Orthogonal(value) => allowed(value),
            Init::Values(values) => {
                require!(values.len() == width(dims), "variable", "{} values do not fill {dims:?}", values.len());
                values.iter().all(allowed)
            }
            Init::CopyOf(other) => {
                require!(self.info(*other)?.dims == dims, "variable", "`{name}` differs in shape from its original");
                true
            }
        };
        require!(finite, "variable", "`{name}` would start with a value that is not finite");
        Ok(())
    }
}

fn fill_with(values: &mut [f32], value: impl Fn(u32) -> f32) {
    values.iter_mut().zip(0..).for_each(|(slot, index)| *slot = value(index));
}
