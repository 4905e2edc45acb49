"""Reads an import's config, and says what is wrong with it."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from conceptserve_dataio._tables import open_text
from conceptserve_runtime._common import InvalidInputError, describe_invalid, quoted, suggestion
from ._config import ImportConfig

# The authors' settings that a trained model no longer depends on.
_TRAINING_ONLY = """
    all_intervened_loss_weight batch_size calibration_epochs check_val_every_n_epoch
    concept_loss_weight early_stopping_delta early_stopping_mode early_stopping_monitor
    fixed_embeddings gradient_clip_val horizon_rate include_only_last_trajectory_loss
    initial_concept_embeddings initial_horizon intervention_discount intervention_task_discount
    intervention_task_loss_weight learning_rate lr_scheduler_factor lr_scheduler_patience max_epochs
    max_horizon momentum montecarlo_train_tries num_rollouts num_workers optimizer
    output_interventions output_latent output_uncertainty patience pretrain_model rollout_init_steps
    run_name seed task_class_weights task_loss_weight top_k_accuracy training_intervention_prob
    trials weight_decay weight_loss
"""
# Our name for a key, and the authors', which counts where ours is absent.
_SYNONYMS = {"family": "architecture", "backbone": "c_extractor_arch"}


def read_config(config: str | os.PathLike[str] | Mapping[str, Any]) -> ImportConfig:
    """From a JSON file, or from its content."""
    source = "The config" if isinstance(config, Mapping) else str(config)
    try:
        stated = dict(config) if isinstance(config, Mapping) else _read_json(Path(config))
        return ImportConfig.model_validate(_known_keys(stated))
    except ValidationError as error:
        problem = describe_invalid(error)
    except (json.JSONDecodeError, RecursionError) as error:
        problem = f"it is not valid JSON ({error})"
    except ValueError as error:
        problem = str(error)
    ending = "" if problem.endswith(("?", ".")) else "."
    raise InvalidInputError(f"{source} cannot be used: {problem}{ending}", reason="INVALID_CONFIG")


def _read_json(path: Path) -> dict[str, Any]:
    stated = json.load(open_text(path), object_pairs_hook=_without_repeats)
    if not isinstance(stated, dict):
        raise ValueError("it must be a JSON object")
    return stated


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).items():
        if times > 1:
            raise ValueError(f"the key {quoted(key)} is there twice")
    return dict(pairs)


def _known_keys(stated: dict[str, Any]) -> dict[str, Any]:
    """An unknown key may be a slip, or an option that changes the result, so it is refused."""
    known = [field.alias or name for name, field in ImportConfig.model_fields.items()]
    for key in sorted(stated.keys() - {*known, *_TRAINING_ONLY.split(), *_SYNONYMS.values()}):
        hint = suggestion(key, known, "Delete it if it does not change any answer.")
        raise ValueError(f"the key {quoted(key)} is unknown. {hint}")
    by_synonym = {key: stated[other] for key, other in _SYNONYMS.items() if other in stated}
    return by_synonym | {key: stated[key] for key in known if key in stated}
