"""Writes a `plugin.py` for a class of a script or a notebook: the class's source, and whatever that refers to.

Functions and classes from the same script are copied as source, other variables by their present values, and modules are
imported. The rest of the script is left out, so it may import NumPy, and start runs.
"""

import ast
import inspect
import io
import pickle
import symtable
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from sandlot.options import Declared
from sandlot.precheck import NATIVE_PACKAGES

from . import definitions
from .definitions import Definition, NotCopyable
from .pickling import is_importable

HEADING = "from __future__ import annotations\n"
"""With this, what only an annotation names is not needed."""

DATACLASS_MARKERS = {"ClassVar", "InitVar", "KW_ONLY", "typing"}
"""The names that `dataclass` looks for in annotations."""

UNPICKLE = """def _unpickle(data):
    import io, pickle

    unpickler = type("Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(globals().get)})
    return unpickler(io.BytesIO(data)).load()"""


def is_literal(value: object) -> bool:
    """Whether a value's `repr` is the Python for it."""
    if type(value) is dict:
        return all(map(is_literal, [*value, *value.values()]))
    if type(value) in (list, tuple, set):
        return all(map(is_literal, value))  # type: ignore[call-overload]
    return type(value) in (type(None), bool, int, str, bytes) or (type(value) is float and value - value == 0)


def is_made_tuple(value: Any) -> bool:
    """Whether a value is a class that a call of `collections.namedtuple` has made, which has no statement of its own."""
    own = vars(value) if isinstance(value, type) else {}
    return "_fields" in own and "_make" in own and not getattr(value, "__annotations__", None)


def free_names(table: symtable.SymbolTable, is_eager: bool = True) -> Iterator[tuple[str, bool, bool]]:
    """Each name that some code takes from outside: whether it does so as it is defined, and whether it surely does."""
    for symbol in table.get_symbols():
        if symbol.is_global() and (symbol.is_referenced() or symbol.is_declared_global()):
            yield symbol.get_name(), is_eager, True
        elif isinstance(table, symtable.Class) and symbol.is_referenced():
            # In `size = size`, the class's own name is first read from outside.
            yield symbol.get_name(), is_eager, False
    for child in table.get_children():
        yield from free_names(child, is_eager and not isinstance(child, symtable.Function))


@dataclass
class Entry:
    """What the file says for one name."""

    value: Any
    text: str = ""
    needs: list[str] = field(default_factory=list)
    """The names that must come before it."""


