// The explorer without a kernel: report.py has written each page as an article.

const FINE_FROM_ZOOM = 2;
const stored = new Map();

const decoded = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

async function unpacked(text) {
  const bytes = decoded(text);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).arrayBuffer();
}

async function sectionOf(name, article) {
  const figures = JSON.parse(new TextDecoder().decode(await unpacked(article.dataset.figures)));
  for (const figure of figures.figures) stored.set(figure.id, figure);
  return { name, html: article.innerHTML, ...figures };
}

async function start() {
  const [overview, ...pages] = document.querySelectorAll("body > article");
  const Bokeh = library("report", await unpacked(document.getElementById("library").text));
  let choices = { launch: pages[0]?.dataset.launch };
  let shown,
    queue = Promise.resolve();

  async function turnTo(changes) {
    const wanted = { ...choices, ...("launch" in changes && { line: "" }), ...changes };
    const narrowed = (among, key) => {
      const kept = among.filter(({ dataset }) => dataset[key] === wanted[key]);
      return kept.length || key === "launch" ? kept : among;
    };
    const [page] = ["launch", "tab", "time"].reduce(narrowed, pages);
    if (!page) return;
    choices = wanted;
    const chosen = { group: choices.launch, line: choices.line };
    if (page === shown) return shell.mark(chosen);
    shown = page;
    await shell.show(Bokeh, { ...(await sectionOf("launch", page)), ...chosen });
  }

  const choose = (changes) => (queue = queue.then(() => turnTo(changes)).catch(console.error));
  // In the kernel's place: a zoom gets the finer of a figure's two images.
  const answer = ({ figure: id, zoom }) =>
    setTimeout(() => {
      const levels = stored.get(id);
      const level = Math.max(...zoom) >= FINE_FROM_ZOOM ? "fine" : "coarse";
      const change = (level !== (levels.shown ?? "coarse") && levels[level]) || { buffers: [] };
      levels.shown = level;
      shell.figure(id)?.patch(change, change.buffers.map(decoded));
    });
  const shell = new Shell(document.querySelector("main"), choose, answer);
  shell.palettes = PALETTES;
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => shell.restyle());
  for (const article of [overview, ...pages]) article.remove();
  shell.element.classList.add("neutrino-live");
  await shell.show(Bokeh, await sectionOf("overview", overview));
  choose({});
}

start();
