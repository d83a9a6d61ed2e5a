// Fails if more than three files import each other in a circle. Imports of types count, which the linter's own rule
// cannot do without forbidding every circle.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const FOLDERS = ["src", "bench"];
const MOST_FILES = 3;

const files = FOLDERS.flatMap((folder) => readdirSync(folder, { recursive: true }).map((name) => join(folder, name)));
const imports = new Map(files.filter((file) => file.endsWith(".ts")).map((file) => [file, importsOf(file)]));

function importsOf(file) {
  const paths = readFileSync(file, "utf8").matchAll(/(?:from |import\()"(\.[^"]+)"/g);
  return Array.from(paths, ([, path]) => join(dirname(file), path));
}

/** A set also visits what is added to it on the way. */
function reachableFrom(file) {
  const reached = new Set(imports.get(file));
  for (const each of reached) for (const next of imports.get(each) ?? []) reached.add(next);
  return reached;
}

const reach = new Map(Array.from(imports.keys(), (file) => [file, reachableFrom(file)]));
const circles = Array.from(reach, ([file, reached]) => [...reached].filter((each) => reach.get(each)?.has(file)));
const tooLarge = new Set(circles.filter(({ length }) => length > MOST_FILES).map((each) => each.sort().join("\n  ")));
for (const circle of tooLarge)
  console.error(`More than ${MOST_FILES} files import each other in a circle:\n  ${circle}`);
process.exitCode = tooLarge.size > 0 ? 1 : 0;
