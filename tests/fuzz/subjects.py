"""The library's kernel for a script, behind one interface for JIT and AOT."""

import contextlib
import dataclasses
import itertools
import random
from unittest import mock

import aot_support
import ninetoothed
import offline
import support
import torch

import ninetoothed_spec
from fuzz.reach import rewrites_of
from fuzz.scripts import keywords_of
from ninetoothed_spec import TilingHint
from ninetoothed_spec.compat.driver import active_driver
from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.runtime.frozen.code import Served
from ninetoothed_spec.runtime.frozen.state import STATE
from ninetoothed_spec.runtime.keys import typing_of

# Finding the rewrites that changed a kernel takes longer than making it.
EXAMINED_EVERY = 10

RESTARTS = 0.05


def has_gpu():
    """With neither this nor the interpreter, kernels are compiled and not run."""
    return torch.cuda.is_available() and not is_interpreting()


def make_subject(script, folder):
    if not script.target.is_aot:
        return Frozen(script) if script.options.get("calls_before_freezing") else Jit(script)

    return InterpretedAot(script) if is_interpreting() else Aot(script, folder)


def given_hint(script):
    first = (script.views[0], -1)

    return {
        "divisible": TilingHint(has_divisible_tiles=True, contiguous_dims={first}),
        "wide": TilingHint(index_width=64),
    }.get(script.options["hint"])


def options_of(script):
    return {name: script.options[name] for name in ("num_warps", "num_stages")}


class Jit:
    def __init__(self, script):
        self._script = script
        self._sizes = script.options["tuned_sizes"]
        self._kernel = self._make(given_hint(script))
        self._takes_first_facts = script.options["hint"] == "first"
        self._rng, self._call_numbers = random.Random(0), itertools.count()

    def _make(self, hint):
        size = ninetoothed.block_size(min(self._sizes), max(self._sizes)) if self._sizes else None

        kernel = ninetoothed_spec.make(
            *self._script.parts(size), **options_of(self._script), hint=hint
        )
        without = self._script.options.get("without")

        return kernel.without(*without) if without else kernel

    def _keywords(self, call):
        return {} if self._sizes else keywords_of(call)

    def run(self, call, arguments, programs):
        keywords = self._keywords(call)

        # The facts of the first call stay, and later calls have to meet their guard.
        if self._takes_first_facts:
            facts = ninetoothed_spec.explain(self._kernel, *arguments, **keywords).hint
            self._kernel = self._make(dataclasses.replace(facts, exact_innermost_sizes=False))
            self._takes_first_facts = False

        # Now and then the kernel starts again from the disk, as in a second process.
        if self._rng.random() < RESTARTS:
            support.forget_kernels()
            self._kernel = self._make(self._kernel.hint)

        if is_interpreting() or has_gpu():
            with self._random_timings():
                self._kernel(*arguments, **keywords)
        else:
            offline.compiled(self._kernel, *arguments, **keywords)

    @contextlib.contextmanager
    def _random_timings(self):
        def benchmark(run, quantiles):
            for _ in range(self._rng.choice([1, 1, 2])):
                run()

            return [self._rng.uniform(1, 2)] * len(quantiles)

        with mock.patch.object(active_driver(), "get_benchmarker", lambda: benchmark, create=True):
            yield

    def as_run(self, call, arguments):
        """The call with the block size that the tuner chose."""
        if not self._sizes:
            return call

        config = ninetoothed_spec.explain(self._kernel, *arguments).config
        (size,) = (value for name, value in config.items() if not name.startswith("num_"))

        return call | {"B": size}

    def counts(self, call, arguments):
        keywords = self._keywords(call)
        report = ninetoothed_spec.explain(self._kernel, *arguments, **keywords)
        is_freed = any(r.fired and r.pass_name == "constexpr" for r in report.remarks)
        is_tuned = bool(self._sizes) or isinstance(self._script.options["num_warps"], tuple)
        counts = ["hits"] * report.hit + ["tuned"] * is_tuned + ["served: freed"] * is_freed

        if next(self._call_numbers) % EXAMINED_EVERY == 0:
            counts += ["examined", *rewrites_of(self._kernel, arguments, keywords)]

        return counts


