// The controls of a preview: its sliders and channels, zooming and panning, and the pointer's value.

import { fetchPart, oneAtATime } from "./parts.js";

const AXIS_WIDTH = 96; // The room for the ticks and the title to the left of a picture.

/** The parameters for the pictures in `holder`: their width, and any view in the page's URL. */
export function pictureParameters(holder) {
  const style = getComputedStyle(holder);
  const column = parseFloat(style.gridTemplateColumns) || holder.clientWidth;
  const width = Math.min(Math.max(Math.floor(column) - AXIS_WIDTH, 100), 2000);
  const given = [...new URLSearchParams(location.search)];
  const view = given.filter(([name]) => ["at", "zoom", "channels"].includes(name));
  return { ...Object.fromEntries(view), width };
}

export function setUpPreview(holder) {
  const form = holder.querySelector("[data-preview]");
  if (!form) return;
  const fields = form.elements;
  const indexes = [...form.querySelectorAll("[name=at]")];
  const figure = () => form.previousElementSibling;
  const plane = () => holder.querySelector(".plane");
  const view = () => ({
    at: indexes.map((input) => input.value.match(/^\d+$/)?.[0] ?? 0).join(),
    zoom: fields.zoom.value,
    channels: [...form.querySelectorAll("[name=channels]:checked")].map((box) => box.value).join(),
  });
  let shown = { ...view(), width: pictureParameters(holder).width };

  function enableButtons() {
    if (!fields.in) return;
    fields.in.ariaDisabled = +fields.zoom.value >= figure().dataset.mostZoom;
    fields.out.ariaDisabled = +fields.zoom.value <= 0;
  }

  const draw = oneAtATime(async () => {
    const [wanted, { width }] = [view(), pictureParameters(holder)];
    holder.ariaBusy = true;
    const part = await fetchPart(form.dataset.preview, { ...wanted, width });
    const sliders = form.querySelectorAll(".slider");
    part.querySelectorAll(".slider").forEach((slider, n) => {
      sliders[n].hidden = slider.hidden;
      sliders[n].lastElementChild.value = slider.lastElementChild.textContent;
    });
    figure().replaceWith(part.querySelector("figure") ?? part);
    shown = { ...wanted, width };
    holder.ariaBusy = false;
    enableButtons();
    const query = new URLSearchParams(location.search);
    for (const [name, value] of Object.entries(wanted)) query.set(name, value);
    query.delete("zoom", "0");
    query.delete("channels", "");
    query.delete("done");
    history.replaceState(null, "", `?${query}`.replaceAll("%2C", ","));
  });

  /** Centre the picture on a point, given as shares of its height and width, and zoom by `steps`. */
  function moveTo(shares, steps) {
    const axes = JSON.parse(plane()?.dataset.axes ?? "[]");
    axes.forEach(([number, start, length, size, isReversed], n) => {
      const share = shares.at(n - axes.length);
      const index = Math.floor(start + length * (isReversed ? 1 - share : share));
      const input = indexes[number];
      input.previousElementSibling.value = input.value = Math.min(Math.max(index, 0), size - 1);
    });
    const zoom = +fields.zoom.value + steps;
    fields.zoom.value = Math.min(Math.max(zoom, 0), figure().dataset.mostZoom ?? 0);
    draw();
  }

  function sharesOf({ clientX, clientY }) {
    const box = plane().getBoundingClientRect();
    return [(clientY - box.top) / box.height, (clientX - box.left) / box.width];
  }

  const showValue = oneAtATime(async (shares) => {
    const [y, x] = shares.map((share) => Math.min(Math.max(share, 0), 1).toFixed(5));
    const part = await fetchPart(form.dataset.value, { ...shown, x, y });
    fields.value.value = part.textContent;
  });

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target.type === "range") target.nextElementSibling.value = target.value;
    if (target.type === "number") target.previousElementSibling.value = target.value;
    if (target.type === "checkbox" && !view().channels) target.checked = true;
    draw();
  });
  fields.in?.addEventListener("click", () => moveTo([0.5, 0.5], 1));
  fields.out?.addEventListener("click", () => moveTo([0.5, 0.5], -1));
  enableButtons();

  let grip;
  const onPlane = (type, handle) =>
    holder.addEventListener(type, (event) => event.target.closest(".plane") && handle(event));
  onPlane("dblclick", (event) => moveTo(sharesOf(event), event.shiftKey ? -1 : 1));
  onPlane("pointerdown", (event) => {
    grip = { x: event.clientX, y: event.clientY, shares: sharesOf(event) };
    plane().setPointerCapture(event.pointerId);
    showValue(grip.shares);
  });
  onPlane("pointermove", (event) => {
    if (!grip) return showValue(sharesOf(event));
    const [across, down] = [event.clientX - grip.x, event.clientY - grip.y];
    plane().firstElementChild.style.translate = `${across}px ${down}px`;
  });
  for (const type of ["pointerup", "pointercancel"]) {
    onPlane(type, (event) => {
      const isDrag = grip && Math.hypot(event.clientX - grip.x, event.clientY - grip.y) > 3;
      if (isDrag && type === "pointerup") {
        moveTo(sharesOf(event).map((share, n) => 0.5 + grip.shares[n] - share), 0);
      } else plane().firstElementChild.style.translate = "";
      grip = undefined;
    });
  }
}
