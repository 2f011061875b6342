"""Opening an MLflow store, with a clear message for each way in which that can fail."""

import glob
import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pipeline.core import temporarily
from pipeline.core.cache import digest
from pipeline.core.errors import UserError, one_line
from pipeline.core.files import make_ignored_folder
from pipeline.core.redaction import redact
from pipeline.driver.tracking.location import Location
from pipeline.driver.tracking.view import RUNS_IN_VIEW, VIEW_TAG, view_state

PAGE_SIZE = 1000
# By default one call to a stopped server blocks for four minutes. These wait out a busy one for about 7 s.
_PATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_ANSWER_WITHIN_S = 4


@dataclass(frozen=True)
class Store:
    """One experiment of a store."""

    location: Location
    client: Any
    experiment: str
    experiment_id: str

    def search(self, tags: dict[str, str], *, also: str = "", limit: int | None = None) -> list[Any]:
        """Return the runs that have these tags and pass the MLflow filter `also`, newest first."""
        terms = [f"tags.`{key}` = {literal(value)}" for key, value in tags.items()]
        if also:
            terms.append(also)
        query = " and ".join(terms)
        runs = []
        token = None
        with store_errors(self.location):
            while True:
                page = self.client.search_runs(
                    [self.experiment_id], query, max_results=limit or PAGE_SIZE, page_token=token
                )
                runs += page
                if limit or not page.token:
                    return runs
                token = page.token


def literal(text: str) -> str:
    """Return the text as a string for MLflow's filters, which have no escapes, only a choice of quotes."""
    if "\\" in text or ("'" in text and '"' in text):
        raise UserError(f"MLflow cannot search for {text}. Check the name.")
    return f'"{text}"' if "'" in text else f"'{text}'"


