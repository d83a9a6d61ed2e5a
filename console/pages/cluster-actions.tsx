import type { LossesJson, MovesJson, NodeJson, QueueAddressJson, QueueJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { count, counted } from "../format.ts";
import { useLoaded } from "../live.ts";
import { Action, type Question, useHeldDialog } from "../parts/dialog.tsx";
import { Choice } from "../parts/fields.tsx";
import { Loaded } from "../parts/page.tsx";

const NAMES_SHOWN = 10;
const REQUEUES = "A queue whose leader moves delivers its unacknowledged messages again.";

export function NodeActions({ node }: { node: NodeJson }) {
  return (
    <>
      {node.being_drained ? (
        <Action asks={() => reviving(node)}>Revive</Action>
      ) : (
        <Action asks={() => draining(node)}>Drain</Action>
      )}
      {!node.running && (
        <Action look="danger" asks={() => forgetting(node)}>
          Forget
        </Action>
      )}
    </>
  );
}

/** `nodes` are those that may lead. */
export function CopyActions({ queue, nodes }: { queue: QueueJson; nodes: readonly string[] }) {
  const { replicas } = queue;
  const successors = replicas
    .filter(({ node, role, state }) => role === "follower" && state === "synced" && nodes.includes(node))
    .map(({ node }) => node);
  return (
    <>
      {replicas.some(({ state }) => state === "unsynced") && <Action asks={() => syncing(queue)}>Sync</Action>}
      {successors.length > 0 && <Action asks={() => moving(queue, successors)}>Move leader</Action>}
    </>
  );
}

export function rebalancing(): Question {
  return {
    title: "Rebalance the leaders?",
    verb: "Rebalance",
    body: <p>The leaders of replicated queues are spread over the nodes that are not drained. {REQUEUES}</p>,
    run: async () => describeMoves(await request<MovesJson>("POST", "rebalance/queues?report=true")),
  };
}

function draining({ name }: NodeJson): Question {
  return {
    title: `Drain node ${name}?`,
    verb: "Drain",
    body: (
      <p>
        Its replicated queues get leaders on other nodes, and load balancers send it no new clients. It keeps its
        clients, its copies and its unreplicated queues. {REQUEUES}
      </p>
    ),
    run: async () =>
      `Drained node ${name}. ${describeMoves(await request<MovesJson>("PUT", path`nodes/${name}/drain`))}`,
  };
}

function reviving({ name }: NodeJson): Question {
  return {
    title: `Revive node ${name}?`,
    verb: "Revive",
    body: <p>It may lead queues again. No leader moves back until you rebalance.</p>,
    run: () => request("DELETE", path`nodes/${name}/drain`).then(() => `Revived node ${name}.`),
  };
}

function forgetting({ name }: NodeJson): Question {
  return {
    title: `Forget node ${name}?`,
    verb: "Forget",
    isDestructive: true,
    body: <Losses node={name} />,
    async run() {
      const { deleted } = await request<LossesJson>("DELETE", path`nodes/${name}?confirm=true`);
      return `Forgot node ${name}, and deleted ${counted(deleted.length, "queue")}.`;
    },
  };
}

function Losses({ node }: { node: string }) {
  const live = useLoaded(node, () => request<LossesJson>("DELETE", path`nodes/${node}?dry_run=true`));
  useHeldDialog(!live.data);
  return (
    <>
      <p>Do this only if the node and its disk are lost for good.</p>
      <Loaded live={live}>
        {({ deleted, endangered }) => (
          <>
            <p>
              {deleted.length === 0 ? "No queue is deleted." : `Deleted with all their messages: ${named(deleted)}.`}
            </p>
            {endangered.length > 0 && <p>These may lose confirmed messages: {named(endangered)}.</p>}
          </>
        )}
      </Loaded>
    </>
  );
}

function moving({ vhost, name, node }: QueueJson, successors: readonly string[]): Question {
  return {
    title: `Move the leader of queue ${name}?`,
    verb: "Move",
    body: (
      <>
        <p>
          It is in vhost {vhost}, and is led by {node}. {REQUEUES}
        </p>
        <Choice label="New leader" name="node" options={successors} />
      </>
    ),
    async run(entries) {
      await request("PUT", path`queues/${vhost}/${name}/leader`, { node: entries.text("node") });
      return `Queue ${name} is now led by ${entries.text("node")}.`;
    },
  };
}

function syncing({ vhost, name }: QueueJson): Question {
  return {
    title: `Bring the copies of queue ${name} up to date?`,
    verb: "Sync",
    body: <p>Its leader sends each copy what it lacks. The list shows how far each has come.</p>,
    async run() {
      await request("POST", path`queues/${vhost}/${name}/actions`, { action: "sync" });
      return `The copies of queue ${name} are catching up.`;
    },
  };
}

function describeMoves({ moved, stayed }: MovesJson): string {
  const stays = [...new Set(stayed.map(({ reason }) => reason))].map(
    (reason) => `Not moved, as ${reason}: ${named(stayed.filter((queue) => queue.reason === reason))}.`,
  );
  return [`Moved ${counted(moved.length, "leader")}.`, ...stays].join("\n");
}

function named(queues: readonly QueueAddressJson[]): string {
  const names = queues.slice(0, NAMES_SHOWN).map(({ vhost, queue }) => `${queue} in ${vhost}`);
  return names.join(", ") + (queues.length > NAMES_SHOWN ? `, and ${count(queues.length - NAMES_SHOWN)} more` : "");
}
