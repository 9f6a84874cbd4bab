"""The joint fit: all terms move at once, under penalties that it learns. Read ``joint_fit`` first.

Part of ppr-ref 3.0.0. A comment ``eq:<name>`` cites the equation of that name in FORMULAS.tex.

Sizes: n rows, p features, q outputs, K terms, M intervals and m shapes of a curve, d unknowns.
After it come the loss, the steps at one size, starts, sizes, large tables and standard errors.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return, no-redef"

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if __package__:
    from . import data_ref as da
    from . import linear_ref as lin
    from . import smooth_ref as sm
else:
    import data_ref as da
    import linear_ref as lin
    import smooth_ref as sm

Array = da.Array
Index = da.Index
Bins = NDArray[np.uint8]
Places = tuple[Index, Array]  # of rows among a curve's knots, from ``smooth_ref.locate``
JITTER = da.JITTER


def joint_fit(table: da.Rows, loss: Loss, options: Options) -> JointFit:
    """Search for terms, on samples of a large table or a view of a wide one; end on all rows."""
    n, p = table.X.shape
    narrow, complete = views(table) if p > max(n, WIDE) else (None, None)
    check_size(options.size, p if narrow is None else narrow.shape[1])
    sampler = Sampler(table=table, view=narrow, order=row_order(table), options=options)
    if options.size:
        return outcome(search_of_given_size(sampler, loss, options.size), table, rivals=[])

    search = search_of_any_size(sampler, loss)
    if complete is not None:
        search = or_complete_line(search, table, complete)
    sampled = len(search.problem.rows.w) < n
    rivals = rivals_of(search, sampled)
    if sampled:
        problem = search.problem.on(table)
        search = search._replace(problem=problem, best=last_step(problem, search.best))
    return outcome(search, table, rivals)


# The loss

TAIL = 9.0  # mean squares, or three deviations, that any row may cost in full
TAIL_ROWS = 50.0  # and one more for so many rows, so that the mean's bias vanishes as they grow
TIGHTER = 0.9  # a bound that would fall by less stays
EXACT = 1e-3  # of y's variance: a residual this small is no outlier, and no reason for a term
LEAST_PENALTY = 0.05  # per unit of noise, on a curve's steepness: keeps terms from cancelling
OWN_SHARE = 0.03  # of a row's own y in its Hessian: a sure, wrong row takes a bounded step
MAX_LOG_RATIO = 50.0  # of a mean to that of y: beyond any data, and far from overflow
LEAST_CURVATURE = 0.02  # of a row in local scoring, so that sure rows keep a curve in place


class Loss(Protocol):
    """What the joint fit asks of a loss, for outputs F (n, q)."""

    @property
    def floor(self) -> float:
        """The least penalty on a curve, per unit of noise."""

    @property
    def tied(self) -> int:
        """How many of the outputs the others fix."""

    def constant(self, mean: Array) -> Array:
        """Find the best constant F from the mean of Y."""

    def deviances(self, Y: Array, F: Array) -> Array:
        """Find each row's loss, on the scale of twice a log likelihood."""

    def expand(self, Y: Array, F: Array) -> tuple[Array, Array]:
        """Find minus the gradient of half that loss, and numbers h that describe its Hessian."""

    def hessian_times(self, h: Array, change: Array) -> Array:
        """Multiply a change of F by each row's Hessian."""

    def hessian_diagonal(self, h: Array) -> Array:
        """Find the diagonal of each row's Hessian; one column if its entries are equal."""

    def gram(self, D: Array, spans: list[slice], V: Array, w: Array, h: Array) -> Array:
        """Form the Gauss-Newton matrix of a design (d, n), whose k-th span has the loading V[k]."""

    def noise(self, mean_loss: float) -> float:
        """Estimate the noise variance from the mean loss of a new number."""

    def adapted(self, rows: da.Rows, F: Array, table_size: float) -> Loss:
        """Adapt the loss to the residuals that F leaves of these rows of a table."""


def scalar_gram(D: Array, spans: list[slice], V: Array, w: Array) -> Array:
    """Form the Gauss-Newton matrix where each row's weighted Hessian is the number w."""
    weighted = D * np.sqrt(w)
    loadings = V.repeat([span.stop - span.start for span in spans], axis=0)  # (d, q)
    return (weighted @ weighted.T) * np.dot(loadings, loadings.T)  # eq:gram


def working(loss: Loss, Y: Array, F: Array) -> tuple[Array, Array]:
    """Find the residuals and weights of the least squares that stands in for a loss near F."""
    R, h = loss.expand(Y, F)
    weights = np.maximum(loss.hessian_diagonal(h).sum(axis=1), LEAST_CURVATURE)
    return R / weights[:, None], weights  # eq:working


@dataclass(frozen=True, kw_only=True)
class ScalarLoss:
    """The part of a ``Loss`` that follows when each row's Hessian is one number, h (n, 1)."""

    floor: float = LEAST_PENALTY
    tied: int = 0

    def hessian_times(self, h: Array, change: Array) -> Array:
        return h * change

    def hessian_diagonal(self, h: Array) -> Array:
        return h

    def gram(self, D: Array, spans: list[slice], V: Array, w: Array, h: Array) -> Array:
        return scalar_gram(D, spans, V, w * h[:, 0])


@dataclass(frozen=True, kw_only=True)
class SquaredLoss(ScalarLoss):
    """Squared error that grows only logarithmically past a bound. The methods are ``Loss``'s."""

    bound: float = math.inf

    def constant(self, mean: Array) -> Array:
        return np.zeros(len(mean))  # Y is centred, on a mean that no wild value has dragged away

    def deviances(self, Y: Array, F: Array) -> Array:
        squares = da.squared_lengths(Y - F)
        excess = np.maximum(squares / self.bound, 1)
        return squares / excess * (1 + np.log(excess))  # eq:squared-loss

    def expand(self, Y: Array, F: Array) -> tuple[Array, Array]:
        R = Y - F
        h = 1 / np.maximum(da.squared_lengths(R)[:, None] / self.bound, 1)
        return h * R, h  # eq:squared-loss

    def noise(self, mean_loss: float) -> float:
        return mean_loss + JITTER

    def adapted(self, rows: da.Rows, F: Array, table_size: float) -> Loss:
        squares = da.squared_lengths(rows.Y - F)
        bound = self.bound
        while True:
            capped = np.minimum(squares, TAIL * bound)
            worst = (rows.one_observation() * capped).max()  # no row may excuse itself
            mean = (rows.w @ capped - worst) / rows.size
            tighter = (TAIL + table_size / TAIL_ROWS) * mean + EXACT  # eq:bound
            if tighter >= TIGHTER * bound:
                return replace(self, bound=bound)
            bound = tighter


@dataclass(frozen=True, kw_only=True)
class PoissonLoss(ScalarLoss):
    """The Poisson deviance of one output with the mean exp(F). The methods are ``Loss``'s."""

    excess: float = 1.0  # the dispersion over the mean deviance

    def constant(self, mean: Array) -> Array:
        return np.log(mean)

    def deviances(self, Y: Array, F: Array) -> Array:
        return 2 * (Y * (np.log(Y + da.TINY) - F) - Y + safe_exp(F))[:, 0]  # eq:poisson

    def expand(self, Y: Array, F: Array) -> tuple[Array, Array]:
        means = safe_exp(F)
        return Y - means, means + OWN_SHARE * (Y - means)  # eq:poisson

    def noise(self, mean_loss: float) -> float:
        return self.excess * mean_loss + JITTER

    def adapted(self, rows: da.Rows, F: Array, table_size: float) -> Loss:
        R, h = self.expand(rows.Y, F)
        dispersion = rows.mean(R**2)[0] / rows.mean(h)[0]  # eq:dispersion
        return replace(self, excess=dispersion / (rows.mean(self.deviances(rows.Y, F)) + JITTER))


def safe_exp(F: Array) -> Array:
    """Exponentiate the logarithms of ratios to the mean of y."""
    return np.exp(np.minimum(F, MAX_LOG_RATIO))


# The problem, and the state of a fit

CURVE_UNKNOWNS = 27  # of a curve that is not a fine one, at most


class Options(NamedTuple):
    """What the user chose."""

    size: int | None  # the number of terms; None lets the data choose
    mode: str
    max_iter: int
    tol: float
    verbose: bool


def check_size(size: int | None, p: int) -> None:
    """Check that the terms asked for, or one term, fit in one linear system."""
    K = size or 1
    limit = f"n_components × (features + {CURVE_UNKNOWNS}) may be at most {lin.MAX_UNKNOWNS}"
    found = f"this fit has {K} × ({p} + {CURVE_UNKNOWNS})"
    da.require(K * (p + CURVE_UNKNOWNS) <= lin.MAX_UNKNOWNS, f"{limit}; {found}.")


class Geometry(NamedTuple):
    """How the features lie."""

    tame: Array  # (n, p) the features, with far values clipped
    covariance: Array  # (p, p) of those
    whitener: Array  # (p, p)
    axis_bins: Bins  # (p, n) each row's finest bin along each feature

    def normalised(self, A: Array) -> Array:
        """Scale each direction so that its projection has the variance 1."""
        variance = (A @ self.covariance * A).sum(axis=1, keepdims=True)
        return A / np.sqrt(variance + JITTER**2)  # eq:normalise

    def axes(self) -> Array:
        """List the normalised direction of each feature alone."""
        return np.diag(1 / np.sqrt(self.covariance.diagonal()))


