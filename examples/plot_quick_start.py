"""
Quick start
===========

Does a consensus beat the best single model, and do selected features beat all of them?
The data sets ship with scikit-learn. Every score is on held-out samples.
"""

# %%
from sklearn import ensemble, linear_model, neighbors, svm
from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdasde import (
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)

# %%
# Select an ensemble of regressors for the diabetes data. The members are selected on
# out-of-fold predictions, and then fitted on the whole training set.
X, y = load_diabetes(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
regressors = [
    ("ridge", linear_model.RidgeCV()),
    ("forest", ensemble.ExtraTreesRegressor(30, min_samples_leaf=5, random_state=0)),
    ("svm", make_pipeline(StandardScaler(), svm.SVR(C=30))),
]
consensus = ExhaustiveEnsembleRegressor(regressors).fit(X_train, y_train)
report = consensus.report(X_test, y_test)
print("A consensus of", ", ".join(consensus.named_estimators_))
print(report.loc[["selected", "best_member"], ["rmse", "r2"]].round(3))

# %%
# Select an ensemble of classifiers for handwritten digits in the same way.
X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X, y, train_size=400, random_state=0
)
classifiers = [
    ("logistic", linear_model.LogisticRegression(max_iter=1000)),
    ("forest", ensemble.RandomForestClassifier(30, random_state=0)),
    ("neighbors", neighbors.KNeighborsClassifier()),
]
consensus = ExhaustiveEnsembleSelector(classifiers).fit(X_train, y_train)
report = consensus.report(X_test, y_test)
print("\nA consensus of", ", ".join(consensus.named_estimators_))
print(report.loc[["selected", "best_member"], ["accuracy", "brier_loss"]].round(3))

# %%
# Select features for naive Bayes, which is sensitive to irrelevant and correlated pixels.
selector = CoveringArrayFeatureSelector(GaussianNB(), random_state=0)
pipeline = make_pipeline(selector, GaussianNB()).fit(X_train, y_train)
baseline = GaussianNB().fit(X_train, y_train)
print("\nAccuracy of naive Bayes")
n_selected = selector.support_.sum()
print(f"{pipeline.score(X_test, y_test):.3f} from {n_selected} selected features")
print(f"{baseline.score(X_test, y_test):.3f} from all 64")
