"""The backbone modules, and building one by its timm or torchvision name."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from conceptserve_runtime._common import InvalidInputError, PreconditionError, quoted, suggestion
from conceptserve_train._config import TrainConfig
from ._weights import load_weights, read_weights

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A few of a float32's last digits; and what float64 arithmetic leaves in place of 0.
_ROUNDING, _TINY = 4 * torch.finfo(torch.float32).eps, 1e-15
# timm's name, and torchvision's.
_POSITIONS = ("pos_embed", "encoder.pos_embedding")


class Standardise(nn.Module):
    """Subtracts a mean and divides by a spread, along the last axis. The identity until fitted."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean: Tensor = nn.Buffer(torch.zeros(width))
        self.std: Tensor = nn.Buffer(torch.ones(width))

    def fit(self, rows: Tensor, *, per_column: bool = True) -> None:
        """Fits to rows, ignoring NaN. A column that varies only by rounding is scaled by size."""
        mean = rows.double().nanmean(dim=0).nan_to_num(0)
        variance = (rows.double() - mean).square().nanmean(dim=0).nan_to_num(0)
        std = (variance if per_column else variance.mean().expand_as(variance)).sqrt()
        varies = std > (_ROUNDING * mean.abs()).clamp(min=_TINY)
        self.mean = mean.float()
        self.std = torch.where(varies, std, mean.abs().clamp(min=1)).float()

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class ImageBackbone(nn.Module):
    """A backbone for uint8 images. `net` gets float [N, 3, H, W]: in [0, 1], then normalised."""

    def __init__(
        self, net: nn.Module, mean: Sequence[float] = (0,) * 3, std: Sequence[float] = (1,) * 3
    ) -> None:
        super().__init__()
        self.net = net
        self.normalise = Standardise(3)
        self.normalise.mean = 255 * torch.tensor(mean, dtype=torch.float32)
        self.normalise.std = 255 * torch.tensor(std, dtype=torch.float32)

    def forward(self, image: Tensor) -> Tensor:
        """Turns images [N, H, W, 3] into features [N, width]."""
        # By whole rows: ONNX Runtime is ten times slower at broadcasting over three channels.
        _, height, width, _ = image.shape
        mean, std = self.normalise.mean.repeat(width), self.normalise.std.repeat(width)
        rows = (image.flatten(2).float() - mean) / std
        h: Tensor = self.net(rows.reshape(-1, height, width, 3).permute(0, 3, 1, 2))
        return h.flatten(1)


class TableBackbone(nn.Module):
    """A backbone for table rows. `net` gets the columns standardised."""

    def __init__(self, net: nn.Module, features: int) -> None:
        super().__init__()
        self.net = net
        self.normalise = Standardise(features)

    def fit(self, rows: Tensor) -> None:
        """Takes its scales from the training rows, before training starts."""
        self.normalise.fit(rows)

    def forward(self, features: Tensor) -> Tensor:
        """Turns rows [N, F] into features [N, width]."""
        h: Tensor = self.net(self.scaled(features))
        return h.flatten(1)

    def scaled(self, features: Tensor) -> Tensor:
        """Returns what `net` gets. It ends in its only division, where fp16 export cuts it."""
        x: Tensor = self.normalise(features)
        return x


def mlp(sizes: Sequence[int]) -> nn.Sequential:
    """Linear layers of these sizes, each followed by a leaky ReLU."""
    return nn.Sequential(
        *(layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.LeakyReLU()))
    )


def named_backbone(config: TrainConfig, *, with_weights: bool) -> ImageBackbone:
    """Builds `config.backbone` without its classifier. Downloads only if `with_weights`."""
    library, _, name = config.backbone.rpartition("/")
    download = with_weights and config.pretrained and config.weights is None
    build = {"": _timm, "timm": _timm, "torchvision": _torchvision}.get(library)
    if build is None:
        raise InvalidInputError(
            f"The backbone {quoted(config.backbone)} is neither timm/NAME nor torchvision/NAME, "
            "nor hf/NAME, nor a file.",
            reason="UNKNOWN_BACKBONE",
        )
    try:
        backbone = build(name, download, config.image_size)
    except InvalidInputError:
        raise
    except Exception as error:  # The hubs' clients raise many kinds.
        raise PreconditionError(
            f"The backbone {config.backbone!r} cannot be loaded: "
            f"{first_line(error) or repr(error)} "
            "Without a network, give its weights with --weights FILE, or use --no-pretrained.",
            reason="BACKBONE_UNAVAILABLE",
        ) from error
    if with_weights and config.weights:
        source = f"{config.weights}, read as {config.backbone} (--backbone names another),"
        tensors = with_positions_for(backbone.net, read_weights(config.weights))
        load_weights(backbone.net, tensors, source)
    return backbone


