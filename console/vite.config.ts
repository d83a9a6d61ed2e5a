import { defineConfig } from "vite";

export default defineConfig({
  base: "/console/",
  logLevel: "warn",
  // The content security policy allows nothing inline.
  build: { outDir: "../dist/console", emptyOutDir: true, assetsInlineLimit: 0, license: { fileName: "LICENSES.md" } },
});
