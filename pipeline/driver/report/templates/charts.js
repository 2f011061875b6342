// Draws the charts in the page's colours, each with a legend that wraps as text does.
const SHAPES = [["circle", "●"], ["diamond", "◆"], ["square", "■"], ["triangle-up", "▲"], ["triangle-down", "▼"], ["star", "★"]];
const WINNER_PX = 16;
const colourOf = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const seriesColour = (number) => colourOf(`series-${number % 8}`);
const dotted = () => ({ color: colourOf("muted"), width: 1.2, dash: "dot" });

function plotted(trace) {
  if (trace.guide) return { x: trace.x, y: trace.y, mode: "lines", line: dotted(), hoverinfo: "skip" };
  const color = seriesColour(trace.colour), shape = SHAPES[trace.shape % SHAPES.length][0];
  const statuses = trace.statuses ?? trace.x.map(() => ""), is = (wanted, yes, no) => statuses.map((status) => (status === wanted ? yes : no));
  const bars = (given) => given && { color, thickness: 1, width: 0, ...given };
  return {
    x: trace.x, y: trace.y, hovertext: trace.hovertext, hoverinfo: "text", meta: trace.series,
    mode: trace.joined ? "lines+markers" : "markers",
    error_x: bars(trace.error_x), error_y: bars(trace.error_y),
    line: { color, width: trace.faint ? 1 : 1.8, dash: trace.faint ? "dash" : "solid" },
    marker: {
      color, opacity: 1, size: is("ship", WINNER_PX, trace.faint ? 5 : 9), symbol: is("rejected", "x-thin", shape),
      line: { color: is("ship", colourOf("text"), color), width: statuses.map((status) => ({ ship: 2.5, rejected: 2 })[status] ?? 0) },
    },
  };
}

// An invisible point on each guide, so that the axis reaches it.
function reachOf(guide, { x, y }) {
  return { x: [guide.x ?? x[0]], y: [guide.y ?? y[0]], mode: "markers", marker: { opacity: 0 }, hoverinfo: "skip" };
}

function lineOf(guide) {
  const place = "x" in guide ? { x0: guide.x, x1: guide.x, yref: "paper", y0: 0, y1: 1 } : { y0: guide.y, y1: guide.y, xref: "paper", x0: 0, x1: 1 };
  const label = { text: guide.label, textposition: "x" in guide ? "end" : "start", textangle: 0, xanchor: "left", yanchor: "x" in guide ? "top" : "bottom" };
  return { type: "line", line: dotted(), layer: "below", ...place, label: { ...label, font: { size: 11, color: colourOf("muted") } } };
}

// Over a decade or more, Plotly would label every digit unless it is asked for few ticks.
const ticksFor = (decades) => (decades < 1 ? 6 : decades < 2 ? 3 : Math.ceil(decades / 0.65));

function spaceTicks(element) {
  for (const name of ["xaxis", "yaxis"]) {
    const { type, range, nticks, tickvals } = element.layout[name], wanted = ticksFor(Math.abs(range[1] - range[0]));
    if (type === "log" && !tickvals && nticks !== wanted) Plotly.relayout(element, { [`${name}.nticks`]: wanted });
  }
}

// Plotly hovers the smaller of two marks in one place, so any mark that lies on a winner tells of the winner first.
function hoverWinnersFirst(element, data) {
  const area = element.querySelector(".nsewdrag").getBoundingClientRect();
  const pixels = (name, value) => {
    const { type, range } = element.layout[`${name}axis`];
    return ((type === "log" ? Math.log10(value) : value) / (range[1] - range[0])) * (name === "x" ? area.width : area.height);
  };
  const pointsOf = (trace) => trace.x.map((x, at) => ({ x: pixels("x", x), y: pixels("y", trace.y[at]), text: trace.hovertext?.[at], status: trace.statuses?.[at] }));
  const winners = data.flatMap((trace, index) => (element.data[index].visible === false ? [] : pointsOf(trace))).filter((point) => point.status === "ship");
  data.forEach((trace, index) => {
    if (!trace.statuses) return;
    element.data[index].hovertext = pointsOf(trace).map((point) => {
      const winner = point.status !== "ship" && winners.find(({ x, y }) => Math.hypot(x - point.x, y - point.y) < WINNER_PX);
      return winner ? `${winner.text}<br><br>In the same place:<br>${point.text}` : point.text;
    });
  });
  const texts = JSON.stringify(element.data.map((trace) => trace.hovertext));
  if (texts !== element.hoverTexts) {
    element.hoverTexts = texts;
    return Plotly.redraw(element);
  }
}

