"""Draw the README's chart from the table in docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
HEADLINES = {
    "one_row": "Serving one row",
    "small_batches": "Shuffled batches of 32 rows",
    "image_map": "Scaling and batching images",
    "heart_epoch": "An epoch of buckets, one-hots and a cross",
    "clicks_epoch": "An epoch of 30 hashed embeddings",
    "tfrecord_batches": "Parsing TFRecord files",
    "census_table": "One-hot encoding 500,000 rows",
    "fit_against_polars": "Fitting and encoding 2M rows",
    "fused_math": "A fused chain of math",
    "jpeg_batches": "Decoding and resizing JPEG files",
}


def main():
    rows = re.findall(
        r"^\| (\w+) \| ([\d.]+)x[^|]*\|[^|]*\|[^|]*\| ([^\d|]+) ", (DOCS / "benchmarks.md").read_text(), re.M
    )
    ratios, names, peers = zip(
        *sorted((float(r), name, peer) for name, r, peer in rows if name in HEADLINES), strict=True
    )
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
    colours = ["#4c78a8" if ratio >= 1 else "#e45756" for ratio in ratios]
    bars = axes.barh([HEADLINES[name] for name in names], ratios, color=colours)
    axes.bar_label(bars, [f"{ratio}x {peer}" for ratio, peer in zip(ratios, peers, strict=True)], padding=6)
    axes.set(xlabel="The fastest peer's time divided by numtensor's", xlim=(0, 1.35 * max(ratios)), xticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
