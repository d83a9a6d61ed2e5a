import type { ExchangeRequest } from "../../catalog/equivalence.ts";
import type { ClientChannel } from "../../protocols/amqp091-client/channel.ts";
import type { ClientConnection } from "../../protocols/amqp091-client/connection.ts";
import { ClientError } from "../../protocols/amqp091-client/errors.ts";
import { ReplyCode } from "../../protocols/amqp091/errors.ts";
import { field } from "../../protocols/amqp091/field-value.ts";
import { IDENTIFY_ARGUMENT, parseIdentity } from "../../protocols/amqp091/identify.ts";
import type { Arguments, MethodName } from "../../protocols/amqp091/methods.ts";
import type { BindingRequest } from "../../vhost/topology.ts";
import type { EndpointTopology } from "./topology.ts";

/** RabbitMQ gives a queue that is down the same code as one that is missing. */
const IS_DOWN = /(is down or inaccessible|has crashed and failed to restart|is stopped by supervisor|due to timeout)$/;
const IDENTIFY = new Map([[IDENTIFY_ARGUMENT, field.boolean(true)]]);

/** `createSpare` makes another connection to the same vhost, whose failure does not matter. */
export function remoteTopology(connection: ClientConnection, createSpare: () => ClientConnection): EndpointTopology {
  /** A refusal closes it, so it is opened when needed. */
  let control: Promise<ClientChannel> | undefined;

  async function send<Name extends MethodName>(name: Name, values: Partial<Arguments<Name>>) {
    const channel = await (control ??= connection.openChannel());
    channel.onFailure = () => (control = undefined);
    return channel.request(name, values);
  }

  async function changeBinding(verb: "bind" | "unbind", request: BindingRequest): Promise<void> {
    if (request.destinationKind === "exchange") await send(`exchange.${verb}`, request);
    else await send(`queue.${verb}`, { ...request, queue: request.destination, exchange: request.source });
  }

  return {
    async inspectQueue(queue) {
      const found = await send("queue.declare", { queue, passive: true, arguments: IDENTIFY }).catch(ignoreMissing);
      return (
        found && { messages: found.messageCount, consumers: found.consumerCount, ...parseIdentity(found.queue, queue) }
      );
    },
    declareQueue: (queue, table) => send("queue.declare", { queue, durable: true, arguments: table }),
    deleteQueue: (queue) => send("queue.delete", { queue }),
    hasExchange: async (exchange) =>
      (await send("exchange.declare", { exchange, passive: true }).catch(ignoreMissing)) !== undefined,
    declareExchange: (exchange, request) => send("exchange.declare", { ...request, exchange }),
    tryExchangeType: (exchange, request) => tryDeclare(createSpare(), exchange, request),
    deleteExchange: (exchange) => send("exchange.delete", { exchange }),
    bind: (request) => changeBinding("bind", request),
    unbind: (request) => changeBinding("unbind", request),
  };
}

/** Some versions of RabbitMQ close the whole connection over an unknown type, so this uses a spare one. */
async function tryDeclare(spare: ClientConnection, exchange: string, request: ExchangeRequest): Promise<boolean> {
  try {
    await (await (await spare.open()).openChannel()).request("exchange.declare", { ...request, exchange });
    await spare.close();
    return true;
  } catch (error) {
    if (error instanceof ClientError && /(unknown|invalid) exchange type/.test(error.message)) return false;
    throw error;
  } finally {
    spare.destroy();
  }
}

function ignoreMissing(error: unknown): undefined {
  if (error instanceof ClientError && error.replyCode === ReplyCode.NOT_FOUND && !IS_DOWN.test(error.message))
    return undefined;
  throw error;
}
