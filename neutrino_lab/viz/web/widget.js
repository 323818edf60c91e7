// The browser's end of widget.py.

function render({ model, el }) {
  const session = Math.random().toString(36).slice(2);
  const version = model.get("bokeh_version");
  const width = () =>
    Math.round(el.offsetWidth || el.closest(".jp-OutputArea")?.offsetWidth - 70 || 900);
  const send = (message) => model.send({ session, ...message });
  const open = () => send({ type: "open", has_library: libraries.has(version), width: width() });
  const choose = (choices) => {
    el.classList.add("neutrino-busy");
    send({ type: "choose", choices, width: width() });
  };
  const shell = new Shell(el, choose, send);

  // The stills are the outputs before this one. They stay where no kernel answers.
  const stills = model.get("stills");
  const hiding = Array.from({ length: stills }, (_, between) => {
    const live = `.jp-OutputArea-child .neutrino-live[data-stills="${stills}"]`;
    return `.jp-OutputArea-child:has(${"+ * ".repeat(between)}+ ${live}) { display: none; }`;
  });
  el.dataset.stills = stills;
  el.append(Object.assign(document.createElement("style"), { textContent: hiding.join("\n") }));

  async function receive(message, buffers) {
    const { type } = message;
    shell.progress.hidden = type !== "progress";
    if (type === "progress") {
      shell.progress.value = message.done;
    } else if (type === "hello") {
      library(version, buffers[0]);
      shell.palettes = message.palettes;
    } else if (type === "section") {
      shell.problem.hidden = true;
      el.classList.add("neutrino-live");
      el.classList.remove("neutrino-busy");
      await shell.show(libraries.get(version), message);
    } else if (type === "window") {
      shell.figure(message.figure)?.patch(message, buffers);
    } else if (type === "point") {
      shell.figure(message.figure)?.pointer.answer(message);
    } else if (type === "forgotten") {
      open();
    } else {
      el.classList.add("neutrino-live");
      el.classList.remove("neutrino-busy");
      Object.assign(shell.problem, { hidden: false, textContent: message.text });
      shell.figure(message.figure)?.giveUp();
    }
  }

  // In order, as drawing takes a while and the next message may close what it builds.
  let queue = Promise.resolve();
  const enqueue = (message, buffers) => {
    if (message.session !== session) return;
    queue = queue.then(() => receive(message, buffers)).catch(console.error);
  };
  model.on("msg:custom", enqueue);
  open();

  return () => {
    model.off("msg:custom", enqueue);
    shell.close();
    send({ type: "close" });
  };
}

export default { render };
