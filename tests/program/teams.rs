//! Games that are learned from replay, with each agent by itself or with a team's agents side by side.

use crate::rig::{Desk, RAW, number, set};

/// Three agents of one team, with masks, each of which leaves at a time of its own. They panic at a masked action.
const TEAM: &str = "--env probe-game --set env.together=true --set env.one_team=true";
const TINY: &str = "--device cpu --set run.envs=4 --set algorithm.minibatch=32 --set algorithm.warmup=50";

#[test]
fn only_the_mixer_finds_the_best_play_of_the_two_step_game() {
    for (mixer, expected) in [("qmix", 8.0), ("sum", 7.0)] {
        let desk = Desk::new();
        desk.json(&format!("train two-step-qmix --device cpu --set algorithm.mixer={mixer} --out run"));
        assert_eq!(desk.json("eval run --episodes 1")["mean_return"], expected, "{mixer}");
    }
}

/// In `cues` an agent is fined unless it names the picture that it sees. Its two groups have different right answers.
#[test]
fn each_group_of_a_game_learns_from_a_replay_of_its_own() {
    let cues = set("env.task=cues env.unlike=true policy.plugin=mlp algorithm.lr=0.01 algorithm.gamma=0.5");
    for (env, algorithm) in [("--env probe-game", "dqn"), (TEAM, "qmix")] {
        let desk = Desk::new();
        desk.json(&format!("train {env} --algorithm {algorithm} {TINY} {cues} --steps 8k --out run"));
        assert_eq!(desk.json("eval run")["mean_return"], 0.0, "{algorithm}");
    }
}

#[test]
fn two_halves_equal_the_whole() {
    for flags in [
        "--env probe-game --set env.unlike=true --algorithm dqn --set algorithm.priority_exponent=0.6".to_owned(),
        format!("{TEAM} --algorithm qmix"),
        format!("{TEAM} --algorithm qmix --policy gru --set policy.size=4 --set algorithm.sequence=4"),
    ] {
        let (desk, train) = (Desk::new(), format!("train {flags} {TINY}"));
        desk.json(&format!("{train} --steps 400 --set run.threads=1 --out run"));
        let resumed = desk.json("resume run --steps 800 --set run.threads=3");
        assert_eq!(resumed["weights_sha256"], desk.json(&format!("{train} --steps 800"))["weights_sha256"], "{flags}");
    }
}

/// Each agent earns 1 for each step, and lives for 1 to 9 of them, but the game is cut short after 7. Without a discount
/// the values would be unbounded, and with one of 0 they are the share of the team that is present.
#[test]
fn agents_that_have_left_earn_the_team_nothing() {
    let desk = Desk::new();
    let settings =
        set(&format!("{RAW} algorithm.gamma=0 algorithm.mixer=sum algorithm.lr=0.01 algorithm.normalize_obs=true"));
    desk.json(&format!("train {TEAM} --algorithm qmix {TINY} {settings} --steps 8k --set run.log_every=2k --out run"));
    let row = desk.rows("run", "train").pop().unwrap();
    let present = number(&row["episode_return"]) / number(&row["episode_length"]);
    assert!((number(&row["q"]) - present).abs() < 0.03 && number(&row["loss"]) < 5e-3, "{row}");
}

#[test]
fn what_is_no_team_is_refused() {
    for (env, phrase) in
        [("--env cartpole", "has one agent"), ("--env probe-game --set env.together=true", "agents of several")]
    {
        Desk::new().run(&format!("train {env} --algorithm qmix {TINY}")).ends(2, &[phrase]);
    }
    let waiting = format!("train --env probe-game --set env.one_team=true --algorithm qmix {TINY}");
    Desk::new().run(&waiting).ends(1, &["one waits while others act"]);
    let recurrent = format!("train --env connect-four --algorithm dqn --policy gru {TINY}");
    Desk::new().run(&recurrent).ends(1, &["a recurrent policy from replay", "one waits while others act"]);
}

/// Each of two agents is paid for an action near its own number, which is all that it sees.
#[test]
fn continuous_agents_learn_from_replay() {
    let desk = Desk::new();
    desk.write(
        "dials.py",
        "import gymnasium as gym, numpy as np, pettingzoo
class Dials(pettingzoo.ParallelEnv):
    metadata, possible_agents = {}, ['dial_0', 'dial_1']
    def observation_space(self, agent): return gym.spaces.Box(-1, 1, (1,))
    def action_space(self, agent): return gym.spaces.Box(-1, 1, (1,))
    def seen(self): return {agent: np.float32([index - 0.5]) for index, agent in enumerate(self.possible_agents)}
    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return self.seen(), {agent: {} for agent in self.agents}
    def step(self, actions):
        rewards = {agent: -abs(float(actions[agent][0] - own[0])) for agent, own in self.seen().items()}
        self.agents = []
        return self.seen(), rewards, dict.fromkeys(rewards, True), dict.fromkeys(rewards, False), {agent: {} for agent in rewards}
",
    );
    desk.json(&format!(
        "train --env dials.py:Dials --algorithm sac {TINY} --set algorithm.lr=0.003 --steps 2k --out run"
    ));
    assert!(number(&desk.json("eval run --episodes 4")["mean_return"]) > -0.1);
}

/// One agent leaves after a step and the other after eight, so most rows of the first are padding. Padding is all zeros,
/// as the action that pays most is, and with an `offset` of 0 so is the observation.
#[test]
fn padding_teaches_no_value_and_no_scale() {
    let desk = Desk::new();
    desk.write(
        "leavers.py",
        "import gymnasium as gym, numpy as np, pettingzoo
class Leavers(pettingzoo.ParallelEnv):
    metadata, possible_agents = {}, ['leaver_0', 'leaver_1']
    def __init__(self, offset=0): self.seen = np.float32([offset])
    def observation_space(self, agent): return gym.spaces.Box(0, 100, (1,))
    def action_space(self, agent): return gym.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        self.agents, self.time = self.possible_agents[:], 0
        return dict.fromkeys(self.agents, self.seen), {agent: {} for agent in self.agents}
    def step(self, actions):
        self.time += 1
        over = {agent: self.time == (1, 8)[int(agent[-1])] for agent in actions}
        self.agents = [agent for agent in actions if not over[agent]]
        rewards = {agent: (1.0, 0.7)[action] for agent, action in actions.items()}
        return dict.fromkeys(over, self.seen), rewards, over, dict.fromkeys(over, False), {agent: {} for agent in over}
",
    );
    let train = format!("train --env leavers.py:Leavers {TINY} --set env.teams=one --set eval.every=0 --steps 2k");
    let quick = set(&format!("{RAW} algorithm.gamma=0 algorithm.lr=0.01"));
    for (run, policy) in [("mlp", "mlp"), ("gru", "gru --set policy.size=4 --set algorithm.sequence=2")] {
        desk.json(&format!("{train} --algorithm dqn --policy {policy} {quick} --out {run}"));
        assert_eq!(desk.json(&format!("eval {run} --episodes 1"))["mean_return"], 4.5, "{run}");
    }
    desk.json(&format!("{train} --algorithm qmix --set env.kwargs.offset=100 --out team"));
    let weights = desk.weights("team", 2000);
    assert!((weights["obs.obs.mean"][0] - 100.0).abs() < 0.01 && weights["reward.mean"][0] > 0.7, "{weights:?}");
}
