"""The thread that makes all of a rank's exchanges, in order, while training goes on.

Before each exchange the ranks swap a short header. A rank that has failed says so there, whatever
the others were about to exchange, so an error never leaves them waiting. A rank that is busy with
something else says that every second, so only one that is gone can run into the timeout.
"""

import builtins
import json
import queue
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from fastopt.data.mapping import FileChangedError
from fastopt.models.errors import DataError
from fastopt.train.errors import DivergenceError

Job = Callable[[np.ndarray], Any]

_BUSY, _FAILED, _LEAVING = -1, -2, -3  # any other header starts with a hash of its job's name
_PULSE_SECONDS = 1.0
_OUR_ERRORS = {kind.__name__: kind for kind in (DataError, DivergenceError, FileChangedError)}


class LostRankError(ConnectionError):
    @classmethod
    def after(cls, cause: BaseException) -> "LostRankError":
        return cls(
            "lost contact with another rank: it was killed or stopped, or its network is down. "
            f"Start all ranks again to carry on from any checkpoint. Torch says: {cause}"
        )


class _Errand(NamedTuple):
    header: tuple[float, float, float]
    job: Job
    future: Future[Any]
    complaint: bytes = b""


def _complaint(error: BaseException) -> bytes:
    kinds = [kind.__name__ for kind in type(error).__mro__]
    return json.dumps([kinds, str(error), getattr(error, "step", None)], default=str).encode()


def _error_from(complaint: bytes, rank: int) -> BaseException:
    """Of the nearest class that every rank is sure to have."""
    kinds, message, step = json.loads(complaint)
    known = (_OUR_ERRORS.get(name) or getattr(builtins, name, None) for name in kinds)
    kind = next(
        kind
        for kind in known
        if isinstance(kind, type)
        and issubclass(kind, BaseException)
        and not issubclass(kind, UnicodeError | BaseExceptionGroup)  # they need more arguments
    )
    name = "" if kind.__name__ == kinds[0] else f"{kinds[0]}: "
    error = kind(f"on rank {rank}: {name}{message or kinds[0]}")
    if isinstance(error, DivergenceError):
        error.step = step
    return error


class Courier:
    """Leaving its block waits for every rank, and raises the error of the first that has failed."""

    def __init__(
        self,
        stack: Callable[[np.ndarray], np.ndarray],
        gather: Callable[[bytes, np.ndarray], list[bytes]],
    ) -> None:
        self._stack, self._gather = stack, gather
        self._errands: queue.SimpleQueue[_Errand] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="fastopt ranks", daemon=True)
        self._error: BaseException | None = None

    @property
    def is_cut_off(self) -> bool:
        return isinstance(self._error, LostRankError)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        complaint = b"" if error is None else _complaint(error)
        header = _FAILED if complaint else _LEAVING, len(complaint), 0
        self._errands.put(_Errand(header, lambda notes: None, Future(), complaint))
        self._thread.join()
        if error is None and self._error:
            raise self._error

    def submit(self, job: Job, first: float, second: float) -> Future[Any]:
        header = zlib.crc32(job.__name__.encode()), first, second
        self._errands.put(errand := _Errand(header, job, Future()))
        return errand.future

    def _serve(self) -> None:
        errand = None
        while True:
            try:
                errand = errand or self._errands.get(timeout=_PULSE_SECONDS)
            except queue.Empty:
                errand = None
            try:
                self._error = self._error or self._attempt(errand)
            except BaseException as error:  # the ranks are no longer in step
                self._error = LostRankError.after(error)
            if errand and self._error:
                errand.future.set_exception(self._error)
            if errand and errand.future.done():
                if errand.header[0] in (_FAILED, _LEAVING):
                    return
                errand = None

    def _attempt(self, errand: _Errand | None) -> BaseException | None:
        """Does the errand if every rank is ready for it. Returns any error that they agree on."""
        headers = self._stack(np.array(errand.header if errand else (_BUSY, 0, 0), np.float64))
        kinds, notes = headers[:, 0], headers[:, 1:]
        if (failed := kinds == _FAILED).any():
            complaints = self._gather(errand.complaint if errand else b"", notes[:, 0] * failed)
            return _error_from(complaints[first := int(failed.argmax())], first)
        if errand is None or (kinds == _BUSY).any():
            return None
        if (kinds != kinds[0]).any():
            return RuntimeError("the ranks are out of step: all must make the same call")
        errand.future.set_result(errand.job(notes))
        return None
