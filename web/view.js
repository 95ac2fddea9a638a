// Draws a run, for the panel and for the report. Whatever comes from a user is set as text.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const count = (number) => number.toLocaleString("en");

function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

// Steps, the smoothed loss and the validation loss, as uPlot takes them.
function curves(records) {
  const points = new Map();
  const decay = 1 - 1 / Math.max(10, records.length / 30);
  let sum = 0;
  let weight = 0;
  for (const { step, loss, validation } of records) {
    if (loss == null && validation == null) continue;
    const point = points.get(step) ?? [step, null, null];
    if (loss != null) {
      sum = decay * sum + loss;
      weight = decay * weight + 1;
      point[1] = sum / weight;
    }
    point[2] = validation ?? point[2];
    points.set(step, point);
  }
  const rows = [...points.values()];
  return [0, 1, 2].map((column) => rows.map((row) => row[column]));
}

function progress({ run, records, best, saved, offered }) {
  const done = records.at(-1)?.step ?? 0;
  const total = records.findLast((record) => record.steps)?.steps ?? 0;
  const parts = [`${run}: step ${count(done)} of ${count(total)}`];
  const recent = records.slice(-50).filter((record) => record.seconds);
  if (recent.length) {
    const pace = recent.reduce((sum, record) => sum + record.seconds, 0) / recent.length;
    parts.push(`${pace.toFixed(pace < 0.1 ? 3 : 2)} s a step`);
    if (offered?.length) parts.push(`${duration(pace * (total - done))} left`);
  }
  if (saved != null) parts.push(`saved at ${count(saved)}`);
  if (best != null) parts.push(`best at ${count(best)}`);
  return parts.join(" · ");
}

export class RunView {
  // `address` gives a preview file's URL. With `everyRound` false, only the first and latest previews show.
  constructor(uPlot, { address, everyRound, chartHeight }) {
    Object.assign(this, { address, everyRound });
    for (const part of ["progress", "summary", "chart", "previews"]) {
      this[part] = element("div", { className: `graft-${part}` });
    }
    this.root = element("div", { className: "graft-run" }, this.progress, this.summary, this.chart, this.previews);
    const axis = { stroke: "#999", grid: { stroke: "#8883", width: 1 }, ticks: { show: false } };
    const value = (_, loss) => loss?.toPrecision(3) ?? "";
    const series = [
      { label: "step" },
      { label: "smoothed loss", stroke: "#4c9be8", width: 1.5, spanGaps: true, points: { show: false }, value },
      { label: "validation", stroke: "#f0a030", width: 2, spanGaps: true, points: { show: true, size: 6 }, value },
    ];
    const options = { width: 300, height: chartHeight, series, scales: { x: { time: false } } };
    const cursor = { show: everyRound }; // in the graph, dragging belongs to the editor
    const axes = [{ ...axis, size: 26 }, { ...axis, size: 48 }];
    this.plot = new uPlot({ ...options, axes, cursor, legend: { live: everyRound } }, [[], [], []], this.chart);
    new ResizeObserver(() => {
      if (this.chart.clientWidth) this.plot.setSize({ width: this.chart.clientWidth, height: chartHeight });
    }).observe(this.chart);
  }

  show(state) {
    const { run, records } = state;
    this.progress.textContent = run ? progress(state) : "No run under this name yet.";
    const latest = (key) => records.findLast((record) => key in record)?.[key] ?? "";
    this.summary.textContent = `${latest("summary")} ${latest("note")}`;
    this.chart.hidden = !run;
    this.plot.setData(curves(records));
    const rounds = records.filter((record) => record.previews);
    this.showPreviews(run, this.everyRound || rounds.length < 3 ? rounds : [rounds[0], rounds.at(-1)]);
  }

  async showPreviews(run, rounds) {
    const key = JSON.stringify([run, rounds]);
    if (key === this.shown) return;
    this.shown = key;
    const figure = ({ file, prompt }) =>
      element(
        "figure",
        { title: prompt },
        element("img", { src: this.address(run, file), alt: prompt }),
        element("figcaption", { textContent: prompt }),
      );
    const row = ({ step, previews }) =>
      element("section", {}, element("b", { textContent: `Step ${count(step)}` }), ...previews.map(figure));
    const rows = (this.everyRound ? rounds : rounds.toReversed()).map(row);
    await Promise.allSettled(rows.flatMap((made) => [...made.querySelectorAll("img")]).map((image) => image.decode()));
    if (key === this.shown) this.previews.replaceChildren(...rows);
  }
}
