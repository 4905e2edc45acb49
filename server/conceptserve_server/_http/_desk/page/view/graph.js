// Marks the nodes behind a concept on a graph's drawing, and names them.

import { counted, listed } from "../work/wording.js";

// Nearly every node counts a little, and marking them all would show nothing.
const LEAST_MARKED = 0.25;
const HALO = 1.5;

export function markNodes(canvas, { naturalWidth: width, naturalHeight: height }, nodes, values) {
  const context = Object.assign(canvas, { width, height }).getContext("2d");
  nodes.forEach(({ x, y, radius }, at) => {
    if (values[at] < LEAST_MARKED) return;
    context.fillStyle = `rgb(255 140 0 / ${0.85 * values[at]})`;
    context.beginPath();
    context.arc(x * width, y * height, HALO * radius * width, 0, 2 * Math.PI);
    context.fill();
  });
}

export function captionOfGraph(nodes, map) {
  if (!map) return `What the model saw: ${counted(nodes.length, "node")}`;
  const marked = nodes.map(({ name }, at) => [map.values[at], name]).filter(([value]) => value >= LEAST_MARKED);
  const names = marked.sort(([a], [b]) => b - a).map(([, name]) => name);
  return names.length ? `Orange speaks for ${map.name}: ${listed(names, 5)}` : `No node speaks for ${map.name}`;
}
