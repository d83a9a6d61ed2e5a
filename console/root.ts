/** The path under which the browser finds the console and the API: empty, or the prefix of the broker or a proxy. */
export const ROOT = new URL(import.meta.url).pathname.replace(/\/console\/assets\/[^/]*$/, "");

/** The page that a path names, such as `queues`. */
export function pageAt(path: string): string | undefined {
  return path.slice(ROOT.length).split("/")[2];
}
