// Talking to the server. The token is kept in localStorage, which other ports cannot read, unlike a cookie.

const TOKEN = "automorph-token";
const RETRY_MS = 1000;
// The server sends something every few seconds.
const SILENCE_MS = 10000;

async function send(path, body) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(TOKEN)}` };
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(`/api/${path}`, { headers, ...options }).catch(() => {
    throw new Error("The dashboard did not answer, so this may not have been done.");
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  const reason = failure?.error.message ?? `the dashboard answered ${response.status}`;
  throw Object.assign(new Error(`Not done: ${reason}`), { status: response.status });
}

function withQuery(path, query) {
  return `${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null))}`;
}

export const get = async (path, query = {}) => (await send(withQuery(path, query))).json();

export const post = async (path, body = {}) => (await send(path, body)).json();

/** Save a run's proof, or with null the whole journal. */
export async function saveExport(run) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await send(withQuery("export", { run }))).blob());
  link.download = run === null ? "journal.jsonl" : `${run}.runproof.json`;
  link.click();
  URL.revokeObjectURL(link.href);
}

/** Trade the link's code for the token. If the code is spent, a token from before may still be good. */
export async function signIn() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  history.replaceState(null, "", location.pathname);
  const session = await post("session", { code }).catch(() => null);
  if (session) localStorage.setItem(TOKEN, session.token);
}

/** Pass each message to `onMessage`, and "live", "lost" or "signed-out" to `onStatus`, for good. */
export function follow(onMessage, onStatus) {
  const token = localStorage.getItem(TOKEN);
  const again = () => setTimeout(() => follow(onMessage, onStatus), RETRY_MS);
  if (!token) {
    onStatus("signed-out");
    return again();
  }
  const socket = new WebSocket(`ws://${location.host}/api/live`, ["automorph", `bearer.${token}`]);
  const awaitSilence = () => setTimeout(() => onStatus("lost"), SILENCE_MS);
  let silence = awaitSilence();
  socket.onmessage = (event) => {
    clearTimeout(silence);
    silence = awaitSilence();
    onStatus("live");
    onMessage(JSON.parse(event.data));
  };
  socket.onclose = async () => {
    clearTimeout(silence);
    // A page is not told why a WebSocket was refused.
    const failure = await get("about").then(
      () => null,
      (error) => error,
    );
    if (failure?.status !== 401) onStatus("lost");
    else if (localStorage.getItem(TOKEN) === token) localStorage.removeItem(TOKEN);
    again();
  };
}
