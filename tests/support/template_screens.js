// What a template looks like in the editor, in either renderer. Playwright evaluates this file as one expression.
(() => {
  const graph = () => app.canvas.graph;
  const elementOf = (node) => document.querySelector(`.lg-node[data-node-id="${node.id}"]`);

  function onScreen(x, y, width, height) {
    const { ds, canvas } = app.canvas;
    const origin = canvas.getBoundingClientRect();
    const [left, top] = ds.convertOffsetToCanvas([x, y]);
    return new DOMRect(origin.left + left, origin.top + top, width * ds.scale, height * ds.scale);
  }

  function boxOf(node) {
    const title = LiteGraph.NODE_TITLE_HEIGHT;
    const drawn = onScreen(node.pos[0], node.pos[1] - title, node.size[0], node.size[1] + title);
    return elementOf(node)?.getBoundingClientRect() ?? drawn;
  }

  function overlaps() {
    const nodes = graph().nodes.map((node) => ({ title: node.title, box: boxOf(node) }));
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return nodes.flatMap((a, index) =>
      nodes.slice(0, index).flatMap((b) => (meet(a.box, b.box) ? [`${a.title} over ${b.title}`] : [])),
    );
  }

  /** The middle of the input of this name, or of the node of this title. */
  function pointOf(name) {
    for (const node of graph().nodes) {
      const widget = node.widgets?.find((one) => one.name === name || node.title === name);
      if (!widget) continue;
      const rows = [...(elementOf(node)?.querySelectorAll("[data-testid=node-widget]") ?? [])];
      const row = rows.find((one) => one.querySelector(`[aria-label="${widget.name}"]`) || one.textContent.startsWith(widget.name));
      if (elementOf(node) && !row) return undefined;
      const box = row?.getBoundingClientRect() ?? onScreen(node.pos[0], node.pos[1] + widget.y, node.size[0], 20);
      return [box.left + box.width / 2, box.top + box.height / 2];
    }
  }

  /** Not off the window, and not under a toolbar or a message. */
  function isInView(name) {
    const point = pointOf(name);
    const top = point && document.elementFromPoint(...point);
    return Boolean(top?.closest("#graph-canvas, .lg-node, .dom-widget"));
  }

  function isWhollyInWindow(node) {
    const { left, top, right, bottom } = boxOf(node);
    return left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
  }

  function note() {
    const texts = [...document.querySelectorAll(".comfy-markdown .tiptap, .comfy-markdown-content")];
    const text = texts.find((one) => one.checkVisibility());
    const size = parseFloat(getComputedStyle(text.querySelector("p, li")).fontSize) * app.canvas.ds.scale;
    return { pixels: size, isWhole: text.scrollHeight <= text.clientHeight + 1 };
  }

  window.template = {
    overlaps,
    pointOf,
    look: (names) => ({
      isTextDrawn: !app.canvas.low_quality,
      overlaps: overlaps(),
      outOfView: names.filter((name) => !isInView(name)),
      cutOff: graph().nodes.filter((node) => !isWhollyInWindow(node)).map((node) => node.title),
      note: note(),
    }),
  };
})();
