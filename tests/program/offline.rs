//! Data sets: recording them, reading them as NumPy and Minari write them, and learning from them.

use serde_json::json;

use crate::rig::{Desk, Output, RAW, number, set};

const TINY: &str = "--device cpu --set policy.hidden=[8] --set algorithm.minibatch=32";

/// A desk with `steps.npz`, which has 450 random steps of `pendulum`.
fn swings() -> Desk {
    let desk = Desk::new();
    desk.json("record --env pendulum --policy random --steps 450 --out steps.npz");
    desk
}

#[test]
fn numpy_reads_a_recording() {
    let desk = swings();
    let mut found = desk.ask("data_sets.py", "describe steps.npz");
    assert!(number(&found["extent"].take()[0]) < -1.9);
    let (observations, flags) = (json!(["float32", 450, 3]), json!(["bool", 450]));
    let expected = json!({
        "observations": observations, "next_observations": observations, "actions": ["float32", 450, 1],
        "rewards": ["float32", 450], "terminations": flags, "truncations": flags, "follows": true, "ends": 3, "extent": null,
    });
    assert_eq!(found, expected);
    desk.run("record --env pendulum --policy random --out steps.csv").ends(2, &["must end in .npz"]);
    desk.run("record --env pendulum --policy random --steps 0 --out no.npz").ends(2, &["takes a count"]);
    desk.run("record --env connect-four --policy random --out no.npz").ends(2, &["is a game"]);
    desk.run("record --env pendulum --policy random --steps 1000b --out no.npz").ends(2, &["MiB"]);
    assert!(!desk.path("no.npz").exists());
}

#[test]
fn a_file_gives_the_same_weights_however_it_was_saved() {
    let desk = swings();
    let train = |file: &str| {
        desk.run(&format!("train --env pendulum --algorithm iql {TINY} --set data.path={file}.npz --steps 20 --json"))
    };
    let weights = |file: &str| train(file).ends(0, &["450 steps in 3 episodes"]).json()["weights_sha256"].take();
    let expected = weights("steps");
    for form in desk.ask("data_sets.py", "forms steps.npz").as_array().unwrap() {
        assert_eq!(weights(form.as_str().unwrap()), expected, "{form}");
    }
    train("no-next").ends(0, &["3 truncated steps are left out", "not used: `next_obs`"]);
    train("shuffled").ends(0, &["450 steps, which are not in the order"]);
}

#[test]
fn a_sweep_finds_data_sets_from_its_own_folder() {
    let desk = swings();
    let settings =
        "env.plugin = 'pendulum', algorithm.plugin = 'bc', policy.hidden = [8], run = { steps = 20, device = 'cpu' }";
    desk.write("plans/sweep.toml", format!("set = {{ {settings} }}\ngrid.data.path = ['../steps.npz']"));
    assert_eq!(desk.json("sweep plans/sweep.toml")["trials"].as_array().unwrap().len(), 1);
}

