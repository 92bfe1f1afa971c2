//! A stochastic policy over any action space.

use std::ops::Add;

use crate::decisions::warn;
use crate::distribution::Distribution;
use crate::network::Head;
use crate::plugin::Result;
use crate::program::{Acting, Program};
use crate::spec::{Dtype, Part, Space};
use crate::tensor::Tensor;
use crate::variable::{Init, Variable};

/// The gain of the action heads is small, so that every action is about equally likely at first.
const HEAD_GAIN: f32 = 0.01;
/// A bound this large is treated as no bound. Some environments write 1e20, or the greatest `f32`.
const NO_BOUND: f64 = 1e12;
/// The spread of the first actions from which the user is warned that their bounds probably mean "any value".
const WIDE_SPREAD: f64 = 20.0;

/// Turns a network's heads into a distribution over actions.
///
/// A box gets a Gaussian with a learned deviation, in units where −1 and 1 are the bounds if both are finite. A box
/// of integers is rounded to the nearest.
#[derive(Debug, Clone)]
pub struct ActionModel {
    parts: Vec<(Part, Option<Variable>)>,
    /// For each box of a model that keeps its units: the part's name, the middle of its range, and half the range.
    units: Vec<(String, [Variable; 2])>,
}

impl ActionModel {
    /// A model for these parts of an action, whose Gaussians start with this log deviation.
    pub fn new(parts: &[Part], log_std: f64) -> Result<Self> {
        let deviation = |part: &Part| match part.space {
            Space::Box { .. } => {
                part.warn_if_wide(log_std.exp());
                let name = format!("log_std.{}", part.name);
                Some(Variable::parameter(&name, &part.space.dims(), Init::Fill(log_std as f32)))
            }
            _ => None,
        };
        Ok(Self { parts: parts.iter().map(|part| (part.clone(), deviation(part))).collect(), units: Vec::new() })
    }

    /// Stores the bounds of each box with the weights, so that the policy takes the same actions in an environment with
    /// other bounds. That matters where the bounds have been inferred from a data set.
    #[must_use]
    #[track_caller]
    pub fn keeping_units(mut self) -> Self {
        for (Part { name, space, .. }, _) in self.parts.iter().filter(|(_, log_std)| log_std.is_some()) {
            let keep =
                |end, values| Variable::statistic(&format!("units.{name}.{end}"), &space.dims(), Init::Values(values));
            let [middle, reach] = space.units();
            self.units.push((name.clone(), [keep("middle", middle), keep("reach", reach)]));
        }
        self
    }

    fn units_of(&self, Part { name, space, .. }: &Part) -> [Tensor; 2] {
        match self.units.iter().find(|(own, _)| own == name) {
            Some((_, kept)) => kept.map(Variable::read),
            None => space.units().map(|own| Tensor::constant(&space.dims(), &own)),
        }
    }

    /// Joins the sampled factors of one part of the action into the value that the environment takes.
    fn action(&self, part: &Part, factors: &[Tensor]) -> Tensor {
        match &part.space {
            Space::MultiDiscrete { .. } => Tensor::concat(&factors.iter().map(|x| x.flatten()).collect::<Vec<_>>(), 0),
            space @ Space::Box { .. } => space.scale_by(self.units_of(part), factors[0]),
            _ => factors[0],
        }
    }

    /// The heads to ask a network for.
    pub fn heads(&self) -> Vec<Head> {
        self.parts
            .iter()
            .map(|(part, _)| Head::new(&format!("action.{}", part.name), part.space.choices(), HEAD_GAIN))
            .collect()
    }

    /// The Gaussians' log deviations, which must be trained together with the network's parameters.
    pub fn parameters(&self) -> Vec<Variable> {
        self.parts.iter().filter_map(|&(_, log_std)| log_std).collect()
    }

    /// Returns a frozen copy of the model, and pairs each of the copy's variables with the original's.
    #[track_caller]
    pub fn copy(&self, name: &str) -> (Self, Vec<(Variable, Variable)>) {
        let mut copy = self.clone();
        for (part, log_std) in &mut copy.parts {
            let name = format!("{name}.log_std.{}", part.name);
            *log_std = log_std.map(|own| Variable::statistic(&name, &part.space.dims(), Init::CopyOf(own.0)));
        }
        let pairs = copy.parameters().into_iter().zip(self.parameters()).collect();
        (copy, pairs)
    }

