// Sorting and filtering. MLflow's frame has no storage, so nothing on this page uses any.
const collator = new Intl.Collator("en", { numeric: true });

function sortBy(heading) {
  const table = heading.closest("table"), body = table.tBodies[0], isFigure = heading.classList.contains("figure");
  const rising = heading.ariaSort ? heading.ariaSort === "descending" : !isFigure;
  const key = (row) => row.cells[heading.cellIndex][isFigure ? "dataset" : "textContent"];
  const compare = isFigure ? (a, b) => key(a).value - key(b).value : (a, b) => collator.compare(key(a), key(b));
  const rows = [...body.rows], absent = rows.filter((row) => isFigure && key(row).value === undefined);
  body.append(...rows.filter((row) => !absent.includes(row)).sort((a, b) => compare(a, b) * (rising ? 1 : -1)), ...absent);
  for (const other of table.tHead.rows[0].cells) other.ariaSort = null;
  heading.ariaSort = rising ? "ascending" : "descending";
}

for (const heading of document.querySelectorAll(".sortable th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => sortBy(heading));
}

const filter = document.getElementById("filter"), shippable = document.getElementById("shippable");

function applyFilters() {
  const words = filter.value.toLowerCase().split(/[\s,]+/).filter(Boolean), rows = [...document.querySelectorAll("#results tbody tr")];
  for (const row of rows) {
    const name = row.cells[0].textContent.toLowerCase(), settings = row.dataset.settings.toLowerCase().split(" ");
    const has = (word) => {
      // A number must match whole, or "batch 1" would find batch 16.
      if (/^[\d.]+$/.test(word)) return new RegExp(`(^|[\\s=])${word.replaceAll(".", "\\.")}(?![\\d.]| core)`).test(name);
      if (word.includes("=")) return settings.some((setting) => (/\d$/.test(word) ? setting === word : setting.startsWith(word)));
      return name.includes(word) || row.dataset.status.startsWith(word) || settings.some((setting) => setting.endsWith(`=${word}`));
    };
    row.hidden = !words.every(has) || (shippable.checked && ["rejected", "unmeasured"].includes(row.dataset.status));
  }
  document.getElementById("count").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
}

if (filter) {
  for (const input of [filter, shippable]) input.addEventListener("input", applyFilters);
  applyFilters();
}
