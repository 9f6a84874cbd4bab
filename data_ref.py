"""From the user's table to checked, merged, standardised rows. Read ``prepare`` first.

Part of ppr-ref 3.0.0. A comment ``eq:<name>`` cites the equation of that name in FORMULAS.tex.

Sizes: n rows, p features, q outputs. Rows are the first axis of every table.
"""

# mypy: disable-error-code="no-any-return"

from __future__ import annotations

import functools
import re
import sys
import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.floating[Any]]
Index = NDArray[np.intp]
Mask = NDArray[np.bool_]
Labels = NDArray[Any]  # of classes or columns: text, numbers or booleans
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

TINY = 1e-300  # added to a divisor, so that 0/0 is 0
ROUNDING = 1e-13  # a relative difference this small is rounding error, not data
JITTER = 1e-10  # a variance this small is none; added to a diagonal, it makes a system solvable
TIE_GAP = 1e-9  # standardised values this close are tied
NUDGE = 1e-7  # keeps a count that is whole from rounding to its neighbour


# Preparing the rows

FENCE_SHARE = 0.02  # of a column's distinct values, at either end, can be wild; one from 10 on
FENCE_RANGES = 20.0  # of the others: so far out, a value is rare even in log-normal data
REACH = 0.5  # ranges past the training values: new rows of the same kind stay inside
FEW_CELLS = 30  # too few to tell a lack of fit from a signal, so their counts are believed
RECOUNT = 1.25  # a size that grows by less is not worth another fit
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # odd, and 2^64 over the golden ratio


class Rows(NamedTuple):
    """Distinct, standardised rows."""

    X: Array  # (n, p)
    Y: Array  # (n, q)
    w: Array  # (n,) in observations
    size: float  # the sum of w
    counted: Mask  # (n,) whether a row may hold several observations

    def one_observation(self) -> Array:
        """Find the weight of one observation in each row."""
        return np.where(self.counted, np.minimum(self.w, 1), self.w)

    def part(self, rows: Index | slice) -> Rows:
        """Pick some of the rows."""
        w = self.w[rows]
        return Rows(X=self.X[rows], Y=self.Y[rows], w=w, size=w.sum(), counted=self.counted[rows])

    def resized(self, size: float) -> Rows:
        """Count the rows as this many observations."""
        return self._replace(w=self.w * (size / self.w.sum()), size=size)

    def mean(self, values: Array) -> Array:
        """Average over the rows, which are the first axis."""
        return self.w @ values / self.size


class Units(NamedTuple):
    """The way from features as the user gives them to standardised ones."""

    low: Array  # (p,) the fences
    high: Array  # (p,)
    centre: Array  # (p,)
    scale: Array  # (p,)

    def standardised(self, X: Array) -> Array:
        """Clip and standardise checked features (n, p)."""
        Z = np.clip(X, self.low, self.high)
        Z -= self.centre
        Z /= self.scale  # eq:predict
        return Z


class Copies(NamedTuple):
    """What repeated rows say about the number of observations."""

    most: float  # the size if every copy that chance could make is an observation
    cells: Index  # (n,) the same number for rows that are counts at the same x


class Table(NamedTuple):
    """The rows, and the way back to the user's units."""

    rows: Rows
    copies: Copies
    units: Units
    y_centre: Array  # (q,)
    y_scale: Array  # (q,) 0 for a constant output


def prepare(
    X: Array, Y: Array, w: Array, standardise_y: bool = True, wild_apart: bool = True
) -> Table:
    """Merge equal rows, count the observations, clip wild values and standardise.

    With `wild_apart`, a wild value is clipped far from the others; else at the last of them.
    """
    X, Y, w, repeats = merge_equal_rows(X, Y, w)
    counted = could_repeat(X, Y, repeats)
    copies = count_copies(X, Y, repeats, counted)
    size = w.sum() ** 2 / (w @ w)  # eq:kish
    if counted.any() and len(np.unique(fingerprints(*X.T))) <= FEW_CELLS:
        size = copies.most
    w *= size / w.sum()

    low, high = fences(X, wild_apart)
    np.clip(X, low, high, out=X)
    X, centre, scale = standardise(X, w)
    units = Units(low=low, high=high, centre=centre, scale=scale)

    y_centre: Array = np.zeros(Y.shape[1])
    y_scale: Array = np.ones(Y.shape[1])
    if standardise_y:
        Y, y_centre, y_scale = standardise_outputs(Y, w)
    rows = Rows(X=X, Y=Y, w=w, size=size, counted=counted)
    return Table(rows=rows, copies=copies, units=units, y_centre=y_centre, y_scale=y_scale)


