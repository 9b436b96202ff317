"""The examples in the documents run, and their figures and listings are current."""

import contextlib
import os
import pathlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import DEVICE, run_script

ROOT = pathlib.Path(__file__).parent.parent

SKILL = ROOT / "skills" / "ninetoothed-operator" / "SKILL.md"

DOCUMENTS = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("report/*.md"), SKILL]


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


PATTERNS = {block.split()[1]: block for block in blocks(SKILL, "python")}

COMMANDS = [
    pytest.param(block, id=f"{path.stem}-{number}")
    for path in DOCUMENTS
    for number, block in enumerate(blocks(path, "sh"))
    if block.startswith("ninetoothed-spec")
]


def python(*arguments, folder=ROOT):
    variables = {"PYTHONPATH": os.pathsep.join(sys.path)}
    options = {"cwd": folder, "env": os.environ | variables, "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, *arguments], **options)
    assert result.returncode == 0, result.stdout + result.stderr

    return result.stdout


def test_the_readmes_example_runs_as_it_says(tmp_path):
    (example,), (listing,) = (blocks(ROOT / "README.md", kind) for kind in ("python", "text"))
    shows_source = "print(ninetoothed_spec.explain(kernel, x, y, z).source)"
    output = run_script(tmp_path, f"{example}\n{shows_source}")

    assert "variant: contiguous_divisible (hit)" in output
    assert all(line in output for line in listing.splitlines())


@pytest.mark.parametrize("block", COMMANDS)
def test_commands_run(terminal, tmp_path, block):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    for name, text in PATTERNS.items():
        (tmp_path / name).write_text(text)

    for line in block.splitlines():
        command, _, target = line.partition(" > ")
        _, *arguments = shlex.split(command, comments=True)
        result = terminal(*arguments)

        if arguments[0] == "bench" and DEVICE != "cuda":
            assert "needs a CUDA GPU" in result.err
        else:
            assert result.status == 0, result

        (tmp_path / (target or "output")).write_text(result.out)


@pytest.mark.parametrize("name", PATTERNS)
def test_the_skills_patterns_pass_their_own_check_and_verify(terminal, tmp_path, name):
    (tmp_path / name).write_text(PATTERNS[name])
    result = terminal("verify", "--json", "--no-compile", "--shape=small", "--dtype=fp16", name)

    assert result.status == 0 and result.document["summary"]["passed"] == 5, result


def test_the_long_fuzzers_command_runs(tmp_path):
    (block,) = blocks(ROOT / "docs" / "guarantees.md", "sh")
    _, _, *arguments = shlex.split(block)

    python(*arguments, "--calls=1", "--jobs=1", "--seed=1", f"--output={tmp_path / 'fuzz.json'}")

    assert '"failures": 0' in (tmp_path / "fuzz.json").read_text()


def test_tables_and_listings_are_current():
    assert python("report/render", "--check") == ""


def test_the_charts_can_be_drawn(tmp_path):
    draw = f"import charts, pathlib; charts.draw_all(pathlib.Path({str(tmp_path)!r}))"
    python("-c", draw, folder=ROOT / "report" / "render")

    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(ROOT / "report" / "charts"))


@pytest.mark.parametrize("path", DOCUMENTS, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    prose = re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)

    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = path.parent / name if name else path
        headings = []

        with contextlib.suppress(IsADirectoryError, UnicodeDecodeError):
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)

        slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]

        assert not anchor or anchor in slugs, f"{name}#{anchor}"
