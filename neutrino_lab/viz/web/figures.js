// Bokeh figures. These files are joined into one script, after which comes widget.js or report.js.

// One BokehJS for the page, kept off window.Bokeh, which may be the user's and of another version.
const libraries = (globalThis[Symbol.for("neutrino_lab.bokeh")] ??= new Map());

function library(version, source) {
  if (!libraries.has(version)) {
    const root = {};
    new Function(new TextDecoder().decode(source)).call(root);
    // Bokeh would ignore a drag that starts after a moment's hesitation.
    root.Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 2 ** 30;
    libraries.set(version, root.Bokeh);
  }
  return libraries.get(version);
}

// Take colours from the surrounding text, which works in any front end and theme.
function themeOf(element) {
  const ink = getComputedStyle(element).color;
  const [red, green, blue] = ink.match(/[\d.]+/g)?.map(Number) ?? [0, 0, 0];
  const isDark = red + green + blue > 384;
  let paper = isDark ? "#111" : "#fff";
  for (let each = element; each; each = each.parentElement) {
    const colour = getComputedStyle(each).backgroundColor;
    if (colour.startsWith("rgb(")) return { ink, isDark, paper: colour };
  }
  return { ink, isDark, paper };
}

function applyTheme(doc, { ink, isDark, paper }, palettes) {
  const rule = "rgba(138, 143, 152, 0.55)";
  const colours = {
    axis_label_text_color: ink,
    major_label_text_color: ink,
    title_text_color: ink,
    label_text_color: ink,
    text_color: ink,
    axis_line_color: null,
    major_tick_line_color: rule,
    outline_line_color: rule,
    bar_line_color: null,
    background_fill_color: null,
    // Not clear, so that a saved PNG can be read.
    border_fill_color: paper,
    palette: isDark ? palettes.dark : palettes.light,
  };
  for (const model of doc.all_models) {
    const known = Object.entries(colours).filter(([name]) => name in model.properties);
    model.setv(Object.fromEntries(known));
    if ("renderers" in model.properties && "toolbar" in model.properties) {
      model.background_fill_color = paper;
    }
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
    const isFine = Math.abs(box[2]) < image.width || Math.abs(box[3]) < image.height;
    // Just after a zoom, the old image can be far larger than the screen.
    const isHuge = !(width * height < 2 * context.canvas.width * context.canvas.height);
    if (box.length !== 4 || (isHuge && !isFine)) return draw(image, ...box);
    if (!isHuge) {
      Object.assign(enlarged, { width, height });
      const scratch = Object.assign(enlarged.getContext("2d"), { imageSmoothingEnabled: false });
      scratch.drawImage(image, 0, 0, width, height);
    }
    context.save();
    context.imageSmoothingEnabled = true;
    context.imageSmoothingQuality = isFine ? "high" : "low";
    draw(isHuge ? image : enlarged, ...box);
    context.restore();
  };
}

// Sends the latest of its requests, one at a time, so that a long drag queues up nothing.
class Latest {
  constructor(send) {
    this.send = send;
  }

  ask(request) {
    this.next = request;
    if (!this.asked) this.answered();
  }

  answered() {
    [this.asked, this.next] = [this.next, null];
    if (this.asked) this.send(this.asked);
  }
}

class Figure {
  constructor(view, host, hasDetails, send, choose) {
    this.view = view;
    this.model = view.model;
    const figure = this.model.id;
    blendCellEdges(view.canvas_view.primary.ctx);
    view.request_repaint();
    const ask = hasDetails && ((point) => send({ type: "point", figure, ...point }));
    this.pointer = new Pointer(view, host, ask, choose);
    this.windows = new Latest((window) => send({ type: "window", figure, ...window }));
    const { x_range, y_range, properties } = this.model;
    for (const { change } of [x_range, y_range, properties.inner_width, properties.inner_height]) {
      change.connect(() => this.schedule());
    }
    this.schedule();
  }

  // A zoom changes two ranges, which make one request.
  schedule() {
    this.pointer.hide();
    if (this.isScheduled) return;
    this.isScheduled = true;
    queueMicrotask(() => {
      this.isScheduled = false;
      const { x_range, y_range, properties } = this.model;
      if (properties.inner_width.is_unset || !this.model.inner_width) return;
      const ranges = [x_range, y_range];
      const [x, y] = ranges.map(({ start, end }) => [start, end]);
      const zoom = ranges.map((r) => (r.reset_end - r.reset_start) / (r.end - r.start));
      const [width, height] = [this.model.inner_width, this.model.inner_height].map(Math.round);
      this.windows.ask({ x, y, zoom, width, height });
    });
  }

  // After an error, no answer will come.
  giveUp() {
    this.windows.answered();
    this.pointer.points?.answered();
  }

  patch({ patch, buffer_ids }, buffers) {
    try {
      if (!patch) return;
      const copies = buffers.map((b) => b.buffer.slice(b.byteOffset, b.byteOffset + b.byteLength));
      const byId = new Map(buffer_ids.map((id, index) => [id, copies[index]]));
      this.model.document.apply_json_patch(JSON.parse(patch), byId);
    } finally {
      this.windows.answered();
    }
  }
}

// The figures of one section, in the places that its HTML has for them.
class Sheet {
  figures = new Map();

  async draw(Bokeh, element, { document: json, figures }, style, send, choose) {
    if (!figures.length) return;
    const hosts = element.querySelectorAll(".neutrino-picture");
    this.Bokeh = Bokeh;
    this.doc = Bokeh.require("document").Document.from_json(JSON.parse(json));
    style(this.doc);
    const { add_document_standalone } = Bokeh.require("embed/standalone");
    this.views = await add_document_standalone(this.doc, element, [...hosts]);
    figures.forEach(({ id, has_details }, index) => {
      const view = this.views.roots.find((root) => root.model.id === id);
      this.figures.set(id, new Figure(view, hosts[index], has_details, send, choose));
    });
  }

  close() {
    if (!this.doc) return;
    const { documents } = this.Bokeh;
    documents.splice(documents.indexOf(this.doc), 1);
    this.views?.clear();
  }
}
