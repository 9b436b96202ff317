"""Runs NineToothed's generator and loads the module that it writes."""

from __future__ import annotations

import ast
import contextlib
import importlib
import inspect
import keyword
import pathlib
import re
import textwrap
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

from triton.runtime.interpreter import InterpretedFunction

from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.ir.signature import Argument, launch_call
from ninetoothed_spec.mode import RequestError, no_fault
from ninetoothed_spec.stock.cache import cache_source
from ninetoothed_spec.stock.naming import renamed, unused_name

# Generation edits the application's annotations and the tensors that they hold.
LOCK = threading.RLock()

_DECORATORS = re.compile(r"\A.*?(?=^def\s)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Request:
    """The arguments of ``ninetoothed.jit``. ``None`` is what the user left open."""

    func: Callable[..., Any]
    kernel_name: str | None = None
    num_warps: int | Iterable[int] | None = None
    num_stages: int | Iterable[int] | None = None
    max_num_configs: int | None = None

    def __post_init__(self) -> None:
        # After a fault stock reads these again, and an iterator would be spent.
        for option in ("num_warps", "num_stages"):
            if isinstance(value := getattr(self, option), Iterator):
                object.__setattr__(self, option, tuple(value))

    @property
    def name(self) -> str:
        return self.func.__name__ if self.kernel_name is None else self.kernel_name


@dataclass(frozen=True)
class Config:
    block_sizes: tuple[tuple[str, int], ...]
    num_warps: int
    num_stages: int


@dataclass(frozen=True)
class Stock:
    """A kernel as NineToothed makes it.

    :param name: The user's name for it. ``function`` has another if that one was taken.
    :param module: The module of the application.
    :param function: The Triton kernel, below any tuner.
    :param has_open_warps: Whether the user left ``num_warps`` open.
    :param has_open_stages: Whether the user left ``num_stages`` open.
    :param helpers: ``@triton.jit`` functions that the kernel may call but its source lacks.
    """

    name: str
    module: str
    path: str
    text: str
    tree: ast.Module
    function: Any
    launch: Callable[..., None]
    arguments: tuple[Argument, ...]
    configs: tuple[Config, ...]
    has_open_warps: bool
    has_open_stages: bool
    max_num_configs: int | None
    helpers: Mapping[str, Any]


@contextlib.contextmanager
def arranged(
    arrangement: Callable[..., Any], application: Callable[..., Any], tensors: Iterable[Any]
) -> Iterator[None]:
    """Annotate ``application`` as ``make`` does. No other thread changes that meanwhile."""
    with LOCK:
        with no_fault():
            results = arrangement(*tensors)

        results = results if isinstance(results, tuple) else (results,)
        application.__annotations__ = dict(zip(inspect.signature(application).parameters, results))

        yield


def generate(request: Request) -> Stock:
    func, name = request.func, request.name

    if not name.isidentifier() or keyword.iskeyword(name):
        raise RequestError(f"The kernel's name must be an identifier, and {name!r} is not.")

    with no_fault():
        defaults = importlib.import_module("ninetoothed.utils").calculate_default_configs()

    num_warps: Any
    num_stages: Any
    num_warps, num_stages = (
        default if given is None else tuple(given) if isinstance(given, Iterable) else given
        for given, default in zip((request.num_warps, request.num_stages), defaults)
    )

    with LOCK:
        arguments = tuple(_describe(inspect.get_annotations(func)))
        text = _run_generator(func, num_warps, num_stages, request.max_num_configs)
        tree = ast.parse(text)
        configs = list(_configs(tree))

        # Given one configuration, stock writes no tuner and so loses the block sizes.
        if not configs and (_has_tuned_sizes(tree) or tuple in map(type, (num_warps, num_stages))):
            twice = (num_warps if isinstance(num_warps, tuple) else (num_warps,)) * 2
            configs = list(_configs(ast.parse(_run_generator(func, twice, num_stages, 2))))[:1]

    helpers = _interpreted_helpers(func)
    defined = unused_name(name, ast.parse(text + pasted(helpers)) if helpers else tree, helpers)

    if defined != func.__name__:
        text = renamed(text, tree, defined)
        tree = ast.parse(text)

    path = str(cache_source(text))
    module = vars(importlib.import_module("ninetoothed.jit").import_from_path(path, path))

    for helper_name, helper in helpers.items():
        module.setdefault(helper_name, helper)

    return Stock(
        name,
        func.__module__,
        path,
        text,
        tree,
        module[defined],
        module[f"launch_{defined}"],
        arguments,
        tuple(configs or [Config((), num_warps, num_stages)]),
        request.num_warps is None,
        request.num_stages is None,
        request.max_num_configs,
        helpers,
    )


def _describe(tensors: Mapping[str, Any]) -> Iterator[Argument]:
    remove_prefixes = importlib.import_module("ninetoothed.naming").remove_prefixes

    for name, tensor in tensors.items():
        source = tensor.source

        yield Argument(
            name,
            remove_prefixes(source.name),
            source.name,
            tuple(map(str, source.shape)),
            tuple(map(str, tensor.innermost().shape)),
            tuple(map(str, tensor.shape)),
            source.jagged_dim,
        )


def _run_generator(
    func: Callable[..., Any], num_warps: Any, num_stages: Any, max_num_configs: int | None
) -> str:
    generation = importlib.import_module("ninetoothed.generation")

    # Stock renames a kernel with `str.replace`, so it is given the name that it has.
    try:
        with no_fault(), mock.patch.object(generation, "cache_source", cache_source):
            path = generation.CodeGenerator()(
                func, "torch", func.__name__, num_warps, num_stages, max_num_configs, False
            )
    except AttributeError as error:
        if error.name == "upper_bound":
            _reject_unbounded_tiles(inspect.get_annotations(func))

        raise

    return pathlib.Path(path).read_text(encoding="utf-8")


def _reject_unbounded_tiles(tensors: Mapping[str, Any]) -> None:
    sizes = {
        str(size): f"dim {dim} of `{name}`"
        for name, tensor in tensors.items()
        for dim, size in enumerate(tensor.source.shape)
    }

    for name, tensor in tensors.items():
        for size in tensor.innermost().shape:
            for symbol in () if isinstance(size, int) else size.names():
                if not hasattr(symbol, "upper_bound"):
                    raise RequestError(
                        f"The innermost tile of `{name}` spans "
                        f"{sizes.get(str(symbol), f'`{symbol}`')}, whose size must then be "
                        "`constexpr` and bounded. For a tensor's size, pass "
                        '`shape_options={"constexpr": True, "upper_bound": ...}`.'
                    ) from None


def _has_tuned_sizes(tree: ast.Module) -> bool:
    kernel, launcher, _ = find_functions(tree)

    return len(kernel.args.args) > len(launch_call(launcher).args)


def _configs(tree: ast.Module) -> Iterator[Config]:
    for statement in tree.body:
        match statement:
            case ast.Assign(
                _, ast.Call(ast.Call(_, _, [ast.keyword("configs", ast.List(calls)), _]))
            ):
                for call in calls:
                    assert isinstance(call, ast.Call)
                    options = (ast.literal_eval(option.value) for option in call.keywords)

                    yield Config(tuple(ast.literal_eval(call.args[0]).items()), *options)


def _interpreted_helpers(func: Callable[..., Any]) -> dict[str, Any]:
    """Stock pastes compiled helpers into the source, but overlooks interpreted ones."""
    return {n: v for n, v in func.__globals__.items() if isinstance(v, InterpretedFunction)}


def pasted(helpers: Mapping[str, Any]) -> str:
    """The text that stock would have added for interpreted helpers, were they compiled."""
    sources = dict.fromkeys(textwrap.dedent(inspect.getsource(h.fn)) for h in helpers.values())

    return "".join(f"\n@triton.jit\n{_DECORATORS.sub('', source, 1)}" for source in sources)
