"""Rows such as a total or a mean, which sum up other rows and are no samples."""

import re
import warnings
from typing import NamedTuple

import numpy as np

from .read import Table

_WORD = re.compile(
    r"(?i)\b(sub)?(total|sum|mean|average)\b|^(median|min|max|sd|std|stdev|count|n)\.?$"
)
_LAST_ROWS, _LEAST_BORNE_OUT = 8, 0.75
_FEWEST_COLUMNS, _MOST_COLUMNS, _MOST_VALUES = 3, 64, 2**18
# Each column that agrees to a hundredth of its spread counts for about six bits.
_PROOF_IN_BITS, _PROOF_BESIDE_A_WORD, _LEAST_AGREEING = 20, 3, 0.6


def summary_rows(table: Table) -> np.ndarray:
    """Whether each row holds a statistic of all the others, or of those since the last summary."""
    columns = [at for at in table.columns if table.holds_numbers(at)]
    count = min(_MOST_COLUMNS, max(_FEWEST_COLUMNS, _MOST_VALUES // len(table)))
    numbers = table.numbers[:, columns[:: max(1, len(columns) // count)]]
    is_summary = _under_words(numbers, _worded_rows(table))
    rest = np.flatnonzero(~is_summary)
    is_summary[rest] = _at_the_foot(numbers[rest])
    return is_summary


def _worded_rows(table: Table) -> np.ndarray:
    """Those with a word such as Total. It only makes a row worth a look."""
    found = np.zeros(len(table), bool)
    for at in table.columns[:3]:
        if np.isnan(table.numbers[:, at]).any():
            found |= [bool(_WORD.search(cell)) for cell in table.texts(at)]
    return found


def _under_words(numbers: np.ndarray, is_worded: np.ndarray) -> np.ndarray:
    """A run of worded rows sums up if one of them does. Where most do not, the word is a class, as
    "average" may be."""
    is_summary = np.zeros(len(numbers), bool)
    edges = np.flatnonzero(np.diff(is_worded, prepend=False, append=False)).reshape(-1, 2)
    block_start = 0
    misses = 0
    for start, stop in edges.tolist():
        blocks = [numbers[block_start:start]]
        if start == 0 or stop == len(numbers):
            blocks.append(numbers[~is_worded])
        rows = numbers[start:stop][:_LAST_ROWS]
        proofs = (_proof(row, _Statistics.of(block), False) for block in blocks for row in rows)
        if stop - start <= _LAST_ROWS and max(proofs) >= _PROOF_BESIDE_A_WORD:
            is_summary[start:stop] = True
            block_start = stop
        elif (misses := misses + 1) > _LAST_ROWS:
            break
    return is_summary & (is_summary.sum() >= _LEAST_BORNE_OUT * is_worded.sum())


def _at_the_foot(numbers: np.ndarray) -> np.ndarray:
    """Last rows with no word. Alone, a least or a greatest value may well be a sample's own."""
    is_summary = np.zeros(len(numbers), bool)
    for start in range(max(2, len(numbers) - _LAST_ROWS), len(numbers)):
        above = _Statistics.of(numbers[:start])
        foot = numbers[start:]
        agree = [_proof(row, above, may_be_an_end=True) >= _PROOF_BESIDE_A_WORD for row in foot]
        if agree[0] and max(_proof(row, above, False) for row in foot) >= _PROOF_IN_BITS:
            is_summary[start:] = agree
            break
    return is_summary


class _Statistics(NamedTuple):
    """Of each column of a block of rows. The `ends` are values that a sample may have too."""

    block: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    others: list[np.ndarray]
    ends: list[np.ndarray]

    @staticmethod
    def of(block: np.ndarray) -> "_Statistics":
        block = block if len(block) else np.full((1, block.shape[1]), np.nan)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # empty columns
            others = [np.nansum(block, 0), np.nanstd(block, 0, ddof=1)]
            ends = [*np.nanquantile(block, [0, 0.5, 1], 0), np.isfinite(block).sum(0)]
            return _Statistics(block, np.nanmean(block, 0), np.nanstd(block, 0), others, ends)


def _proof(row: np.ndarray, of_block: _Statistics, may_be_an_end: bool) -> float:
    """In bits, how unlikely a sample is to agree so well with one of the statistics."""
    block, means, spreads, others, ends = of_block
    is_telling = np.isfinite(row) & (spreads > 0)
    if not is_telling.any():
        return 0
    roundings = np.array([_rounding(value) for value in row[is_telling]])
    # A value that many samples have, as 0 is among counts, proves little.
    is_shared = np.abs(block[:, is_telling] - row[is_telling]) <= roundings
    chances = np.maximum(roundings / spreads[is_telling], is_shared.mean(0))
    bits = -np.log2(chances.clip(max=1))
    best = 0.0
    for statistic in [means, spreads, *others, *(ends if may_be_an_end else ())]:
        agrees = np.abs(statistic - row)[is_telling] <= roundings
        # A sum lies where no sample does, however coarse the numbers are.
        reach = np.abs(statistic - means)[is_telling] / spreads[is_telling]
        if agrees.mean() >= _LEAST_AGREEING:
            best = max(best, float((bits + 2 * np.log2(1 + reach))[agrees].sum()))
    return best


def _rounding(value: float) -> float:
    """How far a cell may lie from what it shows."""
    decimals = len(np.format_float_positional(value, trim="-").partition(".")[2])
    return max(0.501 * 10.0**-decimals, 1e-9 * abs(value))
