"""The boundary with the user: input checks, scikit-learn's protocol, summary, plot and JSON.

Part of ppr-ref 3.0.0. Needs NumPy alone; ``plot`` needs matplotlib. Nothing here fits a model or
computes an equation, so a port can skip this file.

Sizes: n rows, p features, q outputs or classes, K terms. Rows are the first axis of every array.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-redef"

from __future__ import annotations

import importlib
import inspect
import json
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

if __package__:
    from . import data_ref as da
    from . import smooth_ref as sm
else:
    import data_ref as da
    import smooth_ref as sm

Array = da.Array
Self = TypeVar("Self", bound="Estimator")

FORMAT = 3  # of to_dict
SHOWN_FEATURES = 5  # per term in a summary, and twice as many in a plot
SHOWN_ROWS = 2000  # in a plot; more would hide each other
EXTREME_ROWS = 10  # at each end of each projection and residual, that a thinned plot keeps
MANY_FEATURES = 30  # past it, a plot draws all weights in column order, as a spectrum reads
CANCELLING = 0.5  # of the terms' summed variances: if more is lost, the shares mislead
BAND = 1.96  # standard errors either side hold 95% of a normal distribution
DOTS: dict[str, Any] = {"s": 6, "color": "0.45", "alpha": 0.4, "linewidths": 0}


# Parameters


def check_pursuit(
    n_components: object,
    mode: object,
    span: object,
    max_iter: object,
    tol: object,
    prefix: str = "",
) -> None:
    """Check the parameters that every pursuit has."""
    da.check_count("n_components", n_components, "auto")
    sm.check_smoother(mode, span, prefix)
    da.check_count("max_iter", max_iter)
    da.check_amount("tol", tol)


# Class labels


def label_kind(labels: NDArray[Any]) -> str:
    """Name the kind of checked labels. Labels of different kinds are never equal."""
    first = labels[0]
    return "text" if isinstance(first, str) else "bytes" if isinstance(first, bytes) else "not text"


def class_factors(given: Any, labels: list[Any]) -> Array:
    """Check class_weight, and list the factor that it states for each class; 1 if none."""
    given = {} if given is None or (isinstance(given, str) and given == "balanced") else given
    da.require(
        isinstance(given, dict), f"class_weight must be a dict, 'balanced' or None: {given!r}."
    )
    unknown = [label for label in given if label not in labels]
    complete = all(label in given for label in labels)  # then this may be a fold that lacks a class
    da.require(complete or not unknown, f"class_weight names {unknown}, but y has {labels}.")
    for label, factor in given.items():
        da.check_amount(f"class_weight[{label!r}]", factor)
    return np.array([given.get(label, 1) for label in labels], float)


# Showing and saving a model


def strongest(weights: Array, names: Any, prefix: str, most: int) -> list[tuple[str, float]]:
    """List the largest weights by name, with control characters escaped."""
    order = np.argsort(-np.abs(weights), kind="stable")[:most]
    texts = [f"{prefix}{j}" if names is None else str(names[j]) for j in order]
    texts = ["".join(c if c.isprintable() else repr(c)[1:-1] for c in text) for text in texts]
    return list(zip(texts, weights[order], strict=True))


def describe_terms(model: Any, outputs: Any) -> list[str]:
    """Give a line for each term, and one for its loadings on several named or numbered outputs."""
    lines = ["term  share    df  main features, with their weights"]
    for k, (a, curve, v) in enumerate(model.terms):
        main = strongest(a, model.names, "x", SHOWN_FEATURES)
        features = "  ".join(f"{x:+.2f} {name}" for name, x in main if round(x, 2))
        lines.append(f"{k + 1:4}  {model.shares[k]:5.0%}  {curve.df:4.1f}  {features}")
        if not model.flat:
            main = strongest(v, outputs, "y", SHOWN_FEATURES)
            lines.append(f"{'loadings':>17}  " + "  ".join(f"{x:+.3g} {name}" for name, x in main))
    if (model.cancelling or 0) > CANCELLING:
        lost = f"their sum loses {model.cancelling:.0%} of their variance"
        lines.append(f"The terms largely cancel ({lost}), so read the importances, not the shares.")
    main = strongest(model.importances, model.names, "x", SHOWN_FEATURES)
    ranked = ", ".join(f"{name} {x:.0%}" for name, x in main if round(x, 2))
    return [*lines, f"most important features: {ranked or 'none'}"]


def describe_outcome(model: Any) -> str:
    """Say how the iteration ended."""
    outcome = "converged" if model.converged else "did not converge"
    return f"terms kept: {len(model.terms)}; {outcome}; iterations: {model.n_iter}"


def thinned(*tables: Array) -> NDArray[np.intp]:
    """Choose the rows to draw: evenly spaced ones, and the extremes of each table's columns."""
    n = len(tables[0])
    if n <= SHOWN_ROWS:
        return np.arange(n)
    ends = [*range(EXTREME_ROWS), *range(-EXTREME_ROWS, 0)]
    extremes = [np.argsort(column)[ends] for table in tables for column in table.T]
    return np.union1d(np.linspace(0, n - 1, SHOWN_ROWS).astype(np.intp), extremes)


