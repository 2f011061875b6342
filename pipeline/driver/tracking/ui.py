"""A lean MLflow UI on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from pipeline.core.errors import UserError
from pipeline.core.redaction import redact
from pipeline.driver.tracking.location import Location

HOST = "127.0.0.1"
DEFAULT_PORT = 5000
START_WITHIN_S = 120


def free_port(wanted: int | None) -> int:
    """Return the wanted port, or raise UserError if it is taken. With none wanted, find one from DEFAULT_PORT on."""
    # Port 0 lets the system choose any free port.
    ports = [wanted] if wanted is not None else [*range(DEFAULT_PORT, DEFAULT_PORT + 20), 0]
    for port in ports:
        with socket.socket() as probe, suppress(OSError, OverflowError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform == "linux")
            probe.bind((HOST, port))
            return probe.getsockname()[1]
    raise UserError(f"Port {wanted} cannot be used. Give another --port, or none.")


@contextmanager
def serving(location: Location, port: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Start MLflow's server on loopback, yield its process once it answers, and stop it on the way out."""
    environment = {"MLFLOW_MODEL_CATALOG_URI": ""} | dict(os.environ)
    # The URI goes by the environment, where other users of the machine cannot read its password.
    environment |= {"MLFLOW_BACKEND_STORE_URI": location.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        HOST,
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            if not _comes_up(server, port):
                log.seek(0)
                last_words = "".join(log.read().decode(errors="replace").strip().splitlines()[-1:])
                raise UserError(f"MLflow's UI did not start: {redact(last_words)}")
            yield server
        finally:
            _stop(server)


def _comes_up(server: "subprocess.Popen[bytes]", port: int) -> bool:
    """Wait for the server to answer, and return whether it did before it ended or the time ran out."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + START_WITHIN_S
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(f"http://{HOST}:{port}/health", timeout=2):
            return True
        time.sleep(0.2)
    return False


def _stop(server: "subprocess.Popen[bytes]") -> None:
    """Terminate the server and its children, and kill those that do not end in time."""
    if server.poll() is not None:
        return
    family = [*psutil.Process(server.pid).children(recursive=True), psutil.Process(server.pid)]
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    _, still_alive = psutil.wait_procs(family, timeout=3)
    for process in still_alive:
        with suppress(psutil.NoSuchProcess):
            process.kill()
