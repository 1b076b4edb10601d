import pytest

from tickcast.engine.threads import get_num_threads, set_num_threads


@pytest.fixture(autouse=True)
def one_thread():
    """Each test starts on one thread, and leaves the count as it found it."""
    before = get_num_threads()
    set_num_threads(1)
    yield
    set_num_threads(before)
