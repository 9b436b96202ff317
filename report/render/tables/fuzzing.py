"""The counts of the long fuzz runs."""

from data import rows

from tables.markdown import source_of, table


def fuzz() -> str:
    runs = {
        "fuzz": "Interpreter",
        "fuzz_gpu": "GPU",
        "fuzz_gpu_products": "GPU, products only",
        "fuzz_gpu_served": "GPU, frozen",
        "fuzz_gpu_served_products": "GPU, frozen products",
        "fuzz_aot": "GPU, AOT",
        "fuzz_unordered": "Interpreter, without barriers",
        "fuzz_gpu_unordered": "GPU, without barriers",
    }
    keys = ("kernels", "calls", "hits", "tuned", "failures")
    lines = ([run, *(f"{rows(name)[0][key]:,}" for key in keys)] for name, run in runs.items())
    tallies = [rows(name)[0] for name in ("fuzz", "fuzz_gpu")]
    fired = ([f"`{name}`", *(t["fired"][name] for t in tallies)] for name in tallies[0]["fired"])
    examined = ["Calls examined", *(f"{tally['examined']:,}" for tally in tallies)]

    return "\n\n".join(
        [
            table(["Run", "Kernels", "Calls", "Specialized", "Tuned", "Failures"], lines),
            table(
                ["Calls in which it changed the kernel", "Interpreter", "GPU"], [*fired, examined]
            ),
            "\n".join(f"- {source_of(name)}" for name in runs),
        ]
    )
