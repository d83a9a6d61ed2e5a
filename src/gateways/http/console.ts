import { readFile } from "node:fs/promises";
import { getMimeType } from "hono/utils/mime";
import { CALLBACK_PATH } from "../../access/oauth2/code-flow.ts";
import { PACKAGE_ROOT } from "../../runtime/package-root.ts";
import type { App } from "./app.ts";
import { found } from "./errors.ts";
import type { HttpOptions } from "./options.ts";

const FOLDER = new URL("dist/console/", PACKAGE_ROOT);

const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  ...["script", "style", "img", "connect"].map((kind) => `${kind}-src 'self'`),
  ...["base-uri", "form-action", "frame-ancestors", "trusted-types"].map((directive) => `${directive} 'none'`),
  "require-trusted-types-for 'script'",
].join("; ");

/** The console's files hold no data, so they need no login. */
export function addConsole(app: App, { headers }: HttpOptions): void {
  const policy = headers["content-security-policy"] ?? CONTENT_SECURITY_POLICY;
  // An asset's name changes with its content.
  app.get("/console/assets/:file", ({ req }) => {
    const name = found(/^[\w-]+\.\w+$/.exec(req.param("file"))?.[0]);
    return send(`assets/${name}`, policy, "max-age=31536000, immutable");
  });
  app.on("GET", ["/", "/console/*", CALLBACK_PATH], ({ req }) =>
    send("index.html", policy, "no-store", (page) => placeAssets(page, new URL(req.url).pathname)),
  );
}

/**
 * The page is served at paths of several depths. It names its assets from where it is, and so works under any prefix,
 * even one that only a proxy knows of.
 */
function placeAssets(page: Buffer, path: string): string {
  const toRoot = "../".repeat(path.split("/").length - 2);
  return page.toString().replaceAll('"./assets/', `"./${toRoot}console/assets/`);
}

async function send(
  path: string,
  policy: string,
  caching: string,
  adapt = (bytes: Buffer): Buffer | string => bytes,
): Promise<Response> {
  const bytes = await readFile(new URL(path, FOLDER)).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== "ENOENT" && error.code !== "ENAMETOOLONG") throw error;
  });
  return new Response(adapt(found(bytes ?? undefined)), {
    headers: {
      "content-type": getMimeType(path)!,
      "cache-control": caching,
      "content-security-policy": policy,
      "referrer-policy": "same-origin",
    },
  });
}
