"""Finding the jobs that have a finished result already, on disk or in the store."""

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

# The code of these packages is part of the model, or of measuring it.
_PACKAGES = ("inference-pipeline", "torch", "torchvision", "timm", "transformers", "torch-pruning", "onnx", "numpy")
# Environment variables with these prefixes set threads, kernels or the allocator.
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


def resume_key(spec: JobSpec, content: Content | None) -> str | None:
    """Return the key that a finished result must have to stand for the job, or None if its content is unknown.

    On a cluster the node is not known beforehand, so what the launcher is asked for stands for the hardware.
    """
    if content is None:
        return None
    versions = [*map(package_version, _PACKAGES), *content.plug_ins]
    where = {key: value for key, value in spec.launcher.items() if not key.endswith(("timeout_min", "parallelism"))}
    environment = {name: value for name, value in os.environ.items() if name.startswith(_SPEED_VARIABLES)}
    environment |= dict(spec.environment)
    return digest(written_values(spec.settings.plain()), where, environment, content.digest, versions)[:32]


def races_on_disk(sweep_folder: Path) -> Iterator[Race]:
    """Yield the races in this sweep's folder and in the folders beside it. A damaged file is passed over."""
    for file in _files_of_all_sweeps(sweep_folder, RACE_FILES):
        with suppress(UserError):  # The race of a damaged file will be run again.
            yield read_race(file)


def finished(wanted: Mapping[str, Identity], sweep_folder: Path, reader: Reader | None) -> Iterator[Result]:
    """Yield, for each wanted key, at most one result that is done and has the identity that is wanted.

    A job that was skipped, or met too busy a machine, is tried again, since the cause may be gone.
    What reached the disk but not the store is uploaded.
    """

    def is_reusable(result: Result | None) -> bool:
        if result is None or result.outcome != "done" or result.identity is None or result.cell not in wanted:
            return False
        if result.was_too_busy:
            return False
        return not result.identity.changes(wanted[str(result.cell)])

    on_disk = {}
    for file in _files_of_all_sweeps(sweep_folder, RESULT_FILE):
        with suppress(UserError):  # A damaged result counts as no result.
            result = read_result(file)
            if is_reusable(result):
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
                    if not found:
                        stored = reader.result_or_warn(run)
                        if is_reusable(stored):
                            found = stored
                    reader.read_races(run)
        if found:
            reusable.append(found)
    # Beside quiet jobs, one that other work slowed throughout can turn out not to count either.
    for configurations in configurations_by_machine(reusable).values():
        for configuration in configurations:
            yield from (result for result in configuration.results if configuration.scale.has_measured(result.id))


def _files_of_all_sweeps(sweep_folder: Path, pattern: str) -> list[Path]:
    """Return the matching files in this sweep's folder, the folders beside it and their subfolders, sorted."""
    parent = sweep_folder.parent
    return sorted([*parent.glob(f"*/{pattern}"), *parent.glob(f"*/*/{pattern}")])
