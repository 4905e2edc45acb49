"""`conceptserve data suggest`, `data merge`, `data name` and `data caption`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from conceptserve_cli._common import Data, Encoding, option, optional, switch

_Run = Annotated[Path, Argument(metavar="RUN", help="A finished training run.")]
_NewData = Annotated[Path, option("DATA", "The data folder to write: new, or empty.")]
_CAPTIONER = "HuggingFaceTB/SmolVLM-256M-Instruct"
_PROMPT = "Describe the appearance of the main subject."


def suggest_command(
    run: _Run,
    data: Data,
    count: Annotated[int, option("N", "How many rows.", min=1, max=5000)],
    out: Path | None = optional("FOLDER", "Also write them there, for the desk or a spreadsheet."),
    seed: int = optional("N", "Draws the rows that are compared.", default=0, min=0, max=2**32 - 1),
    as_json: bool = switch("--json", "Print one JSON object."),
    encoding: Encoding = None,
) -> None:
    """Say which training rows to label next: those that would teach the concepts most."""
    from conceptserve_dataio._labelling import write_worklist
    from conceptserve_runtime._common import require_new_folder
    from conceptserve_studies._label import suggest_rows
    from conceptserve_train import load_run

    if out:
        require_new_folder(out)
    rows, chosen, unlabelled = suggest_rows(
        load_run(run), data, count, seed=seed, encoding=encoding
    )
    if out and rows:
        write_worklist(chosen, out)
    if as_json:
        print(json.dumps({"rows": rows, "unlabelled": unlabelled}))
        return
    if not rows:
        print("Every training row has its concept labels.")
        return
    print(f"Label these {len(rows)} of the {unlabelled:,} training rows that lack labels:")
    inputs = [*chosen._files, *(" ".join(t.split())[:60] for t in chosen.texts)]
    for at, number in enumerate(chosen._table.columns[0].row_numbers[rows]):
        print(f"  row {number:<7} {inputs[at] if inputs else ''}".rstrip())
    if out:
        print(
            f"Wrote {out}. Drop it on the review desk, or fill in its labels.csv. "
            "Then run `conceptserve data merge`."
        )


def merge_command(
    run: _Run,
    data: Data,
    answers: Annotated[
        list[Path],
        Argument(
            metavar="ANSWERS...",
            help="The filled-in folder of `data suggest`, the desk's CSV, or a `cases export`.",
        ),
    ],
    out: _NewData,
    encoding: Encoding = None,
) -> None:
    """Write a copy of a data folder's table with the concepts that were labelled since."""
    from conceptserve_dataio._labelling import merge_answers
    from conceptserve_studies._label import read_for_run
    from conceptserve_train._runs import read_record

    record = read_record(run)
    encoding = encoding or record.config.encoding
    merged = merge_answers(read_for_run(record, data, encoding), answers, out, encoding)
    print(f"Wrote {out}, with the concepts of {merged.rows} row(s) filled in. Train on it.")
    if merged.replaced:
        print(f"{merged.replaced} cell(s) held another value in {data}, and now hold the answer.")
    if merged.other_labels:
        print(f"{merged.other_labels} answer(s) have another label. The labels of {data} are kept.")


def name_command(
    run: _Run,
    data: Data,
    out: _NewData,
    names: Path | None = optional("FILE", "A table of concept and name. Default: RUN/names.csv."),
    encoding: Encoding = None,
) -> None:
    """Turn discovered concepts into ordinary ones, under the names that you gave them."""
    from conceptserve_studies._label import NAMES_FILE, name_concepts
    from conceptserve_train import load_run

    named = name_concepts(load_run(run), data, names or run / NAMES_FILE, out, encoding)
    for given, concepts in named.items():
        print(f"  {given}: {' or '.join(concepts)}")
    print(
        f"Wrote {out}. Train any family on it. Its new columns are model-labelled, and empty in "
        "the test split: label some test rows yourself to measure them."
    )


def caption_command(
    data: Data,
    out: _NewData,
    captioner: str = optional("NAME", "A Hugging Face name, or a folder.", default=_CAPTIONER),
    prompt: str = optional("TEXT", "What it is asked about each picture.", default=_PROMPT),
    tune: bool = switch("--tune", "First train the captioner to say what tells the classes apart."),
    encoding: Encoding = None,
) -> None:
    """Write a copy of a data folder with a sentence in place of each picture.

    A model trained on the copy is an Explanation Bottleneck. Its bundle takes pictures, and reads
    the label from the captioner's sentence alone.
    """
    from conceptserve_studies._label import caption_folder

    sentences = caption_folder(data, out, captioner, prompt, encoding, tune=tune)
    print(f"Wrote {out}: {len(sentences):,} sentences, of which {len({*sentences}):,} differ.")
    print(*(f"  {each}" for each in sentences[:: len(sentences) // 4 + 1]), sep="\n")
    print(
        "They are model-written, so read some. Then train on it, with --discover N if it has no "
        "concepts."
    )
