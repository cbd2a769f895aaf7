"""The scheduler on a simulated clock, with more workers than any test machine has."""

import heapq
import itertools

import numpy as np

from pyspde.study.manifest import CaseRecord, Manifest
from pyspde.study.results import Results
from pyspde.study.schedule import Schedule


def empty_results(cases, replications):
    records = tuple(CaseRecord(str(case), {}, {}, {"sigma": 1.0}) for case in range(cases))
    results = Results(Manifest("", replications, records, 1))
    results.is_predicted[:] = True
    return results


def play(schedule, costs, speeds, handling):
    """The tasks in order and the time they take, if rank zero needs ``handling`` for each."""
    tasks, order = [], itertools.count()
    events = [(0.0, next(order), worker, None) for worker in range(len(speeds))]
    now = 0.0
    while events:
        time, _, worker, done = heapq.heappop(events)
        now = max(now, time) + handling
        if done:
            schedule.timed(done.case, done.count, done.count * costs[done.case] / speeds[worker])
        if task := schedule.take():
            tasks.append(task)
            end = now + task.count * costs[task.case] / speeds[worker]
            heapq.heappush(events, (end, next(order), worker, task))
    return tasks, now


def test_each_missing_row_is_handed_out_once_and_the_longest_first():
    results = empty_results(3, 500)
    results.status[np.random.default_rng(1).random((3, 500)) < 0.3] = 0
    costs = [1e-4, 0.1, 1e-2]
    tasks, _ = play(Schedule(results, costs, 4), costs, [1] * 4, 0)
    times_run = np.zeros((3, 500), int)
    for task in tasks:
        times_run[task.case, task.first : task.first + task.count] += 1
    np.testing.assert_array_equal(times_run, results.status < 0)
    assert [case for case, _ in itertools.groupby(task.case for task in tasks)] == [1, 2, 0]


def test_a_wrong_guess_of_the_cost_does_not_make_long_tasks():
    tasks, _ = play(Schedule(empty_results(1, 1000), [1e-6], 2), [0.3], [1, 1], 0)
    assert max(task.count for task in tasks) == 3


def test_a_thousand_unequal_workers_stay_busy_on_unequal_cases():
    costs, speeds = [0.003, 0.03, 0.3, 3.0], np.linspace(0.5, 1.5, 1024).tolist()
    replications = round(600 * 1024 / sum(costs))
    schedule = Schedule(empty_results(4, replications), [cost / 3 for cost in costs], 1024)
    _, seconds = play(schedule, costs, speeds, handling=3e-4)
    assert 600 / seconds > 0.95
