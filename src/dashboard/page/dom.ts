// Keys reach the page only through `setText`, so whatever they hold stays text.

export function find<Found extends HTMLElement>(selector: string): Found {
  return document.querySelector(selector) as Found;
}

export function create<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className = '',
  ...children: Node[]
): HTMLElementTagNameMap[Tag] {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/** Text that has not changed is left alone, so that it can be selected and copied. */
export function setText(element: Element, text: string): void {
  if (element.textContent !== text) element.textContent = text;
}

/** Gives `parent` one child for each item, reusing those that it has. */
export function syncChildren<Item, Child extends HTMLElement>(
  parent: Element,
  items: readonly Item[],
  make: () => Child,
  update: (child: Child, item: Item, index: number) => void,
): void {
  while (parent.children.length > items.length) parent.lastElementChild?.remove();
  for (const [index, item] of items.entries()) {
    update((parent.children[index] as Child | undefined) ?? parent.appendChild(make()), item, index);
  }
}
