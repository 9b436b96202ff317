"""Runs NineToothed's generator and loads the module that it writes."""

from __future__ import annotations

import ast
import contextlib
import importlib
import inspect
import keyword
import pathlib
import re
import sys
import textwrap
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from unittest import mock

from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.ir.signature import Argument, launch_call
from ninetoothed_spec.mode import RequestError, no_fault
from ninetoothed_spec.stock.arrangement import is_selective
from ninetoothed_spec.stock.cache import cache_source
from ninetoothed_spec.stock.naming import renamed, unused_name

# Generation edits the application's annotations and the tensors that they hold.
LOCK = threading.RLock()

_T = TypeVar("_T")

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

    @property
    def label(self) -> str:
        """Whole libraries call every application ``application``."""
        words = re.findall(r"[A-Za-z0-9]+", self.func.__module__ or "")
        label = "_".join([*words, self.name]) if self.kernel_name is None else self.name

        return "_" * label[:1].isdigit() + label


@dataclass(frozen=True)
class Stock:
    """A kernel as NineToothed makes it. Its module is parsed and run only when it is needed.

    :param name: The user's name for it. ``entry`` is another if that one was taken.
    :param label: Its name in a profiler and in the statistics.
    :param module: The module of the application.
    :param outline: ``text`` without the kernel's statements, its tuner and its helpers.
    :param configs: Those that stock's own tuner times.
    :param candidates: All that the user allows, of which ``max_num_configs`` takes a sample.
    :param has_open_warps: Whether the user left ``num_warps`` open.
    :param has_open_stages: Whether the user left ``num_stages`` open.
    :param helpers: ``@triton.jit`` functions that the kernel may call but its source lacks.
    """

    name: str
    entry: str
    label: str
    module: str
    text: str
    outline: str
    arguments: tuple[Argument, ...]
    configs: tuple[Schedule, ...]
    candidates: tuple[Schedule, ...]
    has_open_warps: bool
    has_open_stages: bool
    max_num_configs: int | None
    is_interpreted: bool
    helpers: Mapping[str, Any]

    @cached_property
    def tree(self) -> ast.Module:
        return ast.parse(self.text)

    @property
    def path(self) -> str:
        """A missing or damaged file is written anew."""
        return str(cache_source(self.text))

    @cached_property
    def hooks(self) -> list[Any]:
        """The pre-run hooks of the kernel and of its variants."""
        return []

    @cached_property
    def _globals(self) -> dict[str, Any]:
        path = self.path
        module = importlib.import_module("ninetoothed.jit").import_from_path(path, path)

        for name, helper in self.helpers.items():
            vars(module).setdefault(name, helper)

        getattr(module, self.entry).pre_run_hooks = self.hooks

        return dict(vars(module))

    @property
    def function(self) -> Any:
        """The Triton kernel, below any tuner."""
        return self._globals[self.entry]

    @property
    def launch(self) -> Any:
        return self._globals[f"launch_{self.entry}"]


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
        text, candidates = _run_generator(func, num_warps, num_stages, request.max_num_configs)
        tree = ast.parse(text)
        is_open = _has_tuned_sizes(tree) or tuple in map(type, (num_warps, num_stages))

        # Given one configuration, stock writes no tuner and so loses the block sizes.
        if not candidates and is_open:
            twice = (num_warps if isinstance(num_warps, tuple) else (num_warps,)) * 2
            candidates = _run_generator(func, twice, num_stages, None)[1][:1]

    helpers = interpreted_helpers(func)
    entry = unused_name(name, ast.parse(text + pasted(helpers)) if helpers else tree, helpers)

    if entry != func.__name__:
        text = renamed(text, tree, entry)
        tree = ast.parse(text)

    function, launcher, _ = find_functions(tree)
    candidates = candidates or [Schedule((), num_warps, num_stages)]
    stock = Stock(
        name,
        entry,
        request.label,
        func.__module__,
        text,
        f"def {entry}({ast.unparse(function.args)}): pass\n{ast.unparse(launcher)}",
        arguments,
        tuple(_sample(candidates, request.max_num_configs) or candidates[:1]),
        tuple(candidates),
        request.num_warps is None,
        request.num_stages is None,
        request.max_num_configs,
        is_interpreting(),
        helpers,
    )
    # Stock raises here if its module does not run.
    assert stock.function is not None

    return stock


def _sample(configs: list[_T], count: int | None) -> list[_T]:
    """As stock takes it."""
    if count is None or len(configs) <= count:
        return configs

    return [configs[i * len(configs) // count] for i in range(count)]


def launch_names(func: Callable[..., Any]) -> list[str]:
    """The keywords that stock's launcher would take for the application's arguments."""
    remove_prefixes = importlib.import_module("ninetoothed.naming").remove_prefixes

    return [remove_prefixes(t.source.name) for t in inspect.get_annotations(func).values()]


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
            is_selective(tensor),
        )


def _run_generator(
    func: Callable[..., Any], num_warps: Any, num_stages: Any, max_num_configs: int | None
) -> tuple[str, list[Schedule]]:
    """Stock's text, and its configurations before it samples them, if there are several."""
    generation = importlib.import_module("ninetoothed.generation")
    generator = generation.CodeGenerator()
    candidates: list[Schedule] = []
    find_all = generator._generate_autotune

    def find_and_sample(*names: list[str]) -> ast.Call | None:
        if (decorator := find_all(*names)) is None:
            return None

        configs = decorator.keywords[0].value
        candidates.extend(map(_schedule, configs.elts))
        configs.elts = _sample(configs.elts, max_num_configs)

        return decorator if len(configs.elts) > 1 else None

    generator._generate_autotune = find_and_sample

    # Stock renames a kernel with `str.replace`, so it is given the name that it has.
    try:
        with no_fault(), mock.patch.object(generation, "cache_source", cache_source):
            path = generator(func, "torch", func.__name__, num_warps, num_stages, None, False)
    except AttributeError as error:
        if error.name == "upper_bound":
            _reject_unbounded_tiles(inspect.get_annotations(func))

        raise

    return pathlib.Path(path).read_text(encoding="utf-8"), candidates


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


def _schedule(config: ast.Call) -> Schedule:
    sizes, *options = map(ast.literal_eval, (config.args[0], *(k.value for k in config.keywords)))

    return Schedule(tuple(sizes.items()), *options)


def interpreted_helpers(func: Callable[..., Any]) -> dict[str, Any]:
    """Stock pastes compiled helpers into the source, but overlooks interpreted ones."""
    # Importing the interpreter takes time, and without it there are none.
    module = sys.modules.get("triton.runtime.interpreter")
    kind = module.InterpretedFunction if module else ()

    return {name: value for name, value in func.__globals__.items() if isinstance(value, kind)}


def pasted(helpers: Mapping[str, Any]) -> str:
    """The text that stock would have added for interpreted helpers, were they compiled."""
    sources = dict.fromkeys(textwrap.dedent(inspect.getsource(h.fn)) for h in helpers.values())

    return "".join(f"\n@triton.jit\n{_DECORATORS.sub('', source, 1)}" for source in sources)
