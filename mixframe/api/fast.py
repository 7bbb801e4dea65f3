"""The compiled kernels, the threads, and what a family's fast paths return."""

import mixframe
from mixframe._ext import VARIANT, kernels
from mixframe.common.arguments import split
from mixframe.common.chunks import row_cost
from mixframe.common.workers import parallel_map, seeded_map, thread_count, threads
from mixframe.family.fast import CompiledEM, CompiledFactor, CompiledObjective, FastPaths, Kernel, Packed, Sweep
from mixframe.fit.em_step import em_map

__all__ = [
    "CompiledEM", "CompiledFactor", "CompiledObjective", "FastPaths", "Kernel", "Packed", "Sweep", "em_map", "info",
    "kernels", "parallel_map", "row_cost", "seeded_map", "split", "thread_count", "threads",
]  # fmt: skip


def info() -> dict[str, str | int]:
    """The version, the CPU variant of the kernels, and the number of threads."""
    return {"version": mixframe.__version__, "cpu": VARIANT, "threads": thread_count()}
