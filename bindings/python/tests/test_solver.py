"""The installed module, against closed forms and SciPy."""

import doctest
import math
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import ctmc_solver

REPAIR = np.array([[-1.0, 1.0], [3.0, -3.0]])
ENDLESS = {"constants": {"B": 40}, "method": "power", "precision": 1e-10}


def random_generator(states):
    rng = np.random.default_rng(7)
    rates = rng.random((states, states)) * (rng.random((states, states)) < 0.2) + np.roll(np.eye(states), 1, axis=1)
    return rates - np.diag(rates.sum(axis=1))


def test_the_documented_example():
    failed, attempted = doctest.testmod(ctmc_solver)
    assert attempted and not failed


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dia", "dok", "bsr"])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_every_sparse_layout(kind, layout):
    generator = random_generator(30)
    truth = scipy.linalg.null_space(generator.T)[:, 0]
    solution = ctmc_solver.steady_state(kind(generator).asformat(layout))
    assert np.abs(solution.distribution - truth / truth.sum()).sum() <= solution.total_error + 1e-13
    assert solution.total_error <= 1e-6


@pytest.mark.parametrize(
    "matrix", [REPAIR, np.asfortranarray(REPAIR), REPAIR.astype(np.float32), REPAIR.astype(int), [[0, 1], [3, 0]]]
)
def test_dense_matrices(matrix):
    assert ctmc_solver.steady_state(matrix).distribution == pytest.approx([0.75, 0.25])


def test_transient_has_a_column_for_each_time():
    generator, times = random_generator(20), [2.0, 0.0, 0.5]
    truth = np.array([scipy.linalg.expm(generator * time)[3] for time in times]).T
    solution = ctmc_solver.transient(generator, times, initial=3)
    assert solution.distribution == pytest.approx(truth, abs=1e-6)
    assert np.array_equal(solution.read(5, 8), solution.distribution[5:8])
    assert ctmc_solver.transient(generator, 2.0, initial=np.eye(20)[3]).distribution.shape == (20,)


def test_rewards_and_labels_of_a_matrix():
    chain = ctmc_solver.load(REPAIR, rewards={"cost": [0, 8]}, labels={"up": [True, False]})
    assert ctmc_solver.steady_state(chain)["cost"].value == pytest.approx(2)
    earned = ctmc_solver.transient(chain, [0.5], cumulative=True).values("cost")
    assert earned == pytest.approx([2 * (0.5 - (1 - math.exp(-2)) / 4)])
    assert ctmc_solver.check(chain, 'S>0.7 [ "up" ]').results[0].value is True


def test_absorption_and_passage():
    solution = ctmc_solver.absorption([[0, 1, 3], [0, 0, 0], [0, 0, 0]])
    assert [result.value for result in solution.results] == pytest.approx([0.25, 0.75, 0.25])
    assert solution.distribution == pytest.approx([0.25, 0, 0])
    solution = ctmc_solver.passage(REPAIR, "state=1", [1.0], quantiles=[0.5])
    assert [result.value for result in solution.results] == pytest.approx([1 - math.exp(-1), 1, 1, math.log(2)])


def test_models_and_files(tmp_path: Path):
    constants = {"lambda": 1, "mu": np.float64(3)}
    solution = ctmc_solver.steady_state("example:repair", constants=constants)
    assert solution["up"].lower <= 0.75 <= solution["up"].upper
    assert solution.distribution @ solution.variable("working") == pytest.approx(0.75)

    properties = tmp_path / "repair.props"
    properties.write_text('const double T;\n"fails": P=? [ F<=T "down" ];\n')
    solution = ctmc_solver.check("example:repair", file=properties, constants={**constants, "T": 2})
    assert solution["fails"].value == pytest.approx(1 - math.exp(-2))

    ctmc_solver.generate("example:queue", tmp_path / "queue.ctmc")
    ctmc_solver.export(tmp_path / "queue.ctmc", tmp_path / "queue.npz")
    assert scipy.sparse.load_npz(tmp_path / "queue.npz")[0, 1] == 0.8
    assert ctmc_solver.info("example:line", constants={"B": 99}).states == 16 * 100**3


@pytest.mark.parametrize(
    ("matrix", "word"),
    [
        (np.ones((2, 3)), "square"),
        (np.ones(4), "square"),
        (np.zeros((0, 0)), "state"),
        (REPAIR * 1j, "real"),
        ([[0, -1], [1, 0]], "negative"),
        ([[0, math.nan], [1, 0]], "NaN"),
    ],
)
def test_a_wrong_matrix_is_refused(matrix, word):
    with pytest.raises(ctmc_solver.InputError, match=word):
        ctmc_solver.steady_state(matrix)


def test_errors_are_typed():
    with pytest.raises(FileNotFoundError):
        ctmc_solver.load("absent.sm")
    with pytest.raises(TypeError, match="precison"):
        ctmc_solver.steady_state(REPAIR, precison=1e-9)
    with pytest.raises(ctmc_solver.UnprovedError) as caught:
        ctmc_solver.steady_state([[0, 1], [2, 0]], precision=1e-30)
    assert caught.value.best.distribution == pytest.approx([2 / 3, 1 / 3])


def test_ctrl_c_cancels_and_other_threads_run():
    # A shell starts background jobs with SIGINT ignored, and Python then sets no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    working = threading.Event()

    def interrupt():
        working.wait()
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        ctmc_solver.steady_state("example:line", progress=lambda *_: working.set(), **ENDLESS)


def test_an_exception_from_the_callback_cancels():
    with pytest.raises(ZeroDivisionError):
        ctmc_solver.steady_state("example:line", progress=lambda *_: 1 / 0, **ENDLESS)
