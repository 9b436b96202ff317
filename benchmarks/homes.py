"""Gives a new process caches of its own."""

import os
import pathlib

_DROPPED = (
    *("TRITON_CACHE_DIR", "TRITON_HOME", "NINETOOTHED_SPEC_CACHE_DIR"),
    "PYTHONDONTWRITEBYTECODE",
)


def environment(home: pathlib.Path) -> dict[str, str]:
    """Every cache but Python's bytecode is under ``home``."""
    home.mkdir(parents=True, exist_ok=True)
    kept = {name: value for name, value in os.environ.items() if name not in _DROPPED}
    # pip compiles what it installs, but an image may have been stripped of that.
    bytecode = {"PYTHONPYCACHEPREFIX": str(home.parent / "bytecode")}

    return bytecode | kept | {"HOME": str(home)}
