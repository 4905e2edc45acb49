// The picture that the model saw, a signal's traces or a graph's drawing, with a heat map over it;
// or the original file.

import { short } from "../work/wording.js";
import { byId, onClick, press, say, show, told } from "./dom.js";
import { captionOfGraph, markNodes } from "./graph.js";
import { chosenHeat, hideHeat, wantsHeat } from "./heat.js";
import { fit, listenToZoom } from "./zoom.js";

// From clear through red to yellow, which also rises in lightness.
const overPicture = (value) => [255, 255 * value ** 2, 0, 150 * value];
// Traces are dark on white, where yellow would not show.
const overTraces = (value) => [255, 140, 0, 150 * value ** 2];

function paint({ height, width }, values, colourOf) {
  const canvas = Object.assign(byId("heat"), { height, width });
  const pixels = new ImageData(width, height);
  values.forEach((value, at) => pixels.data.set(colourOf(value), 4 * at));
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

/** An address for the input file, if the browser can draw it. */
async function originalOf({ image, frame = null }) {
  if (!image || frame !== null) return null;
  const probe = Object.assign(new Image(), { src: `data:image/*;base64,${image}` });
  return probe.decode().then(
    () => probe.src,
    () => null,
  );
}

function captionOfTraces({ seconds, rate }, map) {
  if (!map)
    return `What the model saw${rate ? `: ${short(seconds)} s at ${short(rate)} Hz` : ""}. Each channel has its own scale.`;
  const most = Math.max(...map.values);
  if (!most) return `No stretch speaks for ${map.name}`;
  const when = ((map.values.indexOf(most) + 0.5) / map.values.length) * seconds;
  return `Orange speaks for ${map.name}${rate ? `, most at ${short(when)} s` : ""}`;
}

export function pictureView(desk) {
  const picture = byId("picture");
  let wantsOriginal = false;
  let [input, original, source] = [null, null, null];

  listenToZoom();
  onClick("show-heat", () => (wantsOriginal = false));
  onClick("original", () => {
    // A heat map fits only the model's picture, which may be cropped or stretched.
    wantsOriginal = !wantsOriginal;
    hideHeat();
    desk.draw();
  });
  picture.addEventListener("load", () => {
    byId("stage").style.setProperty("--ratio", picture.naturalWidth / picture.naturalHeight);
    picture.hidden = false;
    desk.draw(); // A graph's marks need its size.
  });

  function captionOf({ image, signal, graph }, nodes, map) {
    if (signal) return captionOfTraces(signal, map);
    if (graph) return captionOfGraph(nodes, map);
    if (map) return `Yellow speaks most for ${map.name}`;
    return desk.list.caller.rpcs ? `What the model saw, ${image.width} × ${image.height} pixels` : "The whole picture";
  }

  return (review) => {
    const { model } = review;
    show("viewer", !model.features);
    for (const id of ["viewport", "zoom", "original"]) show(id, review.hasPicture);
    if (!review.hasPicture) return;
    if (input !== review.input) {
      const asked = (input = review.input);
      original = null;
      fit();
      originalOf(asked ?? {}).then((address) => asked === input && ((original = address), desk.draw()));
    }
    const { png, nodes } = review.picture?.value ?? {};
    const isOriginal = wantsOriginal && original;
    const wanted = png && (isOriginal ? original : `data:image/png;base64,${png}`);
    // Hidden until it has loaded, or the last case's picture would stand beside this one's answer.
    if (wanted !== source) picture.hidden = true;
    if (wanted && wanted !== source) picture.src = wanted;
    source = wanted;
    const subject = model.signal && `The traces of ${model.signal.channels.join(", ")}`;
    picture.alt = subject ?? `The ${model.graph ? "graph" : "picture"} under review`;
    byId("viewport").classList.toggle("drawing", Boolean(model.signal || model.graph));
    byId("viewport").classList.toggle("traces", Boolean(model.signal));
    show("original", original);
    press(byId("original"), isOriginal);
    // A captioner's model reads only the sentence, so its highlights are the text's.
    const map = model.text ? null : chosenHeat(review, png);
    show("heat", png && map);
    if (png && map) {
      if (model.graph) markNodes(byId("heat"), picture, nodes, map.values);
      else paint(review.heat.value, map.values, model.signal ? overTraces : overPicture);
      byId("heat").setAttribute("aria-label", `Heat map of ${map.name}`);
    }
    if (model.text) return;
    byId("caption").textContent = png ? (isOriginal ? "The original file" : captionOf(model, nodes, map)) : "";
    say("picture-problem", told(review.picture?.problem ?? (wantsHeat() && review.heat?.problem)));
  };
}
