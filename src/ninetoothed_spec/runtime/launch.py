"""A program with the numbers of one layout, ready to launch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import torch

from ninetoothed_spec.arith.formula import Evaluation, Operation
from ninetoothed_spec.compat.compiling import descriptor
from ninetoothed_spec.compat.driver import active_torch_device
from ninetoothed_spec.compat.pytorch import accelerator
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Argument, Descriptor, Integer, Launch, Program, Scalar
from ninetoothed_spec.guards.formulas import PROGRAMS
from ninetoothed_spec.runtime.direct import Direct, Entry
from ninetoothed_spec.runtime.layout import constant, specialization
from ninetoothed_spec.runtime.loader import Loader
from ninetoothed_spec.runtime.modules import Loaded
from ninetoothed_spec.stock.lifetime import keep_if_captured, unloads


class Bound:
    """It holds no tensor. Its methods take any call of its layout.

    :param direct: The kernel's C launcher, unless Triton is to launch.
    :param without_buffers: Gives what runs instead if there is no memory for the buffers.
    :ivar grid: How many programs stock would start.
    """

    def __init__(
        self,
        program: Program,
        call: Call,
        loader: Loader,
        direct: Direct | None = None,
        without_buffers: Callable[[Call], Bound] | None = None,
    ) -> None:
        numbers = call.numbers(program.schedule)
        self.program = program
        self.grid: int = numbers[PROGRAMS]
        self._loader = loader
        self._direct = direct
        self._without_buffers = without_buffers
        self._evaluate = Evaluation({n: v for n, v in numbers.items() if isinstance(v, int)})
        self._entry: Entry | None = None
        self._submitted: tuple[int, ...] = ()
        self._launches = {
            position: launch
            for position, launch in enumerate(program.launches)
            if self.grid > 0 and self._evaluate(launch.grid) > 0
        }

    def run(self, call: Call) -> None:
        try:
            if self._direct and self._direct.key(call) and (entry := self.entry(call)):
                return self._direct.run(entry, call)

            values = self._values(call, self._device_for(call) if self.program.buffers else None)
        except torch.cuda.OutOfMemoryError:
            if self._without_buffers is None or not self.program.buffers:
                raise

            return self._without_buffers(call).run(call)

        for position in self._launches:
            compiled = self._submit(position, call, values, warmup=False)

            if unloads(compiled):
                keep_if_captured(compiled)

    def compile(self, call: Call) -> Any:
        """Triton's compiled kernel for the application's launch, unless the grid is empty."""
        values = self._values(call, "meta")
        compiled = [self._submit(each, call, values, warmup=True) for each in self._launches]

        return compiled[-1] if compiled else None

    def arguments(self, call: Call) -> list[Any]:
        """Those of the application's launch, with meta tensors for buffers."""
        return self._arguments(self.program.launches[-1], self._values(call, "meta"))

    def submissions(self, call: Call) -> Iterator[tuple[Launch, list[Any], Callable[..., Any]]]:
        """Each launch of a program without buffers, its arguments, and what runs it on them."""
        values = self._values(call, None)

        for position, launch in self._launches.items():
            arguments = self._arguments(launch, values)

            yield launch, arguments, self._submitter(position, arguments)

    def entry(self, call: Call) -> Entry | None:
        """What the C launcher runs, unless Triton has to."""
        if self._entry is None and self._direct is not None:
            loaded = {}

            for position in self._launches:
                if (code := self._load(position, call)) is None:
                    self._direct = None

                    return None

                loaded[position] = code

            self._entry = self._direct.entry(self.program, loaded, self._evaluate)

        return self._entry

    def save_code(self, call: Call) -> None:
        for launch in self._launches.values() if self._entry else ():
            self._loader.save(launch, self._compilation(launch, call, self._values(call, "meta")))

    def _load(self, position: int, call: Call) -> Loaded | None:
        launch, values = self._launches[position], self._values(call, "meta")
        compile = functools.partial(self._submit, position, call, values, warmup=True)

        return self._loader.load(launch, self._compilation(launch, call, values), compile)

    def _device_for(self, call: Call) -> Any:
        devices = [tensor.device for tensor in call.tensors.values() if not tensor.is_meta]

        if self._loader.stock.is_interpreted:
            return next(iter(devices), "cpu")

        # A tensor in pinned memory is on the CPU.
        own = (device for device in devices if device.type != "cpu")

        return active_torch_device() or next(own, None) or accelerator()

    def _values(self, call: Call, device: Any) -> dict[str, Any]:
        return call.named(self.program.schedule) | {
            buffer.name: torch.empty(
                self._evaluate(buffer.count), dtype=getattr(torch, buffer.dtype), device=device
            )
            for buffer in self.program.buffers
        }

    def _submit(self, position: int, call: Call, values: Mapping[str, Any], warmup: bool) -> Any:
        launch = self._launches[position]
        arguments = self._arguments(launch, values)

        # The calls of one layout take the same code.
        if position not in self._submitted:
            compilation = self._compilation(launch, call, values)
            self._loader.note(launch, compilation, self.program.name)
            self._loader.screen(launch, compilation, arguments)
            self._submitted += (position,)

        return self._loader.submit(launch, arguments, self._evaluate(launch.grid), warmup)

    def _submitter(self, position: int, arguments: list[Any]) -> Callable[..., Any]:
        launch = self._launches[position]

        return self._loader.submitter(launch, arguments, self._evaluate(launch.grid), warmup=False)

    def _arguments(self, launch: Launch, values: Mapping[str, Any]) -> list[Any]:
        def value_of(argument: Argument) -> Any:
            if isinstance(argument, Descriptor):
                shape, strides = (
                    list(map(self._evaluate, n)) for n in (argument.shape, argument.strides)
                )

                return descriptor(values[argument.pointer], shape, strides, list(argument.box))

            return (
                self._evaluate(argument.value)
                if isinstance(argument, Integer)
                else values[argument.name]
            )

        return list(map(value_of, launch.arguments))

    def _compilation(self, launch: Launch, call: Call, values: Mapping[str, Any]) -> Hashable:
        """Launches of one source that agree in this take the same compiled code."""
        parameters = call.signature.parameters

        def parts() -> Iterator[Hashable]:
            for argument in launch.arguments:
                match argument:
                    case Descriptor(pointer, _, _, box):
                        yield values[pointer].dtype, box
                    # The source tells Triton not to specialize on these, which fit int32.
                    case Integer(Operation(name="shift_for" | "multiplier_for")):
                        yield None
                    case Integer(value):
                        yield specialization(self._evaluate(value))
                    case Scalar(name) if parameters[name].is_constexpr:
                        yield constant(values[name])
                    case _:
                        yield specialization(values[argument.name])

        return tuple(parts())
