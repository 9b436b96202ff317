"""Makes a JIT kernel, from an equal one in this process or on disk if there is one."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable

from ninetoothed_spec.collector import uncollected
from ninetoothed_spec.compat.settings import code_settings
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.signature import Argument
from ninetoothed_spec.mode import current_mode
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.handle import Handle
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
from ninetoothed_spec.tally import account_of

MAX_KEPT = 64
"""Kernels that were made more than once, and so are kept after their last handle is gone."""

RECORDS = (Stock, Argument, Schedule, TilingHint, Identity)

_alive: weakref.WeakValueDictionary[Hashable, Runner] = weakref.WeakValueDictionary()

_made: Recent[Hashable, None] = Recent(4096)

_kept: Recent[Hashable, Runner] = Recent(MAX_KEPT)

_loaded: dict[str, Runner | None] = {}


def make_handle(request: Request, hint: TilingHint | None, exact: bool) -> Handle:
    account = account_of(request.label)

    with account.waiting(lambda: "making it"), uncollected():
        handle = _handle(request, hint, exact)

    account.count("makes")

    return handle


def note_loaded(names: Iterable[str]) -> None:
    """:param names: Of the entries that ``load_cache`` has added."""
    _loaded.update((name, None) for name in names if name.startswith("kernel-"))


def revive_loaded() -> None:
    """A library makes its kernels at their first calls, which may come after ``freeze``."""
    with LOCK:
        for name in _loaded:
            if runner := _alive.get(_key(name)) or _from_disk(name):
                runner.dispatcher.seen.was_loaded = True
                _loaded[name] = _alive[_key(name)] = runner


def _handle(request: Request, hint: TilingHint | None, exact: bool) -> Handle:
    # An interpreted helper reads its own module's globals, which no text shows.
    if interpreted_helpers(request.func) or (digest := fingerprint(request)) is None:
        return Handle(_generated(request, hint, exact))

    name = cache.name_for("kernel", digest, hint, exact, identities.REGROUPS_ON_INTERPRETER)
    key = _key(name)

    with LOCK:
        known = _alive.get(key) or _from_disk(name)
        runner = known or _generated(request, hint, exact)
        entry = (name, (runner.stock, runner.hint, runner.identity, runner.written))

        if not known:
            cache.save(*entry)

        if key in _made:
            _kept[key] = runner

        _alive[key], _made[key] = runner, None
        runner.planner.stored.kernel_entry = entry
        own_names = launch_names(request.func)

    return Handle(runner, dict(zip(own_names, runner.signature.keywords)))


def _key(name: str) -> Hashable:
    return name, cache.root(), current_mode(), code_settings()


def _from_disk(name: str) -> Runner | None:
    if (stored := cache.load(name, RECORDS)) is None:
        return None

    stock, hint, identity, written = stored

    return Runner(stock, hint, identity, written=written)


def _generated(request: Request, hint: TilingHint | None, exact: bool) -> Runner:
    stock = generate(request)

    return Runner(stock, hint, identity_of(stock, hint, exact))
