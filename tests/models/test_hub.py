"""A model that was downloaded once loads without the hub. The hub is a server of the test's own, on loopback."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "1234567890" * 4
BUILD_TWICE = """
import pipeline
import huggingface_hub.constants
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import settings_with

for is_offline in (False, True):
    huggingface_hub.constants.HF_HUB_OFFLINE = is_offline
    print(final_workload(settings_with(model="hf/someone/tiny")).facts["model_revision"])
"""


def hub_of(model, asked):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            file = model / self.path.rpartition("/")[2]
            is_there = "/resolve/" in self.path and file.is_file()
            content = file.read_bytes() if is_there else b""
            self.send_response(200 if is_there else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header(
                *(("ETag", hashlib.sha1(content).hexdigest()) if is_there else ("X-Error-Code", "EntryNotFound"))
            )
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Hub)


def test_a_downloaded_model_loads_offline_at_the_same_commit(tiny, tmp_path, request):
    asked = []
    with hub_of(tiny("sentiment"), asked) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        environment |= {"PYTHONPATH": str(request.config.rootpath), "NO_PROXY": "127.0.0.1"}
        printed = subprocess.check_output([sys.executable, "-c", BUILD_TWICE], env=environment, cwd=tmp_path, text=True)
        hub.shutdown()
    assert printed.split() == [COMMIT, COMMIT] and any("model.safetensors" in path for path in asked)
