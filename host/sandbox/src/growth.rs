//! The built-in plugins, which are built for the package as it is, in a host whose package has grown.

use std::sync::Arc;

use sandlot_tensor::random::Key;

use crate::*;

/// The newest build of a built-in, which the root package leaves in the same target folder.
fn built(sandbox: &Sandbox, name: &str) -> Arc<Plugin> {
    let builds = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("build");
    let files = builds.read_dir().unwrap().map(|build| build.unwrap().path().join(format!("out/{name}.wasm")));
    let newest = files.filter_map(|path| Some((path.metadata().ok()?.modified().unwrap(), path))).max();
    let wasm = std::fs::read(newest.expect("run the tests with `--workspace`").1).unwrap();
    Plugin::load(sandbox, wasm.into(), name).unwrap()
}

#[test]
fn plugins_built_for_1_0_run_in_a_host_of_1_1() {
    assert_eq!(bindings::interface("host"), "sandlot:plugin/host@1.1.0");
    let (sandbox, key) = (Sandbox::new(Runtime::new(None).unwrap(), Limits::default()), Key::new(0));
    let [env, policy, algorithm] = ["cartpole", "mlp", "ppo"].map(|name| Choice::new(built(&sandbox, name), name));
    assert!(env.plugin.imports().contains(&"sandlot:plugin/host@1.0.0".into()) && !env.plugin.exports("search"));

    let spec = Spec::of(&sandbox, &env).unwrap();
    let mut environments = Environments::open(&sandbox, &env, &spec, key, 0..2).unwrap();
    environments.reset(&[0, 0]).unwrap();
    environments.step(|_| &[0; 8]).unwrap();
    assert_eq!(
        (Vec::from_iter(environments.results().rewards()), environments.save().unwrap().unwrap().len()),
        (vec![1.0; 2], 2)
    );

    let policies = Policies { default: policy, overrides: Default::default() };
    let (_, recording) = Algorithm::setup(&sandbox, &algorithm, &policies, &spec, 2, key).unwrap();
    assert!(recording.graph.find_variable("policy.layer1.weight").is_some());
}
