import json

import numpy as np
import pytest
from PIL import Image

from compositor_d2.data.readers import open_dataset


@pytest.mark.parametrize(("left", "expected_areas"), [(14, [200]), (40, [100, 100])])
def test_only_distant_polygons_of_one_annotation_are_separate_parts(tmp_path, left, expected_areas):
    Image.new("RGB", (60, 20)).save(tmp_path / "a.png")
    polygons = [[x, 5, x + 10, 5, x + 10, 15, x, 15] for x in (1, left)]
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": 60, "height": 20}],
        "categories": [{"id": 1, "name": "wheel", "supercategory": "car"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "segmentation": polygons}],
    }
    (tmp_path / "annotations.json").write_text(json.dumps(document))
    dataset = open_dataset(tmp_path)
    maps = dataset.splits["train"][0]["masks"].read(dataset.labels, instances=True)
    part_ids, object_ids = (maps[f"{x}_instances"][maps["parts"] > 0] for x in ("part", "object"))
    assert np.unique(part_ids, return_counts=True)[1].tolist() == expected_areas
    assert len(np.unique(object_ids)) == 1
