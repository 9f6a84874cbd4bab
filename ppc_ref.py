"""Classification along projections, from the perceptron to projection pursuit.

Part of ppr-ref 1.0.0. Needs NumPy, smooth_ref.py and ppr_ref.py; ``plot`` needs matplotlib. A
comment ``eq:<name>`` cites the equation of that name in FORMULAS.tex. Sizes are named as in
ppr_ref.py, with q classes.
"""

from __future__ import annotations

import warnings
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING or not __package__:
    import ppr_ref as pr
    import smooth_ref as sm
    from smooth_ref import Array, require
else:
    from . import ppr_ref as pr
    from . import smooth_ref as sm
    from .smooth_ref import Array, require

__all__ = ["ProjectionPursuitClassifier", "logistic_ascent", "logistic_fit", "perceptron"]

FEW_CLASSES = 20  # more than these, with under two rows each, are identifiers and not classes
MAX_CLASSES = 1000  # each row holds a probability for every class
PERCEPTRON_STEPS, LEAST_EPOCHS = 300_000, 10  # by default: it gives up within seconds
CELLS_PER_STEP = 5000  # of X take about as long as the overhead of one step
NEWTON_STEPS = 50  # a maximum that exists is reached in about 10
NEWTON_TOL = 1e-7  # change of log-odds in the last step; the next would be its square
STALLED = 0.1  # steps that end right after one this long met rounding error, not a maximum
LEAST_CURVATURE = 0.02  # of a row in local scoring, so that sure rows keep their curve in place
LONGEST_RESIDUAL = 4.0  # in log-odds: a working residual is cut to this, or it could be any size


