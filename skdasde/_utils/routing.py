"""Routing of sample_weight, groups and other metadata."""

from collections.abc import Callable
from inspect import Parameter
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_selection import RFE, RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    UNUSED,
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from .estimators import get_parameters, is_estimator
from .warning_scope import warn_once

# What the searches use themselves, for a named score and an integer `cv`.
OWN_METADATA = ("sample_weight", "groups")
# The base class of all searches, which scikit-learn does not export.
BaseSearchCV: Any = GridSearchCV.__base__
# These pass sample_weight to their inner estimators under that name, which a Pipeline rejects.
WEIGHT_FORWARDERS = (
    BaseSearchCV,
    MultiOutputRegressor,
    RFE,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)

type Params = dict[str, Any]

try:
    from sklearn.utils.metadata_routing import AutoRequestMixin
except ImportError:

    class AutoRequestMixin:  # type: ignore[no-redef]
        """Before scikit-learn 1.10, no `score` requests sample_weight by default."""


class UsesOwnMetadata(AutoRequestMixin, BaseEstimator):
    """An estimator whose `fit` requests `OWN_METADATA` by default."""

    __metadata_request__fit: ClassVar = dict.fromkeys(OWN_METADATA, True)


class RoutedParams(NamedTuple):
    """Keyword arguments for each estimator's `fit`, the scorer and the splitter."""

    fit: list[Params]
    score: Params
    split: Params


class Consumers(NamedTuple):
    """The user's objects that a search calls."""

    estimators: list[Any]
    scoring: Any
    cv: Any


def is_routing_enabled() -> bool:
    return get_config()["enable_metadata_routing"]


def make_router(owner: BaseEstimator | None, consumers: Consumers) -> MetadataRouter:
    """Route from an estimator's `fit`, or `cross_val_subsets` if `owner` is None."""
    name = "cross_val_subsets" if owner is None else type(owner).__name__
    router = MetadataRouter(owner=name)
    router.add_self_request(_make_self_request(owner, consumers.cv))

    def add_consumer(name: str, consumer: Any, method: str) -> None:
        mapping = MethodMapping().add(caller="fit", callee=method)
        router.add(method_mapping=mapping, **{name: consumer})

    for index, estimator in enumerate(consumers.estimators):
        add_consumer(f"estimator_{index}", estimator, "fit")
    if callable(consumers.scoring):
        add_consumer("scorer", consumers.scoring, "score")
    if hasattr(consumers.cv, "get_n_splits"):
        add_consumer("splitter", consumers.cv, "split")
    return router


def _make_self_request(owner: BaseEstimator | None, cv: Any) -> MetadataRequest:
    """Return what the owner consumes itself, which excludes groups that `cv` ignores."""
    if owner is None:
        request = MetadataRequest(owner="function")
        for name in OWN_METADATA:
            request.fit.add_request(param=name, alias=True)
    else:
        request = get_routing_for_object(BaseEstimator.get_metadata_routing(owner))
    if not uses_groups(cv) and request.fit.requests.get("groups") is True:
        request.fit.add_request(param="groups", alias=UNUSED)
    return request


def uses_groups(cv: Any) -> bool:
    """Return whether `cv` is a splitter that requests groups, or is not a splitter."""
    return isinstance(cv, Integral | str | None) or requests_groups(cv, "split")


def requests_groups(consumer: Any, method: str) -> bool:
    return bool(get_routing_for_object(consumer).consumes(method, ["groups"]))


def route_metadata(
    owner: BaseEstimator | None, consumers: Consumers, metadata: Params
) -> RoutedParams:
    """Distribute `metadata` to the consumers, by their requests if routing is enabled."""
    metadata = {name: value for name, value in metadata.items() if value is not None}
    if is_routing_enabled() and metadata:
        return _route_by_request(make_router(owner, consumers), consumers, metadata)
    return _route_by_default(consumers, metadata)


def make_fit_params(estimator: Any, metadata: Params) -> Params:
    """Return the arguments of one estimator's `fit`, ignoring `metadata` that it lacks."""
    names = set(OWN_METADATA)
    if is_routing_enabled():
        names |= get_routing_for_object(estimator).consumes("fit", metadata)
    selected = {name: value for name, value in metadata.items() if name in names}
    return route_metadata(None, Consumers([estimator], None, None), selected).fit[0]


def _select_key(name: str, metadata: Params) -> Params:
    return {name: metadata[name]} if name in metadata else {}


def _route_by_request(
    router: MetadataRouter, consumers: Consumers, metadata: Params
) -> RoutedParams:
    routed = process_routing(router, "fit", **metadata)
    indices = range(len(consumers.estimators))
    fit = [dict(routed[f"estimator_{index}"]["fit"]) for index in indices]
    for estimator, params in zip(consumers.estimators, fit, strict=True):
        if "sample_weight" in params:
            _check_no_resampler(estimator)
    if "scorer" in routed:
        score = dict(routed["scorer"]["score"])
    elif _is_weighted_scorer(consumers.scoring):
        score = _select_key("sample_weight", metadata)
    else:
        score = {}
    split = _select_key("groups", metadata)
    if "splitter" in routed:
        split = dict(routed["splitter"]["split"])
    return RoutedParams(fit, score, split)


