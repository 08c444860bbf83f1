// A chart of watts over time, with its figures in words for whoever cannot see it.

import { draw, h } from "../dom.js";
import { watts } from "../format.js";
import { table } from "./blocks.js";

const HEIGHT = 230;
const SHORTEST_SECONDS = 60;
const DASHES = { limit: [7, 4], booked: [2, 3] };
// Nodes often have the same limits, and a line must still show from under the next.
const DASHES_IN_TURN = [undefined, [12, 8], [4, 9]];
const TO_THE_SECOND = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const TO_THE_MINUTE = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const SCHEME = matchMedia("(prefers-color-scheme: dark)");

/** Each line is `{label, values, look}`, or has a `hue` in place of a look. A value of null is a gap. */
export function chart(title, times, lines) {
  const known = (values) => values.filter((value) => value !== null);
  const drawn = lines.filter(({ values }) => known(values).length);
  const figures = ({ values }) =>
    [known(values).at(-1), Math.min(...known(values)), Math.max(...known(values))].map(watts);
  const between = [times[0], times.at(-1)].map((time) => TO_THE_SECOND.format(time * 1000)).join(" to ");
  const label = `${title}, from ${between}. Last: ${drawn.map((line) => `${line.label} ${figures(line)[0]}`).join(", ")}.`;
  const rows = drawn.map((line) => ({ key: line.label, cells: [line.label, ...figures(line)] }));
  return h(
    "figure.chart",
    h("watts-chart", {
      role: "img",
      "aria-label": label,
      "data-slot": "chart",
      content: JSON.stringify({ times, lines: drawn }),
    }),
    h("details", h("summary", "As a table"), table(title, ["Line", "Last", "Lowest", "Highest"], rows)),
  );
}

// An element of its own, since the plot must be resized with it and destroyed with it.
class WattsChart extends HTMLElement {
  static observedAttributes = ["content"];
  #plot;
  #content;
  #shape;
  #legend = document.createElement("div");
  #sizes = new ResizeObserver(() => this.#plot?.setSize(this.#size()));
  #recolour = () => this.#plot?.redraw(false, true);

  connectedCallback() {
    this.append(this.#legend);
    this.#sizes.observe(this);
    SCHEME.addEventListener("change", this.#recolour);
    this.#update();
  }

  disconnectedCallback() {
    this.#sizes.disconnect();
    SCHEME.removeEventListener("change", this.#recolour);
    this.#plot?.destroy();
    this.#plot = this.#shape = undefined;
  }

  attributeChangedCallback(_name, _before, content) {
    this.#content = JSON.parse(content);
    if (this.isConnected) this.#update();
  }

  #size = () => ({ width: this.clientWidth, height: HEIGHT });

  async #update() {
    // Only the pages with a chart pay for the library.
    const { default: Plot } = await import("../../vendor/uplot/uPlot.esm.js");
    if (!this.isConnected) return;
    const { times, lines } = this.#content;
    const data = [times, ...lines.map((line) => line.values)];
    const shape = JSON.stringify(lines.map((line) => line.label));
    this.#drawLegend();
    if (shape === this.#shape) return this.#plot.setData(data);
    this.#plot?.destroy();
    this.#shape = shape;
    this.#plot = new Plot(this.#options(Plot), data, this);
  }

  #options(Plot) {
    // A canvas knows nothing of the style sheet, so it takes its colours from the elements beside it.
    const style = () => getComputedStyle(this.#legend);
    const colourOf = (index) => getComputedStyle(this.#legend.querySelectorAll(".swatch")[index] ?? this).color;
    const grid = { stroke: () => style().borderTopColor, width: 1 };
    const axis = { stroke: () => style().color, grid, ticks: grid, font: `12px ${style().fontFamily}` };
    const clock = (_plot, ticks, _axis, _space, step) =>
      ticks.map((time) => (step < 60 ? TO_THE_SECOND : TO_THE_MINUTE).format(time * 1000));
    const series = ({ look, hue }, index) => ({
      stroke: () => colourOf(index),
      fill: look === "draw" ? () => colourOf(index).replace(")", ", 0.14)") : undefined,
      width: hue === undefined ? 2 : 3,
      dash: hue === undefined ? DASHES[look] : DASHES_IN_TURN[index % DASHES_IN_TURN.length],
      paths: Plot.paths.stepped({ align: 1 }),
      // A sample between two gaps has no line to show it.
      points: { show: false, size: 5, filter: (plot, at) => loneIndexes(plot.data[at]) },
    });
    return {
      ...this.#size(),
      padding: [10, 28, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
      scales: {
        x: { range: () => this.#timeRange() },
        y: { range: (_plot, _least, most) => [0, (most || 1) * 1.08] },
      },
      axes: [
        { ...axis, space: 95, size: 30, values: clock },
        { ...axis, size: 68, space: 36, values: (_plot, ticks) => ticks.map(watts) },
      ],
      series: [{}, ...this.#content.lines.map(series)],
      hooks: { setCursor: [() => this.#drawLegend()] },
    };
  }

  #timeRange() {
    const { times } = this.#content;
    return [Math.min(times[0], times.at(-1) - SHORTEST_SECONDS), times.at(-1)];
  }

  /** With the figures under the pointer, or else the newest. */
  #drawLegend() {
    const { times, lines } = this.#content;
    const at = Math.min(this.#plot?.cursor.idx ?? Infinity, times.length - 1);
    const entry = ({ label, values, look, hue }) =>
      h(
        "span",
        { key: label },
        h("span.swatch", { class: look ?? "hued", "--hue": hue }),
        `${label} `,
        h("strong", watts(values[at] ?? undefined)),
      );
    this.#legend.className = "chart-legend";
    draw(this.#legend, lines.map(entry), h("span.when", TO_THE_SECOND.format(times[at] * 1000)));
  }
}

function loneIndexes(values) {
  const isGap = (index) => (values[index] ?? null) === null;
  const lone = [...values.keys()].filter((index) => !isGap(index) && isGap(index - 1) && isGap(index + 1));
  return lone.length ? lone : null;
}

customElements.define("watts-chart", WattsChart);
