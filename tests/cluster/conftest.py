"""Debian's Slurm with two nodes, and an MLflow server on PostgreSQL. `make test-cluster` gives them a network."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.ui import free_port, serving
from tests.support.commands import wait_for

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
MpiDefault=none
KillWait=3
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={home}/state
SlurmctldPidFile={home}/slurmctld.pid
SlurmdSpoolDir={home}/spool-%n
SlurmdPidFile={home}/%n.pid
SlurmdLogFile={home}/%n.log
NodeName=one NodeAddr=127.0.0.1 NodeHostname={host} Port=17001 CPUs=2 RealMemory=8000
NodeName=two NodeAddr=127.0.0.1 NodeHostname={host} Port=17002 CPUs=2 RealMemory=8000
PartitionName=left Nodes=one Default=YES
PartitionName=right Nodes=two
"""


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield
        finally:
            process.terminate()


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


@pytest.fixture(scope="session")
def home():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == [], "use make test-cluster"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def slurm(home):
    (home / "slurm.conf").write_text(SLURM_CONF.format(host=socket.gethostname().partition(".")[0], home=home))
    (home / "munge.key").write_bytes(os.urandom(64))
    (home / "munge.key").chmod(0o600)
    munge = [f"--{flag}={home}/munge.{end}" for flag, end in (("socket", "socket"), ("key-file", "key"))]
    munge += [f"--{name}-file={home}/munge.{name}" for name in ("pid", "seed", "log")]
    with pytest.MonkeyPatch.context() as patch, ExitStack() as servers:
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        servers.enter_context(running("/usr/sbin/munged", "--foreground", "--force", *munge))
        wait_for((home / "munge.socket").exists)
        servers.enter_context(running("/usr/sbin/slurmctld", "-D"))
        for node in ("one", "two"):
            servers.enter_context(running("/usr/sbin/slurmd", "-D", "-N", node))
        wait_for(lambda: output("sinfo", "-hNo", "%t").split() == ["idle", "idle"])
        yield
        output("scancel", "--me")
        wait_for(lambda: not output("squeue", "-h"))


@pytest.fixture(scope="session")
def postgres(home):
    programs, data = max(Path("/usr/lib/postgresql").glob("*/bin")), home / "postgres"
    data.mkdir()
    shutil.chown(data, "postgres")
    (home / "password").write_text("hunter2")
    as_postgres = {"user": "postgres", "cwd": data}
    initdb = [programs / "initdb", "-D", data, "-A", "scram-sha-256", f"--pwfile={home}/password", "-E", "UTF8", "-N"]
    subprocess.run(initdb, check=True, capture_output=True, **as_postgres)
    port = free_port(0)
    with running(programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F", **as_postgres):
        wait_for(lambda: "accepting" in output(programs / "pg_isready", "-h", "127.0.0.1", "-p", str(port)))
        yield f"postgresql+psycopg2://postgres:hunter2@127.0.0.1:{port}/postgres"
        # It waits for its clients to leave unless it is asked in this way.
        subprocess.run(
            [programs / "pg_ctl", "stop", "-D", data, "-m", "fast", "-W"], capture_output=True, **as_postgres
        )


@pytest.fixture(scope="session")
def server(home, postgres):
    port = free_port(0)
    with ExitStack() as started:
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(home)  # its artifacts go into its working folder
            started.enter_context(serving(locate(postgres), port))
        yield f"http://127.0.0.1:{port}"
