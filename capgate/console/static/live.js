// Keeps a page current, sends its forms without leaving it, and keeps what was typed. The pages also work without this.
const PAUSE_MS = 1500;
const DRAFT = `draft ${location.pathname}`;
const byId = (id) => document.getElementById(id);
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

// What the server last sent for each element. The element itself also holds what the reader has done to it.
const served = new WeakMap();

function say(id, ...nodes) {
  const text = nodes.map((node) => node.textContent ?? node).join("");
  if (byId(id).textContent !== text) byId(id).replaceChildren(...nodes);
  byId(id).hidden = !text;
}

function link(text, href) {
  return Object.assign(document.createElement("a"), { textContent: text, href });
}

function update(element, twin) {
  const html = twin.innerHTML;
  if (html === (served.get(element) ?? element.innerHTML)) return;
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  element.replaceChildren(...twin.childNodes);
  served.set(element, html);
  restoreDraft();
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

// No row may move under the pointer. New ones go to the end, and one that has gone keeps its place until the next visit.
function updateRows(list, twin) {
  for (const row of list.children) {
    const fresh = twin.ownerDocument.getElementById(row.id);
    row.classList.toggle("gone", !fresh);
    if (fresh) update(row, fresh);
    else row.querySelector(".side").textContent = "No longer waiting";
  }
  list.append(...[...twin.children].filter((row) => !byId(row.id)));
}

async function refresh() {
  const headers = { "capgate-refresh": "1" };
  const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(15_000) });
  if ("retries" in document.body.dataset) return response.status < 500 && location.reload();
  const fresh = await parse(response);
  if (!response.ok) return say("offline", "This page is not updating. ", ...fresh.getElementById("problem").childNodes);
  // Someone else has signed in, in another tab.
  if (fresh.querySelector(".me .name").title !== document.querySelector(".me .name").title) return location.reload();
  say("offline");
  document.title = fresh.title;
  for (const element of document.querySelectorAll("[data-live]")) {
    const twin = fresh.getElementById(element.id);
    (element.dataset.live === "rows" ? updateRows : update)(element, twin);
    element.toggleAttribute("data-live", twin.hasAttribute("data-live"));
  }
}

async function keepFresh() {
  while (document.querySelector("[data-live], [data-retries]")) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    await refresh().catch(() => say("offline", "This page is not updating, since the console gives no answer. Still trying."));
  }
}

async function send(form, button) {
  button.disabled = true;
  say("outcome");
  // The form has a field named `action`, which hides the property of that name.
  const action = form.getAttribute("action");
  try {
    const response = await fetch(action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    if (response.redirected) {
      sessionStorage.removeItem(DRAFT);
      return location.assign(response.url);
    }
    say("outcome", ...(await parse(response)).getElementById("problem").childNodes);
  } catch {
    const here = link("See how it stands", location.pathname);
    say("outcome", "No answer came, so it is not known whether that was done. ", here);
  }
  button.disabled = false;
}

// The tab's storage outlives a reload, and a visit to the identity provider.
function restoreDraft() {
  const field = document.querySelector("[data-draft]");
  if (field && !field.value) field.value = sessionStorage.getItem(DRAFT) ?? "";
}

// `capgate console` keeps its pages under a secret path. Unlike a cookie, this storage is not shared with other ports.
function findHome() {
  const { home, seeksHome } = document.body.dataset;
  if (home) localStorage.setItem("home", home);
  const known = localStorage.getItem("home");
  if (seeksHome !== undefined && known && !location.pathname.startsWith(known)) {
    fetch(known, { method: "HEAD" }).then((response) => response.ok && location.replace(known));
  }
}

document.addEventListener("input", ({ target }) => target.matches("[data-draft]") && sessionStorage.setItem(DRAFT, target.value));
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  send(event.target, event.submitter);
});
keepFresh();
restoreDraft();
findHome();
