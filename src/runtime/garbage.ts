import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

/** V8's full collection. Node offers it only to contexts that are made while a flag is set. */
export function garbageCollector(): () => void {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc") as () => void;
  setFlagsFromString("--no-expose-gc");
  return collect;
}
