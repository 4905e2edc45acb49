// The fields for what a CSV or NumPy recording may not say of itself: its rate, unit and channels.

import { isFetched, isSettled } from "../work/items.js";
import { short } from "../work/wording.js";
import { byId, say, show } from "./dom.js";

const PARTS = ["rate", "unit", "channels"];

function assumed({ rate, units, channels }) {
  const unit = [...new Set(units.filter(Boolean))].join(", ");
  const parts = [rate && `${short(rate)} Hz`, unit, `the order ${channels.join(", ")}`];
  return `What neither the file nor these fields say is taken to be the model's: ${parts.filter(Boolean).join("; ")}.`;
}

export function recordingView(desk) {
  const fieldOf = (part) => byId(`recording-${part}`);
  // A field's `change` comes when it loses the focus, by when another case may be open.
  let drawn = {};

  for (const part of PARTS) {
    fieldOf(part).addEventListener("change", () => {
      const described = Object.fromEntries(PARTS.map((each) => [each, fieldOf(each).value.trim()]));
      drawn.review.edit({ described, chosen: null });
    });
  }

  return (review) => {
    const { item, model, input } = review;
    const stored = isFetched(item) ? input?.signal : null;
    const isStated = stored && (stored.rate || stored.unit || stored.channels.length);
    const described = isStated ? { ...stored, channels: stored.channels.join(", ") } : item.described;
    show("recording", described);
    if (described && (drawn.review !== review || drawn.stored !== stored))
      for (const part of PARTS) fieldOf(part).value = described[part] ?? "";
    drawn = { review, stored };
    if (!described) return;
    for (const part of PARTS) fieldOf(part).readOnly = isFetched(item) || isSettled(item);
    say("recording-note", model.signal && assumed(model.signal));
  };
}
