// Calls the service by the Connect protocol, with the key that this tab logged in with.

const KEY = "conceptserve-key";
const TIMEOUT_MS = 120_000;
const TRIES_WHEN_LIMITED = 5;

/** Sends `busy` when `running` changes, and `refused` when the key is not accepted. */
export const calls = Object.assign(new EventTarget(), { running: 0 });

// In sessionStorage, a key outlives a reload but not the tab.
export const savedKey = () => sessionStorage.getItem(KEY);
export const saveKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** An error as plain data, which can be stored with its case. `passing` ones are tried again. */
export const problemOf = ({ message, reason = "", feature = "", passing = false }) => ({
  message,
  reason,
  feature,
  passing,
});

export async function call(rpc, request = {}) {
  count(1);
  try {
    for (let tries = 1; ; tries++) {
      const { reply, content } = await post(rpc, request);
      if (reply.ok) return content;
      const seconds = Number(reply.headers.get("Retry-After"));
      if (reply.status !== 429 || !seconds || tries === TRIES_WHEN_LIMITED) throw failure(reply, content);
      await new Promise((resume) => setTimeout(resume, 1000 * seconds));
    }
  } finally {
    count(-1);
  }
}

async function post(rpc, request) {
  const headers = { "Content-Type": "application/json" };
  if (savedKey()) headers.Authorization = `Bearer ${savedKey()}`;
  const options = { method: "POST", headers, body: JSON.stringify(request), signal: AbortSignal.timeout(TIMEOUT_MS) };
  let reply;
  try {
    reply = await fetch(`conceptserve.v1.ConceptService/${rpc}`, options);
    return { reply, content: await reply.json() };
  } catch {
    // A proxy refuses with a page of its own.
    if (reply?.status >= 400 && reply.status < 500) return { reply, content: {} };
    throw Object.assign(new Error("The server does not answer."), { reason: "SERVER_UNREACHABLE", passing: true });
  }
}

function failure({ status, headers }, { code, message, details = [] }) {
  if (status === 401) calls.dispatchEvent(new Event("refused"));
  const info = details.find((detail) => detail.type === "google.rpc.ErrorInfo")?.debug;
  return Object.assign(new Error(message ?? `The request was refused, with HTTP status ${status}.`), {
    status,
    code,
    reason: info?.reason,
    feature: info?.metadata?.feature,
    passing: [401, 502, 503, 504].includes(status) || headers.has("Retry-After"),
  });
}

function count(change) {
  calls.running += change;
  calls.dispatchEvent(new Event("busy"));
}
