//! Implicit Q-learning (Kostrikov et al., 2022). It values only actions that the data set has, and imitates the better ones.

use sandlot_sdk::{
    Algorithm, Context, Data, Head, Imitation, Learner, Live, Network, Optimizer, OptimizerStep, Program,
    ReplayNormalizer, ReplayNormalizerOptions, Request, Result, Tensor, Transitions, Variable, algorithm, options,
};

options! {
    struct Options {
        /// The recorded steps in one gradient step.
        minibatch: u32 = 256, 1..;
        /// The expectile of the recorded actions' values that a state is worth: 0.5 is their mean, and near 1 their best.
        expectile: f64 = 0.7, 0.5..=0.999;
        /// How strongly the policy prefers actions with a higher advantage; 0 is behaviour cloning.
        beta: f64 = 3.0, 0.0..;
        /// The greatest weight of a step in the policy's loss.
        max_weight: f64 = 100.0, 1.0..;
        /// The share of the way that the targets move to the critics at each gradient step.
        tau: f64 = 0.005, 0.0..=1.0;
        /// Adam's learning rate, for the policy, the critics and the value.
        lr: Live = 3e-4, 0.0..;
        /// The discount of future rewards.
        gamma: Live = 0.99, 0.0..=1.0;
        ..normalizer: ReplayNormalizerOptions;
    }
}

struct Model {
    normalizer: ReplayNormalizer,
    policy: Imitation,
    value: Network,
    critics: [Network; 2],
    targets: [Network; 2],
}

impl Model {
    /// The value of `obs` or of `next`.
    fn value(&self, program: Program, prefix: &str) -> Tensor {
        self.value.apply(&self.normalizer.observation.read(program, prefix, true))[0].reshape(&[])
    }

    /// What each of two critics makes of the recorded action.
    fn q(&self, critics: [Network; 2], program: Program) -> [Tensor; 2] {
        let inputs =
            [self.normalizer.observation.read(program, "obs", true), self.policy.actions.recorded(program)].concat();
        critics.map(|critic| critic.apply(&inputs)[0].reshape(&[]))
    }
}

struct Iql {
    minibatch: u32,
    normalizer: ReplayNormalizer,
    learn: Program,
}

impl Algorithm for Iql {
    type Options = Options;
    const ABILITIES: &[&str] =
        &["offline", "discrete", "multi-discrete", "multi-binary", "continuous", "integer-box", "masks"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let normalizer = ReplayNormalizer::new(&options.normalizer, &context.spec.observation);
        let policy = Imitation::new(&context.spec.action, &normalizer.observation)?;
        let seen = normalizer.observation.parts(true);
        let value = Network::new("v", &Request::new(seen.clone(), vec![Head::new("value", 1, 1.0)]));
        let request = Request::new([seen, policy.action_inputs()].concat(), vec![Head::new("q", 1, 1.0)]);
        let critics = ["q1", "q2"].map(|name| Network::new(name, &request));
        let targets = [critics[0].copy("target_q1"), critics[1].copy("target_q2")];
        let model = Model { normalizer, policy, value, critics, targets };
        Ok(Self { minibatch: options.minibatch, learn: learn(&options, &model), normalizer: model.normalizer })
    }

    fn data(&self) -> Data {
        Data::Recorded { batch: self.minibatch }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        self.normalizer.sample(learner);
        learner.run(self.learn);
        Ok(())
    }
}

/// One gradient step for each of the value, the critics and the policy, all from the same weights.
fn learn(options: &Options, model: &Model) -> Program {
    let Transitions { program, reward, discount, .. } = Transitions::new("learn", 1, options.gamma.tensor());
    let descend = |name: &str, parameters: &[Variable], losses: Tensor| {
        let (adam, loss) =
            (Optimizer::adam(&format!("adam.{name}"), parameters, [0.9, 0.999], 1e-8, 0.0), losses.mean());
        adam.minimize(program, OptimizerStep { loss, rate: options.lr.tensor(), max_norm: None, gate: None });
        program.report(&format!("{name}_loss"), loss);
    };

    let [one, other] = model.q(model.targets, program);
    let advantage = one.min(other) - model.value(program, "obs");
    descend("value", &model.value.parameters(), (options.expectile - advantage.less(0.0)).abs() * advantage.square());

    let target = (model.normalizer.reward(reward) + discount * model.value(program, "next")).detach();
    let [one, other] = model.q(model.critics, program);
    let parameters = model.critics.map(Network::parameters).concat();
    descend("critic", &parameters, 0.5 * ((one - target).square() + (other - target).square()));
    model
        .targets
        .into_iter()
        .zip(model.critics)
        .for_each(|(target, critic)| target.follow(program, critic, options.tau));

    let weight = (options.beta * advantage.detach()).min(options.max_weight.ln()).exp();
    descend("policy", &model.policy.parameters(), weight * model.policy.loss(program));
    program.report("q", one.mean());
    program.report("weight", weight.mean());
    program
}

algorithm!(Iql);
