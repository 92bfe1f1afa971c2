//! Asynchronous PPO, as IMPACT (Luo et al., 2020) has it: a clipped objective around a target policy, with V-trace.

use sandlot_sdk::{
    ActorCritic, ActorCriticOptions, Algorithm, Context, Data, Error, Init, Learner, Live, Program, Result, Tensor,
    VTrace, VTraceOptions, Variable, algorithm, default_if, options,
};

/// The KL weight stays within these, so that it can always come back.
const KL_WEIGHTS: (f64, f64) = (1e-8, 1e8);

const KL_TARGET: f64 = 0.01;

options! {
    struct Options {
        /// The batches that the learner takes turns with. The target follows every 2 × `buffer` × `uses` updates.
        buffer: u32 = 4, 1..=1024;
        /// The updates that each batch is used for.
        uses: u32 = 2, 1..=1000;
        /// How far an action's probability ratio may move from 1 and still gain.
        clip: Live = 0.4, 0.0..;
        /// The most that the acting policy's probability counts for, as a multiple of the target's.
        target_clip: f64 = 2.0, 1.0..;
        /// The first weight of the KL divergence from the target in the loss; 0 for none.
        kl_weight: f64 = 0.0, 0.0..;
        /// That weight grows by half when the divergence is above twice this, and halves when it is below half.
        kl_target: f64 = KL_TARGET, 0.0..;
        // Continuous actions are learned only from good values, which take more steps to fit.
        ..vtrace: VTraceOptions,
            minibatch: default_if("continuous", 100),
            lambda: default_if("continuous", 0.9),
            max_grad_norm: default_if("continuous", 0.5);
        ..model: ActorCriticOptions;
    }
}

struct Appo {
    options: Options,
    model: ActorCritic,
    data: Data,
    learn: Program,
    /// Brings the target level, and adapts the KL weight.
    follow: Program,
}

impl Algorithm for Appo {
    type Options = Options;
    const ABILITIES: &[&str] = VTraceOptions::ALL_ABILITIES;

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let (data, model) =
            (options.vtrace.data(options.buffer, options.uses)?, ActorCritic::new(&options.model, &context.spec)?);
        if options.kl_weight == 0.0 && options.kl_target != KL_TARGET {
            return Err(Error::new("`kl_target` does not apply while `kl_weight` is 0").in_option("kl_target"));
        }
        let (target, follow) = model.copy_policy("target");

        let batch = options.vtrace.minibatches();
        let [policy, target] = [&model.policy, &target].map(|policy| model.distribution(policy, batch));
        let (taken, behaviour, clip) = (model.taken(batch), batch.read("log_prob"), options.clip.tensor());
        let log_weight = target.log_prob(&taken) - behaviour;
        let VTrace { advantage, value_loss } = options.vtrace.estimate(batch, &model, log_weight);

        let ratio = ((-log_weight).min(options.target_clip.ln()) + policy.log_prob(&taken) - behaviour).exp();
        let mut policy_loss = -(ratio * advantage).min(ratio.clamp(1.0 - clip, 1.0 + clip) * advantage).mean();
        let kl = target.kl(&policy).mean();
        if options.kl_weight > 0.0 {
            policy_loss += kl_weight(&options, batch, follow, kl) * kl;
        }
        options.vtrace.minimize(batch, &model, [policy_loss, value_loss, policy.entropy().mean()]);
        batch.report("kl", kl);
        batch.report("clip_fraction", clip.less((ratio - 1.0).abs()).mean());
        Ok(Self { options, model, data, learn: batch, follow })
    }

    fn data(&self) -> Data {
        self.data
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        self.options.vtrace.update(learner, &self.model, self.learn);
        if (learner.updates() + 1).is_multiple_of((2 * self.options.buffer * self.options.uses).into()) {
            learner.run(self.follow);
        }
        Ok(())
    }
}

/// The weight adapts when the target follows, to the mean divergence since it last did.
fn kl_weight(options: &Options, batch: Program, follow: Program, kl: Tensor) -> Tensor {
    let weight = Variable::progress("kl_weight", &[], Init::Fill(options.kl_weight as f32));
    let [sum, count] = ["kl_sum", "kl_count"].map(|name| Variable::progress(name, &[], Init::Fill(0.0)));
    batch.assign(sum, sum.read() + kl);
    batch.assign(count, count.read() + 1.0);
    batch.report("kl_weight", weight.read());

    let (mean, target) = (sum.read() / count.read(), Tensor::from(options.kl_target));
    let factor = (2.0 * target).less(mean).select(1.5, mean.less(0.5 * target).select(0.5, 1.0));
    follow.assign(weight, (factor * weight.read()).clamp(KL_WEIGHTS.0, KL_WEIGHTS.1));
    [sum, count].into_iter().for_each(|variable| follow.assign(variable, 0.0));
    weight.read()
}

algorithm!(Appo);