#[test]
fn a_fault_is_refused_with_its_column_and_its_row() {
    let desk = swings();
    desk.ask("data_sets.py", "faults steps.npz");
    desk.write("cut.npz", &std::fs::read(desk.path("steps.npz")).unwrap()[..5000]);
    let mut flipped = std::fs::read(desk.path("steps.npz")).unwrap();
    flipped[1000] ^= 1;
    desk.write("flipped.npz", flipped);
    for (file, phrase) in [
        ("missing", "no column `rewards`"),
        ("short", "`actions` has 449 rows, but `observations` has 450"),
        ("nan", "`observations` has NaN in row 7, at entry 2"),
        ("huge", "`rewards` has 1e300 in row 5"),
        ("outside", "`actions` has 2.5 in row 9, which is outside -2.0..2.0"),
        ("flag", "`terminations` has 0.5 in row 3"),
        ("pickled", "`observations` holds pickled Python objects"),
        ("text", "`rewards` holds values of the type"),
        ("shape", "a row of `observations` has the shape [2], and must have [3]"),
        ("empty", "has no rows"),
        ("large", "`limits.replay_mb` allows 1"),
        ("lying", "`rewards` is damaged"),
        ("flipped", "`observations` is damaged"),
        ("cut", "no whole .npz file"),
        ("nowhere", "cannot read"),
    ] {
        let flags = format!("--set data.path={file}.npz --set limits.replay_mb=1 --out run");
        desk.run(&format!("train --env pendulum --algorithm bc {TINY} {flags}")).ends(2, &[phrase]);
        assert!(!desk.path("run").exists());
    }
    for (flags, phrase) in [
        ("--env pendulum --algorithm bc", "learns from a data set"),
        ("--env pendulum --set data.path=steps.npz", "cannot use a data set"),
        ("--algorithm sac --set data.path=steps.npz", "needs an environment"),
        ("--algorithm bc --set data.path=steps.npz --set data.minari=a", "both name a data set"),
        ("--algorithm bc --set data.path=steps.npz --set eval.every=10", "no environment to play in"),
        (
            "--env pendulum --algorithm sac --set data.path=steps.npz --set algorithm.replay=100",
            "cannot hold the data set's 450",
        ),
    ] {
        desk.run(&format!("train {flags} --device cpu")).ends(2, &[phrase]);
    }
}

#[test]
fn a_run_resumes_bit_for_bit_and_a_strangers_needs_leave_to_read_its_data() {
    let desk = swings();
    for algorithm in ["bc", "iql"] {
        let train = format!("train --algorithm {algorithm} {TINY} --set data.path=steps.npz");
        desk.json(&format!("{train} --steps 30 --set run.threads=1 --out {algorithm}"));
        let resumed = desk.json(&format!("resume {algorithm} --steps 60 --set run.threads=3"));
        assert_eq!((&resumed["steps"], &resumed["updates"]), (&json!(60), &json!(60)));
        assert_eq!(resumed["weights_sha256"], desk.json(&format!("{train} --steps 60"))["weights_sha256"]);
    }
    desk.json("record --env pendulum --policy random --steps 450 --seed 5 --out other.npz");
    desk.write("bc/config.toml", desk.read("bc/config.toml").replace("steps.npz", "other.npz"));
    desk.run("resume bc --steps 70").ends(2, &["would read the data set", "--allow-dir"]);
    desk.run("resume bc --steps 70 --allow-dir .").ends(0, &["not the one that the run has learned from"]);
    std::fs::copy(desk.path("steps.npz"), desk.path("moved.npz")).unwrap();
    assert_eq!(desk.json("resume iql --steps 70 --set data.path=moved.npz")["hints"], json!([]));

    desk.json(&format!(
        "train --algorithm bc {TINY} --set data.path=steps.npz --set data.keep=true --steps 30 --out kept"
    ));
    std::fs::remove_file(desk.path("steps.npz")).unwrap();
    desk.json("resume kept --steps 40");
    desk.json("train kept/config.toml --out again");
    desk.json("export iql --out agent.onnx");
    desk.run("eval iql").ends(2, &["no environment to play in", "--env"]);
    desk.json("eval iql --env pendulum --episodes 1");
}

