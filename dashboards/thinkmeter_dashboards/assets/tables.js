// What AG Grid needs to draw the service's cells, and to leave sorting and searching to it.
const TYPING_MS = 350;

// A cell holds text or Dash components. Text goes in as a child, so markup in a name stays text.
function toElement(node) {
  if (Array.isArray(node)) return React.createElement(React.Fragment, null, ...node.map(toElement));
  if (!node?.type) return node;
  const { children, ...props } = node.props;
  const kind = node.namespace === "dash_html_components" ? node.type.toLowerCase() : window[node.namespace][node.type];
  return React.createElement(kind, props, toElement(children));
}

window.dashAgGridComponentFunctions = {
  Cell({ value, node, api, context }) {
    // A grid can be drawn before its listeners are added.
    React.useEffect(() => {
      if (node.rowIndex === 0) window.dashAgGridFunctions.pinIfNarrow({ api, context });
    }, []);
    const content = toElement(value?.content ?? null);
    return value?.href ? React.createElement("a", { href: value.href }, content) : content;
  },
};

window.dashAgGridFunctions = {
  keepOrder: () => 0,
  pinIfNarrow({ api, context }) {
    const neededPx = api.getColumns().reduce((sum, column) => sum + column.getMinWidth(), 0);
    const isNarrow = neededPx > document.getElementById(context.id)?.clientWidth;
    api.setColumnsPinned(context.pinned, isNarrow ? "right" : null);
  },
  sortOnServer({ source, api }) {
    const sorted = api.getColumns().find((column) => column.getSort());
    if (source === "uiColumnSorted" && sorted) go(sorted.getColDef().context[sorted.getSort()]);
  },
};

document.addEventListener("input", ({ target }) => {
  const prefix = target.dataset?.table;
  if (prefix === undefined) return;
  // An answer to what was typed before would put that back in the field.
  pause();
  const parameters = { [`${prefix}search`]: target.value ? [target.value] : [], [`${prefix}cursor`]: [] };
  timer = setTimeout(() => change(parameters, location.href, { replace: true }), TYPING_MS);
});
