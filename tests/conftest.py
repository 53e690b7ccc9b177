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
    """Makes SIGINT raise even where it is ignored, as in a shell's background job."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def instruction_sets():
    """Forces each of this CPU's instruction sets in turn."""

    def each():
        for name in _native.instruction_sets():
            _native.force_instruction_set(name)
            yield name

    yield each
    _native.force_instruction_set(_native.instruction_sets()[-1])


@pytest.fixture
def threads_and_instructions(instruction_sets):
    """Yields one thread with each instruction set forced in turn, and then several threads."""

    def each():
        for _ in instruction_sets():
            yield 1
        yield from (2, 5)

    return each
