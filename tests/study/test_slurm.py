"""The jobs in slurm/, on a one-node Slurm that runs in a network namespace of its own."""

import contextlib
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from study.support import (
    OWN_ESTIMATOR,
    ROOT,
    SWEEP,
    call,
    finished,
    outputs,
    reference,
    replications,
    run_command,
    started,
    succeeds,
    unavailable,
    wait_until,
    write_study,
)

PROGRAMS = ("ip", "munged", "mungekey", "nsenter", "sbatch", "slurmctld", "slurmd", "unshare")
# A requeued job is held for cred_expire seconds.
CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes=ALL Default=YES
"""
ONE_NODE = ["--nodes=1", "--ntasks-per-node=2"]


class Slurm:
    def __init__(self, home, holder):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        settings = [f"SLURM_CONF={home}/slurm.conf", f"PATH={path}"]
        self.prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net", "env", *settings]

    def __call__(self, *command, **options):
        return succeeds([*self.prefix, *command], **options).stdout.strip()

    def submit(self, script, folder, options, arguments, **environment):
        output = f"--output={folder}/job.log"
        command = ["sbatch", "--parsable", output, *options, ROOT / "slurm" / script, *arguments]
        return self(*command, cwd=ROOT, **environment)

    def job(self, number):
        words = self("scontrol", "show", "job", number).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def wait(self, number):
        ends = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")
        wait_until(lambda: self.job(number)["JobState"] in ends, f"job {number}")
        return self.job(number)

    def wait_for_requeue(self, number):
        wait_until(lambda: self.job(number)["Restarts"] == "1", "the requeue")


@pytest.fixture(scope="module")
def cluster():
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        unavailable(f"Slurm tests need {', '.join(missing)}: install slurm-wlm, munge, iproute2")
    if os.geteuid() != 0 or call(["unshare", "--net", "--mount", "true"]).returncode:
        unavailable("Slurm tests need root, to start the daemons in a network namespace")
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        home.chmod(0o755)
        for name in ("state", "spool"):
            (home / name).mkdir()
        host = socket.gethostname().partition(".")[0]
        (home / "slurm.conf").write_text(CONFIGURATION.format(home=home, host=host))
        holder = stack.enter_context(started(["unshare", "--net", "sh", "-c", "echo; sleep 1h"]))
        holder.stdout.readline()
        slurm = Slurm(home, holder)
        slurm("ip", "link", "set", "lo", "up")
        slurm("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # Or no name resolves.
        slurm("mungekey", "--create", "--keyfile", home / "munge.key")

        def daemon(*command):
            quietly = ["sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh"]
            stack.enter_context(started([*slurm.prefix, *quietly, *command]))

        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        daemon("munged", "--foreground", f"--socket={home}/munge.socket", *files)
        wait_until((home / "munge.socket").exists, "munged")
        daemon("slurmctld", "-D")
        # MPICH names its shared memory after the job's number, and hangs on what a killed job
        # of an earlier cluster has left under that name.
        daemon("unshare", "--mount", "sh", "-c", "mount -t tmpfs none /dev/shm && exec slurmd -D")
        wait_until(lambda: "idle" in call([*slurm.prefix, "sinfo"]).stdout, "the node")
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster("scancel", "--signal=KILL", "--user=root")
    wait_until(lambda: not cluster("squeue", "--noheader"), "an empty queue")


def settings(mpi):
    if mpi.slurm_type == "pmix" and not list(Path("/usr/lib").glob("*/libpmix.so")):
        unavailable("srun starts Open MPI through PMIx: Debian's libpmix-dev has it")
    return mpi.environment | {"SLURM_MPI_TYPE": mpi.slurm_type}


@pytest.mark.slow
def test_an_mpi_job_requeues_itself_and_finishes(slurm, mpi, tmp_path, out):
    study = write_study(tmp_path, replications(100) | OWN_ESTIMATOR)
    number = slurm.submit(
        "mpi.sbatch", tmp_path, ONE_NODE, [study, out], SLEEP=0.1, **settings(mpi)
    )
    wait_until(lambda: finished(out))
    slurm("scancel", "--signal=USR1", number)
    slurm.wait_for_requeue(number)
    assert slurm.wait(number)["JobState"] == "COMPLETED"
    log = (tmp_path / "job.log").read_text()
    assert "Stopped by a signal" in log
    assert "Resuming" in log
    assert "ranks: 2" in log
    assert outputs(out) == reference(study)


@pytest.fixture
def endless_job(slurm, mpich, tmp_path, out):
    study = write_study(tmp_path, replications(10_000) | OWN_ESTIMATOR)
    arguments, environment = [study, out], settings(mpich)
    number = slurm.submit("mpi.sbatch", tmp_path, ONE_NODE, arguments, SLEEP=0.1, **environment)
    wait_until(lambda: finished(out))
    return number


@pytest.mark.slow
def test_the_time_limit_requeues_the_job(slurm, endless_job, tmp_path):
    number = endless_job
    slurm("scontrol", "update", f"JobId={number}", "TimeLimit=2")
    slurm.wait_for_requeue(number)
    slurm("scancel", number)
    assert "Stopped by a signal" in (tmp_path / "job.log").read_text()


def test_a_cancelled_job_stays_cancelled(slurm, endless_job):
    number = endless_job
    slurm("scancel", number)
    job = slurm.wait(number)
    assert (job["JobState"], job["Restarts"]) == ("CANCELLED", "0")


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.slow
def test_a_killed_rank_fails_the_job(slurm, mpi, tmp_path, out, rank):
    arguments, environment = [write_study(tmp_path, OWN_ESTIMATOR), out], settings(mpi)
    number = slurm.submit(
        "mpi.sbatch", tmp_path, ONE_NODE, arguments, KILL_RANK=rank, **environment
    )
    job = slurm.wait(number)
    assert (job["JobState"], job["Restarts"]) == ("FAILED", "0")
    log = (tmp_path / "job.log").read_text()
    assert "Killed" in log
    if mpi.slurm_type == "pmi2":  # PMIx kills the other rank; here it must leave by itself.
        assert f"task {1 - rank}: Exited with exit code 75" in log


def test_srun_without_mpi_is_refused(slurm, mpich, tmp_path, out):
    command = ["srun", "--mpi=none", "-n", 2, *run_command(write_study(tmp_path), out)]
    result = call([*slurm.prefix, *command])
    assert result.returncode != 0
    assert "srun --mpi=pmi2" in result.stderr
    assert not out.exists()


@pytest.mark.slow
def test_an_array_with_a_requeued_shard_is_merged(slurm, tmp_path, out):
    study = write_study(tmp_path, replications(30) | OWN_ESTIMATOR, SWEEP)
    command = [ROOT / "slurm/submit-array", 3, study, out, "--cpus-per-task=1"]
    array, merge = slurm(*command, cwd=tmp_path, SLEEP=0.15).split()
    wait_until((out / "shard-1.journal").exists)
    slurm("scancel", "--signal=USR1", f"{array}_1")
    slurm.wait_for_requeue(f"{array}_1")
    assert slurm.wait(merge)["JobState"] == "COMPLETED"
    assert outputs(out) == reference(study)
    assert not list(out.glob("shard-*"))


@pytest.mark.slow
def test_a_scaling_sweep(slurm, mpich, tmp_path, out):
    arguments = [write_study(tmp_path), out]
    number = slurm.submit("scaling.sbatch", tmp_path, ["--ntasks=3"], arguments, **settings(mpich))
    assert slurm.wait(number)["JobState"] == "COMPLETED", (tmp_path / "job.log").read_text()
    assert pd.read_csv(out / "scaling.csv").ranks.tolist() == [1, 2, 3] * 2