class Problem(NamedTuple):
    """The rows that a fit sees, with what every step on them needs."""

    rows: da.Rows
    geometry: Geometry
    loss: Loss
    options: Options
    constant: Array  # (q,) the best constant output
    null: float  # its deviance
    table_size: float  # of which the rows may be a sample
    view: Array | None  # (table's columns, p) through which the rows show a wide table
    screened: float  # the table's columns for each one that was picked for the view

    @property
    def outputs(self) -> int:
        """Count the outputs that can vary independently."""
        return len(self.constant) - self.loss.tied

    def deviance(self, F: Array) -> float:
        """Sum the rows' losses."""
        return float(self.rows.w @ self.loss.deviances(self.rows.Y, F))

    def noise(self, deviance: float) -> float:
        """Estimate the noise variance from a deviance on new rows."""
        return self.loss.noise(deviance / (self.rows.size * self.outputs))

    def least_gain(self, deviance: float) -> float:
        """Find the share of a deviance that is worth a step or a term: less, in a weak signal."""
        return self.options.tol * max(1 - deviance / self.null, 0)  # eq:least-gain

    def on_features(self, direction: Array) -> Array:
        """Take a direction back through any view, to the table's own features."""
        return direction if self.view is None else self.view @ direction

    def on(self, rows: da.Rows) -> Problem:
        """Pose the problem on these rows, with the geometry that it has."""
        problem = self._replace(rows=rows)
        return problem._replace(null=problem.deviance(self.constant[None]) + JITTER)

    def adapted(self, F: Array) -> Problem:
        """Adapt the loss to the residuals that F leaves."""
        return self._replace(loss=self.loss.adapted(self.rows, F, self.table_size)).on(self.rows)


class Plan(NamedTuple):
    """A term, but for its curve."""

    direction: Array  # (p,)
    loading: Array  # (q,)
    columns: Index  # whose weights are unknowns; none in a feature's own curve
    intervals: int  # of its curve; 1 makes it straight
    stiffness: float  # the penalty on its bends
    ridge: Array  # the penalty on each column's effective slope
    inclusion: Array  # the chance that each column's weight is not zero

    @property
    def entries(self) -> Array:
        """Pick the direction's unknown entries."""
        return self.direction[self.columns]

    @property
    def searched(self) -> bool:
        """Tell whether this is a curve along a direction that had to be found."""
        return self.intervals > 1 and len(self.columns) > 0


class JointTerm(NamedTuple):
    """A plan with its curve. Its unknowns are the coefficients, then the weights."""

    plan: Plan
    basis: sm.Basis
    coef: Array  # (m,)

    @property
    def curve(self) -> sm.Curve:
        """Add up the shapes."""
        return self.basis.curve(self.coef)

    @property
    def squared_steepness(self) -> float:
        """Find the curve's mean squared slope."""
        return abs(float(self.coef @ self.basis.steepness @ self.coef)) + JITTER**2


class Fit(NamedTuple):
    """Terms, and what they give on the rows."""

    terms: list[JointTerm]
    intercept: Array  # (q,)
    noise: float
    places: list[Places]
    curves: Array  # (K, n)
    output: Array  # (n, q)

    @property
    def plans(self) -> list[Plan]:
        """List the terms' plans."""
        return [term.plan for term in self.terms]


def is_linear(terms: list[JointTerm]) -> bool:
    """Tell whether every term is straight."""
    return all(term.plan.intervals == 1 for term in terms)


def loadings_of(terms: list[JointTerm]) -> Array:
    """Stack the loadings of one or more terms; (K, q)."""
    return np.array([term.plan.loading for term in terms])


def consecutive(lengths: Iterable[int]) -> list[slice]:
    """Find where parts of these lengths lie when they are stacked."""
    return [slice(*ends) for ends in pairwise([0, *accumulate(lengths)])]


def spans_of(terms: list[JointTerm]) -> list[slice]:
    """Find each term's unknowns among all."""
    return consecutive([len(term.coef) + len(term.plan.columns) for term in terms])


def locate(terms: list[JointTerm], X: Array) -> list[Places]:
    """Find where rows lie among each term's knots."""
    return [sm.locate(term.basis.knots, X @ term.plan.direction) for term in terms]


def evaluated(terms: list[JointTerm], intercept: Array, noise: float, places: list[Places]) -> Fit:
    """Make the fit of one or more terms, on located rows."""
    curves = np.array([term.curve.at(*at) for term, at in zip(terms, places, strict=True)])
    output = intercept + np.dot(loadings_of(terms).T, curves).T  # eq:model
    return Fit(
        terms=terms, intercept=intercept, noise=noise, places=places, curves=curves, output=output
    )


# The steps at one size

BLOCK_ROWS = 1250  # of a design, that are held at a time: they stay in the cache
MOVING_DENSITY = 100.0  # of a moving term's knots, against even ones: or near ties draw them all
MAX_PENALTY = 1e4  # per observation: holds a coefficient at 0, yet lets it come back
INCLUSION = 2 / 3  # the chance that a feature enters a term: high, as a lost one is hard to regain
PRIOR_WEIGHTS = 20  # that this chance counts for, beside a term's own: only many can lower it
ROUND_WEIGHTS = 50  # for each further update of that chance, which falls only so far in one
WIDE = 50  # columns, up to which all are cheap enough to keep in every term and view
DROPPED = 0.01  # the chance under which a weight among more columns stops being an unknown
MAX_LEVERAGE = 0.99  # so that a row which is fitted exactly still has a finite error
LINE_DF = 3.0  # of a straight term, at most, count as chosen: its weights share one ridge
KEPT_PROMISE = 0.2  # a step that gains less of what it promised overshoots, and can cycle
SETTLED_DF = 0.25  # a step that moves the output by less than so many degrees of freedom is noise
PASSING = 0.1  # in the place of the least gain, for a size that the next will refine anyway


class Expansion(NamedTuple):
    """The deviance to second order in the unknowns."""

    gram: Array  # (d, d)
    gradient: Array  # (d,) minus half of it


class Refined(NamedTuple):
    """A fit whose steps have ended."""

    fit: Fit
    before: Fit  # the last step, with the penalties that made it
    expansion: Expansion  # there
    n_iter: int
    converged: bool


def first_curves(problem: Problem, start: Fit, plans: list[Plan]) -> tuple[Fit, float]:
    """Solve for these terms' curves by a safe step from a fit's output; also give the deviance."""
    ceiling = problem.deviance(start.output) + 1
    R, h = problem.loss.expand(problem.rows.Y, start.output)
    for step_size in lin.STEP_SIZES:
        fit = solve_curves(problem, start, plans, R, h, step_size)
        deviance = problem.deviance(fit.output)
        if deviance <= ceiling:
            break
    return fit, deviance


def refine(problem: Problem, start: Fit, plans: list[Plan], passing: bool = False) -> Refined:
    """From a fit's output, learn these terms' penalties and move them until the output settles."""
    rows = problem.rows
    loss = problem.loss
    fit, deviance = first_curves(problem, start, plans)
    for n_iter in range(1, problem.options.max_iter + 1):
        R, h = loss.expand(rows.Y, fit.output)
        expansion = expand(loss, fit, rows, R, h)
        before = learn_penalties(problem, fit, expansion, deviance)
        fit, deviance = joint_step(problem, before, expansion, deviance, R, h)

        change = fit.output - before.output
        moved = (rows.w @ (change * loss.hessian_times(h, change))).sum()
        share = PASSING if passing else problem.least_gain(deviance)
        converged = bool(moved <= n_iter**2 * (share * deviance + SETTLED_DF * fit.noise))
        if converged:  # eq:settled
            break
    if problem.options.verbose:
        print(f"{len(R)} rows, terms: {len(plans)}, deviance: {deviance:.4g}", flush=True)
    return Refined(fit=fit, before=before, expansion=expansion, n_iter=n_iter, converged=converged)


def basis_for(plan: Plan, z: Array, mode: str) -> sm.Basis:
    """Lay a term's knots on its projections, but not out to far rows."""
    marks = sm.quantile_marks(z, plan.intervals)
    far = max(marks[-2] - marks[1], 1)
    marks[0] = max(marks[0], marks[1] - far)  # eq:far-marks
    marks[-1] = min(marks[-1], marks[-2] + far)
    knots = sm.lay_knots(marks, MOVING_DENSITY if len(plan.columns) else sm.MAX_DENSITY)
    return sm.basis_on(knots, mode).reaching(z)


def curve_penalty(problem: Problem, plan: Plan, basis: sm.Basis, noise: float) -> Array:
    """Form the penalty on a curve's coefficients; (m, m)."""
    floor = problem.loss.floor * noise + JITTER * problem.rows.size
    penalty = (plan.ridge @ plan.entries**2 + floor) * basis.steepness  # eq:curve-penalty
    diagonal = penalty.reshape(-1)[:: len(penalty) + 1]  # a view
    diagonal[0] += floor
    diagonal[2:] += plan.stiffness + JITTER**2 * problem.rows.size
    return penalty


def total_penalty(problem: Problem, fit: Fit) -> float:
    """Sum the terms' penalties, which the objective adds to the deviance."""
    total = 0.0
    for plan, basis, coef in fit.terms:
        total += float(coef @ curve_penalty(problem, plan, basis, fit.noise) @ coef)  # eq:objective
    return total


def solve_curves(
    problem: Problem, start: Fit, plans: list[Plan], R: Array, h: Array, step_size: float
) -> Fit:
    """Lay new knots, and solve for all curves by a Newton step from a fit, which has R and h."""
    rows = problem.rows
    loss = problem.loss
    Z = np.array([plan.direction for plan in plans]) @ rows.X.T  # (K, n)
    bases = [basis_for(plan, z, problem.options.mode) for plan, z in zip(plans, Z, strict=True)]
    places = [sm.locate(basis.knots, z) for basis, z in zip(bases, Z, strict=True)]
    spans = consecutive([len(basis.values) for basis in bases])

    V = np.array([plan.loading for plan in plans])
    targets = step_size * R + loss.hessian_times(h, start.output - start.intercept)
    blocks = shape_blocks(bases, places, spans)
    matrix, moment = normal_equations(loss, blocks, spans, V, rows.w, targets, h)
    for plan, basis, span in zip(plans, bases, spans, strict=True):
        matrix[span, span] += step_size * curve_penalty(problem, plan, basis, start.noise)
    coef = np.linalg.solve(matrix, moment)  # eq:curves

    terms = list(map(JointTerm, plans, bases, [coef[span] for span in spans]))
    return evaluated(terms, start.intercept, start.noise, places)


