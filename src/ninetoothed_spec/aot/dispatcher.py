"""Writes a kernel's C++ file: its programs with their cubins, and the function that chooses."""

from __future__ import annotations

import collections
import importlib.resources
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import torch

from ninetoothed_spec.aot.interface import BANNER, header, prototypes
from ninetoothed_spec.aot.variants import Dispatch
from ninetoothed_spec.arith.formula import Formula, call, conjuncts, substitution
from ninetoothed_spec.codegen.cpp import Body
from ninetoothed_spec.compiler.binary import Binary, Parameter, TensorMap
from ninetoothed_spec.compiler.program import Check, Integer, Pointer, Program
from ninetoothed_spec.guards.formulas import PROGRAMS, is_defined, uniform_formulas
from ninetoothed_spec.ir.signature import Role, UnsupportedKernelError

_INCLUDES = (
    *("algorithm", "cstddef", "cstdint", "initializer_list", "mutex", "unordered_map"),
    "cuda.h",
)

_BYTES_PER_LINE = 64

# A check with more parts than this becomes a function, if several programs make it.
_SHORT_CHECK = 4

_CALL = "[[maybe_unused]] const Call &call"

_PROGRAMS = "[[maybe_unused]] Int programs"


def write_files(dispatch: Dispatch, binaries: Mapping[str, Sequence[Binary]]) -> dict[str, str]:
    """:param binaries: For the programs to include, by label, one for each launch."""
    name, programs = dispatch.blueprint.name, {n: dispatch.programs[n] for n in binaries}
    fields = [f"{argument.name}_" for argument in dispatch.blueprint.arguments]
    launch, variant = prototypes(name, fields, ())
    images = dict.fromkeys(binary for each in binaries.values() for binary in each)
    modules = {binary: f"module_{number}" for number, binary in enumerate(images)}
    uses = collections.Counter(check for program in programs.values() for check in program.guard)
    long = (
        c for c, n in uses.items() if n > 1 and len(list(conjuncts(c.condition))) > _SHORT_CHECK
    )
    shared = {check: f"passes_{number}" for number, check in enumerate(long)}
    table = (f'{{"{p.name}", accepts_{n}, run_{n}}},' for n, p in programs.items())
    space = f"ninetoothed_spec_{name}"
    start = [f"using namespace {space};", f"const Call call = {{{', '.join(fields)}}};"]
    sections = [
        f'{BANNER}\n#include "{name}.h"',
        "\n".join(f"#include <{include}>" for include in _INCLUDES),
        f"namespace {{\nnamespace {space} {{",
        importlib.resources.files(__package__).joinpath("prelude.h").read_text().strip(),
        _block("struct Call", [f"NineToothedTensor {', '.join(fields)};"]) + ";",
        "\n".join(f"Module &{module}();" for module in modules.values()),
        _count_programs(dispatch),
        *(_accepts(dispatch, function, [check], {}) for check, function in shared.items()),
        *(
            function
            for label, program in programs.items()
            for function in (
                _accepts(dispatch, f"accepts_{label}", program.guard, shared),
                _run(dispatch, f"run_{label}", program, binaries[label], modules),
            )
        ),
        _block("const Variant<Call> variants[] =", table) + ";",
        *(_module(binary, module) for binary, module in modules.items()),
        "}\n}",
        _block(launch, [*start, "return dispatch(variants, call, count_programs(call), stream);"]),
        _block(variant, [*start, "return choose(variants, call, count_programs(call));"]),
    ]

    return {f"{name}.h": header(name, fields, ()), f"{name}.cpp": "\n\n".join(sections) + "\n"}


def check_printable(dispatch: Dispatch, program: Program, binaries: Sequence[Binary]) -> None:
    """Raises what :func:`write_files` would raise because of this program."""
    _accepts(dispatch, "", program.guard, {})
    _run(dispatch, "", program, binaries, dict.fromkeys(binaries, ""))


def _block(head: str, lines: Iterable[str]) -> str:
    return f"{head} {{\n{textwrap.indent(chr(10).join(lines), '    ')}\n}}"


def _field(dispatch: Dispatch, parameter: str) -> str:
    return f"call.{dispatch.kernel.signature.parameters[parameter].argument}_"


def _body(dispatch: Dispatch) -> Body:
    def spell(name: str) -> str:
        if name == PROGRAMS:
            return "programs"

        parameter, tensor = dispatch.kernel.signature.parameters[name], _field(dispatch, name)
        array = {Role.SIZE: "shape", Role.STRIDE: "strides"}.get(parameter.role)

        if parameter.role is Role.POINTER:
            return f"reinterpret_cast<uintptr_t>({tensor}.data)"

        assert array, f"a dispatcher cannot read `{parameter.label}`"

        return f"{tensor}.{array}[{parameter.dim}]"

    return Body(spell)


