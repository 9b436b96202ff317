"""The Python side of ``launcher.c``, which launches a known layout without Triton."""

from __future__ import annotations

import functools
import importlib.resources
import struct
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import torch
import triton

from ninetoothed_spec.arith.formula import Evaluation, Formula
from ninetoothed_spec.compiler.binary import Parameter, TensorMap
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Integer, Program
from ninetoothed_spec.ir.signature import Role, Signature
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.layout import MAX_LAYOUTS, is_fixed
from ninetoothed_spec.runtime.modules import Loaded
from ninetoothed_spec.tally import TALLY, Account, outcome_of

DRIVER = "libcuda.so.1"

# As in `launcher.c`.
_FIXED, _ADDRESS, _BUFFER, _INTEGER, _FLOAT32, _TENSOR_MAP = range(6)
_MAX_PARAMETERS, _MAX_BUFFERS, _MAX_MAPS = 256, 16, 16

_MAX_PROGRAMS = 256

Entry = tuple[bytes, tuple[Callable[[], torch.Tensor], ...], str]
"""A program for one layout: its launches as words, its allocators, and its key in the tally."""


@functools.cache
def launcher() -> Any:
    """Built with the compiler that Triton needs for its own, and kept in Triton's cache."""
    source = importlib.resources.files(__package__).joinpath("launcher.c").read_text()
    build = importlib.import_module("triton.runtime.build").compile_module_from_src
    module = build(source, "ninetoothed_spec_launcher", libraries=["dl"])
    driver, runtime = triton.runtime.driver.active, triton.knobs.runtime
    get_device = driver.get_current_device
    module.configure(
        DRIVER,
        getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
        *(torch.Tensor, torch.nn.Parameter),
        # The wrapper only makes sure that CUDA has started, which making a kernel did.
        torch._C._cuda_getDevice if get_device is torch.cuda.current_device else get_device,
        driver.get_current_stream,
        tuple(
            (runtime, f"{name}_hook") for name in ("launch_enter", "launch_exit", "kernel_load_end")
        ),
        (
            *((runtime, "debug"), (runtime, "add_stages_inspection_hook")),
            (triton.knobs.compilation, "instrumentation_mode"),
        ),
        TALLY,
    )

    return module


class Direct:
    """One kernel's table of layouts. It holds no tensor.

    A jagged tensor has no layout that C could read, so such a kernel's calls are filed under
    what the stock launcher makes of them.

    :param hooks: The kernel's pre-run hooks. Triton launches it while there are any.
    :ivar launch: Takes a call's arguments and keywords, and says whether it launched.
    """

    def __init__(self, signature: Signature, hooks: list[Any], account: Account) -> None:
        parameters = [p for p in signature.parameters.values() if p.origin]
        self.is_jagged = any(a.jagged_dim is not None for a in signature.arguments.values())
        places = [p.origin for p in parameters] if self.is_jagged else signature.launch_names
        varying = {p.origin for p in parameters if not is_fixed(p, signature)}
        self._positions = {p.name: places.index(p.origin) for p in parameters if p.origin in places}
        self._table: Recent[Hashable, Entry] = Recent(MAX_LAYOUTS)
        self._formulas: Recent[Hashable, tuple[Program, list[Formula] | None]]
        self._formulas = Recent(_MAX_PROGRAMS)
        names = tuple(places) if self.is_jagged else signature.keywords
        self._state = (
            self._table,
            names,
            bytearray(place not in varying for place in places),
            hooks,
            account.counts,
        )
        self._module = launcher()
        self.launch: Callable[..., bool] = functools.partial(self._module.launch, self._state)

    def key(self, call: Call) -> Hashable:
        """``None`` if only Triton can launch this call."""
        # Only Triton can tell whether the GPU reaches the memory of a CPU tensor.
        operands = map(call.values.__getitem__, call.signature.with_role(Role.POINTER, Role.SCALAR))

        if any(isinstance(v, torch.Tensor) and v.is_cpu and v.numel() for v in operands):
            return None

        key: Hashable = self._module.key(self._state, self.operands(call), {})

        return key

    def operands(self, call: Call) -> tuple[Any, ...]:
        return tuple(call.values.values()) if self.is_jagged else call.arguments

    def run(self, entry: Entry, call: Call) -> None:
        is_launched = self._module.run(self._state, self.operands(call), {}, entry)
        assert is_launched

    def remember(self, key: Hashable, entry: Entry) -> None:
        self._table[key] = entry

    def clear(self) -> None:
        self._table.clear()

    def entry(
        self, program: Program, loaded: Mapping[int, Loaded], evaluate: Evaluation
    ) -> Entry | None:
        """:param loaded: By position, the code of each launch that has programs to start."""
        key = (id(program), *((position, code.function) for position, code in loaded.items()))

        # The program is kept, so that no other gets its `id`.
        if (known := self._formulas.get(key)) is None:
            known = self._formulas[key] = program, self._words(program, loaded)

        grids = (evaluate(program.launches[position].grid) for position in loaded)

        if (formulas := known[1]) is None or any(grid >= 2**31 for grid in grids):
            return None

        device = program.buffers and triton.runtime.driver.active.get_active_torch_device()
        allocators = tuple(
            functools.partial(
                torch.empty,
                evaluate(buffer.count),
                dtype=getattr(torch, buffer.dtype),
                device=device,
            )
            for buffer in program.buffers
        )
        words = [(n if type(n) is int else evaluate(n)) % 2**64 for n in formulas]

        return struct.pack(f"{len(words)}Q", *words), allocators, outcome_of(program.hit)

    def _words(self, program: Program, loaded: Mapping[int, Loaded]) -> list[Formula] | None:
        """The launches as ``launcher.c`` reads them, unless they pass one of its limits."""
        buffers = {buffer.name: number for number, buffer in enumerate(program.buffers)}
        words: list[Formula] = []

        def place(pointer: str) -> tuple[int, int]:
            if pointer in buffers:
                return _BUFFER, buffers[pointer]

            return _ADDRESS, self._positions[pointer]

        def words_of(parameter: Parameter, kind: str) -> Iterator[Formula]:
            if isinstance(parameter, Integer):
                yield from (_FIXED, parameter.value)
            elif isinstance(parameter, TensorMap):
                data_type, _, swizzle, box = parameter.encoding
                yield from (_TENSOR_MAP, *place(parameter.pointer), data_type, swizzle, len(box))
                yield from (*parameter.sizes, *parameter.strides, 0, *box)
            elif kind.startswith("*"):
                yield from place(parameter.name)
            else:
                yield from (
                    _FLOAT32 if kind == "fp32" else _INTEGER,
                    self._positions[parameter.name],
                )

        for position, (binary, function) in loaded.items():
            launch = program.launches[position]
            parameters = [*binary.parameters(launch), *[(Integer(0), "*")] * 2]

            if len(parameters) > _MAX_PARAMETERS or len(binary.encodings) > _MAX_MAPS:
                return None

            words += (function, launch.grid, binary.threads, binary.shared_bytes, len(parameters))
            words += (word for parameter in parameters for word in words_of(*parameter))

        return words if len(buffers) <= _MAX_BUFFERS else None
