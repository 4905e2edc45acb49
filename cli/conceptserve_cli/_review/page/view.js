// Draws the page. Names come from a bundle, so they only ever go in as text, never as markup.

export const CANNOT_JUDGE = "cannot-judge";
export const byId = (id) => document.getElementById(id);

const CLASSES_SHOWN = 3;
const CONTRIBUTIONS_SHOWN = 5;
const QUESTIONS_SHOWN = 3;

// Built once and then updated in place, so that the keyboard's focus stays where it is.
const cards = new Map();
const toggles = [];
const groupOf = new Map();

const percent = (share) => `${Math.round(100 * share)}%`;
const readable = (concept) => concept.replace("::", ": ");

// Lets a long name wrap after an underscore.
const breakable = (name) => name.split(/(?<=_)/).flatMap((part) => [part, document.createElement("wbr")]);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(className, onClick, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", onClick);
  return made;
}

function bar(name, share, figure, className = "") {
  const row = element("li", className, element("span", "", name), element("span", "figure", figure));
  row.style.setProperty("--share", percent(share));
  return row;
}

export function buildGroups(groups, onToggle) {
  function toggle(group, name, value, text, spoken) {
    const isChoice = value !== CANNOT_JUDGE;
    const figure = element("span", "figure");
    const onClick = () => onToggle(group, name, value);
    const made = button(isChoice ? "choice" : "unsure", onClick, element("span", "", text), figure);
    toggles.push({ made, name, value, spoken, figure: isChoice ? figure : null });
    return made;
  }

  for (const group of groups) {
    const unsure = toggle(group, group.name, CANNOT_JUDGE, "Cannot judge", `${group.name}: cannot judge`);
    const card = element("div", "card group", element("div", "title", element("h3", "", ...breakable(group.name)), unsure));
    card.setAttribute("role", "group");
    card.setAttribute("aria-label", group.name);
    for (const concept of group.concepts) {
      groupOf.set(concept, group.name);
      const member = concept.slice(group.name.length + 2);
      const spoken = readable(concept);
      if (group.exclusive) {
        card.append(toggle(group, concept, true, member, spoken));
        continue;
      }
      const row = element("div", "concept");
      row.append(toggle(group, concept, true, "yes", `${spoken}: yes`));
      row.append(toggle(group, concept, false, "no", `${spoken}: no`));
      if (member) {
        row.prepend(element("span", "name", member));
        row.append(toggle(group, concept, CANNOT_JUDGE, "?", `${spoken}: cannot judge`));
      }
      card.append(row);
    }
    cards.set(group.name, card);
    byId("groups").append(card);
  }
}

// Returns a function that reads the row.
export function buildFeatures(names, allowMissing) {
  const fields = new Map();
  for (const name of names) {
    const [column, ...category] = name.split("::");
    if (!fields.has(column)) {
      fields.set(column, element(category.length ? "select" : "input", ""));
      byId("features").append(element("label", "", column, fields.get(column)));
      // First, so that a field that nobody touched is missing, and not its first category.
      if (allowMissing && category.length) fields.get(column).append(new Option("(missing)", ""));
    }
    if (category.length) fields.get(column).append(new Option(category.join("::")));
  }
  return () => [...fields].map(([column, field]) => [column, field.value]);
}

export function focusGroup(name) {
  cards.get(name)?.querySelector(".choice").focus();
}

export function showError(message) {
  byId("error").textContent = message ?? "";
  byId("error").hidden = !message;
}

// With no answer, nothing of the previous input stays on the page.
export function showAnswer(answer, corrections, onApply) {
  for (const part of document.querySelectorAll(".result")) part.hidden = !answer;
  byId("empty").hidden = Boolean(answer);
  byId("why").hidden = !answer?.why || answer.mode === "corrections-only";
  byId("memory").hidden = !answer?.recalled.length;
  if (!answer) return;
  showLabel(answer, corrections);
  showConcepts(new Map(answer.concepts), corrections);
  showQuestions(answer.next);
  showRecalled(answer.recalled, onApply);
  if (answer.why) showWhy(answer);
}

function showLabel(answer, corrections) {
  byId("label").textContent = answer.label;
  byId("shifted").hidden = !answer.shifted;
  byId("low-confidence").hidden = !answer.lowConfidence;
  byId("missing").hidden = !answer.missing.length;
  byId("missing").textContent = `Missing, and imputed by the model: ${answer.missing.join(", ")}.`;
  byId("overruled").hidden = !answer.overruled;
  byId("rule").hidden = !answer.rule;
  byId("rule").textContent = `Rule: ${answer.rule}`;
  const likeliest = answer.classes.slice(0, CLASSES_SHOWN);
  byId("classes").replaceChildren(...likeliest.map(([name, p]) => bar(name, p, `${(100 * p).toFixed(1)}%`)));
  const first = answer.why?.uncorrectedLabel ?? answer.label;
  byId("summary").textContent = [
    corrections.size && first !== answer.label ? `Before your corrections: ${first}.` : "",
    answer.mode === "guarded" ? `Trust in the model: ${percent(answer.trust)}.` : "",
  ].join(" ");
}

function showConcepts(probabilities, corrections) {
  for (const { made, name, value, spoken, figure } of toggles) {
    made.setAttribute("aria-pressed", corrections.get(name) === value);
    const share = percent(value ? probabilities.get(name) : 1 - probabilities.get(name));
    made.setAttribute("aria-label", figure ? `${spoken}, ${share}` : spoken);
    if (figure) {
      figure.textContent = share;
      made.style.setProperty("--share", share);
    }
  }
}

function showQuestions(next) {
  const ask = (name, rank) => button(rank ? "" : "primary", () => focusGroup(name), name);
  byId("next").replaceChildren(...next.slice(0, QUESTIONS_SHOWN).map(ask));
  if (!next.length) byId("next").append("Every group has been answered.");
  for (const [name, card] of cards) card.classList.toggle("suggested", name === next[0]);
}

function showRecalled(entries, onApply) {
  const said = ([name, value]) => `${readable(name)} = ${value === true ? "yes" : value === false ? "no" : value}`;
  const row = ({ similarity, corrections }) => {
    const text = `${corrections.map(said).join(", ")} (similarity ${similarity.toFixed(2)})`;
    return element("li", "", element("span", "", text), button("", () => onApply(corrections), "Apply"));
  };
  byId("recalled").replaceChildren(...entries.map(row));
}

function showWhy({ why, label, overruled }) {
  // By group: an absent member's name beside a plus would read as if it were present.
  const byGroup = new Map();
  for (const [concept, by] of why.contributions) {
    byGroup.set(groupOf.get(concept), (byGroup.get(groupOf.get(concept)) ?? 0) + by);
  }
  const strongest = [...byGroup].sort((a, b) => Math.abs(b[1]) - Math.abs(a[1])).slice(0, CONTRIBUTIONS_SHOWN);
  const largest = Math.abs(strongest[0][1]) || 1;
  const row = ([name, by]) =>
    bar(name, Math.abs(by) / largest, `${by < 0 ? "−" : "+"}${Math.abs(by).toFixed(2)}`, by < 0 ? "against" : "");
  byId("why-title").textContent = overruled ? `The model's own score for ${label}` : `Why ${label}`;
  byId("contributions").replaceChildren(...strongest.map(row));
  byId("bypass").textContent = `${percent(why.bypassShare)} of the score bypassed the concepts.`;
}
