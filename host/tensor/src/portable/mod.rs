//! Turns an acting program and its weights into plain data, for the exports to WebAssembly and ONNX.
//!
//! The program's rows must be independent of each other. The steps are the input format of `plugins/player`, the
//! interpreter that a WebAssembly export embeds, so their types are included from the player's source.

mod translate;

#[path = "../../../../plugins/player/src/steps.rs"]
mod steps;

pub use self::steps::{Action, Function, Geometry, Step};

/// A program for one row, as a list of steps with the weights that they use.
#[derive(Debug, Clone, Default)]
pub struct Portable {
    /// The steps, each after its operands. A step's number is its index here.
    pub steps: Vec<Step>,
    /// The weights and constants that [`Action::Numbers`] refers to.
    pub numbers: Vec<f32>,
}

impl Portable {
    /// Appends a step, and returns its number.
    pub fn push(&mut self, action: Action, operands: &[usize], width: usize) -> usize {
        self.steps.push(Step { action, operands: operands.into(), width });
        self.steps.len() - 1
    }

    /// Appends an elementwise step, and returns its number.
    pub fn apply(&mut self, function: Function, operands: &[usize]) -> usize {
        self.push(Action::Apply(function), operands, self.steps[operands[0]].width)
    }

    /// Appends a step of fixed values, which all rows share, and returns its number.
    pub fn constant(&mut self, values: &[f32]) -> usize {
        self.numbers.extend(values);
        self.push(Action::Numbers(self.numbers.len() - values.len()), &[], values.len())
    }

    /// Returns a step that repeats the one value of the step `single` `width` times.
    pub fn widen(&mut self, single: usize, width: usize) -> usize {
        if width == 1 { single } else { self.push(Action::Repeat([1, width, 1]), &[single], width) }
    }

    /// Appends a step that holds `value` `width` times in every row, and returns its number.
    pub fn filled(&mut self, value: f32, width: usize) -> usize {
        let single = self.constant(&[value]);
        self.widen(single, width)
    }

    /// For each step, whether it is one of the steps `roots` or one of them depends on it.
    pub fn needed_by(&self, roots: &[usize]) -> Vec<bool> {
        let mut needed = vec![false; self.steps.len()];
        roots.iter().for_each(|&root| needed[root] = true);
        for (index, step) in self.steps.iter().enumerate().rev() {
            if needed[index] {
                step.operands.iter().for_each(|&operand| needed[operand] = true);
            }
        }
        needed
    }

    /// Returns a copy with only the steps and numbers that `roots` need, and renumbers `roots` to match.
    #[must_use]
    pub fn pruned(&self, roots: &mut [usize]) -> Self {
        let (mut kept, mut moved) = (Self::default(), vec![0; self.steps.len()]);
        for ((index, step), _) in self.steps.iter().enumerate().zip(self.needed_by(roots)).filter(|(_, needed)| *needed)
        {
            moved[index] = match step.action {
                Action::Numbers(offset) => kept.constant(&self.numbers[offset..][..step.width]),
                _ => kept.push(
                    step.action.clone(),
                    &Vec::from_iter(step.operands.iter().map(|&operand| moved[operand])),
                    step.width,
                ),
            };
        }
        roots.iter_mut().for_each(|root| *root = moved[*root]);
        kept
    }
}