function legendOf(element, data, drawn) {
  const entry = (tag, sign, colour, words) => {
    const item = document.createElement(tag), mark = document.createElement("i");
    mark.textContent = sign;
    mark.style.color = colour;
    item.append(mark, words);
    return item;
  };
  const series = new Map(data.filter((trace) => trace.series).map((trace) => [trace.series, trace]));
  const entries = [...series].map(([name, trace]) => {
    const button = entry("button", SHAPES[trace.shape % SHAPES.length][1], seriesColour(trace.colour), name);
    button.ariaPressed = "true";
    button.addEventListener("click", () => {
      const visible = button.ariaPressed === "false";
      button.ariaPressed = String(visible);
      Plotly.restyle(element, { visible }, drawn.flatMap((other, index) => (other.series === name ? [index] : []))).then(() => hoverWinnersFirst(element, drawn));
    });
    return button;
  });
  const statuses = data.flatMap((trace) => trace.statuses ?? []);
  if (statuses.includes("ship")) entries.push(entry("span", "◉", "inherit", "ship"));
  if (statuses.includes("rejected")) entries.push(entry("span", "✕", "inherit", "rejected"));
  return entries;
}

async function draw(element) {
  const { data, layout, guides } = structuredClone(CHARTS[element.dataset.chart]);
  // A good guess at the ticks saves drawing the chart twice.
  const logarithmic = (values) => ({ tickformat: ",~r", nticks: ticksFor(1.1 * Math.log10(Math.max(...values) / Math.min(...values))) });
  const axis = (name, own = layout[`${name}axis`]) => ({
    gridcolor: colourOf("rule"), zeroline: false, automargin: true, tickangle: name === "x" ? "auto" : 0, autotickangles: [0, 90],
    ...(own.type === "log" && logarithmic(data.flatMap((trace) => trace[name]).filter((value) => value > 0))), ...own,
  });
  // Winners are drawn last, so that nothing covers them.
  const hasWinner = (trace) => Number(Boolean(trace.statuses?.includes("ship")));
  const drawn = [...data].sort((a, b) => hasWinner(a) - hasWinner(b));
  // Whenever it draws again, Plotly takes the height from the element.
  element.style.height = `${layout.height ?? 360}px`;
  await Plotly.newPlot(element, [...drawn.map(plotted), ...guides.map((guide) => reachOf(guide, data.at(-1)))], {
    ...layout, height: undefined, xaxis: axis("x"), yaxis: axis("y"), shapes: guides.map(lineOf),
    font: { family: "system-ui, sans-serif", size: 12, color: colourOf("text") },
    hoverlabel: { bgcolor: colourOf("panel"), bordercolor: colourOf("muted"), font: { color: colourOf("text"), size: 12 }, align: "left" },
    modebar: { bgcolor: "rgba(0,0,0,0)", color: colourOf("muted"), activecolor: colourOf("accent") },
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", margin: { l: 10, r: 14, t: 26, b: 10 },
    showlegend: false, hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must still scroll the page
  }, { responsive: true, displaylogo: false, displayModeBar: true, showTips: false, doubleClick: "reset", modeBarButtons: [["zoomIn2d", "zoomOut2d", "pan2d", "zoom2d", "resetScale2d"]] });
  element.previousElementSibling.replaceChildren(...legendOf(element, data, drawn));
  element.hoverTexts = JSON.stringify(element.data.map((trace) => trace.hovertext));
  const adjust = () => {
    spaceTicks(element);
    return hoverWinnersFirst(element, drawn);
  };
  await adjust();
  element.on("plotly_relayout", adjust);
}

// One at a time, so that the answer is on the screen first.
async function drawAll() {
  for (const element of document.querySelectorAll(".chart")) {
    await new Promise((resolve) => setTimeout(resolve));
    await draw(element);
  }
  document.body.dataset.drawn = "true";
}

drawAll();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
