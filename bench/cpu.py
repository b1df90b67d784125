"""The CPU that a server and its load use, each on a core of its own."""

import os
import resource
import subprocess
import tempfile
from collections.abc import Callable, Sequence

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_us_each(server: Sequence[str], load: Callable[[str], Sequence[object]], calls: int) -> tuple[float, float]:
    """The server's and the load's, from a fresh start. The server is given a store, and the load its first line."""
    os.sched_setaffinity(0, {LOAD_CORE})
    with tempfile.TemporaryDirectory(dir="target") as folder:
        command = ["taskset", "-c", str(SERVER_CORE), *server, f"{folder}/db"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
            try:
                assert process.stdout and (first_line := process.stdout.readline().strip())
                start = children_cpu()
                subprocess.run(list(map(str, load(first_line))), check=True, timeout=300)
                after_load = children_cpu()
            finally:
                process.kill()
    return (children_cpu() - after_load) * 1e6 / calls, (after_load - start) * 1e6 / calls


def through(door: str, size: tuple[int, int, int], server: str = "fondaco") -> float:
    """The server's µs for each task, with `bench_doors` on both sides. A size is bytes, calls and callers."""
    program = "target/release/examples/bench_doors"
    return cpu_us_each([program, "serve", server], lambda address: [program, "call", door, address, *size], size[1])[0]
