"""
Importance in a pipeline
========================

Which features matter to a model, and do they predict as well as all of them?
"""

# %%
# Add ten noise columns to the diabetes data, as a control.
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdasde import CAVariableImportance, plot

X, y = load_diabetes(return_X_y=True, as_frame=True)
X[[f"noise {i}" for i in range(10)]] = np.random.default_rng(0).normal(
    size=(len(X), 10)
)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.4, random_state=0)

# %%
# As a pipeline step, ``CAVariableImportance`` passes on only the relevant features.
# On average, at most a tenth of them are noise.
model = make_pipeline(StandardScaler(), Ridge()).fit(X_train, y_train)
ranker = CAVariableImportance(model, max_fdr=0.1, random_state=0)
pipeline = make_pipeline(ranker, StandardScaler(), Ridge()).fit(X_train, y_train)
print("Relevant:", ", ".join(ranker.get_feature_names_out()))
print(f"Held-out R², all 20 features: {model.score(X_test, y_test):.3f}")
print(f"Held-out R², relevant features: {pipeline.score(X_test, y_test):.3f}")

# %%
# A negative interaction means that two features carry the same information.
_, (left_ax, right_ax) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
plot.plot_effects(ranker, ax=left_ax)
plot.plot_interactions(ranker, ax=right_ax)
plt.show()
