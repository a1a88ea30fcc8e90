"""The helpers of the local search."""

import numpy as np

from skdasde.ensemble._search.counter import SubsetCounter


def test_the_counter_counts_each_subset_once():
    masks = np.random.default_rng(0).random((200_000, 18)) < 0.5
    masks = masks[masks.any(axis=1)]
    counter = SubsetCounter(18)
    for batch in np.array_split(masks, 20):
        counter.add_masks(batch)
    assert counter.count == len(np.unique(masks @ 2 ** np.arange(18)))
