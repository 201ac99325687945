"""Padding. Sizes are rounded up so that similar inputs share a compiled program."""

import numpy as np

MIN_PADDED_SIZE = 64
_TERM_COUNT_BITS = 7  # Padding adds under 2% to the terms.


def round_up(size: int, significant_bits: int = 5) -> int:
    """Round `size` up to a multiple of 64 that has at most `significant_bits` significant bits."""
    unit = max(MIN_PADDED_SIZE, 1 << max(int(size).bit_length() - significant_bits, 0))
    return max(round_to_multiple(int(size), unit), unit)


def round_term_count(term_count: int) -> int:
    """Return the padded number of terms."""
    return round_up(term_count, _TERM_COUNT_BITS)


def round_to_multiple(size: float, unit: int) -> int:
    """Round `size` up to a multiple of `unit`."""
    return int(-(-size // unit)) * unit


def pad_array(array: np.ndarray, *shape: int, value: float = 0) -> np.ndarray:
    """Extend the leading axes of `array` to `shape` with `value`."""
    widths = [(0, new_size - size) for new_size, size in zip(shape, array.shape, strict=False)]
    return np.pad(array, widths + [(0, 0)] * (array.ndim - len(shape)), constant_values=value)
