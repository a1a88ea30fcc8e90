"""
Tuning the colony
=================

When do the colony's parameters matter? With local search, rarely. This example disables
it to show how the ants behave on their own.
"""

# %%
# Fit a pool of 150 shallow trees.
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.tree import ExtraTreeClassifier

from skdasde import AntColonyEnsembleSelector, plot

X, y = load_digits(return_X_y=True)
y = y % 2  # Classify digits as odd or even.
X_train, X, y_train, y = train_test_split(X, y, train_size=400, random_state=0)
X_select, X_test, y_select, y_test = train_test_split(
    X, y, test_size=0.5, random_state=0
)
pool = [
    ExtraTreeClassifier(max_depth=3 + seed % 4, random_state=seed).fit(X_train, y_train)
    for seed in range(150)
]

# %%
# The members stay fitted when ``GridSearchCV`` clones the selector.
colony = AntColonyEnsembleSelector(
    pool,
    combiner="majority",
    scoring="accuracy",
    local_search=False,
    max_iter=60,
    evaporation_rate=0.3,
    random_state=0,
)
grid = {"n_ants": [2, 12], "alpha": [0, 1], "beta": [0, 1]}
search = GridSearchCV(colony, grid, cv=2).fit(X_select, y_select)
results = pd.DataFrame(search.cv_results_["params"])
print(results.assign(accuracy=search.cv_results_["mean_test_score"]).round(3))
print(f"Held-out accuracy: {search.score(X_test, y_test):.3f}")

# %%
# The ants improve steadily. The flat line is the greedy forward selection that starts every
# search. They do not reach it in this short run, so it is the result here, and the
# strongest pheromone trails are mostly on other members.
_, (left_ax, right_ax) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
plot.plot_convergence(search.best_estimator_, ax=left_ax)
plot.plot_pheromone(search.best_estimator_, top=20, ax=right_ax)
plt.show()
