"""Smoothers: fit a curve to one variable. Read ``smooth`` and ``fit_curve`` first.

Part of ppr-ref 3.0.0. A comment ``eq:<name>`` cites the equation of that name in FORMULAS.tex.

Sizes: n rows, M intervals between knots, m shapes.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return, no-redef"

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if __package__:
    from . import data_ref as da
else:
    import data_ref as da

Array = da.Array
Index = da.Index
Smoother = Callable[[Array, Array, Array], "Curve"]  # from z, y and weights

MODES = ("spline", "rbf", "local_linear", "supersmoother")
BASIS_MODES = ("spline", "rbf")  # the others fit a line in a window


@da.allows_underflow
def smooth(
    z: ArrayLike,
    y: ArrayLike,
    *,
    mode: str = "spline",
    span: float | str = "auto",
    weights: ArrayLike | None = None,
) -> Curve:
    """Fit a smooth curve to y against z. It holds its end values outside the data.

    Parameters
    ----------
    z, y : array_like, shape (n,)
    mode : {"spline", "rbf", "local_linear", "supersmoother"}
    span : float in (0, 1] or "auto"
        The share of the data in a window, or the matching degrees of freedom for "spline" and
        "rbf". Larger is smoother. "auto", or "cv", lets the data choose.
    weights : array_like, shape (n,), optional
        A weight of 2 equals the point given twice.
    """
    check_smoother(mode, span)
    z = da.as_numbers("z", z, (1,))
    y = da.as_targets(y, len(z), (1,))
    w = da.as_weights("weights", weights, len(z))
    table = da.prepare(z[:, None], y[:, None], w, wild_apart=mode in BASIS_MODES)
    z = table.rows.X[:, 0]
    y = table.rows.Y[:, 0]
    _, curve = da.recounted(
        table,
        fit=lambda rows: fit_curve(z, y, rows.w, rows.size, mode, span),
        residuals=lambda curve: (y - curve(z))[:, None],
    )
    curve = curve.bounded(curve(z)).rescaled(offset=table.y_centre[0], gain=table.y_scale[0])
    if not z.any():
        return curve  # it is flat, and a huge z would round its knots together
    return curve.rescaled(shift=table.units.centre[0], stretch=table.units.scale[0])


def check_smoother(mode: object, span: object, prefix: str = "") -> None:
    """Check a smoother's name and span."""
    da.require(mode in MODES, f"{prefix}mode must be one of {MODES}; got {mode!r}.")
    valid = 0 < float(span) <= 1 if isinstance(span, Real) else span in ("auto", "cv")
    da.require(valid, f"{prefix}span must be in (0, 1], or 'auto' (also 'cv'); got {span!r}.")


def fit_curve(z: Array, y: Array, w: Array, size: float, mode: str, span: float | str) -> Curve:
    """Smooth checked data that counts as `size` observations, with z and y on a scale near 1."""
    w = w * (size / w.sum())
    if all_tied(z):
        return flat_curve(w @ y / size)
    if mode in BASIS_MODES:
        return basis_curve(z, y, w, size, mode, span)
    return window_curve(z, y, w, size, mode, span)


def all_tied(z: Array) -> bool:
    """Tell whether z has one value, up to rounding."""
    return bool(z.max() - z.min() <= da.TIE_GAP * len(z))


def sorted_by_z(z: Array, y: Array, w: Array) -> tuple[Array, Array, Array, Index]:
    """Sort the points, and find where each run of tied z starts."""
    order = np.argsort(z)
    starts = np.flatnonzero(np.diff(z[order], prepend=-np.inf) > da.TIE_GAP)
    return z[order], y[order], w[order], starts


# Curves

# Rows: the left value and slope, then the right ones. Columns: their weights in powers of t.
HERMITE = np.array([[1.0, 0, -3, 2], [0, 1, -2, 1], [0, 0, 3, -2], [0, 0, -1, 1]])
EVALUATED_ROWS = 10_000  # at a time, so that memory does not grow with the rows


