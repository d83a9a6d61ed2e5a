import type { Sender } from "../inference.ts";
import type { rabbitmq } from "../rabbitmq.ts";
import type { Values } from "../rules.ts";
import type { Specification } from "../specification.ts";
import type { Connection } from "./connection.ts";
import type { Delivery, Message, SettleArgument } from "./message.ts";

/** Work that takes effect at the commit, or not at all. Each method throws if the connection has been lost. */
export interface Transaction<S extends Specification = typeof rabbitmq> {
  readonly send: Sender<S, "SEND", void, "transaction" | "receipt">;
  ack(message: Message<S>, ...headers: SettleArgument<S, "ACK">): void;
  nack(message: Message<S>, ...headers: SettleArgument<S, "NACK">): void;
}

/** A transaction lives and dies with one connection, so none of its frames waits for another. */
export async function runTransaction<S extends Specification, Result>(
  connection: Connection,
  transaction: string,
  work: (transaction: Transaction<S>) => Result | Promise<Result>,
): Promise<Result> {
  let isOpen = true;
  const undoes: (() => void)[] = [];
  const within = (headers: Values | undefined) => {
    if (!isOpen) throw new Error("the transaction has ended");
    if (connection.loss !== undefined) throw connection.loss;
    return { ...headers, transaction, receipt: undefined };
  };
  const settle = (how: "ack" | "nack") => (message: Delivery, headers?: Values) => {
    const isInTime = message[how](within(headers), (undo) => undoes.push(undo));
    if (!isInTime) throw new Error(`too late to ${how}: the message will be delivered again`);
  };
  const send = (headers: Values, content: unknown) => connection.send("SEND", within(headers), content);

  connection.send("BEGIN", { transaction });
  let result: Result;
  try {
    result = await work({ send, ack: settle("ack"), nack: settle("nack") } as unknown as Transaction<S>);
  } catch (error) {
    if (connection.loss === undefined) connection.send("ABORT", { transaction });
    for (const undo of undoes) undo();
    throw error;
  } finally {
    isOpen = false;
  }
  await connection.request("COMMIT", { transaction });
  return result;
}
