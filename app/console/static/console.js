// Every page works without this. It adds search as you type, keys, and quiet refreshing.
"use strict";

const REFRESH_MS = 10000;
const filter = document.getElementById("filter");
let latestRequest = 0;

// The secret is in a cookie by now, and should not be copied with the address.
const address = new URL(location);
if (address.searchParams.has("secret")) {
  address.searchParams.delete("secret");
  history.replaceState(null, "", address);
}

function isInUse(part) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
  return isSelected || part.querySelector(":focus-visible, details[open]");
}

// Returns whether the console answered with the page.
async function update(url) {
  const request = ++latestRequest;
  let text;
  try {
    const reply = await fetch(url, { redirect: "manual" });
    if (!reply.ok) return false;
    text = await reply.text();
  } catch {
    return false;
  }
  if (request !== latestRequest) return true;
  const page = new DOMParser().parseFromString(text, "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (!fresh) location.reload();
    else if (!isInUse(part) && !part.isEqualNode(fresh)) part.replaceWith(fresh);
  }
  return true;
}

async function refresh() {
  const notices = document.getElementById("notices");
  if (document.hidden || !notices || (await update(location))) return;
  const notice = document.createElement("p");
  notice.className = "notice bad";
  notice.textContent = "This page is no longer being updated. Reload it to see the latest.";
  notices.replaceChildren(notice);
}

setInterval(refresh, REFRESH_MS);
document.addEventListener("visibilitychange", refresh);

let typing;
filter?.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(async () => {
    const url = `${filter.action}?${new URLSearchParams(new FormData(filter))}`;
    history.replaceState(null, "", url);
    if (!(await update(url))) location.reload();
  }, 150);
});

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