    /// The distribution that these heads stand for, under the masks of the program's rows.
    #[track_caller]
    pub fn distribution(&self, program: Program, heads: &[Tensor]) -> ActionDistribution {
        let factors = |((part, log_std), &head): (&(Part, Option<Variable>), &Tensor)| {
            let mask = part.masked.then(|| program.read(&format!("mask.{}", part.name)));
            match (&part.space, log_std) {
                (space, Some(log_std)) => vec![Distribution::gaussian(head.reshape(&space.dims()), log_std.read())],
                (Space::MultiBinary { .. }, _) => vec![Distribution::bernoulli(head, mask)],
                (Space::MultiDiscrete { sizes }, _) => {
                    let masks = mask.map(|mask| split(mask, sizes));
                    let choice =
                        |(i, logits)| Distribution::categorical(logits, masks.as_ref().map(|masks: &Vec<_>| masks[i]));
                    split(head, sizes).into_iter().enumerate().map(choice).collect()
                }
                _ => vec![Distribution::categorical(head, mask)],
            }
        };
        ActionDistribution(self.parts.iter().zip(heads).flat_map(factors).collect())
    }

    /// Samples the action when exploring, and takes the mode when greedy. Returns the sample's log-probability.
    ///
    /// The sample is stored as it was before scaling and clamping, for [`ActionModel::taken`].
    #[track_caller]
    pub fn act(&self, acting: Acting, policy: &ActionDistribution) -> Tensor {
        let draw: Vec<_> = policy.0.iter().map(|factor| factor.sample()).collect();
        let mode: Vec<_> = policy.0.iter().map(|factor| factor.mode()).collect();
        let mut first = 0;
        for (part, log_std) in &self.parts {
            let own = first..first + if let Space::MultiDiscrete { sizes } = &part.space { sizes.len() } else { 1 };
            if log_std.is_some() {
                acting.write(&format!("draw.{}", part.name), draw[first]);
            }
            acting.act(&part.name, self.action(part, &draw[own.clone()]), self.action(part, &mode[own.clone()]));
            first = own.end;
        }
        policy.log_prob(&draw)
    }

    /// Whether any part of the action is a box, whose actions are clamped to its bounds.
    pub fn has_boxes(&self) -> bool {
        self.parts.iter().any(|(_, log_std)| log_std.is_some())
    }

    /// Makes a program report how often the actions of its rows reached their bounds. See [`report_saturation`].
    #[track_caller]
    pub fn report_saturation(&self, program: Program) {
        let boxes = Vec::from_iter(self.parts.iter().filter(|(_, log_std)| log_std.is_some()).map(|(part, _)| part));
        if boxes.is_empty() {
            return;
        }
        let draws = Vec::from_iter(boxes.iter().map(|part| program.read(&format!("draw.{}", part.name)).flatten()));
        report_saturation(program, boxes, Tensor::concat(&draws, 0));
    }

    /// The samples that were stored when a program's rows were collected, for [`ActionDistribution::log_prob`].
    #[track_caller]
    pub fn taken(&self, program: Program) -> Vec<Tensor> {
        let stored = |(part, log_std): &(Part, Option<Variable>)| {
            factors(part, program.read(&format!("{}.{}", if log_std.is_some() { "draw" } else { "action" }, part.name)))
        };
        self.parts.iter().flat_map(stored).collect()
    }

    /// Each part of the action that the environment was given in a program's rows, whoever chose it. A box is in units
    /// where −1 and 1 are its bounds.
    #[track_caller]
    pub fn recorded(&self, program: Program) -> Vec<Tensor> {
        let recorded = |(part, log_std): &(Part, Option<Variable>)| {
            let action = program.read(&format!("action.{}", part.name));
            log_std.map_or(action, |_| unscale_by(self.units_of(part), action))
        };
        self.parts.iter().map(recorded).collect()
    }

    /// Splits an action from [`ActionModel::recorded`] as [`ActionDistribution::log_prob`] takes it.
    #[track_caller]
    pub fn factors(&self, action: &[Tensor]) -> Vec<Tensor> {
        self.parts.iter().zip(action).flat_map(|((part, _), &value)| factors(part, value)).collect()
    }
}

/// A distribution over whole actions: a product of independent factors.
#[derive(Debug, Clone)]
pub struct ActionDistribution(Vec<Distribution>);

impl ActionDistribution {
    /// The log-probability of a sampled action.
    #[track_caller]
    pub fn log_prob(&self, draw: &[Tensor]) -> Tensor {
        total(self.0.iter().zip(draw).map(|(factor, &value)| factor.log_prob(value)))
    }

    /// The entropy.
    #[track_caller]
    pub fn entropy(&self) -> Tensor {
        total(self.0.iter().map(|factor| factor.entropy()))
    }

