import { startBroker } from "../../dist/index.js";
import { groupBy } from "./markdown.js";

export async function routesPage() {
  const broker = await startBroker({ httpPort: 0 });
  const headers = { authorization: `Basic ${btoa("guest:guest")}` };
  const { paths } = await (await fetch(`${broker.httpUrl}/api/openapi.json`, { headers })).json();
  await broker.close();

  const operations = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, { "x-role": tag }]) => ({ path: path.slice("/api/".length), method, tag })),
  );
  return [
    "# Routes",
    "These are under `/api/`, by the least [tag](access.md#users) that they need. `GET /api/openapi.json` describes each, with its parameters and body.",
    ...groupBy(operations, ({ tag }) => tag).flatMap(([tag, own]) => [`## ${tag ?? "No login"}`, block(own)]),
  ];
}

function block(operations) {
  const lines = groupBy(operations, ({ path }) => path)
    .toSorted(([left], [right]) => (left < right ? -1 : 1))
    .map(([path, own]) => [own.map(({ method }) => method.toUpperCase()).join(), path]);
  const width = Math.max(...lines.map(([methods]) => methods.length));
  return ["```text", ...lines.map(([methods, path]) => `${methods.padEnd(width)}  ${path}`), "```"].join("\n");
}
