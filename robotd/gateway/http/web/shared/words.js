// English and Chinese. English is written where it is used; each page adds the Chinese for its own phrases.

const KEY = "robotd.language";
const chinese = new Map();

function stored() {
  try {
    return localStorage.getItem(KEY);
  } catch {
    return null; // storage is switched off, and the page must still show its stop button
  }
}

const wanted = new URLSearchParams(location.search).get("lang") ?? stored() ?? navigator.language;
export const language = wanted.toLowerCase().startsWith("zh") ? "zh" : "en";
document.documentElement.lang = language === "zh" ? "zh-Hans" : "en";

/** addChinese({"Held by {who}": "由 {who} 占用"}) */
export function addChinese(phrases) {
  for (const [english, translated] of Object.entries(phrases)) chinese.set(english, translated);
}

/** t("Held by {who}", {who}). Only for our own phrases: a caller's words go in `values`. */
export function t(english, values = {}) {
  const phrase = (language === "zh" && chinese.get(english)) || english;
  return phrase.replace(/\{(\w+)\}/g, (whole, name) => values[name] ?? whole);
}

export function switchLanguage() {
  const address = new URL(location.href);
  const other = language === "zh" ? "en" : "zh";
  try {
    localStorage.setItem(KEY, other);
    address.searchParams.delete("lang");
  } catch {
    address.searchParams.set("lang", other);
  }
  history.replaceState(null, "", address);
  location.reload();
}
