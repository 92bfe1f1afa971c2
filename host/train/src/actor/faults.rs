//! The checks of a step's values, recorded as tensor math for rollouts that the host does not see.
//!
//! They refuse what `Results` and `Chooser::check` refuse in a step that the host takes.

use sandlot_contract::Part;
use sandlot_tensor::{Binary, Dtype, Fold, Graph, Result, Tensor, Unary};

/// Collects checks in a graph. A row's *code* is the number of the first check that fails there, counted from 1, or 0.
#[derive(Default)]
pub(super) struct Faults {
    /// For each check: whether each row passes it, and what is wrong where one does not.
    checks: Vec<(Tensor, String)>,
}

impl Faults {
    /// Requires that every entry of `holds` is true.
    fn require(&mut self, graph: &mut Graph, holds: Tensor, problem: String) -> Result<()> {
        let (flat, zero) = (graph.reshape(holds, &[graph.shape(holds)?.width()])?, graph.scalar(0.0)?);
        let fails = graph.binary(Binary::Equal, flat, zero)?;
        let any = graph.reduce(Fold::Max, fails, 0)?;
        self.checks.push((graph.binary(Binary::Equal, any, zero)?, problem));
        Ok(())
    }

    /// Requires that a tensor is finite. `what` names it in the message.
    pub fn finite(&mut self, graph: &mut Graph, x: Tensor, what: &str) -> Result<()> {
        let is_finite = graph.unary(Unary::Finite, x)?;
        self.require(graph, is_finite, format!("{what} is not finite"))
    }

    /// Requires that a part of an observation or an action is finite, and within its limits.
    pub fn within(&mut self, graph: &mut Graph, x: Tensor, part: &Part, what: &str) -> Result<()> {
        let what = format!("the {what} `{}`", part.name);
        self.finite(graph, x, &what)?;
        let limits = match (part.limits(), part.space.dtype()) {
            ([], Dtype::U8) => &[(0.0, 255.0)],
            ([], _) => return Ok(()),
            (limits, _) => limits,
        };
        let (lows, highs): (Vec<_>, Vec<_>) = limits.iter().map(|&(low, high)| (low as f32, high as f32)).unzip();
        let [low, high] = [graph.constant(&[lows.len()], lows)?, graph.constant(&[highs.len()], highs)?];
        let flat = graph.reshape(x, &[part.width()])?;
        let (above, below) =
            (graph.binary(Binary::LessEqual, low, flat)?, graph.binary(Binary::LessEqual, flat, high)?);
        let inside = graph.binary(Binary::Mul, above, below)?;
        self.require(graph, inside, format!("{what} is outside its space"))
    }

    /// Requires that the mask of a part of the action leaves each of its choices a value to choose.
    pub fn allows_something(&mut self, graph: &mut Graph, mask: Tensor, part: &Part) -> Result<()> {
        for group in groups(graph, mask, part)? {
            let any = graph.reduce(Fold::Max, group, 0)?;
            self.require(graph, any, format!("the mask of `{}` allows no action", part.name))?;
        }
        Ok(())
    }

    /// Requires that a part of the action obeys its mask.
    pub fn obeys(&mut self, graph: &mut Graph, action: Tensor, mask: Tensor, part: &Part) -> Result<()> {
        let (flat, problem) =
            (graph.reshape(action, &[part.width()])?, format!("the action `{}` is masked", part.name));
        let groups = groups(graph, mask, part)?;
        if groups.is_empty() {
            let allowed = graph.binary(Binary::LessEqual, flat, mask)?;
            return self.require(graph, allowed, problem);
        }
        for (entry, group) in groups.into_iter().enumerate() {
            let choice = graph.slice(flat, 0, entry, 1)?;
            let choice = graph.reshape(choice, &[])?;
            let allowed = graph.take(group, choice)?;
            self.require(graph, allowed, problem.clone())?;
        }
        Ok(())
    }

    /// Each row's code, and the problem that each code from 1 on stands for.
    pub fn finish(self, graph: &mut Graph) -> Result<(Tensor, Vec<String>)> {
        let mut code = graph.scalar(0.0)?;
        for (index, &(holds, _)) in self.checks.iter().enumerate().rev() {
            let number = graph.scalar(index as f32 + 1.0)?;
            code = graph.select(holds, code, number)?;
        }
        Ok((code, self.checks.into_iter().map(|(_, problem)| problem).collect()))
    }
}

/// The slice of a mask for each choice among several values. A part of flags has none.
fn groups(graph: &mut Graph, mask: Tensor, part: &Part) -> Result<Vec<Tensor>> {
    let mut end = 0;
    let slice = |&size: &usize| {
        end += size;
        graph.slice(mask, 0, end - size, size)
    };
    part.space.groups().iter().map(slice).collect()
}
