"""Projection pursuit regression: y is a sum of smooth curves along learned directions.

Read ``friedman_stuetzle`` first: it is the classical loop. Then read joint_ref.py,
which has the joint fit that the regressor runs.

Part of ppr-ref 3.0.0. Needs NumPy and the other modules but ppc_ref.py. A comment
``eq:<name>`` cites the equation of that name in FORMULAS.tex.

Sizes: n rows, p features, q outputs, K terms, d unknowns. Rows are the first axis of every table.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-redef"

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if __package__:
    from . import data_ref as da
    from . import interface_ref as ui
    from . import joint_ref as jf
    from . import linear_ref as lin
    from . import smooth_ref as sm
else:
    import data_ref as da
    import interface_ref as ui
    import joint_ref as jf
    import linear_ref as lin
    import smooth_ref as sm

Array = da.Array
Index = da.Index
Data = da.Rows
Curve = sm.Curve
Term = sm.Term
output = sm.output

check_gradient = lin.check_gradient
linear_fit = lin.linear_fit
numeric_gradient = lin.numeric_gradient
polynomial_features = lin.polynomial_features
principal_directions = lin.principal_directions

__all__ = [
    "ProjectionPursuitRegressor",
    "check_gradient",
    "friedman_stuetzle",
    "linear_fit",
    "numeric_gradient",
    "polynomial_features",
    "principal_directions",
]
__version__ = "3.0.0"


# The model


class Model(NamedTuple):
    """All that a fit learns, in the user's units. FORMULAS.tex lists what is saved of it."""

    low: Array  # (p,) the fences
    high: Array
    centre: Array  # (p,) the standardisation
    scale: Array
    intercept: Array  # (q,)
    terms: list[Term]
    shares: Array  # (K,) of the terms' summed variances
    importances: Array  # (p,)
    cancelling: float | None  # the share of those variances that is lost in the terms' sum
    n_iter: int = 0
    converged: bool = True
    scores: Any = None  # of each number of terms tried
    error: Any = None  # by leave-one-out: each output's root mean square, or the log loss
    narrow: int | None = None  # the size of a narrow view
    limited: bool = False  # whether a limit ended the search
    posterior: Any = None  # what standard errors need; not saved
    order: Any = None  # of the terms, among the posterior's
    readout: Any = None  # from the posterior's outputs
    additive: bool = False
    flat: bool = False  # whether there is one output, with no axis of its own
    names: Any = None  # of the features
    classes: Any = None

    @property
    def directions(self) -> Array:
        """Stack the terms' directions, shape (K, p)."""
        return np.reshape([term.direction for term in self.terms], (-1, len(self.centre)))

    def standardised(self, X: Array) -> Array:
        """Clip and standardise checked features (n, p)."""
        Z = np.clip(X, self.low, self.high)
        Z -= self.centre
        Z /= self.scale  # eq:predict
        return Z

    def output(self, Z: Array) -> Array:
        """Evaluate on standardised features (n, p), giving shape (n, q)."""
        return output(self.intercept, self.terms, Z)

    def predict(self, X: ArrayLike) -> Array:
        """Evaluate the first output on a table like the one that was fitted."""
        X = da.as_new_features(X, self.names, len(self.centre), "the fit")
        return self.output(self.standardised(X))[:, 0]

    def __repr__(self) -> str:
        """Describe each term in a line."""
        return "\n".join([*ui.describe_terms(self, None), ui.describe_outcome(self)])


# The classical loop

LEAST_MERIT = 0.05  # of the unexplained variance: what a new term must explain, beyond chance
CHANCE_MERIT = 3.0  # per degree of freedom and observation: more than a search gains on noise
NEGLIGIBLE = 0.01  # of y's variance: about what a smoother leaves of an exact curve

Smoother = Callable[[Array, Array, Array], Curve]  # from z, y and weights
Improver = Callable[[Data, Array, Term, Smoother], Term]


