"""One straight projection: gradients, principal directions, least squares and linear classifiers.

Read ``ascend`` and ``linear_fit`` first. Users import these functions from ppr_ref and ppc_ref.

Part of ppr-ref 3.0.0. Needs NumPy and data_ref.py. A comment ``eq:<name>``
cites the equation of that name in FORMULAS.tex. Sizes: n rows, p features, q outputs.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return, no-redef"

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if __package__:
    from . import data_ref as da
else:
    import data_ref as da

Array = da.Array

EPSILON = float(np.finfo(float).eps)
BLOCK_ROWS = 1000  # of a matrix, multiplied or factored at a time: they stay in the cache
STEP_SIZES = (1, 1 / 3, 1 / 9, 1 / 27)  # of a pursuit, in turn; a shorter one is not worth taking
MAX_UNKNOWNS = 10_000  # in one linear system: 800 MB a matrix
MAX_CELLS = 10**9  # of an array that a small input can ask for: 8 GB


# Gradients

LEAST_STEP, MOST_STEP = 1e-25, 1e14  # from 0, and per max(|x|, 1): f may have any scale to 1e±12
STEP_RATIO = math.e  # irrational, so that the steps keep time with no period, in f or its rounding
CLEAR = 10.0  # a number stands clear of its error when it is this many times greater
ERROR_RISE = 3.0  # past its least, an error rises less than this by chance, and more by f's shape
GRADIENT_TOL = 1e-6  # the relative error of a right gradient, at most
GRADIENT_GOAL = 1e-10  # a relative error at which no further step is tried


class Slope(NamedTuple):
    """An estimate of one partial derivative."""

    value: float
    error: float  # a bound on it
    blur: float  # the change in the derivative when x is rounded
    steepness: float  # of f, on either side, out to the longest step

    @property
    def shows(self) -> bool:
        """Tell whether the value stands clear of its error."""
        return abs(self.value) > CLEAR * self.error


def differences(f: Callable[[Array], Any], x: Array, j: tuple[int, ...]) -> Iterator[Array]:
    """Yield (h, f(x - h), f(x), f(x + h)) for growing steps in entry j, until f's domain ends."""
    middle, size = float(da.as_numbers("f(x)", f(x.copy()), (0,))), abs(x[j])
    step = da.ROUNDING * size + da.TINY if size else LEAST_STEP
    while step / MOST_STEP < max(size, 1):
        h = (size + step) - size  # so that x ± h is exact
        down, up = x.copy(), x.copy()
        down[j], up[j] = x[j] - h, x[j] + h
        try:
            row = da.as_numbers("f", [h, float(f(down)), middle, float(f(up))])
        except (ArithmeticError, ValueError):
            return
        yield row
        step *= STEP_RATIO


def slopes(f: Callable[[Array], Any], x: Array, j: tuple[int, ...]) -> Iterator[Slope]:
    """Estimate a partial derivative from each three steps in a row, shortest first."""
    rows, noise = [], 0.0
    for row in differences(f, x, j):
        rows.append(row)
        if len(rows) < 3:
            continue
        h, below, middle, above = np.transpose(rows[-3:])
        left, right = (middle - below) / h, (above - middle) / h
        D, bend = (right + left) / 2, (right - left) / 2  # eq:central-difference
        near, far = D[:2] - np.diff(D) / ((h[1:] / h[:2]) ** 2 - 1)  # eq:richardson
        misfit = abs(near - far) + abs(bend[0] - bend[1] * (h[0] / h[1]))
        noise = max(noise, misfit * h[0])
        steep, height = np.maximum(abs(left), abs(right)), np.maximum(abs(below), abs(above))
        rounding = (EPSILON * (height + abs(x[j]) * steep[0]) / h).max()
        error = noise / h[0] + rounding  # eq:difference-error
        yield Slope(near, error, 2 * da.ROUNDING * abs(bend[0] * (x[j] / h[0])), steep.max())
        if h[0] > max(abs(x[j]), 1) and misfit > CLEAR * rounding:
            return  # steps this long serve only to get past rounding


