"""The progress bars of a fit."""

import warnings
from typing import TYPE_CHECKING, Any, Self

from .validation import check_verbose

if TYPE_CHECKING:
    from tqdm import tqdm

# Larger counts are shown as 1.2M, which leaves room for the best score.
MAX_UNABBREVIATED_COUNT = 10**5


class ProgressBar:
    """Shows one bar for each stage if `verbose`. On exit, it closes the last bar."""

    def __init__(self, verbose: int = 0) -> None:
        check_verbose(verbose)
        self._verbose = verbose
        self._bar: tqdm | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._close_bar()

    def start_stage(self, stage: str, total: int, unit: str) -> None:
        """Close the current bar, and open one that is labelled `stage`."""
        self._close_bar()
        if not self._verbose:
            return
        with warnings.catch_warnings():
            # Without ipywidgets, a notebook shows the text bar.
            warnings.filterwarnings("ignore", "IProgress not found")
            from tqdm.auto import tqdm
        abbreviate = total > MAX_UNABBREVIATED_COUNT
        self._bar = tqdm(
            desc=stage, total=total, unit=f" {unit}", unit_scale=abbreviate
        )

    def add_count(self, count: int, best: float | None = None) -> None:
        """Add `count` to the bar, and show the `best` score so far."""
        if self._bar is None:
            return
        if best is not None:
            self._bar.set_postfix_str(f"best={best:.5g}", refresh=False)
        self._bar.update(count)

    def mark_complete(self) -> None:
        """Show the bar as full, for a stage that converged before its `total`."""
        if self._bar is not None:
            self._bar.total = self._bar.n

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