def draw_weights(panel: Any, a: Array, names: Any) -> None:
    """Draw a direction: its largest weights by name, or all of many in column order."""
    main = strongest(a, names, "x", 2 * SHOWN_FEATURES)
    labels = [text if len(text) <= 30 else f"{text[:14]}…{text[-15:]}" for text, _ in main]
    if len(a) > MANY_FEATURES:
        panel.vlines(range(len(a)), 0, a)
        panel.set(ylabel="weight")
        panel.set_xlabel(f"column; the largest is {labels[0]}", parse_math=False, usetex=False)
        return
    panel.barh(range(len(main)), [weight for _, weight in main])
    panel.set_yticks(range(len(main)), labels, parse_math=False, usetex=False)
    some = f" ({len(main)} largest of {len(a)})" if len(main) < len(a) else ""
    panel.set(xlim=(-1, 1), ylim=(len(main) - 0.5, -0.5), xlabel=f"weight{some}")


def draw_curve(panel: Any, curve: Any, z: Array, residuals: Array, errors: Array | None) -> None:
    """Draw a curve over its partial residuals, with a band from its standard errors at z."""
    grid, order = np.union1d(np.linspace(z.min(), z.max(), 300), z), np.argsort(z)
    panel.scatter(z, curve(z) + residuals, **DOTS)
    panel.plot(grid, curve(grid), color="C3")
    title = f"{curve.df:.1f} degrees of freedom"
    if errors is not None:
        band = BAND * np.interp(grid, z[order], errors[order])
        panel.fill_between(grid, curve(grid) - band, curve(grid) + band, fc="C3", alpha=0.25)
        title += ", 95% band"
    panel.set(xlabel="projection", title=title)


def plain(value: Any) -> Any:
    """Convert a NumPy value to what JSON can hold."""
    valid = isinstance(value, (np.ndarray, np.generic))
    da.require(valid, f"{value!r} cannot be saved as JSON.")
    return (value.astype(str) if value.dtype.kind in "SM" else value).tolist()


