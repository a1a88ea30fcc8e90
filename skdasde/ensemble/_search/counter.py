"""The count of the distinct subsets that a search has evaluated."""

import numpy as np

from ..._utils.jit import kernel

# Above this many hashes they are discarded, and a repeated subset may count again.
MAX_STORED_HASHES = 2**20
INITIAL_TABLE_SIZE = 2**17


@kernel
def _insert_hashes(table: np.ndarray, hashes: np.ndarray) -> int:
    """Insert `hashes` in an open-addressed table of 2**n slots, and count the new ones."""
    n_new = 0
    slot_mask = len(table) - 1
    for code in hashes:
        slot = code & slot_mask
        while table[slot] != 0 and table[slot] != code:
            slot = (slot + 1) & slot_mask
        n_new += table[slot] == 0
        table[slot] = code
    return n_new


@kernel
def _hash_candidates(
    suffix_codes: np.ndarray, prefixes: np.ndarray, is_valid: np.ndarray
) -> np.ndarray:
    """Return the XOR of the members' codes, for each valid candidate."""
    hashes = np.empty(is_valid.size, np.int64)
    count = 0
    for prefix in range(len(prefixes)):
        prefix_code = 0
        for member in range(prefixes.shape[1]):
            prefix_code ^= suffix_codes[member + 1] * prefixes[prefix, member]
        for suffix in range(is_valid.shape[1]):
            hashes[count] = prefix_code ^ suffix_codes[suffix]
            count += is_valid[prefix, suffix]
    return hashes[:count]


class SubsetCounter:
    """Counts distinct subsets by 63-bit hashes, far faster than a set of masks could."""

    def __init__(self, n_members: int) -> None:
        self.count = 0
        self._codes = np.random.default_rng(0).integers(2**63, size=n_members + 1)
        self._codes[0] = 0
        self._table = np.zeros(INITIAL_TABLE_SIZE, np.int64)
        self._n_stored = 0

    def add_masks(self, masks: np.ndarray) -> None:
        self.add_candidates(masks, np.ones((len(masks), 1), bool))

    def add_candidates(self, prefixes: np.ndarray, is_valid: np.ndarray) -> None:
        """Count the valid candidates of a grid whose suffixes are single members."""
        if 2 * (self._n_stored + is_valid.size) > len(self._table):
            self._resize_table(is_valid.size)
        hashes = _hash_candidates(self._codes, prefixes, is_valid)
        n_new = _insert_hashes(self._table, hashes)
        self.count += n_new
        self._n_stored += n_new

    def _resize_table(self, n_added: int) -> None:
        hashes = self._table[:0]
        if self._n_stored < MAX_STORED_HASHES:
            hashes = self._table[self._table != 0]
        self._table = np.zeros(4 << (len(hashes) + n_added).bit_length(), np.int64)
        self._n_stored = _insert_hashes(self._table, hashes)
