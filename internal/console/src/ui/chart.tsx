import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { type Counts, get, type Schemas } from "../lib/api";
import { number, plural } from "../lib/format";
import { useLoad } from "../lib/load";
import { Progress } from "./parts";

const color = (token: string) => getComputedStyle(document.documentElement).getPropertyValue(`--${token}`);
const compact = new Intl.NumberFormat(undefined, { notation: "compact" });
const wholeSteps = Array.from({ length: 12 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();
const height = 136;

/** A label and the name of its colour. */
type Line = readonly [string, string];

/** What the legend shows for a line while the pointer is not on the chart. */
type Summary = (values: number[]) => number;

const sum: Summary = (values) => values.reduce((total, n) => total + n, 0);
const latest: Summary = (values) => values.at(-1) ?? 0;

/** A time is centred on its tick, so the chart's right edge would cut off one that is too near. */
const labelFits = (plot: uPlot, tick: number) => plot.valToPos(tick, "x") < plot.bbox.width / uPlot.pxRatio - 24;

function options(lines: readonly Line[], summary: Summary, width: number): uPlot.Options {
  const axis = { stroke: () => color("soft"), font: "11px Inter, sans-serif", ticks: { show: false } };
  const clock = (seconds: number) => new Date(seconds * 1000).toLocaleTimeString([], { timeStyle: "short" });
  return {
    width,
    height,
    padding: [8, 12, 0, 0],
    cursor: { y: false, drag: { x: false } },
    legend: { markers: { width: 0, fill: (_, i) => color(lines[i - 1]?.[1] ?? "soft") } },
    scales: {
      y: { range: (_, __, max) => [0, Math.max(4, max * 1.1)] },
    },
    axes: [
      {
        ...axis,
        size: 24,
        space: 90,
        grid: { show: false },
        values: (plot, ticks) => ticks.map((tick) => (labelFits(plot, tick) ? clock(tick) : "")),
      },
      {
        ...axis,
        size: 40,
        space: 26,
        incrs: wholeSteps,
        grid: { stroke: () => color("line"), width: 1 },
        values: (_, ticks) => ticks.map((tick) => compact.format(tick)),
      },
    ],
    series: [
      {},
      ...lines.map(
        ([label, token], i): uPlot.Series => ({
          label,
          stroke: () => color(token),
          fill: i === 0 ? () => `${color(token)}1a` : undefined,
          width: 1.5,
          points: { show: false },
          value: (plot, value, series) => number(value ?? summary((plot.data[series] ?? []) as number[])),
        }),
      ),
    ],
  };
}

interface ChartProps {
  title: string;
  note: string;
  lines: readonly Line[];
  data: uPlot.AlignedData;
  summary: Summary;
}

function Chart({ title, note, lines, data, summary }: ChartProps) {
  const element = useRef<HTMLDivElement>(null);
  const [plot, setPlot] = useState<uPlot>();
  useEffect(() => {
    const parent = element.current;
    if (!parent) return;
    const made = new uPlot(options(lines, summary, parent.clientWidth), undefined, parent);
    const resizes = new ResizeObserver(() => made.setSize({ width: parent.clientWidth, height }));
    resizes.observe(parent);
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    scheme.onchange = () => made.redraw();
    setPlot(made);
    return () => {
      scheme.onchange = null;
      resizes.disconnect();
      made.destroy();
    };
  }, [lines, summary]);
  useEffect(() => {
    if (data[0].length) plot?.setData(data);
  }, [plot, data]);
  return (
    <figure class="card chart">
      <figcaption>
        <h2>{title}</h2> <small>{note}</small>
      </figcaption>
      <div ref={element} class="plot" />
    </figure>
  );
}

const events = ["arrived", "acked", "failed"] as const;
const rateLines: Line[] = [
  ["Arrived", "ready"],
  ["Acked", "good"],
  ["Failed", "dead"],
];
const backlogLines: Line[] = [
  ["Backlog", "ready"],
  ["Dead", "dead"],
];

const loadStats = (path: string, signal: AbortSignal) => get<Schemas["Stats"]>(`${path}/stats`, { signal });

export function Charts({ path, counts }: { path: string; counts: Counts }) {
  const stats = useLoad((signal) => loadStats(path, signal), [path], 5000);
  const minutes = stats.data?.minutes ?? [];
  const times = minutes.map((minute) => Date.parse(minute.start) / 1000);
  // The present minute has the counts that the tiles show, which are newer than the gateways' last sample.
  const present = { backlog: counts.ready + counts.scheduled + counts.leased, dead: counts.dead };
  const held = [...minutes.slice(0, -1), present];
  return (
    <>
      <div class="columns">
        <Chart
          title="Rate"
          note="messages a minute, and the hour's totals"
          lines={rateLines}
          summary={sum}
          data={[times, ...events.map((event) => minutes.map((minute) => minute[event]))]}
        />
        <Chart
          title="Backlog"
          note="ready, leased and scheduled together"
          lines={backlogLines}
          summary={latest}
          data={[times, held.map((minute) => minute.backlog ?? null), held.map((minute) => minute.dead ?? null)]}
        />
      </div>
      {stats.error && <Progress of={stats} />}
    </>
  );
}

/** A source's arrivals over the last hour. It asks for them only while it is on the screen. */
export function Sparkline({ path }: { path: string }) {
  const element = useRef<HTMLSpanElement>(null);
  const [visible, setVisible] = useState(false);
  useEffect(() => {
    const observer = new IntersectionObserver((entries) => setVisible(entries.at(-1)?.isIntersecting ?? false));
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  const load = async (signal: AbortSignal): Promise<Schemas["Stats"] | undefined> =>
    visible ? loadStats(path, signal) : data;
  const { data } = useLoad(load, [path], visible ? 15_000 : undefined);
  const arrivals = data?.minutes.map((minute) => minute.arrived) ?? [];
  const most = Math.max(1, ...arrivals);
  const total = sum(arrivals);
  const points = arrivals.map((n, i) => `${i * 2},${23 - (21 * n) / most}`).join(" ");
  return (
    <span ref={element} class={total ? "sparkline" : "sparkline zero"}>
      {data && (
        <>
          <svg viewBox="0 0 119 24" role="img" aria-label={`${plural(total, "message")} in the last hour`}>
            <polygon points={`0,23 ${points} 118,23`} />
            <polyline points={points} />
          </svg>
          {compact.format(total)}
        </>
      )}
    </span>
  );
}
