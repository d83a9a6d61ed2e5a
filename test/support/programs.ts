import { execFile } from "node:child_process";
import { promisify } from "node:util";

/** Debian's own Python, which is the one that sees Debian's packages. */
export const PYTHON = "/usr/bin/python3";

/** Runs a program to its end without blocking a broker in this process, and returns what it printed. */
export async function output(program: string, programArguments: string[], options = {}) {
  return (await promisify(execFile)(program, programArguments, { timeout: 120_000, ...options })).stdout;
}
