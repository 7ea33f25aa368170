// Clicks and drags on charts, as new addresses.
const plotOf = (id) => document.getElementById(id.chart).querySelector(".js-plotly-plot");
const isPage = (href) => typeof href === "string" && href.startsWith("/ui/");

function openSteps(first, last, base) {
  changeView({ range: [], month: [], day: [], hour: [], minute: [], from: [first.from], to: [last.to] }, base);
}

// On a time axis, a series has a link and each step has a range. Elsewhere a point has a link of its own.
thinkmeter.openPoint = () => {
  const { id, value } = trigger();
  const point = value?.points?.[0];
  if (!point) return;
  if (isPage(point.customdata)) return void go(point.customdata);
  const { data, layout } = plotOf(id);
  const [link, step] = [data[point.curveNumber].meta, layout.meta?.[point.pointIndex]];
  if (isPage(link) && step) openSteps(step, step, link);
};

thinkmeter.openMark = () => {
  const link = trigger().value?.annotation?.name;
  if (isPage(link)) go(link);
};

// To whole steps, so that the new figures are those of the points that were dragged over.
thinkmeter.zoom = () => {
  const { id, value } = trigger();
  const [start, end] = [value?.["xaxis.range[0]"], value?.["xaxis.range[1]"]];
  if (!start || !end) return;
  const steps = plotOf(id).layout.meta;
  const inside = steps.filter((step) => start <= step.middle && step.middle <= end);
  const nearest = steps.find((step) => start <= step.middle) ?? steps.at(-1);
  openSteps(inside[0] ?? nearest, inside.at(-1) ?? nearest);
};
