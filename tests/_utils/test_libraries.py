"""Each library's table, against the library's own parameters and aliases."""

import inspect
import re

import lightgbm
import xgboost
from optional_libraries import catboost, imblearn, requires_catboost, requires_imblearn
from sklearn.gaussian_process.kernels import RBF
from sklearn.utils import all_estimators

from skdasde import CoveringArrayFeatureSelector
from skdasde._utils.libraries import PARAMETERS, Role


def list_names(library):
    return {name for names in PARAMETERS[library].values() for name in names}


def list_arguments(*definitions):
    return {name for item in definitions for name in inspect.signature(item).parameters}


def assert_aliases_share_roles(library, alias_groups):
    for role, names in PARAMETERS[library].items():
        for aliases in map(set, alias_groups):
            assert aliases <= set(names) or aliases.isdisjoint(names), (role, aliases)


def test_the_lightgbm_table_has_every_alias():
    groups = lightgbm.basic._ConfigAliases._get_all_param_aliases().values()
    assert_aliases_share_roles("lightgbm", groups)
    aliases = {alias for group in groups for alias in group}
    fit_arguments = list_arguments(lightgbm.LGBMRegressor.fit)
    assert list_names("lightgbm") <= aliases | fit_arguments


@requires_catboost
def test_the_catboost_table_has_every_alias(monkeypatch):
    groups = []
    monkeypatch.setattr(
        catboost.core, "_process_synonyms_group", lambda names, _: groups.append(names)
    )
    catboost.core._process_synonyms_groups({})
    assert ["learning_rate", "eta"] in groups
    assert_aliases_share_roles("catboost", groups)
    assert list_names("catboost") <= list_arguments(catboost.CatBoostClassifier)


def test_the_xgboost_table_has_its_parameters():
    """XGBoost exports no list of aliases, so its configuration shows their effect."""
    rate_names = PARAMETERS["xgboost"][Role.LEARNING_RATE]
    for name in rate_names:
        model = xgboost.XGBRegressor(n_estimators=1, n_jobs=1, **{name: 0.25})
        config = model.fit([[0], [1]], [0, 1]).get_booster().save_config()
        assert set(re.findall(r'"(\w+)":"0.25"', config)) == set(rate_names)
    assert list_names("xgboost") - {"eta"} <= set(xgboost.XGBRegressor().get_params())


def test_the_scikit_learn_table_has_its_parameters():
    classes = [estimator_type for _, estimator_type in all_estimators()]
    assert list_names("sklearn") <= list_arguments(RBF, *classes)


@requires_imblearn
def test_the_imbalanced_learn_table_has_its_parameters():
    classes = [imblearn.over_sampling.SMOTENC, imblearn.ensemble.EasyEnsembleClassifier]
    assert list_names("imblearn") <= list_arguments(*classes)


def test_the_table_of_this_package_has_its_parameters():
    assert list_names("skdasde") <= list_arguments(CoveringArrayFeatureSelector)