def locate(knots: Array, z: Array) -> tuple[Index, Array]:
    """Find each point's interval j, and its place t in that, from 0 to 1."""
    passed = (knots[1:-1, None] <= z).view(np.uint8)  # to count is faster than a binary search
    j = passed.sum(axis=0, dtype=np.min_scalar_type(len(knots))).astype(np.intp)
    inside = np.minimum(np.maximum(z, knots[0]), knots[-1])
    return j, (inside - knots[j]) / (knots[1:] - knots[:-1])[j]


@dataclass(frozen=True, eq=False)
class Curve:
    """A piecewise cubic through values and slopes at two or more increasing knots.

    Call it for values, and ``slope`` for derivatives. It is constant outside its knots.
    """

    knots: Array
    values: Array
    slopes: Array
    df: float  # degrees of freedom of the fit, the constant included

    def __call__(self, z: ArrayLike) -> Array:
        """Evaluate the curve."""
        return self._evaluate(da.as_numbers("z", z), derivative=False)

    def slope(self, z: ArrayLike) -> Array:
        """Evaluate the derivative."""
        z = da.as_numbers("z", z)
        inside = (self.knots[0] <= z) & (z <= self.knots[-1])
        return np.where(inside, self._evaluate(z, derivative=True), 0.0)[()]

    def _evaluate(self, z: Array, derivative: bool) -> Array:
        points = z.ravel()
        result = np.empty(z.size)
        for rows in da.row_blocks(z.size, EVALUATED_ROWS):
            result[rows] = self.at(*locate(self.knots, points[rows]), derivative)
        return result.reshape(z.shape)[()]

    def at(self, j: Index, t: Array, derivative: bool = False) -> Array:
        """Evaluate the curve or its derivative at located points."""
        width = self.knots[1:] - self.knots[:-1]
        ends = self.values[:-1], width * self.slopes[:-1], self.values[1:], width * self.slopes[1:]
        cubics = HERMITE.T @ np.array(ends)  # (4, M) in powers of t
        if derivative:
            c = (cubics / width).take(j, axis=1)
            return c[1] + t * (2 * c[2] + 3 * t * c[3])
        c = cubics.take(j, axis=1)
        return c[0] + t * (c[1] + t * (c[2] + t * c[3]))  # eq:curve

    def rescaled(
        self, *, shift: float = 0, stretch: float = 1, offset: float = 0, gain: float = 1
    ) -> Curve:
        """Make the curve h with h(shift + stretch z) = offset + gain g(z)."""
        knots, i = np.unique(shift + stretch * self.knots, return_index=True)
        values = offset + gain * self.values[i]
        return Curve(knots=knots, values=values, slopes=gain / stretch * self.slopes[i], df=self.df)

    def bounded(self, fitted: Array) -> Curve:
        """Keep the curve within reach of the values that it takes on the training rows.

        Each cubic lies among its end values and the points a third of the way along its end
        tangents. So clipping those bounds it, and changes only a piece that swings widely.
        """
        reach = da.REACH * np.ptp(fitted) + da.ROUNDING
        low = fitted.min() - reach
        high = fitted.max() + reach
        knots = self.knots.copy()
        f = np.clip(self.values, low, high)
        s = self.slopes.copy()
        for end, inner in ((0, 1), (-1, -2)):  # a straight end stops where it meets a bound
            if f[end] != self.values[end] and f[end] != f[inner]:
                knots[end] += (f[end] - self.values[end]) / s[end]
        third = np.diff(knots) / 3
        s[:-1] = np.clip(s[:-1], (low - f[:-1]) / third, (high - f[:-1]) / third)  # eq:bounded
        s[1:] = np.clip(s[1:], (f[1:] - high) / third, (f[1:] - low) / third)
        return Curve(knots=knots, values=f, slopes=s, df=self.df)


def flat_curve(level: float) -> Curve:
    """Make a constant."""
    return Curve(knots=np.array([-1.0, 1]), values=np.full(2, level), slopes=np.zeros(2), df=1.0)


# Curves along directions


