"""Projection pursuit classification.

Read ``LogLoss`` first: with it in the place of squared error, the regressor's fit does the rest.

Part of ppr-ref 3.0.0. Needs NumPy and the other modules. A comment ``eq:<name>`` cites the
equation of that name in FORMULAS.tex. Sizes are named as in ppr_ref.py, with q classes.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-redef"

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if __package__:
    from . import data_ref as da
    from . import interface_ref as ui
    from . import joint_ref as jf
    from . import linear_ref as lin
    from . import ppr_ref as pr
    from . import smooth_ref as sm
else:
    import data_ref as da
    import interface_ref as ui
    import joint_ref as jf
    import linear_ref as lin
    import ppr_ref as pr
    import smooth_ref as sm

Array = da.Array
Index = da.Index

logistic_ascent = lin.logistic_ascent
logistic_fit = lin.logistic_fit
perceptron = lin.perceptron

__all__ = ["ProjectionPursuitClassifier", "logistic_ascent", "logistic_fit", "perceptron"]

LABEL_SHARE = 0.03  # of a row's own label in its Hessian: a sure, wrong row has a bounded residual
ABSENT_SCORE = -40.0  # of a class with no weight: a probability below the rounding of 1
SCALE_PRECISION = 1.0  # of the prior around 1 on the scores' scale: keeps it finite
CALIBRATION_STEPS = 4  # of Newton's method, which starts close


class LogLoss(NamedTuple):
    """The multinomial log loss, for class indicators Y. The methods are ``joint_ref.Loss``'s."""

    floor: float
    tied: int = 1  # the probabilities sum to 1

    def constant(self, mean: Array) -> Array:
        scores = np.log(mean + da.ROUNDING)
        return scores - scores.mean()

    def deviances(self, Y: Array, F: Array) -> Array:
        return -2 * (Y * lin.log_softmax(F.T).T).sum(axis=1)  # eq:log-loss

    def expand(self, Y: Array, F: Array) -> tuple[Array, Array]:
        P = np.exp(lin.log_softmax(F.T).T)
        return Y - P, P + LABEL_SHARE * (Y - P)  # eq:log-loss-hessian

    def hessian_times(self, h: Array, change: Array) -> Array:
        return h * (change - (h * change).sum(axis=1, keepdims=True))  # eq:log-loss-hessian

    def hessian_diagonal(self, h: Array) -> Array:
        return h * (1 - h)

    def gram(self, D: Array, spans: list[slice], V: Array, w: Array, h: Array) -> Array:
        if V.shape[1] == 2:  # then all loadings lie on one line, where the Hessian is its trace
            return jf.scalar_gram(D, spans, V, 2 * w * h[:, 0] * h[:, 1])
        votes = V @ h.T  # (K, n)
        weighted = np.empty_like(D)
        gram = np.empty((len(D), len(D)))
        for k, span in enumerate(spans):
            covariances = (V[k] * V[: k + 1]) @ h.T - votes[k] * votes[: k + 1]  # eq:vote-gram
            for other, weights in zip(spans, w * covariances, strict=False):
                np.multiply(D[other], weights, out=weighted[other])
            gram[span, : span.stop] = D[span] @ weighted[: span.stop].T
            gram[: span.stop, span] = gram[span, : span.stop].T
        return gram

    def noise(self, mean_loss: float) -> float:
        return 1.0

    def adapted(self, rows: da.Rows, F: Array, table_size: float) -> LogLoss:
        return self


def shift_step(rows: da.Rows, loss: jf.Loss, R: Array, h: Array) -> Array:
    """Find the Newton step of each class's intercept, from the residuals R and their h."""
    q = R.shape[1]
    return (q - 1) / q * (rows.w @ R) / (rows.w @ loss.hessian_diagonal(h) + 1)  # eq:shift-step


def calibration(rows: da.Rows, loss: jf.Loss, F: Array) -> tuple[float, Array]:
    """Find the scale and shift of scores (n, q) that minimise the loss."""
    scale = 1.0
    shift = np.zeros(F.shape[1])
    for _ in range(CALIBRATION_STEPS):
        R, h = loss.expand(rows.Y, shift + scale * F)
        weights = rows.w[:, None] * loss.hessian_diagonal(h)
        centre = (weights * F).sum(axis=0) / (weights.sum(axis=0) + da.TINY)
        centred = F - centre
        gradient = (rows.w @ (R * centred)).sum() - SCALE_PRECISION * (scale - 1)
        curvature = (rows.w @ (loss.hessian_times(h, centred) * centred)).sum() + SCALE_PRECISION
        change = max(gradient / curvature, -scale)  # eq:calibration
        scale += change
        shift += shift_step(rows, loss, R, h) - change * centre
    return scale, shift


