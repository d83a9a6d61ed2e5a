// The operations that the differential test draws from. They keep clear of Leveret's deliberate differences, and of
// outcomes that RabbitMQ leaves to a race between its processes.
import fc from "fast-check";

export const QUEUES = ["q0", "q1", "q2"];
export const EXCHANGES = ["x0", "x1", "x2"];
export const CHANNELS = [1, 2, 3];

/**
 * Each queue has a plain queue and a fanout exchange of this name, which no operation changes. So a dead letter's
 * target is never missing or full, where Leveret would hold it, and never raced for by two sources.
 */
export const graveOf = (queue: string) => `${queue}-dead`;

const HOUR = 3_600_000;

const mostly = <Usual, Rare>(usual: fc.Arbitrary<Usual>, rare: fc.Arbitrary<Rare>, weight = 15) =>
  fc.oneof({ withCrossShrink: true }, { arbitrary: usual, weight }, { arbitrary: rare, weight: 1 });
const pick = <const Value>(...values: Value[]) => fc.constantFrom(...values);
const flag = (odds: number) => mostly(pick(false), pick(true), odds);
const sometimes = <Value>(value: fc.Arbitrary<Value>, odds = 3) => mostly(pick(undefined), value, odds);
const withoutUndefined = (object) => JSON.parse(JSON.stringify(object));

const queue = mostly(pick(...QUEUES), pick("missing", ""), 25);
const ownExchange = mostly(pick(...EXCHANGES), pick("missing", ""), 25);
const exchange = mostly(ownExchange, pick("amq.direct", "amq.topic", "amq.headers"), 5);
const routingKey = pick(...QUEUES, "a", "a.b", "a.b.c", "");
const bindingKey = fc.oneof(routingKey, pick("#", "*", "a.*", "a.#", "#.c", "*.b.#"));
const headerValues = { h: sometimes(pick(1, 2, "1"), 1), "x-h": sometimes(pick(1, true)) };
const bindingArguments = mostly(
  pick({}),
  fc.record({ "x-match": sometimes(pick("all", "any", "all-with-x", "any-with-x"), 1), ...headerValues }),
  2,
);

const invalidArguments = pick(
  { "x-message-ttl": -1 },
  { "x-message-ttl": "soon" },
  { "x-expires": 0 },
  { "x-max-length": -1 },
  { "x-max-priority": 256 },
  { "x-overflow": "spill" },
  { "x-dead-letter-routing-key": "key" },
);

