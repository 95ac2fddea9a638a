// Adds Graft's stylesheets to the editor's page.

import { element } from "../views/dom.js";

const STYLESHEETS = [
  "../vendor/uPlot.min.css",
  "../views/base.css",
  "../views/views.css",
  "../views/scores.css",
  "../panel/panel.css",
  "../sidebar/sidebar.css",
  "../gallery/gallery.css",
  "../gallery/grid.css",
  "../gallery/item-view.css",
  "../datasets/datasets.css",
  "../graph/graph.css",
  "../style.css",
];

export function loadStylesheets() {
  for (const path of STYLESHEETS) {
    const url = new URL(path, import.meta.url);
    document.head.append(element("link", { rel: "stylesheet", href: url.href }));
  }
}
