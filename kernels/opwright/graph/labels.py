"""The best scores among a model's outputs, with their classes' names."""

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.status import Answer, refusal
from opwright.core.tensor import TensorInfo
from opwright.files.labels import fitted_labels


class Score(Answer):
    index: int
    label: str | None = None
    score: float
    """The real value, also of a quantised output."""


def class_count(info: TensorInfo) -> int:
    """The scores in one batch item."""
    return info.size // max(info.shape[0], 1) if info.rank > 1 else info.size


def top_scores(name: str, array: Array, info: TensorInfo, count: int, labels: tuple[str, ...]) -> list[list[Score]]:
    """For each batch item, the `count` best classes. Of equal scores the lower index comes first."""
    if count < 1:
        raise refusal("at_least", "top", f"top must be at least 1, not {count}", "at least 1", count)
    if sum(size != 1 for size in info.shape[1:]) > 1:
        raise refusal("top_classes", "top", f"{name} is {list(info.shape)}, not one score for each class")
    scores = array.astype(np.float64)
    if info.quantization:
        scales, zero_points = info.quantization.along(info.rank)
        scores = (scores - zero_points) * scales
    rows = scores.reshape(info.shape[0] if info.rank > 1 else 1, class_count(info))
    labels = fitted_labels(labels, rows.shape[1])
    named = len(labels) == rows.shape[1]
    return [
        [
            Score(index=index, label=labels[index] if named else None, score=row[index])
            for index in np.argsort(-row, kind="stable")[:count].tolist()
        ]
        for row in rows
    ]
