"""The notebooks' data: a public dataset if it can be downloaded, and otherwise a generated stand-in that says so."""

import numpy as np
import pandas as pd

import numtensor as nt
from numtensor.demo import heart_shaped_table


def _downloaded(name, **options):
    try:
        dataset, info = nt.datasets.load(name, split="train", with_info=True, **options)
    except OSError:
        print(
            f"{name} could not be downloaded. This is a generated stand-in: its results say nothing of the real data."
        )
        return None, None
    print(info.citation)
    return dataset, info


def heart():
    """A frame with the 0/1 column "label"."""
    if (rows := _downloaded("heart")[0]) is not None:
        return rows.to_pandas()
    frame = heart_shaped_table(303).drop(columns="target")
    risk = (frame.age - 55) / 15 + (frame.oldpeak - 3) / 2 + 2 * (frame.thal == "reversible") - 1
    return frame.assign(label=(risk + np.random.default_rng(1).normal(0, 0.6, len(frame)) > 0).astype(int))


def census():
    """A frame with the text column "income"."""
    rows, info = _downloaded("adult")
    if rows is not None:
        frame = rows.to_pandas()
        return frame.assign(income=frame.pop("label").map(info.features["label"].int2str))
    random, size = np.random.default_rng(2), 20_000
    school = random.choice(4, size, p=[0.4, 0.3, 0.2, 0.1])
    frame = pd.DataFrame(
        {
            "age": random.triangular(17, 30, 85, size).astype(int),
            "education": np.array(["HS-grad", "Some-college", "Bachelors", "Masters"])[school],
            "occupation": random.choice(["Sales", "Craft-repair", "Exec-managerial", "Tech-support", None], size),
            "capital-gain": np.where(random.random(size) < 0.92, 0, random.lognormal(8.5, 1, size)).astype(int),
            "hours-per-week": random.normal(40, 11, size).clip(1, 99).astype(int),
        }
    )
    score = 0.9 * school - ((frame.age - 50) / 16) ** 2 + frame["capital-gain"] / 3000 + frame["hours-per-week"] / 15
    score += frame.occupation == "Exec-managerial"
    return frame.assign(income=np.where(score + random.logistic(size=size) / 2 > 4.2, ">50K", "<=50K"))


def lines():
    """A dataset of lines of text."""
    if (whole := _downloaded("tiny_shakespeare")[0]) is not None:
        return whole.flat_map(lambda x: nt.data.Dataset.from_tensor_slices(nt.strings.split(x["text"], "\n")))
    random = np.random.default_rng(3)
    words = np.array(
        ["".join(random.choice(["ka", "lo", "mi", "ne", "ru", "sa", "ti"], n)) for n in random.integers(1, 5, 3000)]
    )
    text = [" ".join(words[(random.zipf(1.2, n) - 1) % len(words)]) for n in random.integers(2, 13, 20_000)]
    return nt.data.Dataset.from_tensor_slices(text)


def images():
    """A dataset of 28 x 28 uint8 images with their labels, and the labels' names."""
    pairs, info = _downloaded("fashion_mnist", as_supervised=True)
    if pairs is not None:
        return pairs, info.features["label"].names
    random = np.random.default_rng(4)
    labels, (y, x) = random.integers(0, 3, 5000), np.mgrid[-14:14, -14:14]
    distances = np.stack([np.hypot(x, y), np.maximum(abs(x), abs(y)), abs(x) + abs(y)])[labels]
    pixels = (distances < random.uniform(5, 12, (len(labels), 1, 1))) * random.integers(150, 256, distances.shape)
    return nt.data.Dataset.from_tensor_slices((np.uint8(pixels[..., None]), labels)), ["disc", "square", "diamond"]