class Term(NamedTuple):
    """A curve along a direction among p features, with its loading on q outputs."""

    direction: Array  # (p,)
    curve: Curve
    loading: Array  # (q,)

    def __call__(self, X: Array) -> Array:
        """Evaluate on features (n, p), giving shape (n, q)."""
        return np.outer(self.loading, self.curve(X @ self.direction)).T


class Sum(NamedTuple):
    """An intercept and terms."""

    intercept: Array  # (q,)
    terms: list[Term]


def output(intercept: Array, terms: list[Term], X: Array) -> Array:
    """Add up terms on features (n, p), giving shape (n, q)."""
    F = np.full((len(X), len(intercept)), intercept, order="F")
    for rows in da.row_blocks(len(X), EVALUATED_ROWS):
        for term in terms:
            F[rows] += term(X[rows])  # eq:model
    return F


# Bases, which the joint fit uses too

LEAST_MASS = 0.4  # of a stretch of rows, against its width: normal rows stay above it
MOST_MASS = 6.0  # and they stay below this
MAX_DENSITY = 1e7  # of knots, against even ones: closer values are ties
STEADY = 2.5  # half-waves, past which a bend also pays for its third derivative


def quantile_marks(z: Array, M: int) -> Array:
    """Cut the rows into 2M equal stretches, and give their 2M + 1 ends."""
    ranks = np.arange(2 * M + 1) * ((len(z) - 1) / (2 * M))
    return np.interp(ranks, np.arange(len(z)), np.sort(z))


def lay_knots(marks: Array, max_density: float = MAX_DENSITY) -> Array:
    """Lay M + 1 knots over marks: evenly, but closer where rows crowd and wider across gaps."""
    M = len(marks) // 2
    length = marks[-1] - marks[0]
    if length <= da.TIE_GAP:
        return marks[0] + np.linspace(-1, 1, M + 1)
    gaps = (marks[1:] - marks[:-1]) * (2 * M / length)  # their mean is 1
    mass = np.minimum(np.maximum(gaps, LEAST_MASS), MOST_MASS)
    total = np.zeros(2 * M + 1)
    total[1:] = np.minimum(mass, max_density * gaps).cumsum()  # eq:knots
    return np.interp(np.arange(M + 1) * (total[-1] / M), total, marks)


def cosine_bends(u: Array) -> tuple[Array, Array]:
    """Evaluate a parabola and cosines, and their derivatives, at M + 1 points from 0 to 1."""
    j = np.arange(1, len(u) - 1)[:, None]
    height = np.sqrt(2 / (1 + (j / STEADY) ** 2)) / (np.pi * j) ** 2
    values = np.vstack([(u - 0.5) ** 2 / 2, height * np.cos(np.pi * j * u)])  # eq:cosines
    derivatives = np.vstack([u - 0.5, -height * np.pi * j * np.sin(np.pi * j * u)])
    return math.sqrt(720) * values, math.sqrt(720) * derivatives  # the parabola has variance 1


def gaussian_bends(u: Array) -> tuple[Array, Array]:
    """Do the same for Gaussian bumps of halving widths, mixed down to M + 1 bends."""
    counts = [math.ceil((len(u) - 1) / 2**level) for level in range((len(u) - 2).bit_length() + 1)]
    centres = np.concatenate([np.linspace(0, 1, count + 1) for count in counts])[:, None]
    widths = 1 / np.repeat(counts, np.add(counts, 1))[:, None]
    values = 10 * widths**2 * np.exp(-(((u - centres) / widths) ** 2) / 2)  # eq:rbf
    mixing = np.linalg.qr(values)[0].T
    return mixing @ values, mixing @ (values * (centres - u) / widths**2)


