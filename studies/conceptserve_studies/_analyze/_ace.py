"""ACE: Ghorbani et al., "Towards Automatic Concept-based Explanations", NeurIPS 2019.

Segments are compared by the backbone's last features, since a bundle offers no others. There TCAV's
score is nearly always 0 or 1, so regions are ranked by what it costs to grey them out.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from skimage.segmentation import slic
from sklearn.cluster import KMeans

from conceptserve_runtime._common import Flags, Floats, Indices, Pixels, track
from ._methods import TrueClassLogits, tcav
from ._results import Region

_SEGMENTS, _COMPACTNESS = (15, 50, 80), 20
_SAME_SEGMENT = 0.5
_GREY = 117
_CLUSTERS, _SEGMENTS_PER_CLUSTER, _CENTRAL = 25, 20, 40
# A region has this many segments, and lies in this share of the pictures.
_LEAST_SEGMENTS, _LEAST_SHARE = 5, 0.3
_REGIONS_KEPT, _EXAMPLES, _RANDOM_TRIALS = 3, 6, 2
_BATCH = 16


@dataclass(frozen=True)
class Model:
    """A bundle in two steps: pictures to features, and features to logits."""

    features: Callable[[Pixels], Floats]
    logits: Callable[[Floats], Floats]


class Found(NamedTuple):
    """A region, and its most typical segments, each within its picture."""

    region: Region
    examples: list[Pixels]


class _Segment(NamedTuple):
    picture: int
    mask: Flags


def regions_of_class(
    model: Model, pictures: Pixels, label: int, name: str, own: TrueClassLogits
) -> list[Found]:
    """Finds the regions that recur in one class's `pictures`, those that it needs most first."""
    segments = [_Segment(at, mask) for at, each in enumerate(pictures) for mask in _masks(each)]
    starts = track(
        range(0, len(segments), _BATCH), f"Regions of {name}", -(-len(segments) // _BATCH)
    )
    batches = (segments[start : start + _BATCH] for start in starts)
    h = np.concatenate(
        [
            model.features(np.stack([_patch(pictures[s.picture], s.mask) for s in b]))
            for b in batches
        ]
    )
    clusters = list(_clusters(h, np.array([each.picture for each in segments]), len(pictures)))

    def scores(batch: Pixels) -> Floats:
        logits = model.logits(model.features(batch))
        lead: Floats = logits[:, label] - logits.mean(axis=1)
        return lead

    before, random = scores(pictures), np.random.default_rng(0)

    def cost(greyed: Sequence[_Segment]) -> float:
        touched, changed = sorted({each.picture for each in greyed}), pictures.copy()
        for each in greyed:
            changed[each.picture][each.mask] = _GREY
        return float((before[touched] - scores(changed[touched])).mean())

    costs = [cost([segments[at] for at in members]) for members in clusters]
    found = []
    for at in np.argsort(costs)[::-1][:_REGIONS_KEPT]:
        members = [segments[each] for each in clusters[at]]
        is_member = np.isin(np.arange(len(h)), clusters[at]).astype(np.float32)
        score = tcav(h, is_member[:, None], own, model.logits(h[:1]).shape[1]).score[0, label]
        elsewhere = [cost(_moved(members, random)) for _ in range(_RANDOM_TRIALS)]
        in_pictures = {each.picture: each for each in reversed(members)}
        region = Region(
            label=name,
            segments=len(members),
            share=len(in_pictures) / len(pictures),
            tcav=None if np.isnan(score) else float(score),
            effect=costs[at],
            random_effect=float(np.mean(elsewhere)),
        )
        shown = [each for each in members if in_pictures[each.picture] is each][:_EXAMPLES]
        found.append(Found(region, [_highlighted(pictures[s.picture], s.mask) for s in shown]))
    return found


def _masks(picture: Pixels) -> list[Flags]:
    """Cuts a picture at several scales, and keeps each segment that no coarser one repeats."""
    kept: list[Flags] = []
    for count in _SEGMENTS:
        numbers, coarser = slic(picture, count, _COMPACTNESS, sigma=1, start_label=0), list(kept)
        sizes = np.bincount(numbers.ravel())
        is_new = sizes > 0
        for mask in coarser:
            shared = np.bincount(numbers[mask], minlength=len(sizes))
            is_new &= shared <= _SAME_SEGMENT * (sizes + mask.sum() - shared)
        kept += [numbers == number for number in np.flatnonzero(is_new)]
    return kept


def _patch(picture: Pixels, mask: Flags) -> Pixels:
    """The segment alone on grey, enlarged to the picture's size."""
    rows, columns = np.nonzero(mask)
    alone = np.where(mask[..., None], picture, np.uint8(_GREY))
    crop = alone[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    return np.asarray(Image.fromarray(crop).resize(mask.shape[::-1], Image.Resampling.BICUBIC))


def _clusters(h: Floats, pictures: Indices, count: int) -> Iterator[Indices]:
    """Yields the most central segments of each cluster that recurs."""
    method = KMeans(min(_CLUSTERS, len(h) // _SEGMENTS_PER_CLUSTER + 1), n_init=1, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # Fewer distinct segments than clusters.
        distances = method.fit_transform(h)
    for cluster in range(distances.shape[1]):
        members = np.flatnonzero(method.labels_ == cluster)
        members = members[distances[members, cluster].argsort()][:_CENTRAL]
        if len(members) >= _LEAST_SEGMENTS and len({*pictures[members]}) >= _LEAST_SHARE * count:
            yield members


def _moved(segments: Sequence[_Segment], random: np.random.Generator) -> list[_Segment]:
    """The same shapes at a random place of each picture, so that as much of it is greyed."""
    shifts = {each.picture: random.integers(each.mask.shape) for each in segments}
    return [_Segment(at, np.roll(mask, shifts[at], axis=(0, 1))) for at, mask in segments]


def _highlighted(picture: Pixels, mask: Flags) -> Pixels:
    return np.where(mask[..., None], picture, picture // 3).astype(np.uint8)
