"""Known cases and independent checks.

Run ``python -m pytest`` to test, or ``python test_ref.py`` to print test vectors for a port.

After the shared helpers come these parts. To find one, search for ``# ppr_ref:`` and so on.

    ppr_ref      the classical loop; the regressor
    ppc_ref      the classifier; classes and their weights
    smooth_ref   the smoothers
    joint_ref    the equations; starts; kinds of data; large tables; standard errors
    linear_ref   gradients and the linear family
    model_ref    the standard form; summary and plot; saving; scikit-learn's protocol
    data_ref     preparing the rows; invariances and awkward input; tables and labels
    The project  the derivation, vendoring and the README; test vectors for ports
"""

import datetime
import inspect
import itertools
import json
import math
import pickle
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import data_ref as da
import joint_ref as jf
import linear_ref as lin
import model_ref as mo
import ppc_ref as pc
import ppr_ref as pr
import smooth_ref as sm
from ppc_ref import ProjectionPursuitClassifier as Classifier
from ppr_ref import ProjectionPursuitRegressor as Regressor

HERE = Path(__file__).parent
MODULES = (da, sm, lin, jf, mo, pr, pc)  # each imports only earlier ones
every_mode = pytest.mark.parametrize("mode", sm.MODES)
both_kinds = pytest.mark.parametrize("kind", [Regressor, Classifier])
rng = np.random.default_rng


def close(actual, expected, tolerance=1e-9):
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def read(name):
    return (HERE / name).read_text(encoding="utf-8")


def python(*arguments, folder=HERE):
    command = [sys.executable, "-X", "utf8", *arguments]
    return subprocess.check_output(command, cwd=folder, encoding="utf-8")


def ridges(X):
    return np.sin(1.5 * X[:, 0] + X[:, 1]) + 0.5 * (X[:, 2] - X[:, 1]) ** 2


def sample(kind=Regressor, n=200, p=4, seed=0):
    """Make features, and a noisy output or two classes."""
    r = rng(seed)
    X = r.normal(size=(n, p))
    y = ridges(X) + 0.2 * r.normal(size=n)
    return X, y if kind is Regressor else (y > 0.7).astype(int)


def output(model, X):
    return model.predict(X) if isinstance(model, Regressor) else model.predict_proba(X)[:, 1]


def log_loss(model, X, y):
    return -np.log(model.predict_proba(X)[model.classes_ == y[:, None]]).mean()


def ridge_solution(X, y, w, penalty):
    """Solve weighted least squares with a penalty matrix, by the normal equations."""
    return np.linalg.solve(X.T * w @ X + penalty, X.T * w @ y)


LOSSES = {
    "one output": (1, False),
    "outputs": (3, False),
    "two classes": (2, True),
    "classes": (3, True),
}
every_loss = pytest.mark.parametrize("case", LOSSES)


def make_data(X, Y, w):
    """Take arrays as prepared rows, in their order."""
    return da.Rows(X=X, Y=Y, w=w, size=w.sum(), counted=np.ones(len(w), bool))


def prepared(X, Y, w=None):
    return da.prepare(X, Y, np.ones(len(X)) if w is None else w).rows


def posed(rows, classes=False, **options):
    loss = pc.LogLoss(0.01) if classes else jf.SquaredLoss()
    defaults = jf.Options(size=None, mode="spline", max_iter=50, tol=0.003, verbose=False)
    return jf.pose(rows, rows, loss, defaults._replace(**options))


def excess(draw, n, seeds=2, **params):
    """Find the share of a signal's variance that fits to its noisy form leave on new rows."""
    shares = []
    for seed in range(seeds):
        X, signal, noise = draw(rng(seed), n + 1000)
        model = Regressor(**params).fit(X[:n], (signal + noise)[:n])
        shares.append(1 - model.score(X[n:], signal[n:]))
    return np.mean(shares)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def numbers(text, columns=None):
    return np.array(text.split(), float).reshape((-1, columns) if columns else -1)


def cosines(found, truth):
    return np.abs(lin.unit(np.array(found)) @ lin.unit(np.array(truth, float)).T).max(axis=0)


def make_table(q=1, classes=False, n=90, p=3, seed=0):
    """Make standardised data with uneven weights and correlated features."""
    r = rng(seed)
    X = r.normal(size=(n, p)) @ (np.eye(p) + 0.3)
    w = r.uniform(0.5, 1.5, n)
    Y = np.transpose([ridges(X), X[:, 0], np.abs(X[:, 1])]) + 0.3 * r.normal(size=(n, 3))
    Y = np.eye(q)[Y[:, :q].argmax(axis=1)] if classes else da.standardise(Y[:, :q], w)[0]
    return make_data(da.standardise(X, w)[0], Y, w * n / w.sum())


def slow_jacobian(f, theta, step=1e-6):
    slopes = [(f(theta + h) - f(theta - h)) / (2 * step) for h in step * np.eye(len(theta))]
    return np.moveaxis(slopes, 0, -1)


def drawn(features, signal, noise):
    """Make a `draw` for `excess` from three functions."""

    def draw(r, n):
        X = features(r, n)
        return X, signal(X), noise(r, X)

    return draw


def normal(p):
    return lambda r, n: r.normal(size=(n, p))


def uniform(p, low, high):
    return lambda r, n: r.uniform(low, high, (n, p))


def even(deviation):
    return lambda r, X: deviation * r.normal(size=len(X))


def wavy(X):
    return X[:, 0] + np.sin(2 * X[:, 1])


def sklearn(module):
    return pytest.importorskip(f"sklearn.{module}")


X_OK, Y_OK = sample(Classifier, n=20)


# ppr_ref: the classical loop


def test_the_example_by_hand():
    def group_means(z, u, w):
        knots = np.unique(z)
        return sm.Curve(knots, np.array([u[z == k].mean() for k in knots]), 0 * knots, 5)

    X = np.array(list(itertools.product([-1.0, 0, 1], repeat=2)))
    rows = make_data(X, X.prod(axis=1)[:, None], np.ones(9))
    loop = pr.Loop(rows=rows, smoother=group_means, max_iter=1, tol=0)
    terms = []
    squares = []
    R = rows.Y
    for a in ([1.0, 1], [1.0, -1]):
        terms.append(pr.smooth_term(loop, R, sm.Term(np.array(a), None, np.ones(1))))
        R = R - terms[-1](X)
        squares.append(np.sum(R**2))
    close(terms[0].curve.values, [1, 0, -2 / 3, 0, 1])
    close(terms[1].curve.values, [-1 / 3, 0, 2 / 9, 0, -1 / 3])
    close(squares, [2 / 3, 8 / 27])

    for smoothings in range(1, 60, 2):  # the first sweep's first smoothing changes nothing
        terms, R, _, _ = pr.backfit(loop, terms, R, pr.smooth_term)
        close(np.sum(R**2), 8 / 27 * (4 / 9) ** smoothings)
    close([term.curve(2) - term.curve(0) for term in terms], [1, -1])
    close(sm.output(np.zeros(1), terms, X), rows.Y)


def test_improving_a_term_takes_the_gauss_newton_step():
    rows = make_table()
    a = np.array([0.6, 0.5, -0.2])
    curve = sm.smooth(np.linspace(-5, 5, 50), np.sin(np.linspace(-5, 5, 50)))
    u = curve(rows.X @ (a + [0.05, -0.1, 0.05])) + 0.01 * rows.Y[:, 0]
    loop = pr.Loop(rows=rows, smoother=lambda z, u, w: curve, max_iter=1, tol=0)
    term = pr.improve_term(loop, u[:, None], sm.Term(a, curve, np.ones(1)))

    z = rows.X @ a
    J = np.mean([curve.slope(z + t) for t in np.arange(-99.5, 100) / 500], axis=0)[:, None] * rows.X
    step = ridge_solution(J, u - curve(rows.X @ a), rows.w, 0)
    close(term.direction, lin.unit(a + step) * np.linalg.norm(a), 1e-7)


def line_smoother(z, u, w):
    knots = np.array([-99.0, 99])
    slope, level = np.polyfit(z, u, 1, w=np.sqrt(w))
    return sm.Curve(knots, level + slope * knots, np.full(2, slope), 2)


def test_backfitting_lines_is_weighted_least_squares():
    rows = make_table()

    def run(max_iter, tol):
        loop = pr.Loop(rows=rows, smoother=line_smoother, max_iter=max_iter, tol=tol)
        terms = [sm.Term(a, sm.flat_curve(0), np.ones(1)) for a in np.eye(3)]
        return pr.backfit(loop, terms, rows.Y, pr.smooth_term)

    close(rows.Y - run(200, -1).residuals, rows.X @ ridge_solution(rows.X, rows.Y, rows.w, 0), 1e-7)
    left = [rows.w @ run(k, -1).residuals[:, 0] ** 2 / 90 + 1e-6 for k in (2, 3)]
    enough = left[0] / left[1] - 1 - 1 / 180
    assert [run(9, enough + shift).n_iter for shift in (1e-6, -1e-6)] == [3, 4]


@every_mode
def test_friedman_stuetzle_recovers_ridges_in_the_given_units(mode):
    X, y = sample(n=500)
    scale = np.array([1, 3, 0.5, 2])
    fit = pr.friedman_stuetzle(X * scale + 9, y, 2, mode=mode)
    assert fit.converged
    assert np.mean((fit.predict(X * scale + 9) - ridges(X)) ** 2) < 0.02
    assert cosines(fit.directions, np.array([[1.5, 1, 0, 0], [0, -1, 1, 0]]) / scale).min() > 0.995
    close(np.linalg.norm(fit.directions, axis=1), 1)


def test_the_classical_loop_agrees_with_r():
    # R 4.2.2: i = 1:150; X = 1.5 * cbind(sin(i^2/7), sin(i^2/11 + 1), sin(i^2/13 + 2))
    # y = sin(1.5*X[,1] + X[,2]) + 0.5*(X[,3] - X[,2])^2 + 0.1*sin(i^3)
    # ppr(X, y, nterms = 2, max.terms = 4)$alpha, and its error from the clean y on i = 151:450:
    directions = [[0.83595, 0.54880, -0.00035], [-0.00563, 0.71040, -0.70378]]
    error = 0.00154
    i = np.arange(1.0, 451)
    X = 1.5 * np.sin(i[:, None] ** 2 / [7, 11, 13] + [0, 1, 2])
    fit = pr.friedman_stuetzle(X[:150], (ridges(X) + 0.1 * np.sin(i**3))[:150], 2)
    assert cosines(fit.directions, directions).min() > 0.9999
    assert np.mean((fit.predict(X[150:]) - ridges(X[150:])) ** 2) < 2 * error


def test_the_figure_of_merit_stops_the_loop():
    X = rng(0).normal(size=(4000, 4))
    for n, noise in [(400, 0), (400, 0.2), (4000, 0.1)]:
        for size, y in [(1, np.tanh(X[:, 0] - X[:, 1])), (2, ridges(X))]:
            y = (y + noise * rng(1).normal(size=4000))[:n]
            assert len(pr.friedman_stuetzle(X[:n], y, "auto").terms) == size
    for seed in range(3):
        y = rng(seed + 1).normal(size=80)
        close(pr.friedman_stuetzle(X[:80], y).predict(X), y.mean())
    for n, p in [(20, 3), (40, 10), (100, 30)]:
        X = rng(0).normal(size=(n, p))
        sizes = [len(pr.friedman_stuetzle(X, y).terms) for y in (X[:, 0], rng(1).normal(size=n))]
        assert sizes == [1, 0]


@every_mode
def test_a_dominant_term_hides_no_other(mode):
    X = rng(0).uniform(-2, 2, (500, 3))
    signal = 100 * X[:, 0] + np.cos(2 * X[:, 1])
    fit = pr.friedman_stuetzle(X, signal + 0.1 * rng(1).normal(size=500), mode=mode)
    assert len(fit.terms) == 2
    assert np.mean((fit.predict(X) - signal) ** 2) < 0.1**2


def test_a_smoothers_own_error_earns_no_term():
    X = rng(1).normal(size=(1000, 3))
    assert len(pr.friedman_stuetzle(X, np.sin(X.sum(axis=1) * 1.2)).terms) == 1


def test_the_classical_loop_does_not_amplify_rounding():
    X, y = vector_data("one output", 200)
    moved = pr.friedman_stuetzle(3 * X, 7 * y + 1).predict(3 * X)
    close(moved, 7 * pr.friedman_stuetzle(X, y).predict(X) + 1)


# R's datasets::rock (BP Research; image analysis by Ronit Katz), by columns: area, peri, shape.
ROCK = """4990 7002 7558 7352 7943 7979 9333 8209 8393 6425 9364 8624 10651 8868 9417 8874 10962
    10743 11878 9867 7838 11876 12212 8233 6360 4193 7416 5246 6509 4895 6775 7894 5980 5318 7392
    7894 3469 1468 3524 5267 5048 1016 5605 8793 3475 1651 5514 9718
    2791.9 3892.6 3930.66 3869.32 3948.54 4010.15 4345.75 4344.75 3682.04 3098.65 4480.05 3986.24
    4036.54 3518.04 3999.37 3629.07 4608.66 4787.62 4864.22 4479.41 3428.74 4353.14 4697.65 3518.44
    1977.39 1379.35 1916.24 1585.42 1851.21 1239.66 1728.14 1461.06 1426.76 990.388 1350.76 1461.06
    1376.7 476.322 1189.46 1644.96 941.543 308.642 1145.69 2280.49 1174.11 597.808 1455.88 1485.58
    .0903296 .148622 .183312 .117063 .122417 .167045 .189651 .164127 .203654 .162394 .150944 .148141
    .228595 .231623 .172567 .153481 .204314 .262727 .200071 .14481 .113852 .291029 .240077 .161865
    .280887 .179455 .191802 .133083 .225214 .341273 .311646 .276016 .197653 .326635 .154192 .276016
    .176969 .438712 .163586 .253832 .328641 .230081 .464125 .420477 .200744 .262651
    .182453 .200447"""
ROCK_PERM = np.repeat([6.3, 17.1, 119, 82.4, 58.6, 142, 740, 890, 950, 100, 1300, 580], 4)


def test_pruning_rock_does_as_well_as_r():
    # R 4.2.2, the median over 200 row orders of ppr(..., nterms = 2, max.terms = 5)$gof: 12.49.
    # With nterms = 1 it is 19.76 in every order.
    X = numbers(ROCK, 48).T
    y = np.log(ROCK_PERM)
    fit = pr.friedman_stuetzle(X, y, 2, max_components=5)
    assert len(fit.terms) == 2
    assert fit.rss[1] < 1.05 * 19.76
    assert fit.rss[2] < min(12.49, pr.friedman_stuetzle(X, y, 2).rss[2])
    close(fit.rss[0], 48 * y.var())
    for size in range(2, 6):  # each is what a user gets who chooses that size
        chosen = pr.friedman_stuetzle(X, y, size, max_components=5)
        close(fit.rss[size], np.sum((y - chosen.predict(X)) ** 2))


@pytest.mark.parametrize("size", [2, "auto"])
def test_pruning_drops_the_needless_terms(size):
    X, y = sample(n=400)
    fit = pr.friedman_stuetzle(X, y, size, max_components=4, start=np.eye(4)[3])
    assert len(fit.terms) == 2
    assert cosines(fit.directions, [[1.5, 1, 0, 0], [0, -1, 1, 0]]).min() > 0.995


def test_classical_loadings_agree_with_r():
    # R 4.2.2, with i and X as above: a = sin(1.5*X[,1] + X[,2]); b = 0.5*(X[,3] - X[,2])^2
    # Y = cbind(a + b, 2*a - b, b) + 0.1*cbind(sin(i^3), cos(i^3), sin(2*i^3))
    # ppr(X, Y, nterms = 2, max.terms = 4): $alpha, $beta with each term's largest as 1, and $gof
    directions = [[-0.00153, 0.70974, -0.70447], [0.83454, 0.55094, -0.00281]]
    loadings = [[-0.99305, 1, -0.99442], [0.50581, 1, 0.00426]]
    i = np.arange(1.0, 151)
    X = 1.5 * np.sin(i[:, None] ** 2 / [7, 11, 13] + [0, 1, 2])
    a = np.sin(1.5 * X[:, 0] + X[:, 1])
    b = 0.5 * (X[:, 2] - X[:, 1]) ** 2
    noise = 0.1 * np.transpose([np.sin(i**3), np.cos(i**3), np.sin(2 * i**3)])
    Y = np.transpose([a + b, 2 * a - b, b]) + noise
    fit = pr.friedman_stuetzle(X, Y, 2, max_components=4)
    assert cosines(fit.directions, directions).min() > 0.9999
    assert cosines(fit.loadings, loadings).min() > 0.999
    assert fit.rss[2] == pytest.approx(2.024727, rel=0.2)
    close(fit.rss[2], np.sum((Y - fit.predict(X)) ** 2))


def test_a_straight_smoother_gives_reduced_rank_regression():
    rows = make_table(q=3)
    w = rows.w
    fit = pr.friedman_stuetzle(rows.X, rows.Y, 1, mode=line_smoother, weights=w, tol=0)
    full = rows.X @ ridge_solution(rows.X, rows.Y, w, 0)
    v = np.linalg.svd(np.sqrt(w)[:, None] * full)[2][0]
    close(fit.predict(rows.X), np.outer(full @ v, v), 0.02)
    close(fit.rss[1], w @ np.sum((rows.Y - np.outer(full @ v, v)) ** 2, axis=1), 1e-4)


def test_a_users_curve_is_kept_as_it_is():
    def cubic(z, y, w):
        polynomial = np.polynomial.Polynomial.fit(z, y, 3, w=np.sqrt(w))
        knots = np.array([z.min(), z.max()])
        return sm.Curve(knots, polynomial(knots), polynomial.deriv()(knots), 4)

    X = rng(0).uniform(-3, 3, (100, 2))
    y = X[:, 0] ** 3 - 7 * X[:, 0]
    close(pr.friedman_stuetzle(X, y, 1, mode=cubic).predict(X), y, 1e-3)
    close(pr.friedman_stuetzle(0 * X, y, 1, mode=cubic).predict(X), y.mean())


def test_a_start_in_the_features_own_units_finds_a_hidden_wave():
    X = rng(0).normal(size=(300, 12))
    y = np.sin(4 * X.sum(axis=1) / 12**0.5)
    units = np.geomspace(1e-3, 1e3, 12)
    near = (1 + 0.1 * rng(1).normal(size=12)) / units
    fit = pr.friedman_stuetzle(X * units, y, 1, start=near, mode="local_linear")
    assert cosines(fit.directions * units, [np.ones(12)]) > 0.9999
    assert fit.rss[1] < 0.1 * pr.friedman_stuetzle(X * units, y, 1, mode="local_linear").rss[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": lambda z, y, w: y}, "must return a smooth_ref.Curve, not ndarray"),
        ({"mode": lambda z, y, w: sm.Curve(z, y, 0 * z, 2)}, "whose knots do not increase"),
        ({"mode": lambda z, y, w: sm.Curve([0, 1], [0, np.nan], [0, 0], 2)}, "values has nan"),
        ({"mode": lambda z, y, w: sm.Curve([0, 1], [0, 1], [0], 2)}, "slopes are mis-sized"),
        ({"mode": line_smoother, "span": 0.5}, "span=0.5 is for a named mode"),
        ({"mode": sm.smooth}, r"mode must take \(z, y, weights\)"),
        ({"mode": "loess"}, "mode must be one of"),
        ({"start": [1, 2]}, "start has 2 weights in a direction; X has 4 features"),
        ({"start": [[1, 0, 0, 0], [0, 0, 0, 0]]}, "do not vary along direction 1 of start"),
        ({"start": [1, 0, np.inf, 0]}, "start has inf"),
        ({"start": np.eye(4), "n_components": 2}, "4 directions, but the fit has at most 2"),
        ({"n_components": 3, "max_components": 2}, "max_components=2 is below n_components=3"),
    ],
)
def test_a_bad_smoother_start_or_size_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pr.friedman_stuetzle(X_OK, Y_OK, **options)


def test_the_classical_result_has_a_summary_and_a_plot():
    X, y = sample()
    fit = pr.friedman_stuetzle(X, y)
    assert "terms kept: 2; converged" in fit.summary()
    assert f"0: {200 * y.var():.4g}, 1: " in repr(fit)

    pytest.importorskip("matplotlib").use("Agg")
    points = fit.plot(X, y).axes[1].collections[0].get_offsets()
    partial = y - fit.predict(X) + fit.terms[0](X)[:, 0]
    close(points[:, 1], partial)
    close(abs(np.corrcoef(points[:, 0], X @ fit.directions[0])[0, 1]), 1)
    tiny = pr.friedman_stuetzle(X * [1, 1, 1, 1e-6], y)
    assert tiny.summary() == fit.summary()
    assert len(pr.friedman_stuetzle(X, 0 * y).plot(X, y).axes) == 1
    sys.modules["matplotlib.pyplot"].close("all")


# ppr_ref: the regressor


@pytest.mark.parametrize("mode", sm.BASIS_MODES)
def test_a_product_takes_two_terms(mode):
    X = rng(0).uniform(-1, 1, (400, 2))
    model = Regressor(smooth_mode=mode).fit(X, X[:, 0] * X[:, 1])
    assert model.n_components_ == 2
    assert model.score(X, X[:, 0] * X[:, 1]) > 1 - 1e-4
    close(np.abs(model.proj_dirs_[0]), np.abs(model.proj_dirs_[1]), 0.02)


@every_mode
def test_the_regressor_finds_the_true_terms(mode):
    X, y = sample(n=600, p=6)
    new = sample(p=6, seed=1)[0]
    model = Regressor(smooth_mode=mode).fit(X, y)
    truth = [[1.5, 1, 0, 0, 0, 0], [0, -1, 1, 0, 0, 0]]
    assert model.n_components_ == 2
    assert model.converged_
    assert model.score(new, ridges(new)) > 0.98
    assert cosines(model.proj_dirs_ / model.scale_, truth).min() > 0.999
    close(model.transform(new), (new - X.mean(axis=0)) / X.std(axis=0) @ model.proj_dirs_.T)
    terms = model.predict_terms(X)
    close(terms.sum(axis=1) + model.intercept_, model.predict(X))
    assert model.feature_importances_[:3].sum() > 0.999
    close(model.score(X, y), 1 - np.mean((y - model.predict(X)) ** 2) / y.var())


