"""Projection pursuit regression: y is a sum of smooth curves along learned directions.

First comes Friedman and Stuetzle's loop, from the whole to its parts, and ``friedman_stuetzle``,
which runs it on a table. Of joint_ref.py it needs only first guesses. Then comes the regressor.

Part of ppr-ref 3.0.0. A comment ``eq:<name>`` cites the equation of that name in FORMULAS.tex.

Sizes: n rows, p features, q outputs, K terms. R holds residuals (n, q), and w the rows' weights.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return, no-redef"

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if __package__:
    from . import data_ref as da
    from . import joint_ref as jf
    from . import linear_ref as lin
    from . import model_ref as mo
    from . import smooth_ref as sm
else:
    import data_ref as da
    import joint_ref as jf
    import linear_ref as lin
    import model_ref as mo
    import smooth_ref as sm

__version__ = "3.0.0"

Array = da.Array
Term = sm.Term


# The classical loop


class Loop(NamedTuple):
    """What stays the same throughout the loop."""

    rows: da.Rows  # standardised
    smoother: sm.Smoother
    max_iter: int
    tol: float


class Backfit(NamedTuple):
    """Terms, what they leave of the outputs, and how their backfitting went."""

    terms: list[Term]
    residuals: Array  # (n, q)
    n_iter: int
    converged: bool


class Path(NamedTuple):
    """The fit that was kept, and the mean squared residuals (q,) by the number of terms."""

    fit: Backfit
    errors: dict[int, Array]


def classical_loop(loop: Loop, starts: list[Array], n_grow: int | None, n_keep: int | None) -> Path:
    """Grow to n_grow terms, and prune to n_keep. Where either is None, the terms' merit decides."""
    rows = loop.rows
    terms: list[Term] = []
    R: Array = rows.Y - rows.mean(rows.Y)
    for a in starts:
        terms.append(new_term(loop, R, a))
        R = R - terms[-1](rows.X)
    fit = backfit(loop, terms, R, improve_term)
    errors = {len(fit.terms): rows.mean(fit.residuals**2)}

    while n_grow is None or len(fit.terms) < n_grow:
        R = fit.residuals
        guesses = jf.first_guesses(rows.X, R, rows.w, [term.direction for term in fit.terms])
        trials = [new_term(loop, R, a) for a in guesses]
        new = min(trials, key=lambda term: variance(rows, R - term(rows.X)))
        larger = backfit(loop, [*fit.terms, new], R - new(rows.X), improve_term)
        errors[len(larger.terms)] = rows.mean(larger.residuals**2)
        if n_grow is None and not has_merit(loop, fit, larger):
            break
        fit = larger

    while fit.terms and len(fit.terms) != n_keep:
        others = list(fit.terms)
        importances = [variance(rows, term(rows.X)) for term in others]
        weakest = others.pop(int(np.argmin(importances)))  # eq:prune
        smaller = backfit(loop, others, fit.residuals + weakest(rows.X), improve_term)
        errors[len(smaller.terms)] = rows.mean(smaller.residuals**2)
        if n_keep is None and has_merit(loop, smaller, fit):
            break
        fit = smaller
    return Path(fit=fit, errors=errors)


def backfit(
    loop: Loop, terms: list[Term], R: Array, refit: Callable[[Loop, Array, Term], Term]
) -> Backfit:
    """Refit each term, last first, to what the others leave, until a sweep gains too little."""
    rows = loop.rows
    if not terms:
        return Backfit(terms=[], residuals=R, n_iter=1, converged=True)
    terms = list(terms)
    floor = variance_floor(loop, terms)
    least_gain = loop.tol + 1 / (2 * rows.size)  # the second part is half a degree of freedom
    before = math.inf
    for sweep in range(1, loop.max_iter + 1):
        for k in reversed(range(len(terms))):
            R = R + terms[k](rows.X)  # eq:partial-residual
            terms[k] = refit(loop, R, terms[k])
            R = R - terms[k](rows.X)
        after = variance(rows, R) + floor
        if before / after - 1 <= least_gain:  # eq:sweep-gain
            return Backfit(terms=terms, residuals=R, n_iter=sweep, converged=True)
        before = after
    return Backfit(terms=terms, residuals=R, n_iter=loop.max_iter, converged=False)


