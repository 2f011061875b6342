"""Image folders as people really keep them, read one batch at a time."""

import json
import os
import random
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from pipeline.cache import digest, file_digest
from pipeline.data.dataset import NO_LABEL, Dataset, Labels
from pipeline.data.image_augmentation import random_views
from pipeline.data.image_preprocessing import preprocessor_for
from pipeline.data.labels import map_folders
from pipeline.errors import UserError
from pipeline.project import Project
from pipeline.settings.sections import DataSettings
from pipeline.tensors import Inputs, bind_module, map_tensors, tensors_in, with_tensors
from pipeline.workload import Workload

_EXTENSIONS = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".jfif", ".avif"}


class ImageFolder(Dataset):
    """Images that lie loose, or in a folder for each class."""

    described_as = "a folder of images"
    holds = staticmethod(Path.is_dir)

    def __init__(self, name: str, root: Path, workload: Workload, data: DataSettings, project: Project) -> None:
        self.name, self._root, self._cache = name, root, project.cache
        files = sorted(_images_under(root, set()))
        if not files:
            raise UserError(f"{name} holds no images. Give a folder of JPEG or PNG files, or of folders of them.")
        if len(tensors := tensors_in(workload.inputs)) != 1:
            raise UserError(f"{name} gives one tensor, and the model takes {len(tensors)}. Use data.evaluate.")
        self._has_classes = any(file.parent != root for file in files)
        # At random, since the first files would all be of the first classes.
        self._files = sorted(random.Random(0).sample(files, min(data.limit or len(files), len(files))))
        self._class_list = project.path(data.classes) if data.classes else None
        self._nesting = workload.inputs
        self._preprocessor = preprocessor_for(workload.source, tuple(tensors[0].shape[1:]), data.transform, project)
        if workload.source.checkpoint_sha256 and not data.transform:
            self.notes = ["Images were preprocessed as is usual for this architecture; data.transform overrides that."]

    @property
    def key(self) -> tuple[object, ...]:
        return digest(self.sample_digests()), self._preprocessor.key

    def __len__(self) -> int:
        return len(self._files)

    def sample(self, index: int) -> Inputs | None:
        image = read_image(self._files[index])
        return None if image is None else with_tensors(self._nesting, [self._preprocessor.apply(image)[None]])

    def labels(self, outputs: int, known_classes: Sequence[str]) -> Labels | None:
        if not self._has_classes:
            return None
        folders = [file.relative_to(self._root).parts[0] if file.parent != self._root else None for file in self._files]
        with_empty_ones = self._class_folders()
        used = sorted(set(filter(None, folders)))
        mapping, how = map_folders(used, with_empty_ones, outputs, known_classes, self._class_list)
        guessed = "Class folders were numbered in sorted order, as ImageFolder does; data.classes overrides that."

        def classes(by_folder: dict[str, int]) -> NDArray[np.int64]:
            return np.array([by_folder[folder] if folder else NO_LABEL for folder in folders])

        # ImageFolder sorts even numbers as text, 10 before 2, and a model that it trained has learnt that order.
        as_text = {name: index for index, name in enumerate(with_empty_ones)}
        is_ambiguous = how == "number" and len(as_text) == outputs and any(as_text[f] != mapping[f] for f in used)
        other = Labels(classes(as_text), "sorted order") if is_ambiguous else None
        return Labels(classes(mapping), how, [guessed] if how == "sorted order" else [], other)

    def class_count(self) -> int | None:
        return len(self._class_folders()) if self._has_classes else None

    def _class_folders(self) -> list[str]:
        return sorted(path.name for path in self._root.iterdir() if path.is_dir() and _is_shown(path.name))

    def sample_name(self, index: int) -> str:
        return str(self._files[index].relative_to(self._root))

    def sample_digests(self) -> list[str]:
        return self._digests

    def augment(self, model: torch.nn.Module) -> Callable[[Inputs], Inputs]:
        views = random_views(lambda images: bind_module(model, with_tensors(self._nesting, [images]))())
        return lambda inputs: map_tensors(views, inputs)

    @cached_property
    def _digests(self) -> list[str]:
        """By content. They are read again whenever a file's size, place or times have changed."""
        stamps = [(str(file), *_stamp(file)) for file in self._files]

        def fill(entry: Path) -> None:
            (entry / "digests.json").write_text(json.dumps([_digest_if_readable(file) for file in self._files]))

        return json.loads((self._cache.entry("images", stamps, fill) / "digests.json").read_text())


def _images_under(folder: Path, above: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link that leads back up
        return
    for entry in list(os.scandir(folder)):
        if _is_shown(entry.name) and entry.is_dir():
            yield from _images_under(Path(entry), above | {real})
        elif _is_shown(entry.name) and Path(entry).suffix.lower() in _EXTENSIONS:
            yield Path(entry)


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "__pycache__", "@eaDir")


def _stamp(file: Path) -> tuple[int, ...]:
    status = file.stat() if file.exists() else file.lstat()
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _digest_if_readable(file: Path) -> str:
    try:
        return file_digest(file)
    except OSError:
        return f"unreadable {file}"


def read_image(file: Path) -> Image.Image | None:
    """The image upright and in 8-bit RGB, or None if it cannot be read."""
    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # converting would clip it to white
                image = image.convert("I").point(lambda value: value / 257)
            return image.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
