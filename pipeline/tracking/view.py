"""The link that opens MLflow's UI on the runs table, with the useful columns showing."""

import json

_KEY = "pipeline"
VIEW_TAG = f"mlflow.sharedViewState.{_KEY}"
_METRICS = ("adjusted.latency_ms", "adjusted.throughput", "sparsity", "speedup", "top1", "quality")
_PARAMS = ("batch_size", "prune", "model", "runtime", "precision", "device", "hardware.cpu", "hardware.gpu")
_TAGS = ("verdict", "outcome", "findings", "quality.metric", "raced", "sweep")


def view_state() -> str:
    """The saved view's JSON: which columns the runs table shows."""
    kinds = {"metrics": _METRICS, "params": _PARAMS, "tags": _TAGS}
    return json.dumps({"selectedColumns": [f"{kind}.`{name}`" for kind, names in kinds.items() for name in names]})


def runs_link(base_url: str, experiment_id: str) -> str:
    """The URL of the experiment's runs table, with the saved view."""
    # Without workflowType the UI opens on a view that shows no runs.
    return f"{base_url}/#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={_KEY}"