def prepare_counts(X: Array, Y: Array, w: Array, wild_apart: bool) -> Table:
    """Prepare a table for a logarithmic link: y is only divided by its mean."""
    require(Y.shape[1] == 1, f"loss='poisson' takes one output, not {Y.shape[1]}; fit each apart.")
    refuse("y", Y[:, 0], Y[:, 0] < 0, "Negative values are not supported by loss='poisson'")
    require(Y[w > 0].any(), "y is all zero; loss='poisson' needs a positive value with weight.")
    table = prepare(X, Y, w, standardise_y=False, wild_apart=wild_apart)
    rows = table.rows
    mean = rows.w / rows.size @ rows.Y
    return table._replace(rows=rows._replace(Y=rows.Y / mean), y_scale=mean)


def fingerprints(*columns: Array) -> NDArray[np.uint64]:
    """Hash each row to 64 bits, so that one sort of numbers finds the equal rows."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys ^= (column + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
        for _ in range(2):
            keys ^= keys >> np.uint64(32)
            keys *= HASH_FACTOR
    return keys


def merge_equal_rows(X: Array, Y: Array, w: Array) -> tuple[Array, Array, Array, Array]:
    """Find the distinct rows that have weight: their X, Y, summed weight and number of repeats."""
    x_columns = np.ascontiguousarray(X.T)
    y_columns = np.ascontiguousarray(Y.T)
    keys = fingerprints(*x_columns, *y_columns)
    order = np.argsort(keys)
    order = order[w[order] > 0]
    starts = np.flatnonzero(np.append(True, np.diff(keys[order]) != 0))

    given = w[order]
    relative = np.ldexp(given, -np.frexp(w.max())[1])  # below 1, by an exact power of 2
    totals = np.add.reduceat(np.maximum(relative, ROUNDING), starts)
    repeats = np.add.reduceat(np.clip(given, 1, 1 / ROUNDING), starts)
    distinct = order[starts]
    return x_columns.take(distinct, axis=1).T, y_columns.take(distinct, axis=1).T, totals, repeats


def recurs(column: Array) -> Mask:
    """Tell for each value whether another row has it too."""
    ordered = np.sort(column)
    return np.isin(column, ordered[1:][ordered[1:] == ordered[:-1]])


def could_repeat(X: Array, Y: Array, repeats: Array) -> Mask:
    """Tell which distinct rows chance could repeat: those whose every value occurs in another."""
    if repeats.max() == 1:
        return np.zeros(len(X), bool)
    return np.logical_and.reduce([recurs(column) for column in (*X.T, *Y.T)])


def count_copies(X: Array, Y: Array, repeats: Array, counted: Mask) -> Copies:
    """Sum the repeats that may be observations, and group the rows that may be counts by x."""
    if not counted.any():
        return Copies(most=len(X), cells=np.arange(len(X)))
    keys = np.where(counted, fingerprints(*X.T), fingerprints(*X.T, *Y.T))
    most = float(np.where(counted, repeats, 1).sum())  # eq:copies
    return Copies(most=most, cells=np.unique(keys, return_inverse=True)[1])


def fences(X: Array, wild_apart: bool = True) -> tuple[Array, Array]:
    """Find where each column is clipped: within reach of its range, unless a value is wild.

    A wild value then stays apart from the rest, or joins them: a window's line would follow it.
    """
    low, high = np.empty((2, X.shape[1]))
    for j, column in enumerate(X.T):
        levels = np.unique(column)
        outer = int(FENCE_SHARE * (len(levels) - 10) + 1 + NUDGE)
        least, inner_low, inner_high, greatest = levels[[0, outer, -1 - outer, -1]].tolist()
        far = FENCE_RANGES * (inner_high - inner_low)
        reach = REACH * greatest - REACH * least
        low[j] = max(least - reach, inner_low - far)  # eq:fence
        high[j] = min(greatest + reach, inner_high + far)
        if not wild_apart:
            tame = levels[(low[j] <= levels) & (levels <= high[j])]
            low[j] = tame[0] if least < low[j] else low[j]
            high[j] = tame[-1] if greatest > high[j] else high[j]
    return low, high


def standardise(X: Array, w: Array) -> tuple[Array, Array, Array]:
    """Centre and scale each column; a constant column becomes 0 and has scale 1."""
    low = X.min(axis=0)
    high = X.max(axis=0)
    middle = low / 2 + high / 2
    radius = high / 2 - low / 2
    varies = radius > ROUNDING * np.abs(middle)
    Z = X - middle
    Z /= np.where(varies, radius, np.inf)  # from -1 to 1, so that no square overflows

    mean = w @ Z / w.sum()
    Z -= mean
    deviation = np.sqrt(np.einsum("i,ij,ij->j", w, Z, Z) / w.sum() + TINY)
    Z /= deviation  # eq:standardise
    return Z, middle + radius * mean, np.where(varies, radius * deviation, 1.0)


def standardise_outputs(Y: Array, w: Array) -> tuple[Array, Array, Array]:
    """Standardise as if wild values stood at the fences, but leave them where they are."""
    Z, centre, scale = standardise(Y, w)
    _, shift, stretch = standardise(np.clip(Z, *fences(Z)), w)
    return (
        (Z - shift) / stretch,
        centre + scale * shift,
        np.where(Z.any(axis=0), scale * stretch, 0),
    )


def squared_lengths(R: Array) -> Array:
    """Sum the squares of each row."""
    return np.einsum("ij,ij->i", R, R)


def row_blocks(n: int, size: int) -> list[slice]:
    """Cut n rows into blocks of a given size."""
    return [slice(first, first + size) for first in range(0, n, size)]


def effective_size(w: Array, R: Array, cells: Index) -> float:
    """Count the observations whose mean residual would vary as much as that of these rows."""
    squares = squared_lengths(R) + ROUNDING
    by_row = w**2 @ squares
    by_cell = sum((np.bincount(cells, w * r) ** 2).sum() for r in R.T) + ROUNDING * (w @ w)
    return float(w.sum() * (w @ squares) / min(by_row, by_cell))  # eq:recount


def linear_residuals(rows: Rows) -> Array:
    """Find what weighted least squares leaves of the outputs."""
    Y = rows.Y - rows.mean(rows.Y)
    root = np.sqrt(rows.w)[:, None]
    return Y - rows.X @ np.linalg.lstsq(root * rows.X, root * Y, rcond=TIE_GAP)[0]


def recounted(
    table: Table, fit: Callable[[Rows], Result], residuals: Callable[[Result], Array]
) -> tuple[Rows, Result]:
    """Fit, and fit again while the residuals show that the weights hold more evidence."""
    rows = table.rows

    def recount(R: Array) -> float:
        return min(effective_size(rows.w, R, table.copies.cells), table.copies.most)

    if RECOUNT * rows.size < table.copies.most:
        size = recount(linear_residuals(rows))
        if size > RECOUNT * rows.size:
            rows = rows.resized(size)
    result = fit(rows)
    while RECOUNT * rows.size < table.copies.most:
        size = recount(residuals(result))
        if size <= RECOUNT * rows.size:
            break
        rows = rows.resized(size)
        result = fit(rows)
    return rows, result


# Errors and warnings

MODULES = ("ppr_ref", "ppc_ref", "smooth_ref", "joint_ref", "linear_ref", "model_ref", "data_ref")


def require(condition: object, message: str) -> None:
    """Raise ValueError unless the condition holds."""
    if not condition:
        raise ValueError(message)


def refuse(name: str, values: Labels, bad: Mask, cause: str, source: object = None) -> None:
    """Raise ValueError at the first bad cell, if there is one; `source` may label the columns."""
    if not bad.any():
        return
    index = np.unravel_index(bad.argmax(), bad.shape)
    place = f"row {index[0]}" if index else "its start"
    if len(index) > 1:
        labels = column_labels(source)
        place += f", column {labels[index[1]]!r}" if labels else f", column {index[1]}"
    raise ValueError(f"{name} has {values[index]} at {place}. {cause}.")


def sklearn_class(name: str, otherwise: type[Result]) -> type[Result]:
    """Get an exception class from scikit-learn if the program uses it, else its built-in base."""
    return getattr(sys.modules.get("sklearn.exceptions"), name, otherwise)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called the library."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").rpartition(".")[2] in MODULES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def warn_flattened() -> None:
    """Warn, as scikit-learn does, that y came as a column where it can have one axis only."""
    message = "A column-vector y was passed when a 1d array was expected; it was flattened."
    warn(message, sklearn_class("DataConversionWarning", UserWarning))


def warn_unconverged(message: str) -> None:
    """Warn that an iteration ended early."""
    warn(message, sklearn_class("ConvergenceWarning", UserWarning))


def allows_underflow(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let tiny numbers round to 0 in a public function, whatever the caller told ``np.seterr``."""

    @functools.wraps(function)
    def allowing(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with np.errstate(under="ignore"):
            return function(*args, **kwargs)

    return allowing


# Checking parameters and numbers


def check_count(name: str, value: object, *others: str | None) -> None:
    """Check for a whole number from 1, or one of the other values that are allowed."""
    if isinstance(value, (str, type(None))) and value in others:
        return
    whole = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1
    allowed = ", or ".join(["a whole number from 1", *map(repr, others)])
    require(whole, f"{name} must be {allowed}; got {value!r}.")


def as_sizes(max_components: int | None, n_components: int | str) -> tuple[int | None, int | None]:
    """Give the numbers of terms to grow and to keep; None leaves it to the data."""
    check_count("n_components", n_components, "auto")
    check_count("max_components", max_components, None)
    if n_components == "auto":
        return max_components, None
    n_keep = int(n_components)
    n_grow = n_keep if max_components is None else max_components
    require(n_grow >= n_keep, f"max_components={n_grow} is below n_components={n_keep}.")
    return n_grow, n_keep


def check_amount(name: str, value: object) -> None:
    """Check for a finite number from 0."""
    valid = isinstance(value, Real) and 0 <= float(value) < np.inf
    require(valid, f"{name} must be a finite number from 0; got {value!r}.")


def as_array(name: str, values: object) -> Labels:
    """Convert to a dense array with nothing masked."""
    require(values is not None, f"It requires {name} to be passed, but the target {name} is None.")
    require(not hasattr(type(values), "toarray"), f"{name} is sparse; pass {name}.toarray().")
    check_no_dates(name, values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of unequal length.") from error
    if isinstance(values, np.ma.MaskedArray):
        refuse(name, values, np.ma.getmaskarray(values), "Masked values are not supported")
    return array


def check_cells(name: str, cells: Labels, source: object) -> None:
    """Check that Python objects are all real numbers."""
    for kind in dict.fromkeys(map(type, cells.flat)):
        if issubclass(kind, (dict, list, tuple, set)):  # scikit-learn expects this error
            wanted = "must be no list, dict or string but a number"
            raise TypeError(f"{name} holds a {kind.__name__}; each cell of the argument {wanted}.")
        if issubclass(kind, (str, bytes, complex)) or not hasattr(kind, "__float__"):
            bad = np.reshape([type(cell) is kind for cell in cells.flat], cells.shape)
            refuse(name, cells, bad, "Text, missing and complex values are not supported", source)


def as_numbers(name: str, values: object, ndim: tuple[int, ...] | None = None) -> Array:
    """Convert to finite float64 with one of the allowed numbers of axes."""
    array = as_array(name, values)
    if ndim and array.ndim not in ndim:
        raise ValueError(
            f"{name} has shape {array.shape}, but needs {' or '.join(map(str, ndim))} axes. "
            "Reshape your data, with one row for each sample."
        )
    if array.dtype.kind in "cmMV":
        what = "Complex data" if array.dtype.kind == "c" else "Dates and records are"
        raise ValueError(f"{what} not supported: {name} holds {array.dtype}, not real numbers.")
    if array.dtype.kind not in "biuf":
        array = np.asarray(values, dtype=object)
        check_cells(name, array, values)
    array = array.astype(float, copy=False)
    refuse(name, array, ~np.isfinite(array), "NaN and infinity are not supported", values)
    return array


def check_rows(name: str, values: Labels, n: int) -> None:
    """Check that an argument has one entry for each of n rows, and that n is at least 1."""
    require(len(values) == n, f"Unequal lengths: {name} has {len(values)} rows, not {n}.")
    require(n > 0, f"{name} has 0 samples; at least 1 row is needed.")


def as_features(X: ArrayLike) -> Array:
    """Convert X to a table of finite numbers with at least one column."""
    X = as_numbers("X", X, (2,))
    require(X.shape[1], f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    return X


def as_targets(y: ArrayLike, n: int, ndim: tuple[int, ...] = (1, 2)) -> Array:
    """Convert y to finite numbers for n rows."""
    y = as_numbers("y", y, ndim)
    check_rows("y", y, n)
    require(y.size, "y has no columns.")
    return y


def as_outputs(y: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Convert y to the shape (n, q) of a model's outputs."""
    n, q = shape
    Y = as_targets(y, n).reshape(n, -1)
    require(Y.shape[1] == q, f"y has {Y.shape[1]} outputs, but the model has {q}.")
    return Y


def as_weights(name: str, weights: ArrayLike | None, n: int) -> Array:
    """Convert to n non-negative weights; None means all 1."""
    if weights is None:
        return np.ones(n)
    w = as_numbers(name, weights, (1,))
    check_rows(name, w, n)
    refuse(name, w, w < 0, "Negative weights are not supported")
    require(w.any(), f"{name} is all zero; at least one weight must be positive.")
    return w


def as_starts(start: ArrayLike, table: Table, most: int | None) -> list[Array]:
    """Convert directions in the features' own units to ones whose projections have variance 1."""
    A = np.atleast_2d(as_numbers("start", start, (1, 2)))
    rows = table.rows
    p = rows.X.shape[1]
    require(A.shape[1] == p, f"start has {A.shape[1]} weights in a direction; X has {p} features.")
    fits = most is None or len(A) <= most
    require(fits, f"start has {len(A)} directions, but the fit has at most {most} terms.")
    starts = []
    for k, given in enumerate(A):
        a = given / (np.abs(given).max() or 1) * table.units.scale
        a /= np.abs(a).max() or 1
        variance = rows.mean((rows.X @ a) ** 2)
        require(variance > JITTER, f"The features do not vary along direction {k} of start.")
        starts.append(a / np.sqrt(variance))
    return starts


# Checking column names


def column_labels(table: object) -> list[object]:
    """List the column labels of a pyarrow, pandas or polars table; an array has none."""
    # Ask the type, since pandas shows each column as an attribute. pyarrow's `columns` is its data.
    for attribute in ("column_names", "columns"):
        if hasattr(type(table), attribute):
            return list(getattr(table, attribute))
    return []


def check_no_dates(name: str, table: Any) -> None:
    """Refuse a table's dates and times, which polars would give as counts of some unit."""
    labels = column_labels(table)
    if not labels:
        return
    arrow = hasattr(type(table), "column_names")
    kinds = table.schema.types if arrow else getattr(table, "dtypes", [])
    for label, kind in zip(labels, kinds, strict=False):
        if re.match("date|time|duration", str(kind), re.IGNORECASE):
            remedy = "Dates are not supported; convert them to numbers"
            raise ValueError(f"{name} has {kind} in column {label!r}. {remedy}.")


def are_text(names: Labels | None) -> bool:
    """Tell whether column labels are what scikit-learn calls feature names."""
    return names is not None and all(isinstance(name, str) for name in names)


def feature_names(X: object) -> Labels | None:
    """Get the column labels that a model keeps: text, or numbers other than 0, 1, ...; or None."""
    labels = column_labels(X)
    if len({isinstance(label, str) for label in labels}) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names, but only "
            "some columns of X have. Convert them with X.columns = X.columns.astype(str)."
        )
    plain = all(isinstance(label, (str, Real)) for label in labels)
    if plain and labels != list(range(len(labels))):
        return np.array(labels, object)
    return None


def output_names(y: object) -> Labels | None:
    """Get the column labels of y, if they are text."""
    names = np.fromiter(column_labels(y), object)
    return names if len(names) and are_text(names) else None


def as_new_features(X: ArrayLike, names: Labels | None, p: int, owner: str) -> Array:
    """Convert X for a model that was fitted on p columns, with these ``feature_names``.

    Text labels must be those of the fit. Numbers may be others, but not the same ones reordered.
    """
    labels = column_labels(X)
    given = [str(label) for label in labels]
    expected = [str(label) for label in (range(p) if names is None else names)]
    if given and given != expected and (are_text(names) or sorted(given) == sorted(expected)):
        rule = "The feature names should match those that were passed during fit, in their order."
        raise ValueError(f"{rule} X has the columns {given}, but fit had {expected}.")
    X = as_features(X)
    wanted = f"{owner} is expecting {p} features as input"
    require(X.shape[1] == p, f"X has {X.shape[1]} features, but {wanted}.")

    named = any(isinstance(label, str) for label in labels)  # scikit-learn's two warnings follow
    if named and not are_text(names):
        warn(f"X has feature names, but {owner} was fitted without feature names", UserWarning)
    if are_text(names) and not named:
        fitted = f"{owner} was fitted with feature names"
        warn(f"X does not have valid feature names, but {fitted}", UserWarning)
    return X


# Checking class labels

FEW_CLASSES = 20  # more than these, with under two rows each, are identifiers and not classes
MAX_CLASSES = 300  # each row holds a probability for every class, and more take minutes


def check_label_objects(cells: Labels) -> None:
    """Check that labels, as Python objects, are all there, and all text or none."""
    for label in dict.fromkeys(cells):
        missing = label is None or str(label == label) != "True"  # NaN, and pandas's NA
        if missing or isinstance(label, str) != isinstance(cells[0], str):
            bad = np.array([cell is label for cell in cells])
            refuse("y", cells, bad, "Labels may not be missing (NaN), or only partly text")


def as_labels(y: ArrayLike, n: int) -> Labels:
    """Check for n class labels of one kind, with none missing."""
    labels = as_array("y", y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        warn_flattened()
        labels = labels[:, 0]
    require(labels.ndim == 1, f"y should be a 1d array of labels; it has shape {labels.shape}.")
    check_rows("y", labels, n)
    if labels.dtype.kind == "O" or isinstance(y, (list, tuple)):
        check_label_objects(np.asarray(y, dtype=object).ravel())
    if labels.dtype.kind == "O" and isinstance(labels[0], (Real, np.bool_)):
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "fc" and (as_numbers("y", labels) % 1).any():
        recur = len(np.unique(labels)) <= max(n // 2, 2)
        require(recur, "Unknown label type: y is continuous, not class labels.")
    return labels


def label_kind(labels: Labels) -> str:
    """Name the kind of checked labels. Labels of different kinds are never equal."""
    if isinstance(labels[0], str):
        return "text"
    return "bytes" if isinstance(labels[0], bytes) else "not text"


def as_labels_like(y: ArrayLike, n: int, classes: Labels) -> Labels:
    """Check for n labels that can be compared with a model's classes."""
    labels = as_labels(y, n)
    given = label_kind(labels)
    known = label_kind(classes)
    require(given == known, f"The labels in y are {given}, but the classes are {known}.")
    return labels


def encode(labels: Labels) -> tuple[Labels, Index]:
    """List the classes in order, and number each row's class."""
    classes, codes = np.unique(labels, return_inverse=True)
    q = len(classes)
    most = min(MAX_CLASSES, max(len(labels) // 2, FEW_CLASSES))
    require(q > 1, "y has only 1 class to fit; at least 2 are needed.")
    require(q <= most, f"y has {q} classes; the limit for {len(labels)} rows is {most}.")
    return classes, codes


def class_factors(class_weight: object, classes: Labels, codes: Index, w: Array) -> Array:
    """Check class_weight, and list the factor that it gives each class."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, w / w.max())
        equal_part = totals.sum() / np.count_nonzero(totals)
        return equal_part / np.where(totals > 0, totals, np.inf)  # eq:balanced
    if not isinstance(class_weight, dict):
        raise ValueError(f"class_weight must be a dict, 'balanced' or None: {class_weight!r}.")

    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    complete = all(label in class_weight for label in labels)  # then a fold may lack a class
    require(complete or not unknown, f"class_weight names {unknown}, but y has {labels}.")
    for label, factor in class_weight.items():
        check_amount(f"class_weight[{label!r}]", factor)
    return np.array([class_weight.get(label, 1) for label in labels], float)
