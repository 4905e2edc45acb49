// The model's decision, and whether a person should make it instead.

import { can, reasonsOf } from "../work/model.js";
import { listed, percent, plain, referral, short } from "../work/wording.js";
import { byId, onClick, say, show, told } from "./dom.js";

const EMPTY = {
  corrections_only: "No answer yet. In this mode only your corrections count, so state a concept.",
  empty_row: "No answer: the row has no values. Fill some in, or state a concept.",
};

const DOUBTS_SHOWN = 3;

function uncertaintyOf({ concepts, conceptUncertainty = [], classUncertainty }) {
  const open = concepts.map(({ name }, at) => [plain(name), conceptUncertainty[at]]).filter(([, size]) => size > 0);
  const most = open.sort((one, other) => other[1] - one[1]).slice(0, DOUBTS_SHOWN);
  const names = listed(most.map(([name]) => name));
  return most.length && `Uncertainty: ${short(classUncertainty)}. It is highest for ${names}.`;
}

function remarksOn({ answer, decision, model, task, item, corrections, note }) {
  const first = item.first?.decision;
  return [
    task.remark(model, answer, decision),
    corrections.length && first && first !== decision && `Before your corrections: ${task.spoken(first)}.`,
    answer.overruled && "The model alone would give another label.",
    answer.likelyMistake && "The model got similar cases wrong in validation, so check its concepts.",
    uncertaintyOf(answer),
    corrections.length && answer.mode === "MODE_GUARDED" && `Trust in the model: ${percent(answer.trust)}.`,
    answer.missing.length && `The model filled in ${listed(answer.missing, 8)}.`,
    note,
  ];
}

function whyNone({ model, item, emptiness, problem }) {
  if (item.draft && model.text) return "No answer for this text yet. Press Ctrl and Enter to get it.";
  if (item.draft) return "No answer for this row yet. Press Enter in any field to get it.";
  if (item.problem)
    return item.problem.feature ? `No answer: check ${item.problem.feature}.` : "No answer for this case.";
  return problem ? "No answer just now. Your corrections are kept." : EMPTY[emptiness];
}

export function answerView(desk) {
  byId("mode").addEventListener("change", ({ target }) => desk.setMode(target.value));
  onClick("retry", () => desk.review.load());

  return (review) => {
    const { answer, decision, model, task, problem, item } = review;
    show("mode", can(model, "guard"));
    byId("mode").value = review.mode;
    byId("verdict").setAttribute("aria-busy", review.isBusy);
    show("headline", decision);
    say("decision", decision && task.spoken(decision));
    byId("decision").classList.toggle("long", byId("decision").textContent.length > 30);
    say("sureness", decision && task.detail(model, task.certainty(model, answer, decision)));
    say("no-answer", !decision && whyNone(review));
    const reasons = decision ? reasonsOf(answer) : [];
    say("refer", reasons.length && referral(reasons, answer, model));
    say("remarks", decision && remarksOn(review).filter(Boolean).join(" "));
    say("answer-problem", !item.problem && told(problem));
    show("retry", problem && !problem.passing && !problem.feature);
  };
}
