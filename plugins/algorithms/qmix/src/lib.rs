//! QMIX (Rashid et al., 2018), and with `mixer = "sum"` value decomposition (Sunehag et al., 2018).
//!
//! All agents share one network, and each acts greedily on its own values. Training mixes those into the team's value,
//! with weights that the global state gives and that are never negative, so each agent's best action is the team's too.

use std::f32::consts::SQRT_2;

use sandlot_sdk::{
    Acting, Algorithm, Context, Data, Distribution, Error, Head, Init, Learner, Linear, Live, Optimizer, OptimizerStep,
    Pace, Part, Program, ReplayNormalizer, ReplayNormalizerOptions, Request, Result, StatefulNetwork, Tensor, Variable,
    algorithm, decide, only_if, options,
};

/// The root mean square of normalised rewards. With rewards of 1, values reach 100, which takes a network long to learn.
const REWARD_SIZE: f64 = 0.25;
const USUAL_MIXER_SIZE: u32 = 32;
const USUAL_HYPERNETWORK_SIZE: u32 = 64;

options! {
    struct Options {
        /// How the agents' values become the team's: by a network that sees the global state, or as their sum.
        mixer: String = "qmix", ["qmix", "sum"];
        /// The width of the mixer's hidden layer.
        mixer_size: u32 = USUAL_MIXER_SIZE, 1..=1024;
        /// The width of the hidden layer of the network that turns the global state into the mixer's weights.
        hypernetwork_size: u32 = USUAL_HYPERNETWORK_SIZE, 1..=4096;
        /// Each agent's chance of a random action while exploring.
        epsilon: Live = [(0, 1.0), (50_000, 0.05)], 0.0..=1.0;
        /// The most steps of the team in the replay.
        replay: u32 = 100_000, 1..;
        /// The steps before learning starts.
        warmup: u32 = 1000;
        /// The gradient steps for each environment step.
        updates_per_step: f64 = 0.1, 0.0..=1000.0;
        /// The team's steps in one gradient step.
        minibatch: u32 = 128, 1..;
        /// The consecutive steps that a recurrent network learns from at once. They count towards `minibatch`.
        sequence: u32 = 8, 1..=256, only_if("recurrent");
        /// The share of the way that the target networks move at each gradient step.
        tau: f64 = 0.01, 0.0..=1.0;
        /// How gradients become steps.
        optimizer: String = "adam", Optimizer::NAMES;
        /// The learning rate.
        lr: Live = 5e-4, 0.0..;
        /// The discount of future rewards.
        gamma: Live = 0.99, 0.0..=1.0;
        /// Longer gradients are scaled down to this norm; 0 for never.
        max_grad_norm: f64 = 10.0, 0.0..;
        ..normalizer: ReplayNormalizerOptions;
    }
}

/// The agents' network and the mixer's hypernetwork, or the targets of both.
struct Networks {
    agent: StatefulNetwork,
    /// The weight and the bias of a hidden layer, and of the layer that gives all of the mixer's weights. It is no policy's
    /// network, since it reads one vector whatever the agents observe.
    mixer: Option<[Variable; 4]>,
}

struct Model {
    action: Part,
    agents: u32,
    normalizer: ReplayNormalizer,
    online: Networks,
    target: Networks,
}

impl Model {
    fn new(options: &Options, Context { spec, agents, .. }: &Context) -> Result<Self> {
        let [action] = &spec.action[..] else { return Err(Error::new("it needs an action of one part")) };
        let (is_mixed, size) = (options.mixer == "qmix", options.mixer_size);
        if !is_mixed && (size, options.hypernetwork_size) != (USUAL_MIXER_SIZE, USUAL_HYPERNETWORK_SIZE) {
            return Err(Error::new("`mixer_size` and `hypernetwork_size` do not apply to a sum").in_option("mixer"));
        }
        let seen = if is_mixed { spec.observation.clone() } else { spec.visible() };
        let normalizer = ReplayNormalizer::of_team(&options.normalizer, &seen, *agents);
        let heads = vec![Head::new("q", action.space.choices(), 1.0)];
        let agent = StatefulNetwork::new("q", &Request::new(normalizer.observation.parts(false), heads));

        let mixer = is_mixed.then(|| {
            let (shown, copies) = state_parts(&normalizer.observation.parts(true), *agents);
            decide(format!(
                "the mixer sees {}",
                if copies == 1 { "the global state" } else { "all the agents' observations" }
            ));
            let width = shown.iter().map(|(_, part)| part.space.choices()).sum::<u32>() * copies;
            let hidden = Linear::new("mixer.hidden", width, options.hypernetwork_size, SQRT_2);
            let output = Linear::new("mixer.output", options.hypernetwork_size, (agents + 2) * size + 1, 0.3);
            let [[a, b], [c, d]] = [hidden, output].map(Linear::parameters);
            [a, b, c, d]
        });
        let target_mixer = mixer.map(|mixer| {
            let names = ["hidden.weight", "hidden.bias", "output.weight", "output.bias"];
            let dims = |index: usize| mixer[index].read().shape().dims;
            std::array::from_fn(|i| {
                Variable::statistic(&format!("target_mixer.{}", names[i]), &dims(i), Init::Fill(0.0))
            })
        });
        let target = Networks { agent: agent.copy("target"), mixer: target_mixer };
        Ok(Self { action: action.clone(), agents: *agents, normalizer, online: Networks { agent, mixer }, target })
    }

