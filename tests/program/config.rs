//! Configs as people write and save them.

use crate::rig::Desk;

const PLAIN: &str = "[run]\nsteps = 20000\n[env]\nplugin = \"mountain-car\"\n[policy]\nactivation = \"relu\"\n\
    [algorithm]\ngae_lambda = 1.0\nlr = [[0, 0.001], [1000000, 0.0]]\n";

fn resolved(desk: &Desk, contents: impl AsRef<[u8]>, flags: &str) -> String {
    desk.write("config.toml", contents);
    desk.run(&format!("show config.toml {flags}")).ends(0, &[]).stdout
}

#[test]
fn every_way_to_save_or_spell_a_config_means_the_same() {
    let desk = Desk::new();
    let (expected, marked) = (resolved(&desk, PLAIN, ""), format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")));
    assert!(expected.contains("steps = 20000") && expected.contains("epochs = 10"));
    let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let spelled = "[RUN]\nSteps = \"20K\"\n[Env]\nPLUGIN = \"Mountain_Car\"\n[policy]\nactivation = \"ReLU\"\n\
        [algorithm]\ngae-lambda = 1\nLR = [[0, 1e-3], [1e6, 0]]\n";
    for contents in [
        marked.clone().into(),
        wide(&marked, u16::to_le_bytes),
        wide(&marked, u16::to_be_bytes),
        wide(PLAIN, u16::to_le_bytes),
        wide(PLAIN, u16::to_be_bytes),
        spelled.into(),
        expected.clone().into(),
    ] {
        assert_eq!(resolved(&desk, contents, ""), expected);
    }
    let flags = "--set run.steps=20k --set env.plugin=mountain-car --set Policy.activation=relu \
        --set algorithm={gae_lambda=1} --set algorithm.lr=[[0,.001],[1M,0]]";
    assert_eq!(resolved(&desk, "", flags), expected);
}

#[test]
fn defaults_follow_the_spaces() {
    let desk = Desk::new();
    let [discrete, continuous] =
        ["cartpole", "pendulum"].map(|env| resolved(&desk, "", &format!("--set env.plugin={env}")));
    assert!(discrete.contains("normalize_obs = true") && !discrete.contains("log_std"));
    assert!(continuous.contains("normalize_obs = true") && continuous.contains("log_std = 0.0"));
    assert!(discrete.contains("\"mlp\"") && resolved(&desk, "", "--set env.plugin=bricks").contains("\"cnn\""));
}

#[test]
fn overrides_reach_one_network_and_the_evaluation_alone() {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("project")).unwrap();
    std::fs::copy(concat!(env!("SANDLOT_COMPONENTS"), "/probe-env.wasm"), desk.path("project/mine.wasm")).unwrap();
    let config = "[env]\nplugin = 'mine.wasm'\nreward = 2\n[eval.env]\nlength = 9\n[policy]\nhidden = [5]\n[networks.value]\nhidden = [7]";
    desk.write("project/mine.toml", config);
    let run = desk.json("train project/mine.toml --device cpu --steps 1 --out run");
    assert_eq!((&run["mean_return"], &run["eval_return"]), (&10.0.into(), &18.0.into()));
    let weights = desk.weights("run", 0);
    assert_eq!((weights["policy.layer0.bias"].len(), weights["value.layer0.bias"].len()), (5, 7));

    assert!(desk.run("show project/mine.toml").stdout.contains("plugin = \"mine.wasm\""));

    // The folder stands alone, and its config makes the same run again.
    std::fs::remove_dir_all(desk.path("project")).unwrap();
    assert_eq!(desk.json("eval run --set env.reward=3")["mean_return"], 27.0);
    assert_eq!(desk.json("eval run --set env.length=2")["mean_return"], 4.0);
    desk.run("eval run --set algorithm.lr=5").ends(2, &["does not apply to `eval`"]);
    desk.run("eval run --env cartpole").ends(2, &["has no option `reward`", "does not fit"]);
    assert_eq!(desk.json("train run/config.toml --out again")["weights_sha256"], run["weights_sha256"]);
}

#[test]
fn a_recipes_plugins_can_be_swapped_and_an_encoder_named() {
    let desk = Desk::new();
    let swapped =
        desk.run("show stateless-cartpole-ppo --set policy.plugin=mlp").ends(0, &["has no option `size`"]).stdout;
    assert!(!swapped.contains("sequence") && !swapped.contains("encoder"));
    for (flags, encoder) in [("", "cnn"), ("--set policy.encoder=mlp", "mlp")] {
        let config = resolved(&desk, "env.plugin = 'bricks'\npolicy.plugin = 'lstm'", flags);
        assert!(config.contains(&format!("[policy.encoder]\nplugin = \"{encoder}\"")));
    }
}

#[test]
fn every_recipe_resolves() {
    let desk = Desk::new();
    for recipe in desk.json("list")["recipes"].as_array().unwrap() {
        let (name, summary) = (recipe["name"].as_str().unwrap(), recipe["summary"].as_str().unwrap());
        let text = desk.run(&format!("show {name}")).ends(0, &[]).stdout;
        assert!(text.starts_with(&format!("# {summary}.")));
        // Resolving these asks their simulators, which the tests do not install.
        let is_python = text.contains("\nid = ");
        // Resolving does not read the data set of a recipe that has an environment.
        let data = if summary.contains("`data.path`") { "--set data.path=steps.npz" } else { "" };
        let config = if is_python { text } else { resolved(&desk, text, data) };
        let mut plugins =
            config.lines().filter_map(|line| line.strip_prefix("plugin = ")).map(|name| name.trim_matches('"'));
        let env = plugins.next().unwrap();
        assert!((name.starts_with(env) || is_python) && plugins.any(|algorithm| name.ends_with(algorithm)));
    }
}
