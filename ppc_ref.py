"""Projection pursuit classification.

With ``LogLoss`` in the place of squared error, the regressor's fit does the rest. Its methods are
explained in ``joint_ref.Loss``.

Part of ppr-ref 3.0.0. A comment ``eq:<name>`` cites the equation of that name in FORMULAS.tex.

Sizes: n rows, p features, q classes, K terms. F holds each row's score for each class, (n, q).
Y marks its class, R is Y less the probabilities, and h stands for those in the Hessian.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return, no-redef"

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if __package__:
    from . import data_ref as da
    from . import joint_ref as jf
    from . import linear_ref as lin
    from . import model_ref as mo
    from . import ppr_ref as pr
    from . import smooth_ref as sm
else:
    import data_ref as da
    import joint_ref as jf
    import linear_ref as lin
    import model_ref as mo
    import ppr_ref as pr
    import smooth_ref as sm

Array = da.Array

SCALE_PRECISION = 1.0  # of the prior around 1 on the scores' scale: keeps it finite
CALIBRATION_STEPS = 4  # of Newton's method, which starts close


class LogLoss(NamedTuple):
    """The multinomial log loss, for class indicators Y. The methods are ``joint_ref.Loss``'s."""

    floor: float  # the user's penalty
    tied: int = 1  # the probabilities sum to 1

    def constant(self, mean: Array) -> Array:
        scores = np.log(mean + da.ROUNDING)
        return scores - scores.mean()

    def deviances(self, Y: Array, F: Array) -> Array:
        return -2 * (Y * lin.log_softmax(F.T).T).sum(axis=1)  # eq:log-loss

    def expand(self, Y: Array, F: Array) -> tuple[Array, Array]:
        P = np.exp(lin.log_softmax(F.T).T)
        return Y - P, P + jf.OWN_SHARE * (Y - P)  # eq:log-loss-hessian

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


def scale_and_shift(rows: da.Rows, loss: jf.Loss, F: Array) -> tuple[float, Array]:
    """Fit a scale and a shift of scores (n, q) to the labels, with a prior on the scale."""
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
    rows = fit.rows
    loss = fit.loss
    left_out = fit.left_out + rows.mean(fit.output - fit.left_out)
    scale, shift = scale_and_shift(rows, loss, left_out)
    scores = scale * (fit.output + fit.redrawing)
    for _ in range(CALIBRATION_STEPS):
        shift += shift_step(rows, loss, *loss.expand(rows.Y, shift + scores))
    deviations = max(scale, 1) * fit.posterior.deviations
    return fit._replace(
        intercept=shift + scale * fit.intercept,
        terms=[term._replace(curve=term.curve.rescaled(gain=scale)) for term in fit.terms],
        output=shift + scale * fit.output,
        left_out=shift + scale * left_out,
        influence=scale * fit.influence,
        redrawing=scale * fit.redrawing,
        posterior=fit.posterior._replace(deviations=deviations),
    )


class ProjectionPursuitClassifier(mo.Classifier):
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

    @da.allows_underflow
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> ProjectionPursuitClassifier:
        """Fit to X (n, p) and labels y (n,). A weight of 2 equals the row given twice."""
        options = self._options()
        da.check_amount("penalty", self.penalty)
        X, Y, w, layout = self._inputs(X, y, sample_weight)
        present = np.sign(w) @ Y > 0  # the classes that have weight
        Y = Y[:, present]
        lone = Y.shape[1] == 1  # then its score is a constant, which squared error finds
        loss = jf.SquaredLoss() if lone else LogLoss(floor=self.penalty)

        table = da.prepare(X, Y, w, standardise_y=lone, wild_apart=options.mode in sm.BASIS_MODES)
        fit = pr.pursue(table, loss, options, self.smooth_span)
        if fit.terms and not lone:
            fit = calibrated(fit)
        log_loss = fit.expected(lambda Y, F: loss.deviances(Y, F)[:, None] / 2)
        self._keep(fit, table.units, mo.class_readout_of(present), layout, log_loss)
        return self

    def _residuals(self, y: ArrayLike, F: Array) -> mo.Residuals:
        Y = self._indicators(y, len(F))
        two = Y.shape[1] == 2
        scores = lin.both_classes(F[:, 0]).T if two else F
        R, _ = jf.working(LogLoss(floor=0), Y, scores)
        return mo.Residuals(values=np.diff(R) if two else R, scale="log-odds", output=None)


# The linear classifiers, which users import from here

logistic_ascent = lin.logistic_ascent
logistic_fit = lin.logistic_fit
perceptron = lin.perceptron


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
    accuracy = model.score(X[1000:], y[1000:])
    print(f"held-out accuracy {accuracy:.3f}; the true rule gives {best:.3f}")


if __name__ == "__main__":
    demo()