@every_mode
def test_outputs_share_terms(mode):
    X, y = sample(n=400)
    wave = np.sin(1.5 * X[:, 0] + X[:, 1])
    bowl = (X[:, 2] - X[:, 1]) ** 2
    truth = np.transpose([wave + bowl / 2, 1e6 * (3 * wave - bowl), bowl, 0 * y + 7])
    Y = truth + 0.1 * truth.std(axis=0) * rng(1).normal(size=(400, 4))
    model = Regressor(smooth_mode=mode).fit(X, Y)
    assert model.n_components_ == 2
    assert model.score(X, truth) > 0.99
    close(model.predict_terms(X).sum(axis=1) + model.intercept_, model.predict(X), 1e-7)
    assert Regressor().fit(X, y[:, None]).predict(X).shape == (400, 1)


def test_rock_beats_the_straight_line():
    X = numbers(ROCK, 48).T
    y = np.log(ROCK_PERM)
    line = pr.linear_fit(X, y)
    close(np.sum((y - X @ line.coef - line.intercept) ** 2), 31.948771964)  # R: deviance(lm(...))

    model = Regressor().fit(X, y)
    df = sum(term.curve.df + 2 for term in model.terms_)  # a unit direction has two free weights
    squares = np.sum((y - model.predict(X)) ** 2)
    assert 48 * np.log(31.948771964 / squares) > np.log(48) * (df - 4) > 0  # by Schwarz's criterion


@every_mode
def test_diabetes_is_near_the_straight_line(mode):
    data = pytest.importorskip("sklearn.datasets").load_diabetes(return_X_y=True)
    split = pytest.importorskip("sklearn.model_selection").train_test_split
    X, X_test, y, y_test = split(*data, test_size=0.2, random_state=42)
    line = pr.linear_fit(X, y)
    model = Regressor(n_components=3, smooth_span=0.4, smooth_mode=mode, tol=1e-5).fit(X, y)
    errors = [
        np.mean((y_test - f) ** 2)
        for f in (model.predict(X_test), X_test @ line.coef + line.intercept)
    ]
    assert model.n_components_ == 3
    assert errors[0] < 1.05 * errors[1]


def test_a_weak_signal_in_many_rows_is_found():
    X = rng(0).normal(size=(60_000, 3))
    truth = 0.1 * np.cos(2 * X[:, 0] - X[:, 1])
    assert Regressor().fit(X, truth + rng(1).normal(size=len(X))).score(X, truth) > 0.85


@pytest.mark.parametrize("factor", [0.5, 3])
def test_resmoothed_terms_are_shrunk_towards_the_joint_fit(factor):
    problem = posed(make_table(), size=2)
    X = problem.rows.X
    w = problem.rows.w
    fit = jf.joint_fit(problem.rows, problem.loss, problem.options)
    terms = [term._replace(curve=term.curve.rescaled(gain=factor)) for term in fit.terms]
    fit = fit._replace(terms=terms, output=sm.output(fit.intercept, terms, X), loss=problem.loss)
    options = problem.options._replace(tol=1e-9)
    for new, old in zip(pr.resmoothed(fit, options, span=0.5).terms, terms, strict=True):
        slope = np.polyfit(new(X)[:, 0], old(X)[:, 0], 1, w=np.sqrt(w))[0]
        assert slope == pytest.approx(1) if factor < 1 else slope > 1.2  # never stretched
        close(w @ new(X), w @ old(X))


def counts(n=1500, seed=0):
    """Make features, their true mean, and Poisson counts."""
    X = rng(seed).uniform(-2, 2, (n, 4))
    mean = np.exp(np.sin(1.5 * X[:, 0] + X[:, 1]) + 0.5 * X[:, 2])
    return X, mean, rng(seed + 9).poisson(mean)


def test_the_poisson_loss_is_twice_a_log_likelihood_ratio():
    Y = np.array([[0.0], [1], [4]])
    F = np.array([[0.3], [-1], [2]])

    def log_likelihood(y, mean):
        return math.log(mean**y * math.exp(-mean) / math.factorial(int(y)))

    loss = jf.PoissonLoss()
    pairs = zip(Y[:, 0], np.exp(F[:, 0]), strict=True)
    close(
        loss.deviances(Y, F), [2 * (log_likelihood(y, y) - log_likelihood(y, m)) for y, m in pairs]
    )
    gradient = slow_jacobian(lambda f: loss.deviances(Y, f[:, None]).sum(), F[:, 0])
    close(loss.expand(Y, F)[0][:, 0], -gradient / 2, 1e-7)

    sparse = 3.0 * rng(0).poisson(0.05, (40_000, 1))  # its variance is 3 times its mean
    rows = make_data(sparse, sparse, np.ones(40_000))
    F = np.full((1, 1), math.log(0.15))
    noise = loss.adapted(rows, F, 40_000).noise(loss.deviances(sparse, F).mean())
    assert noise == pytest.approx(3, rel=0.05)


def test_a_straight_poisson_fit_is_the_glm_with_exposure():
    X = rng(0).normal(size=(3000, 2))
    years = rng(1).uniform(0.2, 3, 3000)
    claims = rng(2).poisson(years * np.exp(1 + X @ [0.5, -0.3]))
    model = Regressor(loss="poisson").fit(X, claims / years, years)

    D = lin.with_intercept(X)
    b = np.array([1, 0.5, -0.3])
    for _ in range(9):  # Newton's method on the likelihood, with log(years) as an offset
        expected = years * np.exp(D @ b)
        b += np.linalg.solve(D.T * expected @ D, D.T @ (claims - expected))
    assert np.std(np.log(model.predict(X)) - D @ b) < 0.01
    assert years @ model.predict(X) == pytest.approx(claims.sum(), rel=1e-3)


@every_mode
def test_poisson_terms_add_up_to_the_log_of_the_mean(mode):
    X, mean, y = counts()
    model = Regressor(loss="poisson", smooth_mode=mode).fit(X[:1000], y[:1000])
    predicted, deviation = model.predict(X[1000:], return_std=True)
    assert model.score(X[1000:], mean[1000:]) > 0.95
    close(model.predict_terms(X[1000:]).sum(axis=1) + model.intercept_, np.log(predicted))
    assert "logarithm of the mean" in model.summary()
    assert np.mean(abs(predicted - mean[1000:]) < 1.96 * model.standard_error(X[1000:])) > 0.9
    assert np.median(abs(deviation / np.sqrt(mean[1000:]) - 1)) < 0.1


@pytest.mark.parametrize("unit", [1e-200, 0.37, 1e200])
def test_the_unit_of_a_cost_only_scales_the_results(unit):
    X, mean, _ = counts(400)
    cost = mean * rng(1).gamma(2, 0.5, 400)
    scaled = Regressor(loss="poisson").fit(X, unit * cost).predict(X, return_std=True)
    close(np.divide(scaled, unit), Regressor(loss="poisson").fit(X, cost).predict(X, True), 1e-7)


def test_poisson_means_add_up_to_the_counts():
    X, _, y = counts(500)
    for span in ("auto", 1):
        close(Regressor(loss="poisson", smooth_span=span).fit(X, y).predict(X).sum(), y.sum(), 1e-6)


def test_extreme_rows_overflow_no_mean():
    X = rng(0).lognormal(size=(200, 3))
    corners = np.array(list(itertools.product([-1e300, 1e300], repeat=3)))
    for y in (np.exp(3 * X[:, 0]), 1.0 * (X[:, 0] > 3), np.eye(200)[0], np.full(200, 7)):
        mean, deviation = Regressor(loss="poisson").fit(X, y).predict(corners, return_std=True)
        assert 0 < mean.min() <= mean.max() < 2.001 * y.max()
        assert np.isfinite(deviation).all()


def test_a_poisson_model_is_saved_and_drawn_with_its_link():
    X, _, y = counts(300)
    model = Regressor(loss="poisson").fit(X, y)
    saved = json.loads(json.dumps(model.to_dict()))
    assert_array_equal(Regressor.from_dict(saved).predict(3 * X), model.predict(3 * X))
    close([predict_from_saved(saved, row)[0] for row in (3 * X).tolist()], model.predict(3 * X))

    pytest.importorskip("matplotlib").use("Agg")
    assert model.plot(X, y).axes[1].get_ylabel() == "log of the mean"
    sys.modules["matplotlib.pyplot"].close("all")


# ppc_ref: the classifier


def test_balanced_classes_weigh_the_same():
    w = np.array([0.5, 0.3, 1.2, 0])
    codes = np.array([0, 1, 1, 2])
    close(w * da.class_factors("balanced", np.arange(3), codes, w)[codes], [1, 0.2, 0.8, 0])


def test_a_sure_wrong_row_has_a_bounded_step():
    log_odds = np.array([0.3, -1, 30, -30])
    y = np.array([1, 0, 1, 1])
    R, weights = jf.working(pc.LogLoss(0), np.eye(2)[y], lin.both_classes(log_odds).T)
    P = sigmoid(log_odds[:2])
    assert_allclose(np.diff(R)[:2, 0], (y[:2] - P) / (P * (1 - P)), rtol=0.03)  # Newton's step
    assert weights[2] > 1e-3
    assert 10 < np.diff(R)[3, 0] < 40


def test_twelve_small_classes():
    r = rng(0)
    y = np.arange(1500) % 12
    centres = 0.6 * r.normal(size=(12, 10))
    X = centres[y] + r.normal(size=(1500, 10))
    assert log_loss(Classifier().fit(X[:180], y[:180]), X[180:], y[180:]) < 0.8 * np.log(12)


@every_mode
@pytest.mark.parametrize("settings", [{}, {"n_components": 4, "smooth_span": 0.5, "penalty": 1e-2}])
def test_moons(mode, settings):
    data = pytest.importorskip("sklearn.datasets").make_moons(600, noise=0.15, random_state=42)
    split = pytest.importorskip("sklearn.model_selection").train_test_split
    X, X_test, y, y_test = split(*data, test_size=0.3, random_state=42)
    scores = Classifier(smooth_mode=mode, **settings).fit(X, y).decision_function(X_test)
    assert np.mean(scores[y_test == 1][:, None] > scores[y_test == 0]) > 0.99


@every_mode
@pytest.mark.parametrize(("q", "n_components"), [(2, "auto"), (2, 8), (4, "auto")])
def test_probabilities_are_near_the_truth_and_agree(mode, q, n_components):
    X = rng(0).normal(size=(3000, 4))
    scores = np.transpose([0 * X[:, 0], 2 * ridges(X) - 2, 2 * X[:, 3], -np.abs(X[:, 0])])[:, :q]
    y = (scores + rng(1).gumbel(size=(3000, q))).argmax(axis=1)
    truth = np.exp(scores)
    model = Classifier(n_components, smooth_mode=mode).fit(X[:1500], y[:1500])
    X = X[1500:]
    truth = (truth / truth.sum(axis=1, keepdims=True))[1500:]
    P = model.predict_proba(X)
    F = model.decision_function(X)
    assert np.mean(np.sum(truth * np.log(truth / P), axis=1)) < 0.02 * q
    close(model.predict_terms(X).sum(axis=1) + model.intercept_, F)
    close(np.log(P[:, 1] / P[:, 0]), F if q == 2 else F[:, 1] - F[:, 0])
    close(P.sum(axis=1), 1)
    assert_array_equal(model.predict(X), P.argmax(axis=1))


@every_mode
@pytest.mark.parametrize("penalty", [0.1, 0])
def test_separable_classes_are_confident_and_right(mode, penalty):
    X = sample(n=600)[0]
    X, y = (
        X[np.abs(X[:, 0] + X[:, 1]) > 0.5],
        (X[:, 0] + X[:, 1] > 0)[np.abs(X[:, 0] + X[:, 1]) > 0.5],
    )
    model = Classifier(smooth_mode=mode, penalty=penalty).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) == 1
    assert log_loss(model, X[200:], y[200:]) < 0.03


@every_mode
def test_probabilities_follow_class_weights(mode):
    X = sample(n=1010)[0]
    y = (np.arange(1010) < 10).astype(int)
    X[:, 0] += 2 * y
    for class_weight, factor in [(None, 1), ("balanced", 100), ({1: 10}, 10)]:
        model = Classifier(smooth_mode=mode, class_weight=class_weight)
        w = np.where(y, factor, 1)
        P = output(model.fit(X, y), X)
        assert np.average(P, weights=w) == pytest.approx(np.average(y, weights=w), rel=0.25)
        close(P, output(Classifier(smooth_mode=mode).fit(X, y, w), X), 1e-6)
    y[-1] = 2
    assert Classifier(smooth_mode=mode).fit(X, y).predict_proba(X)[:, 2].mean() < 0.01


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1], [0.5, 1.5], ["b", "a"]])
def test_labels_come_back_as_given(labels):
    X, y = sample(Classifier)
    predicted = Classifier().fit(X, [labels[i] for i in y]).predict(X)
    assert predicted.dtype == np.array(labels).dtype
    assert_array_equal(predicted, np.array(labels)[Classifier().fit(X, y).predict(X)])


def test_calibration_of_classes_is_logistic_regression_on_the_scores():
    z = rng(0).normal(size=20_000)
    y = (rng(1).random(20_000) < sigmoid(2 * z - 1)).astype(int)
    rows = make_data(z[:, None], np.eye(2)[y], np.ones(20_000))
    scale, shift = pc.scale_and_shift(rows, pc.LogLoss(0), np.transpose([-z, z]) / 2)
    line = pc.logistic_fit(z[:, None], y)
    close([scale, shift[1] - shift[0]], [line.coef[0], line.intercept], 2e-3)


# ppc_ref: classes and their weights


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_without_weight_keeps_its_place_in_ensembles(absent):
    X, y = sklearn("datasets").load_iris(return_X_y=True)
    kept = y != absent
    peer = sklearn("linear_model").LogisticRegression(max_iter=1000)
    for ensemble in (
        sklearn("ensemble").VotingClassifier([("ours", Classifier()), ("b", peer)], voting="soft"),
        sklearn("ensemble").StackingClassifier([("ours", Classifier())]),
        sklearn("calibration").CalibratedClassifierCV(Classifier()),
    ):
        assert ensemble.fit(X, y, sample_weight=1.0 * kept).score(X[kept], y[kept]) > 0.93


@every_mode
@pytest.mark.parametrize("present", ["a", "d", "ac", "bd", "acd"])
def test_classes_without_weight_change_nothing_for_the_others(mode, present):
    X, y = sample()
    y = np.array(list("abcd"))[np.digitize(y, [0, 0.7, 1.5])]
    kept = np.isin(y, list(present))
    columns = np.isin(list("abcd"), list(present))
    model = Classifier(smooth_mode=mode).fit(X, y, kept)
    alone = Classifier(smooth_mode=mode).fit(X[kept], y[kept]) if len(present) > 1 else None
    new = np.vstack([X, 100 * X])
    P = model.predict_proba(new)
    assert list(model.classes_) == list("abcd")
    assert P[:, ~columns].max() < 1e-16
    close(P[:, columns], alone.predict_proba(new) if alone else 1)
    close(model.predict_terms(new).sum(axis=1) + model.intercept_, model.decision_function(new))
    assert_array_equal(Classifier.from_dict(model.to_dict()).predict_proba(new), P)
    muted = Classifier(smooth_mode=mode, class_weight={c: 1 * (c in present) for c in "abcd"})
    assert_array_equal(muted.fit(X, y).predict_proba(new), P)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_only_class_with_weight_is_certain(label, class_weight):
    model = Classifier(2, class_weight=class_weight).fit(X_OK, Y_OK, label == Y_OK)
    close(model.predict_proba(X_OK), [np.eye(2)[label]] * 20, 1e-16)
    assert (model.predict(X_OK) == label).all()
    assert model.transform(X_OK).shape == (20, 2)
    assert Classifier.from_dict(model.to_dict()).summary() == model.summary()


@pytest.mark.parametrize("q", [2, 3])
def test_bagging_survives_a_bootstrap_that_misses_a_class(q):
    X = sample(n=60)[0]
    y = np.append(q - 1, (X[1:, 0] > 0) * (q - 2))
    bag = sklearn("ensemble").BaggingClassifier(Classifier(), random_state=0).fit(X, y)
    assert any(0 not in rows for rows in bag.estimators_samples_)
    assert bag.predict_proba(X).shape == (60, q)
    assert bag.score(X, y) > 0.95


@pytest.mark.parametrize("class_weight", [{True: 3}, {False: 0.4}, "balanced"])
def test_class_weights_are_sample_weights(class_weight):
    X = rng(0).integers(0, 6, (150, 3))
    y = X[:, 0] + 2 * rng(1).normal(size=150) > 4
    w = sklearn("utils.class_weight").compute_sample_weight(class_weight, y)
    expected = Classifier().fit(X, y, w).predict_proba(X)
    close(Classifier(class_weight=class_weight).fit(X, y).predict_proba(X), expected)


# smooth_ref: the smoothers


INDEX = np.arange(1.0, 102)
Z = INDEX + 4 * np.sin(INDEX) + INDEX**2 / 50
Y = np.sin(Z / 25) + 0.4 * np.sin(INDEX**2)
# From R 4.2.2: i = 1:101; z = i + 4*sin(i) + i^2/50; y = sin(z/25) + 0.4*sin(i^2)
# k = seq(1, 101, 10); supsmu(z, y, span = span)$y[k], and
# fitted(loess(y ~ z, degree = 1, span = span, surface = "direct"))[order(z)][k]
FROM_R = {
    ("supersmoother", 0.3): """0.1608510778 0.3960515585 0.7212193955 0.6656802993 0.1318711051
        -0.4186160937 -0.3725914333 0.2722194110 0.2899787649 -0.3182432427 -1.2958966130""",
    ("supersmoother", "cv"): """-0.0036702112 0.3978855172 0.8140878186 0.7588710737 0.1276722941
        -0.6838576442 -0.7665648424 0.7660770422 0.9244014639 -0.6413430996 -0.6032225114""",
    ("supersmoother", 0.01): """0.0627790787 0.3393977654 0.8400484640 0.7790513652 0.0712123084
        -0.7527268082 -0.8127618731 0.8564364387 1.0297782823 -0.7374729042 -0.4478930771""",
    ("local_linear", 0.15): """0.0271645059 0.4006079925 0.9757659988 0.8651107826 0.1251576595
        -0.7593289615 -0.8057015657 0.7237840966 0.9182958047 -0.6511535075 -0.7879307505""",
    ("local_linear", 0.5): """0.3596726382 0.4698363959 0.5972825437 0.6509791102 0.1015480341
        -0.4256405232 -0.3480695721 0.2835606532 0.2758081882 -0.3217998233 -1.0705257875""",
    ("local_linear", 1.0): """0.4739958457 0.4307974912 0.3649901070 0.3133423550 0.2499601635
        0.1871819221 0.1327076516 -0.0131466753 -0.1083124172 -0.2042448663 -0.3514509941""",
}


def test_a_curve_is_the_cubic_through_its_values_and_slopes():
    cubic = np.polynomial.Polynomial([1, -2, 0.5, 0.3])
    knots = np.array([-2, -0.5, 0.1, 3])
    curve = sm.Curve(knots, cubic(knots), cubic.deriv()(knots), 4)
    z = np.linspace(-2, 3, 23)
    close(curve(z), cubic(z))
    close(curve.slope(z), cubic.deriv()(z))
    close(curve([-9, 9]), cubic(knots[[0, -1]]))
    close(curve.slope([-9, 9]), 0)
    close(curve.rescaled(shift=1, stretch=-2, offset=3, gain=4)(1 - 2 * z), 3 + 4 * cubic(z))


def test_gcv():
    close(sm.gcv(3.0, 5, 14), 3 / 0.5**2)
    assert sm.gcv(0, 2, 14) < sm.gcv(0, 3, 14)


def knots_for(z, intervals, *density):
    return sm.lay_knots(sm.quantile_marks(z, intervals), *density)


def test_knots_follow_the_rows():
    close(knots_for(np.linspace(-1, 2, 100), 6), np.linspace(-1, 2, 7))
    crowded = np.append(np.linspace(0, 0.01, 900), np.linspace(0.1, 3, 100))
    assert 8 <= np.sum(knots_for(crowded, 24) <= 0.01) <= 12  # 43 × 0.4 of about 45 in all
    clusters = np.append(np.linspace(0, 1, 430), np.linspace(99, 100, 570))
    knots = knots_for(clusters, 24)
    assert np.sum((knots > 1) & (knots < 99)) <= 6  # the gap has the mass 6, of about 25
    near_ties = np.repeat([-1, 1], 51)[1:] + 1e-8 * rng(0).normal(size=101)
    close(knots_for(near_ties, 12, 100), np.linspace(-1, 1, 13), 1e-3)


def test_the_spline_bends_are_orthonormal_in_their_roughness():
    e = np.linspace(0, 1, 2001)
    values, derivatives = sm.cosine_bends(e)
    close(np.gradient(values[:6], e, axis=1, edge_order=2), derivatives[:6], 1e-4)
    second = np.gradient(derivatives[:6], e, axis=1, edge_order=2)
    third = np.gradient(second, e, axis=1, edge_order=2)
    trapezoid = np.where((e == 0) | (e == 1), 0.5, 1) / 2000
    roughness = second * trapezoid @ second.T + third * trapezoid @ third.T / (2.5 * np.pi) ** 2
    close(roughness / 720, np.eye(6), 1e-3)
    close(values[0].var(), 1, 1e-2)


def test_the_rbf_bends_have_the_covariance_of_their_bumps():
    def bumps(e):
        heights = [(10 / count**2, count, k) for count in (6, 3, 2, 1) for k in range(count + 1)]
        return np.array(
            [height * np.exp(-((count * e - k) ** 2) / 2) for height, count, k in heights]
        )

    e = np.linspace(0, 1, 7)
    values, derivatives = sm.gaussian_bends(e)
    close(values.T @ values, bumps(e).T @ bumps(e))
    close(derivatives.T @ values, (bumps(e + 1e-6) - bumps(e - 1e-6)).T @ bumps(e) / 2e-6, 1e-7)


@pytest.mark.parametrize("mode", sm.BASIS_MODES)
def test_shapes_add_up_to_a_curve_that_goes_on_straight(mode):
    z = np.exp(np.linspace(-5, 1, 60))
    knots = knots_for(z, 8)
    basis = sm.basis_on(knots, mode).reaching(z)
    coef = rng(0).normal(size=len(basis.values))
    curve = basis.curve(coef)
    close(coef @ basis.at(*sm.locate(basis.knots, z)), curve(z))
    close(curve(-1e9), curve(knots[0]) - np.ptp(z) / 2 * curve.slope(knots[0]))

    widths = np.gradient(knots)
    close(coef @ basis.steepness @ coef, np.average(curve.slope(knots) ** 2, weights=widths**2))
    parabola = sm.basis_on(knots, "spline")
    close(parabola.slopes[2, 2:-2], (np.gradient(parabola.values[2, 1:-1]) / widths)[1:-1])


