"""``pytest --ninetoothed-spec``: runs any suite with the library on."""

from __future__ import annotations

import os
from typing import Any

import pytest

import ninetoothed_spec
from ninetoothed_spec.tally import TALLY, summary

_MODES = {
    "--ninetoothed-spec": ("on", "specialize every NineToothed kernel"),
    "--ninetoothed-spec=strict": ("strict", "also raise the library's own faults"),
    "--ninetoothed-spec=verify": ("verify", "also compare each distinct launch with stock"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    # Separate flags, since an optional value would swallow the path in `--flag tests/`.
    for flag, (mode, effect) in _MODES.items():
        parser.getgroup("ninetoothed-spec").addoption(
            flag, action="store_const", const=mode, dest="ninetoothed_spec", help=effect
        )


def pytest_configure(config: pytest.Config) -> None:
    if config.option.ninetoothed_spec is None:
        return

    if config.option.ninetoothed_spec != "on":
        os.environ["NINETOOTHED_SPEC"] = config.option.ninetoothed_spec

    ninetoothed_spec.enable()
    config.add_cleanup(ninetoothed_spec.disable)


def pytest_sessionfinish(session: pytest.Session) -> None:
    # Under pytest-xdist, each worker sends its counts to the controller.
    getattr(session.config, "workeroutput", {})["ninetoothed_spec"] = dict(TALLY)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    for key, count in getattr(node, "workeroutput", {}).get("ninetoothed_spec", {}).items():
        TALLY[key] += count


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if config.option.ninetoothed_spec is not None:
        terminalreporter.write_line(summary())
