// Downloads of the figures. An image is saved unchanged; an HTML figure is converted to SVG as it is rendered.
const MARGIN = 12; // In pixels, like TITLE_HEIGHT.
const TITLE_HEIGHT = 28;

/** Split a text node into the lines that it wraps into, each with its bounding box. */
function splitLines(node) {
  const [range, lines] = [document.createRange(), []];
  for (const { 0: word, index: start } of node.data.matchAll(/\S+/g)) {
    range.setStart(node, lines.at(-1)?.start ?? start);
    range.setEnd(node, start + word.length);
    const boxes = [...range.getClientRects()];
    if (lines.length && boxes.every((box) => Math.abs(box.top - boxes[0].top) < 2)) lines.pop();
    else range.setStart(node, start);
    lines.push({ start: range.startOffset, text: range.toString(), box: range.getBoundingClientRect() });
  }
  return lines.filter(({ box }) => box.width);
}

function* convertToSvg(element, origin) {
  const [style, box] = [getComputedStyle(element), element.getBoundingClientRect()];
  if (style.display === "none") return;
  const bounds = { x: box.x - origin.x, y: box.y - origin.y, width: box.width, height: box.height };
  if (element === plot) {
    const copies = points.map((point) => {
      const copy = point.cloneNode();
      if (point.classList.contains("faded")) copy.setAttribute("opacity", 0.07);
      return copy;
    });
    yield createSvgElement("svg", { ...bounds, viewBox: plot.getAttribute("viewBox") }, ...copies);
    return;
  }
  const [red, green, blue, alpha = 1] = style.backgroundColor.match(/[\d.]+/g);
  if (alpha > 0) {
    const rx = style.borderRadius === "50%" ? box.width / 2 : 0;
    yield createSvgElement("rect", { ...bounds, rx, fill: `rgb(${red},${green},${blue})`, "fill-opacity": alpha * style.opacity });
  }
  for (const node of element.childNodes) {
    if (node instanceof Element) yield* convertToSvg(node, origin);
    if (!(node instanceof Text)) continue;
    for (const { text, box: line } of splitLines(node)) {
      const [x, y] = [line.x + line.width / 2 - origin.x, line.y + line.height / 2 - origin.y];
      const rotation = style.writingMode.startsWith("vertical") ? -90 : 0;
      const font = { "font-size": style.fontSize, "font-weight": style.fontWeight, fill: style.color };
      const position = { transform: `translate(${x} ${y}) rotate(${rotation})`, y: 0.35 * parseFloat(style.fontSize), "text-anchor": "middle" };
      yield createSvgElement("text", { ...position, ...font, textLength: rotation ? line.height : line.width, lengthAdjust: "spacingAndGlyphs" }, text);
    }
  }
}

function getDownloadUrl(source, title) {
  if (source instanceof HTMLImageElement) return source.src;
  source.parentElement.scrollLeft = 0; // The first column is sticky, and would cover others.
  source.classList.add("exporting"); // Expands a legend that scrolls.
  const box = source.getBoundingClientRect();
  const [svgWidth, svgHeight] = [Math.max(box.width, 9 * title.length) + 2 * MARGIN, box.height + TITLE_HEIGHT + 2 * MARGIN];
  const svg = createSvgElement(
    "svg",
    { width: svgWidth, height: svgHeight, viewBox: `0 0 ${svgWidth} ${svgHeight}`, "font-family": "sans-serif" },
    createSvgElement("rect", { width: svgWidth, height: svgHeight, fill: "white" }),
    createSvgElement("text", { x: MARGIN, y: MARGIN + 14, "font-size": 15, "font-weight": 600 }, title),
    ...convertToSvg(source, { x: box.x - MARGIN, y: box.y - MARGIN - TITLE_HEIGHT }),
  );
  source.classList.remove("exporting");
  // XML cannot contain control characters, which a name may have.
  const markup = new XMLSerializer().serializeToString(svg).replace(/\p{Cc}/gu, " ");
  return URL.createObjectURL(new Blob([markup], { type: "image/svg+xml" }));
}

for (const link of document.querySelectorAll("a[data-figure]")) {
  link.addEventListener("click", () => (link.href = getDownloadUrl(getElement(link.dataset.figure), link.dataset.title)));
}
