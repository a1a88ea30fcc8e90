"""The definition of a compiled metric, and the targets that it scores against."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

# "decision_scores" is the decision function where there is one, and otherwise "proba".
type Response = Literal["labels", "proba", "decision_scores", "values"]


class Targets(NamedTuple):
    """The true values and the weights of the samples.

    `y` holds class indices, or values if `n_classes` is 0. `positive` is the index of
    the positive class.
    """

    y: np.ndarray
    weights: np.ndarray
    n_classes: int = 0
    positive: int = 1

    def sum_class_weights(self) -> np.ndarray:
        return np.bincount(self.y, self.weights, self.n_classes)

    def encode_y(self) -> np.ndarray:
        """Return `y` one-hot as (n_classes, n_samples), or values as (1, n_samples)."""
        if not self.n_classes:
            return self.y[None]
        return (self.y == np.arange(self.n_classes)[:, None]).astype(float)

    def select_samples(self, indices: np.ndarray) -> Targets:
        return self._replace(y=self.y[indices], weights=self.weights[indices])


class ClassCounts(NamedTuple):
    """Weighted counts for each class, of shape (batch_size, n_classes)."""

    true_positives: np.ndarray
    predicted_positives: np.ndarray


class BinaryProblem(NamedTuple):
    """Class `label` against all other samples, and its weight in a mean over classes."""

    label: int
    sample_weights: np.ndarray
    weight: float


type ScoreFunction = Callable[[np.ndarray, Targets], np.ndarray]
type CountScoreFunction = Callable[[ClassCounts, Targets], np.ndarray]
type Binarizer = Callable[[Targets], Iterator[BinaryProblem]]
type Curve = Literal["roc", "precision_recall"]


class Metric(NamedTuple):
    """One of scikit-learn's metrics, for a batch of predictions. Greater is better.

    `score` takes the `response` and the targets. Labels and values have the shape
    (batch_size, n_samples), and the others (batch_size, n_classes, n_samples).
    """

    response: Response
    score: ScoreFunction

    # The name of its multiclass variant, if it is defined only for two classes.
    multiclass_name: str | None = None
    # Whether the score depends on which of two classes is positive.
    uses_pos_label: bool = False
    # Outside these conditions, scikit-learn's metric may give another result.
    min_samples: int = 1
    needs_every_class: bool = True
    needs_float64: bool = False

    # The remaining fields are optional, and state the metric's mathematical form.
    # The score is minus the mean of this loss, passed through any `convert_loss`.
    loss: Literal["squared_error", "absolute_error", "log_loss"] | None = None
    convert_loss: ScoreFunction | None = None  # It must be increasing.
    # The factors on an absolute error below the target and above it.
    slopes: tuple[float, float] = (1.0, 1.0)
    # The score from class counts. It must not rise when a prediction becomes wrong.
    score_counts: CountScoreFunction | None = None
    # The score is the accuracy under the sample weights that this returns.
    get_accuracy_weights: Callable[[Targets], np.ndarray] | None = None
    # The score is the mean area under `curve`, over the problems from `binarize`.
    curve: Curve | None = None
    binarize: Binarizer | None = None

    @property
    def is_for_regression(self) -> bool:
        return self.response == "values"
