// The filters' menus. Each value has a mark before it, as filter_bar.py explains.
let choicesRequest = new AbortController();

thinkmeter.filter = () => {
  const { id, value } = trigger();
  if (!value) return;
  const values = value.map((marked) => marked.slice(1));
  if (JSON.stringify(values) === JSON.stringify(new URLSearchParams(location.search).getAll(id.filter))) return;
  changeView({ [id.filter]: values });
  // Choosing clears the search, and an answer that is on its way lacks the new choice.
  offerChoices(id, "");
};

async function offerChoices(id, text) {
  choicesRequest.abort();
  const { signal } = (choicesRequest = new AbortController());
  const url = routeFor("_choices");
  url.searchParams.set("dimension", id.filter);
  url.searchParams.set("text", text);
  try {
    const response = await fetch(url, { signal });
    if (!response.ok) return setProps(id, { nothingFoundMessage: await response.text() });
    setProps(id, { data: await response.json(), nothingFoundMessage: "No match in this view" });
  } catch {
    if (!signal.aborted) setProps(id, { nothingFoundMessage: "The service did not answer" });
  }
}

for (const kind of ["focusin", "click", "input"]) {
  document.addEventListener(kind, ({ target }) => {
    const { filter, place } = target.dataset ?? {};
    if (filter) offerChoices({ filter, place }, target.value);
  });
}
