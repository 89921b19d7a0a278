// What the theme lacks on a phone, and in a book that is opened from disk.

const make = (name, properties) => Object.assign(document.createElement(name), properties);

// Whatever is wider than the page scrolls, can be reached by keyboard, and says so.
function cueScrolling(box) {
  const cue = make("p", { className: "cue", textContent: "Scroll sideways for more →", hidden: true });
  box.before(cue);
  box.classList.add("scroller");
  const observer = new ResizeObserver(() => {
    cue.hidden = box.scrollWidth <= box.clientWidth + 1;
    box.tabIndex = cue.hidden ? -1 : 0;
  });
  observer.observe(box);
}

function scrollerOf(table) {
  const box = make("div");
  table.replaceWith(box);
  box.append(table);
  return box;
}

// A figure that has been shrunk opens at its own size.
function makeZoomable(image) {
  const cue = make("button", { className: "cue zoom", type: "button", textContent: "Tap to enlarge" });
  image.closest("picture").after(cue);
  new ResizeObserver(() => { cue.hidden = image.clientWidth > 0.7 * image.naturalWidth; }).observe(image);
  cue.onclick = image.onclick = () => {
    const dialog = make("dialog", { className: "enlarged", ariaLabel: "The figure, enlarged" });
    dialog.append(make("button", { textContent: "Close" }), make("img", { src: image.currentSrc, alt: image.alt }));
    dialog.onclick = () => dialog.close();
    dialog.onclose = () => dialog.remove();
    dialog.onkeydown = (event) => event.stopPropagation(); // The arrows would turn the page.
    document.body.append(dialog);
    dialog.showModal();
  };
}

// From disk, a browser ignores `download` and refuses `fetch`, but it does load scripts. So each
// source also comes as a script that calls this: see extension.py.
function saveSource(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  make("a", { href, download: name }).click();
}

document.addEventListener("click", (event) => {
  const source = event.target.closest("a.btn-download-source-button");
  if (source) {
    event.preventDefault();
    document.head.append(make("script", { src: `${source.href}.js` }));
  }
  if (event.target.closest("dialog a[href]")) event.target.closest("dialog").close();
});

window.addEventListener("load", async () => {
  const all = (selector) => [...document.querySelectorAll(`.bd-article ${selector}`)];
  all("figure picture img").forEach(makeZoomable);
  all("table").filter((table) => !table.closest(".pdisco-explorer")).map(scrollerOf).forEach(cueScrolling);
  await window.MathJax?.startup?.promise;
  all("div.math").forEach(cueScrolling);
  document.documentElement.dataset.ready = "true";
});
