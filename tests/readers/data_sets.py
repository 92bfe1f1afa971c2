"""Has NumPy and Minari read and write data sets, as their users do. The first argument names what to do."""

import json
import os
import sys
import zipfile

import numpy as np

FIELDS = ["observations", "actions", "rewards", "terminations", "truncations", "next_observations"]


def describe(path):
    """Each array's type and shape, and whether the steps follow each other."""
    data = dict(np.load(path))
    goes_on = ~(data["terminations"] | data["truncations"])[:-1]
    follows = (data["next_observations"][:-1][goes_on] == data["observations"][1:][goes_on]).all()
    found = {key: [str(array.dtype), *array.shape] for key, array in data.items() if key != "spaces"}
    extent = [float(data["actions"].min()), float(data["actions"].max())]
    return found | {"follows": bool(follows), "ends": int((~goes_on).sum()) + 1, "extent": extent}


def forms(path):
    """Writes the same steps in each way that people save them, and returns the files' names."""
    data = {key: array for key, array in np.load(path).items() if key in FIELDS}
    flags = ["terminations", "truncations"]
    renamed = dict(zip(flags, ["terminals", "timeouts"], strict=True))
    all_forms = {
        "plain": data,
        "wide": {key: array.astype(np.float64) for key, array in data.items()},
        "columns": {key: array.reshape(len(array), -1) for key, array in data.items()},
        "flat": {key: array.squeeze() for key, array in data.items()},
        "numbers": data | {key: data[key].astype(np.int64) for key in flags},
        "d4rl": {renamed.get(key, key): array for key, array in data.items()} | {"infos/qpos": data["rewards"]},
        "fortran": {key: np.asfortranarray(array) for key, array in data.items()},
        "big-endian": {key: array.astype(array.dtype.newbyteorder(">")) for key, array in data.items()},
        "notes": data | {"notes": np.array([{"made by": "a script"}])},
    }
    for name, arrays in all_forms.items():
        np.savez(f"{name}.npz", **arrays)
    np.savez_compressed("compressed.npz", **data)
    np.savez("no-next.npz", next_obs=data["next_observations"], **{key: data[key] for key in FIELDS[:-1]})
    order = np.random.default_rng(0).permutation(len(data["rewards"]))
    np.savez("shuffled.npz", **{key: array[order] for key, array in data.items()})
    return [*all_forms, "compressed"]


def faults(path):
    """Writes a file with each fault."""
    data = {key: array for key, array in np.load(path).items() if key in FIELDS}

    def changed(key, index, value):
        array = data[key].astype(np.float64)
        array[index] = value
        return data | {key: array}

    ragged = np.array([*data["observations"][:-1], np.zeros(1)], object)
    all_faults = {
        "missing": {key: array for key, array in data.items() if key != "rewards"},
        "short": data | {"actions": data["actions"][:-1]},
        "nan": changed("observations", (7, 2), np.nan),
        "huge": changed("rewards", 5, 1e300),
        "outside": changed("actions", 9, 2.5),
        "flag": changed("terminations", 3, 0.5),
        "pickled": data | {"observations": ragged},
        "text": data | {"rewards": data["rewards"].astype(str)},
        "shape": data | {"observations": data["observations"][:, :2]},
        "empty": {key: array[:0] for key, array in data.items()},
    }
    for name, arrays in all_faults.items():
        np.savez(f"{name}.npz", **arrays)
    np.savez_compressed(
        "large.npz", **{key: np.zeros((200_000, *own.shape[1:]), own.dtype) for key, own in data.items()}
    )
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile("lying.npz", "w") as lying:
        for name in whole.namelist():
            lying.writestr(name, whole.read(name)[:400] if name == "rewards.npy" else whole.read(name))


def shop():
    """Writes two files that state no spaces: one with a dict of observations, and one with masks."""
    stock, price = np.arange(8) % 4, np.linspace(1, 2, 8)
    ends = {"rewards": price, "terminals": stock == 3, "timeouts": stock < 0}
    seen = {"observations/price": price, "next_observations/price": price + 1}
    seen |= {"observations/Stock Level": stock, "next_observations/Stock Level": stock + 1}
    np.savez("shop.npz", actions=price + 0.5, **seen, **ends)
    np.savez("masked.npz", observations=price, actions=stock % 2, action_masks=np.ones((8, 3)), **ends)


def collect(name):
    """Has Minari store some episodes of CartPole, in which the cart is pushed the way that the pole falls."""
    os.environ["MINARI_DATASETS_PATH"] = os.path.abspath("minari")
    import gymnasium
    import minari
    from minari.data_collector import EpisodeBuffer

    env, episodes = gymnasium.make("CartPole-v1", max_episode_steps=100), []
    for seed in range(10):
        seen, steps = [env.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            action = int(seen[-1][2] + seen[-1][3] > 0)
            observation, *outcome, _ = env.step(action)
            seen.append(observation)
            steps.append((action, *outcome))
        columns = dict(zip(FIELDS[1:5], map(np.array, zip(*steps, strict=True)), strict=True))
        episodes.append(EpisodeBuffer(observations=np.array(seen), **columns))
    return int(minari.create_dataset_from_buffers(name, episodes, env).total_steps)


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