def _route_by_default(consumers: Consumers, metadata: Params) -> RoutedParams:
    if unknown := sorted(metadata.keys() - set(OWN_METADATA)):
        raise ValueError(
            f"fit got {unknown}. Arguments other than sample_weight and groups need "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    weights = metadata.get("sample_weight")
    scoring = consumers.scoring
    if weights is not None and callable(scoring) and not _accepts_weights(scoring):
        raise ValueError(f"scoring={scoring!r} has no sample_weight parameter.")
    fit = [
        make_weight_params(estimator, weights)
        | make_group_params(estimator, metadata.get("groups"))
        for estimator in consumers.estimators
    ]
    return RoutedParams(
        fit, make_score_params(scoring, weights), _select_key("groups", metadata)
    )


def make_score_params(scoring: Any, weights: Any) -> Params:
    """Return the argument that weights a score, or warn as `GridSearchCV` does."""
    if weights is None:
        return {}
    if _is_weighted_scorer(scoring):
        return {"sample_weight": weights}
    warn_once(
        f"scoring={scoring!r} does not support sample_weight, so the models are fitted "
        "with weights and scored without them."
    )
    return {}


def _is_weighted_scorer(scoring: Any) -> bool:
    if scoring is None or scoring == "auto":
        return True
    scorer = get_scorer(scoring)
    # The result of `make_scorer` accepts sample_weight even if its metric does not.
    return _accepts_weights(getattr(scorer, "_score_func", scorer))


def _accepts_weights(function: Callable[..., Any]) -> bool:
    return any(
        name == "sample_weight" or parameter.kind is Parameter.VAR_KEYWORD
        for name, parameter in get_parameters(function).items()
    )


def _check_no_resampler(estimator: Any) -> None:
    for name, step in estimator.steps if isinstance(estimator, Pipeline) else ():
        if hasattr(step, "fit_resample"):
            raise ValueError(
                f"The step {name!r} resamples the rows but not sample_weight. Use either "
                "resampling or weights."
            )


def make_weight_params(estimator: Any, weights: Any) -> Params:
    """Return the argument that weights a fit. A pipeline takes it at its last step."""
    if weights is None:
        return {}
    if isinstance(estimator, Pipeline):
        _check_no_resampler(estimator)
        name, last = estimator.steps[-1]
        params = make_weight_params(last, weights)
        return {f"{name}__{key}": value for key, value in params.items()}
    if (
        isinstance(estimator, TransformedTargetRegressor)
        and estimator.regressor is not None
    ):
        return make_weight_params(estimator.regressor, weights)
    if not _accepts_weights(estimator.fit):
        raise ValueError(
            f"{type(estimator).__name__} cannot take sample_weight. Replace it, or fit "
            "without weights."
        )
    if isinstance(estimator, WEIGHT_FORWARDERS):
        for inner in filter(is_estimator, _list_direct_params(estimator)):
            if "sample_weight" not in make_weight_params(inner, weights):
                raise _make_routing_error("sample_weight", "Pipeline", estimator)
    return {"sample_weight": weights}


def make_group_params(estimator: Any, groups: Any) -> Params:
    """Return the arguments that pass `groups` to the cross-validation inside an estimator."""
    if groups is None or not is_estimator(estimator):
        return {}
    if isinstance(estimator, FrozenEstimator):
        return {}
    if isinstance(estimator, UsesOwnMetadata):
        return {"groups": groups}
    if isinstance(estimator, Pipeline):
        return {
            f"{name}__{key}": groups
            for name, step in estimator.steps
            for key in make_group_params(step, groups)
        }
    if isinstance(estimator, TransformedTargetRegressor):
        return make_group_params(estimator.regressor, groups)
    values = _list_direct_params(estimator)
    params = {
        key: groups for value in values for key in make_group_params(value, groups)
    }
    # These forward their arguments to the inner estimator, except a bare `groups`.
    is_forwarded = isinstance(estimator, BaseSearchCV | CalibratedClassifierCV)
    if params and ("groups" in params or not is_forwarded):
        raise _make_routing_error("groups", "cross-validation", estimator)
    splitters = (value for value in values if hasattr(value, "get_n_splits"))
    if any(requests_groups(splitter, "split") for splitter in splitters):
        takes_groups = isinstance(estimator, BaseSearchCV | RFECV)
        if not takes_groups and "groups" not in get_parameters(estimator.fit):
            raise _make_routing_error("groups", "splitter", estimator)
        params["groups"] = groups
    return params


def _list_direct_params(estimator: Any) -> list[Any]:
    """Return the parameters' values, with named members but no nested parameters."""
    return [value for key, value in estimator.get_params().items() if "__" not in key]


def _make_routing_error(name: str, recipient: str, estimator: Any) -> ValueError:
    return ValueError(
        f"{name} cannot reach the {recipient} inside {type(estimator).__name__} without "
        "metadata routing. Use sklearn.set_config(enable_metadata_routing=True)."
    )
