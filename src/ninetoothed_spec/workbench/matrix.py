"""The cells that ``verify`` goes through: shape by dtype by layout."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from ninetoothed_spec.workbench import examples
from ninetoothed_spec.workbench.document import has_gpu
from ninetoothed_spec.workbench.errors import CommandError
from ninetoothed_spec.workbench.jagged import is_jagged
from ninetoothed_spec.workbench.notation import (
    LAUNCHED,
    LAYOUTS,
    Shape,
    dtype_text,
    shape_text,
)
from ninetoothed_spec.workbench.reference.function import Reference
from ninetoothed_spec.workbench.resizing import changes_sizes
from ninetoothed_spec.workbench.subject import Subject, UnfitError
from ninetoothed_spec.workbench.variation import main_dtype, varied

_FLOATS = ("float32", "float16", "bfloat16")

_SHAPES = (LAUNCHED, "ragged", "small")


@dataclass(frozen=True)
class Axes:
    """What the user asked for. An empty axis takes its defaults."""

    shapes: Sequence[Shape | str]
    dtypes: Sequence[str]
    layouts: Sequence[str]

    def points(self) -> list[tuple[Shape | str, str, str]]:
        return list(dict.fromkeys(itertools.product(self.shapes, self.dtypes, self.layouts)))


@dataclass(frozen=True)
class Cell:
    """:param launch: The script's call that the cell is derived from.
    :param build: Makes the call, or raises ``UnfitError``.
    :param is_required: Whether it is a failure if stock rejects the call too.
    :param reference: The user's function for the outputs.
    :param aot: The name of the AOT kernel, or of the configuration of a ``build``.
    """

    kernel: str
    launch: str | None
    shape: str
    dtype: str
    layout: str
    build: Callable[[], Subject]
    is_required: bool
    reference: Reference | None = None
    aot: str | None = None


def cells_of_script(
    launches: Iterable[tuple[Subject, Reference | None]], axes: Axes
) -> Iterator[Cell]:
    seen: collections.Counter[tuple[str, str]] = collections.Counter()

    for subject, reference in launches:
        # A seed or a step count must not keep a cell from matching that of another run.
        launch = subject.describe(shows_scalars=False)
        launch += f"; AOT {subject.aot.blueprint.name}" if subject.aot else ""
        seen[subject.name, launch] += 1
        count = seen[subject.name, launch]

        yield from _cells_of_launch(subject, launch + f" #{count}" * (count > 1), axes, reference)


def _cells_of_launch(
    subject: Subject, launch: str, axes: Axes, reference: Reference | None
) -> Iterator[Cell]:
    """The call itself, on the script's own values, and then its variations."""
    own = main_dtype(subject)
    asked = [d for d in axes.dtypes if own.is_floating_point or "float" not in d]
    dtypes = asked or [dtype_text(own), *_FLOATS * (own.is_floating_point and not subject.aot)]
    shapes = axes.shapes or _default_shapes(subject)
    aot = subject.aot.blueprint.name if subject.aot else None
    grid = Axes(shapes, dtypes, axes.layouts or (LAUNCHED, *LAYOUTS))

    for shape, dtype, layout in grid.points():
        if layout != LAUNCHED or (shape, dtype) == (LAUNCHED, dtype_text(own)):
            build = functools.partial(_derived, subject, shape, getattr(torch, dtype), layout)
            is_required = layout == LAUNCHED or (bool(asked) and dtype != dtype_text(own))
            label = shape if isinstance(shape, str) else shape_text(shape)

            yield Cell(
                subject.name, launch, label, dtype, layout, build, is_required, reference, aot
            )


def _default_shapes(subject: Subject) -> list[str]:
    """An AOT kernel is shipped with variants for aligned and for large calls."""
    more = ["aligned", *["large"] * has_gpu()] if subject.aot else []

    return [*_SHAPES, *(shape for shape in more if changes_sizes(subject, shape))]


def cells_of_operator(name: str, axes: Axes) -> Iterator[Cell]:
    example = examples.EXAMPLES[name]
    shapes = axes.shapes or [*example.small, *[example.large] * has_gpu()]
    grid = Axes(shapes, axes.dtypes or _FLOATS, axes.layouts or LAYOUTS)

    for shape, dtype, layout in grid.points():
        if isinstance(shape, str) or layout == LAUNCHED:
            raise CommandError(f"{shape if isinstance(shape, str) else layout!r} needs a script.")

        build = functools.partial(_of_operator, name, shape, getattr(torch, dtype), layout)

        yield Cell(name, None, shape_text(shape), dtype, layout, build, is_required=True)


def _derived(subject: Subject, shape: Shape | str, dtype: torch.dtype, layout: str) -> Subject:
    for argument, value in zip(subject.handle.signature.arguments.values(), subject.args):
        if argument.jagged_dim is not None and not is_jagged(value):
            raise UnfitError(
                f"`{argument.name}` is no jagged tensor of PyTorch's, so it has no copy"
            )

    if subject.aot and dtype is not main_dtype(subject):
        raise UnfitError(f"the kernel was built for {dtype_text(main_dtype(subject))}")

    return subject if layout == LAUNCHED else varied(subject, shape, dtype, layout)


def _of_operator(name: str, shape: Shape, dtype: torch.dtype, layout: str) -> Subject:
    if reason := examples.misfit(name, shape, dtype):
        raise UnfitError(reason)

    return examples.subject_of(name, shape, dtype, layout, examples.real_device())
