"""How a study can end without finishing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pyspde.errors import InputError, NumericalError


class StudyError(RuntimeError):
    """A study that cannot go on, for a reason other than its settings. Saved work is kept."""


class Interrupted(SystemExit):
    """SIGTERM or SIGUSR1 stopped a study after it had saved its work. The exit status is 75."""

    def __init__(self, status: int = os.EX_TEMPFAIL) -> None:
        super().__init__(status)


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix the message of an error in the input with where it was found."""
    try:
        yield
    except (InputError, NumericalError) as error:
        if not where:
            raise
        raise type(error)(f"{where}: {error}") from error.__cause__
