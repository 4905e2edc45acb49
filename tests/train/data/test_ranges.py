"""The table of `--ranges`."""

import pytest

from conceptserve_runtime import ConceptError
from conceptserve_train._data import read_ranges

FEATURES = ("age", "pH", "ward::north")


def ranges_of(text, tmp_path, features=FEATURES):
    (path := tmp_path / "ranges.csv").write_text(text)
    return {name: (r.min, r.max, r.unit) for name, r in read_ranges(path, features, None).items()}


@pytest.mark.parametrize(
    "text",
    [
        "feature,min,max,unit\nage,0,,years\npH,6.5,8,\n",
        "\ufeffLimits;;;\r\nUnit;Max;Feature;Min\r\nyears;; Age ;0\r\n\r\n;8,0;PH;6,5\r\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_limits(text, tmp_path):
    assert ranges_of(text, tmp_path) == {"age": (0, None, "years"), "pH": (6.5, 8, "")}


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("agee,0,120", "row 2.*'agee' is not a numeric feature.*Did you mean 'age'"),
        ("ward,0,1", "'ward' is not a numeric feature"),
        ("age,0,120\nAge,1,2", "row 3.*earlier row"),
        ("age,120,0", "120, is above its max, 0"),
        ("age,zero,120", "'zero' is not a finite number"),
    ],
)
def test_a_wrong_row_is_named(rows, said, tmp_path):
    with pytest.raises(ConceptError, match=said):
        ranges_of(f"feature,min,max\n{rows}\n", tmp_path)


def test_a_model_of_images_has_no_ranges(tmp_path):
    with pytest.raises(ConceptError, match="this model has neither"):
        ranges_of("feature,min,max\nage,0,1\n", tmp_path, ())
