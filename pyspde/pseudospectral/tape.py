"""Arrays laid end to end for fortran/tape.f90, and the calls that a kernel makes to Python."""

import ctypes
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, aligned_zeros
from ..noise import padded

_REQUEST = ctypes.CFUNCTYPE(None, ctypes.c_int64)


class Tape:
    """It holds the kernel's scratch space too, so it serves one thread."""

    def __init__(self) -> None:
        self._integers: list[ArrayLike] = []
        self._pieces: list[tuple[slice, Floats]] = []
        self._length = 0

    def integer(self, *numbers: int) -> None:
        self._integers.append(numbers)

    def integer_array(self, array: ArrayLike) -> None:
        self._integers += [[np.size(array)], np.ravel(array)]

    def zeros(self, size: int) -> slice:
        """Where the array will stand in `reals`."""
        self.integer(size)
        where = slice(self._length, self._length + size)
        self._length += padded(size)
        return where

    def real_array(self, array: ArrayLike) -> slice:
        where = self.zeros(np.size(array))
        self._pieces.append((where, np.ravel(array)))
        return where

    def link(self) -> None:
        """Leave room for the address of a Python function, and for the sign that it answered."""
        self._address = sum(map(np.size, self._integers))
        self.integer(0)
        self._answered = self.real_array([1.0])

    def finish(self) -> None:
        self.integers = np.concatenate([np.asarray(part, np.int64) for part in self._integers])
        self.reals = aligned_zeros(self._length)
        for where, array in self._pieces:
            self.reals[where] = array
        self._pieces = []

    @contextmanager
    def answering(self, answer: Callable[[int], None]) -> Iterator[None]:
        """Within this, a kernel may call `answer`. What that raises is raised when it returns."""
        answered, errors = self.reals[self._answered], []

        # ctypes would swallow a Ctrl-C that is raised on entering a function, before any `try`.
        def listen() -> Generator[None, int]:
            try:
                while True:
                    answer((yield))
                    answered[0] = 1
            except GeneratorExit:
                raise
            except BaseException as error:
                errors.append(error)
            yield

        next(listener := listen())
        function = _REQUEST(listener.send)
        self.integers[self._address] = ctypes.cast(function, ctypes.c_void_p).value
        answered[0] = 1
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            listener.close()
        if errors:
            raise errors[0]
