"""Real source before and after, as Markdown."""

import ast
import difflib
import functools
import re
import textwrap
from collections.abc import Callable

from product_samples import PRODUCT_SAMPLES, ProductSample
from samples import SAMPLES, Sample

from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.ir.syntax import callee

_LINE_LENGTH = 150

_EXCERPT_LENGTH = 580


def body(
    sample: Sample | ProductSample, without: tuple[str, ...] = (), recurs: bool = False
) -> list[str]:
    variant = sample.variant(without, recurs)
    assert variant is not None
    lines: list[str] = []

    for written in variant.launches:
        nodes = ast.parse(written.definition).body
        kernel = next(node for node in nodes if isinstance(node, ast.FunctionDef))
        lines += ["# The next launch:"] * bool(lines)
        lines += "\n".join(map(ast.unparse, kernel.body)).splitlines()

    return lines


def of_rewrite(name: str, sample_name: str, *hidden: str) -> str:
    """:param hidden: Passes that are off on both sides, so that one change shows."""
    sample = PRODUCT_SAMPLES.get(sample_name) or SAMPLES[sample_name]
    before = body(sample, (name, *hidden), recurs=name == "reorder")
    after = body(sample, hidden, recurs=name in ("constants", "reorder"))
    assert before != after, f"`{name}` changes nothing in its sample"
    lines = []

    for tag, *limits in difflib.SequenceMatcher(None, before, after).get_opcodes():
        old, new = before[slice(*limits[:2])], after[slice(*limits[2:])]
        marked = [(" ", old)] if tag == "equal" else [("-", old), ("+", new)]
        marked *= tag != "equal" or isinstance(sample, Sample)
        lines += [_cut(f"{mark} {line}", _LINE_LENGTH) for mark, part in marked for line in part]

    return f"{sample.text}:\n\n{_fenced('diff', lines)}"


def of_weakness(sample_name: str, part: str, load: int = 0) -> str:
    """:param part: ``address`` or ``mask``, of one of stock's loads."""
    sample = SAMPLES[sample_name]
    handle = sample.probe().handle
    calls = (n for n in ast.walk(find_functions(handle.stock.tree)[0]) if isinstance(n, ast.Call))
    call = [call for call in calls if callee(call) == "load"][load]
    (mask,) = (keyword.value for keyword in call.keywords if keyword.arg == "mask")
    labels = {name: parameter.label for name, parameter in handle.signature.parameters.items()}
    labels |= {f"{a.prefix}_pointers": a.name for a in handle.signature.arguments.values()}

    def shortened(name: re.Match[str]) -> str:
        text = labels.get(name[0], name[0])

        for argument in handle.signature.arguments.values():
            text = text.replace(f"{argument.prefix}_", f"{argument.name}_")

        return text.replace("ninetoothed_", "")

    stock = ast.unparse(mask if part == "mask" else call.args[0]).replace("triton.language", "tl")
    excerpt = textwrap.wrap(_cut(re.sub(r"\w+", shortened, stock), _EXCERPT_LENGTH), 100)

    return (
        f"{sample.text}. Stock's {part} for one load:\n\n{_fenced('text', excerpt)}\n\n"
        f"The whole specialized kernel:\n\n{_fenced('text', body(sample))}"
    )


def _cut(text: str, length: int) -> str:
    return (
        text if len(text) <= length else f"{text[: length - 30]} … {len(text) - length + 30} more"
    )


def _fenced(language: str, lines: list[str]) -> str:
    return "\n".join([f"```{language}", *lines, "```"])


_ROWS = ("sweep", "batch", "unroll")

_REWRITES = {
    "windows": ("pairs", "retile", "batch", "reciprocals"),
    "spread": ("groups", *_ROWS, "prefetch"),
    "sweep": ("step sums", "unroll", "batch", "prefetch"),
    "split": ("few sums", "prefetch"),
    "batch": ("short rows",),
    "unroll": ("running", "batch", "prefetch"),
    "mirror": ("backwards", "retile"),
    "retile": ("transposed", "reciprocals"),
    "contiguous": ("matrix",),
    "divisible": ("vector", "tails"),
    "conditions": ("clip",),
    "tails": ("odd",),
    "realign": ("rows", *_ROWS, "loops", "prefetch"),
    "loops": ("short sum", *_ROWS),
    "prefetch": ("long sum", *_ROWS),
    "forward": ("kept sum",),
    "broadcast": ("scalar",),
    "reciprocals": ("slice", "tails"),
    "cleanup": ("reversed", *_ROWS),
    "fills": ("bytes", *_ROWS),
    "order": ("hand-over",),
    "constants": ("slice", "tails", "reciprocals"),
    "padding": ("product", "prefetch", "descriptors", "bands"),
    "stack": ("flat", "bands", "persist"),
    "reorder": ("convolution", "descriptors", "prefetch"),
    "bands": ("square", "persist"),
    "persist": ("square", "bands"),
    "skip": ("causal", "bands", "edges", "delay"),
    "share": ("deep",),
    "edges": ("causal", "bands", "skip", "delay"),
    "delay": ("attention",),
    "descriptors": ("square", "bands", "persist"),
}

LISTINGS: dict[str, Callable[[], str]] = {
    **{name: functools.partial(of_rewrite, name, *rest) for name, rest in _REWRITES.items()},
    "stock_masks": functools.partial(of_weakness, "vector", "mask"),
    "stock_strides": functools.partial(of_weakness, "squares", "address"),
    "stock_pointers": functools.partial(of_weakness, "cube", "address"),
    "stock_variants": functools.partial(of_weakness, "odd", "mask"),
    "stock_broadcast": functools.partial(of_weakness, "bias", "address", 1),
}
