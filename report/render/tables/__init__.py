"""The report's tables, and the sentences that hold figures, by the names in their markers."""

from collections.abc import Callable
from functools import partial

from tables import fuzzing, overheads, rewrites, serving, speed

TABLES: dict[str, Callable[[], str]] = {
    **{name: partial(speed.kernel_times, name) for name in ("suite", "shapes", "ntops")},
    **{name: partial(speed.products, name) for name in ("products", "products_other")},
    **{name: partial(serving.load, name) for name in ("load", "load_shapes")},
    "memory_ablation": partial(rewrites.switched_off, "memory_ablation"),
    "products_ablation": partial(rewrites.switched_off, "products"),
    **{
        function.__name__: function
        for function in (
            *(speed.headline, speed.shortfalls, speed.readback, speed.memory, speed.aot),
            *(rewrites.counts, rewrites.scenarios, rewrites.ablation),
            *(overheads.launch, overheads.tuning, overheads.host),
            *(serving.model, serving.startup, fuzzing.fuzz),
        )
    },
}
