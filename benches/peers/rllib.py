"""RLlib's APPO, with a config's network and batches, until its training return is the one given.

Ray opens ports, so this is run in a network namespace of its own.
"""

import os
import time

from contest import arguments, env_id, report

PATIENCE = 600
# Far more than its fragments need. By default it takes a third of the machine's memory.
STORE_BYTES = 500_000_000


def main() -> None:
    """Times the training calls alone."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    from ray.rllib.algorithms.appo import APPOConfig

    config, seed, (goal,) = arguments()
    own, policy = config["algorithm"], config["policy"]
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=STORE_BYTES,
        _node_ip_address="127.0.0.1",
    )
    network = {"fcnet_hiddens": policy["hidden"], "fcnet_activation": policy["activation"], "vf_share_layers": False}
    algorithm = (
        APPOConfig()
        .environment(env_id(config))
        .debugging(seed=seed)
        .reporting(min_time_s_per_iteration=1)
        .env_runners(
            num_env_runners=1, num_envs_per_env_runner=config["run"]["envs"], rollout_fragment_length=own["rollout"]
        )
        .rl_module(model_config=network)
        # The weights in the loss are those of its own example for CartPole.
        .training(train_batch_size_per_learner=own["batch"], vf_loss_coeff=0.05, entropy_coeff=0.0)
        .build_algo()
    )
    start, score = time.perf_counter(), 0.0
    while not score >= float(goal) and time.perf_counter() - start < PATIENCE:
        score = float(algorithm.train().get("env_runners", {}).get("episode_return_mean", 0.0))
    report(time.perf_counter() - start, score)
    algorithm.stop()
    ray.shutdown()


if __name__ == "__main__":
    main()
