"""What a study will give and cost, and what a wanted precision takes, without simulating."""

import math
from collections.abc import Mapping
from typing import Any

from pyspde.checks import unknown
from pyspde.errors import InputError
from pyspde.progress import Progress
from pyspde.study.case import Case
from pyspde.study.content import digest
from pyspde.study.study import Study

Row = dict[str, Any]

MODE_FACTORS = (0.5, 1, 2)
MOST_FRAMES = 10**12
CLOSE_ENOUGH = 1.02


def predict(study: Study) -> list[Row]:
    """A row for each case and parameter. The time is a rough figure, and the memory a thread's."""
    rows = []
    with Progress(len(study.cases), "plan") as progress:
        for case in study.cases:
            cost, regimes = _cost(case, study), case.experiment().regimes()
            for name, sd in _predicted(case).items():
                true = case.record.truth[name]
                rows.append(
                    {**case.record.swept, "parameter": name, "true": true, "predicted_sd": sd}
                    | {"identified_by": ", ".join(regimes.get(name, ()))}
                    | cost
                )
            progress.advance()
    return rows


def requirements(study: Study, precision: Mapping[str, float]) -> list[Row]:
    """The shortest record whose standard errors are within ``precision``, to about 2%.

    Each case is tried with half, all and twice its modes along each axis.
    """
    for name, wanted in precision.items():
        for case in study.cases:
            if name not in case.record.truth:
                raise unknown("estimated parameter", name, list(case.record.truth))
        if not 0 < wanted < math.inf:
            raise InputError(f"the precision of {name} is {wanted}. Give a positive number.")
    trials = {}
    for case in study.cases:
        others = {k: v for k, v in case.record.content.items() if k != "simulate.steps"}
        for factor in MODE_FACTORS:
            modes = _scaled(case.settings["model"]["modes"], factor)
            trials[digest(others | {"model.modes": modes})] = case, modes, factor
    rows = []
    with Progress(len(trials), "plan") as progress:
        for case, modes, factor in trials.values():
            row = {k: v for k, v in case.record.swept.items() if k != "simulate.steps"}
            changes = {"model.modes": modes}
            if hidden := case.settings["simulate"].get("modes"):
                changes["simulate.modes"] = _scaled(hidden, factor)
            try:
                rows.append(row | changes | _shortest(case.varied(changes), precision, study))
            except InputError as error:
                rows.append(row | changes | {"note": str(error)})
            progress.advance()
    return rows


def _shortest(case: Case, precision: Mapping[str, float], study: Study) -> Row:
    """Search on the number of observed frames, keeping the answer bracketed."""
    simulate = case.settings["simulate"]
    every = simulate.get("every", 1)
    too_few, enough, frames = 1, math.inf, max(2, simulate["steps"] // every)
    best: Row = {}
    previous: tuple[int, float] | None = None
    while True:
        trial = case.varied({"simulate.steps": frames * every})
        predicted = _predicted(trial)
        if any(math.isnan(predicted[name]) for name in precision):
            return {"note": "no prediction: the model is too large, or a parameter unidentifiable"}
        excess = max(predicted[name] / wanted for name, wanted in precision.items())
        if excess <= 1:
            enough = frames
            best = {"simulate.steps": frames * every, "duration": frames * every * simulate["dt"]}
            best |= {f"sd({name})": predicted[name] for name in precision} | _cost(trial, study)
        else:
            too_few = frames
        if enough <= max(too_few * CLOSE_ENOUGH, too_few + 1):
            return best
        if too_few >= MOST_FRAMES:
            return {"note": f"out of reach within {MOST_FRAMES:.0e} observations"}
        # Errors fall as a power of the length: 1/2 in the end, and less while a start decays.
        power = 0.5
        if previous and 0 < excess < math.inf:
            power = math.log(previous[1] / excess) / math.log(frames / previous[0])
        previous = (frames, excess) if 0 < excess < math.inf else None
        guess = frames * min(excess, 1e6) ** (1 / max(power, 0.05))
        margin = math.sqrt(CLOSE_ENOUGH)
        lowest = max(too_few + 1, too_few * margin)
        frames = math.ceil(min(max(guess, lowest), enough / margin, enough - 1, MOST_FRAMES))


def _predicted(case: Case) -> dict[str, float]:
    return dict(zip(case.record.truth, case.experiment().predicted_sd().tolist(), strict=True))


def _cost(case: Case, study: Study) -> Row:
    hours = case.seconds * study.manifest.replications / 3600
    return {"core_hours": float(f"{hours:.2g}"), "memory_mb": math.ceil(case.memory / 1e6)}


def _scaled(modes: Any, factor: float) -> Any:
    if isinstance(modes, list):
        return [_scaled(count, factor) for count in modes]
    return math.ceil(modes * factor)
