// The reviewer's label, its confirmation, and any dispute over it.

import { isSending } from "../work/confirming.js";
import { areSame } from "../work/corrections.js";
import { can, probabilitiesOf } from "../work/model.js";
import { moment, percent, statements } from "../work/wording.js";
import { button, byId, element, enable, fill, onClick, press, say, setShare, show, told } from "./dom.js";

// Up to this many classes, each has a digit of its own, the same in every case.
const DIGITS = 9;
const LIKELIEST_SHOWN = 5;

const agrees = (given, { label, corrections }) => given.label === label && areSame(given.corrections, corrections);

function account({ reviewer, label, corrections, time }, verb, list) {
  const who = reviewer ? (reviewer === list.caller.name ? "You" : reviewer) : "Someone";
  return `${who} ${verb} ${label}${corrections.length ? ` (${statements(corrections)})` : ""} on ${moment(time)}.`;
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
    ? `You confirmed ${confirmation.label} on ${moment(confirmation.time)}.`
    : account(confirmation, "confirmed", list);
  const place = confirmation.number
    ? "It is in the case store."
    : onlyHere || "It is only in this browser. Confirm again to store it.";
  return `${stands} ${place}${review.label && !agrees(confirmation, review) ? " Your changes are not confirmed." : ""}`;
}

export function settleView(desk) {
  onClick("confirm", () => desk.confirm());
  onClick("previous", () => desk.move(-1));
  onClick("following", () => desk.move(1));
  byId("other-label").addEventListener("change", ({ target }) => target.value && desk.review.choose(target.value));

  function drawLabels({ model, answer, decision, label }) {
    const probabilities = decision ? probabilitiesOf(answer.classes) : new Map();
    let names = model.classes;
    show("other-label", names.length > DIGITS);
    if (names.length > DIGITS) {
      fill("other-label", names, () => [
        new Option("Another label…", ""),
        ...names.map((name) => new Option(name, name)),
      ]);
      const likeliest = [...probabilities]
        .sort((a, b) => b[1] - a[1])
        .slice(0, LIKELIEST_SHOWN)
        .map(([name]) => name);
      names = [...new Set([...likeliest, label].filter(Boolean))];
      byId("other-label").value = likeliest.includes(label) ? "" : (label ?? "");
    }
    const choice = (name, at) => {
      const digit = Object.assign(element("kbd", "", at + 1), { ariaHidden: true });
      return button(
        "bar",
        () => desk.review.choose(name),
        digit,
        element("span", "gap", name),
        " ",
        element("span", "figure"),
      );
    };
    fill("labels", names, () => names.map(choice));
    names.forEach((name, at) => {
      const node = byId("labels").children[at];
      press(node, name === label);
      setShare(node, probabilities.get(name) ?? 0);
      node.lastChild.textContent = probabilities.has(name) ? percent(probabilities.get(name)) : "";
    });
  }

  function disputeOf(review) {
    const {
      list,
      label,
      item: { confirmation, dissents },
    } = review;
    const keep = button("", () => desk.settle(confirmation), `Keep ${confirmation.label} as confirmed`);
    const replace = button("", () => desk.settle(review), `Replace it with my ${label}`);
    return [
      element(
        "p",
        "",
        element("strong", "", "Reviewers disagree. "),
        account(confirmation, "confirmed", list),
        " That stands until someone settles this.",
      ),
      ...dissents.map((dissent) => element("p", "", account(dissent, "said", list))),
      element("div", "buttons", keep, label && !agrees(confirmation, review) ? replace : ""),
    ];
  }

  return (review) => {
    const { item, label, corrections } = review;
    const { confirmation, dissents, unsent } = item;
    drawLabels(review);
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
      cause && `Your confirmation of ${unsent.label} is kept in this browser, but is not stored yet. ${cause}`,
    );
    say("standing", standingOf(review));
    const verb = confirmation?.isOwn && confirmation.label !== label ? "Change to" : "Confirm";
    say("confirm-text", isSending(item) ? "Storing…" : label ? `${verb} ${label}` : "Confirm");
    enable("confirm", review.canConfirm && !isSending(item));
    enable("previous", desk.neighbour(-1));
    enable("following", desk.neighbour(1));
  };
}