def new_term(loop: Loop, R: Array, a: Array) -> Term:
    """Smooth each output along a direction, and keep what those curves share most."""
    z = loop.rows.X @ a
    G = np.array([loop.smoother(z, r, loop.rows.w)(z) for r in R.T])  # (q, n)
    _, patterns = np.linalg.eigh((G * loop.rows.w) @ G.T)
    v = patterns[:, -1] * math.copysign(1, lin.largest(patterns[:, -1]))  # eq:first-loading
    return smooth_term(loop, R, Term(direction=a, curve=sm.flat_curve(0), loading=v))


def smooth_term(loop: Loop, R: Array, term: Term) -> Term:
    """Give a term the curve that smooths partial residuals along its direction."""
    z = loop.rows.X @ term.direction
    return term._replace(curve=loop.smoother(z, R @ term.loading, loop.rows.w))  # eq:smooth-step


def improve_term(loop: Loop, R: Array, term: Term) -> Term:
    """Refit a term's loading, its curve and then its direction to partial residuals."""
    g = term.curve(loop.rows.X @ term.direction)
    v = lin.unit((loop.rows.w * g) @ R)  # eq:loading
    return turn_term(loop, R, smooth_term(loop, R, term._replace(loading=v)))


CHORD = 0.2  # deviations of z either side, over which a slope is taken: a smoother's own is noisy
IDLE_TURN = 0.1  # of tol: a turn that promises less is not worth smoothing again for


def turn_term(loop: Loop, R: Array, term: Term) -> Term:
    """Take a Gauss-Newton step in a term's direction, if that lowers the squared error."""
    X = loop.rows.X
    w = loop.rows.w
    z = X @ term.direction
    target = R @ term.loading
    r = target - term.curve(z)
    slope = (term.curve(z + CHORD) - term.curve(z - CHORD)) / (2 * CHORD)  # eq:chord
    jacobian = slope[:, None] * X
    root = np.sqrt(w)[:, None]
    step = lin.least_squares(root * jacobian, root * r[:, None])[:, 0]  # eq:direction-step

    if w @ (jacobian @ step) ** 2 <= IDLE_TURN * loop.tol * (w @ r**2):
        return term
    length = np.linalg.norm(term.direction)
    to_beat = (1 - da.TIE_GAP) * (w @ r**2) - da.ROUNDING * loop.rows.size
    for step_size in lin.STEP_SIZES:
        a = length * lin.unit(term.direction + step_size * step)
        trial = smooth_term(loop, R, term._replace(direction=a))
        if w @ (target - trial.curve(X @ a)) ** 2 < to_beat:
            return trial
    return term


def variance(rows: da.Rows, R: Array) -> float:
    """Sum the weighted variances of the columns of R."""
    return float(rows.mean(da.squared_lengths(R - rows.mean(R))))


LEAST_MERIT = 0.05  # of the unexplained variance: what a term must explain, beyond chance
CHANCE_MERIT = 3.0  # per degree of freedom and observation: more than a search gains on noise
FLOOR_FACTOR = 20.0  # on the smoother's own error, so that to mend that error has no merit
LEAST_FLOOR = 1e-6  # of y's variance: three digits end the sweeps on an exact sum of curves
MOST_FLOOR = 0.05  # of y's variance: so that a stiff smoother still gets its terms


def has_merit(loop: Loop, smaller: Backfit, larger: Backfit) -> bool:
    """Tell whether one more term explains enough of what is left, beyond chance."""
    rows = loop.rows
    floor = variance_floor(loop, smaller.terms)
    before = variance(rows, smaller.residuals) + floor
    after = variance(rows, larger.residuals) + floor
    df = rows.X.shape[1] + larger.terms[-1].curve.df
    chance = CHANCE_MERIT * df / max(rows.size - df, 1)
    return math.log(before / after) >= LEAST_MERIT + chance  # eq:merit


def variance_floor(loop: Loop, terms: list[Term]) -> float:
    """Find the variance that is not worth explaining, from the smoother's error on exact curves."""
    error = 0.0
    for term in terms:
        exact = term(loop.rows.X)
        again = smooth_term(loop, exact, term)(loop.rows.X)
        error += variance(loop.rows, exact - again)
    return min(max(FLOOR_FACTOR * error, LEAST_FLOOR), MOST_FLOOR)  # eq:negligible


