"""The fitted model, as the user sees it. Read ``Predictor`` first.

Part of ppr-ref 3.0.0. A comment ``eq:<name>`` cites the equation of that name in FORMULAS.tex.
After the standard form come the summary, the plot, the saved format and the estimators' shared
methods. A port needs only the standard form, and the saved format to share models.

Sizes: n rows, p features, q outputs or classes, K terms. Rows are the first axis of every table.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return, no-redef"

from __future__ import annotations

import copy
import importlib
import inspect
import json
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

if __package__:
    from . import data_ref as da
    from . import joint_ref as jf
    from . import linear_ref as lin
    from . import smooth_ref as sm
else:
    import data_ref as da
    import joint_ref as jf
    import linear_ref as lin
    import smooth_ref as sm

Array = da.Array
Labels = da.Labels
Json = dict[str, Any]
Figure = Any  # matplotlib's, which need not be installed
Panel = Any  # its Axes
Self = TypeVar("Self", bound="Estimator")


# The standard form

LEAST_LOG = -700.0  # of a predicted mean, so that it stays positive
CEILING = 2.0  # on that mean, in greatest y: exp would magnify a far row's terms without end
ABSENT_SCORE = -40.0  # of a class with no weight: a probability below the rounding of 1
PAIR_RATE = 20  # pairs of rows per root of their number, for importances: cheap beside the fit
GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread more evenly than any others


class Layout(NamedTuple):
    """How the user's tables were labelled and shaped."""

    features: Labels | None  # (p,)
    outputs: Labels | None  # the names of y's columns, or the sorted classes
    flat: bool  # whether there is one output, with no axis of its own

    def flattened(self) -> Layout:
        """Take away the axis of the only output, with a warning if it had one."""
        if not self.flat:
            da.warn_flattened()
        return self._replace(outputs=None, flat=True)


class Link(NamedTuple):
    """The way from a regressor's output to its prediction."""

    name: str  # "identity", or "log" if the output is the prediction's logarithm
    ceiling: float | None  # on the output, under the log link

    @da.allows_underflow
    def mean(self, F: Array) -> Array:
        """Turn outputs into predictions."""
        return np.exp(np.clip(F, LEAST_LOG, self.ceiling)) if self.name == "log" else F


IDENTITY = Link(name="identity", ceiling=None)


class Predictor(NamedTuple):
    """All that a prediction needs. The output is in the user's units."""

    units: da.Units
    intercept: Array  # (q,)
    terms: list[sm.Term]
    link: Link
    layout: Layout

    @property
    def directions(self) -> Array:
        """Stack the terms' directions; (K, p)."""
        return np.reshape([term.direction for term in self.terms], (-1, len(self.units.low)))

    def standardised(self, X: ArrayLike, owner: str) -> Array:
        """Check, clip and standardise a table like the one that was fitted."""
        X = da.as_new_features(X, self.layout.features, len(self.units.low), owner)
        return self.units.standardised(X)

    @da.allows_underflow
    def output(self, Z: Array) -> Array:
        """Evaluate on standardised features (n, p), giving shape (n, q)."""
        return sm.output(self.intercept, self.terms, Z)

    def shaped(self, F: Array) -> Array:
        """Drop the last axis, that of the outputs, if y had none."""
        return F[..., 0] if self.layout.flat else F


class Report(NamedTuple):
    """How the output divides among the terms and the features."""

    shares: Array  # (K,) of the terms' summed variances
    cancelling: float | None  # the share of that sum that the output lacks; format 1 has none
    importances: Array  # (p,)


class Readout(NamedTuple):
    """The way from a fit's outputs F to the user's, ``offset + F @ matrix``."""

    matrix: Array
    offset: Array
    link: Link = IDENTITY


def readout_of(table: da.Table) -> Readout:
    """Undo the standardisation of y."""
    return Readout(matrix=np.diag(table.y_scale), offset=table.y_centre)


def log_readout_of(table: da.Table) -> Readout:
    """Undo the division of y by its mean, under the log link."""
    offset = np.log(table.y_scale)
    ceiling = float(offset[0]) + math.log(CEILING * table.rows.Y.max())  # eq:log-link
    return Readout(matrix=np.eye(1), offset=offset, link=Link(name="log", ceiling=ceiling))


def class_readout_of(present: da.Mask) -> Readout:
    """Map the scores of the classes that have weight to those of all, or to log-odds for two."""
    matrix = np.eye(len(present))[present]
    offset = np.where(present, 0, ABSENT_SCORE)
    if len(present) == 2:
        return Readout(matrix=np.diff(matrix), offset=np.diff(offset))  # eq:vote
    return Readout(matrix=matrix, offset=offset)


class StandardForm(NamedTuple):
    """A fit, with its terms sorted by their shares."""

    predictor: Predictor
    report: Report
    order: da.Index  # (K,) each term's place in the fit


def standard_form(
    rows: da.Rows,
    fit: sm.Sum,
    units: da.Units,
    readout: Readout,
    layout: Layout,
    bound: bool = True,
) -> StandardForm:
    """Rewrite a fit in the one form that the user sees; `bound` keeps its curves within reach."""
    V = np.reshape([term.loading for term in fit.terms], (-1, len(fit.intercept)))  # (K, q)
    curves = [term.curve(rows.X @ term.direction) for term in fit.terms]
    g = np.reshape(curves, (-1, len(rows.w))).T  # (n, K)
    means = rows.mean(g)
    centred = g - means
    overlap = (centred.T * rows.w @ centred) / rows.size * (V @ V.T)
    shares = overlap.diagonal() / (overlap.trace() + da.TINY)  # eq:shares
    cancelling = float((overlap.trace() - overlap.sum()) / (overlap.trace() + da.JITTER))
    order = np.argsort(-shares, kind="stable")

    terms = []
    for k in order:
        term = fit.terms[k]
        if bound:
            term = term._replace(curve=term.curve.bounded(curves[k]))
        terms.append(standard_term(term, means[k], units, readout))
    intercept = readout.offset + (fit.intercept + means @ V) @ readout.matrix
    effects = importances(rows, fit.terms, V)
    return StandardForm(
        predictor=Predictor(
            units=units, intercept=intercept, terms=terms, link=readout.link, layout=layout
        ),
        report=Report(shares=shares[order], cancelling=cancelling, importances=effects),
        order=order,
    )


