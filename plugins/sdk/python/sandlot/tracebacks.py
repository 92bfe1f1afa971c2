"""Words an exception in a component for the plugin's author: its message, and the lines of the author's own code."""

import glob
import linecache
import os
import sys
import traceback
from pathlib import Path

from componentize_py_types import Err

from . import options
from .precheck import NATIVE_PACKAGES, native_message, origin_of


class Source:
    """The author's code."""

    folder = "/plugin/"
    """The start of its files' paths."""
    is_built = False
    """Whether `plugin build` has finished with the files, which are then gone."""
    lines: dict[str, list[str]] = {}  # noqa: RUF012
    """The lines of each file, which a built plugin keeps for its tracebacks."""


def keep_lines() -> None:
    """Keeps the text of the author's modules, at the end of a build."""
    files = [getattr(each, "__file__", None) or "" for each in list(sys.modules.values())]
    Source.lines = {file: linecache.getlines(file) for file in files if file.startswith(Source.folder)}
    Source.is_built = True


def written_at(file: str, line: int) -> tuple[str, int]:
    """The file and line at which the author wrote a line of the running code."""
    lines = Source.lines.get(file) or linecache.getlines(file)
    return origin_of(lines, line) or (file.removeprefix(Source.folder).removeprefix(".packages/"), line)


def place(file: str, line: int) -> str:
    """A line of the author's code, named as Python's tracebacks name it."""
    return 'File "{}", line {}'.format(*written_at(file, line))


def missing_module(error: BaseException | None) -> str:
    """The module whose absence has made an import fail, or "". A package may wrap that in advice of its own."""
    if not isinstance(error, ImportError):
        return ""
    if error.path and error.path.endswith(".so"):
        # The interpreter has found the file, and has failed to link it. Its `name` lacks the package's.
        folder = max((own for own in sys.path if error.path.startswith(f"{own}/")), key=len, default="")
        return error.path[len(folder) + 1 :].partition(".")[0].replace("/", ".")
    # `from package import extension` has the extension's name apart.
    name = ".".join(filter(None, [error.name, getattr(error, "name_from", None)]))
    return name or missing_module(error.__cause__ or error.__context__)


def is_native(module: str) -> bool:
    """Whether a module that cannot be imported is a native extension, or is known to need one."""
    stems = (glob.escape(f"{folder}/{module.replace('.', '/')}") for folder in sys.path)
    return module.partition(".")[0] in NATIVE_PACKAGES or any(
        glob.glob(f"{stem}.so") or glob.glob(f"{stem}.*.so") for stem in stems
    )


def native_raiser(error: BaseException) -> str:
    """The package that has raised an `ImportError` of its own wording, if it has native extensions; or else ""."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not (isinstance(error, ImportError) and not error.name and frames):
        return ""
    package, folder = frames[-1].f_globals.get("__package__"), os.path.dirname(frames[-1].f_code.co_filename)
    return package if package and glob.glob(f"{glob.escape(folder)}/**/*.so", recursive=True) else ""


def file_advice(error: BaseException) -> str:
    """What to add to a message, if the name or the encoding of one of the author's files may be the cause."""
    folder = Path(Source.folder)
    if isinstance(error, SyntaxError) and not error.filename:
        wide = next((file for file in folder.rglob("*.py") if b"\0" in file.read_bytes()), None)
        return f"; {wide.relative_to(folder)} seems to be UTF-16, so save it as UTF-8" if wide else ""
    if isinstance(error, ImportError):
        module = (error.name or "").partition(".")[0]
    else:
        owner = error.obj if isinstance(error, AttributeError) else None
        module = owner.__name__ if isinstance(owner, type(sys)) else ""
    hidden = next((name for name in (f"{module}.py", f"{module}/__init__.py") if (folder / name).is_file()), None)
    if hidden and module in sys.stdlib_module_names:
        return f"; your {hidden} has the name of a module of the standard library, which wins over it, so rename it"
    return ""


def message_of(error: BaseException) -> str:
    """What has gone wrong, with advice for the faults that only a component has."""
    if isinstance(error, Err):
        return str(error.value)
    if isinstance(error, options.Error):
        return str(error)
    if (missing := missing_module(error)) and is_native(missing):
        return native_message(missing)
    if package := native_raiser(error):
        return native_message(package)
    message = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    if advice := file_advice(error):
        return message + advice
    if isinstance(error, ModuleNotFoundError):
        if Source.is_built:
            return f"{message}; only what plugin.py imports at its top is built in"
        if error.name in sys.stdlib_module_names:
            return f"{message}; Python lacks that part of its standard library in WebAssembly"
        return f"{message}; put it in the plugin's folder, or install it and import it at the top of plugin.py"
    if isinstance(error, FileNotFoundError):
        own = "a built plugin reads those only while it is imported" if Source.is_built else "not in hidden folders"
        return (
            f"{message}; a plugin sees only the folder that `[folders]` grants it, as /data, "
            f"and its own files under `Path(__file__).parent` ({own})"
        )
    return message


def explain(error: BaseException, otherwise: str = "in what the plugin returned") -> str:
    """The message, and a traceback of the author's own frames. `otherwise` takes its place if there are none."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    lines = []
    for code, line in [frame for frame in frames if frame[0].co_filename.startswith(Source.folder)][-12:]:
        text = Source.lines.get(code.co_filename) or linecache.getlines(code.co_filename)
        lines.append(f"  {place(code.co_filename, line)}, in {code.co_name}")
        lines += ["    " + own.strip() for own in text[line - 1 : line]]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        lines.append(f"  {place(error.filename, error.lineno)}")
        # The lines between Python's own heading and message quote the code, with a caret under the fault.
        lines += [own.rstrip() for own in traceback.format_exception_only(error)[1:-1]]
    stack = ["Traceback (most recent call last):", *lines] if lines else [f"  {otherwise}"]
    return "\n".join([message_of(error), *stack])
