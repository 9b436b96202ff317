"""The kernel object that users call."""

from __future__ import annotations

from typing import Any

from torch.compiler import is_compiling

from ninetoothed_spec.runtime.runner import Runner
from ninetoothed_spec.runtime.tracing.tracer import Tracer


class Handle:
    """Like NineToothed's handle, whose ``_kernel``, ``_launch`` and ``_source`` it has too.

    :param written: The arguments that the kernel may write.
    """

    def __init__(self, runner: Runner, written: frozenset[str]) -> None:
        self.runner = runner
        self.stock = runner.stock
        self.signature = runner.signature
        self.hint = runner.hint
        self._source = runner.stock.path
        self._written = written
        self._tracer = Tracer(
            self, self.stock.name, runner.identity.digest, self.signature, written
        )

    @property
    def _kernel(self) -> Any:
        return self.stock.function

    @property
    def _launch(self) -> Any:
        return self.stock.launch

    def __deepcopy__(self, memo: dict[int, Any]) -> Handle:
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if is_compiling():
            self._tracer.record(self, args, kwargs)
        elif not self.runner.launch_known(args, kwargs):
            self.runner.launch(args, kwargs)

    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Run now, even while PyTorch compiles."""
        if not self.runner.launch_known(args, kwargs):
            self.runner.launch(args, kwargs)

    def without(self, *names: str) -> Handle:
        """A kernel that has made no call, with these passes switched off, or ``growth``."""
        runner = Runner(self.stock, self.hint, self.runner.identity, frozenset(names))

        return Handle(runner, self._written)