def test_the_spline_is_the_penalised_fit_with_the_least_gcv():
    z = (Z - Z.mean()) / Z.std()
    w = (1 + INDEX % 3) * 101 / np.sum(1 + INDEX % 3)
    basis = sm.basis_on(knots_for(z, 25), "spline").reaching(z, 1e-9)
    B = basis.at(*sm.locate(basis.knots, z)).T
    fits = []
    for penalty in 101 * np.logspace(6, -12, 181):
        hat = B @ ridge_solution(B, np.eye(101), w, np.diag([0, 0] + [penalty] * 25))
        score = w @ (Y - hat @ Y) ** 2 / (101 - 1.4 * hat.trace()) ** 2
        fits.append((score, hat.trace(), hat @ Y))
    _, df, fitted = min(fits, key=lambda fit: fit[0])
    curve = sm.fit_curve(z, Y, w, 101, "spline", "auto")
    close(curve(z), fitted, 1e-7)
    close(curve.df, df, 1e-7)


@pytest.mark.parametrize("mode", sm.BASIS_MODES)
@pytest.mark.parametrize("copies", [1, 4])
def test_smoothers_follow_fine_detail(mode, copies):
    z = np.linspace(0, 1, 1200 // copies).repeat(copies)
    noise = 0.1 * rng(0).normal(size=1200)
    cycles = np.sin(70 * np.pi * z)
    assert np.mean((sm.smooth(z, cycles + noise, mode=mode)(z) - cycles) ** 2) < 0.1**2 / 4
    peak = np.exp(-(((z - 0.4) / 0.005) ** 2) / 2)
    assert sm.smooth(z, peak + noise / 5, mode=mode)(0.4) > 0.9
    assert len(sm.smooth(z, np.sin(5 * z) + noise, mode=mode).knots) < 60
    assert sm.smooth(z, noise, mode=mode, span=0.015).df == pytest.approx(116, abs=1)


def test_a_parabola_keeps_its_ends():
    z = np.linspace(-1, 1, 100)
    assert abs(sm.smooth(z, z**2, span=0.3)(1.0) - 1) < 0.02


@pytest.mark.parametrize("mode", sm.BASIS_MODES)
@pytest.mark.parametrize("span", [0.1, 0.3, 0.7])
def test_a_span_gives_a_basis_the_freedom_of_a_local_line(mode, span):
    z = np.linspace(0, 1, 250) + 0.002 * rng(0).normal(size=250)
    local = sm.smooth(z, np.sin(9 * z), mode="local_linear", span=span)
    assert sm.smooth(z, np.sin(9 * z), mode=mode, span=span).df == pytest.approx(local.df, 0.04)


def test_a_small_span_does_not_swing_in_a_gap():
    z = np.append(np.linspace(0, 1, 60), [9, 10])
    curve = sm.smooth(z, np.sin(np.arange(62.0) ** 2), span=0.01)
    assert np.abs(curve(np.linspace(0, 10, 200))).max() < 10


def test_many_values_form_symmetric_groups():
    z = np.arange(1000.0)
    knots, means, totals = sm.knot_groups(z, 2 * z, np.ones(1000))
    assert len(knots) == 255
    assert set(totals[1:-1]) == {3, 4}
    assert totals[0] == totals[-1] == 1
    close(knots + knots[::-1], 999)
    close(means, 2 * knots)
    for n in range(300, 330):  # with ties of many sizes
        z = np.arange(n).repeat(rng(n).integers(1, 5, n)) * 1.0
        close(sm.knot_groups(z, z, 1 + z)[2], sm.knot_groups(-z, z, 1 + z)[2][::-1])


def test_a_chance_tie_leaves_the_other_groups_alone():
    z = np.arange(1000.0)
    apart, tied = (sm.knot_groups(v, z, z**0)[0] for v in (z, z - (z == 300)))
    assert np.sum(apart != tied) <= 2


@pytest.mark.parametrize(("mode", "span"), FROM_R)
def test_window_smoothers_match_r(mode, span):
    curve = sm.smooth(Z, Y, mode=mode, span=span)
    close(curve(np.sort(Z)[::10]), numbers(FROM_R[mode, span]), 1e-8)
    if (mode, span) == ("local_linear", 0.15):
        close(curve.df, 13.7459367859)  # the same loess's $trace.hat


def test_the_supersmoothers_freedom_is_its_own_influence():
    def fitted(y):
        return sm.smooth(Z[:40], y, mode="supersmoother")

    nudged = [fitted(Y[:40] + 1e-8 * e)(z) for e, z in zip(np.eye(40), Z[:40], strict=True)]
    close(fitted(Y[:40]).df, np.sum(nudged - fitted(Y[:40])(Z[:40])) / 1e-8, 1e-5)


@pytest.mark.parametrize("mode", ["local_linear", "supersmoother"])
def test_window_smoothers_are_weighted_lines(mode):
    z = np.sort(Z)
    w = 1 + INDEX % 3
    curve = sm.smooth(z, Y, mode=mode, span=0.2, weights=w)
    distance = np.abs(z - z[40])
    tricube = np.maximum(1 - (distance / np.sort(distance)[19]) ** 3, 0) ** 3
    kernel = tricube if mode == "local_linear" else np.abs(INDEX - 41) <= 10
    close(curve(z[40]), np.polyfit(z - z[40], Y, 1, w=np.sqrt(kernel * w))[1])
    close(curve.slope(z[40]), (curve(z[41]) - curve(z[39])) / (z[41] - z[39]))


@every_mode
@pytest.mark.parametrize("n", [3, 60, 3000])
@pytest.mark.parametrize("span", ["auto", 1e-6, 0.4])
def test_smoothers_keep_a_line_and_hold_its_ends(mode, n, span):
    z = rng(0).normal(size=n)
    curve = sm.smooth(z, 3 - 2 * z, mode=mode, span=span)
    close(curve(z), 3 - 2 * z, 1e-7)
    close(curve.slope(z), -2, 1e-6)
    close(curve([-1e9, 1e9]), [3 - 2 * z.min(), 3 - 2 * z.max()], 1e-7)


@every_mode
@pytest.mark.parametrize("n", [200, 5000])
def test_smoothers_find_a_curve_with_the_right_slope(mode, n):
    z = rng(1).uniform(-3, 3, n)
    y = np.sin(2 * z) + 0.3 * rng(2).normal(size=n)
    curve = sm.smooth(z, y, mode=mode)
    assert np.mean((curve(z) - np.sin(2 * z)) ** 2) < 0.0005 + 3 / n
    assert pr.check_gradient(lambda v: curve(v).sum(), curve.slope, z[:9] + 0.001) < 1e-6
    close(sm.smooth(-z, y, mode=mode)(-z), curve(z), 1e-7)
    close(sm.smooth(1e9 * z, 1e-9 * y, mode=mode)(1e9 * z) * 1e9, curve(z), 1e-7)
    close(sm.smooth(z + 1e8, y, mode=mode)(z + 1e8), curve(z), 1e-2)
    dfs = [sm.smooth(z, y, mode=mode, span=span).df for span in (0.1, 0.3, 1)]
    assert dfs == sorted(dfs, reverse=True)


@every_mode
def test_smoothers_on_ties_weights_and_a_wild_value(mode):
    close(sm.smooth([5, 5, 5], [1, 2, 6], mode=mode)([0, 5]), 3)
    close(sm.smooth([5], [1], mode=mode)(7), 1)
    close(sm.smooth([0, 0, 1, 1, 1], [1, 2, 3, 4, 8], mode=mode)([0, 1]), [1.5, 5])
    levels = np.arange(600) % 4
    y = levels % 2 + 0.1 * rng(0).normal(size=600)
    close(sm.smooth(levels, y, mode=mode)([0, 1, 2, 3]), [0, 1, 0, 1], 0.03)
    w = (INDEX % 4).astype(int)
    repeated = sm.smooth(Z.repeat(w), Y.repeat(w), mode=mode)
    assert_array_equal(sm.smooth(Z, Y, mode=mode, weights=w)(Z), repeated(Z))
    wild = sm.smooth([*Z, 1e9], [*Y, 0], mode=mode)
    assert np.mean((wild(Z) - sm.smooth(Z, Y, mode=mode)(Z)) ** 2) < 0.01


# joint_ref: the equations


def solved(problem, start, plans, step_size=1):
    R, h = problem.loss.expand(problem.rows.Y, start.output)
    return jf.solve_curves(problem, start, plans, R, h, step_size)


def expanded(problem, fit):
    R, h = problem.loss.expand(problem.rows.Y, fit.output)
    return jf.expand(problem.loss, fit, problem.rows, R, h)


def linearised(problem, fit):
    return jf.linearise(problem, fit, expanded(problem, fit))


def stepped(problem, fit):
    R, h = problem.loss.expand(problem.rows.Y, fit.output)
    deviance = problem.deviance(fit.output)
    return jf.joint_step(problem, fit, expanded(problem, fit), deviance, R, h)[0]


def learned(problem, fit):
    return jf.learn_penalties(problem, fit, expanded(problem, fit), problem.deviance(fit.output))


def judged(problem, fit):
    expansion = expanded(problem, fit)
    refined = jf.Refined(fit=fit, before=fit, expansion=expansion, n_iter=1, converged=True)
    return jf.judge(problem, refined)


def settled(problem, fit, steps=40):
    """Take many steps with the penalties held."""
    for _ in range(steps):
        fit = stepped(problem, fit)
    return fit


def two_terms(case):
    """Make a problem with a bound, and the fit of two arbitrary terms."""
    q, classes = LOSSES[case]
    r = rng(5)
    problem = posed(make_table(q, classes), classes)._replace(null=1e3)
    V = np.ones((2, 1)) if q == 1 else r.normal(size=(2, q))
    if classes:
        V -= V.mean(axis=1, keepdims=True)
    else:
        problem = problem._replace(loss=jf.SquaredLoss(bound=0.5))
    A = problem.geometry.normalised(np.array([[1.5, 1, 0.2], [0.1, -1, 1.2]]))
    plans = []
    for a, v, stiffness in zip(A, lin.unit(V), [0.3, 2], strict=True):
        plan = jf.new_plan(problem, a, v)
        plans.append(plan._replace(intervals=6, stiffness=stiffness, ridge=r.uniform(0.1, 2, 3)))
    start = jf.constant_fit(problem).fit._replace(noise=0.7, intercept=0.1 * r.normal(size=q))
    return problem, solved(problem, start, plans)


def one_term(intervals, n=40, ridge=3.0):
    """Make a plain least-squares problem with unit weights, and a term with set penalties."""
    X, y = sample(n=n, p=3)
    noise = (y - ridges(X)) / 4
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = np.sin(X[:, 0] + X[:, 1] / 2) + noise
    problem = posed(make_data(X, y[:, None], np.ones(n)))._replace(null=n)
    a = problem.geometry.normalised(np.array([[1, 0.5, 0]]))[0]
    plan = jf.new_plan(problem, a, np.ones(1))._replace(
        intervals=intervals, ridge=np.full(3, ridge)
    )
    return problem, solved(problem, jf.constant_fit(problem).fit._replace(noise=1e-9), [plan])


# The unknowns of `two_terms`, for each term: 8 coefficients, then 3 weights.
IS_WEIGHT = np.tile(np.arange(11) >= 8, 2)


def unknowns(fit):
    return np.concatenate([np.append(term.coef, term.plan.direction) for term in fit.terms])


def slow_output(problem, fit, theta):
    F = fit.intercept
    for term, own in zip(fit.terms, theta.reshape(2, 11), strict=True):
        curve = term.basis.curve(own[:8])
        F = F + np.outer(curve(problem.rows.X @ own[8:]), term.plan.loading)
    return F


def slow_steepnesses(fit, theta):
    squares = []
    for term, own in zip(fit.terms, theta.reshape(2, 11), strict=True):
        knots = term.basis.knots[1:-1]
        slopes = term.basis.curve(own[:8]).slope(knots)
        squares.append(np.average(slopes**2, weights=np.gradient(knots) ** 2))
    return np.sqrt(squares)


def slow_effective_slopes(fit, theta):
    return slow_steepnesses(fit, theta).repeat(3) * theta[IS_WEIGHT]


def slow_penalty(problem, fit, theta):
    coefs = theta.reshape(2, 11)[:, :8]
    ridge = np.concatenate([plan.ridge for plan in fit.plans])
    on_bends = [plan.stiffness for plan in fit.plans] @ np.sum(coefs[:, 2:] ** 2, axis=1)
    under_floor = np.sum(slow_steepnesses(fit, theta) ** 2 + coefs[:, 0] ** 2)
    on_slopes = ridge @ slow_effective_slopes(fit, theta) ** 2
    return on_bends + on_slopes + problem.loss.floor * fit.noise * under_floor


def slow_rows(problem, F):
    """Find each row's loss, residual and Hessian."""
    Y = problem.rows.Y
    if problem.loss.tied:
        P = np.exp(F) / np.exp(F).sum(axis=1, keepdims=True)
        H = [np.diag(h) - np.outer(h, h) for h in 0.97 * P + 0.03 * Y]
        return -2 * np.log(P[Y == 1]), Y - P, np.array(H)
    squares = ((Y - F) ** 2).sum(axis=1)
    losses = [s if s < 0.5 else 0.5 + 0.5 * math.log(2 * s) for s in squares]
    h = np.minimum(0.5 / squares, 1)
    return np.array(losses), h[:, None] * (Y - F), h[:, None, None] * np.eye(Y.shape[1])


@every_loss
def test_the_expansion_matches_numeric_derivatives(case, monkeypatch):
    monkeypatch.setattr(jf, "BLOCK_ROWS", 40)
    problem, fit = two_terms(case)
    theta = unknowns(fit)
    w = problem.rows.w
    losses, _, H = slow_rows(problem, fit.output)
    close(fit.output, slow_output(problem, fit, theta))
    close(problem.deviance(fit.output), w @ losses)
    close(jf.total_penalty(problem, fit), slow_penalty(problem, fit, theta), 1e-6)

    def deviance(theta):
        return w @ slow_rows(problem, slow_output(problem, fit, theta))[0]

    expansion = expanded(problem, fit)
    close(-2 * expansion.gradient, slow_jacobian(deviance, theta), 1e-6)
    J = slow_jacobian(lambda theta: slow_output(problem, fit, theta), theta, 1e-7)
    close(expansion.gram, np.einsum("i,iau,iab,ibv->uv", w, J, H, J, optimize=True), 1e-6)


@every_loss
@pytest.mark.parametrize("step_size", [1, 1 / 3])
def test_the_curves_minimise_the_expansion(case, step_size):
    problem, old = two_terms(case)
    start = old._replace(output=old.output / 2)
    fit = solved(problem, start, old.plans, step_size)
    _, R, H = slow_rows(problem, start.output)

    def expansion(theta):
        change = slow_output(problem, fit, theta) - start.output
        quadratic = np.einsum("ia,iab,ib->i", change, H, change) / step_size
        losses = quadratic - 2 * (R * change).sum(axis=1)
        return problem.rows.w @ losses + slow_penalty(problem, fit, theta)

    close(slow_jacobian(expansion, unknowns(fit))[~IS_WEIGHT], 0, 1e-5)


@every_loss
def test_the_step_minimises_the_expansion_and_keeps_each_variance(case):
    problem, fit = two_terms(case)
    theta = unknowns(fit)
    X = problem.rows.X
    w = problem.rows.w
    expansion = expanded(problem, fit)

    def penalty_gradient(theta):
        return slow_jacobian(lambda t: slow_penalty(problem, fit, t), theta, 0.01)

    J = slow_jacobian(lambda theta: slow_effective_slopes(fit, theta), theta)
    penalty = J.T * np.concatenate([plan.ridge for plan in fit.plans]) @ J
    curves = np.ix_(~IS_WEIGHT, ~IS_WEIGHT)  # in which alone the penalty is quadratic
    penalty[curves] = slow_jacobian(penalty_gradient, theta, 0.01)[curves] / 2
    normals = slow_jacobian(lambda t: w @ (X @ t[IS_WEIGHT].reshape(2, 3).T) ** 2, theta)
    tangents = np.linalg.svd(normals)[2][2:].T
    along = tangents.T @ (expansion.gram + penalty) @ tangents
    inverse = tangents @ np.linalg.inv(along) @ tangents.T
    solution = jf.linearise(problem, fit, expansion)
    close(solution.inverse, inverse, 1e-5)
    close(solution.step, inverse @ (expansion.gradient - penalty_gradient(theta) / 2), 1e-5)

    def objective(fit):
        return problem.deviance(fit.output) + jf.total_penalty(problem, fit)

    moved = stepped(problem, fit)
    assert objective(moved) < objective(fit)
    close([w @ (X @ plan.direction) ** 2 for plan in moved.plans], 90, 1e-7)


@pytest.mark.parametrize("case", ["outputs", "classes"])
def test_the_loadings_take_a_newton_step_for_each_output(case):
    problem, fit = two_terms(case)
    w = problem.rows.w
    _, R, H = slow_rows(problem, fit.output)
    g = np.vstack([fit.curves, np.ones(90)]).T

    def deviance(flat):  # in unit loadings, so that the gradient has no part along them
        V = flat.reshape(3, 3)
        return w @ slow_rows(problem, g @ np.vstack([lin.unit(V[:2]), V[2]]))[0]

    V = np.vstack([jf.loadings_of(fit.terms), fit.intercept])
    pull = -slow_jacobian(deviance, V.ravel()).reshape(3, 3) / 2
    Q = [g.T * (w * H[:, o, o]) @ g + 3 * 0.7 * np.eye(3) for o in range(3)]
    shift = np.transpose([np.linalg.inv(Q[o]) @ pull[:, o] for o in range(3)])
    if problem.loss.tied:
        shift -= shift.mean(axis=1, keepdims=True)
    h = problem.loss.expand(problem.rows.Y, fit.output)[1]
    close(jf.loading_step(problem, fit, np.zeros(22), R, h), shift, 1e-6)


def test_the_damping_is_as_large_as_the_neglected_second_derivatives():
    X = rng(0).normal(size=(800, 40)) @ (np.eye(40) + 0.1)
    problem = posed(prepared(X, X[:, :1] ** 2))
    X = problem.rows.X
    plan = jf.new_plan(problem, problem.geometry.axes()[0], np.ones(1))
    exact = plan._replace(ridge=0 * plan.ridge, stiffness=0)
    term = solved(problem, jf.constant_fit(problem).fit._replace(noise=0), [exact]).terms[0]
    R = 3 * rng(1).normal(size=(800, 1))
    second_derivative = 2 * np.polyfit(X[:, 0], problem.rows.Y[:, 0], 2)[0]
    neglected = second_derivative * X.T @ (R * X)
    ratios = np.linalg.eigvals(np.linalg.solve(jf.damping(problem, term, R), neglected)).real
    assert np.ptp(ratios) == pytest.approx(2, rel=0.1)  # they run from -1 to 1


def test_a_straight_term_is_ridge_regression_with_its_trace_and_refits():
    problem, fit = one_term(1)
    X = lin.with_intercept(problem.rows.X)
    y = problem.rows.Y
    penalty = np.diag([0, 3.0, 3, 3])
    hat = X @ ridge_solution(X, np.eye(40), 1, penalty)
    fit = settled(problem, fit)
    close(fit.output, hat @ y, 1e-6)
    close(linearised(problem, fit).df.sum(), hat.trace(), 1e-6)
    close(learned(problem, fit).noise, np.sum((y - hat @ y) ** 2) / (40 - hat.trace()), 1e-6)

    for copies, counted, left in [(1, True, 0), (3, True, 2), (3, False, 0)]:
        rows = problem.rows._replace(counted=np.full(40, counted)).resized(40 * copies)
        heavier = problem._replace(rows=rows)
        fit = settled(heavier, solved(heavier, fit, fit.plans))
        weights = np.where(np.eye(40), left, copies)
        refits = [X[i] @ ridge_solution(X, y, weights[i], penalty) for i in range(40)]
        close(judged(heavier, fit).left_out, refits, 1e-5)


def test_a_fit_of_one_step_is_judged_under_the_penalties_that_it_learned():
    problem, start = one_term(1, ridge=27)
    once = problem._replace(options=problem.options._replace(max_iter=1))
    result = jf.judge(once, jf.refine(once, start, start.plans))
    ridge = result.fit.plans[0].ridge.max()
    e = np.linalg.eigvalsh(problem.rows.X.T @ problem.rows.X)
    assert ridge < 9
    close(result.linearised.df.sum(), 1 + np.sum(e / (e + ridge)), 2e-3)


def test_a_curved_terms_trace_and_leave_one_out_match_real_refits():
    problem, fit = one_term(6, ridge=0.03)
    fit = settled(problem, fit)
    Y = problem.rows.Y
    w = problem.rows.w

    def refit(i, **changes):
        changed = problem._replace(rows=problem.rows._replace(**changes))
        return settled(changed, solved(changed, fit, fit.plans), steps=4).output[i, 0]

    nudges = 0.05 * np.eye(40)[:, :, None]
    trace = sum(refit(i, Y=Y + nudges[i]) - refit(i, Y=Y - nudges[i]) for i in range(40)) / 0.1
    df = linearised(problem, fit).df.sum()
    assert df == pytest.approx(trace, rel=0.1)

    real = sum((Y[i, 0] - refit(i, w=w - np.eye(40)[i])) ** 2 for i in range(40))
    assert np.sum((Y - judged(problem, fit).left_out) ** 2) == pytest.approx(real, rel=0.1)
    squares = np.sum((Y - fit.output) ** 2)
    assert real > 1.3 * squares
    assert learned(problem, fit).noise == pytest.approx(squares / 40 / (1 - df / 40) ** 2, rel=0.03)


def test_stiffness_is_the_maximum_of_the_evidence():
    class KnownNoise(jf.SquaredLoss):
        def noise(self, mean_loss):
            return 0.02

    problem, fit = one_term(6)
    problem = problem._replace(loss=KnownNoise(floor=0))
    plan = jf.new_plan(problem, np.eye(3)[0], np.ones(1), moves=False)._replace(intervals=6)
    for _ in range(60):
        fit = learned(problem, solved(problem, fit, [plan]))
        plan = fit.plans[0]
    B = fit.terms[0].basis.at(*fit.places[0]).T
    y = problem.rows.Y[:, 0]

    def minus_log_evidence(stiffness):
        prior = np.append([1e4, 1e4], np.full(6, 1 / stiffness))
        covariance = 0.02 * (np.eye(40) + B * prior @ B.T)
        return np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)

    lower, ours, higher = (minus_log_evidence(f * plan.stiffness) for f in (0.98, 1, 1.02))
    assert ours < min(lower, higher)


