"""Stores that are new, odd, down or locked; and `sync`."""

import http.server
import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from pipeline import UserError, read_result
from pipeline.core.settings import flatten
from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.store import open_store
from pipeline.driver.tracking.ui import free_port, serving
from tests.support.commands import UNTRACKED, command, faulty, results_in, wait_for

FORMAT_1 = Path(__file__).with_name("format_1") / "result.json"


def test_a_format_1_result_opens_whole():
    result, plain = read_result(FORMAT_1), json.loads(FORMAT_1.read_text())
    assert result.final.turns_ms == plain["timings"]["runtime"]["turns_ms"]
    assert (result.figures, result.facts) == (plain["figures"], plain["facts"])
    assert flatten(result.settings).items() >= flatten(plain["settings"]).items()


def test_sync_adds_nothing_twice_and_names_what_it_cannot_read(cli, folder, store):
    texts = {"good": FORMAT_1.read_text(), "cut": FORMAT_1.read_text()[:999], "newer": '{"format_version": 99}'}
    for name, text in texts.items():
        (folder / "copied" / name).mkdir(parents=True)
        (folder / "copied" / name / "result.json").write_text(text)
    for uploaded in (1, 0):
        done = cli("sync", "copied", "--json")
        assert (done.returncode, json.loads(done.stdout)["uploaded"]) == (1, uploaded)
        assert "cut/result.json is damaged" in done.stderr and "newer/result.json has format 99" in done.stderr
    assert sorted(run.data.tags["kind"] for run in store.search({})) == ["job", "summary"]


def test_a_job_runs_where_mlflow_is_not_installed(folder):
    script = "import sys; sys.modules['mlflow'] = None; from pipeline.driver.cli.main import main"
    script += "; sys.exit(main(sys.argv[1:]))"
    subprocess.run([sys.executable, "-c", script, *faulty(), UNTRACKED], check=True, capture_output=True)
    assert results_in(folder)[0].outcome == "done"


def test_eight_processes_start_on_one_new_store(folder):
    script = (
        "import sys; from pipeline import read_result; from pipeline.driver.tracking import location, store, upload;"
        "from dataclasses import replace; opened = store.open_store(location.locate(None), 'inference', create=True);"
        "upload.upload(opened, replace(read_result(sys.argv[1]), id=sys.argv[2]), None)"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script, FORMAT_1, str(n)]) for n in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert len(open_store(locate(None), "inference", create=False).search({"kind": "job"})) == 8


def test_a_server_that_is_down_is_named_before_any_job(cli, folder):
    done = cli(*faulty(), f"tracking.uri=http://me:hunter2@127.0.0.1:{free_port(0)}")
    assert (done.returncode, results_in(folder)) == (2, [])
    assert "does not answer" in done.stderr and "hunter2" not in done.stderr


def test_a_server_that_goes_down_costs_no_result_and_no_file_holds_its_password(cli, folder, store, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    port = free_port(0)
    uri = f"http://me:hunter2@127.0.0.1:{port}"
    with serving(store.location, port):
        words = command("-m", *faulty("wait"), "batch_size=1,2,3", f"tracking.uri={uri}")
        driver = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        wait_for((folder / "hanging").exists)
    (folder / "go").touch()
    said = driver.communicate(timeout=200)[0]
    assert driver.returncode == 1 and "lacks 2 of the results" in said and "python -m pipeline sync multirun/" in said
    assert json.loads(cli("sync", "multirun", "--json").stdout) == {"uploaded": 2, "already_there": 1, "unreadable": []}
    assert "hunter2" not in said
    assert not [file for file in folder.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


def test_the_answer_is_printed_while_a_server_hangs(folder, store):
    port = free_port(0)
    with serving(store.location, port):
        words = command("-m", *faulty("wait"), "batch_size=2,3", f"tracking.uri=http://127.0.0.1:{port}")
        driver = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        wait_for((folder / "hanging").exists)
    # This socket takes connections, and never answers them.
    with driver, socket.create_server(("127.0.0.1", port)):
        (folder / "go").touch()
        first = next(line for line in driver.stdout if line.startswith(("Ship", "No job")) or "sync" in line)
        driver.kill()
    assert "sync" not in first


def test_a_refused_login_is_named(cli):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever).start()
        done = cli(*faulty(), f"tracking.uri=http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert done.returncode == 2 and "refused the login" in done.stderr


def test_a_deleted_experiment_says_how_to_go_on(cli, store):
    store.client.delete_experiment(store.experiment_id)
    assert "mlflow experiments restore" in cli(*faulty()).stderr


@pytest.mark.parametrize("revision", ["451aebb31d03", "from_the_future"])
def test_a_store_of_another_mlflow_version_is_left_as_it_is(cli, folder, empty_store, revision):
    shutil.copy(empty_store, "mlflow.db")
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        database.execute("update alembic_version set version_num = ?", [revision])
    before = (folder / "mlflow.db").read_bytes()
    done = cli(*faulty())
    assert done.returncode == 2 and "another version of MLflow" in done.stderr
    assert (folder / "mlflow.db").read_bytes() == before


def test_an_old_mlruns_folder_is_left_alone(cli, folder, store):
    (folder / "mlruns/0").mkdir(parents=True)
    (folder / "mlruns/0/meta.yaml").write_text("name: Default")
    assert cli(*faulty()).returncode == 0
    assert len(store.search({"kind": "job"})) == 1 and len(list((folder / "mlruns").rglob("*"))) == 2
    assert "migrate-filestore" in cli(*faulty(), "tracking.uri=mlruns").stderr


def test_a_busy_server_is_waited_for(monkeypatch):
    asked_at = []

    class Busy(BaseHTTPRequestHandler):
        def do_GET(self):
            asked_at.extend([time.monotonic()] * ("experiments" in self.path))
            self.send_response(429 if asked_at and asked_at[-1] < asked_at[0] + 1.5 else 200)
            self.end_headers()
            self.wfile.write(b'{"experiment": {"experiment_id": "7", "name": "e", "lifecycle_stage": "active"}}')

    with HTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert open_store(locate(f"http://127.0.0.1:{server.server_port}"), "e", create=False).experiment_id == "7"
        finally:
            server.shutdown()


def test_a_missing_driver_for_postgresql_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UserError, match=r"pip install .psycopg\[binary\]"):
        open_store(locate(f"postgresql+psycopg://127.0.0.1:{free_port(0)}/db"), "e", create=False)
