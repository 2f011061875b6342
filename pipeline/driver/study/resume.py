"""Finding the cells that have a finished result already, on disk or in the store."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pipeline.core.cache import digest, package_version
from pipeline.core.errors import UserError
from pipeline.core.identity import Identity
from pipeline.core.results.race import RACE_FILES, Race, read_race
from pipeline.core.results.result import Result
from pipeline.core.results.result_file import RESULT_FILE, read_result
from pipeline.core.settings.values import written_values
from pipeline.driver.analysis.standings import configurations_by_machine
from pipeline.driver.config.grid import JobSpec
from pipeline.driver.study.preflight import Content
from pipeline.driver.tracking.reading import Reader
from pipeline.driver.tracking.upload import settle, upload

# Packages whose code is part of the model, or of measuring it.
_PACKAGES = ("inference-pipeline", "torch", "torchvision", "timm", "transformers", "torch-pruning", "onnx", "numpy")
# Environment variables that begin so set threads, kernels or the allocator.
_SPEED_VARIABLES = (
    "OMP_",
    "GOMP_",
    "KMP_",
    "MKL_",
    "DNNL_",
    "ONEDNN_",
    "ATEN_",
    "MALLOC_",
    "LD_PRELOAD",
    "NVIDIA_TF32",
)


def cell_key(cell: JobSpec, content: Content | None) -> str | None:
    """What a finished result must share with the cell to stand for it. None if its content is unknown.

    On a cluster the node is not known beforehand, so what the launcher is asked for stands for the hardware.
    """
    if content is None:
        return None
    versions = [*map(package_version, _PACKAGES), *content.plug_ins]
    where = {key: value for key, value in cell.launcher.items() if not key.endswith(("timeout_min", "parallelism"))}
    environment = {k: v for k, v in os.environ.items() if k.startswith(_SPEED_VARIABLES)} | dict(cell.environment)
    return digest(written_values(cell.settings.plain()), where, environment, content.digest, versions)[:32]


def races_on_disk(sweep_folder: Path) -> Iterator[Race]:
    """The races of this sweep's folder and of those beside it. A damaged file is passed over."""
    for file in sorted(f for depth in ("", "*/") for f in sweep_folder.parent.glob(f"*/{depth}{RACE_FILES}")):
        with suppress(UserError):  # it will be run again
            yield read_race(file)


def finished(wanted: Mapping[str, Identity], sweep_folder: Path, reader: Reader | None) -> Iterator[Result]:
    """For each cell key, at most one result that is done and has this identity.

    A job that was skipped, or met too busy a machine, is tried again, since the cause may be gone.
    What reached the disk but not the store is uploaded.
    """

    def stands_for_its_cell(result: Result | None) -> bool:
        if result is None or result.outcome != "done" or result.identity is None or result.cell not in wanted:
            return False
        if result.was_too_busy:
            return False
        return not result.identity.changes(wanted[str(result.cell)])

    on_disk = {}
    for file in sorted(f for depth in ("*", "*/*") for f in sweep_folder.parent.glob(f"{depth}/{RESULT_FILE}")):
        with suppress(UserError):  # a damaged result is no result
            if stands_for_its_cell(result := read_result(file)):
                on_disk[result.cell] = file
    reusable = []
    for key in wanted:
        found = read_result(on_disk[key]) if key in on_disk else None
        if reader:
            store = reader.store
            if found:
                upload(store, found, on_disk[key].parent)
            for run in store.search({"cell": key}):
                if run.info.status == "RUNNING":
                    settle(store, run)
                elif run.info.status == "FINISHED":
                    found = found or (stored if stands_for_its_cell(stored := reader.result_or_warn(run)) else None)
                    reader.read_races(run)
        if found:
            reusable.append(found)
    # Beside quiet jobs, one that other work slowed throughout can turn out not to count either.
    for configurations in configurations_by_machine(reusable).values():
        for configuration in configurations:
            yield from (result for result in configuration.results if configuration.scale.has_measured(result.id))
