"""A wrapper for classifiers that require the labels 0 to n - 1."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object

from .._metrics import encode_labels


class LabelEncodedClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that is fitted on the indices of the classes, and predicts their labels.

    An ensemble selector uses it for a bagger's members, and for an XGBoost classifier whose
    labels are not 0 to n - 1. Wrap any other classifier that requires such labels yourself.
    All other methods, attributes, parameters and metadata requests are those of `estimator`.

    Parameters
    ----------
    estimator : classifier
        The classifier to fit on class indices.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone, whose classes are indices into `classes_`.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @classmethod
    def from_fitted(cls, fitted: Any, classes: np.ndarray) -> Self:
        """Wrap a fitted classifier without modifying it."""
        wrapper = cls(fitted)
        wrapper.estimator_ = fitted
        wrapper.classes_ = classes
        return wrapper

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit a clone on the indices of the labels in `classes_`."""
        # Meta-estimators look for sample_weight in the signature.
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        self.classes_, encoded_y = np.unique(y, return_inverse=True)
        self.estimator_ = clone(self.estimator)
        self.estimator_.fit(X, encoded_y, **params)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted label of each sample."""
        y_pred = np.ravel(self.estimator_.predict(X))
        inner_classes = np.asarray(self.estimator_.classes_)
        return self.classes_[encode_labels(y_pred, inner_classes, "The prediction")]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with `deep` also those of `estimator`, unprefixed."""
        params = super().get_params(deep)
        return self.estimator.get_params() | params if deep else params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those of `estimator` need no prefix, so its grids still apply."""
        for name in list(params):
            if name.partition("__")[0] != "estimator":
                params[f"estimator__{name}"] = params.pop(name)
        return super().set_params(**params)

    def get_metadata_routing(self) -> Any:
        """Return the metadata requests of `estimator`."""
        return get_routing_for_object(self.estimator)

    def __getattr__(self, name: str) -> Any:
        # Meta-estimators look for predict_proba before fit.
        source = "estimator_" if "estimator_" in vars(self) else "estimator"
        if name.startswith("_") or source not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        return getattr(vars(self)[source], name)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)