def test_the_learned_ridge_gives_the_spike_and_slab_mean():
    def density(x, variance):
        return np.exp(-x * x / variance / 2) / np.sqrt(2 * np.pi * variance)

    problem, fit = one_term(6)
    term = fit.terms[0]
    term = term._replace(plan=term.plan._replace(inclusion=np.array([0.9, 0.8, 0.1])))
    solution = linearised(problem, fit)
    spread = solution.inverse.diagonal()[-3:]
    noise = 0.3
    ridge, inclusion = jf.learn_ridges(problem, term, solution.step[-3:], spread, noise)

    freed = 1 / (1 / spread - 3 * term.squared_steepness)  # each spread without its own penalty
    weights = (term.plan.direction + solution.step[-3:]) * freed / spread
    estimates = np.sqrt(term.squared_steepness) * weights
    variances = noise * term.squared_steepness * freed
    kept = spread / freed
    slab = np.sum((kept * estimates) ** 2 / term.plan.inclusion) / kept.sum()
    prior = (1.8 + 20 * 2 / 3) / 23
    grid = np.linspace(-6, 6, 60001)
    for j, (estimate, variance) in enumerate(zip(estimates, variances, strict=True)):
        mass = prior * density(grid, slab) * density(estimate - grid, variance) * 0.0002
        total = mass.sum() + (1 - prior) * density(estimate, variance)
        close(inclusion[j], mass.sum() / total, 1e-7)
        close(estimate / (1 + ridge[j] * variance / noise), mass @ grid / total, 1e-7)


def test_a_dropped_column_comes_back_when_it_pulls():
    X = rng(0).normal(size=(500, 60))
    problem = posed(prepared(X, np.tanh(X[:, :1] + X[:, 9:10])))
    plan = jf.new_plan(problem, problem.geometry.axes()[0], np.ones(1))
    narrow = jf.with_columns(plan._replace(inclusion=np.eye(60)[0]), np.arange(60) < 2)
    fit = solved(problem, jf.constant_fit(problem).fit, [narrow])
    wanted = jf.with_wanted_columns(problem, fit, 0, narrow, problem.rows.Y - fit.output)
    assert set(wanted.columns) & {0, 1, 9} == {0, 9}
    assert len(wanted.columns) <= 3  # chance brings back fewer than one of 58


def test_the_bound_is_a_multiple_of_the_mean_square_without_the_outliers():
    noise = rng(0).normal(size=(1000, 1))
    for outliers in ([], [1e3], [1e3, -1e6, 500]):
        Y = np.vstack([noise, np.reshape(outliers, (-1, 1))])
        rows = make_data(Y, Y, np.ones(len(Y)))
        bound = jf.SquaredLoss().adapted(rows, 0 * Y, 1000).bound
        expected = 29 * noise.var() / (1 - 0.029 * 9 * max(len(outliers) - 1, 0))
        assert bound == pytest.approx(expected, rel=0.25)


def test_a_heavy_outlier_does_not_excuse_itself():
    Y = np.append(1e3, rng(0).normal(size=99))[:, None]
    rows = make_data(Y, Y, np.append(5, np.ones(99)))._replace(counted=np.zeros(100, bool))
    assert jf.SquaredLoss().adapted(rows, 0 * Y, 100).bound < 2 * 11 * Y[1:].var()


def test_the_score_charges_as_akaike_would_for_the_search():
    problem, fit = one_term(6, n=2000)
    problem = problem._replace(options=problem.options._replace(tol=0))
    result = jf.judge(problem, jf.refine(problem, fit, fit.plans))
    charge = jf.score(problem, result) / problem.deviance(result.fit.output) - 1
    assert charge == pytest.approx(4 * result.linearised.df.sum() / 2000, rel=0.3)

    problem, fit = two_terms("outputs")
    for K, free in [(1, 2), (2, 2), (3, 0), (5, 4)]:  # a subspace of 3 outputs, then unit vectors
        cost = jf.search_cost(problem, fit.terms[:1] * K, np.ones(11 * K))
        close(cost, 1 + 2 * free / (11 * K))


def test_a_row_that_fits_itself_has_a_finite_error():
    problem, fit = one_term(12, n=4, ridge=1e-12)
    fit = settled(problem, fit)
    off = fit._replace(output=fit.output - 1e-3)
    refined = jf.Refined(off, off, expanded(problem, fit), n_iter=1, converged=True)
    assert np.abs(jf.judge(problem, refined).influence).max() < 1


def test_the_floor_holds_twin_terms_apart_from_cancelling():
    problem, fit = one_term(6, ridge=1e-9)
    plan = fit.plans[0]
    twin = plan._replace(direction=plan.direction + [0, 0, 1e-3])
    twins = solved(problem, jf.constant_fit(problem).fit, [plan, twin])
    assert np.ptp(twins.curves, axis=1).max() < np.ptp(problem.rows.Y)


def test_steps_end_early_where_nothing_is_at_stake():
    X = rng(0).normal(size=(300, 8))
    problem = posed(prepared(X, np.sin(X.sum(axis=1, keepdims=True))), tol=1e-9, max_iter=99)
    constant = jf.constant_fit(problem).fit
    plans = [jf.plan_from(problem, jf.start_after(problem, constant))]
    full = jf.grown(problem, constant, plans)
    assert full.converged
    assert jf.grown(problem, constant, plans, passing=True).n_iter < full.n_iter < 8
    X = rng(0).normal(size=(300, 5))
    assert Regressor(2, tol=1e-9).fit(X, wavy(X) + rng(5).normal(size=300)).n_iter_ < 8


# joint_ref: starts


def test_whitening_and_normalising():
    rows = make_table()
    geometry = jf.geometry_of(rows)
    covariance = rows.X.T * rows.w @ rows.X / 90
    close(geometry.whitener @ geometry.whitener, np.linalg.inv(covariance + 0.1 * np.eye(3)))
    A = jf.candidates(rows, geometry, rows.Y, [np.array([1.0, -2, 3])])
    close(rows.mean((rows.X @ A.T) ** 2), np.ones(16), 1e-7)


def start_cosine(X, y, truth):
    table = da.prepare(X, y[:, None], np.ones(len(y)))
    a = jf.first_guesses(table.rows.X, table.rows.Y, table.rows.w, [])[0]
    return cosines([a / table.units.scale], [truth])[0]


@pytest.mark.parametrize(
    ("curve", "least"), [(np.tanh, 0.99), (np.square, 0.97), (lambda z: np.sin(2.5 * z), 0.95)]
)
def test_starts_find_even_and_odd_ridges(curve, least):
    found = []
    for seed in range(8):
        X = rng(seed).normal(size=(1000, 8))
        a = lin.unit(rng(seed + 9).normal(size=8))
        found.append(start_cosine(X, curve(X @ a), a))
    assert np.mean(found) > least


def test_starts_ignore_far_rows_and_thin_directions():
    X = rng(0).normal(size=(600, 6))
    a = np.ones(6)
    y = np.tanh(X @ a / 2) + 0.5 * rng(1).normal(size=600)
    X[:2, :3] = 60
    assert start_cosine(X, y, a) > 0.9
    X = X[2:]
    X[:, :2] = X[:, 2:4] + 1e-3 * rng(1).normal(size=(598, 2))
    assert start_cosine(X, X @ a + 3 * rng(2).normal(size=598), a) > 0.9


def test_guesses_ignore_the_mean_of_the_residuals():
    X = rng(0).lognormal(0, 2, (100, 3))  # so that clipping moves the features' means
    X, R, w, _, _ = prepared(X, np.log(X[:, :1]))
    close(jf.first_guesses(X, R + 9, w, []), jf.first_guesses(X, R, w, []))


def test_starts_do_not_depend_on_the_signs_of_eigenvectors():
    rows = make_table()
    mirrored = rows._replace(X=(rows.X * [1, -1, -1])[:, ::-1])
    sizes = []
    for each in (rows, mirrored):
        A = jf.candidates(each, jf.geometry_of(each), each.Y, [])
        sizes.append(np.sort(np.abs(A @ each.X.T), axis=0))
    close(*sizes)


@pytest.mark.parametrize("seed", range(4))
def test_a_starts_gain_is_that_of_its_step_function(seed):
    rows = make_table(seed=seed)
    start = jf.best_start(rows, jf.geometry_of(rows), rows.Y + 5, 1, [])
    r = rows.Y[:, 0]
    w = rows.w
    bins = np.digitize(rows.X @ start.direction, np.linspace(-2.5, 2.5, 14)[1:-1])
    explained = sum((w * r)[bins == b].sum() ** 2 / (w[bins == b].sum() + 1) for b in range(13))
    chance = np.mean(w * np.minimum(w, 1) * r**2)
    close(start.gain, (explained - (26 + 6) * chance) / (w @ r**2))


def test_a_start_looks_among_the_features_in_use():
    X = rng(0).normal(size=(600, 150))
    truth = np.append([1, -1, 1, -1, 1, -1], np.zeros(144))
    problem = posed(prepared(X, np.cos(X @ truth / 2)[:, None]))
    in_use = np.arange(150) < 6
    plan = jf.with_columns(jf.new_plan(problem, 0.4 * in_use, np.ones(1)), in_use)
    fit = solved(problem, jf.constant_fit(problem).fit, [plan])
    assert cosines([jf.start_after(problem, fit).direction], [truth]) > 0.95


def test_only_fast_waves_get_fine_curves():
    X = rng(0).uniform(0, 8, (2000, 3))
    noise = 0.2 * rng(1).normal(size=2000)

    def knots(signal):
        return max(len(term.curve.knots) for term in Regressor(2).fit(X, signal + noise).terms_)

    assert knots(np.sin(2 * np.pi * X[:, 0]) + X[:, 1]) > 30
    assert knots(np.sin(X[:, 0] / 2) + X[:, 1] / 4) == 15


def test_many_outputs_start_from_the_rank_of_the_linear_fit():
    X = rng(0).normal(size=(500, 12))
    Y = X[:, :3] @ rng(1).normal(size=(3, 12)) + rng(2).normal(size=(500, 12))
    lines = jf.lines_of(posed(prepared(X, Y)))
    assert lines.clear == 3
    assert np.abs(lines.directions[:3, 3:]).max() < 0.15


# joint_ref: the kinds of data that it must meet


@pytest.mark.parametrize(("n", "typo"), [(600, 60), (600, 1e3), (600, -999_999), (100, 1e3)])
def test_a_typo_in_y_does_no_harm(n, typo):
    def noise(r, X):
        errors = 0.3 * r.normal(size=len(X))
        errors[0] = typo
        return errors

    clean = excess(drawn(normal(4), wavy, even(0.3)), n)
    harm = 1.5 * (excess(drawn(normal(4), wavy, noise), n) - clean)  # by the signal's variance
    assert harm < 30 / n * 0.3**2  # the bounded loss lets it count as at most 30 rows' noise


def test_long_tails_in_y():
    def uneven(r, X):
        return np.exp(X[:, 2]) * r.normal(size=len(X))

    def rate(X):
        return 0.04 * np.exp(0.7 * X[:, 0])

    def claims(r, X):
        return (r.random(len(X)) < rate(X)) * r.gamma(4, 0.25, len(X)) - rate(X)

    assert excess(drawn(normal(4), wavy, uneven), 800) < 0.25
    assert excess(drawn(normal(2), rate, claims), 4000) < 0.3


def test_the_effect_on_the_mean_is_found_where_few_respond():
    r = rng(0)
    x = r.normal(size=3000)
    treated = r.random(3000) < 0.5
    gain = 25 * treated * (r.random(3000) < 0.04)
    model = Regressor().fit(np.transpose([x, treated]), x + gain + 0.5 * r.normal(size=3000))
    without, with_treatment = model.predict([[0, 0], [0, 1]])
    assert with_treatment - without == pytest.approx(gain[treated].mean(), rel=0.1)


def test_a_factorial_design_is_fitted_between_its_levels():
    X = np.array(list(itertools.product([-1, -0.3, 0.3, 1], repeat=4)))
    new = rng(0).uniform(-1, 1, (500, 4))
    y = (X + 0.3) ** 2 @ [2, 1, 3, 2] + 0.1 * rng(1).normal(size=256)
    model = Regressor().fit(X, y)
    assert model.score(new, (new + 0.3) ** 2 @ [2, 1, 3, 2]) > 0.95
    assert "additive model won" in model.summary()


@pytest.mark.parametrize(("n", "p"), [(250, 16), (600, 40)])
def test_a_bowl_in_many_features_is_fitted(n, p):
    bowl = drawn(uniform(p, -3, 3), lambda X: (X**2).sum(axis=1), even(1))
    assert excess(bowl, n, seeds=1) < 0.02


def test_many_cycles_are_fitted():
    cycles = drawn(uniform(1, 0, 24), lambda X: np.sin(2 * np.pi * X[:, 0]), even(0.3))
    assert excess(cycles, 1500, seeds=1) < 0.03


def test_skewed_and_clustered_features_are_resolved():
    def skewed(r, n):
        return r.lognormal(0, 2, (n, 3))

    def logs(X):
        return np.log(X[:, 0]) + np.sin(np.log(X[:, 1]))

    def clusters(r, n):
        return 2 * r.random((n, 1)) + r.choice([0, 20, 70], (n, 1))

    assert excess(drawn(skewed, logs, even(0.5)), 800) < 0.02
    assert excess(drawn(clusters, lambda X: np.sin(3 * X[:, 0]), even(0.1)), 300) < 0.05


def test_a_feature_that_crowds_at_both_ends_is_resolved():
    z = 1.5 * rng(0).normal(size=3000)
    y = z + 0.5 * rng(1).normal(size=3000)
    X = sigmoid(5 * z)[:, None]
    assert Regressor().fit(X[:2000], y[:2000]).score(X[2000:], z[2000:]) > 0.95


def test_a_real_giant_is_fitted():
    X = np.column_stack([rng(0).lognormal(size=300), rng(1).normal(size=300)])
    X[0, 0] = 400
    y = X.sum(axis=1) + rng(2).normal(size=300)
    assert Regressor().fit(X, y).predict(X[:1])[0] == pytest.approx(y[0], rel=0.1)


def test_curves_go_on_straight_and_stay_within_reach():
    x = np.linspace(0, 1, 200)[:, None]
    gentle = Regressor().fit(x, x[:, 0] ** 2)
    close(gentle.predict([[1.05], [1.2], [9]]), [1.1, 1.4, 1.5], 0.01)
    steep = Regressor().fit(x, np.exp(12 * x[:, 0] - 12))
    close(steep.predict(np.linspace(1, 9, 900)[:, None]).max(), 1.5, 0.02)
    wild = sm.Curve(np.array([0, 1, 2.0]), np.array([0, 0.5, 1]), np.array([50, -50, 50.0]), 3)
    assert np.abs(wild.bounded(wild.values)(np.linspace(0, 2, 99)) - 0.5).max() <= 1 + 1e-9


def test_a_straight_trend_goes_on_beside_a_curve():
    X = np.column_stack([np.arange(700) / 30, rng(0).normal(size=700)])
    model = Regressor().fit(X[:500], wavy(X[:500]) + 0.3 * rng(1).normal(size=500))
    assert np.std(model.predict(X[500:]) - wavy(X[500:])) < 0.3


def test_a_large_table_resolves_a_kink():
    kink = drawn(normal(2), lambda X: np.abs(X[:, 0] + X[:, 1]), even(0.05))
    assert excess(kink, 40_000, seeds=1) < 2e-4


@pytest.mark.parametrize(
    ("signal", "noise"),
    [(lambda X: np.abs(X[:, 0] + X[:, 1]), 0.02), (lambda X: np.sin(2 * X[:, 0]), 0.2)],
)
def test_a_sharp_kink_takes_one_term(signal, noise):
    for seed in range(4):
        X = rng(seed).normal(size=(800, 4))
        y = signal(X) + noise * rng(seed + 9).normal(size=800)
        assert Regressor().fit(X, y).n_components_ == 1


@pytest.mark.parametrize(("n", "noise", "most"), [(12, 0, 1e-4), (9, 0.05, 0.02)])
def test_a_parabola_on_few_rows(n, noise, most):
    def rows(r, total):
        return np.append(np.linspace(-2, 2, n), r.uniform(-2, 2, total - n))[:, None]

    assert excess(drawn(rows, lambda X: X[:, 0] ** 2, even(noise)), n) < most


def test_a_curves_df_is_near_the_lone_smoothers():
    for seed in range(8):
        x = rng(seed).normal(size=75)
        y = np.sin(x) + 0.1 * rng(seed + 99).normal(size=75)
        df = Regressor().fit(x[:, None], y).terms_[0].curve.df
        assert df == pytest.approx(sm.smooth(x, y).df, abs=2.5)


def test_a_curves_df_allows_for_its_turning_points():
    r = rng(0)
    y = r.integers(8, size=300)
    X = r.normal(size=(8, 2, 4))[y, r.integers(2, size=300)] + r.normal(size=(300, 4))
    for _, curve, _ in Classifier(12).fit(X, y).terms_:
        rises = np.diff(curve.values)
        assert curve.df >= 2 + np.sum(rises[1:] * rises[:-1] < 0)


def test_a_new_term_is_loose_enough_to_find_a_wave():
    wave = drawn(normal(4), lambda X: np.sin(2 * X[:, 0] + 2 * X[:, 1]), even(0.2))
    assert excess(wave, 200, seeds=4) < 0.02  # a quarter of the noise


def test_a_dense_line_is_as_good_as_ridge_regression():
    ours = 0
    best = 0
    for seed in range(4):
        X = rng(seed).normal(size=(1100, 80))
        signal = X @ rng(seed + 9).normal(size=80)
        y = signal[:100] + 2 * rng(seed + 19).normal(size=100)
        line = pr.linear_fit(X[:100], y, l2=4 / 100)  # the true noise over the true prior
        ours += np.sum((Regressor().fit(X[:100], y).predict(X[100:]) - signal[100:]) ** 2)
        best += np.sum((X[100:] @ line.coef + line.intercept - signal[100:]) ** 2)
    assert ours < 1.2 * best


def spectra(p, signal):
    peaks = np.exp(-(((np.linspace(0, 1, p) - np.linspace(0.1, 0.9, 6)[:, None]) / 0.1) ** 2))

    def draw(r, n):
        amounts = r.random((n, 6)) * 0.3 ** np.arange(6)
        X = amounts @ peaks + 1e-5 * r.normal(size=(n, p))
        return X, signal(amounts), 0.01 * r.normal(size=n)

    return draw


def test_collinear_spectra_are_fitted_closely():
    assert excess(spectra(40, lambda c: np.sin(5 * c[:, 0] + 30 * c[:, 3])), 150) < 0.002


def test_wide_tables():
    curved = drawn(normal(400), lambda X: X[:, 7] ** 2 + X[:, 100], even(0.3))
    assert excess(curved, 200, seeds=1) < 0.05
    assert excess(spectra(300, lambda c: c[:, 0] + 5 * c[:, 2]), 60, seeds=1) < 0.005
    assert excess(drawn(normal(1000), lambda X: X[:, 3] + X[:, 7], even(0.7)), 80, seeds=3) < 0.1
    for seed in range(3):
        X = rng(seed).normal(size=(300, 1000))
        y = rng(seed + 9).normal(size=60)
        assert Regressor().fit(X[:60], y).predict(X[60:]).var() < 0.1


@pytest.mark.parametrize(("n", "p"), [(30, 100), (60, 200), (60, 1000)])
def test_a_wide_fit_knows_its_error(n, p):
    X = rng(0).normal(size=(n + 500, p))
    y = rng(1).normal(size=n + 500)
    model = Regressor().fit(X[:n], y[:n] / y[:n].std())
    mean, deviation = model.predict(X[n:], return_std=True)
    assert 0.8 < model.to_dict()["error"][0] < 1.2
    assert np.mean((y[n:] - mean) ** 2) < 1.2
    assert np.mean(abs(y[n:] - mean) < 1.96 * deviation) > 0.9


def test_a_few_features_among_many_are_found():
    X = rng(0).normal(size=(1500, 150))
    signal = ridges(X)
    model = Regressor().fit(X[:500], signal[:500] + 0.2 * rng(1).normal(size=500))
    assert model.score(X[500:], signal[500:]) > 0.995
    assert np.mean(model.proj_dirs_ == 0) > 0.5


def test_thirty_linear_outputs_are_all_fitted():
    X = rng(0).normal(size=(400, 24))
    Y = X @ rng(1).normal(size=(24, 30))
    model = Regressor().fit(X[:200], Y[:200] + 0.1 * rng(2).normal(size=(200, 30)))
    assert model.n_components_ > 20
    assert model.score(X[200:], Y[200:]) > 0.998


def test_a_term_that_serves_one_of_many_outputs_is_not_priced_out():
    X = rng(0).normal(size=(1500, 16))
    F = X * np.append(np.ones(15), 0.25)  # the last is a seventeenth of its output's variance
    F[:, 0] += X[:, 0] ** 2  # so that the linear model does not win
    model = Regressor().fit(X, F + rng(1).normal(size=F.shape))
    assert np.mean((model.predict(X) - F)[:, -1] ** 2) < np.var(F[:, -1]) / 2


def test_a_larger_tolerance_keeps_fewer_terms():
    X = rng(0).normal(size=(1500, 4))
    y = 3 * np.tanh(X[:, 0]) + X[:, 1] ** 2 / 6 + rng(1).normal(size=1500)
    assert [Regressor(tol=tol).fit(X, y).n_components_ for tol in (0.003, 0.1)] == [2, 1]


@pytest.mark.parametrize(("tol", "straight"), [(0.01, False), (0.2, True)])
def test_a_bend_must_gain_tol_over_the_line(tol, straight):
    X = rng(0).normal(size=(1000, 2))
    y = X[:, 0] + 0.02 * X[:, 0] ** 2 + 0.1 * rng(1).normal(size=1000)  # the bend gains 8%
    knots = Regressor(tol=tol).fit(X, y).terms_[0].curve.knots
    assert (len(knots) == 4) == straight


