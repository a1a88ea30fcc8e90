"""The approximation of a mean's log loss, ROC AUC or average precision.

Its float32 *estimates* cost a twentieth of an exact score. From those of a subset's
additions and removals, a quadratic surrogate *predicts* the swaps at no cost per sample.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._metrics import Metric, Targets
from ..._metrics.base import BinaryProblem
from ..._metrics.classification import EPSILON
from ..._utils.arrays import generate_batches, write_indices
from ..._utils.jit import kernel
from .._outputs import MemberPredictions
from .._search import local_search
from .._search.base import SizeRange, list_neighbors
from .bounds.base import gather_probabilities
from .score import SubsetScorer

LOG_LOSS, ROC_AUC, AVERAGE_PRECISION = range(3)

# A float32's bits, read as an integer, are its exponent and then its fraction f.
FRACTION_BITS = 23
BITS_OF_ONE = 127 << FRACTION_BITS
# log2(1 + f) is f + f (1 - f) times this polynomial, to within 3e-5.
LOG_COEFFICIENTS = (0.44174, -0.26603, 0.146314, -0.044005)
# Weights are scaled to these sums, so that totals fit an int32, whose sums vectorize.
LOG_TOTAL_WEIGHT = 2**25  # A logarithm is at least -52.
RANK_TOTAL_WEIGHT = 2**29
# Samples are ranked by bins of equal width in log-odds, between the lowest and the highest.
N_BINS = 2048
# The odds are of probabilities smoothed by this much.
ODDS_SMOOTHING = 2**-16
# A smaller gain in the surrogate may be rounding, on which its maximization could cycle.
MIN_GAIN = 1e-9
# The maximization ends after this many predictions, which limits the Ctrl-C latency.
MAX_PREDICTIONS = 2**24


@dataclass(frozen=True)
class ApproximationSettings:
    # With fewer samples, a score has many local optima, and bounds are cheap.
    min_samples: int = 1000
    # The same for the effective number of samples in the minority class.
    min_minority_roc_auc: int = 10
    min_minority_average_precision: int = 50
    # The local search steps in an iteration. They rise with the influence of one sample.
    n_steps_log_loss: int = 5
    n_steps_roc_auc: int = 8
    n_steps_average_precision: int = 60
    small_minority: int = 50
    n_steps_small_minority: int = 30
    # A sample's log loss is non-smooth in the mask if over `nonsmooth_fraction` of the
    # members give its class a probability below `min_probability`, as deep trees do.
    min_probability: float = 1e-6
    nonsmooth_fraction: float = 1 / 2
    # Each sample above this fraction adds local optima, and so a step, up to `max_steps`.
    extra_step_fraction: float = 2 / 3
    max_steps: int = 40
    # The estimate for this many of the best members must be within `max_error`. It is not
    # where they rank the samples by digits that a float32 lacks, as naive Bayes does.
    trial_size: int = 3
    max_error: float = 2e-3


SETTINGS = ApproximationSettings()


@kernel
def _estimate_mean_log(
    prefix_sums: np.ndarray, added: np.ndarray, size: int, weights: np.ndarray
) -> float:
    """Return the weighted mean logarithm of ``(prefix_sums + added) / size``."""
    inverse = np.float32(1 / size)
    total = np.int32(0)
    for i in range(len(prefix_sums)):
        probability = (prefix_sums[i] + added[i]) * inverse + np.float32(EPSILON)
        bits = np.float32(probability).view(np.int32)
        exponent = np.float32(np.int32((bits - BITS_OF_ONE) >> FRACTION_BITS))
        f = np.float32(np.int32(bits & (2**FRACTION_BITS - 1)))
        f *= np.float32(2.0**-FRACTION_BITS)
        factor = np.float32(LOG_COEFFICIENTS[2]) + np.float32(LOG_COEFFICIENTS[3]) * f
        factor = np.float32(LOG_COEFFICIENTS[1]) + factor * f
        factor = np.float32(LOG_COEFFICIENTS[0]) + factor * f
        logarithm = exponent + f + f * (np.float32(1) - f) * factor
        total = np.int32(total + np.int32(np.rint(weights[i] * logarithm)))
    return total * np.log(2) / LOG_TOTAL_WEIGHT


@kernel
def _write_bins(
    prefix_sums: np.ndarray, added: np.ndarray, size: int, bins: np.ndarray
) -> None:
    """Bin the samples by the bits of their odds, which are near linear in the log-odds."""
    lower = np.float32(size * ODDS_SMOOTHING)
    upper = np.float32(size * (1 + ODDS_SMOOTHING))
    min_bits = np.int32(2**31 - 1)
    max_bits = np.int32(0)
    for i in range(len(prefix_sums)):
        total = prefix_sums[i] + added[i]
        bits = np.float32((total + lower) / abs(upper - total)).view(np.int32)
        bins[i] = bits
        min_bits = min(min_bits, bits)
        max_bits = max(max_bits, bits)
    scale = np.float32((N_BINS - 1) / (max_bits - min_bits + 1))
    for i in range(len(prefix_sums)):
        bins[i] = np.int32(np.float32(np.int32(bins[i] - min_bits)) * scale)


@kernel
def _estimate_area(
    bins: np.ndarray, weights: np.ndarray, n_negatives: int, kind: int
) -> float:
    """Return the score with the samples of each bin tied. The negatives come first."""
    negatives = np.zeros(N_BINS, np.int32)
    positives = np.zeros(N_BINS, np.int32)
    for i in range(np.uint64(n_negatives)):
        negatives[bins[i]] += weights[i]
    for i in range(np.uint64(n_negatives), np.uint64(len(bins))):
        positives[bins[i]] += weights[i]
    n_positive = n_negative = 0
    if kind == AVERAGE_PRECISION:
        total = 0.0
        for index in range(N_BINS - 1, -1, -1):
            n_positive += positives[index]
            n_negative += negatives[index]
            total += positives[index] * n_positive / max(n_positive + n_negative, 1)
        return total / n_positive
    twice_pairs = 0
    for index in range(N_BINS):
        twice_pairs += positives[index] * (2 * n_negative + negatives[index])
        n_positive += positives[index]
        n_negative += negatives[index]
    return twice_pairs / (2 * n_positive * n_negative)


@kernel
def _estimate_term(
    kind: int,
    probabilities: np.ndarray,
    weights: np.ndarray,
    n_negatives: int,
    prefixes: np.ndarray,
    indices: np.ndarray,
) -> np.ndarray:
    """Estimate the candidates at `indices`; `probabilities` is (n_members, n_samples)."""
    n_members, n_samples = probabilities.shape
    scores = np.empty(len(indices))
    prefix_sums = np.empty(n_samples, np.float32)
    zeros = np.zeros(n_samples, np.float32)
    bins = np.empty(n_samples, np.uint32)
    summed_prefix = -1
    prefix_size = 0
    for rank in range(len(indices)):
        prefix, suffix = divmod(indices[rank], n_members + 1)
        if prefix != summed_prefix:
            summed_prefix = prefix
            prefix_size = 0
            prefix_sums[:] = 0
            for member in range(n_members):
                if prefixes[prefix, member]:
                    prefix_size += 1
                    added = probabilities[member]
                    for i in range(n_samples):
                        prefix_sums[i] += added[i]
        added = probabilities[suffix - 1] if suffix else zeros
        size = prefix_size + (suffix > 0)
        if kind == LOG_LOSS:
            scores[rank] = _estimate_mean_log(prefix_sums, added, size, weights)
        else:
            _write_bins(prefix_sums, added, size, bins)
            scores[rank] = _estimate_area(bins, weights, n_negatives, kind)
    return scores


@kernel
def _evaluate_surrogate(
    mask: np.ndarray, gains: np.ndarray, curvature: float, matrix: np.ndarray
) -> np.ndarray:
    """Evaluate ``gains s / k + curvature * s M s / k**2`` for each neighbor s, of size k.

    `mask` has two or more members, and the result has the layout of `list_neighbors`.
    """
    members = np.empty(len(mask), np.int64)
    size = write_indices(mask, members)
    row_sums = np.zeros(len(mask))
    for member in members[:size]:
        for other in range(len(mask)):
            row_sums[other] += matrix[member, other]
    added_forms = np.empty(len(mask))
    mask_gain = mask_form = 0.0
    for member in range(len(mask)):
        added_forms[member] = matrix[member, member] + 2 * row_sums[member]
        mask_gain += mask[member] * gains[member]
        mask_form += mask[member] * row_sums[member]

    values = np.empty((size + 1, len(mask) + 1))
    for prefix in range(size + 1):
        n_removed = min(prefix, 1)
        removed = members[prefix - n_removed]
        removed_row = matrix[removed]
        gain = mask_gain - n_removed * gains[removed]
        form = mask_form - n_removed * (2 * row_sums[removed] - removed_row[removed])
        scale = 1 / (size - n_removed)
        values[prefix, 0] = scale * (gain + curvature * scale * form)
        scale = 1 / (size - n_removed + 1)
        out = values[prefix, 1:]
        for added in range(len(mask)):
            new_form = form + added_forms[added] - 2 * n_removed * removed_row[added]
            out[added] = scale * (gain + gains[added] + curvature * scale * new_form)
    return values


def _fit_surrogate(
    mask: np.ndarray, scores: np.ndarray, matrix: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the gains and curvature that match the first row and column of `scores`."""
    size = len(scores) - 1
    forms = _evaluate_surrogate(mask, np.zeros(len(mask)), 1.0, matrix)
    # The linear term of the removals averages to that of `mask`, so it cancels here.
    score_loss = size * scores[0, 0] - scores[1:, 0].sum()
    form_loss = size * forms[0, 0] - forms[1:, 0].sum()
    is_concave = score_loss > 0 and form_loss > MIN_GAIN
    curvature = score_loss / form_loss if is_concave else 0.0
    mask_gain = size * (scores[0, 0] - curvature * forms[0, 0])
    gains = (size + 1) * (scores[0, 1:] - curvature * forms[0, 1:]) - mask_gain
    gains[mask] = mask_gain - (size - 1) * (scores[1:, 0] - curvature * forms[1:, 0])
    return gains, curvature


