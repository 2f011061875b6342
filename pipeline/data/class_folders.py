"""Folders of images or of audio clips, which lie loose or in a folder for each class."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.cache import digest
from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.data.columns import unused_labels_note
from pipeline.data.dataset import NO_LABEL, Labels
from pipeline.data.folders import content_digests, files_under, is_shown
from pipeline.data.labels import map_folders
from pipeline.data.modalities import modality_of
from pipeline.data.raw_dataset import RawDataset, limited
from pipeline.workload import Workload
from pipeline.workload.model_info import TaskTraits

# Files with these suffixes, beside images or clips, are likely to hold their labels.
_ANNOTATIONS = (".json", ".jsonl", ".xml", ".csv", ".tsv", ".txt")


class ClassFolders(RawDataset):
    """A folder of images or audio clips, in which the first folder below the root names a file's class."""

    def __init__(self, name: str, root: Path, workload: Workload, data: DataSettings, project: Project) -> None:
        modality = modality_of(workload.source.processor)
        files = sorted(files_under(root, modality.extensions))
        if not files:
            raise UserError(f"{name} {modality.no_files_message}")
        super().__init__(name, workload, data, project)
        self._root = root
        # A folder's name cannot say where anything is in an image.
        self._has_classes = any(file.parent != root for file in files) and not workload.source.task.finds_boxes
        self._files = [files[index] for index in limited(len(files), data.limit)]
        if name.startswith("data.eval") and not data.evaluate:
            self.notes = [*self.notes, *self._notes_on_unused_labels(workload.source.task)]

    @property
    def key(self) -> tuple[object, ...]:
        return digest(self.sample_digests()), self._encoder.key

    def __len__(self) -> int:
        return len(self._files)

    def item(self, index: int) -> Any:
        return self._files[index]

    def sample(self, index: int) -> Any:
        return self._encoder.decode(self.item(index))

    def labels(self, outputs: int, known_classes: Sequence[str]) -> Labels | None:
        if not self._has_classes:
            return None
        folders = [file.relative_to(self._root).parts[0] if file.parent != self._root else None for file in self._files]
        all_folders = self._class_folders()
        used = sorted({folder for folder in folders if folder})
        mapping, how = map_folders(used, all_folders, self.model_classes(outputs, known_classes))

        def labels_by(outputs_by_folder: dict[str, int], mapped_by: str) -> Labels:
            classes = np.array([outputs_by_folder[folder] if folder else NO_LABEL for folder in folders])
            return Labels(classes, mapped_by, names={output: name for name, output in outputs_by_folder.items()})

        # ImageFolder sorts even numbers as text, 10 before 2, and a model that it trained has learnt that order.
        text_order = {name: index for index, name in enumerate(all_folders)}
        is_ambiguous = (
            how == "number" and len(text_order) == outputs and any(text_order[name] != mapping[name] for name in used)
        )
        other_reading = labels_by(text_order, "sorted order") if is_ambiguous else None
        return replace(labels_by(mapping, how), other_reading=other_reading)

    def target(self, index: int) -> Any:
        parts = self._files[index].relative_to(self._root).parts
        return parts[0] if len(parts) > 1 and self._has_classes else None

    def class_count(self) -> int | None:
        return len(self._class_folders()) if self._has_classes else None

    def sample_name(self, index: int) -> str:
        return str(self._files[index].relative_to(self._root))

    def sample_digests(self) -> list[str]:
        return self._digests

    def _notes_on_unused_labels(self, task: TaskTraits) -> list[str]:
        """Return a note if the folder has class folders or a file of annotations that will not be read."""
        if self._has_classes and not task.label_columns:
            return [unused_labels_note("the class folders", self.name, task)]
        annotations = None if self._has_classes else next(files_under(self._root, _ANNOTATIONS), None)
        if annotations is None:
            return []
        is_beside_an_image = annotations.stem in {file.stem for file in self._files} or annotations.suffix != ".txt"
        if task.finds_boxes and task.table_form and is_beside_an_image and annotations.suffix != ".csv":
            raise UserError(
                f"{self.name} has annotations such as {annotations.name}, but not in COCO's format. Convert them, or "
                f"move them away to do without labels. {task.table_form.advice(task)}"
            )
        return [
            f"The file {annotations.name} in {self.name} was not read, so the samples count as unlabelled. "
            "For labels, give a table of file names and labels as data.eval, or set data.evaluate."
        ]

    def _class_folders(self) -> list[str]:
        """Return the sorted names of the class folders, including the empty ones."""
        return sorted(path.name for path in self._root.iterdir() if path.is_dir() and is_shown(path.name))

    @cached_property
    def _digests(self) -> list[str]:
        return content_digests(self._files, self._cache)