def as_labels(y: Any, n: int) -> NDArray[Any]:
    """Check for n class labels of one kind, with none missing."""
    labels = sm.as_array("y", y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected; it was flattened."
        warnings.warn(message, pr.sklearn_class("DataConversionWarning", UserWarning), stacklevel=3)
        labels = labels[:, 0]
    require(labels.ndim == 1, f"y should be a 1d array of labels; it has shape {labels.shape}.")
    sm.check_rows("y", labels, n)
    if labels.dtype.kind == "O" or isinstance(y, (list, tuple)):
        cells = np.asarray(y, dtype=object).ravel()
        for label in dict.fromkeys(cells):
            missing = label is None or str(label == label) != "True"  # NaN, and pandas's NA
            if missing or isinstance(label, str) != isinstance(cells[0], str):
                bad = np.array([cell is label for cell in cells])
                sm.refuse("y", cells, bad, "Labels may not be missing (NaN), or only partly text")
        if labels.dtype.kind == "O" and isinstance(cells[0], (Real, np.bool_)):
            labels = np.array(cells.tolist())
    if labels.dtype.kind in "fc" and (sm.as_numbers("y", labels) % 1).any():
        recur = len(np.unique(labels)) <= max(n // 2, 2)
        require(recur, "Unknown label type: y is continuous, not class labels.")
    return labels


def encode(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """List the classes in order, and number each row's class."""
    classes, codes = np.unique(labels, return_inverse=True)
    require(len(classes) > 1, "y has only 1 class with positive weight; at least 2 are needed.")
    q, most = len(classes), min(MAX_CLASSES, max(len(labels) // 2, FEW_CLASSES))
    require(q <= most, f"y has {q} classes; the limit for {len(labels)} rows is {most}.")
    return classes, codes


def two_classes(labels: NDArray[Any]) -> Array:
    """Code the later of two classes as 1 and the earlier as 0."""
    classes, codes = encode(labels)
    require(len(classes) == 2, f"y has {len(classes)} classes; this function takes 2.")
    return codes.astype(float)


def with_intercept(X: Array) -> Array:
    """Put a column of ones first."""
    return np.hstack([np.ones((len(X), 1)), X])


# One straight projection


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
) -> pr.LinearModel:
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
    X = with_intercept(pr.as_features(X))
    signs = 2 * two_classes(as_labels(y, len(X))) - 1
    check_ascent(step, batch_size)
    sm.check_count("epochs", epochs, None)
    sm.check_amount("l1", l1)
    sm.check_amount("l2", l2)
    batch = min(batch_size or len(X), len(X))
    work = len(X) // batch + X.size // CELLS_PER_STEP + 2  # of one pass, in steps
    epochs = epochs or max(PERCEPTRON_STEPS // work, LEAST_EPOCHS)
    amount = step * batch * (np.arange(X.shape[1]) > 0)

    def gradient(b: Array, rows: slice) -> Array:
        return perceptron_gradient(X[rows], signs[rows], b)

    def shrink(b: Array) -> Array:
        return pr.soft_threshold(b, amount * l1) / (1 + amount * l2)  # eq:proximal-step

    b = best = np.zeros(X.shape[1])
    fewest = len(X) + 1
    for _ in range(epochs):
        *_, b = pr.ascend(gradient, b, len(X), step, batch, shrink if l1 or l2 else np.asarray)
        mistakes = int(np.count_nonzero(signs * (X @ b) <= 0))
        if mistakes < fewest:
            best, fewest = b, mistakes
        if not mistakes:
            break
    else:
        cause = "perhaps no line separates the classes"
        pr.warn_unconverged(f"perceptron did not converge in {epochs} epochs; {cause}.")
    return pr.LinearModel(best[1:], best[0], not fewest)


def check_ascent(step: float, batch_size: int | None) -> None:
    """Check the arguments that every ascent has."""
    sm.check_amount("step", step)
    require(step > 0, f"step must be positive; got {step!r}.")
    sm.check_count("batch_size", batch_size, None)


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
    X = with_intercept(pr.as_features(X))
    target = two_classes(as_labels(y, len(X)))
    check_ascent(step, batch_size)
    sm.check_count("epochs", epochs)
    cells = int(epochs) * -(-len(X) // (batch_size or len(X))) * X.shape[1]
    require(
        cells <= pr.MAX_CELLS,
        f"epochs asks for a path of {cells} numbers; the limit is {pr.MAX_CELLS}.",
    )
    path = [np.zeros(X.shape[1]) if start is None else sm.as_numbers("start", start, (1,))]
    require(len(path[0]) == X.shape[1], f"start needs {X.shape[1]} entries, the intercept first.")

    def gradient(b: Array, rows: slice) -> Array:
        return logistic_gradient(X[rows], target[rows], b)

    for _ in range(epochs):
        path.extend(pr.ascend(gradient, path[-1], len(X), step, batch_size))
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
) -> pr.LinearModel:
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
    X = pr.as_features(X)
    labels = as_labels(y, len(X))
    require(X.shape[1] <= pr.MAX_UNKNOWNS, f"X may have at most {pr.MAX_UNKNOWNS} columns.")
    w, rows = pr.linear_problem(X, l1, l2, weights)
    target = two_classes(labels[rows])
    Z, centre, scale = sm.standardise(X[rows], w)
    Z = with_intercept(Z)
    lasso, ridge = np.append(0, l1 / scale), np.append(0, l2 / scale / scale)

    objective = partial(logistic_objective, Z, target, w, lasso, ridge)
    b, change, converged = np.zeros(Z.shape[1]), 0.0, False
    value, log_p = objective(b)
    for _ in range(NEWTON_STEPS):
        weighted = Z * np.sqrt(w * np.exp(log_p.sum(axis=0)))[:, None]
        H = weighted.T @ weighted + sm.ROUNDING * np.eye(len(b))
        pull = H @ b + logistic_gradient(Z, target, b, w)
        goal, solved = pr.penalised_quadratic(H + np.diag(ridge), pull, lasso, b)  # eq:newton
        before, change = change, np.abs(Z @ (goal - b)).max()
        if change <= NEWTON_TOL:
            b, converged = goal, bool(solved and before < STALLED)
            break
        while (trial := objective(goal))[0] > value + sm.ROUNDING:
            goal = (goal + b) / 2
        b, (value, log_p) = goal, trial
    if not converged:
        pr.warn_unconverged(
            "logistic_fit did not converge; if the classes are separable, set l1 or l2."
        )
    return pr.LinearModel(b[1:] / scale, b[0] - centre @ (b[1:] / scale), converged)


# Curved projections


class LogLoss(pr.SquaredLoss):
    """The multinomial log loss, in the place of squared error. Y holds class indicators."""

    def __init__(self, penalty: float) -> None:
        self.penalty = penalty

    def free_outputs(self, F: Array) -> int:
        """Count all classes but one, since the probabilities sum to 1."""
        return len(F) - 1

    def null_output(self, table: pr.Table) -> Array:
        """Find the scores that give the class shares."""
        scores = np.log(super().null_output(table) + sm.TINY)
        return scores - scores.mean()

    def first_terms(self, table: pr.Table, metric: pr.Metric, most: int) -> tuple[Array, Array]:
        """Start a term for each class, along the direction that parts its mean from the rest."""
        q, share, W = len(table.Y), super().null_output(table), metric.whitener
        if q == 2:  # that direction is one of the candidates, and a symmetric shape may beat it
            return super().first_terms(table, metric, most)
        means = (table.Y - share[:, None]) * table.w @ table.X.T @ W / table.size  # eq:class-means
        parted = (means**2).sum(axis=1) / (share * (1 - share) + sm.TINY)
        first = np.argsort(-parted, kind="stable")[:most]
        A = metric.normalised((means[first] + sm.ROUNDING) @ W)
        return A, pr.unit(np.eye(q)[first] - 1 / q)

    def mean(self, F: Array) -> Array:
        """Find the probabilities."""
        return np.exp(log_softmax(F))

    def deviance(self, Y: Array, F: Array, w: Array) -> float:
        """Sum twice the rows' log losses."""
        return float(-2 * w @ (Y * log_softmax(F)).sum(axis=0))  # eq:log-loss

    def curvature(self, F: Array, change: Array) -> Array:
        """Multiply a change of F by each row's Hessian, diag(P) - P P'."""
        P = self.mean(F)
        return P * (change - (P * change).sum(axis=0))  # eq:log-loss-hessian

    def variance(self, F: Array) -> Array:
        """Find the diagonal of each row's Hessian."""
        P = self.mean(F)
        return P * (1 - P)

    def gram(self, D: Array, V: Array, F: Array) -> Array:
        """Form the Gauss-Newton matrix; each pair of terms has its own row weights."""
        (K, d, _), P = D.shape, self.mean(F)
        G, votes = np.empty((K, d, K, d)), V @ P
        for k in range(K):
            weights = (V[k] * V[: k + 1]) @ P - votes[k] * votes[: k + 1]  # eq:vote-gram
            for j in range(k + 1):
                G[k, :, j] = (D[k] * weights[j]) @ D[j].T
                G[j, :, k] = G[k, :, j].T
        return G

    def noise(self, deviance: float, df: float, count: float) -> float:
        """Give 1: the probabilities fix the variance."""
        return 1.0

    def score(self, deviance: float, df: float, searched: float, count: float) -> float:
        """Estimate the deviance on new data, by Akaike's rule."""
        return deviance + 2 * (df + searched)  # eq:class-score

    def working(self, table: pr.Table, F: Array) -> pr.Table:
        """Pose one step of local scoring."""
        P = self.mean(F)
        least = np.maximum(np.linalg.norm(table.Y - P, axis=0) / LONGEST_RESIDUAL, LEAST_CURVATURE)
        h = np.maximum(1 - (P * P).sum(axis=0), least)
        return table._replace(Y=F + (table.Y - P) / h, w=table.w * h)  # eq:local-scoring


def class_factors(given: Any, labels: list[Any], totals: Any) -> Array:
    """Turn a class_weight parameter into a factor for each class."""
    if isinstance(given, str) and given == "balanced":
        return totals.sum() / np.where(totals > 0, totals, np.inf)  # eq:balanced
    given = {} if given is None else given
    require(isinstance(given, dict), f"class_weight must be a dict, 'balanced' or None: {given!r}.")
    unknown = [label for label in given if label not in labels]
    complete = all(label in given for label in labels)  # then this may be a fold that lacks a class
    require(complete or not unknown, f"class_weight names {unknown}, but y has {labels}.")
    for label, factor in given.items():
        sm.check_amount(f"class_weight[{label!r}]", factor)
    return np.array([given.get(label, 1) for label in labels], float)


class ProjectionPursuitClassifier(pr.PursuitEstimator):
    """Projection pursuit classification: smooth curves along learned directions vote in log-odds.

    Parameters
    ----------
    n_components, smooth_span, smooth_mode, max_iter, tol, verbose
        As in ``ProjectionPursuitRegressor``.
    penalty : float
        The least L2 penalty on direction weights and curve coefficients, against the summed log
        loss. It keeps the log-odds finite when classes separate.
    class_weight : dict, "balanced" or None
        Multiplies each class's weights; "balanced" makes the classes equally heavy.

    Attributes
    ----------
    classes_ : ndarray
        The labels that have positive weight, sorted. The rest is as in the regressor.
    """

    _estimator_type = "classifier"

    def __init__(
        self,
        n_components: int | str = "auto",
        smooth_span: float | str = "auto",
        smooth_mode: str = "spline",
        max_iter: int = 200,
        tol: float = 0.002,
        penalty: float = 0.1,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.smooth_span = smooth_span
        self.smooth_mode = smooth_mode
        self.max_iter = max_iter
        self.tol = tol
        self.penalty = penalty
        self.class_weight = class_weight
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: Any, sample_weight: Any = None) -> ProjectionPursuitClassifier:
        """Fit to X (n, p) and labels y (n,). A weight of 2 equals the row given twice."""
        sm.check_amount("penalty", self.penalty)
        settings = self._settings(LogLoss(self.penalty))
        names, X = pr.feature_names(X), pr.as_features(X)
        classes, codes = encode(as_labels(y, len(X)))
        w = sm.as_weights("sample_weight", sample_weight, len(X))
        X, column, w, copies = sm.merge_rows(X, codes[:, None].astype(float), w)
        codes = column[:, 0].astype(np.intp)
        totals = np.bincount(codes, w, len(classes))
        w = w * class_factors(self.class_weight, classes.tolist(), totals)[codes]
        X, codes, copies, w = X[w > 0], codes[w > 0], copies[w > 0], w[w > 0]
        present = np.unique(codes)
        require(len(present) > 1, "y has only 1 class with positive weight; at least 2 are needed.")
        Y, two = (codes[:, None] == present).astype(float), len(present) == 2
        readout: pr.Readout = np.diff if two else np.asarray  # eq:vote
        fitted = pr.fit_model(X, Y, *sm.effective_weights(w, copies), settings, readout)
        return self._install(fitted._replace(flat=two, names=names, classes=classes[present]))

    def decision_function(self, X: ArrayLike) -> Array:
        """Find the log-odds of ``classes_[1]``, shape (n,), or for more classes scores (n, q)."""
        return self._output(X)

    def _scores(self, X: ArrayLike) -> Array:
        F = self._output(X)
        return both_classes(F) if F.ndim == 1 else F.T

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Find the log probability of each class, shape (n, q)."""
        return log_softmax(self._scores(X)).T

    def predict_proba(self, X: ArrayLike) -> Array:
        """Find the probability of each class, shape (n, q)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the most probable label."""
        best = self._scores(X).argmax(axis=0)
        return self.classes_[best]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Find the share of labels predicted right."""
        predicted = self.predict(X)
        w = sm.as_weights("sample_weight", sample_weight, len(predicted))
        return float(np.average(predicted == as_labels(y, len(predicted)), weights=w))

    def _residuals(self, y: Any, F: Array) -> Array:
        labels = as_labels(y, F.shape[1])
        Y = np.array([labels == label for label in self.classes_], dtype=float)
        sm.refuse("y", labels, Y.sum(axis=0) == 0, "The model has no such class")
        scores = both_classes(F[0]) if self._fitted.flat else F
        R = LogLoss(0).working(pr.Table(F, Y, np.ones(len(labels)), 1), scores).Y - scores
        return np.diff(R, axis=0) if self._fitted.flat else R


def demo() -> None:
    """Fit simulated classes, and print the model and its held-out accuracy."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 5))
    log_odds = 4 - 6 * np.abs(0.8 * X[:, 0] + 0.6 * X[:, 1]) + 2 * X[:, 2]
    y = np.where(log_odds + rng.logistic(size=2000) > 0, "inside", "outside")
    model = ProjectionPursuitClassifier().fit(X[:1000], y[:1000])
    print("log-odds of 'inside' = 4 - 6 |0.8 x0 + 0.6 x1| + 2 x2, fitted on 1,000 rows\n")
    print(model.summary(), end="\n\n")
    best = np.mean((log_odds > 0)[1000:] == (y[1000:] == "inside"))
    print(
        f"held-out accuracy {model.score(X[1000:], y[1000:]):.3f}; the true rule gives {best:.3f}"
    )


if __name__ == "__main__":
    demo()
