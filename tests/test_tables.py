"""CSV and Parquet files, against the values that were written to them."""

import bz2
import csv
import gzip
import io
import lzma
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as nt
from numtensor import errors
from numtensor.codecs import files
from numtensor.codecs.csv_rows import Dialect
from numtensor.codecs.lines import padded
from numtensor.data import csv_files, read_csv, read_parquet
from numtensor.data.experimental import CsvDataset, make_csv_dataset
from numtensor.kernels import framing

CLEAN = "age,town,score\n63,Köln,1.5\n41,Oslo,-2.25\n7,Lima,1000.0\n"
COLUMNS = {"age": [63, 41, 7], "town": ["Köln", "Oslo", "Lima"], "score": [1.5, -2.25, 1000.0]}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 256)
    monkeypatch.setattr(csv_files, "SAMPLE_BYTES", csv_files._BYTES_FOR_OPENING + 256)


def columns_of(ds):
    return {name: [None if pd.isna(value) else value for value in column] for name, column in ds.to_pandas().items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n,,\n", ",\n")),
        CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000"),
        CLEAN.replace("1000.0", '"1,000.0"'),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Towns, by age\n\n" + CLEAN,
        CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
        CLEAN.replace("7,", '\ufeff"age" ,town,score\n7,'),
        "Towns\nby age, in 2024\n" + CLEAN,
        "Towns,,\n,,\n" + CLEAN,
        CLEAN.replace("7,", "age,town,score\n7,"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved, content):
    assert columns_of(read_csv(saved(content))) == COLUMNS


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_files_are_read_and_cut_ones_refused(saved, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert columns_of(read_csv(saved(packed, f"a.csv.{suffix}"))) == COLUMNS
    with pytest.raises(errors.DataLossError, match=r"b\.csv.*after byte"):
        list(read_csv(saved(packed[:-12], f"b.csv.{suffix}")))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "encoding='cp1252'"),
        (CLEAN.split("\n", 1)[1], "column_names"),
        ('a,b\n"1,234",x\n"5,678",y\n', "decimal="),
        (CLEAN + "1,2\n", "line 5.*2 fields, not 3"),
        (CLEAN.encode() + b"1,\xff\n", "line 5.*2 fields, not 3"),
        (CLEAN + '1,x,"2', "line 5.*never closed"),
        (CLEAN + '1,x,"2\n3,y,4\n', "line 5.*never closed"),
        (CLEAN + '1,"x,2\n3,"y,4\n', "line 5.*text follows"),
        ("Größe,b\n1,2\n".encode("cp1252"), "encoding='cp1252'"),
        ("1,NA,3\n4,5,6\n", "column_names"),
        ("review\ngood, really\nbad, sadly\n", "line 1 has 1 fields"),
        ("lat;price\n52.520;1,50\n48.137;2,50\n", "'52.520'.*decimal="),
        ("d;w\n12.01;1,250\n13.01;2,500\n", "'1,250'.*decimal="),
        ("a;b\n3,5;4\n1.250;2\n", "decimal="),
        ("a,b\nkg,m\n" + "1,2\n" * 5, "line 2.*units.*skip_rows=2"),
        ("", "empty"),
        (b"PK\3\4 a workbook", "Save it as CSV"),
    ],
)
def test_a_doubtful_file_gets_its_cause(saved, content, cause):
    with pytest.raises(errors.InvalidArgumentError, match=rf"table\.csv.*{cause}"):
        list(read_csv(saved(content)))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,NA\n4,5\n", {"column_names": ["a", "b"]}, {"a": [1, 4], "b": [None, 5]}),
        ("?,x\n4,y\n", {"column_names": ["a", "b"], "na_values": "?"}, {"a": [None, 4], "b": ["x", "y"]}),
        ("x\tp, q\ny\tr, s\n", {"column_names": ["a", "b"]}, {"a": ["x", "y"], "b": ["p, q", "r, s"]}),
        ("a,b\nx,p,\ny,q,\n", {}, {"a": ["x", "y"], "b": ["p", "q"]}),
        ("# a,b\nx,p\ny,q\n", {}, {"# a": ["x", "y"], "b": ["p", "q"]}),
        ("Survey,\na,b\nx,1\ny,2\n", {}, {"a": ["x", "y"], "b": [1, 2]}),
        ("a, kg;b, m\n70,5;1,82\n60,5;1,70\n", {}, {"a, kg": [70.5, 60.5], "b, m": [1.82, 1.7]}),
        ("a;b\n10.100.200.123;1,5\n", {}, {"a": ["10.100.200.123"], "b": [1.5]}),
        ("a;b\n1.234;1,5\n", {"decimal": ","}, {"a": [1234], "b": [1.5]}),
        ("a,b\n-999.0,1\n2.5,-999\n", {"na_values": -999}, {"a": [None, 2.5], "b": [1, None]}),
        ("a,b\n1,2\n?,?\n", {"na_values": "?"}, {"a": [1, None], "b": [2, None]}),
        ("c,2020,2021\nx,1,2\nc,2020,2021\n", {}, {"c": ["x"], "2020": [1], "2021": [2]}),
        ('a\tb\n"Hi" she said\t1\n', {"quoting": False}, {"a": ['"Hi" she said'], "b": [1]}),
    ],
)
def test_no_row_or_value_is_mistaken(saved, content, options, expected):
    assert columns_of(read_csv(saved(content), **options)) == expected


