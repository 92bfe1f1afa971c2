"""Turns the argument `data` into the settings that name a data set."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from .arguments import Name, as_text
from .errors import InputError

Data = Name | Mapping[str, Any]
"""The path of an `.npz` file, or its arrays by their keys. Those of a `Dict` space are in a dict of their own."""


def leaves(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each array, under the key that a file has for it."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}-" if prefix else f"{key}/")
        else:
            yield f"{prefix}{key}", value


@contextmanager
def data_settings(data: Data | None) -> Iterator[dict[str, Any]]:
    """The settings for a data set. Arrays go into a temporary file, of which the run keeps a copy."""
    if data is None or isinstance(data, (str, os.PathLike)):
        yield {} if data is None else {"data.path": as_text("data", data)}
        return
    if not isinstance(data, Mapping):
        advice = 'for a data set of Minari\'s, pass `settings={"data.minari": ID}`'
        raise InputError(f"`data` takes a path or a dict of arrays, not {data!r:.80}", help=advice)
    import numpy as np

    arrays = {}
    for key, value in leaves(data):
        try:
            arrays[key] = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"`data[{key!r}]` is no array with rows of one shape: {error}") from None
    with tempfile.TemporaryDirectory(prefix="sandlot-") as folder:
        # `np.savez` would take a key such as `file` for its own argument.
        with ZipFile(path := Path(folder, "data.npz"), "w") as archive:
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array)
        yield {"data.path": str(path), "data.keep": True}
