"""One straight projection: gradients, principal directions, least squares and linear classifiers.

Read ``ascend`` and ``linear_fit`` first. Users import these functions from ppr_ref and ppc_ref.
The pursuits borrow ``least_squares``, ``log_softmax``, ``unit``, ``largest`` and STEP_SIZES.

Part of ppr-ref 3.0.0. A comment ``eq:<name>`` cites the equation of that name in FORMULAS.tex.

Sizes: n rows, p features, q outputs.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return, no-redef"

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if __package__:
    from . import data_ref as da
else:
    import data_ref as da

Array = da.Array
Function = Callable[[Array], ArrayLike]

EPSILON = float(np.finfo(float).eps)  # the relative gap between neighbouring numbers
BLOCK_ROWS = 1000  # of a matrix, multiplied or factored at a time: they stay in the cache
STEP_SIZES = (1, 1 / 3, 1 / 9, 1 / 27)  # of a pursuit, in turn; a shorter one is not worth taking
MAX_UNKNOWNS = 10_000  # in one linear system: 800 MB a matrix
MAX_CELLS = 10**9  # of an array that a small input can ask for: 8 GB


# Gradients

LEAST_STEP = 1e-25  # from x = 0: short enough for an f whose scale is 1e-12
MOST_STEP = 1e14  # per max(|x|, 1): long enough for an f whose scale is 1e12
LONG_STEP = 1e-6  # per |x|: a step beyond both this and 1 may pass over f's detail
STEP_RATIO = math.e  # irrational, so that the steps keep time with no period, in f or its rounding
CLEAR = 10.0  # a number stands clear of its error when it is this many times greater
ERROR_RISE = 3.0  # past its least, an error rises less than this by chance, and more by f's shape
MARGIN = 2.0  # errors are only estimated, so a claim is wrong if it is this many of them away
GRADIENT_TOL = 1e-6  # the relative error of a right gradient, at most
GRADIENT_GOAL = 1e-10  # a relative error at which no further step is tried


class Slope(NamedTuple):
    """An estimate of one partial derivative."""

    value: float
    error: float  # a bound on it
    rounding: float  # the part of the error that rounding explains
    step: float


def differences(f: Function, x: Array, j: tuple[int, ...]) -> Iterator[list[float]]:
    """Yield (h, f(x - h), f(x + h)) for growing steps in entry j, until f's domain ends."""
    size = abs(x[j])
    step = da.ROUNDING * size + da.TINY if size else LEAST_STEP
    while step / MOST_STEP < max(size, 1):
        h = np.zeros(x.shape)
        h[j] = (size + step) - size  # so that x ± h is exact
        try:
            row = da.as_numbers("f", [h[j], f(x - h), f(x + h)])
        except (ArithmeticError, ValueError):
            return
        yield row.tolist()
        step *= STEP_RATIO


@np.errstate(all="ignore")
def best_slope(f: Function, x: Array, j: tuple[int, ...]) -> Slope:
    """Estimate a partial derivative from each three steps in a row, and keep the best."""
    middle = float(da.as_numbers("f(x)", f(x.copy()), (0,)))
    size = abs(x[j])
    best = Slope(value=math.nan, error=math.inf, rounding=0.0, step=1.0)
    best_shows = False
    noise = 0.0
    steepness = 0.0  # at the last step that is not long
    grain = da.ROUNDING  # divides every value of f, and so reveals digits lost by cancellation
    rows = []
    for row in differences(f, x, j):
        rows.append(row)
        for value in row[1:]:
            grain = min(grain, 1 / value.as_integer_ratio()[1])
        if len(rows) < 3:
            continue
        h, below, above = np.transpose(rows[-3:])  # (3,) each
        central = (above - below) / (2 * h)  # eq:central-difference
        bend = ((above - middle) + (below - middle)) / (2 * h)
        near, far = central[:2] - np.diff(central) / ((h[1:] / h[:2]) ** 2 - 1)  # eq:richardson
        misfit = abs(near - far) + abs(bend[0] - bend[1] * (h[0] / h[1]))
        noise = max(noise, misfit * h[0])
        steep = abs(central[0]) + abs(bend[0])
        height = np.maximum(abs(below), abs(above)) + size * steep
        rounding = EPSILON * (height / h).max() + 2 * da.ROUNDING * abs(bend[0]) * (size / h[0])
        error = noise / h[0] + rounding  # eq:difference-error

        shows = abs(near) > CLEAR * error
        long = h[0] > max(LONG_STEP * size, 1)  # serves only to lift a slope out of rounding
        if not long:
            steepness = steep
        if (shows or not long) and (shows, -error) >= (best_shows, -best.error):
            best = Slope(value=near, error=error, rounding=rounding, step=h[0])
            best_shows = shows
        enough = best.error < GRADIENT_GOAL * abs(best.value)
        rising = best_shows and error > ERROR_RISE * best.error
        if enough or rising or (long and misfit > CLEAR * rounding):
            break
    hidden = grain / best.step
    rounding = best.rounding + hidden + da.ROUNDING * steepness
    return best._replace(error=best.error + hidden, rounding=rounding)


