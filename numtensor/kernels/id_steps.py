"""Steps that turn a tile's values into ids. `input_steps` describes the buffers."""

from numpy import int64, uint64

from numtensor.kernels.codes import DONE, MISSING, NO_ROOM, UNKNOWN
from numtensor.kernels.compiling import Bytes, Int64s, Step, Texts, UInt64s, Values
from numtensor.kernels.fingerprint import fingerprint, fingerprint_cat
from numtensor.kernels.intrinsics import TEXT_LOOKAHEAD, add_to, prefetch
from numtensor.kernels.rules import DECIMAL_BYTES, count_edges, hash_bucket, write_decimal

DECIMAL_WORDS = -(-DECIMAL_BYTES // 8)


@Step
def integers_as_bytes(
    rows: int,
    splits: Int64s,
    numbers: Int64s,
    address: int,
    marks: Int64s,
    foreign: int,
    texts: Int64s,
    lengths: Int64s,
) -> int:
    """Let a vocabulary look integers up as 8-byte words. Across signedness, a set top bit must match nothing."""
    for i in range(splits[rows] - splits[0]):
        texts[i] = address + 8 * i
        lengths[i] = marks[i] if marks[i] == MISSING or (foreign and numbers[i] < 0) else 8
    return DONE


@Step
def integers_as_decimals(
    rows: int,
    splits: Int64s,
    numbers: Int64s,
    marks: Int64s,
    signed: int,
    digits: Bytes,
    address: int,
    texts: Int64s,
    lengths: Int64s,
) -> int:
    for i in range(splits[rows] - splits[0]):
        end = (i + 1) * DECIMAL_BYTES
        length = write_decimal(numbers[i], signed, digits, end)
        texts[i] = address + end - length
        lengths[i] = MISSING if marks[i] == MISSING else length
    return DONE


@Step
def hash_texts(
    rows: int, splits: Int64s, texts: Texts, lengths: Int64s, buckets: int, first: int, only_unknown: int, ids: Int64s
) -> int:
    """Hash every text or, after a vocabulary, those that it did not know. Ids start at `first`."""
    for i in range(splits[rows] - splits[0]):
        if lengths[i] == MISSING:
            ids[i] = MISSING
        elif not only_unknown or ids[i] == UNKNOWN:
            prefetch(texts[i], TEXT_LOOKAHEAD)
            for line in range(64, lengths[i], 64):
                prefetch(texts[i], TEXT_LOOKAHEAD + line)
            ids[i] = first + hash_bucket(fingerprint(texts[i], 0, lengths[i]), buckets)
    return DONE


@Step
def count_matches(rows: int, splits: Int64s, ids: Int64s, tally: Int64s) -> int:
    """Count unknown values in `tally[0]`, until the first known one sets `tally[1]`."""
    if not tally[1]:
        count = 0
        for i in range(splits[rows] - splits[0]):
            count += ids[i] == UNKNOWN
            if ids[i] >= 0:
                tally[1] = 1
        if count:
            add_to(tally, 0, count)
    return DONE


@Step
def skip_ids(rows: int, splits: Int64s, first: int, count: int, ids: Int64s) -> int:
    """Leave `count` ids from `first` on free."""
    for i in range(splits[rows] - splits[0]):
        ids[i] += count if ids[i] >= first else 0
    return DONE


@Step
def replace_unknown(rows: int, splits: Int64s, default: int, ids: Int64s) -> int:
    for i in range(splits[rows] - splits[0]):
        ids[i] = default if ids[i] == UNKNOWN else ids[i]
    return DONE


@Step
def identity_ids(
    rows: int, splits: Int64s, numbers: Int64s, marks: Int64s, signed: int, buckets: int, default: int, ids: Int64s
) -> int:
    """Without a default, which is then UNKNOWN, an id out of range is refused. Only a sparse -1 passes."""
    outside = False
    for i in range(splits[rows] - splits[0]):
        ids[i] = MISSING if marks[i] == MISSING else numbers[i]
        outside |= (marks[i] != MISSING) & bool(uint64(numbers[i]) >= uint64(buckets))
    for i in range(splits[rows] - splits[0] if outside else 0):
        if (marks[i] != MISSING) & (uint64(numbers[i]) >= uint64(buckets)):
            if default == UNKNOWN and not (signed and numbers[i] == UNKNOWN):
                return splits[0] + i + 1
            ids[i] = default
    return DONE


@Step
def bucketize(
    rows: int,
    values: Values,
    valid: Bytes,
    gaps: int,
    width: int,
    boundaries: Values,
    reachable: int,
    buckets: int,
    defaults: Int64s,
    ids: Int64s,
) -> int:
    """`values` and `valid` start at the tile. `reachable` boundaries fit the dtype; the rest are above it."""
    count_edges(boundaries, reachable, values, 0, rows * width, True, ids)
    for j in range(width):
        default = defaults[j]
        for row in range(rows):  # By itself this is vectorised, so that gaps are not mispredicted.
            i = row * width + j
            gap = int64(valid[i]) - 1 if gaps else -int64(values[i] != values[i])
            ids[i] = ((ids[i] + j * buckets) & ~gap) | (default & gap)
    return DONE


@Step
def cross_each(
    rows: int, splits: Int64s, states: UInt64s, stride: int, values: UInt64s, marks: Int64s, buckets: int, ids: Int64s
) -> int:
    """Fold one value into each hash. A stride of 0 starts every hash from `states[0]`."""
    for i in range(splits[rows] - splits[0]):
        state = states[i * stride]
        folded = hash_bucket(fingerprint_cat(state, values[i]), buckets)
        ids[i] = MISSING if (marks[i] == MISSING) | ((int64(state) == MISSING) & (stride != 0)) else folded
    return DONE


@Step
def cross_all(
    rows: int,
    state_splits: Int64s,
    states: UInt64s,
    value_splits: Int64s,
    values: UInt64s,
    marks: Int64s,
    buckets: int,
    room: int,
    splits: Int64s,
    ids: Int64s,
) -> int:
    """Fold every value of a row into every hash of that row."""
    count = splits[0] = 0
    for row in range(rows):
        first, end = value_splits[row] - value_splits[0], value_splits[row + 1] - value_splits[0]
        for s in range(state_splits[row] - state_splits[0], state_splits[row + 1] - state_splits[0]):
            if int64(states[s]) != MISSING:
                if count + end - first > room:
                    return NO_ROOM
                for i in range(first, end):
                    ids[count] = hash_bucket(fingerprint_cat(states[s], values[i]), buckets)
                    count += marks[i] != MISSING
        splits[row + 1] = count
    return DONE
