// Every form works without this. It keeps the live parts fresh, with HTML that the server has escaped.
"use strict";

const PATIENCE_MS = 15000;
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

function show(part, html) {
  const controls = () => [...part.querySelectorAll("a, button")];
  const focused = controls().find((control) => control === document.activeElement);
  part.innerHTML = html;
  if (focused) controls().find((control) => control.isEqualNode(focused))?.focus({ preventScroll: true });
}

async function keepFresh(part) {
  let shown = null;
  while (!part.querySelector("[data-ended]")) {
    await pause(Number(part.dataset.everyMs));
    if (document.hidden) continue;
    try {
      const answer = await fetch(part.dataset.live, { signal: AbortSignal.timeout(PATIENCE_MS) });
      if (answer.redirected) return location.assign(answer.url);
      if (!answer.ok) throw new Error(answer.statusText);
      const html = await answer.text();
      if (html !== shown) show(part, (shown = html));
      document.getElementById("lost").hidden = true;
    } catch {
      document.getElementById("lost").hidden = false;
    }
  }
}

document.querySelectorAll("[data-live]").forEach(keepFresh);

document.addEventListener("submit", ({ submitter }) => {
  if (submitter?.dataset.busy) submitter.textContent = submitter.dataset.busy;
});

document.addEventListener("change", ({ target }) => {
  const most = Number(target.dataset.mostBytes);
  if (most) target.setCustomValidity(target.files[0]?.size > most ? "That file is too large." : "");
});
