// The map, the document list, and the search results. User text is inserted only as text nodes.
const [plot, legend, view, order, filter, list] = ["points", "legend", "view", "order", "filter", "documents"].map(getElement);
const PAGE_SIZE = 50; // Documents that are appended to the list at a time.
const MAX_LEGEND_ENTRIES = 100;
const MAX_SUGGESTIONS = 6; // Related terms that are offered for a word.
const getColor = (code) => data.palette[code % data.palette.length] ?? "#999";
const formatNumber = (number) => number.toLocaleString("en");
const allRows = data.ids.map((_, row) => row);
let [searchIndex, selectedCode, selectedRow, matchCounts, listedRows] = [null, null, null, null, []];

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS(plot.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const createDot = (code) => createElement("i", { className: "dot", style: `background:${getColor(code)}` });
const getPreview = (row) => data.texts?.[row] || (searchIndex?.indptr ? searchIndex.listFrequentTerms(row) : "");
const getName = (row) => `${data.index ? "document" : "row"} ${data.ids[row]}`;

function describeDocument(row) {
  const labels = Array.from(view.options).flatMap(({ value, text }) => {
    const name = data.views[value].names[data.views[value].codes[row]];
    return name === undefined ? [] : [`${text} ${name}${value === "topic" ? ` (${data.shares[row]}%)` : ""}`];
  });
  return [...labels, data.views.topic.codes[row] < 0 ? "no terms" : `${data.unexplained[row]}% unexplained`].join(" \u00b7 ");
}

// The map.
const [minX, minY] = [Math.min(0, ...data.x), Math.min(0, ...data.y)];
const [width, height] = [Math.max(0, ...data.x) - minX, Math.max(0, ...data.y) - minY];
const size = Math.max(width, height) || 1;
plot.setAttribute("viewBox", [minX - size / 30, minY - size / 30, width + size / 15, height + size / 15].join(" "));
const radius = size * Math.min(0.012, Math.max(0.0035, 0.2 / Math.sqrt(data.x.length)));
const points = data.mapRows.map((row, i) => {
  const point = plot.appendChild(createSvgElement("circle", { cx: data.x[i], cy: data.y[i], r: radius }));
  point.addEventListener("pointerenter", () => selectedRow === null && showPreview(row));
  return point;
});
const highlight = createSvgElement("ellipse", { rx: size / 55, ry: size / 55, id: "highlight", visibility: "hidden", fill: "none" });
plot.append(highlight);

// A touch is less precise than a point's radius, so a click selects the nearest point.
plot.addEventListener("click", ({ clientX, clientY }) => {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(plot.getScreenCTM().inverse());
  const distances = points.map((point, i) => (point.classList.contains("faded") ? Infinity : Math.hypot(data.x[i] - x, data.y[i] - y)));
  const minDistance = Math.min(...distances);
  if (minDistance === Infinity) return;
  const row = data.mapRows[distances.indexOf(minDistance)];
  selectDocument(row === selectedRow ? null : row);
  getElement("preview").scrollIntoView({ block: "nearest" });
});

/** Keep `row` in the reading pane. After null, the pane follows the pointer again. */
function selectDocument(row) {
  selectedRow = row;
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  highlight.classList.toggle("selected", row !== null);
  if (row !== null) showPreview(row);
}

function showPreview(row) {
  const i = data.mapRows.indexOf(row);
  highlight.setAttribute("visibility", i < 0 ? "hidden" : "visible");
  if (i >= 0) for (const [name, value] of [["cx", data.x[i]], ["cy", data.y[i]]]) highlight.setAttribute(name, value);
  getElement("preview").querySelector("p").textContent = getPreview(row);
  getElement("preview").querySelector("cite").textContent = `${getName(row)} \u00b7 ${describeDocument(row)}`;
}

function updateColors() {
  const { names, codes } = data.views[view.value];
  points.forEach((point, i) => point.setAttribute("fill", getColor(codes[data.mapRows[i]])));
  const toggleSelection = (code) => {
    selectedCode = selectedCode === code ? null : code;
    applyFilters();
  };
  const createEntry = (name, code) => createElement("button", { onclick: () => toggleSelection(code) }, createDot(code), name);
  const omittedCount = names.length - MAX_LEGEND_ENTRIES;
  legend.replaceChildren(...names.slice(0, MAX_LEGEND_ENTRIES).map(createEntry));
  if (omittedCount > 0) legend.append(createElement("small", {}, `and ${formatNumber(omittedCount)} more`));
  selectedCode = null;
  applyFilters();
}

// The list. It is a single tab stop, and the arrow keys move the focus within it.
function applyFilters() {
  const { codes } = data.views[view.value];
  const isIncluded = (row) => (selectedCode === null || codes[row] === selectedCode) && (!matchCounts || matchCounts[row] > 0);
  const isTopicSelected = selectedCode !== null && view.value === "topic";
  const scores = order.value === "unexplained" ? data.unexplained : (matchCounts ?? (isTopicSelected && data.shares));
  listedRows = allRows.filter(isIncluded);
  if (scores) listedRows.sort((a, b) => scores[b] - scores[a] || a - b);
  points.forEach((point, i) => point.classList.toggle("faded", !isIncluded(data.mapRows[i])));
  legend.querySelectorAll("button").forEach((button, code) => button.setAttribute("aria-pressed", code === selectedCode));
  getElement("matches").textContent = `${formatNumber(listedRows.length)} of ${formatNumber(allRows.length)} documents`;
  list.replaceChildren();
  appendPage();
}

function appendPage() {
  const start = list.children.length;
  for (const row of listedRows.slice(start, start + PAGE_SIZE)) {
    const heading = createElement("b", {}, createDot(data.views[view.value].codes[row]), createElement("bdi", {}, getName(row)));
    const count = matchCounts?.[row];
    if (count < Infinity) heading.append(createElement("small", {}, ` ${count} ${count > 1 ? "matches" : "match"}`));
    const details = [createElement("span", { dir: "auto" }, getPreview(row)), createElement("small", {}, describeDocument(row))];
    const button = createElement("button", { tabIndex: list.children.length ? -1 : 0 }, heading, ...details);
    button.onfocus = button.onclick = () => {
      for (const other of list.querySelectorAll("[tabindex='0']")) other.tabIndex = -1;
      selectDocument(row);
      button.tabIndex = 0;
      button.setAttribute("aria-current", true);
      // With the keyboard, the browser scrolls only the button into view, and not the reading pane above it.
      if (button.matches(":focus-visible")) list.parentElement.scrollIntoView({ block: "nearest" });
    };
    list.append(createElement("li", {}, button));
  }
  getElement("show-more").hidden = list.children.length >= listedRows.length;
  return list.children[start];
}

list.addEventListener("keydown", (event) => {
  const item = event.target.closest("li");
  const targetsByKey = {
    ArrowDown: () => item.nextElementSibling ?? appendPage(),
    ArrowUp: () => item.previousElementSibling,
    Home: () => list.firstElementChild,
    End: () => list.lastElementChild,
  };
  if (!item || !targetsByKey[event.key]) return;
  event.preventDefault();
  targetsByKey[event.key]()?.firstElementChild.focus();
});

// The search. A document must contain every word that is a term; other words, such as stop words, are ignored.
function runSearch() {
  if (!searchIndex) return;
  const [query, words] = [foldCase(filter.value.trim()), searchIndex.parseQuery(filter.value)];
  const termWords = words.filter(({ columns }) => columns.length);
  matchCounts = null;
  if (query && data.index) {
    const wordCounts = termWords.map(({ columns }) => searchIndex.countMatches(columns));
    const boundary = UNSPACED.test(query) ? "" : "[\\p{L}\\p{M}\\p{N}]";
    const literal = query.replace(/(?<=.)\*$/, "").replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
    const pattern = new RegExp(boundary ? `(?<!${boundary})${literal}${query.endsWith("*") ? "" : `(?!${boundary})`}` : literal, "u");
    const matchPreview = (row) => Number(pattern.test(foldCase(`${data.ids[row]} ${data.texts?.[row] ?? ""}`)));
    const sumCounts = (row) => (wordCounts.every((counts) => counts[row]) ? wordCounts.reduce((sum, counts) => sum + counts[row], 0) : 0);
    const matchesId = data.ids.map((id) => foldCase(id) === query);
    matchCounts = allRows.map((row) => (matchesId[row] ? Infinity : termWords.length ? sumCounts(row) : matchPreview(row)));
  }
  getElement("results").replaceChildren(...words.map((word) => describeWord(word, termWords.length > 0)));
  applyFilters();
}

function describeWord({ word, columns }, queryHasTerms) {
  const line = createElement("p", {}, createElement("b", {}, createElement("bdi", {}, word)));
  if (!columns.length) {
    const consequence = queryHasTerms || !data.index ? "it is ignored" : "only ids and previews are searched";
    line.append(` is not one of the model's terms, so ${consequence}.`);
  } else {
    const terms = columns.slice(0, MAX_SUGGESTIONS).map((column) => data.terms[column]).join(", ");
    const omittedCount = columns.length - MAX_SUGGESTIONS;
    if (foldCase(terms) !== foldCase(word)) line.append(" (as ", createElement("bdi", {}, terms), omittedCount > 0 ? ` and ${omittedCount} more)` : ")");
    line.append(columns.length === 1 ? ` is in ${formatNumber(searchIndex.frequencies[columns[0]])} documents. Its topics: ` : ": topics ");
  }
  for (const [topic, percent] of searchIndex.rankTopics(columns)) {
    const label = `${data.views.topic.names[topic]} (${Math.round(percent)}%)`;
    line.append(createElement("a", { href: `#topic-${topic}` }, createDot(topic), label), " ");
  }
  const prefixMatches = word.length > 2 || !columns.length ? searchIndex.matchPrefix(word) : [];
  const suggestions = prefixMatches.filter((column) => !columns.includes(column)).slice(0, MAX_SUGGESTIONS);
  const searchTerm = (term) => {
    filter.value = term;
    filter.focus();
    runSearch();
  };
  const createButton = (term) => createElement("button", { onclick: () => searchTerm(term) }, term);
  if (suggestions.length) line.append(" See also: ");
  line.append(...suggestions.flatMap((column) => [createButton(data.terms[column]), " "]));
  return line;
}

document.addEventListener("keydown", ({ key }) => key === "Escape" && selectDocument(null));
view.addEventListener("change", updateColors);
order.addEventListener("change", applyFilters);
filter.addEventListener("input", runSearch);
getElement("show-more").addEventListener("click", () => appendPage()?.firstElementChild.focus());
updateColors();
SearchIndex.loadArrays().then((index) => {
  searchIndex = index;
  runSearch();
});
