//! Prepares a job for an algorithm or a scripted policy that plans with the environment's own rules.

use std::sync::Arc;

use sandlot_contract::{Error, Result, Spec};
use sandlot_envs::World;
use sandlot_sandbox::{Choice, Sandbox, TensorEnvironment};
use sandlot_train::Trainee;

/// Adds the environment's state to what the agents observe, in training and in evaluation, if any of the `players` lists
/// the ability `model`.
pub(crate) fn show_states<'a>(
    sandbox: &Sandbox,
    players: impl IntoIterator<Item = &'a Choice>,
    [env, eval_env]: [&mut World; 2],
    trainees: &mut [Trainee],
) -> Result<()> {
    let Some(planner) = players.into_iter().find(|player| player.plugin.description.can("model")) else {
        return Ok(());
    };
    let refusal =
        |problem: String| Error::new(format!("{} plans with the environment's rules, {problem}", planner.title()));
    if !env.choice.plugin.is_tensor_environment() {
        let error = refusal(format!("which {} has not recorded as tensor math", env.choice.title()));
        return Err(error.key("env.plugin").help("it needs a tensor environment: `sandlot list` shows some, and `sandlot plugin new --kind env --tensor` starts one"));
    }
    for (world, key) in [(&*env, "wrappers"), (&*eval_env, "eval.wrappers")] {
        if !world.wrappers.is_empty() || world.spec.source.is_some() {
            let key = if world.wrappers.is_empty() { "preprocess" } else { key };
            return Err(refusal(format!("which do not include `{key}`"))
                .key(key)
                .help("remove it, or write its effect into the environment"));
        }
    }
    let fields = |world: &World| {
        TensorEnvironment::open(sandbox, &world.choice).map(|rules| (rules.fields(), rules.packed_size()))
    };
    let own = fields(env)?;
    if eval_env.choice.plugin.hash != env.choice.plugin.hash || fields(eval_env)? != own {
        return Err(
            refusal("so evaluation needs the same environment, with a state of the same shape".into()).key("eval.env")
        );
    }
    let title = env.choice.title();
    let shown =
        |spec: &Spec| spec.with_state(own.1).map(Arc::new).map_err(|problem| Error::new(problem).during(&title));
    for world in [env, eval_env] {
        world.bare = shown(&world.bare)?;
        world.spec = world.bare.clone();
    }
    trainees.iter_mut().try_for_each(|trainee| shown(&trainee.spec).map(|spec| trainee.spec = spec))
}
