import { stringifyExactly } from "../../protocols/amqp091/exact-json.ts";
import { ACCESS_ACTIONS } from "./access-actions.ts";
import { Api } from "./api.ts";
import { BACKUP_ACTIONS } from "./backup-actions.ts";
import { BRIDGE_ACTIONS } from "./bridge-actions.ts";
import { BROKER_ACTIONS } from "./broker-actions.ts";
import { CLUSTER_ACTIONS } from "./cluster-actions.ts";
import type { CommandName } from "./declarations.ts";
import type { Action, Flags } from "./invocation.ts";
import { MESSAGE_ACTIONS } from "./message-actions.ts";
import { loginPassword } from "./passwords.ts";
import { RETAINED_ACTIONS } from "./retained-actions.ts";
import { TOPOLOGY_ACTIONS } from "./topology-actions.ts";
import { TRACING_ACTIONS } from "./tracing-actions.ts";

const ACTIONS: Record<CommandName, Action> = {
  ...BACKUP_ACTIONS,
  ...BROKER_ACTIONS,
  ...TOPOLOGY_ACTIONS,
  ...ACCESS_ACTIONS,
  ...CLUSTER_ACTIONS,
  ...BRIDGE_ACTIONS,
  ...MESSAGE_ACTIONS,
  ...RETAINED_ACTIONS,
  ...TRACING_ACTIONS,
};

export async function run(name: CommandName, words: readonly string[], flags: Flags): Promise<void> {
  const api = new Api(flags.url, flags.user, await loginPassword(flags));
  process.stdout.on("error", (error: NodeJS.ErrnoException) => {
    // A reader such as `head` may leave early.
    if (error.code !== "EPIPE") throw error;
    process.exit();
  });
  const output = await ACTIONS[name]({ api, flags, vhost: flags.vhost ?? "/" }, ...words);
  if (!output) return;
  process.exitCode = output.exitCode;
  process.stdout.write(flags.json ? `${stringifyExactly(output.json, 2)}\n` : output.text);
}
