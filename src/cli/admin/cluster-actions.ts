import type { LossesJson, MovesJson, NodeJson, QueueAddressJson } from "../../gateways/http/answers.ts";
import { path } from "./api.ts";
import { EXIT_CODES } from "./failure.ts";
import type { Action, Invocation, Output } from "./invocation.ts";
import { asLines } from "./printing.ts";
import { table } from "./tables.ts";

export const CLUSTER_ACTIONS = {
  "cluster status": async ({ api }) =>
    table(await api.get<NodeJson[]>("nodes"), [
      "name",
      "running",
      "being_drained",
      "leaders",
      "min_leaders",
      "max_leaders",
      "address",
      "product_version",
    ]),
  "cluster forget": async ({ api, flags }, node) => {
    const query = flags.yes ? "confirm=true" : "dry_run=true";
    const losses = await api.send<LossesJson>("DELETE", `${path`nodes/${node}`}?${query}`);
    const lines = [
      ...losses.deleted.map((queue) => `${flags.yes ? "deleted" : "this would delete"} ${describe(queue)}`),
      ...losses.endangered.map((queue) => `${describe(queue)} goes on from copies that may lack confirmed messages`),
    ];
    if (flags.yes)
      return output(losses, [...lines, `forgot node '${node}': empty its data folder before any new start`]);
    if (lines.length === 0) lines.push("no queue would be deleted");
    lines.push(`nothing was changed: add --yes to forget node '${node}'`);
    return { ...output(losses, lines), exitCode: EXIT_CODES.refused };
  },
  "cluster drain": async ({ api }, node) => showMoves(await api.send("PUT", path`nodes/${node}/drain`)),
  "cluster revive": ({ api }, node) => api.send("DELETE", path`nodes/${node}/drain`),
  "cluster rebalance": async ({ api }) => showMoves(await api.send("POST", "rebalance/queues?report=true")),
  "cluster move-leader": ({ api, vhost }, queue, node) =>
    api.send("PUT", path`queues/${vhost}/${queue}/leader`, { node }),
  "cluster add-member": (invocation, queue, node) => changeMember(invocation, "POST", "add", queue, node),
  "cluster remove-member": (invocation, queue, node) => changeMember(invocation, "DELETE", "delete", queue, node),
  "cluster cancel-sync": ({ api, vhost }, queue) =>
    api.send("POST", path`queues/${vhost}/${queue}/actions`, { action: "cancel_sync" }),
  "cluster sync": ({ api, vhost }, queue) =>
    api.send("POST", path`queues/${vhost}/${queue}/actions`, { action: "sync" }),
} satisfies Record<string, Action>;

async function changeMember({ api, vhost }: Invocation, method: string, verb: string, queue: string, node: string) {
  const resource = path`queues/quorum/${vhost}/${queue}/replicas/${verb}`;
  const pending = await api.send<object | undefined>(method, resource, { node });
  return pending && output(pending, ["the change is still under way: follow it with `leveret queues list`"]);
}

function showMoves(moves: MovesJson): Output {
  return output(moves, [
    ...moves.moved.map((move) => `moved ${describe(move)} from ${move.from} to ${move.to}`),
    ...moves.stayed.map((stay) => `could not move ${describe(stay)}: ${stay.reason}`),
    `moved: ${moves.moved.length}, not moved: ${moves.stayed.length}`,
  ]);
}

function describe({ vhost, queue }: QueueAddressJson): string {
  return `queue '${queue}' in vhost '${vhost}'`;
}

function output(json: unknown, lines: readonly string[]): Output {
  return { json, text: asLines(lines) };
}