    /// KL(self ‖ other).
    #[track_caller]
    pub fn kl(&self, other: &Self) -> Tensor {
        total(self.0.iter().zip(&other.0).map(|(factor, &other)| factor.kl(other)))
    }
}

fn total(terms: impl Iterator<Item = Tensor>) -> Tensor {
    terms.reduce(Add::add).unwrap_or_else(|| 0.0.into())
}

fn split(x: Tensor, sizes: &[u32]) -> Vec<Tensor> {
    let mut end = 0;
    let piece = |&size| {
        end += size;
        x.slice(-1, end - size, size)
    };
    sizes.iter().map(piece).collect()
}

/// Splits one part of the action into its factors.
fn factors(part: &Part, value: Tensor) -> Vec<Tensor> {
    let Space::MultiDiscrete { sizes } = &part.space else { return vec![value] };
    split(value, &vec![1; sizes.len()]).into_iter().map(|choice| choice.reshape(&[])).collect()
}

impl Space {
    /// Whether each number of a box has two bounds. Some environments write the greatest `f32` for none.
    pub fn is_bounded(&self) -> bool {
        self.bounds().into_iter().all(is_range)
    }

    /// Takes a box's values from units in which −1 and 1 are its bounds, wherever it has both. Integers are rounded.
    #[track_caller]
    pub fn scale(&self, x: Tensor) -> Tensor {
        self.scale_by(self.units().map(|own| Tensor::constant(&self.dims(), &own)), x)
    }

    /// Takes a box's values to the units that [`Space::scale`] takes them from.
    #[track_caller]
    pub fn unscale(&self, x: Tensor) -> Tensor {
        unscale_by(self.units().map(|own| Tensor::constant(&self.dims(), &own)), x)
    }

    /// For each number of a box, the middle of its range, and half the range's length.
    fn units(&self) -> [Vec<f32>; 2] {
        let unit = |(low, high): (f64, f64)| match is_range((low, high)) {
            true => ((low + high) as f32 / 2.0, (high - low) as f32 / 2.0),
            false => (0f64.max(low).min(high) as f32, 1.0),
        };
        <(Vec<_>, Vec<_>)>::into(self.bounds().into_iter().map(unit).unzip())
    }

    #[track_caller]
    fn scale_by(&self, [middle, reach]: [Tensor; 2], x: Tensor) -> Tensor {
        let scaled = middle + reach * x;
        if self.dtype() == Dtype::F32 { scaled } else { (scaled + 0.5).floor() }
    }
}

#[track_caller]
fn unscale_by([middle, reach]: [Tensor; 2], x: Tensor) -> Tensor {
    (x - middle) / reach.max(f64::from(f32::MIN_POSITIVE))
}

impl Part {
    /// Warns of an action whose bounds probably mean "any value". `deviation` is the policy's initial standard
    /// deviation, in units of half the action's range.
    pub fn warn_if_wide(&self, deviation: f64) {
        let is_wide =
            |&(low, high): &(f64, f64)| is_range((low, high)) && low == -high && high * deviation > WIDE_SPREAD;
        if let Some((_, high)) =
            self.space.bounds().into_iter().find(is_wide).filter(|_| self.space.dtype() == Dtype::F32)
        {
            warn(format!(
                "the action `{}` has bounds of ±{high}, and the first actions spread over that whole range. If good \
                 actions are much smaller, narrow the bounds of the action space, or lower `algorithm.log_std` where \
                 the algorithm has it",
                self.name
            ));
        }
    }
}

fn is_range((low, high): (f64, f64)) -> bool {
    -NO_BOUND < low && high < NO_BOUND
}

/// Reports the share of actions that lie at a bound, as `at_bounds`, and that lie at the same bound whatever is
/// observed, as `at_one_bound`. `actions` has the entries of all these parts, in units where −1 and 1 are the bounds.
#[track_caller]
pub fn report_saturation<'a>(program: Program, parts: impl IntoIterator<Item = &'a Part>, actions: Tensor) {
    const NEAR: f64 = 0.99;
    let bounds = parts.into_iter().flat_map(|part| part.space.bounds());
    let counts = Vec::from_iter(bounds.map(|(low, high)| f32::from(u8::from(is_range((low, high)) && low < high))));
    let weights = Tensor::constant(&[counts.len() as u32], &counts) / f64::from(counts.iter().sum::<f32>().max(1.0));
    let (upper, lower) = (Tensor::from(NEAR).less(actions).mean(), actions.less(-NEAR).mean());
    program.report("at_bounds", (weights * (upper + lower)).sum_along(0));
    program.report("at_one_bound", (weights * upper.max(lower)).sum_along(0));
}