def best_slope(f: Callable[[Array], Any], x: Array, j: tuple[int, ...]) -> Slope:
    """Choose the estimate of least error, before longer steps lose sight of f's detail."""
    best = Slope(math.nan, math.inf, 0.0, 0.0)
    with np.errstate(all="ignore"):
        for slope in slopes(f, x, j):
            if (slope.shows, -slope.error) > (best.shows, -best.error):
                best = slope
            best = best._replace(steepness=max(best.steepness, slope.steepness))
            enough = best.error < GRADIENT_GOAL * abs(best.value)
            if enough or (best.shows and slope.error > ERROR_RISE * best.error):
                break
    return best


def numeric_gradient(f: Callable[[Array], Any], x: ArrayLike) -> Array:
    """Estimate the gradient of a scalar function at x, of any shape, by central differences.

    Each entry finds its own step, in 40 to 200 calls of f. Outside its
    domain f may give NaN or infinity, or raise ValueError or ArithmeticError.
    """
    x = da.as_numbers("x", x)
    gradient = np.reshape([best_slope(f, x, j).value for j in np.ndindex(x.shape)], x.shape)
    da.refuse("x", x, ~np.isfinite(gradient), "f must be finite on both sides of it")
    return gradient


def check_gradient(
    f: Callable[[Array], Any], gradient: Callable[[Array], Any], x: ArrayLike
) -> float:
    """Bound the relative error of the worst entry of ``gradient(x)``, by differences of f.

    Returns
    -------
    float
        Less than 1e-6 for a right gradient, about 0.01 if an entry is 1% off, and 2 for a wrong
        sign. If no entry is clearly wrong but differences cannot confirm one, as at a kink or
        where rounding hides the slope, it warns and returns infinity.

    Notes
    -----
    Only f's computed values are seen. A slope that is all lost in their rounding passes as 0, and
    a ripple in their last two digits counts as rounding.
    """
    x = da.as_numbers("x", x)
    claimed = da.as_numbers("gradient(x)", gradient(x.copy()))
    da.require(claimed.shape == x.shape, f"gradient(x) has shape {claimed.shape}, but x {x.shape}.")
    worst, doubts = 0.0, []
    for j in np.ndindex(x.shape):
        g, slope = float(claimed[j]), best_slope(f, x, j)
        value, error, blur, steepness = slope
        level = abs(value) <= error + blur and (error <= GRADIENT_TOL * steepness or not steepness)
        if level and abs(g) <= blur:
            continue  # eq:zero-gradient
        gap = abs(g - value)
        bound = (gap + error) / (max(abs(g), abs(value)) + da.TINY)  # eq:gradient-error
        wrong = gap > CLEAR * error and (level or slope.shows)
        if bound < GRADIENT_TOL or wrong:
            worst = max(worst, float(bound))
        else:
            doubts.append(f"entry {list(j)} is {g:.7g}, and they give {value:.7g} ± {error:.1g}")
    if doubts and worst < GRADIENT_TOL:
        da.warn(f"Differences cannot decide: {doubts[0]}. Check at another x.", RuntimeWarning)
        return math.inf
    return worst


def check_ascent(step: float, batch_size: int | None) -> None:
    """Check the arguments that every ascent has."""
    da.check_amount("step", step)
    da.require(step > 0, f"step must be positive; got {step!r}.")
    da.check_count("batch_size", batch_size, None)


def ascend(
    gradient: Callable[[Array, slice], Array],
    x: Array,
    n: int,
    step: float,
    batch_size: int | None,
    project: Callable[[Array], Array] = np.asarray,
) -> Iterator[Array]:
    """Climb through n rows once, in order, and yield the point after each batch."""
    for rows in da.row_blocks(n, batch_size or n):
        x = project(x + step * gradient(x, rows))  # eq:ascent
        yield x


# One straight projection

BATCH_STEP = 1e10  # per unit of variance: so long that a batch step is a step of the power method
MINI_BATCH_STEP = 2.0  # per unit of variance and pass: short enough for rows in any order
BATCH_ROUNDS = 100_000  # of batch ascent: tells apart variances that differ by 0.03%
MINI_BATCH_ROUNDS, MINI_BATCH_TOL = 1000, 1e-5  # passes that each cost far more
MAX_MONOMIALS = 10**6  # more columns than any fit can use
MAX_ROUNDS = 1000  # of the lasso, which can double its non-zero coefficients in each
NEW_COORDINATES = 10  # per round of the lasso, beyond that doubling


