"""Training the eight workloads, in samples per second."""

import json
import os
from functools import partial
from statistics import geometric_mean

from harness import FLUID_1X_PYTHON, FLUIDCTL, Bench, float32_limit, print_rates, print_row
from workloads import Workload, chosen, standard, train

BFLOAT16 = "--set=trainer.precision=bfloat16"
USUAL_COLUMNS = ("fluidctl", "PyTorch", "JAX")
COLUMNS = (*USUAL_COLUMNS, "Fluid")


def write_timed_job(bench: Bench, workload: Workload) -> None:
    """Sized by trials, so that the job lasts about as long as the peers' timings do."""
    nominal = bench.seconds / 4
    for _ in range(2):
        workload.write_job(bench, nominal)
        summary = bench.output(FLUIDCTL, "train", "job.yaml", "--fresh", "--json")
        nominal *= min(bench.seconds / json.loads(summary)["seconds"], 16)
    workload.write_job(bench, nominal)


def training_rates(
    bench: Bench, workload: Workload, narrow: bool, columns: tuple[str, ...] = USUAL_COLUMNS
) -> dict[str, float]:
    """A rate for each column: 0 for a peer that is absent or lacks the model."""
    arguments = [*workload.peer_arguments(workload.batch), *["--bf16"] * narrow]
    contenders = {
        "fluidctl": partial(train, bench, "run", *[BFLOAT16] * narrow),
        "PyTorch": partial(bench.peer, "peer_torch.py", *arguments),
    }
    if workload.in_jax and not narrow:
        contenders["JAX"] = partial(bench.peer, "peer_jax.py", *arguments)
        contenders["synchronous"] = partial(contenders["JAX"], "--synchronous")
    if "Fluid" in columns and FLUID_1X_PYTHON and workload.required and not narrow:
        contenders["Fluid"] = partial(bench.peer, "peer_fluid.py", *arguments)
    rates = bench.medians(contenders)
    rates["JAX"] = max(rates.get("JAX", 0), rates.get("synchronous", 0))
    return {name: rates.get(name, 0) for name in columns}


def compare(bench: Bench, workload: Workload, narrow: bool) -> float:
    """Prints a row, and returns its ratio."""
    rates = training_rates(bench, workload, narrow, COLUMNS)
    share = rates["fluidctl"] * workload.training_multiply_adds() / float32_limit()
    title = "  in bfloat16" if narrow else f"{workload.title}, {workload.batch}"
    required = f"{workload.required}x" if workload.required and not narrow else ""
    return print_rates(title, rates, f"{share:.0%}", required)


def run(bench: Bench) -> None:
    # Held to AVX2, nothing has bfloat16 instructions, and PyTorch refuses some layers.
    precisions = ["float32"] if "FLUIDCTL_ISA" in os.environ else ["float32", "bfloat16"]
    print_row("float32 limit, GFLOP/s", f"{2e-9 * float32_limit():,.0f}")
    print_row("workload, batch", *COLUMNS, "ratio", "of limit", "required")
    ratios = []
    for workload in chosen(bench, *standard()):
        write_timed_job(bench, workload)
        ratios.append([compare(bench, workload, name == "bfloat16") for name in precisions])
    for name, column in zip(precisions, zip(*ratios, strict=True), strict=True):
        print_row(f"geometric mean, {name}", *[""] * len(COLUMNS), f"{geometric_mean(column):.2f}x")
