// Calling the server. The token is kept in localStorage, which other ports cannot read, unlike a cookie.

const TOKEN = "automorph-token";

export const token = () => localStorage.getItem(TOKEN);

async function send(path, body) {
  const headers = { Authorization: `Bearer ${token()}` };
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(`/api/${path}`, { headers, ...options }).catch(() => {
    throw new Error(`The dashboard did not answer${body ? ", so this may not have been done" : ""}.`);
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  const reason = failure?.error.message ?? `the dashboard answered ${response.status}`;
  throw Object.assign(new Error(body ? `Not done: ${reason}` : reason), { status: response.status });
}

/** Values that are null, undefined or "" are left out. */
export function withQuery(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => (value ?? "") !== ""));
  return given.size ? `${path}?${given}` : path;
}

export const get = async (path, query) => (await send(withQuery(path, query))).json();

export const post = async (path, body = {}) => (await send(path, body)).json();

/** Save an answer as the file `name`. It is given no type that a browser would show or run. */
export async function download(name, path, query) {
  const content = await (await send(withQuery(path, query))).blob();
  const href = URL.createObjectURL(content.slice(0, content.size, "application/octet-stream"));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** Trade the link's code, if any, for the token. If the code is spent, a token from before may be good. */
export async function signIn() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return false;
  history.replaceState(null, "", location.pathname);
  const session = await post("session", { code }).catch(() => null);
  if (session) localStorage.setItem(TOKEN, session.token);
  return true;
}