class Excerpt:
    """The statements that a class needs, from the module that it was defined in."""

    def __init__(self, module: str) -> None:
        self.module = module
        self.imports: dict[str, str] = {}
        """Each statement that comes before the entries, with the comment that says where it was written, or ""."""
        self.entries: dict[str, Entry] = {}

    def is_own(self, value: object) -> bool:
        """Whether a value is a class or a function that has to be copied, since it cannot be imported."""
        if not isinstance(inspect.unwrap(value) if callable(value) else value, (type, FunctionType)):
            return False
        return value.__module__ == self.module

    def require(self, name: str, value: Any, user: Definition | None = None) -> None:
        """Makes a name stand for a value in the file. `user` is the statement that refers to it."""
        if known := self.entries.get(name):
            if known.value is not value and not (is_literal(value) and repr(known.value) == repr(value)):
                raise NotCopyable(
                    f"`{name}` stands for two things; if it has been defined again, run again what uses it"
                )
            return
        entry = self.entries[name] = Entry(value)
        if isinstance(value, ModuleType):
            self.add_import(f"import {value.__name__}" + f" as {name}" * (name != value.__name__), name, user)
        elif is_literal(value):
            entry.text = f"{name} = {value!r}"
        elif (inner := definitions.undecorated(name, value)) and inner.__module__ == self.module:
            self.copy_definition(name, entry, inner)
        elif self.is_own(value) and value.__name__ not in (name, "<lambda>"):
            self.require(value.__name__, value)
            entry.text, entry.needs = f"{name} = {value.__name__}", [value.__name__]
        elif self.is_own(value) and is_made_tuple(value):
            self.copy_named_tuple(name, entry)
        elif self.is_own(value):
            self.copy_definition(name, entry, value)
        elif not self.import_member(name, value, user):
            self.copy_value(name, entry)
        # A name then follows all that it uses, unless they use each other.
        self.entries[name] = self.entries.pop(name)

    def add_import(self, statement: str, name: str, user: Definition | None) -> None:
        """Adds the import of a name, so that a failure of it is reported in the user's own file."""
        self.imports.setdefault(statement, user.import_origin(name) if user else "")

    def import_member(self, name: str, value: Any, user: Definition | None) -> bool:
        """Imports a value from the module that has it, if one does."""
        own_name = getattr(value, "__name__", name)
        homes = [getattr(value, "__module__", None), type(getattr(value, "__self__", value)).__module__]
        for home in (own for own in ["sandlot", *homes] if isinstance(own, str) and own != self.module):
            if isinstance(own_name, str) and getattr(sys.modules.get(home), own_name, None) is value:
                if not is_importable(home):
                    raise NotCopyable(f"`{name}` is from `{home}`, which a new process cannot import")
                self.add_import(f"from {home} import {own_name}" + f" as {name}" * (name != own_name), name, user)
                return True
        return False

    def copy_named_tuple(self, name: str, entry: Entry) -> None:
        defaults = f"_{name}_defaults"
        self.require(defaults, tuple(entry.value._field_defaults.values()))
        self.imports["from collections import namedtuple as _namedtuple"] = ""
        entry.text = f"{name} = _namedtuple({name!r}, {entry.value._fields!r}, rename=True, defaults={defaults})"
        entry.needs = [defaults]

    def copy_definition(self, name: str, entry: Entry, defined: Any) -> None:
        """Copies the statement that made `defined`, which is the entry's value or a function that this wraps."""
        definition = definitions.find(defined)
        is_wrapped = defined is not entry.value or (not isinstance(defined, type) and hasattr(defined, "__wrapped__"))
        if is_wrapped and not getattr(definition.node, "decorator_list", None):
            raise NotCopyable(f"`{name}` was wrapped after its definition, and not by a decorator with `@` above it")
        entry.text, visible = definition.source(name), definitions.visible_names(defined, definition)
        nodes = list(ast.walk(definition.node))
        markers = [
            (node.id, True, True) for node in nodes if isinstance(node, ast.Name) and node.id in DATACLASS_MARKERS
        ]
        for used, is_eager, is_sure in [*free_names(symtable.symtable(HEADING + entry.text, name, "exec")), *markers]:
            if used == "__file__":
                raise NotCopyable(f"`{name}` uses `__file__`, but the files beside {definition.file} are not copied")
            if used in visible and used not in (name, "__name__") and (is_sure or is_literal(visible[used])):
                self.require(used, visible[used], definition)
                entry.needs += [used] * is_eager
        # After `import os.path`, only the name `os` is seen.
        for node in (own for own in nodes if isinstance(own, ast.Attribute)):
            dotted = ast.unparse(node)
            package = dotted.partition(".")[0]
            if dotted in sys.modules and package in self.entries and sys.modules[package] is visible.get(package):
                self.add_import(f"import {dotted}", package, definition)

    def copy_value(self, name: str, entry: Entry) -> None:
        def persistent_id(_: object, part: Any) -> str | None:
            if (package := type(part).__module__.partition(".")[0]) in NATIVE_PACKAGES:
                raise NotCopyable(
                    f"`{name}` holds a value of `{package}`, which a component cannot load; use plain lists"
                )
            if not self.is_own(part):
                return None
            own_name: str = part.__name__
            if own_name == "<lambda>":
                names = (known for known, own in self.entries.items() if own.value is part)
                own_name = next(names, f"_lambda_{len(self.entries)}")
            self.require(own_name, part)
            entry.needs.append(own_name)
            return own_name

        data = io.BytesIO()
        try:
            type("Pickler", (pickle.Pickler,), {"persistent_id": persistent_id})(data, protocol=4).dump(entry.value)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise NotCopyable(f"the variable `{name}` cannot be copied: {error}") from None
        self.imports[UNPICKLE] = ""
        entry.text = f"{name} = _unpickle({data.getvalue()!r})"

    def source(self) -> str:
        """The statements, each after those that it needs."""
        ordered: dict[str, str] = {}

        def place(name: str, waiting: set[str]) -> None:
            if name not in ordered and name not in waiting:
                for needed in self.entries[name].needs:
                    place(needed, waiting | {name})
                ordered[name] = self.entries[name].text

        for name in self.entries:
            place(name, set())
        # An import with no origin goes first, where no other's comment is above it.
        imports = [origin + text for text, origin in sorted(self.imports.items(), key=lambda item: bool(item[1]))]
        return "\n\n".join([HEADING + "\n" + "\n".join(imports), *filter(None, ordered.values())]) + "\n"

    def later_changes(self, source: str) -> Iterator[str]:
        """Runs the file, and compares its classes with the originals. Gives the assignments that make them the same."""
        module = sys.modules["sandlot_excerpt"] = ModuleType("sandlot_excerpt")
        try:
            exec(compile(source, "plugin.py", "exec"), vars(module))  # noqa: S102
        except Exception as error:
            raise NotCopyable(f"its definition does not run on its own: {type(error).__name__}: {error}") from error
        finally:
            del sys.modules["sandlot_excerpt"]
        for name, original in ((name, own.value) for name, own in self.entries.items() if self.is_own(own.value)):
            copy = vars(module)[name]
            if not is_same(original, copy):
                raise NotCopyable(f"`{name}`, or a variable that it was made from, has changed since it was defined")
            for key, value in vars(original).items() if isinstance(original, type) else ():
                if key.startswith("__") or (key in vars(copy) and is_same(value, vars(copy)[key])):
                    continue
                if not is_literal(value):
                    raise NotCopyable(f"`{name}.{key}`, or a variable that it was made from, has changed since")
                yield f"{name}.{key} = {value!r}\n"


def is_same(original: Any, copy: Any) -> bool:
    """Whether a copy has what the original has, as far as that can be told."""
    if isinstance(original, Declared) and isinstance(copy, Declared):
        return original.keys == copy.keys
    if isinstance(original, FunctionType) and isinstance(copy, FunctionType):
        defaults = ([*(own.__defaults__ or ()), *(own.__kwdefaults__ or {}).values()] for own in (original, copy))
        return original.__name__ == copy.__name__ and all(map(is_same, *defaults))
    return type(original).__name__ == type(copy).__name__ and (not is_literal(original) or original == copy)


def plugin_source(plugin: type) -> str:
    """The text of a `plugin.py` whose plugin is this class."""
    excerpt = Excerpt(plugin.__module__)
    try:
        excerpt.require(plugin.__name__, plugin)
    except SyntaxError as error:
        raise NotCopyable(f"its definition does not stand on its own: {error.msg}") from None
    source = excerpt.source()
    return f"{source}\n{''.join(excerpt.later_changes(source))}__plugin__ = {plugin.__name__}\n"
