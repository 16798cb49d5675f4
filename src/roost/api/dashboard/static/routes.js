// Addresses within the page: #/SECTION[/NAME][?QUERY]. The query's `ns` is the namespace.

export function currentRoute() {
  const [path, query = ""] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [section, name = ""] = path.split(/\/(.*)/s);
  const { ns, ...rest } = Object.fromEntries(new URLSearchParams(query));
  return { section, name: decoded(name), query: rest, namespace: ns };
}

export const currentNamespace = () => currentRoute().namespace;

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function address(section, name = "", query = {}) {
  const given = String(new URLSearchParams(Object.entries({ ns: currentNamespace(), ...query }).filter(([, value]) => value)));
  return `#/${section}${name && `/${encodeURIComponent(name)}`}${given && `?${given}`}`;
}

/** Change the filters, with no new entry in the history. */
export function setQuery(query) {
  const { section, name } = currentRoute();
  history.replaceState(null, "", address(section, name, query));
  dispatchEvent(new Event("querychange"));
}
