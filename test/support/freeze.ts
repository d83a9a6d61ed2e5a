import type { ChildProcess } from "node:child_process";
import { readdir, readFile } from "node:fs/promises";
import { setImmediate } from "node:timers/promises";

/** Resolves once every thread has stopped. On a busy machine, some go on answering for a while after the signal. */
export async function freeze(child: ChildProcess): Promise<void> {
  child.kill("SIGSTOP");
  const folder = `/proc/${child.pid}/task`;
  const isStopped = async (thread: string): Promise<boolean> =>
    /^State:\s+T/m.test(await readFile(`${folder}/${thread}/status`, "utf8").catch(() => ""));
  while ((await Promise.all((await readdir(folder)).map(isStopped))).includes(false)) await setImmediate();
}
