// A set of corrections is a list of [name, value]. A value is a boolean, a probability, a measured
// concept's number, or CANNOT_JUDGE.

export const CANNOT_JUDGE = "cannot-judge";

export const groupOf = (model, name) =>
  model.groups.find((group) => group.name === name || group.concepts.includes(name));

// An earlier release of the server has no measured concepts.
export const measureOf = (model, name) => model.measured?.find((each) => each.name === name);

export const hasEvidence = (corrections) => corrections.some(([, value]) => value !== CANNOT_JUDGE);

export function areSame(first, second) {
  const values = new Map(second);
  return first.length === second.length && first.every(([name, value]) => values.get(name) === value);
}

/** Adds statements, in place of those that they would contradict. */
export function merged(model, corrections, added) {
  const next = new Map(corrections);
  for (const [name] of added) {
    const group = groupOf(model, name);
    const whole = group.exclusive || name === group.name;
    for (const each of [group.name, ...(whole ? group.concepts : [name])]) next.delete(each);
  }
  return [...next, ...added];
}

/** Saying the same thing again takes it back. */
export function toggled(model, corrections, name, value) {
  const others = corrections.filter(([each, said]) => each !== name || said !== value);
  return others.length < corrections.length ? others : merged(model, corrections, [[name, value]]);
}

export const toMessages = (corrections) =>
  corrections.map(([name, value]) => {
    if (value === CANNOT_JUDGE) return { name, cannotJudge: true };
    return { name, [{ boolean: "present", number: "probability", string: "text" }[typeof value]]: value };
  });

/** Other clients may name a group and its member, or write a value out. The desk goes by concept. */
export const fromMessages = (model, messages) =>
  messages.map(({ name, present, probability, text }) => {
    if (text === undefined) return [name, present ?? probability ?? CANNOT_JUDGE];
    const word = text.trim().toLowerCase();
    const amount = parseFloat(word.replace("−", "-"));
    if (measureOf(model, name) && !Number.isNaN(amount)) return [name, amount];
    const spellings = [`${name.toLowerCase()}::${word}`, word];
    const group = model.groups.find((each) => each.exclusive && each.name === name);
    const member = group?.concepts.find((concept) => spellings.includes(concept.toLowerCase()));
    if (member) return [member, true];
    if (/^(present|yes|true)$/.test(word)) return [name, true];
    if (/^(absent|no|false)$/.test(word)) return [name, false];
    return [name, /^cannot.judge$/.test(word) ? CANNOT_JUDGE : text];
  });