def standard_term(term: sm.Term, mean: float, units: da.Units, readout: Readout) -> sm.Term:
    """Give a term a unit direction, a curve of mean 0, and a largest loading of 1."""
    a = np.where(units.low < units.high, term.direction, 0)
    if not a.any():
        a[0] = 1
    stretch = math.copysign(1, lin.largest(a)) / float(np.linalg.norm(a))
    v = term.loading @ readout.matrix
    gain = lin.largest(v)
    curve = term.curve.rescaled(stretch=stretch, offset=-gain * mean, gain=gain)  # eq:standard-form
    loading = v / gain if gain else np.ones(len(v))
    return sm.Term(direction=stretch * a, curve=curve, loading=loading)


def importances(rows: da.Rows, terms: list[sm.Term], V: Array) -> Array:
    """Measure how much the output changes when each feature takes another row's value."""
    count = int(PAIR_RATE * math.sqrt(len(rows.w)))
    X = rows.X[jf.draw(jf.row_order(rows), rows.w, count)]
    partners = np.argsort(np.arange(1, count + 1) * GOLDEN % 1)
    swaps = X[partners] - X
    changes = np.zeros((len(terms), *X.shape))
    for k, (a, curve, _) in enumerate(terms):
        z = (X @ a)[:, None]
        changes[k] = curve(z + a * swaps) - curve(z)
    effects = (np.tensordot(V @ V.T, changes, 1) * changes).sum(axis=(0, 1))  # eq:importance
    return np.maximum(effects, 0) / (effects.sum() + da.TINY)


def in_own_units(predictor: Predictor) -> list[sm.Term]:
    """Rewrite the terms for the features as they were given."""
    units = predictor.units
    terms = []
    for term in predictor.terms:
        a = term.direction / units.scale
        stretch = math.copysign(1, lin.largest(a)) / math.hypot(*a)
        curve = term.curve.rescaled(shift=float(stretch * a @ units.centre), stretch=stretch)
        terms.append(term._replace(direction=stretch * a, curve=curve))
    return terms


class Uncertainty(NamedTuple):
    """What standard errors need. It is not saved."""

    posterior: jf.Posterior
    order: da.Index  # (K,) each term's place in the posterior
    readout: Readout
    noise: Array  # (q,) a regressor's deviation of y from its true mean, where that is y's mean

    def band(self, k: int, Z: Array) -> Array | None:
        """Find the standard error of curve k on standardised features; a constant has none."""
        if not self.posterior.terms:
            return None
        return self.posterior.band(self.order[k], Z, self.readout.matrix)


class Fitted(NamedTuple):
    """All that an estimator learns. It is replaced whole, so a failed fit changes nothing."""

    params: Json  # as they were at the fit
    predictor: Predictor
    report: Report
    course: jf.Course
    error: Array | None  # expected on new rows; format 1 has none
    uncertainty: Uncertainty | None  # None after loading


# The summary

SHOWN_FEATURES = 5  # per term in a summary, and twice as many in a plot
CANCELLING = 0.5  # of the terms' summed variances: if more is lost, the shares mislead


def printable(label: object) -> str:
    """Escape the control characters in a user's label."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))


def strongest(
    weights: Array, names: Labels | None, prefix: str, most: int = SHOWN_FEATURES
) -> list[tuple[str, float]]:
    """List the largest weights, by name or else by number."""
    order = np.argsort(-np.abs(weights), kind="stable")[:most]
    return [(f"{prefix}{j}" if names is None else printable(names[j]), weights[j]) for j in order]


def describe_terms(predictor: Predictor, report: Report) -> list[str]:
    """Give a line for each term, one for its loadings on several outputs, and the importances."""
    layout = predictor.layout
    lines = ["term  share    df  main features, with their weights"]
    for k, (a, curve, v) in enumerate(predictor.terms):
        main = strongest(a, layout.features, "x")
        features = "  ".join(f"{x:+.2f} {name}" for name, x in main if round(x, 2))
        lines.append(f"{k + 1:4}  {report.shares[k]:5.0%}  {curve.df:4.1f}  {features}")
        if not layout.flat:
            outputs = "  ".join(f"{x:+.3g} {name}" for name, x in strongest(v, layout.outputs, "y"))
            lines.append(f"{'loadings':>17}  {outputs}")
    if (report.cancelling or 0) > CANCELLING:
        lost = f"their sum loses {report.cancelling:.0%} of their variance"
        lines.append(f"The terms largely cancel ({lost}), so read the importances, not the shares.")
    main = strongest(report.importances, layout.features, "x")
    ranked = ", ".join(f"{name} {x:.0%}" for name, x in main if round(x, 2))
    return [*lines, f"most important features: {ranked or 'none'}"]


def by_size(figures: dict[int, float]) -> str:
    """List a figure for each number of terms."""
    return ", ".join(f"{K}: {figure:.4g}" for K, figure in sorted(figures.items()))


def describe_outcome(size: int, converged: bool, n_iter: int) -> str:
    """Say how the iteration ended."""
    outcome = "converged" if converged else "did not converge"
    return f"terms kept: {size}; {outcome}; iterations: {n_iter}"


def describe_search(course: jf.Course, size: int) -> list[str]:
    """Say how the joint fit's search went."""
    scores = by_size(course.scores)
    lines = [f"score by number of terms (lower is better; a constant scores 1): {scores}"]
    lines.append(describe_outcome(size, course.converged, course.n_iter))
    if min(course.scores.values()) >= 1:
        lines.append("No terms did better than a constant.")
    if course.additive:
        lines.append("The additive model won: a line, or curves of single features, or both.")
    if course.narrow:
        view = f"{course.narrow} telling columns and principal components"
        lines.append(f"With more columns than rows, the fit saw a narrow view: {view}.")
    if course.limited:
        lines.append("The search stopped at its limit of unknowns; more terms might fit better.")
    return lines