def check_width(X: Array) -> None:
    """Check that a linear system with an unknown for each column fits in memory."""
    da.require(
        X.shape[1] <= MAX_UNKNOWNS, f"X has {X.shape[1]} columns; the limit is {MAX_UNKNOWNS}."
    )


def unit(a: Array) -> Array:
    """Scale each row to length 1; a zero row stays zero."""
    return a / np.sqrt((a * a).sum(axis=-1, keepdims=True) + da.TINY)


def largest(a: Array) -> float:
    """Pick the entry of largest size; of entries equal up to rounding, the first."""
    return float(a[np.argmax(np.abs(a) >= (1 - da.TIE_GAP) * np.abs(a).max())])


def variance_gradient(X: Array, a: Array) -> Array:
    """Differentiate half the sum of squares of the projections X a."""
    return X.T @ (X @ a)  # eq:variance-gradient


def leading_direction(X: Array, found: Array, batch_size: int | None) -> Array:
    """Climb to the direction of greatest variance, at right angles to those found."""

    def project(a: Array) -> Array:
        return unit(a - found.T @ (found @ a))

    def gradient(b: Array, rows: slice) -> Array:
        batch = X[rows]
        return variance_gradient(batch, b - a) + len(batch) / len(X) * full  # eq:anchored-gradient

    whole = batch_size is None
    step = (BATCH_STEP if whole else MINI_BATCH_STEP) / (np.linalg.norm(X.T @ X) or 1.0)
    a = project(project(np.sin((len(found) + 1) * np.sqrt(np.arange(X.shape[1]) + 2))))
    for _ in range(BATCH_ROUNDS if whole else MINI_BATCH_ROUNDS):
        full = variance_gradient(X, a)
        *_, moved = ascend(gradient, a, len(X), step, batch_size, project)
        change, a = np.abs(moved - a).max(), moved
        if change <= (da.ROUNDING if whole else MINI_BATCH_TOL):
            return a
    da.warn_unconverged(f"Direction {len(found) + 1} did not converge: variances are too close.")
    return a


def principal_directions(
    X: ArrayLike, n_components: int, *, batch_size: int | None = None
) -> Array:
    """Find the directions of greatest variance by gradient ascent.

    Parameters
    ----------
    X : array_like, shape (n, p)
        The data. It is centred, not standardised.
    n_components : int
        How many directions, at most p.
    batch_size : int, optional
        Rows per step; all of them by default.

    Returns
    -------
    ndarray, shape (n_components, p)
        Orthonormal rows by falling variance, each with its largest entry positive.
    """
    X = da.as_features(X)
    da.check_rows("X", X, len(X))
    da.check_count("n_components", n_components)
    da.check_count("batch_size", batch_size, None)
    da.require(
        n_components <= X.shape[1], f"n_components must be at most X's {X.shape[1]} columns."
    )
    check_width(X)
    X = X - X.mean(axis=0)
    if batch_size is None:
        X = np.linalg.qr(X, mode="r")  # at most p rows, with the same gradient
    found = np.zeros((0, X.shape[1]))
    for _ in range(n_components):
        X = X / (np.abs(X).max() + da.TINY)
        a = leading_direction(X, found, batch_size)
        found = np.vstack([found, a * np.sign(largest(a))])
        X = X - np.outer(X @ a, a)  # eq:deflation
    return found


