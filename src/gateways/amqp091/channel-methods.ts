import { AmqpError } from "../../protocols/amqp091/errors.ts";
import { formatIdentity, IDENTIFY_ARGUMENT } from "../../protocols/amqp091/identify.ts";
import type { Arguments, Method, MethodName } from "../../protocols/amqp091/methods.ts";
import { RESTORE_EXCHANGE } from "../../protocols/amqp091/restore.ts";
import { DIRECT_REPLY_QUEUE } from "../../session/direct-reply.ts";
import { Restorer } from "../../session/restorer.ts";
import type { Session } from "../../session/session.ts";
import type { BindingRequest } from "../../vhost/topology.ts";
import type { ChannelOutput } from "./channel-output.ts";
import { readConsumerArguments } from "./consumer-arguments.ts";

/**
 * Turns the requests of one channel into calls on its session, and answers them. Publishes and settlements do not come
 * here.
 */
export class ChannelMethods {
  readonly #session: Session;
  readonly #output: ChannelOutput;
  readonly #supportsCancelNotify: boolean;
  /** An empty queue name stands for the last queue that the channel declared. */
  #lastQueue = "";

  constructor(session: Session, output: ChannelOutput, supportsCancelNotify: boolean) {
    this.#session = session;
    this.#output = output;
    this.#supportsCancelNotify = supportsCancelNotify;
  }

  /** If this returns a promise, the channel's next frame must wait for it. */
  handle(method: Method): Promise<void> | void {
    const session = this.#session;
    const { topology } = session.client;
    switch (method.name) {
      case "exchange.declare":
        if (!method.passive) {
          return this.#answer(
            method,
            "exchange.declare-ok",
            topology.declareExchange(stripLineBreaks(method.exchange), method),
          );
        }
        topology.useExchange(stripLineBreaks(method.exchange));
        return this.#reply(method, "exchange.declare-ok");
      case "exchange.delete":
        return this.#answer(
          method,
          "exchange.delete-ok",
          topology.deleteExchange(stripLineBreaks(method.exchange), method),
        );
      case "exchange.bind":
        return this.#answer(method, "exchange.bind-ok", topology.bind(exchangeBinding(method)));
      case "exchange.unbind":
        return this.#answer(method, "exchange.unbind-ok", topology.unbind(exchangeBinding(method)));

