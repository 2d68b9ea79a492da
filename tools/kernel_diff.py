"""Shows how two versions of the compiler differ in what they make of the benchmarks. It needs no device.

    python -m tools.kernel_diff                      # the last commit, and the working tree
    python -m tools.kernel_diff main~3 main --cases 'matmul_*' --targets bmg
    python -m tools.kernel_diff --keep build/kernels # leaves every kernel and plan there, to read

Both versions compile the working tree's benchmarks. The command fails if anything differs, so a refactor can show that
it changed nothing.
"""

import argparse
import fnmatch
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.case import SCALES
from benchmarks.suite import all_cases

_ROOT = Path(__file__).parents[1]
_WRITER = Path(__file__).with_name("kernel_writer.py")


def _compiler_of(commit: str | None, folder: Path) -> Path:
    if commit is None:
        return _ROOT / "compiler"
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit, "compiler"], cwd=_ROOT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder / "compiler"


def differs(commits: tuple[str, str | None], modules: Path, targets: list[str], out: Path) -> bool:
    """Writes each commit's kernels under `out`, and prints their differences."""
    with tempfile.TemporaryDirectory() as checkouts:
        writers = []
        for side, commit in zip(("before", "after"), commits, strict=True):
            path = ":".join([str(_compiler_of(commit, Path(checkouts, side))), *sys.path])
            # Without `site`, an editable install cannot put the working tree's compiler first.
            writer = [sys.executable, "-S", str(_WRITER), str(modules), str(out / side), *targets]
            writers.append(subprocess.Popen(writer, env=os.environ | {"PYTHONPATH": path}))
        if any([writer.wait() for writer in writers]):
            sys.exit("A compiler failed on a benchmark; its error is above.")
    command = ["git", "--no-pager", "diff", "--no-index", "--unified=1", "before", "after"]
    return subprocess.run(command, cwd=out).returncode != 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("before", nargs="?", default="HEAD", help="a commit")
    parser.add_argument("after", nargs="?", help="a commit; by default the working tree")
    parser.add_argument("--cases", nargs="+", default=["*"], help="benchmark names or categories, with wildcards")
    parser.add_argument("--targets", nargs="+", default=["bmg", "dg2", "cpu", "rig"])
    parser.add_argument("--keep", type=Path, help="a new folder for the kernels")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Give --keep a new folder.")
    with tempfile.TemporaryDirectory() as scratch:
        modules, out = Path(scratch, "modules"), (options.keep or Path(scratch)).absolute()
        modules.mkdir()
        for name, scale in SCALES.items():
            for case in all_cases(scale):
                if any(fnmatch.filter((case.name, case.category), pattern) for pattern in options.cases):
                    (modules / f"{case.name}-{name}").write_bytes(case.stablehlo())
        if not any(modules.iterdir()):
            parser.error("No benchmark matches. `python -m benchmarks --list` names them.")
        found = differs((options.before, options.after), modules, options.targets, out)
        count = sum(1 for _ in (out / "after").rglob("*.py"))
    print(f"{count} kernels. {'Some kernels or plans differ.' if found else 'No kernel or plan differs.'}")
    sys.exit(found)


if __name__ == "__main__":
    main()
