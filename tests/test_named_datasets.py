"""Named datasets and `get_file`, against a loopback server with small files in the real layouts."""

import dataclasses
import gzip
import hashlib
import http.server
import io
import itertools
import stat
import struct
import subprocess
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import numtensor as nt
from numtensor import datasets
from numtensor.datasets import archives, slices
from numtensor.datasets.catalogue import CATALOGUE
from numtensor.errors import InvalidArgumentError


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.requests.append(name)
        if name not in self.server.files:
            return self.send_error(404)
        body = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: self.server.cut_at])

    def log_message(self, *args):
        pass


class Server(http.server.HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.cut_at = {}, [], None

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def serve(self, name, body):
        self.files[name] = body
        return self.url(name)


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Stands in for every address of the catalogue, and the default cache is `tmp_path / "cache"`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.os_cache", lambda project: tmp_path / "cache")
    with Server() as server:
        for name, entry in CATALOGUE.items():
            files = dict.fromkeys(server.url(url.rpartition("/")[2]) for url in entry.files)
            monkeypatch.setitem(CATALOGUE, name, dataclasses.replace(entry, files=files))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def files_in(folder):
    return sorted(path.name for path in Path(folder).rglob("*") if not path.is_dir())


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, body in members.items():
            archive.writestr(name, body)
    return buffer.getvalue()


def tarred(members, link_type=None):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, body in members.items():
            member = tarfile.TarInfo(name)
            if link_type:
                member.type, member.linkname = link_type, body
                archive.addfile(member)
            else:
                member.size = len(body)
                archive.addfile(member, io.BytesIO(body))
    return buffer.getvalue()


def photo(height, width, mode="RGB", format="JPEG"):
    buffer = io.BytesIO()
    Image.new(mode, (width, height), "white").save(buffer, format)
    return buffer.getvalue()


def idx(array):
    return gzip.compress(struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes())


@pytest.fixture
def digits(server):
    """25 training and 5 test images. The label of each is its row, modulo 10."""
    images = np.random.default_rng(0).integers(0, 256, (30, 28, 28), np.uint8)
    labels = np.arange(30, dtype=np.uint8) % 10
    for prefix, rows in {"train": slice(25), "t10k": slice(25, None)}.items():
        server.serve(f"{prefix}-images-idx3-ubyte.gz", idx(images[rows]))
        server.serve(f"{prefix}-labels-idx1-ubyte.gz", idx(labels[rows]))
    return images, labels


@pytest.fixture
def iris(server):
    """Sorted by species, as the real file is. The first measurement is the row."""
    species = ["Iris-setosa", "Iris-versicolor", "Iris-virginica"]
    server.serve(
        "iris.data", "".join(f"{row},3.5,1.4,0.2,{species[row // 50]}\n" for row in range(150)).encode() + b"\n"
    )


def iris_rows(dataset):
    return [int(example["features"][0]) for example in dataset.as_numpy_iterator()]


# get_file


def test_a_file_is_downloaded_once_with_progress(server, tmp_path, capsys):
    url = server.serve("a.txt", b"hello")
    path = datasets.get_file("b.txt", url)
    assert "100%" in capsys.readouterr().err
    assert path == datasets.get_file("b.txt", url) == str(tmp_path / "cache/datasets/b.txt")
    assert (Path(path).read_bytes(), server.requests) == (b"hello", ["a.txt"])
    assert datasets.get_file(origin=url, cache_dir=tmp_path, cache_subdir="x") == str(tmp_path / "x/a.txt")


@pytest.mark.parametrize("algorithm", ["sha256", "md5"])
def test_a_damaged_cached_file_is_downloaded_again(server, algorithm):
    url, digest = server.serve("a", b"hello"), hashlib.new(algorithm, b"hello").hexdigest()
    Path(datasets.get_file("a", url, file_hash=digest)).write_bytes(b"hel")
    assert Path(datasets.get_file("a", url, file_hash=digest)).read_bytes() == b"hello"


def test_no_failed_download_is_kept(server, tmp_path):
    url = server.serve("a", bytes(200_000))
    with pytest.raises(InvalidArgumentError, match=f"{url}.*expected sha256:000"):
        datasets.get_file("a", url, file_hash="0" * 64)
    with pytest.raises(OSError, match=r"404.*put a copy at"):
        datasets.get_file("b", server.url("b"))
    server.cut_at = 100_000
    with pytest.raises(OSError, match=f"Could not download {url}"):
        datasets.get_file("a", url)
    assert files_in(tmp_path) == []


def test_bad_arguments_of_get_file(server, tmp_path):
    url = server.serve("a", b"hello")
    for fname in ["../a", "b/../../a", str(tmp_path / "a"), "..\\a", "", "."]:
        with pytest.raises(InvalidArgumentError, match="inside the cache"):
            datasets.get_file(fname, url)
    with pytest.raises(InvalidArgumentError, match="inside the cache"):
        datasets.get_file("a", url, cache_subdir="..")
    with pytest.raises(InvalidArgumentError, match="http or https"):
        datasets.get_file("a", (tmp_path / "a").as_uri())
    with pytest.raises(InvalidArgumentError, match="64 hex digits"):
        datasets.get_file("a", url, file_hash="abc")
    assert server.requests == []


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_extraction_follows_the_archive(server, pack):
    for name in ["old.txt", "new.txt"]:
        body = pack({f"./top/{name}": b"text"})
        options = {"origin": server.serve("a", body), "file_hash": hashlib.sha256(body).hexdigest(), "extract": True}
        folder = datasets.get_file(**options)
        assert folder == datasets.get_file(**options)
        assert (files_in(folder), Path(folder, "top", name).read_bytes()) == ([name], b"text")


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../../out", "a/../../../out", "{tmp_path}/out"])
def test_names_outside_the_folder_are_refused(server, tmp_path, pack, name):
    url = server.serve("a", pack({"fine": b"1", name.format(tmp_path=tmp_path): b"2"}))
    with pytest.raises(InvalidArgumentError, match="outside"):
        datasets.get_file("a", url, extract=True)
    assert files_in(tmp_path) == ["a"]


@pytest.mark.parametrize("link_type", [tarfile.SYMTYPE, tarfile.LNKTYPE, "zip"])
def test_links_are_refused(server, tmp_path, link_type):
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    body = zipped({link: str(tmp_path)}) if link_type == "zip" else tarred({"link": str(tmp_path)}, link_type)
    with pytest.raises(InvalidArgumentError, match=r"'link' in .* is a link"):
        datasets.get_file("a", server.serve("a", body), extract=True)
    assert files_in(tmp_path) == ["a"]


@pytest.mark.parametrize("damage", ["cut tar", "cut zip", "changed zip", "text"])
def test_no_partial_extraction_is_kept(server, tmp_path, damage):
    members = {"first": b"1", "second": np.random.default_rng(0).bytes(100_000) + b"end"}
    body = {
        "cut tar": tarred(members)[:50_000],
        "cut zip": zipped(members)[:50_000],
        "changed zip": zipped(members).replace(b"end", b"END"),
        "text": b"<html>",
    }[damage]
    with pytest.raises(InvalidArgumentError, match="not a whole zip or tar archive"):
        datasets.get_file("a", server.serve("a", body), extract=True)
    assert [path.name for path in (tmp_path / "cache/datasets").iterdir()] == ["a"]


def test_optional_libraries_load_on_first_use(server, monkeypatch):
    code = "import sys, numtensor.datasets; assert not {'pooch', 'pandas', 'PIL', 'tqdm'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(ImportError, match="`datasets` extra"):
        datasets.load("iris")


# Splits


@pytest.mark.parametrize(
    ("split", "rows"),
    [
        ("train[3:6]", [3, 4, 5]),
        ("train[-2:]", [23, 24]),
        ("train[:-22]", [0, 1, 2]),
        ("train[:10%]", [0, 1]),  # 2.5 rounds to even.
        ("train[10%:14%]", [2, 3]),
        ("train[10:14%]", [2, 3]),
        ("train[-12.5%:]", [22, 23, 24]),
        ("test[:2] + train[:1]", [25, 26, 0]),
        ("all", list(range(30))),
    ],
)
def test_slices(digits, split, rows):
    (images, labels), info = datasets.load("mnist", split, batch_size=-1, as_supervised=True, with_info=True)
    np.testing.assert_array_equal(images.numpy(), digits[0][rows, :, :, None], strict=True)
    np.testing.assert_array_equal(labels.numpy(), digits[1][rows].astype(np.int64), strict=True)
    assert info.splits[split].num_examples == len(rows)


@given(st.integers(0, 10_000), st.lists(st.integers(0, 100), max_size=5))
def test_percent_slices_that_share_ends_cover_each_row_once(count, ends):
    ends = ["", *(f"{end}%" for end in sorted(ends)), ""]
    parts = slices.parse("+".join(f"train[{start}:{stop}]" for start, stop in itertools.pairwise(ends)), ["train"])
    assert [row for part in parts for row in part.rows(count)] == list(range(count))


@given(st.text("[]:%+-._0123 ", max_size=10))
def test_a_mangled_slice_is_read_or_refused(text):
    try:
        parts = [part.rows(50) for part in slices.parse(f"train[{text}]", ["train"])]
    except InvalidArgumentError:
        return
    assert all(0 <= row < 50 for rows in parts for row in rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "mnits"}, "no dataset 'mnits'.*'mnist'"),
        ({"split": "validation"}, r"no split 'validation'.*\['train', 'test'\]"),
        ({"split": "train[5]"}, "Cannot read"),
        ({"split": "train[:0.8]"}, "Cannot read"),
        ({"split": ["train", 3]}, "got 3"),
        ({"batch_size": 0}, "got 0"),
        ({"name": "tiny_shakespeare", "as_supervised": True}, "no labels"),
    ],
)
def test_bad_arguments_are_refused_before_a_download(server, arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        datasets.load(**{"name": "mnist", **arguments})
    assert server.requests == []


@pytest.mark.parametrize(
    ("split", "message"), [("train[:26]", "past the 25"), ("train[:101%]", "±100"), ("train[3:3]", "no examples")]
)
def test_slices_that_do_not_fit(digits, split, message):
    with pytest.raises(InvalidArgumentError, match=message):
        datasets.load("mnist", split)


def test_the_result_is_shaped_like_split(digits, tmp_path):
    everything = datasets.load("mnist", data_dir=tmp_path / "data")
    assert {name: len(dataset) for name, dataset in everything.items()} == {"train": 25, "test": 5}
    assert len(files_in(tmp_path / "data/mnist")) == 4
    for kind in (list, tuple):
        parts = datasets.load("mnist", kind(["test", "train"]), batch_size=10)
        assert type(parts) is kind and [len(part) for part in parts] == [1, 3]


def test_slices_of_a_sorted_set_are_disjoint_fixed_and_mixed(iris):
    parts = [iris_rows(part) for part in datasets.load("iris", ["train[:80%]", "train[80%:90%]", "train[90%:]"])]
    assert [len(rows) for rows in parts] == [120, 15, 15]
    assert sorted(sum(parts, [])) == list(range(150))
    assert all({row // 50 for row in rows} == {0, 1, 2} for rows in parts)
    assert parts[0][:4] == [114, 62, 33, 107]
    features, labels = datasets.load("iris", "train", as_supervised=True, batch_size=-1)
    np.testing.assert_array_equal(features.numpy()[:, 0] // 50, labels.numpy())


def test_shuffle_files_keeps_to_the_slice(iris):
    shuffled = datasets.load("iris", "train[:50%]", shuffle_files=True)
    first, second = iris_rows(shuffled), iris_rows(shuffled)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(iris_rows(datasets.load("iris", "train[:50%]")))


# The catalogue


def load_described(name):
    """All splits, after checking that the info describes them."""
    everything, info = datasets.load(name, with_info=True)

    def kinds(nest):
        if isinstance(nest, dict):
            return {key: kinds(value) for key, value in nest.items()}
        return nest.dtype, nest.shape.as_list()

    for split, dataset in everything.items():
        assert kinds(dataset.element_spec) == kinds(info.features)
        assert len(dataset) == info.splits[split].num_examples
    return everything


def test_list_builders():
    names = "adult cats_vs_dogs fashion_mnist heart horse2zebra iris mnist tiny_shakespeare"
    assert datasets.list_builders() == names.split()


def test_labels(digits, iris):
    load_described("iris")
    dataset, info = datasets.load("fashion_mnist", "test", with_info=True)
    label = info.features["label"]
    assert (label.num_classes, label.names[9], label.str2int("Bag")) == (10, "Ankle boot", 8)
    assert label.int2str(next(iter(dataset))["label"]) == "Sandal"
    assert info.supervised_keys == ("image", "label")
    with pytest.raises(InvalidArgumentError, match="from 0 to 9"):
        label.int2str(-1)
    with pytest.raises(InvalidArgumentError, match="no class 'Hat'"):
        label.str2int("Hat")


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_load_data(digits, name):
    load_described(name)
    (x_train, y_train), (x_test, y_test) = getattr(datasets, name).load_data()
    assert len(x_train) == 25 and x_train.flags.writeable
    np.testing.assert_array_equal(np.concatenate([x_train, x_test]), digits[0], strict=True)
    np.testing.assert_array_equal(np.concatenate([y_train, y_test]), digits[1], strict=True)


def test_files_in_another_layout_are_refused(server, digits):
    server.serve("t10k-images-idx3-ubyte.gz", idx(digits[1]))
    with pytest.raises(InvalidArgumentError, match=r"t10k-images-idx3-ubyte\.gz is not a whole IDX"):
        datasets.load("mnist")
    server.serve("heart.csv", b"<html>Sign in</html>")
    with pytest.raises(InvalidArgumentError, match=r"not those of heart.*Delete"):
        datasets.load("heart")


def test_cats_vs_dogs(server):
    members = {
        "readme[1].txt": b"",
        "PetImages/Cat/0.jpg": photo(4, 6),
        "PetImages/Cat/1.jpg": photo(5, 3, "L"),
        "PetImages/Cat/666.jpg": b"",
        "PetImages/Cat/Thumbs.db": b"JFIF",
        "PetImages/Dog/0.jpg": photo(2, 2),
        "PetImages/Dog/1.jpg": photo(2, 2, format="BMP"),
    }
    server.serve("kagglecatsanddogs_5340.zip", zipped(members))
    examples = load_described("cats_vs_dogs")["train"].as_numpy_iterator()
    assert {example["image/filename"]: (example["image"].shape, example["label"]) for example in examples} == {
        b"PetImages/Cat/0.jpg": ((4, 6, 3), 0),
        b"PetImages/Cat/1.jpg": ((5, 3, 3), 0),
        b"PetImages/Dog/0.jpg": ((2, 2, 3), 1),
    }
    images, _ = datasets.load("cats_vs_dogs", "train", as_supervised=True, batch_size=-1)
    assert (images.shape, images.dtype) == ((3, 5, 6, 3), nt.uint8)


def test_horse2zebra_is_decoded_lazily(server):
    counts = {"trainA": 3, "trainB": 4, "testA": 1, "testB": 2}
    members = {f"horse2zebra/{split}/n0_{i}.jpg": photo(8, 8) for split, count in counts.items() for i in range(count)}
    server.serve("horse2zebra.zip", zipped({**members, "horse2zebra/trainA/n0_2.jpg": b"broken"}))
    everything = load_described("cycle_gan/horse2zebra")
    assert {split: len(dataset) for split, dataset in everything.items()} == counts
    assert [int(example["label"]) for example in everything["trainA"].take(2)] == [0, 0]
    assert [int(example["label"]) for example in everything["testB"]] == [1, 1]


ADULT_ROW = "25, {}, 1000, 11th, 7, Divorced, Sales, Own-child, White, Male, 0, 0, 40, Peru, {}\n"
ADULT_TEST = f"|1x3 Cross validator\n{ADULT_ROW.format('?', '>50K.')}{ADULT_ROW.format('Private', '<=50K.')}\n".encode()


def test_adult(server):
    server.serve("adult.data", f"{ADULT_ROW.format('State-gov', '<=50K')}\n".encode())
    server.serve("adult.test", ADULT_TEST)
    load_described("adult")
    features, labels = datasets.load("adult", "all", as_supervised=True, batch_size=-1)
    assert labels.numpy().tolist() == [0, 1, 0]
    assert features["hours-per-week"].numpy().tolist() == [40] * 3
    workclass = nt.data.Dataset.from_tensor_slices({"workclass": features["workclass"]}).to_pandas()["workclass"]
    assert workclass.fillna("gap").tolist() == ["State-gov", "gap", "Private"]


def test_heart(server):
    header = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,target\n"
    server.serve("heart.csv", f"{header}50,1,1,120,200,1,2,150,0,2.5,3,0,2,1\n".encode())
    (example,) = load_described("heart")["train"].as_numpy_iterator()
    assert (example["features"]["thal"], example["features"]["oldpeak"], example["label"]) == (b"2", 2.5, 1)


def test_tiny_shakespeare(server):
    server.serve("input.txt", b"a\n" * 45 + b"bbbbbccccc")
    everything = load_described("tiny_shakespeare")
    texts = {split: dataset.get_single_element()["text"].numpy() for split, dataset in everything.items()}
    assert texts == {"train": b"a\n" * 45, "validation": b"bbbbb", "test": b"ccccc"}


def test_the_real_tables_and_text(server, real_file):
    for served, name in {
        "adult.data": "adult.data",
        "heart.csv": "heart.csv",
        "input.txt": "tinyshakespeare.txt",
    }.items():
        server.serve(served, real_file(name).read_bytes())
    server.serve("adult.test", ADULT_TEST)
    adult = datasets.load("adult", "train").map(lambda example: example["features"]).to_pandas()
    assert (adult.shape, adult.isna().any(axis=1).sum()) == ((32_561, 14), 2_399)
    labels = datasets.load("heart", "train", batch_size=-1)["label"].numpy()
    assert (len(labels), labels.sum()) == (303, 83)
    texts = datasets.load("tiny_shakespeare", "all", batch_size=-1)["text"].numpy()
    assert [len(text) for text in texts] == [1_003_854, 55_770, 55_770]


def test_an_archive_that_grows_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_MOST_GROWTH", 2)
    monkeypatch.setattr(archives, "_ALWAYS_ALLOWED_BYTES", 15_000)
    with zipfile.ZipFile(tmp_path / "zeros.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "ab":
            archive.writestr(name, bytes(10_000))
    with pytest.raises(nt.errors.InvalidArgumentError, match=r"'b' in .* past 15,000 bytes"):
        archives.extract_whole(tmp_path / "zeros.zip", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["zeros.zip"]
