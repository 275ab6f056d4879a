"""A scikit-learn classifier and regressor, and a scorer for imbalance."""

import warnings
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import assert_all_finite
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fairfront.data.column_checks import warn_of_columns
from fairfront.data.containers import as_column, is_dask, python_scalar, to_pandas
from fairfront.data.encoding import refuse_guesses
from fairfront.data.groups import assumed_outcome
from fairfront.errors import InputError, failing
from fairfront.evaluation.evaluate import evaluate
from fairfront.frontier.solve import solve_gamma_fair
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import check_notion
from fairfront.metrics.losses import Loss, can_pickle
from fairfront.models.base import Hypothesis, read_hypothesis
from fairfront.models.fitted import LinearModel
from fairfront.text import listing, spelt_out

_DEFAULT_GAMMA = 0.05
_OBVIOUS_LABELS = ([0, 1], [-1, 1])
_GROUPS = "sensitive_features"
_ROUTING = (
    "call sklearn.set_config(enable_metadata_routing=True) and pass sensitive_features=A to the "
    "fit of a Pipeline or a search, or params={'sensitive_features': A} to cross_validate."
)


@dataclass(eq=False, repr=False)
class _GammaFair(BaseEstimator):  # type: ignore[misc]
    """What the classifier and the regressor share. Its fields are the options of solving."""

    gamma: float | None = None
    _: KW_ONLY
    max_gap: float | None = None
    max_loss_increase: float | None = None
    hypothesis: str | Hypothesis = "linear"
    notion: str | None = None
    gain: str | None = None
    scaling: Callable[[float, float], float] | None = None
    tol: float = 1e-4
    solver: str | None = None
    solver_options: Mapping[str, Any] | None = None
    time_limit: float | None = None

    # The groups are never optional in fit, so users need not ask for them to be routed.
    __metadata_request__fit: ClassVar = {_GROUPS: True}
    __metadata_request__predict: ClassVar = {_GROUPS: True}
    __metadata_request__score: ClassVar = {_GROUPS: True}

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. ``hypothesis__max_norm`` also works if the class is given by name."""
        if any(name.startswith("hypothesis__") for name in params):
            params["hypothesis"] = read_hypothesis(params.get("hypothesis", self.hypothesis))
        super().set_params(**params)
        return self

    def fit(
        self, X: Any, y: Any, *, sensitive_features: Any = None, sample_weight: Any = None
    ) -> Self:
        """Solve for ``gamma``, or for the limit.

        Parameters
        ----------
        X : array, sparse array or table, shape (n, n_columns)
            A table may hold text, categories, booleans and missing values.
        y : shape (n,)
            Labels with two values for the classifier, and numbers for the regressor.
        sensitive_features : shape (n,) or (n, k), Attributes or GroupProbabilities
            Each row's group. Required: without it there is an ``InputError``.
        sample_weight : shape (n,), optional
        """
        # A fit that fails must not leave the last one's model behind the new column names.
        self.__dict__.pop("solution_", None)
        if sensitive_features is None:
            raise InputError(
                "fit got no sensitive_features, so it knows no groups to be fair to. "
                f"Call fit(X, y, sensitive_features=A), or {_ROUTING}"
            )
        X = self._checked(X, reset=True)
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        options |= self._read_outcome(y) | {"sample_weight": sample_weight, "progress": False}
        if self.gamma is None and self.max_gap is None and self.max_loss_increase is None:
            options["gamma"] = _DEFAULT_GAMMA
        solution = solve_gamma_fair(X, sensitive_features, **options)
        # Nobody reads an estimator's notes, so those that must not be missed become warnings.
        warn_of_columns(solution.notes)
        for note in solution.notes:
            if note.code == "extreme_outcomes":
                warnings.warn(note.worded(), stacklevel=2)
            if note.code == "baseline_chosen" and not solution.limit and solution.gamma < np.inf:
                warnings.warn(f"{spelt_out(note)} For no change, pass inf.", stacklevel=2)
        self.solution_ = solution
        return self

    def _read_outcome(self, y: Any) -> dict[str, Any]:
        """Check ``y``, and give it with the options of solving that say how to read it."""
        raise NotImplementedError

    def _scores(self, X: Any, A: Any, *, deciding: bool) -> Floats:
        """The model's scores. If they decide, rows whose score would be a guess are refused."""
        check_is_fitted(self)
        if is_dask(X):
            raise InputError("X is not in memory. For Dask, use solution_.model.predict_score(X).")
        X, model = self._checked(X, reset=False), self.solution_.model
        if A is None and model.inputs.encoder.use_group:
            raise InputError("This model uses the group. Pass sensitive_features as well as X.")
        if deciding:
            refuse_guesses(model.guesses(X, A))
        return model.predict_score(X, A)

    def _linear_model(self) -> LinearModel:
        check_is_fitted(self)
        model = self.solution_.model
        # scikit-learn reads coef_ as the weights of X's own columns.
        plain = model.feature_names == tuple(model.inputs.encoder.plain_features)
        if type(model) is not LinearModel or not plain:
            raise AttributeError(
                f"The model, {model!r}, is not one coefficient for each encoded column of X. "
                "solution_.model has what it holds, and reasons for its scores."
            )
        return model

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Check ``X`` as scikit-learn does, but let tables keep their text and missing values."""
        with failing("X cannot be used", ValueError):
            if hasattr(X, "columns"):
                if isinstance(X, pd.DataFrame) and len({isinstance(n, str) for n in X.columns}) > 1:
                    X = X.rename(columns=str)  # scikit-learn refuses names of mixed types
                return validate_data(self, X, reset=reset, skip_check_array=True)
            return validate_data(self, X, reset=reset, accept_sparse="csr")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "solution_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        # An unfitted estimator is on its way to a worker, which needs the functions and gets them
        # by cloudpickle. A fitted one predicts without them, and they may enclose training rows.
        if self.__sklearn_is_fitted__():
            state["scaling"] = _storable(self.scaling, "scaling")
            if isinstance(self.hypothesis, Hypothesis):
                params = self.hypothesis.get_params().items()
                functions = {name: _storable(f, name) for name, f in params if callable(f)}
                state["hypothesis"] = copy(self.hypothesis).set_params(**functions)
        return state


@dataclass(eq=False, repr=False, kw_only=True)
class GammaFairClassifier(ClassifierMixin, _GammaFair):  # type: ignore[misc]
    """The most accurate model of a class that no member of the class γ-disqualifies.

    The certificate is about the scores, ``predict_proba``, on the training rows. ``predict``
    thresholds them at ½, and the gap in decisions can be wider than the gap in scores.

    Parameters
    ----------
    gamma : float, optional
        The exchange rate, from 0 to infinity: 0.05 by default, unless a limit is set. Smaller
        demands more fairness. If it is so large that the most accurate model stands, ``fit`` warns
        and gives the γ at which it matters.
    max_gap, max_loss_increase : float, optional
        One of these may choose the model instead of ``gamma``, as in :func:`solve_gamma_fair`.
    hypothesis : str or hypothesis class
        "linear", "logistic", or any other class, such as ``Logistic(max_norm=1)``.
    loss, notion, gain, scaling, tol, solver, solver_options, time_limit
        As in :func:`solve_gamma_fair`.
    pos_label : optional
        The label that the notion calls positive. By default ``classes_[1]``, with a warning unless
        the labels are 0/1, −1/+1 or booleans. It is required if that value, or the name of ``y``,
        suggests a harm.

    Attributes
    ----------
    solution_ : Solution
        The model, its certificate and its frontier. Its scores are for ``pos_label``.
    classes_ : ndarray, shape (2,)
    coef_ : ndarray, shape (1, n_encoded_features)
    intercept_ : ndarray, shape (1,)
        Of the score for ``classes_[1]``, as in scikit-learn's linear classifiers. The encoded
        features are named in ``solution_.model.feature_names``. Both are absent if the model reads
        anything else, such as bins, learnt columns, a score to correct or the group.
    n_features_in_ : int
    feature_names_in_ : ndarray, shape (n_features_in_,)
        Only if ``X`` has column names.
    """

    hypothesis: str | Hypothesis = "logistic"
    notion: str = "equal_opportunity"
    loss: str | Loss | None = None
    pos_label: Any = None

    __metadata_request__predict_proba: ClassVar = {_GROUPS: True}

    def _read_outcome(self, y: Any) -> dict[str, Any]:
        if not (record := read_hypothesis(self.hypothesis).record()).bounded:
            raise InputError(
                f"The class {record} gives scores outside [0, 1], which predict_proba cannot "
                "return. Leave out bounded=False, or call solve_gamma_fair."
            )
        y, self.classes_ = _read_labels(y)
        labels, positive = [python_scalar(value) for value in self.classes_], self.pos_label
        # Labels such as 0 and 1 go on unstated, so that a name such as "default" is still caught.
        if positive is None and labels not in _OBVIOUS_LABELS:
            # scikit-learn's contract asks for a guess. This refuses one that sounds like a harm.
            other, positive = labels
            for words in (getattr(y, "name", None), positive):
                assumed_outcome(str(words), positive, other)
            warnings.warn(
                f"{positive!r} is taken as the positive label, because it sorts after {other!r}. "
                "That decides whose gap is measured, so set pos_label.",
                stacklevel=3,
            )
        self._positive = _place(labels, positive)
        return {"y": y, "pos_label": None if positive is None else labels[self._positive]}

    def _by_class(self, scores: Floats) -> Floats:
        return np.column_stack([1 - scores, scores] if self._positive else [scores, 1 - scores])

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """Each row's score for each of ``classes_``, shape (n, 2).

        ``sensitive_features`` is read only by a hypothesis class that uses the group.
        """
        return self._by_class(self._scores(X, sensitive_features, deciding=False))

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """The label with the higher score, shape (n,).

        Rows with a value of a kind that training never had are refused.
        """
        return self._labels(self._scores(X, sensitive_features, deciding=True))

    def _labels(self, scores: Floats) -> Any:
        return self.classes_[self._by_class(scores).argmax(axis=1)]

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> float:
        """The accuracy, which says nothing of fairness. Unfamiliar rows only bring a warning."""
        predicted = self._labels(self._scores(X, sensitive_features, deciding=False))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    @property
    def coef_(self) -> Floats:
        coef = self._linear_model().coef
        return np.array([coef if self._positive else -coef])

    @property
    def intercept_(self) -> Floats:
        model = self._linear_model()
        # 1 − σ(z) is σ(−z), where a linear score's complement is 1 − z.
        other = (model.link != "logistic") - model.intercept
        return np.array([model.intercept if self._positive else other])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class GammaFairRegressor(RegressorMixin, _GammaFair):  # type: ignore[misc]
    """The same for a continuous outcome, under squared loss.

    Parameters
    ----------
    notion : "demographic_parity" or "mean_residual"
        Required: whether the groups' mean predictions are compared, or their mean residuals.
    hypothesis : str or hypothesis class
        "linear", "boosted", or a ``Linear``, ``Boosted`` or ``Around``.

    The other parameters and the attributes are those of :class:`GammaFairClassifier`, but
    ``coef_`` has one dimension and ``intercept_`` is a number. ``max_gap`` has the units of ``y``.
    """

    def _read_outcome(self, y: Any) -> dict[str, Any]:
        if not isinstance(y, pd.Series | pd.DataFrame):
            y = _one_column(y)
        if len(y) == 1:
            raise InputError("fit got 1 sample. Pass rows of at least two groups.")
        return {"y": y, "outcome": "continuous"}

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """The predictions. Rows with a value of a kind that training never had are refused."""
        return self._scores(X, sensitive_features, deciding=True)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> float:
        """The R², which says nothing of fairness. Unfamiliar rows only bring a warning."""
        predicted = self._scores(X, sensitive_features, deciding=False)
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    @property
    def coef_(self) -> Floats:
        return self._linear_model().coef

    @property
    def intercept_(self) -> float:
        return self._linear_model().intercept


def _one_column(y: Any) -> Any:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    with failing("y cannot be used", ValueError):
        return column_or_1d(y, warn=True)


def _read_labels(y: Any) -> tuple[Any, Any]:
    """The labels as one column, and the two classes in order."""
    indexed = isinstance(y, pd.Series | pd.DataFrame)
    y = to_pandas(y) if indexed else y
    values = _one_column(y)
    with failing("y cannot be used", ValueError):
        if indexed or isinstance(y, pd.api.extensions.ExtensionArray):
            # scikit-learn turns nullable booleans and integers into floats.
            values = np.asarray(as_column(y, "y"))
        if (absent := pd.isna(values)).any():
            raise ValueError(f"y is missing (NaN) at row {absent.argmax()}. Drop such rows.")
        assert_all_finite(values, input_name="y")
        check_classification_targets(values)
    classes = np.unique(values)
    if len(classes) != 2:
        raise InputError(
            f"Only binary classification is supported. y holds {len(classes)} class(es): "
            f"{listing(map(python_scalar, classes))}. Pass labels with two values, or "
            "use GammaFairRegressor for an amount."
        )
    if indexed:
        # The index shows rows that are out of step with X, and the name says what the label is.
        values = pd.Series(values, y.index, name=pd.DataFrame(y).columns[0] or None)
    return values, classes


def _place(labels: list[Any], pos_label: Any) -> int:
    """The position of the positive label among the two. By default it is the second."""
    if pos_label is not None and pos_label not in labels:
        raise InputError(f"pos_label={pos_label!r} is not in y. Use one of {listing(labels)}.")
    return 1 if pos_label is None else labels.index(pos_label)


@dataclass(frozen=True)
class _LeftOut:
    """A function that survives copying, and that a pickle replaces with a refusal to run."""

    name: str
    function: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self.function is None:
            raise InputError(
                f"The {self.name} function could not be pickled with this estimator. To fit "
                "again, pass it through set_params; a function defined in a module is kept."
            )
        return self.function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _LeftOut, (self.name,)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _storable(function: Any, name: str) -> Any:
    return function if can_pickle(function) else _LeftOut(name, function)


def imbalance_scorer(*, notion: str = "equal_opportunity", pos_label: Any = None) -> Any:
    """A scikit-learn scorer that gives minus the absolute imbalance, so that greater is better.

    It scores ``predict_proba`` of any binary classifier. It asks for ``sensitive_features`` and
    ``sample_weight`` by metadata routing, which must be enabled in a search or cross-validation.

    Parameters
    ----------
    notion : str
        As in :func:`solve_gamma_fair`.
    pos_label : optional
        By default the estimator's own, in a pipeline too. If it has none, this is needed unless the
        labels are 0/1, −1/+1 or booleans, under a name that suggests no harm.

    Returns
    -------
    callable
        ``scorer(estimator, X, y, *, sensitive_features, sample_weight=None)``.
    """
    check_notion(notion)
    return _ImbalanceScorer(notion, pos_label)


def _own_pos_label(estimator: Any) -> Any:
    """The ``pos_label`` of an estimator or of one of its steps, or None."""
    params = estimator.get_params() if hasattr(estimator, "get_params") else {}
    labels = (value for name, value in params.items() if name.split("__")[-1] == "pos_label")
    return next((label for label in labels if label is not None), None)


@dataclass(frozen=True)
class _ImbalanceScorer:
    """A scorer that hands the groups on to a model that needs them, as ``make_scorer`` cannot."""

    _notion: str
    _pos_label: Any

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
    ) -> float:
        if sensitive_features is None:
            raise InputError(f"The imbalance scorer got no sensitive_features. First {_ROUTING}")
        labels = [python_scalar(value) for value in estimator.classes_]
        pos_label = _own_pos_label(estimator) if self._pos_label is None else self._pos_label
        if pos_label is None and labels not in _OBVIOUS_LABELS:
            raise InputError(
                f"Which of {listing(labels)} is positive is not obvious. "
                "Name it with imbalance_scorer(pos_label=...)."
            )
        positive = _place(labels, pos_label)
        wanted = get_routing_for_object(estimator).consumes("predict_proba", [_GROUPS])
        scores = estimator.predict_proba(X, **dict.fromkeys(wanted, sensitive_features))
        evaluation = evaluate(
            scores[:, positive],
            sensitive_features,
            y,
            notion=self._notion,
            min_group_size=0,  # as the solver, which keeps every group
            sample_weight=sample_weight,
            pos_label=None if pos_label is None else labels[positive],
        )
        return -abs(evaluation.imbalance)

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner="imbalance_scorer")
        for name in (_GROUPS, "sample_weight"):
            request.score.add_request(param=name, alias=True)
        return request
