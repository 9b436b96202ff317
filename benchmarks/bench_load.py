"""A frozen decoder under load: in threads, in processes on one cache, and over many shapes."""

import dataclasses
import itertools
import pathlib
import sys
import tempfile

import results
from serving import processes
from serving.job import job_of, parse, positive
from serving.record import Record

CHECKS = {"threads": 8, "processes": 16, "shapes": 100_000}
"""Each with its count."""


def main() -> int:
    parser = results.new_parser(__doc__)
    add, usual = parser.add_argument, ["operators", "ntops"]
    add("--contenders", nargs="+", choices=["eager", *usual], default=usual)
    add("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    add("--caches", type=pathlib.Path, help="start from these, and not each check from empty ones")

    for check, count in CHECKS.items():
        add(f"--{check}", type=positive, default=count, help=f"default: {count}")

    options = parse(parser, threads=2, processes=2, shapes=20)

    if not options.rehearse:
        results.require_gpu()

    record = Record("Load", options.output)

    with tempfile.TemporaryDirectory() as temporary:
        for check, name in itertools.product(options.checks, options.contenders):
            job = job_of(options, name, [check], getattr(options, check))
            seeds = range(job.count if check == "processes" else 1)
            jobs = [dataclasses.replace(job, seed=seed) for seed in seeds]
            empty = pathlib.Path(temporary, f"{name}-{check}")
            home = options.caches.resolve() / name if options.caches else empty
            processes.run(jobs, home, options.seconds, record.add)

    return int(record.has_failures)


if __name__ == "__main__":
    sys.exit(main())
