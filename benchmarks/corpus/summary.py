"""What a run of the corpus comes to, and its JSON."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.corpus.estimates import share_within_twice
from benchmarks.corpus.runner import STATIC
from benchmarks.measure import OURS, REFERENCE, Measurement, Result
from benchmarks.peers import KernelTime
from benchmarks.report import Report

Ratio = Callable[[Result], float | None]


def mean_over_programs(results: Sequence[Result], ratio: Ratio = Result.speed) -> float | None:
    """The geometric mean, in which each program counts once, however many sizes and forms it has."""
    by_program = defaultdict(list)
    for result in results:
        if value := ratio(result):
            by_program[result.name.partition(".")[0]].append(value)
    return statistics.geometric_mean(map(statistics.geometric_mean, by_program.values())) if by_program else None


def _compile_ratio(result: Result) -> float | None:
    ours, theirs = (result.peers[name].processor_seconds for name in (OURS, REFERENCE))
    return ours / theirs if ours and theirs else None


def _speed_beside_static(result: Result) -> float | None:
    return result.speed(STATIC)


def _ranked(results: Sequence[Result], ratio: Ratio = Result.speed) -> list[tuple[float, Result]]:
    return sorted(((value, result) for result in results if (value := ratio(result))), key=lambda pair: pair[0])


def _subset_row(name: str, members: Sequence[Result], ratio: Ratio = Result.speed) -> str:
    if not (ranked := _ranked(members, ratio)):
        return f"| {name} | 0 of {len(members)} | | |"
    mean, (least, worst) = mean_over_programs(members, ratio), ranked[0]
    return f"| {name} | {len(ranked)} of {len(members)} | {mean:.2f}× | {least:.2f}× {worst.name} |"


def _longest_kernel(ours: Measurement) -> str:
    if not ours.kernels:
        return ""
    share = ours.kernels[0].seconds / (sum(kernel.seconds for kernel in ours.kernels) or 1)
    return f"{share:.0%} {ours.kernels[0].name}"


@dataclass
class CorpusReport(Report):
    unfinished: list[str] = field(default_factory=list)

    def _headline(self) -> Iterator[str]:
        if mean := mean_over_programs(self.results):
            timed = len(_ranked(self.results))
            yield f"Geometric mean: {mean:.2f}× XLA, over {timed} of {len(self.results) + len(self.unfinished)} cases."
        if ratio := mean_over_programs(self.results, _compile_ratio):
            ours, theirs = (
                sum(r.peers[name].processor_seconds or 0 for r in self.results) for name in (OURS, REFERENCE)
            )
            yield f"Compiling: {ratio:.2f} times XLA's; {ours:.0f} s of processor time, beside {theirs:.0f} s."
        if profiled := [r.peers[OURS] for r in self.results if r.peers[OURS].kernels]:
            shares = list(map(share_within_twice, profiled))
            whole, each = statistics.fmean(shares, [x.seconds or 0 for x in profiled]), statistics.mean(shares)
            yield f"The estimate is within a factor of 2 for {whole:.0%} of all kernel time, {each:.0%} of a case's."
        if reused := sum("reused" in result.tags for result in self.results):
            yield f"XLA's times for {reused} cases are from an earlier run, so these figures are not to be reported."
        if self.unfinished:
            yield f"{len(self.unfinished)} cases did not run to their end: {' '.join(self.unfinished)}"
        yield from (f"FAILED: {' '.join(failure.split())[:240]}" for failure in self.failures())

    def summary(self) -> str:
        lines = ["| Subset | Cases timed | Geometric mean | Worst |", "|---|--:|--:|---|"]
        fields = sorted({result.category for result in self.results})
        for name in fields + sorted({tag for result in self.results for tag in result.tags}):
            members = [result for result in self.results if name in (result.category, *result.tags)]
            lines.append(_subset_row(name, members))
            if name == "symbolic":
                lines.append(_subset_row("symbolic, beside static", members, _speed_beside_static))
        lines += ["", "| The ten worst | Speed | Launches | Share of kernel time |", "|---|--:|--:|---|"]
        for speed, result in _ranked(self.results)[:10]:
            ours = result.peers[OURS]
            lines.append(f"| {result.name} | {speed:.3f}× | {ours.launches} | {_longest_kernel(ours)} |")
        return "\n".join([*lines, "", *(f"- {line}" for line in self._headline())])

    def add_file(self, path: Path) -> None:
        """Takes in a run's JSON. Its results replace those of the same name."""
        stored = json.loads(path.read_bytes())
        results = {result.name: result for result in self.results}
        for fields in stored["results"]:
            peers = {
                name: Measurement(**peer | {"kernels": tuple(KernelTime(**kernel) for kernel in peer["kernels"])})
                for name, peer in fields["peers"].items()
            }
            results[fields["name"]] = Result(**fields | {"peers": peers, "tags": tuple(fields["tags"])})
        self.machine, self.results = stored["machine"], list(results.values())
        self.unfinished = [
            name for name in dict.fromkeys(self.unfinished + stored["unfinished"]) if name not in results
        ]
