"""What every plugin has: a description, options that the host checks, and errors."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar, get_args, get_origin

from .bindings import variables
from .network import Network, Request
from .tensor import Tensor

T = TypeVar("T")
U = TypeVar("U")

values: dict[str, Any] = {}
"""Each option's value. An instance holds one plugin, so all its objects share them."""

TYPES = {bool: "bool", int: "int", float: "float", str: "string"}


class Error(Exception):
    """Says what is wrong, and what to do about it. With `option`, the user is shown that option's line."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class Declared:
    """A class attribute that stands for an option."""

    def __init__(self, **keys: object) -> None:
        self.keys = {key: value for key, value in keys.items() if value is not None}

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = str(self.keys.get("name", name))

    def __set__(self, plugin: object, value: object) -> None:
        raise AttributeError(f"`{self.name}` is an option, which only the config sets")


class Option(Declared, Generic[T]):
    """An option, whose type is its default's: a bool, an int, a float, a string, or a list of one of the last three.

    An environment's or a wrapper's `live` float can be put on a schedule.
    `only_if` and `default_if` name abilities, such as "continuous".
    An algorithm's option is `acting` if `eval` and `export` may set it. An ONNX export then takes `network_alone`.
    `name` is its key in the config, where the attribute cannot have that name, as with "lambda".
    """

    def __init__(
        self,
        default: T,
        help: str = "",
        *,
        min: float | None = None,
        max: float | None = None,
        choices: Sequence[str] | None = None,
        live: bool = False,
        only_if: str | None = None,
        default_if: Mapping[str, T] | None = None,
        acting: bool = False,
        network_alone: T | None = None,
        name: str | None = None,
    ) -> None:
        is_list = isinstance(default, list | tuple)
        kind = TYPES.get(type(next(iter(default), 0) if isinstance(default, list | tuple) else default))
        if kind is None:
            raise TypeError(f"an option's default cannot be {default!r}")
        limits: dict[str, object] = {
            "min": min,
            "max": max,
            "choices": choices,
            "only_if": only_if,
            "default_if": default_if,
        }
        limits |= {"acting": acting or None, "network_alone": network_alone}
        super().__init__(type=kind + "s" * is_list, default=default, help=help, live=live, name=name, **limits)

    @staticmethod
    def required(
        kind: type[U],
        help: str = "",
        *,
        min: float | None = None,
        max: float | None = None,
        choices: Sequence[str] | None = None,
    ) -> "Option[U]":
        """An option that the config must give. `kind` is its type, such as `str` or `list[int]`."""
        example: Any = [get_args(kind)[0]()] if get_origin(kind) is list else kind()
        option = Option(example, help, min=min, max=max, choices=choices)
        del option.keys["default"]
        return option

    def __get__(self, plugin: object, owner: type) -> T:
        value: T = values.get(self.name, self.keys.get("default"))
        if value is None:
            raise Error(f"the option `{self.name}` has no default, so it must be given", self.name)
        return value


class Live(Declared):
    """A policy's or an algorithm's number that can be put on a schedule. While recording, it reads as a tensor.

    Its default may be a schedule too: pairs of a step and a value. The other arguments are those of an `Option`.
    """

    def __init__(
        self,
        default: float | Sequence[tuple[int, float]],
        help: str = "",
        *,
        min: float | None = None,
        max: float | None = None,
        only_if: str | None = None,
        default_if: Mapping[str, float] | None = None,
        name: str | None = None,
    ) -> None:
        limits = {"min": min, "max": max, "only_if": only_if, "default_if": default_if}
        super().__init__(type="float", live=True, default=default, help=help, name=name, **limits)

    def __get__(self, plugin: object, owner: type) -> Tensor:
        return Tensor(variables.live_option(self.name))


class SubNetwork(Declared):
    """A network inside a policy's own. Its default is a built-in policy's name, and the config gives it a table."""

    def __init__(self, default: str = "mlp", help: str = "") -> None:
        super().__init__(type="network", default=default, help=help)

    def create(self, request: Request) -> Network:
        """Builds the network that the config names for this option."""
        return Network(self.name, request)


class Plugin:
    """The base of every kind of plugin. The first line of a subclass's docstring is the plugin's summary."""

    name: ClassVar[str | None] = None
    """The plugin's name. By default it is the name of its folder."""
    version: ClassVar[str] = "0.1.0"
    abilities: ClassVar[Sequence[str]] = ()
    kind: ClassVar[str]

    def current_value(self, option: str) -> float:
        """The number that a `Live` option has now. A recorded program would keep it for good, so use the tensor there."""
        return float(values[option])

    @classmethod
    def describe(cls, name: str) -> dict[str, object]:
        attributes = {key: value for owner in reversed(cls.__mro__) for key, value in vars(owner).items()}
        for key, own in attributes.items():
            # A recorded graph would keep the first value for good.
            if isinstance(own, Option) and own.keys["live"] and cls.kind not in ("environment", "wrapper", "stage"):
                raise TypeError(f"`{key}` must be `Live(...)`: only an environment or a wrapper takes `live=True`")
            if isinstance(own, Live) and cls.kind == "wrapper":
                raise TypeError(f"`{key}` must be `Option(..., live=True)`: `Live` is for policies and algorithms")
            if isinstance(own, Declared) and own.keys.get("live") and cls.kind == "stage":
                raise TypeError(f"`{key}` cannot be live: a stage's own options take no schedule")
        return {
            "format": 1,
            "name": cls.name or name,
            "version": cls.version,
            "summary": (cls.__doc__ or "").strip().partition("\n")[0].rstrip("."),
            "kind": cls.kind,
            "abilities": list(cls.abilities),
            "options": [{"name": key} | own.keys for key, own in attributes.items() if isinstance(own, Declared)],
        }
