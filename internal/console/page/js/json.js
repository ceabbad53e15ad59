// Processes JSON as text. JSON.parse would round large numbers and fail on a truncated summary.

const tokenizeJSON = (text) => text.matchAll(/"[^"\\]*(?:\\[^]?[^"\\]*)*"?|[{}[\],:]|[^\s"{}[\],:]+/g);

const isOpeningBracket = (token) => token === "{" || token === "[";
const isClosingBracket = (token) => token === "}" || token === "]";

// Deeper levels are not indented further, so that the output grows no faster than the input.
const maxIndent = 20;

/** Indents JSON, which may be truncated. Other text is returned unchanged. */
export function indentJSON(text) {
  if (!/^\{["}]|^\[["{[\]\d]/.test(text.replace(/^([{[])\s+/, "$1"))) return text;
  let out = "";
  let depth = 0;
  let previous = "";
  const formatLineBreak = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, maxIndent)))}`;
  for (const [token] of tokenizeJSON(text)) {
    if (isClosingBracket(token)) depth--;
    if (isClosingBracket(token) ? !isOpeningBracket(previous) : isOpeningBracket(previous) || previous === ",") out += formatLineBreak();
    out += token === ":" ? ": " : normalizeEscapes(token);
    if (isOpeningBracket(token)) depth++;
    previous = token;
  }
  return out;
}

// Writes \u003c as <, and so on.
function normalizeEscapes(token) {
  try {
    return token.includes("\\") ? JSON.stringify(JSON.parse(token)) : token;
  } catch {
    return token; // a truncated string
  }
}

function decodeString(token) {
  try {
    return JSON.parse(token);
  } catch {
    return token.slice(1); // a truncated string
  }
}

/** Returns JSON text with the escapes in its strings decoded. The result is for display, and is no longer JSON. */
export function decodeStrings(text) {
  return text.replace(/"[^"\\]*(?:\\[^][^"\\]*)*"/g, (token) => `"${decodeString(token)}"`);
}

/** Returns { key, text } for each string value in JSON text that holds a line feed. key is the preceding key. */
export function listMultilineStrings(json) {
  const found = [];
  const tokens = Array.from(tokenizeJSON(json), ([token]) => token);
  let key = "";
  tokens.forEach((token, i) => {
    if (!token.startsWith('"')) return;
    const text = decodeString(token);
    if (tokens[i + 1] === ":") key = text;
    else if (text.trim().includes("\n")) found.push({ key, text });
  });
  return found;
}

/** Returns the text of each item of a JSON array, or of each key and value of an object in turn. */
export function splitItems(text) {
  const found = [];
  let depth = 0;
  let start = 0;
  for (const { 0: token, index } of tokenizeJSON(text)) {
    if (depth === 1 && (token === "," || token === ":" || isClosingBracket(token))) found.push(text.slice(start, index).trim());
    if (isOpeningBracket(token)) depth++;
    if (depth === 1 && (token === "," || token === ":" || isOpeningBracket(token))) start = index + 1;
    if (isClosingBracket(token)) depth--;
  }
  return found.filter(Boolean);
}

/** Returns the text of one member of a JSON object, or undefined. */
export function getMember(text, key) {
  const parts = splitItems(text);
  return parts.find((_, i) => i % 2 && parts[i - 1] === JSON.stringify(key));
}