class Frozen(Jit):
    """A call that it cannot serve runs unfrozen. That must not be for its sizes."""

    def __init__(self, script):
        super().__init__(script)
        self._calls, self._typings = set(), set()

    def run(self, call, arguments, programs):
        runner = self._kernel.runner
        bound = runner.binder.bind(tuple(arguments), self._keywords(call))
        typing = typing_of(bound, runner.planner.freeable)

        if (
            len(self._calls) >= self._script.options["calls_before_freezing"]
            and not STATE.is_frozen
        ):
            self._freeze(arguments, self._keywords(call), programs)

        try:
            super().run(call, arguments, programs)
        except ninetoothed_spec.FrozenError:
            if (self._kernel, typing) in self._typings:
                raise

            ninetoothed_spec.unfreeze()
            super().run(call, arguments, programs)

        self._calls.add(call["data"])

        # A rehearsal that only compiles makes no call that the kernel would remember.
        if programs > 0 and not (is_interpreting() or has_gpu()):
            runner.dispatcher.seen.add(bound, runner.planner.guess(bound))

        if programs > 0:
            self._typings.add((self._kernel, typing))

    def _freeze(self, arguments, keywords, programs):
        runner, options = self._kernel.runner, self._script.options

        # As if the call had also come with one tensor's rows far apart. Nothing runs it.
        if options.get("has_wide_warm_up") and programs > 0:
            far = self._rng.choice([a for a in arguments if isinstance(a, torch.Tensor)])
            strides = (2**31, *far.stride()[1:])
            stand_in = torch.empty_strided(far.shape, strides, dtype=far.dtype, device="meta")
            wide = runner.check(tuple(stand_in if a is far else a for a in arguments), keywords)
            runner.dispatcher.seen.add(wide, runner.planner.guess(wide))

        if options.get("clears_cache"):
            ninetoothed_spec.clear_cache()

        ninetoothed_spec.freeze(background=False)

    def counts(self, call, arguments):
        bound, _ = self._kernel.runner.preview(tuple(arguments), self._keywords(call))
        served = f"served: {'fast' if bound.program.hit else 'general'}"

        return super().counts(call, arguments) + [served] * isinstance(bound, Served)


class Aot:
    def __init__(self, script, folder):
        self._kernel = ninetoothed_spec.make(
            *script.parts(script.calls[0].get("B"), is_typed=True),
            caller="cuda",
            output_dir=folder,
            hint=given_hint(script),
            **options_of(script),
        )

    def run(self, call, arguments, programs):
        if has_gpu():
            self._kernel(*arguments)

    def as_run(self, call, arguments):
        return call

    def counts(self, call, arguments):
        report = ninetoothed_spec.explain(self._kernel, *arguments)

        return ["hits"] * report.hit + [f"variant: {report.variant_name}"]


class InterpretedAot:
    """Chooses as the dispatcher does, and interprets that program."""

    def __init__(self, script):
        parts = script.parts(script.calls[0].get("B"), is_typed=True)
        hints = tuple(filter(None, [given_hint(script)]))
        self._menu = aot_support.menu_of(*parts, hints, **options_of(script))

    def _values(self, arguments, pointer):
        views = [
            (pointer(a), a.shape, a.stride()) if isinstance(a, torch.Tensor) else (a, (), ())
            for a in arguments
        ]

        return aot_support.values_of(self._menu, views)

    def _choose(self, arguments):
        return self._menu.choose(self._values(arguments, torch.Tensor.data_ptr))

    def run(self, call, arguments, programs):
        if programs == 0:
            return

        aot_support.interpret(self._choose(arguments), self._values(arguments, lambda t: t))

    def as_run(self, call, arguments):
        return call

    def counts(self, call, arguments):
        chosen = self._choose(arguments)

        return ["hits"] * chosen.hit + [f"variant: {chosen.name}"]