def calibrated(fit: jf.JointFit) -> jf.JointFit:
    """Rescale the scores by how each row fares when it is left out, and keep the class shares."""
    rows, loss = fit.rows, fit.loss
    left_out = fit.left_out + rows.mean(fit.output - fit.left_out)
    scale, shift = calibration(rows, loss, left_out)
    scores = scale * sm.output(fit.intercept, fit.terms, rows.X)
    for _ in range(CALIBRATION_STEPS):
        shift += shift_step(rows, loss, *loss.expand(rows.Y, shift + scores))
    deviations = max(scale, 1) * fit.posterior.deviations
    return fit._replace(
        intercept=shift + scale * fit.intercept,
        terms=[term._replace(curve=term.curve.rescaled(gain=scale)) for term in fit.terms],
        output=shift + scale * fit.output,
        left_out=shift + scale * left_out,
        posterior=fit.posterior._replace(deviations=deviations),
    )


def balanced(codes: Index, w: Array) -> Array:
    """Give the classes that have weight equal parts of the total."""
    totals = np.bincount(codes, w / w.max())
    factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    return w * factors[codes]  # eq:balanced


class ProjectionPursuitClassifier(ui.Classifier):
    """Projection pursuit classification: smooth curves along learned directions vote in log-odds.

    Parameters
    ----------
    n_components, smooth_span, smooth_mode, max_iter, tol, verbose
        As in ``ProjectionPursuitRegressor``.
    penalty : float
        The least factor of half each curve's mean squared slope, against the summed log loss. It
        keeps the log-odds finite when classes separate.
    class_weight : dict, "balanced" or None
        Multiplies each class's weights; "balanced" makes the classes equally heavy.

    Attributes
    ----------
    classes_ : ndarray
        Every label of y, sorted; one with no weight gets a probability near 0. The rest is as in
        the regressor.
    """

    _restore = staticmethod(pr.restore_model)

    def fit(self, X: ArrayLike, y: Any, sample_weight: Any = None) -> ProjectionPursuitClassifier:
        """Fit to X (n, p) and labels y (n,). A weight of 2 equals the row given twice."""
        X, codes, w, names, classes = self._checked(X, y, sample_weight)
        w = balanced(codes, w) if self.class_weight == "balanced" else w
        present = np.bincount(codes[w > 0], minlength=len(classes)) > 0
        fitted = np.flatnonzero(present)
        table = da.prepare(
            X,
            1.0 * (codes == fitted[:, None]).T,
            w,
            standardise_y=len(fitted) == 1,
            apart=self.smooth_mode in sm.BASIS_MODES,
        )
        loss = LogLoss(self.penalty) if len(fitted) > 1 else jf.SquaredLoss()
        readout, absent = np.eye(len(classes))[present], ABSENT_SCORE * ~present
        if len(classes) == 2:
            readout, absent = np.diff(readout), np.diff(absent)  # eq:vote
        fit = pr.fitted(table, loss, pr.Options(*self._options()))
        if fit.terms and len(fitted) > 1:
            fit = calibrated(fit)
        model = pr.joint_model(fit, table.units, readout)
        losses = [fit.rows.mean(loss.deviances(fit.rows.Y, F)) / 2 for F in pr.held_out(fit)]
        error = np.array([np.mean(losses)])
        facts = {"error": error, "flat": len(classes) == 2, "names": names, "classes": classes}
        return self._install(model._replace(intercept=model.intercept + absent, **facts))

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Find the log probability of each class, shape (n, q)."""
        F = self.decision_function(X)
        return lin.log_softmax(lin.both_classes(F) if F.ndim == 1 else F.T).T

    def predict_proba(self, X: ArrayLike) -> Array:
        """Find the probability of each class, shape (n, q)."""
        return np.exp(self.predict_log_proba(X))

    def _working_residuals(self, Y: Array, F: Array) -> Array:
        """Find local scoring's residuals for class indicators Y, in the shape of the output F."""
        two = Y.shape[1] == 2
        R = pr.working(LogLoss(0), Y, lin.both_classes(F[:, 0]).T if two else F)[0]
        return np.diff(R) if two else R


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
