"""TFRecord files and Examples, against protobuf and a plain CRC."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as nt
from numtensor import errors
from numtensor.data import Dataset, FixedLengthRecordDataset, TFRecordDataset

LISTS = {"n": "int64_list", "x": "float_list", "s": "bytes_list"}
SPEC = {"n": nt.io.RaggedFeature(nt.int64), "x": nt.io.RaggedFeature(nt.float32), "s": nt.io.RaggedFeature(nt.string)}
ROWS = st.fixed_dictionaries(
    {},
    optional={
        "n": st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4),
        "x": st.lists(st.floats(width=32, allow_nan=False), max_size=4),
        "s": st.lists(st.binary(max_size=200), max_size=3),
    },
)


def checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + checksum(struct.pack("<Q", length))


def framed(records):
    return b"".join(header(len(record)) + record + checksum(record) for record in records)


def serialized(row):
    feature = {key: {LISTS[key]: {"value": values}} for key, values in row.items()}
    return nt.train.Example(features={"feature": feature}).SerializeToString()


@given(st.lists(st.binary(max_size=40), max_size=5), st.sampled_from(["", "GZIP", "ZLIB"]))
def test_written_records_are_read_back(tmp_path_factory, records, compression):
    path = tmp_path_factory.mktemp("records") / "file"
    with nt.io.TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(record)
    assert compression or path.read_bytes() == framed(records)
    assert list(TFRecordDataset(path, compression).as_numpy_iterator()) == records


@given(st.lists(st.binary(min_size=1, max_size=20), min_size=1, max_size=4), st.booleans(), st.data())
def test_a_mangled_file_gives_its_sound_records_and_then_the_position(tmp_path_factory, records, cut, data):
    sound = data.draw(st.integers(0, len(records) - 1))
    start, content = len(framed(records[:sound])), bytearray(framed(records))
    place = start + data.draw(st.integers(cut, 15 + len(records[sound])))
    content[place] ^= data.draw(st.integers(1, 255))
    path = tmp_path_factory.mktemp("mangled") / "some.tfrecord"
    path.write_bytes(content[:place] if cut else content)
    found = []
    with pytest.raises(errors.DataLossError, match=rf"some\.tfrecord.*byte {start}\b"):
        found.extend(TFRecordDataset(path).as_numpy_iterator())
    assert found == records[:sound]


def test_a_record_past_the_limit_is_refused_before_it_is_read(tmp_path):
    (tmp_path / "huge").write_bytes(header(2**50))
    with pytest.raises(errors.DataLossError, match="longer than 1,073,741,824"):
        list(TFRecordDataset(tmp_path / "huge"))


def test_a_cut_file_of_fixed_records_is_refused(tmp_path):
    (tmp_path / "rows.bin").write_bytes(b"abcdefg")
    with pytest.raises(errors.DataLossError, match=r"rows\.bin.*7 bytes"):
        list(FixedLengthRecordDataset(tmp_path / "rows.bin", 3))


@given(st.lists(ROWS, min_size=1, max_size=5))
def test_examples_parse_to_what_protobuf_wrote(rows):
    records = Dataset.from_tensor_slices(nt.constant(list(map(serialized, rows))))
    each = records.map(lambda record: nt.io.parse_single_example(record, SPEC)).ragged_batch(5)
    for ds in (each, records.batch(5).map(lambda batch: nt.io.parse_example(batch, SPEC))):
        found = {key: values.to_list() for key, values in next(iter(ds)).items()}
        assert found == {key: [row.get(key, []) for row in rows] for key in SPEC}


@given(ROWS, st.integers(0, 60), st.integers(0, 3), st.binary(max_size=3))
def test_a_mangled_example_is_refused_or_agrees_with_protobuf(row, start, length, noise):
    from google.protobuf.message import DecodeError

    record = serialized(row)[:start] + noise + serialized(row)[start + length :]
    try:
        found = nt.io.parse_single_example(record, SPEC)
        feature = nt.train.Example.FromString(record).features.feature
    except errors.InvalidArgumentError, DecodeError:
        assert record != serialized(row)
        return
    for key, kind in LISTS.items():
        assert str(found[key].numpy().tolist()) == str(list(getattr(feature[key], kind).value))
