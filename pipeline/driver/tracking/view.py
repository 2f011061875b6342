"""The link that opens MLflow's UI on the runs table, with the useful columns showing and a chart ready."""

import json
from collections.abc import Sequence
from typing import Any

_KEY = "pipeline"
VIEW_TAG = f"mlflow.sharedViewState.{_KEY}"
# MLflow's table opens on this many runs.
RUNS_IN_VIEW = 100
# The columns are listed in order, with their widths in pixels. Metrics sort as numbers and params as text, so where a
# setting is both, the metric is shown. Those up to the quality fit a window of 1,280 px with the side panels closed.
_COLUMNS = {
    "tags.`winner`": 66,
    "tags.`decision`": 84,
    "metrics.`batch_size`": 88,
    "metrics.`prune`": 64,
    "params.`runtime`": 96,
    "params.`precision`": 80,
    "metrics.`adjusted.throughput`": 96,
    "metrics.`adjusted.latency_ms`": 96,
    "metrics.`adjusted.speedup`": 84,
    "metrics.`quality`": 72,
    "tags.`decision.reason`": 320,
    "tags.`outcome`": 78,
    "metrics.`cost_per_million`": 120,
    "metrics.`first_token_ms`": 110,
    "metrics.`token_ms`": 84,
    "metrics.`server.latency_p99_ms`": 160,
    "metrics.`server.max_rate`": 130,
    "metrics.`pruned_fraction`": 120,
    "metrics.`sparsity`": 80,
    "tags.`quality.metric`": 110,
    "tags.`verdict`": 90,
    "tags.`findings`": 130,
    "tags.`machine`": 200,
    "params.`model`": 200,
    "tags.`sweep`": 170,
}
_CHARTS = {
    "Throughput against batch size": ("batch_size", "adjusted.throughput"),
    "Quality against throughput": ("adjusted.throughput", "quality"),
}


def view_state(runs: Sequence[Any] = ()) -> str:
    """Return the saved view as JSON: the columns of the runs table, and the charts. It has only what the runs fill."""
    columns = {name: width for name, width in _COLUMNS.items() if not runs or _says_something(name, runs)}
    section = {"uuid": _KEY, "name": "Sweep", "display": True, "isReordered": True, "columns": 2}
    charts = [
        {
            "uuid": f"{_KEY}-{index}",
            "type": "SCATTER",
            "metricSectionId": _KEY,
            "displayName": title,
            "xaxis": {"type": "METRIC", "key": across},
            "yaxis": {"type": "METRIC", "key": up},
            "runsCountToCompare": 100,
        }
        for index, (title, (across, up)) in enumerate(_CHARTS.items())
        if {f"metrics.`{across}`", f"metrics.`{up}`"} <= columns.keys()
    ]
    return json.dumps(
        {
            "selectedColumns": list(columns),
            "columnOrder": list(columns),
            "columnWidths": columns,
            "runsHiddenMode": "SHOW_ALL",
            "compareRunCharts": charts,
            "compareRunSections": [section],
            "isAccordionReordered": True,
        }
    )


def _says_something(column: str, runs: Sequence[Any]) -> bool:
    """Return whether any run has a value in the column, other than one that means that nothing was changed."""
    kind, _, key = column.partition(".")
    values = {getattr(run.data, kind).get(key.strip("`")) for run in runs}
    return bool(values - {None, 0, "default", "eager", "done", "none"})


def runs_link(base_url: str, experiment_id: str) -> str:
    """Return the URL of the experiment's runs table, with the saved view."""
    # Without workflowType the UI opens on a view that shows no runs.
    return f"{base_url}/#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={_KEY}"


def charts_link(base_url: str, experiment_id: str) -> str:
    """Return the URL that opens the saved view on its charts."""
    return f"{runs_link(base_url, experiment_id)}&compareRunsMode=CHART"
