"""
Pruning a forest
================

How few of a forest's trees do you need? This compares selected trees with an unpruned
forest of the same size.
"""

# %%
# The trees must be selected on samples that the forest was not trained on.
import pickle

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from skdasde import AntColonyEnsembleSelector

X, y = load_digits(return_X_y=True)
X_train, X, y_train, y = train_test_split(X, y, train_size=600, random_state=0)
X_select, X_test, y_select, y_test = train_test_split(
    X, y, test_size=0.5, random_state=0
)
forest = RandomForestClassifier(200, random_state=0).fit(X_train, y_train)

sizes = [3, 5, 10, 15, 25]
selected_scores, baseline_scores = [], []
for size in sizes:
    selector = AntColonyEnsembleSelector(forest, max_size=size, random_state=0)
    selected_scores.append(selector.fit(X_select, y_select).score(X_test, y_test))
    small_forest = RandomForestClassifier(size, random_state=0).fit(X_train, y_train)
    baseline_scores.append(small_forest.score(X_test, y_test))

# %%
# ``compact`` drops the unselected trees, which reduces the size of the saved model.
for name, model in [("forest", forest), ("pruned", selector.compact())]:
    kilobytes = len(pickle.dumps(model)) // 1000
    print(
        f"{name}: {kilobytes} kB, held-out accuracy {model.score(X_test, y_test):.3f}"
    )

# %%
# Compare the test accuracy at each size.
plt.plot(sizes, selected_scores, "o-", label="selected trees")
plt.plot(sizes, baseline_scores, "o-", label="unpruned forest")
plt.axhline(forest.score(X_test, y_test), color="0.4", ls="--", label="all 200 trees")
plt.gca().set(xlabel="Maximum number of trees", ylabel="Held-out accuracy")
plt.legend()
plt.show()
