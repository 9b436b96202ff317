"""Makes a JIT kernel, from an equal one in this process or on disk if there is one."""

from __future__ import annotations

import weakref
from collections.abc import Hashable

from ninetoothed_spec.compiler import cache
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.signature import Argument
from ninetoothed_spec.mode import current_mode
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.loader import settings
from ninetoothed_spec.runtime.runner import Runner
from ninetoothed_spec.stock import identity as identities
from ninetoothed_spec.stock.fingerprint import fingerprint
from ninetoothed_spec.stock.generate import (
    LOCK,
    Request,
    Stock,
    generate,
    interpreted_helpers,
    launch_names,
)
from ninetoothed_spec.stock.identity import Identity, identity_of

MAX_KEPT = 64
"""Kernels that were made more than once, and so are kept after their last handle is gone."""

RECORDS = (Stock, Argument, Schedule, Identity)

_alive: weakref.WeakValueDictionary[Hashable, Runner] = weakref.WeakValueDictionary()

_written: Recent[Hashable, frozenset[str]] = Recent(4096)

_kept: Recent[Hashable, Runner] = Recent(MAX_KEPT)


def make_handle(request: Request, hint: TilingHint | None, exact: bool) -> Handle:
    # An interpreted helper reads its own module's globals, which no text shows.
    if interpreted_helpers(request.func) or (digest := fingerprint(request)) is None:
        return Handle(*_generated(request, hint, exact))

    name = cache.name_for("kernel", digest, hint, exact, identities.REGROUPS_ON_INTERPRETER)
    key = (name, cache.root(), current_mode(), settings())

    with LOCK:
        if (runner := _alive.get(key)) is not None and key in _written:
            written = _written[key]
        elif stored := cache.load(name, RECORDS):
            stock, identity, written = stored
            runner = Runner(stock, hint, identity)
        else:
            runner, written = _generated(request, hint, exact)
            cache.save(name, (runner.stock, runner.identity, written))

        if key in _written:
            _kept[key] = runner

        _alive[key], _written[key] = runner, written
        runner.planner.stored.kernel_entry = (name, (runner.stock, runner.identity, written))
        own_names = launch_names(request.func)

    return Handle(runner, written, dict(zip(own_names, runner.signature.keywords)))


def _generated(
    request: Request, hint: TilingHint | None, exact: bool
) -> tuple[Runner, frozenset[str]]:
    stock = generate(request)
    runner = Runner(stock, hint, identity_of(stock, hint, exact))
    written = (runner.signature.parameters[name].argument for name in runner.planner.effects.writes)

    return runner, frozenset(filter(None, written))
