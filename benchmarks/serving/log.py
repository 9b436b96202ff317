"""A file of JSON lines, through which a process reports. What it wrote outlives a crash."""

import json
import pathlib
from typing import Any

Row = dict[str, Any]


class Writer:
    def __init__(self, path: pathlib.Path) -> None:
        self._file = path.open("a", buffering=1)

    def row(self, row: Row) -> None:
        self._write({"row": row})

    def reached(self, place: str) -> None:
        self._write({"place": place})

    def close(self) -> None:
        self._write({"is_done": True})
        self._file.close()

    def _write(self, message: Row) -> None:
        self._file.write(json.dumps(message) + "\n")


class Reader:
    """:ivar place: How far the writer has come."""

    def __init__(self, path: pathlib.Path) -> None:
        self.place, self.is_done = "start-up", False
        self._path, self._position = path, 0
        path.write_text("")

    def new_rows(self) -> list[Row]:
        with self._path.open("rb") as file:
            file.seek(self._position)
            # The last line may be half written.
            lines = [line for line in file.read().splitlines(True) if line.endswith(b"\n")]

        self._position += sum(map(len, lines))
        messages = [json.loads(line) for line in lines]

        for message in messages:
            self.place = message.get("place", self.place)
            self.is_done |= "is_done" in message

        return [message["row"] for message in messages if "row" in message]
