"""The draw of new runs, in which a row keeps its split."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_dataio import read_data

TRAIN, VAL, TEST = range(3)


def splits_of(folder, **options):
    return read_data(folder, stable_splits=True, **options)._splits.tolist()


@pytest.mark.parametrize(
    ("header", "row", "features"),
    [
        ("image,label,c", "{n}.png,{label},1", ()),
        ("image,label,subject,c", "{n}.png,{label},P{patient},1", ()),
        ("label,x,ward,c", "{label},{n}.5,north,1", ("x", "ward")),
    ],
)
def test_rows_keep_their_split_when_others_come_and_the_order_changes(
    folder_with, header, row, features
):
    rows = [row.format(n=n, label="ab"[n % 2], patient=n // 3) for n in range(1500)]
    before = splits_of(folder_with(header, *rows[:1000]), features=features)
    shuffled = random.Random(0).sample(rows, len(rows))
    after = dict(
        zip(shuffled, splits_of(folder_with(header, *shuffled), features=features), strict=True)
    )

    assert [after[each] for each in rows[:1000]] == before
    assert [before.count(split) for split in (VAL, TEST)] == pytest.approx([150, 150], abs=45)


def test_a_row_is_known_through_new_columns_concepts_and_spellings(folder_with):
    plain = [f"{'ab'[n % 2]},{n}.50,north,1" for n in range(200)]
    saved = [f"{n};north;{'ab'[n % 2]};{n},5;{n % 2}" for n in range(200)]
    first = splits_of(folder_with("label,x,ward,c", *plain), features=["x", "ward"])
    folder = folder_with("id;Ward;label;x;c", *saved)
    assert splits_of(folder, features=["ward", "x"], ignore=["id"]) == first


def test_rows_with_equal_features_are_spread_over_the_splits(folder_with):
    rows = [f"{'ab'[n % 2]},{n % 2},1" for n in range(1000)]
    splits = splits_of(folder_with("label,x,c", *rows), features=["x"])
    assert [splits.count(split) for split in (VAL, TEST)] == pytest.approx([150, 150], abs=45)
    assert splits_of(folder_with("label,x,c", *rows[:600]), features=["x"]) == splits[:600]


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.integers(0, 10_000), min_size=1, max_size=12, unique=True))
def test_a_small_class_is_in_as_many_splits_as_it_can_be(folder_with, names):
    rows = ["other.png,usual,1", *(f"{name}.png,rare,1" for name in names)]
    splits = splits_of(folder_with("image,label,c", *rows))[1:]
    assert set(splits) == set([TRAIN, VAL, TEST][: len(names)])


def test_a_stated_test_split_is_left_alone(folder_with):
    rows = [f"{n}.png,{'ab'[n % 2]},{'test' if n < 10 else 'train'},1" for n in range(200)]
    splits = splits_of(folder_with("image,label,split,c", *rows))
    assert (set(splits[:10]), set(splits[10:])) == ({TEST}, {TRAIN, VAL})


def test_the_stable_draw_never_changes_between_releases(folder_with):
    pictures = folder_with("image,label,c", *(f"{n}.png,{'ab'[n % 2]},1" for n in range(20)))
    table = folder_with("x,label,c", *(f"{n / 4},{'ab'[n % 2]},1" for n in range(20)))
    assert "".join(map(str, splits_of(pictures))) == "00220100100001000200"
    assert "".join(map(str, splits_of(table, features=["x"]))) == "00120000000100220000"
