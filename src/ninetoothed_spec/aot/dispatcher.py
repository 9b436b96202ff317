"""Writes a kernel's C++ file: its cubins, their guards, and the function that chooses."""

from __future__ import annotations

import importlib.resources
import textwrap
from collections.abc import Iterable, Mapping

from ninetoothed_spec.aot.contents import contents_mark
from ninetoothed_spec.aot.cubins import Cubin, input_type
from ninetoothed_spec.aot.interface import BANNER, header, prototypes
from ninetoothed_spec.aot.variants import Candidate, Menu, as_polynomial
from ninetoothed_spec.codegen.cpp import Body
from ninetoothed_spec.guards.predicates import Narrow, Predicate
from ninetoothed_spec.ir.signature import Role

_INCLUDES = (
    "algorithm",
    "cstddef",
    "cstdint",
    "initializer_list",
    "mutex",
    "unordered_map",
    "cuda.h",
)

_BYTES_PER_LINE = 64


def write_files(menu: Menu, cubins: Mapping[str, Cubin]) -> dict[str, str]:
    name = menu.blueprint.name
    fields = [f"{argument.name}_" for argument in menu.blueprint.arguments]
    launch, variant = prototypes(name, fields, ())
    images = {cubin: number for number, cubin in enumerate(dict.fromkeys(cubins.values()))}
    table = (f'{{"{c.variant}", accepts_{c.name}, run_{c.name}}},' for c in menu.candidates)
    # These are long, and most variants have the same ones.
    narrow = dict.fromkeys(p for c in menu.candidates for p in c.guard if isinstance(p, Narrow))
    shared: dict[Predicate, str] = {p: f"is_narrow_{number}" for number, p in enumerate(narrow)}
    space = f"ninetoothed_spec_{name}"
    start = [f"using namespace {space};", f"const Call call = {{{', '.join(fields)}}};"]
    sections = [
        f'{BANNER}\n#include "{name}.h"',
        "\n".join(f"#include <{include}>" for include in _INCLUDES),
        f"namespace {{\nnamespace {space} {{",
        importlib.resources.files(__package__).joinpath("prelude.h").read_text().strip(),
        _block("struct Call", [f"NineToothedTensor {', '.join(fields)};"]) + ";",
        "\n".join(f"Module &module_{number}();" for number in images.values()),
        _programs(menu),
        *(_check(menu, function, [predicate], {}) for predicate, function in shared.items()),
        *(
            function
            for candidate in menu.candidates
            for function in (
                _check(menu, f"accepts_{candidate.name}", candidate.guard, shared),
                _run(menu, candidate, images[cubins[candidate.name]]),
            )
        ),
        _block("const Variant<Call> variants[] =", table) + ";",
        *(_module(cubin, number) for cubin, number in images.items()),
        "}\n}",
        _block(launch, [*start, "return dispatch(variants, call, count_programs(call), stream);"]),
        _block(variant, [*start, "return choose(variants, call, count_programs(call));"]),
        contents_mark(name, [candidate.name for candidate in menu.candidates]),
    ]

    return {f"{name}.h": header(name, fields, ()), f"{name}.cpp": "\n\n".join(sections) + "\n"}


def check_printable(menu: Menu, candidate: Candidate) -> None:
    """Raises what :func:`write_files` would raise because of this candidate."""
    _check(menu, "", candidate.guard, {})
    _run(menu, candidate, 0)


def _block(head: str, lines: Iterable[str]) -> str:
    return f"{head} {{\n{textwrap.indent(chr(10).join(lines), '    ')}\n}}"


def _body(menu: Menu) -> Body:
    parameters = menu.kernel.signature.parameters

    def spell(name: str) -> str:
        parameter = parameters[name]
        tensor = f"call.{parameter.argument}_"

        if parameter.role is Role.POINTER:
            return f"reinterpret_cast<uintptr_t>({tensor}.data)"

        return f"{tensor}.{'shape' if parameter.role is Role.SIZE else 'strides'}[{parameter.dim}]"

    constants = {name: menu.constants.get(name) for name, p in parameters.items() if p.is_constexpr}

    return Body(spell, constants)


def _programs(menu: Menu) -> str:
    body = _body(menu)
    count = body.number(menu.kernel.grid, if_undefined="0")

    return _block(
        "Int count_programs([[maybe_unused]] const Call &call)",
        body.ending_with(f"return {count};"),
    )


def _check(
    menu: Menu, function: str, guard: Iterable[Predicate], shared: Mapping[Predicate, str]
) -> str:
    body = _body(menu)

    for predicate in guard:
        body.lines.append(f"// {predicate.text(menu.spell)}")

        for condition in (
            [f"{shared[predicate]}(call)"] if predicate in shared else body.conditions(predicate)
        ):
            body.lines.append(f"if (!({condition})) return false;")

    head = f"bool {function}([[maybe_unused]] const Call &call)"

    return _block(head, body.ending_with("return true;"))


def _run(menu: Menu, candidate: Candidate, module: int) -> str:
    body, addresses = _body(menu), []
    parameters = menu.kernel.signature.parameters

    for position, value in enumerate(candidate.inputs):
        parameter = parameters[value] if isinstance(value, str) else None
        local = f"argument_{position}"

        if input_type(menu, candidate, value) == "constexpr":
            continue

        if parameter is not None and parameter.role is Role.SCALAR:
            # The driver copies as many bytes as the kernel's parameter has.
            addresses.append(f"call.{parameter.argument}_.data")

            continue

        if parameter is not None and parameter.role is Role.POINTER:
            body.lines.append(f"void *{local} = call.{parameter.argument}_.data;")
        else:
            # Stock's source names sizes that only its dead branches use.
            is_read = parameter is None or parameter.argument in menu.used
            number = body.polynomial(as_polynomial(value)) if is_read else "0"
            body.lines.append(f"auto {local} = int{candidate.width}_t({number});")

        addresses.append(f"&{local}")

    head = (
        f"CUresult run_{candidate.name}([[maybe_unused]] const Call &call, "
        "NineToothedStream stream, [[maybe_unused]] unsigned programs)"
    )
    grid = "programs" if candidate.grid is None else f"unsigned({body.polynomial(candidate.grid)})"
    # Triton gives every kernel two more parameters, for scratch memory.
    ending = [
        "void *none = nullptr;",
        f"void *parameters[] = {{{', '.join([*addresses, '&none', '&none'])}}};",
        f"return module_{module}().launch(stream, {grid}, parameters);",
    ]

    return _block(head, body.ending_with(*ending))


def _module(cubin: Cubin, number: int) -> str:
    # A compiler reads a string many times faster than a list of numbers.
    starts = range(0, len(cubin.image), _BYTES_PER_LINE)
    pieces = (cubin.image[start : start + _BYTES_PER_LINE] for start in starts)
    lines = [
        "alignas(16) static const char image[] =",
        "\n".join('"' + "".join(f"\\{byte:o}" for byte in piece) + '"' for piece in pieces) + ";",
        f'static Module module(image, "{cubin.entry}", {cubin.threads}, {cubin.shared_bytes});',
        "return module;",
    ]

    return _block(f"Module &module_{number}()", lines)