def open_store(location: Location, experiment: str, *, create: bool) -> Store:
    """Open one experiment of the store. With `create`, a missing SQLite store or experiment is made."""
    if find_spec("mlflow") is None:
        raise UserError("MLflow is not installed. Install it, or add tracking.enabled=false and `sync` later.")
    if location.file and not create and not location.file.is_file():
        raise UserError(f"There is no store at {location}. Run a sweep in this folder first, or give --tracking-uri.")
    for name, value in _PATIENCE.items():
        os.environ.setdefault(name, value)
    with store_errors(location):
        _check_it_answers(location)
        from mlflow import MlflowClient

        # Its warnings can hold the URI, and what matters in them comes as an exception too.
        for name in ("mlflow", "alembic", "urllib3"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        with _creation_lock(location, create):
            if location.file and create and not location.file.exists():
                _create_sqlite(location)
            client = MlflowClient(location.uri, location.uri)
            return Store(location, client, experiment, _experiment_id(client, location, experiment, create))


@contextmanager
def one_uploader(location: Location, say: Callable[[str], None]) -> Iterator[None]:
    """Hold a lock so that a user's `sync`s to one store take turns, since each would upload what both lack."""
    name = f"inference-pipeline-sync-{digest(location.uri, str(Path.home()))[:16]}.lock"
    lock = FileLock(Path(tempfile.gettempdir(), name))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say("Waiting for another sync to this store")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _creation_lock(location: Location, create: bool) -> AbstractContextManager[Any]:
    """Return a lock if a SQLite store may be created, since processes that create one together crash."""
    if not (location.file and create):
        return nullcontext()
    location.file.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(f"{location.file}.lock")


def _create_sqlite(location: Location) -> None:
    """Create the store under another name and then rename it, since a half-created store cannot be opened."""
    from mlflow import MlflowClient

    assert location.file
    for leftover in location.file.parent.glob(f"{glob.escape(location.file.name)}.*.partial*"):
        leftover.unlink()
    # The name is new each time, since MLflow remembers which stores it has set up.
    suffix = f".{secrets.token_hex(4)}.partial"
    uri = location.uri.partition("?")[0] + suffix
    # Without a pool, no connection stays open.
    with temporarily.environment_variable("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool"):
        MlflowClient(uri, uri).search_experiments(max_results=1)
    location.file.with_name(location.file.name + suffix).replace(location.file)


def _check_it_answers(location: Location) -> None:
    """Contact the server or database once, and raise if it is down. MLflow would retry for minutes."""
    if location.is_server:
        import requests

        try:
            requests.get(f"{location.uri}/health", timeout=_ANSWER_WITHIN_S)
        except requests.exceptions.SSLError:
            return  # The server answered, and MLflow has its own settings for certificates.
    elif not location.file and not location.uri.startswith("databricks"):
        import sqlalchemy

        patience = {"connect_timeout": _ANSWER_WITHIN_S} if location.uri.startswith(("postgres", "mysql")) else {}
        sqlalchemy.create_engine(location.uri, connect_args=patience, poolclass=sqlalchemy.NullPool).connect().close()


def _experiment_id(client: Any, location: Location, name: str, create: bool) -> str:
    """Return the experiment's id. With `create`, make it if it is missing."""
    from mlflow.exceptions import MlflowException

    experiment = client.get_experiment_by_name(name)
    if experiment is None and not create:
        names = ", ".join(other.name for other in client.search_experiments(max_results=20))
        raise UserError(f"{location} has no experiment {name}. Give --experiment one of: {names}.")
    if experiment is None:
        # Artifacts go beside the database, so that a later command finds them wherever it is run from.
        artifacts = (location.file.parent / "mlartifacts").as_uri() if location.file else None
        if location.file:
            make_ignored_folder(location.file.parent / "mlartifacts")
        try:
            return client.create_experiment(name, artifacts, {VIEW_TAG: view_state()})
        except MlflowException:  # Another process may have created it first.
            experiment = client.get_experiment_by_name(name)
            if experiment is None:
                raise
    if experiment.lifecycle_stage == "deleted":
        raise UserError(
            f"The experiment {name} was deleted, and MLflow keeps its name. Choose another with tracking.experiment, "
            f"or restore it: mlflow experiments restore --experiment-id {experiment.experiment_id}"
        )
    return experiment.experiment_id


def check_it_still_answers(store: Store) -> None:
    """Raise UserError within seconds if a server has stopped answering. MLflow would retry each call for a minute."""
    if store.location.is_server:
        with store_errors(store.location):
            _check_it_answers(store.location)


def save_view(store: Store) -> None:
    """Give the experiment the saved view that the link to its runs table opens."""
    view = view_state(store.search({"kind": "job"}, limit=RUNS_IN_VIEW))
    with store_errors(store.location):
        if store.client.get_experiment(store.experiment_id).tags.get(VIEW_TAG) != view:
            store.client.set_experiment_tag(store.experiment_id, VIEW_TAG, view)


@contextmanager
def store_errors(location: Location) -> Iterator[None]:
    """Turn whatever the store raises into a UserError that names the cause and the fix."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(_explain(error, location)) from None


def _explain(error: Exception, location: Location) -> str:
    """Return a message for users that names the likely cause of a store's error, and the fix."""
    text = f"{type(error).__name__} {error}".lower()

    def says(*signs: str) -> bool:
        return any(sign in text for sign in signs)

    if isinstance(error, ImportError) and says("psycopg"):
        return (
            f'{location} needs a driver. Run: pip install "psycopg[binary]"; or, if you have psycopg2, '
            "begin the URI with postgresql+psycopg2://."
        )
    if says("too many 429", "too many 50"):
        return f"{location} is overloaded or failing. Try again later."
    if says("error code 401", "error code 403", "unauthenticated", "permission_denied", "authentication failed"):
        return f"{location} refused the login. Check the URI, or MLFLOW_TRACKING_USERNAME and _PASSWORD."
    if says("connectionerror", "connection refused", "timeout", "timed out", "max retries", "translate host name"):
        return f"{location} does not answer. Start it, or check the address."
    if says("out-of-date database schema", "can't locate revision"):
        return (
            f"{location} was made by another version of MLflow. If by an older one, back it up and run "
            f"`mlflow db upgrade {redact(location.uri)}`; if by a newer one, upgrade MLflow."
        )
    if says("readonly database", "read-only", "permission denied", "unable to open database"):
        return f"{location} cannot be written. Run in a folder that can, or give another tracking URI."
    if says("disk is full", "no space left"):
        return f"The disk of {location} is full. Free some space."
    if says("not a database", "disk image is malformed"):
        return f"{location} is not a SQLite database, or is damaged. Move it away, or give another tracking URI."
    return f"{location} cannot be used ({redact(one_line(error))}). Check the tracking URI."
