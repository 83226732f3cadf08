// Builds elements. Strings always become text nodes, so nothing that a user wrote is ever markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return replace(element, children);
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Lists are flattened, and false and null are left out.
export function replace(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((c) => c !== false && c != null));
  return element;
}

// An element that is drawn again only when its data has changed, which keeps selections and focus.
export function section(draw, element = html("div")) {
  let shown;
  element.show = (...data) => {
    const text = JSON.stringify(data);
    if (text === shown) return;
    shown = text;
    const scrolled = element.firstElementChild?.scrollLeft;
    replace(element, draw(...data));
    if (scrolled) element.firstElementChild?.scrollTo({ left: scrolled });
  };
  return element;
}

export const stack = (...children) => html("div", { class: "stack" }, children);
export const row = (...children) => html("div", { class: "row" }, children);
export const faint = (...children) => html("span", { class: "faint" }, children);

export function card(title, ...children) {
  return html("section", { class: "card" }, title && html("h2", {}, title), children);
}

export function table(header, rows) {
  const line = (tag, cells) =>
    html(
      "tr",
      {},
      cells.map((cell) => html(tag, {}, cell)),
    );
  return html(
    "table",
    {},
    header && html("thead", {}, line("th", header)),
    html(
      "tbody",
      {},
      rows.map((cells) => line("td", cells)),
    ),
  );
}

// `choices` are [value, text].
export function choice(name, choices, chosen, choose) {
  const options = choices.map(([value, text]) =>
    html("option", { value, selected: String(value) === String(chosen) }, text),
  );
  const select = html("select", { onchange: () => choose(select.value) }, options);
  return html("label", {}, faint(name), select);
}
