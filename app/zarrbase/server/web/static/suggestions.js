// Suggests the names of fields in the search box.

export function setUpSuggestions(form) {
  const box = form.elements.q;
  const list = form.querySelector("[role=listbox]");
  const fields = new Map(); // By folder.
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
    const under = new FormData(form).get("under") ?? "";
    const url = `${form.dataset.suggestions}?${new URLSearchParams({ under })}`;
    if (!fields.has(under)) fields.set(under, fetch(url).then((r) => (r.ok ? r.json() : []), () => []));
    const known = await fields.get(under);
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