#[test]
fn a_clone_plays_as_its_teacher_and_init_takes_it_on() {
    let desk = Desk::new();
    let network = "--device cpu --set policy.hidden=[64,64] --set policy.activation=relu";
    desk.json("train pendulum-sac --device cpu --steps 8k --out teacher");
    let teacher = number(&desk.json("record teacher --steps 20k --out steps.npz")["mean_return"]);
    desk.json(&format!("train --algorithm bc {network} --set data.path=steps.npz --steps 3k --out clone"));
    let plays = |run: &str| number(&desk.json(&format!("eval {run} --env pendulum"))["mean_return"]);
    assert!(teacher > -250.0 && plays("clone") > teacher - 100.0, "{teacher} and {}", plays("clone"));

    for (algorithm, fresh) in [("ppo", "`value`"), ("sac", "`critic1`"), ("td3", "`critic1`")] {
        let flags = format!("--algorithm {algorithm} --init clone --set algorithm.lr=0 --steps 64 --out {algorithm}");
        desk.run(&format!("train --env pendulum {network} {flags}")).ends(0, &[fresh, "rewards are divided"]);
        assert!(plays(algorithm) > teacher - 100.0, "{algorithm} has {}", plays(algorithm));
    }
    let init = "train --env pendulum --device cpu --init clone";
    desk.run(&format!("{init} --set policy.hidden=[8]")).ends(2, &["`policy.hidden=[64,64]`"]);
    desk.run(&format!("{init} --set algorithm.normalize_obs=false")).ends(2, &["`algorithm.normalize_obs=true`"]);
}

/// `probe-env` panics if it is given a masked action, and pays 1 for each step.
#[test]
fn time_outs_bootstrap_and_masks_bind() {
    let desk = Desk::new();
    let rates = set(&format!(
        "{RAW} algorithm.gamma=0.9 algorithm.lr=[[0,0.02],[4k,1e-4]] algorithm.tau=0.1 run.log_every=100"
    ));
    for (ending, length, expected) in [("truncated", 2, 10.0), ("terminated", 1, 1.0)] {
        let env = format!("--env probe-env --set env.ending={ending} --set env.length={length}");
        desk.json(&format!("record {env} --policy random --steps 200 --out steps.npz"));
        desk.json(&format!(
            "train {env} --algorithm iql {TINY} {rates} --set data.path=steps.npz --steps 4k --out {ending}"
        ));
        let value = number(&desk.rows(ending, "train").last().unwrap()["q"]);
        assert!((value - expected).abs() < 0.05, "{value} when {ending}");
    }
    let env = "--env probe-env --set env.task=match --set env.masked=true";
    desk.json(&format!("record {env} --policy random --steps 200 --out parts.npz"));
    for algorithm in ["bc", "iql"] {
        desk.json(&format!(
            "train {env} --algorithm {algorithm} {TINY} --set data.path=parts.npz --steps 20 --out {algorithm}"
        ));
        assert_eq!(desk.json(&format!("eval {algorithm} --episodes 500 --explore"))["episodes"], 500);
    }
}

/// The data set pays 1 for each step and the environment nothing, so only the data set can have taught the values.
#[test]
fn a_data_set_fills_a_replay_which_checkpoints_then_keep() {
    for (algorithm, task) in [("dqn", "constant"), ("sac", "dial"), ("td3", "dial")] {
        let desk = Desk::new();
        let env = format!("--env probe-env {}", set(&format!("env.task={task} env.ending=terminated env.length=1")));
        desk.json(&format!("record {env} --policy random --steps 10001 --out steps.npz"));
        let settings =
            format!("{RAW} env.reward=0 run.envs=4 algorithm.warmup=0 algorithm.updates_per_step=1 algorithm.lr=0.02");
        let train = format!("train {env} --algorithm {algorithm} {TINY} {} --set data.path=steps.npz", set(&settings));
        let whole = desk.json(&format!("{train} --steps 400"));
        desk.json(&format!("{train} --steps 200 --out run"));
        std::fs::remove_file(desk.path("steps.npz")).unwrap();
        assert_eq!(desk.json("resume run --steps 400")["weights_sha256"], whole["weights_sha256"]);
        assert!(number(&desk.rows("run", "train").last().unwrap()["q"]) > 0.8, "{algorithm}");
    }
}

