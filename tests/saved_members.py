"""The members inside the saved models, whose pickles name this module.

scikit-learn does not promise to open its own old pickles, so these replace its
models. Never rename these classes, or change what they store or predict.
"""

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import validate_data


class CentreVoter(ClassifierMixin, BaseEstimator):
    """Predicts the class with the nearest centre, and has no probabilities."""

    def __init__(self, power=2):
        self.power = power

    def fit(self, X, y):
        X, y = validate_data(self, X, y)
        self.classes_ = np.unique(y)
        self.centres_ = np.array([X[y == c].mean(axis=0) for c in self.classes_])
        ranges = np.ptp(self.centres_, axis=0)
        self.feature_importances_ = ranges / ranges.sum()
        return self

    def compute_distances(self, X):
        X = validate_data(self, X, reset=False)
        return (np.abs(X[:, None] - self.centres_) ** self.power).sum(axis=2)

    def predict(self, X):
        return self.classes_[self.compute_distances(X).argmin(axis=1)]


class CentreClassifier(CentreVoter):
    """The same, with probabilities that fall with the distance."""

    def predict_proba(self, X):
        return softmax(-self.compute_distances(X), axis=1)


class CentreMargins(CentreVoter):
    """The same, with decision scores for two classes."""

    def decision_function(self, X):
        distances = self.compute_distances(X)
        return distances[:, 0] - distances[:, 1]


class CautiousClassifier(CentreClassifier):
    """Predicts the second of two classes only where it is nearly sure."""

    def predict(self, X):
        return self.classes_[(self.predict_proba(X)[:, 1] > 0.9).astype(int)]


class PositionClassifier(CentreClassifier):
    """Takes only the labels 0 to n - 1, as XGBoost's classifier does."""

    def fit(self, X, y):
        classes = np.unique(y)
        if classes.tolist() != list(range(len(classes))):
            raise ValueError("Invalid classes inferred from unique values of `y`.")
        return super().fit(X, y)


class LineRegressor(RegressorMixin, BaseEstimator):
    """Least squares through the means, times `shrinkage`."""

    def __init__(self, shrinkage=1):
        self.shrinkage = shrinkage

    def fit(self, X, y):
        X, y = validate_data(self, X, y)
        slopes = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=None)[0]
        self.coef_ = self.shrinkage * slopes
        self.intercept_ = y.mean() - X.mean(axis=0) @ self.coef_
        return self

    def predict(self, X):
        return validate_data(self, X, reset=False) @ self.coef_ + self.intercept_
