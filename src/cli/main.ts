#!/usr/bin/env node
import { escapeControls } from "../server/escaping.ts";
import { StartupError } from "../server/startup-error.ts";
import { CommandFailure } from "./admin/failure.ts";
import { createProgram } from "./program.ts";

try {
  await createProgram().parseAsync();
} catch (error) {
  if (!(error instanceof StartupError || error instanceof CommandFailure)) throw error;
  for (const line of error.message.split("\n")) console.error(`error: ${escapeControls(line)}`);
  process.exitCode = error instanceof CommandFailure ? error.exitCode : 1;
}
