"""Predictions as COCO polygons, which labeling tools import for correction."""

import json
from collections.abc import Iterator
from typing import Any, TextIO

import cv2
import numpy as np

from ..layers.mask_ops import count_label_pairs
from ..structures.label_space import LEVELS, LabelSpace
from .polygons import trace_polygons
from .regions import measure_classes
from .segmentation import Segmentation

# Without instances, an object class is left out of an image where its parts cover it at this IoU:
# readers derive it from the parts, and users would have to correct both.
IMPLIED_OBJECT_IOU = 0.95

Annotation = dict[str, Any]


class CocoWriter:
    """Streams annotations into `file`, so that memory does not grow with a video's polygons."""

    def __init__(self, file: TextIO, labels: LabelSpace, min_score: float = 0) -> None:
        self._file, self._min_score = file, min_score
        self._images: list[dict[str, Any]] = []
        self._annotation_count = 0
        self._category_ids: dict[tuple[str, int], int] = {}
        categories: list[dict[str, Any]] = []
        for level in LEVELS:
            for index, name in enumerate(labels[level].names):
                if index != labels[level].background:
                    # Ids start at 1: CVAT reads category 0 as no label.
                    category_id = self._category_ids[level, index] = len(categories) + 1
                    parent = name if level == "objects" else _get_parent_name(index, labels)
                    categories.append({"id": category_id, "name": name, "supercategory": parent})
        # pycocotools needs "info" to load results against this file.
        file.write(f'{{"info": {{}}, "categories": {json.dumps(categories)},\n"annotations": [')

    def build_annotations(self, result: Segmentation) -> list[Annotation]:
        """Trace one result, with ids that start at 1. Threads may call this concurrently."""
        annotations: list[Annotation] = []
        object_ids = {}
        for level in reversed(result.maps):
            instances = (result.instance_sets or {}).get(level)
            if instances is None:
                for index, polygon, score in _trace_classes(result, level):
                    if score >= self._min_score:
                        self._append(annotations, level, index, [polygon], score)
                continue
            for row, (x0, y0, x1, y1) in enumerate(instances.boxes):
                mask = instances.ids[y0:y1, x0:x1] == row + 1
                if polygons := trace_polygons(mask, (x0, y0), instances.ids.size):
                    index, score = instances.classes[row], instances.scores[row]
                    self._append(annotations, level, index, polygons, score)
                    if level == "objects":
                        object_ids[row] = len(annotations)
                    elif instances.parents[row] in object_ids:
                        annotations[-1]["parent_id"] = object_ids[instances.parents[row]]
        return annotations

    def add(self, file_name: str, size: tuple[int, ...], annotations: list[Annotation]) -> None:
        """Write an image of (height, width) with the result of `build_annotations`."""
        image_id, offset = len(self._images) + 1, self._annotation_count
        image = {"id": image_id, "file_name": file_name, "height": size[0], "width": size[1]}
        self._images.append(image)
        for annotation in annotations:
            ids = {key: annotation[key] + offset for key in {"id", "parent_id"} & set(annotation)}
            separator = ",\n" if self._annotation_count else "\n"
            self._file.write(separator + json.dumps(annotation | ids | {"image_id": image_id}))
            self._annotation_count += 1

    def finish(self) -> None:
        images = sorted(self._images, key=lambda image: image["file_name"])
        self._file.write(f'],\n"images": {json.dumps(images)}}}\n')

    def _append(
        self,
        annotations: list[Annotation],
        level: str,
        index: int,
        polygons: list[np.ndarray],
        score: float,
    ) -> None:
        vertices = np.vstack(polygons)
        annotations.append(
            {
                "id": len(annotations) + 1,
                "category_id": self._category_ids[level, index],
                "score": round(float(score), 4),
                "area": sum(map(cv2.contourArea, polygons)),
                "bbox": [*vertices.min(0).tolist(), *np.ptp(vertices, axis=0).tolist()],
                "iscrowd": 0,
                "segmentation": [polygon.ravel().tolist() for polygon in polygons],
            }
        )


def _get_parent_name(part: int, labels: LabelSpace) -> str:
    """The object or group in a part's name. Both that and the part's own name may contain "/"."""
    name = labels.parts.names[part]
    parent = labels.objects.names[labels.part_to_object[part]]
    return parent if name.startswith(f"{parent}/") else name.partition("/")[0]


def _trace_classes(result: Segmentation, level: str) -> Iterator[tuple[int, np.ndarray, float]]:
    """Yield the class id, polygon and mean confidence of each connected region."""
    label_map, confidence = result.maps[level], result.confidence[level]
    implied = _find_implied_objects(result) if level == "objects" else set()
    for index, _, _, box in measure_classes(label_map, confidence, result.labels[level]):
        if index in implied:
            continue
        x0, y0, x1, y1 = box
        for polygon in trace_polygons(label_map[y0:y1, x0:x1] == index, (x0, y0), label_map.size):
            (left, top), (right, bottom) = polygon.min(0), polygon.max(0)
            window = np.s_[top:bottom, left:right]
            mask = np.zeros(label_map[window].shape, np.uint8)
            cv2.fillPoly(mask, [polygon - polygon.min(0)], (1,))
            mask &= label_map[window] == index
            yield index, polygon, cv2.mean(confidence[window], mask)[0]


def _find_implied_objects(result: Segmentation) -> set[int]:
    """The object classes whose masks follow from the part map."""
    if result.parts is None or result.objects is None:
        return set()
    labels = result.labels
    counts = len(labels.parts), len(labels.objects)
    areas = count_label_pairs(result.parts, result.objects, counts)
    implied = set()
    for index in np.flatnonzero(areas.sum(0)).tolist():
        own_parts = [part for part, parents in enumerate(labels.parents) if parents == (index,)]
        intersection = areas[own_parts, index].sum()
        union = areas[own_parts].sum() + areas[:, index].sum() - intersection
        if intersection >= IMPLIED_OBJECT_IOU * union:
            implied.add(index)
    return implied
