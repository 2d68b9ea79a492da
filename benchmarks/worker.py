"""Runs cases in a process of their own, so that a crash, a hang or a lost device costs one case and not the run."""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection

import jax
import numpy as np

from benchmarks.case import SCALES, Case
from benchmarks.measure import OURS, REFERENCE, Effort, Measurement, Result, compile_for, describe, measure
from benchmarks.peers import CudnnPeer, Executable, Peer, XlaPeer, XpuPeer
from benchmarks.pool import CORES
from benchmarks.suite import all_cases


@dataclass(frozen=True)
class Setup:
    scale: str
    on_cuda: bool
    with_torch: bool
    effort: Effort
    jobs: int
    timeout: float


@dataclass(frozen=True)
class Machine:
    description: str
    peers: list[str]


def is_on_cuda() -> bool:
    return os.environ.get("JAX_XPU_DEVICES", "").strip().lower().startswith("cuda")


def open_devices(on_cuda: bool) -> tuple[jax.Device, jax.Device, str]:
    """Ours, XLA's, and a description of both."""
    ours, reference = jax.devices("xpu")[0], jax.devices("cuda" if on_cuda else "cpu")[0]
    description = f"{ours.device_kind} beside XLA:{reference.platform.upper()}, jax {jax.__version__}, {CORES} cores"
    return ours, reference, description


def _peers(setup: Setup) -> tuple[Machine, list[Peer]]:
    ours, reference, description = open_devices(setup.on_cuda)
    peers: list[Peer] = [XpuPeer(OURS, ours), XlaPeer(REFERENCE, reference)]
    if setup.on_cuda:
        peers.append(CudnnPeer("cuDNN", reference))
    if setup.with_torch:
        from benchmarks.torch_peer import TorchPeer

        peers.append(TorchPeer())
    return Machine(description, [peer.name for peer in peers]), peers


def _compile_all(
    cases: Sequence[Case], results: Sequence[Result], peers: Sequence[Peer], jobs: int
) -> list[dict[Peer, Executable]]:
    """Compiles for one peer at a time, so that no autotuner times its kernels against another's."""
    executables: list[dict[Peer, Executable]] = [{} for _ in cases]

    def compile_one(peer: Peer, index: int) -> None:
        if executable := compile_for(peer, cases[index], results[index]):
            executables[index][peer] = executable

    for peer in peers:
        start = time.perf_counter()
        with ThreadPoolExecutor(jobs) as pool:
            for index in reversed(range(len(cases))):  # the networks come last, and take longest
                pool.submit(compile_one, peer, index)
        if (seconds := time.perf_counter() - start) > 10:
            print(f"({seconds:.0f} s to compile {len(cases)} cases for {peer.name})", file=sys.stderr, flush=True)
    return executables


def _serve(setup: Setup, batches: Sequence[Sequence[str]], connection: Connection) -> None:
    machine, peers = _peers(setup)
    connection.send(machine)
    suite = {case.name: case for case in all_cases(SCALES[setup.scale])}
    for batch in batches:
        cases = [suite[name] for name in batch]
        results = [describe(case) for case in cases]
        for case, result, executables in zip(cases, results, _compile_all(cases, results, peers, setup.jobs)):
            # After a bad access every call fails, whoever makes it. This one then ends the process.
            peers[0].get(peers[0].put(np.zeros(1, np.float32)))
            measure(case, result, executables, setup.effort)
            executables.clear()
            connection.send(result)


def run_cases(setup: Setup, cases: Sequence[Case]) -> Iterator[Machine | Result]:
    """Each new process's machine, and each case's result as it comes."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.4")  # the peers share one GPU's memory
    by_name, length = {case.name: case for case in cases}, 2 * setup.jobs
    batches = [list(by_name)[first : first + length] for first in range(0, len(cases), length)]
    context = multiprocessing.get_context("spawn")
    while batches:
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=_serve, args=(setup, batches, theirs))
        process.start()
        theirs.close()
        started, finished, cause = False, 0, f"no answer in {setup.timeout:g} s"
        try:
            while batches and ours.poll(setup.timeout):
                message = ours.recv()
                started = True
                if isinstance(message, Result):
                    batches = [batch for batch in (batches[0][1:], *batches[1:]) if batch]
                    finished += 1
                yield message
        except EOFError:
            process.join(10)
            cause = f"the process ended with status {process.exitcode}"
        finally:
            process.kill()
            process.join()
        if not started:
            raise RuntimeError(f"Could not open the devices: {cause}.")
        if batches and len(batches[0]) == 1 and not finished:
            result = describe(by_name[batches.pop(0)[0]])
            result.peers = {OURS: Measurement(failure=cause), REFERENCE: Measurement()}
            yield result
        elif batches:  # any case of the batch may be the cause, so each is compiled alone
            batches[:1] = [[name] for name in batches[0]]
