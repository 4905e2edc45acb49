// The text under review, with the words behind a concept marked; or the box to type it in.

import { isFetched, isSettled } from "../work/items.js";
import { byId, element, fill, onClick, say, show, told } from "./dom.js";
import { chosenHeat, wantsHeat } from "./heat.js";

// Nearly every word counts a little, and marking them all would show nothing.
const LEAST_MARKED = 0.15;

function marked(text, spans, values, isCut) {
  // The server counts code points, and a string counts an emoji as two.
  const characters = [...text];
  const pieces = [];
  let at = 0;
  const upTo = (end) => characters.slice(at, (at = Math.max(at, end))).join("");
  spans.forEach(({ start, end }, column) => {
    if (values[column] < LEAST_MARKED) return;
    pieces.push(upTo(start), element("mark", "", upTo(end)));
    pieces.at(-1).style.setProperty("--strength", `${100 * values[column]}%`);
  });
  if (isCut) pieces.push(upTo(spans.at(-1).end), element("span", "unread", upTo(characters.length)));
  return [...pieces, upTo(characters.length)];
}

export function textView(desk) {
  const entry = byId("text-entry");
  let [typedFor, wantsFocus] = [null, false];

  entry.addEventListener("input", () => typedFor.edit({ text: entry.value, draft: true, chosen: null }));
  entry.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) byId("row").requestSubmit();
  });
  onClick("edit-text", () => {
    wantsFocus = true;
    desk.review.edit({ draft: true, chosen: null });
  });

  return (review) => {
    const { model, item, input, answer, heat } = review;
    const text = item.text ?? input?.text ?? "";
    const isTyped = Boolean(model.text && item.draft);
    const wasTyped = !entry.hidden && typedFor === review;
    show("text-entry", isTyped);
    show("text", model.text && !isTyped);
    show("edit-text", model.text && !isTyped && !isFetched(item) && !isSettled(item));
    say(
      "cut",
      answer?.truncated && `This text is too long: the model read only its first ${model.text.maxTokens} tokens.`,
    );
    byId("viewer").classList.toggle("captioned", Boolean(model.text && review.hasPicture));
    if (!model.text) return;
    if (isTyped && !wasTyped) {
      [entry.value, typedFor] = [text, review];
      if (wantsFocus || !text) entry.focus();
      wantsFocus = false;
    }
    const map = chosenHeat(review, answer);
    fill("text", [item.id, text, map, answer?.truncated], () =>
      map ? marked(text, heat.value.spans, map.values, answer?.truncated) : [text],
    );
    const isEmpty = map && !map.values.some((value) => value >= LEAST_MARKED);
    const caption = map && `${isEmpty ? "No word speaks" : "The marked words speak"} for ${map.name}`;
    const unmarked = review.hasPicture ? "The model reads only this text, and not the picture" : null;
    const cut = answer?.truncated ? ". The grey ones were not read." : "";
    byId("caption").textContent = map ? caption + cut : unmarked;
    say("picture-problem", told(review.picture?.problem ?? (wantsHeat() && heat?.problem)));
  };
}
