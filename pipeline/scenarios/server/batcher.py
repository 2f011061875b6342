"""A dynamic batcher: a free stream takes the waiting requests, up to the largest batch, and waits for no more."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import perf_counter

from pipeline.scenarios.server.model_server import Answer, ModelServer

# A request is its id and the index of its sample.
Request = tuple[int, int]
# This callback gets the ids of requests that have ended, and their answers, or None if they were given up.
Complete = Callable[[Sequence[int], Sequence[Answer] | None], None]
# While the server is idle, one stream looks for a request this often. A core that sleeps for longer is slow to wake.
POLL_S = 0.0001


class Batcher:
    """A request queue. Each request submitted before `close` is completed exactly once, whatever the model does."""

    def __init__(self, server: ModelServer, complete: Complete) -> None:
        self._server = server
        self._complete = complete
        self._queue: SimpleQueue[Request | None] = SimpleQueue()
        self._give_up_at = math.inf
        self._failed = False
        self._closing = threading.Lock()
        self._polling = threading.Lock()
        self._busy_streams: set[int] = set()
        self.batch_sizes: list[int] = []
        # This many requests were waiting when the batcher was closed.
        self.backlog = 0

    def submit(self, ids: Sequence[int], indices: Sequence[int]) -> None:
        """Queue these requests."""
        for request in zip(ids, indices, strict=True):
            self._queue.put(request)

    def close(self, patience_s: float) -> None:
        """Signal that no more requests will come. Those that still wait after `patience_s` are given up."""
        self.backlog = self._queue.qsize()
        self._give_up_at = perf_counter() + patience_s
        with self._closing:
            self._queue.put(None)
            if self._failed:
                self._give_up_all()

    def serve(self) -> None:
        """Answer requests until it is closed. Raises what the model raises, at once."""
        self._server.streams.each(self._serve_in)

    def _serve_in(self, stream: int) -> None:
        """Answer batches in this stream until the queue ends or the model fails in any stream."""
        while not self._failed:
            requests = self._next_batch()
            if not requests:
                break
            ids, indices = zip(*requests, strict=True)
            answers = None
            self._busy_streams.add(stream)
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
                self._busy_streams.remove(stream)

    def _next_batch(self) -> list[Request]:
        """Wait for a request, and return it with those behind it, up to a full batch. At the end, return none."""
        requests = []
        request = self._wait_for_request()
        with suppress(Empty):
            while request is not None:
                requests.append(request)
                if len(requests) == self._server.largest_batch:
                    return requests
                request = self._queue.get_nowait()
            # None marks the end, and goes back on the queue because every stream must see it.
            self._queue.put(None)
        return requests

    def _wait_for_request(self) -> Request | None:
        """Return the next entry of the queue. It polls only while that takes no time from a call of the model."""
        if self._polling.acquire(blocking=False):
            try:
                while not self._busy_streams:
                    with suppress(Empty):
                        return self._queue.get(timeout=POLL_S)
            finally:
                self._polling.release()
        return self._queue.get()

    def _give_up_all(self) -> None:
        """Complete every waiting request without an answer, and mark the end of the queue."""
        with suppress(Empty):
            while True:
                if request := self._queue.get_nowait():
                    self._complete([request[0]], None)
        self._queue.put(None)
