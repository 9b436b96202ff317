"""A whole decoder: its start-up, a stream of requests, their GPU time, and steady steps."""

import pathlib
import sys
import tempfile

import results
from serving import processes
from serving.job import job_of, parse, positive
from serving.operator_sets import CONTENDERS
from serving.phases import PHASES, with_needed
from serving.record import Record


def main() -> int:
    parser = results.new_parser(__doc__)
    add, usual = parser.add_argument, ["eager", "operators", "ntops", "stock"]
    add("--contenders", nargs="+", choices=CONTENDERS, default=usual)
    add("--phases", nargs="+", choices=PHASES, default=list(PHASES))
    add("--sample", type=positive, default=12, help="requests whose GPU time is measured")
    add("--stock-seconds", type=float, default=60, help="stop stock's process after so long")
    add("--keep", type=pathlib.Path, help="leave the caches here, for `bench_load.py --caches`")
    options = parse(parser, sample=2)
    contenders = list(dict.fromkeys(options.contenders))

    if options.keep and any((options.keep / name).exists() for name in contenders):
        parser.error("--keep names a folder that has caches already")

    if not options.rehearse:
        results.require_gpu()

    record = Record("Model", options.output)

    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or pathlib.Path(temporary)).resolve()
        # These only import, which fills the bytecode cache.
        idle = [job_of(options, name, [], 0) for name in contenders if name != "eager"]
        processes.run(idle, folder / "imports", options.seconds, record.add)

        for name in contenders:
            job = job_of(options, name, with_needed(options.phases), options.sample)
            is_stock = CONTENDERS[name].side == "baseline"
            seconds = options.stock_seconds if is_stock else options.seconds
            processes.run([job], folder / name, seconds, record.add)

    return int(record.has_failures)


if __name__ == "__main__":
    sys.exit(main())