@pytest.mark.parametrize(("true", "q", "tried"), [(2, 1, 4), (4, 1, 5), (4, 2, 6)])
def test_a_small_search_outlasts_one_useless_size(true, q, tried):
    X = rng(0).normal(size=(600, 5))
    Y = np.cos(2 * X[:, :true]).reshape(600, q, -1).sum(axis=2)
    problem = posed(prepared(X, Y + 0.2 * rng(1).normal(size=(600, q))))
    search = jf.forward(jf.search_from(problem, jf.constant_fit(problem)))
    assert max(len(other.model.terms) for other in search.others) == tried
    assert len(search.best.fit.terms) == true


def test_tiny_tables_do_not_collect_idle_terms():
    for seed in range(20):
        X = rng(seed).standard_t(2, (14, 1))
        y = rng(seed + 99).standard_t(3, 14)
        assert len(Regressor().fit(X, y).to_dict()["scores"]) <= 4


def test_noise_gives_the_constant_with_one_flat_term():
    X = rng(0).normal(size=(200, 6))
    y = rng(1).normal(size=200)
    model = Regressor().fit(X, y)
    close(model.predict(X), y.mean())
    close(model.predict_terms(X), np.zeros((200, 1)))
    assert "better than a constant" in model.summary()


def test_steps_that_overshoot_do_not_cycle():
    for seed in range(3):
        r = rng(seed)
        X = r.normal(size=(600, 80))
        u, v, w = (X @ np.linalg.qr(r.normal(size=(80, 3)))[0]).T
        y = np.sin(2 * u) + v * v / 2 + np.tanh(3 * w) + 0.3 * r.normal(size=600)
        assert Regressor(3).fit(X, y).n_iter_ < 20  # a cycle takes about 40


@pytest.mark.parametrize("seed", range(3))
def test_a_long_search_does_not_amplify_rounding(seed):
    r = rng(seed)
    group = r.integers(50, size=500)  # as in a panel: each has its own features and level
    X = r.lognormal(size=(50, 6))[group] + 0.05 * r.normal(size=(500, 6))
    X[:, 0] = r.normal(size=500)
    y = r.normal(size=50)[group] + X[:, 0] + 0.03 * r.normal(size=500)
    model = Regressor().fit(X, y)
    assert model.n_components_ > 4
    close(Regressor().fit(3 * X + 1, y).predict(3 * X + 1), model.predict(X), 1e-5)


# joint_ref: large tables


def test_a_rare_flag_gets_its_own_term():
    r = rng(3)
    X = np.column_stack([r.normal(size=(10_000, 3)), r.random(10_000) < 0.002])
    model = Regressor().fit(X, ridges(X) + 10 * X[:, 3] + 0.2 * r.normal(size=10_000))
    on, off = (model.predict(np.column_stack([X[:500, :3], np.full(500, f)])) for f in (1, 0))
    assert np.sqrt(np.mean((on - off - 10) ** 2)) < 0.3


def test_rare_events_keep_their_curves():
    r = rng(1)
    X = r.normal(size=(160_000, 5))
    y = r.random(160_000) < 0.001
    X[y, :2] *= 3
    model = Classifier().fit(X[:100_000], y[:100_000])
    X = X[100_000:]
    y = y[100_000:]

    def auc(scores):
        return np.mean(scores[y][:, None] > scores[~y][:5000])

    assert auc(model.decision_function(X)) > auc((X[:, :2] ** 2).sum(axis=1)) - 0.02


def test_samples_keep_rare_flags():
    X = np.column_stack([rng(0).normal(size=(20_000, 3)), np.arange(20_000) < 20])
    rows = prepared(X, rng(1).normal(size=(20_000, 1)))
    part = jf.sample(rows, rows.Y, jf.row_order(rows), 2000)
    assert np.sum(part.X[:, 3] > 0) >= 10  # an even sample would have 2


def test_samples_keep_sums_unbiased():
    X, y = sample(n=20_000)
    rows = prepared(X, y[:, None] ** 3, 1.0 + np.arange(20_000) % 3)
    part = jf.sample(rows, rows.Y, jf.row_order(rows), 2000)
    assert 1500 < len(part.w) <= 2000
    assert part.Y.max() == rows.Y.max()
    close(
        [part.mean(part.Y), part.mean(part.Y**2)], [rows.mean(rows.Y), rows.mean(rows.Y**2)], 0.03
    )


def test_ties_do_not_let_the_order_of_columns_pick_the_sample():
    X = np.array(list(itertools.product(range(9), repeat=4)), float)
    y = np.round(ridges(X / 3) + rng(0).normal(size=len(X)))
    w = rng(1).integers(1, 9, len(X))
    mirrored = -X[:, ::-1]
    expected = Regressor().fit(X, y, w).predict(X)
    close(Regressor().fit(mirrored, y, w).predict(mirrored), expected, 1e-6)


def test_samples_grow_while_they_show_a_term():
    def faint(X):
        return 0.2 * X[:, 0] + 0.06 * np.sin(2 * X[:, 1]) + 0.04 * X[:, 2] ** 2

    assert excess(drawn(normal(3), faint, even(1)), 60_000, seeds=1) < 0.02  # a term is 0.04


def test_a_line_from_a_sample_can_bend_on_more_rows():
    X = rng(0).normal(size=(15_000, 5))
    signal = 0.15 * np.exp(0.2 * X.sum(axis=1))
    model = Regressor().fit(X, signal + 0.5 * rng(1).normal(size=15_000))
    assert model.score(X, signal) > 0.95  # a line explains 0.90


def test_the_last_step_uses_all_the_rows():
    X = rng(0).normal(size=(200_000, 6))
    signal = np.tanh(X.sum(axis=1) / 3)
    y = signal + 0.5 * rng(1).normal(size=len(X))
    model = Regressor().fit(X, y)
    assert model.score(X, signal) > 1 - 3e-4  # ten thousand rows would leave about 1e-3
    optimism = model.to_dict()["error"][0] ** 2 / np.mean((y - model.predict(X)) ** 2) - 1
    df = model.terms_[0].curve.df + 5
    assert optimism == pytest.approx(
        4 * df / len(X), rel=0.2
    )  # Mallows's, and again for the search


# joint_ref: standard errors


@pytest.fixture
def no_rivals(monkeypatch):
    monkeypatch.setattr(jf, "PLAUSIBLE", 0)


@pytest.mark.parametrize(("heaviest", "rtol"), [(1, 0.02), (3, 0.05)])
def test_a_straight_terms_standard_error_is_that_of_least_squares(heaviest, rtol, no_rivals):
    X = sample(n=2000)[0]
    w = rng(1).integers(1, heaviest + 1, 2000)
    y = X @ [1, -2, 3, 1] + rng(2).normal(size=2000)
    model = Regressor().fit(X, y, w)

    D = lin.with_intercept(X)
    estimator = np.linalg.solve(D.T * w @ D, D.T * w)
    noise = np.average((y - D @ (estimator @ y)) ** 2, weights=w) * 2000 / (2000 - 5)
    closed = np.sqrt(noise * (D @ (estimator @ estimator.T) * D).sum(axis=1))
    assert_allclose(model.standard_error(X), closed, rtol=rtol)
    assert_allclose(model.predict(X, return_std=True)[1], np.sqrt(noise + closed**2), rtol=0.005)


def test_straight_log_odds_have_the_standard_error_of_logistic_regression(no_rivals):
    X = sample(n=3000)[0]
    model = Classifier().fit(X, rng(1).random(3000) < sigmoid(X @ [1, -1, 0.5, 1]))
    D = lin.with_intercept(X)
    P = model.predict_proba(X).prod(axis=1)
    closed = np.sqrt((D @ np.linalg.inv(D.T * P @ D) * D).sum(axis=1))
    assert_allclose(model.standard_error(X), closed, rtol=0.06)


@every_mode
def test_intervals_hold_true_means_and_new_rows(mode):
    held = []
    for seed in range(4):
        X = rng(seed).uniform(-1.5, 1.5, (1400, 4))
        truth = np.transpose([ridges(X), 5 * ridges(X) - np.sin(1.5 * X[:, 0] + X[:, 1])])
        Y = truth + [0.4, 2] * rng(seed + 9).normal(size=(1400, 2))
        model = Regressor(smooth_mode=mode).fit(X[:400], Y[:400], rng(seed).uniform(1, 2, 400))
        mean, deviation = model.predict(X[400:], True)
        error = model.standard_error(X[400:])
        held.append(
            [abs(mean - truth[400:]) < 1.96 * error, abs(mean - Y[400:]) < 1.96 * deviation]
        )
    means, rows = np.mean(held, axis=(0, 2))
    assert 0.85 < means.min() <= means.max() < 0.995
    assert 0.93 < rows.min() <= rows.max() < 0.97


@pytest.mark.parametrize("mode", ["spline", "supersmoother"])
def test_errors_are_those_of_the_smoother_that_was_asked_for(mode):
    X = rng(0).normal(size=(2300, 4))
    truth = np.sin(X[:, 0] + X[:, 1]) + 0.5 * X[:, 2] ** 2
    y = truth + 0.3 * rng(1).normal(size=2300)
    model = Regressor(smooth_mode=mode, smooth_span=1).fit(X[:300], y[:300])
    mean = model.predict(X[300:])
    errors = model.standard_error(X[300:])
    real = np.sqrt(np.mean((y[300:] - mean) ** 2))
    assert real > 0.45
    assert model.to_dict()["error"][0] == pytest.approx(real, rel=0.2)
    assert np.mean(abs(truth[300:] - mean) < 1.96 * errors) > 0.9


def test_errors_allow_for_a_missed_term():
    held = []
    for seed in range(8):
        X = rng(seed).normal(size=(1500, 6))
        log_odds = X[:, 0] + 0.8 * np.sin(X[:, 1] + X[:, 2]) + X[:, 3] * X[:, 4] / 2
        y = log_odds + rng(seed + 9).logistic(size=1500) > 0
        model = Classifier().fit(X[:500], y[:500])
        gaps = model.decision_function(X[500:]) - log_odds[500:]
        held.append(abs(gaps) < 1.96 * model.standard_error(X[500:]))
    assert 0.9 < np.mean(held) < 0.99


def test_the_reported_error_allows_for_the_search():
    ratios = []
    for seed in range(20):
        X = rng(seed).normal(size=(1080, 10))
        y = ridges(X) + 0.7 * rng(seed + 99).normal(size=1080)
        model = Regressor().fit(X[:80], y[:80])
        real = np.sqrt(np.mean((y[80:] - model.predict(X[80:])) ** 2))
        ratios.append(model.to_dict()["error"][0] / real)
    assert np.mean(ratios) == pytest.approx(1, abs=0.1)


def test_loadings_add_their_own_uncertainty():
    X = rng(0).normal(size=(300, 2))
    truth = np.outer(np.tanh(X[:, 0]), rng(1).normal(size=30))
    model = Regressor().fit(X, truth + 0.5 * rng(2).normal(size=(300, 30)))
    assert 0.9 < np.mean(abs(model.predict(X) - truth) < 1.96 * model.standard_error(X)) < 0.99


@pytest.mark.parametrize("q", [2, 3])
def test_intervals_hold_true_log_odds(q):
    held = []
    for seed in range(4):
        X = rng(seed).uniform(-2, 2, (3000, 3))
        F = np.transpose([0 * X[:, 0], X[:, 0] ** 2 - 1 + X[:, 1], np.sin(X[:, 2])])[:, :q]
        model = Classifier().fit(X, (F + rng(seed + 9).gumbel(size=F.shape)).argmax(axis=1))
        gaps = model.decision_function(X) - (F[:, 1] if q == 2 else F)
        gaps -= 0 if q == 2 else gaps.mean(axis=1, keepdims=True)
        held.append(np.mean(abs(gaps) < 1.96 * model.standard_error(X)))
    assert 0.88 < np.mean(held) < 0.995


@both_kinds
def test_a_pickle_keeps_standard_errors_and_json_says_that_it_has_none(kind):
    X, y = sample(kind, n=1001)
    model = kind().fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).standard_error(X), model.standard_error(X))
    assert len(pickle.dumps(model)) < X.nbytes
    assert model.standard_error(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="no standard errors"):
        kind.from_dict(model.to_dict()).standard_error(X)


# linear_ref: gradients and the linear family


def test_numeric_gradient():
    x = np.array([[0.3, -2], [40, 0]])
    close(pr.numeric_gradient(lambda v: np.sin(v).sum(), x), np.cos(x), 1e-7)


@pytest.mark.parametrize(("size", "offset"), [(1, 0), (1e12, 0), (1e-12, 0), (1, 1e12)])
def test_check_gradient_at_any_size(size, offset):
    def f(v):
        return offset + size * np.sum(v**3)

    def error(factor, x):
        return pr.check_gradient(f, lambda v: factor * size * v**2, x)

    assert error(3, [1, -2]) < 1e-6
    assert error(3, [0, 0]) < 1e-6
    assert 0.004 < error(3.03, [1, -2]) < 0.011


@pytest.mark.parametrize("seed", range(5))
def test_check_gradient_at_an_exact_minimum(seed):
    X = sample(seed=seed)[0]
    b = rng(seed).normal(size=4)
    G = X.T @ X
    h = X.T @ (X @ b)

    def half_squares(v):
        return np.sum((X @ (v - b)) ** 2) / 2

    assert pr.check_gradient(half_squares, lambda v: G @ v - h, b) == 0


def test_ascent_takes_batches_in_order():
    rows = np.array([1.0, 2, 3, 4, 5])

    def gradient(x, batch):
        return rows[batch].sum()

    path = lin.ascend(gradient, x=0, n=5, step=0.5, batch_size=2, project=lambda x: min(x, 7))
    close(list(path), [1.5, 5, 7])


DERIVATIVES = {
    "steep": (lambda x: np.exp(-1e6 * x), 1e-6, -1e6 / math.e),
    "pole": (lambda x: 1 / x, 1e-5, -1e10),
    "log": (np.log, 1e-7, 1e7),
    "raises outside": (lambda x: math.log(1 - x), 1 - 2**-16, -(2**16)),
    "tiny x": (np.exp, 1e-12, 1),
    "huge x": (np.sqrt, 1e12, 5e-7),
    "narrow at zero": (lambda x: np.tanh(1e12 * x), 0, 1e12),
    "wide at zero": (lambda x: np.exp(x / 1e12), 0, 1e-12),
    "cancellation": (lambda x: np.exp(x) - 1, 1e-12, 1),
    "offset": (lambda x: 1e4 + np.sin(x), 1, math.cos(1)),
    "fast wave": (lambda x: np.sin(2e4 * np.pi * x), 1, 2e4 * np.pi),
    "ripple": (lambda x: x + np.sin(1e4 * x) / 1e6, 1, 1 + math.cos(1e4) / 100),
    "near a kink": (lambda x: abs(x - 1), 1 + 1e-7, 1),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_differences_find_their_own_step(name):
    f, x, slope = DERIVATIVES[name]
    assert_allclose(pr.numeric_gradient(f, x), slope, rtol=1e-7)
    for factor, error in [(1, 0), (-1, 2), (0, 1), (0.99, 0.01), (0.9999, 1e-4)]:
        assert abs(pr.check_gradient(f, lambda _, g=factor * slope: g, x) - error) < 1e-6


@pytest.mark.parametrize("seed", range(10))
def test_each_entry_is_judged_at_its_own_size(seed):
    sizes = 10 ** rng(seed).uniform(-12, 12, 4)
    x = sizes * [0, 1, -0.5, 2]

    def f(v):
        return np.sin(v / sizes).sum()

    def error(factors):
        return pr.check_gradient(f, lambda v: factors * np.cos(v / sizes) / sizes, x)

    assert error(1) < 1e-6
    close([error(1 - wrong / 2) for wrong in np.eye(4)], 0.5, 1e-6)


@pytest.mark.parametrize(
    "f", [np.cos, np.square, lambda x: 1 + x**4, lambda x: 7, lambda x: max(abs(x) - 0.5, 0)]
)
def test_only_zero_passes_where_f_is_level(f):
    assert pr.check_gradient(f, lambda _: 0, 0) == 0
    assert pr.check_gradient(f, lambda _: 1e-6, 0) > 0.99


@pytest.mark.parametrize(
    ("f", "x", "claims"),
    [
        (abs, 0, [-1, 0, 1]),
        (lambda x: max(x, 0), 0, [0, 0.5, 1]),
        (np.sqrt, 0, [0, 1]),
        (np.sign, 0, [0, 1]),
        (lambda x: abs(x) + np.cosh(10 * x), 0, [0, 1]),
        (lambda x: np.sin(np.float32(x)), 1, [math.cos(1)]),
    ],
)
def test_the_check_says_when_differences_cannot_decide(f, x, claims):
    for claim in claims:
        with pytest.warns(RuntimeWarning, match="cannot decide"):
            assert pr.check_gradient(f, lambda _, g=claim: g, x) == math.inf


def log_sum_exp(v):
    return np.log(np.exp(v).sum())


def softmax(v):
    return np.exp(v) / np.exp(v).sum()


SIZES = np.geomspace(1, 1e-18, 10)
UNEVEN_GRADIENTS = {  # f, its gradient, and the spread of x
    "log-sum-exp": (log_sum_exp, softmax, 5),
    "wide log-sum-exp": (log_sum_exp, softmax, 50),
    "cross-entropy": (lambda v: log_sum_exp(v) - max(v), lambda v: softmax(v) - (v == max(v)), 20),
    "softplus": (lambda v: np.logaddexp(0, v).sum(), lambda v: 1 / (1 + np.exp(-v)), 20),
    "waves": (lambda v: 2 + SIZES @ np.sin(v), lambda v: SIZES * np.cos(v), 30),
}


@pytest.mark.parametrize("name", UNEVEN_GRADIENTS)
def test_entries_that_barely_move_f_pass_when_right_and_fail_when_wrong(name):
    f, gradient, spread = UNEVEN_GRADIENTS[name]
    for seed in range(20):
        assert pr.check_gradient(f, gradient, spread * rng(seed).normal(size=10)) < 1e-6

    x = spread * rng(0).normal(size=10)
    sizes = np.abs(gradient(x))
    faintest = np.where(sizes > 1e-10, sizes, np.inf).argmin()
    for factor, error in [(-1, 2), (0.99, 0.01)]:
        claim = gradient(x)
        claim[faintest] *= factor
        assert_allclose(pr.check_gradient(f, lambda _, g=claim: g, x), error, rtol=0.1)


@pytest.mark.parametrize(
    ("offset", "lost", "seen"),
    [(1e10, 1.00001, 1.01), (1e12, 1.0001, 1.01), (1e15, 0, 10), (1e17, -1, 1000)],
)
def test_only_an_error_lost_in_rounding_passes(offset, lost, seen):
    def error(claim):
        return pr.check_gradient(lambda x: offset + np.sin(x), lambda _: claim, 0)

    assert error(1) == 0
    assert error(lost) == 0
    assert 0.005 < error(seen) < 2


def test_a_wrong_entry_outweighs_an_undecided_one():
    close(pr.check_gradient(lambda v: abs(v[0]) + v[1], lambda _: [0, -1], [0, 1]), 2, 1e-6)


def test_differences_need_a_finite_number_around_x():
    with pytest.raises(ValueError, match="x has 0.0 at row 1. f must be finite on both sides"):
        pr.numeric_gradient(lambda v: np.sqrt(v).sum(), [1, 0])
    with pytest.raises(ValueError, match=r"f\(x\) has nan"):
        pr.numeric_gradient(np.sqrt, -1)
    with pytest.raises(ValueError, match=r"f\(x\) has shape \(2,\)"):
        pr.numeric_gradient(np.sin, [1, 2])


def test_first_principal_direction_of_a_line():
    t = np.arange(10.0)
    X = np.transpose([t + 5, 0.75 * t])
    close(pr.principal_directions(X, 2), [[0.8, 0.6], [-0.6, 0.8]])


def test_the_variance_gradient_matches_differences():
    X = sample()[0]

    def half(a):
        return np.sum((X @ a) ** 2) / 2

    assert pr.check_gradient(half, lambda a: lin.variance_gradient(X, a), X[0]) < 1e-6


@pytest.mark.parametrize(
    ("scales", "batch_size", "tolerance"),
    [
        ([1, 1, 1, 1], None, 1e-8),
        ([1e6, 1, 1e-6, 1e3], None, 1e-8),
        ([8, 4, 2, 1], 16, 1e-3),
        ([1e6, 1, 1e2, 1e4], 16, 1e-3),
        ([1, 2, 8, 4], 1, 1e-3),
    ],
)
def test_principal_directions_match_the_svd(scales, batch_size, tolerance):
    X = sample(n=100)[0] @ (np.eye(4) + 0.2) * scales
    X = X[np.argsort(X[:, 0])]
    expected = np.linalg.svd(X - X.mean(axis=0))[2]
    for direction in expected:
        direction *= np.sign(max(direction, key=abs))
    close(pr.principal_directions(X, 4, batch_size=batch_size), expected, tolerance)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_principal_directions_without_variance_are_still_orthonormal(batch_size):
    found = pr.principal_directions(np.arange(5.0)[:, None] * [1, 0, 0], 3, batch_size=batch_size)
    close(found @ found.T, np.eye(3))
    close(found[0], [1, 0, 0], 1e-4)


def test_polynomial_features_are_all_monomials():
    X = sample(n=5, p=3)[0]
    expected = []
    for degree in (1, 2, 3):
        for factors in itertools.combinations_with_replacement(range(3), degree):
            expected.append(X[:, factors].prod(axis=1))
    close(pr.polynomial_features(X, 3), np.transpose(expected))


# NIST's Statistical Reference Datasets, with their certified coefficients, the intercept first.
LONGLEY = """83 234289 2356 1590 107608 1947 60323    88.5 259426 2325 1456 108632 1948 61122
    88.2 258054 3682 1616 109773 1949 60171    89.5 284599 3351 1650 110929 1950 61187
    96.2 328975 2099 3099 112075 1951 63221    98.1 346999 1932 3594 113270 1952 63639
    99 365385 1870 3547 115094 1953 64989    100 363112 3578 3350 116219 1954 63761
    101.2 397469 2904 3048 117388 1955 66019    104.6 419180 2822 2857 118734 1956 67857
    108.4 442769 2936 2798 120445 1957 68169    110.8 444546 4681 2637 121950 1958 66513
    112.6 482704 3813 2552 123366 1959 68655    114.2 502601 3931 2514 125368 1960 69564
    115.7 518173 4806 2572 127852 1961 69331    116.9 554894 4007 2827 130081 1962 70551"""
LONGLEY_FIT = """-3482258.63459582 15.0618722713733 -0.0358191792925910 -2.02022980381683
    -1.03322686717359 -0.0511041056535807 1829.15146461355"""
NORRIS = """0.2 0.1 337.4 338.8 118.2 118.1 884.6 888.0 10.1 9.2 226.5 228.1 666.3 668.5 996.3 998.5
    448.6 449.1 777.0 778.9 558.2 559.2 0.4 0.3 0.6 0.1 775.5 778.1 666.9 668.8 338.0 339.3
    447.5 448.9 11.6 10.8 556.0 557.7 228.1 228.3 995.8 998.0 887.6 888.8 120.2 119.6 0.3 0.3
    0.3 0.6 556.8 557.6 339.1 339.3 887.2 888.0 999.0 998.5 779.0 778.9 11.1 10.2 118.3 117.6
    229.2 228.9 669.1 668.4 448.9 449.2 0.5 0.2"""
WAMPLER1 = np.array([[x, x**2, x**3, x**4, x**5, sum(x**k for k in range(6))] for x in range(21)])


@pytest.mark.parametrize(
    ("table", "certified", "tolerance"),
    [
        (numbers(LONGLEY, 7), numbers(LONGLEY_FIT), 1e-10),
        (numbers(NORRIS, 2), [-0.262323073774029, 1.00211681802045], 1e-10),
        (WAMPLER1, np.ones(6), 1e-8),
    ],
)
def test_least_squares_matches_nist(table, certified, tolerance):
    fit = pr.linear_fit(table[:, :-1], table[:, -1])
    assert_allclose([fit.intercept, *fit.coef], certified, rtol=tolerance)


def test_ridge_in_closed_form_with_weights_and_many_targets():
    X = sample()[0] * [1, 10, 0.1, 1] + 3
    w = rng(1).uniform(size=200)
    Y = np.transpose([ridges(X), X[:, 0]])
    w = w / w.sum()
    fit = pr.linear_fit(X, Y, l2=0.3, weights=7 * w)
    expected = ridge_solution(lin.with_intercept(X), Y, w, np.diag([0] + [0.3] * 4))
    close([fit.intercept, *fit.coef], expected)


def test_least_squares_on_deficient_and_badly_scaled_columns():
    X, y = sample()
    plain = pr.linear_fit(X, y).coef
    twin = X[:, 3]
    constant = np.full(len(X), 0.1)
    fit = pr.linear_fit(np.column_stack([X * [1e-9, 1e9, 1, 1], twin, constant]), y)
    expected = [*(plain * [1e9, 1e-9, 1, 0.5]), plain[3] / 2, 0]
    assert_allclose(fit.coef, expected, rtol=1e-9, atol=1e-30)


def test_lasso_on_an_orthonormal_design_is_soft_thresholding():
    X = np.array(list(itertools.product([-1.0, 1], repeat=3)))
    close(pr.linear_fit(X, X @ [3, -2, 0.5] + 1, l1=1, l2=1).coef, [1, -0.5, 0])


def test_one_round_of_coordinate_descent_finds_these_signs(monkeypatch):
    monkeypatch.setattr(lin, "MAX_ROUNDS", 1)
    G = np.array([[4.0, 1], [1, 4]])
    b, _ = lin.penalised_quadratic(G, np.array([8, 3.5]), np.ones(2), np.zeros(2))
    close(G @ b, [7, 2.5])


def assert_optimal(gradient, coef, l1):
    close(gradient[coef != 0], l1 * np.sign(coef[coef != 0]), 1e-8)
    assert (np.abs(gradient[coef == 0]) <= l1 + 1e-8).all()


@pytest.mark.parametrize(("n", "p", "l2"), [(200, 12, 0), (200, 12, 0.1), (20, 150, 0)])
def test_elastic_net_is_optimal_on_collinear_columns(n, p, l2):
    X, y = sample(n=n, p=p)
    X = X + 30 * X[:, :1]
    w = rng(1).dirichlet(np.ones(n))
    X[:, -1] = X[:, 1]
    fit = pr.linear_fit(X, y, l1=0.02, l2=l2, weights=w)
    residual = w * (y - X @ fit.coef - fit.intercept)
    assert fit.converged
    assert (fit.coef == 0).any()
    assert abs(residual.sum()) < 1e-10
    assert_optimal(residual @ X - l2 * fit.coef, fit.coef, 0.02)


def test_linear_models_match_scikit_learn():
    models = pytest.importorskip("sklearn.linear_model")
    X, y = sample()
    theirs = models.ElasticNet(alpha=0.1, l1_ratio=0.3, tol=1e-14).fit(X, y)
    close(pr.linear_fit(X, y, l1=0.03, l2=0.07).coef, theirs.coef_)
    # Their default penalty is 1 on the summed loss. Its keyword differs between versions.
    theirs = models.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y > 1)
    close(pc.logistic_fit(X, y > 1, l2=1 / len(X)).coef, theirs.coef_[0], 1e-8)


