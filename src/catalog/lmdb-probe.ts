import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";
import { LMDB_OPTIONS } from "./lmdb-persistence.ts";
import { decodeRows, type Rows } from "./rows.ts";

/** A damaged file can also make LMDB loop forever. */
const TIMEOUT_MILLISECONDS = 60_000;
const STARTED = "started";
const FINISHED = "finished";

/** The child process. It prints each row at once, so that the rows before a crash are saved. */
const PROGRAM = `
  const [, library, options] = process.argv;
  const { open } = require(library);
  const print = (line) => process.stdout.write(line + "\\n");
  process.stdout._handle.setBlocking(true);
  print("${STARTED}");
  const database = open(JSON.parse(options));
  for (const { value } of database.getRange()) print(value.toString("base64"));
  print("${FINISHED}");
`;

export interface Probe extends Rows {
  /** Whether LMDB got through the file. If not, `entries` is what came before it stopped. */
  readonly isReadable: boolean;
}

/** Reads an LMDB file in a child process, because LMDB crashes the process that reads a damaged one. */
export async function probeLmdb(path: string): Promise<Probe> {
  const library = createRequire(import.meta.url).resolve("lmdb");
  const child = spawn(
    process.execPath,
    ["--eval", PROGRAM, library, JSON.stringify({ path, ...LMDB_OPTIONS, readOnly: true })],
    {
      env: { ...process.env, NODE_OPTIONS: "" },
      stdio: ["ignore", "pipe", "ignore"],
      timeout: TIMEOUT_MILLISECONDS,
    },
  );
  const [output, [, signal]] = await Promise.all([text(child.stdout), once(child, "close")]);
  const [first, ...lines] = output.trimEnd().split("\n");
  // A child that never started, or was killed from outside, does not show that the file is damaged.
  if (first !== STARTED || signal === "SIGKILL" || signal === "SIGINT") {
    throw new Error(`the process that reads ${path} could not run`);
  }
  const isReadable = lines.at(-1) === FINISHED;
  return { isReadable, ...decodeRows(lines.map((line) => Buffer.from(line, "base64"))) };
}