    /// The column `mask` or `next_mask` of the action, if it has masks.
    fn mask(&self, program: Program, prefix: &str) -> Option<Tensor> {
        self.action.masked.then(|| program.read(&format!("{prefix}.{}", self.action.name)))
    }

    /// The state at `obs` or at `next`, as one vector. `present` is 1 for each agent that has one to show.
    fn state(&self, program: Program, prefix: &str, present: Tensor) -> Tensor {
        let (shown, copies) = state_parts(&self.normalizer.observation.parts(true), self.agents);
        let of_agent = |agent| {
            let all = self.normalizer.observation.read(program.of_agent(agent), prefix, true);
            Tensor::concat(
                &Vec::from_iter(shown.iter().map(|(index, part)| part.space.encode(all[*index]).flatten())),
                0,
            )
        };
        let each = Tensor::stack(&Vec::from_iter((0..self.agents).map(of_agent)), 0) * present.unsqueeze(-1);
        if copies == 1 { each.sum_along(0) / present.sum_along(0).max(1.0).unsqueeze(-1) } else { each.flatten() }
    }

    /// The team's value at `obs` or at `next`, from each agent's. Agents that are not `present` count for nothing.
    fn mix(
        &self,
        mixer: Option<[Variable; 4]>,
        (program, prefix): (Program, &str),
        values: &[Tensor],
        present: Tensor,
    ) -> Tensor {
        let values = Tensor::stack(values, 0) * present;
        let Some(mixer) = mixer else { return values.sum_along(0) };
        let [a, b, c, d] = mixer.map(Variable::read);
        let given = self.state(program, prefix, present).linear(a, Some(b)).relu().linear(c, Some(d));
        let (agents, size) = (self.agents, (given.shape().dims[0] - 1) / (self.agents + 2));
        let rows = given.slice(0, 1, (agents + 2) * size).reshape(&[agents + 2, size]);
        let (weight1, bias1, weight2) =
            (rows.slice(0, 0, agents).abs(), rows.at(0, agents), rows.at(0, agents + 1).abs());
        let hidden = (values.unsqueeze(-1) * weight1).sum_along(0) + bias1;
        let elu = hidden.max(0.0) + hidden.min(0.0).exp() - 1.0;
        (elu * weight2).sum_along(0) + given.at(0, 0)
    }

    /// Makes a program move the target mixer a share of the way to the mixer.
    fn follow_mixer(&self, program: Program, share: f64) {
        for (target, &own) in self.target.mixer.iter().flatten().zip(self.online.mixer.iter().flatten()) {
            program.assign(*target, (1.0 - share) * target.read() + share * own.read());
        }
    }
}

/// The parts of an observation that make up the state, with their positions, and how many agents' copies of them do.
/// A global state is the parts that only critics see, and is the same for all agents.
fn state_parts(parts: &[Part], agents: u32) -> (Vec<(usize, Part)>, u32) {
    let has_global = parts.iter().any(|part| part.critic_only);
    let shown = parts.iter().cloned().enumerate().filter(|(_, part)| part.critic_only == has_global);
    (shown.collect(), if has_global { 1 } else { agents })
}

struct Qmix {
    options: Options,
    pace: Pace,
    normalizer: ReplayNormalizer,
    window: u32,
    learn: Program,
    /// Makes the target mixer equal to the mixer, if there is one.
    copy_mixer: Option<Program>,
}

