"""Images with boxes: a COCO JSON file, a table with a column of `objects`, or the targets of a torch dataset."""

import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError, some
from pipeline.core.text_files import read_json
from pipeline.data.folders import files_under
from pipeline.data.forms.form import Misfit, TableForm, unquoted
from pipeline.data.modalities import IMAGES
from pipeline.data.table_files import MAX_JSON_MB, Row, TableFile, format_of, with_rows

_CATEGORY_KEYS = ("category_id", "category", "categories", "labels", "label", "class")


class Boxes(TableForm):
    """A form whose targets have `boxes` as x, y, width and height, and for each its `labels` and whether it is `crowd`.

    A label is a name or a number. COCO's also have the `names` of their numbers, and the `size` of the image.
    """

    def file_in(self, path: Path) -> Path | None:
        if not path.is_dir():
            return None
        found = sorted(file for file in files_under(path, (".json",)) if _is_coco(file))
        if len(found) > 1:
            names = some([str(file.relative_to(path)) for file in found])
            raise UserError(f"{path.name} holds several files of annotations ({names}). Give the path of one.")
        return found[0] if found else None

    def open(self, path: Path, names: Container[str], encoding: str | None) -> TableFile:
        if format_of(path) != ".json" or not _is_coco(path):
            return super().open(path, names, encoding)
        return with_rows(_coco_rows(read_json(path, encoding, MAX_JSON_MB), path.parent))

    def target_of(self, label: Any) -> Any:
        label = unquoted(label)
        if label is None or label == "":
            return None
        try:
            if label == []:
                label = {"bbox": [], "labels": []}
            elif isinstance(label, list):  # There is an object for each box, as in COCO's annotations.
                columns = {key: [one[key] for one in label] for key in ("bbox", *_CATEGORY_KEYS) if key in label[0]}
                label = columns | {"iscrowd": [one.get("iscrowd") or 0 for one in label]}
            if "boxes" in label:  # torchvision gives corners.
                boxes = [[x, y, right - x, bottom - y] for x, y, right, bottom in label["boxes"]]
            else:
                boxes = [[float(x), float(y), float(width), float(height)] for x, y, width, height in label["bbox"]]
            labels = next(label[key] for key in _CATEGORY_KEYS if key in label)
            crowd = label.get("iscrowd") or [0] * len(boxes)
            rows = list(zip(boxes, map(str, labels), map(int, crowd), strict=True))
        except (KeyError, TypeError, ValueError, AttributeError, StopIteration):
            raise Misfit("has labels that are not boxes of four numbers, each with a category") from None
        target = {key: [row[place] for row in rows] for place, key in enumerate(("boxes", "labels", "crowd"))}
        return target | {key: label[key] for key in ("names", "size") if key in label}


def _is_coco(file: Path) -> bool:
    """Return whether a JSON file begins as COCO's do, in UTF-8 or UTF-16. A compressed one is taken for such."""
    with file.open("rb") as content:
        start = content.read(2**16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    has_a_section = any(name in start for name in (b'"images"', b'"annotations"', b'"categories"'))
    is_json_lines = b"}\n{" in start.replace(b"\r", b"")
    return file.suffix.lower() != ".json" or (start.startswith(b"{") and has_a_section and not is_json_lines)


def _coco_rows(document: Any, folder: Path) -> Iterator[Row]:
    """Yield a row for each image of a COCO document, in the order of their ids."""
    locate = _locator(folder)
    try:
        names = {str(category["id"]): str(category["name"]) for category in document.get("categories", ())}
        by_image = defaultdict(list)
        for annotation in document.get("annotations", ()):
            by_image[str(annotation["image_id"])].append(annotation)
        for image in sorted(document["images"], key=lambda image: image["id"]):
            annotations = by_image[str(image["id"])]
            objects = {
                "bbox": [annotation["bbox"] for annotation in annotations],
                "category_id": [annotation["category_id"] for annotation in annotations],
                "iscrowd": [annotation.get("iscrowd") or 0 for annotation in annotations],
                "names": [names.get(str(annotation["category_id"])) for annotation in annotations],
                "size": [image.get("width"), image.get("height")],
            }
            yield {"file_name": locate(image["file_name"]), "objects": objects if document.get("annotations") else None}
    except KeyError as error:
        raise Misfit(f"looks like a COCO file, but something in it lacks {error}") from None
    except (TypeError, AttributeError):
        raise Misfit("looks like a COCO file, but has no lists of images, annotations and categories") from None


def _locator(folder: Path) -> Callable[[str], str]:
    """Return a function that finds an image's path from the folder of the annotations.

    Tools put the images beside that file, below it, or beside its folder. The nearest one of the right name is taken.
    """

    @cache
    def by_name(root: Path) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for file in files_under(root, IMAGES.extensions):
            files[file.name].append(file)
        return files

    def locate(name: str) -> str:
        given = Path(name.replace("\\", "/"))
        if (folder / given).is_file():
            return name
        for root in [folder, folder.parent] if folder.name.lower().startswith(("annot", "label")) else [folder]:
            files = by_name(root).get(given.name, [])
            files = [file for file in files if file.parts[-len(given.parts) :] == given.parts] or files
            if len(files) > 1:
                raise UserError(
                    f"The annotations' image {name} could be {some([str(file) for file in sorted(files)])}. "
                    "Put the annotations into the folder of their own images."
                )
            if files:
                return os.path.relpath(files[0], folder)
        return name

    return locate
