// Fetches the compilers where npm builds without them: in `npm pack` on a new clone, and in a global install from git.
import { execSync } from "node:child_process";
import { existsSync } from "node:fs";

const { npm_config_global: isGlobal, npm_config_install_links: copiesFolders } = process.env;
const isFromGit = "_PACOTE_NO_PREPARE_" in process.env;

// npm would link the command to its temporary clone, and then delete that.
if (isFromGit && isGlobal === "true" && copiesFolders !== "true") {
  console.error("error: to install Leveret globally from git, run: npm install --global --install-links URL");
  process.exit(1);
}

if (!existsSync("node_modules/typescript")) {
  execSync("npm install --global=false --prefix . --include=dev --ignore-scripts --no-save", { stdio: "inherit" });
}
