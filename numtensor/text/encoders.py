"""Text as ids from a vocabulary, and back."""

import collections
import functools
import hashlib
import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from numtensor import ops
from numtensor.data import Dataset
from numtensor.data.iterator import whole_pass
from numtensor.errors import DTypeError, InvalidArgumentError, NotFoundError
from numtensor.feature_column.counting import count_values
from numtensor.feature_column.features import Feature
from numtensor.feature_column.lowering import run_rule
from numtensor.feature_column.summaries import Counts, counts_capacity
from numtensor.feature_column.vocabulary_table import VocabularyTable
from numtensor.files import written_whole
from numtensor.kernels import bulk
from numtensor.kernels.memory import INT64, allocate
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.numbering import numbered
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.storage import Array, reshaped
from numtensor.tensor.strings import BINARY, Strings, Words
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Stored, Tensor
from numtensor.text.tokenizers import CharacterTokenizer, Tokenizer, as_text, word_runs

FORMAT, FORMAT_VERSION = "numtensor.tokens", 1
_OPTIONS = ("oov_buckets", "oov_token", "lowercase", "decode_token_separator")
_FEW_TOKENS = 64


def _look_up(words: Strings, encoder: TokenTextEncoder) -> Array:
    if math.prod(words.shape) <= _FEW_TOKENS or not encoder.tokens:
        return _look_up_each(words.to_arrow(), encoder).reshape(words.shape)
    flat, ids = reshaped(words, (math.prod(words.shape),)), allocate((math.prod(words.shape),), INT64)
    assert isinstance(flat, Strings)
    if flat.codes is not None and flat.words.count < len(ids) and encoder.oov_buckets:
        return bulk.take(_look_up(Strings(flat.words), encoder), flat.codes).reshape(words.shape)
    run_rule(encoder._table.look_up, Feature("text", Strings(flat.spelled_out())), markers=False, out=ids)
    ids += 1
    if encoder.oov_buckets == 1:
        return bulk.select(ids > 0, ids, encoder.vocab_size - 1).reshape(words.shape)
    if len(unknown := np.flatnonzero(ids == 0)):
        codes, distinct = numbered(flat.to_arrow().take(unknown))
        ids[unknown] = _look_up_each(distinct, encoder)[codes]
    return ids.reshape(words.shape)


def _look_up_each(words: pa.Array, encoder: TokenTextEncoder) -> Array:
    return np.array([encoder._id_of(word.decode()) for word in words.to_pylist()], INT64)


_LOOK_UP = Op(
    "token_ids", _look_up, lambda x, encoder: Abstract(x.shape, np.int64), _look_up, per_value=True, devices=Devices.CPU
)


