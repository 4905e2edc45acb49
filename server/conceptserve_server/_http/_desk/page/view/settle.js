// The reviewer's label, its confirmation, and any dispute over it.

import { isSending } from "../work/confirming.js";
import { areSame } from "../work/corrections.js";
import { can } from "../work/model.js";
import { moment, statements } from "../work/wording.js";
import { button, element, enable, fill, onClick, say, show, told } from "./dom.js";

const agrees = (given, { task, label, corrections }) =>
  task.isSame(given.label, label) && areSame(given.corrections, corrections);

function account({ reviewer, label, corrections, time }, verb, { list, model, task }) {
  const who = reviewer ? (reviewer === list.caller.name ? "You" : reviewer) : "Someone";
  const said = corrections.length ? ` (${statements(model, corrections)})` : "";
  return `${who} ${verb} ${task.spoken(label)}${said} on ${moment(time)}.`;
}

function standingOf(review) {
  const {
    list,
    item: { confirmation, dissents, unsent },
  } = review;
  const why = can(list.model, "cases") ? "Your key may not store confirmations" : "This server has no case store";
  const onlyHere = list.stores ? "" : `${why}, so confirmations stay in this browser. Export them to keep them.`;
  if (!confirmation || dissents.length || unsent) return onlyHere;
  const stands = confirmation.isOwn
    ? `You confirmed ${review.task.spoken(confirmation.label)} on ${moment(confirmation.time)}.`
    : account(confirmation, "confirmed", review);
  const place = confirmation.number
    ? "It is in the case store."
    : onlyHere || "It is only in this browser. Confirm again to store it.";
  return `${stands} ${place}${review.label && !agrees(confirmation, review) ? " Your changes are not confirmed." : ""}`;
}

export function settleView(desk) {
  onClick("confirm", () => desk.confirm());
  onClick("previous", () => desk.move(-1));
  onClick("following", () => desk.move(1));

  function disputeOf(review) {
    const {
      task: { spoken },
      label,
      item: { confirmation, dissents },
    } = review;
    const keep = button("", () => desk.settle(confirmation), `Keep ${spoken(confirmation.label)} as confirmed`);
    const replace = () => button("", () => desk.settle(review), `Replace it with my ${spoken(label)}`);
    return [
      element(
        "p",
        "",
        element("strong", "", "Reviewers disagree. "),
        account(confirmation, "confirmed", review),
        " That stands until someone settles this.",
      ),
      ...dissents.map((dissent) => element("p", "", account(dissent, "said", review))),
      element("div", "buttons", keep, label && !agrees(confirmation, review) ? replace() : ""),
    ];
  }

  return (review) => {
    const { item, task, label, corrections } = review;
    const { confirmation, dissents, unsent } = item;
    show("dispute", dissents.length);
    fill("dispute", [item.id, confirmation, dissents, label, corrections], () =>
      dissents.length ? disputeOf(review) : [],
    );
    const isLost = unsent?.problem?.reason === "CASE_NOT_FOUND";
    const cause = isLost
      ? "The store no longer has this case: it may have been erased. To put it back, confirm again."
      : told(unsent?.problem);
    say(
      "confirm-problem",
      cause &&
        `Your confirmation of ${task.spoken(unsent.label)} is kept in this browser, but is not stored yet. ${cause}`,
    );
    say("standing", standingOf(review));
    const verb = confirmation?.isOwn && !task.isSame(confirmation.label, label) ? "Change to" : "Confirm";
    say("confirm-text", isSending(item) ? "Storing…" : label ? `${verb} ${task.spoken(label)}` : "Confirm");
    enable("confirm", review.canConfirm && !isSending(item));
    enable("previous", desk.neighbour(-1));
    enable("following", desk.neighbour(1));
  };
}
