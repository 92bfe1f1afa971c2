"""An environment's tasks: levels, test cases, or the functions that a compiler is tuned on."""

from typing import Literal, NamedTuple

Goal = Literal["max", "min"]
"""Whether a higher or a lower score is better."""


class Task(NamedTuple):
    """One problem of a corpus. An episode's score on it is the metric `score`, or else the return."""

    id: str
    """The task's name, which must not change between runs."""
    split: Literal["train", "test"] = "train"
    """Whether the task is trained on, or is held out."""
    baseline: float | None = None
    """The score of the heuristic that is to be beaten."""
