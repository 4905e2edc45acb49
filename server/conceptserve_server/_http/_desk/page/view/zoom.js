// Zooms the picture about the pointer, and moves it by dragging. Scrolling does the rest.

import { byId, onClick } from "./dom.js";

const STEP = 1.5;
const MOST = 12;

let zoom = 1;

export const fit = () => zoomBy(1 / zoom);
export const zoomIn = () => zoomBy(STEP);
export const zoomOut = () => zoomBy(1 / STEP);

function zoomBy(factor, pointer) {
  const [viewport, stage] = [byId("viewport"), byId("stage")];
  const [frame, before] = [viewport.getBoundingClientRect(), stage.getBoundingClientRect()];
  const [x, y] = [pointer?.clientX ?? frame.x + frame.width / 2, pointer?.clientY ?? frame.y + frame.height / 2];
  zoom = Math.min(MOST, Math.max(1, zoom * factor));
  stage.style.setProperty("--zoom", zoom);
  viewport.classList.toggle("zoomed", zoom > 1.001);
  const after = stage.getBoundingClientRect();
  const growth = after.width / before.width;
  viewport.scrollBy(after.x + (x - before.x) * growth - x, after.y + (y - before.y) * growth - y);
}

export function listenToZoom() {
  const viewport = byId("viewport");
  onClick("zoom-in", zoomIn);
  onClick("zoom-out", zoomOut);
  onClick("zoom-fit", fit);
  viewport.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      zoomBy(STEP ** (-Math.max(-100, Math.min(100, event.deltaY)) / 150), event);
    },
    { passive: false },
  );
  viewport.addEventListener("pointermove", ({ pointerType, pointerId, buttons, movementX, movementY }) => {
    if (pointerType === "touch" || buttons !== 1) return;
    viewport.setPointerCapture(pointerId);
    viewport.scrollBy(-movementX, -movementY);
  });
}