def saved_fields(saved: dict[str, Any]) -> dict[str, Any]:
    """Check and convert the entries that every saved model has."""

    def vector(source: dict[str, Any], key: str, like: Array | None = None) -> Array:
        values = da.as_numbers(key, source[key], (1,))
        da.require(len(values) == len(values if like is None else like) > 0, f"{key} is mis-sized")
        return values

    low, intercept, terms = vector(saved, "low"), vector(saved, "intercept"), []
    high, centre, scale = (vector(saved, key, low) for key in ("high", "centre", "scale"))
    da.require(
        (low <= high).all() and (scale > 0).all(), "low exceeds high, or scale is not positive"
    )
    shares, scores = vector(saved, "shares"), da.as_numbers("scores", saved["scores"], (2,))
    da.require(len(saved["terms"]) == len(shares), "terms does not match shares")
    for term in saved["terms"]:
        knots, df = vector(term, "knots"), float(da.as_numbers("df", term["df"], (0,)))
        da.require(len(knots) > 1 and (np.diff(knots) > 0).all(), "knots do not increase")
        curve = knots, vector(term, "values", knots), vector(term, "slopes", knots), df
        a, v = vector(term, "direction", low), vector(term, "loading", intercept)
        terms.append((a, curve, v))
    flat, converged, names = saved["flat"], saved["converged"], saved["names"]
    da.require(type(flat) is type(converged) is bool, "flat and converged must be true or false")
    da.require(len(intercept) == 1 or not flat, "flat does not match intercept")
    if names is not None:
        names = np.array(names, object)
        da.require(names.shape == low.shape, "names is mis-sized")
    da.check_count("n_iter", saved["n_iter"])
    if saved["format"] == 1:  # it defined the importances so, and had none of the other facts
        importances = shares @ np.array([a for a, _, _ in terms]) ** 2
        saved = dict(saved, importances=importances, limited=False)
        saved |= dict.fromkeys(("cancelling", "error", "narrow"))
    additive = saved["format"] > 2 and saved["additive"]
    da.require(type(additive) is bool, "additive must be true or false")
    cancelling, error, narrow = saved["cancelling"], saved["error"], saved["narrow"]
    da.check_count("narrow", narrow, None)
    da.require(type(saved["limited"]) is bool, "limited must be true or false")
    return {
        "importances": vector(saved, "importances", low),
        "cancelling": cancelling and float(da.as_numbers("cancelling", cancelling, (0,))),
        "error": None if error is None else vector(saved, "error"),
        "narrow": narrow,
        "additive": additive,
        "limited": saved["limited"],
        "low": low,
        "high": high,
        "centre": centre,
        "scale": scale,
        "intercept": intercept,
        "terms": terms,
        "shares": shares,
        "scores": {int(K): float(score) for K, score in scores},
        "n_iter": saved["n_iter"],
        "converged": converged,
        "flat": flat,
        "names": names,
    }


# The estimators


class Inputs(NamedTuple):
    """The checked arguments of ``fit``."""

    X: Array  # (n, p)
    y: NDArray[Any]  # (n,) or (n, q) numbers; for a classifier (n,) positions in `classes`
    weights: Array  # (n,)
    names: Any  # (p,) or None
    classes: Any = None  # every label of y, sorted


def checked_table(X: Any, y: Any, weights: Any, name: str, ndim: tuple[int, ...]) -> Inputs:
    """Check features, numeric outputs with one of these numbers of axes, and named weights."""
    names, X = da.feature_names(X), da.as_features(X)
    return Inputs(X, da.as_targets(y, len(X), ndim), da.as_weights(name, weights, len(X)), names)


