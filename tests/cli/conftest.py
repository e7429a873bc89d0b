import signal

import pytest


@pytest.fixture(autouse=True)
def heeding_ctrl_c():
    """A shell starts a background job with Ctrl-C ignored, and the command respects that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
