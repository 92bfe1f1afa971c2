//! The SDK's tree search, and the algorithms `alphazero` and `muzero`, which act by it.

mod runs;
mod scalar;
mod visits;

use std::collections::BTreeMap;

/// An agent's variables, by their names.
struct Weights(BTreeMap<String, Vec<f32>>);

impl Weights {
    fn linear(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let [weight, bias] = ["weight", "bias"].map(|part| &self.0[&format!("{name}.{part}")]);
        let column = |output: usize| weight[output..].iter().step_by(bias.len()).zip(x).map(|(&w, x)| f64::from(w) * x);
        (0..bias.len()).map(|output| f64::from(bias[output]) + column(output).sum::<f64>()).collect()
    }

    /// Some heads of a network that has one hidden layer of ReLUs.
    fn heads<const N: usize>(&self, network: &str, heads: [&str; N], x: &[f64]) -> [Vec<f64>; N] {
        let hidden = Vec::from_iter(self.linear(&format!("{network}.layer0"), x).into_iter().map(|x| x.max(0.0)));
        heads.map(|head| self.linear(&format!("{network}.{head}"), &hidden))
    }
}
