import { constants } from "node:fs";
import { access, mkdir, open } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import { NodeDisk } from "../storage/node-disk.ts";
import { StartupError } from "./startup-error.ts";

const { tryLock } = createRequire(import.meta.url)("fs-native-extensions") as {
  tryLock: (descriptor: number) => boolean;
};

export const CATALOG_FILE = "catalog.mdb";

export interface DataFolder {
  readonly path: string;
  readonly catalogFile: string;
  readonly messages: NodeDisk;
  /** Makes the names of the files in the folder durable. */
  syncNames(): Promise<void>;
  unlock(): Promise<void>;
}

/** Creates the folder if need be, and locks it. The kernel frees the lock when the process ends, however it ends. */
export async function lockDataFolder(given: string): Promise<DataFolder> {
  const path = resolve(given);
  const messages = join(path, "messages");
  try {
    const firstCreated = await mkdir(messages, { recursive: true, mode: 0o700 });
    await access(messages, constants.W_OK);
    // A new folder can be lost in a power cut, with all that is in it, until its parent is synced.
    for (let folder = messages; firstCreated !== undefined && folder.length >= firstCreated.length;) {
      folder = dirname(folder);
      await new NodeDisk(folder).syncFolder();
    }
    const lock = await open(join(path, "lock"), "a", 0o600);
    if (tryLock(lock.fd)) {
      return {
        path,
        catalogFile: join(path, CATALOG_FILE),
        messages: new NodeDisk(messages),
        syncNames: () => new NodeDisk(path).syncFolder(),
        unlock: () => lock.close(),
      };
    }
    await lock.close();
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new StartupError(
      `cannot write to the data folder ${path} (${code}): fix its permissions, or choose another with --data-dir`,
      { cause: error },
    );
  }
  throw new StartupError(
    `the data folder ${path} is in use by another Leveret: stop that one, or choose another with --data-dir`,
  );
}