class TokenTextEncoder:
    """Numbers the tokens of `vocab_list` from 1. Id 0 is for padding, and unknown tokens get the last ids.

    Args:
        vocab_list: The tokens. A set is sorted first.
        oov_buckets: How many ids unknown tokens are hashed into. With 0 they are an error.
        oov_token: What `decode` gives for those.
        lowercase: Put tokens and text in lower case.
        tokenizer: By default a `Tokenizer` that keeps whole any token of the list with punctuation, such as "<end>".
        strip_vocab: Drop the spaces around the tokens of the list.
    """

    def __init__(
        self,
        vocab_list: Iterable[Any],
        oov_buckets: int = 1,
        oov_token: str = "UNK",
        lowercase: bool = False,
        tokenizer: Tokenizer | None = None,
        strip_vocab: bool = True,
        decode_token_separator: str = " ",
    ) -> None:
        listed = (
            sorted(map(as_text, vocab_list)) if isinstance(vocab_list, set | frozenset) else map(as_text, vocab_list)
        )
        stripped = (token.strip() or token if strip_vocab else token for token in listed)
        self.tokens = [token.lower() if lowercase else token for token in stripped]
        try:
            "".join(self.tokens).encode()
        except UnicodeEncodeError as error:
            raise InvalidArgumentError(
                f"A token has {error.object[error.start]!r}, which is no character. Remove it."
            ) from None
        self._ids = {token: place for place, token in enumerate(self.tokens, 1)}
        if len(self._ids) < len(self.tokens):
            repeated = collections.Counter(self.tokens).most_common(1)[0][0]
            raise InvalidArgumentError(f"The vocabulary has {repeated!r} more than once. Remove the repeats.")
        self.oov_buckets, self.oov_token = whole_number("oov_buckets", oov_buckets, 0, 2**62), oov_token
        self.lowercase, self.decode_token_separator = bool(lowercase), decode_token_separator
        mixed = (token for token in self.tokens if len(word_runs(False, token.isascii()).findall(token)) > 1)
        if tokenizer is not None and lowercase and type(tokenizer) is Tokenizer:
            tokenizer = Tokenizer(tokenizer.alphanum_only, map(str.lower, tokenizer.reserved_tokens))
        self.tokenizer = tokenizer or Tokenizer(reserved_tokens=mixed)

    @property
    def vocab_size(self) -> int:
        """How many ids there are, with those for padding and unknown tokens."""
        return 1 + len(self.tokens) + self.oov_buckets

    @functools.cached_property
    def _words(self) -> Any:
        return Tensor(Strings(Words(pa.array(self.tokens, BINARY))))

    @functools.cached_property
    def _table(self) -> VocabularyTable:
        return VocabularyTable("text", tuple(self.tokens))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_table", "_words")}

    def _id_of(self, token: str) -> int:
        if (known := self._ids.get(token)) is not None:
            return known
        if not self.oov_buckets:
            raise InvalidArgumentError(f"The token {token!r} is not in the vocabulary. Add it, or allow oov_buckets.")
        hashed = int(hashlib.md5(token.encode(), usedforsecurity=False).hexdigest(), 16) if self.oov_buckets > 1 else 0
        return 1 + len(self.tokens) + hashed % self.oov_buckets

    def _tokenize(self, text: Any) -> Any:
        if self.lowercase:
            text = ops.strings.lower(text, "utf-8") if isinstance(text, Stored) else as_text(text).lower()
        return self.tokenizer.tokenize(text)

    def encode(self, text: Any) -> Any:
        """A list of ids for `str` or `bytes`. For a string tensor, also in a `map`, int64 ids on one more axis."""
        if isinstance(text, Stored):
            return ops.ragged.map_flat_values(lambda flat: apply(_LOOK_UP, flat, encoder=self), self._tokenize(text))
        return list(map(self._id_of, self._tokenize(text)))

    def decode(self, ids: Any) -> Any:
        """The text of a list of ids, without the padding. For a tensor or a batch, a string for each row."""
        x = ids if isinstance(ids, ops.ragged.RaggedTensor) else ops.arguments.integers("ids", ids)
        if not x.shape.rank:
            raise InvalidArgumentError(f"decode takes a list of ids; got {ids}.")
        kept, size = ops.cast(ops.ragged.boolean_mask(x, x != 0), "int64"), len(self.tokens)
        if ops.reduce_any((kept < 0) | (kept >= self.vocab_size)):
            raise InvalidArgumentError(f"Ids go from 0 to {self.vocab_size - 1}; got {ids}.")
        known = ops.gather(self._words, ops.minimum(kept, size) - 1) if size else self.oov_token
        text = ops.string_pairs.reduce_join(
            ops.where(kept > size, self.oov_token, known), -1, separator=self.decode_token_separator
        )
        return text if isinstance(ids, Stored) or text.shape.rank else as_text(text.numpy())

    @classmethod
    def from_dataset(cls, dataset: Dataset, max_size: int | None = None, min_count: int = 1, **options: Any) -> Self:
        """An encoder of the most frequent tokens, in one pass. `options` are the constructor's.

        An element is text, a batch of it, or a tuple that starts with that. Ties are in sorted order.
        """
        plain, spec = cls([], **options), dataset.element_spec
        if getattr(spec[0] if isinstance(spec, tuple) else spec, "dtype", None) != "string":
            raise DTypeError(f"The elements must be text, or tuples that start with it; got {spec}. Pick it with map.")
        size = None if max_size is None else whole_number("max_size", max_size, least=1)
        capacity = counts_capacity(size)
        counts, texts = (
            Counts("text", [], capacity),
            dataset.flat_map(lambda text, *_: Dataset.from_tensor_slices(ops.reshape(text, [-1]))),
        )
        for block in whole_pass(texts._plan):
            counts = counts.merged(count_values(Feature("text", plain._tokenize(Tensor(block.columns[0]))), capacity))
        words, uses = counts.most_frequent()
        frequent = words.filter(pa.array(uses >= whole_number("min_count", min_count, least=1)))[:size]
        options["strip_vocab"] = False
        return cls(frequent.to_pylist(), **options)

    def save_to_file(self, filename_prefix: str | os.PathLike[str]) -> None:
        """Write the JSON file `filename_prefix + ".tokens"`."""
        if type(self.tokenizer) not in (Tokenizer, CharacterTokenizer):
            raise InvalidArgumentError(f"Only numtensor's own tokenizers can be saved; got {self.tokenizer!r}.")
        by_words = {"alphanum_only": self.tokenizer.alphanum_only, "reserved_tokens": self.tokenizer.reserved_tokens}
        saved = {"format": FORMAT, "version": FORMAT_VERSION, **{name: getattr(self, name) for name in _OPTIONS}}
        saved |= {"tokenizer": by_words if type(self.tokenizer) is Tokenizer else "characters", "tokens": self.tokens}
        with written_whole(f"{os.fspath(filename_prefix)}.tokens") as file:
            file.write(json.dumps(saved, indent=0).encode())

    @classmethod
    def load_from_file(cls, filename_prefix: str | os.PathLike[str]) -> Self:
        """The encoder that `save_to_file` wrote."""
        if not (path := Path(f"{os.fspath(filename_prefix)}.tokens").expanduser()).is_file():
            raise NotFoundError(f"There is no file {str(path)!r}.")
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] == FORMAT and saved["version"] <= FORMAT_VERSION:
                cutter = CharacterTokenizer() if saved["tokenizer"] == "characters" else Tokenizer(**saved["tokenizer"])
                return cls(
                    saved["tokens"], tokenizer=cutter, strip_vocab=False, **{name: saved[name] for name in _OPTIONS}
                )
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise InvalidArgumentError(f"{str(path)!r} is cut, damaged or not a numtensor encoder ({error}).") from None
        raise InvalidArgumentError(
            f"{str(path)!r} has format {saved['format']} {saved['version']}. Upgrade numtensor to read it."
        )


class CharacterEncoder(TokenTextEncoder):
    """A `TokenTextEncoder` whose tokens are Unicode characters. `vocab_list` may be one string."""

    def __init__(self, vocab_list: Iterable[Any], **options: Any) -> None:
        usual = {
            "tokenizer": CharacterTokenizer(),
            "strip_vocab": False,
            "oov_token": "\ufffd",
            "decode_token_separator": "",
        }
        super().__init__(vocab_list, **usual | options)  # type: ignore[arg-type]
