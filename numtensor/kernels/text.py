"""Loops over strings in Arrow's layout, for what Arrow has no function."""

from numpy import uint64

from numtensor.kernels.compiling import Inputs, Int64s, Kernel, Outputs, scalar
from numtensor.kernels.fingerprint import fingerprint
from numtensor.kernels.rules import hash_bucket


@Kernel
def hash_buckets(data: Inputs, offsets: Inputs, buckets: int, out: Int64s) -> None:
    for i in range(len(out)):
        out[i] = hash_bucket(fingerprint(data, offsets[i], offsets[i + 1] - offsets[i]), buckets)


@scalar
def _is_space(byte: int) -> bool:
    return (byte == 32) | ((byte >= 9) & (byte <= 13))


@Kernel
def split_on_spaces(data: Inputs, offsets: Inputs, most: int, text: Outputs, ends: Outputs, splits: Outputs) -> None:
    """`bytes.split(None, most)` of each string. Word `k` goes to `text[ends[k] : ends[k + 1]]`.

    Every byte and every end is stored, and kept only by advancing: branches on the text would be mispredicted.
    """
    size = words = ends[0] = splits[0] = 0
    for row in range(len(offsets) - 1):
        in_word, last_word = False, words + most
        for at in range(offsets[row], offsets[row + 1]):
            byte = text[uint64(size)] = data[uint64(at)]
            kept = (not _is_space(byte)) | (in_word & (words == last_word))
            ends[uint64(words + 1)] = size
            words += in_word & (not kept)
            size += kept
            in_word = kept
        ends[uint64(words + 1)] = size
        words += in_word
        splits[row + 1] = words
