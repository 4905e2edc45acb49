"""Shows an answered input to its model's shadow version."""

from functools import partial

from conceptserve_runtime._decision import Engine, Outcome
from conceptserve_runtime._inputs import RawPixels
from conceptserve_server._models import ServedModel, Shadow
from conceptserve_server._stores import CaseInput
from ._service import Service


def show_to_shadow(
    service: Service, shadow: Shadow, live: ServedModel, given: CaseInput, said: Outcome, key: str
) -> None:
    """Has the shadow answer too, and stores both decisions with the case of this key."""
    live_decision = live.engine.task.decision(said)

    def keep(outcome: Outcome) -> None:
        if service.cases:
            service.cases.keep_shadow_answer(
                {
                    "key": key,
                    "digest": shadow.engine.manifest.digest,
                    "version": shadow.version,
                    "decision": shadow.engine.task.decision(outcome),
                    "refer": bool(outcome.refer_reasons),
                    "live_version": live.version,
                    "live_decision": live_decision,
                    "live_refer": bool(said.refer_reasons),
                }
            )

    image = given.image.array() if isinstance(given.image, RawPixels) else given.image
    prepare = partial(Engine.prepare, image=image, features=given.features, frame=given.frame)
    shadow.compare(prepare, live_decision, lambda: service.calls.inputs.requests, keep)
