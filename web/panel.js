// The live panel on Train LoRA. It asks the server for all that it shows, so it survives a reload.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import uPlot from "./vendor/uPlot.esm.js";
import { element, RunView } from "./view.js";

const BUTTONS = { save: "Save now", preview: "Preview now", finish: "Finish now" };
const route = (path, query) => `/graft/${path}?${new URLSearchParams(query)}`;

// Rises with each event after which a run may have changed. A quiet server is not asked.
let events = 0;
let busy = false;

class Panel {
  constructor(node) {
    this.node = node;
    this.state = { run: null, records: [] };
    const address = (run, file) => api.apiURL(route("preview", { run, file }));
    this.view = new RunView(uPlot, { address, everyRound: false, chartHeight: 130 });
    this.buttons = Object.entries(BUTTONS).map(([name, textContent]) =>
      element("button", { name, textContent, disabled: true, onclick: () => this.press(name) }),
    );
    this.view.chart.before(element("div", { className: "graft-buttons" }, ...this.buttons));
    this.root = element("div", { className: "graft-panel" }, this.view.root);
  }

  async press(button) {
    await api.fetchApi(route("press", { run: this.state.run, button }), { method: "POST" });
    await this.refresh();
  }

  async refresh() {
    const linked = this.node.inputs.some((input) => input.name === "name" && input.link != null);
    const name = this.node.widgets.find((widget) => widget.name === "name").value;
    const which = linked ? { node: this.node.id } : { name };
    const question = JSON.stringify([which, events]);
    const changing = busy || this.state.offered?.length;
    if (this.asking || document.hidden || (question === this.answered && !changing)) return;
    this.asking = true;
    try {
      const news = await (await api.fetchApi(route("run", { ...which, cursor: this.state.cursor ?? "" }))).json();
      this.state = { ...news, records: news.fresh ? news.records : this.state.records.concat(news.records) };
      this.answered = question;
    } catch {
      this.state.offered = []; // the server is away, and says so when it is back
    } finally {
      this.asking = false;
    }
    this.view.show(this.state);
    for (const button of this.buttons) {
      button.disabled = !this.state.offered?.includes(button.name) || this.state.pressed.includes(button.name);
    }
  }
}

app.registerExtension({
  name: "graft.panel",

  init() {
    for (const file of ["vendor/uPlot.min.css", "run.css"]) {
      document.head.append(element("link", { rel: "stylesheet", href: new URL(file, import.meta.url) }));
    }
    api.addEventListener("status", ({ detail }) => {
      events += 1;
      busy = detail?.exec_info?.queue_remaining > 0;
    });
  },

  nodeCreated(node) {
    if (node.comfyClass !== "GraftTrainLora") return;
    const panel = new Panel(node);
    const widget = node.addDOMWidget("panel", "graft-panel", panel.root, { serialize: false, getMinHeight: () => 380 });
    widget.serialize = false;
    node.setSize([Math.max(node.size[0], 420), node.computeSize()[1]]);
    const { onAdded, onRemoved } = node;
    node.onAdded = function (...rest) {
      panel.timer ??= setInterval(() => panel.refresh(), 1000);
      return onAdded?.apply(this, rest);
    };
    node.onRemoved = function (...rest) {
      panel.timer = clearInterval(panel.timer);
      return onRemoved?.apply(this, rest);
    };
  },
});
