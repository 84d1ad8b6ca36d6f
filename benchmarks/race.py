"""Engines side by side: each in a process of its own, taking turns, with their outputs compared."""

import multiprocessing
import os
import re
import statistics
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
from cases import Case, onnx_file, prepare, prepare_int8
from engines import ENGINES

AGREEMENT = {"float32": 2e-3, "bfloat16": 0.2, "int8": 0.4}  # untrained networks amplify rounding
TURN_SECONDS = 0.25
# With glibc's default allocator, PyTorch trains up to twice as slowly. tatamu gets no such help.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "100000000000"}
ONLY_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
SPAWN = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Entrant:
    engine: str
    threads: int = 2
    avx2: bool = False
    keeps_memory: bool = True


@dataclass(frozen=True)
class Result:
    ms: float
    peak_mb: float


def _serve(pipe, entrant: Entrant, case: Case, folder: Path) -> None:
    warnings.simplefilter("ignore")
    call = ENGINES[entrant.engine](case, folder, entrant.threads, entrant.avx2)
    pipe.send(np.array(call()))
    while pipe.recv():
        if not case.trains:
            call()  # the other engines have had the caches
        times, stop = [], time.perf_counter() + TURN_SECONDS
        while (start := time.perf_counter()) < stop:
            call()
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times))
    pipe.send(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000)


def _prepare_quietly(case: Case, folder: Path) -> None:
    warnings.simplefilter("ignore")
    prepare(case, folder)
    if case.precision == "int8":
        prepare_int8(case, folder)


def prepared(case: Case, folder: Path) -> None:
    if not (case.file(folder, ".ncnn.param").exists() and onnx_file(case, folder).exists()):
        (preparing := SPAWN.Process(target=_prepare_quietly, args=(case, folder))).start()
        preparing.join()


def race(case: Case, entrants: list[Entrant], folder: Path, rounds: int) -> dict[Entrant, Result]:
    """The median, over the rounds, of each turn's median."""
    return race_all([case], entrants, folder, rounds)[0]


def race_all(cases: list[Case], entrants: list[Entrant], folder: Path, rounds: int):
    """All get ready at once, which saves time where there are many cores. Then each is timed."""
    for case in cases:
        prepared(case, folder)
    fields = [_start(case, entrants, folder) for case in cases]
    for case, pipes in zip(cases, fields, strict=True):
        _check_outputs(case, pipes)
    return [_time(pipes, rounds) for pipes in fields]


def _start(case: Case, entrants: list[Entrant], folder: Path):
    pipes = {}
    for entrant in entrants:
        pipes[entrant], far_end = SPAWN.Pipe()
        is_helped = entrant.keeps_memory and not entrant.engine.startswith("tatamu")
        settings = (KEEP_MEMORY if is_helped else {}) | (ONLY_AVX2 if entrant.avx2 else {})
        with mock.patch.dict(os.environ, settings, ORT_DISABLE_TELEMETRY="1"):
            SPAWN.Process(target=_serve, args=(far_end, entrant, case, folder), daemon=True).start()
        far_end.close()
    return pipes


def _check_outputs(case: Case, pipes) -> None:
    entrants, outputs = [*pipes], {entrant: pipe.recv().ravel() for entrant, pipe in pipes.items()}
    for entrant, output in outputs.items():
        error = np.linalg.norm(output - outputs[entrants[0]]) / np.linalg.norm(output)
        assert error < AGREEMENT[case.precision], (
            f"{case}: {entrant.engine} is {error:.1e} from {entrants[0].engine}"
        )


def _time(pipes, rounds: int) -> dict[Entrant, Result]:
    turns = {entrant: [] for entrant in pipes}
    for _ in range(rounds):
        for entrant, pipe in pipes.items():
            time.sleep(0.1)  # until the last engine's threads have stopped spinning
            pipe.send(True)
            turns[entrant].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    return {e: Result(1e3 * statistics.median(turns[e]), pipe.recv()) for e, pipe in pipes.items()}
