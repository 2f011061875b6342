"""Keeping each result: on disk first, then in the store. Trouble with either must not cost a measurement."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.core.results.result import Result
from pipeline.core.results.result_file import RESULT_FILE, read_result, write_result
from pipeline.driver.study.jobs import save
from pipeline.driver.tracking.store import Store, check_it_still_answers
from pipeline.driver.tracking.upload import upload


class DiskTrouble(Exception):
    """A result cannot be saved. The sweep stops, since further jobs would be measured only to be lost."""


@dataclass
class ResultWriter:
    """Saves each result and uploads it. Once an upload has failed, later ones wait until `catch_up`."""

    store: Store | None
    warn: Callable[[str], None]
    # The store lacks the results of these folders.
    pending_uploads: list[Path] = field(default_factory=list)

    def keep(self, result: Result, folder: Path) -> None:
        """Save the result, and upload it if the store works. Raises DiskTrouble if it cannot be saved."""
        try:
            self._keep(result, folder)
        except KeyboardInterrupt:
            # Saving and uploading can both be repeated, and a second Ctrl-C still ends them.
            self._keep(result, folder)
            raise

    def _keep(self, result: Result, folder: Path) -> None:
        try:
            if not (folder / RESULT_FILE).exists():
                save(result, folder)
        except OSError as error:
            raise DiskTrouble(f"{folder} cannot be written: {error.strerror}. {self._rescue(result)}") from None
        # A store that hangs would cost every job its time-out, so once it has failed it waits until the end.
        if self.pending_uploads or not self._try_upload(result, folder, warn=True):
            self.pending_uploads.append(folder)

    def catch_up(self) -> None:
        """Upload what is pending, in order, until the store fails again."""
        while self.pending_uploads:
            folder = self.pending_uploads[0]
            if not self._try_upload(read_result(folder), folder, warn=False):
                return
            del self.pending_uploads[0]

    def _try_upload(self, result: Result, folder: Path | None, warn: bool) -> bool:
        """Upload the result if there is a store. Return False if the upload failed."""
        try:
            if self.store:
                check_it_still_answers(self.store)
                upload(self.store, result, folder)
        except UserError as error:
            if warn:
                self.warn(f"{error} The sweep goes on, and keeps its results on disk.")
            return False
        return True

    def _rescue(self, result: Result) -> str:
        """Try to keep the result in the store or in a temporary folder, and return a sentence on where it is."""
        if self.store and self._try_upload(result, None, warn=False):
            return "The last result is in the store."
        with suppress(OSError):
            elsewhere = Path(tempfile.mkdtemp(prefix="pipeline-result-"))
            write_result(result, elsewhere)
            return f"The last result is in {elsewhere}; `python -m pipeline sync` uploads it."
        return "The last result is only in the table."
