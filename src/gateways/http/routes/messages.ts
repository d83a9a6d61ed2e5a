import { isUtf8 } from "node:buffer";
import * as v from "valibot";
import { watchForDuplicates } from "../../../management/browsing/duplicates.ts";
import { shortText } from "../../../management/definitions/schemas.ts";
import { EMPTY_TABLE } from "../../../protocols/amqp091/field-table.ts";
import { Message } from "../../../queue/message.ts";
import type { Outcome } from "../../../queue/returns.ts";
import { BrokerError } from "../../../runtime/broker-error.ts";
import { yieldTurn } from "../../../runtime/clock.ts";
import { Client } from "../../../session/client.ts";
import type { Session } from "../../../session/session.ts";
import type { Transport } from "../../../session/transport.ts";
import type { MessageJson, PublishedJson } from "../answers.ts";
import { sendJson } from "../app.ts";
import { LARGE_BODY_BYTES } from "../body.ts";
import { badRequest, found, unavailable } from "../errors.ts";
import { propertiesFromJson, propertiesSchema, propertiesToJson, wholeNumber } from "../message-properties.ts";
import { describeRequest } from "../requester.ts";
import { type ApiCall, audit, route, topologyOf } from "../route.ts";
import { SLICE_ITEMS } from "../slices.ts";
import { exchangeName } from "./exchanges.ts";

const MAX_GET_COUNT = 10_000;
const ALIVENESS_QUEUE = "aliveness-test";

/** Looking at a message is no attempt to handle it, so it does not count towards a delivery limit, or start a retry. */
const OUTCOMES = {
  ack_requeue_true: "release",
  reject_requeue_true: "release",
  ack_requeue_false: "ack",
  reject_requeue_false: "reject",
} as const satisfies Record<string, Outcome>;

const publishSchema = v.object({
  routing_key: shortText,
  properties: propertiesSchema,
  payload: v.string("it must be text"),
  payload_encoding: v.optional(v.picklist(["string", "base64"]), "string"),
});

const getSchema = v.object({
  count: v.optional(wholeNumber(MAX_GET_COUNT), 1),
  ackmode: v.picklist(Object.keys(OUTCOMES) as (keyof typeof OUTCOMES)[]),
  encoding: v.optional(v.picklist(["auto", "base64"]), "auto"),
  truncate: v.optional(wholeNumber(Number.MAX_SAFE_INTEGER)),
});

type GetRequest = v.InferOutput<typeof getSchema>;

export const MESSAGE_ROUTES = [
  route({
    method: "POST",
    paths: ["exchanges/:vhost/:name/publish"],
    role: "management",
    summary: "Publish a message. The answer comes when a confirm would",
    body: publishSchema,
    maxBodyBytes: LARGE_BODY_BYTES,
    async handle(call): Promise<PublishedJson> {
      const { routing_key: key, properties, payload, payload_encoding: encoding } = call.body;
      const body = encoding === "string" ? Buffer.from(payload) : fromBase64(payload);
      return publish(call, exchangeName(call), key, propertiesFromJson(properties), body);
    },
  }),
  route({
    method: "POST",
    paths: ["queues/:vhost/:name/get"],
    role: "management",
    summary:
      "Fetch messages, and then acknowledge, reject or requeue them. A requeue does not count towards a delivery limit",
    body: getSchema,
    async handle(call) {
      const { name } = found(call.vhost.findQueue(call.part("name")));
      const { ackmode } = call.body;
      const messages = await get(call, name, call.body);
      if (OUTCOMES[ackmode] !== "release" && messages.length > 0)
        audit(call, "queue.fetched", { vhost: call.vhost.name, name, ackmode, messages: messages.length });
      return sendJson(call.response, messages);
    },
  }),
  route({
    method: "GET",
    paths: ["aliveness-test/:vhost"],
    role: "management",
    summary: `Pass a message through the queue ${ALIVENESS_QUEUE}`,
    async handle(call) {
      const request = { durable: false, exclusive: false, autoDelete: false, arguments: EMPTY_TABLE };
      await topologyOf(call).declareQueue(ALIVENESS_QUEUE, request);
      await publish(call, "", ALIVENESS_QUEUE, propertiesFromJson({}), Buffer.from("test_message"));
      const messages = await get(call, ALIVENESS_QUEUE, { count: 1, ackmode: "ack_requeue_false", encoding: "auto" });
      if (messages.length === 0) throw unavailable("the test message did not come back");
      return { status: "ok" };
    },
  }),
];