def test_many_files_share_one_sample_and_one_set_of_columns(saved):
    paths = [saved(f"a,b\n{1.5 if n == 50 else 1},2\n", f"{n}.csv") for n in range(51)]
    assert sum(columns_of(read_csv(paths))["a"]) == 51.5
    with pytest.raises(errors.InvalidArgumentError, match=r"table\.csv' has a column 'c'"):
        list(read_csv([*paths, saved("a,b,c\n1,2,3\n")]))


def test_files_are_matched_by_name_and_columns_chosen(saved, tmp_path):
    saved(CLEAN, "1.csv"), saved("score;age;town\n4.5;9;Rome\n", "2.csv")
    x, y = next(iter(read_csv(tmp_path / "*.csv", ["score"], label="AGE", dtypes={"score": nt.float32}).batch(9)))
    assert (list(x), x["score"].dtype) == (["score"], nt.float32)
    assert (x["score"].numpy().tolist(), y.numpy().tolist()) == ([1.5, -2.25, 1000, 4.5], [63, 41, 7, 9])


@pytest.mark.parametrize("late", ["2.5", "1.250", "many", "007", "0x10", str(2**63)])
def test_a_late_change_of_type_names_file_line_and_column(saved, small_chunks, threads, late):
    ds = read_csv(saved("n,m\n" + "1,2\n" * 999 + f"1,{late}\n" + "1,2\n" * 9))
    with pytest.raises(errors.InvalidArgumentError, match=rf"table\.csv', line 1,001: column 'm' holds '{late}'"):
        list(ds.batch(100))
    assert len(ds.ignore_errors().to_pandas()) == 1008


def test_digits_and_gaps_are_kept(saved):
    path = saved(f"\ufeffzip,time,id,big,n,land\n007,1700000000.5,{2**63 - 2},{2**64 - 1},,NA\n12,2,1,1,3,DE\n")
    expected = {"zip": ["007", "12"], "time": [1700000000.5, 2], "id": [2**63 - 2, 1], "big": [2**64 - 1, 1]}
    expected |= {"n": [None, 3], "land": ["NA", "DE"]}
    assert columns_of(read_csv(path)) == expected
    assert columns_of(make_csv_dataset(path, 2, num_epochs=1, shuffle=False).unbatch()) == expected


def test_defaults_follow_the_order_of_select_columns(saved):
    ds = make_csv_dataset(saved("a,b,c\n,1,\n"), 1, column_defaults=[9, 4], select_columns=["c", "a"], num_epochs=1)
    assert columns_of(ds.unbatch()) == {"a": [4], "c": [9]}


def test_a_bare_dtype_is_required(saved):
    with pytest.raises(errors.InvalidArgumentError, match=r"line 2.*required"):
        list(CsvDataset(saved("1,2\n3,\n"), [nt.int32, nt.int32]))


def test_a_line_past_the_limit_is_refused(saved, small_chunks, monkeypatch):
    monkeypatch.setattr("numtensor.codecs.lines.LONGEST_LINE", 1000)
    with pytest.raises(errors.InvalidArgumentError, match=r"line 2.*longer than 1,000"):
        list(CsvDataset(saved('a\n"' + "b\n" * 2000), [""]))


