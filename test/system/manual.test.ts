import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";

const root = fileURLToPath(new URL("../..", import.meta.url));
const read = (file) => readFileSync(file, "utf8");
const withoutCode = (page) => page.replaceAll(/^ *```.*?^ *```/gms, "");

function filesIn(...folders) {
  return folders
    .flatMap((folder) => readdirSync(join(root, folder), { recursive: true, withFileTypes: true }))
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
}

const files = [
  ...["README.md", "CHANGELOG.md", "Dockerfile"].map((name) => join(root, name)),
  ...filesIn("bench", "console", "deploy", "docs", "examples", "scripts", "src", "test"),
].filter((file) => !/\/(fixtures|node_modules)\/|\.png$/.test(file));

/** As GitHub names them. */
function anchorsOf(page) {
  const headings = [...withoutCode(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) => heading.toLowerCase());
  return headings.map((heading) => heading.replaceAll(/[^\w -]/g, "").replaceAll(" ", "-"));
}

/** A page's links start at its folder. Any other file names a page by its path from the project's root. */
function linksOf(file) {
  const isPage = file.endsWith(".md");
  const pattern = isPage ? /\]\((?!https?:)([^)]+)\)/g : /\b(docs\/[\w/.-]+\.md(?:#[\w-]+)?)/g;
  return [...withoutCode(read(file)).matchAll(pattern)].map(([, link]) => {
    const [path, anchor] = link.split("#");
    const target = path === "" ? file : join(isPage ? dirname(file) : root, path);
    return { name: `${relative(root, file)}: ${link}`, target, anchor };
  });
}

test("every link in the manual, and every mention of it elsewhere, leads to a file and a heading", () => {
  const links = files.flatMap(linksOf);
  const isBroken = ({ target, anchor }) => !existsSync(target) || (anchor && !anchorsOf(read(target)).includes(anchor));
  expect(links.map(({ name }) => name)).toContain("deploy/compose.yaml: docs/reference/deployment.md");
  expect(links.filter(isBroken).map(({ name }) => name)).toEqual([]);
});

test("the README lists every page", () => {
  const listed = linksOf(join(root, "README.md")).map(({ target }) => target);
  expect(filesIn("docs").filter((file) => file.endsWith(".md") && !listed.includes(file))).toEqual([]);
});

test("the generated pages are current", () => {
  const folder = mkdtempSync(join(tmpdir(), "leveret-reference-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  execFileSync(process.execPath, [join(root, "scripts/reference/write.js"), folder]);
  const names = readdirSync(folder);
  expect(names).toContain("commands.md");
  for (const name of names)
    expect(read(join(root, "docs/reference", name)), "run `npm run docs`").toBe(read(join(folder, name)));
});
