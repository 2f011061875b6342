"""A copy of a table or a folder with only the samples that `data.limit` keeps, for the user's own evaluation."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.core.errors import UserError
from pipeline.core.text_files import COMPRESSIONS, encoding_of, text_lines
from pipeline.data.columns import Wanted
from pipeline.data.folders import files_under
from pipeline.data.raw_dataset import limited
from pipeline.data.table_files import PARQUET, SUFFIXES, format_of, open_table


@contextmanager
def excerpt_of(path: Path, limit: int | None, wanted: Wanted, encoding: str | None) -> Iterator[Path]:
    """Give the path of a copy with a seeded choice of `limit` samples, or with no limit the path itself.

    The copy lies among links to the original's neighbours, so that paths which start from it still lead to them.
    """
    if not limit:
        yield path
        return
    with TemporaryDirectory() as scratch:
        copy = Path(scratch, path.name)
        for neighbour in set(path.parent.iterdir()) - {path}:
            Path(scratch, neighbour.name).symlink_to(neighbour)
        is_table = path.is_file() and format_of(path) in SUFFIXES and path.suffix.lower() not in COMPRESSIONS
        if path.is_dir():
            is_copied = _copy_folder(path, copy, limit, wanted.modality.extensions)
        elif is_table and format_of(path) in PARQUET:
            is_copied = _copy_parquet(path, copy, limit)
        else:
            is_copied = is_table and _copy_lines(path, copy, limit, wanted, encoding)
        if not is_copied:
            raise UserError(
                f"data.limit cannot choose among the samples of {path.name} for data.evaluate. It takes Parquet, a "
                "table with one row a line, or a folder of only images or clips. Drop it, and choose in your function."
            )
        yield copy


def _copy_folder(folder: Path, copy: Path, limit: int, extensions: Container[str]) -> bool:
    """Link the chosen files into the copy. Return False if there are none, or a table may list the others."""
    files = sorted(files_under(folder, extensions))
    if not files or next(files_under(folder, SUFFIXES), None):
        return False
    for index in limited(len(files), limit):
        link = copy / files[index].relative_to(folder)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(files[index])
    return True


def _copy_parquet(file: Path, copy: Path, limit: int) -> bool:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(file)
    pyarrow.parquet.write_table(table.take(list(limited(len(table), limit))), copy)
    return True


def _copy_lines(file: Path, copy: Path, limit: int, wanted: Wanted, encoding: str | None) -> bool:
    """Write the header and the chosen lines to the copy. Return False unless each line below the header is one row."""
    table = open_table(file, wanted.header_names, encoding)
    if table.encoding is None:
        return False
    rows = sum(1 for _ in table.rows)
    encoding = encoding_of(file, encoding)
    header_lines = sum(bool(line.strip()) for line in text_lines(file, encoding)) - rows
    if header_lines not in (0, 1):
        return False
    kept = {*range(header_lines), *(header_lines + index for index in limited(rows, limit))}
    filled = (line for line in text_lines(file, encoding) if line.strip())
    with copy.open("w", encoding=encoding, newline="") as lines:
        lines.writelines(line for number, line in enumerate(filled) if number in kept)
    return True