function validArguments(name: string) {
  const deadLetters = pick(
    {},
    { "x-dead-letter-exchange": graveOf(name) },
    { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": graveOf(name) },
    { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": name },
  );
  const others = fc.record({
    "x-max-length": sometimes(fc.nat(3), 2),
    "x-max-length-bytes": sometimes(fc.nat(20), 6),
    "x-overflow": sometimes(pick("drop-head", "reject-publish", "reject-publish-dlx"), 2),
    "x-max-priority": sometimes(pick(1, 3)),
    "x-message-ttl": sometimes(pick(HOUR, 0), 8),
    "x-expires": sometimes(pick(HOUR), 10),
    "x-single-active-consumer": sometimes(fc.boolean(), 6),
  });
  return fc.tuple(deadLetters, others).map(([target, rest]) => {
    // A queue that is its own target must not refuse its dead letters.
    const isOwnTarget = target["x-dead-letter-routing-key"] === name;
    return { ...target, ...rest, ...(isOwnTarget && { "x-overflow": undefined }) };
  });
}

const operation = (method: string, values = {}) =>
  fc.record({ method: pick(method), channel: pick(...CHANNELS), ...values }).map(withoutUndefined);

/** What its last consumer returns to an auto-delete queue may become a dead letter in Leveret. RabbitMQ drops it. */
function mayBuryReturns(values) {
  const hasLimit = "x-max-length" in values || "x-max-length-bytes" in values;
  const dropsHead = hasLimit && !values["x-overflow"]?.startsWith("reject");
  return "x-dead-letter-exchange" in values && (dropsHead || values["x-message-ttl"] === 0);
}

const declareQueue = (name: string) =>
  operation("queue.declare", {
    queue: pick(name),
    durable: flag(3),
    exclusive: flag(10),
    autoDelete: flag(10),
    arguments: mostly(validArguments(name), invalidArguments),
  }).map((declare) => ({ ...declare, autoDelete: declare.autoDelete && !mayBuryReturns(declare.arguments) }));

const declareExchange = (name: fc.Arbitrary<string>) =>
  operation("exchange.declare", {
    exchange: name,
    type: pick("fanout", "direct", "topic", "headers"),
    durable: flag(5),
    autoDelete: flag(6),
    internal: flag(12),
    arguments: fc.record({ "alternate-exchange": sometimes(pick(...EXCHANGES, "missing")) }),
  });

const queueBinding = { queue, exchange, routingKey: bindingKey, arguments: bindingArguments };
const exchangeBinding = {
  destination: ownExchange,
  source: exchange,
  routingKey: bindingKey,
  arguments: bindingArguments,
};

const extraKeys = sometimes(fc.array(routingKey, { maxLength: 2 }), 6);
const message = {
  mandatory: flag(2),
  padding: fc.nat(6),
  properties: fc
    .record({
      deliveryMode: sometimes(pick(1, 2)),
      priority: sometimes(fc.nat(4), 1),
      // Only at the head of a queue does RabbitMQ let a message expire, so none of these may come due.
      expiration: sometimes(mostly(pick(String(HOUR)), pick("-1", "soon")), 5),
      userId: sometimes(mostly(pick("guest"), pick("other"), 5), 10),
      correlationId: sometimes(pick("", "id"), 5),
      timestamp: sometimes(fc.nat(), 5),
      headers: sometimes(fc.record({ ...headerValues, CC: extraKeys, BCC: extraKeys }), 1),
    })
    // RabbitMQ 3 and 4 differ in which of two wrong properties they name.
    .filter(({ userId, expiration = "0" }) => userId !== "other" || Number(expiration) >= 0),
};

/** `held` picks one of the channel's unsettled deliveries; `deliveryTag` is taken as it is. */
const settlement = (method: string, values) =>
  mostly(operation(method, { held: fc.nat(5), ...values }), operation(method, { deliveryTag: fc.nat(3), ...values }));

/** A consumer's number is also its priority, so that the protocol leaves no choice of who gets a message. */
const consumer = fc.nat(3);

const WEIGHTED: [number, fc.Arbitrary<unknown>][] = [
  [24, operation("basic.publish", { exchange: pick(""), routingKey: pick(...QUEUES), ...message })],
  [20, operation("basic.publish", { exchange, routingKey, ...message })],
  [12, operation("basic.get", { queue, noAck: flag(4) })],
  [8, operation("basic.consume", { queue, consumer, noAck: flag(5), exclusive: flag(10) })],
  [3, operation("basic.cancel", { consumer })],
  [5, operation("basic.qos", { prefetchCount: fc.nat(3), global: flag(2) })],
  [7, settlement("basic.ack", { multiple: flag(2) })],
  [8, settlement("basic.nack", { multiple: flag(2), requeue: fc.boolean() })],
  [6, settlement("basic.reject", { requeue: fc.boolean() })],
  [2, operation("basic.recover", { requeue: pick(true) })],
  [3, operation("confirm.select")],
  [2, operation("tx.select")],
  [5, operation("tx.commit", { onlyInTransaction: mostly(pick(true), pick(false)) })],
  [2, operation("tx.rollback", { onlyInTransaction: mostly(pick(true), pick(false)) })],
  [2, operation("channel.close")],
  [3, fc.oneof(...QUEUES.map(declareQueue))],
  [1, operation("queue.declare", { queue: pick(...QUEUES, "missing"), passive: pick(true) })],
  [5, operation("queue.bind", queueBinding)],
  [2, operation("queue.unbind", queueBinding)],
  [1, operation("queue.purge", { queue })],
  [1, operation("queue.delete", { queue, ifUnused: flag(2), ifEmpty: flag(2) })],
  [2, declareExchange(mostly(pick(...EXCHANGES), pick("", "amq.direct", "amq.mine"), 5))],
  [1, operation("exchange.declare", { exchange, passive: pick(true) })],
  [2, operation("exchange.bind", exchangeBinding)],
  [1, operation("exchange.unbind", exchangeBinding)],
  [1, operation("exchange.delete", { exchange, ifUnused: flag(1) })],
];

/** A topology to start from, so that most operations find something to act on, and then anything at all. */
export const anySequence = fc
  .tuple(
    fc.tuple(...QUEUES.map(declareQueue), ...EXCHANGES.map((name) => declareExchange(pick(name)))),
    fc.array(operation("queue.bind", queueBinding), { maxLength: 8 }),
    fc.array(fc.oneof(...WEIGHTED.map(([weight, arbitrary]) => ({ weight, arbitrary }))), {
      maxLength: 80,
      size: "max",
    }),
  )
  .map((parts) => parts.flat());
