// Stacked bars over time, drawn by uPlot.

import { clock, day, moment } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { theme } from "../lib/theme.js";
import uPlot from "../vendor/uplot/uplot.js";

const HEIGHT = 200;
const DAY_SECONDS = 86400;
const KEY_STEPS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

/**
 * `times` are the starts of buckets of `step` seconds; each of `series` is `{label, tone, values}`.
 * `axis` is a constant `{format, increments}`.
 */
export function Chart(props) {
  const { label, times, step, series, format, axis } = props;
  const holder = useRef();
  const plot = useRef();
  const latest = useRef();
  latest.current = props;
  const [pointed, setPointed] = useState(null);
  const looks = [theme.use(), axis];

  useLayoutEffect(() => {
    const element = holder.current;
    plot.current = new uPlot(options(element, latest, setPointed), stacked(props), element);
    const resizes = new ResizeObserver(() => plot.current.setSize(sizeIn(element)));
    resizes.observe(element);
    return () => {
      resizes.disconnect();
      plot.current.destroy();
    };
  }, looks);
  useLayoutEffect(() => plot.current.setData(stacked(props)), [JSON.stringify([times, series])]);

  function onKeyDown(event) {
    if (!Object.hasOwn(KEY_STEPS, event.key)) return;
    event.preventDefault();
    const wanted = (plot.current.cursor.idx ?? times.length) + KEY_STEPS[event.key];
    const time = times[Math.max(0, Math.min(wanted, times.length - 1))] + step / 2;
    plot.current.setCursor({ left: plot.current.valToPos(time, "x"), top: 0 });
  }
  return html`
    <div class="chart" role="group" tabindex="0" aria-label="${label}. The arrow keys read each bar."
      onKeyDown=${onKeyDown} onBlur=${() => plot.current.setCursor({ left: -1, top: -1 })}>
      <div ref=${holder} />
      <div aria-live="polite">
        ${pointed !== null && pointed < times.length && html`
          <div class="tooltip ${pointed < times.length / 2 ? "at-right" : "at-left"}">
            <strong>${moment(times[pointed])} – ${(step < DAY_SECONDS ? clock : moment)(times[pointed] + step)}</strong>
            ${series.map(({ label, tone, values }) => html`
              <div><span class="swatch ${tone}" />${label}<b>${format(values[pointed])}</b></div>`)}
          </div>`}
      </div>
    </div>`;
}

const sizeIn = (element) => ({ width: element.clientWidth, height: HEIGHT });

/** Running totals, tallest first, so that each bar is drawn over the one that includes it. */
function stacked({ times, step, series }) {
  let totals = times.map(() => 0);
  const layers = series.map(({ values }) => {
    totals = totals.map((total, index) => total + values[index]);
    return totals.map((total, index) => (values[index] ? total : null));
  });
  return [times.map((time) => time + step / 2), ...layers.reverse()];
}

function options(element, latest, onPoint) {
  const style = getComputedStyle(element);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const axis = { stroke: colour("muted"), font: `11px ${style.fontFamily}`, ticks: { show: false } };
  const bars = uPlot.paths.bars({ size: [0.78, 36, 1] });
  return {
    ...sizeIn(element),
    padding: [10, 22, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    scales: {
      x: { range: () => [latest.current.times[0], latest.current.times.at(-1) + latest.current.step] },
      y: { range: (_, low, high) => [0, high ? high * 1.08 : 1] },
    },
    axes: [
      { ...axis, size: 26, space: 80, grid: { show: false }, values: (_, ticks) => ticks.map(timeLabel) },
      {
        ...axis,
        size: 48,
        space: 32,
        grid: { stroke: colour("line"), width: 1 },
        incrs: latest.current.axis.increments,
        values: (_, ticks) => ticks.map((tick) => latest.current.axis.format(tick, ticks[1])),
      },
    ],
    series: [
      {},
      ...latest.current.series.toReversed().map(({ tone }) => (
        { fill: colour(tone), width: 0, paths: bars, points: { show: false } }
      )),
    ],
    hooks: { setCursor: [(plot) => onPoint(plot.cursor.idx ?? null)] },
  };
}

const timeLabel = (time) => (clock(time) === "00:00" ? day(time) : clock(time));
