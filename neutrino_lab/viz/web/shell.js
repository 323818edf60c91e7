// The explorer's page: sections of HTML from Python, and what a click or a key does in them.

class Shell {
  sheets = new Map();
  sections = {
    overview: document.createElement("section"),
    launch: document.createElement("section"),
  };
  progress = Object.assign(document.createElement("progress"), { hidden: true });
  problem = Object.assign(document.createElement("p"), {
    className: "neutrino-remark",
    hidden: true,
  });

  // `choose` takes the user's choices. `send` takes its figures' requests.
  constructor(element, choose, send) {
    Object.assign(this, { element, choose, send });
    element.classList.add("neutrino", "neutrino-explorer");
    element.append(this.sections.overview, this.problem, this.progress, this.sections.launch);
    element.addEventListener("click", (event) => this.click(event));
    element.addEventListener("change", ({ target }) =>
      choose({ [target.dataset.key]: target.value }),
    );
    element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && event.target.matches("input")) event.target.blur();
    });
    // Otherwise JupyterLab would take a digit or a letter for one of its shortcuts.
    element.dataset.lmSuppressShortcuts = "true";
    // Front ends name their theme in an attribute of the body, and may render a cell off the page.
    this.observers = [
      new MutationObserver(() => this.restyle()),
      new ResizeObserver(() => this.restyle()),
    ];
    this.observers[0].observe(document.body, { attributes: true });
    this.observers[1].observe(element);
  }

  click(event) {
    const heading = event.target.closest(".neutrino-overview th");
    if (heading) return sortBy(heading);
    const target = event.target.closest("[data-pick]");
    if (!target || (target.matches("tr, tbody") && String(getSelection()))) return;
    event.preventDefault();
    const isUndone = target.matches("tr.neutrino-chosen");
    this.choose(isUndone ? { line: "" } : JSON.parse(target.dataset.pick));
  }

  async show(Bokeh, section) {
    const element = this.sections[section.name];
    const focused = element.contains(document.activeElement) && document.activeElement.dataset;
    const panes = () => [...element.querySelectorAll("[data-keep]")];
    const scrolled = new Map(panes().map((pane) => [pane.dataset.keep, pane.scrollTop]));
    this.sheets.get(section.name)?.close();
    element.innerHTML = section.html;
    for (const pane of panes()) pane.scrollTop = scrolled.get(pane.dataset.keep) ?? 0;
    const isSame = ({ dataset }) => dataset.key === focused.key && dataset.pick === focused.pick;
    if (focused)
      [...element.querySelectorAll("select, input, button")]
        .find(isSame)
        ?.focus({ preventScroll: true });
    if (section.name === "launch") this.mark(section);

    const sheet = new Sheet();
    this.sheets.set(section.name, sheet);
    const style = (doc) => applyTheme(doc, themeOf(this.element), this.palettes);
    await sheet.draw(Bokeh, element, section, style, this.send, this.choose);
    this.restyle();
  }

  mark({ group, line }) {
    for (const row of this.element.querySelectorAll("[data-group], [data-line]")) {
      const { dataset } = row;
      row.classList.toggle(
        "neutrino-chosen",
        "line" in dataset ? dataset.line === line : dataset.group == group,
      );
    }
    for (const pane of this.element.querySelectorAll(".neutrino-scroll")) {
      const isFresh = !pane.scrollTop && pane.matches(".neutrino-listing *");
      const first =
        isFresh && (pane.querySelector(".neutrino-badge") ?? pane.querySelector("[data-line]"));
      const row = (pane.querySelector(".neutrino-chosen") ?? first)?.getBoundingClientRect?.();
      const frame = pane.getBoundingClientRect();
      if (row && (row.top < frame.top + 24 || row.bottom > frame.bottom)) {
        pane.scrollTop += row.top - frame.top - frame.height / 3;
      }
    }
  }

  figure(id) {
    return [...this.sheets.values()].find(({ figures }) => figures.has(id))?.figures.get(id);
  }

  restyle() {
    if (!this.element.isConnected) return;
    const theme = themeOf(this.element);
    this.element.style.setProperty("--neutrino-paper", theme.paper);
    for (const { doc } of this.sheets.values()) if (doc) applyTheme(doc, theme, this.palettes);
  }

  close() {
    for (const each of this.observers) each.disconnect();
    for (const each of this.sheets.values()) each.close();
  }
}

// Names sort upwards at first, and numbers downwards. A second click turns the order round.
function sortBy(heading) {
  const table = heading.closest("table");
  const key = (body) => body.rows[0].cells[heading.cellIndex].dataset.sort;
  const isText = [...table.tBodies].some((body) => isNaN(key(body)));
  const isUp = heading.ariaSort ? heading.ariaSort === "descending" : isText;
  const order = (a, b) => (isText ? key(a).localeCompare(key(b)) : key(a) - key(b));
  table.append(...[...table.tBodies].sort((a, b) => (isUp ? order(a, b) : order(b, a))));
  for (const each of heading.parentElement.cells) each.ariaSort = null;
  heading.ariaSort = isUp ? "ascending" : "descending";
}
