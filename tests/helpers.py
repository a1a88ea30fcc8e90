"""Small data, and plain references that share no code with the package."""

import os
import subprocess
import sys
from collections import Counter
from itertools import combinations
from textwrap import dedent

import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.stats import rankdata
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

COMBINERS = [
    "mean",
    "majority",
    "weighted_majority",
    "product",
    "min",
    "max",
    "median",
    "borda",
    "weighted_borda",
    "sugeno",
    "choquet",
]
MEASURES = [
    "q_statistic",
    "correlation",
    "disagreement",
    "double_fault",
    "disagreement_ratio",
    "entropy",
    "kohavi_wolpert",
    "interrater_agreement",
    "difficulty",
    "generalized",
    "coincident_failure",
    "distinct_failure",
    "overall",
    "variability",
]
# Scorers, each with a number of classes that it suits.
_ANY = [
    "auto",
    "accuracy",
    "balanced_accuracy",
    "matthews_corrcoef",
    "neg_log_loss",
    "neg_brier_score",
]
_BINARY = [
    *_ANY,
    "f1",
    "precision",
    "recall",
    "roc_auc",
    "average_precision",
    "jaccard",
]
_MULTI = [
    *_ANY,
    "f1_macro",
    "precision_weighted",
    "recall_micro",
    "roc_auc_ovr",
    "average_precision",
]
SCORES = [(s, 2) for s in _BINARY] + [(s, 3) for s in [*_MULTI, "roc_auc_ovr_weighted"]]


def run_python(script, working_directory=None, *, options=(), **variables):
    """Return what `script` prints in a new process, with these environment variables."""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "0"} | variables
    command = [sys.executable, "-B", "-W", "error", *options, "-c", dedent(script)]
    result = subprocess.run(
        command, cwd=working_directory, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def make_predictions(n_members=6, n_rows=60, n_classes=2, seed=0, coarse=False):
    """(rows, members, classes) probabilities and y. `coarse` ones are full of ties."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_rows) % n_classes
    logits = rng.normal(size=(n_rows, n_members, n_classes))
    logits += rng.normal(0, 0.7, (n_rows, 1, n_classes))
    logits += np.eye(n_classes)[y][:, None] * rng.uniform(0.5, 1.5, (n_members, 1))
    proba = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    return (rng.multinomial(5, proba) / 5 if coarse else proba), y


def make_dataset(n_rows=120, n_columns=8, n_classes=2, seed=0):
    """Features of which the first three tell the class."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_rows) % n_classes
    X = rng.normal(size=(n_rows, n_columns))
    X[:, :3] += y[:, None] * np.array([1.4, 1.0, 0.8])[:n_columns]
    return X, y


def make_classifiers():
    return [
        LogisticRegression(),
        GaussianNB(),
        DecisionTreeClassifier(max_depth=2, random_state=0),
        KNeighborsClassifier(7),
    ]


X_TRAIN, Y_TRAIN = make_dataset(200, seed=1)


def fit_classifiers(X=X_TRAIN, y=Y_TRAIN):
    return [model.fit(X, y) for model in make_classifiers()]


class ConstantClassifier(ClassifierMixin, BaseEstimator):
    """A fitted member that gives `proba` for every row, or raises if it is None."""

    def __init__(self, proba=(0.5, 0.5), labels=(0, 1)):
        self.proba, self.labels, self.classes_ = proba, labels, np.array(labels)

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        if self.proba is None:
            raise RuntimeError("broken member")
        return np.tile(self.proba, (len(X), 1))

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def compute_fuzzy_integral(P, g, rule):
    if len(g) == 1:
        return P[:, 0]
    root = 0
    if abs(g.sum() - 1) > 1e-9:
        ends = (-1, -1e-9) if g.sum() > 1 else (1e-9, 1e9)
        root = brentq(lambda x: (np.prod(1 + x * g) - 1) / x - 1, *ends, xtol=1e-15)
    order = np.argsort(-P, axis=1)
    h, G = np.take_along_axis(P, order, axis=1), g[order]
    for i in range(1, len(g)):
        G[:, i] += G[:, i - 1] + root * G[:, i - 1] * G[:, i]
    if rule == "sugeno":
        return np.minimum(h, G).max(axis=1)
    return (h * np.diff(G, axis=1, prepend=0)).sum(axis=1)


def combine_reference(P, rule, a):
    n_classes = P.shape[2]
    w = np.ones(len(a))
    if rule.startswith("weighted"):
        w = np.maximum(0, np.log(a / (1 - a)) + np.log(n_classes - 1))
    if rule.endswith("majority"):
        combined = w @ np.eye(n_classes)[P.argmax(axis=2)]
    elif rule.endswith("borda"):
        combined = w @ (rankdata(P, axis=2) - 1)
    elif rule in ("sugeno", "choquet"):
        combined = compute_fuzzy_integral(P, a / 2, rule)
    elif rule == "product":
        combined = np.maximum(P, 1e-15).prod(axis=1)
    else:
        combined = getattr(np, rule)(P, axis=1)
    combined = np.where(
        combined.sum(axis=1, keepdims=True) > 0, combined, P.mean(axis=1)
    )
    combined = round_digits(combined / combined.sum(axis=1, keepdims=True))
    if n_classes == 2:
        second = np.where(
            combined[:, 1] <= combined[:, 0], combined[:, 1], 1 - combined[:, 0]
        )
        return np.c_[1 - second, second]
    return combined


def round_digits(values):
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 2**40) / 2**40, exponent)


