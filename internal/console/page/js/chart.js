// A bar chart with a total. The pointer or the arrow keys select a bar, and a click or Enter opens it.

import { createElement, createSVGElement, replaceContent } from "./dom.js";
import { formatCompactNumber, formatMinute, formatNumber, formatTimestamp } from "./format.js";

const height = 100;
const barPitch = 10;

/** Returns the element and a function that shows new data. open gets the start and end of a bar. */
export function createChart(title, tone, open) {
  let series = { values: [] };
  let selectedIndex = -1;
  const [total, note, top, axis] = [createElement("strong"), createElement("span.note"), createElement("span.top"), createElement("div.axis")];
  const plot = createSVGElement("svg", { preserveAspectRatio: "none", "aria-hidden": "true" });
  const getBarStart = (i) => series.start + i * series.step;
  const openSelectedBar = () => selectedIndex >= 0 && open(getBarStart(selectedIndex), getBarStart(selectedIndex + 1));

  function selectBar(i) {
    selectedIndex = i;
    const text = i < 0 ? series.note : `${formatNumber(series.values[i])} from ${formatTimestamp(getBarStart(i))}`;
    replaceContent(note, text);
    Object.assign(frame, { ariaValueNow: Math.max(0, i), ariaValueMax: series.values.length - 1, ariaValueText: text });
    [...plot.querySelectorAll(".bar")].forEach((bar, n) => bar.classList.toggle("picked", n === i));
  }
  const clampIndex = (i) => Math.min(series.values.length - 1, Math.max(0, i));
  function onkeydown(event) {
    const next = { ArrowLeft: selectedIndex - 1, ArrowRight: selectedIndex + 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Enter") openSelectedBar();
    if (next === undefined) return;
    event.preventDefault();
    selectBar(clampIndex(next));
  }
  const selectBarAtPointer = (event) => selectBar(clampIndex(Math.floor((event.offsetX / frame.clientWidth) * series.values.length)));
  // A tap has no preceding pointermove, so the click's own position selects the bar.
  function onclick(event) {
    selectBarAtPointer(event);
    openSelectedBar();
  }
  const frame = createElement("div.plot", {
    tabindex: 0, role: "slider", "aria-label": `${title} over time`, onkeydown, onclick,
    onfocus: () => selectedIndex < 0 && selectBar(clampIndex(Infinity)),
    onpointermove: selectBarAtPointer,
    onpointerleave: () => selectBar(-1), onblur: () => selectBar(-1),
  }, top, plot);

  function show(next) {
    series = next;
    const axisMaximum = getAxisMaximum(Math.max(...series.values));
    const width = series.values.length * barPitch;
    plot.setAttribute("viewBox", `0 0 ${width} ${height}`);
    replaceContent(plot, [0, height / 2].map((y) => createSVGElement("line", { x2: width, y1: y, y2: y })), series.values.map((value, i) => {
      const barHeight = value ? Math.max(3, (value / axisMaximum) * height) : 1;
      return createSVGElement(`rect.bar${value ? "" : ".none"}`, { x: i * barPitch + 1, width: barPitch - 2.5, y: height - barHeight, height: barHeight });
    }));
    replaceContent(total, formatNumber(series.total));
    replaceContent(top, formatCompactNumber(axisMaximum));
    replaceContent(axis, [formatMinute(series.start), formatMinute(getBarStart(series.values.length / 2)), "now"].map((text) => createElement("span", {}, text)));
    selectBar(Math.min(selectedIndex, series.values.length - 1));
  }
  return { show, element: createElement(`section.card.chart.${tone}`, {}, createElement("h2", {}, title), createElement("div.total", {}, total, note), frame, axis) };
}

// Returns the top of the scale: a round number that is at least 4.
function getAxisMaximum(maxValue) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(1, maxValue)));
  return [1, 2, 4, 6, 8, 10].map((n) => n * magnitude).find((n) => n >= Math.max(4, maxValue));
}
