"""Image folders as people really keep them, read one batch at a time."""

import json
import os
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from PIL import Image, ImageOps

from pipeline.cache import cached, digest, file_digest
from pipeline.data.image_preprocessing import Preprocessor
from pipeline.errors import UserError
from pipeline.settings import Settings

_EXTENSIONS = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".jfif", ".avif"}


@dataclass(frozen=True, eq=False)
class ImageFolder:
    key: str  # the setting that names it
    root: Path
    files: list[Path]
    class_folders: list[str]  # empty ones too; none if the images lie loose
    settings: Settings

    def class_of(self, file: Path) -> str | None:
        parts = file.relative_to(self.root).parts
        return parts[0] if len(parts) > 1 else None

    @cached_property
    def file_digests(self) -> list[str]:
        """By content. They are read again whenever a file's size, place or times have changed."""
        stamps = [(str(file), *_stamp(file)) for file in self.files]

        def fill(entry: Path) -> None:
            (entry / "digests.json").write_text(json.dumps([_digest_if_readable(file) for file in self.files]))

        return json.loads((cached(self.settings, "images", stamps, fill) / "digests.json").read_text())

    @property
    def digest(self) -> str:
        return digest(self.file_digests)

    def batches(
        self, preprocessor: Preprocessor, size: int, order: Sequence[int] | None = None
    ) -> Iterator[tuple[list[int], torch.Tensor]]:
        """Which files each batch holds, and the batch. Unreadable files are left out."""
        indices, tensors, any_read = [], [], False
        for index in range(len(self.files)) if order is None else order:
            if (image := read_image(self.files[index])) is None:
                continue
            indices.append(index)
            tensors.append(preprocessor.apply(image))
            any_read = True
            if len(tensors) == size:
                yield indices, torch.stack(tensors)
                indices, tensors = [], []
        if tensors:
            yield indices, torch.stack(tensors)
        if not any_read:
            raise UserError(f"None of the images in {self.key}={self.root} can be read. Check the files.")

    def shuffled(self, seed: int) -> list[int]:
        return random.Random(seed).sample(range(len(self.files)), len(self.files))


def open_folder(key: str, text: str, settings: Settings) -> ImageFolder:
    root = settings.path(text)
    if not root.is_dir():
        raise UserError(f"{key}={text}: there is no folder {root}. Paths start from the folder you run in.")
    files = sorted(_images_under(root, set()))
    if not files:
        raise UserError(f"{key}={text} holds no images. Give a folder of JPEG or PNG files, or of folders of them.")
    has_classes = any(file.parent != root for file in files)
    class_folders = sorted(
        path.name for path in root.iterdir() if has_classes and path.is_dir() and _is_shown(path.name)
    )
    if settings.data.limit and settings.data.limit < len(files):
        # At random, since the first files would all be of the first classes.
        files = sorted(random.Random(0).sample(files, settings.data.limit))
    return ImageFolder(key, root, files, class_folders, settings)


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
    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # converting would clip it to white
                image = image.convert("I").point(lambda value: value / 257)
            return image.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
