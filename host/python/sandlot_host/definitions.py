"""Finds the statement that defined a class or a function, in a file or in a notebook's cell."""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any


class NotCopyable(Exception):
    """Says why some code or value cannot be put into a plugin's source."""


@dataclass
class Definition:
    """A statement, and the text around it."""

    node: ast.ClassDef | ast.FunctionDef | ast.Lambda
    file: str
    lines: list[str]

    @property
    def first_line(self) -> int:
        """Where the statement starts, with its decorators."""
        return min(own.lineno for own in (self.node, *getattr(self.node, "decorator_list", ())))

    def spans(self, code: CodeType) -> bool:
        """Whether some code starts within the statement."""
        return self.first_line <= code.co_firstlineno <= (self.node.end_lineno or 0)

    def has_body(self, code: CodeType) -> bool:
        """Whether the columns of some code lie in a lambda's body. Before Python 3.11, code has no columns."""
        body: Any = self.node.body
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        positions: Any = getattr(code, "co_positions", tuple)()
        return any(start <= (line, column) < end for line, _, column, end_column in positions if end_column)

    def origin(self, line: int) -> str:
        """The comment from which a plugin's traceback takes the file and line of the code below it."""
        return f"# From {Path(self.file).name}, line {line}:\n"

    def import_origin(self, name: str) -> str:
        """The `origin` of a name's import. If that is in another cell of a notebook, the name's first use stands for it."""
        imports = [
            node.lineno
            for node in ast.walk(ast.parse("".join(self.lines)))
            if isinstance(node, (ast.Import, ast.ImportFrom))
            and any(name == (alias.asname or alias.name.partition(".")[0]) for alias in node.names)
        ]
        uses = [node.lineno for node in ast.walk(self.node) if isinstance(node, ast.Name) and node.id == name]
        return self.origin(imports[0] if imports else min(uses, default=self.first_line))

    def source(self, name: str) -> str:
        """The statement, under its `origin`."""
        node, first = self.node, self.first_line
        origin = self.origin(first)
        if isinstance(node, ast.Lambda):
            return f"{origin}{name} = ({ast.get_source_segment(''.join(self.lines), node)})"
        text = "".join(self.lines[first - 1 : node.end_lineno]).rstrip()
        # To take the indentation away would change a string of several lines.
        return "if True:\n" * (node.col_offset > 0) + origin + text


def held_functions(value: Any, seen: frozenset[int] = frozenset()) -> Iterator[FunctionType]:
    """The functions that a wrapper holds in its closure or its attributes, and those that they hold in turn."""
    if not callable(value) or isinstance(value, type) or id(value) in seen:
        return
    held = list(getattr(value, "__dict__", {}).values())
    for cell in value.__closure__ or () if isinstance(value, FunctionType) else ():
        # A variable that has not been assigned has an empty cell.
        with suppress(ValueError):
            held.append(cell.cell_contents)
    for own in held:
        if isinstance(own, FunctionType):
            yield own
        yield from held_functions(own, seen | {id(value)})


def undecorated(name: str, value: Any) -> FunctionType | None:
    """The function that was defined under a name, if the name now stands for a wrapper without `functools.wraps`."""
    if getattr(value, "__name__", None) == name:
        return None
    held = (own for own in held_functions(value) if own.__name__ == name)
    return next((own for own in held if "<locals>" in own.__qualname__ or own.__globals__.get(name) is value), None)


def functions_of(value: Any) -> list[FunctionType]:
    """A function itself, or those that were written in the body of a class."""
    found = []
    for name, member in vars(value).items() if isinstance(value, type) else [(value.__name__, value)]:
        if isinstance(member, (classmethod, staticmethod)):
            member = member.__func__
        elif isinstance(member, (property, cached_property)):
            member = member.fget if isinstance(member, property) else member.func
        own = inspect.unwrap(member) if callable(member) else member
        if isinstance(value, type) and getattr(own, "__name__", None) != name:
            own = next(
                (held for held in held_functions(own) if held.__qualname__ == f"{value.__qualname__}.{name}"), own
            )
        if isinstance(own, FunctionType) and own.__qualname__.startswith(value.__qualname__):
            found.append(own)
    return found


