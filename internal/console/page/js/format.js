// Formatting of numbers, sizes and times.

// The locale is fixed: other locales emit bidirectional marks, which dom.js would render as code points.
const createDateFormatter = (options) => new Intl.DateTimeFormat("en", { hourCycle: "h23", ...options }).format;
const formatTimeWithSeconds = createDateFormatter({ timeStyle: "medium" });
const formatTimeWithMinutes = createDateFormatter({ timeStyle: "short" });
const formatDayAndTime = createDateFormatter({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const formatFullDate = createDateFormatter({ dateStyle: "medium", timeStyle: "long" });

export const formatNumber = new Intl.NumberFormat("en").format;
export const formatCompactNumber = new Intl.NumberFormat("en", { notation: "compact" }).format;
export const formatCount = (n, noun) => `${formatNumber(n)} ${noun}${n === 1 ? "" : "s"}`;

export const formatMinute = (time) => formatTimeWithMinutes(new Date(time));
export const formatDateTime = (time) => formatFullDate(new Date(time));

/** Formats time as a time of day if it is today, and otherwise with its date. */
export function formatTimestamp(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? formatTimeWithSeconds(date) : formatDayAndTime(date);
}

export function formatDuration(ms) {
  if (ms < 1) return "<1 ms";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${Math.round(ms / 3_600_000)} h`;
}

export function formatSize(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Formats part / total as a percentage. A nonzero part is never shown as 0%. */
export function formatPercent(part, total) {
  const percent = total ? (100 * part) / total : 0;
  return part && percent < 0.1 ? "<0.1%" : `${Number(percent.toFixed(1))}%`;
}
