"""Stage 2: runs that were trained on the device give the same answers as their bundles."""

from benchmarks.gpu_check.data import colours
from benchmarks.gpu_check.stages import Failed, Setting
from conceptserve_export import export
from conceptserve_runtime import ConceptError
from conceptserve_train import TrainConfig, train


def check(setting: Setting) -> None:
    # A ResNet-18: its convolutions are wide enough for cuDNN to take TF32.
    data = colours(setting.scratch / "medium", 128, side=64)
    config = TrainConfig(accelerator=setting.device, pretrained=False, image_size=64, epochs=3)
    print("| run | largest difference in a logit |\n|---|---|")
    for name, is_frozen in {"frozen": True, "fine-tuned": False}.items():
        folder = setting.scratch / name
        run = train(data, folder / "run", config.model_copy(update={"freeze_backbone": is_frozen}))
        try:
            parity = export(run.path, folder / "bundle").parity
        except ConceptError as error:
            raise Failed(f"the {name} run: {error.message}") from error
        print(f"| {name} | {parity.logit_difference:.2g} |", flush=True)
