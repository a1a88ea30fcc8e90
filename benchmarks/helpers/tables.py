"""Summaries of results, and reStructuredText tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def limit_cases(cases: Sequence, quick: bool) -> Sequence:
    """Return all `cases`, or only the first for a smoke run."""
    return cases[:1] if quick else cases


def summarize_methods(
    records: list[dict], keys: list[str], metric: str, reference: str
) -> pd.DataFrame:
    """Return the means for each value of `keys`, whose last names the method.

    "Difference" is the method's `metric` minus that of the `reference` method, and "SE" is
    its standard error over the values of "dataset". Splits of one data set share samples,
    so they are averaged first.
    """
    dataset_means = pd.DataFrame(records).groupby([*keys, "dataset"], sort=False).mean()
    reference_values = dataset_means[metric].xs(reference, level=keys[-1])
    paired_index = dataset_means.index.droplevel(keys[-1])
    differences = dataset_means[metric] - reference_values[paired_index].to_numpy()
    summary = dataset_means.groupby(keys, sort=False).mean()
    grouped = differences.drop(reference, level=keys[-1]).groupby(keys, sort=False)
    position = summary.columns.get_loc(metric) + 1
    summary.insert(position, "SE", grouped.sem())
    summary.insert(position, "Difference", grouped.mean())
    return summary.reset_index()


def format_table(
    table: pd.DataFrame | list[dict],
    formats: dict[str, str] | None = None,
    default_format: str | None = None,
) -> str:
    """Return a simple reStructuredText table, with one value in each cell.

    `formats` maps column names to format specifications. Other floats get
    `default_format`, or else three significant digits. NaN gives an empty cell.
    """
    formats = formats or {}
    columns = [
        [name]
        + [_format_cell(value, formats.get(name, default_format)) for value in values]
        for name, values in pd.DataFrame(table).items()
    ]
    widths = [max(map(len, column)) for column in columns]
    border = " ".join("=" * width for width in widths)
    header, *body = (
        " ".join(map(str.ljust, cells, widths, strict=True)).rstrip()
        for cells in zip(*columns, strict=True)
    )
    return "\n".join([border, header, border, *body, border])


def _format_cell(value, specification: str | None) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return ""
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if specification is not None:
        return format(value, specification)
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:#.3g}"