def friedman_stuetzle(
    X: ArrayLike,
    y: ArrayLike,
    n_components: int | str = "auto",
    *,
    mode: str = "supersmoother",
    span: float | str = "auto",
    weights: ArrayLike | None = None,
    max_iter: int = 100,
    tol: float = 1e-3,
) -> Model:
    """Fit projection pursuit regression by the classical loop.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,)
    n_components : int or "auto"
        The number of terms. "auto" stops at the first that explains less than about 5% of the
        variance left, beyond what its degrees of freedom would explain by chance.
    mode, span, weights
        As in ``smooth``.
    max_iter, tol
        After each new term, backfit at most max_iter times, until the relative gain is below tol.

    Returns
    -------
    Model
        With ``predict(X)``, ``terms``, and unit ``directions`` in the features' own units.
    """
    ui.check_pursuit(n_components, mode, span, max_iter, tol)
    X, y, w, names, _ = ui.checked_table(X, y, weights, "weights", (1,))
    jf.check_size(None if isinstance(n_components, str) else n_components, X.shape[1])
    table = da.prepare(X, y[:, None], w, apart=False)
    loop = partial(classical_loop, options=Options(n_components, mode, span, max_iter, tol))
    data, (terms, _, n_iter, converged) = da.recounted(table, loop, lambda fit: fit.residuals)
    if not converged:
        da.warn_unconverged(f"friedman_stuetzle did not converge in max_iter={max_iter} sweeps.")
    model = in_own_units(as_model(data, table.units, np.zeros(1), terms, np.diag(table.y_scale)))
    facts = {"n_iter": n_iter, "converged": converged, "flat": True, "names": names}
    return model._replace(intercept=model.intercept + table.y_centre, **facts)


class Backfit(NamedTuple):
    """Terms, what they leave of the outputs, and how their last backfitting went."""

    terms: list[Term]
    residuals: Array  # (n, q)
    n_iter: int
    converged: bool


def classical_loop(data: Data, options: Options) -> Backfit:
    """Add terms one at a time, until there are enough or a new one explains too little."""
    smoother = partial(sm.fit_curve, size=data.size, mode=options.mode, span=options.span)
    p = data.X.shape[1]
    fit = Backfit([], data.Y, 0, True)
    while len(fit.terms) != options.n_components:
        R = fit.residuals
        a = jf.first_guess(data.X, R, data.w, [term.direction for term in fit.terms])  # find
        new = Term(a, smoother(data.X @ a, R[:, 0], data.w), np.ones(1))  # smooth
        left = R - new(data.X)  # subtract
        more = backfit(data, [*fit.terms, new], left, improve_term, smoother, options)
        merit = math.log(unexplained(data, R) / unexplained(data, more.residuals))  # eq:merit
        df = p + more.terms[-1].curve.df
        chance = CHANCE_MERIT * df / max(data.size - df, 1)
        if options.n_components == "auto" and merit < LEAST_MERIT + chance:  # stop
            break
        fit = more
    return fit


def unexplained(data: Data, R: Array) -> float:
    """Find the variance of residuals (n, q), counting a negligible one as there anyway."""
    return float(data.w @ da.squared_lengths(R) / data.size + NEGLIGIBLE)


def backfit(
    data: Data, terms: list[Term], R: Array, improve: Improver, smoother: Smoother, options: Options
) -> Backfit:
    """Refit each term, last first, to what the others leave, until a sweep gains less than tol."""
    terms, before = list(terms), np.inf
    for sweep in range(1, options.max_iter + 1):
        for k in reversed(range(len(terms))):
            R = R + terms[k](data.X)  # eq:partial-residual
            terms[k] = improve(data, R @ terms[k].loading, terms[k], smoother)
            R = R - terms[k](data.X)
        after = unexplained(data, R)
        if before / after - 1 <= options.tol + 1 / (2 * data.size):  # eq:sweep-gain
            return Backfit(terms, R, sweep, True)
        before = after
    return Backfit(terms, R, options.max_iter, False)


def smooth_term(data: Data, r: Array, term: Term, smoother: Smoother) -> Term:
    """Smooth a partial residual along a term's direction."""
    return term._replace(curve=smoother(data.X @ term.direction, r, data.w))  # eq:smooth-step


def improve_term(data: Data, r: Array, term: Term, smoother: Smoother) -> Term:
    """Smooth a partial residual along a term's direction, then turn the direction if that helps."""
    term = smooth_term(data, r, term, smoother)
    z, root = data.X @ term.direction, np.sqrt(data.w)[:, None]
    left, jacobian = r - term.curve(z), term.curve.slope(z)[:, None] * data.X
    step = lin.least_squares(root * jacobian, root * left[:, None])[:, 0]  # eq:direction-step
    to_beat = (1 - da.TIE_GAP) * (data.w @ left**2) - da.ROUNDING * data.size
    for t in lin.STEP_SIZES:
        a = lin.unit(term.direction + t * step) * np.linalg.norm(term.direction)
        trial = smooth_term(data, r, term._replace(direction=a), smoother)
        if data.w @ (r - trial.curve(data.X @ a)) ** 2 < to_beat:
            return trial
    return term


