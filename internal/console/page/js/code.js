// Syntax highlighting for JSON, YAML and Rego.

import { createElement } from "./dom.js";
import { indentJSON, listMultilineStrings } from "./json.js";

// Longer text is not highlighted, to bound rendering time.
const maxHighlightLength = 200_000;

const stringPattern = String.raw`"[^"\\\n]*(?:\\.[^"\\\n]*)*"`;
const literalPattern = String.raw`(?<literal>(?<![\w.-])(?:true|false|null|-?\d[\d.eE+-]*)(?![\w-]))`;

// The name of the group that matches is the token's class.
const grammars = {
  json: `(?<key>${stringPattern}(?=:))|(?<string>${stringPattern}?)|${literalPattern}`,
  yaml: String.raw`(?<string>${stringPattern})|(?<key>(?<![\w.-])[\w.-]+(?=:(?: |$)))|${literalPattern}`,
  rego: String.raw`(?<comment>#.*)|(?<string>${stringPattern}|\x60[^\x60]*\x60)|${literalPattern}|` +
    String.raw`(?<keyword>(?<![\w.])(?:package|import|default|if|else|contains|in|not|some|every|with|as)\b)`,
};

/** Returns a code block. It is focusable, so that it can be scrolled by keyboard. */
export function renderCode(text, language, label) {
  const grammarSource = text.length <= maxHighlightLength && grammars[language];
  return createElement("pre.code", { tabindex: 0, role: "group", "aria-label": label }, grammarSource ? highlightSyntax(text, new RegExp(grammarSource, "gm")) : text);
}

// The number of multi-line strings that get a block of their own.
const maxTextBlocks = 20;

/** Returns a code block of json, followed by each of its multi-line strings with real line breaks. */
export function renderParams(json, label) {
  const blocks = listMultilineStrings(json).slice(0, maxTextBlocks).map(({ key, text }) => createElement("figure.lines", {},
    createElement("figcaption", {}, createElement("code", {}, key), " as text"),
    createElement("pre.code", {}, markRedactions(text.replaceAll("\r\n", "\n")))));
  return [renderCode(indentJSON(json), "json", label), blocks];
}

function highlightSyntax(text, grammar) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(grammar)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    parts.push(markRedactions(text.slice(end, match.index)), createElement(`span.${kind}`, {}, markRedactions(match[0])));
    end = match.index + match[0].length;
  }
  return [parts, markRedactions(text.slice(end))];
}

const markRedactions = (text) => text.split(/(\[REDACTED_BY_GUARDIAN\])/).map((part, i) => (i % 2 ? createElement("mark", {}, part) : part));
