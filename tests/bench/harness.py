"""What the sections of the benchmark share: running things, taking medians, printing rows."""

import atexit
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
FLUIDCTL = Path(os.environ.get("FLUIDCTL", ROOT / "build" / "fluidctl")).resolve()
TOOLS = FLUIDCTL.parent / "tests"
SERVED = ("peer_torch.py", "peer_jax.py", "peer_fluid.py")
# ONNX Runtime stays apart from PyTorch's busy threads, and JAX chooses its dispatch only once.
MODES = frozenset(["--onnx", "--synchronous"])
FLUID_1X_PYTHON = os.environ.get("FLUID_1X_PYTHON", "")  # one with paddlepaddle 1.8, if any


@cache
def server(script: str, modes: frozenset[str]) -> subprocess.Popen[str]:
    """The one process of a peer in these modes."""
    python = FLUID_1X_PYTHON if script == "peer_fluid.py" else sys.executable
    command = [python, str(HERE / "serve.py"), Path(script).stem]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(process.kill)
    return process


def ask(script: str, words: list[str]) -> str:
    """Between questions the process is stopped, so that its threads take nobody's time."""
    process = server(script, MODES.intersection(words))
    assert process.stdin and process.stdout
    process.send_signal(signal.SIGCONT)
    print(json.dumps(words), file=process.stdin, flush=True)
    answer = process.stdout.readline()
    process.send_signal(signal.SIGSTOP)
    return answer or sys.exit(f"{script} {' '.join(words)}: it ended")


@dataclass(frozen=True)
class Bench:
    folder: Path  # the section's own, removed when it ends
    rounds: int
    seconds: float
    workloads: list[str] | None  # None for the section's usual ones

    def output(self, *command: object) -> str:
        """Runs a command in the folder. If it fails, so does the benchmark."""
        words = [str(word) for word in command]
        result = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(f"{' '.join(words)}: exit {result.returncode}\n{result.stderr}")
        return result.stdout

    def elapsed(self, *command: object) -> float:
        """The seconds that a command takes, from process start to exit."""
        start = time.perf_counter()
        self.output(*command)
        return time.perf_counter() - start

    def peer(self, script: str, *arguments: object) -> float:
        """The samples per second that a peer's script reports."""
        words = [str(word) for word in (*arguments, "--seconds", self.seconds)]
        is_served = script in SERVED and "--compile" not in words
        line = (
            ask(script, words) if is_served else self.output(sys.executable, HERE / script, *words)
        )
        return float(json.loads(line)["samples_per_sec"])

    def medians(self, contenders: Mapping[str, Callable[[], float]]) -> dict[str, float]:
        """The contenders take turns, so that a slow spell of the machine falls on all alike."""
        rounds = [{name: run() for name, run in contenders.items()} for _ in range(self.rounds)]
        return {name: statistics.median(row[name] for row in rounds) for name in contenders}


@cache
def float32_limit() -> float:
    """The multiply-adds a second of all the cores, on values in registers. NaN if unknown."""
    return float(subprocess.check_output([TOOLS / "time_limit"]))


def print_row(title: str, *cells: str) -> None:
    print(f"{title:<36}" + "".join(f"{cell:>13}" for cell in cells), flush=True)


def print_rates(title: str, rates: Mapping[str, float], *more: str) -> float:
    """Prints each rate (0: an absent peer) and fluidctl's ratio to the fastest. Returns that."""
    fastest = max(rate for name, rate in rates.items() if name != "fluidctl")
    cells = [f"{rate:,.0f}" if rate else "-" for rate in rates.values()]
    print_row(title, *cells, f"{rates['fluidctl'] / fastest:.2f}x", *more)
    return rates["fluidctl"] / fastest
