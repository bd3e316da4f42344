"""What every test of another process needs: ports for it, and a way to wait for it."""

import contextlib
import socket
import time


def free_ports(count):
    """Held together, so that no two are the same."""
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def free_port():
    return free_ports(1)[0]


def wait_for(condition, seconds=30, what="", every=0.05):
    """The first true value of `condition()`. The limit is there to end a failure, not to time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds}s for {what or condition}"
        time.sleep(every)
    return value
