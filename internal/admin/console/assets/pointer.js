// Sees to it that a click does only what was aimed at, on a page that changes by itself.

const reactionTime = 600;
const touchMemory = 5000;
const slack = 8; // pixels

let point = null; // where the pointer is, or a finger last was
let surprise = null; // where and when the button under it last changed

function track({ clientX: x, clientY: y, pointerType }) {
  point = { x, y, until: pointerType === "mouse" ? Infinity : performance.now() + touchMemory };
}

const pointedAt = () => (point && performance.now() < point.until ? document.elementFromPoint(point.x, point.y) : null);

export const isPointingInto = (selector) => Boolean(pointedAt()?.closest(selector));

/** Runs draw, and notes if that has put another button under the pointer, or given the same one another meaning. */
export function watchWhile(draw) {
  const before = pointedAt()?.closest("button"), label = before?.textContent;
  draw();
  const after = pointedAt()?.closest("button");
  if (after && (after !== before || after.textContent !== label)) surprise = { ...point, at: performance.now() };
}

const isSurprised = ({ clientX: x, clientY: y }) =>
  surprise && performance.now() - surprise.at < reactionTime && Math.hypot(x - surprise.x, y - surprise.y) < slack;

function ignore(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** Paging is the one thing that is meant to be done many times over. */
const actsOnce = (event) => event.target.closest?.("button") && !event.target.closest(".pager");

addEventListener("pointermove", track, true);
addEventListener("pointerdown", track, true);
document.documentElement.addEventListener("mouseleave", () => (point = null));
addEventListener("click", (event) => actsOnce(event) && (event.detail > 1 || (event.detail === 1 && isSurprised(event))) && ignore(event), true);
addEventListener("keydown", (event) => actsOnce(event) && event.repeat && event.key === "Enter" && ignore(event), true);
