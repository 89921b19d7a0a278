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

// A line of code that wraps continues under its own indentation, and never breaks inside a flag.
function wrapByLine(pre) {
  const texts = document.createTreeWalker(pre, NodeFilter.SHOW_TEXT), found = [];
  while (texts.nextNode()) found.push(texts.currentNode);
  for (const text of found) {
    text.replaceWith(...text.data.split(/((?<!\S)--?[a-z][\w-]*)/).map(
      (piece, i) => (i % 2 ? make("span", { className: "flag", textContent: piece }) : piece),
    ));
  }
  // Pygments closes every tag at the end of a line.
  pre.innerHTML = pre.innerHTML.trimEnd().split("\n").map((line) => `<span class="line">${line}</span>`).join("\n");
  for (const line of pre.children) line.style.setProperty("--hang", `${line.textContent.search(/\S|$/) + 2}ch`);
}

// Paper is white, so a dark page prints in the light theme.
let themeOnScreen;
window.addEventListener("beforeprint", () => {
  themeOnScreen = document.documentElement.dataset.theme;
  document.documentElement.dataset.theme = "light";
});
window.addEventListener("afterprint", () => { document.documentElement.dataset.theme = themeOnScreen; });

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
  all(".highlight > pre").forEach(wrapByLine);
  all("figure picture img").forEach(makeZoomable);
  all("table").filter((table) => !table.closest(".pdisco-explorer")).map(scrollerOf).forEach(cueScrolling);
  await window.MathJax?.startup?.promise;
  all("div.math").forEach(cueScrolling);
  document.documentElement.dataset.ready = "true";
});
