"""Where the time of one run went."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """``seconds`` runs from the ranks' meeting to the written results, so leaves out start-up.

    ``busy_seconds`` is the time inside tasks, summed over threads; the rest is waiting.
    ``serial_seconds`` is the time that rank zero took to read and write the folder, and
    ``seconds_per_task`` its processor time to receive, save and replace another rank's task.
    """

    ranks: int
    threads: int
    replications: int
    tasks: int
    seconds: float
    busy_seconds: float
    serial_seconds: float
    seconds_per_task: float | None
    peak_bytes: list[int]

    @property
    def waiting(self) -> float:
        """The share of the threads' time that was spent outside tasks."""
        return 1 - self.busy_seconds / (self.threads * self.seconds)
