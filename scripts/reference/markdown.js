export const code = (text) => `\`${text}\``;

export const list = (items) => items.map((item) => `- ${item}`).join("\n");

/** A help text, whose `*` and `<` are not markup. */
export const plain = (text) => text.replaceAll(/[*<]/g, "\\$&");

/** `Map.groupBy`, which Node 20 lacks. */
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return [...groups];
}