impl Algorithm for Qmix {
    type Options = Options;
    const ABILITIES: &[&str] = &["team", "agents", "discrete", "masks", "recurrent"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let model = Model::new(&options, context)?;
        let window = if model.online.agent.is_recurrent() { options.sequence } else { 1 };
        if options.minibatch < window {
            let message = format!("`sequence`, {window}, must fit in `minibatch`, {}", options.minibatch);
            return Err(Error::new(message).in_option("sequence"));
        }
        act(&options, &model);
        let (pace, learn) = (Pace::new(context, 1, options.warmup), learn(&options, &model, window));
        let copy_mixer = model.online.mixer.map(|_| Program::over_batch("copy mixer"));
        copy_mixer.into_iter().for_each(|program| model.follow_mixer(program, 1.0));
        Ok(Self { options, pace, normalizer: model.normalizer, window, learn, copy_mixer })
    }

    fn data(&self) -> Data {
        let (Options { replay: capacity, warmup, minibatch, .. }, window) = (&self.options, self.window);
        Data::Replay {
            steps: 1,
            capacity: *capacity,
            warmup: *warmup,
            batch: minibatch / window,
            window,
            priority_exponent: 0.0,
        }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        if let Some(copy_mixer) = self.copy_mixer.filter(|_| learner.updates() == 0) {
            learner.run(copy_mixer);
        }
        let steps = self.pace.due(learner, self.options.updates_per_step);
        for _ in (0..steps).take_while(|_| self.normalizer.sample(learner)) {
            learner.run(self.learn);
        }
        Ok(())
    }
}

/// Each agent is ε-greedy by itself, among the actions that are allowed.
fn act(options: &Options, model: &Model) {
    let acting = Acting::program();
    let values = model.online.agent.act(acting, &model.normalizer.observation.read(*acting, "obs", false))[0];
    let mask = model.mask(*acting, "mask");
    let (greedy, random) =
        (values.argmax_among(mask), Distribution::categorical(Tensor::full(0.0, &values.shape()), mask).sample());
    let explores = Tensor::uniform(&greedy.shape()).less(options.epsilon.tensor());
    acting.act(&model.action.name, explores.select(random, greedy), greedy);
}

/// One gradient step on the squared TD error of the team's value, with double Q-learning's targets.
fn learn(options: &Options, model: &Model, window: u32) -> Program {
    let batch = if window == 1 { Program::over_steps("learn", u32::MAX) } else { Program::over_batch("learn") };
    let Model { normalizer, online, target, .. } = model;
    let (mut values, mut next_values) = (Vec::new(), Vec::new());
    for own in (0..model.agents).map(|agent| batch.of_agent(agent)) {
        let [now, next] = ["obs", "next"].map(|prefix| normalizer.observation.read(own, prefix, false));
        let applied = online.agent.apply(own, &now);
        values.push(applied.outputs[0].take(own.read(&format!("action.{}", model.action.name))));
        let next_action = online.agent.apply_after(&applied, &next)[0].argmax_among(model.mask(own, "next_mask"));
        next_values.push(target.agent.apply_after(&target.agent.apply(own, &now), &next)[0].take(next_action));
    }

    // The team goes on while any agent does. A truncation ends no agent's value.
    let present = batch.read("team.valid");
    let goes_on = present * (1.0 - batch.read("team.terminated"));
    let reward = normalizer.reward((present * batch.read("team.reward")).mean_along(0));
    let reward = if options.normalizer.normalize_reward { REWARD_SIZE * reward } else { reward };
    let next_value = goes_on.max_along(0) * model.mix(target.mixer, (batch, "next"), &next_values, goes_on);
    let value = model.mix(online.mixer, (batch, "obs"), &values, present);
    let td_error = present.max_along(0) * (value - (reward + options.gamma.tensor() * next_value).detach());

    let parameters =
        Vec::from_iter(online.agent.network.parameters().into_iter().chain(online.mixer.into_iter().flatten()));
    let (loss, max_norm) =
        (td_error.square().mean(), (options.max_grad_norm > 0.0).then(|| options.max_grad_norm.into()));
    let step = OptimizerStep { loss, rate: options.lr.tensor(), max_norm, gate: None };
    batch.report("grad_norm", Optimizer::named(&options.optimizer, &parameters).minimize(batch, step));
    target.agent.network.follow(batch, online.agent.network, options.tau);
    model.follow_mixer(batch, options.tau);
    batch.report("loss", loss);
    batch.report("q", value.mean());
    batch
}

algorithm!(Qmix);