#[test]
fn a_data_set_that_minari_has_written_is_cloned() {
    let desk = Desk::new();
    let steps = desk.ask("data_sets.py", "collect poles/leaning-v0");
    let run = |line: &str| {
        Output::of(desk.wrapped(&[], line).env("MINARI_DATASETS_PATH", desk.path("minari")).spawn().unwrap())
    };
    let train = "train --algorithm bc --device cpu --steps 500 --set data.minari";
    run(&format!("{train}=poles/leaning-v0 --out run")).ends(0, &[&format!("{steps} steps in 10 episodes")]);
    assert!(number(&desk.json("eval run --env cartpole --episodes 20")["mean_return"]) > 150.0);
    run("resume run --steps 510").ends(0, &[]);
    run(&format!("{train}=poles/other-v0")).ends(2, &["minari download poles/other-v0"]);
    desk.write("run/config.toml", desk.read("run/config.toml").replace("leaning", "other"));
    run("resume run --steps 520").ends(2, &["--allow-programs"]);
}

/// The environment numbers its actions from 1, and has its image's channels first.
#[test]
fn a_file_has_a_python_environments_own_layout_and_numbering() {
    let desk = Desk::new();
    desk.write(
        "lamp.py",
        "import gymnasium as gym, numpy as np
class Lamp(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (3, 6, 5), np.uint8), gym.spaces.Discrete(3, start=1)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.lit, image = self.np_random.integers(3), np.zeros((3, 6, 5), np.uint8)
        image[self.lit, :2] = 255
        return image, {}
    def step(self, action):
        return np.zeros((3, 6, 5), np.uint8), float(action == self.lit + 1), True, False, {}
",
    );
    desk.json("record --env lamp.py:Lamp --policy random --steps 300 --out steps.npz");
    let found = desk.ask("data_sets.py", "describe steps.npz");
    assert_eq!((&found["observations"], &found["extent"]), (&json!(["uint8", 300, 3, 6, 5]), &json!([1.0, 3.0])));
    let flags = "--policy mlp --set algorithm.lr=0.01 --set data.path=steps.npz --steps 500 --out run";
    desk.json(&format!("train --env lamp.py:Lamp --algorithm iql {TINY} {flags}"));
    assert_eq!(desk.json("eval run --episodes 30")["mean_return"], 1.0);
}

/// The file's `observations/Stock Level` takes its greatest value only as a final observation.
#[test]
fn spaces_are_inferred_and_an_environment_that_they_misfit_is_refused() {
    let desk = Desk::new();
    desk.ask("data_sets.py", "shop");
    desk.write(
        "shop.py",
        "import gymnasium as gym
class Shop(gym.Env):
    def __init__(self, order=1, low=-3):
        parts = [('Stock Level', gym.spaces.Discrete(5)), ('price', gym.spaces.Box(0, 9, (1,)))]
        self.observation_space, self.action_space = gym.spaces.Dict(parts[::order]), gym.spaces.Box(low, 3, (1,))
    def reset(self, seed=None, options=None): return {'Stock Level': 0, 'price': [1.0]}, {}
    def step(self, action): return self.reset()[0], 0.0, True, False, {}
",
    );
    let train = format!("train --algorithm iql {TINY} --steps 5 --set data.path");
    desk.run(&format!("{train}=shop.npz --out clone")).ends(0, &["Stock_Level: discrete, 5 choices"]);
    desk.run(&format!("{train}=masked.npz")).ends(0, &["discrete, 3 choices; masked"]);

    let init = "train --env shop.py:Shop --device cpu --set policy.hidden=[8] --init clone --steps 1";
    desk.run(init).ends(0, &[]);
    desk.run(&format!("{init} --set env.kwargs.low=0")).ends(2, &["within other bounds", "with this `--env`"]);
    for line in [init, "eval clone --env shop.py:Shop"] {
        desk.run(&format!("{line} --set env.kwargs.order=-1")).ends(2, &["has them as `price`, `Stock_Level`"]);
    }
    desk.run("eval clone --env pendulum").ends(2, &["trained with no environment"]);
}
