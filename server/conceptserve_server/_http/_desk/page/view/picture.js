// The picture that the model saw, with a heat map over it, or the original file in its place.

import { can } from "../work/model.js";
import { plain } from "../work/wording.js";
import { byId, element, fill, onClick, press, say, show, told } from "./dom.js";
import { fit, listenToZoom } from "./zoom.js";

function paint({ height, width }, values) {
  const canvas = Object.assign(byId("heat"), { height, width });
  const pixels = new ImageData(width, height);
  // From clear through red to yellow, which also rises in lightness.
  values.forEach((value, at) => pixels.data.set([255, 255 * value ** 2, 0, 150 * value], 4 * at));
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

export function pictureView(desk) {
  const [picture, heatOf] = [byId("picture"), byId("heat-of")];
  let [wantsHeat, wantsOriginal] = [false, false];
  let [input, original, source] = [null, null, null];

  listenToZoom();
  onClick("show-heat", () => {
    [wantsHeat, wantsOriginal] = [!wantsHeat, false];
    if (desk.review.heat?.problem) desk.review.askHeat();
    desk.draw();
  });
  onClick("original", () => {
    // A heat map fits only the model's picture, which may be cropped or stretched.
    [wantsOriginal, wantsHeat] = [!wantsOriginal, false];
    desk.draw();
  });
  heatOf.addEventListener("change", () => desk.draw());
  picture.addEventListener("load", () => {
    byId("stage").style.setProperty("--ratio", picture.naturalWidth / picture.naturalHeight);
    picture.hidden = false;
  });

  function drawHeat(review) {
    const { model, heat, decision } = review;
    const options = (kind, label) => {
      const choices = model[kind].map(
        (name, at) => new Option(kind === "classes" ? name : plain(name), `${kind} ${at}`),
      );
      return Object.assign(element("optgroup", "", ...choices), { label });
    };
    const all = () => [new Option("The decision", ""), options("classes", "Classes"), options("concepts", "Concepts")];
    fill("heat-of", [model.classes, model.concepts], all);
    show("show-heat", can(model, "heat_maps"));
    show("heat-of", wantsHeat && can(model, "heat_maps"));
    press(byId("show-heat"), wantsHeat);
    if (!heatOf.hidden && !heat && review.picture?.value) review.askHeat();
    const [kind, at] = heatOf.value ? heatOf.value.split(" ") : ["classes", model.classes.indexOf(decision)];
    const map = wantsHeat && heat?.value?.[kind][at];
    show("heat", map);
    if (!map) return null;
    paint(heat.value, map.values);
    const name = kind === "classes" ? map.name : plain(map.name);
    byId("heat").setAttribute("aria-label", `Heat map of ${name}`);
    return name;
  }

  return (review) => {
    show("viewer", review.model.image);
    if (!review.model.image) return;
    if (input !== review.input) {
      const asked = (input = review.input);
      original = null;
      fit();
      originalOf(asked ?? {}).then((address) => asked === input && ((original = address), desk.draw()));
    }
    const png = review.picture?.value;
    const isOriginal = wantsOriginal && original;
    const wanted = png && (isOriginal ? original : `data:image/png;base64,${png}`);
    // Hidden until it has loaded, or the last case's picture would stand beside this one's answer.
    if (wanted !== source) picture.hidden = true;
    if (wanted && wanted !== source) picture.src = wanted;
    source = wanted;
    show("original", original);
    press(byId("original"), isOriginal);
    const heated = drawHeat(review);
    const { width, height } = review.model.image;
    const seen = desk.list.caller.rpcs ? `What the model saw, ${width} × ${height} pixels` : "The whole picture";
    const caption = isOriginal ? "The original file" : heated ? `Yellow speaks most for ${heated}` : seen;
    byId("caption").textContent = png ? caption : "";
    say("picture-problem", told(review.picture?.problem ?? (wantsHeat && review.heat?.problem)));
  };
}
