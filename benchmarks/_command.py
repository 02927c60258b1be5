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

# A child inherits its parent's peak memory, so the parent must be small.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)
"""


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
    """`cores` are the numbers of those that it may use. The memory is that of the largest process."""
    prefix = [] if cores is None else ["taskset", "--cpu-list", ",".join(map(str, cores))]
    launched = [sys.executable, "-S", "-c", _LAUNCHER, *prefix, *map(str, command)]
    done = subprocess.run(launched, capture_output=True, text=True, env=os.environ | variables)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Cost(*map(float, done.stdout.split()))


def psam(*arguments, **options):
    return timed(Path(sys.executable).with_name("psam"), *arguments, **options)
