// Clicks the button with the text `label`, and resolves to the milliseconds until the new plots are painted.
(label) => new Promise((resolve) => {
  const start = performance.now();
  new MutationObserver((_, observer) => {
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
  }).observe(document.querySelector(".plots"), { childList: true });
  [...document.querySelectorAll("button")].find((button) => button.textContent === label).click();
})