@da.allows_underflow
def friedman_stuetzle(
    X: ArrayLike,
    y: ArrayLike,
    n_components: int | str = "auto",
    *,
    max_components: int | None = None,
    mode: str | sm.Smoother = "supersmoother",
    span: float | str = "auto",
    start: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    max_iter: int = 100,
    tol: float = 1e-3,
) -> mo.Pursuit:
    """Fit projection pursuit regression by the classical loop.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,) or (n, q)
    n_components : int or "auto"
        The number of terms. "auto" keeps those that explain about 5% of the variance left,
        beyond what their degrees of freedom would explain by chance.
    max_components : int, optional
        Grow to this many terms first, then drop the least important one at a time.
    mode, span, weights
        As in ``smooth``. `mode` may also be a function ``(z, y, weights)`` that returns a
        ``Curve``. It gets standardised data, with weights that sum to the observations.
    start : array_like, shape (K, p) or (p,), optional
        Directions for the first K terms, in the features' own units.
    max_iter, tol
        After each change, backfit at most max_iter times, while a sweep gains more than about tol.

    Returns
    -------
    Pursuit
        With ``predict``, ``summary``, ``plot``, ``terms``, ``directions`` and ``rss``.
    """
    n_grow, n_keep = da.as_sizes(max_components, n_components)
    da.check_count("max_iter", max_iter)
    da.check_amount("tol", tol)
    X, Y, w, layout = mo.numeric_inputs(X, y, weights, "weights")
    jf.check_size(n_grow, X.shape[1])
    table = da.prepare(X, Y, w, wild_apart=False)
    starts = [] if start is None else da.as_starts(start, table, n_grow)

    def run(rows: da.Rows) -> Path:
        smoother = mo.smoother_for(mode, span, rows.size)
        loop = Loop(rows=rows, smoother=smoother, max_iter=max_iter, tol=tol)
        return classical_loop(loop, starts, n_grow, n_keep)

    # This runs once, or again if the residuals show that the weights count observations.
    rows, path = da.recounted(table, run, residuals=lambda path: path.fit.residuals)
    fit = path.fit
    if not fit.converged:
        da.warn_unconverged(f"friedman_stuetzle did not converge in max_iter={max_iter} sweeps.")
    whole = sm.Sum(intercept=rows.mean(rows.Y), terms=fit.terms)
    readout = mo.readout_of(table)
    form = mo.standard_form(rows, whole, table.units, readout, layout, bound=not callable(mode))
    rss = mo.sums_of_squares(path.errors, w, table.y_scale)
    return mo.Pursuit(form=form, rss=rss, n_iter=fit.n_iter, converged=fit.converged)


# The regressor


class ProjectionPursuitRegressor(mo.Regressor):
    """Projection pursuit regression: y is a sum of smooth curves along learned directions.

    Parameters
    ----------
    n_components : int or "auto"
        The number of terms.
    smooth_span : float in (0, 1] or "auto"
        Larger is smoother; see ``smooth``.
    smooth_mode : {"spline", "rbf", "local_linear", "supersmoother"}
        The last two, and a fixed span, redraw the curves along the directions of the joint fit.
    max_iter : int
        The most iterations for each number of terms.
    tol : float
        The relative gain below which an iteration, or one more term, is not worth having.
    verbose : bool
        Print a line for each number of terms tried.
    loss : {"squared_error", "poisson"}
        With "poisson", for counts and costs, the terms add up to the logarithm of the mean.

    Attributes
    ----------
    proj_dirs_ : ndarray, shape (n_components_, n_features_in_)
        Unit directions over the standardised features ``(X - mean_) / scale_``. The strongest
        term is first, and the largest weight of each is positive.
    terms_, intercept_, feature_importances_, n_components_, n_iter_, converged_
        See the README. The defaults and all methods but ``fit`` are in ``model_ref.Regressor``.
    """

    @da.allows_underflow
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> ProjectionPursuitRegressor:
        """Fit to X (n, p) and y (n,) or (n, q). A weight of 2 equals the row given twice."""
        options = self._options()
        X, Y, w, layout = mo.numeric_inputs(X, y, sample_weight, "sample_weight")
        wild_apart = options.mode in sm.BASIS_MODES
        if self.loss == "poisson":
            table = da.prepare_counts(X, Y, w, wild_apart)
            layout = layout.flattened()
            fit = jf.with_mean_one(pursue(table, jf.PoissonLoss(), options, self.smooth_span))
            squares = fit.expected(lambda Y, F: (Y - jf.safe_exp(F)) ** 2)
            readout = mo.log_readout_of(table)
        else:
            table = da.prepare(X, Y, w, wild_apart=wild_apart)
            fit = pursue(table, jf.SquaredLoss(), options, self.smooth_span)
            squares = fit.expected(lambda Y, F: (Y - F) ** 2)
            readout = mo.readout_of(table)
        error = table.y_scale * np.sqrt(squares.error)
        noise = table.y_scale * np.sqrt(squares.noise)
        self._keep(fit, table.units, readout, layout, jf.Expected(error=error, noise=noise))
        return self


