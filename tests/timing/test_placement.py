import os
import sys
import threading

import pytest

from pipeline.measure.placement import kept_apart

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)


@pytest.fixture
def start_thread():
    """A function that starts a sleeping thread, and returns its id."""
    done = threading.Event()

    def start():
        thread = threading.Thread(target=done.wait)
        thread.start()
        return thread.native_id

    yield start
    done.set()


def test_threads_get_cores_of_their_own_and_then_all_of_them_back(start_thread):
    cores, other = os.sched_getaffinity(0), start_thread()
    with kept_apart([other]):
        ours, theirs = os.sched_getaffinity(0), os.sched_getaffinity(other)
        started_meanwhile = start_thread()
    assert ours.isdisjoint(theirs) and ours | theirs == cores
    assert [os.sched_getaffinity(thread) for thread in (0, other, started_meanwhile)] == [cores] * 3


def test_more_threads_than_cores_are_left_to_the_scheduler(start_thread):
    cores = os.sched_getaffinity(0)
    with kept_apart([start_thread() for _ in cores]):
        assert os.sched_getaffinity(0) == cores