class Estimator:
    """What the regressor and the classifier share.

    The module with the mathematics supplies ``fit``, which takes its data from ``_checked`` and
    gives a ``ppr_ref.Model`` to ``_install``. It also supplies ``_restore``, which makes that
    record from ``saved_fields``. The record is replaced whole, so a failed fit changes nothing.
    """

    _estimator_type: str
    _effect: str  # the unit of a curve, in a plot
    _closing_rows: int  # of a plot, below the terms
    _restore: Callable[..., Any]
    fit: Callable[..., Any]

    def __init__(
        self,
        n_components: int | str = "auto",
        smooth_span: float | str = "auto",
        smooth_mode: str = "spline",
        max_iter: int = 50,
        tol: float = 0.003,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.smooth_span = smooth_span
        self.smooth_mode = smooth_mode
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose

    def _options(self) -> tuple[Any, Any, Any, Any, Any, Any]:
        """List the parameters of the pursuit, in the order of ``ppr_ref.Options``."""
        smoother = self.smooth_mode, self.smooth_span
        return self.n_components, *smoother, self.max_iter, self.tol, self.verbose

    def _check_params(self) -> None:
        check_pursuit(*self._options()[:-1], prefix="smooth_")
        da.require(isinstance(self.verbose, (int, np.bool_)), "verbose must be True or False.")

    def _install(self: Self, model: Any) -> Self:
        """Keep a model, and show its parts as attributes."""
        self._fitted, self.terms_, self.proj_dirs_ = model, model.terms, model.directions
        self.n_components_, self.n_features_in_ = self.proj_dirs_.shape
        self.intercept_ = model.intercept[0] if model.flat else model.intercept
        self.mean_, self.scale_ = model.centre, model.scale
        self.n_iter_, self.converged_ = model.n_iter, model.converged
        self.feature_importances_ = model.importances
        vars(self).pop("feature_names_in_", None)
        if da.are_text(model.names):
            self.feature_names_in_ = model.names
        return self

    def _model(self) -> Any:
        if not self.__sklearn_is_fitted__():
            message = f"This {type(self).__name__} is not fitted yet; call fit first."
            raise da.sklearn_class("NotFittedError", ValueError)(message)
        return self._fitted

    def _standardised(self, X: Any) -> Array:
        model = self._model()
        X = da.as_new_features(X, model.names, len(model.centre), type(self).__name__)
        return model.standardised(X)

    def _output(self, X: ArrayLike) -> Array:
        F = self._model().output(self._standardised(X))
        return F[:, 0] if self._fitted.flat else F

    # What a subclass supplies or extends

    def _residuals(self, y: Any, F: Array) -> Array:
        """Check y, and find residuals (n, q) on the scale of the output F (n, q)."""
        raise NotImplementedError

    def _output_names(self) -> Any:
        """Name the outputs; None if they are only numbered."""
        return None

    def _describe_output(self) -> list[str]:
        """Give the summary's lines on what is predicted, and how well."""
        raise NotImplementedError

    def _draw_closing(self, figure: Any, cells: Any, F: Array, R: Array) -> None:
        """Fill the last ``_closing_rows`` rows of a plot, from outputs and residuals."""

    def _saved_classes(self) -> dict[str, Any]:
        """Give the saved entries that describe the classes."""
        return {"classes": None, "class_type": None}

    @staticmethod
    def _loaded_classes(saved: dict[str, Any]) -> Any:
        """Check and convert those entries."""
        return None

    # Results

    def predict_terms(self, X: ArrayLike) -> Array:
        """Evaluate each term: shape (n, K), or (n, K, q) for many outputs or classes.

        Summed over terms and added to ``intercept_``, they give the prediction or the log-odds.
        """
        Z = self._standardised(X)
        terms = np.stack([term(Z) for term in self.terms_], axis=1)
        return terms[:, :, 0] if self._fitted.flat else terms

    def transform(self, X: Any) -> Any:
        """Project the standardised features on the directions, giving shape (n, K)."""
        Z = self._standardised(X) @ self.proj_dirs_.T
        config: Any = getattr(sys.modules.get("sklearn"), "get_config", dict)()
        default = config.get("transform_output", "default")
        kind = getattr(self, "_sklearn_output_config", {}).get("transform", default)
        if kind == "default":
            return Z
        columns = dict(zip(self.get_feature_names_out(), Z.T, strict=True))
        index = {"index": X.index} if kind == "pandas" and hasattr(X, "iloc") else {}
        return importlib.import_module(kind).DataFrame(columns, **index)

    def fit_transform(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> Any:
        """Fit, then project X."""
        return self.fit(X, y, sample_weight).transform(X)

    def standard_error(self, X: ArrayLike) -> Array:
        """Find the standard error of the fitted mean or log-odds, in their shape.

        It takes the terms as given, and the noise as even.
        """
        model = self._model()
        lost = "A model loaded from JSON has no standard errors; fit it again, or keep a pickle."
        da.require(model.posterior is not None, lost)
        errors = model.posterior.errors(self._standardised(X), model.readout)
        return errors[:, 0] if model.flat else errors

    def summary(self) -> str:
        """Describe the terms, the important features, the error, and how the search went.

        A term's share is its part of the terms' summed variances, and its weights are on the
        standardised features. The scores are those of the last sample that was searched.
        """
        model = self._model()
        lines = [repr(self), *describe_terms(model, self._output_names()), *self._describe_output()]
        tried = ", ".join(f"{K}: {score:.4g}" for K, score in sorted(model.scores.items()))
        lines.append(f"score by number of terms (lower is better; a constant scores 1): {tried}")
        lines.append(describe_outcome(model))
        if min(model.scores.values()) >= 1:
            lines.append("No terms did better than a constant.")
        if model.additive:
            lines.append("The additive model won: a line, or curves of single features, or both.")
        if model.narrow:
            view = f"{model.narrow} telling columns and principal components"
            lines.append(f"With more columns than rows, the fit saw a narrow view: {view}.")
        if model.limited:
            lines.append(
                "The search stopped at its limit of unknowns; more terms might fit better."
            )
        return "\n".join(lines)

    def plot(self, X: ArrayLike, y: ArrayLike) -> Any:
        """Draw each term's direction, and its curve and error band over its partial residuals.

        A regressor also gets residuals against fitted values. Returns the matplotlib figure.
        """
        import matplotlib.pyplot as plt

        model, Z = self._model(), self._standardised(X)
        F, z, V = model.output(Z), Z @ model.directions.T, [v for _, _, v in model.terms]
        R = self._residuals(y, F)
        sizes = np.where(R.any(axis=0), np.abs(R).mean(axis=0), 1)  # so that no unit drowns another
        partial = R / sizes @ np.linalg.pinv((V / sizes)[:, None])[:, :, 0].T
        shown, rows = thinned(z, partial, F, R), self.n_components_ + self._closing_rows
        figure = plt.figure(figsize=(9, 2.4 * rows), layout="constrained")
        if len(shown) < len(Z):
            figure.suptitle(f"{len(shown):,} of {len(Z):,} rows are drawn, with the extreme ones")
        cells = figure.add_gridspec(rows, 2, width_ratios=(2, 3))
        for k, (a, curve, v) in enumerate(self.terms_):
            title = f"term {k + 1}: {model.shares[k]:.0%}"
            draw_weights(figure.add_subplot(cells[k, 0], title=title), a, model.names)
            panel = figure.add_subplot(cells[k, 1])
            (output, _), *_ = strongest(v, self._output_names(), "y", 1)
            label = self._effect if model.flat else f"{self._effect}\n({output})"
            panel.set_ylabel(label, parse_math=False, usetex=False)
            errors = None
            if model.posterior and model.posterior.terms:
                errors = model.posterior.band(model.order[k], Z[shown], model.readout)
            draw_curve(panel, curve, z[shown, k], partial[shown, k], errors)
        self._draw_closing(figure, cells, F[shown], R[shown])
        return figure

    def to_dict(self) -> dict[str, Any]:
        """Save the fitted model as strict JSON data, in the format that FORMULAS.tex gives."""
        model, params = self._model(), self.get_params()
        parts = ["low", "high", "centre", "scale", "intercept", "shares", "flat", "names"]
        parts += ["importances", "cancelling", "error", "narrow", "limited", "additive"]
        saved = {
            "format": FORMAT,
            "kind": self._estimator_type,
            "params": {k: list(v.items()) if isinstance(v, dict) else v for k, v in params.items()},
            **{key: getattr(model, key) for key in parts},
            "terms": [{"direction": a, "loading": v, **vars(curve)} for a, curve, v in self.terms_],
            "scores": sorted(model.scores.items()),
            "n_iter": model.n_iter,
            "converged": model.converged,
            **self._saved_classes(),
        }
        return json.loads(json.dumps(saved, allow_nan=False, default=plain))

    @classmethod
    def from_dict(cls: type[Self], saved: dict[str, Any]) -> Self:
        """Load a model that ``to_dict`` saved."""
        try:
            da.require(isinstance(saved, dict), "it is not a dict; parse JSON text with json.loads")
            known = (
                f"this version reads formats 1 to {FORMAT}; a newer format needs a newer ppr-ref"
            )
            version = saved["format"]
            da.require(version in range(1, FORMAT + 1), f"it has format {version!r}, but {known}")
            da.require(saved["kind"] == cls._estimator_type, f"it holds a {saved['kind']}")
            given = saved["params"].items()
            params: dict[str, Any] = {k: dict(v) if isinstance(v, list) else v for k, v in given}
            model = cls._restore(**saved_fields(saved), classes=cls._loaded_classes(saved))
            return cls(**params)._install(model)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"the entry {error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"Cannot load this as a saved {cls.__name__}: {cause}.") from error

    # scikit-learn's protocol

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the constructor's parameters."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self: Self, **params: Any) -> Self:
        """Set parameters for the next fit."""
        allowed = list(self.get_params())
        for name in params:
            da.require(
                name in allowed, f"Invalid parameter {name!r}; the parameters are {allowed}."
            )
        vars(self).update(params)
        return self

    def set_output(self: Self, *, transform: str | None = None) -> Self:
        """Make ``transform`` return an array ("default"), or a "pandas" or "polars" frame."""
        allowed = (None, "default", "pandas", "polars")
        da.require(transform in allowed, f"transform must be one of {allowed}; got {transform!r}.")
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Name the columns of ``transform``."""
        names, p = self._model().names, self.n_features_in_
        if input_features is not None:
            same = not da.are_text(names) or list(names) == list(input_features)
            da.require(same, "input_features is not equal to feature_names_in_.")
            da.require(len(input_features) == p, f"input_features should have length equal to {p}.")
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{k}" for k in range(self.n_components_)], object)

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn's routers whether ``fit`` and ``score`` want ``sample_weight``."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        unset = MetadataRequest(owner=type(self).__name__)
        unset.fit.add_request(param="sample_weight", alias=None)
        unset.score.add_request(param="sample_weight", alias=None)
        return get_routing_for_object(getattr(self, "_metadata_request", unset))  # a copy

    def _request(self: Self, method: str, alias: bool | str | None) -> Self:
        from sklearn import get_config

        if not get_config()["enable_metadata_routing"]:
            remedy = "call sklearn.set_config(enable_metadata_routing=True)"
            raise RuntimeError(f"set_{method}_request needs metadata routing; {remedy}.")
        request = self.get_metadata_routing()
        getattr(request, method).add_request(param="sample_weight", alias=alias)
        self._metadata_request = request  # the name under which sklearn.clone carries it over
        return self

    def set_fit_request(self: Self, *, sample_weight: bool | str | None) -> Self:
        """Ask routers to pass weights to ``fit``: True, False, an alias, or None for an error."""
        return self._request("fit", sample_weight)

    def set_score_request(self: Self, *, sample_weight: bool | str | None) -> Self:
        """Ask routers to pass weights to ``score``, as in ``set_fit_request``."""
        return self._request("score", sample_weight)

    def __repr__(self) -> str:
        """Show the parameters that differ from the defaults."""
        defaults = inspect.signature(type(self)).parameters
        texts = {k: repr(v) for k, v in self.get_params().items()}
        changed = [f"{k}={text}" for k, text in texts.items() if text != repr(defaults[k].default)]
        return f"{type(self).__name__}({', '.join(changed)})"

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

    _estimator_type, _effect, _closing_rows = "regressor", "effect", 1

    def _checked(self, X: Any, y: Any, sample_weight: Any) -> Inputs:
        """Check the parameters, and the arguments of ``fit``."""
        self._check_params()
        return checked_table(X, y, sample_weight, "sample_weight", (1, 2))

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predict y, in the shape that ``fit`` was given.

        With ``return_std``, also return the standard deviation of a new observation.
        """
        mean = self._output(X)
        return (mean, np.hypot(self.standard_error(X), self._fitted.error)) if return_std else mean

    def _describe_output(self) -> list[str]:
        if (error := self._fitted.error) is None:
            return []
        sizes = ", ".join(f"{x:.4g}" for x in error[:SHOWN_FEATURES])
        more = ", …" * (len(error) > SHOWN_FEATURES)
        return [f"leave-one-out error (root mean square, in the units of y): {sizes}{more}"]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Find R², averaged over the outputs. A constant output scores 1 if it is met, else 0."""
        F = self._model().output(self._standardised(X))
        R, w = self._residuals(y, F), da.as_weights("sample_weight", sample_weight, len(F))
        Y, R, w = da.as_targets(y, len(F)).reshape(F.shape)[w > 0], R[w > 0], w[w > 0] / w.max()
        varies = (Y[0] != Y).any(axis=0)
        extent = np.ptp(Y[:, varies], axis=0)  # as the unit, so that no square overflows
        Y = (Y - Y[0])[:, varies] / extent
        scores = np.where(R.any(axis=0), 0.0, 1.0)
        scores[varies] = 1 - w @ (R[:, varies] / extent) ** 2 / (w @ (Y - w @ Y / w.sum()) ** 2)
        return float(scores.mean())

    def _residuals(self, y: Any, F: Array) -> Array:
        Y = da.as_targets(y, len(F)).reshape(len(F), -1)
        da.require(
            Y.shape == F.shape, f"y has {Y.shape[1]} outputs, but the model has {F.shape[1]}."
        )
        return Y - F

    def _draw_closing(self, figure: Any, cells: Any, F: Array, R: Array) -> None:
        panel = figure.add_subplot(cells[-1, :], xlabel="fitted value", ylabel="residual")
        panel.scatter(F, R, **DOTS)
        panel.axhline(0, color="C3")

    def __sklearn_tags__(self) -> Any:
        """Describe a regressor of many outputs to scikit-learn."""
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.regressor_tags, tags.target_tags.multi_output = RegressorTags(), True
        return tags


class Classifier(Estimator):
    """An estimator of class labels.

    The mathematics also supplies ``_working_residuals``, from class indicators (n, q) and the
    model's output to residuals of that output's shape.
    """

    _estimator_type, _effect, _closing_rows = "classifier", "log-odds", 0
    _working_residuals: Callable[..., Array]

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

    def _checked(self, X: Any, y: Any, sample_weight: Any) -> Inputs:
        """Check the parameters, and the arguments of ``fit``; apply a dict of class weights."""
        self._check_params()
        da.check_amount("penalty", self.penalty)
        names, X = da.feature_names(X), da.as_features(X)
        classes, codes = da.encode(da.as_labels(y, len(X)))
        w = da.as_weights("sample_weight", sample_weight, len(X))
        w = w * class_factors(self.class_weight, classes.tolist())[codes]
        return Inputs(
            X, codes, da.as_weights("class_weight × sample_weight", w, len(X)), names, classes
        )

    def _install(self, model: Any) -> Any:
        self.classes_ = model.classes
        return super()._install(model)

    def _labels(self, y: Any, n: int) -> NDArray[Any]:
        """Check for n labels that can be compared with the classes."""
        labels = da.as_labels(y, n)
        given, known = label_kind(labels), label_kind(self.classes_)
        da.require(given == known, f"The labels in y are {given}, but the classes are {known}.")
        return labels

    def decision_function(self, X: ArrayLike) -> Array:
        """Find the log-odds of ``classes_[1]``, shape (n,), or for more classes scores (n, q)."""
        return self._output(X)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the most probable label."""
        F = self._output(X)
        return self.classes_[(F > 0).astype(np.intp) if F.ndim == 1 else F.argmax(axis=1)]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Find the share of labels predicted right."""
        predicted = self.predict(X)
        w = da.as_weights("sample_weight", sample_weight, len(predicted))
        return float(np.average(predicted == self._labels(y, len(predicted)), weights=w))

    def _residuals(self, y: Any, F: Array) -> Array:
        labels = self._labels(y, len(F))
        Y = labels[:, None] == self.classes_
        da.refuse("y", labels, ~Y.any(axis=1), "The model has no such class")
        return self._working_residuals(Y.astype(float), F)

    def _output_names(self) -> Any:
        return self.classes_

    def _describe_output(self) -> list[str]:
        lines, error = [], self._fitted.error
        if self._fitted.flat:
            (low, _), (high, _) = strongest(np.ones(2), self.classes_, "", 2)
            lines.append(f"positive log-odds favour {high} over {low}")
        return lines if error is None else [*lines, f"leave-one-out log loss: {error[0]:.4g}"]

    def _saved_classes(self) -> dict[str, Any]:
        simple = all(map(np.isscalar, self.classes_))
        da.require(simple, "Only text, numbers and booleans can be saved as class labels.")
        return {"classes": self.classes_, "class_type": self.classes_.dtype.str}

    @staticmethod
    def _loaded_classes(saved: dict[str, Any]) -> Any:
        # NumPy cannot read its own code for StringDType; Python's strings hold the same labels.
        code, q = saved["class_type"], len(saved["intercept"]) + saved["flat"]
        classes = np.array(
            saved["classes"], object if code.startswith(("|T", "StringDType")) else code
        )
        da.require(len(set(classes)) == len(classes) == q > 1, "classes is wrong")
        return classes

    def __sklearn_tags__(self) -> Any:
        """Describe a classifier to scikit-learn."""
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.classifier_tags = ClassifierTags()
        return tags
