"""Gaussian and Bernoulli naive Bayes."""

import numpy as np
from sklearn.naive_bayes import BernoulliNB, GaussianNB

from ..._utils.jit import kernel
from .base import FoldData, Predictions, SubsetBatch, SubsetSolver, Workload
from .columns import ROUNDING_RTOL, average_by_class, copy_transposed, sum_by_class

# A running product of variances is moved into a sum of logarithms outside this range.
MIN_PRODUCT = 1e-100
MAX_PRODUCT = 1e100
# The relative error of a log-likelihood that is summed over thousands of columns.
SUM_RTOL = 1e-13
# Below this, log(1 + x) equals x to the last bit.
NEGLIGIBLE_ODDS = 1e-8
# Below this log-likelihood, rounding shows in any probability. A new test value in a
# column that is constant in training gives about -5e8.
COARSE_LOG_LIKELIHOOD = -1e4
# With a smaller `alpha`, BernoulliNB may clip it, or take the logarithm of a rounded zero.
MIN_ALPHA = 1e-6
# About how many values a solver holds for each feature, besides the test samples.
STATISTICS_PER_FEATURE = 8


class GaussianNBSolver(SubsetSolver):
    estimator_types = (GaussianNB,)
    positive_params = ("var_smoothing",)
    supports_sample_weight = True

    def __init__(
        self, estimator: GaussianNB, fold: FoldData, workload: Workload | None
    ) -> None:
        super().__init__(estimator, fold, workload)
        X, y = np.asarray(fold.X_train, float), fold.y_train
        # The estimator's smoothing uses the unweighted variance of all samples.
        one_class, ones = np.zeros_like(y), np.ones(len(y))
        means = average_by_class(X, one_class, ones)
        (variances,) = _compute_class_variances(X, one_class, ones, means)
        self.has_variance = variances > ROUNDING_RTOL**2 * X[0] ** 2
        self.smoothing = estimator.var_smoothing * variances
        weights = fold.get_weights()
        self.means = average_by_class(X, y, weights)
        self.variances = _compute_class_variances(X, y, weights, self.means)
        class_weights = np.bincount(y, weights)
        self.log_priors = np.log(class_weights / class_weights.sum())
        self.XT_test = copy_transposed(np.asarray(fold.X_test, float))

    @classmethod
    def estimate_memory_usage(cls, workload: Workload) -> int:
        return (workload.n_test + STATISTICS_PER_FEATURE) * workload.n_features

    def _predict_subsets(self, subsets: SubsetBatch) -> Predictions:
        values = np.zeros((len(subsets), len(self.means), self.XT_test.shape[1]))
        _add_gaussian_log_likelihoods(
            subsets.columns,
            subsets.starts,
            self.smoothing,
            self.means,
            self.variances,
            self.log_priors,
            self.XT_test,
            values,
        )
        log_proba = values.astype(self.dtype, copy=False)
        has_ties = _normalize_log_likelihoods(values)
        is_exact = ~has_ties & subsets.contains_any(self.has_variance)
        if self.dtype == float:
            return Predictions(values, is_exact)
        # Normalize in float32 as the estimator does: many more probabilities tie at 1.
        with np.errstate(invalid="ignore"):
            log_proba -= np.logaddexp.reduce(log_proba, axis=1, keepdims=True)
        return Predictions(np.exp(log_proba), is_exact)


@kernel
def _compute_class_variances(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, means: np.ndarray
) -> np.ndarray:
    sums = np.zeros_like(means)
    for i in range(len(X)):
        class_sums = sums[y[i]]
        class_means = means[y[i]]
        weight = weights[i]
        for j in range(len(class_sums)):
            class_sums[j] += weight * (X[i, j] - class_means[j]) ** 2
    return sums / np.bincount(y, weights).reshape(-1, 1)


@kernel
def _add_gaussian_log_likelihoods(
    all_columns: np.ndarray,
    starts: np.ndarray,
    smoothing: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    log_priors: np.ndarray,
    XT_test: np.ndarray,
    log_likelihoods: np.ndarray,
) -> None:
    """Add to `log_likelihoods`, of shape (n_subsets, n_classes, n_test)."""
    n_test = XT_test.shape[1]
    for index in range(len(log_likelihoods)):
        columns = all_columns[starts[index] : starts[index + 1]]
        # A subset is smoothed in proportion to its own largest variance.
        epsilon = 0.0
        for column in columns:
            epsilon = max(epsilon, smoothing[column])
        for label in range(len(means)):
            sums = log_likelihoods[index, label]
            constant = log_priors[label]
            product = 1.0
            for column in columns:
                variance = variances[label, column] + epsilon
                mean = means[label, column]
                factor = -0.5 / variance
                values = XT_test[column]
                for i in range(n_test):
                    sums[i] += factor * (values[i] - mean) ** 2
                product *= 2 * np.pi * variance
                if not MIN_PRODUCT < product < MAX_PRODUCT:
                    constant -= 0.5 * np.log(product)
                    product = 1.0
            constant -= 0.5 * np.log(product)
            for i in range(n_test):
                sums[i] += constant


