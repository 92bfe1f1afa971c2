"""The host words its messages for the command line. This module rewords the flags in them for a caller in Python."""

import json
import re

FLAGS = "env|algorithm|policy|steps|seed|device|out|init|episodes|opponent|record|csv|format|spaces|group"
"""The flags that are arguments of the same name in Python."""

QUOTED_PATH = re.compile(r"`(--allow-dir|--env|sandlot resume) '([^`]*)'`")
"""A path that the host has quoted for a shell, in advice that is reworded below."""

CLASS_FOLDERS = "sandlot-classes-"
"""How the name of the temporary folder starts, in which a plugin's class becomes a source folder."""

REWORDINGS = [
    (rf"plugin `[^`]*/{CLASS_FOLDERS}\w+/\w+/", "plugin `"),
    (r"add `--allow-programs`", "pass `allow_programs=True` to `sandlot.load`"),
    (r"add `--allow-dir ([^`]*)`", r'pass `allow_dir=["\1"]` to `sandlot.load`'),
    (r"add `--set limits\.(\w+)=([^`]*)`", r'pass `limits={"\1": \2}` to `sandlot.load`'),
    (r"add `--bare`", "pass `bare=True` to `sandlot.load`"),
    (r"choose one with `--group`", "choose one with `sandlot.load(DIR, group=NAME)`"),
    (r"`sandlot resume ([^`]*)`", r'`sandlot.load("\1").learn(steps)`'),
    (r"`sandlot train DIR/config.toml --init DIR`", '`sandlot.train("DIR/config.toml", init="DIR")`'),
    (r"`sandlot eval --explore`", "`agent.evaluate(explore=True)`"),
    (r"`--debug-numerics`", "`sandlot resume DIR --debug-numerics`, in a shell,"),
    (r"`--set ([\w.]+)=([^`]*)`", r'`settings={"\1": \2}`'),
    (r"`--set`", "`settings`"),
    (rf"`--({FLAGS}) ([^`]*)`", r'`\1="\2"`'),
    (rf"`--({FLAGS})`", r"`\1`"),
]
"""Patterns and their replacements, which apply in this order."""


def for_string(found: re.Match[str]) -> str:
    """Some advice, with its path as it stands between the quotes of a string in Python."""
    path = found[2].replace(r"'\''", "'")
    return f"`{found[1]} {json.dumps(path, ensure_ascii=False)[1:-1]}`"


def for_python(text: str) -> str:
    """A message of the host's, with Python's arguments in place of the command's flags."""
    text = QUOTED_PATH.sub(for_string, text)
    for pattern, replacement in REWORDINGS:
        text = re.sub(pattern, replacement, text)
    return text
