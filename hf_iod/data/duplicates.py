"""Near-duplicate images, such as neighbouring frames of a video."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.sparse.csgraph import connected_components

from hf_iod.data.records import Sample
from hf_iod.images import thumbnail
from hf_iod.prefetch import prefetch

MIN_CORRELATION = 0.95  # between thumbnails
_SIDE = 12
_ROWS_AT_ONCE = 512


def near_duplicate_groups(samples: Sequence[Sample]) -> list[list[int]]:
    """Indices of `samples`, grouped by chains of near-duplicates. Most groups have one image."""
    vectors = np.stack(list(prefetch(_signature, samples)))
    blocks = np.array_split(vectors, -(-len(vectors) // _ROWS_AT_ONCE))
    links = vstack([csr_array(block @ vectors.T > MIN_CORRELATION) for block in blocks])
    count, labels = connected_components(links, directed=False)
    groups: list[list[int]] = [[] for _ in range(count)]
    for index, label in enumerate(labels):
        groups[label].append(index)
    return groups


def _signature(sample: Sample) -> np.ndarray:
    """Each channel is centred, so that a shared colour cast alone is no likeness."""
    pixels = np.asarray(thumbnail(sample.image, _SIDE), np.float32)
    centred = (pixels - pixels.mean((0, 1))).ravel()
    return centred / max(np.linalg.norm(centred), 1e-6)