def test_unfinished_linear_iterations_warn(monkeypatch):
    monkeypatch.setattr(lin, "MAX_ROUNDS", 1)
    monkeypatch.setattr(lin, "BATCH_ROUNDS", 1)
    with pytest.warns(UserWarning, match="did not converge"):
        assert not pr.linear_fit(*sample(p=40), l1=1e-4).converged
    with pytest.warns(UserWarning, match="did not converge"):
        pr.principal_directions(sample()[0], 1)


def test_perceptron_by_hand():
    X = [[3, 3], [4, 3], [1, 1]]
    y = [1, 1, -1]  # small enough to follow on paper
    fit = pc.perceptron(X, y)
    assert fit.converged
    assert [*fit.coef, fit.intercept] == [1, 1, -3]


def test_a_penalised_perceptron_step_by_hand():
    fit = pc.perceptron([[2, 0.1], [-2, 0]], ["yes", "no"], step=0.5, batch_size=2, l1=0.25, l2=1)
    close([*fit.coef, fit.intercept], [(2 - 0.25) / 2, 0, 0])


def test_the_perceptron_gradient_matches_differences():
    X, y = sample(Classifier)
    signs = 2.0 * y - 1

    def margins(b):
        return np.minimum(signs * (X @ b), 0).sum()

    assert pr.check_gradient(margins, lambda b: lin.perceptron_gradient(X, signs, b), X[0]) < 1e-6


def test_perceptron_says_when_no_line_separates(monkeypatch):
    monkeypatch.setattr(lin, "PERCEPTRON_STEPS", 3000)
    with pytest.warns(UserWarning, match="no line separates"):
        assert not pc.perceptron([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]).converged


def test_softmax_does_not_overflow():
    scores = np.log([1.0, 2, 5]) + 900
    close(np.exp(lin.log_softmax(scores)), [1 / 8, 2 / 8, 5 / 8])


def test_the_logistic_gradient_and_objective():
    X, y = sample(Classifier)
    w = rng(1).uniform(size=200)

    def likelihood(b):
        return w @ (y * (X @ b) - np.logaddexp(0, X @ b))

    b = X[0]
    assert pr.check_gradient(likelihood, lambda v: lin.logistic_gradient(X, y, v, w), b) < 1e-6
    objective, _ = lin.logistic_objective(X, y, w, l1=np.full(4, 2), l2=np.full(4, 6), b=b)
    close(objective, 2 * sum(abs(b)) + 3 * b @ b - likelihood(b))


@pytest.mark.parametrize("batch_size", [None, 4, 1])
def test_logistic_ascent_by_loops(batch_size):
    X, y = sample(Classifier, n=10)
    size = batch_size or 10
    path = [np.ones(5)]
    for first in 3 * list(range(0, 10, size)):
        b = path[-1]
        gradient = np.zeros(5)
        for i in range(first, min(first + size, 10)):
            x = np.append(1, X[i])
            probability = 1 / (1 + math.exp(-x @ b))
            gradient += (y[i] - probability) * x
        path.append(b + 0.1 * gradient)
    close(pc.logistic_ascent(X, y, step=0.1, epochs=3, batch_size=batch_size, start=path[0]), path)


def test_logistic_fit_matches_r():
    # R: x = cbind(sin(i), cos(i^2)); glm(x[, 1] - x[, 2] + 2*sin(i^3) > 0.3 ~ x, family = binomial)
    X = np.transpose([np.sin(INDEX), np.cos(INDEX**2)])
    fit = pc.logistic_fit(X, X[:, 0] - X[:, 1] + 2 * np.sin(INDEX**3) > 0.3)
    close([fit.intercept, *fit.coef], [0.086687332925, 1.051585543138, -1.323491523804])


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.02, 0), (0, 0.1), (0.02, 0.1)])
def test_logistic_fit_is_optimal(l1, l2):
    X, y = sample(Classifier, p=8)
    w = rng(1).dirichlet(np.ones(200))
    X = np.column_stack([X * np.geomspace(10, 0.1, 8) + 3, X[:, 0], 0 * y])
    fit = pc.logistic_fit(X, y, l1=l1, l2=l2, weights=w)
    probability = 1 / (1 + np.exp(-X @ fit.coef - fit.intercept))
    residual = w * (y - probability)
    assert fit.converged
    assert abs(residual.sum()) < 1e-10
    assert_optimal(residual @ X - l2 * fit.coef, fit.coef, l1)


@pytest.mark.parametrize("complete", [True, False])
def test_logistic_fit_reports_separation(complete):
    X, y = sample(Classifier)
    X[:, 3] = y if complete else y * (X[:, 3] > 1.5)
    with pytest.warns(UserWarning, match="separable"):
        fit = pc.logistic_fit(X, y)
    assert not fit.converged
    assert 10 < fit.coef[3] < 1e3
    assert pc.logistic_fit(X, y, l2=1e-6).converged


# model_ref: the standard form


def test_the_standard_form_is_the_same_function():
    problem, fit = two_terms("outputs")
    X = problem.rows.X
    w = problem.rows.w
    scale = np.array([2, 0.5, -3])
    units = da.prepare(X, X, w).units
    whole = sm.Sum(fit.intercept, jf.plain(fit.terms))
    readout = mo.Readout(matrix=np.diag(scale), offset=np.zeros(3))
    layout = mo.Layout(features=None, outputs=None, flat=False)
    model, report, _ = mo.standard_form(problem.rows, whole, units, readout, layout)
    close(model.output(X), scale * fit.output)
    close([w @ term(X) for term in model.terms], 0)
    variances = np.array([np.cov((term(X) / scale).T, aweights=w).trace() for term in model.terms])
    close(report.shares, variances / variances.sum())
    close(report.cancelling, 1 - np.cov(fit.output.T, aweights=w).trace() / variances.sum())
    assert report.shares[0] > report.shares[1]
    for a, _, v in model.terms:
        close([a @ a, a.max(), v.max()], [1, np.abs(a).max(), 1])


def test_importances_are_total_effects_also_where_terms_cancel():
    X = rng(0).uniform(-np.pi, np.pi, (3000, 3))
    y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2  # Ishigami's function
    y += 0.3 * rng(1).normal(size=3000)
    both = np.pi**8 * (1 / 18 - 1 / 50) / 100
    first = (1 + np.pi**4 / 50) ** 2 / 2
    effects = np.array([first + both, 49 / 8, both])
    close(Regressor().fit(X, y).feature_importances_, effects / effects.sum(), 0.03)


@both_kinds
def test_importances_keep_the_invariances(kind):
    X, y = sample(kind)
    moved = kind().fit((5 - 3 * X[::-1, ::-1]), y[::-1]).feature_importances_[::-1]
    close(moved, kind().fit(X, y).feature_importances_, 1e-7)


# model_ref: summary and plot


class Named(np.ndarray):
    columns = ("$price$ in $", "two\nlines", "_hidden", "d" * 99)


@both_kinds
def test_summary_and_progress(kind, capsys):
    X, y = sample(kind)
    model = kind(verbose=True).fit(X.view(Named), y)
    progress = capsys.readouterr().out
    text = model.summary()
    assert f"200 rows, terms: {model.n_components_}," in progress
    assert f"{model.proj_dirs_[0].max():+.2f}" in text.splitlines()[2]
    assert "; converged" in text
    assert rf"two\nlines {model.feature_importances_[1]:.0%}" in text.split("most important")[1]
    assert "lower is better" in text
    assert "cancel" not in text
    assert "narrow" not in text
    assert ("favour 1 over 0" in text) == (kind is Classifier)
    error = float(re.search(r"leave-one-out .*: (\S+)", text)[1])
    new = sample(kind, 2000, seed=1)
    new = new[0].view(Named), new[1]
    real = np.std(new[1] - model.predict(new[0])) if kind is Regressor else log_loss(model, *new)
    assert error == pytest.approx(real, rel=0.4)


@pytest.mark.parametrize("n", [40, 300, 5000, 30_000])
@both_kinds
def test_the_size_kept_has_the_lowest_score(kind, n):
    for seed in range(2):
        model = kind().fit(*sample(kind, n, seed=seed))
        scores = dict(model.to_dict()["scores"])
        assert max(min(scores, key=scores.get), 1) == model.n_components_


def test_the_summary_tells_of_cancelling_a_narrow_view_and_a_limit(monkeypatch):
    X = rng(0).normal(size=(100, 200))
    a, b = rng(1).normal(size=(2, 1000))
    twins = np.sin(2 * a + 0.3 * b) - np.sin(2 * a - 0.3 * b)
    assert "largely cancel" in Regressor().fit(np.transpose([a, b]), twins).summary()
    assert "narrow view: 27" in Regressor().fit(X, X[:, 0] ** 2).summary()
    monkeypatch.setattr(jf, "MAX_COEFFICIENTS", 10)
    assert "stopped at its limit" in Regressor().fit(*sample()).summary()


@pytest.mark.parametrize(("kind", "outputs"), [(Regressor, 1), (Classifier, 2), (Classifier, 3)])
def test_plot(kind, outputs):
    pytest.importorskip("matplotlib").use("Agg")
    X, y = sample(kind)
    y = y + 2 * (X[:, 3] > 1) * (y == 0) if outputs == 3 else y
    X = X.view(Named)
    model = kind().fit(X, y)
    figure = model.plot(X, y)
    figure.canvas.draw()
    assert len(figure.axes) == 2 * model.n_components_ + (kind is Regressor)
    labels = {
        label.get_text(): label.get_parse_math() for label in figure.axes[0].get_yticklabels()
    }
    assert labels["$price$ in $"] is False
    if kind is Regressor:
        partial = y - model.predict(X) + model.predict_terms(X)[:, 0]
        points = np.array(figure.axes[1].collections[0].get_offsets())
        close(points, np.transpose([model.transform(X)[:, 0], partial]))
    sys.modules["matplotlib.pyplot"].close(figure)


def test_a_plot_is_not_drowned_by_an_output_in_large_units():
    pytest.importorskip("matplotlib").use("Agg")
    X = rng(0).normal(size=(300, 2))
    noise = 0.1 * rng(1).normal(size=(300, 2))
    Y = (np.column_stack([X[:, 0] ** 2, X[:, 1]]) + noise) * [1, 1e6]
    figure = (model := Regressor(2).fit(X, Y)).plot(X, Y)
    for panel, term in zip(figure.axes[1:4:2], model.terms_, strict=True):
        z, partial = np.array(panel.collections[0].get_offsets()).T
        assert np.corrcoef(partial, term.curve(z))[0, 1] > 0.98
        assert "on y" in panel.get_ylabel()
    sys.modules["matplotlib.pyplot"].close(figure)


def test_a_plot_names_the_largest_of_many_named_weights():
    pytest.importorskip("matplotlib").use("Agg")
    X = pytest.importorskip("pandas").DataFrame(rng(0).normal(size=(200, 40))).add_prefix("gene ")
    y = 2 * X["gene 31"] - X["gene 7"]
    labels = Regressor().fit(X, y).plot(X, y).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels[:2]] == ["gene 31", "gene 7"]
    sys.modules["matplotlib.pyplot"].close("all")


def test_a_plot_has_bands_keeps_extreme_rows_and_draws_a_spectrum_in_order():
    pytest.importorskip("matplotlib").use("Agg")
    X = rng(0).normal(size=(6000, 40))
    y = 2 * X[:, 3] + X[:, 9] ** 2 + 0.3 * rng(1).normal(size=6000) + 9 * (np.arange(6000) == 1)
    model = Regressor().fit(X, y)
    figure = model.plot(X, y)
    assert "of 6,000 rows" in figure.get_suptitle()
    close(figure.axes[-1].collections[0].get_offsets()[:, 1].max(), (y - model.predict(X)).max())
    close(
        [segment[1, 1] for segment in figure.axes[0].collections[0].get_segments()],
        model.proj_dirs_[0],
    )
    z, g = figure.axes[1].collections[1].get_paths()[0].vertices.T
    widths = np.abs(g - model.terms_[0].curve(z))[np.abs(z) < 1]
    assert 0.002 < widths.min() < widths.max() < 0.05  # about 2 × 0.3 × √(df / n)
    assert len(Regressor.from_dict(model.to_dict()).plot(X, y).axes[1].collections) == 1
    sys.modules["matplotlib.pyplot"].close("all")


# model_ref: saving


def predict_from_saved(saved, row):
    """Predict outputs, or class probabilities, from ``to_dict()`` in plain Python."""
    bounds = zip(row, saved["low"], saved["high"], saved["centre"], saved["scale"], strict=True)
    x = [(min(max(v, low), high) - centre) / scale for v, low, high, centre, scale in bounds]
    F = saved["intercept"]
    for term in saved["terms"]:
        knots = term["knots"]
        f = term["values"]
        s = term["slopes"]
        z = sum(a * v for a, v in zip(term["direction"], x, strict=True))
        z = min(max(z, knots[0]), knots[-1])
        j = sum(knot <= z for knot in knots[1:-1])
        h = knots[j + 1] - knots[j]
        rise = f[j + 1] - f[j]
        t = (z - knots[j]) / h
        left = h * s[j]
        right = h * s[j + 1]
        g = f[j] + t * (left + t * (3 * rise - 2 * left - right + t * (left + right - 2 * rise)))
        F = [total + g * loading for total, loading in zip(F, term["loading"], strict=True)]
    if saved.get("link") == "log":
        return [math.exp(min(max(F[0], -700), saved["ceiling"]))]
    if saved["kind"] == "regressor":
        return F
    F = [0, *F] if saved["flat"] else F
    odds = [math.exp(score - max(F)) for score in F]
    return [value / sum(odds) for value in odds]


@every_mode
@every_loss
def test_saved_models_predict_the_same(mode, case):
    q, classes = LOSSES[case]
    X, y = sample(n=300)
    if classes:
        y = np.array(["é", "b", "a"])[np.digitize(y, [0, 1][: q - 1])]
        model = Classifier(smooth_mode=mode, class_weight={"b": 2})
    else:
        y = y if q == 1 else np.transpose([y, X[:, 0], -y])
        model = Regressor(smooth_mode=mode)
    saved = json.loads(json.dumps(model.fit(X.view(Named), y).to_dict(), allow_nan=False))
    loaded = type(model).from_dict(saved)
    X = 2 * X.view(Named)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert loaded.summary() == model.summary()
    assert loaded.to_dict() == saved
    assert loaded.get_params() == model.get_params()
    expected = loaded.predict_proba(X) if classes else loaded.predict(X).reshape(300, -1)
    close([predict_from_saved(saved, row) for row in X[:30].tolist()], expected[:30])
    assert max(len(term["knots"]) for term in saved["terms"]) <= 256


FORMAT_1 = """{"format": 1, "kind": "classifier",
    "params": {"n_components": 1, "smooth_span": "auto", "smooth_mode": "spline", "max_iter": 200,
        "tol": 0.001, "penalty": 0.05, "class_weight": [["no", 2]], "verbose": false},
    "low": [-9, -9], "high": [9, 9], "centre": [1, 0], "scale": [2, 1], "intercept": [-1],
    "terms": [{"direction": [0.8, 0.6], "loading": [1], "knots": [-2, 0, 3], "values": [4, 0, 9],
        "slopes": [-4, 0, 6], "df": 3}],
    "shares": [1], "flat": true, "names": ["a", "b"], "classes": ["no", "yes"], "class_type": "<U3",
    "scores": [[1, 0.5]], "n_iter": 4, "converged": true}"""


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_format_1_loads_for_ever():
    model = Classifier.from_dict(json.loads(FORMAT_1))
    X = [[1, 0], [3, 2], [-99, 0], [-99, 9]]
    close(model.decision_function(X), [0**2 - 1, 2**2 - 1, 2**2 - 1, 1.4**2 - 1])
    assert list(model.predict(X[:2])) == ["no", "yes"]
    assert model.class_weight == {"no": 2}
    assert list(model.feature_names_in_) == ["a", "b"]
    assert "favour yes over no" in model.summary()
    close(model.feature_importances_, [0.8**2, 0.6**2])
    again = Classifier.from_dict(json.loads(json.dumps(model.to_dict())))
    assert_array_equal(again.decision_function(X), model.decision_function(X))


FORMAT_2 = FORMAT_1.replace('"format": 1', '"format": 2').replace(
    '"n_iter"',
    """"importances": [0.3, 0.7], "cancelling": 0.6, "error": [0.25], "narrow": 2, "limited": true,
    "n_iter\"""",
)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_format_2_loads_for_ever():
    model = Classifier.from_dict(json.loads(FORMAT_2))
    close([*model.decision_function([[3, 2]]), *model.feature_importances_], [2**2 - 1, 0.3, 0.7])
    assert all(fact in model.summary() for fact in ("60%", "loss: 0.25", "view: 2", "its limit"))
    assert "additive" not in model.summary()


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("text", [FORMAT_1, FORMAT_2])
def test_earlier_regressors_load_with_the_identity_link(text):
    saved = json.loads(text) | {"kind": "regressor", "classes": None, "class_type": None}
    del saved["params"]["penalty"], saved["params"]["class_weight"]
    model = Regressor.from_dict(Regressor.from_dict(saved).to_dict())
    assert model.loss == "squared_error"
    close(model.predict([[1, 0], [3, 2]]), [0**2 - 1, 2**2 - 1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 4', "format 4.*newer"),
        ('"format": 1', '"format": 2', "'cancelling' is missing"),
        ('"classifier"', '"regressor"', "holds a regressor"),
        ('"scale"', '"size"', "'scale' is missing"),
        ("[2, 1]", "[0, 1]", "scale is not positive"),
        ("[0.8, 0.6]", "[0.8]", "direction is mis-sized"),
        ("[-2, 0, 3]", "[0, -2, 3]", "knots do not increase"),
        ("[4, 0, 9]", "[4, NaN, 9]", "values has nan"),
        ('["no", "yes"]', '["no"]', "classes is wrong"),
        ('"shares": [1]', '"shares": [1, 0]', "terms does not match"),
        (FORMAT_1, "[]", "Cannot load"),
    ],
)
def test_damaged_models_are_refused(old, new, message):
    with pytest.raises(ValueError, match=message):
        Classifier.from_dict(json.loads(FORMAT_1.replace(old, new)))


