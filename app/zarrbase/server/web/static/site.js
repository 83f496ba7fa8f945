// The pages come whole from the server. This adds what must happen without a reload.

import { fetchPart, showLocalTimes } from "./parts.js";
import { pictureParameters, setUpPreview } from "./preview.js";
import { setUpSuggestions } from "./suggestions.js";

async function copy(button) {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  // Without HTTPS there is no clipboard, and the text stays selected.
  await navigator.clipboard?.writeText(text.textContent);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function closeConfirmations(except) {
  for (const open of document.querySelectorAll(".confirm[open]")) open.open = open.contains(except);
}

document.addEventListener("click", ({ target }) => {
  closeConfirmations(target);
  if (target.matches("[data-copy]")) copy(target);
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "/" && !target.matches("input, textarea, select")) {
    event.preventDefault();
    document.querySelector(".find input")?.focus();
  } else if (key === "Escape") {
    target.closest(".confirm")?.querySelector("summary").focus();
    target.closest(".editor")?.querySelector("[data-escape]")?.click();
    closeConfirmations(null);
  } else if (key === "Enter" && target.matches("textarea:not([data-lines])") && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    target.form.requestSubmit();
  }
});

showLocalTimes(document);
document.querySelectorAll("[data-suggestions]").forEach(setUpSuggestions);
document.querySelectorAll("[data-load]").forEach(async (holder) => {
  const parameters = "pictures" in holder.dataset ? pictureParameters(holder) : {};
  holder.replaceChildren(await fetchPart(holder.dataset.load, parameters));
  setUpPreview(holder);
  holder.querySelector("[data-focus]")?.focus();
});
// A dataset with nothing to draw keeps the icon behind its thumbnail.
const dropImage = (image) => image.matches?.(".gallery img") && image.remove();
document.addEventListener("error", ({ target }) => dropImage(target), true);
for (const image of document.images) if (image.complete && !image.naturalWidth) dropImage(image);
// Going back to the editor fetches it anew, and it must still know which version was edited.
const address = new URL(location);
const seen = document.querySelector("#editing [name=seen]")?.value;
if (seen && address.searchParams.has("edit") && !address.searchParams.has("seen")) {
  address.searchParams.set("seen", seen);
  history.replaceState(null, "", address);
}
// A browser ignores autofocus when the URL has a fragment.
addEventListener("load", () => document.querySelector("#editing [name=value]")?.focus());
