"""Links a build in a folder of its own, and moves it into place only when it is whole."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import pathlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping

import filelock

from ninetoothed_spec.aot.interface import FORMAT_VERSION, MARK
from ninetoothed_spec.aot.manifest import Manifest
from ninetoothed_spec.mode import BuildError, RequestError
from ninetoothed_spec.pool import Pool
from ninetoothed_spec.stock.aot import write_header
from ninetoothed_spec.stock.cache import stock_folder


class Output:
    def __init__(self, name: str, folder: str | os.PathLike[str] | None) -> None:
        if folder is None:
            raise RequestError(f"`{name}` is built ahead of time, so it needs an `output_dir`.")

        self.name = name
        self.folder = pathlib.Path(folder).resolve()
        self.library = self.folder / f"{name}.so"
        # Stock keeps its own fingerprint there, so neither takes the other's for its own.
        self._fingerprint = self.folder / f"{name}.fingerprint"
        self._manifest = self.folder / f"{name}.manifest.json"

    def manifest(self) -> Manifest:
        return Manifest.read(self._manifest.read_bytes())

    def locked(self) -> contextlib.AbstractContextManager[object]:
        """Processes that build one name into one folder take turns."""
        key = hashlib.sha256(os.fsencode(self.library)).hexdigest()[:32]

        return filelock.FileLock(stock_folder() / "spec" / "locks" / key)

    def is_current(self, digest: str) -> bool:
        """Whether the folder holds, unchanged, what a build with this digest left there."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(self._fingerprint.read_bytes())

            return bool(stored == _fingerprint(digest, self.folder, list(stored["files"])))

        return False

    @contextlib.contextmanager
    def staged(self) -> Iterator[Stage]:
        if (nvcc := shutil.which("nvcc")) is None:
            raise BuildError(
                f"`nvcc` is not on PATH, and `{self.name}` cannot be linked without it. "
                "Install the CUDA Toolkit, or add its `bin` folder to PATH."
            )

        write_header()
        self.folder.mkdir(parents=True, exist_ok=True)

        prefix = f".partial-{self.name}-"

        # Under the lock, these can only be what a killed build left.
        for leftover in self.folder.glob(f"{prefix}*"):
            shutil.rmtree(leftover)

        with tempfile.TemporaryDirectory(prefix=prefix, dir=self.folder) as folder:
            stage = Stage(nvcc, self.name, pathlib.Path(folder))

            yield stage

            names = [*stage.names, self.library.name, self._manifest.name]
            manifest = Manifest(names, stage.variants, stage.dispatched)
            (stage.folder / self._manifest.name).write_text(manifest.text(), encoding="utf-8")
            stale = [path for path in self._earlier_files() if path.name not in names]
            self._fingerprint.unlink(missing_ok=True)

            for path in stale:
                path.unlink(missing_ok=True)

            if stage.digest is not None:
                document = _fingerprint(stage.digest, stage.folder, names)
                (stage.folder / self._fingerprint.name).write_text(json.dumps(document, indent=2))
                names.append(self._fingerprint.name)

            for name in names:
                (stage.folder / name).replace(self.folder / name)

    def _earlier_files(self) -> Iterator[pathlib.Path]:
        """Those of an earlier build of this name, by stock or by this library."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            own = re.compile(rf"{self.name}(_\w+)?\.(h|cpp)")

            yield from (self.folder / name for name in self.manifest().files if own.fullmatch(name))

        # Stock and format version 1 leave no manifest. Only their dispatcher tells a
        # configuration `add_0` from a kernel of that name.
        dispatcher = self.folder / f"{self.name}.cpp"
        text = dispatcher.read_text(errors="replace") if dispatcher.exists() else ""
        parts = re.findall(rf'^#include "({self.name}_\w+)\.h"$', text, re.MULTILINE)

        for stem in (self.name, *parts):
            yield from self.folder.glob(f"{stem}.divisibility*.cpp")
            yield from (self.folder / f"{stem}.{kind}" for kind in ("h", "cpp", "so"))

        # Stock's `build` would take its old table for the next build's.
        if parts and not text.startswith(MARK):
            yield self.folder / f"{self.name}.csv"


class Stage:
    """``variants`` and ``dispatched`` go into the manifest.

    :ivar digest: If set, lets a later build with the same digest reuse this one.
    """

    def __init__(self, nvcc: str, name: str, folder: pathlib.Path) -> None:
        self.folder = folder
        self.digest: str | None = None
        self.names: dict[str, None] = {}
        self.variants: dict[str, list[str]] = {}
        self.dispatched: list[str] = []
        self._nvcc = nvcc
        self._name = name

    def add(self, files: Mapping[str, str]) -> None:
        """Write the files, and compile those that are C++."""
        for name, text in files.items():
            (self.folder / name).write_text(text, encoding="utf-8")
            self.names[name] = None

        def compile(name: str) -> None:
            self._run("-c", "-O2", "-std=c++17", "-Xcompiler", "-fPIC", name, "-o", f"{name}.o")

        with Pool() as pool:
            list(pool.map(compile, (name for name in files if name.endswith(".cpp"))))

    def link(self) -> pathlib.Path:
        # An empty stand-in makes the library ask for the driver, which need not be here.
        (self.folder / "empty.c").write_text("int unused;\n")
        shared = ("-shared", "--cudart=none", "-Xcompiler", "-fPIC")
        self._run(*shared, "empty.c", "-Xlinker", "-soname=libcuda.so.1", "-o", "libdriver.so")
        objects = (f"{name}.o" for name in self.names if name.endswith(".cpp"))
        driver = ("-Xlinker", "--no-as-needed,libdriver.so,--as-needed")
        self._run(*shared, *objects, *driver, "-o", f"{self._name}.so")

        return self.folder / f"{self._name}.so"

    def _run(self, *arguments: str) -> None:
        command = [self._nvcc, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

        if done.returncode != 0:
            raise BuildError(
                f"`nvcc` failed on `{arguments[-1]}` of `{self._name}`:\n{done.stdout}{done.stderr}"
            )


def _fingerprint(digest: str, folder: pathlib.Path, names: list[str]) -> dict[str, object]:
    return {
        "format_version": FORMAT_VERSION,
        "digest": digest,
        "files": {n: hashlib.sha256((folder / n).read_bytes()).hexdigest() for n in names},
    }
