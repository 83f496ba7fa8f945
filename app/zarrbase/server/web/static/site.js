// The pages come whole from the server. This adds what must happen without a reload.

/** A part of a page, as the server renders it. A failure's page gives its message. */
async function fetchPart(url) {
  const part = document.createElement("template");
  try {
    const reply = await fetch(url);
    part.innerHTML = await reply.text();
    if (reply.ok) return part.content;
  } catch {}
  const message = document.createElement("span");
  message.className = "problem";
  message.textContent =
    part.content.querySelector(".problem")?.textContent ?? "This did not load. Reload the page.";
  return message;
}

function setUpSliders(form) {
  let isBusy = false;
  const place = () => [...form.querySelectorAll("input")].map((input) => input.value).join(",");
  form.addEventListener("input", async ({ target }) => {
    target.nextElementSibling.value = target.value;
    if (isBusy) return;
    isBusy = true;
    // One request at a time, and the last is for where the sliders came to rest.
    for (let shown; shown !== place(); ) {
      shown = place();
      const part = await fetchPart(`${form.dataset.preview}?at=${shown}`);
      form.previousElementSibling.replaceWith(part.querySelector("figure") ?? part);
    }
    isBusy = false;
    history.replaceState(null, "", `?at=${place()}`);
  });
}

function setUpSuggestions(form) {
  const box = form.elements.q;
  const list = form.querySelector("[role=listbox]");
  let fields;
  let active = -1;

  /** The start of a field's name before the caret, or undefined where no field can stand. */
  function typed() {
    const before = box.value.slice(0, box.selectionStart);
    if (/['"]/.test(before.replace(/'[^']*'|"[^"]*"/g, ""))) return undefined;
    return /(?:^|\b(?:and|or|not)\s|(?<!\b(?:in|text)\s*)\()\s*([^\s()=<>!]*)$/i.exec(before)?.[1];
  }

  function select(index) {
    active = index;
    [...list.children].forEach((item, n) => item.setAttribute("aria-selected", n === index));
    box.setAttribute("aria-activedescendant", list.children[index]?.id ?? "");
  }

  function offer(found) {
    list.replaceChildren(
      ...found.map(({ name, types }, n) => {
        const item = document.createElement("li");
        Object.assign(item, { id: `suggestion-${n}`, role: "option", textContent: name });
        item.dataset.types = types.join(", ");
        return item;
      }),
    );
    list.hidden = !found.length;
    box.setAttribute("aria-expanded", !list.hidden);
    select(-1);
  }

  async function suggest() {
    fields ??= fetch(form.dataset.suggestions).then((r) => (r.ok ? r.json() : []), () => []);
    const known = await fields;
    const start = typed()?.toLowerCase();
    if (start === undefined || document.activeElement !== box) return offer([]);
    const rank = ({ name }) => 2 * !name.toLowerCase().startsWith(start) + name.startsWith("@");
    const found = known.filter(({ name }) => name.toLowerCase().includes(start));
    offer(found.sort((a, b) => rank(a) - rank(b)).slice(0, 10));
  }

  function accept(item) {
    const end = box.selectionStart;
    box.setRangeText(`${item.textContent} `, end - (typed()?.length ?? 0), end, "end");
    offer([]);
  }

  box.addEventListener("input", suggest);
  box.addEventListener("focus", suggest);
  box.addEventListener("blur", () => offer([]));
  box.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const count = list.children.length;
    if (event.key === "Escape") return offer([]);
    if (step && count) select((Math.max(active, -step) + step + count) % count);
    else if (["Enter", "Tab"].includes(event.key) && active >= 0) accept(list.children[active]);
    else return;
    event.preventDefault();
  });
  list.addEventListener("mousedown", (event) => {
    event.preventDefault();
    if (event.target !== list) accept(event.target);
  });
}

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
  } else if (key === "Enter" && target.matches("textarea") && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    target.form.requestSubmit();
  }
});

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
for (const time of document.querySelectorAll("time")) {
  time.title = time.textContent;
  time.textContent = clock.format(new Date(time.dateTime));
}

document.querySelectorAll("[data-suggestions]").forEach(setUpSuggestions);
document.querySelectorAll("[data-load]").forEach(async (holder) => {
  holder.replaceChildren(await fetchPart(holder.dataset.load));
  holder.querySelectorAll("[data-preview]").forEach(setUpSliders);
});
// Going back to the editor fetches it anew, and it must still know which version was edited.
const address = new URL(location);
const seen = document.querySelector("#editing [name=seen]")?.value;
if (seen && address.searchParams.has("edit") && !address.searchParams.has("seen")) {
  address.searchParams.set("seen", seen);
  history.replaceState(null, "", address);
}
// A browser ignores autofocus when the URL has a fragment.
addEventListener("load", () => document.querySelector("#editing [name=value]")?.focus());
