import { useState } from "preact/hooks";
import type { Question } from "../parts/dialog.tsx";
import { Choice, Field } from "../parts/fields.tsx";
import { startJob } from "./jobs.tsx";

/** The messages that an action is for. */
export interface Chosen {
  /** The resource of their queue or exchange. */
  readonly base: string;
  readonly state: string;
  /** Such as "3 messages". */
  readonly subject: string;
  /** The fields that choose them in a job's request. */
  readonly choice: object;
}

/** By the words on their buttons. */
export type MessageActions = Readonly<Record<string, { asks: (chosen: Chosen) => Question; look?: "danger" }>>;

const IN_QUEUE: MessageActions = {
  Redrive: { asks: redriving },
  Move: { asks: moving },
  Delete: { asks: deleting, look: "danger" },
};
const CANCEL: MessageActions = { Cancel: { asks: cancelling, look: "danger" } };

export const QUEUE_STATES = { ready: IN_QUEUE, unacked: {}, delayed: IN_QUEUE, held: IN_QUEUE };
export const DELAYED_EXCHANGE_STATES = { delayed: { Release: { asks: releasing }, ...CANCEL }, held: CANCEL };

function redriving({ base, state, subject, choice }: Chosen): Question {
  return {
    title: `Redrive ${subject}?`,
    verb: "Redrive",
    body: <p>Each dead letter goes back to the queue that it last died in. Other messages stay here.</p>,
    run: () => startJob(`${base}/redrive`, { state, ...choice }),
  };
}

function DestinationFields() {
  const [kind, setKind] = useState("queue");
  return (
    <>
      <div class="row">
        <Choice label="To" name="kind" options={["queue", "exchange"]} onChoose={setKind} />
        <Field label="Name" name="name" required />
      </div>
      {kind === "exchange" && <Field label="Routing key" name="key" placeholder="Each message's own" />}
    </>
  );
}

function moving({ base, state, subject, choice }: Chosen): Question {
  return {
    title: `Move ${subject}`,
    verb: "Move",
    body: <DestinationFields />,
    run(entries) {
      const name = entries.text("name");
      const to =
        entries.text("kind") === "queue"
          ? { queue: name }
          : { exchange: name, routing_key: entries.text("key") || undefined };
      return startJob(`${base}/redrive`, { state, ...choice, to });
    },
  };
}

function deleting({ base, state, subject, choice }: Chosen): Question {
  return {
    title: `Delete ${subject}?`,
    verb: "Delete",
    isDestructive: true,
    body: <p>This cannot be undone. A deleted message does not become a dead letter.</p>,
    run: () => startJob(`${base}/messages/delete`, { state, ...choice }),
  };
}

function cancelling(chosen: Chosen): Question {
  return {
    ...deleting(chosen),
    title: `Cancel ${chosen.subject}?`,
    body: <p>A cancelled message is deleted, and reaches no queue. This cannot be undone.</p>,
  };
}

function releasing({ base, subject, choice }: Chosen): Question {
  return {
    title: `Release ${subject}?`,
    verb: "Release",
    body: <p>Each is routed now, as it would have been when due.</p>,
    run: () => startJob(`${base}/messages/release`, choice),
  };
}
