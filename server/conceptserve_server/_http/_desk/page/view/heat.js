// Chooses a heat map, for the picture or the text to show.

import { can } from "../work/model.js";
import { taskOf } from "../work/tasks.js";
import { plain } from "../work/wording.js";
import { byId, element, fill, onClick, press, say, show } from "./dom.js";

let isWanted = false;

export const hideHeat = () => (isWanted = false);
export const wantsHeat = () => isWanted;

export function listenToHeat(desk) {
  onClick("show-heat", () => {
    isWanted = !isWanted;
    if (desk.review.heat?.problem) desk.review.askHeat();
    desk.draw();
  });
  byId("heat-of").addEventListener("change", () => desk.draw());
}

/** Draws the controls, and asks for the maps once `isReady`. Returns the chosen one's `name` and `values`, or null. */
export function chosenHeat(review, isReady) {
  const { model, heat, answer, decision } = review;
  const heatOf = byId("heat-of");
  const options = (kind, label) => {
    const choices = model[kind].map((name, at) => new Option(kind === "classes" ? name : plain(name), `${kind} ${at}`));
    return Object.assign(element("optgroup", "", ...choices), { label });
  };
  // The classes of a number are only points on its scale.
  const ofLabels = () =>
    model.task === "number" ? [] : [new Option("The decision", ""), options("classes", "Classes")];
  fill("heat-of", [model.classes, model.concepts], () => [...ofLabels(), options("concepts", "Concepts")]);
  say("heat-word", model.image ? "Heat map" : "Highlights");
  heatOf.ariaLabel = model.image ? "Heat map of" : "Highlights of";
  show("show-heat", can(model, "heat_maps"));
  show("heat-of", isWanted && can(model, "heat_maps"));
  press(byId("show-heat"), isWanted);
  if (!heatOf.hidden && !heat && isReady && review.item.state) review.askHeat();
  const ofDecision = () => ["classes", model.classes.indexOf(decision && taskOf(model).mapped(answer, decision))];
  const [kind, at] = heatOf.value ? heatOf.value.split(" ") : ofDecision();
  const map = isWanted && heat?.value?.[kind][at];
  return map ? { name: kind === "classes" ? map.name : plain(map.name), values: map.values } : null;
}
