"""Stage 2: runs that were trained on the device give the same answers as their bundles."""

import logging

from benchmarks.gpu_check.data import colours
from benchmarks.gpu_check.stages import Failed, Setting
from conceptserve_export import export
from conceptserve_runtime import ConceptError
from conceptserve_train import TrainConfig, train

_RUNS: dict[str, dict[str, int]] = {
    # A head that has hardly learned would hide TF32 in the cached features.
    "frozen": {"freeze_backbone": True, "epochs": 80, "batch_size": 16},
    "fine-tuned": {"epochs": 3},
}


def check(setting: Setting) -> None:
    # A ResNet-18: its convolutions are wide enough for cuDNN to take TF32.
    data = colours(setting.scratch / "medium", 128, side=64)
    config = TrainConfig(accelerator=setting.device, pretrained=False, image_size=64)
    # Its warnings are about how well these throwaway models have learned.
    logging.getLogger("conceptserve_export").setLevel(logging.ERROR)
    print("| run | largest difference in a logit |\n|---|---|")
    for name, choices in _RUNS.items():
        folder = setting.scratch / name
        run = train(data, folder / "run", config.model_copy(update=choices))
        try:
            parity = export(run.path, folder / "bundle").parity
        except ConceptError as error:
            raise Failed(f"the {name} run: {error.message}") from error
        print(f"| {name} | {parity.logit_difference:.2g} |", flush=True)
