//! The built-in plugins, which are built for the package as it is, in a host whose package has grown.

use std::sync::Arc;

use sandlot_contract::Results;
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
fn plugins_built_for_1_1_run_in_a_host_of_1_2() {
    assert_eq!(bindings::interface("host"), "sandlot:plugin/host@1.2.0");
    let (sandbox, key) = (Sandbox::new(Runtime::new(None).unwrap(), Limits::default()), Key::new(0));
    let [env, policy, algorithm] = ["cartpole", "mlp", "ppo"].map(|name| Choice::new(built(&sandbox, name), name));
    assert!(env.plugin.imports().contains(&"sandlot:plugin/host@1.1.0".into()) && !env.plugin.exports("search"));

    let spec = Arc::new(EnvironmentInstance::spec(&sandbox, &env).unwrap());
    let mut instance = EnvironmentInstance::open(&sandbox, &env, key, 2).unwrap();
    let (mut results, starts) =
        (Box::new(Results::new(spec.clone(), 2)), [0, 1].map(|slot| Start { slot, seed: 0, task: None }));
    results.begin(0..2);
    let mut results = Some(results);
    instance.reset(&mut results, &starts).unwrap();
    results.as_mut().unwrap().begin(0..2);
    instance.step(&mut results, &[vec![0; 8]], &starts, &[]).unwrap();
    assert_eq!((Vec::from_iter(results.unwrap().rewards()), instance.save().unwrap().len()), (vec![1.0; 2], 2));

    let policies = Policies { default: policy, overrides: Default::default() };
    let context = crate::Context { envs: 2, agents: 1, has_data: false };
    let (_, recording) = Algorithm::setup(&sandbox, &algorithm, &policies, (&env, &spec), context, key).unwrap();
    assert!(recording.graph.find_variable("policy.layer1.weight").is_some());
}
