"""An algorithm: records its programs once, and then steers each update."""

from collections.abc import Sequence
from typing import NamedTuple

from .bindings import learner
from .options import Plugin
from .program import Program
from .spaces import Spec
from .variable import Variable


class _Pair(NamedTuple):
    spec: Spec
    envs: int


class Context(_Pair):
    """What an algorithm is told of the run. It unpacks as the environment's spaces, and the number of environments."""

    agents: int = 1
    """The most agents that the algorithm plays in one environment. A window of the replay has a row for each."""
    has_data: bool = False
    """Whether some steps come from a data set, which has none of the columns that the acting program writes."""
    in_game: bool = False
    """Whether the environment is a game. The column `valid` is then 0 in each row of padding."""


class Rollout(NamedTuple):
    """A number of fresh steps from every environment, all taken with the current weights."""

    steps: int


class Replay(NamedTuple):
    """Steps that are added to a replay buffer, which `Learner.sample` draws windows from."""

    steps: int
    """The steps from each environment between updates."""
    capacity: int
    """The most steps that are kept, of all environments together."""
    batch: int
    """The windows in a batch."""
    window: int = 1
    """The consecutive steps in a window. It may run on past an episode's end."""
    warmup: int = 0
    """The steps that the buffer must hold before anything is drawn, unless it is full."""
    priority_exponent: float = 0.0
    """Windows are drawn in proportion to their errors, raised to this power. 0 draws uniformly."""


class Recorded(NamedTuple):
    """Steps of a data set, which `Learner.sample` draws from. Each update counts as one step of the run.

    It needs the ability "offline".
    """

    batch: int
    """The steps in a batch."""


class Fragments(NamedTuple):
    """Batches of fragments, which actors collect while the learner learns. It needs the ability "asynchronous"."""

    steps: int
    batch: int
    buffer: int = 1
    uses: int = 1
    replay_proportion: float = 0.0
    replay_capacity: int = 0


class Episodes(NamedTuple):
    """One whole episode for each of the job's environments, padded to one length. It needs the ability "episodes"."""

    steps: int
    """The steps after which an episode is cut short."""
    rollouts: int = 1
    """How many consecutive episodes of a batch share a task and a seed."""


Data = Rollout | Replay | Recorded | Fragments | Episodes


class Learner:
    """Steers the learner during an update."""

    def run(self, program: Program, *, shuffle: bool = False) -> None:
        """Runs a program on each of its minibatches."""
        learner.run(program.handle, shuffle)

    def sample(self) -> bool:
        """Loads a new batch from the replay buffer. Returns false while the buffer is still warming up."""
        return bool(learner.sample())

    def prioritize(self, column: str) -> None:
        """Sets the priorities of the last batch's windows from the errors that a program has written to a column."""
        learner.prioritize(column)

    def set(self, variable: Variable, values: Sequence[float]) -> None:
        """Overwrites a variable."""
        learner.set(variable.handle, [float(value) for value in values])

    def get(self, variable: Variable) -> list[float]:
        """A variable's values. This waits for the device."""
        return list(learner.get(variable.handle))

    def log(self, **metrics: float) -> None:
        """Adds a number to each metric."""
        for name, value in metrics.items():
            learner.log(name, float(value))

    @property
    def steps(self) -> int:
        """The environment steps taken so far, this batch's included."""
        return int(learner.steps())

    @property
    def updates(self) -> int:
        """The number of updates before this one."""
        return int(learner.updates())


class Algorithm(Plugin):
    """A learning algorithm. The host refuses a run that needs more than its `abilities` list."""

    kind = "algorithm"

    def setup(self, context: Context) -> Data:
        """Asks for networks, and records the acting program and the learner's. Returns the data that it wants."""
        raise NotImplementedError("an algorithm needs `setup`")

    def update(self, learner: Learner) -> None:
        """Learns from what the host has loaded, or from the replay."""
        raise NotImplementedError("an algorithm needs `update`")

    def save(self) -> bytes:
        """Serialises whatever `update` changes outside variables, for a checkpoint."""
        return b""

    def load(self, state: bytes) -> None:
        """Restores what `save` gave, after `setup`."""
