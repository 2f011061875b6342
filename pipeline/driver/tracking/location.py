"""Finding the MLflow store that a URI, a path or the environment names."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from pipeline.core.errors import UserError
from pipeline.core.redaction import redact, remember

DEFAULT_FILE = "mlflow.db"
_SQLITE = "sqlite:///"


@dataclass(frozen=True, repr=False)
class Location:
    """A store's URI. Printing it hides the credentials."""

    uri: str
    file: Path | None = None  # Only a SQLite store has a file.

    def __str__(self) -> str:
        return str(self.file) if self.file else redact(self.uri)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_default(self) -> bool:
        return self.uri == locate(None).uri


def locate(uri: str | None) -> Location:
    """Return the store's location: this URI or path, or else MLFLOW_TRACKING_URI, or else mlflow.db here."""
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_FILE
    remember(uri)
    if uri.startswith(_SQLITE):
        path, mark, query = uri.removeprefix(_SQLITE).partition("?")
        return _sqlite_location(Path(unquote(path)), mark + query)
    if uri.startswith("databricks") or ("://" in uri and not uri.startswith("file:")):
        try:
            _ = urlsplit(uri).port
        except ValueError:
            raise UserError("The tracking URI is malformed. Percent-encode any / # ? or @ in its password.") from None
        return Location(uri.rstrip("/"))
    if uri.endswith((".db", ".sqlite", ".sqlite3")) and not uri.startswith("file:"):
        return _sqlite_location(Path(uri))
    if re.search(r"@|:\d+(/|$)", uri) and not uri.startswith("file:"):
        raise UserError(f"The tracking URI {redact(uri)} has no scheme. Put http:// or its database's before it.")
    raise UserError(
        f"{redact(uri)} would be a file store, which MLflow no longer supports. Use sqlite:///mlflow.db or a "
        "server's URL; `mlflow migrate-filestore` converts an old mlruns folder."
    )


def _sqlite_location(path: Path, query: str = "") -> Location:
    file = path.expanduser().absolute()
    # SQLAlchemy URL-decodes the path, and MLflow does not; so encode no more than must be.
    encoded = "".join(quote(char) if char in "%?" else char for char in file.as_posix())
    return Location(f"{_SQLITE}{encoded}{query}", file)