def shape_blocks(
    bases: list[sm.Basis], places: list[Places], spans: list[slice]
) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of rows, each with a matrix that has every term's shapes atop its span."""
    for block in da.row_blocks(len(places[0][0]), BLOCK_ROWS):
        D = np.empty((spans[-1].stop, len(places[0][0][block])))
        for basis, (j, t), span in zip(bases, places, spans, strict=True):
            basis.at(j[block], t[block], out=D[span][: len(basis.values)])
        yield block, D


def design_blocks(
    terms: list[JointTerm], places: list[Places], X: Array
) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of rows, each with the derivative of every curve in its unknowns; (d, rows)."""
    spans = spans_of(terms)
    for block, D in shape_blocks([term.basis for term in terms], places, spans):
        for term, (j, t), span in zip(terms, places, spans, strict=True):
            if len(term.plan.columns):
                slope = term.curve.at(j[block], t[block], derivative=True)
                features = X[block].T[term.plan.columns]
                np.multiply(features, slope, out=D[span][len(term.coef) :])  # eq:design
        yield block, D


def normal_equations(
    loss: Loss,
    blocks: Iterable[tuple[slice, Array]],
    spans: list[slice],
    V: Array,
    w: Array,
    R: Array,
    h: Array,
) -> Expansion:
    """Sum the Gauss-Newton matrix, and the pull of residuals R, over the blocks of a design."""
    gram = np.zeros((spans[-1].stop, spans[-1].stop))
    gradient = np.zeros(len(gram))
    for block, D in blocks:
        gram += loss.gram(D, spans, V, w[block], h[block])
        pulls = np.dot(V, R[block].T) * w[block]  # (K, rows)
        for span, pull in zip(spans, pulls, strict=True):
            gradient[span] += D[span] @ pull  # eq:gram
    return Expansion(gram=gram, gradient=gradient)


def expand(loss: Loss, fit: Fit, rows: da.Rows, R: Array, h: Array) -> Expansion:
    """Expand the deviance in all the unknowns."""
    blocks = design_blocks(fit.terms, fit.places, rows.X)
    return normal_equations(loss, blocks, spans_of(fit.terms), loadings_of(fit.terms), rows.w, R, h)


def output_change(terms: list[JointTerm], D: Array, step: Array) -> Array:
    """Map a change of the unknowns to that of the output on a design's rows."""
    curves = np.array([step[span] @ D[span] for span in spans_of(terms)])
    return np.dot(loadings_of(terms).T, curves).T


def penalised(problem: Problem, fit: Fit, expansion: Expansion) -> tuple[Array, Array]:
    """Add the penalties to the normal equations, and border them so that var(z) stays 1."""
    size = problem.rows.size
    d = len(expansion.gram)
    matrix = np.zeros((d + len(fit.terms), d + len(fit.terms)))
    matrix[:d, :d] = expansion.gram
    pull = np.zeros(len(matrix))
    pull[:d] = expansion.gradient
    for k, (term, span) in enumerate(zip(fit.terms, spans_of(fit.terms), strict=True)):
        plan, basis, coef = term
        c = slice(span.start, span.start + len(coef))
        on_curve = curve_penalty(problem, plan, basis, fit.noise)
        matrix[c, c] += on_curve
        pull[c] -= on_curve @ coef
        matrix[d + k, d + k] = -JITTER
        if not len(plan.columns):
            continue

        a = slice(c.stop, span.stop)
        weights = plan.entries
        on_weights = plan.ridge * term.squared_steepness + JITTER * size
        matrix[a, a] += np.diag(on_weights)
        pull[a] -= on_weights * weights
        coupling = (basis.steepness @ coef)[:, None] * (plan.ridge * weights)  # eq:hessian
        matrix[c, a] += coupling
        matrix[a, c] += coupling.T
        stretch = size * (problem.geometry.covariance @ plan.direction)[plan.columns]
        matrix[a, d + k] = stretch  # eq:joint-step
        matrix[d + k, a] = stretch
    return matrix, pull


class Linearised(NamedTuple):
    """The solution of the penalised normal equations."""

    inverse: Array  # (d, d) the unknowns' covariance, per unit of noise
    step: Array  # (d,) to the minimum of the expansion
    df: Array  # (d,) each unknown's degrees of freedom


def linearise(problem: Problem, fit: Fit, expansion: Expansion) -> Linearised:
    """Invert the penalised normal equations."""
    matrix, pull = penalised(problem, fit, expansion)
    d = len(expansion.gram)
    inverse = np.linalg.inv(matrix)[:d, :d]
    df = np.einsum("ij,ij->i", inverse, expansion.gram)  # eq:df
    return Linearised(inverse=inverse, step=inverse @ pull[:d], df=df)


def capped(leverage: Array, terms: list[JointTerm]) -> Array:
    """Keep leverages below 1; hardly at all in the linear model, where they are exact."""
    most = 1 - JITTER if is_linear(terms) else MAX_LEVERAGE
    return most * np.minimum(np.maximum(leverage, 0), 1)


def learn_penalties(problem: Problem, fit: Fit, expansion: Expansion, deviance: float) -> Fit:
    """Estimate the noise, then each curve's stiffness by MacKay's update, then the ridges."""
    size = problem.rows.size
    inverse, step, df = linearise(problem, fit, expansion)
    gain = step @ (2 * expansion.gradient - expansion.gram @ step)
    leverage = df.sum() / (max(size, len(fit.output)) * problem.outputs)
    power = 1 if is_linear(fit.terms) else 2  # MacKay's own estimate holds if nothing was searched
    left = 1 - float(capped(leverage, fit.terms))
    error = max(deviance - float(gain), 0) / left**power  # eq:noise
    noise = problem.noise(min(error, problem.null))

    terms = []
    for term, span in zip(fit.terms, spans_of(fit.terms), strict=True):
        m = len(term.coef)
        bends = term.coef[2:]
        bend_df = max(df[span][2:m].sum(), JITTER)
        stiffness = noise * bend_df / (float(bends @ bends) + JITTER**2)  # eq:stiffness
        plan = term.plan._replace(stiffness=min(stiffness, MAX_PENALTY * size))
        if len(plan.columns):
            unit_variances = inverse.diagonal()[span][m:]
            ridge, inclusion = learn_ridges(problem, term, step[span][m:], unit_variances, noise)
            plan = plan._replace(ridge=ridge, inclusion=inclusion)
        terms.append(JointTerm(plan=plan, basis=term.basis, coef=term.coef))
    return fit._replace(terms=terms, noise=noise)


