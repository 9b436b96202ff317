"""Each case: its operator, PyTorch's, and its shapes."""

import re

from comparison.cases import memory_bound, products

FIRST_NUMBER = 101
"""The suite's cases have the numbers below."""

CASES = memory_bound.CASES | products.CASES

NUMBERS = {label: number for number, label in enumerate(CASES, FIRST_NUMBER)}

DEFAULT = list(memory_bound.CASES)
"""The products run only when they are named."""

SERIES = {
    letter: [label for label in CASES if re.fullmatch(rf"{letter}\d+", label)] for letter in "RPO"
}
