"""tf.data pipelines with the plugin beside plain TensorFlow.

Both run in one process and take turns. An epoch includes making its iterator, which is when the plugin
sees the pipeline's functions.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

os.environ["TENSORLIFT_CACHE_DIR"] = (CACHE := tempfile.TemporaryDirectory()).name

import tensorflow as tf

import tensorlift

IMAGE = tf.cast(tf.random.stateless_uniform([400, 400, 3], [0, 0], 0, 256, tf.int32), tf.uint8)
JPEG = tf.io.encode_jpeg(IMAGE[:256, :256] // 64 * 64)
SOUND = tf.random.stateless_normal([16_000], [0, 0])
MELS = tf.signal.linear_to_mel_weight_matrix(40, 257, 16_000)
ROWS = tf.random.stateless_normal([1000, 40], [0, 0])


def scalar(i: Any) -> Any:
    return tf.cast(i * 3 + 1, tf.float32) / 7 + 2


def table_row(i: Any) -> Any:
    row = tf.clip_by_value((ROWS[i % 1000] - 0.1) / 1.2, -3, 3)
    return tf.concat([row, tf.math.log1p(tf.abs(row)), tf.one_hot(i % 10, 10)], 0)


def tokens(i: Any) -> Any:
    ids = tf.concat([[101], tf.range(5 + i * 7 % 500) * 31 % 30_000, [102]], 0)
    return tf.where(tf.random.uniform(tf.shape(ids)) < 0.15, tf.constant(103, tf.int64), ids)


def small_image(i: Any) -> Any:
    padded = tf.image.resize_with_crop_or_pad(tf.roll(IMAGE[:32, :32], i, 0), 40, 40)
    image = tf.image.random_flip_left_right(tf.image.random_crop(padded, [32, 32, 3]))
    return (tf.cast(image, tf.float32) / 255 - [0.49, 0.48, 0.45]) / [0.25, 0.24, 0.26]


def random_crop(_: Any) -> Any:
    image = tf.image.random_flip_left_right(tf.image.random_crop(IMAGE, [224, 224, 3]))
    return tf.image.per_image_standardization(tf.image.resize(image, [128, 128]))


def any_size(i: Any) -> Any:
    return tf.image.resize(IMAGE[: 100 + i % 300, : 100 + i * 7 % 299], [128, 128]) / 127.5 - 1


def jpeg(i: Any) -> Any:
    image = tf.image.resize(tf.io.decode_jpeg(tf.where(i < 0, "", JPEG), 3), [224, 224]) / 255
    return tf.clip_by_value(tf.image.random_brightness(image, 0.2), 0, 1)


def spectrogram(i: Any) -> Any:
    power = tf.abs(tf.signal.stft(SOUND * tf.cast(i, tf.float32), 400, 160)) ** 2
    return tf.math.log(power @ MELS + 1e-6)


# Each with the number of elements in an epoch.
PIPELINES: dict[str, tuple[Callable[[Any], Any], int]] = {
    "scalars": (scalar, 5000),
    "table rows": (table_row, 3000),
    "tokens of 500 lengths": (tokens, 2500),
    "32x32 augmentation": (small_image, 1500),
    "crop, flip, resize, standardise": (random_crop, 300),
    "resize from ever new sizes": (any_size, 600),
    "decode, resize, brighten": (jpeg, 100),
    "mel spectrogram": (spectrogram, 100),
}


def epoch_ms(dataset: Any, *, compiled: bool) -> float:
    (tensorlift.enable if compiled else tensorlift.disable)()
    start = time.perf_counter()
    # The clock stops at the last batch: closing an iterator waits for the autotuner's timer.
    arrivals = [time.perf_counter() for _ in dataset]
    return (arrivals[-1] - start) * 1e3


def row(name: str, dataset: Any, turns: int) -> str:
    epoch_ms(dataset, compiled=False)
    first = epoch_ms(dataset, compiled=True)
    pairs = [[epoch_ms(dataset, compiled=on) for on in (False, True)] for _ in range(turns)]
    without, with_it = (statistics.median(times) for times in zip(*pairs, strict=True))
    speed_up = statistics.median(plain / compiled for plain, compiled in pairs)
    return f"| {name} | {without:.0f} | {with_it:.0f} | {speed_up:.2f}x | {first:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the pipelines whose names hold one")
    parser.add_argument("--turns", type=int, default=15)
    args = parser.parse_args()
    print("| Epoch, ms | tf | plugin | Speed-up | plugin, first |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, (function, count) in PIPELINES.items():
        if not args.words or any(word in name for word in args.words):
            for suffix, calls in (("", None), (", parallel", tf.data.AUTOTUNE)):
                dataset = tf.data.Dataset.range(count).map(function, calls).padded_batch(50)
                print(row(name + suffix, dataset, args.turns), flush=True)


if __name__ == "__main__":
    main()
