"""Keeps a stop signal from ending the process between a provider's reply and its being saved."""

import atexit
import faulthandler
import os
import selectors
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Trap:
    """Takes the place of one signal's handler, and only notes that the signal has arrived.

    A signal mask covers one thread, so any other thread would still receive the signal, and
    `signal.signal` works only in the main thread. `faulthandler.register` is the one call in
    the standard library that replaces a handler from any thread. It writes a stack trace when
    the signal comes. We send that to a pipe, and look only at whether the pipe is empty.

    A helper process that outlives the signal would be plainer, but it would lose grants: when a
    container's main program ends, the kernel kills every other process in it.
    """

    def __init__(self, number: signal.Signals) -> None:
        self.number = number
        self._handler = signal.getsignal(number)
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)
        faulthandler.register(number, self._write_end, all_threads=False)

    def has_fired(self) -> bool:
        with selectors.PollSelector() as selector:
            selector.register(self._read_end, selectors.EVENT_READ)
            return bool(selector.select(0))

    def remove(self) -> bool:
        """Put the program's handler back, and return whether the signal came."""
        # If the program has installed another handler meanwhile, that one must stay.
        if signal.getsignal(self.number) == self._handler:
            faulthandler.unregister(self.number)
        fired = self.has_fired()
        os.close(self._read_end)
        os.close(self._write_end)
        return fired


class _Guard:
    """Counts the requests in flight in this process, and holds the signals while there are any."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._in_flight = 0
        self._traps: list[_Trap] = []

    def enter(self) -> None:
        with self._changed:
            # New requests wait behind a signal, so that a busy program still stops.
            self._changed.wait_for(lambda: not any(trap.has_fired() for trap in self._traps))
            if not self._traps:
                wanted = (each for each in STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN)
                self._traps.extend(map(_Trap, wanted))
            self._in_flight += 1

    def leave(self) -> None:
        with self._changed:
            self._in_flight -= 1
            if self._in_flight:
                return
            traps, self._traps = self._traps, []
            self._changed.notify_all()
            for number in [trap.number for trap in traps if trap.remove()]:
                os.kill(os.getpid(), number)

    def wait_until_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._in_flight)

    def reset_in_child(self) -> None:
        """A forked child inherits the traps, but not the threads that would remove them."""
        for trap in self._traps:
            trap.remove()
        self._changed, self._in_flight, self._traps = threading.Condition(), 0, []


_guard = _Guard()
# Without this, a program that ends normally would cut off a request in a daemon thread.
atexit.register(_guard.wait_until_idle)
os.register_at_fork(after_in_child=_guard.reset_in_child)


@contextmanager
def stop_signals_held() -> Iterator[None]:
    """Deliver SIGINT, SIGTERM and SIGHUP only after the block. Any thread may use this."""
    _guard.enter()
    try:
        yield
    finally:
        _guard.leave()


@contextmanager
def stop_signals_noted(stop: threading.Event | None = None) -> Iterator[None]:
    """Handle stop signals for a command, which would ignore them by default as process 1.

    With `stop`, a signal sets that event and lets the block finish. Without it, a signal ends
    the block. In both cases the process then ends as the signal would have ended it.
    """
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        if stop is None:
            raise SystemExit(128 + number)
        if len(received) == 1:
            stop.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, handle)
        for number in STOP_SIGNALS
        if in_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
            raise SystemExit(128 + received[0])
