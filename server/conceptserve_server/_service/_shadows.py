"""Shows an answered input to its model's shadow version."""

from functools import partial

from conceptserve_runtime._decision import Engine, Mode, Outcome
from conceptserve_server._stores import AnsweredCase
from ._service import Service


def show_to_shadow(service: Service, case: AnsweredCase) -> None:
    """Has the shadow answer too, if the case is drawn, and stores both decisions with the case."""
    live, given, said = case.model, case.given, case.outcome
    shadow = service.models.shadows.get(live.name)
    # The two versions are compared only where each decides alone.
    is_alone = not case.corrections and said.mode is not Mode.CORRECTIONS_ONLY
    if not (shadow and is_alone and shadow.is_drawn()):
        return
    live_decision = live.engine.task.decision(said)

    def keep(outcome: Outcome) -> None:
        if service.cases:
            service.cases.keep_shadow_answer(
                {
                    "key": case.key,
                    "digest": shadow.engine.manifest.digest,
                    "version": shadow.version,
                    "decision": shadow.engine.task.decision(outcome),
                    "refer": bool(outcome.refer_reasons),
                    "live_version": live.version,
                    "live_decision": live_decision,
                    "live_refer": bool(said.refer_reasons),
                }
            )

    prepare = partial(Engine.prepare, **given.keywords())
    shadow.compare(prepare, live_decision, lambda: service.calls.inputs.requests, keep)
