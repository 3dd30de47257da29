"use strict";
const data = JSON.parse(document.getElementById("data").textContent);

function draw(id, { traces, layout, baseline }) {
  const axis = { automargin: true, gridcolor: "#e8ebef", zeroline: false };
  const looks = {
    height: 340,
    margin: { l: 10, r: 10, t: 10, b: 10 },
    font: { family: "system-ui, sans-serif", color: "#1c2530" },
    colorway: ["#3566a8", "#d9822b", "#1d7a46", "#b3352c", "#7d5ba6", "#2a9d9d", "#8a6d3b", "#c2549b", "#7a8694", "#9aa832"],
    showlegend: traces.length > 1,
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
  if (baseline) {
    const xs = traces.flatMap((trace) => trace.x);
    const ends = [xs.reduce((a, b) => Math.min(a, b)), xs.reduce((a, b) => Math.max(a, b))];
    const line = { dash: "dot", color: "#7a8694" };
    // Far below the scores it would squash them into one line, so it then waits for a click on the legend.
    const ys = traces.flatMap((trace) => trace.y).sort((a, b) => a - b);
    const visible = ys[0] - baseline.score > 3 * (ys.at(-1) - ys[0]) && ys.at(-1) > ys[0] ? "legendonly" : true;
    traces = [...traces, { name: baseline.name, x: ends, y: [baseline.score, baseline.score], mode: "lines", line, visible }];
    looks.showlegend = true;
  }
  Plotly.newPlot(id, traces, looks, { responsive: true, displayModeBar: false });
}

function shown(value) {
  if (value === null) return "";
  return typeof value === "number" && !Number.isInteger(value) ? String(Number(value.toPrecision(4))) : String(value);
}

function showTrials({ columns, rows, winner, sign: better }) {
  const [head, body] = document.querySelectorAll("#trials thead, #trials tbody");
  const more = document.getElementById("more");
  let limit = 15;
  const fill = () => {
    body.replaceChildren();
    for (const row of rows.slice(0, limit)) {
      const line = body.insertRow();
      line.classList.toggle("winner", row[0] === winner);
      for (const value of row) {
        const cell = line.insertCell();
        cell.textContent = cell.title = shown(value);
      }
    }
    more.hidden = rows.length <= limit;
    more.textContent = `Show more (${rows.length - limit} hidden)`;
  };
  const headings = head.insertRow();
  const sort = (column, sign) => {
    // Empty cells stay last in either direction.
    const order = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : String(a).localeCompare(b));
    rows.sort(({ [column]: a }, { [column]: b }) => (a === null) - (b === null) || sign * order(a, b));
    for (const heading of headings.cells) heading.removeAttribute("aria-sort");
    headings.cells[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    fill();
  };
  columns.forEach((name, column) => {
    const heading = headings.appendChild(document.createElement("th"));
    const button = heading.appendChild(document.createElement("button"));
    button.textContent = name;
    button.onclick = () => sort(column, heading.getAttribute("aria-sort") === "descending" ? 1 : -1);
  });
  more.onclick = () => {
    limit *= 4;
    fill();
  };
  sort(columns.indexOf("score"), -better);
}

for (const section of document.querySelectorAll("[data-chart]")) section.hidden = !(section.dataset.chart in data.charts);
for (const [id, chart] of Object.entries(data.charts)) draw(id, chart);
if (data.table) showTrials(data.table);
