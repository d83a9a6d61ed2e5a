import { chromium } from "playwright-core";
import { requirePackages } from "./system-packages.ts";

/** Debian's Chromium, or the one that `CHROMIUM` names, without a window. */
export function launchBrowser(...flags: string[]) {
  if (!process.env.CHROMIUM) requirePackages("chromium");
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium", args: flags });
}
