import json
import subprocess
import sys
from dataclasses import replace

import pytest

from pipeline.core.errors import UserError
from pipeline.driver.tracking import store as store_module
from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.reading import Reader
from pipeline.driver.tracking.store import open_store
from pipeline.driver.tracking.summary import sum_up_again
from pipeline.driver.tracking.upload import upload
from pipeline.driver.tracking.view import VIEW_TAG
from tests.support.results import made_up


def fill(store, sweep, started_at, ms=10, jobs=2, **settings):
    for n in range(jobs):
        own = {"batch_size": n + 1, **settings}
        result = made_up(f"batch_size={n + 1}", ms, settings=own, sweep=sweep, index=n, started_at=started_at)
        upload(store, replace(result, figures={"runtime.relative_error": 1e-6}), None)


def test_a_sweep_is_read_whole_over_several_pages(store, monkeypatch):
    fill(store, "old", 1e9)
    fill(store, "new", 2e9, jobs=7)
    monkeypatch.setattr(store_module, "PAGE_SIZE", 3)
    reader = Reader(store, pytest.fail)
    assert [(r.sweep, r.index) for r in reader.sweeps(["latest"])] == [("new", n) for n in range(7)]
    assert (len(reader.sweeps(["previous"])), len(reader.sweeps(["all"]))) == (2, 9)


def test_a_second_machine_colours_and_names_all_runs_but_one_that_the_user_named(store):
    def summed_up(sweep, names, **fields):
        for name in names:
            upload(store, made_up(name, 10, sweep=sweep, **fields), None)
        sum_up_again(store, sweep, pytest.fail)
        return {run.info.run_name: run for run in store.search({"kind": "job"})}

    runs = summed_up("first", ["prune=0", "prune=0.5"], cpu="AMD EPYC 7763 64-Core Processor")
    assert set(runs) == {"prune=0", "prune=0.5"}
    store.client.update_run(runs["prune=0.5"].info.run_id, name="mine")
    runs = summed_up("second", ["prune=0"], hardware={"gpu": "NVIDIA H100"})
    colours = {name: run.data.tags["mlflow.runColor"] for name, run in runs.items()}
    assert colours["EPYC 7763 | prune=0"] == colours["mine"] != colours["H100 | prune=0"]


def test_the_view_has_the_winner_and_no_empty_column_and_filters_find_a_skipped_job(store):
    done = made_up("batch_size=1", 10)
    skipped = replace(made_up("batch_size=8", 10, settings={"batch_size": 8}, index=1), outcome="skipped", reason="No.")
    for result in (done, skipped):
        upload(store, result, None)
    sum_up_again(store, done.sweep, pytest.fail)
    assert len(store.search({"outcome": "skipped"}, also="metrics.batch_size = 8 and metrics.prune = 0")) == 1
    (winner,) = store.search({"winner": "★"})
    assert winner.data.tags["mlflow.note.content"].startswith("| stage | ms per sample")
    (summary,) = store.search({"kind": "summary"})
    first_line = summary.data.tags["mlflow.note.content"].partition("\n")[0]
    assert "report.html)" in first_line and winner.info.run_id in first_line
    assert summary.info.run_name.startswith("Report of a sweep: resnet18")
    columns = json.loads(store.client.get_experiment(store.experiment_id).tags[VIEW_TAG])["selectedColumns"]
    assert columns[:3] == ["tags.`winner`", "tags.`decision`", "metrics.`batch_size`"]
    assert "metrics.`quality`" not in columns and "params.`precision`" not in columns


def test_names_stay_text_in_filters(store):
    odd = open_store(locate(None), "it's `odd` 100%", create=True)
    fill(odd, "a' or '1", 1e9)
    assert len(Reader(odd, pytest.fail).sweeps(["a' or '1"])) == 2
    with pytest.raises(UserError, match="no sweep"):
        Reader(odd, pytest.fail).sweeps(["x' and tags.kind = 'job"])


def test_a_run_without_its_result_is_named_and_left_out(store, folder):
    fill(store, "s", 1e9)
    next(folder.glob("mlartifacts/**/result.json")).write_text("{")
    warnings = []
    assert len(Reader(store, warnings.append).sweeps(["s"])) == 1 and "cannot be read" in warnings[0]


def test_a_failure_that_was_made_good_is_left_out(store):
    done = made_up("job", 10, started_at=2e9)
    upload(store, replace(done, id="f" * 32, outcome="failed", started_at=1e9), None)
    upload(store, done, None)
    assert [result.id for result in Reader(store, pytest.fail).sweeps(["s1"])] == [done.id]


def test_reading_commands_answer_in_json_and_never_import_torch(store, cli):
    fill(store, "old", 1e9)
    fill(store, "new", 2e9, ms=5, runtime="openvino")
    script = (
        "import sys; from pipeline.driver.cli.main import main;"
        "print([main(line.split()) for line in sys.argv[1:]], 'torch' in sys.modules)"
    )
    lines = ["report", "compare previous latest", "recommend", "recommend --max-latency-ms 1"]
    printed = subprocess.check_output([sys.executable, "-c", script, *lines], text=True)
    assert printed.splitlines()[-1] == "[0, 0, 0, 3] False"
    assert json.loads(cli("compare", "old", "new", "--json").stdout)["matches"][0]["speedup"] == pytest.approx(2)
    assert len(json.loads(cli("report", "--sweep", "old,new", "--json").stdout)["results"]) == 4
    best = json.loads(cli("recommend", "--sweep", "all", "--json").stdout)["machines"][0]["best"]
    assert best["name"] == "batch_size=2 runtime=openvino"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("report", "has no sweep"),
        ("report --experiment other", "one of: "),
        ("recommend --percentile 99", "--max-latency-ms"),
        (f"export {'0' * 32}", "has no run"),
    ],
)
def test_wrong_requests_get_one_message(store, cli, line, advice):
    done = cli(*line.split())
    assert done.returncode == 2 and advice in done.stderr
