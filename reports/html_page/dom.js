const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);

/** Builds an element from "tag.class.class". Strings become text nodes, so content is never parsed as markup. */
function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function meter(share) {
  return h("span.meter", { "aria-hidden": true }, h("span", { style: `width:${100 * share}%` }));
}

function copyButton(label, text) {
  const button = h("button.copy", { type: "button", "aria-live": "polite" }, label);
  button.addEventListener("click", async () => {
    button.textContent = (await copy(text)) ? "Copied" : "Could not copy";
    button.focus();
    setTimeout(() => (button.textContent = label), 1500);
  });
  return button;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // CI servers often serve artifacts over plain HTTP, where there is no clipboard API.
    const area = document.body.appendChild(h("textarea", null, text));
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    return copied;
  }
}
