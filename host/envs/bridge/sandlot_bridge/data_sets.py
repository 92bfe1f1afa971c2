"""Writes a data set of Minari's as an `.npz` file, with the names and spaces that its environment would have."""

import json
import sys
from typing import Any

import numpy as np

from .agent import Agent, named_leaves
from .faults import Refusal
from .options import Options
from .parts import KINDS


def arrays(data_set: Any) -> dict[str, Any]:
    """The columns of all a data set's episodes, and its spaces as the bytes of a spec."""
    # A part with no fixed shape, such as MiniGrid's text, is one that its environment must ignore too.
    leaves = named_leaves(data_set.observation_space, "obs", "observation_space")
    options = Options(
        "gymnasium", "", rules=2, ignore=[name for path, own, name in leaves if path and not isinstance(own, KINDS)]
    )
    agent = Agent(data_set.observation_space, data_set.action_space, options)
    pieces: dict[str, list[Any]] = {}
    for episode in data_set.iterate_episodes():
        columns = {key: np.array(getattr(episode, key)) for key in ("rewards", "terminations", "truncations")}
        # An episode that was stored without an end must not run on into the next.
        columns["truncations"][-1:] |= ~columns["terminations"][-1:].astype(bool)
        for seen in agent.observed:
            values = np.asarray(seen.find(episode.observations))
            columns |= {f"observations/{seen.name}": values[:-1], f"next_observations/{seen.name}": values[1:]}
        columns |= {f"actions/{acted.name}": np.asarray(acted.find(episode.actions)) for acted in agent.acted}
        for key, values in columns.items():
            pieces.setdefault(key, []).append(values)
    spec = {
        "format": 1,
        "observation": [part.spec() for part in agent.observed],
        "action": [part.spec() for part in agent.acted],
    }
    whole = {key: np.concatenate(pieces.pop(key)) for key in list(pieces)}
    return whole | {"spaces": np.frombuffer(json.dumps(spec).encode(), np.uint8)}


def main() -> None:
    """Takes the id and the file to write from the command line. A failure's last line says what has gone wrong."""
    name, path = sys.argv[1:]
    try:
        import minari

        columns = arrays(minari.load_dataset(name))
    except ImportError as missing:
        sys.exit(f"{missing}; run `{sys.executable} -m pip install 'minari[hdf5]'`, or name another `data.python`")
    except FileNotFoundError:
        sys.exit(
            f"it is not on this machine; `minari list local` shows what is, and `minari download {name}` fetches it"
        )
    except Refusal as refusal:
        sys.exit(str(refusal))
    with open(path, "wb") as file:
        np.savez(file, **columns)
