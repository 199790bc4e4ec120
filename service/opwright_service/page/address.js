// The state of a screen is its address: #/SCREEN/NAME?key=value.

export function readAddress() {
  const url = new URL(location.hash.slice(1).replace(/^\/*/, "/"), location.origin);
  const [, screen, name = ""] = url.pathname.split("/");
  // The page has been at this entry of the history before, so what it still holds is newer than the address.
  const isRevisit = Boolean(history.state?.visited);
  return {
    screen,
    name: name.replace(/(%[0-7][\da-f])+/gi, decodeURIComponent),
    query: Object.fromEntries(url.searchParams),
    isRevisit,
  };
}

export function addressOf(screen, name, query = {}) {
  const stated = Object.entries(query).filter(([, value]) => value);
  const search = stated.length ? `?${new URLSearchParams(stated)}` : "";
  return `#/${screen}${name ? `/${encodeURIComponent(name)}` : ""}${search}`;
}

/** Changes the query without a new entry in the history. */
export function remember(changes) {
  const { screen, name, query } = readAddress();
  history.replaceState({ visited: true }, "", addressOf(screen, name, { ...query, ...changes }));
  linkTabs();
}

/** Operator and Explain work on the same call. */
export function linkTabs() {
  const { screen, name, query } = readAddress();
  if (screen === "models") return;
  for (const tab of ["operator", "explain"]) {
    document.getElementById(`tab-${tab}`).href = addressOf(tab, name, {
      call: query.call,
      files: query.files,
      example: query.example,
    });
  }
}
