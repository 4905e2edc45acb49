// The open case's id and frame, and why its input was refused.

import { hasWork, isFetched, isOnlyHere, isSettled } from "../work/items.js";
import { ask, byId, onClick, say, show } from "./dom.js";

function explained({ message, reason }) {
  const count = reason === "IMAGE_HAS_SEVERAL_FRAMES" && /\d+/.exec(message)?.[0];
  return count ? `This file has ${count} frames or pages. Choose a frame, from 0 to ${count - 1}.` : message;
}

export function subjectView(desk) {
  const [caseId, frame] = [byId("case-id"), byId("frame")];
  // A field's `change` comes when it loses the focus, by when another case may be open.
  let shown = null;

  caseId.addEventListener("change", () => shown.edit({ caseId: caseId.value.trim() }));
  frame.addEventListener("change", () => {
    if (!frame.value || !frame.reportValidity()) return;
    // What was said of one frame does not hold for the next.
    if (hasWork(shown.item)) desk.addFrame(shown.item, frame.valueAsNumber);
    else shown.edit({ frame: frame.valueAsNumber, text: null });
  });
  onClick("remove", async () => {
    const { item } = shown;
    const warning = "Your work on this case is kept only in this browser, and will be lost.";
    if (!isOnlyHere(item) || (await ask("Remove this case?", warning, ["Remove"])) === 0) desk.remove(item);
  });

  return (review) => {
    const { item } = review;
    if (review !== shown) [caseId.value, frame.value] = [item.caseId, item.frame ?? ""];
    shown = review;
    // The store knows a case by its id and its input.
    caseId.readOnly = isFetched(item) || isSettled(item);
    show("frame-choice", item.frame !== null || item.problem?.reason.includes("FRAME"));
    byId("source").textContent = item.source === item.caseId ? "" : item.source;
    say("input-problem", item.problem && !item.problem.feature && explained(item.problem));
  };
}