def named_classifier(name: str, weights: Path) -> nn.Module:
    """A whole timm or torchvision classifier, with as many classes as its weights have."""
    import timm
    from torchvision import models

    tensors, (library, _, architecture) = read_weights(weights), name.rpartition("/")
    if library == "torchvision":
        _require_known(architecture, models.list_models(models), library)
        net: nn.Module = models.get_model(architecture)
    else:
        _require_known(architecture.partition(".")[0], timm.list_models(), "timm")
        net = timm.create_model(architecture)
    layers = [(path, m) for path, m in net.named_modules() if isinstance(m, nn.Linear)]
    for path, layer in layers[-1:]:
        classes = len(tensors.get(f"{path}.weight", layer.weight))
        net.set_submodule(path, nn.Linear(layer.in_features, classes))
    load_weights(net, tensors, f"{weights}, read as {name},")
    return net


def default_image_size(backbone: ImageBackbone, *, frozen: bool) -> int:
    """Returns 128, which fine-tunes three times faster than 224, or a frozen backbone's size."""
    card = getattr(backbone.net, "pretrained_cfg", {})
    fixed = getattr(backbone.net, "image_size", None)
    if isinstance(fixed, int):
        return fixed
    return card.get("input_size", [224])[-1] if frozen or card.get("fixed_input_size") else 128


def _timm(name: str, download: bool, side: int | None) -> ImageBackbone:
    import timm

    _require_known(name.partition(".")[0], timm.list_models(), "timm")
    net = timm.create_model(name, pretrained=download, num_classes=0)
    card = getattr(net, "pretrained_cfg", {})
    if side and card.get("fixed_input_size") and not takes_size(net, side):
        require_whole_patches(getattr(getattr(net, "patch_embed", None), "patch_size", 1), side)
        net = timm.create_model(name, pretrained=download, num_classes=0, img_size=side)
    return ImageBackbone(net, card.get("mean", _IMAGENET_MEAN), card.get("std", _IMAGENET_STD))


def _torchvision(name: str, download: bool, side: int | None) -> ImageBackbone:
    from torchvision import models

    _require_known(name, models.list_models(models), "torchvision")
    net = models.get_model(name, weights="DEFAULT" if download else None)
    if side and isinstance(net, models.VisionTransformer) and side != net.image_size:
        require_whole_patches(net.patch_size, side)
        tensors, net = net.state_dict(), models.get_model(name, image_size=side)
        net.load_state_dict(with_positions_for(net, tensors))
    if hasattr(net, "aux_logits"):
        # GoogLeNet and Inception: build them alike with and without weights, with one output.
        net.aux_logits, net.transform_input = False, True
        for auxiliary in {"aux1", "aux2", "AuxLogits"} & dict(net.named_children()).keys():
            setattr(net, auxiliary, None)
    linear = [path for path, module in net.named_modules() if isinstance(module, nn.Linear)]
    if linear:
        net.set_submodule(linear[-1], nn.Identity())
    return ImageBackbone(net, _IMAGENET_MEAN, _IMAGENET_STD)


def _require_known(name: str, known: Sequence[str], library: str) -> None:
    if name not in known:
        raise InvalidInputError(
            f"{library} has no backbone {quoted(name)}. {suggestion(name, known)}".strip(),
            reason="UNKNOWN_BACKBONE",
        )


def first_line(error: BaseException) -> str:
    """Returns the first line of a library's error message, which may go on for pages."""
    return str(error).strip().partition("\n")[0]


@torch.no_grad()
def takes_size(net: nn.Module, side: int) -> bool:
    """Whether a network runs on pictures of that size as it is."""
    try:
        net.eval()(torch.zeros(1, 3, side, side))
    except (AssertionError, RuntimeError, ValueError):
        return False
    return True


def require_whole_patches(patch: int | tuple[int, ...], side: int) -> None:
    """Refuses a size that is no multiple of the patch: the rest would be cut off the picture."""
    if side % (step := patch if isinstance(patch, int) else patch[0]):
        raise InvalidInputError(
            f"The backbone reads patches of {step} pixels, so --image-size must be a multiple of "
            f"{step}, such as {math.ceil(side / step) * step}, and not {side}.",
            reason="BACKBONE_MISMATCH",
        )


def with_positions_for(net: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the weights with their position embeddings resampled to the grid of `net`."""
    fitted, own = dict(tensors), net.state_dict()
    for name in own.keys() & fitted.keys() & {*_POSITIONS}:
        given, wanted = fitted[name].shape, own[name].shape
        if len(given) == len(wanted) == 3 and given[1] != wanted[1]:
            from timm.layers.pos_embed import resample_abs_pos_embed

            grid = math.isqrt(wanted[1])  # The rest are the class token and its like.
            if math.isqrt(patches := given[1] - (wanted[1] - grid**2)) ** 2 == patches:
                fitted[name] = resample_abs_pos_embed(
                    fitted[name], [grid, grid], num_prefix_tokens=wanted[1] - grid**2
                )
    return fitted
