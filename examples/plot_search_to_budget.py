"""
From a search to a budgeted ensemble
====================================

Can the candidates of a hyperparameter search make a better model than the best of them,
and how much of its prediction time does that model need?
"""

# %%
# The search tries 36 candidates from three families. ``make_pool`` lists them without
# fitting any.
import matplotlib.pyplot as plt
from scipy.stats import loguniform, randint
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import RandomizedSearchCV, train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from skdasde import AntColonyEnsembleRegressor, make_pool, plot

X, y = make_friedman1(2000, noise=1, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(
    X, y, train_size=300, random_state=0
)
booster = GradientBoostingRegressor(
    n_estimators=40, learning_rate=0.2, max_features=0.5, random_state=0
)
search = RandomizedSearchCV(
    Pipeline([("scaler", StandardScaler()), ("model", SVR())]),
    [
        {"model__C": loguniform(3, 300), "model__gamma": loguniform(0.01, 0.2)},
        {"model": [KNeighborsRegressor()], "model__n_neighbors": randint(2, 20)},
        {
            "model": [booster],
            "model__max_depth": randint(2, 5),
            "model__min_samples_leaf": randint(1, 20),
        },
    ],
    n_iter=36,
    random_state=0,
)
pool = make_pool(search)

# %%
# The colony races the candidates, and so skips most of the search's 180 fits.
ensemble = AntColonyEnsembleRegressor(pool, random_state=0).fit(X_train, y_train)
print(f"{ensemble.member_folds_.sum()} fits")
print(*ensemble.named_estimators_, sep="\n")

# %%
# Measure each candidate's prediction time, and allow half of the ensemble's.
timed = AntColonyEnsembleRegressor(pool, member_costs="predict_time", random_state=0)
costs = timed.fit(X_train, y_train).member_costs_
budgeted = AntColonyEnsembleRegressor(
    pool,
    member_costs=costs,
    max_cost=costs[ensemble.support_].sum() / 2,
    random_state=0,
).fit(X_train, y_train)

models = {
    "search": search.fit(X_train, y_train),
    "ensemble": ensemble,
    "budgeted": budgeted,
}
for name, model in models.items():
    print(f"{name}: test R² {model.score(X_test, y_test):.3f}")

# %%
# The front has the best ensemble at each cost. Where it is flat, a budget loses little.
ax = plot.plot_pareto_front(timed)
ax.axvline(budgeted.max_cost, color="0.4", ls="--", label="budget")
ax.legend()
plt.show()
