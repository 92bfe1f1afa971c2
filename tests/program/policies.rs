//! The policies for sets and for images.

use crate::rig::{Desk, SMALL, number, set};

/// The choice among 32 entities earns about 1 at best, and 0 by chance.
#[test]
fn attention_learns_to_choose_among_entities_where_a_perceptron_does_not() {
    let settings = set("run.envs=64 algorithm.rollout=4 algorithm.minibatch=64 algorithm.epochs=2 algorithm.lr=0.003");
    let [attention, mlp] = ["attention --set policy.choose=entities --set policy.width=16", "mlp"].map(|policy| {
        let desk = Desk::new();
        let flags =
            "--device cpu --set algorithm.normalize_obs=false --set algorithm.shared=true --steps 40k --out run";
        desk.json(&format!("train --env probe-entities --policy {policy} {settings} {flags}"));
        number(&desk.json("eval run --episodes 1000")["mean_return"])
    });
    assert!(attention > 0.8 && mlp < 0.3, "{attention} and {mlp}");
}

#[test]
fn attention_is_blind_to_order_and_to_padding() {
    let desk = Desk::new();
    let policy =
        "--policy attention --set policy.choose=entities --set policy.layers=2 --set algorithm.normalize_obs=false";
    let train =
        "train --env probe-entities --device cpu --set env.entities=6 --set run.envs=8 --set algorithm.rollout=8";
    desk.json(&format!("{train} {policy} --set algorithm.lr=0.01 --steps 2k --out run"));
    let play = |flags: &str| desk.json(&format!("eval run --episodes 300 {}", set(flags)))["mean_return"].take();
    let expected = play("env.padding=0");
    assert!(number(&expected) > 0.1, "{expected}");
    for flags in ["env.reversed=true", "env.padding=3", "env.padding=3 env.flags=true env.reversed=true"] {
        assert_eq!(play(flags), expected, "{flags}");
    }
    desk.run(&format!("{train} --policy attention")).ends(2, &["normalize_obs = false"]);
}

/// The bridge takes this set for an image. Every entity costs something, and padding costs most, with no mask to forbid it.
#[test]
fn attention_takes_a_set_from_gymnasium_and_learns_to_avoid_its_padding() {
    let desk = Desk::new();
    desk.write(
        "pick.py",
        "import gymnasium as gym, numpy as np
class Pick(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (8, 8)), gym.spaces.Discrete(8)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.real = self.np_random.permutation(8) < 3
        return np.float32(self.real[:, None] * self.np_random.uniform(0.5, 1, (8, 8))), {}
    def step(self, action): return np.zeros((8, 8), np.float32), -1.0 if self.real[action] else -3.0, True, False, {}
",
    );
    let settings =
        set("policy.choose=obs policy.width=8 algorithm.normalize_obs=false algorithm.warmup=200 algorithm.lr=0.01");
    let train = format!("train --env pick.py:Pick --algorithm dqn --policy attention --device cpu {settings}");
    desk.json(&format!("{train} --steps 1500 --out run"));
    assert_eq!(desk.json("eval run --episodes 50")["mean_return"], -1.0);
    desk.run(&format!("{train} --set algorithm.quantiles=3")).ends(2, &["no head has an output for each entity"]);
}

#[test]
fn plugin_check_finds_an_environment_or_data_that_suits_a_plugin() {
    for plugin in
        ["attention", "resnet --set policy.channels=[4]", "qmix", "alphazero --set algorithm.simulations=2", "bc"]
    {
        Desk::new().run(&format!("plugin check {plugin}")).ends(0, &[]);
    }
}

#[test]
fn a_resnet_trains_alike_on_both_back_ends() {
    let [cpu, gpu] = ["cpu", "gpu"].map(|device| {
        let (desk, small) = (Desk::new(), SMALL.replace("cpu", device));
        let flags = "--set env.task=picture --policy resnet --set policy.channels=[4,4] --set algorithm.optimizer=sgd";
        desk.json(&format!("train --env probe-env {flags} {small} --steps 64 --out run"));
        desk.weights("run", 64)
    });
    assert!(cpu.contains_key("policy.picture.stage1.block1.second.weight"));
    for (name, values) in cpu {
        crate::rig::assert_close(gpu[&name].clone(), &Vec::from_iter(values.into_iter().map(f64::from)), 1e-4, &name);
    }
}
