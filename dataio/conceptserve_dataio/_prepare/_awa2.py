"""Animals with Attributes 2 (Xian et al., 2018), in the groups of the MixCEM paper."""

from pathlib import Path

from ._download import Download, Sample, damaged, draw_splits, find, records

# The other twelve attributes stand alone.
_GROUPS = {
    "colour": "black white blue brown gray orange red yellow",
    "fur_pattern": "patches spots stripes furry hairless toughskin",
    "size": "big small bulbous lean",
    "limb_shape": "flippers hands hooves pads paws longleg longneck",
    "teeth_type": "chewteeth meatteeth buckteeth strainteeth",
    "transport_mechanism": "flys hops swims tunnels walks",
    "speed": "fast slow",
    "strength": "strong weak",
    "movement": "bipedal quadrapedal",
    "activity": "active inactive",
    "diet": "fish meat plankton vegetation insects",
    "feeding_type": "forager grazer hunter scavenger skimmer stalker",
    "general_location": "newworld oldworld arctic",
    "biome": (
        "coastal desert bush plains forest fields jungle mountains ocean ground water tree cave"
    ),
    "fierceness": "fierce timid",
    "social_mode": "group solitary",
}
_INCOMPLETE = "black gray stripes hairless flippers paws plains fierce solitary"


def read_awa2(source: Path) -> Download:
    """Each class is split 60, 20, 20; its images share its attributes."""
    matrix = find(source, "predicate-matrix-binary.txt")
    images = find(source, "JPEGImages")
    grouped = {
        name: f"{group}::{name}" for group, names in _GROUPS.items() for name in names.split()
    }
    columns = {
        name: grouped.get(name, name) for _, name in records(matrix.parent / "predicates.txt")
    }

    samples = []
    classes = records(matrix.parent / "classes.txt")
    for (_, animal), profile in zip(classes, records(matrix), strict=True):
        files = [f"{animal}/{path.name}" for path in sorted((images / animal).glob("[!.]*.jpg"))]
        if not files or len(profile) != len(columns):
            raise damaged(source, f"the images or the attributes of {animal!r} are missing")
        splits = draw_splits(files, {"val": 0.2, "test": 0.2})
        samples += [Sample(file, animal.replace("+", " "), splits[file], profile) for file in files]
    incomplete = [column for name, column in columns.items() if name in _INCOMPLETE.split()]
    return Download(images, list(columns.values()), samples, incomplete)
