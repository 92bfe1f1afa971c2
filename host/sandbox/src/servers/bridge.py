"""Serves a Gymnasium environment in the batched form of Sandlot's server protocol."""

from __future__ import annotations

import importlib
import json
import math
import os
import re
import sys
import traceback
from typing import Any, BinaryIO

# The pipes are set aside before anything is imported, so that no library prints into them or reads from them.
REQUESTS, REPLIES = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
sys.stdout = sys.stderr

Columns = dict[str, bytes]
Path = tuple[Any, ...]


def reply(out: BinaryIO, number: int, fields: dict[str, Any], columns: Columns | None = None) -> None:
    if columns is not None:
        fields["columns"] = [[name, len(data)] for name, data in columns.items()]
    out.write(json.dumps({"reply": number, **fields}).encode() + b"\n")
    if columns is not None:
        out.writelines([*columns.values(), b".\n"])
    out.flush()


try:
    import gymnasium as gym
    import numpy as np
except ImportError as missing:
    cure = f"run `{sys.executable} -m pip install gymnasium`, or name another Python with `env.python`"
    reply(REPLIES, 1, {"error": f"{missing}; {cure}"})
    sys.exit(1)

# An action's box of integers becomes a choice for each entry, if none has more values than this.
MAX_CHOICES = 256
# Sandlot's graphs hold integers exactly up to this.
MAX_EXACT = 2**24
MIN_IMAGE = 36


class Refusal(Exception):
    """Its message says it all."""


class Part:
    """A space that has no others inside, and the way to it."""

    def __init__(self, path: Path, space: Any, name: str, acts: bool) -> None:
        self.path, self.space, self.name = path, space, name
        self.dtype: Any = np.int32
        self.offset: Any = None
        self.channels_first = False
        self.json = self.describe(space, acts)
        self.choices = sum(self.json.get("sizes", [self.json.get("n", 0)]))

    def describe(self, space: Any, acts: bool) -> dict[str, Any]:
        if isinstance(space, gym.spaces.Discrete):
            self.offset = int(space.start) or None
            return {"type": "discrete", "n": int(space.n)}
        if isinstance(space, gym.spaces.MultiDiscrete):
            self.offset = getattr(space, "start", None)
            return {"type": "multi-discrete", "sizes": space.nvec.ravel().tolist()}
        if isinstance(space, gym.spaces.MultiBinary):
            return {"type": "multi-binary", "n": math.prod(space.shape)}
        if not isinstance(space, gym.spaces.Box):
            raise Refusal(f"a {type(space).__name__} space has no fixed shape; wrap the environment to give it one")
        low, high, whole = space.low.astype(np.float64), space.high.astype(np.float64), space.dtype.kind != "f"
        if acts and whole and (high - low).max() < MAX_CHOICES:
            self.offset = space.low.astype(np.int64)
            return {"type": "multi-discrete", "sizes": (high - low + 1).astype(int).ravel().tolist()}
        if space.dtype in (np.uint8, np.bool_) and not acts:
            self.dtype, kind = np.uint8, "u8"
        elif whole and (acts or max(-low.min(), high.max()) <= MAX_EXACT):
            kind = "i32"
        else:
            self.dtype, kind = np.float32, "f32"
        # Sandlot's images are [height, width, channels].
        if not acts and low.ndim == 3 and low.shape[0] < MIN_IMAGE <= min(low.shape[1:]):
            self.channels_first, low, high = True, low.transpose(1, 2, 0), high.transpose(1, 2, 0)
        shape = [*low.shape, 1] if low.ndim == 0 or (low.ndim == 2 and min(low.shape) >= MIN_IMAGE) else low.shape
        return {"type": "box", "dtype": kind, "shape": shape, "low": bounds(low), "high": bounds(high)}

    def find(self, value: Any) -> Any:
        for key in self.path:
            value = value[key]
        return value

    def pack(self, observations: list[Any]) -> bytes:
        rows = np.asarray([self.find(own) for own in observations] if self.path else observations)
        rows = rows if self.offset is None else rows - self.offset
        rows = rows.transpose(0, 2, 3, 1) if self.channels_first else rows
        return bytes(rows.astype(self.dtype, copy=False).tobytes())

    def unpack(self, column: bytes) -> list[Any]:
        rows = np.frombuffer(column, self.dtype).reshape(-1, *self.space.shape)
        rows = (rows if self.offset is None else rows + self.offset).astype(self.space.dtype)
        if isinstance(self.space, gym.spaces.Box):
            # A bound of float64 may lie just inside its nearest float32.
            rows = rows.clip(self.space.low, self.space.high)
        if isinstance(self.space, gym.spaces.Discrete):
            return list(rows.tolist())
        return [rows[slot, ...] for slot in range(len(rows))]


def bounds(values: Any) -> list[float | None]:
    flat = values.ravel()[: 1 if values.min() == values.max() else None].tolist()
    return [value if abs(value) < 1e38 else None for value in flat]


