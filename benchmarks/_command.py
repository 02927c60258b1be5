"""Time a call or a whole process, as its user waits for it. Memory is read as Linux gives it."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gibibytes: float


def cost_of(function, *arguments):
    """The memory is what the call adds to the process at its peak."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _peak_kibibytes(), time.perf_counter()
    function(*arguments)
    return Cost(time.perf_counter() - start, (_peak_kibibytes() - before) / 2**20)


def _peak_kibibytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def timed(*command, cores=None, **variables):
    start = time.perf_counter()
    prefix = [] if cores is None else ["taskset", "--cpu-list", f"0-{cores - 1}"]
    process = subprocess.Popen(
        [*prefix, *map(str, command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
    )
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(errors)
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 2**20)


def psam(*arguments, **options):
    return timed(Path(sys.executable).with_name("psam"), *arguments, **options)
