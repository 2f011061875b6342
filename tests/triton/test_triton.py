"""A repository that `export --target triton` wrote, in a real tritonserver on loopback."""

import os
import runpy
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.support.commands import SMALL, post, results_in, wait_for
from tests.support.tiny_hf import sentences, write_lines

pytestmark = pytest.mark.triton


def test_texts_over_http_give_the_exports_own_vectors(cli, folder, store, tiny):
    texts = sentences(12)
    write_lines("texts.jsonl", [{"text": text} for text in texts])
    cli(
        f"model=hf/{tiny('embedder')}",
        "data.eval=texts.jsonl",
        "batch_size=4",
        "streams=2",
        "runtime=onnxruntime",
        *SMALL,
    )
    done = cli("export", results_in(folder)[0].name, "--output", "repository", "--target", "triton")
    assert done.returncode == 0, done.stderr
    wanted = runpy.run_path("repository/model/1/load.py")["load"](raw=True)(texts)

    environment = Path(os.environ["TRITON_VENV"])
    (packages,) = environment.glob("lib/python*/site-packages")
    home = packages / "pytriton/tritonserver"
    stub = home / "python_backend_stubs" / packages.parent.name.removeprefix("python") / "triton_python_backend_stub"
    Path("repository/model", stub.name).symlink_to(stub)
    libraries = subprocess.check_output(
        [environment / "bin/python", "-c", "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"], text=True
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = psutil.Popen(
        [
            *(home / "bin/tritonserver", "--model-repository", folder / "repository"),
            *("--backend-directory", home / "backends", "--http-address", "127.0.0.1", "--http-port", str(port)),
            *("--allow-grpc", "false", "--allow-metrics", "false"),
        ],
        env=os.environ | {"PYTHONPATH": str(packages), "LD_LIBRARY_PATH": libraries.strip()},
    )

    def vector_of(text):
        body = {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": [text]}]}
        return post(port, "v2/models/model/infer", body)["outputs"][0]["data"]

    try:
        wait_for(lambda: server.poll() is not None or socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        with ThreadPoolExecutor(6) as clients:
            np.testing.assert_allclose(list(clients.map(vector_of, texts)), wanted, atol=1e-5)
    finally:
        for process in (*server.children(recursive=True), server):
            process.kill()
