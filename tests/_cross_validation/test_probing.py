"""Parameters of classes from no known library, whose meaning only a trial fit shows."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from subset_helpers import Selector, record_fits, select_columns

from skdasde import cross_val_subsets

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 4))
X[:, 1] = rng.integers(6, size=120)
y = 3 * (X[:, 1] % 2) + X[:, 2] ** 2 + 0.3 * rng.normal(size=120)
FRAME = pd.DataFrame(X, columns=list("abcd"))
MASK = [0, 1, 1, 1]


class MeanEncoder(TransformerMixin, BaseEstimator):
    """Replaces categories by their mean target. `cols` has labels, or an array's indices."""

    def __init__(self, cols=()):
        self.cols = cols

    def fit(self, X, y):
        frame = pd.DataFrame(X)
        self.means_ = {
            c: pd.Series(y).groupby(frame[c].values).mean() for c in self.cols
        }
        return self

    def transform(self, X):
        frame = pd.DataFrame(X).copy()
        for column, means in self.means_.items():
            frame[column] = frame[column].map(means).fillna(0)
        return frame.to_numpy()


class Transformer(TransformerMixin, BaseEstimator):
    def __init__(self, function=None, option=None):
        self.function = function
        self.option = option

    def fit(self, X, y):
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X):
        return self.function(np.asarray(X), self.option)


def append_squares(X, columns):
    return np.c_[X, X[:, columns] ** 2]


def square_columns(X, columns):
    """Square these columns, and ignore indices that are out of range."""
    return np.where(np.isin(np.arange(X.shape[1]), columns), X**2, X)


def raise_to_powers(X, powers):
    return X ** np.array([powers.get(index, 1) for index in range(X.shape[1])])


def append_powers(X, powers):
    return np.hstack([X**power for power in powers])


def make_model(function, option):
    return make_pipeline(Transformer(function, option), Ridge())


class RandomRegressor(RegressorMixin, BaseEstimator):
    """Its result depends on the column order, whatever its parameters."""

    def __init__(self, squared=(), depths=(3,), fp=None, categorical_features=None):
        self.squared = squared
        self.depths = depths
        self.fp = fp
        self.categorical_features = categorical_features

    def fit(self, X, y, also_squared=()):
        self.columns_ = [*self.squared, *also_squared]
        forest = ExtraTreesRegressor(2, max_depth=max(self.depths), random_state=0)
        self.forest_ = forest.fit(append_squares(X, self.columns_), y)
        return self

    def predict(self, X):
        return self.forest_.predict(append_squares(X, self.columns_))


def assert_scores_match(model, subset_model, X_input=X, mask=MASK):
    options = {"cv": 2, "error_score": "raise"}
    expected = cross_val_score(
        subset_model, select_columns(X_input, mask), y, **options
    )
    assert_allclose(
        cross_val_subsets(model, X_input, y, [mask], **options)[0], expected
    )


def test_the_indices_of_an_encoder_are_remapped():
    selector = Selector(
        estimator=make_pipeline(MeanEncoder([1]), Ridge()),
        max_features=1,
        scoring="r2",
        cv=2,
    ).fit(X, y)
    expected = cross_val_score(
        make_pipeline(MeanEncoder([0]), Ridge()), X[:, [1]], y, cv=2
    )
    assert selector.best_score_ == pytest.approx(expected.mean())
    assert selector.estimator_[0].cols == [0]


@pytest.mark.parametrize("X_input", [X, FRAME], ids=["array", "frame"])
@pytest.mark.parametrize(
    ("function", "option", "subset_option"),
    [
        (append_squares, [0, 2], [1]),
        (append_squares, np.array([-2]), [1]),
        (append_squares, [0, 1, 2, 3], [0, 1, 2]),
        (append_squares, [False, False, True, False], [1]),
        (append_squares, 2, 1),
        (square_columns, (2,), [1]),
        (np.power, [1, 1, 2, 3], [1, 2, 3]),
        (raise_to_powers, {0: 3, 2: 2}, {1: 2}),
        (append_powers, [1, 2], [1, 2]),
        (np.power, 2, 2),
    ],
)
def test_a_parameter_is_remapped_only_if_it_refers_to_columns(
    function, option, subset_option, X_input
):
    assert_scores_match(
        make_model(function, option), make_model(function, subset_option), X_input
    )


