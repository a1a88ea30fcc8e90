"""
Precomputed predictions
=======================

Which models should vote, when all you have is a table of their predicted labels?
As in DASDE, the models may come from any program.
"""

# %%
# Build a data frame with one column per model, in place of
# ``pd.read_csv("predictions.csv")``.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

from skdasde import ExhaustiveEnsembleSelector, plot

X, y = make_classification(3000, n_informative=10, random_state=0)
y = np.where(y == 1, "active", "inactive")
X_train, X, y_train, y = train_test_split(X, y, train_size=600, random_state=0)
predictions = pd.DataFrame()
for depth in range(1, 16):
    model = DecisionTreeClassifier(max_depth=depth, max_features=4, random_state=depth)
    predictions[f"model {depth}"] = model.fit(X_train, y_train).predict(X)
X_select, X_test, y_select, y_test = train_test_split(
    predictions, y, test_size=0.5, random_state=0
)
print(X_select.iloc[:3, :4])

# %%
# Search all 32,767 subsets for the most accurate majority vote.
selector = ExhaustiveEnsembleSelector(
    "precomputed", combiner="majority", scoring="accuracy", pos_label="active", n_top=3
).fit(X_select, y_select)
print(selector.results_[["size", "score", "beats_best_member"]])
print(*selector.results_["members"][0], sep=", ")

# %%
# Those scores are optimistic. ``report`` scores the same ensembles on the test set.
report = selector.report(X_test, y_test)
print(report[["accuracy", "sensitivity", "specificity", "mcc"]].round(3))

# %%
# Diversity plots also need only the predicted labels.
plot.plot_pairwise_diversity(y_select, X_select)
plt.show()
