// Takes a confirmation to the case store. The browser has it first, so a failure loses nothing.

import { call, problemOf } from "./api.js";
import { fromMessages, toMessages } from "./corrections.js";
import { hasWork } from "./items.js";

const sending = new Set();

export const isSending = (item) => sending.has(item);

/** Copies a stored case's confirmations to its item. Returns whether that is news. */
export function takeCase({ model, caller }, item, { confirmation, dissents }) {
  if (!confirmation) return false;
  const known = item.confirmation;
  if (known?.number === confirmation.number && item.dissents.length === dissents.length) return false;
  const read = ({ number, label, corrections, reviewer, createTime }) => ({
    number,
    label,
    corrections: fromMessages(model, corrections),
    reviewer,
    time: createTime,
  });
  const isUntouched = !hasWork(item);
  // Where keys have no names, a confirmation is one's own only if this browser made it.
  const isOwn = caller.name
    ? confirmation.reviewer === caller.name
    : known?.number === confirmation.number && known.isOwn;
  item.confirmation = { ...read(confirmation), isOwn };
  item.dissents = dissents.map(read);
  if (isUntouched) [item.steps, item.chosen] = [[item.confirmation.corrections], confirmation.label];
  return true;
}

/** Looks for what others have confirmed meanwhile. Returns whether there is any. */
export async function refreshCase(list, item) {
  const { key, confirmation } = item;
  const { case: stored } = await call("GetCase", { key });
  // A confirmation of one's own may have overtaken this reply.
  const isNews = key === item.key && confirmation === item.confirmation && takeCase(list, item, stored);
  if (isNews) list.save(item);
  return isNews;
}

/** With `settles`, it takes the place of the confirmation that counts, and ends the dispute. */
export async function confirm(list, item, { label, corrections }, settles = false) {
  if (isSending(item)) return;
  const own = { label, corrections, reviewer: list.caller.name, time: new Date().toISOString(), isOwn: true };
  item.chosen = label;
  if (!list.stores) {
    [item.confirmation, item.unsent] = [own, null];
    return list.save(item, "strict");
  }
  const amends = item.confirmation?.isOwn && !item.dissents.length;
  const replaces = settles || amends ? (item.confirmation.number ?? 0) : 0;
  // The store has lost the case, or it was erased: only this second request puts it back.
  const restores = item.unsent?.problem?.reason === "CASE_NOT_FOUND";
  item.unsent = { ...own, replaces, restores, dissentsSeen: item.dissents.length, problem: null };
  return send(list, item);
}

/** Sends again those that failed for a passing reason, or that a reload cut off. */
export async function sendUnsent(list) {
  for (const item of list.stores ? list.items : []) {
    if (item.unsent && (item.unsent.problem?.passing ?? true) && !isSending(item)) await send(list, item);
  }
}

async function send(list, item) {
  sending.add(item);
  await list.save(item, "strict");
  try {
    await store(list, item, item.unsent);
    item.unsent = null;
  } catch (error) {
    item.unsent.problem = problemOf(error);
  }
  sending.delete(item);
  await list.save(item);
}

async function store(list, item, { label, corrections, replaces, restores, dissentsSeen }) {
  if (restores || !item.key) await list.predict(item);
  if (restores) [item.confirmation, item.dissents, replaces] = [null, [], 0];
  if (replaces) {
    await refreshCase(list, item);
    // Replacing settles every dissent, so it must not pass over one that no one has seen here.
    if (item.dissents.length > dissentsSeen) replaces = 0;
  }
  try {
    const request = { key: item.key, label, corrections: toMessages(corrections), replaces };
    takeCase(list, item, (await call("ConfirmCase", request)).case);
    item.confirmation.isOwn ||= !list.caller.name;
  } catch (error) {
    if (error.reason !== "CONFIRMATION_CONFLICT") throw error;
    await refreshCase(list, item);
  }
}
