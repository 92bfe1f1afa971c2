//! A policy that learns to take the actions of a data set.

use crate::actions::ActionModel;
use crate::network::{Head, Network, Request};
use crate::normalizers::ObservationNormalizer;
use crate::plugin::Result;
use crate::program::{Acting, Program};
use crate::spec::{Part, Space};
use crate::tensor::Tensor;
use crate::variable::Variable;

/// The deviation that a Gaussian settles at where the actions have no noise, in units of half the action's range. With
/// less, an algorithm that goes on from the policy would not explore.
const LEAST_DEVIATION: f64 = 0.1;

/// A stochastic policy, and its loss on recorded actions. Making one records the acting program.
///
/// Its weights have the names that actor-critic algorithms give theirs. If the action has only bounded boxes, it also has
/// the heads `mean` and `log_std` of a policy that is squashed by tanh. So `--init` can take it on into either kind.
#[derive(Debug, Clone)]
pub struct Imitation {
    network: Network,
    normalizer: ObservationNormalizer,
    /// The model of the action.
    pub actions: ActionModel,
    parts: Vec<Part>,
}

impl Imitation {
    /// A policy for these parts of an action, which sees the observation through a normaliser.
    #[track_caller]
    pub fn new(parts: &[Part], normalizer: &ObservationNormalizer) -> Result<Self> {
        let actions = ActionModel::new(parts, 0.0)?.keeping_units();
        let mut heads = actions.heads();
        if parts.iter().all(|part| matches!(part.space, Space::Box { .. }) && part.space.is_bounded()) {
            let size = parts.iter().map(|part| part.space.width()).sum();
            heads.extend(["mean", "log_std"].map(|name| Head::new(name, size, 0.01)));
        }
        let network = Network::new("policy", &Request::new(normalizer.parts(false), heads));
        let acting = Acting::program();
        let heads = network.apply(&normalizer.read(*acting, "obs", false));
        actions.act(acting, &actions.distribution(*acting, &heads));
        Ok(Self { network, normalizer: normalizer.clone(), actions, parts: parts.to_vec() })
    }

    /// The variables to train.
    pub fn parameters(&self) -> Vec<Variable> {
        [self.network.parameters(), self.actions.parameters()].concat()
    }

    /// The inputs with which a critic takes [`ActionModel::recorded`].
    pub fn action_inputs(&self) -> Vec<Part> {
        let input = |Part { name, space, .. }: &Part| {
            let space =
                if matches!(space, Space::Box { .. }) { Space::unbounded(&space.dims()) } else { space.clone() };
            Part::new(&format!("action-{name}"), space)
        };
        self.parts.iter().map(input).collect()
    }

    /// Each row's loss, which is the negative log-probability of its action. It also reports that as `log_prob`.
    #[track_caller]
    pub fn loss(&self, program: Program) -> Tensor {
        let (heads, action) =
            (self.network.apply(&self.normalizer.read(program, "obs", false)), self.actions.recorded(program));
        let log_prob = self.actions.distribution(program, &heads).log_prob(&self.actions.factors(&action));
        program.report("log_prob", log_prob.mean());

        // This term keeps a Gaussian's deviation from falling below `LEAST_DEVIATION`.
        let log_stds = Vec::from_iter(self.actions.parameters().into_iter().map(|log_std| log_std.read().flatten()));
        let noise = |log_std: &Tensor| (0.5 * LEAST_DEVIATION.powi(2) * (-2.0 * *log_std).exp()).sum_along(0);
        let loss = log_stds.iter().map(noise).fold(-log_prob, |sum, term| sum + term);
        let [mean, log_std] = heads[self.parts.len()..] else { return loss };

        // The last term fits the squashed heads to the action, and to the Gaussian's deviation.
        let action = Tensor::concat(&Vec::from_iter(action.iter().map(|part| part.flatten())), 0);
        let learned = Tensor::concat(&log_stds, 0).detach();
        loss + 0.5 * (((mean.tanh() - action) * (-learned).exp()).square() + (log_std - learned).square()).sum_along(0)
    }
}
