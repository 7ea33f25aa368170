// Links, menus, charts and forms all end in a new URL or an API call. The server draws everything else.
(() => {
  const root = document.documentElement;
  const setProps = (id, props) => window.dash_clientside.set_props(id, props);
  const again = () => setProps("again", { data: Date.now() });

  function go(href) {
    const url = new URL(href, location.href);
    if (url.href === location.href) return again();
    if (url.pathname !== location.pathname) window.scrollTo(0, 0);
    setProps("url", { pathname: url.pathname, search: url.search, href: url.href });
  }

  async function call(path, options, status) {
    status.textContent = "Working…";
    try {
      const response = await fetch(path, options);
      if (response.ok) return true;
      status.textContent = (await response.json()).detail;
    } catch {
      status.textContent = "The service did not answer.";
    }
    return false;
  }

  // When a session has ended, a reload leads to the sign-in page and back.
  const plainFetch = window.fetch;
  window.fetch = async (...request) => {
    const response = await plainFetch(...request);
    if (response.status === 401) location.reload();
    return response;
  };

  root.dataset.theme = localStorage.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

  document.addEventListener("click", (event) => {
    if (event.target.closest("button[data-theme]")) {
      // When a session has ended, a reload leads to the sign-in page and back.
  const plainFetch = window.fetch;
  window.fetch = async (...request) => {
    const response = await plainFetch(...request);
    if (response.status === 401) location.reload();
    return response;
  };

  root.dataset.theme = localStorage.theme = root.dataset.theme === "dark" ? "light" : "dark";
    }
    const link = event.target.closest('a[href^="/ui/"]');
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      go(link.href);
    }
  });

  document.addEventListener("change", (event) => {
    if (event.target.dataset.go) go(event.target.value);
  });

  document.addEventListener("focusin", async ({ target }) => {
    if (target.list?.id !== "filter-values") return;
    const name = target.form.elements.dimension.value;
    const response = await fetch(`${target.list.dataset.source}&group_by=${encodeURIComponent(name)}`);
    const rows = response.ok ? (await response.json()).rows : [];
    target.list.replaceChildren(...rows.filter((row) => row[name]).map((row) => new Option(row[name])));
  });

  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (!form.dataset.go && !form.dataset.post) return;
    event.preventDefault();
    const { dimension, value, ...fields } = Object.fromEntries(new FormData(form));
    if (form.dataset.go) {
      const url = new URL(form.dataset.go, location.href);
      if (dimension) url.searchParams.append(dimension, value);
      for (const [name, text] of Object.entries(fields)) url.searchParams[text ? "set" : "delete"](name, text || undefined);
      return go(url);
    }
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
    const given = Object.entries(fields).filter(([, text]) => text !== "");
    const body = JSON.stringify({ ...JSON.parse(form.dataset.body || "{}"), ...Object.fromEntries(given) });
    const options = { method: "POST", headers: { "content-type": "application/json" }, body };
    if (await call(form.dataset.post, options, form.querySelector(".status"))) again();
  });

  // Until the first call arrives.
  setInterval(async () => {
    if (!document.querySelector("[data-poll]")) return;
    const response = await fetch("/api/v1/metrics?metrics=calls&settled=true").catch(() => null);
    if (response?.ok && (await response.json()).rows[0].calls) again();
  }, 3000);

  // Keep the reader's place when a menu redraws the page, and name the tab after it.
  let focused = null;
  document.addEventListener("focusin", ({ target }) => {
    focused = target.dataset?.go ? target.previousSibling.textContent : null;
  });
  new MutationObserver(() => {
    const title = `${document.querySelector("h1")?.textContent ?? "Loading"} · Thinkmeter`;
    if (document.title !== title) document.title = title;
    if (!focused || document.activeElement !== document.body) return;
    [...document.querySelectorAll("select[data-go]")].find((menu) => menu.previousSibling.textContent === focused)?.focus();
  }).observe(document.body, { childList: true, subtree: true });

  window.dash_clientside = {
    ...window.dash_clientside,
    thinkmeter: {
      follow() {
        const href = window.dash_clientside.callback_context.triggered[0]?.value?.points?.[0]?.customdata;
        if (typeof href === "string" && href.startsWith("/ui/")) go(href);
      },
      async upload([contents], [name]) {
        if (!contents) return;
        const form = document.querySelector("form[data-upload]");
        const query = new URLSearchParams([["name", name], ...new FormData(form)]);
        const body = await (await fetch(contents)).blob();
        const options = { method: "POST", headers: { "content-type": "application/octet-stream" }, body };
        const stored = await call(`${form.dataset.upload}?${query}`, options, form.querySelector(".status"));
        setProps({ upload: "bill" }, { contents: null });
        if (stored) again();
      },
    },
  };
})();
