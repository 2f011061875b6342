"""An open-loop client and a batcher over an export, sharing no code with the product.

python client.py EXPORT TABLE RATE SECONDS prints the 99th percentile of the latencies in milliseconds.
"""

import csv
import json
import queue
import random
import sys
import threading
import time
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer


def requests_of(folder: Path, table: str, names: list[str]) -> list[list[np.ndarray]]:
    tokenizer = Tokenizer.from_file(str(next(folder.rglob("tokenizer.json"))))
    tokenizer.no_padding()
    with Path(table).open() as file:
        encoded = [tokenizer.encode(row["sentence"]) for row in csv.DictReader(file, delimiter="\t")]
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return [[np.array(getattr(text, fields[name])) for name in names] for text in encoded]


def padded(rows: tuple[np.ndarray, ...]) -> np.ndarray:
    batch = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for target, row in zip(batch, rows, strict=True):
        target[: len(row)] = row
    return batch


def main(folder: Path, table: str, rate: float, seconds: float) -> None:
    sys.path.insert(0, str(folder))
    from load import load

    manifest, predict = json.loads((folder / "manifest.json").read_text()), load()
    requests, server = requests_of(folder, table, list(manifest["inputs"])), manifest["server"]
    waiting, latencies, ready = queue.SimpleQueue(), [], threading.Barrier(server["streams"] + 1)

    def serve() -> None:
        for size in [*range(1, server["largest_batch"] + 1)] * 2:
            predict(*map(padded, zip(*random.sample(requests, size), strict=True)))
        ready.wait()
        while True:
            taken = [waiting.get()]
            while len(taken) < server["largest_batch"]:
                try:
                    taken.append(waiting.get_nowait())
                except queue.Empty:
                    break
            predict(*map(padded, zip(*(request for _, request in taken), strict=True)))
            now = time.perf_counter()
            latencies.extend(now - due for due, _ in taken)

    for _ in range(server["streams"]):
        threading.Thread(target=serve, daemon=True).start()
    ready.wait()
    due, count = time.perf_counter(), round(rate * seconds)
    for _ in range(count):
        due += random.expovariate(rate)
        time.sleep(max(due - time.perf_counter(), 0))
        waiting.put((due, random.choice(requests)))
    while len(latencies) < count:
        time.sleep(0.1)
    print(1000 * np.percentile(latencies, 99))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), float(sys.argv[4]))
