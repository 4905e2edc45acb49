// Why the model decided as it did, and what would change its mind.

import { measureOf } from "../work/corrections.js";
import { doubtOf, probabilitiesOf } from "../work/model.js";
import { percent, statement, statements } from "../work/wording.js";
import { button, byId, element, fill, press, say, setShare, show } from "./dom.js";

const SENTENCES_SHOWN = 5;
// Below this, a value is only "probably" so.
const SURE = 0.8;

/** Each concept's value with what it adds to a class. An exclusive group has one value. */
function findingsOf({ model, answer, corrections }, { name: subject, contributions }) {
  const probabilities = probabilitiesOf(answer.concepts);
  const added = new Map(model.concepts.map((name, at) => [name, contributions[at]]));
  const findings = model.groups.flatMap(({ concepts, exclusive }) => {
    if (measureOf(model, concepts[0])) {
      const [name] = concepts;
      const stated = corrections.find(([each, value]) => each === name && typeof value === "number");
      return { said: stated ?? [name, probabilities.get(name)], sureness: stated ? 1 : 0, weight: added.get(name) };
    }
    if (!exclusive) {
      const valueOf = (name) => probabilities.get(name) > 0.5;
      return concepts.map((name) => ({
        said: [name, valueOf(name)],
        sureness: 0.5 + Math.abs(probabilities.get(name) - 0.5),
        weight: added.get(name),
      }));
    }
    const name = concepts.reduce((best, each) => (probabilities.get(each) > probabilities.get(best) ? each : best));
    return {
      said: [name, true],
      sureness: probabilities.get(name),
      weight: concepts.reduce((sum, each) => sum + added.get(each), 0),
    };
  });
  return findings.filter(({ weight }) => weight).map((finding) => ({ ...finding, subject }));
}

function drawWhy(review) {
  const { model, task, answer, decision } = review;
  const isOfModel = decision && answer.mode !== "MODE_CORRECTIONS_ONLY";
  const explained = isOfModel ? task.shown(answer.explanation?.classes ?? [], decision) : [];
  const literals = decision ? answer.rule.map(({ concept, present }) => [concept, present]) : [];
  show("why", explained.length || literals.length);
  const spoken = decision && task.spoken(decision);
  say("why-title", answer?.overruled ? `What the model alone makes of ${spoken}` : `Why ${spoken}`);
  say("rule", literals.length && `The rule for ${answer.label}: ${statements(model, literals)}.`);
  const strongest = (explanation) =>
    findingsOf(review, explanation)
      .sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight))
      .slice(0, Math.ceil(SENTENCES_SHOWN / explained.length));
  const findings = explained.flatMap(strongest);
  const most = Math.max(...findings.map(({ weight }) => Math.abs(weight)));
  const sentence = ({ said, sureness, weight, subject }) => {
    const doubt = doubtOf(model, said[0]);
    const text = `${statement(model, said, sureness >= SURE)}${doubt ? ` (${doubt})` : ""}: ${task.effect(weight, subject)}`;
    const row = element("li", weight > 0 ? "bar" : "bar against", text);
    setShare(row, Math.abs(weight / most));
    return row;
  };
  byId("sentences").replaceChildren(...findings.map(sentence));
  const bypass = explained.reduce((sum, each) => sum + each.bypassShare, 0) / explained.length;
  say("bypass", bypass >= 0.005 && `${percent(bypass)} of the score rests on no concept.`);
}

function outcomeOf(review) {
  const { model, task, whatIf } = review;
  const { value, problem } = whatIf;
  const target = task.spokenTarget(whatIf.target);
  const paragraph = (text, className = "") => element("p", className, text);
  if (problem) return [paragraph(problem.message, "problem")];
  if (!value) return [paragraph("Searching…", "note")];
  if (!value.found) return [paragraph(`No changes were found that would make it ${target}.`)];
  // The search looks for the most probable class, which a threshold can overrule.
  const isOverruled = task.hasOneClass && value.decision !== target;
  const caveat = isOverruled ? ` The decision stays ${value.decision}, because of its threshold.` : "";
  const already = task.hasOneClass ? `${target} is already the most probable.` : `It is already ${target}.`;
  if (!value.corrections.length) return [paragraph(already + caveat)];
  const apply = () => {
    review.apply(value.corrections);
    byId("confirm").focus({ preventScroll: true });
  };
  const outcome = caveat ? `${target} would be the most probable` : `It would be ${target}`;
  return [
    paragraph(`${outcome} if you state: ${statements(model, value.corrections)}.${caveat}`),
    button("", apply, "Apply these changes"),
    ...(value.proposal.length ? [paragraph(`The model's own proposal: ${statements(model, value.proposal)}.`)] : []),
  ];
}

export function reasonsView(desk) {
  return (review) => {
    const { answer, decision, whatIf, item, model, task } = review;
    byId("reasons").setAttribute("aria-busy", review.isBusy);
    drawWhy(review);
    show("what-if", decision);
    const targets = decision ? task.targets(model, answer, decision, whatIf?.target) : [];
    const choice = (target) => button("", () => desk.review.askWhatIf(target), task.spokenTarget(target));
    fill("targets", targets, () => targets.map(choice));
    targets.forEach((name, at) => press(byId("targets").children[at], name === whatIf?.target));
    fill("found", [item.id, whatIf], () => (whatIf ? outcomeOf(review) : []));
  };
}
