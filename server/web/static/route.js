// All that a view shows is in the address, as #/VIEW?NAME=VALUE, so that it can be shared.

export function current() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view, params: new URLSearchParams(query) };
}

function change(params, changes) {
  for (const [name, value] of Object.entries(changes)) {
    params.delete(name);
    for (const item of [value].flat()) {
      if (item !== "" && item !== false && item != null) params.append(name, item);
    }
  }
  return params.size ? `?${params}` : "";
}

export function href(view, params = {}) {
  return `#/${view}${change(new URLSearchParams(), params)}`;
}

function changed(changes) {
  const { view, params } = current();
  return `#/${view}${change(params, changes)}`;
}

// Opens this view anew with other parameters.
export function go(changes) {
  location.hash = changed(changes);
}

// Notes what a view has changed by itself.
export function remember(changes) {
  history.replaceState(null, "", changed(changes));
}

// What the server takes for all of an experiment, or one sweep of it.
export function target(experiment, sweep) {
  return `${experiment}/${sweep ?? ""}`;
}