@given(st.lists(st.lists(st.text('a,"\n é', max_size=5), min_size=2, max_size=2), min_size=1, max_size=60))
def test_quoted_cells_survive_any_chunking(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("quoted") / "table.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "CHUNK_BYTES", 16)
        assert [[cell.decode() for cell in row] for row in CsvDataset(path, ["", ""]).as_numpy_iterator()] == rows


@given(st.text('a,"\n\r', max_size=30).map(lambda text: "a" * 50 + ",b\n" + text))
def test_rows_of_mangled_text_end_where_pythons_reader_ends_them(text):
    lines = io.StringIO(text + "\n", newline="")
    expected = [lines.tell() for _ in csv.reader(lines)]
    dialect = Dialect.of(",", True, None)
    try:
        rows = list(csv.reader(io.StringIO(text + "\n", newline=""), strict=True))
    except csv.Error:
        with pytest.raises(errors.InvalidArgumentError):
            dialect.cells(padded(text.encode(), b"\n"), 2)
    else:
        assert dialect.row_ends(padded(text.encode(), b"\n")).tolist() == expected
        pairs = dialect.cells(padded(text.encode(), b"\n"), 2, lenient=True)
        found = zip(*(pairs.text(place).fill_null("").to_pylist() for place in range(2)), strict=True)
        assert list(map(list, found)) == [row for row in rows if len(row) == 2]


NUMERALS = st.from_regex(r"-?[0-9]{1,20}(\.0{0,9}[0-9]{0,20})?([eE][-+]?[0-9]{1,2})?", fullmatch=True)
# Each is on, or next to, the middle between two floats.
TIES = ["9007199254740993", "9007199254740993.001", "4503599627370496.5", "4503599627370497.5", "1e23", "16777217"]
TIES += ["16777219", "16777217.0000000001", "1.00000005960464478", "1.00000005960464477", "0.5", "-0.0", "8388608.5"]


@given(st.lists(NUMERALS | st.floats(-1e30, 1e30).map(repr), max_size=40))
def test_floats_are_the_nearest_to_their_digits(numerals):
    numerals += TIES
    (doubles,) = nt.io.decode_csv(numerals, [nt.float64])
    assert list(map(repr, doubles.numpy().tolist())) == [repr(float(numeral)) for numeral in numerals]
    numerals = [numeral for numeral in numerals if abs(float(numeral)) < 1e38]
    for numeral, single in zip(numerals, nt.io.decode_csv(numerals, [nt.float32])[0].numpy(), strict=True):
        neighbours = np.nextafter(single, np.float32([-np.inf, np.inf]))
        own, *others = (abs(Fraction(float(value)) - Fraction(numeral)) for value in (single, *neighbours))
        assert own < min(others) or (own == min(others) and single.view(np.uint32) % 2 == 0)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integers_are_read_up_to_their_limits(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [low, high, 0, *(high // 10**digits for digits in range(20))]
    assert nt.io.decode_csv(list(map(str, numbers)), [np.dtype(dtype)])[0].numpy().tolist() == numbers
    for outside in (low - 1, high + 1):
        with pytest.raises(errors.InvalidArgumentError, match=f"holds '{outside}'"):
            nt.io.decode_csv(["1", str(outside)], [np.dtype(dtype)])


@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.binary(max_size=4))
def test_a_mangled_file_is_read_or_named(tmp_path_factory, start, length, noise):
    path = tmp_path_factory.mktemp("mangled") / "table.csv"
    path.write_bytes(CLEAN.encode()[:start] + noise + CLEAN.encode()[start + length :])
    try:
        assert len(list(read_csv(path))) <= 7
    except errors.InvalidArgumentError as error:
        assert "table.csv" in str(error)


def test_adult_needs_only_its_names_and_its_mark_for_gaps(real_file):
    path, names = real_file("adult.data"), list("abcdefghijklmno")
    expected = pd.read_csv(path, names=names, na_values="?", skipinitialspace=True)
    found = read_csv(path, column_names=names, na_values="?").to_pandas()
    pd.testing.assert_frame_equal(found.fillna("gap"), expected.fillna("gap"), check_dtype=False)


def test_iris_standardised_and_batched(real_file):
    path, names = real_file("iris_training.csv"), ["a", "b", "c", "d", "species"]
    ds = read_csv(path, column_names=names, header=True, label="species")
    ds = ds.map(lambda x, y: (nt.stack(list(x.values())), y))
    rows = next(iter(ds.batch(1000)))[0]
    mean, deviation = nt.reduce_mean(rows, 0), nt.math.reduce_std(rows, 0)
    batches = [x.numpy() for x, _ in ds.map(lambda x, y: ((x - mean) / deviation, y)).batch(32)]
    table = np.loadtxt(path, delimiter=",", skiprows=1)[:, :4]
    np.testing.assert_allclose(np.concatenate(batches), (table - table.mean(0)) / table.std(0), atol=1e-12)


def test_parquet_folders_structs_lists_and_absent_columns(tmp_path):
    for year, more in ((2023, {}), (2024, {"note": ["x", None]})):
        (tmp_path / f"year={year}").mkdir()
        table = pa.table({"n": [2**60 + 1, None], "at": [{"x": 1.5}, {"x": 2.5}], "tags": [[1, 2], []], **more})
        pq.write_table(table, tmp_path / f"year={year}" / "part.parquet")
    ds = read_parquet(tmp_path, ["n", "at.x", "note", "year"])
    assert len(ds) == 4
    assert columns_of(ds) == {
        "n": [2**60 + 1, None] * 2,
        "at.x": [1.5, 2.5] * 2,
        "note": [None, None, "x", None],
        "year": [2023, 2023, 2024, 2024],
    }
    assert next(iter(read_parquet(tmp_path, label="tags").batch(4)))[1].to_list() == [[1, 2], []] * 2


def test_parquet_folders_keep_leading_zeros(tmp_path):
    pd.DataFrame({"zip": ["02134", "10115"], "v": [1, 2]}).to_parquet(tmp_path, partition_cols=["zip"])
    assert columns_of(read_parquet([tmp_path, tmp_path])) == {"v": [1, 2] * 2, "zip": ["02134", "10115"] * 2}


def test_parquet_refuses_a_cut_file_and_a_lossy_dtype(saved):
    content = pd.DataFrame(COLUMNS).to_parquet()
    with pytest.raises(errors.DataLossError, match=r"cut\.parquet"):
        read_parquet(saved(content[:-20], "cut.parquet"))
    with pytest.raises(errors.InvalidArgumentError, match="column 'score'"):
        list(read_parquet(saved(content, "whole.parquet"), dtypes={"score": nt.int64}))


BROKEN_UTF8 = list(map(bytes.fromhex, "c080 c1bf e09fbf eda080 f08fbfbf f4908080 f5808080 e0a0 f09080 80".split()))


@given(st.lists(st.characters(codec="utf-8").map(str.encode) | st.sampled_from(BROKEN_UTF8) | st.binary(max_size=2)))
def test_utf8_is_what_python_decodes(pieces):
    for text in (b"".join(pieces), b"".join(pieces[:1]), "é".encode() * 70 + b"".join(pieces[:2]) + b"a" * 70):
        assert framing.is_utf8(padded(text, b"\n")) == (text.decode(errors="ignore").encode() == text)


def test_every_row_before_damage_arrives(saved, small_chunks, monkeypatch):
    monkeypatch.setattr("numtensor.codecs.lines.LONGEST_LINE", 1000)
    for count in range(600, 1000, 50):
        rows = CsvDataset(saved("".join(f"{n}\n" for n in range(count)) + "1" * 2000), [0]).ignore_errors()
        assert [n for (n,) in rows.as_numpy_iterator()] == list(range(count))


def test_a_file_that_is_rewritten_gets_its_layout_anew(saved):
    rows = read_csv(saved("a,b\n1,x\n2,y\n"))
    saved("A title\nb;a\nz;3\nw;4\n")
    assert columns_of(rows) == {"a": [3, 4], "b": ["z", "w"]}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("quoted", ["c", '"c, d"'])
def test_a_stray_quote_costs_one_line_and_every_line_is_numbered(saved, small_chunks, ending, quoted):
    rows = ["id,text", *(f"{n},{quoted if n % 70 == 69 else 'word'}" for n in range(300))]
    rows[101], rows[103], rows[251] = '100,"oops', '102,"again', "250,too,many"
    ds = CsvDataset(saved(ending.join(rows)), [0, ""], header=True)
    assert [n for n, _ in ds.ignore_errors().as_numpy_iterator()] == [n for n in range(300) if n not in (100, 102, 250)]
    elements, lines = iter(ds), []
    for _ in range(300):
        try:
            next(elements)
        except errors.InvalidArgumentError as error:
            lines += re.findall(r"line (\d+):", str(error))
    assert lines == ["102", "104", "252"]


@pytest.mark.parametrize("records", [["1,2\n3,4", "", "5,6"], ["", "1,2\r3,4"], ['1,"a', 'b"\n2,c']])
def test_values_never_move_between_records(records):
    with pytest.raises(errors.InvalidArgumentError, match="decode_csv of"):
        nt.io.decode_csv(records, [0, ""])


@pytest.mark.parametrize("delimiter", [",", "|", "^", "]"])
def test_the_width_of_a_long_first_record(delimiter):
    record = delimiter.join(["1", '"' + f'x{delimiter}""' * 70_000 + '"', 'in"side', "", "3"])
    assert [x.numpy() for x in nt.io.decode_csv(record, [0, 0], delimiter, select_cols=[0, 4])] == [1, 3]


def test_parquet_extension_columns_are_read_or_named(tmp_path):
    images, path = np.arange(24.0).reshape(2, 3, 4), tmp_path / "table.parquet"
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(images)
    pq.write_table(pa.table({"image": tensors, "id": pa.array([bytes(16)] * 2, pa.uuid())}), path)
    np.testing.assert_array_equal(nt.data.read_parquet(path, ["image"]).batch(2).get_single_element()["image"], images)
    with pytest.raises(nt.errors.DTypeError, match="column 'id'"):
        nt.data.read_parquet(path)


@pytest.mark.parametrize("kind", [pl.String, pl.Int32])
def test_parquet_folders_that_polars_partitions(tmp_path, kind):
    frame = pl.DataFrame({"k": pl.Series([1, 2]).cast(kind), "v": [3, 4]})
    frame.write_parquet(tmp_path, partition_by="k")
    assert columns_of(read_parquet(tmp_path)) == frame.to_dict(as_series=False)


def test_a_parquet_folder_goes_before_a_column_of_its_name(tmp_path):
    (folder := tmp_path / "my%20k=a").mkdir()
    pq.write_table(pa.table({"my k": pa.array([None], pa.string())}), folder / "part.parquet")
    assert columns_of(read_parquet(tmp_path)) == {"my k": ["a"]}


def test_parquet_names_that_clash_are_refused(tmp_path):
    pq.write_table(pa.table({"a.b": [1], "a": [{"b": 2, "c": 3}]}), path := tmp_path / "t.parquet")
    with pytest.raises(errors.InvalidArgumentError, match=r"2 columns named 'a\.b'"):
        read_parquet(path)
    assert columns_of(read_parquet(path, ["a.c"])) == {"a.c": [3]}


def test_a_rewritten_parquet_file_is_read_anew_or_refused(tmp_path):
    pq.write_table(pa.table({"a": [1, 2]}), path := tmp_path / "t.parquet")
    rows = read_parquet(path)
    pq.write_table(pa.table({"a": [7, 7]}), path, compression="gzip")
    assert columns_of(rows) == {"a": [7, 7]}
    pq.write_table(pa.table({"a": [1.5, 2.5]}), path)
    with pytest.raises(errors.InvalidArgumentError, match="read_parquet again"):
        list(rows)


def test_a_damaged_row_group_takes_no_earlier_rows(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"a": np.arange(3000)}), path, row_group_size=1000, write_page_checksum=True)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(2).column(0).data_page_offset + 200)
        file.write(b"0123456789")
    assert columns_of(read_parquet(path).ignore_errors()) == {"a": list(range(2000))}
    with pytest.raises(errors.DataLossError, match="from row 2,000 on"):
        list(read_parquet(path))