@da.allows_underflow
def numeric_gradient(f: Function, x: ArrayLike) -> Array:
    """Estimate the gradient of a scalar function at x, of any shape, by central differences.

    Each entry finds its own step, usually in 40 to 200 calls of f. Outside its
    domain f may give NaN or infinity, or raise ValueError or ArithmeticError.
    """
    x = da.as_numbers("x", x)
    gradient = np.reshape([best_slope(f, x, j).value for j in np.ndindex(x.shape)], x.shape)
    da.refuse("x", x, ~np.isfinite(gradient), "f must be finite on both sides of it")
    return gradient


@da.allows_underflow
def check_gradient(f: Function, gradient: Function, x: ArrayLike) -> float:
    """Find the greatest relative error that differences of f can see in ``gradient(x)``.

    Returns
    -------
    float
        Less than 1e-6 for a right gradient, about 0.01 if an entry is 1% off, and 2 for a wrong
        sign. If no entry is wrong but f is too rough to confirm one, as at a kink or with noise
        beyond the rounding of its value, it warns and returns infinity.

    Notes
    -----
    Only f's computed values are seen, so an error that is lost in their rounding passes. An entry
    that barely moves f is checked to fewer digits, or to none. If f cancels large terms and then
    scales what is left, its rounding is underestimated, and such an entry can fail though right.
    """
    x = da.as_numbers("x", x)
    claimed = da.as_numbers("gradient(x)", gradient(x.copy()))
    da.require(claimed.shape == x.shape, f"gradient(x) has shape {claimed.shape}, but x {x.shape}.")
    worst = 0.0
    doubts = []
    for j in np.ndindex(x.shape):
        claim = float(claimed[j])
        slope = best_slope(f, x, j)
        gap = abs(claim - slope.value)
        if gap > MARGIN * slope.error:
            worst = max(worst, float(gap / max(abs(claim), abs(slope.value))))  # eq:gradient-error
        elif slope.error > CLEAR * slope.rounding + GRADIENT_TOL * abs(claim):
            estimate = f"{slope.value:.7g} ± {slope.error:.1g}"
            doubts.append(f"entry {list(j)} is {claim:.7g}, and they give {estimate}")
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
MINI_BATCH_ROUNDS = 1000  # fewer, since each pass costs far more
MINI_BATCH_TOL = 1e-5  # a change in one pass; short steps would take too long to reach rounding
MAX_MONOMIALS = 10**6  # more columns than any fit can use
MAX_ROUNDS = 1000  # of the lasso, which can double its non-zero coefficients in each
NEW_COORDINATES = 10  # per round of the lasso, beyond that doubling


def check_width(X: Array) -> None:
    """Check that a linear system with an unknown for each column fits in memory."""
    p = X.shape[1]
    da.require(p <= MAX_UNKNOWNS, f"X has {p} columns; the limit is {MAX_UNKNOWNS}.")


def unit(a: Array) -> Array:
    """Scale each row to length 1; a zero row stays zero."""
    return a / np.sqrt((a * a).sum(axis=-1, keepdims=True) + da.TINY)


def largest(a: Array) -> float:
    """Pick the entry of largest size; of entries equal up to rounding, the first."""
    tied = np.abs(a) >= (1 - da.TIE_GAP) * np.abs(a).max()
    return float(a[np.argmax(tied)])


def variance_gradient(X: Array, a: Array) -> Array:
    """Differentiate half the sum of squares of the projections X a."""
    return X.T @ (X @ a)  # eq:variance-gradient


