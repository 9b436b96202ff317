"""Fills the marked blocks of the documents, and draws the charts: ``python report/render``."""

import argparse
import pathlib
import re
import sys

import charts
import listings
import tables

ROOT = pathlib.Path(__file__).resolve().parents[2]

_BLOCK = re.compile(r"(<!-- (table|listing): (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rendered(text: str) -> str:
    def fill(block: re.Match[str]) -> str:
        start, kind, name, end = block.groups()
        content = (tables.TABLES if kind == "table" else listings.LISTINGS)[name]()

        return f"{start}\n{content}\n\n{end}"

    return _BLOCK.sub(fill, text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only name the outdated documents")
    options = parser.parse_args()
    outdated = []

    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("report/*.md")]:
        old = path.read_text(encoding="utf-8")

        if (new := rendered(old)) != old:
            outdated.append(path)
            print(f"{path.relative_to(ROOT)} {'is outdated' if options.check else 'is updated'}")

            if not options.check:
                path.write_text(new, encoding="utf-8")

    if not options.check:
        charts.draw_all(ROOT / "report" / "charts")

    return int(options.check and bool(outdated))


if __name__ == "__main__":
    sys.exit(main())
