"""Steps that bring a tile of an input column, in whatever layout, into scratch buffers of a common form.

`splits[r]` is the position in the input of the first value of the tile's row `r`, and buffers start at `splits[0]`.
Integers become `numbers` and `marks`; text becomes `texts` (addresses) and `lengths`.
A mark or a length is MISSING where there is no value.
"""

import math

from numpy import int64

from numtensor.kernels.codes import DONE, MISSING, NO_ROOM
from numtensor.kernels.compiling import Bytes, Floats, Int32s, Int64s, Step, Values, scalar

_VIEW_INLINE_BYTES = 12


@Step
def split_evenly(rows: int, positions: Int64s, width: int, splits: Int64s) -> int:
    for row in range(rows + 1):
        splits[row] = positions[row] * width
    return DONE


@Step
def check_room(rows: int, splits: Int64s, room: int) -> int:
    return NO_ROOM if splits[rows] - splits[0] > room else DONE


@Step
def read_integers(
    rows: int, splits: Int64s, values: Values, valid: Bytes, gaps: int, marker: int, numbers: Int64s, marks: Int64s
) -> int:
    first = splits[0]
    for i in range(splits[rows] - first):
        value = values[first + i]
        numbers[i] = int64(value)
        marks[i] = MISSING if (gaps and not valid[first + i]) or (marker and value == -1) else 0
    return DONE


@Step
def read_whole_floats(
    rows: int, splits: Int64s, values: Values, limit: int, marker: int, numbers: Int64s, marks: Int64s
) -> int:
    first = splits[0]
    for i in range(splits[rows] - first):
        value = values[first + i]
        gap = math.isnan(value)
        whole = 0.0 if gap else value
        if abs(whole) >= limit or int64(whole) != whole:
            return first + i + 1
        numbers[i] = whole
        marks[i] = MISSING if gap | ((marker != 0) & (whole == -1)) else 0
    return DONE


@scalar
def _length_or_missing(length: int, marker: int, valid: Bytes, gaps: int, position: int) -> int:
    present = (valid[position >> 3] >> (position & 7)) & 1 if gaps else 1
    return length if present & (length >= marker) else MISSING


@Step
def read_text(
    rows: int,
    splits: Int64s,
    offsets: Values,
    skipped: int,
    valid: Bytes,
    gaps: int,
    data: int,
    marker: int,
    texts: Int64s,
    lengths: Int64s,
) -> int:
    """Arrow's offsets layout."""
    first = skipped + splits[0]
    for i in range(splits[rows] - splits[0]):
        start = offsets[first + i]
        texts[i] = data + start
        lengths[i] = _length_or_missing(offsets[first + i + 1] - start, marker, valid, gaps, first + i)
    return DONE


@Step
def read_fixed_text(
    rows: int,
    splits: Int64s,
    width: int,
    skipped: int,
    valid: Bytes,
    gaps: int,
    data: int,
    texts: Int64s,
    lengths: Int64s,
) -> int:
    """Values of `width` bytes each, such as numbers, as text."""
    first = skipped + splits[0]
    for i in range(splits[rows] - splits[0]):
        texts[i], lengths[i] = data + (first + i) * width, _length_or_missing(width, 0, valid, gaps, first + i)
    return DONE


@Step
def read_text_views(
    rows: int,
    splits: Int64s,
    views: Int32s,
    views_address: int,
    skipped: int,
    valid: Bytes,
    gaps: int,
    buffers: Int64s,
    marker: int,
    texts: Int64s,
    lengths: Int64s,
) -> int:
    """Arrow's view layout: a length, then either the text itself or a prefix, a buffer's number and an offset."""
    first = skipped + splits[0]
    for i in range(splits[rows] - splits[0]):
        view = 4 * (first + i)
        length = lengths[i] = _length_or_missing(views[view], marker, valid, gaps, first + i)
        elsewhere = (_VIEW_INLINE_BYTES - max(length, 0)) >> 63  # All ones or none: a branch would be mispredicted.
        outside = buffers[views[view + 2] & elsewhere] + views[view + 3]
        texts[i] = (outside & elsewhere) | ((views_address + 4 * view + 4) & ~elsewhere)
    return DONE


@Step
def recall_ids(rows: int, splits: Int64s, codes: Values, known: Int64s, ids: Int64s) -> int:
    """Dictionary-coded text. `known` holds MISSING, for code -1, and then the id of each word."""
    first = splits[0]
    for i in range(splits[rows] - first):
        ids[i] = known[int64(codes[first + i]) + 1]
    return DONE


@Step
def read_weights(
    rows: int, splits: Int64s, ids: Int64s, own_splits: Int64s, values: Values, valid: Bytes, gaps: int, weights: Floats
) -> int:
    """Give the j-th id of each row its j-th weight. Beyond the shorter of the two, only padding is allowed.

    A row without any weight, such as a missing list, gives each of its ids a missing one.
    """
    for row in range(rows):
        first_id, id_count = splits[row] - splits[0], splits[row + 1] - splits[row]
        first, count = own_splits[row], own_splits[row + 1] - own_splits[row]
        if id_count == count and not gaps:
            for j in range(count):
                weights[first_id + j] = values[first + j]
            continue
        any_weight = False
        for j in range(max(id_count, count)):
            weight = values[first + j] if j < count and not (gaps and not valid[first + j]) else math.nan
            any_weight |= not math.isnan(weight)
            if j < id_count:
                if j >= count and any_weight and ids[first_id + j] != MISSING:
                    return first + 1
                weights[first_id + j] = weight
            elif abs(weight) > 0:
                return first + 1
    return DONE
