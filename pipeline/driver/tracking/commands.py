"""Commands of this tool that lead to a store, to be pasted into a shell."""

import shlex
from collections.abc import Mapping, Sequence

from pipeline.core.redaction import redact
from pipeline.core.results.result import Result
from pipeline.core.settings.sections import TrackingSettings
from pipeline.driver.report.cards import ExportCommand
from pipeline.driver.tracking.store import Store


def command_line(*words: object) -> str:
    """Return this tool's command with these arguments, quoted so that a shell takes users' text literally."""
    return shlex.join(["python", "-m", "pipeline", *map(str, words)])


def store_words(store: Store) -> list[str]:
    """Return the flags that point another command at this store and experiment."""
    uri = [] if store.location.is_default else ["--tracking-uri", redact(store.location.uri)]
    return [*uri, *_experiment_words(store.experiment)]


def export_commands(store: Store | None, run_ids: Mapping[str, str], flags: Sequence[str] = ()) -> ExportCommand:
    """Return a function from a job to the command that exports it. `run_ids` goes by result id.

    `flags` lead to the same decision again. A job that is in no store yet is found by its name, once it is uploaded.
    """

    def command(result: Result) -> str:
        if store and result.id in run_ids:
            return command_line("export", run_ids[result.id], *flags, *store_words(store))
        export = command_line("export", result.name, "--sweep", result.sweep, *_experiment_words(result.experiment))
        return f"{command_line('sync', '.')}\n{export}"

    return command


def serving_command(store: Store, model_uri: str) -> str:
    """Return MLflow's command that serves a registered model on loopback, with the packages that are installed."""
    serve = ["mlflow", "models", "serve", "-m", model_uri, "--env-manager", "local", "--port", "5001"]
    return f"MLFLOW_TRACKING_URI={shlex.quote(redact(store.location.uri))} {shlex.join(serve)}"


def _experiment_words(name: str) -> list[str]:
    """Return the flag that selects this experiment, or nothing for the default one."""
    return [] if name == TrackingSettings.experiment else ["--experiment", name]
