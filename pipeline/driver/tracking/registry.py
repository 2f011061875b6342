"""An exported folder as a version of a registered model."""

import tempfile
import warnings
from pathlib import Path

from pipeline.driver.tracking.store import Store, store_errors

# MLflow imports this by its name, wherever the model is loaded.
_LOADER = """\
import runpy
from pathlib import Path
from types import SimpleNamespace


def _load_pyfunc(path):
    return SimpleNamespace(predict=runpy.run_path(str(Path(path, "load.py")))["load_for_arrays"]())
"""
_LOADER_NAME = "exported_model_loader"


def register(store: Store, run_id: str, folder: Path, name: str, requirements: list[str], tags: dict[str, str]) -> str:
    """Register the folder as a new version of a model. Return its URI, which `mlflow.pyfunc.load_model` takes."""
    with (
        store_errors(store.location),
        tempfile.TemporaryDirectory() as scratch,
        warnings.catch_warnings(action="ignore"),
    ):
        import mlflow.pyfunc

        loader = Path(scratch, f"{_LOADER_NAME}.py")
        model = Path(scratch, "model")
        loader.write_text(_LOADER)
        mlflow.pyfunc.save_model(
            str(model), _LOADER_NAME, data_path=str(folder), code_paths=[str(loader)], pip_requirements=requirements
        )
        client = store.client
        client.log_artifacts(run_id, str(model), "model")
        try:
            client.create_registered_model(name)
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"{client.get_run(run_id).info.artifact_uri}/model"
        version = client.create_model_version(name, source, run_id, tags)
    return f"models:/{name}/{version.version}"
