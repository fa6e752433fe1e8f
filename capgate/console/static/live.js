// Keeps the elements marked data-live as the server would render them now. The pages work without it.
const PAUSE_MS = 1500;

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = fresh.title;
  for (const element of document.querySelectorAll("[data-live]")) {
    const twin = fresh.getElementById(element.id);
    if (!twin || twin.innerHTML === element.innerHTML) continue;
    const focused = element.contains(document.activeElement) && document.activeElement.id;
    element.replaceChildren(...twin.childNodes);
    element.toggleAttribute("data-live", twin.hasAttribute("data-live"));
    if (focused) document.getElementById(focused)?.focus();
  }
}

async function keepFresh() {
  const offline = document.getElementById("offline");
  while (document.querySelector("[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    offline.hidden = await refresh().then(() => true, () => false);
  }
}

// A second click while a call runs would only be refused, and would hide the first one's result.
document.addEventListener("submit", (event) => {
  if (event.target.method === "post") event.submitter.disabled = true;
});

keepFresh();