def leading_direction(X: Array, found: Array, batch_size: int | None) -> Array:
    """Climb to the direction of greatest variance, at right angles to those found."""

    def project(a: Array) -> Array:
        return unit(a - found.T @ (found @ a))

    def gradient(a: Array, rows: slice) -> Array:
        batch = X[rows]
        share = len(batch) / len(X)
        return variance_gradient(batch, a - anchor) + share * at_anchor  # eq:anchored-gradient

    step = MINI_BATCH_STEP if batch_size else BATCH_STEP
    rounds = MINI_BATCH_ROUNDS if batch_size else BATCH_ROUNDS
    tolerance = MINI_BATCH_TOL if batch_size else da.ROUNDING
    step /= float(np.linalg.norm(X.T @ X)) or 1.0
    start = np.sin((len(found) + 1) * np.sqrt(np.arange(X.shape[1]) + 2))
    a = project(project(start))  # the second time removes what rounding left
    for _ in range(rounds):
        anchor = a
        at_anchor = variance_gradient(X, anchor)
        *_, a = ascend(gradient, anchor, len(X), step, batch_size, project)
        if np.abs(a - anchor).max() <= tolerance:
            return a
    da.warn_unconverged(f"Direction {len(found) + 1} did not converge: variances are too close.")
    return a


@da.allows_underflow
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
    p = X.shape[1]
    da.require(n_components <= p, f"n_components must be at most X's {p} columns.")
    check_width(X)
    X = X - X.mean(axis=0)
    if batch_size is None:
        X = np.linalg.qr(X, mode="r")  # at most p rows, with the same gradient
    found = np.zeros((0, p))
    for _ in range(n_components):
        X = X / (np.abs(X).max() + da.TINY)
        a = leading_direction(X, found, batch_size)
        found = np.vstack([found, a * np.sign(largest(a))])
        X = X - np.outer(X @ a, a)  # eq:deflation
    return found


