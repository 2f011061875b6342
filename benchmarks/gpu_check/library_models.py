"""Tiny models of transformers for three tasks, with samples for each. It runs in a worker."""

from pathlib import Path

from tests.support.tiny_hf import save, sentences, write_images, write_lines


def write(name: str, folder: Path) -> str:
    """Save the model into a folder of its name, and return the path of its samples."""
    if not (folder / name).exists():
        save(name, folder / name)
        if name == "yolos":
            write_images(folder / "photos", 8)
    if name == "yolos":
        return str(folder / "photos")
    column = "prompt" if name == "llama" else "text"
    return write_lines(folder / f"{name}.jsonl", [{column: text} for text in sentences(16)])
