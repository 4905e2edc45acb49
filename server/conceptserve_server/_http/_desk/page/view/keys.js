// The keyboard's shortcuts.

import { focusGroup } from "./concepts.js";
import { byId, onClick } from "./dom.js";
import { buttonOfDigit, focusLabel } from "./labels.js";
import { fit, zoomIn, zoomOut } from "./zoom.js";

// Speech input types letters by accident, so they can be turned off (WCAG 2.1.4).
const SINGLE_KEYS = "conceptserve-single-keys";

export function listenToKeys(desk) {
  const singleKeys = byId("single-keys");
  singleKeys.checked = localStorage.getItem(SINGLE_KEYS) !== "off";
  singleKeys.addEventListener("change", () => localStorage.setItem(SINGLE_KEYS, singleKeys.checked ? "on" : "off"));
  onClick("show-keys", () => byId("keys").showModal());

  const click = (node) => () => node?.offsetParent && node.click();
  const [next, previous] = [() => desk.move(1), () => desk.move(-1)];

  function actionOf({ key, target, repeat, ctrlKey, metaKey, altKey, shiftKey }) {
    if (target.closest("dialog") || altKey) return null;
    // In the other menus, a C that is meant to confirm would choose "Corrections only".
    if (target.matches("input, textarea, #row select, #other-label"))
      return key === "Escape" ? () => target.blur() : null;
    if (ctrlKey || metaKey) return key.toLowerCase() === "z" && !shiftKey ? () => desk.review?.undo() : null;
    if (target.matches("#viewport.zoomed, select") && key.startsWith("Arrow")) return null;
    const arrows = {
      ArrowRight: next,
      ArrowLeft: previous,
      ...(target.closest("#cases") && { ArrowDown: next, ArrowUp: previous }),
    };
    if (key in arrows || !singleKeys.checked) return arrows[key];
    const repeatable = { j: next, k: previous, "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: fit };
    // A key that is held down must not confirm case after case.
    if (key.toLowerCase() in repeatable || repeat) return repeatable[key.toLowerCase()];
    if (/^[1-9]$/.test(key)) return desk.review && click(buttonOfDigit(desk.review, key));
    return {
      c: () => desk.confirm(),
      n: () => focusGroup(desk.review?.answer?.ranking.groups[0]),
      l: focusLabel,
      h: click(byId("show-heat")),
      o: click(byId("original")),
      "?": () => byId("keys").showModal(),
    }[key.toLowerCase()];
  }

  document.addEventListener("keydown", (event) => {
    const action = actionOf(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
}
