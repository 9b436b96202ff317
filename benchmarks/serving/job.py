"""What one process is to do."""

import argparse
import dataclasses
from dataclasses import dataclass

from serving.model import TINY, Size


@dataclass(frozen=True)
class Job:
    """:param steps: Phases of ``bench_model.py``, or one check of ``bench_load.py``.
    :param count: The size of a step: the sample's requests, the threads or the shapes.
    :param seed: Of the stream.
    """

    contender: str
    steps: list[str]
    count: int
    requests: int
    layers: int
    stream_seconds: float
    background: bool
    is_rehearsal: bool
    seed: int = 0

    @property
    def size(self) -> Size:
        return dataclasses.replace(TINY if self.is_rehearsal else Size(), layers=self.layers)


def job_of(options: argparse.Namespace, contender: str, steps: list[str], count: int) -> Job:
    shared = (options.requests, options.layers, options.stream_seconds, options.background)

    return Job(contender, steps, count, *shared, options.rehearse)


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")

    return number


def parse(parser: argparse.ArgumentParser, **in_rehearsal: int) -> argparse.Namespace:
    """Adds the options that both benchmarks have.

    :param in_rehearsal: Other defaults for the parser's own options.
    """
    add = parser.add_argument
    add("--requests", "--lengths", type=positive, default=500, help="in a stream")
    add("--layers", type=positive, default=Size.layers)
    add("--no-background", dest="background", action="store_false", help="for `freeze`")
    add("--stream-seconds", type=float, default=120, help="end a stream early after so long")
    add("--seconds", type=float, default=400, help="stop a process after so long")
    add("--rehearse", action="store_true", help="a tiny model on Triton's interpreter")

    if parser.parse_args().rehearse:
        parser.set_defaults(requests=4, layers=TINY.layers, **in_rehearsal)

    return parser.parse_args()