def compute_brier_score(y, proba, weights=None):
    losses = ((proba - np.eye(proba.shape[1])[y]) ** 2).sum(axis=1)
    return -np.average(losses, weights=weights) / (2 if proba.shape[1] == 2 else 1)


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """X is the probabilities."""

    def __init__(self, n_classes):
        self.n_classes, self.classes_ = n_classes, np.arange(n_classes)

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


def compute_score(name, y, proba, weights=None):
    if name in ("auto", "neg_brier_score"):
        return compute_brier_score(y, proba, weights)
    return metrics.get_scorer(name)(
        IdentityClassifier(proba.shape[1]), proba, y, sample_weight=weights
    )


def compute_diversity(name, y, labels):
    """The measure, and its standardised value, straight from the formulas."""
    is_correct, L = labels == y[:, None], labels.shape[1]
    n, p = L - is_correct.sum(axis=1), is_correct.mean()
    a, b, c, d = np.array(
        [
            [np.mean(i & j), np.mean(i & ~j), np.mean(~i & j), np.mean(~i & ~j)]
            for i, j in combinations(is_correct.T, 2)
        ]
    ).T
    wrong_label_counts = [
        list(Counter(row[row != t]).values()) for row, t in zip(labels, y, strict=True)
    ]
    kw, variance = np.mean(n * (L - n)) / L**2, np.var(is_correct.mean(axis=1))
    value = {
        "q_statistic": np.mean((a * d - b * c) / (a * d + b * c)),
        "correlation": np.mean(
            (a * d - b * c) / np.sqrt((a + b) * (c + d) * (a + c) * (b + d))
        ),
        "disagreement": np.mean(b + c),
        "double_fault": np.mean(d),
        "disagreement_ratio": np.mean((b + c) / (1 - d)),
        "entropy": np.mean(np.minimum(n, L - n)) / (L - np.ceil(L / 2)),
        "kohavi_wolpert": kw,
        "interrater_agreement": 1 - kw * L / ((L - 1) * p * (1 - p)),
        "difficulty": variance,
        "generalized": 1 - np.mean(n * (n - 1) / (L * (L - 1))) / np.mean(n / L),
        "coincident_failure": np.mean((L - n[n > 0]) / (L - 1)),
        "distinct_failure": np.mean(
            [(L - v) / (L - 1) for row in wrong_label_counts for v in row]
        ),
        "overall": np.mean(
            [
                (L - sum(r)) / (L - 1) * np.sqrt(r).sum() / sum(r)
                for r in wrong_label_counts
                if r
            ]
        ),
        "variability": np.mean([len(set(row)) > 1 for row in labels]),
    }[name]
    signed = dict.fromkeys(
        ["q_statistic", "correlation", "interrater_agreement"], (1 - value) / 2
    )
    others = {"double_fault": 1 - value, "kohavi_wolpert": 4 * value}
    return value, (signed | others | {"difficulty": 1 - value / (p * (1 - p))}).get(
        name, value
    )


def search_brute_force(
    P,
    y,
    scoring="auto",
    combiner="mean",
    weights=None,
    sizes=None,
    measure=None,
    floor=None,
):
    """Every subset's members and score, best first."""
    w = np.ones(len(y)) if weights is None else weights
    accuracies = (w @ (P.argmax(axis=2) == y[:, None]) + 1) / (w.sum() + 2)
    member_probabilities = [
        combine_reference(P[:, [m]], combiner, accuracies[[m]])
        for m in range(P.shape[1])
    ]
    size_penalty = (
        60
        * max(
            compute_brier_score(y, member_proba, weights)
            for member_proba in member_probabilities
        )
        / w.sum()
    )
    if floor == "best_member":
        floor = max(
            compute_score(scoring, y, member_proba, weights)
            for member_proba in member_probabilities
        )
    entries = []
    for size in sizes or range(1, P.shape[1] + 1):
        for members in map(list, combinations(range(P.shape[1]), size)):
            proba = combine_reference(P[:, members], combiner, accuracies[members])
            value = score = compute_score(scoring, y, proba, weights)
            meets_min_score = (
                bool(measure) and size > 1 and (floor is None or score > floor + 1e-11)
            )
            if meets_min_score:
                value = compute_diversity(measure, y, P[:, members].argmax(axis=2))[1]
            elif scoring == "auto" and not measure:
                value += size_penalty / size
            key = (
                not meets_min_score,
                -round(value, 10),
                -round(compute_brier_score(y, proba, weights), 10),
                size,
            )
            entries.append((key, tuple(f"x{m}" for m in members), score))
    return [entry[1:] for entry in sorted(entries)]


def assert_top_results(selector, expected):
    members, scores = zip(*expected[: selector.n_top], strict=True)
    assert list(selector.results_["members"]) == list(members)
    assert_allclose(selector.results_["score"], scores, atol=1e-10)
