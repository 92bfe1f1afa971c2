"""Finds faults that need no component to be found, so that Sandlot can report them before it spends time on a build.

The host runs this file alone, in the user's own Python. It never runs the plugin's code. Its commands are:

- `check DIR`, which prints what is wrong with the plugin, if it finds anything;
- `check-installed DIR`, which also imports the installed packages that have native code, to see whether they need it;
- `locate NAME`, which prints the file or the folders of an installed module.

Any further arguments are folders to look for packages in. One may be within a stranger's plugin, so only `check-installed`,
which is part of a build, puts them on `sys.path`. Python imports some of its own modules late, and would take theirs.
"""

import ast
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

NATIVE_PACKAGES = {"Box2D", "cv2", "jax", "mujoco", "numba", "numpy", "pandas", "pygame", "scipy", "torch"}
"""Packages that are known to need native code, whether or not they are installed."""

NEWER_SYNTAX = re.compile(r"""\btype\s+\w|\b(def|class)\s+\w+\s*\[|\bexcept\b|(?i:\br?[ft]r?["'])""")
"""What a line may have that the component's Python knows, and an older one does not."""

ORIGIN = re.compile(r"# From (.+), line (\d+):$")
"""A comment that says where the code below it was written, in a file that `sandlot.train` has put together."""

package_folders: list[str] = []
"""The folders that are searched for packages before those of `sys.path`."""


def native_message(module: str) -> str:
    """Says that a module cannot be used, and what to do instead."""
    return (
        f"`{module.partition('.')[0]}` needs native code, which a component cannot load.\n"
        "Either write that part in plain Python or with the SDK's tensors,\n"
        "or run it outside the sandbox as a Gymnasium environment, as in `--env FILE.py:CLASS`."
    )


def origin_of(lines: list[str], line: int) -> tuple[str, int] | None:
    """The file and line that a line of some text was copied from, if a comment above it says so."""
    for distance, text in enumerate(reversed(lines[: line - 1])):
        if origin := ORIGIN.match(text):
            return origin[1], int(origin[2]) + distance
    return None


def locate(name: str) -> list[str]:
    """The file of a top-level module, or the folders of a package."""
    if name in sys.stdlib_module_names:
        return []
    spec = importlib.machinery.PathFinder.find_spec(name, package_folders + sys.path) or importlib.util.find_spec(name)
    return list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []


def needs_extension(name: str, may_import: bool) -> bool:
    """Whether a package cannot be imported without native code. Some use theirs only where they can."""
    if name not in NATIVE_PACKAGES and not may_import:
        return False
    extensions = [file for own in map(Path, locate(name)) for file in (own, *own.rglob("*.so")) if file.suffix == ".so"]
    if any("wasm32" in file.name for file in extensions):
        return False
    if name in NATIVE_PACKAGES or not extensions:
        return name in NATIVE_PACKAGES
    create = importlib.machinery.ExtensionFileLoader.create_module

    def refuse(loader: importlib.machinery.ExtensionFileLoader, spec: importlib.machinery.ModuleSpec) -> object:
        if spec.name.partition(".")[0] not in sys.stdlib_module_names:
            raise ModuleNotFoundError(spec.name)
        return create(loader, spec)

    importlib.machinery.ExtensionFileLoader.create_module = refuse  # type: ignore[assignment, method-assign]
    try:
        importlib.import_module(name)
    except ImportError:
        return True
    return False


def imported(statement: ast.stmt, package: tuple[str, ...]) -> list[str]:
    """The modules that a statement may import, from within a package."""
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        start = package[: len(package) + 1 - statement.level] if statement.level else ()
        return [".".join(filter(None, [*start, statement.module, alias.name])) for alias in statement.names]
    return []


def faults(folder: Path, file: Path, may_import: bool, seen: set[Path]) -> Iterator[str]:
    """What is wrong with a file, and with the plugin's other files that it imports unconditionally."""
    if file in seen or not (folder / file).is_file():
        return
    seen.add(file)
    source, heading = (folder / file).read_bytes(), "Traceback (most recent call last):\n"
    try:
        statements = ast.parse(source, str(file)).body
    except SyntaxError as error:
        if error.lineno and not NEWER_SYNTAX.search(f"{error.text} {error.msg}") and "f-string" not in error.msg:
            quote = "".join(traceback.format_exception_only(error)[:-1])
            yield f"{type(error).__name__}: {error.msg}\n{heading}{quote}"
        return
    for statement in statements:
        for parts in (name.split(".") for name in imported(statement, file.parent.parts)):
            if parts[0] in sys.stdlib_module_names or parts[0] == "sandlot":
                continue
            if (folder / parts[0]).is_dir() or (folder / f"{parts[0]}.py").is_file():
                for stem in (Path(*parts[: count + 1]) for count in range(len(parts))):
                    yield from faults(folder, stem / "__init__.py", may_import, seen)
                    yield from faults(folder, stem.with_name(f"{stem.name}.py"), may_import, seen)
            elif needs_extension(parts[0], may_import):
                lines = [line.decode("utf-8-sig", "replace") for line in source.splitlines()]
                name, number = origin_of(lines, statement.lineno) or (str(file), statement.lineno)
                where = f'  File "{name}", line {number}, in <module>\n    {lines[statement.lineno - 1].strip()}'
                yield f"{native_message(parts[0])}\n{heading}{where}"


def main(command: str, subject: str, *paths: str) -> None:
    """Runs a command. What the imported packages print is kept out of the answer."""
    answer, sys.stdout = sys.stdout.buffer, sys.stderr
    (sys.path if command == "check-installed" else package_folders)[:0] = paths
    if command == "locate":
        answer.write(b"\n".join(map(os.fsencode, locate(subject))))
    else:
        answer.write(next(faults(Path(subject), Path("plugin.py"), command == "check-installed", set()), "").encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
