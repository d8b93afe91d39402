"""Lines of text, tokenizers and encoders."""

import gzip
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as nt
from numtensor import errors
from numtensor.codecs import lines
from numtensor.data import Dataset, TextLineDataset
from numtensor.text import CharacterEncoder, Tokenizer, TokenTextEncoder

TEXTS = st.lists(st.lists(st.sampled_from([*"aB_ 1,é語—", "<end>", "<e"]), max_size=9).map("".join), min_size=1)


def test_a_mark_and_line_endings_are_dropped_but_an_inner_return_is_kept(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\n\nt\rwo")
    assert list(TextLineDataset(tmp_path / "a.txt").as_numpy_iterator()) == [b"one", b"", b"t\rwo"]


def test_a_cut_gzip_file_and_too_long_a_line_are_refused(tmp_path, monkeypatch):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"line\n" * 1000)[:-9])
    with pytest.raises(errors.DataLossError, match=r"a\.gz.*after byte"):
        list(TextLineDataset(tmp_path / "a.gz", "GZIP"))
    monkeypatch.setattr(lines, "LONGEST_LINE", 100)
    (tmp_path / "b.txt").write_text("short\n" + "x" * 101)
    with pytest.raises(errors.InvalidArgumentError, match=r"b\.txt', line 2.*longer than 100"):
        list(TextLineDataset(tmp_path / "b.txt"))


@given(TEXTS, st.booleans())
def test_tensors_and_strings_are_cut_alike(texts, alphanum_only):
    pattern = r"<end>|\w+" if alphanum_only else r"<end>|\w+|(?:(?!<end>)\W)+"
    tokenizer, expected = Tokenizer(alphanum_only, ["<end>"]), [re.findall(pattern, text) for text in texts]
    assert list(map(tokenizer.tokenize, texts)) == expected
    assert [[token.decode() for token in row] for row in tokenizer.tokenize(nt.constant(texts)).to_list()] == expected


@given(TEXTS)
def test_a_map_encodes_as_python_does(texts):
    for encoder in (TokenTextEncoder(["a", "b", "<end>"], 3, lowercase=True), CharacterEncoder("aé ")):
        ids = Dataset.from_tensor_slices(texts * 30).map(encoder.encode).ragged_batch(30 * len(texts))
        assert next(iter(ids)).to_list() == list(map(encoder.encode, texts)) * 30


def test_accents_and_vowel_signs_stay_in_their_words():
    words = ["हिन्दी", "भाषा", "cafe\u0301"]
    encoder = TokenTextEncoder.from_dataset(Dataset.from_tensor_slices([" ".join(words)]))
    assert (encoder.tokens, encoder.decode(encoder.encode(" ".join(words)))) == (sorted(words), " ".join(words))


def test_a_set_is_sorted_and_padding_is_no_word():
    encoder = TokenTextEncoder({"b", "c", "a"})
    assert (encoder.encode("a b z"), encoder.vocab_size, encoder.decode([1, 0, 2, 4])) == ([1, 2, 4], 5, "a b UNK")


def test_an_encoder_of_format_1_opens_and_a_cut_one_is_refused(tmp_path):
    encoder = TokenTextEncoder.load_from_file(Path(__file__).parent / "saved" / "version_1" / "words")
    assert encoder.encode("Été x <end>") == [1, 3, 2]
    encoder.save_to_file(tmp_path / "again")
    assert TokenTextEncoder.load_from_file(tmp_path / "again").encode("Été x <end>") == [1, 3, 2]
    (tmp_path / "cut.tokens").write_bytes((tmp_path / "again.tokens").read_bytes()[:-5])
    with pytest.raises(errors.InvalidArgumentError, match=r"cut\.tokens.*damaged"):
        TokenTextEncoder.load_from_file(tmp_path / "cut")


def test_three_files_labelled_shuffled_tokenised_split_and_padded(tmp_path):
    lines, ds = (
        [(f"author{label} " + "verse, " * (n % 5) + f"n{n}", label) for label in range(3) for n in range(40)],
        None,
    )
    for label in range(3):
        (tmp_path / f"{label}.txt").write_text("".join(f"{text}\n" for text, own in lines if own == label))
        part = TextLineDataset(tmp_path / f"{label}.txt").map(lambda text: (text, label))  # noqa: B023
        ds = part if ds is None else ds.concatenate(part)
    ds = ds.shuffle(1000, reshuffle_each_iteration=False)
    encoder = TokenTextEncoder.from_dataset(ds)
    ids = ds.map(lambda text, label: (encoder.encode(text), label))
    batches = [batch for part in (ids.take(30), ids.skip(30)) for batch in part.padded_batch(16).as_numpy_iterator()]
    found = [(encoder.decode(row), label) for batch in batches for row, label in zip(*batch, strict=True)]
    assert encoder.tokens[:4] == ["verse", "author0", "author1", "author2"]
    assert sorted(found) == sorted((text.replace(",", ""), label) for text, label in lines)
    assert "element by element" not in str(ids.explain())
