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

const unreachable = () => Promise.reject(new Unreachable());

async function request(path, { secret = token.get(), headers = {}, ...options }) {
  if (secret) headers.Authorization = `Bearer ${secret}`;
  const response = await fetch(`v1/${path}`, { cache: "no-store", headers, ...options })
    .catch(unreachable);
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  if (typeof problem?.error === "string") throw new Refusal(response.status, problem.error);
  // Not the service's own answer, but that of a proxy in front of it.
  if (response.status >= 500) throw new Unreachable();
  throw new Refusal(response.status, `the request was refused with status ${response.status}`);
}

export async function get(path, query = {}, options = {}) {
  const signal = AbortSignal.timeout(READ_TIMEOUT_MS);
  const response = await request(path + queryString(query), { signal, ...options });
  return response.json().catch(unreachable);
}

export async function getFile(path, query) {
  const response = await request(path + queryString(query), {});
  return response.blob().catch(unreachable);
}

export async function post(path, message) {
  const headers = { "Content-Type": "application/json" };
  const response = await request(path, { method: "POST", headers, body: JSON.stringify(message) });
  return response.json().catch(unreachable);
}
