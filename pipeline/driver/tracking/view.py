"""The link that opens MLflow's UI on the runs table, with the useful columns showing and a chart ready."""

import json

_KEY = "pipeline"
VIEW_TAG = f"mlflow.sharedViewState.{_KEY}"
# The columns are listed in order, with their widths in pixels. Metrics sort as numbers and params as text, so where a
# setting is both, the metric is shown. Those up to the quality fit a window of 1,280 px with the side panels closed.
_COLUMNS = {
    "metrics.`batch_size`": 84,
    "metrics.`prune`": 62,
    "params.`runtime`": 92,
    "params.`precision`": 78,
    "metrics.`adjusted.throughput`": 96,
    "metrics.`adjusted.latency_ms`": 96,
    "metrics.`adjusted.speedup`": 76,
    "metrics.`quality`": 68,
    "tags.`decision`": 78,
    "tags.`decision.reason`": 320,
    "tags.`outcome`": 78,
    "metrics.`cost_per_million`": 120,
    "metrics.`first_token_ms`": 110,
    "metrics.`token_ms`": 84,
    "metrics.`server.latency_p99_ms`": 160,
    "metrics.`server.max_rate`": 130,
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


def view_state() -> str:
    """Return the saved view as JSON: the columns of the runs table, and the charts."""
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
    ]
    return json.dumps(
        {
            "selectedColumns": list(_COLUMNS),
            "columnOrder": list(_COLUMNS),
            "columnWidths": _COLUMNS,
            "runsHiddenMode": "SHOW_ALL",
            "compareRunCharts": charts,
            "compareRunSections": [section],
            "isAccordionReordered": True,
        }
    )


def runs_link(base_url: str, experiment_id: str) -> str:
    """Return the URL of the experiment's runs table, with the saved view."""
    # Without workflowType the UI opens on a view that shows no runs.
    return f"{base_url}/#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={_KEY}"


def charts_link(base_url: str, experiment_id: str) -> str:
    """Return the URL that opens the saved view on its charts."""
    return f"{runs_link(base_url, experiment_id)}&compareRunsMode=CHART"
