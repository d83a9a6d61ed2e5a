import { setTimeout as sleep } from "node:timers/promises";
import { ask } from "./definitions.ts";
import { PATIENCE_SECONDS } from "./recovery.ts";
import type { Traffic } from "./traffic.ts";

const QUEUES_A_SECOND = 4;

/** Asks a random node. A refusal is only noted, since other faults may be in the way. */
export async function operate(traffic: Traffic, line: string, body?: object) {
  try {
    const answer = await ask(traffic.random.pick(traffic.nodes), line, body);
    traffic.note(`the operator has done ${line} ${JSON.stringify(body)}`);
    return answer ?? {};
  } catch (error) {
    return traffic.note(`the operator fails: ${error}`);
  }
}

/** For a request that ends a fault. */
export async function insist(traffic: Traffic, line: string, body?: object): Promise<void> {
  const deadline = Date.now() + 2000 * PATIENCE_SECONDS;
  for (; !(await operate(traffic, line, body)); await sleep(500))
    if (Date.now() > deadline) throw new Error(`${line} never succeeds`);
}

/** Calls `act` for a few random queues each second. Returns what stops that. */
export function keepPicking(traffic: Traffic, act: (path: string, type: string) => unknown): () => void {
  const pick = async () => {
    const queues = (await operate(traffic, "GET queues/%2F?columns=name,type")) || [];
    for (const { name, type } of queues)
      if (traffic.random.chance(QUEUES_A_SECOND / queues.length)) act(`queues/%2F/${encodeURIComponent(name)}`, type);
  };
  const timer = setInterval(() => void pick(), 1000);
  return () => clearInterval(timer);
}
