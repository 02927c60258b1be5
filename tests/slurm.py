"""A real SLURM of one node, which listens on loopback only and lasts for one test."""

import getpass
import socket
import subprocess
import time
from contextlib import ExitStack

import dask
import dask_jobqueue  # noqa: F401  Its defaults must be there before two of them are replaced.
import pytest

# The node claims room for two of the manual's jobs, whatever the machine has.
_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=all Nodes=ALL Default=YES
"""


def one_node_slurm(folder):
    """Start it, yield, and stop it. It needs slurmctld, slurmd, slurm-client and munge."""
    host, ports = socket.gethostname().partition(".")[0], _free_ports()
    (folder / "slurm.conf").write_text(
        _CONFIGURATION.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
    )
    subprocess.run(["mungekey", f"--keyfile={folder}/munge.key"], check=True)
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))
        loopback = {"interface": "lo", "scheduler-options": {"dashboard_address": "127.0.0.1:0"}}
        stack.enter_context(dask.config.set({f"jobqueue.slurm.{key}": value for key, value in loopback.items()}))
        # Without --force, munge objects to a socket that other users cannot reach.
        _start(stack, "munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        _wait_for((folder / "munge").exists)
        _start(stack, "slurmctld", "-D")
        _start(stack, "slurmd", "-D")
        _wait_for(lambda: _output("sinfo", "--noheader", "--format=%T") == "idle")
        yield
        _output("scancel", "--partition=all")
        _wait_for(lambda: not _output("squeue", "--noheader"))


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def _start(stack, *command):
    stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)


def _output(*command):
    return subprocess.check_output(command, text=True).strip()


def _wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "SLURM did not answer in a minute."
        time.sleep(0.2)