def leaves(space: Any, path: Path = ()) -> list[tuple[Path, Any]]:
    if isinstance(space, gym.spaces.Dict):
        return [leaf for key, own in space.spaces.items() for leaf in leaves(own, (*path, key))]
    if isinstance(space, gym.spaces.Tuple):
        return [leaf for key, own in enumerate(space.spaces) for leaf in leaves(own, (*path, key))]
    return [(path, space)]


def plain_names(wanted: list[str]) -> list[str]:
    """Names that Sandlot takes, and that differ to it."""
    names = [re.sub(r"[^A-Za-z0-9_-]", "_", name)[:56] or "_" for name in wanted]
    folded = [name.lower().replace("-", "_") for name in names]
    return [name if folded.count(folded[index]) == 1 else f"{name}-{index}" for index, name in enumerate(names)]


def parts_of(space: Any, alone: str) -> list[Part]:
    found = leaves(space)
    names = plain_names(["-".join(map(str, path)) if path else alone for path, _ in found])
    return [Part(path, own, names[index], alone == "action") for index, (path, own) in enumerate(found)]


def assemble(space: Any, values: Any) -> Any:
    """Puts the values of a space's leaves together."""
    if isinstance(space, gym.spaces.Dict):
        return {key: assemble(own, values) for key, own in space.spaces.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(assemble(own, values) for own in space.spaces)
    return next(values)


def flat_mask(mask: Any) -> Any:
    """In the order of the action's leaves."""
    if isinstance(mask, (tuple, list)) and mask and np.ndim(mask[0]) > 0:
        return np.concatenate([flat_mask(own) for own in mask])
    return np.asarray(mask).ravel()


def make(options: dict[str, Any]) -> Any:
    name, own = options["id"], f"{sys.executable} -m pip install"
    try:
        if ":" not in name and re.search(r"^ALE/|NoFrameskip-v", name):
            importlib.import_module("ale_py")
        env = gym.make(name, **options["kwargs"])
        for wrapper in options["wrappers"]:
            module, _, call = str(wrapper.get("call", "")).partition(":")
            if not call or wrapper.keys() - {"call", "kwargs"}:
                raise Refusal(f'a wrapper has `call = "module:Name"`, and perhaps `kwargs`; not {wrapper}')
            env = getattr(importlib.import_module(module), call)(env, **wrapper.get("kwargs", {}))
    except gym.error.DependencyNotInstalled as error:
        raise Refusal(f"{error} (in this Python: {own} ...)") from None
    except gym.error.Error as error:
        raise Refusal(f"{error} If a package of yours registers it, write `module:{name}`") from None
    except ModuleNotFoundError as error:
        raise Refusal(f"{error}; install it with `{own}`, or put it in `env.folder`") from None
    return env


class Slots:
    """The environments of one server."""

    def __init__(self, options: dict[str, Any], count: int) -> None:
        self.envs = [make(options) for _ in range(count)]
        first = self.envs[0]
        self.space = first.action_space
        self.observed, self.acted = parts_of(first.observation_space, "obs"), parts_of(self.space, "action")
        self.metrics = dict(zip(plain_names(options["metrics"]), options["metrics"], strict=True))
        self.unseen = set(options["metrics"])
        observation, info = first.reset(seed=0)
        self.shown, self.upcoming = [observation] * count, dict[int, int]()
        try:
            self.ask_mask = "action_mask" not in info and bool(first.get_wrapper_attr("action_masks"))
        except AttributeError:
            self.ask_mask = False
        self.masked = [part for part in self.acted if part.choices and (self.ask_mask or "action_mask" in info)]
        self.masks = [self.mask(first, info)] * count

    def spec(self) -> dict[str, Any]:
        def listed(parts: list[Part]) -> list[dict[str, Any]]:
            return [{"name": part.name, "space": part.json, "masked": part in self.masked} for part in parts]

        return {
            "observation": listed(self.observed),
            "action": listed(self.acted),
            "metrics": list(self.metrics),
            "time_limit": getattr(self.envs[0].spec, "max_episode_steps", None),
        }

    def mask(self, env: Any, info: dict[str, Any], ended: bool = False) -> list[bytes]:
        """A row for each masked part."""
        if not self.masked or (ended and not self.ask_mask and "action_mask" not in info):
            return [b"\1" * part.choices for part in self.masked]
        given = env.get_wrapper_attr("action_masks")() if self.ask_mask else info["action_mask"]
        if isinstance(given, dict) or (self.acted[0].path and isinstance(given, tuple)):
            found = [(part.find(given), part.choices) for part in self.masked]
            given = [np.ones(choices) if own is None else own for own, choices in found]
        flat = flat_mask(given)
        if (flat > 1).any() and any(isinstance(part.space, gym.spaces.MultiBinary) for part in self.masked):
            raise Refusal("a MultiBinary mask says which switches may be on, with 0 or 1; none can be forced on")
        wanted = [part.choices for part in self.masked]
        # Stable-Baselines3's masks have an entry for each state of a switch.
        if len(flat) == 2 * sum(wanted) and isinstance(self.space, gym.spaces.MultiBinary):
            flat = flat[1::2]
        if len(flat) != sum(wanted):
            raise Refusal(f"its action mask has {len(flat)} entries, where the action has {sum(wanted)} choices")
        return [own.tobytes() for own in np.split(flat != 0, np.cumsum(wanted)[:-1])]

    def columns(self, prefixes: tuple[str, str], observations: list[Any], masks: list[list[bytes]]) -> Columns:
        columns = {f"{prefixes[0]}.{part.name}": part.pack(observations) for part in self.observed}
        for index, part in enumerate(self.masked):
            columns[f"{prefixes[1]}.{part.name}"] = b"".join(own[index] for own in masks)
        return columns

    def begin(self, slot: int, seed: int) -> None:
        self.shown[slot], info = self.envs[slot].reset(seed=seed)
        self.masks[slot] = self.mask(self.envs[slot], info)

    def reset(self, starts: list[dict[str, int]]) -> Columns:
        for start in starts:
            self.begin(start["slot"], start["seed"])
        return self.columns(("obs", "mask"), self.shown, self.masks)

    def metric(self, info: dict[str, Any], key: str) -> bytes:
        if key in self.unseen and key not in info:
            print(f"an episode's last `info` has no {key!r}, only: {', '.join(map(str, info))}")
        self.unseen.discard(key)
        try:
            return bytes(np.float32(np.asarray(info.get(key, math.nan)).item()).tobytes())
        except (TypeError, ValueError):
            raise Refusal(f"`info[{key!r}]` is {info[key]!r}, and a metric must be one number") from None

    def step(self, request: dict[str, Any], columns: list[bytes]) -> Columns:
        self.upcoming.update({start["slot"]: start["seed"] for start in request["upcoming"]})
        values = [part.unpack(columns[index]) for index, part in enumerate(self.acted)]
        actions = (
            [assemble(self.space, iter(own)) for own in zip(*values, strict=True)] if self.acted[0].path else values[0]
        )
        count, idle, out = len(self.envs), request["idle"], dict[str, bytes]()
        rewards, terminated, truncated = np.zeros(count, np.float32), bytearray(count), bytearray(count)
        for slot, env in enumerate(self.envs):
            if slot in idle:
                continue
            self.shown[slot], rewards[slot], over, cut, info = env.step(actions[slot])
            if over or cut:
                terminated[slot], truncated[slot] = bool(over), bool(cut)
                # It is packed now, since a reset may write over the same array.
                last = self.columns(("final", "final_mask"), [self.shown[slot]], [self.mask(env, info, True)])
                last.update({f"metric.{name}": self.metric(info, key) for name, key in self.metrics.items()})
                out.update({name: out.get(name, b"") + row for name, row in last.items()})
                self.begin(slot, self.upcoming.pop(slot))
            elif self.masked:
                self.masks[slot] = self.mask(env, info)
        if out:
            out.update(terminated=bytes(terminated), truncated=bytes(truncated))
        return {"reward": rewards.tobytes(), **out, **self.columns(("obs", "mask"), self.shown, self.masks)}

    def render(self, slot: int) -> tuple[dict[str, Any], Columns]:
        inner = self.envs[slot].unwrapped
        if inner.render_mode is None and "rgb_array" in inner.metadata.get("render_modes", []):
            inner.render_mode = "rgb_array"
        if inner.render_mode != "rgb_array":
            raise Refusal("it cannot be drawn: its `render_mode` cannot be `rgb_array`")
        image = np.asarray(self.envs[slot].render(), np.uint8)[..., :3]
        return {"height": image.shape[0], "width": image.shape[1]}, {"pixels": image.tobytes()}


def serve() -> None:
    request: dict[str, Any] = {"id": 1}
    try:
        request = json.loads(REQUESTS.readline())
        slots = Slots(request["options"], request["slots"])
        reply(REPLIES, request["id"], {"protocol": 1, "batched": True, "spec": slots.spec()})
        while line := REQUESTS.readline():
            request = json.loads(line)
            if request["call"] == "step":
                columns = [REQUESTS.read(size) for _, size in request["columns"]]
                REQUESTS.readline()
                reply(REPLIES, request["id"], {}, slots.step(request, columns))
            elif request["call"] == "reset":
                reply(REPLIES, request["id"], {}, slots.reset(request["starts"]))
            else:
                reply(REPLIES, request["id"], *slots.render(request["slot"]))
        for env in slots.envs:
            env.close()
    except Refusal as refusal:
        reply(REPLIES, request["id"], {"error": str(refusal)})
    except BrokenPipeError:
        pass
    except Exception as error:  # noqa: BLE001
        frames = "".join(traceback.format_tb(error.__traceback__)[-8:])
        reply(REPLIES, request["id"], {"error": f"{type(error).__name__}: {error}\n{frames.rstrip()}"})


serve()