class BernoulliNBSolver(SubsetSolver):
    estimator_types = (BernoulliNB,)
    free_params = ("binarize", "fit_prior", "force_alpha")
    positive_params = ("alpha",)
    supports_sample_weight = True
    supports_sparse = True

    def __init__(
        self, estimator: BernoulliNB, fold: FoldData, workload: Workload | None
    ) -> None:
        super().__init__(estimator, fold, workload)
        train_bits = np.greater(fold.X_train, estimator.binarize or 0)
        test_bits = np.greater(fold.X_test, estimator.binarize or 0)
        self.is_nonbinary = np.zeros(train_bits.shape[1], bool)
        if estimator.binarize is None:  # The estimator then uses any value unchanged.
            self.is_nonbinary |= (train_bits != fold.X_train).any(axis=0)
            self.is_nonbinary |= (test_bits != fold.X_test).any(axis=0)
        y, weights = fold.y_train, fold.get_weights()
        class_weights = np.bincount(y, weights)
        log_present = np.log(sum_by_class(train_bits, y, weights) + estimator.alpha)
        log_present -= np.log(class_weights + 2 * estimator.alpha)[:, None]
        self.log_absent = np.log(1 - np.exp(log_present))
        self.log_odds = log_present - self.log_absent
        priors = class_weights if estimator.fit_prior else np.ones(len(class_weights))
        self.log_priors = np.log(priors) - np.log(priors.sum())
        self.n_test = len(test_bits)
        # The test bits in CSC format: for each column, the samples in which it is set.
        nonzero = SubsetBatch.from_masks(copy_transposed(test_bits))
        self.test_indices = nonzero.columns.astype(np.uint32)
        self.test_indptr = nonzero.starts

    @classmethod
    def supports_params(cls, estimator: BernoulliNB) -> bool:
        return super().supports_params(estimator) and estimator.alpha >= MIN_ALPHA

    @classmethod
    def estimate_memory_usage(cls, workload: Workload) -> int:
        return (workload.n_test // 2 + STATISTICS_PER_FEATURE) * workload.n_features

    def _predict_subsets(self, subsets: SubsetBatch) -> Predictions:
        values = np.zeros((len(subsets), len(self.log_priors), self.n_test))
        _add_bernoulli_log_likelihoods(
            subsets.columns,
            subsets.starts,
            self.log_odds,
            self.log_absent,
            self.log_priors,
            self.test_indices,
            self.test_indptr,
            values,
        )
        is_exact = np.isfinite(values).all(axis=(1, 2))
        is_exact &= ~subsets.contains_any(self.is_nonbinary)
        has_ties = _normalize_log_likelihoods(values)
        return Predictions(values, is_exact, has_ties=has_ties)


@kernel
def _add_bernoulli_log_likelihoods(
    all_columns: np.ndarray,
    starts: np.ndarray,
    log_odds: np.ndarray,
    log_absent: np.ndarray,
    log_priors: np.ndarray,
    test_indices: np.ndarray,
    test_indptr: np.ndarray,
    log_likelihoods: np.ndarray,
) -> None:
    """Add to `log_likelihoods`, of shape (n_subsets, n_classes, n_test)."""
    for index in range(len(log_likelihoods)):
        for label in range(len(log_priors)):
            sums = log_likelihoods[index, label]
            log_all_absent = 0.0
            for column in all_columns[starts[index] : starts[index + 1]]:
                log_all_absent += log_absent[label, column]
                increment = log_odds[label, column]
                for i in test_indices[test_indptr[column] : test_indptr[column + 1]]:
                    sums[i] += increment
            constant = log_priors[label] + log_all_absent
            for i in range(len(sums)):
                sums[i] += constant


@kernel
def _normalize_log_likelihoods(all_values: np.ndarray) -> np.ndarray:
    """Convert to probabilities in place. Return which subsets have a tied top class."""
    n_subsets, n_classes, n_test = all_values.shape
    is_decided = np.ones(n_subsets, np.bool_)
    for index in range(n_subsets):
        values = all_values[index]
        for i in range(n_test):
            top = values[0, i]
            second = -np.inf
            for label in range(1, n_classes):
                second = max(second, min(top, values[label, i]))
                top = max(top, values[label, i])
            is_decided[index] &= ROUNDING_RTOL - SUM_RTOL * top < top - second < np.inf
            odds = 0.0  # Of all other classes against the top class.
            n_top = 0
            for label in range(n_classes):
                difference = values[label, i] - top
                values[label, i] = 1.0 if difference == 0 else np.exp(difference)
                odds += values[label, i] * (difference != 0)
                n_top += difference == 0
            odds += n_top - 1
            # scikit-learn subtracts the log-sum-exp. Reproduce its rounding, which
            # decides which probabilities near 1 tie.
            if odds < NEGLIGIBLE_ODDS:
                scale = 1 - ((top + odds) - top)
            elif top < COARSE_LOG_LIKELIHOOD:
                scale = np.exp(top - (top + np.log1p(odds)))
            else:
                scale = 1 / (1 + odds)
            for label in range(n_classes):
                values[label, i] *= scale
    return ~is_decided