def by_tensorflows_reader(paths, **options):
    batch = next(iter(make_csv_dataset(paths, 99, num_epochs=1, shuffle=False, **options)))
    return {name: column.numpy().tolist() for name, column in batch.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",,s\na,x,p\nb,y,q\n", {"Unnamed: 0": [b"a", b"b"], "Unnamed: 1": [b"x", b"y"], "s": [b"p", b"q"]}),
        (",change\njan,\nfeb,up\nmar,up\n", {"Unnamed: 0": [b"jan", b"feb", b"mar"], "change": [None, b"up", b"up"]}),
        ("#id,name\nx1,\nx2,bob\nx3,cy\n", {"#id": [b"x1", b"x2", b"x3"], "name": [None, b"bob", b"cy"]}),
        ("Survey, 2024\n\nname,city\nAnn,Oslo\nBo,Rome\n", {"name": [b"Ann", b"Bo"], "city": [b"Oslo", b"Rome"]}),
        ("Customers,\nname,city\nAnn,Oslo\nBo,Rome\n", {"name": [b"Ann", b"Bo"], "city": [b"Oslo", b"Rome"]}),
        ("Report,\n,total\na,5\nb,9\n", {"Unnamed: 0": [b"a", b"b"], "total": [5, 9]}),
        (",label\n0,1\n1,0\n2,1\n", {"Unnamed: 0": [0, 1, 2], "label": [1, 0, 1]}),
        ("# tag,n\n#ai,1\n#ml,2\nfoo,3\nbar,4\n", {"# tag": [b"#ai", b"#ml", b"foo", b"bar"], "n": [1, 2, 3, 4]}),
    ],
)
def test_a_header_is_told_from_a_title(saved, text, expected):
    assert by_tensorflows_reader(saved(text)) == expected
    assert list(read_csv(saved(text)).element_spec) == list(expected)