# The plot

SHOWN_ROWS = 2000  # more would hide each other
EXTREME_ROWS = 10  # at each end of each projection and residual, that a thinned plot keeps
MANY_FEATURES = 30  # past it, unnamed weights are drawn in column order, as a spectrum reads
LONGEST_LABEL = 30  # characters: a longer one would squeeze its panel
BAND = 1.96  # standard errors either side hold 95% of a normal distribution
DOTS = {"s": 6, "color": "0.45", "alpha": 0.4, "linewidths": 0}
AS_TEXT = {"parse_math": False, "usetex": False}  # for a user's label, which may hold a $


class Residuals(NamedTuple):
    """What a model leaves of y, on the scale on which its terms add up."""

    values: Array  # (n, q)
    scale: str  # its name
    output: str | None  # the output's name, if a panel of them against it tells anything


def residuals_of_numbers(y: ArrayLike, F: Array) -> Residuals:
    """Check y, and take the output (n, q) from it."""
    return Residuals(values=da.as_outputs(y, F.shape) - F, scale="effect", output="fitted value")


def draw_model(
    predictor: Predictor,
    report: Report,
    Z: Array,
    residuals: Residuals,
    uncertainty: Uncertainty | None,
) -> Figure:
    """Draw a row of two panels for each term, and perhaps one of the residuals."""
    import matplotlib.pyplot as plt

    layout = predictor.layout
    F = predictor.output(Z)
    R = residuals.values
    z = Z @ predictor.directions.T
    sizes = np.where(R.any(axis=0), np.abs(R).mean(axis=0), 1)  # so that no unit drowns another
    along = along_loadings(R / sizes, [term.loading / sizes for term in predictor.terms])
    shown = thinned(z, along, F, R)

    height = len(predictor.terms)
    if residuals.output:
        height += 1
    figure = plt.figure(figsize=(9, 2.4 * height), layout="constrained")
    cells = figure.add_gridspec(height, 2, width_ratios=(2, 3))
    if len(shown) < len(Z):
        figure.suptitle(f"{len(shown):,} of {len(Z):,} rows are drawn, with the extreme ones")
    for k, (a, curve, v) in enumerate(predictor.terms):
        title = f"term {k + 1}: {report.shares[k]:.0%}"
        draw_weights(figure.add_subplot(cells[k, 0], title=title), a, layout.features)
        label = residuals.scale
        if not layout.flat:
            main_output, _ = strongest(v / sizes, layout.outputs, "y")[0]
            label += f"\n(mainly on {shortened(main_output)})"
        panel: Panel = figure.add_subplot(cells[k, 1])
        panel.set_ylabel(label, **AS_TEXT)
        errors = uncertainty.band(k, Z[shown]) if uncertainty else None
        draw_curve(panel, curve, z[shown, k], along[shown, k], errors)
    if residuals.output:
        panel = figure.add_subplot(cells[-1, :], xlabel=residuals.output, ylabel="residual")
        if R.shape[1] > 1:
            panel.set_title("each output, centred and in units of its mean absolute residual")
            F = (F - F.mean(axis=0)) / sizes
            R = R / sizes
        panel.scatter(F[shown], R[shown], **DOTS)
        panel.axhline(0, color="C3")
    return figure


def along_loadings(R: Array, loadings: list[Array]) -> Array:
    """Regress each row's residuals on each loading alone; (n, K)."""
    V = np.reshape(loadings, (-1, 1, R.shape[1]))
    return R @ np.linalg.pinv(V)[:, :, 0].T


def thinned(*tables: Array) -> da.Index:
    """Choose the rows to draw: evenly spaced ones, and the extremes of each table's columns."""
    n = len(tables[0])
    if n <= SHOWN_ROWS:
        return np.arange(n)
    ends = [*range(EXTREME_ROWS), *range(-EXTREME_ROWS, 0)]
    extremes = [np.argsort(column)[ends] for table in tables for column in table.T]
    return np.union1d(np.linspace(0, n - 1, SHOWN_ROWS).astype(np.intp), extremes)


def shortened(label: str) -> str:
    """Cut the middle out of a long label."""
    half = LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def draw_weights(panel: Panel, a: Array, names: Labels | None) -> None:
    """Draw a direction: its largest weights by name, or all of many unnamed ones in their order."""
    main = strongest(a, names, "x", 2 * SHOWN_FEATURES)
    labels = [shortened(text) for text, _ in main]
    if len(a) > MANY_FEATURES and not da.are_text(names):
        panel.vlines(range(len(a)), 0, a)
        panel.set(ylabel="weight", xlabel=f"column; the largest is {labels[0]}")
        return
    panel.barh(range(len(main)), [weight for _, weight in main])
    panel.set_yticks(range(len(main)), labels, **AS_TEXT)
    some = f" ({len(main)} largest of {len(a)})" if len(main) < len(a) else ""
    panel.set(xlim=(-1, 1), ylim=(len(main) - 0.5, -0.5), xlabel=f"weight{some}")


def draw_curve(panel: Panel, curve: sm.Curve, z: Array, r: Array, errors: Array | None) -> None:
    """Draw a curve over its partial residuals, with a band from its standard errors at z."""
    grid = np.union1d(np.linspace(z.min(), z.max(), 300), z)
    panel.scatter(z, curve(z) + r, **DOTS)
    panel.plot(grid, curve(grid), color="C3")
    title = f"{curve.df:.1f} degrees of freedom"
    if errors is not None:
        order = np.argsort(z)
        band = BAND * np.interp(grid, z[order], errors[order])
        panel.fill_between(grid, curve(grid) - band, curve(grid) + band, fc="C3", alpha=0.25)
        title += ", 95% band"
    panel.set(xlabel="projection", title=title)


