"""Finding the cells that have a finished result already, on disk or in the store."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.analysis.cells import cell_of
from pipeline.cache import digest, package_version
from pipeline.config.grid import Cell
from pipeline.errors import UserError
from pipeline.results.race import RACE_FILES, Race, read_race
from pipeline.results.result import RESULT_FILE, Result, read_result
from pipeline.study.preflight import Content
from pipeline.tracking.reading import Reader
from pipeline.tracking.upload import settle, upload

# Libraries whose code is part of the model.
_MODEL_CODE = ("torch", "torchvision", "timm", "transformers")


def cell_key(cell: Cell, content: Content | None) -> str | None:
    """What a finished result must share with the cell to stand for it. None if its content is unknown.

    On a cluster the node is not known beforehand, so what the launcher is asked for stands for the hardware.
    """
    if content is None:
        return None
    versions = [*map(package_version, _MODEL_CODE), *content.plug_ins]
    where = {key: value for key, value in cell.launcher.items() if not key.endswith(("timeout_min", "parallelism"))}
    return digest(sorted(cell_of(cell.settings.plain()).items()), content.digest, sorted(where.items()), versions)[:32]


def races_on_disk(sweep_folder: Path) -> Iterator[Race]:
    """The races of this sweep's folder and of those beside it. A damaged file is passed over."""
    for file in sorted(f for depth in ("", "*/") for f in sweep_folder.parent.glob(f"*/{depth}{RACE_FILES}")):
        with suppress(UserError):  # it will be run again
            yield read_race(file)


def finished(keys: Sequence[str | None], sweep_folder: Path, reader: Reader | None) -> Iterator[Result]:
    """At most one finished result for each key. Whatever reached the disk but not the store is uploaded on the way."""
    wanted, on_disk = set(filter(None, keys)), {}
    for file in sorted(f for depth in ("*", "*/*") for f in sweep_folder.parent.glob(f"{depth}/{RESULT_FILE}")):
        with suppress(UserError):  # a damaged result is no result
            if (result := read_result(file)).cell in wanted and result.outcome != "failed":
                on_disk[result.cell] = file
    for key in dict.fromkeys(filter(None, keys)):
        found = read_result(on_disk[key]) if key in on_disk else None
        if reader:
            store = reader.store
            if found:
                upload(store, found, on_disk[key].parent)
            for run in store.search({"cell": key}):
                if run.info.status == "RUNNING":
                    settle(store, run)
                elif run.info.status == "FINISHED":
                    found = found or reader.result_or_warn(run)
                    reader.read_races(run)
        if found:
            yield found
