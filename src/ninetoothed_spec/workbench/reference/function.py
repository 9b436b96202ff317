"""Calls a reference function for a script's call and for its variations."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch

from ninetoothed_spec.workbench.errors import CommandError, one_line
from ninetoothed_spec.workbench.jagged import padded_shape, values_of, with_values
from ninetoothed_spec.workbench.reference.passing import Passing, roles_of, ways_to_call
from ninetoothed_spec.workbench.reference.results import MisfitError, as_outputs
from ninetoothed_spec.workbench.subject import Subject
from ninetoothed_spec.workbench.tensors import copies, holds_data, is_same


class Reference:
    """It is tried on the script's own call first, so that a misfit ends the command.

    :param text: The user's name for it.
    :ivar passing: How it is called.
    """

    def __init__(self, text: str, function: Callable[..., Any], launched: Subject) -> None:
        self._function = function
        self._launched = launched
        self._roles = roles_of(launched.probe())

        try:
            self.passing = self._find_passing()
        except MisfitError as error:
            call = f"{launched.name}({launched.describe()})"

            raise CommandError(f"For {call}, the reference {text} {error}.") from None

    def expected(self, subject: Subject) -> dict[str, torch.Tensor]:
        """:raises MisfitError: If the function cannot take this variation."""
        return self._outputs(subject, self.passing)

    def stale_scalar(self, subject: Subject) -> str | None:
        """One that the function does not get, and that equalled a size which has changed."""
        pairs = zip(self._launched.args, subject.args)
        counts = (zip(_counts(a), _counts(b)) for a, b in pairs if holds_data(a))
        changed = {before for each in counts for before, after in each if before != after}
        named = dict(zip(self._roles.arguments, subject.args))
        unseen = (name for name in self._roles.scalars if name not in self.passing.names)

        return next((n for n in unseen if type(named[n]) is int and named[n] in changed), None)

    def _find_passing(self) -> Passing:
        errors = []

        for passing in ways_to_call(self._function, self._roles):
            try:
                self._outputs(self._launched, passing)
            except MisfitError as error:
                errors.append(error)

                # Any other error is not about which arguments it got.
                if not isinstance(error.__cause__, TypeError):
                    raise
            else:
                return passing

        if errors:
            raise errors[0]

        parameters = ", ".join(inspect.signature(self._function).parameters)

        raise MisfitError(
            f"takes ({parameters}), but the kernel's inputs are {Passing(self._roles.inputs)}"
        )

    def _outputs(self, subject: Subject, passing: Passing) -> dict[str, torch.Tensor]:
        try:
            result, values = self._call(subject, passing, widens=True)
        except MisfitError:
            result, values = self._call(subject, passing, widens=False)

        named = dict(zip(self._roles.arguments, subject.args))
        outputs = {name: named[name] for name in self._roles.outputs}

        # It may write its outputs, as the kernel does.
        if result is None:
            passed = [values[name] for name in passing.names]
            result = {n: values[n] for n in outputs if any(values[n] is each for each in passed)}

        return as_outputs(result, outputs)

    def _call(self, subject: Subject, passing: Passing, widens: bool) -> tuple[Any, dict[str, Any]]:
        values = dict(zip(subject.handle.signature.launch_names, _own_copies(subject, widens)))

        try:
            return passing.call(self._function, values), values
        except (Exception, SystemExit) as error:
            raise MisfitError(f"raises {one_line(error)}, when called with {passing}") from error


def _own_copies(subject: Subject, widens: bool) -> list[Any]:
    """Contiguous, so that ``view`` works. Arguments that were one tensor still are."""
    originals, made = copies(subject.args), list[Any]()

    for value in originals:
        if not holds_data(value):
            made.append(value)
            continue

        same = (copy for other, copy in zip(originals, made) if is_same(other, value))
        dtype = torch.float64 if widens and value.is_floating_point() else value.dtype
        made.append(next(same, with_values(value, values_of(value).to(dtype).contiguous())))

    return made


def _counts(tensor: torch.Tensor) -> list[int]:
    """Its sizes, and the numbers of elements in its last dims."""
    shape = padded_shape(tensor)

    return [*shape, *(math.prod(shape[dim:]) for dim in range(len(shape)))]