/** Node's decoder skips invalid characters, which would silently publish a wrong body, so check first. */
function fromBase64(text: string): Buffer {
  if (/[^\w+/=\s-]|=\s*[^=\s]/.test(text)) throw badRequest("'payload' is not base64");
  return Buffer.from(text, "base64");
}

async function publish(
  call: ApiCall,
  exchange: string,
  key: string,
  properties: Buffer,
  body: Buffer,
): Promise<PublishedJson> {
  const { requester, vhost, browser } = call;
  const access = requester.enter(vhost);
  await vhost.context.flow.awaitRoom();

  const message = new Message();
  message.setRoute(exchange, key);
  message.setProperties(properties);
  message.setBody(body);
  if (!vhost.exchanges.has(exchange)) throw badRequest(`no ${vhost.describe("exchange", exchange)}`);
  const findDuplicates = await watchForDuplicates(vhost, message, browser.checkKey);
  const routed = await withSession(
    call,
    (transport) => new Client(vhost, access, transport),
    async (session) => {
      const isStored = await new Promise((resolve) => {
        session.selectConfirms((_first, _last, result) => resolve(result));
        session.publish(message, true);
      });
      if (!isStored) throw badRequest("Unable to publish message. Check queue limits.");
      return session.stats.routed > 0;
    },
  );
  const { droppedBy, isKeptElsewhere } = await findDuplicates();
  const places = droppedBy.map(({ resource: [kind, name] }) => ({ kind, name }));
  return { routed, ...(places.length > 0 && { duplicate: { dropped_by: places, kept_elsewhere: isKeptElsewhere } }) };
}

/** Nothing is settled until all is read, so a client that goes away meanwhile loses nothing. */
function get(call: ApiCall, queue: string, request: GetRequest): Promise<object[]> {
  const connect = (transport: Transport): Client =>
    call.broker.connect(call.requester.user, call.vhost.name, transport);
  return withSession(call, connect, async (session) => {
    const messages: object[] = [];
    let bytes = 0;
    while (messages.length < request.count && bytes < LARGE_BODY_BYTES) {
      const hadMessage = await session.get(queue, false, (_, message, remaining) => {
        messages.push({ message_count: remaining, ...showMessage(message, request) });
        bytes += message.propertiesLength + Math.min(message.bodyLength, request.truncate ?? Infinity);
      });
      if (!hadMessage) break;
      if (messages.length % SLICE_ITEMS === 0) await yieldTurn(call.clock);
      if (session.isClosed) break;
    }
    const isCutShort = session.isClosed || call.request.socket.destroyed;
    if (!session.isClosed) session.settle(0, true, isCutShort ? "release" : OUTCOMES[request.ackmode]);
    if (isCutShort) throw new BrokerError("disconnect", "the fetch was cut short");
    return messages;
  });
}

async function withSession<Result>(
  { request }: ApiCall,
  connect: (transport: Transport) => Client,
  work: (session: Session) => Promise<Result>,
): Promise<Result> {
  const fail = (): void => void client.close();
  const client = connect({
    describe: () => describeRequest(request),
    isCongested: false,
    isOverflowing: false,
    fail,
  });
  try {
    return await work(client.openSession(1, { returned: () => {}, failed: fail }));
  } finally {
    await client.close();
  }
}

export function showMessage(
  message: Message,
  { encoding, truncate = Infinity }: Pick<GetRequest, "encoding" | "truncate">,
): MessageJson {
  const { exchange, routingKey } = message.readRoute();
  const body = message.readBody(truncate);
  const isText = encoding === "auto" && isUtf8(body);
  return {
    exchange,
    routing_key: routingKey,
    redelivered: message.isRedelivered,
    properties: propertiesToJson(message),
    payload: body.toString(isText ? "utf8" : "base64"),
    payload_encoding: isText ? "string" : "base64",
    payload_bytes: message.bodyLength,
  };
}
