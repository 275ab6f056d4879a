"""Rerun the benchmarks, and rewrite their sections of docs/benchmarks.md.

For exhaustive search on your own table, see python -m benchmarks exhaustive --help
"""

import argparse
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

from benchmarks import data, page

SECTIONS = ("accuracy", "bounds", "peers", "regularisation", "speed")
# These print figures that stand on other pages.
SCRIPTS = (
    "policies",
    "scorecard",
    "restarts",
    "audit_simulation",
    "coverage",
    "estimated",
    "sparse_memory",
    "large_csv",
    "cluster",
    "scale",
)
_TAKE_DATA = ("policies", "scorecard")
_QUICK = ("accuracy", "bounds")


def _script(part: str, quick: bool, folder: Path | None) -> tuple[str, ...]:
    command = [sys.executable, "-m", f"benchmarks.{part}", *["--quick"] * quick]
    command += ["--data", str(folder.resolve())] if folder and part in _TAKE_DATA else []
    status = subprocess.run(command, cwd=page.ROOT, check=False).returncode
    return (f"exit status {status}",) if status else ()


def _section(part: str, quick: bool, folder: Path | None) -> tuple[str, ...]:
    try:
        module = import_module(f"benchmarks.{part}")
    except ModuleNotFoundError as error:
        return (f"{error}. The peers install with: pip install --group peers",)
    section = page.Section(module.run(quick)) if part == "speed" else module.run(quick, folder)
    print(section.markdown, flush=True)
    if not quick:
        takes_data = part != "speed"
        command = f"python -m benchmarks {part}" + " --data FOLDER" * bool(takes_data and folder)
        absent = " COMPAS and German were left out." * (takes_data and not folder)
        page.rewrite(part, f"`{command}`, on {page.hardware()}.{absent}\n\n{section.markdown}")
    return section.failures


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["exhaustive"]:
        return int(import_module("benchmarks.accuracy").main(arguments[1:]))
    known = (*SECTIONS, *SCRIPTS)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"check correctness on less, and write nothing; by default {' and '.join(_QUICK)}",
    )
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="holds COMPAS and German")
    given = parser.parse_args(arguments)
    if unknown := [part for part in given.parts if part not in known]:
        parser.error(f"{unknown[0]!r} is not a part. Choose from {', '.join(known)}.")
    for file in data.FILES.values() if given.data else ():
        if not (given.data / file).is_file():
            parser.error(f"{given.data} lacks {file}. docs/benchmarks.md says where to get it.")
    parts = given.parts or (_QUICK if given.quick else known)
    failures = []
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        start = time.perf_counter()
        if part in SCRIPTS:
            found = _script(part, given.quick, given.data)
        else:
            found = _section(part, given.quick, given.data)
        failures += [f"{part}: {failure}" for failure in found]
        print(f"\n{part} took {time.perf_counter() - start:.0f} s.", flush=True)
    if left := [part for part in known if part not in parts]:
        print(f"Not run: {', '.join(left)}.")
    for failure in failures:
        print(f"FAILED {failure}", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