@lru_cache(maxsize=32)
def shape_tables(mode: str, M: int) -> tuple[Array, Array]:
    """Tabulate the shapes' values and their rises per knot, but leave the line to be filled in."""
    u = np.linspace(0, 1, M + 1)
    values = np.array([np.ones(M + 1), np.zeros(M + 1)])
    rises = np.zeros((2, M + 1))
    if M > 1:
        bends, derivatives = gaussian_bends(u) if mode == "rbf" else cosine_bends(u)
        values = np.vstack([values, bends - bends.mean(axis=1, keepdims=True)])
        rises = np.vstack([rises, derivatives / M])
    return values, rises


class Basis(NamedTuple):
    """A constant, a line and the bends, each straight between the last two knots at either end."""

    knots: Array  # (M + 3,)
    values: Array  # (m, M + 3)
    slopes: Array  # (m, M + 3)
    steepness: Array  # (m, m) the quadratic form of a curve's mean squared slope

    def reaching(self, z: Array, margin: float = da.REACH) -> Basis:
        """Move the outer knots beyond z, by a share of its range."""
        low = min(z.min(), self.knots[1])
        high = max(z.max(), self.knots[-2])
        knots = self.knots.copy()
        knots[0] = low - margin * (high - low)
        knots[-1] = high + margin * (high - low)
        values = self.values + self.slopes * (knots - self.knots)
        return Basis(knots=knots, values=values, slopes=self.slopes, steepness=self.steepness)

    def hermite_factors(self, j: Index, t: Array) -> tuple[Index, Array]:
        """Write a curve at located points as a weighted sum of four of its values and slopes."""
        weights = HERMITE @ np.array([np.ones(len(t)), t, t * t, t * t * t])  # eq:curve
        weights[1::2] *= (self.knots[1:] - self.knots[:-1])[j]
        return j + np.array([[0], [len(self.knots)], [1], [len(self.knots) + 1]]), weights

    def at(self, j: Index, t: Array, out: Array | None = None) -> Array:
        """Evaluate every shape at located points, giving shape (m, n)."""
        entries, weights = self.hermite_factors(j, t)
        scattered = np.zeros((2 * len(self.knots), len(t)))
        scattered.ravel()[entries * len(t) + np.arange(len(t))] = weights
        return np.matmul(np.concatenate([self.values, self.slopes], axis=1), scattered, out=out)

    def curve(self, coef: Array, df: float = 0.0) -> Curve:
        """Add up the shapes with these coefficients."""
        values = coef @ self.values  # eq:basis
        return Curve(knots=self.knots, values=values, slopes=coef @ self.slopes, df=df)


def basis_on(knots: Array, mode: str) -> Basis:
    """Build the shapes on M + 1 knots, of which the end ones get doubled; M = 1 has no bends."""
    M = len(knots) - 1
    gaps = knots[1:] - knots[:-1]
    widths = np.concatenate([gaps[:1], (gaps[1:] + gaps[:-1]) / 2, gaps[-1:]])
    values, rises = map(np.copy, shape_tables(mode, M))
    values[1] = (knots - knots.sum() / (M + 1)) / (knots[-1] - knots[0])
    rises[1] = widths / (knots[-1] - knots[0])
    doubled = np.array([0, *range(M + 1), M])
    return Basis(
        knots=knots[doubled],
        values=values.take(doubled, axis=1),
        slopes=(rises / widths).take(doubled, axis=1),  # eq:shape-slopes
        steepness=rises @ rises.T / (widths @ widths),  # eq:steepness
    )


# Smoothers that are a basis with a penalty

USUAL_RATE = 8  # intervals at first, by the size's fourth root: the penalty smooths
USUAL_INTERVALS = 100  # at most, until the residuals call for more
FINER = 3  # times as many intervals at each try: all tries cost little more than the last
FINEST_INTERVALS = 1000  # the work is their cube
DETAIL_ERRORS = 3.0  # of the neighbouring residuals' correlation, that call for more
EXPLAINED = 1e-8  # of y's variance: residuals this small do not
PIVOT = 1e-7  # per unit weight: a penalty amid those tried, so that rounding spoils neither end
PENALTIES = np.logspace(13, -9, 221)  # in pivots: from a straight line to no smoothing
GCV_COST = 1.4  # per degree of freedom; at 1, GCV now and then picks a curve through the noise
TRICUBE_DF = 2 * 70 / 81  # of a local line, times its span: the kernel's height over its half-width
END_DF = 0.75  # that the two ends add to a local line's degrees of freedom, as measured
FEWEST_ROWS = 5  # in a window: R's least for the supersmoother