      case "queue.declare":
        return this.#declareQueue(method);
      case "queue.bind":
        if (method.exchange === RESTORE_EXCHANGE) return this.#beginRestoring(method);
        return this.#answer(method, "queue.bind-ok", topology.bind(this.#queueBinding(method)));
      case "queue.unbind":
        return this.#answer(method, "queue.unbind-ok", topology.unbind(this.#queueBinding(method)));
      case "queue.purge":
        return topology
          .purgeQueue(this.#queueName(method.queue))
          .then((messageCount) => this.#reply(method, "queue.purge-ok", { messageCount }));
      case "queue.delete":
        return topology
          .deleteQueue(this.#queueName(method.queue), method)
          .then((messageCount) => this.#reply(method, "queue.delete-ok", { messageCount }));

      case "basic.qos":
        session.setPrefetch(method.prefetchCount, method.prefetchSize, method.global);
        return this.#reply(method, "basic.qos-ok");
      case "basic.consume":
        return session.consume({
          ...readConsumerArguments(session.client, this.#queueName(method.queue), method.arguments),
          queue: this.#queueName(method.queue),
          tag: method.consumerTag,
          isAutoAck: method.noAck,
          isExclusive: method.exclusive,
          accepted: (consumerTag) => this.#reply(method, "basic.consume-ok", { consumerTag }),
          createOutput: (consumerTag) => this.#output.forConsumer(consumerTag, this.#supportsCancelNotify),
        });
      case "basic.cancel":
        return session.cancel(method.consumerTag).then(() => this.#reply(method, "basic.cancel-ok", method));
      case "basic.cancel-ok":
        return;
      case "basic.get":
        return this.#get(method);
      case "basic.recover":
      case "basic.recover-async":
        if (!method.requeue) throw new AmqpError("NOT_IMPLEMENTED", "requeue=false");
        if (method.name === "basic.recover-async") return session.recover();
        return this.#answer(method, "basic.recover-ok", session.recover());

      case "confirm.select":
        session.selectConfirms((first, last, isStored) => this.#output.confirm(first, last, isStored));
        return this.#reply(method, "confirm.select-ok");
      case "tx.select":
        session.selectTransactions();
        return this.#reply(method, "tx.select-ok");
      case "tx.commit":
        return this.#answer(method, "tx.commit-ok", session.requireTransaction().commit());
      case "tx.rollback":
        session.requireTransaction().rollback();
        return this.#reply(method, "tx.rollback-ok");

      case "channel.flow":
        if (!method.active) throw new AmqpError("NOT_IMPLEMENTED", "active=false");
        return this.#reply(method, "channel.flow-ok", { active: true });
      case "access.request":
        return this.#reply(method, "access.request-ok", { ticket: 1 });
      case "channel.open":
        throw new AmqpError("CHANNEL_ERROR", "second 'channel.open' seen");
      default:
        throw new AmqpError("COMMAND_INVALID", `unexpected method '${method.name}' on a channel`);
    }
  }

  async #declareQueue(method: Method<"queue.declare">): Promise<void> {
    const { client } = this.#session;
    const name = stripLineBreaks(method.queue);
    const isReplyName = name.startsWith(`${DIRECT_REPLY_QUEUE}.`);
    if (name === DIRECT_REPLY_QUEUE || (isReplyName && (await client.vhost.hasReplyConsumer(name)))) {
      return this.#reply(method, "queue.declare-ok", { queue: name, consumerCount: 1 });
    }
    const isPassive = method.passive || isReplyName;
    const queue = await (isPassive ? client.topology.liveQueue(name) : client.declareQueue(name, method));
    if (isPassive) await queue.handle.touch();
    this.#lastQueue = queue.name;
    const { ready, consumers } = await queue.handle.counts();
    const identifies = isPassive && method.arguments.has(IDENTIFY_ARGUMENT);
    const answer = identifies ? formatIdentity({ isStream: queue.isStream, id: queue.definition.id }) : queue.name;
    this.#reply(method, "queue.declare-ok", { queue: answer, messageCount: ready, consumerCount: consumers });
  }

  #beginRestoring(method: Method<"queue.bind">): void {
    const { client, publisher, confirms } = this.#session;
    if (!confirms) throw new AmqpError("PRECONDITION_FAILED", "restoring messages needs a channel in confirm mode");
    publisher.restoreWith(new Restorer(client.topology.useQueue(method.queue), client.access));
    this.#reply(method, "queue.bind-ok");
  }

  async #get(method: Method<"basic.get">): Promise<void> {
    const hadMessage = await this.#session.get(this.#queueName(method.queue), method.noAck, (tag, message, remaining) =>
      this.#output.sendGot(tag, message, remaining),
    );
    if (!hadMessage) this.#reply(method, "basic.get-empty");
  }

  #queueName(given: string): string {
    if (given === "" && this.#lastQueue === "") throw new AmqpError("NOT_FOUND", "no previously declared queue");
    return given === "" ? this.#lastQueue : stripLineBreaks(given);
  }

  #queueBinding(method: Method<"queue.bind" | "queue.unbind">): BindingRequest {
    const destination = this.#queueName(method.queue);
    const routingKey = method.queue === "" && method.routingKey === "" ? destination : method.routingKey;
    const source = stripLineBreaks(method.exchange);
    return { source, destinationKind: "queue", destination, routingKey, arguments: method.arguments };
  }

  async #answer(request: Method, name: MethodName, work: Promise<void>): Promise<void> {
    await work;
    this.#reply(request, name);
  }

  #reply<Name extends MethodName>(request: Method, name: Name, values?: Partial<Arguments<Name>>): void {
    if (!this.#session.isClosed && !("noWait" in request && request.noWait)) this.#output.send(name, values);
  }
}

/** RabbitMQ drops line breaks from names, and programs that read names from files rely on it. */
function stripLineBreaks(name: string): string {
  return name.replaceAll(/[\r\n]/g, "");
}

function exchangeBinding(method: Method<"exchange.bind" | "exchange.unbind">): BindingRequest {
  return {
    ...method,
    source: stripLineBreaks(method.source),
    destinationKind: "exchange",
    destination: stripLineBreaks(method.destination),
  };
}