class Options(NamedTuple):
    """What the user chose."""

    n_components: Any
    mode: str
    span: float | str
    max_iter: int
    tol: float
    verbose: bool = False


# From a fit to a model

LEAST_CURVATURE = 0.02  # of a row in local scoring, so that sure rows keep a curve in place
PAIR_RATE = 20  # pairs of rows per root of their number, for importances: cheap beside the fit
GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread more evenly than any others


def working(loss: jf.Loss, Y: Array, F: Array) -> tuple[Array, Array]:
    """Find the residuals and weights of the least squares that stands in for a loss near F."""
    R, h = loss.expand(Y, F)
    weights = np.maximum(loss.hessian_diagonal(h).sum(axis=1), LEAST_CURVATURE)
    return R / weights[:, None], weights  # eq:working


def resmoothed(fit: jf.JointFit, options: Options) -> jf.JointFit:
    """Backfit the curves with the user's smoother, and shrink each as the joint fit did."""
    R, weights = working(fit.loss, fit.rows.Y, fit.output)
    data, terms = fit.rows._replace(w=fit.rows.w * weights), fit.terms
    smoother = partial(sm.fit_curve, size=data.size, mode=options.mode, span=options.span)
    new, _, sweeps, converged = backfit(data, terms, R, smooth_term, smoother, options)
    w = data.w / data.w.sum()
    for k, ((a, curve, v), old) in enumerate(zip(new, terms, strict=True)):
        g, target = curve(data.X @ a), old.curve(data.X @ a)
        slope = w @ ((g - w @ g) * target) / (w @ (g - w @ g) ** 2 + da.JITTER)
        kept = min(max(slope, 0), 1)  # eq:shrink
        new[k] = Term(a, curve.rescaled(offset=w @ (target - kept * g), gain=kept), v)
    rival = jf.rival_of(terms, new, np.zeros_like(fit.intercept))
    return fit._replace(
        terms=new,
        posterior=fit.posterior._replace(rivals=[rival]),
        course=fit.course._replace(n_iter=sweeps, converged=converged and fit.course.converged),
    )


def importances(data: Data, terms: list[Term]) -> Array:
    """Measure how much the output changes when each feature takes another row's value."""
    count = int(PAIR_RATE * math.sqrt(len(data.w)))
    X = data.X[jf.draw(jf.row_order(data), data.w, count)]
    swaps = X[np.argsort(np.arange(1, count + 1) * GOLDEN % 1)] - X
    changes = np.zeros((len(terms), *X.shape))
    for k, (a, curve, _) in enumerate(terms):
        g = curve((X @ a)[:, None] + np.column_stack([np.zeros(count), a * swaps]))
        changes[k] = g[:, 1:] - g[:, :1]
    V = np.reshape([term.loading for term in terms], (-1, data.Y.shape[1]))
    effects = (np.tensordot(V @ V.T, changes, 1) * changes).sum(axis=(0, 1))  # eq:importance
    return np.maximum(effects, 0) / (effects.sum() + da.TINY)


def as_model(
    data: Data, units: da.Units, intercept: Array, terms: list[Term], readout: Array
) -> Model:
    """Put terms in standard form, for the user's outputs ``F @ readout``."""
    w, g, shown = (
        data.w / data.size,
        np.reshape([g(data.X @ a) for a, g, _ in terms], (-1, len(data.w))).T,
        [],
    )
    means, V = w @ g, np.reshape([term.loading for term in terms], (-1, len(intercept)))
    for (a, curve, v), values, mean in zip(terms, g.T, means, strict=True):
        a = a * (units.low < units.high)
        a = a if a.any() else np.eye(1, len(a))[0]
        stretch, gain = np.sign(lin.largest(a)) / np.linalg.norm(a), lin.largest(v @ readout)
        curve = curve.bounded(values).rescaled(
            stretch=stretch, offset=-gain * mean, gain=gain
        )  # eq:standard-form
        loading = v @ readout / gain if gain else np.ones(readout.shape[1])
        shown.append(Term(stretch * a, curve, loading))
    g -= means
    overlap = (g.T * w @ g) * (V @ V.T)
    shares = overlap.diagonal() / (overlap.trace() + da.TINY)  # eq:shares
    cancelling = float((overlap.trace() - overlap.sum()) / (overlap.trace() + da.JITTER))
    order = np.argsort(-shares, kind="stable")
    level = (intercept + means @ V) @ readout
    parts = [shown[k] for k in order], shares[order], importances(data, terms), cancelling
    return Model(*units, level, *parts, order=order)


