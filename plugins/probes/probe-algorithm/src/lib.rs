//! An algorithm for the tests. It learns nothing of use, and is not embedded in the binary.

use sandlot_sdk::{
    Acting, ActionModel, Algorithm, Context, Data, Init, Learner, Memory, Network, Optimizer, OptimizerStep, Program,
    Request, Result, Tensor, Variable, algorithm, options,
};

options! {
    struct Options {
        /// What goes wrong.
        fault: String = "none", ["none", "shapes", "no-action", "bad-action", "pooled-acting", "huge-tensor", "spin",
            "endless-graph", "endless-update", "heavy", "huge-init", "wild-indices", "nan", "nan-gradient", "idle-parameter", "forgetful",
            "echo-reward", "show"];
    }
}

/// Reports how far the learner's view of a policy, over sequences, is from the actors' and from a frozen copy's.
struct Probe {
    options: Options,
    compare: Program,
    updates: Variable,
    /// Kept here, and not in a variable, to need `saves_state`.
    count: u8,
}

impl Algorithm for Probe {
    type Options = Options;
    const ABILITIES: &[&str] = &["discrete", "recurrent"];

    fn setup(options: Options, Context { spec, .. }: &Context) -> Result<Self> {
        let actions = ActionModel::new(&spec.action, 0.0)?;
        let network = Network::new("policy", &Request::new(spec.observation.clone(), actions.heads()));
        let frozen = network.copy("frozen");
        let names: Vec<_> = (0..network.layout().memory.len()).map(|index| format!("memory{index}")).collect();

        let acting = Acting::program();
        let inputs = acting.read_parts("obs", &spec.observation);
        let state = names.iter().zip(network.layout().memory).map(|(name, dims)| acting.state(name, &dims)).collect();
        let applied = network.apply_from(&inputs, &Memory { state, starts: None });
        names.iter().zip(applied.memory).for_each(|(name, next)| acting.carry(name, next));
        acting.write("logits", applied.outputs[0]);
        match options.fault.as_str() {
            "shapes" => _ = inputs[0] + Tensor::iota(7).label("seven"),
            "huge-tensor" => _ = Variable::parameter("huge", &[1 << 20, 1 << 20], Init::Fill(0.0)),
            "huge-init" => _ = Variable::parameter("huge", &[20_000, 20_000], Init::Orthogonal(1.0)),
            "idle-parameter" => _ = Variable::parameter("spare", &[2], Init::Fill(0.0)),
            "endless-graph" => loop {
                _ = inputs[0].exp();
            },
            "show" => {
                println!("{:?}", inputs[0].debug(""));
                Tensor::normal(&inputs[0].shape()).debug("noise");
            }
            "pooled-acting" => acting.write("centred", inputs[0] - inputs[0].mean()),
            _ => {}
        }
        match options.fault.as_str() {
            "no-action" => {}
            "bad-action" => acting.act("action", 99.0.into(), 99.0.into()),
            "echo-reward" => {
                let reward = acting.read("last_reward").floor();
                acting.act("action", reward, reward);
            }
            _ => _ = actions.act(acting, &actions.distribution(*acting, &applied.outputs)),
        }

        let compare = Program::over_sequences("compare", 4, 1 << 20);
        let state = names.iter().map(|name| compare.read(&format!("state.{name}")).first()).collect();
        let memory = Memory { state, starts: Some(compare.read("start")) };
        let logits =
            |network: Network| network.apply_from(&compare.read_parts("obs", &spec.observation), &memory).outputs[0];
        let (own, copied) = (logits(network), logits(frozen));
        compare.report("actor_gap", (own - compare.read("logits")).abs().max_along(0).greatest());
        compare.report("copy_gap", (own - copied).abs().max_along(0).greatest());
        let step = OptimizerStep {
            loss: spoil(&options.fault, compare, own.label("own")).sum_along(0).mean(),
            rate: 0.01.into(),
            max_norm: None,
            gate: None,
        };
        Optimizer::sgd("sgd", &network.parameters(), 0.0).minimize(compare, step);
        Ok(Self { options, compare, updates: Variable::progress("updates", &[], Init::Fill(0.0)), count: 0 })
    }

    fn data(&self) -> Data {
        Data::Rollout { steps: 8 }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        learner.run(self.compare);
        while std::hint::black_box(self.options.fault == "spin") {}
        while std::hint::black_box(self.options.fault == "endless-update") {
            learner.run(self.compare);
        }
        self.count = self.count.wrapping_add(1);
        if self.options.fault == "forgetful" && self.count == 1 {
            learner.run(self.compare);
        }
        learner.set(self.updates, &[learner.get(self.updates)[0] + 1.0]);
        learner.log("own_count", self.count.into());
        learner.log("variable_count", learner.get(self.updates)[0].into());
        learner.log("host_count", (learner.updates() + 1) as f64);
        Ok(())
    }

    fn save(&self) -> Vec<u8> {
        vec![self.count]
    }

    fn load(&mut self, state: &[u8]) -> Result<()> {
        self.count = if self.options.fault == "forgetful" { 0 } else { state[0] };
        Ok(())
    }
}

/// What the loss is made from.
fn spoil(fault: &str, program: Program, logits: Tensor) -> Tensor {
    match fault {
        "nan" => (logits - 5.0).log(),
        "nan-gradient" => (logits * 0.0).abs().sqrt(),
        "heavy" => {
            let wide = logits.flatten().slice(0, 0, 1) * Tensor::iota(4096);
            let weight = Variable::statistic("heavy", &[4096, 4096], Init::Fill(0.0)).read();
            (0..20_000).fold(wide, |x, _| x.linear(weight, None))
        }
        "wild-indices" => {
            let indices =
                Tensor::constant(&[6], &[-1.0, -1e9, 1e9, 3e38, 4096.0, f32::INFINITY]) + 0.0 * program.read("reward");
            let table = Tensor::constant(&[2, 1], &[1.0, 1.0]);
            let found = [
                table.embedding(indices).flatten(),
                (Tensor::constant(&[6, 1], &[9.0; 6]) + logits).take(indices),
                indices.one_hot(3).flatten(),
            ];
            program.report("wild", Tensor::concat(&found, 0).abs().max_along(0).greatest());
            logits
        }
        _ => logits,
    }
}

algorithm!(Probe, saves_state);
