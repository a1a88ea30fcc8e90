"""
Does diversity help?
====================

The most diverse models are often the least accurate. ``min_score`` restricts the
search to ensembles that also predict well.
"""

# %%
# Fit twelve trees of increasing depth. Keep separate samples for selection and testing.
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

from skdasde import ExhaustiveEnsembleSelector, plot

X, y = load_digits(return_X_y=True)
X_train, X, y_train, y = train_test_split(X, y, train_size=600, random_state=0)
X_select, X_test, y_select, y_test = train_test_split(
    X, y, test_size=0.5, random_state=0
)
pool = {
    f"depth {depth}": DecisionTreeClassifier(
        max_depth=depth, max_features=8, random_state=depth
    ).fit(X_train, y_train)
    for depth in range(1, 13)
}

# %%
# Compare three objectives on the test set.
searches = {
    "most accurate": {},
    "most diverse": {"diversity": "disagreement", "min_score": None},
    "most diverse above min_score": {
        "diversity": "disagreement",
        "min_score": 0.88,
        "n_top": 1000,
    },
}
for name, params in searches.items():
    selector = ExhaustiveEnsembleSelector(
        list(pool.items()), scoring="accuracy", **params
    )
    accuracy = selector.fit(X_select, y_select).score(X_test, y_test)
    print(
        f"{name}: {selector.support_.sum()} members, held-out accuracy {accuracy:.3f}"
    )

# %%
# The left plot shows the disagreement of each pair of trees. The right plot shows the
# 1,000 most diverse ensembles whose accuracy exceeds ``min_score``.
_, (left_ax, right_ax) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
y_pred = pd.DataFrame({name: tree.predict(X_select) for name, tree in pool.items()})
plot.plot_pairwise_diversity(y_select, y_pred, ax=left_ax)
plot.plot_score_vs_diversity(selector, ax=right_ax)
plt.show()
