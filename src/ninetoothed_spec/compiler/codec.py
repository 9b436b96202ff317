"""Turns the library's plain data into JSON and back. Reading makes no other kind of object."""

from __future__ import annotations

import base64
import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ninetoothed_spec.arith.formula import NUMBERS, RANGES, Formula, Operation, call


def encode(value: Any) -> str:
    """Equal values give equal text. A formula's operations are listed once each."""
    numbers: dict[Operation, int] = {}
    operations: list[Any] = []

    def convert(part: Any) -> Any:
        if part is None or isinstance(part, str | int | float):
            return part

        if isinstance(part, Operation):
            if part not in numbers:
                operations.append([part.name, *map(convert, part.operands)])
                numbers[part] = len(numbers)

            return {"formula": numbers[part]}

        if dataclasses.is_dataclass(part) or hasattr(part, "_fields"):
            names = getattr(part, "_fields", None) or [f.name for f in dataclasses.fields(part)]

            return {type(part).__name__: {name: convert(getattr(part, name)) for name in names}}

        if isinstance(part, bytes):
            return {"bytes": base64.b64encode(part).decode()}

        if isinstance(part, Mapping):
            return {"mapping": [convert(item) for item in sorted(part.items())]}

        if isinstance(part, frozenset):
            return {"set": [convert(item) for item in sorted(part, key=encode)]}

        return [convert(item) for item in part]

    return json.dumps({"value": convert(value), "formulas": operations})


def decode(text: str | bytes, records: Iterable[type]) -> Any:
    """:param records: The dataclasses and named tuples that it may hold.
    :raises ValueError, LookupError, TypeError: If ``text`` is not from :func:`encode`.
    """
    document = json.loads(text)
    operations: list[Formula] = []
    kinds = {record.__name__: record for record in records}

    def convert(part: Any) -> Any:
        if not isinstance(part, dict):
            return tuple(map(convert, part)) if isinstance(part, list) else part

        ((kind, content),) = part.items()

        match kind:
            case "formula":
                return operations[content]
            case "bytes":
                return base64.b64decode(content)
            case "mapping":
                return dict(convert(content))
            case "set":
                return frozenset(convert(content))

        return kinds[kind](**{name: convert(field) for name, field in dict(content).items()})

    for name, *operands in document["formulas"]:
        if name not in NUMBERS and name not in RANGES:
            raise ValueError(f"{name!r} is no operation")

        operations.append(call(name, *map(convert, operands)))

    return convert(document["value"])
