// A figure's tooltip and clicks. The kernel is asked about what the figure's own data cannot say.

const NEAR_PIXELS = 10;

const written = (value) =>
  value.toLocaleString(
    "en",
    Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 },
  );

class Pointer {
  tip = Object.assign(document.createElement("div"), { className: "neutrino-tip", hidden: true });

  constructor(view, host, ask, choose) {
    Object.assign(this, { view, host, choose, points: ask && new Latest(ask) });
    host.append(this.tip);
    host.addEventListener("pointermove", (event) =>
      event.buttons ? this.hide() : this.look(event),
    );
    host.addEventListener("pointerleave", () => this.hide());
    host.addEventListener("pointerdown", (event) => (this.pressed = event), true);
    host.addEventListener("pointerup", (event) => this.release(event), true);
  }

  release(event) {
    const { clientX, clientY } = this.pressed ?? {};
    const isStill = Math.hypot(event.clientX - clientX, event.clientY - clientY) < 4;
    if (isStill && event.button === 0) this.look(event, true);
  }

  look(event, isClick = false) {
    const origin = this.view.el.getBoundingClientRect();
    const { bbox, x_scale, y_scale } = this.view.frame;
    const [sx, sy] = [event.clientX - origin.x, event.clientY - origin.y];
    if (!bbox.contains(sx, sy)) return this.hide();
    this.at = [sx, sy];
    const point = { x: x_scale.invert(sx), y: y_scale.invert(sy), isClick };
    const found = this.shapeAt(sx, sy);
    if (found || !this.points) this.show(found ?? this.cellAt(point), isClick);
    else this.points.ask(point);
  }

  answer(detail) {
    const { asked, next } = this.points;
    if (this.at && (!next || asked.isClick)) this.show(detail, asked.isClick);
    this.points.answered();
  }

  show({ text, pick } = {}, isClick) {
    const leads = pick && Object.keys(pick).length > 0;
    if (isClick && leads) return this.choose(pick);
    const [sx, sy] = this.at;
    const { style } = Object.assign(this.tip, { hidden: !text, textContent: text ?? "" });
    const isLeft = sx + 14 + this.tip.offsetWidth > this.host.offsetWidth;
    const isAbove = sy + 14 + this.tip.offsetHeight > this.host.offsetHeight;
    style.left = `${Math.max(isLeft ? sx - 14 - this.tip.offsetWidth : sx + 14, 0)}px`;
    style.top = `${isAbove ? sy - 10 - this.tip.offsetHeight : sy + 14}px`;
  }

  hide() {
    this.at = null;
    this.tip.hidden = true;
  }

  shapeAt(sx, sy) {
    const { x_scale, y_scale } = this.view.frame;
    const units = this.view.model.tags[0];
    const amount = (value, unit) =>
      unit === "%" ? `${written(100 * value)}%` : `${written(value)} ${unit}`;
    let best = { distance: NEAR_PIXELS };
    for (const { data_source } of this.view.model.renderers) {
      const { tip, pick, left, right, bottom, top, xs, ys, x, y } = data_source.data;
      const offer = (distance, index, more = "") => {
        if (distance <= best.distance)
          best = { distance, text: tip[index] + more, pick: pick?.[index] };
      };
      const apart = (px, py) => Math.hypot(x_scale.compute(px) - sx, y_scale.compute(py) - sy);
      tip?.forEach((_, i) => {
        if (left) {
          const dx = Math.max(x_scale.compute(left[i]) - sx, sx - x_scale.compute(right[i]), 0);
          const dy = Math.max(y_scale.compute(top[i]) - sy, sy - y_scale.compute(bottom[i]), 0);
          if (dx <= 2 && dy <= 1) offer(dx + dy, i);
        } else if (xs) {
          xs[i].forEach((px, j) => {
            const distance = apart(px, ys[i][j]);
            if (distance > best.distance) return;
            offer(distance, i, `\n${amount(ys[i][j], units.y)} at ${amount(px, units.x)}`);
          });
        } else {
          offer(apart(x[i], y[i]), i, `\n${amount(y[i], units.y)} at ${amount(x[i], units.x)}`);
        }
      });
    }
    return best.text ? { text: best.text, pick: best.pick && JSON.parse(best.pick) } : undefined;
  }

  cellAt(point) {
    const { image, x, y, dw, dh } = this.view.model.renderers[0]?.data_source.data ?? {};
    if (!image) return;
    const [rows, columns] = image[0].shape;
    const row = Math.floor(((point.y - y[0]) / dh[0]) * rows);
    const column = Math.floor(((point.x - x[0]) / dw[0]) * columns);
    const value = column >= 0 && column < columns && image[0][row * columns + column];
    const { title } = this.view.model.right[0];
    if (value && title) return { text: `${title}: ${written(value)}` };
  }
}
