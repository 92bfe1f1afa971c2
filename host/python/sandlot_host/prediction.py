"""Asks a trained policy for actions. The policy runs in a child process, which `sandlot predict` describes."""

import os
import struct
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .process import Process
from .spaces import Lead, Spaces, describe, numbers

State = NDArray[np.uint8]
"""What a policy remembers of an episode: a vector of bytes, or a row of them for each observation of a batch."""

HEADER = struct.Struct("<I?")
"""Starts a request: the number of rows, and whether to draw the actions."""
ACTED = b"\x01"
"""Starts a reply that has the actions. Any other byte is followed by an error."""


def per_row(value: Any, name: str, rows: int) -> NDArray[Any]:
    """An argument that has one number for all observations, or one for each, as a vector."""
    array = numbers(value, f"`{name}`")
    if array.size != rows and array.ndim > 0:
        raise InputError(f"`{name}` has shape {array.shape}, but needs one value for each of {rows} observations")
    return array.reshape(rows) if array.size == rows else np.full(rows, array)


class Predictor:
    """One policy of a checkpoint, which should be `DIR@STEP`, so that a replaced process loads the same weights.

    `group` chooses among a game's policies. With `bare`, the policy is used without the wrappers that change its
    observations or actions. `trust` has the flags of the user's consent, such as `--allow-dir`. Threads may share it.
    """

    def __init__(
        self, checkpoint: str, group: str | None = None, *, bare: bool = False, trust: Sequence[str] = ()
    ) -> None:
        flags = [*trust, *([] if group is None else [f"--group={group}"]), *(["--bare"] if bare else [])]
        self.args = ["predict", *flags, "--", checkpoint]
        self.process: Process | None = None
        self.lock, self.owner = threading.Lock(), os.getpid()
        greeting = self.start()[1]
        try:
            self.spaces = Spaces(greeting["spaces"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            self.close()
            raise InputError(f"the spaces that {checkpoint} has stored are damaged: {error!r}") from None
        self.state_bytes: int = greeting["state_bytes"]
        self.reads_last_reward: bool = greeting["last_reward"]

    def start(self) -> tuple[Process, dict[str, Any]]:
        """Starts the child, and reads what it says of the policy."""
        self.process = process = Process(self.args)
        try:
            return process, process.receive()
        except BaseException:
            self.close()
            raise

    @property
    def observation_space(self) -> Any:
        """The parts of the observation that the policy reads, as one of Gymnasium's spaces."""
        return self.spaces.observation_space()

    @property
    def action_space(self) -> Any:
        """The environment's action, as one of Gymnasium's spaces."""
        return self.spaces.action_space()

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
        *,
        last_reward: Any = None,
    ) -> tuple[Any, State | None]:
        """The action for one observation or for each of a batch, and the state to pass to the next call.

        The state is None for a policy that remembers nothing. An episode starts where `state` is None, and in the rows
        where `episode_start` is true. `last_reward` is the reward for the step before, for a policy that reads it.
        """
        lead, columns = self.spaces.inputs_to_host(observation, action_masks)
        rows, starts = lead[0] if lead else 1, None
        if episode_start is not None:
            starts = per_row(episode_start, "episode_start", rows).astype(np.bool_, copy=False)
        if self.reads_last_reward:
            is_first = (bool(self.state_bytes) and state is None) or (starts is not None and bool(starts.all()))
            columns.append(self.reward_column(last_reward, rows, starts, is_first))
        if self.state_bytes:
            columns.append(self.state_column(state, lead, starts))
        elif state is not None:
            raise InputError(f"`state` must be None, since the policy remembers nothing; it is {describe(state)}")
        request = b"".join([HEADER.pack(rows, not deterministic), *columns])
        action_bytes = rows * self.spaces.action_bytes
        reply = self.exchange(request, action_bytes + rows * self.state_bytes)
        action = self.spaces.action_from_host(reply, 0, lead)
        if not self.state_bytes:
            return action, None
        return action, np.ndarray((*lead, self.state_bytes), np.uint8, reply, action_bytes).copy()

    def reward_column(self, given: Any, rows: int, starts: NDArray[np.bool_] | None, is_first: bool) -> bytes:
        """The last rewards, which are 0 where an episode starts. They may be left out if all rows start one."""
        if given is None and not is_first:
            advice = "pass the reward that the previous action has earned, or 0 at an episode's start"
            raise InputError("the policy reads the last reward, and needs `last_reward`", help=advice)
        rewards = per_row(0 if given is None else given, "last_reward", rows)
        return (rewards if starts is None else np.where(starts, 0, rewards)).astype(np.float32).tobytes()

    def state_column(self, state: State | None, lead: Lead, starts: NDArray[np.bool_] | None) -> bytes:
        """The states, with zeros where an episode starts."""
        shape = (lead[0] if lead else 1, self.state_bytes)
        if state is None:
            return bytes(shape[0] * shape[1])
        is_bytes = isinstance(state, np.ndarray) and state.dtype == np.uint8
        if not is_bytes or (1, *state.shape)[-2:] != shape or state.ndim > 2:
            found = f"has shape {state.shape}" if is_bytes else f"is {describe(state)}"
            wanted = f"an array of uint8 with shape {(*lead, self.state_bytes)}"
            raise InputError(f"`state` {found}, but must be None or what `predict` has given: {wanted}")
        if starts is not None and starts.any():
            state = state.reshape(shape).copy()
            state[starts] = 0
        return state.tobytes()

    def exchange(self, request: bytes, size: int) -> bytes:
        """Sends a request, and returns the `size` bytes of its reply."""
        if self.owner != os.getpid():
            # A fork of the interpreter cannot share its parent's child.
            self.process, self.lock, self.owner = None, threading.Lock(), os.getpid()
        with self.lock:
            process = self.process or self.start()[0]
            try:
                process.stdin.write(request)
                process.stdin.flush()
                if process.stdout.read(1) != ACTED:
                    process.receive()
                reply = process.stdout.read(size)
                if len(reply) == size:
                    return reply
                raise process.death()
            except InputError:
                raise
            except BrokenPipeError:
                self.process = None
                raise process.death() from None
            except BaseException:
                # Part of a reply may be left in the pipe, where the next call would take it for its own.
                self.close()
                raise

    def close(self) -> None:
        """Ends the child. A later `predict` starts another."""
        process, self.process = self.process, None
        if process:
            process.close()
