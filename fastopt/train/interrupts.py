"""Holds Ctrl-C back until the training state is consistent."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# The command line makes SIGTERM act as Ctrl-C.
_SIGNALS = signal.SIGINT, signal.SIGTERM


class Interrupts:
    """The handler of Ctrl-C for a whole run: setting one for each epoch would slow tiny ones.

    A handler that the program has set itself is left alone.
    """

    _pressed: list[bool] | None = None

    def __enter__(self) -> None:
        main = threading.current_thread() is threading.main_thread()
        found = {number: signal.getsignal(number) for number in _SIGNALS if main}
        self._earlier = {
            number: handler
            for number, handler in found.items()
            if handler is signal.default_int_handler
            or (isinstance(handler, Interrupts) and handler._pressed is None)  # a run in a callback
        }
        for number in self._earlier:
            signal.signal(number, self)

    def __exit__(self, *_: Any) -> None:
        for number, handler in self._earlier.items():
            if signal.getsignal(number) is self:
                signal.signal(number, handler)

    def __call__(self, *_: Any) -> None:
        if self._pressed is None or self._pressed:
            raise KeyboardInterrupt
        self._pressed.append(True)

    @contextmanager
    def deferred(self) -> Iterator[list[bool]]:
        """Yields a list that becomes non-empty on Ctrl-C; the end of the block then raises.

        A second Ctrl-C raises at once.
        """
        self._pressed = pressed = list[bool]()
        try:
            yield pressed
        finally:
            self._pressed = None
        if pressed:
            raise KeyboardInterrupt
