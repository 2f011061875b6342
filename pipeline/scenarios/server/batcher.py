"""A dynamic batcher: a free stream takes the waiting requests, up to the largest batch, and waits for no more."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import perf_counter

from pipeline.scenarios.server.model_server import Answer, ModelServer

Request = tuple[int, int]  # its id, and its sample's index
# Is given the ids of requests that have ended, and their answers; or None, if they were given up.
Complete = Callable[[Sequence[int], Sequence[Answer] | None], None]


class Batcher:
    """Every request that is submitted before `close` is completed exactly once, whatever the model does."""

    def __init__(self, server: ModelServer, complete: Complete) -> None:
        self._server, self._complete = server, complete
        self._queue: SimpleQueue[Request | None] = SimpleQueue()
        self._give_up_at = math.inf
        self._failed, self._closing = False, threading.Lock()
        self.batch_sizes: list[int] = []
        self.backlog = 0  # of requests, when it was closed

    def submit(self, ids: Sequence[int], indices: Sequence[int]) -> None:
        """Queue these requests."""
        for request in zip(ids, indices, strict=True):
            self._queue.put(request)

    def close(self, patience_s: float) -> None:
        """No more will come. Those that still wait after `patience_s` are given up."""
        self.backlog, self._give_up_at = self._queue.qsize(), perf_counter() + patience_s
        with self._closing:
            self._queue.put(None)
            if self._failed:
                self._give_up_all()

    def serve(self) -> None:
        """Answer requests until it is closed. Raises what the model raises, at once."""
        self._server.streams.each(self._serve_in)

    def _serve_in(self, stream: int) -> None:
        while not self._failed and (requests := self._next_batch()):
            ids, indices = zip(*requests, strict=True)
            answers = None
            try:
                if perf_counter() < self._give_up_at:
                    answers = self._server.answer(stream, indices)
                    self.batch_sizes.append(len(ids))
            except BaseException:
                with self._closing:
                    self._failed = True
                    self._give_up_all()
                raise
            finally:
                self._complete(ids, answers)

    def _next_batch(self) -> list[Request]:
        requests, request = [], self._queue.get()
        with suppress(Empty):
            while request is not None:
                requests.append(request)
                if len(requests) == self._server.largest_batch:
                    return requests
                request = self._queue.get_nowait()
            self._queue.put(None)  # the end, which every stream must see
        return requests

    def _give_up_all(self) -> None:
        with suppress(Empty):
            while True:
                if request := self._queue.get_nowait():
                    self._complete([request[0]], None)
        self._queue.put(None)
