"""Rows such as a total or a mean, which sum up other rows and are no samples."""

import re
import warnings

import numpy as np

from .read import Table

_WORD = re.compile(r"(?i)\b(sub)?(total|sum|mean|average)\b")
_LAST_ROWS, _LEAST_BORNE_OUT = 8, 0.75
_FEWEST_COLUMNS, _MOST_COLUMNS, _MOST_VALUES = 3, 64, 2**18
# Each column that agrees to a hundredth of its spread counts for about six bits.
_PROOF_IN_BITS, _PROOF_BESIDE_A_WORD, _LEAST_AGREEING = 20, 3, 0.6


def summary_rows(table: Table) -> np.ndarray:
    """Whether each row holds a statistic of all the others, or of those since the last summary."""
    columns = [at for at in table.columns if table.holds_numbers(at)]
    count = min(_MOST_COLUMNS, max(_FEWEST_COLUMNS, _MOST_VALUES // len(table)))
    numbers = table.numbers[:, columns[:: max(1, len(columns) // count)]]
    is_worded = _worded_rows(table)
    found = _summaries(numbers, is_worded)
    # Where most such rows are samples, the word is a class, as "average" may be.
    if is_worded.any() and found[is_worded].mean() < _LEAST_BORNE_OUT:
        return _summaries(numbers, np.zeros_like(is_worded))
    return found


def _summaries(numbers: np.ndarray, is_worded: np.ndarray) -> np.ndarray:
    is_summary = np.zeros(len(numbers), bool)
    last_rows = range(max(0, len(numbers) - _LAST_ROWS), len(numbers))
    start = 0
    misses = 0
    for row in sorted({*np.flatnonzero(is_worded).tolist(), *last_rows}):
        if misses > _LAST_ROWS and row not in last_rows:
            continue
        blocks = [numbers[start:row]]
        if start and row in last_rows:
            blocks.append(numbers[:row][~is_summary[:row]])
        # Alone, a least or a greatest value may well be a sample's own.
        follows_one = row > 0 and is_summary[row - 1]
        if any(_sums_up(numbers[row], block, is_worded[row], follows_one) for block in blocks):
            is_summary[row] = True
            start = row + 1
        else:
            misses += 1
    is_summary[0] = _sums_up(numbers[0], numbers[1:][~is_summary[1:]], is_worded[0], False)
    return is_summary


def _worded_rows(table: Table) -> np.ndarray:
    """Those with a word such as Total. It only makes a row worth a look."""
    found = np.zeros(len(table), bool)
    for at in table.columns[:3]:
        if np.isnan(table.numbers[:, at]).any():
            found |= [bool(_WORD.search(cell)) for cell in table.texts(at)]
    return found


def _sums_up(row: np.ndarray, block: np.ndarray, is_worded: bool, may_be_an_end: bool) -> bool:
    if len(block) < 2:
        return False
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # empty columns
        spreads = np.nanstd(block, 0)
        statistics = [
            np.nansum(block, 0),
            np.nanmean(block, 0),
            spreads,
            np.nanstd(block, 0, ddof=1),
        ]
        if may_be_an_end:
            statistics += [np.nanmin(block, 0), np.nanmax(block, 0), np.nanmedian(block, 0)]
    is_telling = np.isfinite(row) & (spreads > 0)
    if not is_telling.any():
        return False
    roundings = np.array([_rounding(value) for value in row[is_telling]])
    # A value that many samples have, as 0 is among counts, proves little.
    is_shared = np.abs(block[:, is_telling] - row[is_telling]) <= roundings
    chances = np.maximum(roundings / spreads[is_telling], is_shared.mean(0))
    bits = -np.log2(chances.clip(max=1))
    needed = _PROOF_BESIDE_A_WORD if is_worded else _PROOF_IN_BITS
    for statistic in statistics:
        agrees = np.abs(statistic - row)[is_telling] <= roundings
        # A sum lies where no sample does, however coarse the numbers are.
        reach = np.abs(statistic - statistics[1])[is_telling] / spreads[is_telling]
        proof = (bits + np.log2(1 + reach) * 2)[agrees].sum()
        if agrees.mean() >= _LEAST_AGREEING and proof >= needed:
            return True
    return False


def _rounding(value: float) -> float:
    """How far a cell may lie from what it shows."""
    decimals = len(np.format_float_positional(value, trim="-").partition(".")[2])
    return max(0.501 * 10.0**-decimals, 1e-9 * abs(value))