def _count_programs(dispatch: Dispatch) -> str:
    grid, body = dispatch.kernel.grid, _body(dispatch)

    if not grid.is_uniform:
        raise UnsupportedKernelError("its grid depends on a run-time scalar")

    formulas = uniform_formulas([grid])
    count = substitution(dispatch.constants)(call("*", is_defined(formulas), formulas[grid]))
    ending = f"return {body.expression(count)};"

    return _block(f"Int count_programs({_CALL})", [*body.lines, ending])


def _accepts(
    dispatch: Dispatch, function: str, guard: Iterable[Check], shared: Mapping[Check, str]
) -> str:
    body = _body(dispatch)

    for check in guard:
        body.lines.append(f"// {check.text}")

        if check in shared:
            body.lines.append(f"if (!{shared[check]}(call, programs)) return false;")
        else:
            for condition in map(body.expression, conjuncts(check.condition)):
                body.lines.append(f"if (!({condition})) return false;")

    return _block(f"bool {function}({_CALL}, {_PROGRAMS})", [*body.lines, "return true;"])


def _run(
    dispatch: Dispatch,
    function: str,
    program: Program,
    binaries: Sequence[Binary],
    modules: Mapping[Binary, str],
) -> str:
    body = _body(dispatch)
    places: dict[str, str] = {}

    def place(pointer: str) -> str:
        return places.get(pointer) or f"{_field(dispatch, pointer)}.data"

    def listed(numbers: Iterable[Formula], kind: str) -> str:
        return f"{{{', '.join(f'{kind}({body.value(number)})' for number in numbers)}}}"

    def address(parameter: Parameter, local: str) -> str:
        if isinstance(parameter, Pointer):
            body.lines.append(f"void *{local} = {place(parameter.name)};")
        elif isinstance(parameter, Integer):
            # The driver copies as many of the low bytes as the kernel's parameter has.
            body.lines.append(f"auto {local} = int64_t({body.value(parameter.value)});")
        elif isinstance(parameter, TensorMap):
            (data_type, _, swizzle, box), wide = parameter.encoding, "cuuint64_t"
            layout = (listed(parameter.sizes, wide), listed((*parameter.strides, 0), wide))
            given = f"{data_type}, {swizzle}, {place(parameter.pointer)}, {', '.join(layout)}"
            body.lines.append(f"CUtensorMap {local};")
            body.lines.append(_checked(f"encode(&{local}, {given}, {listed(box, 'cuuint32_t')})"))
        else:
            return place(parameter.name)

        return f"&{local}"

    for number, buffer in enumerate(program.buffers):
        size = body.value(call("*", buffer.count, getattr(torch, buffer.dtype).itemsize))
        places[buffer.name] = f"buffer_{number}.data()"
        body.lines.append(f"const Buffer buffer_{number}({size}, stream);")
        body.lines.append(f"if (!{places[buffer.name]}) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;")

    # Triton gives every kernel two more parameters, for scratch memory.
    body.lines.append("void *none = nullptr;")

    for number, (launch, binary) in enumerate(zip(program.launches, binaries, strict=True)):
        parameters = enumerate(binary.parameters(launch))
        addresses = [address(each, f"argument_{number}_{i}") for i, (each, _) in parameters]
        grid, array = body.value(launch.grid), f"parameters_{number}"
        body.lines.append(f"void *{array}[] = {{{', '.join([*addresses, '&none', '&none'])}}};")
        body.lines.append(_checked(f"{modules[binary]}().launch(stream, {grid}, {array})"))

    head = f"CUresult {function}({_CALL}, NineToothedStream stream, {_PROGRAMS})"

    return _block(head, [*body.lines, "return CUDA_SUCCESS;"])


def _checked(expression: str) -> str:
    return f"if (const CUresult result = {expression}) return result;"


def _module(binary: Binary, function: str) -> str:
    # A compiler reads a string many times faster than a list of numbers.
    starts = range(0, len(binary.image), _BYTES_PER_LINE)
    pieces = (binary.image[start : start + _BYTES_PER_LINE] for start in starts)
    lines = [
        "alignas(16) static const char image[] =",
        "\n".join('"' + "".join(f"\\{byte:o}" for byte in piece) + '"' for piece in pieces) + ";",
        f'static Module module(image, "{binary.entry}", {binary.threads}, {binary.shared_bytes});',
        "return module;",
    ]

    return _block(f"Module &{function}()", lines)