def polynomial_features(X: ArrayLike, degree: int) -> Array:
    """List every monomial of degree 1 to `degree`: for two columns a, b, a², ab, b², and so on."""
    X = da.as_features(X)
    da.check_count("degree", degree)
    count = math.comb(X.shape[1] + degree, degree) - 1
    most = min(MAX_CELLS // max(len(X), 1), MAX_MONOMIALS)
    da.require(
        count <= most, f"degree {degree} gives too many monomials; the limit here is {most}."
    )
    result = np.empty((len(X), count), order="F")
    result[:, : X.shape[1]] = X
    starts, end = list(range(X.shape[1])), X.shape[1]  # of the last degree, by first factor
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(degree - 1):
            last = end
            for j, start in enumerate(starts):
                starts[j], end = end, end + last - start
                new = result[:, starts[j] : end]
                np.multiply(result[:, [j]], result[:, start:last], out=new)  # eq:monomials
    return da.as_numbers("the polynomial of X", result)


class LinearModel(NamedTuple):
    """The function ``X @ coef + intercept``, and whether its iteration converged."""

    coef: Array
    intercept: Any
    converged: bool


def least_squares(X: Array, Y: Array, ridge: float = 0.0) -> Array:
    """Minimise |Y - X b|² + ridge |b|², taking the shortest b if there are many."""
    p = X.shape[1]
    R: Any = np.zeros((0, p + Y.shape[1]))
    for rows in da.row_blocks(len(X), BLOCK_ROWS + p):
        R = np.linalg.qr(np.vstack([R, np.hstack([X[rows], Y[rows]])]), mode="r")[:p]
    U, s, Vt = np.linalg.svd(R[:, :p], full_matrices=False)
    floor = 0 if ridge else EPSILON * max(X.shape) * s[0]
    return (
        Vt.T @ ((s > floor) * s / (s**2 + ridge + da.TINY) * (R[:, p:].T @ U)).T
    )  # eq:least-squares


def soft_threshold(x: Any, amount: Any) -> Any:
    """Move x towards 0 by the amount, stopping at 0."""
    return np.sign(x) * np.maximum(np.abs(x) - amount, 0)  # eq:soft-threshold


def penalised_quadratic(G: Array, target: Array, l1: Array, start: Array) -> tuple[Array, bool]:
    """Minimise b'Gb/2 - target'b + sum(l1 |b|) by coordinate descent, for positive definite G."""
    b = start.copy()
    for _ in range(MAX_ROUNDS):
        pull = target - G @ b
        off = np.abs(pull - l1 * np.sign(b))
        excess = np.where(b == 0, off - l1, off)  # eq:optimality
        excess = excess - da.ROUNDING * (np.abs(target).max() + np.abs(G) @ np.abs(b))
        if excess.max() <= 0:
            return b, True
        for j in np.argsort(-excess, kind="stable")[: NEW_COORDINATES + np.count_nonzero(b)]:
            free = target[j] - G[j] @ b + G[j, j] * b[j]
            b[j] = soft_threshold(free, l1[j]) / G[j, j]  # eq:coordinate-step
        while (on := np.flatnonzero((b != 0) | (l1 == 0))).size:
            pull = target - l1 * np.sign(b)
            exact = np.linalg.solve(G[np.ix_(on, on)], pull[on])  # eq:sign-step
            flips = (exact * b[on] < 0) & (l1[on] > 0)
            reach = np.divide(b[on], b[on] - exact, out=np.ones(len(on)), where=flips)
            b[on] += reach.min() * (exact - b[on])
            if not flips.any():
                break
            b[on[reach.argmin()]] = 0
    return b, False


def linear_problem(X: Array, l1: float, l2: float, weights: ArrayLike | None) -> tuple[Array, Any]:
    """Check the arguments of a linear fit; return weights that sum to 1, and the rows to keep."""
    da.check_amount("l1", l1)
    da.check_amount("l2", l2)
    w = da.as_weights("weights", weights, len(X))
    w = w / w.max()
    return w[w > 0] / w.sum(), slice(None) if w.all() else w > 0


def linear_fit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    weights: ArrayLike | None = None,
) -> LinearModel:
    """Minimise mean(residual²)/2 + l1 |coef|₁ + l2 |coef|²/2.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,) or (n, q)
    l1, l2 : float
        The lasso and ridge penalties. The intercept is not penalised.
    weights : array_like, shape (n,), optional

    Returns
    -------
    LinearModel
        ``coef`` has shape (p,) or (p, q).
    """
    X = da.as_features(X)
    y = da.as_targets(y, len(X))
    w, rows = linear_problem(X, l1, l2, weights)
    Z, centre, scale = da.standardise(X[rows], w)
    Y = y[rows].reshape(len(w), -1)
    mean = w @ Y
    Z *= np.sqrt(w)[:, None]
    Y = (Y - mean) * np.sqrt(w)[:, None]
    converged = True
    if l1:
        check_width(X)
        G = Z.T @ Z + np.diag(l2 / scale / scale + da.ROUNDING)
        fits = [penalised_quadratic(G, t, l1 / scale, 0 * t) for t in Y.T @ Z]  # eq:elastic-net
        coef, converged = np.transpose([b / scale for b, _ in fits]), all(ok for _, ok in fits)
    else:
        coef = least_squares(Z * scale, Y, l2) if l2 else least_squares(Z, Y) / scale[:, None]
    if not converged:
        da.warn_unconverged(f"linear_fit did not converge in {MAX_ROUNDS} rounds.")
    intercept = mean - centre @ coef  # eq:intercept
    if y.ndim == 1:
        coef, intercept = coef[:, 0], intercept[0]
    return LinearModel(coef, intercept, converged)


