// Requests to the admin API.
// The credential is in sessionStorage, because a cookie would also be sent to the host's other ports.

const CREDENTIAL_STORAGE_KEY = "callgate-credential";
const TIMEOUT_MS = 30_000;

/** An error response from Callgate. After any other error, the request may or may not have been processed. */
export class ApiError extends Error {
  constructor(status, error) {
    super(error.message);
    this.httpStatus = status;
    this.details = error;
  }
}

/** An authenticating proxy in front of Callgate rejected the request. */
export class AuthProxyError extends Error {}

export const hasCredential = () => sessionStorage.getItem(CREDENTIAL_STORAGE_KEY) !== null;
export const clearCredential = () => sessionStorage.removeItem(CREDENTIAL_STORAGE_KEY);

/** Stores `text`, a credential or a URL that ends in one. Replaces characters that are invalid in a header. */
export function setCredential(text) {
  const credential = text.split("#token=").at(-1).trim();
  sessionStorage.setItem(CREDENTIAL_STORAGE_KEY, credential.replace(/[^!-~]/g, "?"));
}

/** Sends the request even without a credential, since an authenticating proxy may add one. */
export async function callApi(path, body) {
  const headers = { "content-type": "application/json" };
  if (hasCredential()) headers.authorization = `Bearer ${sessionStorage.getItem(CREDENTIAL_STORAGE_KEY)}`;
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers,
    body: body && JSON.stringify(body),
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.ok) return response.json();
  const content = await response.json().catch(() => null);
  if (content?.error?.code) throw new ApiError(response.status, content.error);
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) throw new AuthProxyError();
  throw new Error(`HTTP ${response.status}`);
}

export function describeError(error) {
  if (error instanceof AuthProxyError) return "Your sign-in has ended. Reload the page to sign in again.";
  return error instanceof ApiError ? error.message : "Callgate did not answer.";
}