def test_a_comma_in_a_cell_is_text_where_tensorflow_reads_the_file(saved):
    assert by_tensorflows_reader(saved("a\tb\n1\t3,17\n2\t9\n"), field_delim="\t")["b"] == [b"3,17", b"9"]
    assert by_tensorflows_reader(saved('a,b\n1,"1,234"\n'))["b"] == [b"1,234"]
    assert by_tensorflows_reader(saved("a;b\n1;3,5\n2;9\n"))["b"] == [3.5, 9]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_an_empty_line_of_one_column_takes_the_default(saved, ending):
    assert [int(x) for (x,) in CsvDataset(saved(ending.join(["1", "", "3", ""])), [[7]])] == [1, 7, 3]


def test_files_are_sorted_unless_they_are_shuffled(saved):
    assert by_tensorflows_reader([saved("x\n2\n", "b.csv"), saved("x\n1\n", "a.csv")]) == {"x": [1, 2]}


def test_names_and_positions_may_be_arrays(saved):
    path, names = saved("1,2,3\n"), pd.Index(["a", "b", "c"])
    assert by_tensorflows_reader(path, header=False, column_names=names) == {"a": [1], "b": [2], "c": [3]}
    assert list(read_csv(path, column_names=names).element_spec) == list(names)
    for options in ({"select_cols": np.array([1, 2])}, {"exclude_cols": np.array([0])}):
        assert list(CsvDataset(path, [[0], [0]], **options).as_numpy_iterator()) == [(2, 3)]