# model_ref: scikit-learn's protocol


@pytest.mark.parametrize(
    "model",
    [
        Regressor(),
        Regressor(loss="poisson", smooth_mode="rbf"),
        Regressor(smooth_mode="local_linear"),
        Classifier(),
        Classifier(smooth_mode="supersmoother"),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:.*does not inherit from")
def test_check_estimator(model):
    checks = pytest.importorskip("sklearn.utils.estimator_checks")
    results = checks.check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


@both_kinds
def test_pipelines_searches_and_pickles(kind):
    selection = pytest.importorskip("sklearn.model_selection")
    pipeline = pytest.importorskip("sklearn.pipeline")
    scaler = pytest.importorskip("sklearn.preprocessing").StandardScaler()
    X, y = sample(kind)
    steps = pipeline.Pipeline([("scale", scaler), ("fit", kind())])
    search = selection.GridSearchCV(steps, {"fit__n_components": [1, 2]}, cv=3).fit(X, y)
    assert search.best_params_ == {"fit__n_components": 2}
    assert selection.cross_val_score(kind(), X, y, cv=3).mean() > 0.8
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_a_pipeline_fills_categories_and_gaps_and_gives_deviations():
    X, y = sample()
    table = pytest.importorskip("pandas").DataFrame(X, columns=list("abcd"))
    table = table.assign(d=np.where(X[:, 3] > 0, "up", "down"), a=table.a.where(X[:, 3] > -2))
    encode = sklearn("compose").make_column_transformer(
        (sklearn("preprocessing").OneHotEncoder(sparse_output=False), ["d"]),
        remainder=sklearn("impute").SimpleImputer(add_indicator=True),
    )
    pipeline = sklearn("pipeline").make_pipeline(encode, Regressor()).fit(table, y)
    mean, deviation = pipeline.predict(table, return_std=True)
    assert 0.9 < np.mean(abs(y - mean) < 1.96 * deviation) < 1


@both_kinds
def test_data_frames(kind):
    pd = pytest.importorskip("pandas")
    clone = pytest.importorskip("sklearn.base").clone
    X, y = sample(kind)
    X[:, 3] = X[:, 3] > 0
    frame = pd.DataFrame(X, columns=list("abcd"), index=range(200, 0, -1))
    frame = frame.astype({"a": "Float64", "d": "boolean"})
    target = pd.Series(y, dtype="category" if kind is Classifier else "Float64")
    model = clone(kind().set_output(transform="pandas")).fit(frame, target)
    close(output(model, frame), output(kind().fit(X, y), X), 1e-12)
    assert list(model.feature_names_in_) == list("abcd")
    assert model.transform(frame).index.equals(frame.index)
    assert list(model.transform(frame)) == list(model.get_feature_names_out())
    with pytest.raises(ValueError, match=r"\['b', 'a', 'c', 'd'\]"):
        model.predict(frame[list("bacd")])
    frame.iloc[5, 0] = pd.NA
    with pytest.raises(ValueError, match="at row 5, column 'a'"):
        model.fit(frame, target)
    assert not hasattr(model.fit(pd.DataFrame(X), y), "feature_names_in_")
    with pytest.raises(ValueError, match=r"\['1', '0', '2', '3'\]"):
        model.predict(pd.DataFrame(X)[[1, 0, 2, 3]])


@both_kinds
def test_metadata_routing(kind):
    X, y = sample(kind)
    w = rng(1).integers(0, 4, 200)
    pipeline = sklearn("pipeline").make_pipeline
    clone = sklearn("base").clone
    expected = kind().fit(X, y, w)
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        kind().set_fit_request(sample_weight=True)
    with pytest.importorskip("sklearn").config_context(enable_metadata_routing=True):
        with pytest.raises(ValueError, match=f"not explicitly set .* {kind.__name__}.fit"):
            pipeline(kind()).fit(X, y, sample_weight=w)
        assert pipeline(kind()).fit(X, y).score(X, y) == kind().fit(X, y).score(X, y)
        asking = kind().set_fit_request(sample_weight="w").set_score_request(sample_weight=True)
        steps = clone(pipeline(pickle.loads(pickle.dumps(asking)))).fit(X, y, w=w)
        assert steps.score(X, y, sample_weight=w) == expected.score(X, y, w)
        first = pipeline(clone(asking), sklearn("dummy").DummyRegressor()).fit(X, y, w=w)[0]
        assert_array_equal(first.proj_dirs_, expected.proj_dirs_)
        search = sklearn("model_selection").GridSearchCV(asking, {"tol": [asking.tol]}, cv=2)
        assert_array_equal(search.fit(X, y, w=w).predict(X), expected.predict(X))


def test_a_router_passes_on_the_request_for_deviations():
    X, y = sample()
    with pytest.importorskip("sklearn").config_context(enable_metadata_routing=True):
        asking = Regressor().set_predict_request(return_std=True)
        asking.set_predict_request().set_fit_request().set_score_request()  # these change nothing
        pipeline = sklearn("pipeline").make_pipeline(asking).fit(X, y)
        close(pipeline.predict(X, return_std=True), Regressor().fit(X, y).predict(X, True))


@both_kinds
def test_a_model_shows_the_parameters_of_its_fit(kind):
    model = kind(1).fit(X_OK, Y_OK).set_params(n_components=7)
    assert model.summary().startswith(f"{kind.__name__}(n_components=1)")
    assert kind.from_dict(model.to_dict()).n_components == 1
    assert repr(model) == f"{kind.__name__}(n_components=7)"


def test_r2_is_scikit_learns_also_for_constant_outputs():
    X, y = sample()
    r2 = sklearn("metrics").r2_score
    w = (np.arange(200) % 3).astype(float)
    level = np.where(w > 0, 2.0, y)
    for fitted, scored in itertools.product([y, 0 * y + 2], [y, level, level + 1]):
        for train, test in [(fitted, scored), (np.c_[fitted, y], np.c_[scored, y])]:
            model = Regressor().fit(X, train)
            close(model.score(X, test, w), r2(test, model.predict(X), sample_weight=w))
    for size in (1e-200, 1e200):
        close(Regressor().fit(X, size * y).score(X, size * y), Regressor().fit(X, y).score(X, y))


def test_accuracy_refuses_labels_of_another_kind():
    forms = [Y_OK, Y_OK.astype(str), Y_OK.astype(bytes)]
    for fitted, scored in itertools.permutations(forms, 2):
        with pytest.raises(ValueError, match="labels in y are .*, but the classes are"):
            Classifier().fit(X_OK, fitted).score(X_OK, scored)
    model = Classifier().fit(X_OK, Y_OK)
    assert model.score(X_OK, Y_OK > 0) == model.score(X_OK, 1.0 * Y_OK) == model.score(X_OK, Y_OK)
    assert model.score(X_OK, Y_OK + 2) == 0


# data_ref: preparing the rows


def size_of(X, y, w):
    return prepared(np.array(X, float), np.array(y, float)[:, None], np.array(w, float)).size


def test_weights_are_worth_kishs_size_and_copies_count_where_chance_could_make_them():
    X, y = sample(n=100)
    bits = np.array(list(itertools.product([0, 1], repeat=3)))
    close(size_of(X, y, np.tile([1, 3], 50)), 200**2 / 500)
    close(size_of(X[:8], y[:8], [1000] * 8), 8)
    close(size_of(bits, y[:8], [1000] * 8), 8)
    close(size_of(X[:8], bits[:, 0], [1000] * 8), 8)
    close(size_of(bits, bits.sum(axis=1) % 2, [1000] * 8), 8000)
    close(size_of([*bits] * 5, [*bits[:, 0]] * 5, [0.1] * 40), 40)


def test_a_table_of_few_counts_is_believed():
    x = np.linspace(0, 6, 12)[:, None]
    share = (rng(0).binomial(300, chance := sigmoid(np.sin(2 * x[:, 0]))) / 300).round(3)
    model = Classifier().fit(
        np.vstack([x, x]), np.arange(24) < 12, 300 * np.append(share, 1 - share)
    )
    assert np.sqrt(np.mean((output(model, x) - chance) ** 2)) < 0.04
    X = [[0, 0], [0, 1], [1, 0], [1, 1]] * 2
    counts = [90, 20, 30, 70, 10, 80, 70, 30]
    close(output(Classifier().fit(X, np.arange(8) < 4, counts), X[:4]), [0.9, 0.2, 0.3, 0.7], 0.03)


def test_sparse_flags_keep_their_evidence():
    r = rng(0)
    X = 1.0 * (r.random((8000, 20)) < 0.04)
    chance = sigmoid(1.5 * X @ r.normal(size=20) - 1)
    y = r.random(8000) < chance
    for w in (None, np.full(8000, 1 / 8000)):
        assert np.mean((output(Classifier().fit(X, y, w), X) - chance) ** 2) < 0.001


def test_survey_weights_are_not_counts_and_need_not_be_whole():
    r = rng(1)
    X = r.integers(0, 6, (2000, 3))
    y = r.random(2000) < 0.3
    w = r.integers(500, 3000, 2000)
    P = output(Classifier().fit(X, y, w), X)
    assert P.std() < 0.03
    y = r.random(2000) < sigmoid(X[:, 0] - 3)
    close(output(Classifier().fit(X, y, w + 0.5), X), output(Classifier().fit(X, y, w), X), 1e-3)


def test_standardise():
    X = sample()[0] * [1, 1e-200, 1e200, 0] + [5, 0, 0, 7]
    w = rng(1).uniform(1, 3, 200)
    Z, centre, scale = da.standardise(X, w)
    close(np.average(Z, 0, w), 0)
    close(np.average(Z**2, 0, w), [1, 1, 1, 0])
    assert_allclose(Z * scale + centre, X, rtol=1e-9)


def test_a_missing_value_code_does_no_harm():
    def draw(r, n):
        X = r.normal(size=(n, 4))
        signal = ridges(X)
        X[:2, 1] = -99999
        return X, signal, 0.2 * r.normal(size=n)

    assert excess(draw, 500) < 0.01
    for last, apart, high in [(900, True, 39 + 20 * 38), (900, False, 39), (42, True, 42 + 21)]:
        close(da.fences(np.append(np.arange(40.0), last)[:, None], apart)[1], high)


def test_a_few_discrete_features_keep_their_evidence():
    r = rng(0)
    X = np.column_stack([r.choice([8, 12, 12, 12, 15, 16], 300), r.random(300) < 0.5])
    X[0, 0] = 21  # a value that is seen once
    chance = sigmoid(X[:, 0] - 13 + X[:, 1])
    assert np.mean((output(Classifier().fit(X, r.random(300) < chance), X) - chance) ** 2) < 0.004


def test_a_far_dose_with_a_noisy_effect_is_real():
    x = rng(0).choice([0, 1, 2, 5, 50], 1000, p=[0.24] * 4 + [0.04])
    close(sm.smooth(x, 0.06 * x + rng(1).normal(size=1000))([5, 50]), [0.3, 3], 0.15)


# data_ref: invariances and awkward input


@both_kinds
@pytest.mark.parametrize(
    ("mode", "n", "p", "seed"),
    [
        *[(mode, 60, 5, 1) for mode in sm.MODES],
        *[(mode, 300, 4, 2) for mode in sm.MODES],
        ("spline", 4500, 3, 3),  # with samples
        ("supersmoother", 4500, 3, 3),
    ],
)
def test_invariances(kind, mode, n, p, seed):
    X, y = sample(kind, n, p, seed)
    r = rng(seed)
    rows = r.permutation(n)
    columns = r.permutation(p)
    w = r.integers(0, 4, n)
    expected = output(kind(smooth_mode=mode).fit(X, y), X)
    tolerance = (1e-6 if mode in sm.BASIS_MODES else 1e-2) * y.std()

    def refit(X_train, y_train, w=None, X_new=X):
        return output(kind(smooth_mode=mode).fit(X_train, y_train, w), X_new)

    assert_array_equal(refit(X[rows], y[rows], np.ones(n)), expected)
    assert_array_equal(refit(X, y, w), refit(X.repeat(w, axis=0), y.repeat(w)))
    close(refit(X, y, np.full(n, 1 / n)), expected, tolerance)
    close(refit(X, y, np.full(n, 5000)), expected, tolerance)
    moved = (X[:, columns] + 7) * 10.0 ** r.integers(-9, 10, p) * (-1) ** np.arange(p)
    close(refit(moved, y, None, moved), expected, tolerance)
    close(refit(X + 1e8, y, None, X + 1e8), expected, max(tolerance, 1e-4))
    if kind is Regressor:
        close(refit(X, 1e9 * (y + 100)) / 1e9 - 100, expected, tolerance)


@pytest.mark.parametrize("function", [pr.linear_fit, pc.logistic_fit])
@pytest.mark.parametrize("penalty", [0, 0.01])
def test_invariances_of_the_linear_fits(function, penalty):
    X, y = sample(Classifier)
    w = rng(1).integers(0, 4, 200)

    def coef(X, y, w=None):
        return function(X, y, l1=penalty, l2=penalty, weights=w).coef

    close(coef(X, y, w), coef(X.repeat(w, axis=0)[::-1], y.repeat(w)[::-1]))
    close(coef(X + 1e8, y), coef(X, y), 1e-6)
    units = np.array([1, -1, 1, -1]) * (1 if penalty else np.array([1e9, 1e-9, 1, 3]))
    close((coef(X[:, ::-1] * units, y) * units)[::-1], coef(X, y))


@both_kinds
@every_mode
def test_needless_and_wild_columns_do_no_harm(kind, mode):
    X, y = sample(kind, 400)
    X_new, y_new = sample(kind, 1000, seed=1)

    def error(model, X_new):
        return np.mean((output(model, X_new) - y_new) ** 2)

    def padded(X):
        return np.column_stack([X, 0 * X[:, 0] + 0.1, X[:, 1], X[:, 0] - X[:, 2], X[:, 3] > 0])

    clean = error(kind(smooth_mode=mode).fit(X, y), X_new)
    model = kind(smooth_mode=mode)
    assert error(model.fit(padded(X), y), padded(X_new)) < 1.3 * clean
    assert not model.proj_dirs_[:, 4].any()
    X[0, 0] = 1e6
    assert error(model.fit(X, y), X_new) < 1.3 * clean


@every_mode
def test_constant_and_linear_outputs(mode):
    X = rng(0).lognormal(size=(80, 3))
    model = Regressor(smooth_mode=mode)
    assert_array_equal(model.fit(X, np.full(80, 0.1)).predict(X + 1), 0.1)
    close(model.fit(X, X @ [1, -2, 3] + 4).predict(X), X @ [1, -2, 3] + 4, 1e-5)
    assert model.n_components_ == 1
    close(model.fit(0 * X, X[:, 0]).predict(X), X[:, 0].mean(), 1e-7)


@both_kinds
@every_mode
@pytest.mark.parametrize(("n", "p"), [(300, 5), (200, 20)])
def test_pure_noise_gives_the_mean(kind, mode, n, p):
    X = rng(0).normal(size=(2 * n, p))
    y = sample(kind, n, seed=1)[1]
    predicted = output(kind(smooth_mode=mode).fit(X[:n], y), X[n:])
    assert np.mean((predicted - y.mean()) ** 2) < 0.02 * y.var()


@both_kinds
@every_mode
def test_few_rows(kind, mode):
    for n in range(1 if kind is Regressor else 2, 5):
        X = sample(n=n)[0]
        y = np.arange(n) % 2
        predicted = output(kind(smooth_mode=mode).fit(X, y), sample()[0])
        assert predicted.min() > -0.5
        assert predicted.max() < 1.5


@both_kinds
def test_more_columns_than_rows(kind):
    X = rng(0).normal(size=(400, 2000))
    y = 2 * X[:, 5] - X[:, 9]
    y = y if kind is Regressor else y > 0
    assert kind().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.8


@both_kinds
@every_mode
@pytest.mark.parametrize("flips", [0, 0.3])
def test_few_distinct_rows_use_all_the_evidence(kind, mode, flips):
    X = rng(0).integers(0, 2, (20_000, 3))
    xor = X[:, 0] ^ X[:, 1]
    model = kind(smooth_mode=mode).fit(X, xor ^ (rng(1).random(len(X)) < flips))
    assert np.abs(output(model, X) - np.where(xor, 1 - flips, flips)).max() < 0.03


def test_one_row_repeated_many_times_does_not_hide_the_others():
    X, y = sample()
    assert Regressor().fit(X, y, [1000] + [1] * 199).score(X, ridges(X)) > 0.95


@both_kinds
@every_mode
def test_predictions_far_away_alone_and_for_no_rows(kind, mode):
    X, y = sample(kind)
    model = kind(smooth_mode=mode).fit(X, y)
    assert np.abs(output(model, X * 1e300) - y.mean()).max() < 2 * np.ptp(y)
    close(output(model, X[:1]), output(model, X)[:1], 1e-12)
    assert model.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize("seed", range(120))
def test_generated_problems_fit_sanely(seed):
    r = rng(seed)
    kind = (Regressor, Classifier)[seed // 4 % 2]
    n = int(np.exp(r.uniform(np.log(4), np.log(300))))
    p = r.integers(1, 16)
    z = r.normal(size=(n + 300, p))
    forms = np.array(
        [z, z.round(), z > 2, z / r.normal(size=z.shape), np.exp(2 * z), z[:, :1] + z / 1e6]
    )
    X = forms[r.integers(6, size=p), :, range(p)].T
    y = r.integers(2) * np.tanh(X[:, 0]) + r.choice([0.1, 1]) * r.standard_t(3, n + 300)
    y = y if kind is Regressor else np.append([0, 1], y[2:] > np.quantile(y, r.uniform(0.5, 0.97)))
    X = X * 10.0 ** r.integers(-100, 100, p)
    w = np.exp(r.choice([0, 2]) * r.normal(size=n))
    model = kind(smooth_mode=sm.MODES[seed % 4]).fit(X[:n], y[:n], w)
    baseline = np.mean((y[n:] - np.average(y[:n], weights=w)) ** 2)
    assert np.mean((y[n:] - output(model, X[n:])) ** 2) < 2 * baseline


def test_memory_is_a_small_multiple_of_the_data():
    X, y = sample(n=150_000, p=10)
    tracemalloc.start()
    Regressor().fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * X.nbytes


@both_kinds
def test_forms_of_the_same_input_give_the_same_fit(kind):
    X, y = sample(kind)
    X = (4 * X).round()
    expected = output(kind().fit(X, y), X)
    frozen = X.copy()
    frozen.flags.writeable = False
    strided = X.repeat(2, axis=1)[:, ::2]
    for form in (
        X.tolist(),
        X.astype(int),
        X.astype("f4"),
        X.astype(object),
        X.T.copy().T,
        frozen,
        strided,
    ):
        close(output(kind().fit(form, y.tolist()), form), expected, 1e-12)
    assert_array_equal(X, frozen)
    close(output(kind().fit(X > 0, y), X > 0), output(kind().fit(1.0 * (X > 0), y), X > 0), 1e-12)


def spoiled(array, value):
    cells = array.astype(object)
    cells[(3, 1)[: array.ndim]] = value
    return cells.tolist()


FITS = {
    "regressor": lambda X, y, w: Regressor().fit(X, y, w),
    "classifier": lambda X, y, w: Classifier().fit(X, y, w),
    "friedman_stuetzle": lambda X, y, w: pr.friedman_stuetzle(X, y, 1, weights=w),
    "linear_fit": lambda X, y, w: pr.linear_fit(X, y, weights=w),
    "logistic_fit": lambda X, y, w: pc.logistic_fit(X, y, weights=w),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(
    ("X", "y", "w", "message"),
    [
        (spoiled(X_OK, np.nan), Y_OK, None, "X has nan at row 3, column 1"),
        (spoiled(X_OK, -np.inf), Y_OK, None, "X has -inf at row 3, column 1"),
        (spoiled(X_OK, "1.5"), Y_OK, None, "X has 1.5 at row 3, column 1. Text"),
        (spoiled(X_OK, None), Y_OK, None, "X has None at row 3, column 1"),
        (spoiled(X_OK, 1j), Y_OK, None, "Complex data not supported: X"),
        (np.ma.masked_equal(X_OK, X_OK[3, 1]), Y_OK, None, "X has -- at row 3, column 1. Masked"),
        (X_OK[:, 0], Y_OK, None, "X has shape .* Reshape"),
        ([[1, 2], [3]], [0, 1], None, "X has rows of unequal length"),
        (X_OK[:0], Y_OK[:0], None, "at least 1 row"),
        (X_OK, Y_OK[1:], None, "y has 19 rows, not 20"),
        (X_OK, spoiled(Y_OK, np.nan), None, "y has nan at row 3"),
        (X_OK, spoiled(Y_OK, "a"), None, "y has a at row 3"),
        (X_OK, Y_OK, spoiled(Y_OK, -1), "weights? has -1.0 at row 3"),
        (X_OK, Y_OK, 0 * Y_OK, "weights? is all zero"),
        (X_OK, Y_OK, [1], "weights? has 1 rows"),
    ],
)
def test_bad_data_is_named(name, X, y, w, message):
    with pytest.raises(ValueError, match=message):
        FITS[name](X, y, w)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Regressor(n_components=0).fit(X_OK, Y_OK), "n_components must be .* or 'auto'"),
        (lambda: Regressor(n_components=2.5).fit(X_OK, Y_OK), "n_components must be"),
        (lambda: Regressor(n_components=10**6).fit(X_OK, Y_OK), "at most 10000"),
        (lambda: Regressor(smooth_span=1.5).fit(X_OK, Y_OK), r"smooth_span must be in \(0, 1\]"),
        (lambda: Regressor(smooth_mode="loess").fit(X_OK, Y_OK), "smooth_mode .* 'local_linear'"),
        (lambda: Regressor(loss="gamma").fit(X_OK, Y_OK), "loss must be one of .*'poisson'"),
        (lambda: Regressor(loss="poisson").fit(X_OK, -Y_OK), "y has -1.0 at row .* Negative"),
        (lambda: Regressor(loss="poisson").fit(X_OK, Y_OK, 1 - Y_OK), "y is all zero"),
        (lambda: Regressor(loss="poisson").fit(X_OK, X_OK**2), "takes one output, not 4"),
        (lambda: Regressor(max_iter=0).fit(X_OK, Y_OK), "max_iter must be"),
        (lambda: Regressor(tol=np.nan).fit(X_OK, Y_OK), "tol must be"),
        (lambda: Regressor().set_params(span=1), "Invalid parameter 'span'.*smooth_span"),
        (lambda: Regressor().predict(X_OK), "not fitted"),
        (lambda: Regressor().fit(X_OK, Y_OK).predict(X_OK[:, 1:]), "3 features, .* expecting 4"),
        (lambda: Classifier(penalty=-1).fit(X_OK, Y_OK), "penalty must be"),
        (lambda: Classifier(class_weight="equal").fit(X_OK, Y_OK), "a dict, 'balanced' or None"),
        (lambda: Classifier(class_weight={7: 2}).fit(X_OK, Y_OK), r"class_weight names \[7\]"),
        (lambda: Classifier().fit(X_OK, 0 * Y_OK), "only 1 class"),
        (lambda: pc.logistic_fit(X_OK, Y_OK, weights=Y_OK), "only 1 class"),
        (lambda: Classifier(class_weight={1: 0}).fit(X_OK, Y_OK, Y_OK), "class_weight .* all zero"),
        (lambda: pr.principal_directions(np.eye(2, 10_001), 1), "10001 columns; the limit"),
        (lambda: pr.linear_fit(np.eye(2, 10_001), [0, 1], l1=1), "10001 columns; the limit"),
        (lambda: pc.logistic_fit(np.eye(2, 10_001), [0, 1]), "10001 columns; the limit"),
        (lambda: Classifier().fit(*sample()), "continuous"),
        (lambda: Classifier().fit(sample()[0], np.arange(200)), "200 classes; the limit"),
        (lambda: sm.smooth([1, 2], [1, np.nan]), "y has nan at row 1"),
        (lambda: sm.smooth([1, 2], [1, 2], span="wide"), "span must be"),
        (lambda: pr.polynomial_features(X_OK, 500), "the limit here is"),
        (lambda: pr.polynomial_features([[1e200]], 2), "polynomial of X has inf"),
        (lambda: pr.principal_directions(X_OK, 5), "at most X's 4 columns"),
        (lambda: pr.linear_fit(X_OK, Y_OK, l1=-1), "l1 must be"),
        (lambda: pc.perceptron(X_OK, np.arange(20) % 3), "3 classes; this function takes 2"),
        (lambda: pc.logistic_ascent(X_OK, Y_OK, step=0, epochs=1), "step must be positive"),
        (lambda: pc.logistic_ascent(X_OK, Y_OK, step=1, epochs=10**9), "the limit is"),
    ],
)
def test_bad_parameters_say_what_is_allowed(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", [*FITS, "smooth"])
def test_numpys_error_settings_change_nothing(name):
    X = rng(0).lognormal(0, 3, (200, 3))
    y = (np.log(X[:, 0]) + rng(1).normal(size=200) > 0).astype(int)

    def results():
        if name == "smooth":
            return sm.smooth(X[:, 0], y, mode="rbf", span=0.01).values
        model = FITS[name](X, y, None)
        return model.coef if "_fit" in name else getattr(model, "predict_proba", model.predict)(X)

    with np.errstate(all="raise"):
        strict = results()
    assert_array_equal(strict, results())


@both_kinds
@every_mode
def test_max_iter_warns_and_refits_start_afresh(kind, mode):
    X, y = sample(kind)
    with pytest.warns(UserWarning, match="max_iter=1"):
        model = kind(2, smooth_mode=mode, max_iter=1).fit(X, y)
    before = output(model, X)
    assert not model.converged_
    assert model.n_iter_ == 1
    assert "did not converge" in model.summary()
    with pytest.raises(ValueError):
        model.fit(X[:, :2], y[1:])
    assert_array_equal(output(model, X), before)
    model.set_params(n_components="auto", max_iter=50).fit(X, y)
    assert_array_equal(output(model, X), output(kind(smooth_mode=mode, max_iter=50).fit(X, y), X))


# data_ref: tables and labels


@pytest.fixture(params=["pandas.DataFrame", "polars.DataFrame", "pyarrow.table"])
def frame(request):
    """Make tables of one library from column names and rows."""
    library, maker = request.param.split(".")
    make = getattr(pytest.importorskip(library), maker)
    return lambda names, X: make(dict(zip(names, map(list, np.transpose(X)), strict=True)))


@both_kinds
def test_tables_give_their_names_and_none_of_their_values(kind, frame):
    X, y = sample(kind)
    names = ["toarray", "column_names", "columns", "d"]
    model = kind().fit(frame(names, X), y)
    expected = kind().fit(X, y)
    assert list(model.feature_names_in_) == names
    assert model.to_dict() == expected.to_dict() | {"names": names}
    close(output(model, frame(names, X)), output(expected, X), 1e-12)


@pytest.mark.parametrize("name", ["regressor", "classifier", "friedman_stuetzle"])
def test_other_columns_are_refused_by_name(name, frame):
    model = FITS[name](frame("abcd", X_OK), Y_OK, None)
    with pytest.warns(UserWarning, match="X does not have valid feature names, but .* with"):
        close(model.predict(X_OK), model.predict(frame("abcd", X_OK)))
    with pytest.warns(UserWarning, match="X has feature names, but .* without"):
        FITS[name](X_OK, Y_OK, None).predict(frame("abcd", X_OK))
    for names in ("bacd", "abce", "abc"):
        with pytest.raises(ValueError, match=re.escape(f"{list(names)}, but fit had ['a', 'b'")):
            model.predict(frame(names, X_OK[:, : len(names)]))


@pytest.mark.parametrize("name", FITS)
def test_a_bad_cell_is_named_by_its_column(name, frame):
    text = X_OK.astype(object)
    text[:, 2] = "red"
    with pytest.raises(ValueError, match="X has red at row 0, column 'c'"):
        FITS[name](frame("abcd", text), Y_OK, None)
    with pytest.raises(ValueError, match="X has nan at row 3, column 'b'"):
        FITS[name](frame("abcd", spoiled(X_OK, np.nan)), Y_OK, None)


@both_kinds
@pytest.mark.parametrize("labels", [[1, 2], [1, 0], [2, 1]])
def test_numbers_are_not_feature_names(kind, labels):
    X, y = sample(kind)
    table = pytest.importorskip("pandas").DataFrame(X)
    columns = sklearn("compose").ColumnTransformer([("ours", kind(), labels)])
    found = columns.set_output(transform="pandas").fit(table, y).transform(table)
    close(found, kind().fit_transform(X[:, labels], y))
    model = kind.from_dict(kind().fit(table[labels], y).to_dict())
    assert not hasattr(model, "feature_names_in_")
    close(model.transform(table[labels]), found)
    with pytest.raises(ValueError, match="in their order"):
        model.predict(table[labels[::-1]])
    with pytest.raises(TypeError, match="string names"):
        kind().fit(table.rename(columns={0: "a"}), y)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("value", [datetime.datetime(2020, 1, 2), datetime.timedelta(3)])
def test_dates_are_refused_by_name(name, frame, value):
    cells = X_OK.astype(object)
    cells[:, 2] = value
    with pytest.raises(ValueError, match="in column 'c'. Dates are not supported"):
        FITS[name](frame("abcd", cells), Y_OK, None)


def test_outputs_keep_their_names(frame):
    Y = np.transpose([X_OK[:, 0], 2 * X_OK[:, 0]])
    model = Regressor().fit(X_OK, frame(["cost", "time"], Y))
    assert "+1 time  +0.5 cost" in model.summary()
    assert Regressor.from_dict(model.to_dict()).summary() == model.summary()


def test_sparse_matrices_are_refused():
    with pytest.raises(ValueError, match="X is sparse"):
        Regressor().fit(pytest.importorskip("scipy.sparse").csr_array(X_OK), Y_OK)


@pytest.mark.parametrize("code", ["StringDType()", "StringDType(na_object=None)", "|T16"])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_saved_labels_of_variable_width_load_on_every_numpy(code):
    model = Classifier.from_dict(json.loads(FORMAT_1.replace("<U3", code)))
    assert list(model.predict([[1, 0], [3, 2]])) == ["no", "yes"]


def test_labels_of_variable_width_are_saved_and_loaded():
    pytest.importorskip("numpy", minversion="2")
    y = np.array(["no", "yés"], "T")[Y_OK]
    model = Classifier().fit(X_OK, y)
    loaded = Classifier.from_dict(model.to_dict())
    assert list(loaded.predict(X_OK)) == list(model.predict(X_OK))
    assert loaded.score(X_OK, y) == model.score(X_OK, y)


def test_warnings_point_at_the_caller():
    with pytest.warns(UserWarning) as caught:
        Classifier(2, max_iter=1).fit_transform(X_OK, Y_OK[:, None])
    assert [warning.filename for warning in caught] == [__file__] * 2


# The project: the derivation, vendoring and the README


def test_equations_and_code_cite_each_other():
    pairs = re.findall(r"\\label\{eq:([a-z-]+)\}\\name\{eq:([a-z-]+)\}", read("FORMULAS.tex"))
    source = "".join(read(f"{module.__name__}.py") for module in MODULES)
    assert len(pairs) == read("FORMULAS.tex").count(r"\begin{equation}")
    labels = [label for label, name in pairs if label == name]
    assert len(set(labels)) == len(pairs)
    assert set(labels) == set(re.findall(r"eq:([a-z-]+)", source))


def test_imports_run_one_way():
    earlier = set()
    for module in MODULES:
        imported = {value for value in vars(module).values() if inspect.ismodule(value)}
        assert imported & set(MODULES) <= earlier
        earlier.add(module)


def test_the_table_of_rules_is_current():
    table = dict(re.findall(r"\\const\{(\w+)\}\{(.*?)\}", read("FORMULAS.tex")))
    for name, text in table.items():
        value = next(vars(module)[name] for module in MODULES if name in vars(module))
        assert value == eval(text), name
    named = re.findall(r"\\tested\{([a-z\\_]+)\}", read("FORMULAS.tex"))
    assert named
    assert all("test_" + name.replace("\\", "") in globals() for name in named)


def test_the_modules_work_inside_a_package_with_numpy_alone(tmp_path):
    (tmp_path / "theirs").mkdir()
    for module in MODULES:
        shutil.copy(module.__file__, tmp_path / "theirs")
        (tmp_path / f"{module.__name__}.py").write_text("raise SystemExit('the wrong module')")
        assert f"ppr-ref {pr.__version__}" in module.__doc__
    program = "import sys; from theirs import ppc_ref; ppc_ref.demo(); print(*sys.modules)"
    printed = python("-c", program, folder=tmp_path)
    assert "held-out accuracy" in printed
    assert not re.search("sklearn|scipy|pandas|matplotlib", printed)


def test_the_demo_finds_its_directions():
    printed = python("-m", "ppr_ref")
    rows = re.findall(r"^true (.*) found (.*)$", printed, re.MULTILINE)
    assert len(rows) == 2
    assert "held-out" in printed
    for true, found in rows:
        close(numbers(found), numbers(true), 0.03)


def test_the_readme_runs(tmp_path, monkeypatch):
    pytest.importorskip("sklearn")
    pytest.importorskip("pandas")
    pytest.importorskip("matplotlib").use("Agg")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", read("README.md"), re.DOTALL)
    names = {}
    for block in blocks:
        exec(block, names)
    assert len(blocks) >= 3
    assert names["model"].converged_


# The project: test vectors for ports


def wave(rows, columns=None):
    """Make irregular numbers with four decimals, with no random generator."""
    values = np.sin(np.arange(1.0, rows * (columns or 1) + 1) ** 2 / 7).round(4)
    return values.reshape(rows, columns) if columns else values


def vector_data(case, n=60):
    X = 2 * wave(n, 3)
    Y = np.transpose([ridges(X), X[:, 0], np.abs(X[:, 1])]) + 0.3 * wave(n + 50, 3)[::-1][:n]
    q, classes = LOSSES[case]
    return X, Y[:, :q].argmax(axis=1) if classes else Y[:, 0].round(4) if q == 1 else Y.round(4)


def equation_vectors():
    """Yield (note, inputs, outputs)."""
    X = wave(20, 2)
    w = 1.0 + np.arange(20) % 3
    at = np.array([-0.5, 0, 1.25, 4, 4.5])
    for table in (X.round(), np.vstack([X[1:], [1e3, 0]])):
        y = 1.0 * (table.sum(axis=1) > 0)
        rows, copies, units, _, _ = da.prepare(table, y[:, None], w)
        note = "prepare the data, before any recount; size is N and most is N_max"
        yield (
            note,
            dict(X=table, y=y, w=w),
            dict(size=rows.size, most=float(copies.most), **units._asdict()),
        )
    curve = sm.Curve(np.array([0, 1, 4.0]), wave(3), wave(6)[3:], 0)
    yield "eq:curve at z", dict(vars(curve), z=at), dict(g=curve(at), slope=curve.slope(at))
    z = np.exp(3 * wave(30)).round(4) / 5 - 1
    for mode in sm.BASIS_MODES:
        basis = sm.basis_on(knots_for(z, 5), mode).reaching(z)
        bends = basis.at(*sm.locate(basis.knots, at))[2:]
        note = "the basis with margin 1/2: its knots, the bends' sum of B(at) B(at)', Omega's trace"
        outputs = dict(knots=basis.knots, bends=bends.T @ bends, trace=basis.steepness.trace())
        yield note, dict(z=z, M=5, mode=mode, at=at), outputs
    X, y = vector_data("one output", 20)
    for function, inputs in [
        (pr.linear_fit, dict(X=X, y=y, l2=0.1)),
        (pr.linear_fit, dict(X=X, y=y, l1=0.3, l2=0.1)),
        (pc.logistic_fit, dict(X=X, y=1 * (y > 1), l1=0.01, l2=0.1)),
        (pc.perceptron, dict(X=X, y=1 * (X[:, 0] > 0))),
    ]:
        yield function.__name__, inputs, function(**inputs)._asdict()
    yield "principal_directions", dict(X=X), dict(directions=pr.principal_directions(X, 3))


def smoother_vectors():
    for mode, (span, n) in itertools.product(sm.MODES, [(0.3, 40), ("auto", 40), ("auto", 300)]):
        z = 3 * wave(n)
        inputs = dict(z=z, y=(np.sin(z) + 0.3 * wave(2 * n)[n:]).round(4), mode=mode, span=span)
        curve = sm.smooth(**inputs)
        at = np.linspace(-4, 4, 9)
        yield "smooth", dict(inputs, at=at), dict(g=curve(at), slope=curve.slope(at), df=curve.df)
    inputs = dict(z=z, y=(np.sin(20 * z) + 0.3 * wave(600)[300:]).round(4))
    curve = sm.smooth(**inputs)
    yield "smooth, on finer knots", dict(inputs, at=at), dict(g=curve(at), df=curve.df)


def step_vectors():
    for case, (q, classes) in LOSSES.items():
        X, y = vector_data(case)
        w = 0.5 + np.arange(60) % 2
        Y = np.eye(q)[y] if classes else da.standardise(y.reshape(60, q), w)[0]
        rows = make_data(da.standardise(X, w)[0], Y, w)
        given = dict(X=rows.X, Y=Y, w=w, loss="log" if classes else "squared")
        problem = posed(rows, classes, max_iter=1)
        problem = problem.adapted(problem.constant[None])
        constant = jf.constant_fit(problem).fit

        start = jf.start_after(problem, constant)
        note = (
            "on counted rows, N = sum w, defaults: adapt to the constant; the best start, unsigned"
        )
        outputs = dict(direction=abs(start.direction), loading=abs(start.loading), gain=start.gain)
        yield note, given, dict(outputs, W=problem.geometry.whitener, D0=problem.null)

        plans = [jf.plan_from(problem, start)]
        note = "then eq:curves for a new term there, with step size 1 and the constant's noise"
        yield note, given, dict(F=solved(problem, constant, plans).output)

        result = jf.judge(problem, jf.grown(problem, constant, plans))
        plan = result.fit.plans[0]
        outputs = dict(noise=result.fit.noise, stiffness=plan.stiffness, ridge=plan.ridge)
        outputs |= dict(F=result.fit.output, nu=result.linearised.df.sum())
        outputs |= dict(left_out=result.left_out, influence=result.influence)
        note = "in place of that, grow the constant by that term with max_iter 1; judge; eq:price"
        yield note, given, dict(outputs, score=jf.score(problem, result))


def fit_problems():
    """Yield (what it covers, kind, parameters, X, y)."""
    for case, (_, classes) in LOSSES.items():
        yield case, Classifier if classes else Regressor, {}, *vector_data(case, 80)
    X, y = vector_data("one output", 80)
    yield "a given size", Regressor, {"n_components": 3}, X, y
    yield "the linear model", Regressor, {}, X, (X @ [1, 2, 3] + wave(80)).round(4)
    yield from ((mode, Regressor, {"smooth_mode": mode}, X, y) for mode in sm.MODES[1:])
    yield "the additive model", Regressor, {}, X, (np.cos(X).sum(axis=1) + wave(80) / 5).round(4)
    yield "the constant", Regressor, {}, X, wave(400)[-80:]
    yield "a typo in y", Regressor, {}, X, np.append(1e4, y[1:])
    odd = np.column_stack([X, 0 * y, np.append(1e4, X[1:, 0] ** 2).round(4)])
    yield "a constant and a wild column", Regressor, {}, odd, y
    wide = wave(40, 70)
    yield "a narrow view", Regressor, {}, wide, (wide[:, 4] ** 2 + y[:40] / 50).round(4)
    yield "a wide linear model", Regressor, {}, wide, wide.sum(axis=1).round(4)
    X, y = vector_data("one output", 600)
    yield "a fine curve", Regressor, {}, X, (np.sin(12 * X[:, 0]) + y / 5).round(4)
    flag = np.arange(600) % 150 == 0
    yield "a far feature", Regressor, {}, np.column_stack([X, flag]), y + 30 * flag
    many = wave(600, 60)
    yield "dropped columns", Regressor, {}, many, (ridges(2 * many) + wave(600) / 100).round(4)
    yield "one sample", Regressor, {}, *vector_data("one output", 4100)
    yield "a last step", Classifier, {"n_components": 2}, *vector_data("classes", 4100)
    yield "two samples", Regressor, {}, *vector_data("one output", 20_100)
    X, y = vector_data("two classes", 600)
    yield "counts", Classifier, {"class_weight": "balanced"}, X.round(), y
    yield "a Poisson loss", Regressor, {"loss": "poisson"}, X, np.exp(ridges(X) / 4 + y).round()
    yield "a fixed span", Classifier, {"smooth_span": 0.5}, X[:80], y[:80]


def fit_vectors():
    for covers, kind, params, X, y in fit_problems():
        w = 1 + np.arange(len(X)) % 3
        new = 1.5 * X[:5]
        model = kind(**params).fit(X, y, w)
        saved = model.to_dict()
        predict = getattr(model, "predict_proba", model.predict)
        names = "scores", "n_iter", "intercept", "shares", "importances", "error"
        outputs = {name: saved[name] for name in names} | dict(directions=model.proj_dirs_)
        outputs |= dict(predictions=predict(new), standard_errors=model.standard_error(new))
        inputs = dict(kind=saved["kind"], params=params, X=X, y=y, sample_weight=w, X_new=new)
        yield f"{covers}: saved entries, and results (probabilities) at X_new", inputs, outputs


def classical_vectors():
    X, y = vector_data("one output", 200)
    _, Y = vector_data("outputs", 200)
    for covers, inputs in [
        ("an automatic size", dict(y=y)),
        ("one term", dict(y=y, n_components=1, weights=1 + np.arange(200) % 3)),
        ("pruning", dict(y=y, n_components=2, max_components=4)),
        ("pruning by merit", dict(y=y, max_components=3, mode="spline")),
        ("loadings", dict(y=Y, n_components=3, mode="local_linear")),
        ("a start", dict(y=y, n_components=2, start=[[0, 1, -1]], span=0.2)),
    ]:
        fit = pr.friedman_stuetzle(X, **inputs)
        outputs = dict(directions=fit.directions, rss=list(fit.rss.items()), n_iter=fit.n_iter)
        outputs["predictions"] = fit.predict(1.5 * X[:5])
        yield f"friedman_stuetzle: {covers}", dict(inputs, X=X, X_new=1.5 * X[:5]), outputs


def vectors():
    levels = [("equation", equation_vectors, 1e-8), ("smoother", smoother_vectors, 1e-7)]
    levels += [("classical", classical_vectors, 1e-6)]
    levels += [("step", step_vectors, 1e-6), ("fit", fit_vectors, 1e-6)]
    entries = [
        dict(name=f"{level} {i}", note=note, tolerance=tolerance, inputs=inputs, outputs=outputs)
        for level, make, tolerance in levels
        for i, (note, inputs, outputs) in enumerate(make())
    ]
    lines = [json.dumps(entry, allow_nan=False, default=mo.plain) for entry in entries]
    return "[\n" + ",\n".join(lines) + "\n]"


# These are this library's own outputs. They prove nothing right, but a port relies on them, so
# they change only on purpose, and they hold on every NumPy that the tests run on.
PINNED = {
    ("equation 3", "bends"): [8.645662063, 5.95542498],
    ("smoother 1", "g"): [0.068465427, 0.068465417],
    ("classical 2", "predictions"): [1.676350881, 1.821959406],
    ("step 2", "ridge"): [99.578026756, 0.134048543],
    ("fit 0", "predictions"): [1.635175443, 2.009877075],
    ("fit 3", "standard_errors"): [3.942084493, 1.284768249],
    ("fit 10", "predictions"): [0.124544654, 0.124544654],
    ("fit 17", "predictions"): [0.064749679, 0.05045298],
    ("fit 20", "predictions"): [1.558375804, 1.936848165],
}


def test_pinned_vectors():
    entries = {entry["name"]: entry for entry in json.loads(vectors())}
    for (name, key), pinned in PINNED.items():
        close(np.ravel(entries[name]["outputs"][key])[:2], pinned, entries[name]["tolerance"])


if __name__ == "__main__":
    print(vectors())
