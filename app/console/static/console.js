// Every page works without this. It adds search as you type, keys, and quiet refreshing.
"use strict";

const REFRESH_MS = 10000;
const TIMEOUT_MS = 8000;
let latestRequest = 0;

// The secret is in a cookie by now, and should not be copied with the address.
const address = new URL(location);
if (address.searchParams.has("secret")) {
  address.searchParams.delete("secret");
  history.replaceState(null, "", address);
}

function sayStale(text) {
  const notice = document.createElement("p");
  Object.assign(notice, { className: "notice bad stale", role: "alert", textContent: text });
  document.querySelector(".stale")?.remove();
  document.getElementById("notices")?.prepend(notice);
}

// What was open stays open, and the focus stays on the same link or heading.
function replace(part, fresh) {
  for (const details of fresh.querySelectorAll("details")) {
    details.open = Boolean(document.getElementById(details.id)?.open);
  }
  if (part.isEqualNode(fresh)) return;
  const selection = getSelection();
  if (!selection.isCollapsed && part.contains(selection.anchorNode)) {
    return sayStale("This page is not updated while text in it is selected.");
  }
  const nameOf = (element) => element.getAttribute("href") ?? element.parentElement.id;
  const focused = part.contains(document.activeElement) ? nameOf(document.activeElement) : null;
  part.replaceWith(fresh);
  const same = [...fresh.querySelectorAll("a, summary")].find((each) => nameOf(each) === focused);
  same?.focus({ preventScroll: true });
}

async function update() {
  if (document.hidden || !document.getElementById("notices")) return;
  const request = ++latestRequest;
  let page;
  try {
    const options = { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) };
    const reply = await fetch(location, options);
    if (reply.redirected) return location.reload();
    if (reply.status < 500) page = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    // The notice below says so.
  }
  if (request !== latestRequest) return;
  if (!page?.body.dataset.view) {
    sayStale("The console does not answer, so this page is out of date. It keeps trying.");
  } else if (page.body.dataset.view !== document.body.dataset.view) {
    document.title = page.title;
    document.body = page.body;
  } else {
    for (const part of document.querySelectorAll("[data-live]")) {
      replace(part, page.getElementById(part.id));
    }
  }
}

setInterval(update, REFRESH_MS);
document.addEventListener("visibilitychange", update);
// A page that the Back button takes from memory may be from before a logout.
addEventListener("pageshow", (event) => event.persisted && location.reload());

let typing;
document.addEventListener("input", ({ target: { form } }) => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    history.replaceState(null, "", `${form.action}?${new URLSearchParams(new FormData(form))}`);
    update();
  }, 150);
});

const providerLogout = document.querySelector("[data-fetch]");
if (providerLogout) {
  fetch(providerLogout.href).then((reply) => {
    if (reply.ok) providerLogout.parentElement.textContent = "You are logged out of ManagementPortal too.";
  });
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const search = document.getElementById("search");
  const rows = [search, ...document.querySelectorAll("[data-row]")].filter(Boolean);
  const at = rows.indexOf(event.target);
  let next;
  if (event.key === "/" && event.target !== search) next = search;
  if (event.key === "ArrowDown" && at >= 0) next = rows[at + 1];
  if (event.key === "ArrowUp" && at >= 0) next = rows[at - 1];
  if (next) {
    event.preventDefault();
    next.focus();
  }
});

// A click anywhere in a participant's row follows its link.
document.addEventListener("click", (event) => {
  if (event.target.closest("a") || !getSelection().isCollapsed) return;
  event.target.closest(".row")?.querySelector("[data-row]")?.click();
});
