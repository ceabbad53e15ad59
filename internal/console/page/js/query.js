// The filter syntax: key:value terms and free text, each negated by a leading "-".

export const filterKeys = [
  "user", "role", "server", "tool", "table", "method", "rule", "outcome", "kind", "session", "trace", "since", "until", "found",
];
const knownKeys = [...filterKeys, "id", "before"];

const quotedPattern = String.raw`"(?:[^"\\]|\\.)*"`;
// The groups are the sign, a known key, any other key, and the value. A space may follow a known key, and separate a
// date from its time.
const termPattern = new RegExp(
  String.raw`(-(?=[a-z]{2,}:|"))?(?:(${knownKeys.join("|")}):\s*(?![a-z-]+:(?!//))|([a-z]{2,}):(?![\\/]))?` +
  String.raw`(${quotedPattern}|\d{4}-\d\d-\d\d \d\d:\S+|\S+)`, "gi");

/** Returns key:value, with value quoted unless it is a plain word. */
export function formatTerm(key, value) {
  return `${key}:${/^(?![a-z-]+:)[^\s"]+$/i.test(value) ? value : `"${value.replace(/["\\]/g, "\\$&")}"`}`;
}

/** Returns the terms of text as they are written. */
export const splitTerms = (text) => Array.from(text.matchAll(termPattern), ([term]) => term);

/** Returns the terms as the admin API takes them. A plain word and a trace ID need no key. */
export function parseFilter(text) {
  return new URLSearchParams(Array.from(text.matchAll(termPattern), ([, sign = "", knownKey, otherKey, written]) => {
    // A misspelt key or a missing value is an error, because an empty result would read as "no matches".
    const emptyKey = !knownKey && knownKeys.find((key) => written.toLowerCase() === `${key}:`);
    if (emptyKey) throw new Error(`The filter "${emptyKey}" needs a value.`);
    const key = (knownKey ?? otherKey)?.toLowerCase();
    const value = unquoteValue(written);
    if (!key) return [sign + (/^[\da-f]{32}$/i.test(value) ? "trace" : "text"), value];
    if (!knownKeys.includes(key)) throw new Error(`There is no filter "${otherKey}". To search for that text, put it in quotes.`);
    if (key === "outcome" && /redacted/i.test(value)) {
      throw new Error("A redacted call is an allowed call with findings. Use outcome:allowed found:any.");
    }
    return [sign + key, key === "since" || key === "until" ? convertLocalTime(value) : value];
  }));
}

// Only \" and \\ are escapes, so that a Windows path can be quoted as it is.
function unquoteValue(value) {
  if (!value.startsWith('"')) return value;
  return value.replace(/^"|"$/g, "").replace(/\\(["\\])/g, "$1");
}

// Converts a time without a zone from the browser's zone, in which the table shows times, to UTC. Other text is
// returned unchanged for the gateway to parse.
function convertLocalTime(text) {
  const [, day, hours = 0, minutes = 0, seconds = 0] =
    text.toLowerCase().match(/^(\d{4}-\d\d-\d\d|today|yesterday)?(?:[t ]?([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?)?$/) ?? [];
  if (!day && !hours) return text;
  const isDate = /^\d/.test(day ?? "");
  const time = isDate ? new Date(`${day}T00:00`) : new Date();
  if (isDate && time.getDate() !== Number(day.slice(-2))) return text; // there is no such day
  if (day === "yesterday") time.setDate(time.getDate() - 1);
  time.setHours(hours, minutes, seconds, 0);
  return time.toISOString();
}
