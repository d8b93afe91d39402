"""The datasets that have names. docs/named-datasets.md says where each checksum was published."""

from collections.abc import Callable
from dataclasses import dataclass

from numtensor.datasets import readers
from numtensor.datasets.info import ClassLabel
from numtensor.tensor.dtypes import float32, int64, string, uint8
from numtensor.tensor.spec import TensorSpec


@dataclass(frozen=True)
class Entry:
    description: str
    homepage: str
    citation: str
    # The SHA-256 at each address, where one is published. Zip archives are extracted.
    files: dict[str, str | None]
    # Takes the features and the path of each file, and gives the columns of each split.
    read: Callable[..., list[readers.Columns]]
    splits: tuple[str, ...]
    features: readers.Features
    supervised_keys: tuple[str, str] | None
    sorted_by_label: bool = False


_INTEGER, _REAL, _TEXT = TensorSpec([], int64), TensorSpec([], float32), TensorSpec([], string)
_SMALL_GRAY, _PHOTO = TensorSpec([28, 28, 1], uint8), TensorSpec([None, None, 3], uint8)
_GARMENTS = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]

_CVDF = "https://storage.googleapis.com/cvdf-datasets/mnist"
_KERAS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets"
_MICROSOFT = "https://download.microsoft.com/download/3/E/1/3E1C3F21-ECDB-4869-8368-6DEBA77B919F"
_BERKELEY = "https://efrosgans.eecs.berkeley.edu/cyclegan/datasets"
_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_CHAR_RNN = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data"

CATALOGUE = {
    "mnist": Entry(
        description="Handwritten digits, in 28 by 28 gray pixels.",
        homepage="http://yann.lecun.com/exdb/mnist/",
        citation="Y. LeCun, C. Cortes and C. Burges, The MNIST Database of Handwritten Digits.",
        files={
            f"{_CVDF}/train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            f"{_CVDF}/train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            f"{_CVDF}/t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            f"{_CVDF}/t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
        read=readers.mnist,
        splits=("train", "test"),
        features={"image": _SMALL_GRAY, "label": ClassLabel(list("0123456789"))},
        supervised_keys=("image", "label"),
    ),
    "fashion_mnist": Entry(
        description="Zalando's photos of ten kinds of clothing, in 28 by 28 gray pixels.",
        homepage="https://github.com/zalandoresearch/fashion-mnist",
        citation="H. Xiao, K. Rasul and R. Vollgraf, Fashion-MNIST, 2017, arXiv:1708.07747.",
        files={
            f"{_KERAS}/train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            f"{_KERAS}/train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            f"{_KERAS}/t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            f"{_KERAS}/t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
        read=readers.mnist,
        splits=("train", "test"),
        features={"image": _SMALL_GRAY, "label": ClassLabel(_GARMENTS)},
        supervised_keys=("image", "label"),
    ),
    "cats_vs_dogs": Entry(
        description="Photos of cats and dogs, of many sizes.",
        homepage="https://www.microsoft.com/en-us/download/details.aspx?id=54765",
        citation="J. Elson, J. Douceur, J. Howell and J. Saul, Asirra, ACM CCS, 2007.",
        files={
            f"{_MICROSOFT}/kagglecatsanddogs_5340.zip": (
                "b7974bd00a84a99921f36ee4403f089853777b5ae8d151c76a86e64900334af9"
            )
        },
        read=readers.cats_vs_dogs,
        splits=("train",),
        features={"image": _PHOTO, "image/filename": _TEXT, "label": ClassLabel(["cat", "dog"])},
        supervised_keys=("image", "label"),
        sorted_by_label=True,
    ),
    "horse2zebra": Entry(
        description="Unpaired photos of horses (A) and zebras (B), from CycleGAN.",
        homepage=f"{_BERKELEY}/",
        citation="J.-Y. Zhu, T. Park, P. Isola and A. Efros, CycleGAN, 2017, arXiv:1703.10593.",
        files={f"{_BERKELEY}/horse2zebra.zip": "a74d9d392eecca9966b51287a76ca126af473d9de4f3e8fc0e9cda08fa1730a1"},
        read=readers.horse2zebra,
        splits=("trainA", "trainB", "testA", "testB"),
        features={"image": _PHOTO, "label": ClassLabel(["A", "B"])},
        supervised_keys=("image", "label"),
    ),
    "iris": Entry(
        description="The length and width of the sepals and petals of three species of iris.",
        homepage="https://doi.org/10.24432/C56C76",
        citation="R. A. Fisher, Iris, UCI Machine Learning Repository, 1936. Measured by E. Anderson.",
        files={f"{_UCI}/iris/iris.data": "6f608b71a7317216319b4d27b4d9bc84e6abd734eda7872b71a458569e2656c0"},
        read=readers.iris,
        splits=("train",),
        features={
            "features": TensorSpec([4], float32),
            "label": ClassLabel(["Iris-setosa", "Iris-versicolor", "Iris-virginica"]),
        },
        supervised_keys=("features", "label"),
        sorted_by_label=True,
    ),
    "heart": Entry(
        description="The Cleveland heart disease table, in the form that TensorFlow's tutorials use.",
        homepage="https://doi.org/10.24432/C52P4X",
        citation="A. Janosi, W. Steinbrunn, M. Pfisterer and R. Detrano, Heart Disease, "
        "UCI Machine Learning Repository, 1989.",
        files={"https://storage.googleapis.com/download.tensorflow.org/data/heart.csv": None},
        read=readers.heart,
        splits=("train",),
        features={
            "features": {
                **dict.fromkeys(["age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach"], _INTEGER),
                **{"exang": _INTEGER, "oldpeak": _REAL, "slope": _INTEGER, "ca": _INTEGER, "thal": _TEXT},
            },
            "label": ClassLabel(["0", "1"]),
        },
        supervised_keys=("features", "label"),
    ),
    "adult": Entry(
        description="People in the 1994 US census, and whether each earned more than $50,000 a year.",
        homepage="https://doi.org/10.24432/C5XW20",
        citation="B. Becker and R. Kohavi, Adult, UCI Machine Learning Repository, 1996.",
        files={
            f"{_UCI}/adult/adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
            f"{_UCI}/adult/adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
        },
        read=readers.adult,
        splits=("train", "test"),
        features={
            # In the order of the files, which have no header.
            "features": {
                **{"age": _INTEGER, "workclass": _TEXT, "fnlwgt": _INTEGER, "education": _TEXT},
                "education-num": _INTEGER,
                **dict.fromkeys(["marital-status", "occupation", "relationship", "race", "sex"], _TEXT),
                **dict.fromkeys(["capital-gain", "capital-loss", "hours-per-week"], _INTEGER),
                "native-country": _TEXT,
            },
            "label": ClassLabel(["<=50K", ">50K"]),
        },
        supervised_keys=("features", "label"),
    ),
    "tiny_shakespeare": Entry(
        description="40,000 lines of Shakespeare's plays. Each split is one string: 90%, 5% and 5% of the text.",
        homepage="https://github.com/karpathy/char-rnn",
        citation="W. Shakespeare, selected by A. Karpathy for char-rnn, 2015.",
        files={
            f"{_CHAR_RNN}/tinyshakespeare/input.txt": "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
        },
        read=readers.tiny_shakespeare,
        splits=("train", "validation", "test"),
        features={"text": _TEXT},
        supervised_keys=None,
    ),
}

# TensorFlow Datasets' names, where they differ.
ALIASES = {"cycle_gan/horse2zebra": "horse2zebra"}


def list_builders() -> list[str]:
    """The names that `load` knows."""
    return sorted(CATALOGUE)