def in_own_units(model: Model) -> Model:
    """Rewrite a model's directions for the features as they were given."""
    terms = []
    for a, curve, v in model.terms:
        a = a / model.scale
        stretch = np.sign(lin.largest(a)) / math.hypot(*a)
        shift = stretch * a @ model.centre
        terms.append(Term(stretch * a, curve.rescaled(shift=shift, stretch=stretch), v))
    return model._replace(terms=terms, centre=0 * model.centre, scale=0 * model.scale + 1)


def fitted(table: da.Table, loss: jf.Loss, options: Options) -> jf.JointFit:
    """Run the joint fit, then any other smoother that the user chose."""
    size = None if isinstance(options.n_components, str) else int(options.n_components)
    joint = jf.Options(size, options.mode, options.max_iter, options.tol, options.verbose)
    _, fit = da.recounted(
        table,
        fit=lambda rows: jf.joint_fit(rows, loss, joint),
        residuals=lambda fit: loss.expand(table.rows.Y, fit.output)[0],
    )
    if fit.terms and (options.mode not in sm.BASIS_MODES or not isinstance(options.span, str)):
        fit = resmoothed(fit, options)
    if not fit.course.converged:
        da.warn_unconverged(f"The fit did not converge in max_iter={options.max_iter} iterations.")
    return fit


def held_out(fit: jf.JointFit) -> list[Array]:
    """List outputs whose mean loss estimates that on new rows."""
    gaps = [output(*rival, fit.rows.X) for rival in fit.posterior.rivals]
    return [fit.left_out + sign * gap for gap in gaps for sign in (1, -1)] or [fit.left_out]


def joint_model(fit: jf.JointFit, units: da.Units, readout: Array) -> Model:
    """Make a joint fit a model. A constant gets one flat term."""
    flat = Term(np.eye(1, len(units.low))[0], sm.flat_curve(0), np.ones(len(fit.intercept)))
    model = as_model(fit.rows, units, fit.intercept, fit.terms or [flat], readout)
    return model._replace(posterior=fit.posterior, readout=readout, **fit.course._asdict())


def restore_model(terms: list[Any], **fields: Any) -> Model:
    """Build a model from its saved fields; a term is (direction, a Curve's fields, loading)."""
    return Model(terms=[Term(a, Curve(*curve), v) for a, curve, v in terms], **fields)


class ProjectionPursuitRegressor(ui.Regressor):
    """Projection pursuit regression: y is a sum of smooth curves along learned directions.

    Parameters
    ----------
    n_components : int or "auto"
        The number of terms.
    smooth_span : float in (0, 1] or "auto"
        Larger is smoother; see ``smooth``.
    smooth_mode : {"spline", "rbf", "local_linear", "supersmoother"}
        The smoother.
    max_iter : int
        The most iterations for each number of terms.
    tol : float
        The relative gain below which an iteration, or one more term, is not worth having.
    verbose : bool
        Print a line for each number of terms tried.

    Attributes
    ----------
    proj_dirs_ : ndarray, shape (n_components_, n_features_in_)
        Unit directions over the standardised features ``(X - mean_) / scale_``. The strongest
        term is first, and the largest weight of each is positive.
    terms_ : list of Term
        Each term's direction, curve and loading.
    intercept_, feature_importances_, n_components_, n_iter_, converged_
        See the README.
    """

    _restore = staticmethod(restore_model)

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> ProjectionPursuitRegressor:
        """Fit to X (n, p) and y (n,) or (n, q). A weight of 2 equals the row given twice."""
        X, y, w, names, _ = self._checked(X, y, sample_weight)
        table = da.prepare(X, y.reshape(len(y), -1), w, apart=self.smooth_mode in sm.BASIS_MODES)
        fit = fitted(table, jf.SquaredLoss(), Options(*self._options()))
        model = joint_model(fit, table.units, np.diag(table.y_scale))
        squares = np.mean([fit.rows.mean((fit.rows.Y - F) ** 2) for F in held_out(fit)], axis=0)
        error = table.y_scale * np.sqrt(squares)  # eq:new-row
        facts = {"error": error, "flat": y.ndim == 1, "names": names}
        return self._install(model._replace(intercept=model.intercept + table.y_centre, **facts))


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