def statements(file: str, lines: list[str]) -> Iterator[Definition]:
    """Every definition in some text."""
    try:
        tree = ast.parse("".join(lines))
    except SyntaxError:
        return
    kinds = (ast.ClassDef, ast.FunctionDef, ast.Lambda)
    yield from (Definition(node, file, lines) for node in ast.walk(tree) if isinstance(node, kinds))


def lines_of(function: FunctionType) -> list[str]:
    """The text of the file or the cell that a function was written in, if Python has it."""
    try:
        return inspect.findsource(function.__code__)[0]
    except OSError:
        return []


def find(value: Any) -> Definition:
    """The statement that made a class or a function."""
    name = value.__name__

    def is_named(own: Definition) -> bool:
        return isinstance(own.node, ast.ClassDef) == isinstance(value, type) and name == getattr(
            own.node, "name", "<lambda>"
        )

    for function in functions_of(value):
        code, lines = function.__code__, lines_of(function)
        around = [own for own in statements(code.co_filename, lines) if is_named(own) and own.spans(code)]
        if name == "<lambda>" and len(around) > 1:
            around = [own for own in around if own.has_body(code)]
        if around:
            for own in functions_of(value):
                check_current(own, around[-1])
            return around[-1]
    if isinstance(value, type):
        # No method tells where it is. A notebook's cells are in the cache of lines, oldest first.
        own_file = getattr(sys.modules.get(value.__module__), "__file__", None)
        cells = [file for file, entry in list(linecache.cache.items()) if len(entry) > 1 and entry[1] is None]
        for file in [own_file] if own_file and Path(own_file).is_file() else reversed(cells):
            found = [own for own in statements(file, linecache.getlines(file)) if is_named(own)]
            at_line = [own for own in found if own.first_line == getattr(value, "__firstlineno__", None)]
            if found:
                return max(at_line or found, key=lambda own: own.node.lineno)
    raise NotCopyable(f"Python has not kept the source of `{name}`")


def nested(code: CodeType) -> Iterator[CodeType]:
    """Some code, and all that is defined within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def check_current(function: FunctionType, definition: Definition) -> None:
    """Refuses a file that has been edited since Python read it, whose text would not be the function's."""

    def content(code: CodeType) -> list[object]:
        constants = ([own for own in each.co_consts if not isinstance(own, CodeType)] for each in nested(code))
        return [code.co_code, code.co_names, *constants]

    code, scope = function.__code__, function.__globals__
    # A notebook and pytest compile code in ways of their own.
    if type(scope.get("__loader__")) is SourceFileLoader and code.co_filename == scope.get("__file__"):
        now = nested(compile("".join(definition.lines), code.co_filename, "exec", dont_inherit=True))
        if not any(own.co_name == code.co_name and content(own) == content(code) for own in now):
            raise NotCopyable(f"{code.co_filename} has changed since Python read it")


def visible_names(value: Any, definition: Definition) -> dict[str, Any]:
    """What the names in a definition stand for: its module's globals, and the variables of the functions around it."""
    # A dataclass or a named tuple also has methods that nobody has written.
    functions = [own for own in functions_of(value) if own.__code__.co_filename == definition.file]
    names = dict(functions[0].__globals__ if functions else vars(sys.modules[value.__module__]))
    if "<locals>" in value.__qualname__:
        names |= {base.__name__: base for base in getattr(value, "__bases__", ())}
        # Only a function that is still running has the variables that a class's body has used.
        outer = value.__qualname__.split(".<locals>.")[-2].rpartition(".")[2]
        frame: FrameType | None = sys._getframe()
        while frame and (frame.f_code.co_name, frame.f_globals.get("__name__")) != (outer, value.__module__):
            frame = frame.f_back
        names |= frame.f_locals if frame else {}
    for function in functions:
        names |= inspect.getclosurevars(function).nonlocals
    return names