# The saved format

FORMAT = 3  # FORMULAS.tex lists its entries


def plain(value: object) -> object:
    """Convert a NumPy value to what JSON can hold."""
    if not isinstance(value, (np.ndarray, np.generic)):
        raise ValueError(f"{value!r} cannot be saved as JSON.")
    array = np.asarray(value)
    return (array.astype(str) if array.dtype.kind in "SM" else array).tolist()


def saved_model(fitted: Fitted, kind: str) -> Json:
    """Write a regressor's or classifier's model as strict JSON data."""
    predictor = fitted.predictor
    layout = predictor.layout
    classes = layout.outputs if kind == "classifier" else None
    if classes is not None and not all(map(np.isscalar, classes)):
        raise ValueError("Only text, numbers and booleans can be saved as class labels.")
    params = fitted.params.items()
    saved = {
        "format": FORMAT,
        "kind": kind,
        "params": {name: list(v.items()) if isinstance(v, dict) else v for name, v in params},
        **predictor.units._asdict(),
        "intercept": predictor.intercept,
        "terms": [{"direction": a, "loading": v, **vars(g)} for a, g, v in predictor.terms],
        "link": predictor.link.name,
        "ceiling": predictor.link.ceiling,
        "flat": layout.flat,
        "names": layout.features,
        "output_names": layout.outputs if classes is None else None,
        "classes": classes,
        "class_type": None if classes is None else classes.dtype.str,
        **fitted.report._asdict(),
        **fitted.course._asdict(),
        "scores": sorted(fitted.course.scores.items()),  # as pairs, since JSON's keys are text
        "error": fitted.error,
    }
    return json.loads(json.dumps(saved, allow_nan=False, default=plain))


def migrated(saved: Json) -> Json:
    """Add the entries that an earlier format lacks."""
    version = saved["format"]
    known = f"this version reads formats 1 to {FORMAT}; a newer format needs a newer ppr-ref"
    da.require(version in range(1, FORMAT + 1), f"it has format {version!r}, but {known}")
    if version < 3:
        saved = saved | {"additive": False, "output_names": None, "link": "identity"}
    if version < 2:
        directions = loaded_predictor(saved).directions
        saved |= {"importances": vector(saved, "shares") @ directions**2}  # as it defined them
        saved |= {"cancelling": None, "error": None, "narrow": None, "limited": False}
    return saved


def vector(saved: Json, key: str, length: int | None = None) -> Array:
    """Read one or more finite numbers."""
    values = da.as_numbers(key, saved[key], (1,))
    da.require(len(values) > 0 and length in (None, len(values)), f"{key} is mis-sized")
    return values


def truth(saved: Json, key: str) -> bool:
    """Read true or false."""
    da.require(isinstance(saved[key], bool), f"{key} must be true or false")
    return saved[key]


def labels(saved: Json, key: str, length: int) -> Labels | None:
    """Read so many column labels, or null."""
    if saved[key] is None:
        return None
    names = np.array(saved[key], object)
    da.require(names.shape == (length,), f"{key} is mis-sized")
    return names


def as_curve(curve: sm.Curve, prefix: str = "") -> sm.Curve:
    """Check and convert a curve that comes from outside; the prefix opens any message."""
    knots = da.as_numbers(f"{prefix}knots", curve.knots, (1,))
    values = da.as_numbers(f"{prefix}values", curve.values, (1,))
    slopes = da.as_numbers(f"{prefix}slopes", curve.slopes, (1,))
    df = da.as_numbers(f"{prefix}df", curve.df, (0,))
    da.require(len(knots) > 1 and (np.diff(knots) > 0).all(), f"{prefix}knots do not increase")
    da.require(len(values) == len(slopes) == len(knots), f"{prefix}values or slopes are mis-sized")
    return sm.Curve(knots=knots, values=values, slopes=slopes, df=float(df))


def loaded_classes(saved: Json, count: int) -> Labels:
    """Check and convert a classifier's labels."""
    code = saved["class_type"]
    if code.startswith(("|T", "StringDType")):
        code = object  # NumPy cannot read its own code for these; Python's strings hold the same
    classes = np.array(saved["classes"], code)
    da.require(len(set(classes)) == len(classes) == count > 1, "classes is wrong")
    return classes


def loaded_predictor(saved: Json) -> Predictor:
    """Check and convert the entries that predict."""
    p = len(vector(saved, "low"))
    units = da.Units(**{key: vector(saved, key, p) for key in da.Units._fields})
    da.require((units.low <= units.high).all(), "low exceeds high")
    da.require((units.scale > 0).all(), "scale is not positive")

    flat = truth(saved, "flat")
    intercept = vector(saved, "intercept", 1 if flat else None)
    q = len(intercept)
    terms = [
        sm.Term(
            direction=vector(term, "direction", p),
            curve=as_curve(sm.Curve(term["knots"], term["values"], term["slopes"], term["df"])),
            loading=vector(term, "loading", q),
        )
        for term in saved["terms"]
    ]
    da.require(len(terms) == len(saved["shares"]), "terms does not match shares")

    if saved["kind"] == "classifier":
        outputs: Labels | None = loaded_classes(saved, 2 if flat else q)
    else:
        outputs = labels(saved, "output_names", q)
    layout = Layout(features=labels(saved, "names", p), outputs=outputs, flat=flat)
    da.require(saved["link"] in ("identity", "log"), "link must be 'identity' or 'log'")
    link = IDENTITY
    if saved["link"] == "log":
        link = Link(name="log", ceiling=float(da.as_numbers("ceiling", saved["ceiling"], (0,))))
    return Predictor(units=units, intercept=intercept, terms=terms, link=link, layout=layout)


