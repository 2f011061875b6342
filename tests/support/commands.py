"""Running the product as a user does."""

import json
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

from pipeline.core.results.result_file import read_result

SMALL = (
    "device=cpu",
    "measure.max_seconds=0.05",
    "stage.timing_audit.matmul_size=64",
)
TINY_RESNET = (*SMALL, "input_shape=[3,32,32]")
UNTRACKED = "tracking.enabled=false"


def command(*arguments):
    return [sys.executable, "-m", "pipeline", *map(str, arguments)]


def run(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=400, **options)


def in_process(arguments, capsys):
    from pipeline.driver.cli.main import main

    capsys.readouterr()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        code = main(list(map(str, arguments)))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return subprocess.CompletedProcess(arguments, code, *capsys.readouterr())


def results_in(folder):
    files = [file for name in ("multirun", "outputs") for file in Path(folder, name).rglob("result.json")]
    return sorted(map(read_result, files), key=lambda result: (result.started_at, result.index))


def unwrapped(text):
    return " ".join(text.split())


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def faulty(fault="none"):
    """A tiny model whose fault shows at batch size 2."""
    return (f"model={Path(__file__).with_name('faults.py')}:Net", f"+model_args.fault={fault}", *SMALL)


def is_gone(process):
    return not process.is_running() or process.status() == "zombie"


def post(port, path, body):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/{path}", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    try:
        return json.load(urllib.request.urlopen(request))
    except urllib.error.HTTPError as error:
        return {"status": error.code, **json.load(error)}
