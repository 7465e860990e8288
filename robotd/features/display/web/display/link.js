// The screen's line to the daemon. Its key comes after the address's `#`, which no server is sent.

const STORED = "robotd.screen";
const SILENT_MS = 3000; // the daemon sends a frame every second
const REPLY_MS = 8000;
const RETRY_MS = 500;

function takeKey() {
  const given = new URLSearchParams(location.hash.slice(1)).get("key");
  history.replaceState(null, "", location.pathname + location.search);
  try {
    if (given) sessionStorage.setItem(STORED, given);
    return sessionStorage.getItem(STORED);
  } catch {
    return given;
  }
}

const key = takeKey();
const options = { headers: { Authorization: `Screen ${key}` }, credentials: "omit", cache: "no-store" };
window.addEventListener("hashchange", () => takeKey() !== key && location.reload());

/** The reply, or null if none came. */
export async function post(name, body) {
  try {
    const signal = AbortSignal.timeout(REPLY_MS);
    return await (await fetch(`/display/${name}`, { ...options, method: "POST", body: JSON.stringify(body), signal })).json();
  } catch {
    return null;
  }
}

async function* frames(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    if (lines.length) yield JSON.parse(lines.at(-1));
  }
}

/** Calls `hear` with each frame, or with "lost" or "stranger". */
export async function follow(hear) {
  if (!/^[\w-]+$/.test(key ?? "")) return hear("stranger");
  for (;;) {
    const line = new AbortController();
    let timer = setTimeout(() => line.abort(), SILENT_MS);
    let ending = "lost";
    try {
      const reply = await fetch("/display/stream", { ...options, signal: line.signal });
      if (reply.status === 401) ending = "stranger";
      for await (const frame of reply.ok ? frames(reply) : []) {
        clearTimeout(timer);
        timer = setTimeout(() => line.abort(), SILENT_MS);
        hear(frame);
      }
    } catch (error) {
      console.warn(error);
    }
    clearTimeout(timer);
    line.abort();
    hear(ending);
    await new Promise((resolve) => setTimeout(resolve, ending === "lost" ? RETRY_MS : 20 * RETRY_MS));
  }
}