# The fit of both estimators


def pursue(table: da.Table, loss: jf.Loss, options: jf.Options, span: float | str) -> jf.JointFit:
    """Run the joint fit under a loss, then any other smoother that the user chose."""
    _, fit = da.recounted(
        table,
        fit=lambda rows: jf.joint_fit(rows, loss, options),
        residuals=lambda fit: loss.expand(table.rows.Y, fit.output)[0],
    )
    if fit.terms and (options.mode not in sm.BASIS_MODES or not isinstance(span, str)):
        fit = resmoothed(fit, options, span)
    if not fit.course.converged:
        da.warn_unconverged(f"The fit did not converge in max_iter={options.max_iter} iterations.")
    return fit


def resmoothed(fit: jf.JointFit, options: jf.Options, span: float | str) -> jf.JointFit:
    """Backfit the curves with the user's smoother, along the directions of the joint fit."""
    R, weights = jf.working(fit.loss, fit.rows.Y, fit.output)
    rows = fit.rows._replace(w=fit.rows.w * weights)
    smoother = mo.smoother_for(options.mode, span, rows.size)
    loop = Loop(rows=rows, smoother=smoother, max_iter=options.max_iter, tol=options.tol)
    redrawn = backfit(loop, fit.terms, R, smooth_term)
    terms = [shrunk(rows, new, old) for new, old in zip(redrawn.terms, fit.terms, strict=True)]
    converged = redrawn.converged and fit.course.converged
    course = fit.course._replace(n_iter=redrawn.n_iter, converged=converged)
    return fit.with_terms(terms)._replace(course=course)


def shrunk(rows: da.Rows, new: Term, old: Term) -> Term:
    """Shrink a new curve as far as the joint fit had shrunk the old one."""
    w = rows.w / rows.w.sum()
    z = rows.X @ new.direction
    g = new.curve(z)
    target = old.curve(z)
    centred = g - w @ g
    slope = w @ (centred * target) / (w @ centred**2 + da.JITTER)
    kept = min(max(slope, 0), 1)  # eq:shrink
    return new._replace(curve=new.curve.rescaled(offset=w @ (target - kept * g), gain=kept))


# The linear family, which users import from here

check_gradient = lin.check_gradient
linear_fit = lin.linear_fit
numeric_gradient = lin.numeric_gradient
polynomial_features = lin.polynomial_features
principal_directions = lin.principal_directions


def demo() -> None:
    """Fit simulated data, and print the directions found beside the true ones."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 5))
    truth = np.array([[0.8, 0.6, 0, 0, 0], [0, 0, 0.8, -0.6, 0]])
    y = (X @ truth[0]) ** 2 + np.sin(2 * X @ truth[1]) + 0.2 * rng.normal(size=2000)
    model = ProjectionPursuitRegressor().fit(X[:1000], y[:1000])
    print("y = (a·x)² + sin(2 b·x) + noise, fitted on 1,000 rows\n")
    print(model.summary(), end="\n\n")
    directions = lin.unit(model.proj_dirs_ / model.scale_).round(2) + 0.0  # no minus on a zero
    for true, found in zip(truth, directions, strict=False):
        print("true ", *(f"{v:+.2f}" for v in true), "  found", *(f"{v:+.2f}" for v in found))
    error = np.mean((y[1000:] - model.predict(X[1000:])) ** 2)
    print(f"\nheld-out mean squared error {error:.3f}; the noise alone gives 0.040")


if __name__ == "__main__":
    demo()