def gcv(squares: Array, df: Array | float, size: float) -> Array:
    """Estimate the squared error on new data by generalised cross-validation."""
    left = np.maximum(1 - GCV_COST * df / size, da.ROUNDING)
    return (squares + da.ROUNDING * size) / left**2  # eq:gcv


def normal_equations(basis: Basis, z: Array, y: Array, w: Array) -> tuple[Array, Array]:
    """Sum B W B' and B W y for the shapes B at z, using only the four weights of each point."""
    count = 2 * len(basis.knots)
    gram = np.zeros(count * count)
    moment = np.zeros(count)
    for rows in da.row_blocks(len(z), EVALUATED_ROWS):
        entries, weights = basis.hermite_factors(*locate(basis.knots, z[rows]))
        weighted = weights * w[rows]  # (4, rows)
        pairs = entries[:, None] * count + entries
        gram += np.bincount(pairs.ravel(), (weighted[:, None] * weights).ravel(), count * count)
        moment += np.bincount(entries.ravel(), (weighted * y[rows]).ravel(), count)
    table = np.hstack([basis.values, basis.slopes])  # (m, count)
    return table @ gram.reshape(count, count) @ table.T, table @ moment  # eq:normal-equations


def basis_curve(z: Array, y: Array, w: Array, size: float, mode: str, span: float | str) -> Curve:
    """Fit a penalised spline or radial basis, on finer knots while the residuals show detail."""
    M = int(min(USUAL_RATE * size**0.25 + da.NUDGE, USUAL_INTERVALS))
    if not isinstance(span, str):
        df = TRICUBE_DF / max(span, FEWEST_ROWS / size) + END_DF  # eq:span-df
        return penalised_curve(z, y, w, mode, min(max(M, int(2 * df)), FINEST_INTERVALS), df)

    z, y, w, starts = sorted_by_z(z, y, w)
    finest = min(len(starts) - 1, len(z) // 2, FINEST_INTERVALS)
    fits = []
    while True:
        curve = penalised_curve(z, y, w, mode, M, df=None)
        r = y - curve(z)
        fits.append((gcv(w @ r**2, curve.df, size), curve))
        if finest <= M or not shows_detail(r, w, starts):
            return min(fits, key=lambda fit: fit[0])[1]
        M = min(FINER * M, finest)


def shows_detail(r: Array, w: Array, starts: Index) -> bool:
    """Tell whether sorted residuals at neighbouring values of z are more alike than by chance."""
    by_value = np.add.reduceat(w * r, starts) / np.sqrt(np.add.reduceat(w, starts))
    chance = DETAIL_ERRORS * math.sqrt(len(starts)) * (w @ r**2) / len(r)
    return bool(by_value[1:] @ by_value[:-1] > chance + EXPLAINED * w.sum())  # eq:detail


def penalised_curve(z: Array, y: Array, w: Array, mode: str, M: int, df: float | None) -> Curve:
    """Fit on M intervals, with the penalty that gives these degrees of freedom or the least GCV."""
    size = w.sum()
    basis = basis_on(lay_knots(quantile_marks(z, M)), mode).reaching(z, da.TIE_GAP)
    centred = z - w @ z / size
    slope = w @ (centred * y) / (w @ centred**2)  # apart, so that rounding cannot bend a line
    level = w @ (y - slope * z) / size
    r = y - level - slope * z
    gram, moment = normal_equations(basis, z, r, w)

    on_bends = PIVOT * size * min(USUAL_INTERVALS / M, 1) ** 3  # finer bends are fainter
    pivot = np.where(np.arange(len(gram)) < 2, 0, on_bends)
    root = np.linalg.inv(np.linalg.cholesky(gram + np.diag(pivot)))
    rough, U = np.linalg.eigh(root * pivot @ root.T)  # eq:components
    rough[:2] = 0  # those of the constant and the line, exactly
    seen = rough < 1 - PIVOT  # rough is the penalty's share of each; the data has the rest
    rough = rough[seen]
    components = U.T[seen] @ root  # curves that are orthogonal in both the data and the penalty
    signal = components @ moment

    factors = 1 / (1 - rough + rough * PENALTIES[:, None])  # (penalties, components)
    dfs = factors @ (1 - rough)  # eq:smoother-df
    if df is not None:
        penalty = np.exp(np.interp(df, dfs, np.log(PENALTIES)))
    else:
        squares = w @ r**2 - (factors * (2 - factors * (1 - rough))) @ signal**2
        penalty = PENALTIES[gcv(np.maximum(squares, 0), dfs, size).argmin()]
    factor = 1 / (1 - rough + rough * penalty)
    rest = basis.curve(factor * signal @ components, float(factor @ (1 - rough)))  # eq:ridge-fit
    values = rest.values + level + slope * rest.knots
    return replace(rest, values=values, slopes=rest.slopes + slope)


# Smoothers that fit a line in a window

MAX_KNOTS = 256  # of a window smoother, whose work is their square; even, for symmetric groups
LEAST_WEIGHT = 1e-9  # of the greatest: no window may be without weight
LOCAL_SPANS = 0.7 ** np.arange(12)  # tried by the local line: all of the data down to 2%
SPANS = np.array([0.05, 0.2, 0.5])  # of the supersmoother: Friedman's tweeter, midrange and woofer
LEAST_LEFT = 1e-5  # of 1 - leverage, which is 0 where a window holds one value


def window_curve(z: Array, y: Array, w: Array, size: float, mode: str, span: float | str) -> Curve:
    """Fit a local line or the supersmoother."""
    w = np.maximum(w, LEAST_WEIGHT * w.max())
    knots, means, totals = knot_groups(z, y, w)
    if mode == "local_linear":
        within = max(w @ y**2 - totals @ means**2, 0)
        values, df = local_linear(knots, means, totals, size, span, within)
    else:
        values, df = supersmoother(knots, means, totals, size, span)
    knots[[0, -1]] = z.min() - da.ROUNDING, z.max() + da.ROUNDING  # no row may round to outside
    left = np.maximum(np.arange(len(knots)) - 1, 0)
    right = np.minimum(np.arange(len(knots)) + 1, len(knots) - 1)
    slopes = (values[right] - values[left]) / (knots[right] - knots[left])  # eq:knot-slope
    return Curve(knots=knots, values=values, slopes=slopes, df=float(df))


def knot_groups(z: Array, y: Array, w: Array) -> tuple[Array, Array, Array]:
    """Sort by z, and merge ties and then neighbours into at most MAX_KNOTS weighted means."""
    z, y, w, starts = sorted_by_z(z, y, w)
    if len(starts) > MAX_KNOTS:
        lengths = np.minimum(np.diff(starts, append=len(z)), 2)  # a chance tie moves no other cut
        ends = lengths.cumsum()
        cuts = np.linspace(ends[0] + da.NUDGE, ends[-2] - da.NUDGE, MAX_KNOTS - 2)
        starts = starts[np.unique([0, *(ends - lengths / 2).searchsorted(cuts)])]  # eq:groups
    total = np.add.reduceat(w, starts)
    return np.add.reduceat(w * z, starts) / total, np.add.reduceat(w * y, starts) / total, total


class Band(NamedTuple):
    """An (n, n) smoother matrix L, of which each row is 0 outside one window."""

    columns: Index  # (n, length) consecutive in each row
    entries: Array  # (n, length)

    def __call__(self, y: Array) -> Array:
        """Multiply y by L."""
        return np.einsum("ij,ij->i", self.entries, y[self.columns])

    def at(self, i: Index, j: Index) -> Array:
        """Look up L[i, j]."""
        place = (j - self.columns[i, 0]) % self.columns.shape[1]
        return np.where(self.columns[i, place] == j, self.entries[i, place], 0)

    def leverages(self) -> Array:
        """Look up the diagonal of L."""
        return self.at(np.arange(len(self.columns)), np.arange(len(self.columns)))


def local_lines(offset: Array, kernel: Array) -> Array:
    """Find the weights on each row's y that give its kernel-weighted line at the offset 0."""
    total = kernel.sum(axis=1, keepdims=True)
    mean = np.einsum("ij,ij->i", kernel, offset)[:, None] / total
    centred = offset - mean
    variance = np.einsum("ij,ij,ij->i", kernel, centred, centred)[:, None] / total
    tilt = mean / (variance + da.TIE_GAP**2)
    return kernel * (1 / total - tilt / total * centred)  # eq:local-line


def tricube_lines(z: Array, w: Array, count: int) -> Band:
    """Fit a line to each point's nearest neighbours, with weights that fall to 0 at the last."""
    first = ((z[:-count] + z[count:]) / 2).searchsorted(z)  # past a midpoint, the window moves on
    columns = first[:, None] + np.arange(count)
    offset = z[columns] - z[:, None]
    distance = np.abs(offset) / np.maximum(-offset[:, :1], offset[:, -1:])
    near = 1 - distance * distance * distance
    return Band(columns, local_lines(offset, near * near * near * w[columns]))  # eq:tricube


def local_linear(
    z: Array, y: Array, w: Array, size: float, span: float | str, within: float
) -> tuple[Array, float]:
    """Fit tricube local lines to knot groups; `within` is the squared error inside the groups."""
    n = len(z)
    fewest = min(n, max(math.ceil((FEWEST_ROWS - 2) * n / size - da.NUDGE) + 1, 2))
    spans = LOCAL_SPANS if isinstance(span, str) else [span]
    counts = sorted({max(int(s * n + da.NUDGE), fewest) for s in spans}, reverse=True)
    lines = [tricube_lines(z, w, count) for count in counts]
    fitted = np.array([L(y) for L in lines])
    df = np.array([L.leverages().sum() for L in lines])
    scores = gcv(within + (y - fitted) ** 2 @ w, df, size)
    best = np.argmax(scores <= scores.min() * (1 + da.TIE_GAP))
    return fitted[best], df[best]


def running_lines(z: Array, w: Array, size: float, span: float) -> Band:
    """Fit lines in windows of equal length, centred in rank where they fit."""
    n = len(z)
    fewest = math.ceil((FEWEST_ROWS * n / max(size, n) - 1) / 2 - da.NUDGE)
    half = max(int(span * n / 2 + 0.5), fewest)
    length = min(2 * half + 1, n)
    first = (np.arange(n) - half).clip(0, n - length)  # eq:running-window
    columns = first[:, None] + np.arange(length)
    return Band(columns, local_lines(z[columns] - z[:, None], w[columns]))


def supersmoother(
    z: Array, y: Array, w: Array, size: float, span: float | str
) -> tuple[Array, float]:
    """Fit running lines to knot groups, with a span that is fixed or varies with z."""
    if not isinstance(span, str):
        L = running_lines(z, w, size, span)
        return L(y), L.leverages().sum()
    lines = [running_lines(z, w, size, s) for s in SPANS]
    tweeter, midrange, _ = lines
    fitted = np.array([L(y) for L in lines])
    leverages = np.array([L.leverages() for L in lines])
    errors = np.abs(y - fitted) / np.maximum(1 - leverages, LEAST_LEFT)
    best = midrange(SPANS[np.argmin([midrange(e) for e in errors], axis=0)])  # eq:best-span
    blend = np.array([np.interp(best, SPANS, only) for only in np.eye(3)])
    transposed = [L.at(tweeter.columns, np.arange(len(z))[:, None]) for L in lines]
    df = np.sum(tweeter.entries * blend[:, tweeter.columns] * transposed)
    return tweeter((blend * fitted).sum(axis=0)), df  # eq:supersmoother
