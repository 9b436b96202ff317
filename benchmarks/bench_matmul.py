"""Matrix products: 1024 cubed, and the suite's two."""

import bench_suite
import harness
from harness import Case

from ninetoothed_spec.operators import matmul


def cases() -> list[Case]:
    small = Case(0, "mm, 1024^3", matmul, bench_suite.shapes((1024, 1024), (1024, 1024)))

    return [small, *(case for case in bench_suite.cases() if case.operator is matmul)]


if __name__ == "__main__":
    harness.main("Matmul", cases)