def test_a_repeated_header_and_spaces_around_names_are_dropped(saved):
    assert by_tensorflows_reader(saved("a, b\n1,2\na, b\n3,4\n")) == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize(
    "stacked",
    [
        lambda frame: frame.pivot_table(index="age", columns="sex", values=["chol"]),
        lambda frame: frame.groupby("town").agg({"chol": ["mean", "sum"]}),
        lambda frame: frame.groupby("town").agg({"chol": ["mean"]}),
        lambda frame: frame.groupby(["town", "sex"]).agg({"chol": ["mean", "sum"]}),
    ],
)
def test_a_header_of_several_levels_is_refused(saved, stacked):
    frame = pd.DataFrame({"age": [3, 3, 4, 4], "sex": [0, 1] * 2, "town": [*"aabb"], "chol": [1.0, 2, 3, 4]})
    with pytest.raises(errors.InvalidArgumentError, match="skip_rows=3"):
        read_csv(saved(stacked(frame).to_csv()))


def test_a_first_empty_row_takes_the_defaults(saved):
    options = {"header": False, "column_names": ["a", "b"], "column_defaults": [9, 9]}
    assert by_tensorflows_reader(saved(",\n1,2\n"), **options) == {"a": [9, 1], "b": [9, 2]}


@pytest.mark.parametrize("ids", [range(101, 106), range(50, 0, -10), [1, 2, 3, 5, 8]])
def test_a_named_index_is_a_column_of_parquet(tmp_path, ids):
    pd.DataFrame({"v": range(5)}, pd.Index(ids, name="id")).to_parquet(tmp_path / "x", row_group_size=2)
    assert read_parquet(tmp_path / "x").to_pandas().to_dict("list") == {"v": [*range(5)], "id": [*ids]}
    assert read_parquet(tmp_path / "x", ["id"]).to_pandas().to_dict("list") == {"id": [*ids]}