@da.allows_underflow
def polynomial_features(X: ArrayLike, degree: int) -> Array:
    """List every monomial of degree 1 to `degree`: for two columns a, b, a², ab, b², and so on."""
    X = da.as_features(X)
    da.check_count("degree", degree)
    n, p = X.shape
    count = math.comb(p + degree, degree) - 1
    limit = min(MAX_CELLS // max(n, 1), MAX_MONOMIALS)
    message = f"degree {degree} gives too many monomials; the limit here is {limit}."
    da.require(count <= limit, message)
    result = np.empty((n, count), order="F")
    result[:, :p] = X
    starts = list(range(p))  # where the last degree's monomials with each first factor begin
    filled = p
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(degree - 1):
            end = filled
            for j in range(p):
                lower = result[:, starts[j] : end]
                starts[j] = filled
                filled += lower.shape[1]
                np.multiply(X[:, [j]], lower, out=result[:, starts[j] : filled])  # eq:monomials
    return da.as_numbers("the polynomial of X", result)


class LinearModel(NamedTuple):
    """The function ``X @ coef + intercept``, and whether its iteration converged."""

    coef: Array  # (p,) or (p, q)
    intercept: Array | float  # a number, or (q,)
    converged: bool


def least_squares(X: Array, Y: Array, ridge: float = 0.0) -> Array:
    """Minimise |Y - X b|² + ridge |b|², taking the shortest b if there are many."""
    p = X.shape[1]
    R: Array = np.zeros((0, p + Y.shape[1]))  # the triangular factor of (X | Y)
    for rows in da.row_blocks(len(X), BLOCK_ROWS + p):
        block = np.hstack([X[rows], Y[rows]])
        R = np.asarray(np.linalg.qr(np.vstack([R, block]), mode="r"))[:p]
    U, singular, Vt = np.linalg.svd(R[:, :p], full_matrices=False)
    floor = 0 if ridge else EPSILON * max(X.shape) * singular[0]
    gain = np.where(singular > floor, singular / (singular**2 + ridge + da.TINY), 0)
    rotated = R[:, p:].T @ U  # (q, p)
    return Vt.T @ (gain * rotated).T  # (p, q)  eq:least-squares


def soft_threshold(x: Array, amount: Array | float) -> Array:
    """Move x towards 0 by the amount, stopping at 0."""
    return np.sign(x) * np.maximum(np.abs(x) - amount, 0)  # eq:soft-threshold


def sign_steps(G: Array, target: Array, l1: Array, start: Array) -> Array:
    """Move to the minimum for the signs of the start, dropping each coordinate that reaches 0."""
    b = start.copy()
    for _ in range(len(b)):  # each turn but the last drops a coordinate
        active = np.flatnonzero((b != 0) | (l1 == 0))
        pull = target - l1 * np.sign(b)
        goal = np.linalg.solve(G[np.ix_(active, active)], pull[active])  # eq:sign-step
        now = b[active]
        flips = (goal * now < 0) & (l1[active] > 0)
        reach = np.divide(now, now - goal, out=np.ones(len(active)), where=flips)
        b[active] += reach.min(initial=1) * (goal - now)
        if not flips.any():
            break
        b[active[reach.argmin()]] = 0
    return b


def penalised_quadratic(G: Array, target: Array, l1: Array, start: Array) -> tuple[Array, bool]:
    """Minimise b'Gb/2 - target'b + sum(l1 |b|) by coordinate descent, for positive definite G."""
    b = start.copy()
    for _ in range(MAX_ROUNDS):
        pull = target - G @ b
        imbalance = np.abs(pull - l1 * np.sign(b))
        excess = np.where(b == 0, imbalance - l1, imbalance)  # eq:optimality
        excess -= da.ROUNDING * (np.abs(target).max() + np.abs(G) @ np.abs(b))
        if excess.max() <= 0:
            return b, True
        worst_first = np.argsort(-excess, kind="stable")
        for j in worst_first[: NEW_COORDINATES + np.count_nonzero(b)]:
            pull_at_zero = target[j] - G[j] @ b + G[j, j] * b[j]
            b[j] = soft_threshold(pull_at_zero, l1[j]) / G[j, j]  # eq:coordinate-step
        b = sign_steps(G, target, l1, b)
    return b, False


def check_penalties(l1: float, l2: float) -> None:
    """Check the lasso and ridge penalties."""
    da.check_amount("l1", l1)
    da.check_amount("l2", l2)


def weighted_rows(weights: ArrayLike | None, n: int) -> tuple[Array, da.Mask | slice]:
    """Find the positive weights, scaled to sum to 1, and their rows."""
    w = da.as_weights("weights", weights, n)
    w = w / w.max()  # so that the sum cannot overflow
    rows = slice(None) if w.all() else w > 0  # a slice saves a copy of X
    return w[rows] / w.sum(), rows


@da.allows_underflow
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
    check_penalties(l1, l2)
    w, rows = weighted_rows(weights, len(X))
    Z, centre, scale = da.standardise(X[rows], w)
    Y = y[rows].reshape(len(w), -1)
    mean = w @ Y
    Z *= np.sqrt(w)[:, None]
    Y = (Y - mean) * np.sqrt(w)[:, None]
    converged = True
    if l1:
        check_width(X)
        G = Z.T @ Z + np.diag(l2 / scale / scale + da.ROUNDING)
        coef: Array = np.zeros((X.shape[1], Y.shape[1]), order="F")
        for o, target in enumerate(Y.T @ Z):
            b, solved = penalised_quadratic(G, target, l1 / scale, coef[:, o])  # eq:elastic-net
            coef[:, o] = b / scale
            converged = converged and solved
    elif l2:
        coef = least_squares(Z * scale, Y, l2)
    else:
        coef = least_squares(Z, Y) / scale[:, None]
    if not converged:
        da.warn_unconverged(f"linear_fit did not converge in {MAX_ROUNDS} rounds.")
    intercept = mean - centre @ coef  # eq:intercept
    if y.ndim == 1:
        return LinearModel(coef=coef[:, 0], intercept=intercept[0], converged=converged)
    return LinearModel(coef=coef, intercept=intercept, converged=converged)


# Linear classifiers

PERCEPTRON_STEPS = 300_000  # by default: it gives up within seconds
LEAST_EPOCHS = 10  # by default: a large table still gets several passes
CELLS_PER_STEP = 5000  # of X take about as long as the overhead of one step
NEWTON_STEPS = 50  # a maximum that exists is reached in about 10
HALVINGS = 100  # of a Newton step: after these it is lost in rounding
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
    wrong = signs * (X @ b) <= 0
    return np.where(wrong, signs, 0) @ X  # eq:perceptron


@da.allows_underflow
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
    check_penalties(l1, l2)
    batch = min(batch_size or len(X), len(X))
    work = len(X) // batch + X.size // CELLS_PER_STEP + 2  # of one pass, in steps
    epochs = epochs or max(PERCEPTRON_STEPS // work, LEAST_EPOCHS)
    amount = np.full(X.shape[1], step * batch)  # of each penalty, in one step
    amount[0] = 0  # the intercept has none

    def gradient(b: Array, rows: slice) -> Array:
        return perceptron_gradient(X[rows], signs[rows], b)

    def shrink(b: Array) -> Array:
        return soft_threshold(b, amount * l1) / (1 + amount * l2)  # eq:proximal-step

    project = shrink if l1 or l2 else np.asarray
    b: Array = np.zeros(X.shape[1])
    best = b
    fewest = len(X) + 1
    for _ in range(epochs):
        *_, b = ascend(gradient, b, len(X), step, batch, project)
        mistakes = int(np.count_nonzero(signs * (X @ b) <= 0))
        if mistakes == 0:
            return LinearModel(coef=b[1:], intercept=b[0], converged=True)
        if mistakes < fewest:
            best = b
            fewest = mistakes
    cause = "perhaps no line separates the classes"
    da.warn_unconverged(f"perceptron did not converge in {epochs} epochs; {cause}.")
    return LinearModel(coef=best[1:], intercept=best[0], converged=False)


def log_softmax(F: Array) -> Array:
    """Turn scores, with the classes on the first axis, into log probabilities."""
    F = F - F.max(axis=0)
    return F - np.log(np.exp(F).sum(axis=0))  # eq:softmax


def both_classes(log_odds: Array) -> Array:
    """Score two classes so that the second has these log-odds."""
    return np.array([0 * log_odds, log_odds])


def logistic_gradient(X: Array, y: Array, b: Array, w: Array | float = 1.0) -> Array:
    """Differentiate the weighted log likelihood of labels 0 and 1."""
    log_p = log_softmax(both_classes(X @ b))  # (2, n)
    residual = y - np.exp(log_p[1])
    return (w * residual) @ X  # eq:logistic-gradient


@da.allows_underflow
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
    n, unknowns = X.shape
    batches = math.ceil(n / (batch_size or n))
    cells = int(epochs) * batches * unknowns
    message = f"epochs asks for a path of {cells} numbers; the limit is {MAX_CELLS}."
    da.require(cells <= MAX_CELLS, message)
    first = np.zeros(unknowns) if start is None else da.as_numbers("start", start, (1,))
    da.require(len(first) == unknowns, f"start needs {unknowns} entries, the intercept first.")

    def gradient(b: Array, rows: slice) -> Array:
        return logistic_gradient(X[rows], target[rows], b)

    path = [first]
    for _ in range(epochs):
        path.extend(ascend(gradient, path[-1], n, step, batch_size))
    return np.array(path)


def logistic_objective(
    X: Array, y: Array, w: Array, l1: Array, l2: Array, b: Array
) -> tuple[float, Array]:
    """Find the penalised log loss, and the log probabilities of both classes."""
    log_p = log_softmax(both_classes(X @ b))
    loss = -w @ np.where(y, log_p[1], log_p[0])
    return loss + l1 @ np.abs(b) + l2 @ b**2 / 2, log_p  # eq:logistic-objective


@da.allows_underflow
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
    check_penalties(l1, l2)
    w, rows = weighted_rows(weights, len(X))
    target = two_classes(labels[rows])
    Z, centre, scale = da.standardise(X[rows], w)
    Z = with_intercept(Z)
    lasso = np.append(0, l1 / scale)
    ridge = np.append(0, l2 / scale / scale)

    objective = partial(logistic_objective, Z, target, w, lasso, ridge)
    b: Array = np.zeros(Z.shape[1])
    last_change = 0.0
    converged = False
    value, log_p = objective(b)
    for _ in range(NEWTON_STEPS):
        curvature = w * np.exp(log_p.sum(axis=0))  # (n,) w P (1 - P)
        weighted = Z * np.sqrt(curvature)[:, None]
        H = weighted.T @ weighted + da.ROUNDING * np.eye(len(b))
        pull = H @ b + logistic_gradient(Z, target, b, w)
        goal, solved = penalised_quadratic(H + np.diag(ridge), pull, lasso, b)  # eq:newton
        change = np.abs(Z @ (goal - b)).max()
        if change <= NEWTON_TOL:
            b = goal
            converged = bool(solved and last_change < STALLED)
            break
        ceiling = value + da.ROUNDING
        for _ in range(HALVINGS):
            value, log_p = objective(goal)
            if value <= ceiling:
                break
            goal = (goal + b) / 2
        b = goal
        last_change = change
    if not converged:
        advice = "if the classes are separable, set l1 or l2"
        da.warn_unconverged(f"logistic_fit did not converge; {advice}.")
    coef = b[1:] / scale
    return LinearModel(coef=coef, intercept=b[0] - centre @ coef, converged=converged)
