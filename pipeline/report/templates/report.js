// Gives the charts the page's colours. MLflow's frame has no storage, so nothing here uses any.
const SYMBOLS = ["circle", "diamond", "square", "triangle-up"];

// Plotly labels a logarithmic axis with bare digits between the powers of ten, which is easily misread.
function logTicks(values) {
  const low = Math.min(...values), high = Math.max(...values), span = high / low;
  if (span < 3) return undefined;
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.ceil(Math.log10(high)); power++)
    for (const step of span > 1000 ? [1] : span > 12 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7])
      ticks.push(Number((step * 10 ** power).toPrecision(2)));
  return ticks;
}

function draw() {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  const series = colour("series").split(/\s+/);
  const axis = { gridcolor: colour("rule"), linecolor: colour("rule"), zeroline: false, automargin: true, fixedrange: true };
  const guide = { color: colour("muted"), width: 1.2, dash: "dot" };

  document.querySelectorAll(".chart").forEach((element, index) => {
    const { data, layout } = structuredClone(CHARTS[index]);
    const traces = data.map((trace) => {
      if (trace.guide) return { ...trace, mode: "lines", line: guide, hoverinfo: "skip" };
      const color = series[trace.colour % series.length];
      const marker = { color, size: 9, symbol: SYMBOLS[trace.colour % SYMBOLS.length] };
      const error_x = trace.error_x && { ...trace.error_x, color, thickness: 1.5, width: 3 };
      return { hoverinfo: "text", ...trace, marker, line: { color, width: 1.8 }, ...(error_x && { error_x }) };
    });
    const xaxis = { ...axis, ...layout.xaxis };
    if (xaxis.type === "log" && !xaxis.tickvals) {
      xaxis.tickvals = logTicks([...data.flatMap((trace) => trace.x), ...(layout.mark ? [layout.mark] : [])]);
      if (!xaxis.tickvals) xaxis.type = "linear";
    }
    const mark = { type: "line", x0: layout.mark, x1: layout.mark, yref: "paper", y0: 0, y1: 1, line: guide };
    Plotly.react(element, traces, {
      height: 360 + 10 * traces.length,
      ...layout,
      xaxis,
      yaxis: { ...axis, ...layout.yaxis },
      shapes: layout.mark ? [mark] : [],
      font: { family: "system-ui, sans-serif", size: 12, color: colour("text") },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 10, r: 16, t: 10, b: 10 },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      hovermode: "closest",
    }, { responsive: true, displayModeBar: false });
  });
}

draw();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
