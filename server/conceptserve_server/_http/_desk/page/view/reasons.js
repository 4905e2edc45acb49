// Why the model decided as it did, and what would change its mind.

import { probabilitiesOf } from "../work/model.js";
import { percent, statement, statements } from "../work/wording.js";
import { button, byId, element, fill, press, say, setShare, show } from "./dom.js";

const SENTENCES_SHOWN = 5;
const TARGETS_SHOWN = 4;
// Below this, a value is only "probably" so.
const SURE = 0.8;

/** Each concept's value with what it adds to a class, strongest first. An exclusive group has one value. */
function findingsOf(model, answer, contributions) {
  const probabilities = probabilitiesOf(answer.concepts);
  const added = new Map(model.concepts.map((name, at) => [name, contributions[at]]));
  const findings = model.groups.flatMap(({ concepts, exclusive }) => {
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
  return findings.filter(({ weight }) => weight).sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight));
}

function drawWhy({ model, answer, decision }) {
  const explained =
    answer?.mode !== "MODE_CORRECTIONS_ONLY" && answer?.explanation?.classes.find(({ name }) => name === decision);
  const literals = decision ? answer.rule.map(({ concept, present }) => [concept, present]) : [];
  show("why", explained || literals.length);
  say("why-title", answer?.overruled ? `What the model alone makes of ${decision}` : `Why ${decision}`);
  say("rule", literals.length && `The rule for ${answer.label}: ${statements(literals)}.`);
  const findings = explained ? findingsOf(model, answer, explained.contributions).slice(0, SENTENCES_SHOWN) : [];
  const sentence = ({ said, sureness, weight }) => {
    const text = `${statement(said, sureness >= SURE)}: speaks ${weight > 0 ? "for" : "against"} ${decision}`;
    const row = element("li", weight > 0 ? "bar" : "bar against", text);
    setShare(row, Math.abs(weight / findings[0].weight));
    return row;
  };
  byId("sentences").replaceChildren(...findings.map(sentence));
  say(
    "bypass",
    explained?.bypassShare >= 0.005 && `${percent(explained.bypassShare)} of the score rests on no concept.`,
  );
}

function outcomeOf(review) {
  const { target, value, problem } = review.whatIf;
  const paragraph = (text, className = "") => element("p", className, text);
  if (problem) return [paragraph(problem.message, "problem")];
  if (!value) return [paragraph("Searching…", "note")];
  if (!value.found) return [paragraph(`No changes were found that would make it ${target}.`)];
  // The search looks for the most probable class, which a threshold can overrule.
  const caveat = value.decision === target ? "" : ` The decision stays ${value.decision}, because of its threshold.`;
  if (!value.corrections.length) return [paragraph(`${target} is already the most probable.${caveat}`)];
  const apply = () => {
    review.apply(value.corrections);
    byId("confirm").focus({ preventScroll: true });
  };
  const outcome = caveat ? `${target} would be the most probable` : `It would be ${target}`;
  return [
    paragraph(`${outcome} if you state: ${statements(value.corrections)}.${caveat}`),
    button("", apply, "Apply these changes"),
  ];
}

export function reasonsView(desk) {
  return (review) => {
    const { answer, decision, whatIf, item, model } = review;
    byId("reasons").setAttribute("aria-busy", review.isBusy);
    drawWhy(review);
    show("what-if", decision);
    const others = decision ? answer.classes.filter(({ name }) => name !== decision) : [];
    const likeliest = others
      .sort((a, b) => b.probability - a.probability)
      .slice(0, TARGETS_SHOWN)
      .map(({ name }) => name);
    const targets = model.classes.filter((name) => likeliest.includes(name) || name === whatIf?.target);
    fill("targets", targets, () => targets.map((name) => button("", () => desk.review.askWhatIf(name), name)));
    targets.forEach((name, at) => press(byId("targets").children[at], name === whatIf?.target));
    fill("found", [item.id, whatIf], () => (whatIf ? outcomeOf(review) : []));
  };
}
