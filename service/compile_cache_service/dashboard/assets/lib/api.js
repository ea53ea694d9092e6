// Requests to the service's JSON routes.

import { queryString } from "./route.js";
import { token } from "./token.js";

const READ_TIMEOUT_MS = 15_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Unreachable extends Error {
  constructor() {
    super("the server cannot be reached");
  }
}

async function request(path, { secret = token.get(), headers = {}, ...options }) {
  if (secret) headers.Authorization = `Bearer ${secret}`;
  const response = await fetch(`v1/${path}`, { cache: "no-store", headers, ...options }).catch(
    () => Promise.reject(new Unreachable()),
  );
  if (response.status === 204) return null;
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  if (typeof body?.error === "string") throw new Refusal(response.status, body.error);
  // Not the service's own answer, but that of a proxy in front of it.
  if (response.ok || response.status >= 500) throw new Unreachable();
  throw new Refusal(response.status, `the request was refused with status ${response.status}`);
}

export function get(path, query = {}, options = {}) {
  const signal = AbortSignal.timeout(READ_TIMEOUT_MS);
  return request(path + queryString(query), { signal, ...options });
}

export function post(path, message) {
  const headers = { "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(message) });
}