def loaded_model(saved: Json) -> Fitted:
    """Check and convert a model of the present format."""
    predictor = loaded_predictor(saved)
    cancelling = saved["cancelling"]
    if cancelling is not None:
        cancelling = float(da.as_numbers("cancelling", cancelling, (0,)))
    report = Report(
        shares=vector(saved, "shares"),
        cancelling=cancelling,
        importances=vector(saved, "importances", len(predictor.units.low)),
    )
    da.check_count("n_iter", saved["n_iter"])
    da.check_count("narrow", saved["narrow"], None)
    course = jf.Course(
        scores={int(K): float(S) for K, S in da.as_numbers("scores", saved["scores"], (2,))},
        n_iter=saved["n_iter"],
        converged=truth(saved, "converged"),
        additive=truth(saved, "additive"),
        narrow=saved["narrow"],
        limited=truth(saved, "limited"),
    )
    return Fitted(
        params={name: dict(v) if isinstance(v, list) else v for name, v in saved["params"].items()},
        predictor=predictor,
        report=report,
        course=course,
        error=None if saved["error"] is None else vector(saved, "error"),
        uncertainty=None,
    )


# The classical loop's smoother and result


def smoother_for(mode: str | sm.Smoother, span: float | str, size: float) -> sm.Smoother:
    """Make a smoother for so many observations, from its name or from the user's function."""
    if not callable(mode):
        sm.check_smoother(mode, span)
        return partial(sm.fit_curve, size=size, mode=mode, span=span)
    da.require(span == "auto", f"span={span!r} is for a named mode; a function sets its own.")
    try:
        inspect.signature(mode).bind("z", "y", "weights")
    except TypeError as error:
        raise TypeError(f"mode must take (z, y, weights), by position: {error}.") from error

    def checked(z: Array, y: Array, w: Array) -> sm.Curve:
        if sm.all_tied(z):
            return sm.flat_curve(w @ y / w.sum())
        curve = mode(z.copy(), y.copy(), w.copy())
        if not isinstance(curve, sm.Curve):
            raise TypeError(f"mode must return a smooth_ref.Curve, not {type(curve).__name__}.")
        return as_curve(curve, "mode returned a curve whose ")

    return checked


def sums_of_squares(errors: dict[int, Array], w: Array, y_scale: Array) -> dict[int, float]:
    """Take mean squared residuals of standardised outputs to sums in the user's units."""
    with np.errstate(over="ignore"):  # the square of a huge y may well be infinite
        return {K: float(w.sum() * (errors[K] @ y_scale**2)) for K in sorted(errors)}


@dataclass(frozen=True, eq=False)
class Pursuit:
    """The result of ``friedman_stuetzle``."""

    form: StandardForm
    rss: dict[int, float]  # the weighted residual sum of squares of the last fit of each size tried
    n_iter: int  # sweeps of the last backfitting
    converged: bool

    @property
    def terms(self) -> list[sm.Term]:
        """List the terms, the strongest first, in the features' own units."""
        return in_own_units(self.form.predictor)

    @property
    def directions(self) -> Array:
        """Stack their unit directions; (K, p)."""
        return self.form.predictor._replace(terms=self.terms).directions

    @property
    def loadings(self) -> Array:
        """Stack the loadings, of which each term's largest is 1; (K, q)."""
        return np.reshape([term.loading for term in self.terms], (-1, len(self.intercept)))

    @property
    def intercept(self) -> Array:
        """Give the constant that the terms are added to; (q,)."""
        return self.form.predictor.intercept

    def predict(self, X: ArrayLike) -> Array:
        """Predict y, in the shape in which it was given."""
        Z = self.form.predictor.standardised(X, "friedman_stuetzle")
        return self.form.predictor.shaped(self.form.predictor.output(Z))

    def summary(self) -> str:
        """Describe the terms, the important features, and the fit at each size on the way.

        Here and in ``plot``, weights are on the standardised features, so that they compare.
        """
        lines = describe_terms(self.form.predictor, self.form.report)
        lines.append(f"residual sum of squares by number of terms: {by_size(self.rss)}")
        lines.append(describe_outcome(len(self.terms), self.converged, self.n_iter))
        return "\n".join(lines)

    @da.allows_underflow
    def plot(self, X: ArrayLike, y: ArrayLike) -> Figure:
        """Draw each term's direction and curve, then the residuals; return the figure."""
        Z = self.form.predictor.standardised(X, "friedman_stuetzle")
        residuals = residuals_of_numbers(y, self.form.predictor.output(Z))
        return draw_model(self.form.predictor, self.form.report, Z, residuals, uncertainty=None)

    def __repr__(self) -> str:
        """Give the summary."""
        return self.summary()


# The estimators

LOSSES = ("squared_error", "poisson")  # of the regressor
UNCHANGED = "$UNCHANGED$"  # scikit-learn's word for a request that stays as it is
Request = bool | str | None  # for metadata: pass it, do not, pass it from this name, or refuse


class Inputs(NamedTuple):
    """The checked arguments of a fit."""

    X: Array  # (n, p)
    Y: Array  # (n, q); for a classifier, each row's class as an indicator
    w: Array  # (n,)
    layout: Layout


def numeric_inputs(X: ArrayLike, y: ArrayLike, weights: ArrayLike | None, name: str) -> Inputs:
    """Check features, one or many numeric outputs, and the weights of this name."""
    features = da.feature_names(X)
    X = da.as_features(X)
    Y = da.as_targets(y, len(X))
    layout = Layout(features=features, outputs=da.output_names(y), flat=Y.ndim == 1)
    w = da.as_weights(name, weights, len(X))
    return Inputs(X=X, Y=Y.reshape(len(X), -1), w=w, layout=layout)


