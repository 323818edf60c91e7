// The browser's end of bridge.py.

const DEBOUNCE_MS = 10;
const MAX_ENLARGED_PIXELS = 2 ** 24;

// One BokehJS for the page, kept off window.Bokeh, which may be the user's and of another version.
const libraries = (globalThis[Symbol.for("neutrino_lab.bokeh")] ??= new Map());

function library(version, source) {
  if (!libraries.has(version)) {
    const root = {};
    new Function(new TextDecoder().decode(source)).call(root);
    libraries.set(version, root.Bokeh);
  }
  return libraries.get(version);
}

// Take colours from the surrounding text, which works in any front end and theme.
function applyTheme(doc, host, palettes) {
  const ink = getComputedStyle(host).color;
  const [red, green, blue] = ink.match(/[\d.]+/g).map(Number);
  const rule = `rgba(${red}, ${green}, ${blue}, 0.35)`;
  const colours = {
    axis_label_text_color: ink,
    major_label_text_color: ink,
    title_text_color: ink,
    text_color: ink,
    axis_line_color: rule,
    major_tick_line_color: rule,
    outline_line_color: rule,
    bar_line_color: null,
    background_fill_color: null,
    border_fill_color: null,
    palette: red + green + blue > 384 ? palettes.dark : palettes.light,
  };
  for (const model of doc.all_models) {
    const known = Object.entries(colours).filter(([name]) => name in model.properties);
    model.setv(Object.fromEntries(known));
  }
}

// Bokeh gives each cell of an image its nearest pixels, which draws bands where a cell is no whole
// number of them. So cells are enlarged by a whole factor, and only the rest is blended.
function blendCellEdges(context) {
  const draw = context.drawImage.bind(context);
  const enlarged = document.createElement("canvas");
  const size = (cells, pixels) =>
    cells * Math.max(Math.round(Math.abs(pixels * devicePixelRatio) / cells), 1);
  context.drawImage = (image, ...box) => {
    const [width, height] = [size(image.width, box[2]), size(image.height, box[3])];
    // Just after a zoom, the old image can be far larger than the screen.
    if (box.length !== 4 || !(width * height < MAX_ENLARGED_PIXELS)) return draw(image, ...box);
    Object.assign(enlarged, { width, height });
    const scratch = Object.assign(enlarged.getContext("2d"), { imageSmoothingEnabled: false });
    scratch.drawImage(image, 0, 0, width, height);
    context.save();
    context.imageSmoothingEnabled = true;
    draw(enlarged, ...box);
    context.restore();
  };
}

// One plot, and the kernel's session that counts its images.
class Session {
  name = Math.random().toString(36).slice(2);
  element = document.createElement("div");
  waiting = false;
  moved = false;

  constructor(model) {
    this.model = model;
    this.version = model.get("bokeh_version");
  }

  send(type, content) {
    this.model.send({ type, session: this.name, ...content });
  }

  open() {
    this.send("open", { has_library: libraries.has(this.version) });
  }

  async embed({ item, palettes }, [source]) {
    const Bokeh = library(this.version, source);
    const { doc, root_id } = JSON.parse(item);
    this.views = await Bokeh.embed.embed_item({ doc, root_id }, this.element);
    const view = this.views.roots.find((root) => root.model.id === root_id);
    blendCellEdges(view.canvas_view.primary.ctx);
    view.request_repaint();
    this.figure = view.model;
    this.palettes = palettes;
    this.restyle();
    const { x_range, y_range, properties } = this.figure;
    const watched = [x_range, y_range, properties.inner_width, properties.inner_height];
    for (const { change } of watched) change.connect(() => this.schedule());
    this.schedule();
  }

  restyle() {
    if (this.figure && this.element.isConnected) {
      applyTheme(this.figure.document, this.element, this.palettes);
    }
  }

  schedule() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.requestWindow(), DEBOUNCE_MS);
  }

  // One request at a time, or a long drag would queue up images that nobody will see.
  requestWindow() {
    this.moved = this.waiting;
    const { x_range: x, y_range: y, properties } = this.figure;
    if (this.waiting || properties.inner_width.is_unset || !this.figure.inner_width) return;
    this.waiting = true;
    const [width, height] = [this.figure.inner_width, this.figure.inner_height].map(Math.round);
    this.send("window", { x: [x.start, x.end], y: [y.start, y.end], width, height });
  }

  applyPatch({ patch, buffer_ids }, buffers) {
    if (patch) {
      const copies = buffers.map((b) => b.buffer.slice(b.byteOffset, b.byteOffset + b.byteLength));
      const byId = new Map(buffer_ids.map((id, index) => [id, copies[index]]));
      this.figure.document.apply_json_patch(JSON.parse(patch), byId);
    }
    this.waiting = false;
    if (this.moved) this.requestWindow();
  }

  close() {
    clearTimeout(this.timer);
    this.send("close");
    if (this.figure) {
      const { documents } = libraries.get(this.version);
      documents.splice(documents.indexOf(this.figure.document), 1);
      this.views.clear();
    }
    this.element.remove();
  }
}

function render({ model, el }) {
  el.classList.add("neutrino-picture");
  // The old plot stays until the next has arrived, so that the page does not jump.
  let shown = null;
  let latest = null;

  function reopen() {
    if (latest !== shown) latest.close();
    latest = new Session(model);
    latest.open();
  }

  async function receive(message, buffers) {
    const session = [latest, shown].find((s) => s && s.name === message.session);
    if (message.session && !session) return;
    if (message.type === "changed") {
      reopen();
    } else if (message.type === "patch") {
      session.applyPatch(message, buffers);
    } else if (message.type === "error") {
      el.textContent = message.text;
    } else {
      shown?.close();
      shown = session;
      el.replaceChildren(session.element);
      await session.embed(message, buffers);
      el.classList.add("neutrino-live");
    }
  }

  // In order, as embedding takes a while and the next message may close what it builds.
  let queue = Promise.resolve();
  const enqueue = (message, buffers) => {
    queue = queue.then(() => receive(message, buffers)).catch(console.error);
  };
  model.on("msg:custom", enqueue);
  // Front ends name their theme in an attribute of the body.
  const themed = new MutationObserver(() => shown?.restyle());
  themed.observe(document.body, { attributes: true });
  // A notebook may render a cell off the page, where it has no colours yet.
  const placed = new ResizeObserver(() => shown?.restyle());
  placed.observe(el);
  reopen();

  return () => {
    model.off("msg:custom", enqueue);
    themed.disconnect();
    placed.disconnect();
    for (const session of new Set([shown, latest])) session?.close();
  };
}

export default { render };
