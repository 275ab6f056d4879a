"""Write generated sections and plots into the benchmarks page."""

import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "benchmarks.md"
# Okabe and Ito's palette, which stays distinct under colour blindness. Markers differ too.
COLOURS = ("#0072B2", "#56B4E9", "#E69F00", "#D55E00", "#009E73", "#CC79A7", "#000000", "#777777")
MARKERS = "oDs^vPx*"


class Section(NamedTuple):
    markdown: str
    failures: tuple[str, ...] = ()


def table(header, rows) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def picture(figure: Figure, name: str, description: str) -> str:
    """Save a plot beside the page, and give the Markdown that shows it."""
    (PAGE.parent / "img").mkdir(exist_ok=True)
    figure.savefig(PAGE.parent / "img" / f"{name}.png", dpi=80)
    return f"![{description}](img/{name}.png)"


def appendix(name: str, title: str, markdown: str) -> str:
    """Write long generated lists to a file of their own, and give the link to it."""
    path = ROOT / "benchmarks" / "results" / f"{name}.md"
    path.parent.mkdir(exist_ok=True)
    source = f"Written by `python -m benchmarks {name}`. [The method](../../docs/benchmarks.md)."
    path.write_text(f"# {title}\n\n{source}\n\n{markdown}\n", encoding="utf-8")
    return f"[{title}](../benchmarks/results/{name}.md)."


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor() or platform.machine()
    packages = ", ".join(f"{p} {version(p)}" for p in ("numpy", "cvxpy", "scikit-learn"))
    return f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}, {packages}"


def rewrite(part: str, markdown: str, page: Path = PAGE) -> None:
    """Replace what lies between one part's markers, and leave the rest of the page alone."""
    start, end = f"<!-- begin {part} -->", f"<!-- end {part} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} lacks the markers {start} and {end}.")
    page.write_text(f"{before}{start}\n{markdown.strip()}\n{end}{after}", encoding="utf-8")