@kernel
def _maximize_surrogate(
    mask: np.ndarray,
    gains: np.ndarray,
    curvature: float,
    matrix: np.ndarray,
    min_size: int,
    max_size: int,
) -> np.ndarray:
    """Move from `mask` to the best neighbor under the surrogate, until none is better."""
    n_predictions = 0
    while n_predictions < MAX_PREDICTIONS:
        prefixes, is_valid = list_neighbors(mask, max(min_size, 2), max_size)
        values = _evaluate_surrogate(mask, gains, curvature, matrix)
        n_predictions += values.size
        best_value = values[0, 0] + MIN_GAIN
        best_prefix = -1
        best_suffix = 0
        for prefix in range(len(prefixes)):
            for suffix in range(is_valid.shape[1]):
                if values[prefix, suffix] > best_value and is_valid[prefix, suffix]:
                    best_value = values[prefix, suffix]
                    best_prefix = prefix
                    best_suffix = suffix
        if best_prefix < 0:
            break
        mask = prefixes[best_prefix]
        if best_suffix:
            mask[best_suffix - 1] = True
    return mask


@dataclass(frozen=True)
class MeanApproximation:
    """Implements `ScoreApproximation` for a combiner that is a plain mean."""

    # The score is a weighted sum of terms: `_estimate_term`, bound to each one's data.
    terms: list[tuple[float, partial[np.ndarray]]]
    # The score's curvature is about proportional to that of the squared error.
    error_matrix: np.ndarray
    n_steps: int
    nonsmooth_term: MeanApproximation | None = None

    def estimate_scores(self, prefixes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        scores = np.zeros(len(indices))
        for weight, estimate_term in self.terms:
            scores += weight * estimate_term(prefixes, indices)
        return scores

    def predict_neighbors(
        self,
        mask: np.ndarray,
        scores: np.ndarray,
        nonsmooth_scores: np.ndarray | None,
        sizes: SizeRange,
    ) -> tuple[np.ndarray, np.ndarray]:
        matrix = self.error_matrix
        surrogate = _fit_surrogate(mask, scores, matrix)
        optimum = _maximize_surrogate(mask, *surrogate, matrix, *sizes)
        if nonsmooth_scores is None:
            return _evaluate_surrogate(mask, *surrogate, matrix), optimum
        smooth = _fit_surrogate(mask, scores - nonsmooth_scores, matrix)
        return nonsmooth_scores + _evaluate_surrogate(mask, *smooth, matrix), optimum


def _approximate_log_loss(
    predictions: MemberPredictions, targets: Targets, error_matrix: np.ndarray
) -> MeanApproximation:
    n_members, _, n_samples = predictions.shape
    probabilities = gather_probabilities(
        predictions.table, predictions.implied, targets.y, np.arange(n_samples)
    )
    scale = LOG_TOTAL_WEIGHT / targets.weights.sum()
    weights = (targets.weights * scale).astype(np.float32)
    zero_counts = np.zeros(n_samples, np.int32)
    for batch in generate_batches(n_members, n_samples):
        is_zero = probabilities[batch] < SETTINGS.min_probability
        zero_counts += is_zero.sum(axis=0, dtype=np.int32)
    # A sample's loss is constant if all members give it a probability near zero.
    zero_fractions = np.where(zero_counts < n_members, zero_counts / n_members, 0)
    n_steps = int((zero_fractions > SETTINGS.extra_step_fraction).sum())
    n_steps = min(max(SETTINGS.n_steps_log_loss, n_steps), SETTINGS.max_steps)

    term = partial(_estimate_term, LOG_LOSS, probabilities, weights, 0)
    approximation = MeanApproximation([(1.0, term)], error_matrix, n_steps)
    is_nonsmooth = zero_fractions > SETTINGS.nonsmooth_fraction
    if not is_nonsmooth.any():
        return approximation
    probabilities = probabilities.compress(is_nonsmooth, axis=1)
    term = partial(_estimate_term, LOG_LOSS, probabilities, weights[is_nonsmooth], 0)
    nonsmooth_term = replace(approximation, terms=[(1.0, term)])
    return replace(approximation, nonsmooth_term=nonsmooth_term)


def _count_minority_samples(y: np.ndarray, problem: BinaryProblem) -> float:
    """Return the smaller of the two classes' effective sample sizes, by Kish's formula."""
    is_positive = y == problem.label
    classes = problem.sample_weights[is_positive], problem.sample_weights[~is_positive]
    return min(1 / ((weights / weights.sum()) ** 2).sum() for weights in classes)


def _approximate_area(
    predictions: MemberPredictions,
    targets: Targets,
    error_matrix: np.ndarray,
    metric: Metric,
) -> MeanApproximation | None:
    assert metric.binarize
    kind = ROC_AUC
    min_minority = SETTINGS.min_minority_roc_auc
    n_steps = SETTINGS.n_steps_roc_auc
    if metric.curve == "precision_recall":
        kind = AVERAGE_PRECISION
        min_minority = SETTINGS.min_minority_average_precision
        n_steps = SETTINGS.n_steps_average_precision
    y = targets.y
    problems = list(metric.binarize(targets))
    n_minority = sum(_count_minority_samples(y, problem) for problem in problems)
    if n_minority < min_minority:
        return None
    if n_minority < SETTINGS.small_minority:
        n_steps = SETTINGS.n_steps_small_minority

    total_weight = sum(problem.weight for problem in problems)
    terms = []
    for label, sample_weights, weight in problems:
        order = np.argsort(y == label, kind="stable")
        probabilities = gather_probabilities(
            predictions.table, predictions.implied, np.full(len(y), label), order
        )
        scale = RANK_TOTAL_WEIGHT / sample_weights.sum()
        weights = np.ceil(sample_weights[order] * scale).astype(np.int32)
        n_negatives = np.count_nonzero(y != label)
        term = partial(_estimate_term, kind, probabilities, weights, n_negatives)
        terms.append((weight / total_weight, term))
    return MeanApproximation(terms, error_matrix, n_steps)


def make_approximation(scorer: SubsetScorer) -> MeanApproximation | None:
    """Return the approximation of the score, if it has one that is accurate and pays."""
    metric, targets, matrix = scorer.metric, scorer.targets, scorer.error_matrix
    if (
        matrix is None
        or not isinstance(metric, Metric)
        or scorer.n_members <= local_search.SETTINGS.small_pool_size
        or len(targets.y) < SETTINGS.min_samples
    ):
        return None
    approximation = None
    if metric.loss == "log_loss":
        approximation = _approximate_log_loss(scorer.combiner.terms, targets, matrix)
    elif metric.curve:
        approximation = _approximate_area(
            scorer.combiner.terms, targets, matrix, metric
        )
    if approximation is None:
        return None
    trial_masks = np.zeros((1, scorer.n_members), bool)
    best_members = np.argsort(-scorer.member_scores, kind="stable")
    trial_masks[0, best_members[: SETTINGS.trial_size]] = True
    estimates = approximation.estimate_scores(trial_masks, np.array([0]))
    scores, _ = scorer.score_subsets(trial_masks)
    return approximation if abs(estimates[0] - scores[0]) < SETTINGS.max_error else None
