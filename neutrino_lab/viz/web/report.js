// The explorer without a kernel: report.py has written each page as an article.

async function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).arrayBuffer();
}

async function sectionOf(name, article) {
  const figures = JSON.parse(new TextDecoder().decode(await unpacked(article.dataset.figures)));
  return { name, html: article.innerHTML, ...figures };
}

async function start() {
  const [overview, ...pages] = document.querySelectorAll("body > article");
  const Bokeh = library("report", await unpacked(document.getElementById("library").text));
  let choices = { launch: pages[0]?.dataset.launch };
  let shown, queue = Promise.resolve();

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
  const shell = new Shell(document.querySelector("main"), choose, null);
  shell.palettes = PALETTES;
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => shell.restyle());
  for (const article of [overview, ...pages]) article.remove();
  shell.element.classList.add("neutrino-live");
  await shell.show(Bokeh, await sectionOf("overview", overview));
  choose({});
}

start();
