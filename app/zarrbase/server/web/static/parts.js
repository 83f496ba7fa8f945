// Fetches the parts of a page that the server renders separately.

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = clock.format(new Date(time.dateTime));
  }
}

/** A part of a page, with `parameters` added to its URL. A failure's page gives its message. */
export async function fetchPart(url, parameters = {}) {
  const part = document.createElement("template");
  const address = new URL(url, location);
  for (const [name, value] of Object.entries(parameters)) address.searchParams.set(name, value);
  try {
    const reply = await fetch(address);
    part.innerHTML = await reply.text();
    showLocalTimes(part.content);
    if (reply.ok) return part.content;
  } catch {}
  const message = document.createElement("span");
  message.className = "problem";
  message.textContent =
    part.content.querySelector(".problem")?.textContent ?? "This did not load. Reload the page.";
  return message;
}

/** Make a function run once at a time. Calls made meanwhile become one more run, with the last. */
export function oneAtATime(work) {
  let waiting;
  let isBusy = false;
  return async (...given) => {
    waiting = given;
    if (isBusy) return;
    isBusy = true;
    while (waiting) {
      const now = waiting;
      waiting = undefined;
      await work(...now);
    }
    isBusy = false;
  };
}