def test_a_subset_without_a_required_index_fails():
    with pytest.raises(ValueError, match="option of Transformer needs column 0"):
        cross_val_subsets(make_model(append_squares, 0), X, y, [MASK])


def test_integer_labels_are_not_indices_until_a_step_drops_them():
    def make_encoding(*steps, cols):
        return make_pipeline(*steps, MeanEncoder(cols), Ridge())

    frame = pd.DataFrame(X)
    assert_scores_match(make_encoding(cols=[1]), make_encoding(cols=[1]), frame)
    make_scaled = partial(make_encoding, StandardScaler())
    assert_scores_match(make_scaled(cols=[1]), make_scaled(cols=[0]), frame)


def test_indices_are_remapped_in_a_model_that_depends_on_the_column_order():
    assert_scores_match(RandomRegressor(squared=[2]), RandomRegressor(squared=[1]))


def test_indices_in_fit_are_remapped():
    model = RandomRegressor()
    expected = cross_val_score(model, X[:, 1:], y, cv=2, params={"also_squared": [1]})
    actual = cross_val_subsets(model, X, y, [MASK], cv=2, params={"also_squared": [2]})
    assert_allclose(actual[0], expected)


@pytest.mark.parametrize(
    "params", [{"fp": "morgan"}, {"fp": (2, 2048)}, {"categorical_features": "none"}]
)
def test_parameter_names_of_another_library_are_ignored(params):
    model = RandomRegressor(**params)
    assert_scores_match(model, model)
    search = GridSearchCV(
        model, {name: [value] for name, value in params.items()}, cv=2
    )
    assert_scores_match(search, search)


def test_a_model_without_possible_indices_gets_no_trial_fit():
    with record_fits(RandomRegressor) as fits:
        cross_val_subsets(RandomRegressor(depths=(9,)), X, y, [MASK], cv=2)
    assert len(fits) == 2


ONE_HOT = ColumnTransformer(
    [("codes", OneHotEncoder(sparse_output=False), [1])], remainder="passthrough"
)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            make_pipeline(ONE_HOT, MeanEncoder([7]), Ridge()),
            "cols of MeanEncoder.*past ColumnTransformer",
        ),
        (
            GridSearchCV(
                make_model(append_squares, []), {"transformer__option": [[2]]}
            ),
            "option in a parameter grid",
        ),
        (make_model(None, [1]), r"option=\[1\] of Transformer may hold column indices"),
    ],
)
def test_indices_that_cannot_be_remapped_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        cross_val_subsets(model, X, y, [MASK])


class LogPolynomial(RegressorMixin, BaseEstimator):
    """Its `degrees` could be column indices, and it rejects a target of 0."""

    def __init__(self, degrees=(1, 2)):
        self.degrees = degrees

    def fit(self, X, y):
        self.model_ = Ridge().fit(append_powers(X, self.degrees), np.log(y))
        return self

    def predict(self, X):
        return np.exp(self.model_.predict(append_powers(X, self.degrees)))


def test_a_model_that_rejects_a_binary_target_is_probed_with_the_real_one():
    target = np.exp(y / 5)
    expected = cross_val_score(LogPolynomial(), X[:, 1:], target)
    assert_allclose(cross_val_subsets(LogPolynomial(), X, target, [MASK])[0], expected)


def test_a_slice_raises_unless_it_takes_all_columns():
    def make_model(columns):
        return make_pipeline(Transformer(append_squares, columns), Ridge())

    with pytest.raises(ValueError, match="option of Transformer refers to columns"):
        cross_val_subsets(make_model(slice(2, 3)), X, y, [MASK])
    expected = cross_val_score(make_model(slice(None)), X[:, 1:], y)
    assert_allclose(
        cross_val_subsets(make_model(slice(None)), X, y, [MASK])[0], expected
    )