# Linear classifiers

PERCEPTRON_STEPS, LEAST_EPOCHS = 300_000, 10  # by default: it gives up within seconds
CELLS_PER_STEP = 5000  # of X take about as long as the overhead of one step
NEWTON_STEPS = 50  # a maximum that exists is reached in about 10
NEWTON_TOL = 1e-7  # change of log-odds in the last step; the next would be its square
STALLED = 0.1  # steps that end right after one this long met rounding error, not a maximum


def two_classes(labels: da.Labels) -> Array:
    """Code the later of two classes as 1 and the earlier as 0."""
    classes, codes = da.encode(labels)
    da.require(len(classes) == 2, f"y has {len(classes)} classes; this function takes 2.")
    return codes.astype(float)


def with_intercept(X: Array) -> Array:
    """Put a column of ones first."""
    return np.hstack([np.ones((len(X), 1)), X])


def perceptron_gradient(X: Array, signs: Array, b: Array) -> Array:
    """Differentiate the summed margins of the rows that b gets wrong."""
    return (signs * (signs * (X @ b) <= 0)) @ X  # eq:perceptron


def perceptron(
    X: ArrayLike,
    y: ArrayLike,
    *,
    step: float = 1.0,
    epochs: int | None = None,
    batch_size: int | None = 1,
    l1: float = 0.0,
    l2: float = 0.0,
) -> LinearModel:
    """Find a plane that separates two classes, by Rosenblatt's rule from zero.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,)
        Two classes; the later in sorted order lies on the positive side.
    step : float
        The step size.
    epochs : int, optional
        The most passes; by default as many as take about 300,000 steps, and at least 10.
    batch_size : int or None
        Rows per step; None means all.
    l1, l2 : float
        Penalties on the coefficients, per row.

    Returns
    -------
    LinearModel
        If no plane was found, it warns, ``converged`` is false, and the pass with the fewest
        mistakes is returned.
    """
    X = with_intercept(da.as_features(X))
    signs = 2 * two_classes(da.as_labels(y, len(X))) - 1
    check_ascent(step, batch_size)
    da.check_count("epochs", epochs, None)
    da.check_amount("l1", l1)
    da.check_amount("l2", l2)
    batch = min(batch_size or len(X), len(X))
    work = len(X) // batch + X.size // CELLS_PER_STEP + 2  # of one pass, in steps
    epochs = epochs or max(PERCEPTRON_STEPS // work, LEAST_EPOCHS)
    amount = step * batch * (np.arange(X.shape[1]) > 0)

    def gradient(b: Array, rows: slice) -> Array:
        return perceptron_gradient(X[rows], signs[rows], b)

    def shrink(b: Array) -> Array:
        return soft_threshold(b, amount * l1) / (1 + amount * l2)  # eq:proximal-step

    b: Array = np.zeros(X.shape[1])
    best = b
    fewest = len(X) + 1
    for _ in range(epochs):
        *_, b = ascend(gradient, b, len(X), step, batch, shrink if l1 or l2 else np.asarray)
        mistakes = int(np.count_nonzero(signs * (X @ b) <= 0))
        if mistakes < fewest:
            best, fewest = b, mistakes
        if not mistakes:
            break
    else:
        cause = "perhaps no line separates the classes"
        da.warn_unconverged(f"perceptron did not converge in {epochs} epochs; {cause}.")
    return LinearModel(best[1:], best[0], not fewest)


def log_softmax(F: Array) -> Array:
    """Turn scores, with the classes on the first axis, into log probabilities."""
    F = F - F.max(axis=0)
    return F - np.log(np.exp(F).sum(axis=0))  # eq:softmax


def both_classes(log_odds: Array) -> Array:
    """Score two classes so that the second has these log-odds."""
    return np.array([0 * log_odds, log_odds])


def logistic_gradient(X: Array, y: Array, b: Array, w: Any = 1.0) -> Array:
    """Differentiate the weighted log likelihood of labels 0 and 1."""
    return (w * (y - np.exp(log_softmax(both_classes(X @ b))[1]))) @ X  # eq:logistic-gradient


def logistic_ascent(
    X: ArrayLike,
    y: ArrayLike,
    *,
    step: float,
    epochs: int,
    batch_size: int | None = None,
    start: ArrayLike | None = None,
) -> Array:
    """Climb the logistic log likelihood for a set number of passes.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,)
        Two classes; the later in sorted order is the positive one.
    step : float
        Multiplies the gradient, which is summed over the batch.
    epochs : int
        Passes through the rows, in their order.
    batch_size : int, optional
        Rows per step; all of them by default.
    start : array_like, shape (p + 1,), optional
        The first weights; zero by default.

    Returns
    -------
    ndarray, shape (steps + 1, p + 1)
        Every weight vector visited, from the start on, with the intercept first.
    """
    X = with_intercept(da.as_features(X))
    target = two_classes(da.as_labels(y, len(X)))
    check_ascent(step, batch_size)
    da.check_count("epochs", epochs)
    cells = int(epochs) * -(-len(X) // (batch_size or len(X))) * X.shape[1]
    da.require(
        cells <= MAX_CELLS,
        f"epochs asks for a path of {cells} numbers; the limit is {MAX_CELLS}.",
    )
    path = [np.zeros(X.shape[1]) if start is None else da.as_numbers("start", start, (1,))]
    da.require(
        len(path[0]) == X.shape[1], f"start needs {X.shape[1]} entries, the intercept first."
    )

    def gradient(b: Array, rows: slice) -> Array:
        return logistic_gradient(X[rows], target[rows], b)

    for _ in range(epochs):
        path.extend(ascend(gradient, path[-1], len(X), step, batch_size))
    return np.array(path)


def logistic_objective(
    X: Array, y: Array, w: Array, l1: Array, l2: Array, b: Array
) -> tuple[float, Array]:
    """Find the penalised log loss, and the log probabilities of both classes."""
    log_p = log_softmax(both_classes(X @ b))
    loss = -w @ np.where(y, log_p[1], log_p[0])
    return loss + l1 @ np.abs(b) + l2 @ b**2 / 2, log_p  # eq:logistic-objective


def logistic_fit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    weights: ArrayLike | None = None,
) -> LinearModel:
    """Minimise the mean log loss + l1 |coef|₁ + l2 |coef|²/2, by Newton's method.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,)
        Two classes; the later in sorted order is the positive one.
    l1, l2 : float
        The penalties. The intercept is not penalised.
    weights : array_like, shape (n,), optional

    Returns
    -------
    LinearModel
        With no penalty, separable classes have no best fit: it warns, and ``converged`` is false.
    """
    X = da.as_features(X)
    labels = da.as_labels(y, len(X))
    check_width(X)
    w, rows = linear_problem(X, l1, l2, weights)
    target = two_classes(labels[rows])
    Z, centre, scale = da.standardise(X[rows], w)
    Z = with_intercept(Z)
    lasso, ridge = np.append(0, l1 / scale), np.append(0, l2 / scale / scale)

    objective = partial(logistic_objective, Z, target, w, lasso, ridge)
    b: Array = np.zeros(Z.shape[1])
    change = 0.0
    converged = False
    value, log_p = objective(b)
    for _ in range(NEWTON_STEPS):
        weighted = Z * np.sqrt(w * np.exp(log_p.sum(axis=0)))[:, None]
        H = weighted.T @ weighted + da.ROUNDING * np.eye(len(b))
        pull = H @ b + logistic_gradient(Z, target, b, w)
        goal, solved = penalised_quadratic(H + np.diag(ridge), pull, lasso, b)  # eq:newton
        before, change = change, np.abs(Z @ (goal - b)).max()
        if change <= NEWTON_TOL:
            b, converged = goal, bool(solved and before < STALLED)
            break
        while (trial := objective(goal))[0] > value + da.ROUNDING:
            goal = (goal + b) / 2
        b, (value, log_p) = goal, trial
    if not converged:
        da.warn_unconverged(
            "logistic_fit did not converge; if the classes are separable, set l1 or l2."
        )
    return LinearModel(b[1:] / scale, b[0] - centre @ (b[1:] / scale), converged)
