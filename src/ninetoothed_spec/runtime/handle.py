"""The kernel object that users call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ninetoothed_spec.compat.pytorch import is_compiling
from ninetoothed_spec.runtime.runner import Runner
from ninetoothed_spec.runtime.tracing.tracer import Tracer


class Handle:
    """Like NineToothed's handle, whose ``_kernel``, ``_launch`` and ``_source`` it has too.

    :param keywords: For this kernel's generated names, those of the equal one that made ``runner``.
    """

    def __init__(self, runner: Runner, keywords: Mapping[str, str] | None = None) -> None:
        self.runner = runner
        self.stock = runner.stock
        self.signature = runner.signature
        self.hint = runner.hint
        self._source = runner.stock.path
        self._keywords = dict(keywords or {})
        self._tracer = Tracer(
            self, self.stock.name, runner.identity.token, self.signature, runner.written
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
            self._tracer.record(self, args, self.renamed(kwargs))
        elif not self.runner.launch_known(args, kwargs):
            self.runner.launch(args, self.renamed(kwargs))

    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Run now, even while PyTorch compiles."""
        if not self.runner.launch_known(args, kwargs):
            self.runner.launch(args, kwargs)

    def renamed(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """With the keywords that ``runner`` knows."""
        return {self._keywords.get(name, name): value for name, value in kwargs.items()}

    def without(self, *names: str) -> Handle:
        """A kernel that has made no call, with these passes switched off, or ``growth``."""
        runner = Runner(
            self.stock, self.hint, self.runner.identity, frozenset(names), self.runner.written
        )

        return Handle(runner, self._keywords)