class Estimator(ABC):
    """What the regressor and the classifier share: all but their defaults and their fit."""

    _estimator_type: str
    _fitted: Fitted

    terms_: list[sm.Term]
    proj_dirs_: Array
    intercept_: Array | float
    mean_: Array
    scale_: Array
    feature_importances_: Array
    feature_names_in_: Labels
    n_components_: int
    n_features_in_: int
    n_iter_: int
    converged_: bool

    def __init__(
        self,
        n_components: int | str,
        smooth_span: float | str,
        smooth_mode: str,
        max_iter: int,
        tol: float,
        verbose: bool,
    ) -> None:
        self.n_components = n_components
        self.smooth_span = smooth_span
        self.smooth_mode = smooth_mode
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose

    @abstractmethod
    def fit(self: Self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X (n, p) and y."""

    @abstractmethod
    def _residuals(self, y: ArrayLike, F: Array) -> Residuals:
        """Check y, and find what the output F (n, q) leaves of it."""

    @abstractmethod
    def _describe_output(self) -> list[str]:
        """Give the summary's lines on what is predicted, and how well."""

    def _options(self) -> jf.Options:
        """Check the parameters that both estimators have."""
        _, size = da.as_sizes(None, self.n_components)
        sm.check_smoother(self.smooth_mode, self.smooth_span, prefix="smooth_")
        da.check_count("max_iter", self.max_iter)
        da.check_amount("tol", self.tol)
        da.require(isinstance(self.verbose, (int, np.bool_)), "verbose must be True or False.")
        return jf.Options(
            size=size,
            mode=self.smooth_mode,
            max_iter=self.max_iter,
            tol=self.tol,
            verbose=self.verbose,
        )

    def _keep(
        self, fit: jf.JointFit, units: da.Units, readout: Readout, layout: Layout, loss: jf.Expected
    ) -> None:
        """Make a joint fit this estimator's model. A constant gets one flat term."""
        first_axis = np.eye(1, len(units.low))[0]
        level = sm.Term(first_axis, sm.flat_curve(0), loading=np.ones(len(fit.intercept)))
        whole = sm.Sum(intercept=fit.intercept, terms=fit.terms or [level])
        predictor, report, order = standard_form(fit.rows, whole, units, readout, layout)
        fitted = Fitted(
            params={name: copy.copy(value) for name, value in self.get_params().items()},
            predictor=predictor,
            report=report,
            course=fit.course,
            error=loss.error,
            uncertainty=Uncertainty(
                posterior=fit.posterior, order=order, readout=readout, noise=loss.noise
            ),
        )
        self._show(fitted)

    def _show(self, fitted: Fitted) -> None:
        """Keep a model, and show its parts as attributes."""
        predictor = fitted.predictor
        self._fitted = fitted
        self.terms_ = predictor.terms
        self.proj_dirs_ = predictor.directions
        self.n_components_, self.n_features_in_ = self.proj_dirs_.shape
        self.intercept_ = predictor.shaped(predictor.intercept)[()]
        self.mean_ = predictor.units.centre
        self.scale_ = predictor.units.scale
        self.feature_importances_ = fitted.report.importances
        self.n_iter_ = fitted.course.n_iter
        self.converged_ = fitted.course.converged
        vars(self).pop("feature_names_in_", None)
        if da.are_text(predictor.layout.features):
            self.feature_names_in_ = np.asarray(predictor.layout.features)

    def _model(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            message = f"This {type(self).__name__} is not fitted yet; call fit first."
            raise da.sklearn_class("NotFittedError", ValueError)(message)
        return self._fitted

    def _standardised(self, X: ArrayLike) -> Array:
        return self._model().predictor.standardised(X, type(self).__name__)

    def _output(self, Z: Array) -> Array:
        predictor = self._fitted.predictor
        return predictor.shaped(predictor.output(Z))

    def _uncertainty(self) -> Uncertainty:
        if self._fitted.uncertainty is None:
            remedy = "fit it again, or keep a pickle"
            raise ValueError(f"A model loaded from JSON has no standard errors; {remedy}.")
        return self._fitted.uncertainty

    @da.allows_underflow
    def _errors(self, Z: Array) -> Array:
        predictor = self._fitted.predictor
        uncertainty = self._uncertainty()
        errors = uncertainty.posterior.errors(Z, uncertainty.readout.matrix)
        if predictor.link.name == "log":
            errors *= predictor.link.mean(predictor.output(Z))  # eq:log-link
        return predictor.shaped(errors)

    # Results

    def predict_terms(self, X: ArrayLike) -> Array:
        """Evaluate each term: shape (n, K), or (n, K, q) for many outputs or classes.

        Summed over terms and added to ``intercept_``, they give the prediction, its logarithm
        under ``loss="poisson"``, or the log-odds.
        """
        Z = self._standardised(X)
        return self._fitted.predictor.shaped(np.stack([term(Z) for term in self.terms_], axis=1))

    def transform(self, X: Any) -> Array:
        """Project the standardised features on the directions, giving shape (n, K).

        The result is a data frame if ``set_output`` asked for one.
        """
        projections = self._standardised(X) @ self.proj_dirs_.T
        config: Json = getattr(sys.modules.get("sklearn"), "get_config", dict)()
        default: str = config.get("transform_output", "default")
        library: str = getattr(self, "_sklearn_output_config", {}).get("transform", default)
        if library == "default":
            return projections
        columns = dict(zip(self.get_feature_names_out(), projections.T, strict=True))
        index = {"index": X.index} if library == "pandas" and hasattr(X, "iloc") else {}
        return importlib.import_module(library).DataFrame(columns, **index)

    def fit_transform(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit, then project X."""
        return self.fit(X, y, sample_weight).transform(X)

    def standard_error(self, X: ArrayLike) -> Array:
        """Find the standard error of the predicted mean or the log-odds, in their shape.

        It allows for the other fits that the search could not rule out. It takes the rows as
        independent, and the noise as even, or under ``loss="poisson"`` as growing with the mean.
        """
        return self._errors(self._standardised(X))

    def summary(self) -> str:
        """Describe the terms, the important features, the error, and how the search went.

        A term's share is its part of the terms' summed variances, and its weights are on the
        standardised features. The scores are those of the last sample that was searched.
        """
        fitted = self._model()
        lines = [self._call(fitted.params)]
        lines += describe_terms(fitted.predictor, fitted.report)
        lines += self._describe_output()
        lines += describe_search(fitted.course, self.n_components_)
        return "\n".join(lines)

    @da.allows_underflow
    def plot(self, X: ArrayLike, y: ArrayLike) -> Figure:
        """Draw each term's direction, and its curve and error band over its partial residuals.

        A regressor also gets residuals against fitted values. Returns the matplotlib figure.
        """
        Z = self._standardised(X)
        fitted = self._fitted
        residuals = self._residuals(y, fitted.predictor.output(Z))
        return draw_model(fitted.predictor, fitted.report, Z, residuals, fitted.uncertainty)

    def to_dict(self) -> Json:
        """Save the fitted model as strict JSON data, in the format that FORMULAS.tex gives."""
        return saved_model(self._model(), self._estimator_type)

    @classmethod
    def from_dict(cls: type[Self], saved: Json) -> Self:
        """Load a model that ``to_dict`` saved."""
        try:
            da.require(isinstance(saved, dict), "it is not a dict; parse JSON text with json.loads")
            saved = migrated(saved)
            da.require(saved["kind"] == cls._estimator_type, f"it holds a {saved['kind']}")
            fitted = loaded_model(saved)
            estimator = cls(**copy.deepcopy(fitted.params))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"the entry {error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"Cannot load this as a saved {cls.__name__}: {cause}.") from error
        estimator._show(fitted)
        return estimator

    # scikit-learn's protocol

    def get_params(self, deep: bool = True) -> Json:
        """Get the constructor's parameters."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self: Self, **params: object) -> Self:
        """Set parameters for the next fit."""
        allowed = list(self.get_params())
        for name in params:
            if name not in allowed:
                raise ValueError(f"Invalid parameter {name!r}; the parameters are {allowed}.")
        vars(self).update(params)
        return self

    def set_output(self: Self, *, transform: str | None = None) -> Self:
        """Make ``transform`` return an array ("default"), or a "pandas" or "polars" frame."""
        allowed = (None, "default", "pandas", "polars")
        da.require(transform in allowed, f"transform must be one of {allowed}; got {transform!r}.")
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def get_feature_names_out(self, input_features: Sequence[str] | Labels | None = None) -> Labels:
        """Name the columns of ``transform``."""
        self._model()
        if input_features is not None:
            names = list(getattr(self, "feature_names_in_", input_features))
            p = self.n_features_in_
            same = names == list(input_features)
            da.require(same, "input_features is not equal to feature_names_in_.")
            da.require(len(names) == p, f"input_features should have length equal to {p}.")
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{k}" for k in range(self.n_components_)], object)

    _metadata = {"fit": "sample_weight", "score": "sample_weight"}  # what each method can be passed

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn's routers what to pass to each method."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        unset = MetadataRequest(owner=type(self).__name__)
        for method, param in self._metadata.items():
            getattr(unset, method).add_request(param=param, alias=None)
        return get_routing_for_object(getattr(self, "_metadata_request", unset))  # a copy

    def _request(self: Self, method: str, alias: Request) -> Self:
        from sklearn import get_config

        if not get_config()["enable_metadata_routing"]:
            remedy = "call sklearn.set_config(enable_metadata_routing=True)"
            raise RuntimeError(f"set_{method}_request needs metadata routing; {remedy}.")
        request = self.get_metadata_routing()
        if alias != UNCHANGED:
            getattr(request, method).add_request(param=self._metadata[method], alias=alias)
        self._metadata_request = request  # the name under which sklearn.clone carries it over
        return self

    def set_fit_request(self: Self, *, sample_weight: Request = UNCHANGED) -> Self:
        """Ask routers to pass weights to ``fit``: True, False, an alias, or None for an error."""
        return self._request("fit", sample_weight)

    def set_score_request(self: Self, *, sample_weight: Request = UNCHANGED) -> Self:
        """Ask routers to pass weights to ``score``, as in ``set_fit_request``."""
        return self._request("score", sample_weight)

    def _call(self, params: Json) -> str:
        """Write the constructor's call, with the parameters that differ from the defaults."""
        defaults = inspect.signature(type(self)).parameters
        changed = [f"{k}={v!r}" for k, v in params.items() if repr(v) != repr(defaults[k].default)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __repr__(self) -> str:
        """Show the parameters that differ from the defaults."""
        return self._call(self.get_params())

    def __sklearn_is_fitted__(self) -> bool:
        """Tell whether there is a model."""
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        """Describe the estimator to scikit-learn."""
        from sklearn import utils

        return utils.Tags(
            estimator_type=self._estimator_type,
            target_tags=utils.TargetTags(required=True),
            transformer_tags=utils.TransformerTags(),
        )


class Regressor(Estimator):
    """An estimator of one or many numbers."""

    _estimator_type = "regressor"
    _metadata = Estimator._metadata | {"predict": "return_std"}

    def __init__(
        self,
        n_components: int | str = "auto",
        smooth_span: float | str = "auto",
        smooth_mode: str = "spline",
        max_iter: int = 50,
        tol: float = 0.003,
        verbose: bool = False,
        loss: str = "squared_error",
    ) -> None:
        super().__init__(n_components, smooth_span, smooth_mode, max_iter, tol, verbose)
        self.loss = loss

    @overload
    def predict(self, X: ArrayLike, return_std: Literal[False] = False) -> Array: ...

    @overload
    def predict(self, X: ArrayLike, return_std: Literal[True]) -> tuple[Array, Array]: ...

    @overload
    def predict(self, X: ArrayLike, return_std: bool) -> Array | tuple[Array, Array]: ...

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict y, in the shape that ``fit`` was given.

        With ``return_std``, also return the standard deviation of a new observation, whose weight
        is like those of the fit.
        """
        Z = self._standardised(X)
        predictor = self._fitted.predictor
        mean = predictor.link.mean(self._output(Z))
        if not return_std:
            return mean
        noise = self._uncertainty().noise
        if predictor.link.name == "log":
            mean_of_y = predictor.link.mean(self._uncertainty().readout.offset)
            noise = noise / np.sqrt(mean_of_y) * np.sqrt(mean)  # eq:log-link
        return mean, np.hypot(self._errors(Z), noise)  # eq:new-row

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Find R², averaged over the outputs. A constant output scores 1 if it is met, else 0."""
        predicted = self.predict(X)
        if predicted.ndim == 1:
            predicted = predicted[:, None]
        Y = da.as_outputs(y, predicted.shape)
        w = da.as_weights("sample_weight", sample_weight, len(Y))
        R = (Y - predicted)[w > 0]
        Y = Y[w > 0]
        w = w[w > 0] / w.max()

        varies = (Y[0] != Y).any(axis=0)
        extent = np.ptp(Y[:, varies], axis=0)  # as the unit, so that no square overflows
        Y = (Y - Y[0])[:, varies] / extent
        scores = np.where(R.any(axis=0), 0.0, 1.0)
        scores[varies] = 1 - w @ (R[:, varies] / extent) ** 2 / (w @ (Y - w @ Y / w.sum()) ** 2)
        return float(scores.mean())

    def set_predict_request(self: Self, *, return_std: Request = UNCHANGED) -> Self:
        """Ask routers to pass ``return_std`` to ``predict``, as in ``set_fit_request``."""
        return self._request("predict", return_std)

    def _options(self) -> jf.Options:
        da.require(self.loss in LOSSES, f"loss must be one of {LOSSES}; got {self.loss!r}.")
        return super()._options()

    def _residuals(self, y: ArrayLike, F: Array) -> Residuals:
        predictor = self._fitted.predictor
        if predictor.link.name == "identity":
            return residuals_of_numbers(y, F)
        ratios = da.as_outputs(y, F.shape) / predictor.link.mean(F)
        R, _ = jf.working(jf.PoissonLoss(), ratios, np.zeros_like(F))
        return Residuals(values=R, scale="log of the mean", output="log of the fitted mean")

    def _describe_output(self) -> list[str]:
        lines = []
        if self._fitted.predictor.link.name == "log":
            lines.append("The terms add up to the logarithm of the mean.")
        error = self._fitted.error
        if error is not None:
            sizes = ", ".join(f"{x:.4g}" for x in error[:SHOWN_FEATURES])
            more = ", …" if len(error) > SHOWN_FEATURES else ""
            lines.append(
                f"leave-one-out error (root mean square, in the units of y): {sizes}{more}"
            )
        return lines

    def __sklearn_tags__(self) -> Any:
        """Describe a regressor, and the y that its loss takes."""
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.regressor_tags = RegressorTags()
        tags.target_tags.multi_output = self.loss != "poisson"
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags


class Classifier(Estimator):
    """An estimator of class labels."""

    _estimator_type = "classifier"

    classes_: Labels

    def __init__(
        self,
        n_components: int | str = "auto",
        smooth_span: float | str = "auto",
        smooth_mode: str = "spline",
        max_iter: int = 200,
        tol: float = 0.003,
        penalty: float = 0.01,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(n_components, smooth_span, smooth_mode, max_iter, tol, verbose)
        self.penalty = penalty
        self.class_weight = class_weight

    def decision_function(self, X: ArrayLike) -> Array:
        """Find the log-odds of ``classes_[1]``, shape (n,), or for more classes scores (n, q)."""
        return self._output(self._standardised(X))

    @da.allows_underflow
    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Find the log probability of each class, shape (n, q)."""
        F = self.decision_function(X)
        return lin.log_softmax(lin.both_classes(F) if F.ndim == 1 else F.T).T

    @da.allows_underflow
    def predict_proba(self, X: ArrayLike) -> Array:
        """Find the probability of each class, shape (n, q)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> Labels:
        """Predict the most probable label."""
        F = self.decision_function(X)
        return self.classes_[np.where(F > 0, 1, 0) if F.ndim == 1 else F.argmax(axis=1)]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Find the share of labels predicted right."""
        predicted = self.predict(X)
        w = da.as_weights("sample_weight", sample_weight, len(predicted))
        right = predicted == da.as_labels_like(y, len(predicted), self.classes_)
        return float(np.average(right, weights=w))

    def _inputs(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Inputs:
        """Check the arguments of ``fit``, and apply the class weights."""
        features = da.feature_names(X)
        X = da.as_features(X)
        classes, codes = da.encode(da.as_labels(y, len(X)))
        w = da.as_weights("sample_weight", sample_weight, len(X))
        w = w * da.class_factors(self.class_weight, classes, codes, w)[codes]
        return Inputs(
            X=X,
            Y=np.eye(len(classes))[codes],
            w=da.as_weights("class_weight × sample_weight", w, len(X)),
            layout=Layout(features=features, outputs=classes, flat=len(classes) == 2),
        )

    def _indicators(self, y: ArrayLike, n: int) -> Array:
        """Check that y holds n of the model's classes, and mark each row's; (n, q)."""
        given = da.as_labels_like(y, n, self.classes_)
        marks = given[:, None] == self.classes_
        da.refuse("y", given, ~marks.any(axis=1), "The model has no such class")
        return marks.astype(float)

    def _show(self, fitted: Fitted) -> None:
        super()._show(fitted)
        self.classes_ = np.asarray(fitted.predictor.layout.outputs)

    def _describe_output(self) -> list[str]:
        lines = []
        if len(self.classes_) == 2:
            first, second = map(printable, self.classes_)
            lines.append(f"positive log-odds favour {second} over {first}")
        if self._fitted.error is not None:
            lines.append(f"leave-one-out log loss: {self._fitted.error[0]:.4g}")
        return lines

    def __sklearn_tags__(self) -> Any:
        """Describe a classifier."""
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.classifier_tags = ClassifierTags()
        return tags
