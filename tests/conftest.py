"""Fixtures and settings that all tests share."""

import signal

import matplotlib
import pytest
from forestrs import _native
from hypothesis import settings
from matplotlib import pyplot

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def ctrl_c():
    """Makes SIGINT raise KeyboardInterrupt, even in a background job where it is ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def instruction_sets():
    """Gives a generator function that forces each of this CPU's instruction sets in turn."""

    def force_each():
        for name in _native.instruction_sets():
            _native.force_instruction_set(name)
            yield name

    yield force_each
    _native.force_instruction_set(_native.instruction_sets()[-1])


@pytest.fixture
def threads_and_instructions(instruction_sets):
    """Gives a generator function that yields values for `n_jobs`.

    It yields 1 with each instruction set forced in turn, and then 2 and 5.
    """

    def thread_counts():
        for _ in instruction_sets():
            yield 1
        yield from (2, 5)

    return thread_counts