def learn_ridges(
    problem: Problem, term: JointTerm, step: Array, unit_variances: Array, noise: float
) -> tuple[Array, Array]:
    """Spike and slab: find each weight's ridge, and the chance that it is not zero."""
    plan = term.plan
    size = problem.rows.size
    steep = term.squared_steepness
    unit_variances = np.maximum(unit_variances, JITTER / size)
    kept = np.maximum(1 - (plan.ridge * steep + JITTER * size) * unit_variances, JITTER)
    squares = steep * ((plan.entries + step) / kept) ** 2  # eq:own-estimate
    variance = noise * steep * unit_variances / kept

    inclusion = plan.inclusion
    most = INCLUSION / problem.screened
    for _ in range(1 + len(kept) // ROUND_WEIGHTS):
        slab = (kept**2 * squares / inclusion).sum() / kept.sum()  # eq:slab
        slab = max(slab, noise / (MAX_PENALTY * size))
        if plan.intervals == 1:  # a straight term is ridge regression
            return np.full(len(kept), noise / slab), inclusion
        chances = inclusion.sum() + PRIOR_WEIGHTS * most
        prior = min(chances / (len(plan.direction) + PRIOR_WEIGHTS), most)
        evidence = (squares / variance * slab / (slab + variance) - np.log1p(slab / variance)) / 2
        odds = (1 / prior - 1) * np.exp(-evidence)  # eq:inclusion
        inclusion = 1 / (1 + odds)
    return noise * ((1 + odds) / slab + odds / variance), inclusion  # eq:ridge


def damping(problem: Problem, term: JointTerm, R: Array) -> Array:
    """Estimate how large the second derivatives are that Gauss-Newton leaves out of the weights."""
    columns = term.plan.columns
    knots = term.basis.knots[1:-1]
    slopes = term.coef @ term.basis.slopes[:, 1:-1]
    curvature = (slopes[1:] - slopes[:-1]) / (knots[1:] - knots[:-1])
    squares = problem.rows.w @ np.dot(R, term.plan.loading) ** 2
    variance = squares * (curvature @ curvature) / len(curvature)
    edge = 2 * math.sqrt((len(columns) - 1) * variance)  # eq:damping
    return edge * problem.geometry.covariance[columns[:, None], columns]


def turns_of(terms: list[JointTerm], step: Array) -> Array:
    """Pick the change of the directions out of a step; (K, p)."""
    turns = np.zeros((len(terms), len(terms[0].plan.direction)))
    for turn, term, span in zip(turns, terms, spans_of(terms), strict=True):
        turn[term.plan.columns] = step[span][len(term.coef) :]
    return turns


def joint_step(
    problem: Problem, fit: Fit, expansion: Expansion, deviance: float, R: Array, h: Array
) -> tuple[Fit, float]:
    """Move all directions and loadings, and solve for the curves; also give the new deviance."""
    matrix, pull = penalised(problem, fit, expansion)
    for term, span in zip(fit.terms, spans_of(fit.terms), strict=True):
        if term.plan.searched:
            a = slice(span.start + len(term.coef), span.stop)
            matrix[a, a] += damping(problem, term, R)
    step = np.linalg.solve(matrix, pull)  # eq:joint-step
    promise = step @ pull
    turns = turns_of(fit.terms, step)
    shifts = loading_step(problem, fit, step, R, h)

    objective = deviance + total_penalty(problem, fit)
    directions = np.array([plan.direction for plan in fit.plans])
    for step_size in lin.STEP_SIZES:
        A = problem.geometry.normalised(directions + step_size * turns)
        V = lin.unit(loadings_of(fit.terms) + step_size * shifts[:-1])
        moves = zip(fit.plans, A, V, strict=True)
        plans = [plan._replace(direction=a, loading=v) for plan, a, v in moves]
        if step_size == 1:
            plans = [with_wanted_columns(problem, fit, k, plan, R) for k, plan in enumerate(plans)]
        start = fit._replace(intercept=fit.intercept + step_size * shifts[-1])
        trial = solve_curves(problem, start, plans, R, h, step_size)
        trial_deviance = problem.deviance(trial.output)
        gain = objective - trial_deviance - total_penalty(problem, trial)
        if gain > KEPT_PROMISE * step_size**2 * promise:  # eq:kept-promise
            return trial, trial_deviance
    return fit, deviance


def with_wanted_columns(problem: Problem, fit: Fit, k: int, plan: Plan, R: Array) -> Plan:
    """Among many columns, drop term k's sure zeros, and bring back any column that pulls."""
    p = len(plan.direction)
    if p <= WIDE or not plan.searched:
        return plan
    slope = fit.terms[k].curve.at(*fit.places[k], derivative=True)
    pull = problem.rows.w * slope * np.dot(R, plan.loading)
    wanted = (pull @ problem.rows.X) ** 2 > 2 * math.log(p) * (pull @ pull)  # eq:wanted
    wanted[plan.columns] = plan.inclusion >= min(DROPPED, plan.inclusion.max())
    return with_columns(plan, wanted)


def with_columns(plan: Plan, wanted: da.Mask) -> Plan:
    """Give a term other columns. A new one starts at zero, under the term's least ridge."""
    ridge = np.full(len(wanted), plan.ridge.min())
    ridge[plan.columns] = plan.ridge
    inclusion = np.ones(len(wanted))
    inclusion[plan.columns] = plan.inclusion
    return plan._replace(
        direction=np.where(wanted, plan.direction, 0),
        columns=np.flatnonzero(wanted),
        ridge=ridge[wanted],
        inclusion=inclusion[wanted],
    )


def loading_matrices(problem: Problem, g: Array, h: Array, noise: float) -> Array:
    """Form each output's Newton matrix in its loadings and intercept, from g (K + 1, n)."""
    weights = problem.rows.w[:, None] * problem.loss.hessian_diagonal(h)
    matrices = np.array([g * row @ weights for row in g]).T  # (q or 1, K + 1, K + 1)
    return matrices + len(problem.constant) * noise * np.eye(len(g))  # eq:loading-step


def loading_step(problem: Problem, fit: Fit, step: Array, R: Array, h: Array) -> Array:
    """Fit the loadings and, in the last row, the intercept to what a step leaves; (K + 1, q)."""
    rows = problem.rows
    loss = problem.loss
    V = loadings_of(fit.terms)
    if problem.outputs == 1:
        return np.zeros((len(V) + 1, V.shape[1]))
    blocks = design_blocks(fit.terms, fit.places, rows.X)
    change = np.vstack([output_change(fit.terms, D, step) for _, D in blocks])
    g = np.vstack([fit.curves, np.ones(len(R))])
    pull = g * rows.w @ (R - loss.hessian_times(h, change))
    pull[:-1] -= V * (pull[:-1] * V).sum(axis=1, keepdims=True)  # the curve supplies this part

    matrices = loading_matrices(problem, g, h, fit.noise)
    shifts = np.linalg.solve(matrices, pull.T[:, :, None])[:, :, 0].T  # eq:loading-step
    if loss.tied:
        shifts -= shifts.mean(axis=1, keepdims=True)
    return shifts


class Judged(NamedTuple):
    """A fit, with its estimate of each row's output if that row were left out."""

    fit: Fit
    left_out: Array  # (n, q)
    influence: Array  # (n, q) of each row on its own output
    search_cost: float  # how many times more that counts, by way of the choices that were made
    expanded: list[JointTerm]  # the terms where it was last linearised
    linearised: Linearised
    n_iter: int
    converged: bool


def judge(problem: Problem, refined: Refined) -> Judged:
    """Leave out each observation in turn, in the linearised fit after its last step."""
    loss = problem.loss
    fit = refined.before
    linearised = linearise(problem, fit, refined.expansion)
    V = loadings_of(fit.terms)
    spans = spans_of(fit.terms)
    R, h = loss.expand(problem.rows.Y, fit.output)
    one_observation = problem.rows.one_observation()
    moved = np.empty_like(R)
    shift = np.empty_like(R)
    for block, D in design_blocks(fit.terms, fit.places, problem.rows.X):
        moved[block] = output_change(fit.terms, D, linearised.step)
        R[block] -= loss.hessian_times(h[block], moved[block])
        pulls = np.dot(V, R[block].T) * one_observation[block]  # (K, rows)
        pulls = pulls.repeat([span.stop - span.start for span in spans], axis=0)  # (d, rows)
        response = linearised.inverse @ (D * pulls)
        curves = np.array([np.einsum("ij,ij->j", response[span], D[span]) for span in spans])
        shift[block] = np.dot(V.T, curves).T

    curvature = (shift * loss.hessian_times(h, shift)).sum(axis=1)
    leverage = curvature / ((shift * R).sum(axis=1) + da.TINY)
    influence = shift / (1 - capped(leverage, fit.terms))[:, None]  # eq:left-out
    return Judged(
        fit=refined.fit,
        left_out=fit.output + moved - influence,
        influence=influence,
        search_cost=search_cost(problem, fit.terms, linearised.df),
        expanded=fit.terms,
        linearised=linearised,
        n_iter=refined.n_iter,
        converged=refined.converged,
    )


def search_cost(problem: Problem, terms: list[JointTerm], df: Array) -> float:
    """Count how often a row's influence acts again, through the choices that a fit has made."""
    K = len(terms)
    q = problem.outputs
    chosen = df.sum()
    if is_linear(terms):
        chosen = min(chosen, LINE_DF * K)
    free_loadings = K * (q - K) if q > K else (K - q) * (q - 1)
    pairs = zip(terms, spans_of(terms), strict=True)
    columns = K + sum(df[span][len(term.coef) :].sum() for term, span in pairs)
    screening = 2 * math.log(problem.screened) * columns
    return float((chosen + 2 * free_loadings + screening) / (df.sum() + JITTER))  # eq:search-cost


def constant_fit(problem: Problem) -> Judged:
    """Make the fit that has no terms."""
    n = len(problem.rows.w)
    F = np.full((n, len(problem.constant)), problem.constant, order="F")
    noise = problem.noise(problem.null)
    curves = np.zeros((0, n))
    fit = Fit(terms=[], intercept=problem.constant, noise=noise, places=[], curves=curves, output=F)
    return Judged(
        fit=fit,
        left_out=F,
        influence=np.zeros_like(F),
        search_cost=0,
        expanded=[],
        linearised=Linearised(inverse=np.zeros((0, 0)), step=np.zeros(0), df=np.zeros(0)),
        n_iter=1,
        converged=True,
    )


# Where a term starts

FAR_VALUE = 4.0  # standard deviations: a value beyond would lead the moments astray
WHITENING_RIDGE = 3.0  # rows per feature: a start ignores directions that the data barely spans
HESSIAN_STARTS = 3  # more gain little
ODD_STEPS = 2  # turn a start towards an odd curve, which neither moment shows
TRIED_FEATURES = 30  # at a time, as seeds of those or for curves of their own: more are dear
RESOLUTIONS = (13, 39, 117)  # bins: odd, so that no edge is at 0, and each divides the next
BIN_RANGE = 5.0  # standard deviations; few rows lie beyond
BIN_MARGIN = 1e-5  # draws rows towards the middle, so that none on a grid lies on an edge
INTERVAL_RATE = 1.75  # of a curve, by the size's fourth root
MIN_INTERVALS = 12  # follow a few waves, and cost little
MAX_INTERVALS = 24  # more are left to a fine curve, which must earn them
START_STIFFNESS = 0.1  # low, since penalties rise faster than they fall
START_RIDGE = 0.03  # per feature; as low


def geometry_of(rows: da.Rows) -> Geometry:
    """Find the features' covariance, a matrix that nearly whitens them, and their bins."""
    p = rows.X.shape[1]
    far = FAR_VALUE * np.sqrt(rows.mean(rows.X**2))
    tame = np.minimum(np.maximum(rows.X, -far), far)
    covariance = tame.T * rows.w @ tame / rows.size
    variances, U = np.linalg.eigh(covariance)
    scales = 1 / np.sqrt(np.abs(variances) + WHITENING_RIDGE * p / rows.size)  # eq:whiten
    scales[variances <= JITTER] = 0

    edges = np.linspace(BIN_MARGIN, RESOLUTIONS[-1] - BIN_MARGIN, RESOLUTIONS[0] + 1)
    bins = np.empty(rows.X.T.shape, np.uint8)
    for j, column in enumerate(rows.X.T):
        knots = sm.lay_knots(sm.quantile_marks(column, RESOLUTIONS[0]), MOVING_DENSITY)
        bins[j] = np.interp(column, knots, edges)
    covariance += JITTER * np.eye(p)
    return Geometry(tame=tame, covariance=covariance, whitener=U * scales @ U.T, axis_bins=bins)


def linear_split(rows: da.Rows, geometry: Geometry, R: Array) -> tuple[Array, Array, Array]:
    """Split the linear fit of centred residuals into slopes (K, p), loadings and strengths."""
    moments = R.T * rows.w @ geometry.tame @ geometry.whitener
    V, singular, A = np.linalg.svd(moments, full_matrices=False)  # eq:linear-start
    slopes = singular[:, None] / rows.size * A @ geometry.whitener
    return slopes, V.T, singular**2 / rows.size


def candidates(rows: da.Rows, geometry: Geometry, R: Array, found: list[Array]) -> Array:
    """List directions along which centred residuals may have structure, the axes first."""
    X = geometry.tame
    W = geometry.whitener
    slopes, loadings, _ = linear_split(rows, geometry, R)
    r = rows.w * np.dot(R, loadings[0])
    curvatures, U = np.linalg.eigh(W @ (X.T * r @ X) @ W)  # eq:hessian-directions
    bent = U.T[np.argsort(-np.abs(curvatures))[:HESSIAN_STARTS]] @ W
    axes = geometry.axes()
    mixed = geometry.normalised(np.vstack([lin.unit(slopes[0]), bent, *found]))

    seeds = axes
    if len(axes) > TRIED_FEATURES:
        gains = best_steps(rows, R, R.shape[1], geometry.axis_bins).gains
        seeds = axes[np.argsort(-gains, kind="stable")[:TRIED_FEATURES]]
    odd = np.vstack([seeds, mixed])
    for _ in range(ODD_STEPS):
        pulls = r / (1 + (odd @ X.T) ** 2) @ X  # eq:odd-start
        odd = geometry.normalised(lin.unit(pulls @ W @ W))
    return np.vstack([axes, mixed, odd])


class Steps(NamedTuple):
    """The best step function of residuals along each of some directions."""

    gains: Array  # (directions,) beyond chance, as shares of the residuals' squares
    filled: Index  # (directions,) its bins that hold a row, if it is a fine one; else 0
    levels: Index  # (directions,) the finest bins that hold a row
    heights: list[Array]  # each (q, bins), times the roots of the bins' weights

    def loading(self, k: int) -> Array:
        """Find the outputs' main pattern along one direction."""
        return np.linalg.svd(self.heights[k], full_matrices=False)[0][:, 0]


def best_steps(rows: da.Rows, R: Array, q: int, bins: Bins) -> Steps:
    """Fit step functions to residuals with q free outputs, on each row of bins, the axes' first."""
    p = rows.X.shape[1]
    finest = RESOLUTIONS[-1]
    squares = rows.w * da.squared_lengths(R)
    own = rows.one_observation() * squares  # what a row adds to its bin's square by chance alone
    summands = [rows.w, own, *(rows.w * R.T)]
    totals = np.empty((len(summands), len(bins), finest))
    for k, row in enumerate(bins):
        numbers = row.astype(np.intp)
        totals[:, k] = [np.bincount(numbers, summand, finest) for summand in summands]

    explained = []
    filled = []
    heights = []
    for count in RESOLUTIONS:
        binned = totals.reshape(len(totals), len(bins), count, -1) @ np.ones(finest // count)
        weight = binned[0]
        chance = binned[1]
        sums = binned[2:]
        heights.append(sums / np.sqrt(weight + 1))
        filled.append((weight > 0).sum(axis=1))
        explained.append((heights[-1] ** 2).sum(axis=(0, 2)))  # eq:steps
        if count > RESOLUTIONS[0]:
            explained[-1] -= 2 * (chance / (weight + 1)).sum(axis=1)
    best = np.argmax(explained, axis=0)

    df = np.full(len(bins), RESOLUTIONS[0] * (1 + 1 / math.sqrt(q)))
    df[p:] += 2 * p / q
    gains = np.max(explained, axis=0) - df * own.sum() / rows.size  # eq:start-gain
    return Steps(
        gains=gains / (squares.sum() + da.TINY),
        filled=np.choose(best, [0, *filled[1:]]),
        levels=filled[-1],
        heights=[heights[level][:, k] for k, level in enumerate(best)],
    )


class Start(NamedTuple):
    """Where a new term begins."""

    direction: Array  # (p,) whose projection has the variance 1
    loading: Array  # (q,)
    intervals: int  # that a fine curve needs to follow its steps, or 0
    gain: float  # of those steps


def best_start(rows: da.Rows, geometry: Geometry, R: Array, q: int, found: list[Array]) -> Start:
    """Choose the candidate along which a step function best explains residuals; q are free."""
    R = R - rows.mean(R)
    A = candidates(rows, geometry, R, found)
    finest = RESOLUTIONS[-1]
    places = A[rows.X.shape[1] :] * (finest / BIN_RANGE) @ geometry.tame.T
    places += finest / 2  # even bins serve, since mixed projections are nearly normal
    bins = places.clip(0, finest - 1, out=places).astype(np.uint8)
    steps = best_steps(rows, R, q, np.vstack([geometry.axis_bins, bins]))
    k = int(np.argmax(steps.gains >= steps.gains.max() - da.TIE_GAP))
    intervals = int(steps.filled[k])
    return Start(direction=A[k], loading=steps.loading(k), intervals=intervals, gain=steps.gains[k])


def first_guesses(X: Array, R: Array, w: Array, found: list[Array]) -> list[Array]:
    """Give the best start and the linear fit's direction, for residuals (n, q)."""
    rows = da.Rows(X=X, Y=R, w=w, size=w.sum(), counted=np.ones(len(w), bool))
    geometry = geometry_of(rows)
    slopes, _, _ = linear_split(rows, geometry, R - rows.mean(R))
    linear = geometry.normalised(lin.unit(slopes[:1]))[0]
    return [best_start(rows, geometry, R, R.shape[1], found).direction, linear]


def new_plan(problem: Problem, a: Array, v: Array, intervals: int = 0, moves: bool = True) -> Plan:
    """Plan a term with weak penalties. Its curve is straight, or has at least the usual knots."""
    usual = int(INTERVAL_RATE * problem.table_size**0.25)
    usual = min(max(usual, MIN_INTERVALS), MAX_INTERVALS)
    stiffness = START_STIFFNESS
    if intervals > usual:
        stiffness *= (MIN_INTERVALS / intervals) ** 6  # as loose on a fine curve's finest bends
    elif intervals != 1:
        intervals = usual
    columns = np.arange(len(a) if moves and len(a) > 1 else 0)
    return Plan(
        direction=a,
        loading=v,
        columns=columns,
        intervals=intervals,
        stiffness=stiffness,
        ridge=np.full(len(columns), START_RIDGE * (len(a) - 1)),  # eq:new-term
        inclusion=np.ones(len(columns)),
    )


def residuals_of(problem: Problem, fit: Fit) -> Array:
    """Find a fit's centred residuals."""
    R = problem.loss.expand(problem.rows.Y, fit.output)[0]
    return R - problem.rows.mean(R)


class Lines(NamedTuple):
    """The linear fit of the outputs, split into terms by falling strength."""

    directions: Array  # (K, p)
    loadings: Array  # (K, q)
    clear: int  # how many of them beat noise

    def plans(self, problem: Problem, count: int, intervals: int) -> list[Plan]:
        """Plan terms along the strongest."""
        pairs = zip(self.directions[:count], self.loadings, strict=False)
        return [new_plan(problem, a, v, intervals) for a, v in pairs]


def lines_of(problem: Problem) -> Lines:
    """Split the linear fit into as many terms as one linear system can hold."""
    rows = problem.rows
    geometry = problem.geometry
    q = problem.outputs
    p = rows.X.shape[1]
    R = residuals_of(problem, constant_fit(problem).fit)
    slopes, V, strengths = linear_split(rows, geometry, R)
    left = R - geometry.tame @ slopes.T @ V
    noise = max(rows.mean(da.squared_lengths(left)) / q, JITTER)
    k = np.arange(min(p, q, max(lin.MAX_UNKNOWNS // (p + CURVE_UNKNOWNS), 1)))
    clear = strengths[k] > noise * (np.sqrt(p - k) + np.sqrt(q - k)) ** 2  # eq:clear-rank
    directions = geometry.normalised(lin.unit(slopes[k]))
    return Lines(directions=directions, loadings=V[k], clear=int(clear.sum()))


def first_plans(problem: Problem, most: int) -> list[Plan]:
    """Plan a curve along each clear direction of the linear fit, if there are several."""
    if min(problem.outputs, most) == 1:
        return []
    lines = lines_of(problem)
    return lines.plans(problem, min(lines.clear, most), 0) if lines.clear > 1 else []


def start_after(problem: Problem, fit: Fit) -> Start:
    """Find where one more term should begin; among many features, also look in those in use."""
    found = [plan.direction for plan in fit.plans if len(plan.columns)]
    R = residuals_of(problem, fit)
    start = best_start(problem.rows, problem.geometry, R, problem.outputs, found)
    used = np.any(found, axis=0)
    if len(start.direction) <= WIDE or not used.any() or used.all():
        return start

    rows = problem.rows._replace(X=problem.rows.X[:, used])  # idle features blur the moments
    within = best_start(rows, geometry_of(rows), R, problem.outputs, [a[used] for a in found])
    if within.gain <= start.gain + da.TIE_GAP:
        return start
    direction = np.zeros(len(used))
    direction[used] = within.direction
    return within._replace(direction=direction)


def plan_from(problem: Problem, start: Start) -> Plan:
    """Plan the term that begins at a start."""
    return new_plan(problem, start.direction, start.loading, start.intervals)


def needed_gain(problem: Problem, fit: Fit) -> float:
    """Find what a step function of a fit's residuals must gain, to show a term."""
    return problem.least_gain(problem.deviance(fit.output))


def shows_a_term(problem: Problem, fit: Fit) -> bool:
    """Tell whether the best start on a fit's residuals gains enough to pay for a term."""
    return start_after(problem, fit).gain > needed_gain(problem, fit)


def grown(problem: Problem, fit: Fit, plans: list[Plan], passing: bool = False) -> Refined:
    """Add terms to a fit, and refine them all."""
    start = fit._replace(noise=problem.noise(problem.deviance(fit.output)))
    return refine(problem, start, fit.plans + plans, passing)


# How many terms

FEW_TERMS = 3  # beyond one for each output: up to here, a search outlasts a term that does not pay
BATCH = 6  # terms, for each further one that is added at the same time: large fits are dear
MAX_COEFFICIENTS = 1000  # of all curves, past which no term is added: a step costs their square
LINE_UNKNOWNS = 1000  # up to which the linear model has all its terms, and not only the clear ones
BENT_DF = 0.5  # that a feature's own curve must use, to stay
PARALLEL = 0.99  # two projections with this correlation can share a curve
PARALLEL_FAVOUR = 0.1  # of the score, for sharing one: a kink is one ridge, not two
FAR_FAVOUR = 0.01  # of the score, for a far feature's own term: its few rows hardly show in it


def score(problem: Problem, judged: Judged) -> float:
    """Estimate the deviance on new rows, and add a price for each term."""
    plans = judged.fit.plans
    error = problem.deviance(judged.left_out)
    promised = problem.deviance(judged.left_out + judged.influence)
    error += judged.search_cost * max(error - promised, 0)
    error += max(problem.deviance(judged.fit.output) - promised, 0)  # a step fell short
    error += 2 * len(plans) * problem.noise(error)
    exact = EXACT * problem.null / (problem.rows.size * problem.outputs)
    error += exact * (max(judged.linearised.df.sum(), 0) + len(plans)) + JITTER  # eq:score

    bent = sum(plan.intervals > 1 for plan in plans)
    searched = sum(plan.searched for plan in plans)
    price = bent - searched + max(searched, searched**2 / (3 * problem.outputs))
    return float(error * math.exp(problem.least_gain(error) * price))  # eq:price


class Tried(NamedTuple):
    """A fit that a search has scored."""

    figure: float  # its score, relative to the constant's deviance
    model: sm.Sum  # on the table's features


class Search(NamedTuple):
    """The state of a search on one set of rows."""

    problem: Problem
    best: Judged
    kept: Tried  # the same fit
    others: list[Tried]


def tried(problem: Problem, fit: Fit, figure: float) -> Tried:
    """Note a fit with its figure."""
    terms = [t._replace(direction=problem.on_features(t.direction)) for t in plain(fit.terms)]
    return Tried(figure=figure, model=sm.Sum(intercept=fit.intercept, terms=terms))


def search_from(problem: Problem, judged: Judged) -> Search:
    """Begin a search at a fit."""
    kept = tried(problem, judged.fit, score(problem, judged) / problem.null)
    return Search(problem=problem, best=judged, kept=kept, others=[])


def compared(search: Search, rival: Judged, favour: float = 0) -> Search:
    """Score a fit beside the best one, under the present loss, and keep the better."""
    problem = search.problem
    ratio = score(problem, rival) / score(problem, search.best) / (1 + favour)
    new = tried(problem, rival.fit, ratio * search.kept.figure)
    if ratio < 1 - da.TIE_GAP:
        return Search(problem=problem, best=rival, kept=new, others=[*search.others, search.kept])
    return search._replace(others=[*search.others, new])


def at_limit(fit: Fit) -> bool:
    """Tell whether one more term would make a step too costly."""
    if not fit.terms:
        return False
    coefficients = sum(len(term.coef) for term in fit.terms)
    unknowns = spans_of(fit.terms)[-1].stop + len(fit.plans[0].direction) + CURVE_UNKNOWNS
    return coefficients > MAX_COEFFICIENTS or unknowns > lin.MAX_UNKNOWNS


def next_plans(problem: Problem, fit: Fit) -> list[Plan]:
    """Plan the terms that a fit tries next: one, or for a large fit also others that show."""
    plans = [] if fit.terms else first_plans(problem, problem.outputs)
    plans = plans or [plan_from(problem, start_after(problem, fit))]
    for _ in range(len(fit.terms) // BATCH):
        rough, deviance = first_curves(problem, fit, fit.plans + plans)
        start = start_after(problem, rough)
        if start.gain <= problem.least_gain(deviance):
            break
        plans.append(plan_from(problem, start))
    return plans


def forward(search: Search) -> Search:
    """Add terms while they pay, alone or in pairs."""
    latest = search.best.fit
    while not at_limit(latest):
        K = len(search.best.fit.terms)
        patience = 2 if search.problem.outputs + FEW_TERMS > K else 1
        if len(latest.terms) >= K + patience:
            break
        problem = search.problem.adapted(search.best.left_out)
        larger = judge(problem, grown(problem, latest, next_plans(problem, latest)))
        search = compared(search._replace(problem=problem), larger)
        latest = larger.fit
    return search


def without_weakest(problem: Problem, fit: Fit) -> tuple[list[Plan], float]:
    """Drop the term that varies least. A parallel one takes its finer knots, and earns a favour."""
    g = fit.curves.T - problem.rows.mean(fit.curves.T)
    plans = fit.plans
    weakest = plans.pop(int(np.argmin(problem.rows.mean(g * g))))
    favour = 0.0
    for k, plan in enumerate(plans):
        correlation = plan.direction @ problem.geometry.covariance @ weakest.direction
        if abs(correlation) > PARALLEL and 1 < plan.intervals < weakest.intervals:
            stiffness = min(plan.stiffness, weakest.stiffness)
            plans[k] = plan._replace(intervals=weakest.intervals, stiffness=stiffness)
            favour = PARALLEL_FAVOUR
    return plans, favour


def backward(search: Search) -> Search:
    """Drop terms while that lowers the score."""
    problem = search.problem
    while len(search.best.fit.terms) > 1:
        fit = search.best.fit
        plans, favour = without_weakest(problem, fit)
        smaller = judge(problem, refine(problem, fit, plans))
        search = compared(search, smaller, favour)
        if search.best is not smaller:
            break
    return search


def with_far_features_apart(search: Search) -> Search:
    """Give a line of its own to each feature that throws a few rows far along a searched curve."""
    problem = search.problem
    axes = problem.geometry.axes()
    mostly_far = problem.geometry.covariance.diagonal() < 1 / 2  # of the feature's variance
    extents = np.where(mostly_far, np.abs(problem.rows.X).max(axis=0), 0)
    while searched := [plan for plan in search.best.fit.plans if plan.searched]:
        leaps = np.abs([plan.direction for plan in searched]) * extents  # eq:far-feature
        k, j = divmod(int(leaps.argmax()), len(extents))
        if leaps[k, j] <= FAR_VALUE / 2:
            break
        extents[j] = 0  # so that it is tried once
        fit = search.best.fit
        plans = [without_column(problem, plan, j) for plan in fit.plans]
        plans.append(new_plan(problem, axes[j], searched[k].loading, intervals=1, moves=False))
        apart = judge(problem, refine(problem, fit, plans))
        search = compared(search, apart, FAR_FAVOUR)
        if search.best is not apart:
            break
    return search


def without_column(problem: Problem, plan: Plan, j: int) -> Plan:
    """Take a feature out of a searched term, unless it is the term's last."""
    if not plan.searched or len(plan.columns) == 1:
        return plan
    plan = with_columns(
        plan, np.isin(np.arange(len(plan.direction)), plan.columns[plan.columns != j])
    )
    return plan._replace(direction=problem.geometry.normalised(lin.unit(plan.direction[None]))[0])


def linear_model(problem: Problem, lines: Lines) -> Judged:
    """Fit straight terms, each under one ridge: ridge regression, or its form for another loss."""
    count = max(lines.clear, LINE_UNKNOWNS // problem.rows.X.shape[1], 1)
    plans = lines.plans(problem, count, intervals=1)
    return judge(problem, grown(problem, constant_fit(problem).fit, plans))


def own_curve_plans(problem: Problem, fit: Fit) -> list[Plan]:
    """Plan curves for single features: at first for all of a few, and else for those that show."""
    R = residuals_of(problem, fit)
    steps = best_steps(problem.rows, R, problem.outputs, problem.geometry.axis_bins)
    wanted = steps.levels > 2
    if wanted.sum() > TRIED_FEATURES or not is_linear(fit.terms):
        wanted &= steps.gains > needed_gain(problem, fit)
    for plan in fit.plans:
        if plan.intervals > 1:
            wanted &= plan.direction == 0
    order = np.argsort(-steps.gains, kind="stable")
    axes = problem.geometry.axes()
    plans = []
    for j in order[wanted[order]][:TRIED_FEATURES]:
        plan = new_plan(problem, axes[j], steps.loading(j), int(steps.filled[j]), moves=False)
        plans.append(plan._replace(intervals=min(plan.intervals, int(steps.levels[j]))))
    return plans


def is_line_or_bent(term: JointTerm, noise: float) -> bool:
    """Tell whether a term has its place in the additive model."""
    bends = term.coef[2:]
    df = term.plan.stiffness * float(bends @ bends) / noise  # eq:bent
    return term.plan.intervals == 1 or df > BENT_DF


def additive_model(problem: Problem, line: Judged) -> Judged:
    """Give features curves of their own beside the linear model, in rounds, while that pays."""
    best = line
    while not at_limit(best.fit) and (plans := own_curve_plans(problem, best.fit)):
        refined = grown(problem, best.fit, plans)
        fit = refined.fit
        kept = [term.plan for term in fit.terms if is_line_or_bent(term, fit.noise)]
        if len(kept) <= len(best.fit.terms):
            break
        if len(kept) < len(fit.terms):
            refined = refine(problem, fit, kept)
        curved = judge(problem, refined)
        if score(problem, curved) >= score(problem, best):
            break
        best = curved
    return best


def with_lines_bent(search: Search) -> Search:
    """Try curves in the place of straight terms, since more rows can show a bend."""
    problem = search.problem
    fit = search.best.fit
    if all(plan.intervals > 1 for plan in fit.plans):
        return search
    plans = [
        plan if plan.intervals > 1 else new_plan(problem, plan.direction, plan.loading)
        for plan in fit.plans
    ]
    return compared(search, judge(problem, refine(problem, fit, plans)))


def search_of_any_size(sampler: Sampler, loss: Loss) -> Search:
    """Compare the pursuit with the additive model, go on in larger samples, and drop idle terms."""
    counts = sampler.counts()
    problem = sampler.problem(counts[0], loss)
    problem = problem.adapted(problem.constant[None])
    search = search_from(problem, constant_fit(problem))
    lines = lines_of(problem)
    line = linear_model(problem, lines)
    cheap = lines.clear <= FEW_TERMS  # or a pursuit would open with many curves
    pursued = cheap or shows_a_term(problem, line.fit)
    if pursued:
        search = compared(forward(search), additive_model(problem, line))
    else:
        search = compared(search, line)

    for count in counts[1:]:
        fit = search.best.fit
        optional = count != counts[1]
        if optional and count * len(search.best.linearised.df) ** 2 > SEARCH_WORK:
            break
        problem = sampler.problem(count, search.problem.loss, fit)
        fit = carried(problem, fit)
        if optional and not shows_a_term(problem, fit):
            break
        if fit.terms:
            best = judge(problem, refine(problem, fit, fit.plans))
        else:
            best = constant_fit(problem)
        search = search_from(problem, best)
        if pursued or shows_a_term(problem, best.fit):
            search = forward(with_lines_bent(search))
    return backward(with_far_features_apart(search))


def search_of_given_size(sampler: Sampler, loss: Loss, size: int) -> Search:
    """Add the terms that show in a first sample, and the others in a second."""
    counts = sampler.counts()[:2]
    problem = sampler.problem(counts[0], loss)
    fit = constant_fit(problem).fit
    for count in counts:
        if count != counts[0]:
            if len(fit.terms) == size and count == len(sampler.table.w):
                break  # the last step sees these rows anyway
            problem = sampler.problem(count, problem.loss, fit)
            fit = carried(problem, fit)
            if fit.terms:
                refined = refine(problem, fit, fit.plans, passing=len(fit.terms) < size)
                fit = refined.fit
        while len(fit.terms) < size:
            problem = problem.adapted(fit.output)
            plans = [] if fit.terms else first_plans(problem, size)
            if not plans:
                start = start_after(problem, fit)
                shows = start.gain > needed_gain(problem, fit)
                if not shows and count != counts[-1]:
                    break
                plans = [plan_from(problem, start)]
            refined = grown(problem, fit, plans, passing=len(fit.terms) + len(plans) < size)
            fit = refined.fit
    if len(problem.rows.w) == len(sampler.table.w):
        return search_from(problem, judge(problem, refined))
    problem = problem.on(sampler.table)
    return search_from(problem, last_step(problem, refined))


# Large and wide tables

FIRST_SAMPLE = 2000  # rows: strong terms show in so many
SAMPLE_ROWS_PER_FEATURE = 50  # at least: enough to find a direction
SAMPLE_GROWTH = 5  # so that the samples before the last cost little beside it
SEARCH_WORK = 1e9  # rows times squared unknowns: from the third sample on, no step may cost more
VIEW_COLUMNS = 20  # rows for each column in a narrow view: enough to find a curve
VIEW_COMPONENTS = 5  # rows for each principal component in it


def pose(
    rows: da.Rows, table: da.Rows, loss: Loss, options: Options, view: Array | None = None
) -> Problem:
    """Pose the fit on a table or a sample of it, perhaps through a view."""
    X = rows.X if view is None else rows.X @ view
    rows = rows._replace(X=np.asfortranarray(X), Y=np.asfortranarray(rows.Y))
    constant = loss.constant(table.mean(table.Y))
    return Problem(
        rows=rows,
        geometry=geometry_of(rows),
        loss=loss,
        options=options,
        constant=constant,
        null=float(rows.w @ loss.deviances(rows.Y, constant[None])) + JITTER,
        table_size=table.size,
        view=view,
        screened=max(table.X.shape[1] / X.shape[1], 1),
    )


def row_order(rows: da.Rows) -> Index:
    """Order the rows by a number that no reordering, sign or unit of the columns can change."""
    Y = rows.Y - rows.mean(rows.Y)
    slopes = Y.T * rows.w @ rows.X / rows.size  # (q, p)
    lean = (slopes @ rows.X.T * Y.T).sum(axis=0)
    return np.argsort(np.sqrt(da.squared_lengths(rows.X)) + np.pi * lean)  # eq:row-order


def draw(order: Index, weights: Array, count: int) -> Index:
    """Pick rows at even steps of their cumulative weight."""
    total = np.cumsum(weights[order])
    return order[total.searchsorted((np.arange(count) + 1 / np.pi) * (total[-1] / count))]


def sample(table: da.Rows, R: Array, order: Index, count: int) -> da.Rows:
    """Sample the rows, half by their weight and half by their pull on a linear fit."""
    pulls = np.sqrt(da.squared_lengths(R) * (1 + da.squared_lengths(table.X))) + da.ROUNDING
    chance = count / 2 * table.w * (1 / table.size + pulls / (table.w @ pulls))  # eq:sample
    drawn = np.unique(draw(order, chance, count))
    w = table.w[drawn] / np.minimum(chance[drawn], 1)
    size = min(da.effective_size(w, R[drawn], np.arange(len(drawn))), table.size)
    return table.part(drawn)._replace(w=w, counted=np.zeros(len(w), bool)).resized(size)


class Sampler(NamedTuple):
    """Poses the fit on growing samples of a table."""

    table: da.Rows
    view: Array | None
    order: Index
    options: Options

    def counts(self) -> list[int]:
        """List the numbers of rows to draw. The last is the whole table."""
        n, p = self.table.X.shape
        counts = [max(FIRST_SAMPLE, SAMPLE_ROWS_PER_FEATURE * p)]
        while 2 * counts[-1] < n:
            counts.append(SAMPLE_GROWTH * counts[-1])
        return [*counts[:-1], n]

    def problem(self, count: int, loss: Loss, fit: Fit | None = None) -> Problem:
        """Pose the fit on so many rows, drawn by what an earlier fit or the constant leaves."""
        rows = self.table
        if count < len(rows.w):
            F = loss.constant(rows.mean(rows.Y))[None]
            if fit is not None:
                F = sm.output(fit.intercept, plain(fit.terms), rows.X)
            rows = sample(rows, loss.expand(rows.Y, F)[0], self.order, count)
        return pose(rows, self.table, loss, self.options, self.view)


def reaching(terms: list[JointTerm], X: Array) -> list[JointTerm]:
    """Let the curves go on straight to other rows, and beyond."""
    return [term._replace(basis=term.basis.reaching(X @ term.plan.direction)) for term in terms]


def carried(problem: Problem, fit: Fit) -> Fit:
    """Take a fit to another sample's rows."""
    if not fit.terms:
        return constant_fit(problem).fit
    terms = reaching(fit.terms, problem.rows.X)
    return evaluated(terms, fit.intercept, fit.noise, locate(terms, problem.rows.X))


def stepped(terms: list[JointTerm], step: Array) -> list[JointTerm]:
    """Add a step to the terms' unknowns, on the same knots."""
    moved = []
    for term, turn, span in zip(terms, turns_of(terms, step), spans_of(terms), strict=True):
        plan = term.plan._replace(direction=term.plan.direction + turn)
        moved.append(term._replace(plan=plan, coef=term.coef + step[span][: len(term.coef)]))
    return moved


def last_step(problem: Problem, sampled: Refined | Judged) -> Judged:
    """Take one Gauss-Newton step on all rows from a sample's fit, a block of rows at a time."""
    table = problem.rows
    loss = problem.loss
    fit = sampled.fit
    if not fit.terms:
        return constant_fit(problem)
    start = reaching(fit.terms, table.X)
    d = spans_of(start)[-1].stop
    gram = np.zeros((d, d))
    gradient = np.zeros(d)
    F = np.empty_like(table.Y)
    for block in da.row_blocks(len(F), sm.EVALUATED_ROWS):
        rows = table.part(block)
        part = evaluated(start, fit.intercept, fit.noise, locate(start, rows.X))
        expansion = expand(loss, part, rows, *loss.expand(rows.Y, part.output))
        gram += expansion.gram
        gradient += expansion.gradient
        F[block] = part.output
    linearised = linearise(problem, fit, Expansion(gram=gram, gradient=gradient))

    terms = start
    to_beat = problem.deviance(F)
    for step_size in lin.STEP_SIZES:
        trial = stepped(start, step_size * linearised.step)  # eq:last-step
        output = sm.output(fit.intercept, plain(trial), table.X)
        if problem.deviance(output) < to_beat:
            terms = trial
            F = output
            break

    R, h = loss.expand(table.Y, F)
    curvature = (table.w @ loss.hessian_diagonal(h)).mean() * R.shape[1]
    influence = linearised.df.sum() / curvature * R  # eq:mean-influence
    return Judged(
        fit=fit._replace(terms=terms, output=F),
        left_out=F - influence,
        influence=influence,
        search_cost=search_cost(problem, start, linearised.df),
        expanded=start,
        linearised=linearised,
        n_iter=sampled.n_iter,
        converged=sampled.converged,
    )


def views(table: da.Rows) -> tuple[Array, Array]:
    """Find a narrow view of a wide table, for curves, and a complete one, for a line."""
    n, p = table.X.shape
    w = table.w / table.size
    R = w[:, None] * (table.Y - table.mean(table.Y))
    folded = da.standardise(np.abs(table.X), w)[0]
    telling = da.squared_lengths(table.X.T @ R) + da.squared_lengths(folded.T @ R)  # eq:view
    best = np.argsort(-telling, kind="stable")[: n // VIEW_COLUMNS + 1]
    picked = np.arange(p)[:, None] == best

    _, deviations, components = np.linalg.svd(np.sqrt(w)[:, None] * table.X, full_matrices=False)
    rank = max(np.sum(deviations**2 > JITTER), 1)
    leading = components[:rank].T / np.maximum(deviations[:rank], JITTER)  # to the variance 1
    return np.hstack([picked, leading[:, : n // VIEW_COMPONENTS + 1]]), components[:rank].T


def or_complete_line(search: Search, table: da.Rows, view: Array) -> Search:
    """Compare the fit in a narrow view with the linear model of all the columns."""
    problem = pose(table, table, search.problem.loss, search.problem.options, view)
    problem = problem._replace(screened=1)
    line = linear_model(problem, lines_of(problem))
    both = compared(search._replace(problem=problem), line)
    return both if both.best is line else both._replace(problem=search.problem)


# The outcome, and its standard errors

PLAUSIBLE = 200.0  # observations' worth of score: a rival within it is not ruled out


def plain(terms: list[JointTerm]) -> list[sm.Term]:
    """Write terms down without their shapes and penalties."""
    return [sm.Term(term.plan.direction, term.curve, term.plan.loading) for term in terms]


def difference(new: sm.Sum, old: sm.Sum) -> sm.Sum:
    """Write down how one fit differs from another."""
    negated = [term._replace(loading=-term.loading) for term in old.terms]
    return sm.Sum(intercept=new.intercept - old.intercept, terms=new.terms + negated)


def rivals_of(search: Search, sampled: bool) -> list[sm.Sum]:
    """List how each fit that scored nearly as well differs from the best."""
    kept = search.kept
    observations = search.problem.rows.size * search.problem.outputs
    fewest = len(kept.model.terms) if sampled else 0  # all the rows will confirm a sample's terms
    return [
        difference(fit, kept.model)
        for figure, fit in search.others
        if observations * math.log(figure / kept.figure) < PLAUSIBLE and len(fit.terms) >= fewest
    ]


class Posterior(NamedTuple):
    """The uncertainty of a joint fit. It holds no row of the data."""

    terms: list[JointTerm]  # where it was linearised
    view: Array | None
    inverse: Array  # (d, d)
    deviations: Array  # (K,) of the noise that each term sees
    loading_covariances: Array  # (q, K + 1, K + 1); zero if the curves' constants do that job
    redrawn: sm.Sum  # how the user's fit differs from this one; with no terms if it does not
    rivals: list[sm.Sum]  # how other fits that the data would allow do

    def seen(self, Z: Array) -> Array:
        """Look at standardised features through the view."""
        return Z if self.view is None else Z @ self.view

    def variances(self, Z: Array, readout: Array) -> Array:
        """Find the variance of ``F @ readout`` on a block of standardised features (n, p)."""
        X = self.seen(Z)
        g = np.array(
            [*(term.curve(X @ term.plan.direction) for term in self.terms), np.ones(len(X))]
        )
        by_output = np.array([(Q @ g * g).sum(axis=0) for Q in self.loading_covariances])
        variances = by_output.T @ readout**2
        if not self.terms:
            return variances

        spans = spans_of(self.terms)
        V = self.deviations[:, None] * loadings_of(self.terms) @ readout
        for block, D in design_blocks(self.terms, locate(self.terms, X), X):
            for span, v in zip(spans, V, strict=True):
                products = self.inverse[:, span] @ D[span] * D  # (d, rows)
                covariances = np.array([products[other].sum(axis=0) for other in spans])
                variances[block] += covariances.T @ V * v  # eq:standard-error
        return variances

    def errors(self, Z: Array, readout: Array) -> Array:
        """Find the standard error of ``F @ readout`` on standardised features (n, p)."""
        variances: Array = np.empty((len(Z), readout.shape[1]))
        for block in da.row_blocks(len(Z), sm.EVALUATED_ROWS):
            variances[block] = self.variances(Z[block], readout)
        variances += (sm.output(*self.redrawn, Z) @ readout) ** 2
        for rival in self.rivals:
            variances = np.maximum(variances, (sm.output(*rival, Z) @ readout) ** 2)  # eq:rivals
        return np.sqrt(np.maximum(variances, 0))

    def band(self, k: int, Z: Array, readout: Array) -> Array:
        """Find the standard error of curve k about its mean over these rows, on its main output."""
        term = self.terms[k]
        shapes = term.basis.at(*locate([term], self.seen(Z))[0])
        shapes -= shapes.mean(axis=1, keepdims=True)
        span = spans_of(self.terms)[k]
        covariance = self.inverse[span, span][: len(shapes), : len(shapes)]
        variance = np.abs((covariance @ shapes * shapes).sum(axis=0))
        return self.deviations[k] * np.abs(term.plan.loading @ readout).max() * np.sqrt(variance)


def posterior_of(search: Search, rivals: list[sm.Sum]) -> Posterior:
    """Gather what standard errors need."""
    problem = search.problem
    best = search.best
    rows = problem.rows
    terms = best.fit.terms
    noise = np.full(rows.Y.shape[1], problem.noise(problem.deviance(best.left_out)))
    R, h = problem.loss.expand(rows.Y, best.left_out)
    if not problem.loss.tied:  # each output has its own share of it
        squares = rows.w @ R**2
        noise *= squares / (squares.mean() + da.TINY)

    covariances = np.zeros((len(noise), len(terms) + 1, len(terms) + 1))
    if problem.outputs > 1 or not terms:
        curves = [term.curve(rows.X @ term.plan.direction) for term in terms]
        matrices = loading_matrices(
            problem, np.array([*curves, np.ones(len(R))]), h, best.fit.noise
        )
        free = 1 - 1 / problem.outputs if terms else 1  # a curve has its loading's length
        covariances += free * noise[:, None, None] * np.linalg.inv(matrices)
    return Posterior(
        terms=best.expanded,
        view=problem.view,
        inverse=best.linearised.inverse,
        deviations=np.sqrt([term.plan.loading**2 @ noise for term in terms]),
        loading_covariances=covariances,
        redrawn=sm.Sum(intercept=np.zeros(len(noise)), terms=[]),
        rivals=rivals,
    )


class Course(NamedTuple):
    """How a search went."""

    scores: dict[int, float]  # the lowest of each size on the last rows searched; a constant has 1
    n_iter: int  # of the fit that was kept
    converged: bool
    additive: bool  # whether that is the additive model
    narrow: int | None  # the size of a narrow view
    limited: bool  # whether the limit of unknowns ended it


class Expected(NamedTuple):
    """A mean loss on new rows, or its root."""

    error: Array  # of the fit
    noise: Array  # of the truth


class JointFit(NamedTuple):
    """The outcome of the joint fit, on the table's standardised features."""

    rows: da.Rows
    loss: Loss  # as it was last adapted
    intercept: Array  # (q,)
    terms: list[sm.Term]
    output: Array  # (n, q) of the joint fit's own curves, even if others take their place
    left_out: Array  # (n, q) likewise
    influence: Array  # (n, q) of each row on its own output
    search_cost: float
    redrawing: Array  # (n, q) how far another smoother has moved that output, or (1, q) zeros
    posterior: Posterior
    course: Course

    def with_terms(self, terms: list[sm.Term]) -> JointFit:
        """Put other terms in the place of the fit's own."""
        redrawn = difference(sm.Sum(self.intercept, terms), sm.Sum(self.intercept, self.terms))
        posterior = self.posterior._replace(redrawn=redrawn)
        return self._replace(
            terms=terms, redrawing=sm.output(*redrawn, self.rows.X), posterior=posterior
        )

    def expected(self, losses: Callable[[Array, Array], Array]) -> Expected:
        """Estimate the mean of some losses of Y and F on new rows."""
        rows = self.rows
        signs = (1, -1) if self.redrawing.any() else (0,)  # a redrawing is error, either way

        def mean_loss(F: Array) -> Array:
            means = [rows.mean(losses(rows.Y, F + sign * self.redrawing)) for sign in signs]
            return np.mean(means, axis=0)

        left_out = mean_loss(self.left_out)
        optimism = np.maximum(left_out - mean_loss(self.left_out + self.influence), 0)
        error = left_out + self.search_cost * optimism  # eq:expected
        return Expected(error=error, noise=left_out - optimism / 2)


def with_mean_one(fit: JointFit) -> JointFit:
    """Shift a fit under the Poisson loss, so that its means add up to the y of its rows."""
    shift = -np.log(fit.rows.mean(safe_exp(fit.output + fit.redrawing)))
    return fit._replace(intercept=fit.intercept + shift)


def outcome(search: Search, table: da.Rows, rivals: list[sm.Sum]) -> JointFit:
    """Write down the best fit of a search that has seen all the rows."""
    problem = search.problem
    best = search.best
    terms = []
    for (plan, basis, coef), span in zip(best.fit.terms, spans_of(best.expanded), strict=True):
        direction = problem.on_features(plan.direction)
        rises = np.diff(coef @ basis.values)
        turns = np.sum(rises[1:] * rises[:-1] < 0)  # a curve that is much shrunk still shows them
        df = 2 + max(best.linearised.df[span][2 : len(coef)].sum(), turns)
        curve = basis.curve(coef, float(df))
        terms.append(sm.Term(direction=direction, curve=curve, loading=plan.loading))

    chosen = problem.options.size is None
    narrow = problem.rows.X.shape[1] if problem.screened > 1 else None
    searched = any(plan.searched for plan in best.fit.plans)
    highest_first = sorted([search.kept, *search.others], key=lambda each: -each.figure)
    course = Course(
        scores={len(fit.terms): figure for figure, fit in highest_first},
        n_iter=best.n_iter,
        converged=best.converged,
        additive=chosen and bool(terms) and not searched and not narrow,
        narrow=narrow,
        limited=chosen and at_limit(best.fit),
    )
    return JointFit(
        rows=table,
        loss=problem.loss,
        intercept=best.fit.intercept,
        terms=terms,
        output=best.fit.output,
        left_out=best.left_out,
        influence=best.influence,
        search_cost=best.search_cost,
        redrawing=np.zeros((1, len(best.fit.intercept))),
        posterior=posterior_of(search, rivals),
        course=course,
    )
